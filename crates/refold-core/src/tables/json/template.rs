//! A template: the text between one record's values.
//!
//! Programs write each record as they wrote the last, and a record that has the template needs no
//! look at its keys. Many are followed side by side, one member at a time, so that each loop meets
//! one gap and mostly one kind of value.

use std::ops::Range;

use multiversion::multiversion;
use wide::u8x32;

use super::scalars::{number_len, string_len, value_len};
use crate::tables::segments::Cell;

/// The most records that are followed at once.
pub(super) const REACH: usize = 64;
/// The end of a record that does not have the template.
const ODD: usize = u32::MAX as usize;

#[derive(Default)]
pub(super) struct Template<'a> {
    pub members: Vec<Member<'a>>,
    /// What follows the last value. Without it, no record has this template.
    pub closing: Option<&'a [u8]>,
}

pub(super) struct Member<'a> {
    /// What precedes its value.
    pub gap: &'a [u8],
    pub was_string: bool,
    /// Its key's place among the block's, and among the columns.
    pub key: usize,
    pub column: Option<usize>,
}

impl Template<'_> {
    pub fn clear(&mut self) {
        self.members.clear();
        self.closing = None;
    }

    /// Moves each cursor from a record's start to its end, or beyond the text if the record is odd.
    /// Their cells go to these `rows`.
    pub fn follow(
        &self,
        text: &[u8],
        cursors: &mut [usize],
        cells: &mut [Vec<Cell>],
        rows: Range<usize>,
    ) {
        let Some(closing) = self.closing else { return cursors.fill(ODD) };
        pass_members(&self.members, text, cursors, cells, rows);
        for cursor in cursors {
            let is_closed = text.iter().skip(*cursor).take(closing.len()).eq(closing);
            *cursor = if is_closed { *cursor + closing.len() } else { ODD };
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn pass_members(
    members: &[Member],
    text: &[u8],
    cursors: &mut [usize],
    cells: &mut [Vec<Cell>],
    rows: Range<usize>,
) {
    let mut unwanted = [Cell::absent(0); REACH];
    for member in members {
        let cells = match member.column {
            Some(column) => &mut cells[column][rows.clone()],
            None => &mut unwanted[..],
        };
        match member.was_string {
            true => pass::<true>(member.gap, text, cursors, cells),
            false => pass::<false>(member.gap, text, cursors, cells),
        }
    }
}

/// Moves each cursor over the `gap` and the value that follows.
#[inline(always)]
fn pass<const STRINGS: bool>(gap: &[u8], text: &[u8], cursors: &mut [usize], cells: &mut [Cell]) {
    let (len, is_short) = (gap.len() % 32, gap.len() < 32);
    let (mut pattern, bits) = ([0; 32], !(!0 << len));
    pattern[..len].copy_from_slice(&gap[..len]);
    let windows = if is_short { text } else { &[] };
    for (cursor, cell) in cursors.iter_mut().zip(cells) {
        let mut glanced = None;
        if let Some(window) = windows.get(*cursor..).and_then(<[u8]>::first_chunk::<64>)
            && let (Some(&start), Some(value)) = (window.first_chunk(), window[len..].first_chunk())
            && !u8x32::new(start).simd_eq(u8x32::new(pattern)).to_bitmask() & bits == 0
        {
            glanced = if STRINGS { string_len(value) } else { number_len(value) };
        }
        let start = *cursor + gap.len();
        *cursor = match glanced {
            Some(len) => start + len,
            None => end_of_value(gap, text, *cursor),
        };
        *cell = Cell::of(start..*cursor);
    }
}

#[cold]
fn end_of_value(gap: &[u8], text: &[u8], at: usize) -> usize {
    let len = text.get(at..).and_then(|rest| value_len(rest.strip_prefix(gap)?));
    len.map_or(ODD, |len| at + gap.len() + len)
}
