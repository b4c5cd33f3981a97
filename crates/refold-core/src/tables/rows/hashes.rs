//! The two columns that a block needs to join the pool: its rows' hashes, and JSON's shapes.
//!
//! A row's hash covers its whole lines, without the last line end. A row is *odd* if its frame has
//! a remark on it, as on a row of totals. A leaf that holds one is parsed, and never patched.

use std::ops::Range;

use twox_hash::XxHash3_128;

pub(super) type RowHash = u128;

/// The key of the column that has, for each record of JSON, a list of its keys.
pub const SHAPES: &str = "~";
/// One row in so many is in a version's sketch.
const SAMPLED: u128 = 256;

pub(super) fn key_of_hashes(seed: u64) -> String {
    format!("#{seed:x}")
}

pub fn seed_in(key: &str) -> Option<u64> {
    u64::from_str_radix(key.strip_prefix('#')?, 16).ok()
}

#[inline]
pub(super) fn hash(seed: u64, row: &[u8]) -> RowHash {
    XxHash3_128::oneshot_with_seed(seed, row)
}

/// The fingerprints of those that a sketch takes.
pub(super) fn sampled(hashes: impl Iterator<Item = RowHash>) -> impl Iterator<Item = u32> {
    hashes.filter(|hash| hash % SAMPLED == 0).map(|hash| (hash >> 8) as u32)
}

/// What a format's finder tells of a block's rows.
#[derive(Default)]
pub struct RowNotes {
    pub spans: Vec<Range<usize>>,
    pub odd: Vec<u32>,
    /// Each row's place among the `shapes`, and its line less its number.
    pub shape_of: Vec<i64>,
    pub lags: Vec<i64>,
    pub shapes: Vec<Vec<u8>>,
}

impl RowNotes {
    pub fn clear(&mut self) {
        self.spans.clear();
        self.odd.clear();
        self.shape_of.clear();
        self.lags.clear();
        self.shapes.clear();
    }

    /// Widens each span to its whole lines, and writes the segment of hashes over `out`.
    pub fn encode_hashes(&mut self, text: &[u8], seed: u64, out: &mut Vec<u8>) {
        let is_blank = |byte: &&u8| **byte != b'\n' && byte.is_ascii_whitespace();
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == b'\n');
        out.clear();
        for (span, row) in self.spans.iter_mut().zip(0..) {
            span.start -= text[..span.start].iter().rev().take_while(is_blank).count();
            span.end += text[span.end..].iter().take_while(is_blank).count();
            let mut own = hash(seed, &text[span.clone()]);
            // No line may pass for a record that shares its own with another.
            if !(is_edge(text[..span.start].last()) && is_edge(text.get(span.end))) {
                own = !own;
                self.odd.push(row);
            }
            out.extend(own.to_le_bytes());
        }
        out.extend(self.odd.iter().flat_map(|row| row.to_le_bytes()));
        out.extend((self.spans.len() as u32).to_le_bytes());
    }
}

/// Whether a `segment` is as `encode_hashes` writes them.
pub fn are_hashes(segment: &[u8]) -> bool {
    segment.split_last_chunk().is_some_and(|(rest, &rows)| {
        let rows = u32::from_le_bytes(rows);
        let odd = rest.get(16 * rows as usize..).map(<[u8]>::as_chunks);
        matches!(odd, Some((odd, [])) if odd.iter().all(|&row| u32::from_le_bytes(row) < rows))
    })
}

/// A block's segment of hashes.
#[derive(Clone, Copy, Default)]
pub(super) struct Hashes<'a> {
    all: &'a [[u8; 16]],
    odd: &'a [[u8; 4]],
}

impl<'a> Hashes<'a> {
    pub fn of(segment: &'a [u8]) -> Self {
        let Some((rest, &rows)) = segment.split_last_chunk() else { return Self::default() };
        let (all, odd) = rest.split_at(16 * u32::from_le_bytes(rows) as usize);
        Self { all: all.as_chunks().0, odd: odd.as_chunks().0 }
    }

    pub fn len(self) -> u32 {
        self.all.len() as u32
    }

    pub fn all(self) -> impl Iterator<Item = RowHash> + Clone + use<'a> {
        self.of_rows(0..self.len())
    }

    pub fn of_rows(self, rows: Range<u32>) -> impl Iterator<Item = RowHash> + Clone + use<'a> {
        self.all[rows.start as usize..rows.end as usize].iter().copied().map(u128::from_le_bytes)
    }

    pub fn brief(self) -> Brief {
        Brief {
            rows: self.len(),
            first: self.all().next().unwrap_or_default(),
            odd: self.odd.iter().copied().map(u32::from_le_bytes).collect(),
            sampled: sampled(self.all()).collect(),
        }
    }
}

/// What a version holds of a block's hashes.
pub(super) struct Brief {
    pub rows: u32,
    pub first: RowHash,
    pub odd: Vec<u32>,
    pub sampled: Vec<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_a_hash_for_each_row_and_no_other_odd_rows() {
        let with_end = |end: &[u32]| are_hashes(&[&[7; 16], bytemuck::cast_slice(end)].concat());
        assert!(with_end(&[1]) && with_end(&[0, 1]));
        assert!(!with_end(&[2]) && !with_end(&[1, 1]));
    }
}
