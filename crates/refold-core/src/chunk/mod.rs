//! Content-defined chunking. `docs/formats.md` is the specification.
//!
//! A chunk ends just after the first line end that follows its first candidate, within bounds.
//!
//! Invariant: where a chunk ends depends on the chunk's own bytes alone. So bytes that have the
//! digest of a known chunk are that chunk, and a rescan need not search them for candidates.
//!
//! Cost: four 32-bit multiplications for each position, 8 or 16 positions at a time.

mod candidates;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use candidates::Isa;
#[cfg(feature = "gpu")]
pub(crate) use candidates::M;

use crate::digest::{self, Digest};
use crate::{Error, Result};

/// A stretch of a file, named by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chunk {
    pub digest: Digest,
    pub len: u32,
    /// How many bytes follow the last line end: 0 if the chunk ends a line, `len` if it has none.
    pub tail: u32,
}

impl Chunk {
    pub const ENCODED_LEN: usize = 40;

    pub fn of(bytes: &[u8]) -> Self {
        Self::named(digest::of_bytes(bytes), bytes)
    }

    fn named(digest: Digest, bytes: &[u8]) -> Self {
        let lines_end = memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        Self { digest, len: bytes.len() as u32, tail: (bytes.len() - lines_end) as u32 }
    }

    pub fn encode(chunks: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(chunks.len() * Self::ENCODED_LEN);
        for chunk in chunks {
            bytes.extend(chunk.digest);
            bytes.extend(chunk.len.to_le_bytes());
            bytes.extend(chunk.tail.to_le_bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Vec<Self>> {
        let damaged = || Error::Invalid("a list of chunks is damaged".into());
        let (records, []) = bytes.as_chunks::<{ Self::ENCODED_LEN }>() else {
            return Err(damaged());
        };
        let longest = Chunker::new(Chunker::AVERAGE).longest();
        let decode = |record: &[u8; Self::ENCODED_LEN]| {
            let number = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| record[at + i]));
            let (len, tail) = (number(32), number(36));
            let digest = std::array::from_fn(|i| record[i]);
            let possible = tail <= len && (1..=longest).contains(&(len as usize));
            possible.then_some(Self { digest, len, tail }).ok_or_else(damaged)
        };
        records.iter().map(decode).collect()
    }
}

/// The rule that cuts chunks of about one size.
#[derive(Clone, Copy, Debug)]
pub struct Chunker {
    min: usize,
    max: usize,
    near: usize,
    threshold: u32,
    seed: Option<u64>,
    isa: Isa,
}

impl Chunker {
    /// The size that every stored tree uses. Smaller ones give `--check` and tests other splits.
    pub const AVERAGE: usize = 64 << 10;
    pub const SMALLEST_AVERAGE: usize = 4 * candidates::WINDOW;

    pub fn new(average: usize) -> Self {
        Self::with_seed(average, None)
    }

    /// With a `seed`, it is the quicker rule for a table whose rows are compared. Its chunks are
    /// twice as long, only their last eighth is searched, and the rows' hash function names them.
    pub fn with_seed(average: usize, seed: Option<u64>) -> Self {
        let average = average.clamp(Self::SMALLEST_AVERAGE, Self::AVERAGE);
        let searched = if seed.is_some() { average / 4 } else { average - average / 4 };
        let min = if seed.is_some() { 2 * average } else { average } - searched;
        Self {
            min,
            max: average * 4,
            near: Self::AVERAGE / 4,
            threshold: u32::MAX - u32::MAX / searched as u32,
            seed,
            isa: Isa::best(),
        }
    }

    pub fn using(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// `min`, `max`, `near` and `threshold`, for a device that follows the rule by itself.
    pub fn rule(&self) -> [u32; 4] {
        [self.min as u32, self.max as u32, self.near as u32, self.threshold]
    }

    pub fn is_seeded(&self) -> bool {
        self.seed.is_some()
    }

    pub fn chunk_of(&self, bytes: &[u8]) -> Chunk {
        match self.seed {
            Some(seed) => Chunk::named(digest::seeded(seed, bytes), bytes),
            None => Chunk::of(bytes),
        }
    }

    pub fn longest(&self) -> usize {
        self.max + self.near
    }

    /// The length of the chunk that starts `data`, or `None` if `data` ends before it does.
    pub fn cut(&self, data: &[u8]) -> Option<usize> {
        let searched = &data[..data.len().min(self.max)];
        let candidate = (self.isa.first_candidate(searched, self.min, self.threshold))
            .or((data.len() >= self.max).then_some(self.max))?;
        // With no line end near, the cut falls where the search stopped rather than back at the
        // candidate, so that it never depends on bytes of the next chunk.
        let furthest = candidate + self.near;
        match memchr::memchr(b'\n', &data[candidate..data.len().min(furthest)]) {
            Some(at) => Some(candidate + at + 1),
            None => (data.len() >= furthest).then_some(furthest),
        }
    }

    /// The chunks of `data`, the last of which may be short.
    pub fn split<'a>(&self, mut data: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let len = self.cut(data).unwrap_or(data.len());
            data.split_off(..len).filter(|chunk| !chunk.is_empty())
        })
    }
}
