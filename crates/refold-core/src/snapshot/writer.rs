//! Puts new blobs into packs, and lists the packs in an index file.
//!
//! Invariant: a delta's bases were in the repository before, and rebuilding it takes at most
//! `GREATEST_WEIGHT` blocks. Past that a blob is stored whole, and starts a new chain.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use foldhash::HashSet;

use super::catalog::{Detail, IndexFile};
use super::index::Index;
use super::pack::{Blob, OpenPack, Packed, Packer, Table};
use super::reader::Reader;
use crate::Result;
use crate::digest::Digest;

const BLOCK: usize = 256 << 10;
const MOST_BLOBS: usize = 4096;
const PACK: usize = 16 << 20;
const GREATEST_WEIGHT: u32 = 16;
/// A smaller blob costs less among its neighbours than a block of its own does.
const SMALLEST_DELTA: usize = 512;
/// The rest of a file's chunks in a batch are tried as deltas only if one of these first ones paid.
const TRIALS: usize = 2;
const SMALL_INDEX: u64 = 4 << 20;
const MOST_SMALL_INDEXES: usize = 8;

pub(super) struct NewBlob {
    pub digest: Digest,
    pub bytes: Range<usize>,
    pub bases: Vec<Digest>,
    /// Equal for the blobs of one content.
    pub content: u64,
    /// Whether it is part of a list of chunks, which does not compress and is read by itself.
    pub is_list: bool,
}

/// New blobs that will lie together.
#[derive(Default)]
pub(super) struct Batch {
    pub bytes: Vec<u8>,
    pub blobs: Vec<NewBlob>,
}

pub(super) struct Writer<'a> {
    pub reader: &'a Arc<Reader>,
    /// The repository as the writer found it.
    pub index: Arc<Index>,
    taken: Mutex<HashSet<Digest>>,
    open: Mutex<OpenPack>,
    written: Mutex<Vec<Arc<Table>>>,
    bytes: AtomicU64,
}

impl<'a> Writer<'a> {
    /// The packs are listed, so that no new snapshot relies on one that has gone missing.
    pub fn new(reader: &'a Arc<Reader>) -> Result<Self> {
        Self::knowing(reader, Detail::Whole)
    }

    /// With less than the whole index, it may store a blob that the repository has.
    pub fn knowing(reader: &'a Arc<Reader>, detail: Detail) -> Result<Self> {
        let (taken, open, written, bytes) = Default::default();
        Ok(Self { reader, index: reader.renew_in(detail, &[])?, taken, open, written, bytes })
    }

    /// Whether the caller is the first to bring this blob.
    pub fn take(&self, digest: Digest) -> bool {
        self.taken.lock().unwrap().insert(digest)
    }

    pub fn store(&self, batch: &Batch, packer: &mut Packer) -> Result<()> {
        let deltas = self.deltas(batch, packer)?;
        let whole = batch.blobs.iter().zip(&deltas).filter(|(_, delta)| delta.is_none());
        let (lists, others): (Vec<_>, Vec<_>) = whole.map(|pair| pair.0).partition(|b| b.is_list);
        let named = |blob: &NewBlob| (blob.digest, &batch.bytes[blob.bytes.clone()]);
        let mut blocks = in_blocks(others.into_iter().map(named), packer);
        for list in lists {
            blocks.extend(in_blocks([named(list)].into_iter(), packer));
        }
        blocks.extend(deltas.into_iter().flatten());
        self.add(blocks)
    }

    fn deltas(&self, batch: &Batch, packer: &mut Packer) -> Result<Vec<Option<Packed>>> {
        let index = self.reader.index();
        let weight = |base| Some(u32::from(index.find(base)?.weight));
        let hopeful: Vec<_> = (batch.blobs.iter().enumerate())
            .filter(|(_, blob)| !blob.bases.is_empty() && blob.bytes.len() >= SMALLEST_DELTA)
            .filter(|(_, blob)| {
                let weights = blob.bases.iter().map(weight).sum::<Option<u32>>();
                weights.is_some_and(|sum| sum < GREATEST_WEIGHT)
            })
            .collect();
        let contents = hopeful.chunk_by(|(_, a), (_, b)| a.content == b.content);
        let (trials, others): (Vec<_>, Vec<_>) =
            contents.map(|blobs| blobs.split_at(TRIALS.min(blobs.len()))).unzip();

        let mut deltas: Vec<_> = batch.blobs.iter().map(|_| None).collect();
        self.try_deltas(batch, &trials.concat(), packer, &mut deltas)?;
        let paid = |tried: &[(usize, _)]| tried.iter().any(|(at, _)| deltas[*at].is_some());
        let rest = trials.iter().zip(others).filter(|(tried, _)| paid(tried));
        let rest: Vec<_> = rest.flat_map(|(_, others)| others).copied().collect();
        self.try_deltas(batch, &rest, packer, &mut deltas)?;
        Ok(deltas)
    }

    fn try_deltas(
        &self,
        batch: &Batch,
        blobs: &[(usize, &NewBlob)],
        packer: &mut Packer,
        deltas: &mut [Option<Packed>],
    ) -> Result<()> {
        let wanted: Vec<_> = blobs.iter().flat_map(|(_, blob)| blob.bases.clone()).collect();
        let mut read = self.reader.read(&wanted)?.into_iter();
        for &(at, blob) in blobs {
            let bases: Vec<_> = read.by_ref().take(blob.bases.len()).collect();
            let Some(bases) = bases.into_iter().collect::<Option<Vec<_>>>() else { continue };
            let bytes = &batch.bytes[blob.bytes.clone()];
            let frame = Packer::delta(bytes, &bases.concat());
            // A delta is slower to read, and keeps its bases alive, so it must save much.
            if 2 * (frame.len() + size_of_val(&*blob.bases)) < packer.whole(bytes).len() {
                let blobs = [Blob { digest: blob.digest, len: bytes.len() as u32 }].into();
                deltas[at] = Some(Packed { frame, bases: blob.bases.clone().into(), blobs });
            }
        }
        Ok(())
    }

    pub fn add(&self, blocks: Vec<Packed>) -> Result<()> {
        let mut open = self.open.lock().unwrap();
        blocks.into_iter().for_each(|block| open.add(block));
        let full = (open.len() >= PACK).then(|| std::mem::take(&mut *open));
        drop(open);
        full.map_or(Ok(()), |pack| self.write(pack))
    }

    fn write(&self, pack: OpenPack) -> Result<()> {
        let (table, size) = pack.write(&*self.reader.store)?;
        self.bytes.fetch_add(size, Ordering::Relaxed);
        self.written.lock().unwrap().push(Arc::new(table));
        Ok(())
    }

    /// What comes next goes into another pack. Listings lie apart from files, so that the files of
    /// a lost pack can still be named.
    pub fn end_pack(&self) -> Result<()> {
        let last = std::mem::take(&mut *self.open.lock().unwrap());
        if last.len() > 0 { self.write(last) } else { Ok(()) }
    }

    /// Whether a block in its index has turned out to be damaged.
    pub fn is_misled(&self) -> bool {
        self.reader.index().damaged != self.index.damaged
    }

    /// Gives the tables of the new packs, and their bytes.
    pub fn close(self) -> Result<(Vec<Arc<Table>>, u64)> {
        self.end_pack()?;
        Ok((self.written.into_inner().unwrap(), self.bytes.into_inner()))
    }

    /// Closes, and indexes the new packs together with any that a killed writer left. Small index
    /// files are merged now and then, since readers ask for each. Gives the packs' bytes.
    pub fn close_and_index(self) -> Result<u64> {
        let (index, store) = (self.index.clone(), &*self.reader.store);
        let (mut tables, bytes) = self.close()?;
        tables.extend(index.catalog.unindexed.values().flatten().cloned());
        if tables.is_empty() {
            return Ok(0);
        }
        let small = index.catalog.indexes.iter().filter(|(_, listed)| listed.size < SMALL_INDEX);
        let small = small.filter(|(_, listed)| listed.summary.is_none());
        let mut merged: Vec<_> =
            small.filter_map(|(name, listed)| Some((name, listed.file.as_ref()?))).collect();
        if merged.len() < MOST_SMALL_INDEXES {
            merged.clear();
        }
        let mut new = IndexFile { tables, retired: Vec::new() };
        let mut seen = HashSet::default();
        for (_, file) in &merged {
            new.tables.extend(file.tables.iter().filter(|table| seen.insert(table.pack)).cloned());
            new.retired.extend(&file.retired);
        }
        new.write(store)?;
        for (name, _) in merged {
            IndexFile::delete(store, name, index.catalog.indexes[name].size)?;
        }
        Ok(bytes)
    }
}

/// Compresses blobs, with their neighbours.
pub(super) fn in_blocks<'a>(
    blobs: impl Iterator<Item = (Digest, &'a [u8])>,
    packer: &mut Packer,
) -> Vec<Packed> {
    let (mut blocks, mut bytes, mut listed) = (Vec::new(), Vec::new(), Vec::new());
    let mut blobs = blobs.peekable();
    while let Some((digest, blob)) = blobs.next() {
        bytes.extend_from_slice(blob);
        listed.push(Blob { digest, len: blob.len() as u32 });
        if bytes.len() >= BLOCK || listed.len() == MOST_BLOBS || blobs.peek().is_none() {
            let blobs = std::mem::take(&mut listed).into();
            blocks.push(Packed { frame: packer.whole(&bytes), bases: [].into(), blobs });
            bytes.clear();
        }
    }
    blocks
}
