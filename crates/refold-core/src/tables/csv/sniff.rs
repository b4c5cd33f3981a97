//! Finds a CSV file's dialect and header in its top. The survey then holds them against every record.
//!
//! Only `"` quotes, and nothing is a comment, unless the user says so: a wrong guess at either
//! loses rows in silence, where a wrong delimiter shows.

use serde::{Deserialize, Serialize};

use super::header::{Cell, Role, Row, role};
use super::{Dialect, Quoting, titles};
use crate::tables::blocks::Block;
use crate::tables::infer::distinct_names;
use crate::tables::problem::{Fault, Position, Problem};
use crate::tables::values::{Class, class_of};
use crate::tables::{count_lines, lines_of};

/// Each with what speaks for it beforehand. Text is full of commas, and seldom of the others.
const DELIMITERS: [(&str, f64); 4] = [("\t", 0.15), (";", 0.1), (",", 0.05), ("|", 0.0)];
/// Of those that are no comments.
const MOST_ROWS: usize = 128;

/// What the user has said of the dialect. An empty mark is none.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Options {
    delimiter: Option<String>,
    quote: Option<String>,
    escape: Option<String>,
    comment: Option<String>,
    pub skip: Option<u64>,
    header: Option<bool>,
    /// The number of columns.
    width: Option<usize>,
    /// A header's cell with one of these texts names nothing.
    nulls: Vec<String>,
    pads: bool,
    ignores: bool,
    is_lenient: bool,
}

impl Options {
    /// The quote and the escape, which are the usual ones unless they are given.
    fn quote_and_escape(&self) -> (Option<u8>, Option<u8>) {
        let quote = mark(&self.quote, Some(b'"'));
        (quote, mark(&self.escape, quote))
    }

    /// The offsets of the CRs and LFs outside quotes, as far as that shows without the delimiter: a
    /// quote after a letter or a digit opens nothing, as in `5'11"`.
    pub fn unquoted_breaks<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        let ((quote, escape), mut is_quoted, mut is_escaped) =
            (self.quote_and_escape(), false, false);
        let delimiter = self.delimiter.as_ref().and_then(|one| one.bytes().last());
        let parts = move |&byte: &u8| !byte.is_ascii_alphanumeric() || Some(byte) == delimiter;
        (0..text.len()).filter(move |&at| {
            match Some(text[at]) {
                _ if std::mem::take(&mut is_escaped) => {}
                byte if byte == quote => {
                    is_quoted = !is_quoted && text[..at].last().is_none_or(parts)
                }
                byte => is_escaped = is_quoted && byte == escape,
            }
            !is_quoted && matches!(text[at], b'\r' | b'\n')
        })
    }

    /// The offsets of the lines that count for `skip`, as comments do not.
    fn counted_lines<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        let comment = self.comment.as_ref().and_then(|mark| mark.bytes().next());
        let counts = move |line: &[u8]| comment.is_none() || line.first().copied() != comment;
        lines_of(text).filter(move |(_, line)| counts(line)).map(|(start, _)| start)
    }
}

fn mark(given: &Option<String>, usual: Option<u8>) -> Option<u8> {
    given.as_ref().map_or(usual, |one| one.bytes().next())
}

/// What the top shows beside the dialect.
#[derive(Debug, Default, Serialize)]
pub struct Top {
    /// The lines above the table.
    skip: usize,
    /// The first of them that is neither blank, nor `sep=`, nor skipped by the user.
    title: Option<String>,
    /// The first row's texts, and its span after any byte order mark.
    cells: Vec<String>,
    span: (usize, usize),
    /// A line end stands within quotes.
    is_multiline: bool,
}

pub struct Found {
    pub dialect: Dialect,
    pub lead: u64,
    pub top: Top,
    pub problem: Option<Problem>,
}

/// `None` if the first row goes on beyond `text`, which is whole lines.
pub fn sniff(text: &[u8], is_all: bool, options: &Options) -> Option<Found> {
    let (start, stated) = after_skipped(text, options);
    let of = |delimiter: &str| Candidate::of(text, start, delimiter, is_all, options);
    let chosen = match options.delimiter.as_deref().or(stated) {
        Some(delimiter) => of(delimiter),
        None => {
            let present =
                DELIMITERS.iter().filter(|(one, _)| text[start..].contains(&one.as_bytes()[0]));
            let scored = present.filter_map(|(delimiter, prior)| {
                let candidate = of(delimiter);
                Some((candidate.score(options)? + prior, candidate))
            });
            scored.max_by(|a, b| a.0.total_cmp(&b.0)).map_or_else(|| of(""), |(_, best)| best)
        }
    };
    (is_all || !chosen.rows.is_empty()).then(|| chosen.found(text, start, options))
}

/// The offset after the lines that the user skips or that say `sep=;`, and what those say.
fn after_skipped<'a>(text: &'a [u8], options: &Options) -> (usize, Option<&'a str>) {
    let first = lines_of(text).next().unwrap_or_default().1;
    let bare = first.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(first);
    let stated = match bare.split_at_checked(4) {
        Some((word, [mark, rest @ ..]))
            if word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|b| b == mark) =>
        {
            str::from_utf8(&bare[4..5]).ok()
        }
        _ => None,
    };
    let skip = options.skip.unwrap_or(stated.is_some().into());
    (options.counted_lines(text).nth(skip as usize).unwrap_or(text.len()), stated)
}

/// The top as one delimiter parts it.
struct Candidate {
    quoting: Quoting,
    /// Those that are not blank.
    rows: Vec<Row>,
    /// The index of the table's first row.
    first: usize,
}

impl Candidate {
    fn of(text: &[u8], start: usize, delimiter: &str, is_all: bool, options: &Options) -> Self {
        let ((quote, escape), comment) = (options.quote_and_escape(), mark(&options.comment, None));
        let is_lenient = options.is_lenient;
        let mut quoting =
            Quoting { delimiter: delimiter.into(), quote, escape, comment, is_lenient };
        let mut rows = rows_of(text, start, &quoting, is_all);
        let faults = |rows: &[Row]| rows.iter().filter(|row| row.is_broken).count();
        if options.escape.is_none() && faults(&rows) > 0 {
            let other = Quoting { escape: Some(b'\\'), ..quoting.clone() };
            let others = rows_of(text, start, &other, is_all);
            if faults(&others) == 0 && others.len() >= rows.len() {
                (quoting, rows) = (other, others);
            }
        }
        let is_fixed = options.skip.is_some() || options.pads;
        let first = if is_fixed { 0 } else { titles::start(&rows, options.header, text) };
        Self { quoting, rows, first }
    }

    /// How well it explains the top, unless it leaves one column.
    fn score(&self, options: &Options) -> Option<f64> {
        let (first, below) = self.rows[self.first..].split_first()?;
        let role = role(first, below);
        // Without a header, the first row may be the faulty one.
        let model = if role == Role::Data || options.pads {
            usual(&self.rows[self.first..])
        } else {
            first
        };
        let share = titles::share(model, below).unwrap_or(0.5);
        let is_parted = below.iter().filter(|row| row.width() > 1).count();
        let is_table = share >= 0.5 || self.quoting.delimiter == "," || 2 * is_parted > below.len();
        let has_width =
            options.width.is_none_or(|width| (model.extent()..=model.width()).contains(&width));
        (first.width() > 1 && is_table && options.width != Some(1)).then_some(())?;

        let cells =
            || below.iter().flat_map(|row| &row.cells).filter(|cell| cell.class != Class::Blank);
        let typed =
            cells().filter(|cell| cell.is_typed()).count() as f64 / cells().count().max(1) as f64;
        let signs = [
            (role == Role::Header, 0.5),
            (!first.is_broken, 1.0),
            (has_width, 4.0),
            (self.first == 0, 0.02),
        ];
        let width = 0.03 * (first.width() as f64).log2();
        Some(
            2.0 * share
                + typed
                + width
                + signs.iter().filter(|sign| sign.0).map(|sign| sign.1).sum::<f64>(),
        )
    }

    fn found(self, text: &[u8], start: usize, options: &Options) -> Found {
        let Options { pads, ignores, .. } = *options;
        let mut dialect = Dialect { quoting: self.quoting, pads, ignores, ..Dialect::default() };
        let (above, rows) = self.rows.split_at(self.first);
        let Some((first, below)) = rows.split_first() else {
            return Found { dialect, lead: 0, top: Top::default(), problem: None };
        };
        let role = role(first, below);
        let has_header = options.header.unwrap_or(role != Role::Data);
        let body = if has_header { below } else { rows };
        let row = if body.is_empty() { first } else { usual(body) };
        let width = options.width.unwrap_or(match has_header {
            _ if pads => rows.iter().map(Row::width).max().unwrap_or(1),
            // A delimiter after the last name makes a column only if the rows have one there too.
            true if row.width() >= first.extent() => first.width().min(row.width()),
            true => first.width(),
            false => row.width(),
        });
        // A few rows with an empty field too many have a stray delimiter.
        let with_surplus =
            body.iter().filter(|one| one.width() == row.width() && one.extent() <= width);
        if row.width() > width
            && 10 * with_surplus.count() >= 9 * body.len().saturating_sub(1).max(1)
        {
            dialect.trailing = row.width() - width;
        }
        let is_spaced = |row: &Row| {
            row.cells[1..].iter().all(|cell| cell.is_spaced || cell.class == Class::Blank)
        };
        dialect.is_spaced = options.delimiter.is_none()
            && first.extent() > 1
            && is_spaced(first)
            && 2 * rows.iter().filter(|row| is_spaced(row)).count() > rows.len();

        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let cells: Vec<_> = first.cells.iter().map(|cell| lossy(&cell.text)).collect();
        dialect.names = names(if has_header { &cells } else { &[] }, width, &options.nulls);
        dialect.header = has_header.then(|| lossy(&text[first.span.clone()]));
        // With one column and no header, a blank line at the top is a NULL like any other.
        let top_row = if width == 1 && !has_header { start } else { first.span.start };
        let skip = options.counted_lines(&text[..top_row]).count();
        let lead = count_lines(&text[..if has_header { first.span.end } else { top_row }]);
        let lead = lead + u64::from(has_header);
        let fault = match role {
            _ if has_header && first.is_broken && first.next == text.len() => {
                Some(Fault::OpenQuote)
            }
            _ if has_header && first.is_broken => Some(Fault::TextAfterQuote),
            Role::Unclear if options.header.is_none() => Some(Fault::Header),
            _ => None,
        };
        let block = Block::new(text, Position { file: 1, line: 0 });
        let later = titles::later_header(rows).filter(|_| options.skip.is_none()).map(|at| {
            let start = rows[at].span.start;
            block.problem(start, Fault::LaterHeader(options.counted_lines(&text[..start]).count()))
        });
        let top = Top {
            skip,
            title: above.first().map(|row| block.sighting(row.span.start).text),
            cells,
            span: (first.span.start, first.next),
            is_multiline: rows.iter().any(|row| text[row.span.clone()].contains(&b'\n')),
        };
        Found {
            dialect,
            lead,
            top,
            problem: later.or(fault.map(|fault| block.problem(first.span.start, fault))),
        }
    }
}

/// The first of the rows that have the most common width.
fn usual(rows: &[Row]) -> &Row {
    let count = |row: &&Row| rows.iter().filter(|other| other.width() == row.width()).count();
    rows.iter().take(MOST_ROWS).rev().max_by_key(count).unwrap_or(&rows[0])
}

fn rows_of(text: &[u8], mut at: usize, quoting: &Quoting, is_all: bool) -> Vec<Row> {
    let (mut rows, mut spare, mut counted) = (Vec::<Row>::new(), Vec::new(), 0);
    while at < text.len() && counted < MOST_ROWS {
        let (mut cells, mut end) = (Vec::new(), at);
        let extent = quoting.split(text, at, |span| {
            end = span.end;
            let is_spaced = text[span.clone()].starts_with(b" ");
            let (cell, _) = quoting.text(&text[span], &mut spare);
            cells.push(Cell { text: cell.to_vec(), class: class_of(cell), is_spaced });
        });
        let is_broken = extent.is_broken || extent.is_open;
        let row = Row { span: at..end, next: extent.next, cells, is_broken, stands_apart: false };
        if extent.is_open && !is_all {
            break;
        } else if row.extent() > 0 || is_broken {
            counted += usize::from(!row.is_comment() || rows.len() > 16 * MOST_ROWS);
            rows.push(row);
        } else if let Some(last) = rows.last_mut().filter(|_| !extent.has_comment) {
            last.stands_apart = true;
        }
        at = extent.next;
    }
    rows
}

/// As DuckDB names columns.
fn names(cells: &[String], width: usize, nulls: &[String]) -> Vec<String> {
    let digits = width.saturating_sub(1).to_string().len();
    let name = |index: usize| match cells.get(index).map(|cell| cell.trim()) {
        Some(name) if !name.is_empty() && !nulls.iter().any(|null| null == name) => name.to_owned(),
        _ => format!("column{index:0digits$}"),
    };
    distinct_names((0..width).map(name))
}
