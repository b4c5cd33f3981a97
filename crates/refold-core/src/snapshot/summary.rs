//! A summary says, in a ninth of an index's bytes, which of its packs may hold a blob.
//!
//! With it, a reader that wants a few blobs asks only those packs for their tables. It is never
//! needed: where it is missing, damaged or wrong, the index is read.

use std::io;

use foldhash::HashSet;

use super::catalog::IndexFile;
use super::store::{SUMMARIES, Store, path_of};
use super::wire::Wire;
use crate::digest::{self, Digest};

const MAGIC: &[u8; 8] = b"refoldS1";
/// A smaller index costs less to read than the requests that a summary leads to.
pub(super) const SMALLEST_SUMMARISED: u64 = 256 << 10;

pub struct Summary {
    pub(super) packs: Box<[Summarised]>,
    pub(super) retired: Box<[Digest]>,
}

pub(super) struct Summarised {
    pub pack: Digest,
    pub size: u64,
    prefixes: Box<[u32]>,
}

impl Summarised {
    pub fn may_hold_any(&self, prefixes: &HashSet<u32>) -> bool {
        self.prefixes.iter().any(|prefix| prefixes.contains(prefix))
    }
}

pub(super) fn prefix(digest: &Digest) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|at| digest[at]))
}

impl Summary {
    pub(super) fn write(store: &dyn Store, name: &Digest, index: &IndexFile) -> io::Result<()> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend((index.tables.len() as u32).to_le_bytes());
        for table in &index.tables {
            let blobs = || table.blocks.iter().flat_map(|block| &block.blobs);
            bytes.extend(table.pack);
            bytes.extend(table.pack_size().to_le_bytes());
            bytes.extend((blobs().count() as u32).to_le_bytes());
            bytes.extend(blobs().flat_map(|blob| prefix(&blob.digest).to_le_bytes()));
        }
        bytes.extend((index.retired.len() as u32).to_le_bytes());
        bytes.extend(index.retired.as_flattened());
        bytes.extend(digest::of_parts([&name[..], &bytes]));
        store.write(&path_of(SUMMARIES, name), &bytes)
    }

    /// That of the index `name`, which has `size` bytes.
    pub(super) fn read(store: &dyn Store, name: &Digest, size: u64) -> io::Result<Option<Self>> {
        Ok(store.read(&path_of(SUMMARIES, name), 0..size)?.and_then(|bytes| {
            let (body, digest) = bytes.split_last_chunk()?;
            (digest::of_parts([&name[..], body]) == *digest).then(|| Self::decode(body))?
        }))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut wire = Wire(bytes.strip_prefix(MAGIC)?);
        let count = wire.u32()?;
        let packs = wire.list(count, |wire| {
            let (pack, size, count) = (wire.array()?, wire.u64()?, wire.u32()?);
            Some(Summarised { pack, size, prefixes: wire.list(count, Wire::u32)? })
        })?;
        let count = wire.u32()?;
        Some(Self { packs, retired: wire.list(count, Wire::array)? })
    }
}
