//! The folders that a mount shows, and all that only reads them.
//!
//! Locks are taken in this order: `is_frozen`, a file's data, the tree, the journal. Nothing is
//! fetched while the tree is locked.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};
use std::time::SystemTime;

use foldhash::HashMap;
use fuser::{Errno, FileAttr, FileType, INodeNo};

use super::data::Data;
use super::facts::{Fact, Name, StagedNode};
use super::journal::Journal;
use super::top::{Roots, Top};
use super::tree::{Answer, Node, TOP, Tree};
use crate::snapshot::chunk_list::lost;
use crate::snapshot::entry::{Entry, Time};
use crate::snapshot::open_file::OpenFile;
use crate::snapshot::reader::Reader;
use crate::{Error, Result};

pub(super) const LONGEST_NAME: usize = 255;

/// Is told why a request has failed. Its caller only learns that it has.
type Warn = Box<dyn Fn(String) + Send + Sync>;

pub(super) struct Handle {
    pub inode: u64,
    pub data: Arc<Data>,
    pub is_for_writing: bool,
    first: OnceLock<OpenFile>,
}

/// An open folder's names. Removing one must not move the others.
type Listing = Arc<[(Name, u64, FileType)]>;

pub struct Folders {
    pub(super) reader: Arc<Reader>,
    /// A writable mount has a journal, and a read-only one a top folder of snapshots.
    pub(super) journal: Option<Journal>,
    pub(super) top: Option<Top>,
    /// Each change holds it for reading. Once it is true, they are refused.
    pub(super) is_frozen: RwLock<bool>,
    pub(super) tree: Mutex<Tree>,
    pub(super) files: RwLock<HashMap<u64, Arc<Handle>>>,
    /// The files that were closed since the last save, with their unsaved bytes.
    pub(super) closed: Mutex<HashMap<u64, u64>>,
    /// The bytes that have been saved so far.
    pub(super) saved: AtomicU64,
    listings: Mutex<HashMap<u64, Listing>>,
    handles: AtomicU64,
    /// When a writable mount's snapshot was taken.
    taken: Option<Time>,
    warn: Warn,
}

pub(super) fn owner() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

impl Folders {
    fn new(reader: Arc<Reader>, tree: Tree, warn: Warn) -> Self {
        let (journal, top, is_frozen, files, closed, saved, listings, handles, taken) =
            Default::default();
        let tree = Mutex::new(tree);
        Self {
            reader,
            journal,
            top,
            is_frozen,
            tree,
            files,
            closed,
            saved,
            listings,
            handles,
            taken,
            warn,
        }
    }

    pub fn read_only(reader: Arc<Reader>, roots: Roots, warn: Warn) -> Self {
        let mut tree = Tree::default();
        let top = Some(Top::new(roots, &mut tree));
        Self { top, ..Self::new(reader, tree, warn) }
    }

    /// The snapshot `root`, with the changes that lie in `staging`.
    pub fn writable(
        reader: Arc<Reader>,
        root: Entry,
        taken: Time,
        staging: &Path,
        warn: Warn,
    ) -> Result<Self> {
        let (journal, staged) = Journal::open(staging)?;
        let mut tree = Tree::default();
        tree.put(TOP, Node::new(root, TOP, TOP, taken));
        tree.replaced = staged.replaced;
        let mut places = Vec::new();
        for (id, StagedNode { names, mut entry, children, data, target }) in staged.nodes {
            let children_of =
                children.iter().filter_map(|(name, child)| Some((child.as_ref()?, name)));
            places.extend(children_of.map(|(&child, name)| (child, id, name.clone())));
            let data = match data.or((entry.content.size == 0).then(Default::default)) {
                Some((kept, written)) if entry.is_file() => {
                    let data = Data::new(reader.clone(), &entry);
                    let now_kept = data.resume(journal.file_of(id), kept, written)?;
                    // A mount that was killed as it truncated has left the file shorter.
                    if now_kept < kept {
                        journal.record(&[Fact::Data { id, kept: now_kept, written: Vec::new() }]);
                    }
                    Some(Arc::new(data))
                }
                _ => None,
            };
            // Bytes may have been written after the journal last heard of the file.
            let written = journal.file_of(id).metadata().and_then(|status| status.modified());
            let later = written.ok().map(Time::from).filter(|&time| time > entry.ctime);
            entry.mtime = later.unwrap_or(entry.mtime);
            let node = Node::new(entry, TOP, TOP, SystemTime::now().into());
            tree.put(id, Node { names, children, target, data, is_staged: true, ..node });
        }
        for (child, folder, name) in places {
            if let Ok(node) = tree.get_mut(child) {
                (node.parent, node.entry.name) = (folder, name);
            }
        }
        Ok(Self { journal: Some(journal), taken: Some(taken), ..Self::new(reader, tree, warn) })
    }

    pub(super) fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().unwrap()
    }

    /// Says what cannot be done to which path, and why.
    pub(super) fn blame(&self, verb: &str, inode: u64, error: Error) -> Error {
        let path = self.tree().path(inode);
        match error {
            Error::Io(error) if error.raw_os_error().is_some() => {
                crate::work::cannot(verb, Path::new(&path))(error)
            }
            error => Error::Invalid(format!("cannot {verb} {path}: {error}")),
        }
    }

    /// A program is told of a full disk as such, and of any other failure as an I/O error.
    pub(super) fn or_failure<T>(
        &self,
        verb: &str,
        inode: u64,
        outcome: Result<T, impl Into<Error>>,
    ) -> Answer<T> {
        outcome.map_err(|error| match error.into() {
            Error::Io(error) if is_lack_of_room(&error) => error.into(),
            error => {
                (self.warn)(self.blame(verb, inode, error).to_string());
                Errno::EIO
            }
        })
    }

    /// Fetches a folder's listing, unless it has been.
    pub(super) fn load(&self, inode: u64) -> Result<()> {
        let unlisted = |node: &&Node| node.entry.is_folder() && !node.is_listed;
        let found =
            self.tree().get(inode).ok().filter(unlisted).map(|n| (n.entry.clone(), n.ctime));
        if let Some((folder, ctime)) = found {
            let listing = self.reader.listing(&folder)?.ok_or_else(lost)?;
            // The folder may have been removed meanwhile.
            self.tree().list(inode, listing, self.taken.unwrap_or(ctime)).ok();
        }
        Ok(())
    }

    /// Makes sure that the tree knows whether the folder holds `name`.
    pub(super) fn look_into(&self, folder: u64, name: &[u8]) -> Answer<()> {
        if name.len() > LONGEST_NAME {
            return Err(Errno::ENAMETOOLONG);
        }
        match &self.top {
            Some(top) if folder == TOP => {
                self.or_failure("read", TOP, top.renew(&self.tree, name))?
            }
            _ => self.or_failure("read", folder, self.load(folder)),
        }
    }

    pub(super) fn find(&self, folder: u64, name: &[u8]) -> Answer<u64> {
        self.look_into(folder, name)?;
        self.tree().child(folder, name)?.ok_or(Errno::ENOENT)
    }

    pub(super) fn attributes(&self, inode: u64) -> Answer<FileAttr> {
        let tree = self.tree();
        let node @ Node { entry, .. } = tree.get(inode)?;
        let (mtime, size) = (entry.mtime.system(), node.size());
        // As in a restored folder, all belongs to the user, unless that is root.
        let own = Some(owner()).filter(|(user, _)| *user != 0 && self.journal.is_some());
        let (uid, gid) = own.unwrap_or((entry.user, entry.group));
        Ok(FileAttr {
            ino: INodeNo(inode),
            size,
            blocks: size.div_ceil(512),
            atime: mtime,
            mtime,
            ctime: node.ctime.system(),
            crtime: mtime,
            kind: kind(entry),
            perm: (entry.mode & 0o7777) as u16,
            // For a folder it is 1, which tells `find` that its subfolders have not been counted.
            nlink: node.names,
            uid,
            gid,
            rdev: 0,
            flags: 0,
            // Programs size their buffers by it. Large writes are fast, but large reads are fetched.
            blksize: if entry.content.size == 0 { 1 << 20 } else { 4096 },
        })
    }

    pub(super) fn target(&self, inode: u64) -> Answer<Vec<u8>> {
        if self.tree().get(inode)?.parent == TOP {
            self.look_into(TOP, b"")?;
        }
        let (target, content) =
            self.tree().get(inode).map(|n| (n.target.clone(), n.entry.content.clone()))?;
        let stored = || self.reader.content(&content)?.ok_or_else(lost);
        target.map_or_else(|| self.or_failure("read", inode, stored()), |target| Ok(target.into()))
    }

    pub(super) fn xattr(&self, inode: u64, name: &[u8]) -> Answer<Vec<u8>> {
        self.tree()
            .get(inode)?
            .entry
            .xattrs
            .get(name)
            .map(|value| value.to_vec())
            .ok_or(Errno::ENODATA)
    }

    /// Each ends in a NUL.
    pub(super) fn xattr_names(&self, inode: u64) -> Answer<Vec<u8>> {
        let tree = self.tree();
        Ok(tree
            .get(inode)?
            .entry
            .xattrs
            .keys()
            .flat_map(|name| [name, &b"\0"[..]].concat())
            .collect())
    }

    pub(super) fn new_handle(&self) -> u64 {
        self.handles.fetch_add(1, Ordering::Relaxed)
    }

    /// The names as they were when the handle was last read from its start.
    pub(super) fn listing(&self, inode: u64, handle: u64, is_start: bool) -> Answer<Listing> {
        if let Some(listing) = self.listings.lock().unwrap().get(&handle).filter(|_| !is_start) {
            return Ok(listing.clone());
        }
        self.look_into(inode, b"")?;
        let tree = self.tree();
        let folder = tree.get(inode)?;
        let dots = [(&b"."[..], inode), (b"..", folder.parent)];
        let children =
            folder.children.iter().filter_map(|(name, child)| Some((&**name, (*child)?)));
        let listed = |(name, id): (&[u8], u64)| Ok((name.into(), id, kind(&tree.get(id)?.entry)));
        let listing: Listing =
            dots.into_iter().chain(children).map(listed).collect::<Answer<_>>()?;
        self.listings.lock().unwrap().insert(handle, listing.clone());
        Ok(listing)
    }

    pub(super) fn close_folder(&self, handle: u64) {
        self.listings.lock().unwrap().remove(&handle);
    }

    pub(super) fn open(&self, inode: u64, is_for_writing: bool) -> Answer<u64> {
        let mut tree = self.tree();
        let node = tree.get_mut(inode)?;
        node.handles += 1;
        let data =
            node.data.get_or_insert_with(|| Data::new(self.reader.clone(), &node.entry).into());
        let handle = Handle { inode, data: data.clone(), is_for_writing, first: OnceLock::new() };
        let number = self.new_handle();
        self.files.write().unwrap().insert(number, handle.into());
        Ok(number)
    }

    pub(super) fn handle(&self, number: u64) -> Answer<Arc<Handle>> {
        self.files.read().unwrap().get(&number).cloned().ok_or(Errno::EBADF)
    }

    pub(super) fn read(&self, handle: u64, offset: u64, len: u32) -> Answer<Vec<u8>> {
        let Handle { inode, data, first, .. } = &*self.handle(handle)?;
        self.or_failure("read", *inode, data.read(offset, len.into(), first))
    }

    pub(super) fn close(&self, number: u64) -> Answer<()> {
        let handle = self.files.write().unwrap().remove(&number).ok_or(Errno::EBADF)?;
        let (inode, data) = (handle.inode, &handle.data);
        // What was stored through `mmap` comes after the last `close`.
        let settled = if handle.is_for_writing { self.settle(inode, false) } else { Ok(()) };
        data.rest();
        if handle.is_for_writing {
            let unsaved = data.unsaved();
            self.closed.lock().unwrap().insert(inode, unsaved);
        }
        let mut tree = self.tree();
        let node = tree.get_mut(inode)?;
        node.handles -= 1;
        node.data.take_if(|_| node.handles == 0 && !node.is_staged);
        self.drop_if_unused(&mut tree, inode);
        settled
    }

    /// Its removal must have been recorded.
    pub(super) fn drop_if_unused(&self, tree: &mut Tree, inode: u64) {
        if tree.get(inode).is_ok_and(|node| node.names == 0 && node.handles == 0)
            && let Some(node) = tree.nodes.remove(&inode)
            && let (Some(journal), Some(_)) = (&self.journal, node.data)
        {
            journal.remove_file_later(inode);
        }
    }
}

pub(super) fn is_lack_of_room(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG))
}

fn kind(entry: &Entry) -> FileType {
    match (entry.is_folder(), entry.is_link()) {
        (true, _) => FileType::Directory,
        (_, true) => FileType::Symlink,
        _ => FileType::RegularFile,
    }
}
