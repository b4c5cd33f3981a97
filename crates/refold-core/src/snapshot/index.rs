//! Finds a blob by its digest.
//!
//! Invariant: it has only blobs that can be rebuilt. A delta enters after its bases, so there is no
//! cycle however the packs came about, and a delta whose base is lost counts as lost.
//!
//! Cost: about 70 bytes of memory for each blob.

use std::sync::Arc;

use foldhash::HashSet;
use hashbrown::HashTable;

use super::catalog::Catalog;
use super::pack::{Blob, Block, Table};
use crate::digest::Digest;

/// Writers keep chains far shorter.
const LONGEST_CHAIN: usize = 255;

/// A pack, and a block's place in it.
pub(super) type BlockName = (Digest, u32);

/// A block's place in one `Index`. They sort as the blocks lie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct At {
    pub table: u32,
    pub block: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub at: At,
    pub blob: u16,
    /// The most blocks that it takes to rebuild the blob.
    pub weight: u16,
}

pub(super) struct Index {
    pub catalog: Catalog,
    pub damaged: HashSet<BlockName>,
    pub tables: Vec<Arc<Table>>,
    places: HashTable<Place>,
}

impl Index {
    pub fn new(catalog: Catalog, damaged: HashSet<BlockName>) -> Self {
        let tables: Vec<_> = catalog.tables().cloned().collect();
        let count = tables.iter().flat_map(|table| &table.blocks).map(|b| b.blobs.len()).sum();
        let mut index = Self { catalog, damaged, tables, places: HashTable::with_capacity(count) };
        let mut waiting = index.usable_blocks();
        for _ in 0..=LONGEST_CHAIN {
            let weights: Vec<_> =
                waiting.iter().map(|&at| index.weight_of(index.block(at))).collect();
            if weights.iter().all(Option::is_none) {
                break;
            }
            for (at, weight) in std::iter::zip(std::mem::take(&mut waiting), weights) {
                match weight {
                    Some(weight) => index.enter(at, weight),
                    None => waiting.push(at),
                }
            }
        }
        index
    }

    fn usable_blocks(&self) -> Vec<At> {
        let mut usable = Vec::new();
        for (table, one) in (0..).zip(&self.tables) {
            let size = self.catalog.size_of(&one.pack);
            for (block, Block { frame, .. }) in (0..).zip(&one.blocks) {
                if frame.end <= size && !self.damaged.contains(&(one.pack, block)) {
                    usable.push(At { table, block });
                }
            }
        }
        usable
    }

    fn weight_of(&self, block: &Block) -> Option<u16> {
        let add = |sum: u16, base| Some(sum.saturating_add(self.find(base)?.weight));
        block.bases.iter().try_fold(1, add)
    }

    /// Of two copies of a blob, the first counts.
    fn enter(&mut self, at: At, weight: u16) {
        let Self { tables, places, .. } = self;
        let digest_at =
            |place: &Place| &block_in(tables, place.at).blobs[place.blob as usize].digest;
        for (blob, Blob { digest, .. }) in (0..=u16::MAX).zip(&block_in(tables, at).blobs) {
            let entry =
                places.entry(hash(digest), |p| digest_at(p) == digest, |p| hash(digest_at(p)));
            entry.or_insert(Place { at, blob, weight });
        }
    }

    pub fn find(&self, digest: &Digest) -> Option<Place> {
        let is_it =
            |place: &Place| self.block(place.at).blobs[place.blob as usize].digest == *digest;
        self.places.find(hash(digest), is_it).copied()
    }

    pub fn block(&self, at: At) -> &Block {
        block_in(&self.tables, at)
    }

    pub fn name(&self, at: At) -> BlockName {
        (self.tables[at.table as usize].pack, at.block)
    }

    /// The blobs that were stored just after this one, which mostly followed it in its file.
    pub fn after(&self, place: Place) -> impl Iterator<Item = &Blob> {
        let blocks = &self.tables[place.at.table as usize].blocks[place.at.block as usize..];
        blocks.iter().flat_map(|block| &block.blobs).skip(place.blob as usize + 1)
    }
}

fn block_in(tables: &[Arc<Table>], at: At) -> &Block {
    &tables[at.table as usize].blocks[at.block as usize]
}

fn hash(digest: &Digest) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| digest[i]))
}
