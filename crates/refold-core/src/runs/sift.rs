//! Finds the keys that a merge of combined runs must hand to the combiner.
//!
//! A key is settled if only one run has it, or if its values are those that an earlier merge
//! combined. After a small edit nearly all keys are, so the combiner's work follows the change and
//! not the size of the merge.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::format::{RunReader, RunWriter, Totals, prefix};
use super::merge::Merge;
use crate::Result;

/// A key with more values than this shows that the combiner does not shrink them.
const LARGEST_GROUP: usize = 16 << 20;

/// A merge that differs from this one in one stretch of its runs.
pub struct Earlier {
    /// Which of the present runs are in that stretch.
    pub added: Range<usize>,
    /// The runs that stood in their place.
    pub removed: Vec<PathBuf>,
    /// What that merge gave.
    pub merged: PathBuf,
}

/// Writes each key of `runs` to `settled` or to `contested`, and gives the totals of both.
/// Gives `None` if a key's values are too many to be worth combining.
pub fn sift(
    runs: &[PathBuf],
    earlier: Option<&Earlier>,
    settled: &Path,
    contested: &Path,
) -> Result<Option<(Totals, Totals)>> {
    let mut out = Outputs {
        settled: RunWriter::create_fleeting(settled)?,
        contested: RunWriter::create_fleeting(contested)?,
    };
    let complete = match earlier {
        Some(earlier) => sift_changes(runs, earlier, &mut out)?,
        None => for_each_key(runs, runs.len(), |key, group, _| out.write(key, group))?,
    };
    Ok(if complete { Some((out.settled.finish()?, out.contested.finish()?)) } else { None })
}

/// Only the changed stretch goes through a heap. The other runs are skimmed for the changed keys.
fn sift_changes(runs: &[PathBuf], earlier: &Earlier, out: &mut Outputs) -> Result<bool> {
    let mut present = runs.iter().map(|run| Skimmer::open(run)).collect::<Result<Vec<_>>>()?;
    let (mut merged, mut group) = (Skimmer::open(&earlier.merged)?, Group::default());
    let stretch = [&runs[earlier.added.clone()], &earlier.removed].concat();
    let complete = for_each_key(&stretch, earlier.added.len(), |key, added, removed| {
        if added.packed == removed.packed {
            return Ok(true);
        }
        merged.skim(Some(key), |key, packed| out.settled.push_packed(key, packed), |_| ())?;
        group.clear();
        for (index, run) in present.iter_mut().enumerate() {
            run.skim(Some(key), |_, _| Ok(()), |packed| group.add(index, packed))?;
        }
        out.write(key, &group)
    })?;
    merged.skim(None, |key, packed| out.settled.push_packed(key, packed), |_| ())?;
    Ok(complete)
}

/// Hands `consume` each key, with its values in the first `count` runs and those in the rest.
/// Stops and gives false if `consume` does, or at a group that is too large.
fn for_each_key(
    runs: &[PathBuf],
    count: usize,
    mut consume: impl FnMut(&[u8], &Group, &Group) -> Result<bool>,
) -> Result<bool> {
    let mut entries = Merge::open_all(runs)?;
    let (mut key, mut first, mut rest) = (Vec::new(), Group::default(), Group::default());
    while let Some(entry) = entries.next_entry()? {
        if entry.key != key {
            if !consume(&key, &first, &rest)? {
                return Ok(false);
            }
            entry.key.clone_into(&mut key);
            first.clear();
            rest.clear();
        }
        let group = if entry.run < count { &mut first } else { &mut rest };
        group.add(entry.run, entry.packed);
        if group.is_too_large() {
            return Ok(false);
        }
    }
    consume(&key, &first, &rest)
}

/// One key's packed values, and the first and last run that they came from.
#[derive(Default)]
struct Group {
    packed: Vec<u8>,
    runs: Option<(usize, usize)>,
}

impl Group {
    fn add(&mut self, run: usize, packed: &[u8]) {
        self.runs = Some((self.runs.map_or(run, |(first, _)| first), run));
        if !self.is_too_large() {
            self.packed.extend_from_slice(packed);
        }
    }

    fn is_too_large(&self) -> bool {
        self.packed.len() > LARGEST_GROUP
    }

    fn clear(&mut self) {
        self.packed.clear();
        self.runs = None;
    }
}

struct Outputs {
    settled: RunWriter,
    contested: RunWriter,
}

impl Outputs {
    /// Gives false if the group was too large, and so has lost values.
    fn write(&mut self, key: &[u8], group: &Group) -> Result<bool> {
        let several = group.runs.is_some_and(|(first, last)| first != last);
        let writer = if several { &mut self.contested } else { &mut self.settled };
        writer.push_packed(key, &group.packed)?;
        Ok(!group.is_too_large())
    }
}

/// A run that is read in step with a rising sequence of keys.
struct Skimmer {
    run: RunReader,
    more: bool,
}

impl Skimmer {
    fn open(path: &Path) -> Result<Self> {
        let mut run = RunReader::open(path)?;
        Ok(Self { more: run.advance()?, run })
    }

    /// Moves past `key`, or to the end. Entries before it go to `before`, and its own to `at`.
    fn skim(
        &mut self,
        key: Option<&[u8]>,
        mut before: impl FnMut(&[u8], &[u8]) -> Result<()>,
        mut at: impl FnMut(&[u8]),
    ) -> Result<()> {
        let goal = key.map(|key| (prefix(key), key));
        while self.more {
            let (own, packed) = (self.run.key(), self.run.packed());
            match goal.map(|goal| (prefix(own), own).cmp(&goal)) {
                Some(std::cmp::Ordering::Greater) => break,
                Some(std::cmp::Ordering::Equal) => at(packed),
                _ => before(own, packed)?,
            }
            self.more = self.run.advance()?;
        }
        Ok(())
    }
}
