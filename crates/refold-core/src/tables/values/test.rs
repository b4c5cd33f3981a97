//! Tests of a column's values, with the results that DuckDB's comparisons have.

use foldhash::HashSet;
use multiversion::multiversion;

use super::builder::{Builder, Values};

pub enum Test {
    /// Whether it is NULL.
    Null(bool),
    /// Its rank lies in one of these ranges, which are closed and in order. That of an integer, a
    /// date or a timestamp is its own number. That of a double is its bits, in their order.
    Within(Vec<(i64, i64)>),
    /// Whether it is among these texts.
    Among(HashSet<Vec<u8>>, bool),
    /// Whether it is one of many integers.
    Key(KeySet),
}

/// Many integers, with a bit for the hash of each, so that few others need a search.
pub struct KeySet {
    sorted: Vec<i64>,
    bits: Vec<u64>,
}

impl KeySet {
    pub fn of(mut sorted: Vec<i64>) -> Self {
        sorted.sort_unstable();
        let mut keys = Self { bits: vec![0; (sorted.len() / 2).next_power_of_two()], sorted };
        for at in 0..keys.sorted.len() {
            let (word, bit) = keys.bit_of(keys.sorted[at]);
            keys.bits[word] |= bit;
        }
        keys
    }

    #[inline]
    fn has(&self, value: i64) -> bool {
        let (word, bit) = self.bit_of(value);
        self.bits[word] & bit != 0 && self.sorted.binary_search(&value).is_ok()
    }

    #[inline]
    fn bit_of(&self, value: i64) -> (usize, u64) {
        let hash = (value as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 32) as usize & (self.bits.len() - 1), 1 << (hash >> 58))
    }

    fn has_between(&self, least: i64, greatest: i64) -> bool {
        let first = self.sorted.partition_point(|&key| key < least);
        self.sorted.get(first).is_some_and(|&key| key <= greatest)
    }
}

impl Builder {
    /// Writes over `holds` whether each value passes.
    pub fn test(&self, test: &Test, holds: &mut Vec<bool>) {
        holds.resize(self.len(), false);
        match (test, &self.values) {
            (Test::Null(is), _) => holds.fill(!is),
            (Test::Within(ranges), Values::Integer(all)) => within(all, ranges, holds),
            (Test::Within(ranges), Values::Date(all)) => within(all, ranges, holds),
            (Test::Within(ranges), Values::Double(all)) => within(all, ranges, holds),
            (Test::Among(texts, is), Values::Text(all)) => {
                *holds = all.each(|text| texts.contains(text) == *is).collect();
            }
            (Test::Key(keys), Values::Integer(all)) => {
                holds.iter_mut().zip(all).for_each(|(holds, &value)| *holds = keys.has(value));
            }
            _ => unreachable!("a test is made for its column's kind"),
        }
        for &row in &self.nulls {
            holds[row] = matches!(test, Test::Null(true));
        }
    }

    /// Whether a value between its two could.
    pub fn may_pass_between(&self, test: &Test) -> bool {
        match (test, &self.values) {
            (Test::Within(all), Values::Integer(ends)) => overlaps(all, ends[0], ends[1]),
            (Test::Within(all), Values::Date(ends)) => {
                overlaps(all, ends[0].rank(), ends[1].rank())
            }
            (Test::Within(all), Values::Double(ends)) => {
                overlaps(all, ends[0].rank(), ends[1].rank())
            }
            (Test::Key(keys), Values::Integer(ends)) => keys.has_between(ends[0], ends[1]),
            _ => !matches!(test, Test::Null(true)),
        }
    }
}

trait Ranked: Copy {
    fn rank(self) -> i64;
}

impl Ranked for i64 {
    #[inline(always)]
    fn rank(self) -> i64 {
        self
    }
}

impl Ranked for i32 {
    #[inline(always)]
    fn rank(self) -> i64 {
        self.into()
    }
}

impl Ranked for f64 {
    /// The two zeros are equal, and NaN is above all.
    #[inline(always)]
    fn rank(self) -> i64 {
        let size = if self.is_nan() { i64::MAX } else { self.abs().to_bits() as i64 };
        if self < 0.0 { size.wrapping_neg() } else { size }
    }
}

#[inline(always)]
fn overlaps(ranges: &[(i64, i64)], least: i64, greatest: i64) -> bool {
    let first = ranges.partition_point(|range| range.1 < least);
    ranges.get(first).is_some_and(|range| range.0 <= greatest)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn within<T: Ranked>(all: &[T], ranges: &[(i64, i64)], holds: &mut [bool]) {
    if let [(least, greatest)] = *ranges {
        for (holds, value) in holds.iter_mut().zip(all) {
            *holds = (least <= value.rank()) & (value.rank() <= greatest);
        }
    } else {
        for (holds, value) in holds.iter_mut().zip(all) {
            *holds = overlaps(ranges, value.rank(), value.rank());
        }
    }
}
