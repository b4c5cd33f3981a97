//! The files, folders and links of a mount, by inode.
//!
//! A folder gets its nodes when it is first looked into. A node that changes is *staged*: the
//! journal learns of it and of the folders above it, so that its inode outlasts the mount.
//!
//! Invariant: a node that is not staged is as the snapshot has it, and lies where it was found.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use fuser::Errno;

use super::data::Data;
use super::facts::{Fact, Name, Totals};
use crate::snapshot::entry::{Entry, Time};
use crate::snapshot::summary::prefix;

pub(super) const TOP: u64 = 1;

pub(super) type Answer<T> = Result<T, Errno>;

#[derive(Default)]
pub(super) struct Node {
    /// With the name and the content that it had at first.
    pub entry: Entry,
    pub parent: u64,
    /// The top folder of its snapshot, within which hard links count.
    pub root: u64,
    /// Until it changes, the second in which its snapshot was taken, and a fraction that follows from
    /// its content. Inodes differ from mount to mount, so only this tells two files' stamps apart.
    pub ctime: Time,
    pub names: u32,
    pub is_staged: bool,
    /// Until a folder is listed, these are only its changes, and `None` is a name that was removed.
    pub children: BTreeMap<Name, Option<u64>>,
    pub is_listed: bool,
    /// That of a link which no snapshot has.
    pub target: Option<Box<[u8]>>,
    /// While a file is open, and once it has been written to.
    pub data: Option<Arc<Data>>,
    pub handles: u32,
}

impl Node {
    pub fn new(entry: Entry, parent: u64, root: u64, ctime: Time) -> Self {
        let names = entry.hard_link.map_or(1, |link| link.names);
        let is_listed = entry.content.size == 0;
        Self { entry, parent, root, ctime, names, is_listed, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        match (&self.data, &self.target) {
            (Some(data), _) => data.size(),
            (_, Some(target)) => target.len() as u64,
            _ => self.entry.content.size,
        }
    }

    pub fn totals(&self) -> Totals {
        let files = if self.entry.is_file() { self.names.into() } else { 0 };
        Totals { files, size: files.saturating_mul(self.size()) }
    }

    pub fn fact(&self, id: u64) -> Fact {
        let entry = Box::new(Entry { ctime: self.ctime, ..self.entry.clone() });
        Fact::Node { id, names: self.names, entry }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    pub nodes: HashMap<u64, Box<Node>>,
    last: u64,
    /// By a snapshot's top folder and a hard link's ID.
    linked: HashMap<(u64, u64), u64>,
    pub replaced: Totals,
}

impl Tree {
    pub fn get(&self, id: u64) -> Answer<&Node> {
        self.nodes.get(&id).map(Box::as_ref).ok_or(Errno::ENOENT)
    }

    pub fn get_mut(&mut self, id: u64) -> Answer<&mut Node> {
        self.nodes.get_mut(&id).map(Box::as_mut).ok_or(Errno::ENOENT)
    }

    /// The folder must be listed.
    pub fn child(&self, folder: u64, name: &[u8]) -> Answer<Option<u64>> {
        Ok(self.get(folder)?.children.get(name).copied().flatten())
    }

    pub fn put(&mut self, id: u64, node: Node) {
        self.linked.extend(node.entry.hard_link.map(|link| ((node.root, link.id), id)));
        self.last = self.last.max(id);
        self.nodes.insert(id, Box::new(node));
    }

    pub fn add(&mut self, node: Node) -> u64 {
        self.put(self.last + 1, node);
        self.last
    }

    /// Gives a folder the entries of its first listing, but for the names that have changed.
    pub fn list(&mut self, id: u64, listing: Vec<Entry>, taken: Time) -> Answer<()> {
        let folder = self.get_mut(id)?;
        if std::mem::replace(&mut folder.is_listed, true) {
            return Ok(());
        }
        let (mut children, root) = (std::mem::take(&mut folder.children), folder.root);
        for entry in listing {
            children.entry(entry.name.clone()).or_insert_with(|| {
                let linked = entry.hard_link.and_then(|link| self.linked.get(&(root, link.id)));
                let same = linked.copied().filter(|&id| {
                    self.get(id).is_ok_and(|node| node.entry.content == entry.content)
                });
                let nanos = prefix(&entry.content.digest()) % 1_000_000_000;
                let ctime = Time { nanos, ..taken };
                Some(same.unwrap_or_else(|| self.add(Node::new(entry, id, root, ctime))))
            });
        }
        children.retain(|_, child| child.is_some());
        self.get_mut(id)?.children = children;
        Ok(())
    }

    /// Stages a node that is about to change, and adds what the journal must learn for that.
    pub fn stage(&mut self, id: u64, facts: &mut Vec<Fact>) -> Answer<&mut Node> {
        let (mut way, mut at) = (Vec::new(), id);
        while !self.get(at)?.is_staged {
            way.push(at);
            if at == TOP {
                break;
            }
            at = self.get(at)?.parent;
        }
        for id in way.into_iter().rev() {
            let node = self.get_mut(id)?;
            node.is_staged = true;
            facts.push(node.fact(id));
            if id != TOP {
                let name = node.entry.name.clone();
                facts.push(Fact::Name { folder: node.parent, name, id: Some(id) });
            }
            if node.entry.is_file() {
                let (files, size) = (u64::from(node.names), node.entry.content.size);
                self.replaced =
                    self.replaced.plus(Totals { files, size: files.saturating_mul(size) });
                facts.push(Fact::Replaced(self.replaced));
            }
        }
        self.get_mut(id)
    }

    /// For messages. Of a file with several names, it is the first that was found.
    pub fn path(&self, id: u64) -> String {
        let above = |(id, node): &(u64, &Node)| {
            Some((node.parent, self.get(node.parent).ok().filter(|_| *id != TOP)?))
        };
        let way = std::iter::successors(self.get(id).ok().map(|node| (id, node)), above);
        let names = way.filter(|(id, _)| *id != TOP).map(|(_, node)| &*node.entry.name);
        let mut names: Vec<_> = names.map(String::from_utf8_lossy).collect();
        names.reverse();
        if names.is_empty() { ".".into() } else { names.join("/") }
    }
}
