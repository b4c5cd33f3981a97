//! Classes of value. A value's class follows from its text alone, whatever stands around it.

use serde::{Deserialize, Serialize};

use super::moment::Moment;
use super::number::Numeral;

const NULL_WORDS: [&[u8]; 6] = [b"NA", b"N/A", b"#N/A", b"\\N", b"NULL", b"None"];
const UUID: &[u8] = b"00000000-0000-0000-0000-000000000000";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Nothing, or spaces.
    Blank,
    /// `NA` and the like.
    NullWord,
    Boolean,
    /// Up to 2^53, so that a double holds it.
    Integer,
    /// Up to 64 bits.
    Long,
    /// Up to 128 bits.
    Huge,
    Vast,
    /// `0x1F` or `0b101`.
    Based,
    /// `1.5`
    Point,
    /// `1,5`
    Comma,
    /// `1.200`
    PointOrGroup,
    /// `1,200`
    CommaOrGroup,
    /// `1,200,300`
    CommaGroups,
    /// `1.200.300`
    PointGroups,
    /// `1,200.5`
    CommaGroupsPoint,
    /// `1.200,5`
    PointGroupsComma,
    /// `1e5` or `NaN`, which only a double holds.
    Float,
    /// It is a number among numbers, and a date among dates.
    Infinity,
    /// `007` or `+1`: a numeral that no program writes for a number.
    Code,
    Date,
    /// A date and a time, with no offset.
    Timestamp,
    /// A date, a time and an offset.
    Instant,
    /// A date, a time and the name of a time zone.
    Zoned,
    Time,
    Uuid,
    Text,
    /// It is not UTF-8.
    Invalid,
}

/// The classes that can share a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    Missing,
    Number,
    Date,
    Time,
    Boolean,
    Uuid,
    Text,
}

impl Class {
    pub const COUNT: usize = Self::Invalid as usize + 1;

    pub fn family(self) -> Family {
        match self {
            Self::Blank | Self::NullWord => Family::Missing,
            Self::Boolean => Family::Boolean,
            Self::Date | Self::Timestamp | Self::Instant | Self::Zoned => Family::Date,
            Self::Time => Family::Time,
            Self::Uuid => Family::Uuid,
            Self::Code | Self::Text | Self::Invalid => Family::Text,
            _ => Family::Number,
        }
    }
}

/// A text's class, with what else was learnt of it.
pub(super) enum Scanned<'a> {
    Number(Numeral),
    Moment(Moment<'a>),
    Other(Class),
}

impl<'a> Scanned<'a> {
    /// Spaces around `text` do not count.
    #[inline]
    pub fn of(text: &'a [u8]) -> Self {
        let text = text.trim_ascii();
        let Some(first) = text.first() else { return Self::Other(Class::Blank) };
        // Most text is told at a glance.
        if first.is_ascii_alphabetic() && text.len() > 8 && !text[4..].iter().take(8).any(is_mark) {
            return Self::Other(Class::Text);
        }
        if let Some(numeral) = Numeral::of(text) {
            Self::Number(numeral)
        } else if is_null_word(text) {
            Self::Other(Class::NullWord)
        } else if boolean(text).is_some() {
            Self::Other(Class::Boolean)
        } else if let Some(moment) = Moment::of(text) {
            Self::Moment(moment)
        } else {
            Self::Other(if is_uuid(text) { Class::Uuid } else { Class::Text })
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Number(numeral) => numeral.class,
            Self::Moment(moment) => moment.class(),
            Self::Other(class) => *class,
        }
    }
}

/// What a month's name has after it, and a UUID within it.
fn is_mark(byte: &u8) -> bool {
    byte.is_ascii_digit() || *byte == b'-'
}

pub fn class_of(text: &[u8]) -> Class {
    Scanned::of(text).class()
}

pub(super) fn is_null_word(text: &[u8]) -> bool {
    text.len() <= 4 && NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    let is_among = |words: [&[u8]; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among([b"true", b"t", b"yes"]);
    (is_true || is_among([b"false", b"f", b"no"])).then_some(is_true)
}

fn is_uuid(text: &[u8]) -> bool {
    let is_like = |(byte, model): (&u8, &u8)| match model {
        b'-' => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == UUID.len() && text.iter().zip(UUID).all(is_like)
}
