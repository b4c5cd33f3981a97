//! Matches rows with those of the last version for as long as they keep their order.
//!
//! It only saves work. What it leaves unmatched is matched by partition.

use foldhash::HashMap;

use super::hashes::{Hashes, RowHash};
use super::mask::Run;
use super::partitions::Entry;
use super::version::{NOWHERE, Version, anchor_of};
use crate::tables::store::Access;

/// So many removed rows in a row are passed over, after at most so many new ones.
const LOOK_AHEAD: usize = 32;
/// After so many blocks with no order, it looks only at the first rows of each.
const PATIENCE: u32 = 4;
/// For one leaf, it reads at most so many blocks that hold only a few of its rows.
const STRAY_BLOCKS: usize = 4;
const LONG_RUN: usize = 8;
/// A block's hashes stay for so many leaves after their last use.
const KEPT_FOR: u32 = 32;

/// A run of places, or of so many rows that have none yet.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start: u32,
    pub len: u32,
}

impl Stretch {
    pub fn run(self) -> Option<Run> {
        (self.start != NOWHERE).then(|| self.start..self.start + self.len)
    }
}

#[derive(Default)]
pub(super) struct Alignment {
    pub stretches: Vec<Stretch>,
    pub unknown: u32,
    /// The old rows that it has passed over. Most are gone, and this saves reading them again.
    pub passed: Vec<Entry>,
}

impl Alignment {
    pub fn push(&mut self, start: u32, len: u32) {
        let follows = |last: &Stretch| last.run().map_or(NOWHERE, |run| run.end) == start;
        self.unknown += if start == NOWHERE { len } else { 0 };
        match self.stretches.last_mut() {
            Some(last) if follows(last) => last.len += len,
            _ => self.stretches.push(Stretch { start, len }),
        }
    }
}

/// One thread's way through the last version.
pub(super) struct Aligner<'a> {
    last: &'a Version,
    /// To the column of hashes alone.
    access: Access,
    /// By their numbers, each with the turn in which it was last used.
    blocks: HashMap<usize, (u32, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    turn: u32,
    salt: u128,
    /// Old rows in their order, from the `cursor` on, and the leaf that follows them.
    hashes: Vec<RowHash>,
    places: Vec<u32>,
    cursor: usize,
    next_leaf: usize,
    /// The blocks in a row in which most rows have not matched.
    lost: u32,
}

impl<'a> Aligner<'a> {
    pub fn new(last: &'a Version, access: Access) -> Self {
        let (blocks, spare, turn, salt, hashes, places, cursor, lost) = Default::default();
        let next_leaf = usize::MAX;
        Self { last, access, blocks, spare, turn, salt, hashes, places, cursor, next_leaf, lost }
    }

    /// Whether it has found no order for a while, as in a shuffled table.
    pub fn is_lost(&self) -> bool {
        self.lost > PATIENCE
    }

    /// `rows` are those of one block, whose context has this `salt`.
    pub fn align(&mut self, rows: &[RowHash], salt: u128) -> Alignment {
        if std::mem::replace(&mut self.salt, salt) != salt {
            self.jump(usize::MAX);
        }
        let (mut found, mut at, mut misses) = (Alignment::default(), 0, 0);
        while let Some(&row) = rows.get(at) {
            if self.is_lost() && at > LOOK_AHEAD && found.unknown as usize == at {
                found.push(NOWHERE, (rows.len() - at) as u32);
                break;
            }
            self.fill();
            if !self.seek(row, misses < LOOK_AHEAD, &mut found.passed) {
                found.push(NOWHERE, 1);
                (at, misses) = (at + 1, misses + 1);
                continue;
            }
            let old = &self.hashes[self.cursor..];
            let same = rows[at..].iter().zip(old).take_while(|(new, old)| new == old).count();
            for run in self.places[self.cursor..][..same].chunk_by(|place, next| place + 1 == *next)
            {
                found.push(run[0], run.len() as u32);
            }
            (at, misses, self.cursor) = (at + same, 0, self.cursor + same);
        }
        self.lost = if 2 * found.unknown as usize > rows.len() { self.lost + 1 } else { 0 };
        found
    }

    /// Moves the cursor to this `row`, if that is just ahead or starts a leaf.
    #[inline]
    fn seek(&mut self, row: RowHash, looks_ahead: bool, passed: &mut Vec<Entry>) -> bool {
        let mut ahead =
            self.hashes[self.cursor..].iter().take(if looks_ahead { LOOK_AHEAD } else { 1 });
        if let Some(skipped) = ahead.position(|&old| old == row) {
            let entry = |at: usize| Entry::new(self.hashes[at] ^ self.salt, self.places[at]);
            passed.extend((self.cursor..self.cursor + skipped).map(entry));
            self.cursor += skipped;
            return true;
        }
        let Some(leaf) = self.last.anchored(anchor_of(row, self.salt)) else { return false };
        self.jump(leaf);
        self.fill();
        self.hashes.first() == Some(&row)
    }

    /// To the start of the leaf with this number.
    pub fn jump(&mut self, leaf: usize) {
        self.hashes.clear();
        self.places.clear();
        (self.cursor, self.next_leaf) = (0, leaf);
    }

    #[inline]
    fn fill(&mut self) {
        while self.hashes.len() < self.cursor + LOOK_AHEAD && self.next_leaf != usize::MAX {
            self.add_leaf();
        }
    }

    fn add_leaf(&mut self) {
        let (last, pool) = (self.last, self.last.pool());
        let leaf = last.directory.leaves.get(self.next_leaf);
        let Some(leaf) = leaf.filter(|one| pool.salt(one.context) == self.salt && !one.is_shuffled)
        else {
            return self.next_leaf = usize::MAX;
        };
        self.hashes.drain(..self.cursor);
        self.places.drain(..self.cursor);
        (self.cursor, self.next_leaf, self.turn) = (0, self.next_leaf + 1, self.turn + 1);
        let (mut strays, before) = (0, self.hashes.len());
        for (block, rows) in last.runs(leaf).flat_map(|run| pool.blocks_of(run)) {
            if !self.blocks.contains_key(&block) {
                strays += usize::from(rows.len() < LONG_RUN);
                let is_worth_it = rows.len() >= LONG_RUN || strays <= STRAY_BLOCKS;
                let stored = is_worth_it.then(|| self.access.get(0, pool.blocks[block].0));
                let Some((segment, _)) = stored.flatten() else { continue };
                let mut own = self.spare.pop().unwrap_or_default();
                segment.clone_into(&mut own);
                self.blocks.insert(block, (0, own));
            }
            let (turn, segment) = self.blocks.get_mut(&block).expect("it has just been read");
            let start = pool.places_of(block).start;
            self.places.extend(start + rows.start..start + rows.end);
            self.hashes.extend(Hashes::of(segment).of_rows(rows));
            *turn = self.turn;
        }
        if self.hashes.len() == before {
            self.next_leaf = usize::MAX;
        }
        if self.turn.is_multiple_of(8) {
            let idle = self.blocks.extract_if(|_, (turn, _)| *turn + KEPT_FOR < self.turn);
            self.spare.extend(idle.map(|(_, (_, segment))| segment));
        }
    }
}
