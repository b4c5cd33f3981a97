//! Reads the plainest spelling of each common type. `None` leaves a value to DuckDB.

use super::Layout;
use super::fields::unquote;
use crate::tables::forms::{is_date, is_same};

/// How fields are read as values.
pub struct Values {
    pub nulls: Vec<Vec<u8>>,
    pub quoted_nulls: bool,
    /// The decimal separator.
    pub point: u8,
}

impl Values {
    #[inline(always)]
    pub(super) fn is_null(&self, text: &[u8], is_quoted: bool) -> bool {
        (self.quoted_nulls || !is_quoted) && self.nulls.iter().any(|null| is_same(null, text))
    }

    /// A field's text, or `None` for NULL. `spare` holds it if it had escapes.
    #[inline(always)]
    pub(super) fn text<'a>(
        &self,
        field: &'a [u8],
        layout: &Layout,
        spare: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let inner = unquote(field, layout.quote).map(|span| &field[span]);
        let mut text = inner.unwrap_or(field);
        if let Some(escape) = layout.escape.filter(|e| inner.is_some() && text.contains(e)) {
            spare.clear();
            let mut bytes = text.iter().copied();
            while let Some(byte) = bytes.next() {
                spare.extend(if byte == escape { bytes.next() } else { Some(byte) });
            }
            text = spare;
        }
        (!self.is_null(text, inner.is_some())).then_some(text)
    }
}

#[inline(always)]
fn digits(text: &[u8]) -> Option<i64> {
    matches!(text.len(), 1..=18).then_some(())?;
    text.iter().try_fold(0, |sum, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| sum * 10 + i64::from(digit))
    })
}

#[inline(always)]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let short = text.strip_prefix(b"-").map_or_else(|| digits(text), |rest| Some(-digits(rest)?));
    short.or_else(|| str::from_utf8(text).ok()?.parse().ok())
}

#[inline(always)]
pub(super) fn double(text: &[u8], point: u8) -> Option<f64> {
    const TENS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let exact = || {
        let bare = text.strip_prefix(b"-").unwrap_or(text);
        // Both numbers are exact as doubles, so their quotient is rounded correctly.
        (bare.len() <= TENS.len() && bare.last()?.is_ascii_digit()).then_some(())?;
        let (mut number, mut places) = (0, 0);
        for (at, &byte) in bare.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ ..10 => number = number * 10 + i64::from(digit),
                _ if byte == point && places == 0 => places = bare.len() - at - 1,
                _ => return None,
            }
        }
        let size = number as f64 / TENS[places];
        Some(if bare.len() < text.len() { -size } else { size })
    };
    exact().or_else(|| {
        let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        (point == b'.' && number.is_finite()).then_some(number)
    })
}

pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case(b"true");
    (is_true || text.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

/// Days since 1970, of `2000-12-31`.
#[inline(always)]
pub(super) fn date(text: &[u8]) -> Option<i32> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let (year, month, day) = (digits(&text[..4])?, digits(&text[5..7])?, digits(&text[8..])?);
    (year > 0 && is_date(year as u32, month as u32, day as u32)).then_some(())?;
    // In a year that starts in March, the leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    Some(days as i32 - 719_469)
}

/// Microseconds since 1970, of `2000-12-31 23:59:59.999999` with or without the fraction.
pub fn timestamp(text: &[u8]) -> Option<i64> {
    let (day, [b' ' | b'T', time @ ..]) = text.split_at_checked(10)? else { return None };
    let [_, _, b':', _, _, b':', _, _, rest @ ..] = time else { return None };
    let (hour, minute, second) = (digits(&time[..2])?, digits(&time[3..5])?, digits(&time[6..8])?);
    (hour < 24 && minute < 60 && second < 60).then_some(())?;
    let micros = match rest {
        [] => 0,
        [b'.', fraction @ ..] => {
            digits(fraction)? * 10i64.pow(6u32.checked_sub(fraction.len() as u32)?)
        }
        _ => return None,
    };
    let seconds = ((i64::from(date(day)?) * 24 + hour) * 60 + minute) * 60 + second;
    Some(seconds * 1_000_000 + micros)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_date_is_one_day_after_the_last() {
        let all =
            (1..=9999).flat_map(|y| (0..14).flat_map(move |m| (0..33).map(move |d| (y, m, d))));
        let days = all.filter_map(|(y, m, d)| date(format!("{y:04}-{m:02}-{d:02}").as_bytes()));
        assert!(days.eq(-719_162..=2_932_896));
    }

    #[test]
    fn a_timestamp_is_read_only_in_its_plainest_spelling() {
        assert_eq!(timestamp(b"1970-01-02T00:00:01.5"), Some(86_401_500_000));
        assert_eq!(timestamp(b"1969-12-31 23:59:59"), Some(-1_000_000));
        for other in ["24:00:00", "10:00:00Z", "10:00", "10:00:00.", "10:00:00.1234567"] {
            assert_eq!(timestamp(format!("2000-01-01 {other}").as_bytes()), None);
        }
    }

    proptest! {
        #[test]
        fn numbers_are_those_of_the_standard_library(text in "-?[0-9]{1,20}(\\.[0-9]{1,16})?") {
            let expected = text.parse::<f64>().unwrap().to_bits();
            prop_assert_eq!(double(text.as_bytes(), b'.').map(f64::to_bits), Some(expected));
            prop_assert_eq!(integer(text.as_bytes()), text.parse().ok());
        }
    }
}
