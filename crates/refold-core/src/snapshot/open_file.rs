//! Reads an open file at any offset, and reads ahead while it is read in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::reader::Reader;
use crate::chunk::Chunk;

/// In chunks: about 4 MB.
const WINDOW: usize = 64;
const MOST_WINDOWS_AHEAD: usize = 4;
/// The kernel's own reads ahead arrive a little out of order.
const SLACK: u64 = 1 << 20;

/// `None` if the chunks cannot be read.
type Window = Arc<OnceLock<Option<Vec<Bytes>>>>;

pub struct OpenFile {
    reader: Arc<Reader>,
    chunks: Arc<[Chunk]>,
    /// Of each chunk, and then the file's size.
    starts: Vec<u64>,
    ahead: Mutex<Ahead>,
}

#[derive(Default)]
struct Ahead {
    /// The stretch that has been read in order.
    from: u64,
    to: u64,
    windows: BTreeMap<usize, Window>,
}

impl OpenFile {
    pub fn new(reader: Arc<Reader>, chunks: Vec<Chunk>) -> Self {
        let mut starts = vec![0];
        chunks
            .iter()
            .for_each(|chunk| starts.push(starts[starts.len() - 1] + u64::from(chunk.len)));
        Self { reader, chunks: chunks.into(), starts, ahead: Mutex::default() }
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    fn covering(&self, bytes: Range<u64>) -> Range<usize> {
        let end = self.starts.partition_point(|&start| start < bytes.end).min(self.chunks.len());
        self.starts.partition_point(|&start| start <= bytes.start) - 1..end
    }

    /// Writes at least these bytes to their own offsets in `file`. False if any is lost.
    pub fn copy(&self, bytes: Range<u64>, file: &File) -> crate::Result<bool> {
        let wanted = self.covering(bytes);
        for first in wanted.clone().step_by(WINDOW) {
            let some = &self.chunks[first..wanted.end.min(first + WINDOW)];
            let Some(blobs) = self.reader.read_chunks(some)? else { return Ok(false) };
            for (blob, &start) in blobs.iter().zip(&self.starts[first..]) {
                file.write_all_at(blob, start)?;
            }
        }
        Ok(true)
    }

    pub fn read(&self, offset: u64, size: u64) -> crate::Result<Option<Vec<u8>>> {
        let end = offset.saturating_add(size).min(self.starts[self.chunks.len()]);
        if offset >= end {
            return Ok(Some(Vec::new()));
        }
        let wanted = self.covering(offset..end);
        let windows = self.look_ahead(offset, end, wanted.start / WINDOW);
        let ready =
            |at: usize| Some(windows.get(&(at / WINDOW))?.wait().as_ref()?[at % WINDOW].clone());
        // One lost chunk fails its whole window, but must not fail a read that does not need it.
        let blobs = match wanted.clone().map(ready).collect() {
            None => self.reader.read_chunks(&self.chunks[wanted.clone()])?,
            blobs => blobs,
        };
        Ok(blobs.map(|blobs| {
            let mut bytes = Vec::with_capacity((end - offset) as usize);
            for (blob, start) in blobs.iter().zip(&self.starts[wanted]) {
                let within = |at: u64| (at.saturating_sub(*start) as usize).min(blob.len());
                bytes.extend_from_slice(&blob[within(offset)..within(end)]);
            }
            bytes
        }))
    }

    /// It looks about as far ahead as has been read in order, so random reads fetch nothing extra.
    fn look_ahead(&self, offset: u64, end: u64, current: usize) -> BTreeMap<usize, Window> {
        let mut ahead = self.ahead.lock().unwrap();
        if offset.abs_diff(ahead.to) > SLACK {
            (ahead.from, ahead.to) = (offset, offset);
        }
        ahead.to = ahead.to.max(end);
        let count =
            ((ahead.to.saturating_sub(ahead.from) / SLACK) as usize).min(MOST_WINDOWS_AHEAD + 1);
        let near = current.saturating_sub(1)..=current + MOST_WINDOWS_AHEAD;
        ahead.windows.retain(|at, _| near.contains(at));
        for at in current..(current + count).min(self.chunks.len().div_ceil(WINDOW)) {
            ahead.windows.entry(at).or_insert_with(|| self.start_reading(at));
        }
        ahead.windows.clone()
    }

    fn start_reading(&self, at: usize) -> Window {
        let (window, reader, chunks) =
            (Window::default(), self.reader.clone(), self.chunks.clone());
        let filled = window.clone();
        std::thread::spawn(move || {
            let some = &chunks[at * WINDOW..chunks.len().min((at + 1) * WINDOW)];
            filled.get_or_init(|| reader.read_chunks(some).ok().flatten());
        });
        window
    }
}
