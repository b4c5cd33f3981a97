//! An index of a version's live rows by their hashes, for a table that has been shuffled.
//!
//! It only saves work, as aligning does. With it the scan knows which rows are new while it still
//! has their text. A row that it lacks or has given away is matched by partition.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use super::align::Alignment;
use super::hashes::{Hashes, RowHash, key_of_hashes};
use super::version::{NOWHERE, Version};
use crate::tables::store::{Access, ColumnStore};
use crate::work::{Work, next};

/// The index of so many rows takes 0.9 GB.
const MOST_ROWS: u32 = 40_000_000;
/// A row is not put further than this from its first slot. That bounds the cost of equal rows.
const REACH: usize = 48;
/// The first slots of so many rows are fetched from memory side by side.
const BATCH: usize = 128;

/// A slot's first word has a quarter of a hash and its place plus one, and is 0 while it is empty.
/// Its second has another half. The last quarter picks the slot.
type Slot = [AtomicU64; 2];

pub(super) struct Index {
    memory: MmapMut,
    count: u64,
}

impl Index {
    /// None if it would be too large.
    pub fn of(
        version: &Version,
        store: &Arc<ColumnStore>,
        seed: u64,
        threads: usize,
    ) -> Option<Self> {
        let count = u64::from(Some(version.rows()).filter(|&rows| rows <= MOST_ROWS)?) * 10 / 7;
        let memory = MmapMut::map_anon((count as usize + REACH) * size_of::<Slot>()).ok()?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let (index, pool, live) = (Self { memory, count }, version.pool(), &version.directory.live);
        let waiting = Mutex::new((0..pool.blocks.len()).step_by(256));
        let built = Work::new(threads).on_all_threads(|| {
            let (mut access, mut rows) = (Access::new(store, &[key_of_hashes(seed)]), Vec::new());
            while let Some(first) = next(&waiting) {
                for (block, &(name, context)) in
                    pool.blocks.iter().enumerate().skip(first).take(256)
                {
                    let Some((hashes, _)) = access.get(0, name) else { continue };
                    let salted = Hashes::of(hashes).all().map(|hash| hash ^ pool.salt(context));
                    rows.clear();
                    rows.extend(salted.zip(pool.places_of(block)).filter(|row| live.has(row.1)));
                    for some in rows.chunks(BATCH) {
                        index.fetch(some.iter().map(|row| row.0));
                        some.iter().for_each(|&(hash, place)| index.insert(hash, place));
                    }
                }
            }
            Ok(())
        });
        built.ok().map(|()| index)
    }

    /// For `rows` whose context has this `salt`.
    pub fn align(&self, rows: &[RowHash], salt: u128) -> Alignment {
        let mut found = Alignment::default();
        found.stretches.reserve(rows.len());
        for some in rows.chunks(BATCH) {
            self.fetch(some.iter().map(|row| row ^ salt));
            some.iter().for_each(|row| found.push(self.take(row ^ salt).unwrap_or(NOWHERE), 1));
        }
        found
    }

    #[inline]
    fn fetch(&self, hashes: impl Iterator<Item = RowHash>) {
        let ends = hashes.map(|hash| self.slots(hash)).map(|near| (&near[0][0], &near[3][0]));
        black_box(
            ends.fold(0, |all, (first, last)| all ^ first.load(Relaxed) ^ last.load(Relaxed)),
        );
    }

    #[inline]
    fn insert(&self, hash: RowHash, place: u32) {
        let word = hash as u64 >> 32 << 32 | u64::from(place + 1);
        let is_won = |slot: &&Slot| {
            slot[0].load(Relaxed) == 0
                && slot[0].compare_exchange(0, word, Relaxed, Relaxed).is_ok()
        };
        self.slots(hash)
            .iter()
            .find(is_won)
            .inspect(|slot| slot[1].store((hash >> 64) as u64, Relaxed));
    }

    /// Two threads may take one place. Whoever makes the version notices that.
    #[inline]
    fn take(&self, hash: RowHash) -> Option<u32> {
        for [first, second] in self.slots(hash) {
            let word = Some(first.load(Relaxed)).filter(|&word| word != 0)?;
            if second.load(Relaxed) == (hash >> 64) as u64
                && word >> 32 == hash as u64 >> 32
                && word as u32 != 0
            {
                first.store(!0 << 32, Relaxed);
                return Some(word as u32 - 1);
            }
        }
        None
    }

    #[inline]
    fn slots(&self, hash: RowHash) -> &[Slot] {
        let count = self.memory.len() / size_of::<Slot>();
        // SAFETY: the memory is private, writable, aligned to a page and at first all zeros, and
        // nothing but these atomics ever reaches it.
        let all = unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast::<Slot>(), count) };
        &all[((u64::from(hash as u32) * self.count) >> 32) as usize..][..REACH]
    }
}
