//! Finds the cells of the wanted keys in a block of JSON, and passes over the others.
//!
//! Programs write each record as they wrote the last. So the text between the last record's values
//! is a *template*, and a record that has the same needs no look at its keys.

use foldhash::HashMap;
use jiter::Peek;
use multiversion::multiversion;
use wide::u8x32;

use super::records::{Framing, Progress, each_record};
use super::scalars::value_len;
use super::{Walked, malformed, reader};
use crate::tables::blocks::Block;
use crate::tables::frame::{KeyTally, Remarks};
use crate::tables::parse::{WHOLE, name_in};
use crate::tables::problem::{Fault, Problem, Sighting};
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

/// What precedes one value of a record.
struct Gap<'a> {
    text: &'a [u8],
    /// Its first bytes, and a bit for each of those.
    start: [u8; 32],
    bits: u32,
    /// Its key's place among the block's, and among the columns.
    key: usize,
    column: Option<usize>,
}

/// The walk through one block.
struct Walk<'a, 'f> {
    block: &'a Block<'a>,
    wanted: &'f HashMap<String, usize>,
    /// Those of the record at hand.
    row: Vec<Cell>,
    remarks: &'f mut Remarks,
    rows: usize,
    /// Each key's place in the remarks, and for each of those its column and its last row.
    places: HashMap<String, usize>,
    known: Vec<(Option<usize>, usize)>,
    template: Vec<Gap<'a>>,
    /// What follows the template's last value, if there is a template.
    closing: Option<&'a [u8]>,
    /// The records that have matched it.
    matches: u64,
}

impl Finder {
    pub fn new(framing: Framing, keys: &[String]) -> Self {
        let names = keys.iter().zip(0..).filter_map(|(key, at)| Some((name_in(key)?.into(), at)));
        let (wanted, whole) = (names.collect(), keys.iter().position(|key| key == WHOLE));
        let (progress, cells) = (Progress::default(), vec![Vec::new(); keys.len()]);
        Self { framing, progress, wanted, whole, cells }
    }

    /// Gives the number of records.
    pub(in crate::tables) fn parse(
        &mut self,
        block: &Block,
        remarks: &mut Remarks,
        encoder: &mut Encoder,
        segments: &mut [Vec<u8>],
    ) -> usize {
        let Self { framing, progress, wanted, whole, cells } = self;
        cells.iter_mut().for_each(Vec::clear);
        let (places, known, template) = Default::default();
        let (rows, closing, matches, row) = (0, None, 0, vec![Cell::absent(0); cells.len()]);
        let mut walk =
            Walk { block, wanted, row, remarks, rows, places, known, template, closing, matches };
        let found = each_record(block, *framing, progress, |start, end| {
            walk.row.fill(Cell::absent(start));
            let may_ignore = framing.is_lenient && framing.has_lines();
            let checked = if may_ignore { check_texts(&block.bytes[start..end]) } else { Ok(()) };
            let stop = match checked.and_then(|()| walk.record(start, end)) {
                Err(_) if may_ignore => {
                    walk.remarks.note(Event::Ignored, || block.sighting(start));
                    walk.row.fill(Cell::absent(start));
                    end
                }
                found => {
                    let stop = found?;
                    whole.inspect(|&column| walk.row[column] = Cell::of(start..stop));
                    stop
                }
            };
            cells.iter_mut().zip(&walk.row).for_each(|(cells, &cell)| cells.push(cell));
            walk.rows += 1;
            Ok(stop)
        });
        walk.drop_template();
        let rows = walk.rows;
        remarks.problem = remarks.problem.take().or(found.err());
        (encoder.has_quotes, encoder.has_row_a_line) =
            (true, framing.has_lines() && rows == block.count_lines());
        for (cells, segment) in cells.iter().zip(segments) {
            encoder.encode(block, cells, segment);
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
    /// Gives where the record that starts at `start` ends, which is at `end` at the latest.
    #[inline]
    fn record(&mut self, start: usize, end: usize) -> Walked<usize> {
        if let Some(stop) = self.by_template(start).filter(|&stop| stop <= end) {
            self.matches += 1;
            return Ok(stop);
        }
        self.drop_template();
        self.row.fill(Cell::absent(start));
        let stop = self.by_keys(start, end);
        if stop.is_err() {
            self.template.clear();
        }
        stop
    }

    #[inline]
    fn by_template(&mut self, start: usize) -> Option<usize> {
        let (text, closing) = (self.block.bytes, self.closing?);
        let at = follow(&self.template, text, start, &mut self.row)?;
        text[at..].iter().take(closing.len()).eq(closing).then_some(at + closing.len())
    }

    #[inline(never)]
    fn by_keys(&mut self, start: usize, end: usize) -> Walked<usize> {
        let (text, mut record) =
            (&self.block.bytes[start..end], reader(&self.block.bytes[start..end]));
        let peek = record.peek().map_err(malformed)?;
        if peek != Peek::Object {
            record.known_skip(peek).map_err(malformed)?;
            let first = || Sighting::new(self.block.position(start), super::first_line(text));
            match peek {
                Peek::Null => self.remarks.nulls += 1,
                _ => self.remarks.others.add(1, first),
            }
            return Ok(start + record.current_index());
        }
        let (mut next, mut last, mut is_regular) =
            (record.known_object().map_err(malformed)?, 0, true);
        while let Some(name) = next {
            let key = self.place_of(name, start + last);
            let peek = record.peek().map_err(malformed)?;
            let (from, (column, row)) = (record.current_index(), &mut self.known[key]);
            record.known_skip(peek).map_err(malformed)?;
            if std::mem::replace(row, self.rows) == self.rows {
                is_regular = false;
                self.remarks.keys[key].3.get_or_insert_with(|| self.block.sighting(start + from));
            } else {
                let cell = Cell::of(start + from..start + record.current_index());
                column.inspect(|&column| self.row[column] = cell);
                self.template.push(Gap::new(&text[last..from], key, *column));
            }
            last = record.current_index();
            next = record.next_key().map_err(malformed)?;
        }
        (self.closing, self.matches) = (is_regular.then(|| &text[last..record.current_index()]), 1);
        Ok(start + record.current_index())
    }

    fn place_of(&mut self, name: &str, offset: usize) -> usize {
        let guess = self.template.last().map_or(0, |gap| gap.key + 1);
        if self.remarks.keys.get(guess).is_some_and(|key| key.0 == name) {
            return guess;
        }
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.into(), self.known.len());
            self.known.push((self.wanted.get(name).copied(), usize::MAX));
            self.remarks.keys.push(KeyTally(
                name.into(),
                0,
                self.block.position(offset).line,
                None,
            ));
            self.known.len() - 1
        })
    }

    /// Counts the records that have had it.
    fn drop_template(&mut self) {
        let matches = std::mem::take(&mut self.matches);
        self.template.drain(..).for_each(|gap| self.remarks.keys[gap.key].1 += matches);
        (self.closing, self.remarks.objects) = (None, self.remarks.objects + matches);
    }
}

/// Passing over a string does not decode it.
fn check_texts(line: &[u8]) -> Walked {
    if !line.is_ascii() || memchr::memchr(b'\\', line).is_some() {
        reader(line).next_value().map_err(malformed)?;
    }
    Ok(())
}

impl<'a> Gap<'a> {
    fn new(text: &'a [u8], key: usize, column: Option<usize>) -> Self {
        let (mut start, len) = ([0; 32], text.len().min(32));
        start[..len].copy_from_slice(&text[..len]);
        Self { text, start, bits: ((1u64 << len) - 1) as u32, key, column }
    }

    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        let Some(&bytes) = rest.first_chunk() else { return rest.starts_with(self.text) };
        let same = u8x32::new(bytes).simd_eq(u8x32::new(self.start)).to_bitmask();
        !same & self.bits == 0 && (self.bits != !0 || rest.starts_with(self.text))
    }
}

/// If the record at `start` has this `template`, notes its cells and gives where its values end.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn follow(template: &[Gap], text: &[u8], start: usize, row: &mut [Cell]) -> Option<usize> {
    let mut rest = &text[start..];
    for gap in template {
        if !gap.starts(rest) {
            return None;
        }
        rest = &rest[gap.text.len()..];
        let len = value_len(rest)?;
        if let Some(column) = gap.column {
            let at = text.len() - rest.len();
            row[column] = Cell::of(at..at + len);
        }
        rest = &rest[len..];
    }
    Some(text.len() - rest.len())
}
