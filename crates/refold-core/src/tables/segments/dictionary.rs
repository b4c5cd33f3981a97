//! A block's texts, each once. It stops looking for repetitions where there are few.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::encode::Cell;
use super::form::Form;
use super::kernels::Values;

/// Its table is at most half full.
const SLOTS: usize = 1024;
/// The key of a text of eight bytes or more has this bit, and no empty slot's is a text's.
const LONG: u64 = 1 << 63;
const EMPTY: u64 = !0 >> 1;

pub(super) struct Dictionary {
    pub bytes: Vec<u8>,
    pub ends: Vec<i64>,
    /// A key, which is a short text itself or a hash, and the text's number.
    slots: Box<[(u64, u32); SLOTS]>,
    filled: Vec<usize>,
    has_given_up: bool,
}

impl Default for Dictionary {
    fn default() -> Self {
        let (bytes, ends, filled, has_given_up) = Default::default();
        Self { bytes, ends, slots: Box::new([(EMPTY, 0); SLOTS]), filled, has_given_up }
    }
}

impl Dictionary {
    pub fn clear(&mut self) {
        self.filled.drain(..).for_each(|slot| self.slots[slot].0 = EMPTY);
        self.bytes.clear();
        self.ends.clear();
        self.has_given_up = false;
    }

    /// For cells whose forms say that they are text.
    #[inline(never)]
    pub fn number_all(&mut self, block: &[u8], cells: &[Cell], to: &mut Values) {
        for (row, (number, &cell)) in to.numbers.iter_mut().zip(cells).enumerate() {
            if cell.start > cell.end {
                (to.forms[row], *number) = (Form::ABSENT.into(), 0);
            } else {
                *number = self.number_of(block, cell, row);
            }
        }
    }

    #[inline(always)]
    pub fn number_of(&mut self, block: &[u8], cell: Cell, row: usize) -> i64 {
        let (start, len) = (cell.start as usize, (cell.end - cell.start) as usize);
        if let Some(&bytes) = block.get(start..).and_then(<[u8]>::first_chunk).filter(|_| len < 8) {
            let key = u64::from_le_bytes(bytes) & !(!0 << (8 * len)) | (len as u64) << 56;
            let (found, number) = self.slots[slot_of(key)];
            if found == key {
                return number.into();
            }
        }
        self.look_up(&block[start..start + len], row)
    }

    #[inline(never)]
    pub fn look_up(&mut self, text: &[u8], row: usize) -> i64 {
        if self.has_given_up {
            return self.push(text);
        }
        let key = match text.len() {
            len @ ..8 => {
                text.iter().rfold(0, |key, &b| key << 8 | u64::from(b)) | (len as u64) << 56
            }
            _ => FixedState::default().hash_one(text) | LONG,
        };
        let mut slot = slot_of(key);
        while let (found, number) = self.slots[slot]
            && found != EMPTY
        {
            if found == key && (key < LONG || self.text(number as usize) == text) {
                return number.into();
            }
            slot = (slot + 1) % SLOTS;
        }
        if self.filled.len() < SLOTS / 2 {
            self.slots[slot] = (key, self.ends.len() as u32);
            self.filled.push(slot);
        }
        self.has_given_up = self.ends.len() >= 64 && 8 * self.ends.len() > 7 * row;
        self.push(text)
    }

    fn text(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[number] as usize]
    }

    pub fn push(&mut self, text: &[u8]) -> i64 {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len() as i64);
        self.ends.len() as i64 - 1
    }
}

#[inline(always)]
fn slot_of(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}
