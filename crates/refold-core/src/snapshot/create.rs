//! Stores a folder: its files on all threads, then its listings from the bottom up, then an index.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::OFlags;

use super::entry::{Entry, LARGEST_FILE, Time};
use super::hard_links::HardLinks;
use super::listing::Listings;
use super::reader::Reader;
use super::saver::{Saver, save_each};
use super::walk::{Exclude, Folder, Item, State, Walk};
use super::writer::Writer;
use crate::stamp::Observation;
use crate::work::{Work, cannot};
use crate::{Error, Result};

const READINGS: usize = 4;

pub struct Created {
    pub root: Entry,
    /// The first format of repository that can hold the new entries.
    pub format: u8,
    pub files: u64,
    pub size: u64,
    /// The bytes of the files that were not known to be unchanged.
    pub read: u64,
    /// The bytes of the new packs.
    pub stored: u64,
    /// Pipes, sockets and devices.
    pub skipped: Vec<PathBuf>,
    /// Whether the repository has damage. The new snapshot does not rely on what was seen of it.
    pub met_damage: bool,
}

/// `earlier` is the root of a snapshot that may be alike, and `trusts_stamps` says whether its
/// stamps tell which of `top`'s files are unchanged. No sweep may run meanwhile.
pub fn create(
    reader: &Arc<Reader>,
    top: &Path,
    earlier: Option<&Entry>,
    trusts_stamps: bool,
    exclude: Option<Exclude>,
    work: &Work,
) -> Result<Created> {
    let writer = Writer::new(reader)?;
    let skipped = Vec::new();
    let mut walk = Walk { top, writer: &writer, trusts_stamps, exclude, work, skipped };
    let mut folders = walk.folders(earlier)?;
    let skipped = walk.skipped;
    let hard_links = HardLinks::find(&mut folders);

    let read = unread(&mut folders).map(|(_, item)| item.entry.content.size).sum();
    work.expect(read);
    save_files(&mut folders, &writer, work)?;
    hard_links.fill_in(&mut folders);
    save_files(&mut folders, &writer, work)?;
    writer.end_pack()?;
    let items = folders.iter().flat_map(|folder| &folder.items);
    let files = items.filter(|item| item.entry.is_file() && item.state == State::Saved);
    let (files, size) = files.fold((0, 0), |(n, sum), item| (n + 1, sum + item.entry.content.size));
    let (root, format) = save_listings(folders, &writer, work)?;
    let (is_misled, met_damage) = (writer.is_misled(), !writer.index.damaged.is_empty());
    let stored = writer.close_and_index()?;
    if is_misled {
        let again = create(reader, top, earlier, trusts_stamps, exclude, work)?;
        return Ok(Created { stored: stored + again.stored, ..again });
    }
    Ok(Created { root, format, files, size, read, stored, skipped, met_damage })
}

fn unread(folders: &mut [Folder]) -> impl Iterator<Item = (&Path, &mut Item)> {
    folders.iter_mut().flat_map(|Folder { path, items, .. }| {
        let wanted = |item: &&mut Item| item.state == State::Unread && !item.entry.is_folder();
        items.iter_mut().filter(wanted).map(|item| (path.as_path(), item))
    })
}

fn save_files(folders: &mut [Folder], writer: &Writer, work: &Work) -> Result<()> {
    let size = |(_, item): &(_, &mut Item)| item.entry.content.size;
    save_each(unread(folders), size, writer, work, |(folder, item), saver| {
        item.state = save(&item.entry.within(folder), item, saver)?;
        item.earlier = None;
        Ok(())
    })
}

fn save(path: &Path, item: &mut Item, saver: &mut Saver) -> Result<State> {
    let blame = cannot("read", path);
    let gone = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => Ok(State::Gone),
        _ => Err(blame(error)),
    };
    if item.entry.is_link() {
        match fs::read_link(path) {
            Ok(target) => {
                item.entry.content = saver.save_bytes(target.as_os_str().as_bytes(), None)?
            }
            Err(error) => return gone(error),
        }
        return Ok(State::Saved);
    }
    // It may have become a link or a pipe since it was listed.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    match File::options().read(true).custom_flags(flags).open(path) {
        Ok(file) => save_file(&file, path, item, saver).map(|()| State::Saved),
        Err(error) => gone(error),
    }
}

/// A file that is written to meanwhile may only have grown. If so, a second reading agrees.
fn save_file(file: &File, path: &Path, item: &mut Item, saver: &mut Saver) -> Result<()> {
    let (blame, entry, earlier) = (cannot("read", path), &mut item.entry, item.earlier.as_deref());
    for _ in 0..READINGS {
        let seen = Observation::of(file, SystemTime::now()).map_err(&blame)?;
        if !seen.status.is_file() {
            break;
        }
        let (hard_link, xattrs) = (entry.hard_link, std::mem::take(&mut entry.xattrs));
        *entry = Entry { hard_link, xattrs, ..Entry::of(&entry.name, &seen.status) };
        let size = entry.content.size;
        if size > LARGEST_FILE {
            return Err(Error::Invalid(format!("{} is past the limit of 1 TiB", path.display())));
        }
        let (content, head) = saver.save_file(file, size, earlier, &blame)?;
        let now = Entry::of(&entry.name, &file.metadata().map_err(&blame)?);
        let mut has_only_grown = || -> Result<bool> {
            let may_have = now.inode == entry.inode && content.size == size;
            Ok(may_have && saver.save_file(file, size, earlier, &blame)?.0 == content)
        };
        if now.stamp() == entry.stamp() || has_only_grown()? {
            (entry.content, entry.head) = (content, head);
            entry.ctime = if seen.is_settled { entry.ctime } else { Time::default() };
            return Ok(());
        }
    }
    Err(Error::Invalid(format!(
        "{} keeps being rewritten while refold reads it.\nRun again when it has settled, or leave \
         it out with --exclude.",
        path.display()
    )))
}

/// Gives the top folder's entry, and the format that all entries need.
fn save_listings(mut folders: Vec<Folder>, writer: &Writer, work: &Work) -> Result<(Entry, u8)> {
    let (mut saver, mut listings) = (Saver::new(writer, work, None), Listings::new());
    while let Some(Folder { path, items, parent }) = folders.pop_if(|last| !is_stand_in(last)) {
        let saved = items.into_iter().filter(|item| item.state == State::Saved);
        let too_many = || Error::Invalid(format!("{} holds too many files", path.display()));
        let listing = listings.encode(saved.map(|item| item.entry)).ok_or_else(too_many)?;
        let own = &mut folders[parent.0].items[parent.1];
        own.entry.content = saver.save_bytes(&listing, own.earlier.as_deref())?;
        own.state = State::Saved;
    }
    saver.flush()?;
    let root = folders.swap_remove(0).items.swap_remove(0).entry;
    let format = listings.format_with(&root);
    Ok((root, format))
}

fn is_stand_in(folder: &Folder) -> bool {
    folder.items.first().is_some_and(|item| item.entry.name.is_empty())
}
