//! A pack: a file with some segments of one column.
//!
//! ```text
//! (segment, checksum)…  (key, length)…  count  checksum
//! ```
//!
//! A segment's name has two halves. The first is its key in the directory, and the second seeds its
//! checksum, together with its column's key. So a segment that is damaged, or that is of another
//! block or column, is never handed out.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::digest::Digest;

const ENTRY: usize = 12;
const CHECKSUM: usize = 8;

/// The name of a block under one layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name {
    #[serde(with = "postcard::fixint::le")]
    pub key: u64,
    #[serde(with = "postcard::fixint::le")]
    pub seed: u64,
}

impl Name {
    pub fn of(digest: Digest) -> Self {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| digest[at + i]));
        Self { key: word(0), seed: word(8) }
    }

    /// One number for it and for whatever the `salt` stands for.
    pub fn salted(self, salt: u128) -> u128 {
        (u128::from(self.key) << 64 | u128::from(self.seed)) ^ salt
    }
}

/// Segments on their way to a pack.
#[derive(Default)]
pub(super) struct Pending {
    pub bytes: Vec<u8>,
    /// Their keys and lengths.
    pub entries: Vec<(u64, u32)>,
}

impl Pending {
    pub fn push(&mut self, name: Name, segment: &[u8]) {
        self.bytes.extend_from_slice(segment);
        self.bytes.extend(XxHash3_64::oneshot_with_seed(name.seed, segment).to_le_bytes());
        self.entries.push((name.key, (segment.len() + CHECKSUM) as u32));
    }
}

/// The segment in `stored`, if it is intact.
pub(super) fn checked(stored: &[u8], seed: u64) -> Option<&[u8]> {
    let (segment, checksum) = stored.split_last_chunk::<CHECKSUM>()?;
    (XxHash3_64::oneshot_with_seed(seed, segment).to_le_bytes() == *checksum).then_some(segment)
}

/// A pack that is being written. It holds no file open, since a table may have many columns.
#[derive(Default)]
pub(super) struct Writer {
    pub size: u64,
    directory: Vec<u8>,
    hasher: blake3::Hasher,
}

impl Writer {
    pub fn append(&mut self, path: &Path, pending: &Pending) -> io::Result<()> {
        for (key, len) in &pending.entries {
            self.directory.extend(key.to_le_bytes());
            self.directory.extend(len.to_le_bytes());
        }
        self.write(path, &pending.bytes)
    }

    /// Gives the digest of the whole file.
    pub fn finish(mut self, path: &Path) -> io::Result<Digest> {
        let mut end = std::mem::take(&mut self.directory);
        end.extend((end.len() as u64 / ENTRY as u64).to_le_bytes());
        end.extend(XxHash3_64::oneshot_with_seed(0, &end).to_le_bytes());
        self.write(path, &end)?;
        Ok(self.hasher.finalize().into())
    }

    fn write(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        File::options().create(self.size == 0).append(true).open(path)?.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(())
    }
}

/// The keys and lengths of its segments, in order.
pub(super) fn directory(path: &Path) -> io::Result<Vec<(u64, u32)>> {
    let (file, damaged) = (File::open(path)?, || io::Error::from(ErrorKind::InvalidData));
    let (size, mut count) = (file.metadata()?.len(), [0; 8]);
    let counted = size.checked_sub(16).ok_or_else(damaged)?;
    file.read_exact_at(&mut count, counted)?;
    let listed = u64::from_le_bytes(count).saturating_mul(ENTRY as u64);
    let start = counted.checked_sub(listed).ok_or_else(damaged)?;
    let mut end = vec![0; (size - start) as usize];
    file.read_exact_at(&mut end, start)?;
    let entry = |bytes: &[u8; ENTRY]| {
        let key = u64::from_le_bytes(std::array::from_fn(|at| bytes[at]));
        (key, u32::from_le_bytes(std::array::from_fn(|at| bytes[8 + at])))
    };
    let entries: Vec<_> =
        checked(&end, 0).ok_or_else(damaged)?.as_chunks().0.iter().map(entry).collect();
    let listed: u64 = entries.iter().map(|&(_, len)| u64::from(len)).sum();
    (listed == start).then_some(entries).ok_or_else(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_lists_no_more_bytes_than_its_pack_has() {
        let read = |len| {
            let (file, mut writer) = (tempfile::NamedTempFile::new().unwrap(), Writer::default());
            writer
                .append(file.path(), &Pending { bytes: vec![0; 9], entries: vec![(1, len)] })
                .unwrap();
            writer.finish(file.path()).unwrap();
            directory(file.path()).ok()
        };
        assert_eq!([read(9), read(u32::MAX)], [Some(vec![(1, 9)]), None]);
    }
}
