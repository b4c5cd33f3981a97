//! The steps of finding lines and fields that each instruction set does in its own way.

use wide::u8x16;

/// An instruction set that this processor has. Each works on words of 64 bytes.
pub(super) trait Lanes: Copy {
    /// A bit for each of the `bytes` that is this `byte`.
    #[inline(always)]
    fn mask(self, bytes: &[u8; 64], byte: u8) -> u64 {
        let mut bits = 0;
        for (index, lane) in bytes.as_chunks().0.iter().enumerate() {
            let equal = u8x16::new(*lane).simd_eq(u8x16::splat(byte));
            bits |= u64::from(equal.to_bitmask()) << (16 * index);
        }
        bits
    }

    /// A bit for each position up to which an odd number of `bits` are set.
    #[inline(always)]
    fn parity(self, bits: u64) -> u64 {
        [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, by| bits ^ bits << by)
    }

    /// Writes the positions of the `bits` to the start of `out`, and anything after them. Writing
    /// twelve at a time, needed or not, saves a mispredicted branch for each word.
    #[inline(always)]
    fn positions(self, mut bits: u64, base: u32, out: &mut [u32; 72]) {
        for twelve in out.as_chunks_mut::<12>().0 {
            for position in twelve {
                *position = base + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            if bits == 0 {
                break;
            }
        }
    }
}

/// Work that is compiled for each instruction set. Its `run` must be inlined.
pub(super) trait Work {
    type Output;
    fn run(self, lanes: impl Lanes) -> Self::Output;
}

#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {}

/// Does `work` with the best instruction set but `skip` ones. None if there are not so many.
#[inline]
pub(super) fn dispatch<W: Work>(work: W, mut skip: usize) -> Option<W::Output> {
    let mut takes = |is_there: bool| is_there && skip.checked_sub(1).map(|s| skip = s).is_none();
    #[cfg(target_arch = "x86_64")]
    if takes(x86::has_avx512()) {
        // SAFETY: the processor has just been asked.
        return Some(unsafe { x86::with_avx512(work) });
    } else if takes(x86::has_avx2()) {
        // SAFETY: likewise.
        return Some(unsafe { x86::with_avx2(work) });
    }
    takes(true).then(|| work.run(Portable))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Lanes, Work};

    /// Only the functions that have their features make these.
    #[derive(Clone, Copy)]
    struct Avx2;
    #[derive(Clone, Copy)]
    struct Avx512;

    pub fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("pclmulqdq")
    }

    pub fn has_avx512() -> bool {
        has_avx2() && is_x86_feature_detected!("avx512vbmi2")
    }

    #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
    pub fn with_avx2<W: Work>(work: W) -> W::Output {
        work.run(Avx2)
    }

    #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq,avx512vbmi2")]
    pub fn with_avx512<W: Work>(work: W) -> W::Output {
        work.run(Avx512)
    }

    impl Lanes for Avx2 {
        #[inline(always)]
        fn mask(self, bytes: &[u8; 64], byte: u8) -> u64 {
            let [low, high]: [__m256i; 2] = cast(*bytes);
            // SAFETY: `self` shows that the processor has AVX2.
            let [low, high] = unsafe {
                let byte = _mm256_set1_epi8(byte as i8);
                let (low, high) = (_mm256_cmpeq_epi8(low, byte), _mm256_cmpeq_epi8(high, byte));
                [_mm256_movemask_epi8(low), _mm256_movemask_epi8(high)]
            };
            u64::from(low as u32) | u64::from(high as u32) << 32
        }

        #[inline(always)]
        fn parity(self, bits: u64) -> u64 {
            // SAFETY: `self` shows that the processor multiplies without carries.
            let product = unsafe { _mm_clmulepi64_si128(cast([bits, 0]), cast([!0u64, 0]), 0) };
            cast::<_, [u64; 2]>(product)[0]
        }
    }

    impl Lanes for Avx512 {
        #[inline(always)]
        fn mask(self, bytes: &[u8; 64], byte: u8) -> u64 {
            // SAFETY: `self` shows that the processor has AVX-512 with VBMI2.
            unsafe { _mm512_cmpeq_epi8_mask(cast(*bytes), _mm512_set1_epi8(byte as i8)) }
        }

        #[inline(always)]
        fn parity(self, bits: u64) -> u64 {
            Avx2.parity(bits)
        }

        #[inline(always)]
        fn positions(self, bits: u64, base: u32, out: &mut [u32; 72]) {
            let all: [u8; 64] = std::array::from_fn(|at| at as u8);
            // SAFETY: `self` shows that the processor has AVX-512 with VBMI2.
            let chosen: [[u8; 16]; 4] =
                cast(unsafe { _mm512_mask_compress_epi8(cast(all), bits, cast(all)) });
            let [first, rest @ ..] = out.as_chunks_mut::<16>().0 else { return };
            *first = chosen[0].map(|at| base + u32::from(at));
            if bits.count_ones() > 16 {
                for (sixteen, chosen) in rest.iter_mut().zip(&chosen[1..]) {
                    *sixteen = chosen.map(|at| base + u32::from(at));
                }
            }
        }
    }
}
