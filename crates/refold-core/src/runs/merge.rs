//! Reads several runs as one. Equal keys come in the order of their runs.

use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::format::{RunReader, RunWriter, Totals, prefix};
use crate::Result;

/// Bounds open files and memory. More runs than this are merged in several passes.
const FAN_IN: usize = 64;

/// One entry of a merge, and the index of the run that it came from.
pub struct Entry<'a> {
    pub run: usize,
    pub key: &'a [u8],
    pub packed: &'a [u8],
}

pub struct Merge {
    readers: Vec<RunReader>,
    /// A min-heap of (key prefix, reader). The top is the entry handed out last.
    heap: Vec<(u64, usize)>,
    started: bool,
}

impl Merge {
    /// Merges any number of runs, with temporary files in `scratch` if they are many.
    pub fn open(runs: &[PathBuf], scratch: &Path) -> Result<Self> {
        if runs.len() <= FAN_IN {
            return Self::open_all(runs);
        }
        let narrow = |group: &[PathBuf]| -> Result<TempPath> {
            let path = NamedTempFile::new_in(scratch)?.into_temp_path();
            merge(group, scratch, &path)?;
            Ok(path)
        };
        // The files are unlinked on return, and live on for as long as they are open.
        let narrowed = runs.chunks(FAN_IN).map(narrow).collect::<Result<Vec<_>>>()?;
        Self::open(&narrowed.iter().map(|path| path.to_path_buf()).collect::<Vec<_>>(), scratch)
    }

    /// Opens every run at once, so that `Entry::run` is an index into `runs`.
    pub(super) fn open_all(runs: &[PathBuf]) -> Result<Self> {
        let mut readers =
            runs.iter().map(|run| RunReader::open(run)).collect::<Result<Vec<_>>>()?;
        let mut heap = Vec::new();
        for (index, reader) in readers.iter_mut().enumerate() {
            if reader.advance()? {
                heap.push((prefix(reader.key()), index));
            }
        }
        heap.sort_by_key(|&(_, index)| readers[index].key());
        Ok(Self { readers, heap, started: false })
    }

    #[inline]
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        if let (true, Some(&(_, top))) = (self.started, self.heap.first()) {
            if self.readers[top].advance()? {
                self.heap[0].0 = prefix(self.readers[top].key());
            } else {
                self.heap.swap_remove(0);
            }
            self.sink();
        }
        self.started = true;
        Ok(self.heap.first().map(|&(_, run)| {
            let reader = &self.readers[run];
            Entry { run, key: reader.key(), packed: reader.packed() }
        }))
    }

    fn sink(&mut self) {
        let Self { readers, heap, .. } = self;
        let before = |a: (u64, usize), b: (u64, usize)| match a.0 == b.0 {
            true => (readers[a.1].key(), a.1) < (readers[b.1].key(), b.1),
            false => a.0 < b.0,
        };
        let mut at = 0;
        while 2 * at + 1 < heap.len() {
            let left = 2 * at + 1;
            let child =
                left + usize::from(left + 1 < heap.len() && before(heap[left + 1], heap[left]));
            if !before(heap[child], heap[at]) {
                break;
            }
            heap.swap(at, child);
            at = child;
        }
    }
}

/// Writes the records of `runs` as one run.
pub fn merge(runs: &[PathBuf], scratch: &Path, out: &Path) -> Result<Totals> {
    let (mut entries, mut writer) = (Merge::open(runs, scratch)?, RunWriter::create(out)?);
    while let Some(entry) = entries.next_entry()? {
        writer.push_packed(entry.key, entry.packed)?;
    }
    writer.finish()
}

/// The first key of `run` that `known` lacks.
pub fn first_foreign_key(run: &Path, known: &Path) -> Result<Option<Vec<u8>>> {
    let (mut run, mut known) = (RunReader::open(run)?, RunReader::open(known)?);
    let mut more = known.advance()?;
    while run.advance()? {
        while more && known.key() < run.key() {
            more = known.advance()?;
        }
        if !more || known.key() != run.key() {
            return Ok(Some(run.key().to_vec()));
        }
    }
    Ok(None)
}
