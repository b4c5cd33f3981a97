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
            if let Some(fault) = fields.find(block, layout, &self.values) {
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
            Self::Text(to) => column.copy(to),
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
    #[inline(never)]
    fn read<T>(
        &self,
        parse: impl Fn(&[u8]) -> Option<T>,
        mut add: impl FnMut(Option<T>),
    ) -> Option<()> {
        // Then a field that parses is neither NULL nor in quotes, and most fields do.
        let is_clear = self.values.nulls.iter().all(|null| parse(null).is_none());
        let mut spare = Vec::new();
        for field in self.fields() {
            match field.filter(|_| is_clear).and_then(&parse) {
                Some(value) => add(Some(value)),
                None => add(
                    match field.and_then(|field| self.values.text(field, self.layout, &mut spare)) {
                        Some(text) => Some(parse(text)?),
                        None => None,
                    },
                ),
            }
        }
        Some(())
    }

    #[inline(never)]
    fn copy(&self, to: &mut LargeBinaryBuilder) -> Option<()> {
        let mut spare = Vec::new();
        for field in self.fields() {
            to.append_option(
                field.and_then(|field| self.values.text(field, self.layout, &mut spare)),
            );
        }
        Some(())
    }

    #[inline(always)]
    fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let (block, place) = (self.block, self.place);
        self.fields.records().map(move |record| Some(&block[record.span(place?, place?)?]))
    }
}
