//! Turns the columns that a query uses into Arrow, where all their values are plainly spelt.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, LargeBinaryBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, LargeStringArray, NullArray, RecordBatch};

use super::Layout;
use super::fields::Fields;
use super::values::{self, Values};
use crate::Result;
use crate::tables::{Fault, Piece};

enum Builder {
    Integer(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(LargeBinaryBuilder),
}

pub struct Columns {
    builders: Vec<Builder>,
    values: Values,
    rows: usize,
}

impl Columns {
    /// `None` if one of DuckDB's `types` has no reader here.
    pub fn new(types: &[String], values: Values) -> Option<Self> {
        let builder = |name: &String| match name.as_str() {
            "BIGINT" => Some(Builder::Integer(Int64Builder::new())),
            "DOUBLE" => Some(Builder::Double(Float64Builder::new())),
            "BOOLEAN" => Some(Builder::Boolean(BooleanBuilder::new())),
            "DATE" => Some(Builder::Date(Date32Builder::new())),
            "TIMESTAMP" => Some(Builder::Timestamp(TimestampMicrosecondBuilder::new())),
            "VARCHAR" => Some(Builder::Text(LargeBinaryBuilder::new())),
            _ => None,
        };
        Some(Self { builders: types.iter().map(builder).collect::<Option<_>>()?, values, rows: 0 })
    }

    /// Adds a piece's records, with each column at its place among their fields, or NULL if it has
    /// none. Once this has given `false`, the columns are of no use.
    pub fn add(
        &mut self,
        piece: &Piece,
        layout: &Layout,
        places: &[Option<usize>],
    ) -> Result<bool> {
        let mut fields = Fields::default();
        let outcome = piece.blocks(layout.preamble, |block, _| {
            if let Some(fault) = fields.find(block, layout) {
                return Ok(Some(fault));
            }
            self.rows += fields.records().count();
            let is_read = self.builders.iter_mut().zip(places).all(|(builder, &place)| {
                let column = Column { block, fields: &fields, place, layout, values: &self.values };
                builder.add(&column).is_some()
            });
            Ok((!is_read).then_some((0, Fault::Value)))
        })?;
        Ok(outcome.is_ok())
    }

    /// The columns are named `c0`, `c1` and so on. One more holds nothing, so that there always is one.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let mut arrays =
            self.builders.iter_mut().map(Builder::finish).collect::<Result<Vec<_>>>()?;
        arrays.push(Arc::new(NullArray::new(std::mem::take(&mut self.rows))));
        let named = arrays.into_iter().enumerate().map(|(i, array)| (format!("c{i}"), array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(named)?)
    }
}

impl Builder {
    fn add(&mut self, column: &Column) -> Option<()> {
        let point = column.values.point;
        match self {
            Self::Integer(to) => column.read(values::integer, |value| to.append_option(value)),
            Self::Double(to) => column.read(|t| values::double(t, point), |v| to.append_option(v)),
            Self::Boolean(to) => column.read(values::boolean, |value| to.append_option(value)),
            Self::Date(to) => column.read(values::date, |value| to.append_option(value)),
            Self::Timestamp(to) => column.read(values::timestamp, |value| to.append_option(value)),
            Self::Text(to) => column.each(|text| {
                to.append_option(text);
                Some(())
            }),
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Integer(builder) => ArrayBuilder::finish(builder),
            Self::Double(builder) => ArrayBuilder::finish(builder),
            Self::Boolean(builder) => ArrayBuilder::finish(builder),
            Self::Date(builder) => ArrayBuilder::finish(builder),
            Self::Timestamp(builder) => ArrayBuilder::finish(builder),
            Self::Text(builder) => Arc::new(LargeStringArray::try_from_binary(builder.finish())?),
        })
    }
}

/// One column of a block.
struct Column<'a> {
    block: &'a [u8],
    fields: &'a Fields,
    place: Option<usize>,
    layout: &'a Layout,
    values: &'a Values,
}

impl Column<'_> {
    #[inline(always)]
    fn read<T>(
        &self,
        parse: impl Fn(&[u8]) -> Option<T>,
        mut add: impl FnMut(Option<T>),
    ) -> Option<()> {
        self.each(|text| {
            add(if let Some(text) = text { Some(parse(text)?) } else { None });
            Some(())
        })
    }

    /// Hands `visit` each value's text, or `None` for NULL.
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(Option<&[u8]>) -> Option<()>) -> Option<()> {
        let (quote, mut spare) = (self.layout.quote.filter(|_| self.fields.quoted), Vec::new());
        for record in self.fields.records() {
            let span = self.place.and_then(|place| record.span(place, place));
            let text =
                span.map(|s| values::text(&self.block[s], quote, self.layout.escape, &mut spare));
            visit(text.filter(|&(text, quoted)| !self.values.is_null(text, quoted)).map(|t| t.0))?;
        }
        Some(())
    }
}
