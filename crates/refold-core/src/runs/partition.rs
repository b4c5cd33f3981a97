//! Deals the keys of sorted runs into partitions, each again a sorted run.

use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Merge, RunWriter, Totals};
use crate::Result;

/// Bounds open files and memory. More partitions than this are dealt in two or more passes.
const FAN_OUT: usize = 64;

/// Writes each key to `outs[choose(key)]`.
pub fn partition(
    runs: &[PathBuf],
    scratch: &Path,
    outs: &[PathBuf],
    choose: &dyn Fn(&[u8]) -> usize,
) -> Result<Vec<Totals>> {
    if outs.len() > FAN_OUT {
        let width = outs.len().div_ceil(FAN_OUT);
        let temporary = (outs.chunks(width).map(|_| NamedTempFile::new_in(scratch)))
            .map(|file| Ok(file?.into_temp_path()))
            .collect::<Result<Vec<_>>>()?;
        let bands: Vec<_> = temporary.iter().map(|path| path.to_path_buf()).collect();
        partition(runs, scratch, &bands, &|key| choose(key) / width)?;
        let mut totals = Vec::new();
        for (band, outs) in bands.chunks(1).zip(outs.chunks(width)) {
            totals.extend(partition(band, scratch, outs, &|key| choose(key) % width)?);
        }
        return Ok(totals);
    }
    let mut entries = Merge::open(runs, scratch)?;
    let mut writers = outs.iter().map(|out| RunWriter::create(out)).collect::<Result<Vec<_>>>()?;
    while let Some(entry) = entries.next_entry()? {
        writers[choose(entry.key)].push_packed(entry.key, entry.packed)?;
    }
    writers.into_iter().map(RunWriter::finish).collect()
}
