//! A mount's staging folder: a journal of facts, and a file for each node that has been written to.
//!
//! One operation's facts are one frame, which counts whole or not at all. If the disk is full,
//! frames wait in memory and `sync` fails, so files can still be removed to make room.
//!
//! Invariant: a node's file is deleted only after the fact of its removal is durable.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::FallocateFlags;
use twox_hash::XxHash3_64;

use super::facts::{Fact, Staged, encoded};
use crate::folders::sync;
use crate::snapshot::wire::{Wire, put_sized};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"refoldJ1";
/// The magic, and the length that is known to be durable.
const HEADER: u64 = 16;
/// The room that it keeps for itself on the disk.
const RESERVE: u64 = 1 << 20;
const SHORTEST_COMPACTED: u64 = 8 << 20;

pub(super) struct Journal {
    folder: PathBuf,
    log: Mutex<Log>,
}

struct Log {
    file: File,
    len: u64,
    synced: u64,
    reserved: u64,
    /// Its length when it was last written anew.
    compacted: u64,
    waiting: Vec<u8>,
    removed: Vec<u64>,
    /// Linux reports a failure to write back once, and then takes the pages for written.
    has_failed: bool,
}

impl Log {
    fn new(file: File, len: u64) -> Self {
        let (waiting, removed) = Default::default();
        Self {
            file,
            len,
            synced: 0,
            reserved: 0,
            compacted: len,
            waiting,
            removed,
            has_failed: false,
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let end = self.len + self.waiting.len() as u64;
        if end + RESERVE / 2 > self.reserved
            && rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, end, RESERVE).is_ok()
        {
            self.reserved = end + RESERVE;
        }
        self.file.write_all_at(&self.waiting, self.len)?;
        (self.len, self.waiting) = (end, Vec::new());
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.write()?;
        if self.has_failed {
            return Err(io::Error::other("the disk has failed to write the journal"));
        }
        if self.synced < self.len {
            self.file.sync_data().inspect_err(|_| self.has_failed = true)?;
            self.synced = self.len;
            // It tells damage from a torn end, and may itself come late.
            drop(self.file.write_all_at(&self.len.to_le_bytes(), MAGIC.len() as u64));
        }
        Ok(())
    }
}

impl Journal {
    /// With what an earlier mount has left in the folder.
    pub fn open(folder: &Path) -> Result<(Self, Staged)> {
        let path = folder.join("journal");
        fs::create_dir_all(folder.join("files"))?;
        if !path.exists() {
            write_anew(&path, &Staged::default())?;
        }
        let (staged, len) = replay(&fs::read(&path)?)
            .ok_or_else(|| Error::Invalid(format!("{} is damaged", path.display())))?;
        let file = File::options().write(true).open(&path)?;
        file.set_len(len)?;
        let journal = Self { folder: folder.to_owned(), log: Mutex::new(Log::new(file, len)) };
        // The facts that removed a file's node may not be durable yet.
        journal.sync()?;
        for found in fs::read_dir(folder.join("files"))? {
            let found = found?;
            let node =
                found.file_name().to_str().and_then(|name| staged.nodes.get(&name.parse().ok()?));
            if node.is_none_or(|node| node.data.is_none() && node.entry.content.size > 0) {
                fs::remove_file(found.path())?;
            }
        }
        Ok((journal, staged))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn file_of(&self, id: u64) -> PathBuf {
        self.folder.join(format!("files/{id}"))
    }

    /// Makes the names of the nodes' files durable.
    pub fn sync_names(&self) -> io::Result<()> {
        sync(&File::open(self.folder.join("files"))?)
    }

    /// They outlast the process at once, if the disk has room, and a power cut after `sync`.
    pub fn record(&self, facts: &[Fact]) {
        if !facts.is_empty() {
            let mut log = self.log.lock().unwrap();
            put_frame(&encoded(facts), &mut log.waiting);
            drop(log.write());
        }
    }

    /// For a node whose removal has been recorded.
    pub fn remove_file_later(&self, id: u64) {
        self.log.lock().unwrap().removed.push(id);
    }

    pub fn sync(&self) -> io::Result<()> {
        let mut log = self.log.lock().unwrap();
        log.sync()?;
        for id in std::mem::take(&mut log.removed) {
            drop(fs::remove_file(self.file_of(id)));
        }
        Ok(())
    }

    /// Frees the room of removed files, and of facts that no longer hold.
    pub fn tidy(&self) -> io::Result<()> {
        if !self.log.lock().unwrap().removed.is_empty() {
            self.sync()?;
        }
        let mut log = self.log.lock().unwrap();
        if log.len > SHORTEST_COMPACTED.max(2 * log.compacted) {
            log.compacted = log.len;
            log.sync()?;
            let path = self.folder.join("journal");
            let (staged, _) = replay(&fs::read(&path)?).ok_or(ErrorKind::InvalidData)?;
            let (file, len) = write_beside(&path, &staged)?;
            *log = Log { removed: std::mem::take(&mut log.removed), ..Log::new(file, len) };
            sync(&File::open(&self.folder)?).inspect_err(|_| log.has_failed = true)?;
        }
        Ok(())
    }
}

fn put_frame(facts: &[u8], out: &mut Vec<u8>) {
    out.extend(XxHash3_64::oneshot(facts).to_le_bytes());
    put_sized(facts, out);
}

/// The state, and the length of the whole frames. `None` if what was durable is damaged.
fn replay(bytes: &[u8]) -> Option<(Staged, u64)> {
    let mut wire = Wire(bytes.strip_prefix(MAGIC)?);
    let (synced, mut staged, mut len) = (wire.u64()?, Staged::default(), HEADER);
    while let (Some(sum), Some(facts)) = (wire.u64(), wire.sized())
        && sum == XxHash3_64::oneshot(&facts)
    {
        staged.add(&facts)?;
        len = (bytes.len() - wire.0.len()) as u64;
    }
    (len >= synced && staged.is_tree()).then_some((staged, len))
}

fn write_anew(path: &Path, staged: &Staged) -> io::Result<()> {
    write_beside(path, staged)?;
    sync(&File::open(path.parent().unwrap_or(path))?)
}

/// Replaces the journal in one step, and gives the new file and its length.
fn write_beside(path: &Path, staged: &Staged) -> io::Result<(File, u64)> {
    let mut frames = Vec::new();
    staged.facts().for_each(|facts| put_frame(&facts, &mut frames));
    let len = HEADER + frames.len() as u64;
    let new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.as_file().write_all_at(&[MAGIC, &len.to_le_bytes(), &frames[..]].concat(), 0)?;
    sync(new.as_file())?;
    Ok((new.persist(path)?, len))
}
