//! Where a file differs from an earlier version of itself.

use foldhash::HashSet;

use crate::chunk::Chunk;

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
