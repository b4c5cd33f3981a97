//! Finds the cells of the wanted columns in a block of CSV.

use foldhash::HashMap;

use super::Dialect;
use super::records::Records;
use crate::tables::blocks::Block;
use crate::tables::frame::Remarks;
use crate::tables::parse::name_in;
use crate::tables::problem::Fault;
use crate::tables::segments::{Cell, Encoder};
use crate::tables::survey::Event;

pub struct Finder {
    dialect: Dialect,
    /// Each wanted column's place in a record. One that the file lacks is absent from all.
    columns: Vec<Option<usize>>,
    records: Records,
    cells: Vec<Cell>,
}

impl Finder {
    pub fn new(dialect: &Dialect, keys: &[String]) -> Self {
        let places: HashMap<_, _> =
            dialect.names.iter().map(|n| n.to_lowercase()).zip(0..).collect();
        let columns = keys.iter().map(|key| places.get(name_in(key)?).copied()).collect();
        Self { dialect: dialect.clone(), columns, records: Records::default(), cells: Vec::new() }
    }

    /// Gives the number of records.
    pub(in crate::tables) fn parse(
        &mut self,
        block: &Block,
        remarks: &mut Remarks,
        encoder: &mut Encoder,
        segments: &mut [Vec<u8>],
    ) -> usize {
        let Self { dialect, columns, records, cells } = self;
        let found = records.find(block, dialect);
        for &(event, start, count) in &records.left_out {
            remarks.note(event, || block.sighting(start));
            if event == Event::Ragged {
                remarks.widest = remarks.widest.max(count);
                remarks.problem.get_or_insert_with(|| block.problem(start, Fault::Fields(count)));
            }
        }
        remarks.problem = remarks.problem.take().or(found.err());
        let starts = records.starts.iter().map(|&start| start as usize);
        for (start, row) in
            starts.clone().zip(0..).filter(|one| is_totals(&block.bytes[one.0..], dialect))
        {
            remarks.note(Event::Totals, || block.sighting(start));
            remarks.note_odd(row);
        }
        if let Some(rows) = &mut remarks.rows {
            rows.spans.extend(records.spans(block.bytes.len()));
        }
        encoder.has_quotes = dialect.quoting.quote == Some(b'"');
        encoder.has_row_a_line = records.starts.len() == block.count_lines();
        for (column, segment) in columns.iter().zip(segments) {
            match *column {
                Some(column) => records.cells(column, dialect, block.bytes, cells),
                None => *cells = starts.clone().map(Cell::absent).collect(),
            }
            encoder.encode(block, cells, segment);
        }
        records.starts.len()
    }
}

/// Whether the first value of the record that `rest` starts with is a word such as `Total`.
#[inline]
fn is_totals(rest: &[u8], dialect: &Dialect) -> bool {
    let delimiter = dialect.quoting.delimiter.bytes().next();
    let Some(delimiter) = delimiter.filter(|_| !rest[0].is_ascii_digit()) else { return false };
    let start = rest.iter().position(|&byte| byte != delimiter && byte != b'"');
    let rest = &rest[start.unwrap_or(rest.len())..];
    let is_it = |word: &&str| {
        rest.split_at_checked(word.len()).is_some_and(|(first, after)| {
            first.eq_ignore_ascii_case(word.as_bytes())
                && after.first().is_some_and(|next| [delimiter, b'"', b':'].contains(next))
        })
    };
    rest.first().is_some_and(|first| b"tsg".contains(&first.to_ascii_lowercase()))
        && ["total", "totals", "grand total", "subtotal", "sum"].iter().any(is_it)
}
