//! The candidate search in AVX2 and AVX-512.
//!
//! A vector holds positions four bytes apart, so four vectors cover a block of positions. The sum
//! over eight words is built by doubling: pairs, pairs of pairs, then both halves, each step taking
//! its earlier half from a lower lane or from the previous block.

use std::arch::x86_64::*;

use super::candidates::{M, portable};

const M2: u32 = M.wrapping_pow(2);
const M4: u32 = M.wrapping_pow(4);

/// Walks blocks of `BLOCK` positions. `hit` gets a block's bytes and the 8 before them, and says
/// whether it holds a candidate; the portable search then says where.
#[inline(always)]
fn search<const BLOCK: usize>(
    data: &[u8],
    from: usize,
    threshold: u32,
    mut hit: impl FnMut(&[u8]) -> bool,
) -> Option<usize> {
    let mut at = from.max(BLOCK + 8);
    if at + BLOCK > data.len() {
        return portable(data, from, threshold);
    }
    if let Some(found) = portable(&data[..at], from, threshold) {
        return Some(found);
    }
    // The block before the first fills the lanes that are carried over.
    hit(&data[at - BLOCK - 8..at]);
    while at + BLOCK <= data.len() && !hit(&data[at - 8..at + BLOCK]) {
        at += BLOCK;
    }
    portable(data, at, threshold)
}

#[target_feature(enable = "avx512f")]
pub(super) fn avx512(data: &[u8], from: usize, threshold: u32) -> Option<usize> {
    let splat = |n: u32| _mm512_set1_epi32(n as i32);
    let plus_times = |a, b, n| _mm512_add_epi32(a, _mm512_mullo_epi32(b, splat(n)));
    // SAFETY: the slice is checked to hold the 64 bytes, and the load needs no alignment.
    let load = |bytes: &[u8]| unsafe { _mm512_loadu_si512(bytes[..64].as_ptr().cast()) };
    let mut carried = [(splat(0), splat(0)); 4];
    search::<64>(data, from, threshold, |block| {
        let mut highest = splat(0);
        for (phase, before) in carried.iter_mut().enumerate() {
            let two = plus_times(load(&block[phase + 4..]), load(&block[phase..]), M);
            let four = plus_times(two, _mm512_alignr_epi32::<14>(two, before.0), M2);
            let eight = plus_times(four, _mm512_alignr_epi32::<12>(four, before.1), M4);
            highest = _mm512_max_epu32(highest, _mm512_mullo_epi32(eight, splat(M)));
            *before = (two, four);
        }
        _mm512_cmpge_epu32_mask(highest, splat(threshold)) != 0
    })
}

#[target_feature(enable = "avx2")]
pub(super) fn avx2(data: &[u8], from: usize, threshold: u32) -> Option<usize> {
    let splat = |n: u32| _mm256_set1_epi32(n as i32);
    let plus_times = |a, b, n| _mm256_add_epi32(a, _mm256_mullo_epi32(b, splat(n)));
    let four_back = |now, before| _mm256_permute2x128_si256::<0x21>(before, now);
    let two_back = |now, before| _mm256_alignr_epi8::<8>(now, four_back(now, before));
    // SAFETY: the slice is checked to hold the 32 bytes, and the load needs no alignment.
    let load = |bytes: &[u8]| unsafe { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) };
    let mut carried = [(splat(0), splat(0)); 4];
    search::<32>(data, from, threshold, |block| {
        let mut highest = splat(0);
        for (phase, before) in carried.iter_mut().enumerate() {
            let two = plus_times(load(&block[phase + 4..]), load(&block[phase..]), M);
            let four = plus_times(two, two_back(two, before.0), M2);
            let eight = plus_times(four, four_back(four, before.1), M4);
            highest = _mm256_max_epu32(highest, _mm256_mullo_epi32(eight, splat(M)));
            *before = (two, four);
        }
        let reached = _mm256_cmpeq_epi32(_mm256_max_epu32(highest, splat(threshold)), highest);
        _mm256_movemask_epi8(reached) != 0
    })
}
