//! Lists the folder that is to be stored, beside an earlier snapshot, and finds what must be read.
//!
//! Cost: a `stat`, a `listxattr`, and about 350 bytes of memory, for each file.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::entry::{Content, Entry, HardLink};
use super::writer::Writer;
use super::xattrs;
use crate::Result;
use crate::stamp::fresh;
use crate::work::{Work, cannot};

/// Gets a path within the folder, and whether that is a folder.
pub type Exclude<'a> = &'a (dyn Fn(&Path, bool) -> io::Result<bool> + Sync);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Unread,
    Saved,
    /// It was removed before it could be read.
    Gone,
    /// Another name of the same file is read in its place.
    Linked,
}

pub(super) struct Item {
    pub entry: Entry,
    /// What the earlier snapshot had under this name.
    pub earlier: Option<Box<Content>>,
    pub state: State,
}

pub(super) struct Folder {
    pub path: PathBuf,
    pub items: Vec<Item>,
    /// The folder that holds it, and its own place there.
    pub parent: (usize, usize),
}

pub(super) struct Walk<'a> {
    pub top: &'a Path,
    pub writer: &'a Writer<'a>,
    /// Whether the earlier snapshot is of the same folder, so that its stamps mean something.
    pub trusts_stamps: bool,
    pub exclude: Option<Exclude<'a>>,
    pub work: &'a Work,
    /// Pipes, sockets and devices.
    pub skipped: Vec<PathBuf>,
}

impl Walk<'_> {
    /// Each folder comes before those that it holds. The first is a stand-in that holds the top.
    pub fn folders(&mut self, earlier: Option<&Entry>) -> Result<Vec<Folder>> {
        let status = fs::metadata(self.top).map_err(cannot("read", self.top))?;
        let earlier = earlier.map(|root| Box::new(root.content.clone()));
        let xattrs = xattrs::read(&self.top.join(".")).map_err(cannot("read", self.top))?;
        let entry = Entry { xattrs, ..Entry::of(b"", &status) };
        let items = vec![Item { entry, earlier, state: State::Unread }];
        let mut folders = vec![Folder { path: self.top.into(), items, parent: (0, 0) }];
        let mut pending = vec![(0, 0)];
        while let Some(parent) = pending.pop() {
            let Folder { path, items, .. } = &mut folders[parent.0];
            let item = &mut items[parent.1];
            let path = item.entry.within(path);
            let entries = match self.entries(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && parent.0 > 0 => {
                    item.state = State::Gone;
                    continue;
                }
                other => other.map_err(cannot("read", &path))?,
            };
            let items = self.compared(entries, item.earlier.as_deref())?;
            let subfolders = (0..items.len()).rev().filter(|&at| items[at].entry.is_folder());
            pending.extend(subfolders.map(|at| (folders.len(), at)));
            folders.push(Folder { path, items, parent });
            self.work.advance(0)?;
        }
        Ok(folders)
    }

    fn entries(&mut self, folder: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for found in fs::read_dir(folder)? {
            let found = found?;
            if let Some(exclude) = self.exclude {
                let path = found.path();
                if exclude(
                    path.strip_prefix(self.top).unwrap_or(&path),
                    found.file_type()?.is_dir(),
                )? {
                    continue;
                }
            }
            let entry = match entry_of(&found) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entry => entry?,
            };
            if entry.is_file() || entry.is_folder() || entry.is_link() {
                entries.push(entry);
            } else {
                self.skipped.push(found.path());
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn compared(&self, entries: Vec<Entry>, listing: Option<&Content>) -> Result<Vec<Item>> {
        let listing = listing.map(|content| self.writer.reader.content(content)).transpose()?;
        let before = listing.flatten().and_then(|bytes| Entry::listing(&bytes));
        let mut before = before.unwrap_or_default().into_iter().peekable();
        let item = |mut entry: Entry| {
            while before.next_if(|old| old.name < entry.name).is_some() {}
            let old = before.next_if(|old| old.name == entry.name);
            match old.filter(|old| old.is_folder() == entry.is_folder()) {
                Some(old) if self.is_unchanged(&old, &entry)? => {
                    (entry.head, entry.content) = (old.head, old.content);
                    Ok(Item { entry, earlier: None, state: State::Saved })
                }
                old => {
                    let earlier = old.map(|old| Box::new(old.content));
                    Ok(Item { entry, earlier, state: State::Unread })
                }
            }
        };
        entries.into_iter().map(item).collect()
    }

    /// A file whose chunks have been lost is read again, which mends older snapshots too.
    fn is_unchanged(&self, old: &Entry, now: &Entry) -> Result<bool> {
        let is_trusted = self.trusts_stamps && old.is_file() && old.ctime != Default::default();
        if !is_trusted || old.stamp() != now.stamp() {
            return Ok(false);
        }
        Ok(self.writer.reader.levels(&old.content)?.is_some_and(|levels| {
            levels.iter().flatten().all(|chunk| self.writer.index.find(&chunk.digest).is_some())
        }))
    }
}

/// Its count of names includes those outside the folder.
fn entry_of(found: &fs::DirEntry) -> io::Result<Entry> {
    let path = found.path();
    let status = fresh(&path, found.metadata()?);
    let hard_link = (status.nlink() > 1 && !status.is_dir()).then(|| {
        let place = [status.dev(), status.ino()].map(u64::to_le_bytes);
        let id = twox_hash::XxHash3_64::oneshot(place.as_flattened());
        HardLink { id, names: status.nlink() as u32 }
    });
    let xattrs = match xattrs::read(&path) {
        // Reading the file itself fails too, with its name.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Default::default(),
        xattrs => xattrs?,
    };
    Ok(Entry { hard_link, xattrs, ..Entry::of(found.file_name().as_bytes(), &status) })
}
