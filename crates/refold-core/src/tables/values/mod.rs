//! Single values: what a text may mean, what a column of them does mean, and how it is read.

mod builder;
mod class;
mod moment;
mod notation;
mod number;
mod profile;
mod reading;
mod test;
mod texts;
mod verdict;

pub(super) use builder::Builder;
pub(super) use class::{Class, Family, class_of};
pub(super) use moment::{DAY, DateFormat, Moment, SECOND, civil, iso_date, iso_timestamp};
pub(super) use notation::Evidence;
pub(super) use number::{Notation, integer};
pub(super) use profile::{Profile, net};
pub(super) use reading::{Kind, Member, Reading};
pub(super) use test::{KeySet, Test};
pub(super) use verdict::{Doubt, DoubtKind, Rules, Verdict};

/// With AVX-512, `memcmp` is slow on an empty vector, whose address is not mapped.
#[inline(always)]
pub(super) fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

#[inline]
fn take_one(rest: &mut &[u8], among: &[u8]) -> Option<u8> {
    let (&first, after) = rest.split_first().filter(|(first, _)| among.contains(first))?;
    *rest = after;
    Some(first)
}

#[inline]
fn take_while<'a>(rest: &mut &'a [u8], test: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| test(byte)).count());
    *rest = after;
    taken
}

#[inline]
fn take_digits<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    take_while(rest, u8::is_ascii_digit)
}

/// The value of one to eighteen digits.
#[inline(always)]
pub(super) fn digits(text: &[u8]) -> Option<i64> {
    matches!(text.len(), 1..=18).then_some(())?;
    text.iter().try_fold(0, |sum, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| sum * 10 + i64::from(digit))
    })
}
