//! The run file, as `docs/formats.md` specifies it: zstd blocks of (key, values) entries.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::path::Path;

use zstd::bulk::{Compressor, Decompressor};
use zstd::stream::read::Decoder;

use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"refoldR1";
/// An entry or a block is closed by the addition that takes it to this size.
const FULL: usize = 128 << 10;
/// Only a long record makes a block larger. Its stated length is then not trusted with memory.
const USUAL_BLOCK: u64 = 8 * FULL as u64;
/// Above what the levels that runs are written at ask for.
const WINDOW_LOG: u32 = 23;

/// What a run holds: distinct keys, and bytes before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub keys: u64,
    pub bytes: u64,
}

/// Appends `bytes`, preceded by their length in LEB128.
#[inline]
pub(super) fn put(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut len = bytes.len();
    while len >= 0x80 {
        out.push(len as u8 | 0x80);
        len >>= 7;
    }
    out.push(len as u8);
    out.extend_from_slice(bytes);
}

/// Where the bytes lie that `put` wrote at `at`.
#[inline]
pub(super) fn take(data: &[u8], mut at: usize) -> Option<Range<usize>> {
    let mut len = 0;
    for shift in (0..35).step_by(7) {
        let byte = *data.get(at)?;
        at += 1;
        len |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return (len <= data.len() - at).then(|| at..at + len);
        }
    }
    None
}

/// The values that are packed in an entry.
pub fn values(packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let range = take(packed, at)?;
        at = range.end;
        Some(&packed[range])
    })
}

/// The first 8 bytes of a key as a number, which settles most comparisons.
#[inline]
pub(super) fn prefix(key: &[u8]) -> u64 {
    // A short key is covered by loads that overlap, which spares a loop of uncertain length.
    let len = key.len();
    if let Some(first) = key.first_chunk() {
        u64::from_be_bytes(*first)
    } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        let [first, last] = [first, last].map(|word| u64::from(u32::from_be_bytes(*word)));
        first << 32 | last << (64 - 8 * len)
    } else if len > 0 {
        let byte = |at: usize| u64::from(key[at]) << (56 - 8 * at);
        byte(0) | byte(len / 2) | byte(len - 1)
    } else {
        0
    }
}

fn damaged() -> Error {
    Error::Invalid("a sorted run is damaged".into())
}

/// Takes records in key order. Lines that need no order are the values of one empty key.
pub struct RunWriter {
    file: File,
    compressor: Compressor<'static>,
    block: Vec<u8>,
    key: Vec<u8>,
    packed: Vec<u8>,
    totals: Totals,
}

impl RunWriter {
    pub fn create(path: &Path) -> Result<Self> {
        Self::at_level(path, 1)
    }

    /// For a run that is read once and at once, and so is hardly worth compressing.
    pub(super) fn create_fleeting(path: &Path) -> Result<Self> {
        Self::at_level(path, -1000)
    }

    fn at_level(path: &Path, level: i32) -> Result<Self> {
        let mut file = File::create(path)?;
        file.write_all(&MAGIC)?;
        let [block, key, packed] = Default::default();
        let (compressor, totals) = (Compressor::new(level)?, Totals::default());
        Ok(Self { file, compressor, block, key, packed, totals })
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.move_to(key)?;
        put(&mut self.packed, value);
        if self.packed.len() >= FULL { self.close_entry() } else { Ok(()) }
    }

    /// The same as `push` for each of the packed values.
    pub fn push_packed(&mut self, key: &[u8], packed: &[u8]) -> Result<()> {
        if packed.is_empty() {
            return Ok(());
        }
        self.move_to(key)?;
        if self.packed.len() + packed.len() < FULL {
            self.packed.extend_from_slice(packed);
            return Ok(());
        }
        values(packed).try_for_each(|value| self.push(key, value))
    }

    pub fn finish(mut self) -> Result<Totals> {
        self.close_entry()?;
        self.close_block()?;
        self.file.write_all(&[0; 16])?;
        Ok(self.totals)
    }

    fn move_to(&mut self, key: &[u8]) -> Result<()> {
        // `memcmp` on two empty slices touches unmapped memory under a mask, which is very slow.
        let same = if key.is_empty() { self.key.is_empty() } else { self.key == key };
        if self.totals.keys == 0 || !same {
            debug_assert!(self.key.as_slice() <= key);
            self.close_entry()?;
            key.clone_into(&mut self.key);
            self.totals.keys += 1;
        }
        Ok(())
    }

    fn close_entry(&mut self) -> Result<()> {
        if !self.packed.is_empty() {
            put(&mut self.block, &self.key);
            put(&mut self.block, &self.packed);
            self.packed.clear();
        }
        if self.block.len() >= FULL { self.close_block() } else { Ok(()) }
    }

    fn close_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            let stored = self.compressor.compress(&self.block)?;
            let lengths = [stored.len(), self.block.len()].map(|len| (len as u64).to_le_bytes());
            self.file.write_all(lengths.as_flattened())?;
            self.file.write_all(&stored)?;
            self.totals.bytes += self.block.len() as u64;
            self.block.clear();
        }
        Ok(())
    }
}

/// A cursor over a run's entries. A key with many values has several entries in a row.
pub struct RunReader {
    file: File,
    size: u64,
    block: Vec<u8>,
    key: Range<usize>,
    packed: Range<usize>,
}

impl RunReader {
    /// Opens a run, before its first entry.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut reader = Self { file, size, block: Vec::new(), key: 0..0, packed: 0..0 };
        let mut magic = [0; 8];
        reader.read(&mut magic)?;
        if magic == MAGIC { Ok(reader) } else { Err(damaged()) }
    }

    /// Moves to the next entry, or says that the run has ended.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.packed.end == self.block.len() && !self.next_block()? {
            return Ok(false);
        }
        self.key = take(&self.block, self.packed.end).ok_or_else(damaged)?;
        self.packed = take(&self.block, self.key.end).ok_or_else(damaged)?;
        Ok(true)
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.block[self.key.clone()]
    }

    #[inline]
    pub fn packed(&self) -> &[u8] {
        &self.block[self.packed.clone()]
    }

    fn next_block(&mut self) -> Result<bool> {
        let mut lengths = [[0; 8]; 2];
        self.read(lengths.as_flattened_mut())?;
        let [stored_len, len] = lengths.map(u64::from_le_bytes);
        if stored_len > self.size {
            return Err(damaged());
        }
        if stored_len == 0 {
            return Ok(false);
        }
        let mut stored = vec![0; stored_len as usize];
        self.read(&mut stored)?;
        self.block.clear();
        let unpacked = if len <= USUAL_BLOCK {
            self.block.reserve_exact(len as usize);
            Decompressor::new()?.decompress_to_buffer(&stored, &mut self.block)
        } else {
            let mut decoder = Decoder::with_buffer(stored.as_slice())?;
            decoder.window_log_max(WINDOW_LOG)?;
            decoder.take(len).read_to_end(&mut self.block)
        };
        if unpacked.ok() != Some(len as usize) {
            return Err(damaged());
        }
        self.packed = 0..0;
        Ok(true)
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => damaged(),
            _ => error.into(),
        })
    }
}
