//! Cuts a block into *units*, which are likely to be its rows, without looking for its fields.
//!
//! Nothing rests on that guess. A unit counts as a row only if the parser has read those very bytes
//! as one, now or in an earlier version.

use std::ops::Range;

use super::hashes::{RowHash, hash};
use super::recipe::Lines;
use crate::tables::blocks::Block;
use crate::tables::lanes::{Lanes, Work, dispatch};
use crate::tables::layout::{Format, Layout};
use crate::tables::{count_lines, csv};

/// Reused from block to block.
#[derive(Default)]
pub(super) struct Units {
    /// Where each ends, before its line end.
    ends: Vec<u32>,
    pub hashes: Vec<RowHash>,
    pub lines: Lines,
    records: csv::Records,
}

impl Units {
    pub fn find(&mut self, block: &Block, layout: &Layout) {
        let (text, ends) = (block.bytes, &mut self.ends);
        let dialect = if let Format::Csv(dialect) = &layout.format { Some(dialect) } else { None };
        let quote = dialect.and_then(|dialect| dialect.quoting.quote);
        let may_be_tall = dispatch(LineEnds(text, quote, ends), 0) == Some(true);
        let lead = block.position(0).line;
        self.lines = Lines { lead, ends: lead + ends.len() as u64, tall: Vec::new() };
        let is_open = text.last().is_some_and(|&last| last != b'\n');
        ends.extend(is_open.then_some(text.len() as u32));
        if let (Some(dialect), Some(&last)) = (dialect.filter(|_| may_be_tall), ends.last()) {
            let starts = self.records.starts_in(block, dialect);
            *ends = starts.iter().skip(1).map(|start| start - 1).chain([last]).collect();
            let within = |row| (row as u32, count_lines(&text[self.span(row)]) as u32);
            self.lines.tall = (0..self.ends.len()).map(within).filter(|one| one.1 > 0).collect();
        }
    }

    /// Those that were last found, in this `text`.
    pub fn hash(&mut self, text: &[u8], seed: u64) {
        let mut start = 0;
        self.hashes.clear();
        self.hashes.extend(self.ends.iter().map(|&end| {
            hash(seed, &text[std::mem::replace(&mut start, end as usize + 1)..end as usize])
        }));
    }

    pub fn span(&self, row: usize) -> Range<usize> {
        row.checked_sub(1).map_or(0, |last| self.ends[last] as usize + 1)..self.ends[row] as usize
    }
}

/// Writes the offset of each line end over the list. Gives whether one follows an odd number of quotes.
struct LineEnds<'a>(&'a [u8], Option<u8>, &'a mut Vec<u32>);

impl Work for LineEnds<'_> {
    type Output = bool;

    #[inline(always)]
    fn run(self, lanes: impl Lanes) -> bool {
        let Self(text, quote, ends) = self;
        let (quote, quoting) = quote.map_or((0, 0), |quote| (quote, !0));
        let (whole, rest) = text.as_chunks::<64>();
        let mut last = [b' '; 64];
        last[..rest.len()].copy_from_slice(rest);
        let (mut inside, mut quoted_feeds, mut count, mut base) = (0u64, 0, 0, 0);
        for words in whole.chunks(64).chain([&[last][..]]) {
            ends.resize(ends.len().max(count + 64 * words.len() + 2), 0);
            let ends = &mut ends[..];
            for bytes in words {
                let quoted = lanes.parity(lanes.mask(bytes, quote) & quoting) ^ inside;
                let mut feeds = lanes.mask(bytes, b'\n');
                (inside, quoted_feeds) =
                    ((quoted as i64 >> 63) as u64, quoted_feeds | quoted & feeds);
                // Two at a time, needed or not, save a mispredicted branch for each line.
                let mut at = count;
                count += feeds.count_ones() as usize;
                loop {
                    for end in &mut ends[at..at + 2] {
                        *end = base + feeds.trailing_zeros();
                        feeds &= feeds.wrapping_sub(1);
                    }
                    at += 2;
                    if feeds == 0 {
                        break;
                    }
                }
                base += 64;
            }
        }
        ends.truncate(count);
        quoted_feeds != 0
    }
}
