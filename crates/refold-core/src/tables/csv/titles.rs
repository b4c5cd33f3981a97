//! Finds the row with which a table starts, below any titles, comments and notes.
//!
//! Rows are passed over only if they lack the table's shape, and are no table themselves.

use super::header::{Cell, Role, Row, role};
use crate::tables::values::{Class, class_of};

/// The share of the rows `below` that fit a table which starts with `first`.
pub(super) fn share(first: &Row, below: &[Row]) -> Option<f64> {
    let fitting = below.iter().filter(|row| row.fits(first)).count();
    (!below.is_empty()).then(|| fitting as f64 / below.len() as f64)
}

/// The index of the first row. `header` is whether the user has said that there is one.
pub(super) fn start(rows: &[Row], header: Option<bool>, text: &[u8]) -> usize {
    let candidates = (1..rows.len()).filter(|&at| {
        let (above, first) = (&rows[..at], &rows[at]);
        let is_among_comments = first.is_comment() && rows.get(at + 1).is_some_and(Row::is_comment);
        first.width() > 1
            && !is_among_comments
            && above.iter().rev().all(|row| is_above(row, first))
    });
    let mut untyped = None;
    // A few will do, since each has only rows of other shapes above it.
    for at in candidates.take(64).collect::<Vec<_>>().into_iter().rev() {
        let (above, first, below) = (&rows[..at], &rows[at], &rows[at + 1..]);
        let Some(share) = share(first, below).filter(|share| *share > 0.5) else { continue };
        match (role(first, below), header) {
            _ if holds_table(above) => {}
            (Role::Header, None | Some(true)) => return at,
            _ if share < 0.9 => {}
            (Role::Text, None | Some(true)) | (_, Some(true))
                if are_titles(above, &rows[at..], text, true) =>
            {
                untyped = Some(at);
            }
            (Role::Data, None) | (_, Some(false))
                if are_titles(above, &rows[at..], text, false) =>
            {
                untyped = Some(at);
            }
            _ => {}
        }
    }
    untyped.unwrap_or(0)
}

/// The index of a header that a blank line parts from a few rows, such as a statement's summary.
pub(super) fn later_header(rows: &[Row]) -> Option<usize> {
    let is_header = |&at: &usize| {
        let (first, below) = (&rows[at], &rows[at + 1..]);
        let is_repeated =
            first.cells.iter().map(|c| &c.text).eq(rows[0].cells.iter().map(|c| &c.text));
        rows[at - 1].stands_apart
            && first.extent() > 1
            && !(is_repeated || first.is_comment() || first.cells.iter().any(Cell::is_typed))
            && share(first, below).is_some_and(|share| share >= 0.9)
            && role(first, below) == Role::Header
    };
    (1..rows.len().min(20)).find(is_header)
}

/// Whether `row` lacks the shape of the table that starts with `first`.
fn is_above(row: &Row, first: &Row) -> bool {
    let is_padded = row.extent() < row.width() && row.extent() < first.extent();
    let is_set_off =
        (row.is_comment() || row.stands_apart) && !row.cells.iter().any(|cell| cell.is_typed());
    row.width() != first.width() || is_padded || is_set_off
}

/// Whether rows hold a header with values below it. A list of keys and values does not count.
fn holds_table(rows: &[Row]) -> bool {
    (0..rows.len()).any(|at| {
        let (first, rest) = (&rows[at], &rows[at + 1..]);
        let below = &rest[..rest.iter().take_while(|row| row.width() == first.width()).count()];
        let is_list = first.extent() <= 2
            && below.len() < 20
            && !below.iter().any(|row| row.cells[0].is_typed());
        !first.is_comment() && !is_list && !below.is_empty() && role(first, below) == Role::Header
    })
}

/// Whether the rows `above` are titles, where no types show that the `table` starts below them.
fn are_titles(above: &[Row], table: &[Row], text: &[u8], has_header: bool) -> bool {
    let first = &table[0];
    let plain = || {
        above
            .iter()
            .filter(|row| !(row.is_comment() && (has_header || row.width() != first.width())))
    };
    let is_narrow = |row: &Row| match has_header {
        true => row.width() < first.width() || row.extent() == 1,
        false => row.width() == 1 && !row.cells[0].is_typed(),
    };
    // One column may have a delimiter in every value: `Smith, Ann` or `1,5`.
    let is_sentence =
        |row: &Row| row.stands_apart || row.width() > 1 || row.cells[0].text.contains(&b' ');
    let is_numeral = |row: &Row| class_of(&text[row.span.clone()]) != Class::Text;
    let is_one_column = table.iter().any(|row| row.width() == 1)
        || table.iter().all(is_numeral)
        || (first.width() == 2 && (first.cells[1].is_spaced || !plain().all(is_sentence)));
    plain().all(is_narrow)
        && plain().count() <= table.len()
        && !(is_one_column && plain().count() > 0)
}
