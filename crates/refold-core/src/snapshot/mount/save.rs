//! Stores what a writable mount has staged: files once they close, and the listings at the end.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::data::Data;
use super::facts::Totals;
use super::folders::{Folders, Handle};
use super::tree::{Node, TOP, Tree};
use crate::snapshot::catalog::Detail;
use crate::snapshot::entry::{Entry, HardLink, Time};
use crate::snapshot::listing::Listings;
use crate::snapshot::saver::{Saver, save_each};
use crate::snapshot::writer::Writer;
use crate::work::Work;
use crate::{Error, Result};

/// Closed files wait until there is this much, so that each does not get a pack of its own.
const WORTH_A_PACK: u64 = 1 << 20;
/// An open file is stored each time that it has grown by this, so storing overlaps a large copy.
const LARGE_GROWTH: u64 = 64 << 20;

pub struct Saved {
    pub root: Entry,
    /// The first format of repository that can hold the new entries.
    pub format: u8,
    /// Beside the old snapshot's.
    pub more_files: i64,
    pub more_size: i64,
    /// The bytes of the new packs.
    pub stored: u64,
}

impl Folders {
    /// Whether an earlier mount has left changes, or this one has made any.
    pub fn has_changes(&self) -> bool {
        self.tree().get(TOP).is_ok_and(|top| top.is_staged)
    }

    /// Frees room on the local disk, if it can. Says whether `save_ahead` is worth a call.
    pub fn tidy(&self) -> bool {
        self.journal.iter().for_each(|journal| drop(journal.tidy()));
        let closed = self.closed.lock().unwrap().values().sum::<u64>();
        closed >= WORTH_A_PACK || self.writers().iter().any(|one| one.data.growth() >= LARGE_GROWTH)
    }

    fn writers(&self) -> Vec<Arc<Handle>> {
        self.files.read().unwrap().values().filter(|one| one.is_for_writing).cloned().collect()
    }

    /// Gives the bytes of the new packs. What fails is left for the end.
    pub fn save_ahead(&self, work: &Work) -> Result<u64> {
        let mut due: HashSet<_> = self.closed.lock().unwrap().drain().map(|one| one.0).collect();
        for file in self.writers() {
            match file.data.growth() >= LARGE_GROWTH {
                true => due.insert(file.inode),
                false => due.remove(&file.inode),
            };
        }
        self.save_files(due, work)
    }

    /// Refuses all further changes, and makes those so far durable if the disk allows. Gives the
    /// paths that are still open for writing.
    pub fn freeze(&self) -> Vec<String> {
        *self.is_frozen.write().unwrap() = true;
        let open: HashSet<_> = self.writers().iter().map(|file| file.inode).collect();
        for &inode in &open {
            self.settle(inode, false).ok();
        }
        self.journal.iter().for_each(|journal| drop(journal.sync()));
        open.into_iter().map(|inode| self.tree().path(inode)).collect()
    }

    /// Stores all that is left, after `freeze`. No sweep may have run since the first save.
    pub fn save(&self, work: &Work) -> Result<Saved> {
        let staged = self.tree().staged().map(|(id, _)| id).collect();
        let stored = self.save_files(staged, work)?;
        let folders = self.changed_folders(work)?;
        let ((root, format), of_listings) = self.storing(0, |writer| {
            let mut saver = Saver::new(writer, work, None);
            let saved = self.save_listings(&folders, &mut saver)?;
            saver.flush().map(|()| saved)
        })?;
        let tree = self.tree();
        let now =
            tree.staged().map(|(_, node)| node.totals()).fold(Totals::default(), Totals::plus);
        let more = |now: u64, before: u64| now.wrapping_sub(before) as i64;
        Ok(Saved {
            root,
            format,
            more_files: more(now.files, tree.replaced.files),
            more_size: more(now.size, tree.replaced.size),
            stored: stored + of_listings,
        })
    }

    /// For when a sweep may have run. The next `save` stores again what the repository lacks.
    pub fn forget_saves(&self) {
        let files: Vec<_> =
            self.tree().staged().filter_map(|(_, node)| node.data.clone()).collect();
        files.iter().for_each(|data| data.forget_saves());
    }

    /// A failure of the store is no fault of the path, and its caller must know it again.
    fn blame_unless_store(&self, verb: &str, id: u64, error: Error) -> Error {
        match error {
            Error::Io(error) if error.raw_os_error().is_none() => Error::Io(error),
            error => self.blame(verb, id, error),
        }
    }

    /// Runs `save` until it has relied on nothing damaged. Gives the bytes of the new packs too.
    ///
    /// The whole index is read only once more has been saved than that costs. Till then, a few
    /// chunks that the repository has elsewhere may be stored again.
    fn storing<T>(
        &self,
        size: u64,
        mut save: impl FnMut(&Writer) -> Result<T>,
    ) -> Result<(T, u64)> {
        let is_much =
            self.saved.fetch_add(size, Relaxed) + size >= self.reader.index().catalog.unread();
        let mut stored = 0;
        loop {
            let writer =
                Writer::knowing(&self.reader, if is_much { Detail::Whole } else { Detail::Packs })?;
            let (outcome, is_misled) = (save(&writer)?, writer.is_misled());
            stored += writer.close_and_index()?;
            if !is_misled {
                return Ok((outcome, stored));
            }
        }
    }

    fn save_files(&self, inodes: HashSet<u64>, work: &Work) -> Result<u64> {
        let data_of =
            |id| Some((id, self.tree().get(id).ok().filter(|n| n.names > 0)?.data.clone()?));
        let mut files: Vec<(u64, Arc<Data>, u64)> = (inodes.into_iter().filter_map(data_of))
            .filter_map(|(id, data)| Some(data.unsaved()).filter(|&n| n > 0).map(|n| (id, data, n)))
            .collect();
        if files.is_empty() {
            return Ok(0);
        }
        // In the order in which they were made, since neighbours are compressed together.
        files.sort_unstable_by_key(|file| file.0);
        let size = files.iter().map(|file| file.2).sum();
        work.expect(size);
        let begun: Vec<_> = files.iter().map(|(_, data, _)| data.begin_save()).collect();
        let outcome = self.storing(size, |writer| {
            let mut saves = begun.clone();
            let each = files.iter().zip(&mut saves);
            save_each(
                each,
                |(file, _)| file.2,
                writer,
                work,
                |((id, data, _), saving), saver| {
                    data.save(saving, saver)
                        .map_err(|error| self.blame_unless_store("store", *id, error))
                },
            )?;
            Ok(saves)
        });
        let saves = outcome.as_ref().map_or(&begun, |(saves, _)| saves);
        for ((_, data, _), saving) in files.iter().zip(saves) {
            data.end_save(saving.clone(), outcome.is_ok());
        }
        outcome.map(|(_, stored)| stored)
    }

    /// Listed, and each before those that it holds. If a file with hard links has changed, all
    /// folders count, since any may have a name of it.
    fn changed_folders(&self, work: &Work) -> Result<Vec<u64>> {
        let are_all = self.tree().staged().any(|(_, node)| node.entry.hard_link.is_some());
        let (mut folders, mut level) = (Vec::new(), vec![TOP]);
        while !level.is_empty() {
            work.each(&level, |&id| {
                self.load(id).map_err(|error| self.blame_unless_store("read", id, error))
            })?;
            let tree = self.tree();
            let children = level.iter().flat_map(|id| tree.nodes[id].children.values().flatten());
            let counts = |node: &Node| node.entry.is_folder() && (node.is_staged || are_all);
            let next = children.copied().filter(|id| counts(&tree.nodes[id])).collect();
            folders.extend(std::mem::replace(&mut level, next));
        }
        Ok(folders)
    }

    /// Gives the top folder's entry, and the format that the new entries need.
    fn save_listings(&self, folders: &[u64], saver: &mut Saver) -> Result<(Entry, u8)> {
        let (mut entries, mut listings) = (HashMap::<u64, Entry>::default(), Listings::new());
        for &id in folders.iter().rev() {
            let children = self.tree().nodes[&id].children.clone();
            let mut named = Vec::new();
            for (name, child) in children.into_iter().filter_map(|(name, id)| Some((name, id?))) {
                let entry = match entries.remove(&child) {
                    Some(entry) => entry,
                    None => self.entry_of(child, saver)?,
                };
                named.push(Entry { name, ..entry.clone() });
                // Its other names must get the same ID.
                entries.extend(entry.hard_link.and(Some((child, entry))));
            }
            let too_many =
                || self.blame("store", id, Error::Invalid("it holds too many files".into()));
            let listing = listings.encode(named).ok_or_else(too_many)?;
            let mut entry = self.entry_of(id, saver)?;
            entry.content = saver.save_bytes(&listing, Some(&entry.content))?;
            entries.insert(id, entry);
        }
        let root = entries.remove(&TOP).expect("the top folder is always saved");
        let format = listings.format_with(&root);
        Ok((root, format))
    }

    /// A folder's has its first content.
    fn entry_of(&self, id: u64, saver: &mut Saver) -> Result<Entry> {
        let tree = self.tree();
        let node = &tree.nodes[&id];
        let (mut entry, data, target) =
            (node.entry.clone(), node.data.clone(), node.target.clone());
        if !node.is_staged {
            return Ok(entry);
        }
        let new_id = || RandomState::new().hash_one(id);
        let link =
            HardLink { id: entry.hard_link.map_or_else(new_id, |l| l.id), names: node.names };
        drop(tree);
        entry.hard_link = (link.names > 1).then_some(link);
        // The next snapshot of the real folder must not take the file there for this one.
        (entry.ctime, entry.inode) = (Time::default(), 0);
        if let Some(data) = data {
            (entry.content, entry.head) = data.saved();
        }
        if let Some(target) = target {
            entry.content = saver.save_bytes(&target, None)?;
        }
        Ok(entry)
    }
}

impl Tree {
    fn staged(&self) -> impl Iterator<Item = (u64, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.is_staged).map(|(&id, node)| (id, &**node))
    }
}
