//! Checks every record of a piece, and notes the forms in each column.

use multiversion::multiversion;

use super::Layout;
use super::fields::{Fields, Record, unquote};
use super::values::Values;
use crate::Result;
use crate::tables::forms::Forms;
use crate::tables::{Fault, Piece, Problem, count_lines};

#[derive(Default)]
pub struct Survey {
    pub columns: Vec<Forms>,
    pub lines: u64,
    pub has_records: bool,
    /// A line end stands inside quotes.
    pub multiline: bool,
    /// Some field is in the layout's quotes.
    pub quoted: bool,
    /// Some field is in the other kind. Once there are double quotes, single ones are not sought.
    pub other_quotes: bool,
    /// Some record is nothing but delimiters.
    pub empty_rows: bool,
    pub problem: Option<Problem>,
}

pub fn survey(piece: &Piece, layout: &Layout, values: &Values) -> Result<Survey> {
    let mut survey = Survey::default();
    survey.columns.resize_with(layout.width, Forms::default);
    let mut fields = Fields::default();
    let outcome = piece.blocks(layout.preamble, |block, lines| {
        if let Err(error) = str::from_utf8(block) {
            return Ok(Some((error.valid_up_to(), Fault::Encoding)));
        }
        let fault = fields.find(block, layout, values);
        survey.multiline |= fields.multiline;
        survey.quoted |= fields.quoted;
        survey.has_records |= fields.records().next().is_some();
        let last = layout.width - 1;
        let is_empty = |record: Record| record.span(0, last).is_some_and(|all| all.len() == last);
        survey.empty_rows |= last > 0 && fields.records().any(is_empty);
        if !survey.other_quotes && (!survey.quoted || layout.quote != Some(b'"')) {
            survey.other_quotes = has_other_quotes(block, layout);
        }
        for (column, forms) in survey.columns.iter_mut().enumerate().filter(|_| fault.is_none()) {
            note_column(block, lines, &fields, column, layout.quote, values, forms);
        }
        Ok(fault)
    })?;
    match outcome {
        Ok(lines) => survey.lines = lines,
        Err(problem) => survey.problem = Some(problem),
    }
    Ok(survey)
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn note_column(
    block: &[u8],
    lines: u64,
    fields: &Fields,
    column: usize,
    quote: Option<u8>,
    values: &Values,
    forms: &mut Forms,
) {
    if forms.is_settled() {
        return;
    }
    for record in fields.records() {
        let Some(mut span) = record.span(column, column) else { continue };
        if forms.knows(&block[span.start..], span.len(), values.point) {
            continue;
        }
        let inner = unquote(&block[span.clone()], quote);
        if let Some(inner) = &inner {
            span = span.start + inner.start..span.start + inner.end;
        }
        if !values.is_null(&block[span.clone()], inner.is_some()) {
            let line = || lines + count_lines(&block[..span.start]);
            forms.note(&block[span.start..], span.len(), values.point, line);
            if forms.is_settled() {
                return;
            }
        }
    }
}

/// Whether a field starts with the other kind of quote, and the next such quote ends a field.
fn has_other_quotes(block: &[u8], layout: &Layout) -> bool {
    let other = if layout.quote == Some(b'\'') { b'"' } else { b'\'' };
    let is_edge = |byte: &u8| [layout.delimiter, b'\n', b'\r'].contains(byte);
    memchr::memchr_iter(other, block).any(|at| {
        let rest = &block[at + 1..];
        block[..at].last().is_none_or(is_edge)
            && memchr::memchr(other, rest).is_some_and(|end| rest.get(end + 1).is_none_or(is_edge))
    })
}
