//! Turns the columns that a query uses into Arrow.

use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use serde::Deserialize;

use super::blocks::{Block, Blocks};
use super::layout::{Format, Layout};
use super::problem::Outcome;
use super::values::{Builder, Kind, Reading};
use super::{csv, json, log};
use crate::Result;

/// One column of the batches.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnRequest {
    /// A record's value under this key. Without one, it is the whole record of JSON.
    Field {
        key: Option<String>,
        reading: Reading,
        quotes_hide_nulls: bool,
    },
    /// One of the texts that come with each piece.
    Constant(usize),
    /// A record's line in its piece, added to a number that comes with the piece.
    Line,
    Nothing,
}

/// A column that comes from the records.
pub(super) struct Field {
    pub key: Option<String>,
    pub quotes_hide_nulls: bool,
    pub builder: Builder,
}

enum Source {
    Field(usize),
    Constant(usize, Builder),
    Line(Builder),
    Nothing,
}

/// The builder of one table's batches.
pub struct Parser {
    sources: Vec<(String, Source)>,
    fields: Vec<Field>,
    rows: usize,
    /// The bytes that those rows came from.
    size: usize,
}

impl Parser {
    pub fn new(requests: Vec<(String, ColumnRequest)>) -> Self {
        let mut fields = Vec::new();
        let mut source = |request| match request {
            ColumnRequest::Field { key, reading, quotes_hide_nulls } => {
                fields.push(Field { key, quotes_hide_nulls, builder: Builder::new(reading) });
                Source::Field(fields.len() - 1)
            }
            ColumnRequest::Constant(at) => Source::Constant(at, Builder::new(Kind::Text.into())),
            ColumnRequest::Line => Source::Line(Builder::new(Kind::Integer.into())),
            ColumnRequest::Nothing => Source::Nothing,
        };
        let sources = requests.into_iter().map(|(name, one)| (name, source(one))).collect();
        Self { sources, fields, rows: 0, size: 0 }
    }

    /// Adds records until the batch stands for `most` bytes. Gives whether the piece has more.
    pub fn add(
        &mut self,
        blocks: &mut Blocks,
        layout: &Layout,
        constants: &[Option<String>],
        first_line: i64,
        most: usize,
    ) -> Outcome<bool> {
        let (mut starts, mut csv) = (Vec::new(), csv::Records::default());
        while !blocks.is_done() && self.size < most {
            let mut progress = blocks.json;
            let block = blocks.next(layout)?;
            starts.clear();
            match &layout.format {
                Format::Csv(dialect) => {
                    csv.parse(&block, dialect, &mut self.fields, &mut starts)?
                }
                Format::Json(framing) => {
                    json::parse(&block, *framing, &mut progress, &mut self.fields, &mut starts)?;
                }
                format => log::parse(&block, format, &mut self.fields, &mut starts),
            }
            self.add_own(&block, &starts, constants, first_line);
            blocks.json = progress;
        }
        Ok(!blocks.is_done())
    }

    fn add_own(
        &mut self,
        block: &Block,
        starts: &[u32],
        constants: &[Option<String>],
        first_line: i64,
    ) {
        self.rows += starts.len();
        self.size += block.bytes.len();
        for (_, source) in &mut self.sources {
            match source {
                Source::Constant(at, to) => match constants.get(*at).and_then(Option::as_ref) {
                    Some(text) => starts.iter().for_each(|_| _ = to.push(text.as_bytes())),
                    None => starts.iter().for_each(|_| to.push_null()),
                },
                Source::Line(to) => {
                    let lines = starts.iter().map(|&start| block.position(start as usize).line);
                    lines.for_each(|line| to.push_integer(first_line + line as i64));
                }
                Source::Field(_) | Source::Nothing => {}
            }
        }
    }

    /// Takes out what has been added.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let rows = std::mem::take(&mut self.rows);
        self.size = 0;
        let array = |(name, source): &mut (String, Source)| {
            let array: ArrayRef = match source {
                Source::Field(at) => self.fields[*at].builder.finish()?,
                Source::Constant(_, builder) | Source::Line(builder) => builder.finish()?,
                Source::Nothing => Arc::new(NullArray::new(rows)),
            };
            Ok((name.clone(), array, true))
        };
        let arrays = self.sources.iter_mut().map(array).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
    }
}
