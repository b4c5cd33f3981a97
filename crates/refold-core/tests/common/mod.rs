//! Inputs that every implementation can make for itself.

/// The high bytes of a 64-bit linear congruential generator, as `docs/formats.md` gives it.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..len).map(|_| next()).collect()
}

/// Noise, lines of digits, one endless line, zeros, or a short period.
pub fn sample(kind: u8, seed: u64, len: usize) -> Vec<u8> {
    let shape = |(at, byte): (usize, u8)| match kind % 5 {
        0 => byte,
        1 if byte < 6 => b'\n',
        1 | 2 => b'0' + byte % 10,
        3 => 0,
        _ => b"the same line\n"[at % 14],
    };
    noise(seed, len).into_iter().enumerate().map(shape).collect()
}
