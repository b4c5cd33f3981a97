//! Turns the columns and the rows that a query wants into Arrow.

use std::hint::black_box;
use std::sync::{Arc, Once};

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use foldhash::HashMap;
use serde::Deserialize;

use super::filter::{Condition, Filter};
use super::parts::{Input, Parts};
use super::problem::{Fault, Outcome, Position, Problem, Sighting, Stop};
use super::segments::{Decoder, Form, Segment};
use super::store::ColumnStore;
use super::values::{Builder, Kind, Reading};
use crate::Result;

/// A column that comes from the records.
#[derive(Deserialize)]
pub struct FieldRequest {
    key: String,
    reading: Reading,
    quotes_hide_nulls: bool,
}

/// One column of the batches.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnRequest {
    Field(FieldRequest),
    /// One of the texts that come with each piece.
    Constant(usize),
    /// A record's line in its piece, added to a number that comes with the piece.
    Line,
    Nothing,
}

/// The keys of the columns that are read, each once.
#[derive(Default)]
pub(super) struct Keys(pub Vec<String>, HashMap<String, usize>);

impl FieldRequest {
    /// With its place among the `keys`.
    pub(super) fn decoder(self, Keys(keys, places): &mut Keys) -> (usize, Decoder) {
        let place = places.entry(self.key).or_insert_with_key(|key| {
            keys.push(key.clone());
            keys.len() - 1
        });
        (*place, Decoder::new(self.reading, self.quotes_hide_nulls))
    }
}

enum Source {
    Field(usize, Box<Decoder>),
    Constant(usize, Box<Builder>),
    Line(Box<Builder>),
    Nothing,
}

/// A piece that is being read, with the values of the columns that are not in its records.
struct Current {
    parts: Box<dyn Parts>,
    constants: Vec<Option<String>>,
    first_line: i64,
    /// The line ends before the part at hand, and the bytes from there on.
    lines: u64,
    left: u64,
}

/// The builder of one table's batches.
pub struct Batches {
    sources: Vec<(String, Source)>,
    filter: Option<Filter>,
    keys: Keys,
    store: Option<Arc<ColumnStore>>,
    current: Option<Current>,
    rows: usize,
    /// The bytes that those rows came from.
    size: u64,
    /// The rows so far of the blocks that were not skipped.
    pub evaluated: u64,
}

impl Batches {
    pub fn new(
        requests: Vec<(String, ColumnRequest)>,
        condition: Option<Condition>,
        store: Option<Arc<ColumnStore>>,
    ) -> Self {
        keep_freed_memory();
        let (mut keys, builder) = (Keys::default(), |kind: Kind| Builder::new(kind.into()).into());
        let mut source = |request| match request {
            ColumnRequest::Field(field) => {
                let (place, decoder) = field.decoder(&mut keys);
                Source::Field(place, decoder.into())
            }
            ColumnRequest::Constant(at) => Source::Constant(at, builder(Kind::Text)),
            ColumnRequest::Line => Source::Line(builder(Kind::Integer)),
            ColumnRequest::Nothing => Source::Nothing,
        };
        let sources = requests.into_iter().map(|(name, one)| (name, source(one))).collect();
        let filter = condition.map(|condition| Filter::new(condition, &mut keys));
        Self { sources, filter, keys, store, current: None, rows: 0, size: 0, evaluated: 0 }
    }

    pub fn begin(
        &mut self,
        input: Input,
        constants: Vec<Option<String>>,
        first_line: i64,
    ) -> Result<()> {
        let (left, parts) = (input.size(), input.parts(&self.keys.0, self.store.as_ref())?);
        self.current = Some(Current { parts, constants, first_line, lines: 0, left });
        Ok(())
    }

    /// Adds records until the batch stands for `most` bytes. Gives whether the piece has more.
    pub fn add(&mut self, most: u64) -> Outcome<bool> {
        let Some(mut current) = self.current.take() else { return Ok(false) };
        let (mut holds, mut chosen) = (Vec::new(), Vec::new());
        while self.size < most {
            let Some(frame) = current.parts.next()? else { return Ok(false) };
            let added = match frame.has_problem {
                true => current.parts.remarks(false)?.problem.map_or(Ok(0), |one| Err(one.into())),
                false => self.add_part(&mut current, frame.rows, &mut holds, &mut chosen),
            };
            let before = Position { file: 0, line: current.lines };
            let rows = added.map_err(|stop| stop.after(before))?;
            if self.size == 0 {
                let parts = current.left.min(most) / frame.size.max(1);
                let expected = (rows * parts as usize * 9 / 8).min(current.left as usize);
                self.builders().for_each(|builder| builder.reserve(expected));
            }
            (self.rows, self.size) = (self.rows + rows, self.size + frame.size);
            current.lines += frame.lines;
            current.left = current.left.saturating_sub(frame.size);
        }
        self.current = Some(current);
        Ok(true)
    }

    /// Gives the number of rows that it has added.
    fn add_part(
        &mut self,
        current: &mut Current,
        rows: usize,
        holds: &mut Vec<bool>,
        chosen: &mut Vec<u32>,
    ) -> Outcome<usize> {
        let (parts, mut count) = (&mut *current.parts, rows);
        let own = parts.chosen().map(<[u32]>::to_vec);
        if let Some(filter) = &mut self.filter {
            if !filter.test(parts, own.as_deref(), rows, holds)? {
                return Ok(0);
            }
            count = choose(holds, chosen);
            if let Some(own) = &own {
                chosen[..count].iter_mut().for_each(|row| *row = own[*row as usize]);
            }
        }
        self.evaluated += rows as u64;
        let chosen = (count < rows).then(|| &chosen[..count]).or(own.as_deref());
        for (_, source) in &mut self.sources {
            match source {
                Source::Field(place, decoder) => {
                    let (segment, layout) = parts.segment(*place)?;
                    let added = decoder.add(&segment, chosen, layout.spelling());
                    added.map_err(|row| misfit(&segment, row))?;
                }
                Source::Constant(at, to) => {
                    let start = to.len();
                    match current.constants.get(*at).and_then(Option::as_ref) {
                        Some(text) => _ = to.push(text.as_bytes()),
                        None => to.push_null(),
                    }
                    to.spread(start, &vec![0; count]);
                }
                Source::Line(to) => {
                    let segment = self.keys.0.first().map(|_| parts.segment(0)).transpose()?;
                    let line = |at: usize| {
                        let row = chosen.map_or(at, |rows| rows[at] as usize);
                        let own = segment.as_ref().map_or(row as u64, |(one, _)| one.line(row));
                        current.first_line + (current.lines + own) as i64
                    };
                    to.push_numbers(Form::INTEGER, &(0..count).map(line).collect::<Vec<_>>());
                }
                Source::Nothing => {}
            }
        }
        Ok(count)
    }

    fn builders(&mut self) -> impl Iterator<Item = &mut Builder> {
        self.sources.iter_mut().filter_map(|(_, source)| source.builder())
    }

    /// Takes out what has been added.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let rows = std::mem::take(&mut self.rows);
        self.size = 0;
        let array = |(name, source): &mut (String, Source)| {
            let nothing = || Ok(Arc::new(NullArray::new(rows)) as ArrayRef);
            Ok((name.clone(), source.builder().map_or_else(nothing, Builder::finish)?, true))
        };
        let arrays = self.sources.iter_mut().map(array).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
    }
}

impl Source {
    fn builder(&mut self) -> Option<&mut Builder> {
        match self {
            Self::Field(_, decoder) => Some(&mut decoder.builder),
            Self::Constant(_, builder) | Self::Line(builder) => Some(builder),
            Self::Nothing => None,
        }
    }
}

/// glibc gives a batch's memory back to the system, and the next batch faults it in again, unless
/// it has seen a larger block freed. This one is never touched.
fn keep_freed_memory() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(black_box(Vec::<u8>::with_capacity(31 << 20))));
}

/// Writes the rows for which it `holds` to the start of `chosen`, and gives their number.
fn choose(holds: &[bool], chosen: &mut Vec<u32>) -> usize {
    chosen.resize(holds.len(), 0);
    holds.iter().zip(0..).fold(0, |count, (&holds, row)| {
        chosen[count] = row;
        count + usize::from(holds)
    })
}

pub(super) fn misfit(segment: &Segment, row: usize) -> Stop {
    let at = Position { file: 0, line: segment.line(row) };
    Problem { fault: Fault::Value, record: Sighting::new(at, &Decoder::spelt(segment, row)) }.into()
}
