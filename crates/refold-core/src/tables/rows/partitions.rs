//! Matches two multisets of rows by their hashes, a partition at a time.
//!
//! Memory holds one partition for each thread. The others lie in a file, once they are many.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::hashes::RowHash;
use super::version::NOWHERE;
use crate::Result;

pub(super) const COUNT: usize = 256;
/// A partition's entries are written when there are so many.
const SPILLED_AT: usize = 2048;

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

/// One side of a match.
pub(super) struct Partitions {
    folder: PathBuf,
    file: OnceLock<Option<File>>,
    size: AtomicU64,
    parts: Vec<Mutex<Part>>,
}

#[derive(Default)]
struct Part {
    /// The offset and the number of some entries in the file.
    spilled: Vec<(u64, usize)>,
    rest: Vec<[u32; 5]>,
}

impl Partitions {
    pub fn new(folder: PathBuf) -> Self {
        let parts = (0..COUNT).map(|_| Mutex::default()).collect();
        Self { folder, file: OnceLock::new(), size: 0.into(), parts }
    }

    pub fn filler(&self) -> Filler<'_> {
        Filler { of: self, buffers: vec![Vec::new(); COUNT] }
    }

    /// Entries that the disk does not take are lost, and their rows count as changed.
    fn spill(&self, entries: &mut Vec<[u32; 5]>) -> Option<(u64, usize)> {
        let bytes: &[u8] = bytemuck::cast_slice(entries);
        let offset = self.size.fetch_add(bytes.len() as u64, Relaxed);
        let file = self.file.get_or_init(|| tempfile::tempfile_in(&self.folder).ok());
        let is_written = file.as_ref().is_some_and(|file| file.write_all_at(bytes, offset).is_ok());
        let extent = is_written.then_some((offset, entries.len()));
        entries.clear();
        extent
    }

    /// Shows `see` a partition's entries, some at a time.
    fn read(&self, part: usize, mut see: impl FnMut(&[[u32; 5]])) -> Result<()> {
        let (part, mut buffer) = (self.parts[part].lock().expect("no holder panics"), Vec::new());
        for (&(offset, count), file) in
            part.spilled.iter().zip(self.file.get().into_iter().flatten().cycle())
        {
            buffer.resize(count, [0; 5]);
            file.read_exact_at(bytemuck::cast_slice_mut(&mut buffer), offset)?;
            see(&buffer);
        }
        see(&part.rest);
        Ok(())
    }
}

/// One thread's way to add entries. They are all there once it is dropped.
pub(super) struct Filler<'a> {
    of: &'a Partitions,
    buffers: Vec<Vec<[u32; 5]>>,
}

impl Filler<'_> {
    #[inline]
    pub fn push(&mut self, Entry(entry): Entry) {
        let part = entry[3] as usize % COUNT;
        self.buffers[part].push(entry);
        if self.buffers[part].len() == SPILLED_AT {
            let extent = self.of.spill(&mut self.buffers[part]);
            self.of.parts[part].lock().expect("no holder panics").spilled.extend(extent);
        }
    }
}

impl Drop for Filler<'_> {
    fn drop(&mut self) {
        for (buffer, part) in
            self.buffers.iter().zip(&self.of.parts).filter(|one| !one.0.is_empty())
        {
            let Part { spilled, rest } = &mut *part.lock().expect("no holder panics");
            rest.extend(buffer);
            if rest.len() >= SPILLED_AT {
                spilled.extend(self.of.spill(rest));
            }
        }
    }
}

/// One thread's hash table, reused from partition to partition.
#[derive(Default)]
pub(super) struct Join {
    entries: Vec<[u32; 5]>,
    /// For each hash, its first entry that is not yet taken, and for each entry the next such.
    slots: Vec<u32>,
    next: Vec<u32>,
}

impl Join {
    /// Gives `pair` the numbers of a `new` entry that `is_wanted`, and of an `old` one with its
    /// hash. No entry is given twice.
    pub fn run(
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
