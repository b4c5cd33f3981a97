//! A pack is a row of blocks, and a table of what they hold.
//!
//! A block is one zstd frame of neighbouring blobs, since small ones compress far better together.
//! A block with bases is a delta: its frame may refer to those blobs' bytes.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::store::{PACKS, Store, path_of};
use super::wire::Wire;
use crate::digest::{self, Digest};

const MAGIC: &[u8; 8] = b"refoldP1";
/// The table's digest and length, the salt and the magic.
const FOOTER: usize = 32 + 4 + 16 + 8;
const LARGEST_BLOCK: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Blob {
    pub digest: Digest,
    pub len: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    /// Where its frame lies in the pack.
    pub frame: Range<u64>,
    pub bases: Box<[Digest]>,
    pub blobs: Box<[Blob]>,
}

impl Block {
    pub fn len(&self) -> usize {
        self.blobs.iter().map(|blob| blob.len as usize).sum()
    }

    /// Its blobs, if every one has its digest. `prefix` is its bases, one after the other.
    pub fn unpack(
        &self,
        context: &mut Unpacker,
        frame: &[u8],
        prefix: &[u8],
    ) -> Option<Vec<Bytes>> {
        let mut all = Vec::with_capacity(self.len());
        if prefix.is_empty() {
            context.0.decompress(&mut all, frame).ok()?;
        } else {
            let mut context = DCtx::create();
            context.ref_prefix(prefix).ok()?;
            context.decompress(&mut all, frame).ok()?;
        }
        let mut all = Some(Bytes::from(all)).filter(|all| all.len() == self.len())?;
        let blobs = self.blobs.iter().map(|blob| (all.split_to(blob.len as usize), blob.digest));
        blobs.map(|(bytes, digest)| (digest::of_bytes(&bytes) == digest).then_some(bytes)).collect()
    }
}

#[derive(Default)]
pub(super) struct Unpacker(DCtx<'static>);

/// A block that is in no pack yet.
pub(super) struct Packed {
    pub frame: Bytes,
    pub bases: Box<[Digest]>,
    pub blobs: Box<[Blob]>,
}

#[derive(Default)]
pub(super) struct Packer(CCtx<'static>);

impl Packer {
    /// On text and CSV, level 3 takes a third longer and saves a few percent.
    pub fn whole(&mut self, bytes: &[u8]) -> Bytes {
        framed(bytes, |frame| self.0.compress(frame, bytes, 1))
    }

    /// At the default level, whose tables are large enough to find all of the prefix.
    pub fn delta(bytes: &[u8], prefix: &[u8]) -> Bytes {
        let mut context = CCtx::create();
        framed(bytes, |frame| {
            context.ref_prefix(prefix)?;
            context.compress2(frame, bytes)
        })
    }
}

fn framed(bytes: &[u8], compress: impl FnOnce(&mut Vec<u8>) -> zstd_safe::SafeResult) -> Bytes {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    compress(&mut frame).expect("the frame has room");
    frame.into()
}

#[derive(Debug)]
pub struct Table {
    pub(super) pack: Digest,
    pub(super) blocks: Box<[Block]>,
}

impl Table {
    pub(super) fn path(&self) -> String {
        path_of(PACKS, &self.pack)
    }

    pub(super) fn pack_size(&self) -> u64 {
        let mut table = Vec::new();
        Self::encode(&self.blocks, &mut table);
        self.blocks.last().map_or(0, |block| block.frame.end) + (table.len() + FOOTER) as u64
    }

    /// The table at the end of a whole pack, or of its last bytes.
    pub fn at_end_of(pack: Digest, bytes: &[u8]) -> Option<Self> {
        let (digest, len) = footer(bytes)?;
        let end = bytes.len() - FOOTER;
        let table = &bytes[end.checked_sub(len)?..end];
        (digest::of_bytes(table) == digest).then(|| Self::decode(pack, &mut Wire(table)))?
    }

    /// For a pack that no index lists.
    pub(super) fn read(store: &dyn Store, pack: Digest, size: u64) -> io::Result<Option<Self>> {
        let last =
            |len: usize| store.read(&path_of(PACKS, &pack), size.saturating_sub(len as u64)..size);
        let Some((_, len)) = last(FOOTER)?.and_then(|bytes| footer(&bytes)) else {
            return Ok(None);
        };
        Ok(last(len + FOOTER)?.and_then(|bytes| Self::at_end_of(pack, &bytes)))
    }

    pub(super) fn encode(blocks: &[Block], out: &mut Vec<u8>) {
        out.extend((blocks.len() as u32).to_le_bytes());
        for block in blocks {
            out.extend(((block.frame.end - block.frame.start) as u32).to_le_bytes());
            out.push(block.bases.len() as u8);
            out.extend(block.bases.as_flattened());
            out.extend((block.blobs.len() as u16).to_le_bytes());
            for blob in &block.blobs {
                out.extend(blob.digest);
                out.extend(blob.len.to_le_bytes());
            }
        }
    }

    pub(super) fn decode(pack: Digest, wire: &mut Wire) -> Option<Self> {
        let (count, mut at) = (wire.u32()?, 0);
        let blocks = wire.list(count, |wire| {
            let stored = wire.u32().filter(|&len| len as usize <= 2 * LARGEST_BLOCK)?;
            let frame = at..at + u64::from(stored);
            at = frame.end;
            let count = wire.u8()?;
            let bases = wire.list(count, Wire::array)?;
            let count = wire.u16()?;
            let blobs =
                wire.list(count, |wire| Some(Blob { digest: wire.array()?, len: wire.u32()? }))?;
            Some(Block { frame, bases, blobs }).filter(|block| block.len() <= LARGEST_BLOCK)
        })?;
        Some(Self { pack, blocks })
    }
}

fn footer(bytes: &[u8]) -> Option<(Digest, usize)> {
    let mut wire = Wire(bytes.last_chunk::<FOOTER>().filter(|footer| footer.ends_with(MAGIC))?);
    Some((wire.array()?, wire.u32()? as usize))
}

#[derive(Default)]
pub(super) struct OpenPack {
    bytes: Vec<u8>,
    blocks: Vec<Block>,
}

impl OpenPack {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn add(&mut self, Packed { frame, bases, blobs }: Packed) {
        let start = self.len() as u64;
        self.bytes.extend_from_slice(&frame);
        self.blocks.push(Block { frame: start..self.len() as u64, bases, blobs });
    }

    pub fn write(self, store: &dyn Store) -> io::Result<(Table, u64)> {
        let Self { mut bytes, blocks } = self;
        let start = bytes.len();
        Table::encode(&blocks, &mut bytes);
        let len = (bytes.len() - start) as u32;
        bytes.extend(digest::of_bytes(&bytes[start..]));
        bytes.extend(len.to_le_bytes());
        // With a salt, no pack ever gets the name of one that a sweep is about to delete.
        bytes.extend([0, 1].map(|n| RandomState::new().hash_one(n).to_le_bytes()).as_flattened());
        bytes.extend(MAGIC);
        let table = Table { pack: digest::of_bytes(&bytes), blocks: blocks.into() };
        store.write(&table.path(), &bytes)?;
        Ok((table, bytes.len() as u64))
    }
}
