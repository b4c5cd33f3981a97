//! Finds the keys that a merge of combined runs must hand to the combiner.
//!
//! A key is settled if only one run has it, or if its values are those that an earlier merge
//! combined. After a small edit nearly all keys are, so the combiner's work follows the change and
//! not the size of the merge.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::format::{RunWriter, Totals};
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

/// One key's packed values, by where they came from.
#[derive(Default)]
struct Group {
    key: Vec<u8>,
    present: Vec<u8>,
    added: Vec<u8>,
    removed: Vec<u8>,
    merged: Vec<u8>,
    /// The first and the last present run that has the key.
    runs: Option<(usize, usize)>,
}

impl Group {
    /// The key's combined values, if they are known without the combiner.
    fn settled(&self, has_earlier: bool) -> Option<&[u8]> {
        match self.runs {
            Some((first, last)) if first != last => {
                (has_earlier && self.added == self.removed).then_some(&self.merged)
            }
            _ => Some(&self.present),
        }
    }

    fn restart(&mut self, key: &[u8]) {
        key.clone_into(&mut self.key);
        for values in [&mut self.present, &mut self.added, &mut self.removed, &mut self.merged] {
            values.clear();
        }
        self.runs = None;
    }
}

/// Writes each key of `runs` to `settled` or to `contested`, and gives the totals of both.
/// Gives `None` if a key's values are too many to be worth combining.
pub fn sift(
    runs: &[PathBuf],
    earlier: Option<&Earlier>,
    settled: &Path,
    contested: &Path,
) -> Result<Option<(Totals, Totals)>> {
    let mut all = runs.to_vec();
    if let Some(earlier) = earlier {
        all.extend(earlier.removed.iter().chain([&earlier.merged]).cloned());
    }
    let added = earlier.map_or(0..0, |earlier| earlier.added.clone());
    let (mut settled, mut contested) = (RunWriter::create(settled)?, RunWriter::create(contested)?);
    let mut write = |group: &Group| match group.settled(earlier.is_some()) {
        Some(packed) => settled.push_packed(&group.key, packed),
        None => contested.push_packed(&group.key, &group.present),
    };

    let (mut entries, mut group) = (Merge::open_all(&all)?, Group::default());
    while let Some(entry) = entries.next_entry()? {
        if entry.key != group.key {
            write(&group)?;
            group.restart(entry.key);
        }
        if entry.run < runs.len() {
            group.runs = Some((group.runs.map_or(entry.run, |(first, _)| first), entry.run));
            group.present.extend_from_slice(entry.packed);
            if added.contains(&entry.run) {
                group.added.extend_from_slice(entry.packed);
            }
            if group.present.len() > LARGEST_GROUP {
                return Ok(None);
            }
        } else if entry.run < all.len() - 1 {
            group.removed.extend_from_slice(entry.packed);
        } else {
            group.merged.extend_from_slice(entry.packed);
        }
    }
    write(&group)?;
    Ok(Some((settled.finish()?, contested.finish()?)))
}
