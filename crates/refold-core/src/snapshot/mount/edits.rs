//! The changes that a writable mount takes.
//!
//! The kernel has checked permissions and kinds, and that no folder moves into itself. It also
//! holds the folders' locks, so what was looked up just before a change is still so.

use std::io;
use std::sync::RwLockReadGuard;
use std::time::SystemTime;

use fuser::{Errno, RenameFlags};

use super::facts::Fact;
use super::folders::{Folders, is_lack_of_room, owner};
use super::journal::Journal;
use super::tree::{Answer, Node, TOP, Tree};
use crate::snapshot::entry::{Entry, FILE, FOLDER, KIND, LARGEST_FILE, LINK, Time};

const SET_GROUP: u32 = 0o2000;
/// Of all names and values of one file's attributes. Linux lists no more names than this.
const MOST_XATTR_BYTES: usize = 64 << 10;
/// As on ext4.
const MOST_NAMES: u32 = 65_000;

/// A folder, and a name in it.
pub(super) type Place<'a> = (u64, &'a [u8]);

#[derive(Default)]
pub(super) struct Attributes {
    pub mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub size: Option<u64>,
    pub mtime: Option<Time>,
}

/// One change to the tree. It fails, if at all, before it has changed anything.
struct Edit<'a> {
    tree: &'a mut Tree,
    now: Time,
    facts: Vec<Fact>,
    /// The nodes whose new state is to be recorded.
    changed: Vec<u64>,
}

impl Edit<'_> {
    fn change(&mut self, id: u64) -> Answer<&mut Node> {
        // One that has lost its last name has left the journal.
        self.changed.extend((self.tree.get(id)?.names > 0).then_some(id));
        let node = self.tree.stage(id, &mut self.facts)?;
        node.ctime = self.now;
        Ok(node)
    }

    fn require_free(&self, (folder, name): Place) -> Answer<()> {
        self.tree.child(folder, name)?.map_or(Ok(()), |_| Err(Errno::EEXIST))
    }

    /// A folder must have been listed.
    fn require_empty(&self, id: u64) -> Answer<()> {
        self.tree.get(id)?.children.is_empty().then_some(()).ok_or(Errno::ENOTEMPTY)
    }

    fn name(&mut self, (folder, name): Place, id: Option<u64>) -> Answer<()> {
        let now = self.now;
        let node = self.change(folder)?;
        node.entry.mtime = now;
        match id {
            Some(_) => node.children.insert(name.into(), id),
            None => node.children.remove(name),
        };
        self.facts.push(Fact::Name { folder, name: name.into(), id });
        if let Some(id) = id {
            let child = self.tree.get_mut(id)?;
            (child.parent, child.entry.name) = (folder, name.into());
        }
        Ok(())
    }
}

impl Folders {
    /// The mount cannot freeze while the guard lives.
    fn writing(&self) -> Answer<(&Journal, RwLockReadGuard<'_, bool>)> {
        let is_frozen = self.is_frozen.read().unwrap();
        self.journal
            .as_ref()
            .filter(|_| !*is_frozen)
            .map(|one| (one, is_frozen))
            .ok_or(Errno::EROFS)
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Answer<T>) -> Answer<T> {
        let (journal, _guard) = self.writing()?;
        let tree = &mut *self.tree();
        let (now, facts, changed) = (SystemTime::now().into(), Vec::new(), Vec::new());
        let mut edit = Edit { tree, now, facts, changed };
        let outcome = change(&mut edit);
        let Edit { mut facts, mut changed, .. } = edit;
        changed.dedup();
        facts.extend(changed.iter().filter_map(|&id| Some(tree.get(id).ok()?.fact(id))));
        journal.record(&facts);
        changed.into_iter().for_each(|id| self.drop_if_unused(tree, id));
        outcome
    }

    /// A file, a folder, or with a `target` a link.
    pub(super) fn make(&self, place: Place, mode: u32, target: Option<&[u8]>) -> Answer<u64> {
        if ![FILE, FOLDER, LINK].contains(&(mode & KIND)) {
            return Err(Errno::EPERM);
        }
        self.look_into(place.0, place.1)?;
        self.edit(|edit| {
            edit.require_free(place)?;
            let (user, group) = owner();
            let mut entry = Entry { mode, user, group, mtime: edit.now, ..Entry::default() };
            let folder = &edit.tree.get(place.0)?.entry;
            if folder.mode & SET_GROUP != 0 {
                entry.group = folder.group;
                entry.mode |= if entry.is_folder() { SET_GROUP } else { 0 };
            }
            let node = Node::new(entry, place.0, TOP, edit.now);
            let id =
                edit.tree.add(Node { is_staged: true, target: target.map(Into::into), ..node });
            edit.facts.push(edit.tree.get(id)?.fact(id));
            edit.facts.extend(target.map(|target| Fact::Target { id, target: target.into() }));
            edit.name(place, Some(id)).map(|()| id)
        })
    }

    pub(super) fn link(&self, id: u64, place: Place) -> Answer<u64> {
        self.look_into(place.0, place.1)?;
        self.edit(|edit| {
            edit.require_free(place)?;
            if edit.tree.get(id)?.names >= MOST_NAMES {
                return Err(Errno::EMLINK);
            }
            edit.change(id)?.names += 1;
            edit.name(place, Some(id)).map(|()| id)
        })
    }

    /// What lies at a place, listed if it is a folder that may be removed.
    fn doomed(&self, (folder, name): Place) -> Answer<Option<u64>> {
        self.look_into(folder, name)?;
        let id = self.tree().child(folder, name)?;
        id.map(|id| self.look_into(id, b"")).transpose()?;
        Ok(id)
    }

    pub(super) fn remove(&self, place: Place) -> Answer<()> {
        let id = self.doomed(place)?.ok_or(Errno::ENOENT)?;
        self.edit(|edit| {
            edit.require_empty(id)?;
            edit.change(id)?.names -= 1;
            edit.name(place, None)
        })
    }

    pub(super) fn rename(&self, from: Place, to: Place, flags: RenameFlags) -> Answer<()> {
        let (id, other) = (self.find(from.0, from.1)?, self.doomed(to)?);
        let swaps = flags.contains(RenameFlags::RENAME_EXCHANGE);
        self.edit(|edit| {
            match other {
                _ if flags.contains(RenameFlags::RENAME_WHITEOUT) => return Err(Errno::EINVAL),
                Some(_) if flags.contains(RenameFlags::RENAME_NOREPLACE) => {
                    return Err(Errno::EEXIST);
                }
                Some(other) if other == id => return Ok(()),
                Some(other) if swaps => drop(edit.change(other)?),
                Some(other) => {
                    edit.require_empty(other)?;
                    edit.change(other)?.names -= 1;
                }
                None => {}
            }
            edit.change(id)?;
            edit.name(from, other.filter(|_| swaps))?;
            edit.name(to, Some(id))
        })
    }

    pub(super) fn set_attributes(&self, id: u64, new: Attributes) -> Answer<()> {
        if let Some(size) = new.size {
            let handle = self.open(id, true)?;
            let truncated = self.truncate(handle, size);
            // Closing records it, before the file can grow again over what it has lost.
            truncated.and(self.close(handle))?;
        }
        let shown = self.attributes(id)?;
        self.edit(|edit| {
            let entry = &mut edit.change(id)?.entry;
            entry.mode = new.mode.map_or(entry.mode, |mode| entry.mode & KIND | mode & 0o7777);
            entry.user = new.user.filter(|&user| user != shown.uid).unwrap_or(entry.user);
            entry.group = new.group.filter(|&group| group != shown.gid).unwrap_or(entry.group);
            entry.mtime = new.mtime.unwrap_or(entry.mtime);
            Ok(())
        })
    }

    /// With no `value`, it removes the attribute.
    pub(super) fn set_xattr(
        &self,
        id: u64,
        name: &[u8],
        value: Option<&[u8]>,
        flags: i32,
    ) -> Answer<()> {
        // `cp -p` would set an ACL in place of the mode, and nothing here acts on one.
        if value.is_some() && name.starts_with(b"system.") {
            return Err(Errno::EOPNOTSUPP);
        }
        self.edit(|edit| {
            let xattrs = &edit.tree.get(id)?.entry.xattrs;
            let others = xattrs.iter().filter(|(other, _)| ***other != *name);
            let size = others.map(|(name, value)| name.len() + value.len() + 1).sum::<usize>();
            match (xattrs.contains_key(name), value) {
                (true, _) if flags & libc::XATTR_CREATE != 0 => Err(Errno::EEXIST),
                (false, _) if flags & libc::XATTR_REPLACE != 0 => Err(Errno::ENODATA),
                (false, None) => Err(Errno::ENODATA),
                (true, None) => edit.change(id).map(|node| drop(node.entry.xattrs.remove(name))),
                (_, Some(value)) if size + name.len() + value.len() >= MOST_XATTR_BYTES => {
                    Err(Errno::ENOSPC)
                }
                (_, Some(value)) => edit
                    .change(id)
                    .map(|node| drop(node.entry.xattrs.insert(name.into(), value.into()))),
            }
        })
    }

    /// Changes a file's bytes, up to `end`. Its new time is recorded when it settles.
    fn modify<T>(
        &self,
        id: u64,
        end: u64,
        change: impl Fn(&Journal) -> io::Result<T>,
    ) -> Answer<T> {
        let (journal, _guard) = self.writing()?;
        if end > LARGEST_FILE {
            return Err(Errno::EFBIG);
        }
        let (mut tree, mut facts) = (self.tree(), Vec::new());
        tree.stage(id, &mut facts)?;
        journal.record(&facts);
        drop(tree);
        let outcome = change(journal).or_else(|error| match is_lack_of_room(&error) {
            // Files that were just removed may still take room.
            true => journal.sync().and_then(|()| change(journal)),
            false => Err(error),
        });
        let (outcome, now) = (self.or_failure("write", id, outcome)?, SystemTime::now().into());
        self.tree().get_mut(id).map(|node| (node.entry.mtime, node.ctime) = (now, now))?;
        Ok(outcome)
    }

    pub(super) fn write(&self, handle: u64, offset: u64, bytes: &[u8]) -> Answer<usize> {
        let file = self.handle(handle)?;
        self.modify(file.inode, offset.saturating_add(bytes.len() as u64), |journal| {
            file.data.write(offset, bytes, || journal.file_of(file.inode))
        })
    }

    fn truncate(&self, handle: u64, size: u64) -> Answer<()> {
        let file = self.handle(handle)?;
        self.modify(file.inode, size, |journal| {
            file.data.truncate(size, || journal.file_of(file.inode))
        })
    }

    /// Tells the journal what has been written to a node. With `is_durable`, this is `fsync`.
    pub(super) fn settle(&self, id: u64, is_durable: bool) -> Answer<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let data = self.tree().get(id).ok().and_then(|node| node.data.clone());
        let record = |kept, written| {
            if let Some(node) = self.tree().get(id).ok().filter(|node| node.names > 0) {
                journal.record(&[node.fact(id), Fact::Data { id, kept, written }]);
            }
        };
        let settled = data.map_or(Ok(()), |data| data.settle(journal, is_durable, record));
        let synced = settled.and_then(|()| if is_durable { journal.sync() } else { Ok(()) });
        self.or_failure("write", id, synced)
    }
}
