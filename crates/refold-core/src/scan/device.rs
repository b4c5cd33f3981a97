//! What cuts and hashes a file: the processor's threads, or a device that they read for.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::cutter::Cutter;
use crate::Result;
use crate::chunk::{Chunk, Chunker};

/// Below this, the processor is done before a device has answered.
const WORTH_A_DEVICE: u64 = 1 << 20;

/// The chunks of some bytes, in order. Every implementation gives the same ones.
pub trait Cuts {
    /// The next chunk and its bytes. `expected` is only a hint; it must be a chunk that the
    /// chunker cut, not one that the end of a file cut short.
    fn next(&mut self, expected: Option<&Chunk>) -> io::Result<Option<(Chunk, &[u8])>>;
}

/// Part of a file, which starts where a chunk does. If the file ends sooner, so do its chunks.
#[derive(Clone)]
pub struct Stretch<'a> {
    pub file: &'a File,
    pub range: Range<u64>,
    pub chunker: Chunker,
    /// If not, a device gives no bytes with the chunks, which spares it a copy.
    pub wants_bytes: bool,
}

impl<'a> Stretch<'a> {
    pub(crate) fn on_this_thread(&self) -> impl Cuts + use<'a> {
        let size = self.range.end - self.range.start;
        Cutter::new(self.chunker, ReadAt { file: self.file, at: self.range.start }.take(size), size)
    }
}

pub trait Device: Sync {
    fn name(&self) -> &str;

    /// Whether it only imitates a GPU, on the processor.
    fn is_software(&self) -> bool;

    /// The bytes that it has cut so far.
    fn scanned(&self) -> u64;

    /// `threads` read for it. `None` if it is busy with another file.
    fn cuts<'a>(&'a self, stretch: Stretch<'a>, threads: usize) -> Option<Box<dyn Cuts + 'a>>;
}

/// This process's GPU, which is opened once.
pub fn gpu() -> Result<&'static dyn Device> {
    #[cfg(feature = "gpu")]
    return super::gpu::shared();
    #[cfg(not(feature = "gpu"))]
    Err(crate::Error::Invalid("this build of refold leaves out the GPU".into()))
}

/// Other work on a file's bytes that goes along with the scan.
pub trait Follower: Sync {
    /// For one thread's run of chunks. At its start, those may be none of the file's true chunks.
    fn visitor(&self) -> Box<dyn Visitor + '_>;
}

pub trait Visitor {
    /// A chunk `is_new` unless an earlier version of the file had it.
    fn visit(&mut self, offset: u64, chunk: &Chunk, bytes: &[u8], is_new: bool);
}

/// What a scan may use.
#[derive(Clone, Copy, Default)]
pub struct Means<'a> {
    pub threads: usize,
    pub device: Option<&'a dyn Device>,
    /// It gets no chunks that a device has cut.
    pub follower: Option<&'a dyn Follower>,
}

impl From<usize> for Means<'_> {
    fn from(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }
}

impl<'a> Means<'a> {
    /// `None` if the processor is to do it. A thread that waited for a busy device would be idle.
    pub(crate) fn on_device(self, stretch: &Stretch<'a>) -> Option<Box<dyn Cuts + 'a>> {
        let is_worth_it = stretch.range.end - stretch.range.start >= WORTH_A_DEVICE;
        self.device
            .filter(|_| is_worth_it && !stretch.chunker.is_seeded())?
            .cuts(stretch.clone(), self.threads)
    }
}

struct ReadAt<'a> {
    file: &'a File,
    at: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}
