//! Entries of `N` words, sorted into buckets that lie in a file once they are many.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use crate::Result;

pub(super) const BUCKETS: usize = 256;
/// A bucket's entries are written when there are so many.
const SPILLED_AT: usize = 2048;

pub(super) struct Spill<const N: usize> {
    folder: PathBuf,
    file: OnceLock<Option<File>>,
    size: AtomicU64,
    buckets: Vec<Mutex<Bucket<N>>>,
}

#[derive(Default)]
struct Bucket<const N: usize> {
    /// The offset and the number of some entries in the file.
    spilled: Vec<(u64, usize)>,
    rest: Vec<[u32; N]>,
}

impl<const N: usize> Spill<N> {
    pub fn new(folder: PathBuf) -> Self {
        let buckets = (0..BUCKETS).map(|_| Mutex::default()).collect();
        Self { folder, file: OnceLock::new(), size: 0.into(), buckets }
    }

    pub fn filler(&self) -> Filler<'_, N> {
        Filler { of: self, buffers: vec![Vec::new(); BUCKETS] }
    }

    /// Entries that the disk does not take are lost, and their rows count as changed.
    fn write(&self, entries: &mut Vec<[u32; N]>) -> Option<(u64, usize)> {
        let bytes: &[u8] = bytemuck::cast_slice(entries.as_flattened());
        let offset = self.size.fetch_add(bytes.len() as u64, Relaxed);
        let file = self.file.get_or_init(|| tempfile::tempfile_in(&self.folder).ok());
        let is_written = file.as_ref().is_some_and(|file| file.write_all_at(bytes, offset).is_ok());
        let extent = is_written.then_some((offset, entries.len()));
        entries.clear();
        extent
    }

    /// Shows `see` a bucket's entries, some at a time.
    pub fn read(&self, bucket: usize, mut see: impl FnMut(&[[u32; N]])) -> Result<()> {
        let bucket = self.buckets[bucket].lock().expect("no holder panics");
        let mut buffer = Vec::new();
        if let Some(Some(file)) = self.file.get() {
            for &(offset, count) in &bucket.spilled {
                buffer.resize(count, [0; N]);
                file.read_exact_at(bytemuck::cast_slice_mut(buffer.as_flattened_mut()), offset)?;
                see(&buffer);
            }
        }
        see(&bucket.rest);
        Ok(())
    }
}

/// One thread's way to add entries. They are all there once it is dropped.
pub(super) struct Filler<'a, const N: usize> {
    of: &'a Spill<N>,
    buffers: Vec<Vec<[u32; N]>>,
}

impl<const N: usize> Filler<'_, N> {
    #[inline]
    pub fn put(&mut self, bucket: usize, entry: [u32; N]) {
        self.buffers[bucket].push(entry);
        if self.buffers[bucket].len() == SPILLED_AT {
            let extent = self.of.write(&mut self.buffers[bucket]);
            self.of.buckets[bucket].lock().expect("no holder panics").spilled.extend(extent);
        }
    }
}

impl<const N: usize> Drop for Filler<'_, N> {
    fn drop(&mut self) {
        let pairs = self.buffers.iter().zip(&self.of.buckets);
        for (buffer, bucket) in pairs.filter(|(buffer, _)| !buffer.is_empty()) {
            let Bucket { spilled, rest } = &mut *bucket.lock().expect("no holder panics");
            rest.extend(buffer);
            if rest.len() >= SPILLED_AT {
                spilled.extend(self.of.write(rest));
            }
        }
    }
}
