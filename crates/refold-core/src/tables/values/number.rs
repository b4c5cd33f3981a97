//! Numerals: their classes, and their values in a given notation.

use serde::{Deserialize, Serialize};

use super::class::Class;
use super::{digits, take_digits, take_one};

/// Stands for the scale of a number that has an exponent, or is not finite.
pub(super) const NO_SCALE: u32 = u32::MAX;
const MINUS_SIGN: &[u8] = "−".as_bytes();

/// The outline of a number's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Numeral {
    pub class: Class,
    pub is_negative: bool,
    /// The most digits that it can have before its decimal separator, and after it.
    pub whole: u32,
    pub scale: u32,
    /// It is an integer that a double would round.
    pub is_inexact: bool,
}

impl Numeral {
    pub fn of(text: &[u8]) -> Option<Self> {
        let (sign, mut rest) = without_sign(text);
        let is_negative = sign == Some(b'-');
        let mut numeral =
            Self { class: Class::Integer, is_negative, whole: 0, scale: 0, is_inexact: false };
        if let Some(class) = word(rest).filter(|_| sign != Some(b'+')) {
            return Some(Self { class, scale: NO_SCALE, ..numeral });
        }
        if based(text).is_some() {
            return Some(Self { class: Class::Based, whole: 19, ..numeral });
        }
        let first = take_digits(&mut rest);
        let (separator, mut groups) = (rest.first().copied().filter(|s| b".,".contains(s)), 0);
        while matches!(first, [b'1'..=b'9', ..] if first.len() <= 3)
            && let Some((mark, mut after)) = rest.split_first()
            && Some(*mark) == separator
            && take_digits(&mut after).len() == 3
        {
            (rest, groups) = (after, groups + 1);
        }
        let mark = take_one(&mut rest, b".,");
        let fraction = take_digits(&mut rest);
        let has_exponent = take_one(&mut rest, b"eE").is_some();
        if has_exponent {
            take_one(&mut rest, b"+-");
            take_digits(&mut rest).first()?;
        }
        (rest.is_empty() && first.len() + fraction.len() > 0).then_some(())?;

        let by = |point, comma| if separator == Some(b'.') { point } else { comma };
        numeral.whole = (first.len() + 3 * groups) as u32;
        numeral.scale = fraction.len() as u32;
        numeral.class = match (groups, mark) {
            (0, None) if has_exponent => Class::Float,
            (0, None) => numeral.class_of_integer(first),
            (0, Some(b'.')) => Class::Point,
            (0, _) if !first.is_empty() && !fraction.is_empty() => Class::Comma,
            (1, None) if has_exponent => by(Class::Point, Class::Comma),
            (1, None) => {
                numeral.scale = 3;
                by(Class::PointOrGroup, Class::CommaOrGroup)
            }
            _ if has_exponent || numeral.whole > 15 => return None,
            (_, None) => by(Class::PointGroups, Class::CommaGroups),
            (1.., _) if mark != separator && !fraction.is_empty() => {
                by(Class::PointGroupsComma, Class::CommaGroupsPoint)
            }
            _ => return None,
        };
        if has_exponent {
            numeral.scale = NO_SCALE;
        }
        if sign == Some(b'+') || (matches!(first, [b'0', _, ..]) && !is_negative) {
            numeral.class = Class::Code;
        }
        Some(numeral)
    }

    fn class_of_integer(&mut self, text: &[u8]) -> Class {
        let size = str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok());
        self.is_inexact = size.is_none_or(|size| size as f64 as i128 != size);
        match size.map(|size| if self.is_negative { -size } else { size }) {
            Some(value) if value.abs() <= 1 << 53 => Class::Integer,
            Some(value) if i64::try_from(value).is_ok() => Class::Long,
            Some(_) => Class::Huge,
            None => Class::Vast,
        }
    }
}

fn without_sign(mut text: &[u8]) -> (Option<u8>, &[u8]) {
    match text.strip_prefix(MINUS_SIGN) {
        Some(rest) => (Some(b'-'), rest),
        None => (take_one(&mut text, b"+-"), text),
    }
}

fn word(text: &[u8]) -> Option<Class> {
    let is = |word: &[u8]| text.eq_ignore_ascii_case(word);
    if is(b"nan") {
        Some(Class::Float)
    } else {
        (is(b"inf") || is(b"infinity")).then_some(Class::Infinity)
    }
}

/// The sign of an infinity.
pub(super) fn infinity(text: &[u8]) -> Option<i32> {
    let (sign, rest) = without_sign(text);
    (word(rest)? == Class::Infinity).then_some(if sign == Some(b'-') { -1 } else { 1 })
}

pub(super) fn based(text: &[u8]) -> Option<i64> {
    let (radix, digits) = match text {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        [b'0', b'b' | b'B', digits @ ..] => (2, digits),
        _ => return None,
    };
    digits.first().filter(|first| first.is_ascii_hexdigit())?;
    i64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// The separators with which a column's numbers are written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notation {
    pub point: char,
    pub group: String,
}

impl Default for Notation {
    fn default() -> Self {
        Self::with_point('.')
    }
}

impl Notation {
    pub(super) fn with_point(point: char) -> Self {
        Self { point, group: if point == '.' { "," } else { "." }.into() }
    }

    /// Writes `text` over `plain` as a program would: with no groups, and with a decimal point.
    pub(in crate::tables) fn normalise(&self, text: &[u8], plain: &mut Vec<u8>) {
        let (sign, mut rest) = without_sign(text.trim_ascii());
        plain.clear();
        plain.extend(sign);
        while let Some((&byte, after)) = rest.split_first() {
            let follows_digit = plain.last().is_some_and(u8::is_ascii_digit);
            match rest.strip_prefix(self.group.as_bytes()) {
                Some(after) if follows_digit && after.first().is_some_and(u8::is_ascii_digit) => {
                    rest = after;
                }
                _ => {
                    // The other mark has no meaning here, and no numeral has a semicolon.
                    let other = if b".,".contains(&byte) { b';' } else { byte };
                    plain.push(if char::from(byte) == self.point { b'.' } else { other });
                    rest = after;
                }
            }
        }
    }
}

/// The value of a plainly written integer.
#[inline(always)]
pub fn integer(text: &[u8]) -> Option<i64> {
    let short = text.strip_prefix(b"-").map_or_else(|| digits(text), |rest| Some(-digits(rest)?));
    short.or_else(|| str::from_utf8(text).ok()?.parse().ok())
}

/// The value of a number that has no groups.
#[inline(always)]
pub(super) fn double(text: &[u8], point: char) -> Option<f64> {
    (point == '.').then(|| fast_float2::parse(text).ok()).flatten()
}
