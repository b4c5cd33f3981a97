//! Matches two multisets of rows by their hashes, a partition at a time.
//!
//! Memory holds one partition for each thread. The others lie in a file, once they are many.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use super::hashes::RowHash;
use super::mask::Mask;
use super::spill::{self, BUCKETS, Spill};
use super::version::NOWHERE;
use crate::Result;
use crate::work::{Work, next};

/// One side of a match.
pub(super) type Partitions = Spill<5>;
pub(super) type Filler<'a> = spill::Filler<'a, 5>;

/// A row's hash and a number.
#[derive(Clone, Copy)]
pub(super) struct Entry([u32; 5]);

impl Entry {
    #[inline]
    pub fn new(hash: RowHash, number: u32) -> Self {
        let [a, b, c, d] = bytemuck::cast(hash);
        Self([a, b, c, d, number])
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0[4]
    }
}

impl Filler<'_> {
    #[inline]
    pub fn push(&mut self, Entry(entry): Entry) {
        self.put(entry[3] as usize % BUCKETS, entry);
    }
}

/// The places of the old rows that new ones have matched, in a file, by the numbers of the new ones.
pub(super) struct Matches {
    file: File,
    pub count: u32,
}

impl Matches {
    /// Of the new rows, it matches those that are `wanted` among the first so many. Their places
    /// cease to be `free`.
    pub fn of(
        sides: [&Partitions; 2],
        (wanted, numbered): (&Mask, u32),
        free: &mut Mask,
        folder: &Path,
        work: &Work,
    ) -> Result<Self> {
        let (pairs, waiting) = (Spill::new(folder.into()), Mutex::new(0..BUCKETS));
        let width = (numbered as usize / BUCKETS + 1).max(1 << 16);
        work.on_all_threads(|| {
            let (mut join, mut filler) = (Join::default(), pairs.filler());
            while let Some(part) = next(&waiting) {
                let pair = |number, place| filler.put(number as usize / width, [number, place]);
                join.run(part, sides, |number| wanted.has(number), pair)?;
            }
            Ok(())
        })?;
        let (mut file, mut count) = (tempfile::tempfile_in(folder)?, 0);
        for (bucket, first) in (0..numbered as usize).step_by(width).enumerate() {
            let mut places = vec![NOWHERE; width.min(numbered as usize - first)];
            pairs.read(bucket, |some| {
                for &[number, place] in some {
                    places[number as usize - first] = place;
                    count += u32::from(free.take(place));
                }
            })?;
            file.write_all(bytemuck::cast_slice(&places))?;
        }
        Ok(Self { file, count })
    }

    /// Those of so many new rows, from the one with the number `first` on.
    pub fn places(&self, first: u32, count: u32) -> Result<Vec<u32>> {
        let mut places = vec![0; count as usize];
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut places), 4 * u64::from(first))?;
        Ok(places)
    }
}

/// One thread's hash table, reused from partition to partition.
#[derive(Default)]
struct Join {
    entries: Vec<[u32; 5]>,
    /// For each hash, its first entry that is not yet taken, and for each entry the next such.
    slots: Vec<u32>,
    next: Vec<u32>,
}

impl Join {
    /// Gives `pair` the numbers of a `new` entry that `is_wanted`, and of an `old` one with its
    /// hash. No entry is given twice.
    fn run(
        &mut self,
        part: usize,
        [new, old]: [&Partitions; 2],
        is_wanted: impl Fn(u32) -> bool,
        mut pair: impl FnMut(u32, u32),
    ) -> Result<()> {
        self.entries.clear();
        old.read(part, |some| self.entries.extend_from_slice(some))?;
        self.slots.clear();
        self.slots.resize((2 * self.entries.len() + 1).next_power_of_two(), NOWHERE);
        self.next.resize(self.entries.len(), NOWHERE);
        for at in (0..self.entries.len()).rev() {
            let slot = self.slot_of(&self.entries[at]);
            self.next[at] = std::mem::replace(&mut self.slots[slot], at as u32);
        }
        new.read(part, |some| {
            for entry in some.iter().filter(|entry| is_wanted(entry[4])) {
                let slot = self.slot_of(entry);
                let at = self.slots[slot] as usize;
                let Some([.., number]) = self.entries.get_mut(at) else { continue };
                if *number != NOWHERE {
                    pair(entry[4], std::mem::replace(number, NOWHERE));
                }
                if self.next[at] != NOWHERE {
                    self.slots[slot] = self.next[at];
                }
            }
        })
    }

    #[inline]
    fn slot_of(&self, entry: &[u32; 5]) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = entry[2] as usize & mask;
        while self.entries.get(self.slots[slot] as usize).is_some_and(|own| own[..4] != entry[..4])
        {
            slot = (slot + 1) & mask;
        }
        slot
    }
}
