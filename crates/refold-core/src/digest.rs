//! BLAKE3 names for bytes, lists and files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

pub type Digest = [u8; 32];

pub fn of_bytes(bytes: &[u8]) -> Digest {
    blake3::hash(bytes).into()
}

/// Each part is preceded by its length, so no two lists share a digest.
pub fn of_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

pub fn of_file(path: &Path) -> io::Result<Digest> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path)?)?;
    Ok(hasher.finalize().into())
}

/// Copies `from` to `to`, and hashes each block while the processor's cache still has it.
pub fn of_copy(mut from: impl Read, mut to: impl Write) -> io::Result<Digest> {
    const BLOCK: usize = 256 << 10;
    let (mut hasher, mut block) = (blake3::Hasher::new(), Vec::with_capacity(BLOCK));
    // Whole blocks keep the hasher on its widest path.
    while from.by_ref().take(BLOCK as u64).read_to_end(&mut block)? > 0 {
        hasher.update(&block);
        to.write_all(&block)?;
        block.clear();
    }
    Ok(hasher.finalize().into())
}
