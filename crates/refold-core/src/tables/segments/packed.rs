//! Integers as offsets from their least, in as few whole bytes as the greatest needs.
//!
//! A closure in a function with several versions is not inlined, so those have plain loops.

use std::ops::{Range, RangeInclusive};

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Packed<'a> {
    pub len: usize,
    pub least: i64,
    pub greatest: i64,
    #[serde(with = "serde_bytes")]
    bytes: &'a [u8],
}

impl<'a> Packed<'a> {
    pub fn of(values: &[i64], room: &'a mut Vec<u8>) -> Self {
        let (least, greatest) = pack(values, room);
        Self { len: values.len(), least, greatest, bytes: room }
    }

    pub fn constant(len: usize, value: i64) -> Self {
        Self { len, least: value, greatest: value, bytes: &[] }
    }

    /// Whether it has the bytes of `len` integers, which lie within its bounds.
    pub fn is_sound(&self) -> bool {
        let width = width(self.least, self.greatest);
        self.least <= self.greatest
            && self.len.checked_mul(width) == Some(self.bytes.len())
            && greatest_offset(self.bytes, width) <= self.greatest.abs_diff(self.least)
    }

    pub fn lies_within(&self, range: RangeInclusive<i64>) -> bool {
        range.contains(&self.least) && range.contains(&self.greatest)
    }

    pub fn is_sorted(&self) -> bool {
        let bytes = self.bytes;
        match width(self.least, self.greatest) {
            0 => true,
            1 => bytes.is_sorted(),
            2 => bytes.as_chunks().0.iter().is_sorted_by_key(|&one| u16::from_le_bytes(one)),
            4 => bytes.as_chunks().0.iter().is_sorted_by_key(|&one| u32::from_le_bytes(one)),
            _ => bytes.as_chunks().0.iter().is_sorted_by_key(|&one| u64::from_le_bytes(one)),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        let (least, bytes) = (self.least, self.bytes);
        match width(least, self.greatest) {
            0 => least,
            1 => widen::<1>(least, bytes.as_chunks().0[index]),
            2 => widen::<2>(least, bytes.as_chunks().0[index]),
            4 => widen::<4>(least, bytes.as_chunks().0[index]),
            _ => widen::<8>(least, bytes.as_chunks().0[index]),
        }
    }

    /// Adds those in `rows` to `out`.
    #[inline]
    pub fn extend(&self, rows: Range<usize>, out: &mut Vec<i64>) {
        if rows.len() == 1 {
            return out.push(self.get(rows.start));
        }
        let (width, start) = (width(self.least, self.greatest), out.len());
        out.resize(start + rows.len(), 0);
        self.unpack_from(&self.bytes[width * rows.start..], None, &mut out[start..]);
    }

    /// Writes those in `rows`, or all, over `out`.
    pub fn unpack(&self, rows: Option<&[u32]>, out: &mut Vec<i64>) {
        out.resize(rows.map_or(self.len, <[u32]>::len), 0);
        self.unpack_from(self.bytes, rows, out);
    }

    fn unpack_from(&self, bytes: &[u8], rows: Option<&[u32]>, out: &mut [i64]) {
        match width(self.least, self.greatest) {
            0 => out.fill(self.least),
            1 => unpack::<1>(self.least, bytes, rows, out),
            2 => unpack::<2>(self.least, bytes, rows, out),
            4 => unpack::<4>(self.least, bytes, rows, out),
            _ => unpack::<8>(self.least, bytes, rows, out),
        }
    }
}

#[inline(always)]
fn width(least: i64, greatest: i64) -> usize {
    match greatest.abs_diff(least) {
        0 => 0,
        1..0x100 => 1,
        0x100..0x1_0000 => 2,
        0x1_0000..0x1_0000_0000 => 4,
        _ => 8,
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack(values: &[i64], out: &mut Vec<u8>) -> (i64, i64) {
    let first = values.first().copied().unwrap_or(0);
    let (mut least, mut greatest) = (first, first);
    for &value in values {
        (least, greatest) = (least.min(value), greatest.max(value));
    }
    out.resize(values.len() * width(least, greatest), 0);
    match width(least, greatest) {
        0 => {}
        1 => narrow::<1>(least, values, out),
        2 => narrow::<2>(least, values, out),
        4 => narrow::<4>(least, values, out),
        _ => narrow::<8>(least, values, out),
    }
    (least, greatest)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn greatest_offset(bytes: &[u8], width: usize) -> u64 {
    macro_rules! greatest {
        ($word:ty) => {{
            let mut greatest = 0;
            for &one in bytes.as_chunks().0 {
                greatest = <$word>::from_le_bytes(one).max(greatest);
            }
            greatest
        }};
    }
    match width {
        1 => greatest!(u8).into(),
        2 => greatest!(u16).into(),
        4 => greatest!(u32).into(),
        _ => greatest!(u64),
    }
}

#[inline(always)]
fn narrow<const N: usize>(least: i64, values: &[i64], out: &mut [u8]) {
    for (bytes, value) in out.as_chunks_mut::<N>().0.iter_mut().zip(values) {
        bytes.copy_from_slice(&value.wrapping_sub(least).to_le_bytes()[..N]);
    }
}

#[inline(always)]
fn widen<const N: usize>(least: i64, bytes: [u8; N]) -> i64 {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(&bytes);
    least.wrapping_add(i64::from_le_bytes(wide))
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn unpack<const N: usize>(least: i64, bytes: &[u8], rows: Option<&[u32]>, out: &mut [i64]) {
    let all = bytes.as_chunks::<N>().0;
    match rows {
        None => {
            for (to, &one) in out.iter_mut().zip(all) {
                *to = widen(least, one);
            }
        }
        Some(rows) => {
            for (to, &row) in out.iter_mut().zip(rows) {
                *to = widen(least, all[row as usize]);
            }
        }
    }
}
