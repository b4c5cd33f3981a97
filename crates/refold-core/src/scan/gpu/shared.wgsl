// What the three kernels share. `ring.rs` puts its constants in front.

// One buffer of a file. Every position counts from the start of `words`.
struct Input {
    len: u32,
    is_first: u32,
    is_last: u32,
    // How far this buffer starts after the one before it.
    step: u32,
    // The chunker's.
    min: u32,
    max: u32,
    near: u32,
    threshold: u32,
    padding: array<u32, HEADER / 4 - 8>,
    words: array<u32>,
}

struct Chunk {
    digest: array<u32, 8>,
    len: u32,
    tail: u32,
    start: u32,
}

struct Found {
    count: u32,
    // Where the last chunk ends. The next buffer's chunks go on from there.
    end: u32,
    chunks: array<Chunk>,
}

// Of 32 positions, the ones of some kind.
struct Marks {
    bits: u32,
    // None of that kind lies between these and `skip_to`.
    skip_to: u32,
}

const CANDIDATES = 0u;
const LINE_ENDS = 1u;

@group(0) @binding(0) var<storage, read> input: Input;
@group(0) @binding(1) var<storage, read_write> marks: array<array<Marks, 2>>;
@group(0) @binding(2) var<storage, read_write> found: Found;

// The word that starts `bytes` into `low`. A shift by 32 would be one by 0.
fn straddling(low: u32, high: u32, bytes: u32) -> u32 {
    return (low >> (8 * bytes)) | ((high << (31 - 8 * bytes)) << 1);
}
