//! Finds the fields in a block of whole records.
//!
//! A tidy block is done 64 bytes at a time, by the parity of its quotes. Anything else, such as a
//! bare quote or a blank line, is left to the state machine, which alone reports faults.

use std::ops::Range;

use multiversion::multiversion;
use wide::u8x16;

use super::Layout;
use super::machine::State;
use super::values::Values;
use crate::tables::{Fault, Found};

/// Reused from block to block.
#[derive(Debug, Default)]
pub(super) struct Fields {
    width: usize,
    /// Where each record starts.
    starts: Vec<u32>,
    /// Where each field ends, record by record. The next field starts one byte later.
    ends: Vec<u32>,
    /// A line end stands inside quotes.
    pub multiline: bool,
    /// Some field is in quotes.
    pub quoted: bool,
}

impl Fields {
    pub fn find(&mut self, block: &[u8], layout: &Layout, values: &Values) -> Option<Found> {
        self.reset(layout);
        if let Some(at) = layout.comment.and_then(|comment| memchr::memchr(comment, block)) {
            return Some((at, Fault::Comment));
        }
        if find_tidy(self, block, layout).is_some() {
            return None;
        }
        self.reset(layout);
        self.find_any(block, layout, values).err()
    }

    /// Each record's start, and the ends of its fields.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let ends = self.ends.chunks_exact(self.width);
        self.starts.iter().zip(ends).map(|(&start, ends)| Record { start, ends })
    }

    fn reset(&mut self, layout: &Layout) {
        self.width = layout.width;
        self.starts.clear();
        self.ends.clear();
        (self.multiline, self.quoted) = (false, false);
    }

    fn find_any(&mut self, block: &[u8], layout: &Layout, values: &Values) -> Result<(), Found> {
        let mut at = 0;
        while at < block.len() {
            let (start, first) = (at, self.ends.len());
            let mut ended = false;
            while !ended {
                let end = self.end_field(block, at, layout)?;
                ended = block.get(end) != Some(&layout.delimiter);
                let has_return = end > at && block[end - 1] == b'\r';
                let wants_return = ended && layout.crlf && (end < block.len() || has_return);
                let field = &block[at..end - usize::from(has_return)];
                let is_quoted = unquote(field, layout.quote).is_some();
                if has_return != wants_return || (!is_quoted && field.contains(&b'\r')) {
                    return Err((at, Fault::LineEnd));
                }
                self.quoted |= is_quoted;
                self.multiline |= is_quoted && field.contains(&b'\n');
                self.ends.push((at + field.len()) as u32);
                at = end + 1;
            }
            // DuckDB allows further fields, as long as they are NULL.
            let surplus = self.ends[first..].windows(2).skip(layout.width - 1);
            let mut surplus = surplus.map(|ends| &block[ends[0] as usize + 1..ends[1] as usize]);
            if surplus.all(|field| values.text(field, layout, &mut Vec::new()).is_none()) {
                self.ends.truncate(first + layout.width);
            }
            self.settle(start, first, layout)?;
        }
        Ok(())
    }

    fn end_field(&self, block: &[u8], at: usize, layout: &Layout) -> Result<usize, Found> {
        let (mut state, mut broken) = (State::FieldStart, false);
        let end = state.end_field(layout, block, at, &mut broken);
        let open = matches!(state, State::Quoted | State::Escaped);
        if broken || open { Err((at, Fault::Quote)) } else { Ok(end) }
    }

    /// Keeps, pads or drops the record whose ends were just pushed.
    fn settle(&mut self, start: usize, first: usize, layout: &Layout) -> Result<(), Found> {
        let (count, width) = (self.ends.len() - first, layout.width);
        let last = self.ends[self.ends.len() - 1];
        let is_blank = last as usize == start && width > 1;
        if !is_blank && (count == width || (count < width && layout.pad)) {
            self.ends.resize(first + width, last);
            self.starts.push(start as u32);
        } else if is_blank || (layout.drop && !layout.pad) {
            self.ends.truncate(first);
        } else {
            return Err((start, Fault::Fields(count)));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    start: u32,
    ends: &'a [u32],
}

impl Record<'_> {
    /// The bytes of the columns `first..=last`, or `None` if `last` is only padding.
    #[inline]
    pub fn span(&self, first: usize, last: usize) -> Option<Range<usize>> {
        let start =
            |column: usize| if column == 0 { self.start } else { self.ends[column - 1] + 1 };
        (start(last) <= self.ends[last]).then(|| start(first) as usize..self.ends[last] as usize)
    }
}

/// Where the text between a field's quotes lies, if it has any.
#[inline]
pub(super) fn unquote(field: &[u8], quote: Option<u8>) -> Option<Range<usize>> {
    let quote = quote?;
    let start = 1 + usize::from(field.first() == Some(&b' '));
    (field.get(start - 1) == Some(&quote)).then_some(())?;
    Some(start..field.iter().rposition(|&byte| byte == quote)?.max(start))
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn find_tidy(fields: &mut Fields, block: &[u8], layout: &Layout) -> Option<()> {
    let doubles = layout.quote == layout.escape;
    (doubles && layout.width > 1 && block.ends_with(b"\n")).then_some(())?;
    let (whole, rest) = block.as_chunks::<64>();
    let mut last = [layout.delimiter; 64];
    last[..rest.len()].copy_from_slice(rest);

    // Each carries the previous word's top bit.
    let (mut inside, mut may_open, mut closed, mut returned) = (0u64, 1, 0, 0);
    let (mut untidy, mut any_quote, mut broken_lines, mut records) = (0, 0, 0, 0);
    for (index, bytes) in whole.iter().chain([&last]).enumerate() {
        let real = if index < whole.len() { !0 } else { (1u64 << rest.len()) - 1 };
        let (quotes, all_feeds) =
            (layout.quote.map_or(0, |quote| mask(bytes, quote)), mask(bytes, b'\n'));
        let quoted = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, by| bits ^ bits << by);
        let quoted = quoted ^ 0u64.wrapping_sub(inside);
        let (feeds, returns) = (all_feeds & !quoted, mask(bytes, b'\r') & !quoted);
        let separators = (mask(bytes, layout.delimiter) & !quoted | feeds) & real;
        let (opens, closes) = (quotes & quoted, quotes & !quoted);

        untidy |= opens & !((separators | closes) << 1 | may_open);
        untidy |= (closes << 1 | closed) & !(separators | opens | returns);
        untidy |= if layout.crlf { (returns << 1 | returned) ^ feeds } else { returns };
        (inside, closed, returned) = (quoted >> 63, closes >> 63, returns >> 63);
        may_open = (separators | closes) >> 63;
        any_quote |= quotes;
        broken_lines |= all_feeds & quoted;
        records += feeds.count_ones() as usize;
        push_positions(&mut fields.ends, index as u32 * 64, separators);
    }
    (untidy | inside == 0 && fields.ends.len() == records * layout.width).then_some(())?;

    let mut start = 0;
    for ends in fields.ends.chunks_exact_mut(layout.width) {
        let end = ends.last_mut()?;
        (block[*end as usize] == b'\n').then_some(())?;
        fields.starts.push(std::mem::replace(&mut start, *end + 1));
        *end -= u32::from(layout.crlf);
    }
    (fields.multiline, fields.quoted) = (broken_lines != 0, any_quote != 0);
    Some(())
}

#[inline(always)]
fn mask(bytes: &[u8; 64], byte: u8) -> u64 {
    let mut bits = 0;
    for (index, lane) in bytes.as_chunks().0.iter().enumerate() {
        let equal = u8x16::new(*lane).simd_eq(u8x16::splat(byte));
        bits |= u64::from(equal.to_bitmask()) << (16 * index);
    }
    bits
}

/// Writing twelve at a time, needed or not, saves a mispredicted branch for each word.
#[inline(always)]
fn push_positions(positions: &mut Vec<u32>, base: u32, mut bits: u64) {
    let len = positions.len() + bits.count_ones() as usize;
    while bits != 0 {
        let mut twelve = [base; 12];
        for position in &mut twelve {
            *position += bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        positions.extend_from_slice(&twelve);
    }
    positions.truncate(len);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_fast_path_finds_what_the_state_machine_does(
            records in prop::collection::vec(["[ab ]{0,9}|\"([a,\n\r]|\"\"){0,30}\""; 3], 1..20),
            damage in prop::option::of((any::<prop::sample::Index>(), "[\", \r\n]")),
            crlf: bool,
        ) {
            let (quote, end) = (Some(b'"'), if crlf { "\r\n" } else { "\n" });
            let layout = Layout {
                delimiter: b',', quote, escape: quote, comment: None, crlf,
                width: 3, preamble: 0, pad: false, drop: false,
            };
            let mut text: String = records.iter().map(|fields| fields.join(",") + end).collect();
            if let Some((at, byte)) = &damage {
                text.insert_str(at.index(text.len()), byte);
            }
            let (mut fast, mut slow) = (Fields::default(), Fields::default());
            let is_tidy = find_tidy(&mut fast, text.as_bytes(), &layout).is_some();
            prop_assert!(is_tidy || damage.is_some());
            if is_tidy {
                let values = Values { nulls: vec![], quoted_nulls: true, point: b'.' };
                prop_assert_eq!(slow.find_any(text.as_bytes(), &layout, &values), Ok(()));
                prop_assert_eq!(format!("{fast:?}"), format!("{slow:?}"));
            }
        }
    }
}
