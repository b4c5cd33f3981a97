//! Parses a column's numbers, dates and times several at once.
//!
//! Each value's last sixteen bytes go into two words. The arithmetic on those has no branch, so the
//! compiler spreads it over the vector lanes of each instruction set, and one is chosen at run time.
//! What a kernel leaves `UNKNOWN` gets a second look from [`Form::of`].

use multiversion::multiversion;

use super::encode::Cell;
use super::form::{Form, Shape};

/// In the place of a form.
pub(super) const UNKNOWN: i64 = -1;
const ONES: u64 = 0x0101_0101_0101_0101;
const ZEROS: u64 = ONES * b'0' as u64;

/// Reused from block to block.
#[derive(Default)]
pub(super) struct Words {
    /// The first eight of those bytes, and the last.
    pairs: Vec<[u64; 2]>,
    /// 0 for a value that no kernel takes.
    lens: Vec<u64>,
    clocks: Vec<i64>,
}

/// What is known of each value.
#[derive(Default)]
pub(super) struct Values {
    pub forms: Vec<i64>,
    pub numbers: Vec<i64>,
}

#[multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512cd+avx512dq+avx512vl+bmi2",
    "x86_64+avx2+bmi2"
))]
pub(super) fn parse(words: &mut Words, text: &[u8], cells: &[Cell], like: Form, to: &mut Values) {
    words.parse(text, cells, like, to);
}

impl Words {
    /// Finds the values that have a shape and quotes `like` this form.
    #[inline(always)]
    fn parse(&mut self, text: &[u8], cells: &[Cell], like: Form, to: &mut Values) {
        let quoted = i64::from(like) & i64::from(Form::QUOTED);
        match like.shape() {
            Shape::Decimal { .. } => {
                self.load(text, cells, quoted != 0, None);
                let mut longest = 0;
                for &len in &self.lens {
                    longest = longest.max(len);
                }
                match longest {
                    ..=8 => self.apply(decimal::<false>, quoted, to),
                    _ => self.apply(decimal::<true>, quoted, to),
                }
            }
            Shape::Date => {
                self.load(text, cells, quoted != 0, None);
                self.apply(date, quoted, to);
            }
            _ => {
                self.load(text, cells, quoted != 0, Some(19));
                self.clocks.resize(cells.len(), 0);
                for ((to, &[high, low]), &len) in
                    self.clocks.iter_mut().zip(&self.pairs).zip(&self.lens)
                {
                    *to = if len == 0 { UNKNOWN } else { clock(high, low) };
                }
                self.load(text, cells, quoted != 0, Some(10));
                self.apply(date, 0, to);
                self.join_clocks(text, cells, quoted, to);
            }
        }
    }

    /// Each value, or its `first` bytes.
    #[inline(always)]
    fn load(&mut self, text: &[u8], cells: &[Cell], is_quoted: bool, first: Option<u32>) {
        self.pairs.resize(cells.len(), [0; 2]);
        self.lens.resize(cells.len(), 0);
        let margin = u32::from(is_quoted);
        let bounds = |cell: &Cell| {
            let (start, end) = (cell.start.wrapping_add(margin), cell.end.saturating_sub(margin));
            (start, first.map_or(end, |first| start.wrapping_add(first)), end)
        };
        for (len, cell) in self.lens.iter_mut().zip(cells) {
            let (start, stop, end) = bounds(cell);
            *len = (stop.saturating_sub(start) * u32::from((16 <= stop) & (stop <= end))).into();
        }
        let Some(last) = text.len().checked_sub(16) else { return self.lens.fill(0) };
        for (pair, cell) in self.pairs.iter_mut().zip(cells) {
            let at = (bounds(cell).1 as usize).wrapping_sub(16).min(last);
            let both = text[at..].first_chunk().map_or(0, |&bytes| u128::from_le_bytes(bytes));
            *pair = [both as u64, (both >> 64) as u64];
        }
        if is_quoted {
            for (len, cell) in self.lens.iter_mut().zip(cells) {
                *len *= u64::from(matches!(cell.within(text), Some([b'"', .., b'"'])));
            }
        }
    }

    #[inline(always)]
    fn apply(&self, kernel: impl Fn(u64, u64, u64) -> (i64, i64), quoted: i64, to: &mut Values) {
        let words = self.pairs.iter().zip(&self.lens);
        let values = to.forms.iter_mut().zip(&mut to.numbers);
        for ((&[high, low], &len), (form, number)) in words.zip(values) {
            let found = kernel(high, low, len);
            (*form, *number) = (found.0 | quoted, found.1);
        }
    }

    #[inline(always)]
    fn join_clocks(&self, text: &[u8], cells: &[Cell], quoted: i64, to: &mut Values) {
        let margin = usize::from(quoted != 0);
        let values = to.forms.iter_mut().zip(&mut to.numbers);
        for ((cell, &clock), (form, number)) in cells.iter().zip(&self.clocks).zip(values) {
            let found = (*form != UNKNOWN && clock != UNKNOWN).then(|| {
                let own = &text[cell.start as usize + margin..cell.end as usize - margin];
                Form::of_timestamp(86_400 * *number + clock, own[10], &own[19..])
            });
            (*form, *number) =
                found.flatten().map_or((UNKNOWN, 0), |f| (i64::from(f.0) | quoted, f.1));
        }
    }
}

/// The top bit of each byte that is above 9.
#[inline(always)]
fn no_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * 0x76) | word) & ONES << 7
}

/// Each two digits as one number, in sixteen bits.
#[inline(always)]
fn pairs(word: u64) -> u64 {
    word.wrapping_mul(10).wrapping_add(word >> 8) & 0x00ff_00ff_00ff_00ff
}

#[inline(always)]
fn eight_digits(word: u64) -> u64 {
    let pairs = pairs(word);
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
    (fours & 0xffff).wrapping_mul(10_000).wrapping_add(fours >> 32)
}

/// A point must stand among the last eight bytes. Unless it `IS_LONG`, those are all.
#[inline(always)]
fn decimal<const IS_LONG: bool>(high: u64, low: u64, len: u64) -> (i64, i64) {
    let skipped = |len: u64| len.wrapping_neg() % 8 * 8;
    let first_of = |len: u64| (if IS_LONG && len > 8 { high } else { low }) >> skipped(len) & 0xff;
    let is_negative = first_of(len) == u64::from(b'-');
    let size = len.wrapping_sub(is_negative.into());
    let (lead, kept) = (first_of(size), !0 << skipped(size));
    let high = if IS_LONG && size > 8 { (high ^ ZEROS) & kept } else { 0 };
    let low = (low ^ ZEROS) & if IS_LONG && size > 8 { !0 } else { kept };

    let point = no_digits(low) >> 7;
    let low = low ^ point.wrapping_mul((b'.' ^ b'0').into());
    let (scale, before, unit) = match point {
        0 => (0, 0, 100_000_000),
        _ => (u64::from(point.leading_zeros() / 8), point.wrapping_sub(1), 10_000_000),
    };
    let rest = eight_digits((low & before) << 8 | low & !before);
    let number = eight_digits(high).wrapping_mul(unit).wrapping_add(rest) as i64;

    let whole = size.wrapping_sub(scale).wrapping_sub((point != 0).into());
    let strays = no_digits(high) | point & before | low & point.wrapping_mul(0xff);
    let is_plain = (len.wrapping_sub(1) < 16)
        & (strays == 0)
        & (whole.wrapping_sub(1) < 16)
        & ((point == 0) | (scale > 0))
        & ((lead != u64::from(b'0')) | (whole == 1))
        & (!is_negative | (number != 0));
    (
        if is_plain { scale as i64 } else { UNKNOWN },
        if is_negative { number.wrapping_neg() } else { number },
    )
}

#[inline(always)]
fn date(high: u64, low: u64, len: u64) -> (i64, i64) {
    let has_marks = low & 0x0000_ff00_00ff_0000 == u64::from_le_bytes(*b"\0\0-\0\0-\0\0");
    let digits =
        (high >> 48 | (low & 0xffff) << 16 | (low >> 24 & 0xffff) << 32 | low >> 48 << 48) ^ ZEROS;
    let pairs = pairs(digits);
    let [century, year, month, day] = [0, 16, 32, 48].map(|by| (pairs >> by) as u32 & 0xff);
    let is_leap = if year == 0 { century } else { year } % 4 == 0;
    // Two bits for each month hold its days beyond 28.
    let most = 28 + (0x03bb_eecc >> (2 * month % 32) & 3) + u32::from(is_leap & (month == 2));
    let is_date = (len == 10)
        & has_marks
        & (no_digits(digits) == 0)
        & (century >= 10)
        & (month.wrapping_sub(1) < 12)
        & (day.wrapping_sub(1) < most);
    // In a year that starts in March, the leap day comes last.
    let year = (100 * century + year).saturating_sub((month <= 2).into());
    let month = if month <= 2 { month + 9 } else { month - 3 };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    (if is_date { Form::DATE.into() } else { UNKNOWN }, i64::from(days) - 719_469)
}

/// Seconds since midnight, of a space or a `T` and `23:59:59`.
#[inline(always)]
fn clock(high: u64, low: u64) -> i64 {
    let digits = low ^ u64::from_le_bytes(*b"00:00:00");
    let pair = |at: u64| (digits >> at & 0xff) * 10 + (digits >> (at + 8) & 0xff);
    let (hour, minute, second) = (pair(0), pair(24), pair(48));
    let is_clock = ((high >> 56 == u64::from(b' ')) | (high >> 56 == u64::from(b'T')))
        & (no_digits(digits) | digits & 0x0000_ff00_00ff_0000 == 0)
        & (hour < 24)
        & (minute < 60)
        & (second < 60);
    if is_clock { ((hour * 60 + minute) * 60 + second) as i64 } else { UNKNOWN }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NUMBER: &str = "-?[019]{0,4}(\\.[05]{0,4})?|-?[0-9]{0,12}\\.?[0-9]{0,9}";
    const MOMENT: &str = "[0129][09]0[04]-[01][0-3]-[0-3][0189]\
        ([ T][012][0-4]:[056]0:[056]9(\\.[05]{0,7})?(Z|\\+00|\\+00:00|\\+01)?)?";

    fn value() -> impl Strategy<Value = Vec<u8>> {
        let damage = prop::option::weighted(0.2, any::<(prop::sample::Index, u8)>());
        (prop_oneof![NUMBER, MOMENT], any::<bool>(), damage).prop_map(
            |(text, is_quoted, damage)| {
                let mut text = if is_quoted { format!("\"{text}\"") } else { text }.into_bytes();
                if let Some((at, byte)) = damage.filter(|_| !text.is_empty()) {
                    *at.get_mut(&mut text) = byte;
                }
                text
            },
        )
    }

    proptest! {
        #[test]
        fn every_path_agrees_and_loses_nothing(values in prop_oneof![prop::collection::vec(value(), 0..200), prop::collection::vec(value(), 1..3)]) {
            let (mut text, mut cells, mut spelt) = (vec![b'7'; 16], Vec::new(), Vec::new());
            for value in &values {
                let start = text.len() as u32;
                text.extend(value);
                cells.push(Cell { start, end: text.len() as u32 });
            }
            let empty = || Values { forms: vec![0; cells.len()], numbers: vec![0; cells.len()] };
            for (row, value) in values.iter().enumerate() {
                let Some((like, number)) = Form::of(value, true) else { continue };
                like.spell(number, &mut spelt);
                prop_assert_eq!(&spelt, value);

                let (mut vector, mut portable) = (empty(), empty());
                parse(&mut Words::default(), &text, &cells, like, &mut vector);
                Words::default().parse(&text, &cells, like, &mut portable);
                prop_assert_eq!(&vector.forms, &portable.forms);
                let is_long = matches!(like.shape(), Shape::Decimal { scale } if scale > 7 || value.len() > 16);
                prop_assert!(vector.forms[row] != UNKNOWN || is_long);
                for (at, other) in values.iter().enumerate().filter(|v| vector.forms[v.0] != UNKNOWN) {
                    prop_assert_eq!(Some((vector.forms[at].into(), vector.numbers[at])), Form::of(other, true));
                    prop_assert_eq!(vector.numbers[at], portable.numbers[at]);
                }
            }
        }
    }
}
