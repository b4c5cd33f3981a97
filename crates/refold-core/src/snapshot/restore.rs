//! Writes a snapshot, or one path of it, into a folder.
//!
//! Invariant: nothing is written through a link, whether it is the snapshot's or was there before.
//! A file that cannot be rebuilt whole is left out, and named.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{self as unix, DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytes::Bytes;
use foldhash::HashMap;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use xattr::FileExt as _;

use super::entry::{Entry, digests, total};
use super::reader::Reader;
use super::xattrs;
use crate::chunk::Chunk;
use crate::work::{Work, batches, cannot};
use crate::{Error, Result};

const BATCH: u64 = 4 << 20;
/// A larger file is written by all threads together.
const LARGE_FILE: u64 = 16 << 20;
const SET_IDS: u32 = 0o6000;

#[derive(Default)]
pub struct Restored {
    pub files: u64,
    pub size: u64,
    pub lost: Vec<PathBuf>,
    /// What is in the way. If there is any, nothing has been written.
    pub in_the_way: Vec<PathBuf>,
    /// Those of which the system refused an extended attribute.
    pub without_xattrs: Vec<PathBuf>,
    /// Those that became copies, since the system refused a hard link.
    pub copied: Vec<PathBuf>,
}

struct Folder {
    path: PathBuf,
    entry: Entry,
    /// Its files and links.
    others: Vec<Entry>,
    exists: bool,
    /// Whether it gets the stored mode and time.
    is_ours: bool,
}

/// `only` has the names on the way to the one path that is wanted, if any.
pub fn restore(
    reader: &Reader,
    root: &Entry,
    only: &[Vec<u8>],
    target: &Path,
    overwrite: bool,
    work: &Work,
) -> Result<Restored> {
    let is_root = rustix::process::geteuid().is_root();
    let restore = Restore { reader, overwrite, work, is_root, without_xattrs: Mutex::default() };
    let mut outcome = Restored::default();
    let folders = restore.plan(root, only, target, &mut outcome)?;
    if !outcome.in_the_way.is_empty() {
        return Ok(outcome);
    }
    for folder in &folders {
        restore.make(folder).map_err(cannot("make", &folder.path))?;
    }
    let others =
        || folders.iter().flat_map(|f| f.others.iter().map(move |entry| (&*f.path, entry)));
    let files = || others().filter(|(_, entry)| entry.is_file());
    outcome.files = files().count() as u64;
    outcome.size = files().map(|(_, entry)| entry.content.size).sum();
    work.expect(outcome.size);

    // Links come last. Where letter case does not count, one could take a folder's name.
    restore.write_linked(files(), &mut outcome)?;
    restore.write_linked(others().filter(|(_, entry)| entry.is_link()), &mut outcome)?;
    for Folder { path, entry, .. } in folders.iter().rev().filter(|folder| folder.is_ours) {
        let described = File::open(path).and_then(|folder| restore.describe(&folder, path, entry));
        described.map_err(cannot("set the mode and time of", path))?;
    }
    outcome.lost.sort();
    outcome.without_xattrs = restore.without_xattrs.into_inner().unwrap();
    Ok(outcome)
}

struct Restore<'a> {
    reader: &'a Reader,
    overwrite: bool,
    is_root: bool,
    work: &'a Work,
    without_xattrs: Mutex<Vec<PathBuf>>,
}

/// An entry, and the folder that gets it.
type Placed<'a> = (&'a Path, &'a Entry);

impl Restore<'_> {
    /// Each folder comes before those that it holds.
    fn plan(
        &self,
        root: &Entry,
        only: &[Vec<u8>],
        target: &Path,
        outcome: &mut Restored,
    ) -> Result<Vec<Folder>> {
        let mut folders = Vec::new();
        let mut pending = vec![(target.to_owned(), root.clone(), target.is_dir(), only)];
        while let Some((path, entry, exists, only)) = pending.pop() {
            self.work.advance(0)?;
            let Some(mut listing) = self.reader.listing(&entry)? else {
                outcome.lost.push(path.join(""));
                continue;
            };
            listing.retain(|child| only.first().is_none_or(|name| **name == *child.name));
            let is_on_the_way = !only.is_empty();
            let (mut others, only) = (Vec::new(), only.get(1..).unwrap_or_default());
            let first_below = pending.len();
            for child in listing {
                let path = child.within(&path);
                let there = exists.then(|| fs::symlink_metadata(&path).ok()).flatten();
                let is_folder = there.as_ref().is_some_and(|there| there.is_dir());
                if is_folder && !child.is_folder() && self.overwrite {
                    return Err(Error::Invalid(format!(
                        "{} is a folder, where the snapshot has none. Remove it first.",
                        path.display()
                    )));
                }
                if there.is_some() && !self.overwrite && !(is_folder && child.is_folder()) {
                    outcome.in_the_way.push(path);
                } else if child.is_folder() {
                    pending.push((path, child, is_folder, only));
                } else {
                    others.push(child);
                }
            }
            pending[first_below..].reverse();
            let is_empty = || fs::read_dir(&path).is_ok_and(|mut names| names.next().is_none());
            let is_ours =
                !exists || (!is_on_the_way && (self.overwrite || is_empty()) && self.owns(&path));
            folders.push(Folder { path, entry, others, exists, is_ours });
        }
        Ok(folders)
    }

    fn owns(&self, path: &Path) -> bool {
        let user = rustix::process::geteuid().as_raw();
        self.is_root || rustix::fs::stat(path).is_ok_and(|status| status.st_uid == user)
    }

    /// It stays private, and writable, until all is in it.
    fn make(&self, folder: &Folder) -> io::Result<()> {
        let path = &folder.path;
        if folder.exists {
            let mode = fs::metadata(path)?.permissions().mode();
            if folder.is_ours && mode & 0o700 != 0o700 {
                fs::set_permissions(path, Permissions::from_mode(mode | 0o700))?;
            }
            return Ok(());
        }
        if self.overwrite && !folder.entry.name.is_empty() && fs::symlink_metadata(path).is_ok() {
            fs::remove_file(path)?;
        }
        DirBuilder::new().mode(0o700).create(path)
    }

    /// Of several names of one file, the first is written and the others are linked to it.
    fn write_linked<'a>(
        &self,
        all: impl Iterator<Item = Placed<'a>>,
        outcome: &mut Restored,
    ) -> Result<()> {
        let (mut paths, mut firsts, mut further) = (HashMap::default(), Vec::new(), Vec::new());
        for (folder, entry) in all {
            match entry.hard_link.map(|link| (link.id, &entry.content)) {
                Some(file) if paths.contains_key(&file) => further.push((file, (folder, entry))),
                file => {
                    paths.extend(file.map(|file| (file, entry.within(folder))));
                    firsts.push((folder, entry));
                }
            }
        }
        let mut lost = self.write_each(firsts)?;
        lost.sort();
        for (file, (folder, entry)) in further {
            let (first, path) = (&paths[&file], entry.within(folder));
            if lost.binary_search(first).is_ok() {
                outcome.lost.push(path);
            } else if let Ok(link) = staged().make_in(folder, |name| fs::hard_link(first, name)) {
                self.publish(link.into_temp_path(), &path).map_err(cannot("write", &path))?;
                self.work.advance(entry.content.size)?;
            } else {
                outcome.lost.extend(self.write_each(vec![(folder, entry)])?);
                outcome.copied.push(path);
            }
        }
        outcome.lost.extend(lost);
        Ok(())
    }

    /// Gives those that are lost.
    fn write_each(&self, all: Vec<Placed>) -> Result<Vec<PathBuf>> {
        let is_small = |(_, entry): &Placed| entry.is_file() && entry.content.size <= LARGE_FILE;
        let (small, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_small);
        let small = batches(small.into_iter(), BATCH, |(_, entry)| entry.content.size);
        let mut lost = self.work.each(small, |batch| self.small_files(&batch))?.concat();
        for (folder, entry) in others {
            let write = if entry.is_link() { Self::link } else { Self::large_file };
            if !write(self, folder, entry)? {
                lost.push(entry.within(folder));
            }
        }
        Ok(lost)
    }

    /// Gives those that are lost.
    fn small_files(&self, files: &[Placed]) -> Result<Vec<PathBuf>> {
        let lists = files.iter().map(|(_, entry)| self.reader.chunks(&entry.content));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        let wanted: Vec<_> = lists.iter().flatten().flat_map(|chunks| digests(chunks)).collect();
        let (mut read, mut lost) = (self.reader.read(&wanted)?.into_iter(), Vec::new());
        for ((folder, entry), chunks) in files.iter().zip(lists) {
            let blobs = chunks.map(|chunks| read.by_ref().take(chunks.len()).collect::<Vec<_>>());
            let path = entry.within(folder);
            match blobs.and_then(|blobs| blobs.into_iter().collect::<Option<Vec<_>>>()) {
                Some(blobs) => {
                    self.small_file(&path, entry, &blobs).map_err(cannot("write", &path))?
                }
                None => lost.push(path),
            }
            self.work.advance(entry.content.size)?;
        }
        Ok(lost)
    }

    /// Its bytes are all at hand, so it needs no other name unless it replaces a file.
    fn small_file(&self, path: &Path, entry: &Entry, blobs: &[Bytes]) -> io::Result<()> {
        let fill =
            |file: &File| write_all(file, blobs).and_then(|()| self.describe(file, path, entry));
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Ok(file) => fill(&file).inspect_err(|_| drop(fs::remove_file(path))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.overwrite => {
                let staged = staged().tempfile_in(path.parent().unwrap_or(path))?;
                fill(staged.as_file())?;
                self.publish(staged.into_temp_path(), path)
            }
            Err(error) => Err(error),
        }
    }

    fn large_file(&self, folder: &Path, entry: &Entry) -> Result<bool> {
        let path = entry.within(folder);
        let blame = cannot("write", &path);
        let Some(chunks) = self.reader.chunks(&entry.content)? else { return Ok(false) };
        let staged = staged().tempfile_in(folder).map_err(&blame)?;
        staged.as_file().set_len(entry.content.size).map_err(&blame)?;
        let mut end = 0;
        let parts = chunks.chunks(64).map(|part| {
            end += total(part);
            (end - total(part), part)
        });
        let whole = self.work.each(parts, |(offset, part): (u64, &[Chunk])| {
            let Some(blobs) = self.reader.read_chunks(part)? else { return Ok(false) };
            let mut at = offset;
            for blob in blobs {
                // Zeros stay a hole.
                if blob.iter().any(|&byte| byte != 0) {
                    staged.as_file().write_all_at(&blob, at).map_err(&blame)?;
                }
                at += blob.len() as u64;
            }
            self.work.advance(at - offset).map(|()| true)
        })?;
        if whole.contains(&false) {
            return Ok(false);
        }
        self.describe(staged.as_file(), &path, entry).map_err(&blame)?;
        self.publish(staged.into_temp_path(), &path).map_err(&blame)?;
        Ok(true)
    }

    fn link(&self, folder: &Path, entry: &Entry) -> Result<bool> {
        let Some(target) = self.reader.content(&entry.content)? else { return Ok(false) };
        let path = entry.within(folder);
        let write = || {
            if self.overwrite && fs::symlink_metadata(&path).is_ok() {
                fs::remove_file(&path)?;
            }
            unix::symlink(OsStr::from_bytes(&target), &path)?;
            if self.is_root {
                drop(unix::lchown(&path, Some(entry.user), Some(entry.group)));
            }
            self.set_xattrs(&path, entry, |name, value| xattr::set(&path, name, value));
            Ok(rustix::fs::utimensat(CWD, &path, &times(entry), AtFlags::SYMLINK_NOFOLLOW)?)
        };
        write().map(|()| true).map_err(cannot("write", &path))
    }

    fn publish(&self, staged: tempfile::TempPath, path: &Path) -> io::Result<()> {
        Ok(if self.overwrite { staged.persist(path) } else { staged.persist_noclobber(path) }?)
    }

    fn set_xattrs(
        &self,
        path: &Path,
        entry: &Entry,
        set: impl Fn(&OsStr, &[u8]) -> io::Result<()>,
    ) {
        if !xattrs::write(&entry.xattrs, set) {
            self.without_xattrs.lock().unwrap().push(path.to_owned());
        }
    }

    /// Only root sets owners. A set-ID bit must not lend the rights of another user than it did.
    fn describe(&self, file: &File, path: &Path, entry: &Entry) -> io::Result<()> {
        if self.is_root {
            drop(unix::fchown(file, Some(entry.user), Some(entry.group)));
        }
        // A new owner would clear a file's capabilities, and its mode may forbid attributes.
        self.set_xattrs(path, entry, |name, value| file.set_xattr(name, value));
        let mut mode = entry.mode & 0o7777;
        if mode & SET_IDS != 0 && entry.is_file() {
            let status = rustix::fs::fstat(file)?;
            if (status.st_uid, status.st_gid) != (entry.user, entry.group) {
                mode &= !SET_IDS;
            }
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        Ok(rustix::fs::futimens(file, &times(entry))?)
    }
}

fn times(entry: &Entry) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec {
            tv_sec: entry.mtime.seconds,
            tv_nsec: entry.mtime.nanos.into(),
        },
    }
}

fn staged() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".refold-partial-");
    builder
}

fn write_all(mut file: &File, blobs: &[Bytes]) -> io::Result<()> {
    blobs.iter().try_for_each(|blob| file.write_all(blob))
}
