//! Checks every record of CSV, and notes the classes of value in each column.

use multiversion::multiversion;

use super::Dialect;
use super::records::Records;
use crate::tables::blocks::{Block, Blocks};
use crate::tables::layout::Layout;
use crate::tables::problem::{Fault, Outcome, Position};
use crate::tables::survey::{Event, Survey, ValueOptions};
use crate::tables::values::{Class, Family, Profile, class_of, is_same};

pub fn survey(
    survey: &mut Survey,
    blocks: &mut Blocks,
    layout: &Layout,
    dialect: &Dialect,
    options: &ValueOptions,
) -> Outcome {
    for (column, name) in dialect.names.iter().enumerate() {
        survey.root.insert(name.to_lowercase(), (Position::default(), column));
    }
    let nulls: Vec<_> = dialect.names.iter().map(|name| options.nulls.of(name)).collect();
    let mut records = Records::default();
    while !blocks.is_done() {
        let block = blocks.next(layout)?;
        let found = records.find(&block, dialect);
        for &(event, start, count) in &records.left_out {
            survey.note(event, || block.sighting(start));
            if event == Event::Ragged {
                survey.widest = survey.widest.max(count);
                survey.problem.get_or_insert_with(|| block.problem(start, Fault::Fields(count)));
            }
        }
        found?;
        survey.records += records.starts.len() as u64;
        for start in records.starts.iter().map(|&start| start as usize) {
            if is_totals(&block.bytes[start..], dialect) {
                survey.note(Event::Totals, || block.sighting(start));
            }
        }
        let is_valid = str::from_utf8(block.bytes).is_ok();
        for (index, key) in survey.root.keys.iter_mut().enumerate() {
            let nulls = nulls[index].map_or(&[][..], Vec::as_slice);
            let column = Column {
                block: &block,
                records: &records,
                dialect,
                options,
                nulls,
                index,
                is_valid,
            };
            note_column(&column, &mut key.place.texts);
        }
    }
    Ok(())
}

/// Whether the first value of the record that `rest` starts with is a word such as `Total`.
#[inline]
fn is_totals(rest: &[u8], dialect: &Dialect) -> bool {
    let Some(&delimiter) = dialect.quoting.delimiter.as_bytes().first() else { return false };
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

/// One column of a block.
struct Column<'a> {
    block: &'a Block<'a>,
    records: &'a Records,
    dialect: &'a Dialect,
    options: &'a ValueOptions,
    nulls: &'a [String],
    index: usize,
    /// Whether all the block is UTF-8.
    is_valid: bool,
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn note_column(column: &Column, profile: &mut Profile) {
    let Column { block, dialect, options, nulls, .. } = *column;
    let has_digits = |null: &String| null.bytes().any(|byte| byte.is_ascii_digit());
    let trusts_plain = options.notation.is_none() && !nulls.iter().any(has_digits);
    let (mut spare, mut plain) = (Vec::new(), Vec::new());
    for span in column.records.spans(column.index, dialect, block.bytes).flatten() {
        if trusts_plain && profile.note_plain(&block.bytes[span.start..], span.len()) {
            continue;
        }
        let at = || block.position(span.start);
        let (text, is_quoted) = dialect.quoting.text(&block.bytes[span.clone()], &mut spare);
        let may_be_null = !(is_quoted && options.quotes_hide_nulls);
        if may_be_null && nulls.iter().any(|null| is_same(null.as_bytes(), text)) {
        } else if !column.is_valid && str::from_utf8(text).is_err() {
            profile.note_class(Class::Invalid, text, at);
        } else if let Some(notation) = &options.notation {
            notation.normalise(text, &mut plain);
            // A date keeps its points.
            let is_date = class_of(text).family() == Family::Date;
            let is_plain = !is_date
                && (class_of(&plain).family() == Family::Number
                    || class_of(text).family() == Family::Number);
            profile.note(if is_plain { &plain } else { text }, text, at);
        } else {
            profile.note(text, text, at);
        }
    }
}
