//! Builds one Arrow array from values as a file spells them.

use std::mem::take;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, LargeListArray, MapArray,
    NullArray, StructArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use arrow_schema::{Field, Fields};
use multiversion::multiversion;

use super::class::{self, Class};
use super::is_same;
use super::moment::{self, DAY, Moment};
use super::number::{self, Numeral};
use super::reading::{Kind, Reading};
use super::texts::Texts;
use crate::Result;
use crate::tables::segments::{Form, Shape};

pub struct Builder {
    pub reading: Reading,
    pub(super) values: Values,
    /// The rows that are NULL, in order.
    pub(super) nulls: Vec<usize>,
    /// A struct's fields; a list's elements; a map's keys and values.
    pub children: Vec<Builder>,
    /// Whether no plainly written value is one of the texts for NULL.
    trusts_plain: bool,
    spare: Vec<u8>,
}

pub(super) enum Values {
    Null(Vec<()>),
    Text(Texts),
    Boolean(Vec<bool>),
    /// Also microseconds of any kind.
    Integer(Vec<i64>),
    Double(Vec<f64>),
    Date(Vec<i32>),
    /// For each, how many elements it has.
    Nested(Vec<usize>),
}

/// Does the same to whichever vector holds the values, and something else to texts.
macro_rules! on_values {
    ($values:expr, $all:ident => $body:expr, $texts:ident => $on_texts:expr) => {
        match $values {
            Values::Null($all) => $body,
            Values::Boolean($all) => $body,
            Values::Integer($all) => $body,
            Values::Double($all) => $body,
            Values::Date($all) => $body,
            Values::Nested($all) => $body,
            Values::Text($texts) => $on_texts,
        }
    };
}

impl Builder {
    pub fn new(reading: Reading) -> Self {
        let nested = || Values::Nested(Vec::new());
        let child = |reading: &Reading| Self::new(reading.clone());
        let (values, children) = match &reading.kind {
            Kind::Struct(members) => {
                (nested(), members.iter().map(|m| child(&m.reading)).collect())
            }
            Kind::List(element) => (nested(), vec![child(element)]),
            Kind::Map(value) => (nested(), vec![child(&Reading::default()), child(value)]),
            Kind::Null => (Values::Null(Vec::new()), Vec::new()),
            Kind::Boolean => (Values::Boolean(Vec::new()), Vec::new()),
            Kind::Integer | Kind::Time | Kind::Timestamp | Kind::Instant => {
                (Values::Integer(Vec::new()), Vec::new())
            }
            Kind::Double => (Values::Double(Vec::new()), Vec::new()),
            Kind::Date => (Values::Date(Vec::new()), Vec::new()),
            _ => (Values::Text(Texts::default()), Vec::new()),
        };
        let is_word = |null: &String| {
            !null.bytes().any(|b| b.is_ascii_digit()) && Numeral::of(null.as_bytes()).is_none()
        };
        let trusts_plain = reading.nulls.iter().all(is_word);
        Self { reading, values, nulls: Vec::new(), children, trusts_plain, spare: Vec::new() }
    }

    pub fn len(&self) -> usize {
        on_values!(&self.values, all => all.len(), texts => texts.len())
    }

    pub fn is_flat(&self) -> bool {
        !matches!(self.values, Values::Nested(_))
    }

    pub fn reserve(&mut self, rows: usize) {
        on_values!(&mut self.values, all => all.reserve(rows), texts => texts.reserve(rows));
    }

    /// Replaces the values from `start` on with those at these places among them. It must be flat.
    pub fn spread(&mut self, start: usize, picks: &[i64]) {
        let (count, first_null) = (self.len() - start, self.nulls.partition_point(|&r| r < start));
        if first_null < self.nulls.len() {
            let mut is_null = vec![false; count];
            self.nulls.drain(first_null..).for_each(|row| is_null[row - start] = true);
            let rows = (start..).zip(picks).filter(|(_, pick)| is_null[**pick as usize]);
            self.nulls.extend(rows.map(|(row, _)| row));
        }
        on_values!(&mut self.values, all => spread(all, start, picks), texts => texts.spread(start, picks));
    }

    pub fn clear(&mut self) {
        self.spread(0, &[]);
    }

    /// Adds the values that `numbers` stand for in this `form`, if they need not be spelt for that.
    #[inline]
    pub fn push_numbers(&mut self, form: Form, numbers: &[i64]) -> bool {
        let Reading { kind, notation, .. } = &self.reading;
        match (&mut self.values, kind, form.shape()) {
            _ if !self.trusts_plain => return false,
            (Values::Integer(to), Kind::Integer, Shape::Decimal { scale: 0 }) => to.extend(numbers),
            (Values::Double(to), _, Shape::Decimal { scale })
                if scale == 0 || notation.point == '.' =>
            {
                return match *numbers {
                    [number] => is_exact(number).then(|| to.push(double(number, scale))).is_some(),
                    _ => extend_doubles(to, numbers, scale),
                };
            }
            (Values::Date(to), _, Shape::Date) => to.extend(numbers.iter().map(|&day| day as i32)),
            (Values::Integer(to), Kind::Timestamp, Shape::Date) => {
                to.extend(numbers.iter().map(|day| day * DAY));
            }
            (Values::Integer(to), Kind::Timestamp, Shape::Timestamp { scale, is_utc: false })
            | (Values::Integer(to), Kind::Instant, Shape::Timestamp { scale, is_utc: true }) => {
                let unit = 10i64.pow(6 - scale);
                to.extend(numbers.iter().map(|number| number * unit));
            }
            _ => return false,
        }
        true
    }

    /// As `push_numbers`, for decimals that each have their own form.
    pub fn push_decimals(&mut self, forms: &[i64], numbers: &[i64]) -> bool {
        let Values::Double(to) = &mut self.values else { return false };
        let is_plain = self.trusts_plain && self.reading.notation.point == '.';
        if !(is_plain && numbers.iter().all(|&number| is_exact(number))) {
            return false;
        }
        to.extend(
            forms
                .iter()
                .zip(numbers)
                .map(|(&form, &number)| double(number, Form::from(form).scale())),
        );
        true
    }

    /// Adds `text` if it is a number or a date as a program writes it.
    #[inline(always)]
    pub fn push_plain(&mut self, text: &[u8]) -> bool {
        let pushed = match (&mut self.values, &self.reading.kind) {
            _ if !self.trusts_plain => None,
            (Values::Integer(to), Kind::Integer) => {
                number::integer(text).map(|value| to.push(value))
            }
            (Values::Integer(to), Kind::Timestamp) => {
                moment::iso_timestamp(text).map(|value| to.push(value))
            }
            (Values::Double(to), _) => {
                number::double(text, self.reading.notation.point).map(|value| to.push(value))
            }
            (Values::Date(to), _) => moment::iso_date(text).map(|value| to.push(value)),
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
            to.push(text);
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
            (Values::Boolean(to), _) => to.push(class::boolean(text)?),
            (Values::Integer(to), Kind::Integer) => {
                to.push(number::integer(plain).or_else(|| number::based(plain))?);
            }
            (Values::Double(to), _) => to.push(number::double(plain, '.')?),
            (Values::Date(to), _) => {
                let day = moment(&[Class::Date]).and_then(|one| one.day(*order));
                to.push(day.or_else(|| Some(number::infinity(text)? * i32::MAX))?);
            }
            (Values::Integer(to), Kind::Time) => to.push(moment(&[Class::Time])?.time()?),
            (Values::Integer(to), _) => {
                let is_local = *kind == Kind::Timestamp;
                let found = moment(if is_local {
                    &[Class::Date, Class::Timestamp]
                } else {
                    &[Class::Instant]
                });
                to.push(found.and_then(|one| one.timestamp(*order)).or_else(infinite)?);
            }
            // What is neither a number nor a date stays as it is, for DuckDB's cast to judge.
            (Values::Text(to), Kind::Numeral) => {
                to.push(if Numeral::of(plain).is_some() { plain } else { text });
            }
            (Values::Text(to), _) => {
                let spelt = Moment::of(text).and_then(|one| one.spelt(*order));
                to.push(spelt.as_ref().map_or(text, String::as_bytes));
            }
            (Values::Null(_) | Values::Nested(..), _) => return None,
        }
        Some(())
    }

    /// Ends a struct, a list or a map, to whose children so many `elements` have been added.
    pub fn push_nested(&mut self, elements: usize) {
        if let Values::Nested(lengths) = &mut self.values {
            lengths.push(elements);
        }
    }

    pub fn push_null(&mut self) {
        self.nulls.push(self.len());
        on_values!(&mut self.values, all => push_default(all), texts => texts.push(b""));
        if matches!(self.reading.kind, Kind::Struct(_)) {
            self.children.iter_mut().for_each(Self::push_null);
        }
    }

    /// Takes out what has been added.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        self.array(false)
    }

    fn array(&mut self, is_nested: bool) -> Result<ArrayRef> {
        let mut children =
            self.children.iter_mut().map(|one| one.array(true)).collect::<Result<Vec<_>>>()?;
        let field =
            |name: &str, array: &dyn Array| Field::new(name, array.data_type().clone(), true);
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.len());
            valid.append_n(self.len(), true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        Ok(match (&mut self.values, &self.reading.kind) {
            (Values::Null(all), _) => Arc::new(NullArray::new(take(all).len())),
            (Values::Text(texts), _) => texts.finish(nulls, is_nested),
            (Values::Boolean(all), _) => Arc::new(BooleanArray::new(take(all).into(), nulls)),
            (Values::Double(all), _) => Arc::new(Float64Array::new(take(all).into(), nulls)),
            (Values::Date(all), _) => Arc::new(Date32Array::new(take(all).into(), nulls)),
            (Values::Integer(all), Kind::Integer) => {
                Arc::new(Int64Array::new(take(all).into(), nulls))
            }
            (Values::Integer(all), Kind::Time) => {
                Arc::new(Time64MicrosecondArray::new(take(all).into(), nulls))
            }
            (Values::Integer(all), kind) => {
                let zone = (*kind == Kind::Instant).then_some("UTC");
                Arc::new(
                    TimestampMicrosecondArray::new(take(all).into(), nulls).with_timezone_opt(zone),
                )
            }
            (Values::Nested(lengths), Kind::Struct(members)) => {
                let fields =
                    members.iter().zip(&children).map(|(one, array)| field(&one.name, array));
                let len = take(lengths).len();
                Arc::new(StructArray::try_new_with_length(fields.collect(), children, nulls, len)?)
            }
            (Values::Nested(lengths), Kind::List(_)) => {
                let (offsets, elements) =
                    (OffsetBuffer::from_lengths(lengths.drain(..)), children.remove(0));
                Arc::new(LargeListArray::try_new(
                    field("item", &elements).into(),
                    offsets,
                    elements,
                    nulls,
                )?)
            }
            (Values::Nested(lengths), _) => {
                let fields =
                    [field("key", &children[0]).with_nullable(false), field("value", &children[1])];
                let entries = StructArray::try_new(Fields::from(fields.to_vec()), children, None)?;
                let entry = field("entries", &entries).with_nullable(false);
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?)
            }
        })
    }
}

fn push_default<T: Default>(all: &mut Vec<T>) {
    all.push(T::default());
}

pub(super) fn spread<T: Copy>(all: &mut Vec<T>, start: usize, picks: &[i64]) {
    let distinct: Vec<_> = all.drain(start..).collect();
    all.extend(picks.iter().map(|&pick| distinct[pick as usize]));
}

/// Whether a double holds it. A division by a power of ten then rounds as parsing would.
#[inline(always)]
fn is_exact(number: i64) -> bool {
    number.unsigned_abs() <= 1 << 53
}

#[inline(always)]
fn double(number: i64, scale: u32) -> f64 {
    const POWERS: [f64; 19] = [
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
        1e17, 1e18,
    ];
    number as f64 / POWERS[scale as usize]
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn extend_doubles(to: &mut Vec<f64>, numbers: &[i64], scale: u32) -> bool {
    let (start, mut are_exact) = (to.len(), true);
    to.resize(start + numbers.len(), 0.0);
    for (to, &number) in to[start..].iter_mut().zip(numbers) {
        (*to, are_exact) = (double(number, scale), are_exact & is_exact(number));
    }
    if !are_exact {
        to.truncate(start);
    }
    are_exact
}
