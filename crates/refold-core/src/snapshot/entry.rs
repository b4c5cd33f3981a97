//! What a snapshot knows of a file, a folder or a link.
//!
//! All three have a content: a file's bytes, a folder's listing, a link's target. So all are
//! chunked, deduplicated and stored as deltas alike.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::reader::Reader;
use super::wire::{Wire, put_sized};
use super::xattrs::Xattrs;
use crate::Result;
use crate::chunk::Chunk;
use crate::digest::Digest;

pub(super) const KIND: u32 = 0o170_000;
pub(super) const FOLDER: u32 = 0o040_000;
pub(super) const FILE: u32 = 0o100_000;
pub(super) const LINK: u32 = 0o120_000;

/// What format 2 adds. These flags lie in the depth, so a reader of format 1 refuses the entry.
const HAS_SPANS: u8 = 0x80;
const HAS_HARD_LINK: u8 = 0x40;
const HAS_XATTRS: u8 = 0x20;

pub(super) const LARGEST_FILE: u64 = 1 << 40;
/// Of a listing, or of a list of chunks. Each is read into memory whole.
pub(super) const LARGEST_LIST: u64 = 4 << 30;
const GREATEST_DEPTH: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let second = 1_000_000_000;
        Self { seconds: nanos.div_euclid(second) as i64, nanos: nanos.rem_euclid(second) as u32 }
    }
}

impl Time {
    pub(super) fn system(self) -> SystemTime {
        let whole = Duration::from_secs(self.seconds.unsigned_abs());
        let time = if self.seconds < 0 {
            UNIX_EPOCH.checked_sub(whole)
        } else {
            UNIX_EPOCH.checked_add(whole)
        };
        time.unwrap_or(UNIX_EPOCH) + Duration::from_nanos(self.nanos.into())
    }

    fn decode(wire: &mut Wire) -> Option<Self> {
        let seconds = i64::from_le_bytes(wire.array()?);
        Some(Self { seconds, nanos: wire.u32().filter(|&nanos| nanos < 1_000_000_000)? })
    }
}

/// At depth 0, `chunks` are those of the bytes. At each further depth, they are the chunks of the
/// list one depth below.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Content {
    pub size: u64,
    pub depth: u8,
    pub chunks: Box<[Chunk]>,
    /// For each chunk at depth 1, the bytes that its records stand for. Only a long list has them.
    pub spans: Box<[u64]>,
}

impl Content {
    /// Equal for equal bytes, in any repository.
    pub fn digest(&self) -> Digest {
        crate::digest::of_parts([&[self.depth][..], &Chunk::encode(&self.chunks)])
    }
}

/// What the names of one file share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HardLink {
    pub id: u64,
    /// How many there are in the snapshot.
    pub names: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub name: Box<[u8]>,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub mtime: Time,
    /// With the inode, for the next snapshot's unchanged-file check. Zero if it proves nothing.
    pub ctime: Time,
    pub inode: u64,
    /// A file's first bytes, by which a job tells UTF-16 or gzip without reading it.
    pub head: [u8; 4],
    pub content: Content,
    pub hard_link: Option<HardLink>,
    pub xattrs: Xattrs,
}

impl Entry {
    /// The content is empty but for its size.
    pub(super) fn of(name: &[u8], status: &Metadata) -> Self {
        let time = |seconds, nanos: i64| Time { seconds, nanos: nanos as u32 };
        let mut entry = Self {
            name: name.into(),
            mode: status.mode(),
            user: status.uid(),
            group: status.gid(),
            mtime: time(status.mtime(), status.mtime_nsec()),
            ..Self::default()
        };
        if status.is_file() {
            entry.ctime = time(status.ctime(), status.ctime_nsec());
            (entry.inode, entry.content.size) = (status.ino(), status.size());
        }
        entry
    }

    pub(super) fn stamp(&self) -> (u32, u64, Time, Time, u64) {
        (self.mode, self.content.size, self.mtime, self.ctime, self.inode)
    }

    pub(super) fn within(&self, folder: &Path) -> PathBuf {
        folder.join(OsStr::from_bytes(&self.name))
    }

    pub fn is_folder(&self) -> bool {
        self.mode & KIND == FOLDER
    }

    pub fn is_file(&self) -> bool {
        self.mode & KIND == FILE
    }

    pub fn is_link(&self) -> bool {
        self.mode & KIND == LINK
    }

    /// The first format of repository that can hold it.
    pub(super) fn format(&self) -> u8 {
        if self.flags() == 0 { 1 } else { 2 }
    }

    fn flags(&self) -> u8 {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        flag(HAS_SPANS, !self.content.spans.is_empty())
            | flag(HAS_HARD_LINK, self.hard_link.is_some())
            | flag(HAS_XATTRS, !self.xattrs.is_empty())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.name.len() as u16).to_le_bytes());
        out.extend(&self.name);
        out.extend([self.mode, self.user, self.group].map(u32::to_le_bytes).as_flattened());
        for time in [self.mtime, self.ctime] {
            out.extend(time.seconds.to_le_bytes());
            out.extend(time.nanos.to_le_bytes());
        }
        out.extend(self.inode.to_le_bytes());
        out.extend(self.head);
        out.extend(self.content.size.to_le_bytes());
        out.extend([self.content.depth | self.flags(), self.content.chunks.len() as u8]);
        out.extend(Chunk::encode(&self.content.chunks));
        if !self.content.spans.is_empty() {
            out.extend((self.content.spans.len() as u32).to_le_bytes());
            out.extend(self.content.spans.iter().flat_map(|span| span.to_le_bytes()));
        }
        if let Some(HardLink { id, names }) = self.hard_link {
            out.extend(id.to_le_bytes());
            out.extend(names.to_le_bytes());
        }
        if !self.xattrs.is_empty() {
            out.extend((self.xattrs.len() as u32).to_le_bytes());
            for (name, value) in &self.xattrs {
                put_sized(name, out);
                put_sized(value, out);
            }
        }
    }

    /// The folder that a record names.
    pub fn root(bytes: &[u8]) -> Option<Self> {
        Self::decode(&mut Wire(bytes)).filter(Self::is_folder)
    }

    /// Names must be plain and in order, so no path leads out of the folder or comes twice.
    pub fn listing(bytes: &[u8]) -> Option<Vec<Self>> {
        let (mut wire, mut entries) = (Wire(bytes), Vec::<Self>::new());
        while !wire.0.is_empty() {
            let entry = Self::decode(&mut wire)?;
            if !is_plain(&entry.name) || entries.last().is_some_and(|last| last.name >= entry.name)
            {
                return None;
            }
            entries.push(entry);
        }
        Some(entries)
    }

    pub(super) fn decode(wire: &mut Wire) -> Option<Self> {
        let len = wire.u16()?;
        let name = wire.bytes(len.into())?.into();
        let (mode, user, group) = (wire.u32()?, wire.u32()?, wire.u32()?);
        let (mtime, ctime) = (Time::decode(wire)?, Time::decode(wire)?);
        let (inode, head, size) = (wire.u64()?, wire.array()?, wire.u64()?);
        let (flags, count) = (wire.u8()?, wire.u8()?);
        let depth = flags & !(HAS_SPANS | HAS_HARD_LINK | HAS_XATTRS);
        let chunks = Chunk::decode(wire.bytes(usize::from(count) * Chunk::ENCODED_LEN)?).ok()?;
        let content = Content { size, depth, chunks: chunks.into(), spans: [].into() };
        let mut entry =
            Self { name, mode, user, group, mtime, ctime, inode, head, content, ..Self::default() };
        if flags & HAS_SPANS != 0 {
            let count = wire.u32().filter(|&count| count > 0 && depth > 0)?;
            entry.content.spans = wire.list(count, Wire::u64)?;
        }
        if flags & HAS_HARD_LINK != 0 {
            let (id, names) = (wire.u64()?, wire.u32()?);
            entry.hard_link =
                Some((names > 1 && !entry.is_folder()).then_some(HardLink { id, names })?);
        }
        if flags & HAS_XATTRS != 0 {
            let count = wire.u32().filter(|&count| count > 0)?;
            let pairs = wire.list(count, |wire| Some((wire.sized()?, wire.sized()?)))?;
            entry.xattrs =
                pairs.is_sorted_by(|a, b| a.0 < b.0).then(|| pairs.into_iter().collect())?;
        }
        ([FOLDER, FILE, LINK].contains(&(mode & KIND)) && depth <= GREATEST_DEPTH).then_some(entry)
    }
}

/// Whether a folder may hold this name.
pub(super) fn is_plain(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| b"/\0".contains(byte))
}

pub(super) fn total(chunks: &[Chunk]) -> u64 {
    chunks.iter().map(|chunk| u64::from(chunk.len)).sum()
}

pub(super) fn digests(chunks: &[Chunk]) -> Vec<Digest> {
    chunks.iter().map(|chunk| chunk.digest).collect()
}

/// Each gives `None` if something that it needs is lost.
impl Reader {
    /// The chunks at each depth, from 0 up.
    pub(super) fn levels(&self, content: &Content) -> Result<Option<Vec<Vec<Chunk>>>> {
        Ok(self.levels_from(0, content)?.filter(|levels| total(&levels[0]) == content.size))
    }

    pub(super) fn levels_from(
        &self,
        depth: u8,
        content: &Content,
    ) -> Result<Option<Vec<Vec<Chunk>>>> {
        let mut levels = vec![content.chunks.to_vec()];
        for _ in depth..content.depth {
            let list = self.bytes(&levels[0])?;
            let Some(below) = list.and_then(|list| Chunk::decode(&list).ok()) else {
                return Ok(None);
            };
            levels.insert(0, below);
        }
        Ok(Some(levels))
    }

    pub fn chunks(&self, content: &Content) -> Result<Option<Vec<Chunk>>> {
        Ok(self.levels(content)?.map(|mut levels| levels.swap_remove(0)))
    }

    pub fn bytes(&self, chunks: &[Chunk]) -> Result<Option<Vec<u8>>> {
        if total(chunks) > LARGEST_LIST {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        for some in chunks.chunks(256) {
            let Some(blobs) = self.read_chunks(some)? else { return Ok(None) };
            blobs.iter().for_each(|blob| bytes.extend_from_slice(blob));
        }
        Ok(Some(bytes))
    }

    pub fn read_chunks(&self, chunks: &[Chunk]) -> Result<Option<Vec<bytes::Bytes>>> {
        let fit = |blobs: &Vec<bytes::Bytes>| {
            blobs.iter().zip(chunks).all(|(blob, chunk)| blob.len() == chunk.len as usize)
        };
        Ok(self.read_all(&digests(chunks))?.filter(fit))
    }

    /// All of a content that fits in memory.
    pub fn content(&self, content: &Content) -> Result<Option<Vec<u8>>> {
        self.chunks(content)?.map_or(Ok(None), |chunks| self.bytes(&chunks))
    }

    pub fn listing(&self, folder: &Entry) -> Result<Option<Vec<Entry>>> {
        Ok(self.content(&folder.content)?.and_then(|bytes| Entry::listing(&bytes)))
    }
}
