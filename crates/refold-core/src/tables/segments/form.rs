//! Forms: the spellings that an integer can stand for, with nothing lost.

use std::io::Write;
use std::ops::RangeInclusive;

use crate::tables::values::{DAY, SECOND, civil, digits, iso_date, iso_timestamp};

const ZONES: [&str; 4] = ["", "Z", "+00", "+00:00"];

/// How a value is spelt, given its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form(u8);

/// What a form's number means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Its digits, of which so many follow the point.
    Decimal {
        scale: u32,
    },
    /// Days since 1970.
    Date,
    /// Seconds since 1970, with so many decimal places.
    Timestamp {
        scale: u32,
        is_utc: bool,
    },
    Text,
    Absent,
}

impl Form {
    pub const INTEGER: Self = Self(0);
    pub const DATE: Self = Self(20);
    pub const TEXT: Self = Self(21);
    /// The record has no such field.
    pub const ABSENT: Self = Self(22);
    pub(super) const QUOTED: u8 = 0x80;
    /// Below it are a bit for `T`, two for the zone and three for the scale.
    const TIMESTAMP: u8 = 0x40;
    const WITH_T: u8 = 0x20;

    /// With `quotes`, a form may stand within `"`.
    pub fn of(text: &[u8], quotes: bool) -> Option<(Self, i64)> {
        if let ([b'"', inner @ .., b'"'], true) = (text, quotes) {
            return Self::of(inner, false).map(|(form, n)| (Self(form.0 | Self::QUOTED), n));
        }
        match text {
            [b'1'..=b'9', _, _, _, b'-', _, _, b'-', _, _] => {
                Some((Self::DATE, iso_date(text)?.into()))
            }
            [b'1'..=b'9', _, _, _, b'-', ..] => {
                let (clock, rest) = text.split_at_checked(19)?;
                Self::of_timestamp(iso_timestamp(clock)? / SECOND, clock[10], rest)
            }
            _ => decimal(text),
        }
    }

    /// That of a timestamp with this `mark` after its date, and this `rest` after its seconds.
    #[inline(always)]
    pub(super) fn of_timestamp(seconds: i64, mark: u8, mut rest: &[u8]) -> Option<(Self, i64)> {
        let (mut number, mut bits) = (seconds, Self::TIMESTAMP);
        if let [b'.', after @ ..] = rest {
            let scale = after.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count();
            number = seconds * 10i64.pow(scale as u32) + digits(&after[..scale])?;
            (bits, rest) = (bits | scale as u8, &after[scale..]);
        }
        let zone = ZONES.iter().position(|zone| zone.bytes().eq(rest.iter().copied()))? as u8;
        Some((Self(bits | zone << 3 | if mark == b'T' { Self::WITH_T } else { 0 }), number))
    }

    /// Some spelling of these microseconds since 1970.
    pub fn of_micros(micros: i64, is_utc: bool) -> (Self, i64) {
        let bits = Self::TIMESTAMP | u8::from(is_utc) << 3;
        if micros % SECOND == 0 { (Self(bits), micros / SECOND) } else { (Self(bits | 6), micros) }
    }

    /// That of a decimal.
    #[inline(always)]
    pub fn scale(self) -> u32 {
        self.unquoted().0.into()
    }

    pub fn is_quoted(self) -> bool {
        self.0 & Self::QUOTED != 0
    }

    pub(super) fn unquoted(self) -> Self {
        Self(self.0 & !Self::QUOTED)
    }

    #[inline(always)]
    pub fn shape(self) -> Shape {
        match self.unquoted() {
            Self(scale @ ..=18) => Shape::Decimal { scale: scale.into() },
            Self::DATE => Shape::Date,
            Self::TEXT => Shape::Text,
            Self::ABSENT => Shape::Absent,
            Self(bits) => Shape::Timestamp { scale: (bits & 7).into(), is_utc: bits & 0x18 != 0 },
        }
    }

    /// Those that it can have in a segment with so many `texts`. A code that is no form has none.
    pub(super) fn numbers(self, texts: usize) -> RangeInclusive<i64> {
        let in_units = |unit: i64| i64::MIN / unit..=i64::MAX / unit;
        match self.shape() {
            Shape::Decimal { .. } => in_units(1),
            Shape::Date => in_units(DAY),
            Shape::Timestamp { scale: scale @ ..=6, .. } if self.0 & Self::TIMESTAMP != 0 => {
                in_units(10i64.pow(6 - scale))
            }
            Shape::Absent if !self.is_quoted() => in_units(1),
            Shape::Text if !self.is_quoted() => 0..=texts as i64 - 1,
            _ => RangeInclusive::new(1, 0),
        }
    }

    /// Writes the text that `number` stands for over `out`.
    pub fn spell(self, number: i64, out: &mut Vec<u8>) {
        let date = |day: i64, out: &mut Vec<u8>| {
            let (year, month, day) = civil(day as i32);
            _ = write!(out, "{year:04}-{month:02}-{day:02}");
        };
        let quote = self.is_quoted().then_some(b'"');
        out.clear();
        out.extend(quote);
        match self.shape() {
            Shape::Decimal { scale } => {
                out.extend((number < 0).then_some(b'-'));
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(number.unsigned_abs()).as_bytes();
                out.resize(out.len() + (scale as usize + 1).saturating_sub(digits.len()), b'0');
                out.extend(digits);
                if scale > 0 {
                    out.insert(out.len() - scale as usize, b'.');
                }
            }
            Shape::Date => date(number, out),
            Shape::Timestamp { scale, .. } => {
                let (unit, day) = (10i64.pow(scale), DAY / SECOND);
                let (seconds, width) = (number.div_euclid(unit), scale as usize);
                let clock = seconds.rem_euclid(day);
                date(seconds.div_euclid(day), out);
                out.push(if self.0 & Self::WITH_T == 0 { b' ' } else { b'T' });
                _ = write!(out, "{:02}:{:02}:{:02}", clock / 3600, clock / 60 % 60, clock % 60);
                if scale > 0 {
                    _ = write!(out, ".{:0width$}", number.rem_euclid(unit));
                }
                out.extend(ZONES[usize::from(self.0 >> 3 & 3)].bytes());
            }
            Shape::Text | Shape::Absent => {}
        }
        out.extend(quote);
    }
}

impl From<i64> for Form {
    #[inline(always)]
    fn from(code: i64) -> Self {
        Self(code as u8)
    }
}

impl From<Form> for i64 {
    #[inline(always)]
    fn from(form: Form) -> Self {
        form.0.into()
    }
}

/// Up to eighteen digits, with no needless zero or sign in front.
fn decimal(text: &[u8]) -> Option<(Form, i64)> {
    let size = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = size.split_at(size.iter().take_while(|b| b.is_ascii_digit()).count());
    let (mut number, mut scale) = (digits(whole).filter(|_| !matches!(whole, [b'0', _, ..]))?, 0);
    if !rest.is_empty() {
        let fraction = rest.strip_prefix(b".").filter(|_| size.len() <= 19)?;
        scale = fraction.len() as u8;
        number = number * 10i64.pow(scale.into()) + digits(fraction)?;
    }
    match size.len() < text.len() {
        true => (number > 0).then_some((Form(scale), -number)),
        false => Some((Form(scale), number)),
    }
}
