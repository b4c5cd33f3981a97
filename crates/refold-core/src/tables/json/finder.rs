//! Finds the cells of the wanted keys in a block of JSON, and passes over the others.
//!
//! Most records have the template of an earlier one. The library reads the rest, key by key.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use jiter::{Jiter, Peek};

use super::records::{Framing, Progress, each_record};
use super::template::{Member, REACH, Template};
use super::{Walked, malformed, reader};
use crate::tables::blocks::Block;
use crate::tables::frame::{KeyTally, Remarks};
use crate::tables::lines_of;
use crate::tables::parse::{WHOLE, name_in};
use crate::tables::problem::{Fault, Problem, Sighting};
use crate::tables::rows::RowNotes;
use crate::tables::segments::{Cell, Encoder};
use crate::tables::survey::Event;

pub struct Finder {
    framing: Framing,
    progress: Progress,
    /// The places among the columns of the wanted keys, and of the whole record.
    wanted: HashMap<String, usize>,
    whole: Option<usize>,
    cells: Vec<Vec<Cell>>,
}

/// The walk through one block.
struct Walk<'a, 'f> {
    block: &'f Block<'a>,
    wanted: &'f HashMap<String, usize>,
    whole: Option<usize>,
    /// Whether a malformed line is a record of NULLs.
    may_ignore: bool,
    /// By column. Those beyond the `rows` so far are of records that are being tried.
    cells: &'f mut [Vec<Cell>],
    rows: usize,
    /// The lines that are not blank. One may have several records.
    filled: usize,
    remarks: &'f mut Remarks<'a>,
    /// Each key's place in the remarks, and for each of those its column and its last row.
    places: HashMap<Cow<'a, str>, usize>,
    known: Vec<(Option<usize>, usize)>,
    /// The one that is tried, with the records that have had it, and that of the last odd record.
    template: Template<'a>,
    matches: u64,
    latest: Template<'a>,
    /// If rows are noted: the numbers of the shapes by their keys' places, and those of the two templates.
    shapes: HashMap<Vec<usize>, i64>,
    template_shape: i64,
    latest_shape: i64,
}

impl Finder {
    pub fn new(framing: Framing, keys: &[String]) -> Self {
        let names = keys.iter().zip(0..).filter_map(|(key, at)| Some((name_in(key)?.into(), at)));
        let (wanted, whole) = (names.collect(), keys.iter().position(|key| key == WHOLE));
        let (progress, cells) = (Progress::default(), vec![Vec::new(); keys.len()]);
        Self { framing, progress, wanted, whole, cells }
    }

    /// Gives the number of records.
    pub(in crate::tables) fn parse<'a>(
        &mut self,
        block: &Block<'a>,
        remarks: &mut Remarks<'a>,
        encoder: &mut Encoder,
        segments: &mut [Vec<u8>],
    ) -> usize {
        let Self { framing, progress, wanted, whole, cells } = self;
        let mut walk = Walk {
            block,
            wanted,
            whole: *whole,
            may_ignore: framing.is_lenient && framing.has_lines(),
            cells,
            rows: 0,
            filled: 0,
            remarks,
            places: HashMap::default(),
            known: Vec::new(),
            template: Template::default(),
            matches: 0,
            latest: Template::default(),
            shapes: HashMap::default(),
            template_shape: 0,
            latest_shape: 0,
        };
        let found = match framing.has_lines() {
            true => walk.lines(),
            false => each_record(block, *framing, progress, |start| walk.record(start)),
        };
        walk.count_matches();
        let Walk { rows, filled, .. } = walk;
        remarks.problem = remarks.problem.take().or(found.err());
        (encoder.has_quotes, encoder.has_row_a_line) =
            (true, framing.has_lines() && rows == filled && rows == block.count_lines());
        if let Some(RowNotes { spans, lags, odd, .. }) = &mut remarks.rows {
            let lag =
                |(span, row): (&Range<usize>, i64)| block.position(span.start).line as i64 - row;
            lags.extend(
                spans.iter().zip(0..).take(if encoder.has_row_a_line { 1 } else { rows }).map(lag),
            );
            // A record may have failed after it was noted.
            odd.retain(|&row| (row as usize) < rows);
        }
        for (cells, segment) in cells.iter().zip(segments) {
            encoder.encode(block, &cells[..rows], segment);
        }
        rows
    }

    /// After a file's last block.
    pub(in crate::tables) fn finish(&self, block: &Block, remarks: &mut Remarks) {
        if !matches!(self.progress, Progress::Nothing | Progress::Closing) {
            let record = Sighting::new(block.position(block.bytes.len()), b"");
            let fault = Fault::Json("the array is not closed".into());
            remarks.problem.get_or_insert(Problem { fault, record });
        }
    }
}

impl<'a> Walk<'a, '_> {
    fn lines(&mut self) -> Result<(), Problem> {
        let (text, mut count) = (self.block.bytes, 0);
        let mut lines = Vec::with_capacity(self.cells.first().map_or(0, Vec::len));
        for (at, line) in lines_of(text) {
            let (rest, value) = (line.trim_ascii_start(), line.trim_ascii());
            let start = at + line.len() - rest.len();
            if !value.is_empty() {
                lines.push(start..start + value.len());
            }
            count += 1;
        }
        if text.ends_with(b"\n") {
            _ = self.block.line_ends.set(count);
        }
        self.filled = lines.len();
        let (mut rest, mut reach) = (&lines[..], 1);
        while !rest.is_empty() {
            let taken = self.some_lines(&rest[..reach.min(rest.len())])?;
            (rest, reach) = (&rest[taken..], REACH.min(8 * taken));
        }
        Ok(())
    }

    /// Reads them for as long as the template serves, and gives how many that was.
    fn some_lines(&mut self, lines: &[Range<usize>]) -> Result<usize, Problem> {
        let (text, first_row) = (self.block.bytes, self.rows);
        let ends = &mut [0; REACH][..lines.len()];
        ends.iter_mut().zip(lines).for_each(|(end, line)| *end = line.start);
        self.try_template(ends);
        for (at, line) in lines.iter().enumerate() {
            if ends[at] == line.end
                && !(self.may_ignore && check_texts(&text[line.clone()]).is_err())
            {
                self.matches += 1;
                self.add_row(line.clone(), self.template_shape);
                continue;
            }
            self.odd_line(line.clone())?;
            let is_alone = lines.get(at + 1).is_some_and(|next| ends[at + 1] == next.end);
            if !is_alone || self.rows != first_row + at + 1 {
                self.take_latest();
                return Ok(at + 1);
            }
        }
        Ok(lines.len())
    }

    /// It may hold several records.
    fn odd_line(&mut self, Range { mut start, end }: Range<usize>) -> Result<(), Problem> {
        let block = self.block;
        while start < end {
            let known = self.known.len();
            let checked =
                if self.may_ignore { check_texts(&block.bytes[start..end]) } else { Ok(()) };
            let stop = match checked.and_then(|()| self.by_keys(start, end)) {
                Ok(stop) => stop,
                Err(_) if self.may_ignore => {
                    self.forget_keys(known);
                    self.remarks.note(Event::Ignored, || block.sighting(start));
                    self.blank_rows(&[start]);
                    let shape = self.odd_shape(b"");
                    self.note_row(start..end, shape);
                    end
                }
                Err((offset, fault)) => return Err(block.problem(end.min(start + offset), fault)),
            };
            start = end - block.bytes[stop..end].trim_ascii_start().len();
        }
        Ok(())
    }

    /// Those from this place on, which a malformed record has brought. They have no say in the
    /// order of the columns.
    fn forget_keys(&mut self, from: usize) {
        self.latest.clear();
        self.known.truncate(from);
        self.remarks.keys.drain(from..).for_each(|key| _ = self.places.remove(&key.text));
    }

    /// Gives where the record that starts at `start` ends.
    fn record(&mut self, start: usize) -> Walked<usize> {
        let (mut end, limit) = ([start], self.block.bytes.len());
        self.try_template(&mut end);
        if end[0] > limit {
            return self.by_keys(start, limit).inspect(|_| self.take_latest());
        }
        self.matches += 1;
        self.add_row(start..end[0], self.template_shape);
        Ok(end[0])
    }

    /// Moves each cursor from a record's start to its end, if it has the template.
    fn try_template(&mut self, cursors: &mut [usize]) {
        self.blank_rows(cursors);
        let rows = self.rows..self.rows + cursors.len();
        self.template.follow(self.block.bytes, cursors, self.cells, rows);
    }

    /// Makes the next rows those of records at these `starts` that have no value.
    fn blank_rows(&mut self, starts: &[usize]) {
        let rows = self.rows..self.rows + starts.len();
        for cells in &mut *self.cells {
            cells.resize(cells.len().max(rows.end), Cell::absent(0));
            cells[rows.clone()].iter_mut().zip(starts).for_each(|(c, &at)| *c = Cell::absent(at));
        }
    }

    #[inline]
    fn add_row(&mut self, record: Range<usize>, shape: i64) {
        if let Some(column) = self.whole {
            self.cells[column][self.rows] = Cell::of(record.clone());
        }
        self.note_row(record, shape);
    }

    #[inline]
    fn note_row(&mut self, record: Range<usize>, shape: i64) {
        if let Some(notes) = &mut self.remarks.rows {
            notes.spans.push(record);
            notes.shape_of.push(shape);
        }
        self.rows += 1;
    }

    /// The number of the shape of a record that is no object.
    fn odd_shape(&mut self, shape: &[u8]) -> i64 {
        self.remarks.note_odd(self.rows);
        let Some(RowNotes { shapes, .. }) = &mut self.remarks.rows else { return 0 };
        let known = shapes.iter().position(|own| own == shape);
        shapes.extend(known.is_none().then(|| shape.to_vec()));
        known.unwrap_or(shapes.len() - 1) as i64
    }

    /// The number of the shape of the last object that was read key by key.
    fn shape_of_latest(&mut self) -> i64 {
        let Remarks { rows: Some(notes), keys, .. } = self.remarks else { return 0 };
        let places = self.latest.members.iter().map(|member| member.key).collect();
        *self.shapes.entry(places).or_insert_with_key(|places| {
            let names: Vec<_> = places.iter().map(|&place| &keys[place].text).collect();
            notes.shapes.push(serde_json::to_vec(&names).expect("texts are JSON"));
            notes.shapes.len() as i64 - 1
        })
    }

    /// Gives where the record that starts at `start` ends, which is at `limit` at the latest.
    #[inline(never)]
    fn by_keys(&mut self, start: usize, limit: usize) -> Walked<usize> {
        self.blank_rows(&[start]);
        self.latest.clear();
        let text = &self.block.bytes[start..limit];
        let mut record = reader(text);
        self.latest_shape = match record.peek().map_err(malformed)? {
            Peek::Object => {
                self.object(&mut record, text, start)?;
                self.shape_of_latest()
            }
            peek => {
                record.known_skip(peek).map_err(malformed)?;
                let first = || Sighting::new(self.block.position(start), super::first_line(text));
                match peek {
                    Peek::Null => self.remarks.nulls += 1,
                    _ => self.remarks.others.add(1, first),
                }
                self.odd_shape(if peek == Peek::Null { b"null" } else { b"0" })
            }
        };
        self.add_row(start..start + record.current_index(), self.latest_shape);
        Ok(start + record.current_index())
    }

    fn object(&mut self, record: &mut Jiter, text: &'a [u8], start: usize) -> Walked {
        let (mut last, mut is_regular) = (0, true);
        let mut next = record.known_object().map_err(malformed)?;
        while let Some(name) = next {
            let key = self.place_of(name, start + last);
            let peek = record.peek().map_err(malformed)?;
            let (from, (column, row)) = (record.current_index(), &mut self.known[key]);
            record.known_skip(peek).map_err(malformed)?;
            if std::mem::replace(row, self.rows) == self.rows {
                is_regular = false;
                self.remarks.note_odd(self.rows);
                self.remarks.keys[key]
                    .repetition
                    .get_or_insert_with(|| self.block.sighting(start + from).into());
            } else {
                let cell = Cell::of(start + from..start + record.current_index());
                column.inspect(|&column| self.cells[column][self.rows] = cell);
                let (gap, was_string) = (&text[last..from], peek == Peek::String);
                self.latest.members.push(Member { gap, was_string, key, column: *column });
            }
            last = record.current_index();
            next = record.next_key().map_err(malformed)?;
        }
        self.latest.closing = is_regular.then(|| &text[last..record.current_index()]);
        self.remarks.count_objects(self.latest.members.iter().map(|member| member.key), 1);
        Ok(())
    }

    fn place_of(&mut self, name: &str, offset: usize) -> usize {
        let guess = self.latest.members.last().map_or(0, |member| member.key + 1);
        if self.remarks.keys.get(guess).is_some_and(|key| key.text == name) {
            return guess;
        }
        self.places.get(name).copied().unwrap_or_else(|| {
            let text =
                within(self.block.bytes, name).map_or_else(|| name.to_owned().into(), Cow::from);
            self.places.insert(text.clone(), self.known.len());
            self.known.push((self.wanted.get(name).copied(), usize::MAX));
            let line = self.block.position(offset).line;
            self.remarks.keys.push(KeyTally { text, count: 0, line, repetition: None });
            self.known.len() - 1
        })
    }

    /// Makes the last odd record's template the one that is tried.
    fn take_latest(&mut self) {
        self.count_matches();
        std::mem::swap(&mut self.template, &mut self.latest);
        std::mem::swap(&mut self.template_shape, &mut self.latest_shape);
    }

    fn count_matches(&mut self) {
        let keys = self.template.members.iter().map(|member| member.key);
        self.remarks.count_objects(keys, std::mem::take(&mut self.matches));
    }
}

/// The same `name`, if it lies in `text`. The library keeps one with escapes in its own buffer.
fn within<'a>(text: &'a [u8], name: &str) -> Option<&'a str> {
    let start = name.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
    str::from_utf8(text.get(start..start + name.len())?).ok()
}

/// Passing over a string does not decode it.
fn check_texts(line: &[u8]) -> Walked {
    if !line.is_ascii() || memchr::memchr(b'\\', line).is_some() {
        reader(line).next_value().map_err(malformed)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Shape;
    use super::*;

    #[test]
    fn a_key_first_appears_in_a_record_that_is_not_ignored() {
        let block = Block::new(b"{\"b\":1,\"c\":}\n{\"a\":1}\n{\"b\":2}\n", Default::default());
        let (framing, mut remarks) =
            (Framing { shape: Shape::Lines, is_lenient: true }, Remarks::default());

        Finder::new(framing, &[]).parse(&block, &mut remarks, &mut Encoder::default(), &mut []);

        let keys: Vec<_> = remarks.keys.iter().map(|key| (&*key.text, key.line)).collect();
        assert_eq!(keys, [("a", 1), ("b", 2)]);
    }
}
