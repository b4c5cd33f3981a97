//! Sorts records into a run, spilling to disk past a memory budget.
//!
//! Records are grouped by key in a hash table as they arrive, so only distinct keys are sorted.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tempfile::{NamedTempFile, TempPath};

use super::format::{RunWriter, Totals, prefix, put, take};
use super::merge;
use crate::Result;

/// What a distinct key costs beyond its bytes: its group, its table slot and its sort entry.
const KEY_OVERHEAD: usize = 56;

struct Group {
    key_start: usize,
    key_end: usize,
    packed_len: usize,
}

pub struct Sorter {
    scratch: PathBuf,
    budget: usize,
    hasher: RandomState,
    table: HashTable<u32>,
    groups: Vec<Group>,
    keys: Vec<u8>,
    /// For each record in arrival order, its group's index and its value.
    log: Vec<u8>,
    spills: Vec<TempPath>,
}

impl Sorter {
    /// Holds about `budget` bytes of records; writing them out briefly takes as much again.
    pub fn new(scratch: &Path, budget: usize) -> Self {
        Self {
            scratch: scratch.to_owned(),
            budget,
            hasher: RandomState::default(),
            table: HashTable::with_capacity(1 << 15),
            groups: Vec::new(),
            keys: Vec::new(),
            log: Vec::new(),
            spills: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let index = self.group_of(key);
        self.log.extend(index.to_ne_bytes());
        let start = self.log.len();
        put(&mut self.log, value);
        self.groups[index as usize].packed_len += self.log.len() - start;
        let held = self.log.len() + self.keys.len() + self.groups.len() * KEY_OVERHEAD;
        if held >= self.budget { self.spill() } else { Ok(()) }
    }

    pub fn finish(mut self, out: &Path) -> Result<Totals> {
        if self.spills.is_empty() {
            return self.write(out);
        }
        self.spill()?;
        let spills: Vec<_> = self.spills.iter().map(|path| path.to_path_buf()).collect();
        merge(&spills, &self.scratch, out)
    }

    #[inline]
    fn group_of(&mut self, key: &[u8]) -> u32 {
        let Self { table, groups, keys, hasher, .. } = self;
        let key_of = |&index: &u32| {
            let group = &groups[index as usize];
            &keys[group.key_start..group.key_end]
        };
        let hash = hasher.hash_one(key);
        if let Some(&index) = table.find(hash, |index| key_of(index) == key) {
            return index;
        }
        let index = groups.len() as u32;
        table.insert_unique(hash, index, |index| hasher.hash_one(key_of(index)));
        groups.push(Group {
            key_start: keys.len(),
            key_end: keys.len() + key.len(),
            packed_len: 0,
        });
        keys.extend_from_slice(key);
        index
    }

    fn spill(&mut self) -> Result<()> {
        let path = NamedTempFile::new_in(&self.scratch)?.into_temp_path();
        self.write(&path)?;
        self.spills.push(path);
        self.table.clear();
        self.groups.clear();
        self.keys.clear();
        self.log.clear();
        Ok(())
    }

    fn write(&self, out: &Path) -> Result<Totals> {
        let (packed, ends) = self.gather();
        let key =
            |index: usize| &self.keys[self.groups[index].key_start..self.groups[index].key_end];
        let mut order: Vec<_> = (0..self.groups.len()).map(|i| (prefix(key(i)), i)).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
        let mut writer = RunWriter::create(out)?;
        for (_, index) in order {
            let end = ends[index];
            writer.push_packed(key(index), &packed[end - self.groups[index].packed_len..end])?;
        }
        writer.finish()
    }

    /// Every group's values side by side, and where each group ends.
    fn gather(&self) -> (Vec<u8>, Vec<usize>) {
        let mut size = 0;
        let mut ends = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            ends.push(size);
            size += group.packed_len;
        }
        let mut packed = vec![0; size];
        let mut rest = self.log.as_slice();
        while let Some((index, after)) = rest.split_first_chunk() {
            let len = take(after, 0).expect("`push` wrote a value after each index").end;
            let end = &mut ends[u32::from_ne_bytes(*index) as usize];
            packed[*end..*end + len].copy_from_slice(&after[..len]);
            *end += len;
            rest = &after[len..];
        }
        (packed, ends)
    }
}
