//! What is recorded of one long span: the lines that it wrote, and then the ranges that it read.

use bytemuck::{Pod, Zeroable};

use crate::Range;
use crate::sys::memory;

pub const LINE: usize = 64;
/// Reads are cut at multiples of this, so that spans which read the same share their hashes.
pub const PIECE: usize = 256 << 10;

/// Where a span's record lies, and the rest of what is known of it.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// Its thread, its site, and how many spans of both came before it.
    pub key: u64,
    pub segment: u64,
    pub offset: u64,
    /// Of the whole record, in bytes.
    pub size: u64,
    /// The processor time that it would take natively, in nanoseconds.
    pub work: u64,
    pub bytes_read: u64,
    pub lines: u64,
    /// The frame that it ends in. Zero if it has not run.
    pub end: u64,
}

impl Span {
    pub fn numbers(self) -> [u64; 8] {
        bytemuck::cast(self)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Line {
    pub address: usize,
    /// A bit for each byte that was written.
    pub mask: u64,
    pub words: [u64; LINE / 8],
}

impl Line {
    /// # Safety
    /// The line must be writable, and no thread may be running.
    pub unsafe fn apply(&self) {
        // SAFETY: as the caller promises.
        let target = unsafe { memory(self.address..self.address + LINE) };
        let target: &mut [u64] = bytemuck::cast_slice_mut(target);
        for ((old, new), bits) in target.iter_mut().zip(self.words).zip(self.mask.to_le_bytes()) {
            let wanted = WIDENED[usize::from(bits)];
            *old = *old & !wanted | new & wanted;
        }
    }
}

/// Each bit as a byte.
static WIDENED: [u64; 256] = {
    let (mut table, mut bits) = ([0; 256], 1);
    while bits < 256 {
        table[bits] = table[bits >> 1] << 8 | (0xff * (bits as u64 & 1));
        bits += 1;
    }
    table
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Read {
    pub start: usize,
    pub end: usize,
    pub flags: u64,
    /// If it has `OF_INPUT`: the input's name, and the offset in it.
    pub input: u64,
    pub offset: usize,
    pub hash: [u64; 2],
}

impl Read {
    /// These pages showed an input file, so the scan can vouch for them.
    pub const OF_INPUT: u64 = 1;
    /// All that matters is that these pages can be written. They have no hash.
    pub const WRITTEN: u64 = 2;
    /// The span read this word again and again, and did not change it.
    pub const POLLED: u64 = 4;
    /// Only a hint: the span used this page too often for its accesses to be noted one by one.
    pub const HOT: u64 = 8;

    /// Of its input.
    pub fn bytes(&self) -> Range {
        self.offset..self.offset + (self.end - self.start)
    }

    pub fn range(&self) -> Range {
        self.start..self.end
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }
}

/// The hashes of frozen memory, of which many spans may read the same parts.
#[derive(Default)]
pub struct Hashes(crate::Map<Range, [u64; 2]>);

impl Hashes {
    pub fn has(&self, range: &Range) -> bool {
        self.0.contains_key(range)
    }

    /// # Safety
    /// It must be readable.
    pub unsafe fn of(&mut self, range: Range) -> [u64; 2] {
        // SAFETY: as the caller promises.
        let hash = || bytemuck::cast(crate::hash(unsafe { memory(range.clone()) }));
        *self.0.entry(range.clone()).or_insert_with(hash)
    }
}
