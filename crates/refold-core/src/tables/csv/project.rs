//! Copies only the columns that a query uses, where DuckDB has to parse them.

use std::io::Write;

use super::fields::Fields;
use super::{Layout, Values};
use crate::Result;
use crate::tables::{Piece, Problem};

/// Writes the fields of `columns` for each record, as they stand, with a line feed. Where a column
/// is `None`, or a record has only padding for it, NULL is written.
pub fn project(
    piece: &Piece,
    layout: &Layout,
    columns: &[Option<usize>],
    values: &Values,
    out: &mut impl Write,
) -> Result<Option<Problem>> {
    let null = values.nulls.first().map_or(&[][..], Vec::as_slice);
    // Neighbouring columns are copied in one step.
    let adjacent = |a: &Option<usize>, b: &Option<usize>| {
        !layout.pad && a.is_some_and(|column| Some(column + 1) == *b)
    };
    let runs: Vec<_> =
        columns.chunk_by(adjacent).map(|run| run[0].zip(run[run.len() - 1])).collect();
    let (mut fields, mut lines) = (Fields::default(), Vec::new());
    let outcome = piece.blocks(layout.preamble, |block, _| {
        if let Some(fault) = fields.find(block, layout, values) {
            return Ok(Some(fault));
        }
        lines.clear();
        for record in fields.records() {
            for (index, run) in runs.iter().enumerate() {
                let span = run.and_then(|(first, last)| record.span(first, last));
                lines.extend_from_slice(span.map_or(null, |span| &block[span]));
                lines.push(if index + 1 < runs.len() { layout.delimiter } else { b'\n' });
            }
        }
        out.write_all(&lines)?;
        Ok(None)
    })?;
    Ok(outcome.err())
}
