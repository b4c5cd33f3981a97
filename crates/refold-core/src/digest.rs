//! Names for bytes, lists and files. All but the seeded ones are BLAKE3's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use twox_hash::XxHash3_128;

pub type Digest = [u8; 32];

/// The end of every seeded digest.
const SEEDED: [u8; 8] = *b"XXH3-128";

pub fn of_bytes(bytes: &[u8]) -> Digest {
    blake3::hash(bytes).into()
}

/// XXH3-128, and then the `seed` and a tag, so that whoever has the digest can check it.
pub fn seeded(seed: u64, bytes: &[u8]) -> Digest {
    let hash = XxHash3_128::oneshot_with_seed(seed, bytes).to_le_bytes();
    bytemuck::cast([hash, bytemuck::cast([seed.to_le_bytes(), SEEDED])])
}

/// Whether `digest` is that of `bytes`, in either form.
pub fn names(digest: &Digest, bytes: &[u8]) -> bool {
    match bytemuck::cast::<_, [[u8; 8]; 4]>(*digest) {
        [_, _, seed, SEEDED] => seeded(u64::from_le_bytes(seed), bytes) == *digest,
        _ => of_bytes(bytes) == *digest,
    }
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
