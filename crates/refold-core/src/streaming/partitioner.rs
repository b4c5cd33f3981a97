//! Which reducer gets a key, with Java's hash arithmetic.

use super::fields::KeyFields;

#[derive(Clone, Debug)]
pub enum Partitioner {
    /// `HashPartitioner`, the default.
    Hash,
    /// `KeyFieldBasedPartitioner`.
    Fields(KeyFields),
}

impl Partitioner {
    pub fn choose(&self, key: &[u8], partitions: usize) -> usize {
        let hash = match self {
            Self::Hash => add_bytes(1, key),
            Self::Fields(fields) => {
                // This partitioner sees the key as a Java string, in which invalid UTF-8 is lost.
                let text = String::from_utf8_lossy(key);
                let selected =
                    fields.specs.iter().filter_map(|s| fields.select(text.as_bytes(), s));
                match fields.specs.is_empty() {
                    true => text.encode_utf16().map(i32::from).fold(0, add),
                    false => selected.fold(0, add_bytes),
                }
            }
        };
        (hash & i32::MAX) as usize % partitions
    }
}

fn add(hash: i32, unit: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(unit)
}

fn add_bytes(hash: i32, bytes: &[u8]) -> i32 {
    bytes.iter().map(|&byte| i32::from(byte as i8)).fold(hash, add)
}
