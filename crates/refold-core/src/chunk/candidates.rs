//! Candidate cuts: positions where a hash of the 32 bytes before them reaches a threshold.
//!
//! With `w(k)` the little-endian word that ends `4k` bytes before the position, the hash is
//! `w(0)·M + w(1)·M² + … + w(7)·M⁸` modulo 2³². It needs no table and no wider arithmetic, so it
//! suits vector units and GPUs alike.

pub(super) const WINDOW: usize = 32;
pub(crate) const M: u32 = 0x9E37_79B5;

/// An instruction set that this processor has. All of them find the same candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Isa {
    /// Slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            (Kind::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx2, is_x86_feature_detected!("avx2")),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512, is_x86_feature_detected!("avx512f")),
        ];
        kinds.into_iter().filter_map(|(kind, present)| present.then_some(Self(kind)))
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Kind::Portable))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "AVX-512",
        }
    }

    /// The first candidate in `from..data.len()`. `from` is at least `WINDOW`.
    pub(super) fn first_candidate(self, data: &[u8], from: usize, threshold: u32) -> Option<usize> {
        match self.0 {
            Kind::Portable => portable(data, from, threshold),
            // SAFETY: only `available` makes this kind, after it has found AVX2.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { super::x86::avx2(data, from, threshold) },
            // SAFETY: only `available` makes this kind, after it has found AVX-512F.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { super::x86::avx512(data, from, threshold) },
        }
    }
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

fn hash(window: &[u8]) -> u32 {
    window.chunks_exact(4).fold(0, |sum: u32, w| sum.wrapping_add(word(w)).wrapping_mul(M))
}

/// Four rolling hashes, since positions four bytes apart share seven of their eight words.
pub(super) fn portable(data: &[u8], from: usize, threshold: u32) -> Option<usize> {
    const OLDEST: u32 = M.wrapping_pow(8);
    let mut recent = [0; 4];
    for (at, slot) in (from..data.len()).zip(&mut recent) {
        *slot = hash(&data[at - WINDOW..at]);
        if *slot >= threshold {
            return Some(at);
        }
    }
    let windows = data.get(from - WINDOW..)?.windows(WINDOW + 4);
    for (at, window) in (from + 4..data.len()).zip(windows) {
        let change = word(&window[WINDOW..]).wrapping_sub(word(window).wrapping_mul(OLDEST));
        let next = recent[0].wrapping_add(change).wrapping_mul(M);
        if next >= threshold {
            return Some(at);
        }
        recent = [recent[1], recent[2], recent[3], next];
    }
    None
}
