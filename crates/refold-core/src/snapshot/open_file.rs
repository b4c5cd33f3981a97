//! Reads an open file at any offset, and reads ahead while it is read in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::chunk_list::{ChunkList, cut_out};
use super::reader::Reader;
use crate::Result;
use crate::chunk::Chunk;

/// In chunks: about 4 MB.
const WINDOW: usize = 64;
const MOST_WINDOWS_AHEAD: usize = 4;
/// The kernel's own reads ahead arrive a little out of order.
const SLACK: u64 = 1 << 20;

/// `None` if the chunks cannot be read.
type Window = Arc<OnceLock<Option<Vec<Bytes>>>>;

pub struct OpenFile {
    list: Arc<ChunkList>,
    ahead: Mutex<Ahead>,
}

#[derive(Default)]
struct Ahead {
    /// How many bytes have been read in order, and where those end.
    in_order: u64,
    to: u64,
    windows: BTreeMap<usize, Window>,
}

impl OpenFile {
    pub fn new(reader: Arc<Reader>, chunks: Vec<Chunk>) -> Self {
        Self::of(Arc::new(ChunkList::of(reader, chunks)))
    }

    pub(super) fn of(list: Arc<ChunkList>) -> Self {
        Self { list, ahead: Mutex::default() }
    }

    pub fn chunks(&self) -> Result<Vec<Chunk>> {
        self.list.get(0..usize::MAX)
    }

    /// Writes at least these bytes to their own offsets in `file`. False if any is lost.
    pub fn copy(&self, bytes: Range<u64>, file: &File) -> Result<bool> {
        if bytes.is_empty() {
            return Ok(true);
        }
        let (mut start, wanted) = self.list.covering(bytes)?;
        for some in self.list.get(wanted)?.chunks(WINDOW) {
            let Some(blobs) = self.list.reader.read_chunks(some)? else { return Ok(false) };
            for blob in blobs {
                file.write_all_at(&blob, start.offset)?;
                start.offset += blob.len() as u64;
            }
        }
        Ok(true)
    }

    /// `bytes` must lie within the file.
    pub fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        let (first, wanted) = self.list.covering(bytes.clone())?;
        let windows = self.look_ahead(bytes.start, bytes.end, wanted.start / WINDOW);
        let ready =
            |at: usize| Some(windows.get(&(at / WINDOW))?.wait().as_ref()?[at % WINDOW].clone());
        // One lost chunk fails its whole window, but must not fail a read that does not need it.
        let blobs: Vec<_> = match wanted.clone().map(ready).collect() {
            Some(blobs) => blobs,
            None => self.list.blobs(wanted)?,
        };
        Ok(cut_out(&blobs, first.offset, bytes))
    }

    /// It looks about as far ahead as has been read in order, so random reads fetch nothing extra.
    fn look_ahead(&self, offset: u64, end: u64, current: usize) -> BTreeMap<usize, Window> {
        let mut ahead = self.ahead.lock().unwrap();
        if offset.abs_diff(ahead.to) > SLACK {
            (ahead.in_order, ahead.to) = (0, offset);
        }
        (ahead.in_order, ahead.to) = (ahead.in_order + end - offset, ahead.to.max(end));
        let count = ((ahead.in_order / SLACK) as usize).min(MOST_WINDOWS_AHEAD + 1);
        let near = current.saturating_sub(1)..=current + MOST_WINDOWS_AHEAD;
        ahead.windows.retain(|at, _| near.contains(at));
        for at in current..(current + count).min(self.list.end().number.div_ceil(WINDOW)) {
            ahead.windows.entry(at).or_insert_with(|| self.start_reading(at));
        }
        ahead.windows.clone()
    }

    fn start_reading(&self, at: usize) -> Window {
        let (window, list) = (Window::default(), self.list.clone());
        let filled = window.clone();
        std::thread::spawn(move || {
            filled.get_or_init(|| list.blobs(at * WINDOW..(at + 1) * WINDOW).ok());
        });
        window
    }
}
