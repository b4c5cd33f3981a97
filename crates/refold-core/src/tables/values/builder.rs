//! Builds one Arrow array from values as a file spells them.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, LargeBinaryBuilder, PrimitiveBuilder};
use arrow_array::types::{
    Date32Type, Float64Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{
    Array, ArrayRef, LargeListArray, LargeStringArray, MapArray, NullArray, StructArray,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{Field, Fields};

use super::class::{self, Class};
use super::is_same;
use super::moment::{self, Moment};
use super::number::{self, Numeral};
use super::reading::{Kind, Reading};
use crate::Result;

pub struct Builder {
    pub reading: Reading,
    values: Values,
    /// A struct's fields; a list's elements; a map's keys and values.
    pub children: Vec<Builder>,
    /// Whether no plainly written value is one of the texts for NULL.
    trusts_plain: bool,
    spare: Vec<u8>,
}

enum Values {
    Null(usize),
    Text(LargeBinaryBuilder),
    Boolean(BooleanBuilder),
    Integer(PrimitiveBuilder<Int64Type>),
    Double(PrimitiveBuilder<Float64Type>),
    Date(PrimitiveBuilder<Date32Type>),
    /// Microseconds of any kind.
    Clock(PrimitiveBuilder<Int64Type>),
    /// For each, whether it is there and how many elements it has.
    Nested(NullBufferBuilder, Vec<usize>),
}

impl Builder {
    pub fn new(reading: Reading) -> Self {
        let nested = || Values::Nested(NullBufferBuilder::new(0), Vec::new());
        let child = |reading: &Reading| Self::new(reading.clone());
        let (values, children) = match &reading.kind {
            Kind::Struct(members) => {
                (nested(), members.iter().map(|m| child(&m.reading)).collect())
            }
            Kind::List(element) => (nested(), vec![child(element)]),
            Kind::Map(value) => (nested(), vec![child(&Reading::default()), child(value)]),
            Kind::Null => (Values::Null(0), Vec::new()),
            Kind::Boolean => (Values::Boolean(BooleanBuilder::with_capacity(0)), Vec::new()),
            Kind::Integer => (Values::Integer(PrimitiveBuilder::with_capacity(0)), Vec::new()),
            Kind::Double => (Values::Double(PrimitiveBuilder::with_capacity(0)), Vec::new()),
            Kind::Date => (Values::Date(PrimitiveBuilder::with_capacity(0)), Vec::new()),
            Kind::Time | Kind::Timestamp | Kind::Instant => {
                (Values::Clock(PrimitiveBuilder::with_capacity(0)), Vec::new())
            }
            _ => (Values::Text(LargeBinaryBuilder::with_capacity(0, 0)), Vec::new()),
        };
        let is_word = |null: &String| {
            !null.bytes().any(|b| b.is_ascii_digit()) && Numeral::of(null.as_bytes()).is_none()
        };
        let trusts_plain = reading.nulls.iter().all(is_word);
        Self { reading, values, children, trusts_plain, spare: Vec::new() }
    }

    pub fn len(&self) -> usize {
        use arrow_array::builder::ArrayBuilder;
        match &self.values {
            Values::Null(len) => *len,
            Values::Text(to) => to.len(),
            Values::Boolean(to) => to.len(),
            Values::Integer(to) | Values::Clock(to) => to.len(),
            Values::Double(to) => to.len(),
            Values::Date(to) => to.len(),
            Values::Nested(_, lengths) => lengths.len(),
        }
    }

    /// Adds `text` if it is a number or a date as a program writes it. Most values are.
    #[inline(always)]
    pub fn push_plain(&mut self, text: &[u8]) -> bool {
        let pushed = match &mut self.values {
            _ if !self.trusts_plain => None,
            Values::Integer(to) => number::integer(text).map(|value| to.append_value(value)),
            Values::Double(to) => number::double(text, self.reading.notation.point)
                .map(|value| to.append_value(value)),
            Values::Date(to) => moment::iso_date(text).map(|value| to.append_value(value)),
            Values::Clock(to) => moment::iso_timestamp(text).map(|value| to.append_value(value)),
            _ => None,
        };
        pushed.is_some()
    }

    /// `None` if `text` is not of its kind.
    #[inline]
    pub fn push(&mut self, text: &[u8]) -> Option<()> {
        if self.reading.nulls.iter().any(|null| is_same(null.as_bytes(), text)) {
            self.push_null();
            return Some(());
        }
        self.push_value(text)
    }

    /// As `push`, whatever the texts for NULL are.
    #[inline]
    pub fn push_value(&mut self, text: &[u8]) -> Option<()> {
        let bare = text.trim_ascii();
        if self.reading.has_null_words && (bare.is_empty() || class::is_null_word(bare)) {
            self.push_null();
        } else if let (Values::Text(to), Kind::Text | Kind::Json) =
            (&mut self.values, &self.reading.kind)
        {
            to.append_value(text);
        } else {
            self.convert(bare)?;
        }
        Some(())
    }

    #[inline(never)]
    fn convert(&mut self, text: &[u8]) -> Option<()> {
        let Reading { kind, notation, order, .. } = &self.reading;
        if matches!(kind, Kind::Numeral | Kind::Integer | Kind::Double) {
            notation.normalise(text, &mut self.spare);
        }
        let plain = &self.spare[..];
        let moment =
            |classes: &[Class]| Moment::of(text).filter(|one| classes.contains(&one.class()));
        let infinite = || number::infinity(text).map(|sign| i64::from(sign) * i64::MAX);
        match (&mut self.values, kind) {
            (Values::Boolean(to), _) => to.append_value(class::boolean(text)?),
            (Values::Integer(to), _) => {
                to.append_value(number::integer(plain).or_else(|| number::based(plain))?);
            }
            (Values::Double(to), _) => to.append_value(number::double(plain, '.')?),
            (Values::Date(to), _) => {
                let day = moment(&[Class::Date]).and_then(|one| one.day(*order));
                to.append_value(day.or_else(|| Some(number::infinity(text)? * i32::MAX))?);
            }
            (Values::Clock(to), Kind::Time) => to.append_value(moment(&[Class::Time])?.time()?),
            (Values::Clock(to), _) => {
                let is_local = *kind == Kind::Timestamp;
                let found = moment(if is_local {
                    &[Class::Date, Class::Timestamp]
                } else {
                    &[Class::Instant]
                });
                to.append_value(found.and_then(|one| one.timestamp(*order)).or_else(infinite)?);
            }
            // What is neither a number nor a date stays as it is, for DuckDB's cast to judge.
            (Values::Text(to), Kind::Numeral) => {
                to.append_value(if Numeral::of(plain).is_some() { plain } else { text });
            }
            (Values::Text(to), _) => {
                let spelt = Moment::of(text).and_then(|one| one.spelt(*order));
                to.append_value(spelt.as_ref().map_or(text, String::as_bytes));
            }
            (Values::Null(_) | Values::Nested(..), _) => return None,
        }
        Some(())
    }

    pub fn push_integer(&mut self, value: i64) {
        if let Values::Integer(to) = &mut self.values {
            to.append_value(value);
        }
    }

    /// Ends a struct, a list or a map, to whose children so many `elements` have been added.
    pub fn push_nested(&mut self, elements: usize) {
        if let Values::Nested(nulls, lengths) = &mut self.values {
            nulls.append_non_null();
            lengths.push(elements);
        }
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Null(len) => *len += 1,
            Values::Text(to) => to.append_null(),
            Values::Boolean(to) => to.append_null(),
            Values::Integer(to) | Values::Clock(to) => to.append_null(),
            Values::Double(to) => to.append_null(),
            Values::Date(to) => to.append_null(),
            Values::Nested(nulls, lengths) => {
                nulls.append_null();
                lengths.push(0);
                if matches!(self.reading.kind, Kind::Struct(_)) {
                    self.children.iter_mut().for_each(Self::push_null);
                }
            }
        }
    }

    /// Takes out what has been added.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let mut children =
            self.children.iter_mut().map(Self::finish).collect::<Result<Vec<_>>>()?;
        let field =
            |name: &str, array: &dyn Array| Field::new(name, array.data_type().clone(), true);
        Ok(match (&mut self.values, &self.reading.kind) {
            (Values::Null(len), _) => Arc::new(NullArray::new(std::mem::take(len))),
            (Values::Text(to), _) => {
                let bytes = to.finish();
                let lossy = |_| bytes.iter().map(|one| one.map(String::from_utf8_lossy)).collect();
                Arc::new(LargeStringArray::try_from_binary(bytes.clone()).unwrap_or_else(lossy))
            }
            (Values::Boolean(to), _) => Arc::new(to.finish()),
            (Values::Integer(to), _) => Arc::new(to.finish()),
            (Values::Double(to), _) => Arc::new(to.finish()),
            (Values::Date(to), _) => Arc::new(to.finish()),
            (Values::Clock(to), Kind::Time) => {
                Arc::new(to.finish().reinterpret_cast::<Time64MicrosecondType>())
            }
            (Values::Clock(to), kind) => {
                let zone = (*kind == Kind::Instant).then_some("UTC");
                Arc::new(
                    to.finish()
                        .reinterpret_cast::<TimestampMicrosecondType>()
                        .with_timezone_opt(zone),
                )
            }
            (Values::Nested(nulls, lengths), Kind::Struct(members)) => {
                let fields =
                    members.iter().zip(&children).map(|(one, array)| field(&one.name, array));
                let len = std::mem::take(lengths).len();
                Arc::new(StructArray::try_new_with_length(
                    fields.collect(),
                    children,
                    nulls.finish(),
                    len,
                )?)
            }
            (Values::Nested(nulls, lengths), Kind::List(_)) => {
                let (offsets, elements) =
                    (OffsetBuffer::from_lengths(lengths.drain(..)), children.remove(0));
                Arc::new(LargeListArray::try_new(
                    field("item", &elements).into(),
                    offsets,
                    elements,
                    nulls.finish(),
                )?)
            }
            (Values::Nested(nulls, lengths), _) => {
                let fields =
                    [field("key", &children[0]).with_nullable(false), field("value", &children[1])];
                let entries = StructArray::try_new(Fields::from(fields.to_vec()), children, None)?;
                let entry = field("entries", &entries).with_nullable(false);
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls.finish(), false)?)
            }
        })
    }
}
