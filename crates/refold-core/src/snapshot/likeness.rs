//! Guesses which stored chunks a new one resembles, from its place alone. No content is compared.
//!
//! In a file with an earlier version, those are the chunks that lay where the new one lies. In any
//! other, such as one that was renamed and edited, it is the chunk that was stored after the last
//! known one.

use foldhash::HashMap;

use super::index::{Index, Place};
use crate::chunk::Chunk;
use crate::digest::Digest;

/// Cuts outlast most edits, so one that is this near an earlier cut is taken to be that cut.
const NEAR: u64 = 8 << 10;
const MOST_BASES: usize = 3;

pub(super) struct Likeness<'a> {
    index: &'a Index,
    earlier: &'a [Chunk],
    ends: Vec<u64>,
    places: HashMap<&'a Digest, usize>,
    /// The offset in the earlier version that the next chunk stands for.
    at: u64,
    /// The last chunk that was already stored, and how many have come since.
    last_known: Option<(Place, usize)>,
}

impl<'a> Likeness<'a> {
    pub fn new(index: &'a Index, earlier: &'a [Chunk]) -> Self {
        let mut end = 0;
        let ends = earlier.iter().map(|chunk| {
            end += u64::from(chunk.len);
            end
        });
        let places = earlier.iter().enumerate().map(|(at, chunk)| (&chunk.digest, at)).collect();
        Self { index, earlier, ends: ends.collect(), places, at: 0, last_known: None }
    }

    /// The earlier chunk that starts here, unless the end of the file cut it.
    pub fn expected(&self) -> Option<&'a Chunk> {
        let next = if self.at == 0 { 0 } else { self.ends.binary_search(&self.at).ok()? + 1 };
        self.earlier.get(next).filter(|_| next + 1 < self.earlier.len())
    }

    /// Call it with each chunk in turn. A stored one needs no bases.
    pub fn bases(&mut self, chunk: &Chunk, stored: Option<Place>) -> Vec<Digest> {
        let start = self.at;
        self.at = match self.places.get(&chunk.digest) {
            // Where a chunk comes several times, it is most likely the one that comes next.
            _ if self.expected() == Some(chunk) => start + u64::from(chunk.len),
            Some(&place) => self.ends[place],
            None => self.nearest_cut(start + u64::from(chunk.len)),
        };
        if let Some(place) = stored {
            self.last_known = Some((place, 0));
            return Vec::new();
        }
        let first = self.ends.partition_point(|&end| end <= start);
        let last = self.ends.partition_point(|&end| end < self.at).max(first);
        let overlapping = self.earlier.iter().take(last + 1).skip(first).take(MOST_BASES);
        let mut bases: Vec<_> = overlapping.map(|chunk| chunk.digest).collect();
        if let Some((place, since)) = self.last_known.as_mut().filter(|(_, since)| *since < 2) {
            if bases.is_empty() {
                bases.extend(self.index.after(*place).nth(*since).map(|blob| blob.digest));
            }
            *since += 1;
        }
        bases
    }

    fn nearest_cut(&self, at: u64) -> u64 {
        let next = self.ends.partition_point(|&end| end < at);
        let around = self.ends.iter().skip(next.saturating_sub(1)).take(2).copied();
        let nearest = around.min_by_key(|end| end.abs_diff(at));
        nearest.filter(|end| end.abs_diff(at) <= NEAR).unwrap_or(at)
    }
}
