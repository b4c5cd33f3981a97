//! Where a file differs from an earlier version of itself.

use std::fs::File;

use foldhash::HashSet;

use super::device::{Cuts, Stretch};
use crate::Result;
use crate::chunk::{Chunk, Chunker};

/// A sample has so many places. At each, the cuts take a few chunks to meet the file's true ones,
/// and the next few are looked at.
const PLACES: u64 = 24;
const PASSED: usize = 2;
const SAMPLED: usize = 8;

/// Whether a sample of the first `size` bytes of `file` differs from `earlier` nearly everywhere.
/// What the file has gained at its end does not count.
pub fn differs_all_over(
    file: &File,
    size: u64,
    chunker: Chunker,
    earlier: &[Chunk],
) -> Result<bool> {
    let known: HashSet<_> = earlier.iter().map(|chunk| &chunk.digest).collect();
    let common = size.min(earlier.iter().map(|chunk| u64::from(chunk.len)).sum());
    let mut differing = 0;
    for place in 0..PLACES {
        let range = common / PLACES * place..size;
        let mut cuts = Stretch { file, range, chunker, wants_bytes: false }.on_this_thread();
        for number in 0..PASSED + SAMPLED {
            let Some((chunk, _)) = cuts.next(None)? else { break };
            if number >= PASSED && !known.contains(&chunk.digest) {
                differing += 1;
                break;
            }
        }
    }
    Ok(4 * differing >= 3 * PLACES)
}

/// The start and end of each run of `chunks` that `earlier` lacks.
pub fn new_stretches(earlier: &[Chunk], chunks: &[Chunk]) -> Vec<(u64, u64)> {
    let same = earlier.iter().zip(chunks).take_while(|(a, b)| a.digest == b.digest).count();
    let known: HashSet<_> = earlier[same..].iter().map(|chunk| &chunk.digest).collect();
    let mut offset = chunks[..same].iter().map(|chunk| u64::from(chunk.len)).sum();
    let mut stretches: Vec<(u64, u64)> = Vec::new();
    for chunk in &chunks[same..] {
        let end = offset + u64::from(chunk.len);
        match stretches.last_mut() {
            _ if known.contains(&chunk.digest) => {}
            Some(last) if last.1 == offset => last.1 = end,
            _ => stretches.push((offset, end)),
        }
        offset = end;
    }
    stretches
}

/// The start and end of each stretch whose bytes may not be those that `earlier` had at the same
/// offsets. If the size has changed, the last one has no end.
pub fn stretches_out_of_place(earlier: &[Chunk], chunks: &[Chunk]) -> Vec<(u64, u64)> {
    fn placed(chunks: &[Chunk]) -> impl Iterator<Item = (u64, &Chunk)> {
        chunks.iter().scan(0, |end, chunk| {
            Some((std::mem::replace(end, *end + u64::from(chunk.len)), chunk))
        })
    }
    let size = |chunks: &[Chunk]| chunks.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>();
    let mut old = placed(earlier).peekable();
    let differing = placed(chunks).filter(|&(start, chunk)| {
        while old.next_if(|&(at, _)| at < start).is_some() {}
        old.peek() != Some(&(start, chunk))
    });
    let mut stretches: Vec<_> = differing.map(|(at, it)| (at, at + u64::from(it.len))).collect();
    stretches.extend((size(earlier) != size(chunks)).then_some((size(chunks), u64::MAX)));
    stretches.dedup_by(|next, last| {
        let adjoins = last.1 == next.0;
        last.1 = if adjoins { next.1 } else { last.1 };
        adjoins
    });
    stretches
}
