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
use super::wire::Wire;
use crate::Result;
use crate::chunk::Chunk;
use crate::digest::Digest;

const KIND: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;

/// Of a listing, or of a list of chunks. Each is read into memory whole.
pub(super) const LARGEST_LIST: u64 = 4 << 30;
const GREATEST_DEPTH: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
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
}

impl Content {
    /// Equal for equal bytes, in any repository.
    pub fn digest(&self) -> Digest {
        crate::digest::of_parts([&[self.depth][..], &Chunk::encode(&self.chunks)])
    }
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
        out.extend([self.content.depth, self.content.chunks.len() as u8]);
        out.extend(Chunk::encode(&self.content.chunks));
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
            let is_odd = matches!(&*entry.name, b"" | b"." | b"..")
                || entry.name.iter().any(|byte| b"/\0".contains(byte));
            if is_odd || entries.last().is_some_and(|last| last.name >= entry.name) {
                return None;
            }
            entries.push(entry);
        }
        Some(entries)
    }

    fn decode(wire: &mut Wire) -> Option<Self> {
        let len = wire.u16()?;
        let name = wire.bytes(len.into())?.into();
        let (mode, user, group) = (wire.u32()?, wire.u32()?, wire.u32()?);
        let (mtime, ctime) = (Time::decode(wire)?, Time::decode(wire)?);
        let (inode, head, size) = (wire.u64()?, wire.array()?, wire.u64()?);
        let (depth, count) = (wire.u8()?, wire.u8()?);
        let chunks = Chunk::decode(wire.bytes(usize::from(count) * Chunk::ENCODED_LEN)?).ok()?;
        let content = Content { size, depth, chunks: chunks.into() };
        let entry = Self { name, mode, user, group, mtime, ctime, inode, head, content };
        ([FOLDER, FILE, LINK].contains(&(mode & KIND)) && depth <= GREATEST_DEPTH).then_some(entry)
    }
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
        let mut levels = vec![content.chunks.to_vec()];
        for _ in 0..content.depth {
            let list = self.bytes(&levels[0])?;
            let Some(below) = list.and_then(|list| Chunk::decode(&list).ok()) else {
                return Ok(None);
            };
            levels.insert(0, below);
        }
        Ok((total(&levels[0]) == content.size).then_some(levels))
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
