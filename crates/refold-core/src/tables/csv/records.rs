//! Finds the records and the fields in a block.
//!
//! A tidy block is done 64 bytes at a time. Anything else, such as a bare quote or a blank line, is
//! left to the state machine, which alone reports faults.

use std::ops::Range;

use super::tidy::find_tidy;
use super::{Dialect, Quoting};
use crate::tables::BYTE_ORDER_MARK;
use crate::tables::blocks::Block;
use crate::tables::problem::{Fault, Problem};
use crate::tables::segments::Cell;
use crate::tables::survey::Event;

/// Reused from block to block.
#[derive(Debug, Default)]
pub struct Records {
    /// The fields of a record, and the bytes between two.
    pub(super) width: usize,
    gap: u32,
    /// Where each record starts.
    pub(super) starts: Vec<u32>,
    /// Where each field ends, record by record. Anything may follow those.
    pub(super) ends: Vec<u32>,
    /// Where each ends, before its line end. In a tidy block that follows from the starts.
    stops: Vec<u32>,
    /// Those that were left out, each with its offset and its number of fields.
    pub(super) left_out: Vec<(Event, usize, usize)>,
}

impl Records {
    pub(super) fn find(&mut self, block: &Block, dialect: &Dialect) -> Result<(), Problem> {
        self.reset(dialect);
        let has_comment =
            dialect.quoting.comment.is_some_and(|c| memchr::memchr(c, block.bytes).is_some());
        let has_faults = dialect.ignores && str::from_utf8(block.bytes).is_err();
        if dialect.names.is_empty() {
            return Ok(());
        }
        let is_plain = !has_comment && !has_faults;
        if let Some(are_lines) = is_plain.then(|| find_tidy(self, block.bytes, dialect)).flatten() {
            if are_lines {
                _ = block.line_ends.set(self.starts.len() as u64);
            }
            return Ok(());
        }
        self.reset(dialect);
        self.find_any(block, dialect)
    }

    /// Where its records start, as far as they can be read.
    pub(in crate::tables) fn starts_in(&mut self, block: &Block, dialect: &Dialect) -> &[u32] {
        _ = self.find(block, dialect);
        &self.starts
    }

    /// Each record's bytes in a block of this `size`, without its line end.
    pub(super) fn spans(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<'_> {
        let next = move |row: usize| self.starts.get(row + 1).map_or(size, |&next| next as usize);
        let stop = move |row| {
            self.stops.get(row).map_or_else(|| next(row) - 1, |&stop: &u32| stop as usize)
        };
        self.starts.iter().enumerate().map(move |(row, &start)| start as usize..stop(row))
    }

    /// Writes each record's field in this `column` over `to`. Padding ends before it starts.
    pub(super) fn cells(&self, column: usize, dialect: &Dialect, bytes: &[u8], to: &mut Vec<Cell>) {
        let ends = &self.ends[..self.starts.len() * self.width];
        let (rows, gap) = (ends.chunks_exact(self.width.max(1)), self.gap);
        to.resize(self.starts.len(), Cell::of(0..0));
        match column.checked_sub(1) {
            None => {
                for ((cell, ends), &start) in to.iter_mut().zip(rows).zip(&self.starts) {
                    *cell = Cell { start, end: ends[0] };
                }
            }
            Some(last) => {
                assert!(last < column && column < self.width);
                for (cell, ends) in to.iter_mut().zip(rows) {
                    *cell = Cell { start: ends[last].wrapping_add(gap), end: ends[column] };
                }
            }
        }
        for cell in to.iter_mut().take_while(|_| dialect.is_spaced && column > 0) {
            cell.start += u32::from(cell.start < cell.end && bytes[cell.start as usize] == b' ');
        }
    }

    pub(super) fn reset(&mut self, dialect: &Dialect) {
        self.width = dialect.names.len() + dialect.trailing;
        self.gap = dialect.quoting.delimiter.len().max(1) as u32;
        self.starts.clear();
        self.stops.clear();
        self.left_out.clear();
    }

    pub(super) fn find_any(&mut self, block: &Block, dialect: &Dialect) -> Result<(), Problem> {
        let (bytes, mut start, mut spans) = (block.bytes, 0, Vec::new());
        self.ends.clear();
        while start < bytes.len() {
            spans.clear();
            let extent = dialect.quoting.split(bytes, start, |span| spans.push(span));
            let last = spans[spans.len() - 1].end;
            let record = &bytes[start..last];
            // What spans lines may hold good rows, so it is never left out.
            let may_ignore = dialect.ignores && !record.contains(&b'\n');
            let mut leave_out = |event| self.left_out.push((event, start, spans.len()));
            if extent.is_open {
                return Err(block.problem(spans[spans.len() - 1].start, Fault::OpenQuote));
            } else if extent.is_broken && !may_ignore {
                return Err(block.problem(start, Fault::TextAfterQuote));
            } else if extent.has_comment && record.trim_ascii().is_empty() {
            } else if dialect.is_empty(record)
                && spans.iter().all(|span| dialect.is_blank(&bytes[span.clone()]))
            {
                if spans.len() > 1 {
                    leave_out(Event::Delimiters);
                }
            } else if dialect.is_header(record) {
                leave_out(Event::Header);
            } else if extent.is_broken || (may_ignore && str::from_utf8(record).is_err()) {
                leave_out(Event::Ignored);
            } else if !dialect.fits(&spans, bytes) {
                leave_out(if dialect.ignores { Event::Ignored } else { Event::Ragged });
            } else {
                let ends = spans.iter().map(|span| span.end).chain(std::iter::repeat(last));
                self.ends.extend(ends.take(self.width).map(|end| end as u32));
                self.starts.push(start as u32);
                self.stops.push((extent.next - usize::from(extent.has_line_end)) as u32);
            }
            start = extent.next;
        }
        Ok(())
    }
}

impl Dialect {
    /// Whether a record may have no values. With one column, a blank line is a NULL.
    #[inline(always)]
    pub(super) fn is_empty(&self, record: &[u8]) -> bool {
        let Quoting { delimiter, quote, .. } = &self.quoting;
        let is_filler = |&byte: &u8| {
            b" \t".contains(&byte) || Some(byte) == *quote || delimiter.as_bytes().contains(&byte)
        };
        self.names.len() > 1 && record.iter().all(is_filler)
    }

    fn is_blank(&self, field: &[u8]) -> bool {
        self.quoting.text(field, &mut Vec::new()).0.trim_ascii().is_empty()
    }

    /// Whether a record repeats the header, as where files were joined with `cat`.
    #[inline(always)]
    pub(super) fn is_header(&self, record: &[u8]) -> bool {
        let Some(header) = self.header.as_ref().filter(|_| self.names.len() > 1) else {
            return false;
        };
        record.first() == header.as_bytes().first() && record == header.as_bytes()
            || record.strip_prefix(BYTE_ORDER_MARK) == Some(header.as_bytes())
    }

    /// A stray delimiter shifts a row's values, even if the field that it pushes out is empty.
    fn fits(&self, spans: &[Range<usize>], bytes: &[u8]) -> bool {
        let (count, named) = (spans.len(), self.names.len());
        let is_blank = |span: &Range<usize>| self.is_blank(&bytes[span.clone()]);
        match spans.get(named..) {
            None => self.pads,
            Some([]) => self.trailing == 0 || self.pads || !is_blank(&spans[count - 1]),
            Some(_) if self.quoting.is_lenient => true,
            Some(surplus) => {
                surplus.iter().all(is_blank)
                    && (surplus.len() == self.trailing || self.ignores || self.pads)
            }
        }
    }
}
