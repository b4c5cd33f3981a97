//! Forms: the classes of value that DuckDB's type detection cannot tell apart.
//!
//! A form is written as one value of its class, such as `1.1` for all plain decimals. So the forms
//! of a column make a small table, in which DuckDB detects what it would in the whole column.
//!
//! Invariant: every type and date format that accepts a value accepts its form, and the other way
//! round. A value of no known class is its own form.

use foldhash::HashSet;
use wide::u8x16;

use super::csv::values::timestamp;

pub const TEXT: &[u8] = b"x";
/// A column with more forms than this is not looked at any further.
pub const MOST_FORMS: usize = 256;

const WORDS: [&[u8]; 12] = [
    b"t",
    b"f",
    b"y",
    b"n",
    b"true",
    b"false",
    b"yes",
    b"no",
    b"inf",
    b"infinity",
    b"nan",
    b"epoch",
];
/// By month, with none before the first and after the last.
const DAYS: [u8; 14] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0];
const LONGEST_SUFFIX: usize = 40;
const LONGEST_EXAMPLE: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub form: Vec<u8>,
    pub line: u64,
    pub example: Vec<u8>,
}

/// What parts date and time, the half of the day with midnight apart, and the fraction's digits.
type TimestampShape = (u8, u32, Option<usize>);

/// The forms of one column, in the order of their first appearance.
#[derive(Default)]
pub struct Forms {
    pub seen: Vec<Sighting>,
    known: HashSet<Vec<u8>>,
    has_integer: bool,
    has_decimal: bool,
    has_iso_date: bool,
    timestamps: Vec<(TimestampShape, Vec<u8>)>,
    settled: bool,
    form: Vec<u8>,
}

impl Forms {
    /// Whether no further value can change anything.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// Whether a glance shows that `text[..len]` has a common form that was seen before. Bytes
    /// beyond `len` only let it be loaded in one step.
    ///
    /// This runs for nearly every field, and no branch in it depends on the digits.
    #[inline(always)]
    pub fn knows(&self, text: &[u8], len: usize, point: u8) -> bool {
        let Some(bytes) = text.first_chunk::<16>().filter(|_| (1..=16).contains(&len)) else {
            return false;
        };
        let (lanes, all) = (u8x16::new(*bytes), (1 << len) - 1);
        let values = lanes - u8x16::splat(b'0');
        let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask() & all;
        if self.has_iso_date {
            let pair = |at: usize| (bytes[at] & 15) * 10 + (bytes[at + 1] & 15);
            let days = DAYS[usize::from(pair(5)).min(DAYS.len() - 1)];
            let marks = (len, digits, bytes[4], bytes[7]) == (10, 0b11_0110_1111, b'-', b'-');
            return marks & (bytes[0] != b'0') & (pair(8).wrapping_sub(1) < days);
        }
        if !self.has_decimal && digits == all {
            return self.has_integer & ((bytes[0] != b'0') | (len == 1));
        }
        let sign = u32::from(bytes[0] == b'-');
        let others = all ^ digits ^ sign;
        let points = lanes.simd_eq(u8x16::splat(point)).to_bitmask() & all;
        let ends = 1 << sign | 1 << (len - 1);
        let leading_zero = (bytes[sign as usize] == b'0') & (digits & 2 << sign != 0);
        let is_decimal = (others == points) & others.is_power_of_two();
        let seen = (others == 0) & self.has_integer | is_decimal & self.has_decimal;
        seen & (digits & ends == ends) & !leading_zero
    }

    /// Notes `text[..len]`.
    #[inline(never)]
    pub fn note(&mut self, text: &[u8], len: usize, point: u8, line: impl FnOnce() -> u64) {
        if !self.knows(text, len, point) && !self.knows_timestamp(&text[..len]) {
            let mut form = std::mem::take(&mut self.form);
            form_of(&text[..len], point, &mut form);
            self.has_integer |= form == b"1";
            self.has_decimal |= form == [b'1', point, b'1'];
            self.has_iso_date |= form == b"2000-01-01";
            self.note_form(&form, &text[..len], line);
            self.form = form;
        }
    }

    /// Whether `value` is an ISO timestamp like one that was here before.
    fn knows_timestamp(&mut self, value: &[u8]) -> bool {
        let Some((start, mut rest)) = value.split_at_checked(19) else { return false };
        if start[0] == b'0' || timestamp(start).is_none() {
            return false;
        }
        let fraction = take_one(&mut rest, b".").map(|_| take_digits(&mut rest).len());
        let shape = (start[10], number(&start[11..13]).div_ceil(12), fraction);
        let is_known =
            self.timestamps.iter().any(|(own, suffix)| *own == shape && is_same(suffix, rest));
        if !is_known && self.timestamps.len() < MOST_FORMS / 4 {
            self.timestamps.push((shape, rest.to_vec()));
        }
        is_known
    }

    pub(super) fn note_form(&mut self, form: &[u8], value: &[u8], line: impl FnOnce() -> u64) {
        if !self.known.contains(form) {
            self.known.insert(form.to_vec());
            self.settled = form == TEXT || self.seen.len() == MOST_FORMS;
            let example = value[..value.len().min(LONGEST_EXAMPLE)].to_vec();
            self.seen.push(Sighting { form: form.to_vec(), line: line(), example });
        }
    }
}

/// Writes the form of `value` over `form`. `point` is the decimal separator.
pub fn form_of(value: &[u8], point: u8, form: &mut Vec<u8>) {
    form.clear();
    let blank = |byte: &u8| byte.is_ascii_whitespace() || *byte == 0x0b;
    let start = value.iter().position(|byte| !blank(byte)).unwrap_or(value.len());
    let end = value.iter().rposition(|byte| !blank(byte)).map_or(start, |at| at + 1);
    form.extend((start > 0).then_some(b' '));
    let (core, before) = (&value[start..end], form.len());
    let classes = [word, based, moment, decimal];
    let known = classes.iter().any(|class| {
        form.truncate(before);
        class(core, point, form).is_some()
    });
    if known || core.is_empty() {
        form.extend((end < value.len()).then_some(b' '));
    } else {
        form.clear();
        form.extend(TEXT);
    }
}

fn word(value: &[u8], _: u8, form: &mut Vec<u8>) -> Option<()> {
    let bare = value.strip_prefix(b"-").or(value.strip_prefix(b"+")).unwrap_or(value);
    WORDS.iter().find(|word| word.eq_ignore_ascii_case(bare))?;
    form.extend(value.iter().map(u8::to_ascii_lowercase));
    Some(())
}

/// `0x1F` and `0b101` are integers, as long as they fit one.
fn based(value: &[u8], _: u8, form: &mut Vec<u8>) -> Option<()> {
    let [b'0', base, digits @ ..] = value else { return None };
    let radix = match base.to_ascii_lowercase() {
        b'x' => 16,
        b'b' => 2,
        _ => return None,
    };
    let valid = |byte: &u8| char::from(*byte).is_digit(radix) || *byte == b'_';
    (!digits.is_empty() && digits.iter().all(valid)).then_some(())?;
    let fits = str::from_utf8(digits).is_ok_and(|text| i64::from_str_radix(text, radix).is_ok());
    form.extend(if fits { b"0x1" } else { &value[..value.len().min(200)] });
    Some(())
}

/// Anything made of a sign, digits, one decimal point and an exponent.
fn decimal(value: &[u8], point: u8, form: &mut Vec<u8>) -> Option<()> {
    let mut rest = value;
    let sign = take_one(&mut rest, b"+-");
    let whole = take_digits(&mut rest);
    let is_plain = !whole.is_empty() && (whole.len() == 1 || whole[0] != b'0');
    form.extend(sign.filter(|&sign| sign == b'+' || !is_plain));
    form.extend(match whole {
        [] => &b""[..],
        _ if !is_plain => b"01",
        _ if !rest.is_empty() || whole.len() < 19 => b"1",
        _ => match str::from_utf8(value).ok()?.parse::<i128>() {
            Ok(number) if i64::try_from(number).is_ok() => &b"1"[..],
            Ok(_) => b"10000000000000000000",
            Err(_) => b"1000000000000000000000000000000000000000",
        },
    });
    let mut digits = whole.len();
    while let Some(mark) = take_one(&mut rest, &[point, b'_']) {
        (mark == b'_' || !form.contains(&point)).then_some(())?;
        let more = take_digits(&mut rest);
        digits += more.len();
        form.push(mark);
        form.extend((!more.is_empty()).then_some(b'1'));
    }
    if take_one(&mut rest, b"eE").is_some() {
        form.push(b'e');
        form.extend(take_one(&mut rest, b"+-"));
        let exponent = take_digits(&mut rest);
        (!exponent.is_empty()).then_some(())?;
        form.extend(if exponent.len() < 4 && number(exponent) < 300 { b"1" } else { exponent });
    }
    (rest.is_empty() && digits > 0).then_some(())
}

/// A date, a time, or a date and a time. What follows, such as `PM` or `+02`, stays as it is.
fn moment(value: &[u8], _: u8, form: &mut Vec<u8>) -> Option<()> {
    let mut rest = value;
    if date(&mut rest, form).is_some() {
        let Some(gap) = take_one(&mut rest, b" T") else { return rest.is_empty().then_some(()) };
        form.push(gap);
        let before = (form.len(), rest);
        if time(&mut rest, form).is_none() {
            form.truncate(before.0);
            rest = before.1;
        }
    } else {
        rest = value;
        time(&mut rest, form)?;
    }
    form.extend(rest);
    (rest.len() <= LONGEST_SUFFIX).then_some(())
}

fn date(rest: &mut &[u8], form: &mut Vec<u8>) -> Option<()> {
    let first = take_digits(rest);
    let separator = take_one(rest, b"-/. \\")?;
    let second = take_digits(rest);
    take_one(rest, &[separator])?;
    let fields = [first, second, take_digits(rest)];
    let widths = fields.map(<[u8]>::len);
    matches!(widths, [1..=6, 1..=2, 1..=4]).then_some(())?;

    let actual = fields.map(number);
    let year_first = widths[0] > 2;
    let typical = std::array::from_fn(|i| match (widths[i], actual[i]) {
        (3.., year) if fields[i][0] == b'0' => year,
        (width @ 3.., _) => 2 * 10u32.pow(width as u32 - 1),
        (_, 0) => 0,
        (_, 1..=12) => 1,
        (_, 13..=31) => 1 + 12 * u32::from(!year_first),
        _ => 32,
    });
    let readings = |[a, b, c]: [u32; 3]| [is_date(a, b, c), is_date(c, b, a), is_date(c, a, b)];
    let shown = if readings(typical) == readings(actual) { typical } else { actual };
    for (i, (value, width)) in shown.into_iter().zip(widths).enumerate() {
        form.extend((i > 0).then_some(separator));
        push_number(form, value, width);
    }
    Some(())
}

fn time(rest: &mut &[u8], form: &mut Vec<u8>) -> Option<()> {
    let hour = take_digits(rest);
    (matches!(hour.len(), 1..=2) && rest.starts_with(b":")).then_some(())?;
    // A clock of twelve hours takes 1 to 12.
    let typical = match number(hour) {
        1..=12 => 1,
        13..=23 => 13,
        25.. => 25,
        other => other,
    };
    push_number(form, typical, hour.len());
    // Only 24:00:00 is a time, so there zero differs from the other minutes and seconds.
    let usual = |field: u32| u32::from(typical == 24 && field > 0);
    for _ in 0..2 {
        if take_one(rest, b":").is_some() {
            let field = take_digits(rest);
            (field.len() <= 2).then_some(())?;
            form.push(b':');
            let value = number(field);
            push_number(form, if value < 60 { usual(value) } else { 60 }, field.len());
        }
    }
    if take_one(rest, b".").is_some() {
        let width = take_digits(rest).len();
        form.push(b'.');
        form.extend(std::iter::repeat_n(
            b'1',
            if width > 6 { width.min(10) } else { width.min(1) },
        ));
    }
    Some(())
}

pub(super) fn is_date(year: u32, month: u32, day: u32) -> bool {
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days =
        DAYS.get(month as usize).map_or(0, |&days| u32::from(days) + u32::from(leap && month == 2));
    (1..=days).contains(&day)
}

/// With AVX-512, `memcmp` is slow on an empty vector, whose address is not mapped.
#[inline(always)]
pub(super) fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

fn take_one(rest: &mut &[u8], among: &[u8]) -> Option<u8> {
    let (&first, after) = rest.split_first().filter(|(first, _)| among.contains(first))?;
    *rest = after;
    Some(first)
}

fn take_digits<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (digits, after) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
    *rest = after;
    digits
}

fn number(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
}

fn push_number(form: &mut Vec<u8>, value: u32, width: usize) {
    form.extend((0..width as u32).rev().map(|place| b'0' + (value / 10u32.pow(place) % 10) as u8));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NUMBER: &str = "-?[019]{0,3}(\\.[05]{0,2})?";
    const MOMENT: &str =
        "[012]000-[01][0-3]-[0-3][019]([ T][012][0-4]:[056]0:[056]9(\\.[05]{0,7})?(Z|\\+0[12])?)?";

    proptest! {
        #[test]
        fn the_shortcuts_miss_no_form(
            values in prop_oneof![
                prop::collection::vec(NUMBER, 1..40),
                prop::collection::vec(MOMENT, 1..200),
            ],
        ) {
            let (mut quick, mut plain, mut form) = (Forms::default(), Forms::default(), Vec::new());
            for (line, value) in (0..).zip(&values) {
                quick.note(format!("{value},{}", "1".repeat(16)).as_bytes(), value.len(), b'.', || line);
                form_of(value.as_bytes(), b'.', &mut form);
                plain.note_form(&form, value.as_bytes(), || line);
            }
            prop_assert_eq!(quick.seen, plain.seen);
        }
    }
}
