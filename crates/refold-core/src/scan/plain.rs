//! Scans an uncompressed file, on a device or on several threads.
//!
//! Each thread cuts a segment as if a chunk began at its first byte. Two chains of cuts that meet
//! once stay together, and they meet within a chunk or two. So a short sequential pass carries the
//! true chain into each segment until it lands on one of that segment's cuts, and takes the rest.
//! The answer is always that of one thread reading from the start.

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;

use super::device::{Cuts, Follower, Means, Stretch, Visitor};
use super::read_chunks;
use crate::chunk::{Chunk, Chunker};
use crate::digest::Digest;
use crate::{Error, Result};

/// The chunks of the first `size` bytes of `file`. `earlier`, the chunks of any version of the
/// file, makes the scan faster and never changes its answer.
pub fn scan<'a>(
    file: &File,
    size: u64,
    chunker: Chunker,
    earlier: &[Chunk],
    means: impl Into<Means<'a>>,
) -> Result<Vec<Chunk>> {
    let (successors, means) = (successors(earlier), means.into());
    Scan { file, size, chunker, successors, follower: means.follower }.from(0, means)
}

/// Scans a file that its owner says has only grown since `earlier`, and gives its chunks and the
/// number of bytes read. Gives `None` if either end of the known part differs.
pub fn scan_appended<'a>(
    file: &File,
    size: u64,
    chunker: Chunker,
    earlier: &[Chunk],
    means: impl Into<Means<'a>>,
) -> Result<Option<(Vec<Chunk>, u64)>> {
    let total = |chunks: &[Chunk]| chunks.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>();
    // The last chunk may be a few bytes, too few to tell a replaced file by, so two are checked.
    let [first, .., _, last] = earlier else { return Ok(None) };
    let (known, ending) = (total(earlier), &earlier[earlier.len() - 2..]);
    if known > size {
        return Ok(None);
    }
    for (offset, chunks) in [(0, &earlier[..1]), (known - total(ending), ending)] {
        match read_chunks(file, offset, chunks, |_| Ok(())) {
            Err(Error::Changed) => return Ok(None),
            other => other?,
        }
    }
    let (successors, means) = (HashMap::default(), means.into());
    let scan = Scan { file, size, chunker, successors, follower: means.follower };
    let mut chunks = earlier[..earlier.len() - 1].to_vec();
    chunks.extend(scan.from(known - u64::from(last.len), means)?);
    Ok(Some((chunks, u64::from(first.len) + total(ending) + size - known)))
}

/// Which chunk followed which last time. The end of the file cut the last one, so it is left out.
fn successors(earlier: &[Chunk]) -> HashMap<&Digest, &Chunk> {
    let whole = &earlier[..earlier.len().saturating_sub(1)];
    whole.windows(2).map(|pair| (&pair[0].digest, &pair[1])).collect()
}

/// Chunks with their offsets.
type Chain = Vec<(u64, Chunk)>;

struct Scan<'a> {
    file: &'a File,
    size: u64,
    chunker: Chunker,
    successors: HashMap<&'a Digest, &'a Chunk>,
    follower: Option<&'a dyn Follower>,
}

impl Scan<'_> {
    fn from(&self, start: u64, means: Means) -> Result<Vec<Chunk>> {
        let Some(mut cuts) = means.on_device(&self.rest(start)) else {
            return self.on_threads(start, means.threads);
        };
        match self.follow(&mut *cuts, None, start, |at| at >= self.size) {
            // The device's own errors carry no system error number.
            Err(Error::Io(error)) if error.raw_os_error().is_none() => {
                Err(Error::Invalid(error.to_string()))
            }
            chain => Ok(chain?.into_iter().map(|(_, chunk)| chunk).collect()),
        }
    }

    fn rest(&self, at: u64) -> Stretch<'_> {
        Stretch { file: self.file, range: at..self.size, chunker: self.chunker, wants_bytes: false }
    }

    fn on_threads(&self, start: u64, threads: usize) -> Result<Vec<Chunk>> {
        let segments = self.segments(start, threads);
        let chains = self.cut_segments(&segments, threads)?;
        let mut chunks = Vec::new();
        let mut at = start;
        for (segment, chain) in segments.iter().zip(chains) {
            let meets = |at| chain.binary_search_by_key(&at, |(offset, _)| *offset);
            let bridge = self.cut_until(at, |at| at >= segment.end || meets(at).is_ok())?;
            at += bridge.iter().map(|(_, chunk)| u64::from(chunk.len)).sum::<u64>();
            let rest = meets(at).map_or(&[][..], |index| &chain[index..]);
            at += rest.iter().map(|(_, chunk)| u64::from(chunk.len)).sum::<u64>();
            chunks.extend(bridge.iter().chain(rest).map(|(_, chunk)| *chunk));
        }
        Ok(chunks)
    }

    /// A few segments for each thread even out their speeds; long ones keep the seams cheap.
    fn segments(&self, start: u64, threads: usize) -> Vec<Range<u64>> {
        let longest = self.chunker.longest() as u64;
        let wanted = if threads > 1 { 4 * threads as u64 } else { 1 };
        // Data with no candidates is cut at multiples of `longest`, and the chains then meet too.
        let step = ((self.size - start) / wanted + 1).max(8 * longest).next_multiple_of(longest);
        let starts = (start..self.size).step_by(step as usize);
        starts.map(|at| at..self.size.min(at + step)).collect()
    }

    fn cut_segments(&self, segments: &[Range<u64>], threads: usize) -> Result<Vec<Chain>> {
        let chains: Vec<_> = segments.iter().map(|_| OnceLock::new()).collect();
        let taken = AtomicUsize::new(0);
        let work = || {
            loop {
                let index = taken.fetch_add(1, Ordering::Relaxed);
                let Some(segment) = segments.get(index) else { break };
                chains[index].get_or_init(|| self.cut_until(segment.start, |at| at >= segment.end));
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..threads.min(segments.len()) {
                scope.spawn(work);
            }
            work();
        });
        chains.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn cut_until(&self, at: u64, stop: impl Fn(u64) -> bool) -> Result<Chain> {
        if stop(at) {
            return Ok(Chain::new());
        }
        let visitor = self.follower.map(Follower::visitor);
        self.follow(&mut self.rest(at).on_this_thread(), visitor, at, stop)
    }

    fn follow(
        &self,
        cuts: &mut dyn Cuts,
        mut visitor: Option<Box<dyn Visitor + '_>>,
        mut at: u64,
        stop: impl Fn(u64) -> bool,
    ) -> Result<Chain> {
        let (mut chain, mut expected) = (Chain::new(), None);
        while !stop(at) {
            let (chunk, bytes) = cuts.next(expected)?.ok_or(Error::Changed)?;
            expected = self.successors.get(&chunk.digest).copied();
            if let Some(visitor) = &mut visitor {
                visitor.visit(at, &chunk, bytes, expected.is_none());
            }
            chain.push((at, chunk));
            at += u64::from(chunk.len);
        }
        Ok(chain)
    }
}
