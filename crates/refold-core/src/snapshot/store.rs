//! Where a repository's files lie.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use crate::digest::Digest;

/// Files are written once, appear whole or not at all, and are durable when `write` returns.
pub trait Store: Send + Sync {
    /// The names and sizes of the files in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;
    /// `None` if there is no such file, and fewer bytes if it ends sooner.
    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Option<Bytes>>;
    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    fn delete(&self, path: &str) -> io::Result<()>;
    /// Reading this many unwanted bytes costs as much as one more request does.
    fn gap(&self) -> u64;
}

pub(super) const PACKS: &str = "packs";
pub(super) const INDEXES: &str = "indexes";
pub(super) const SUMMARIES: &str = "summaries";

pub(super) fn path_of(folder: &str, name: &Digest) -> String {
    format!("{folder}/{}", blake3::Hash::from(*name).to_hex())
}

/// Sorted, and without the files that are not named by a digest.
pub(super) fn named_in(store: &dyn Store, folder: &str) -> io::Result<Vec<(Digest, u64)>> {
    let named = |(name, size)| Some((blake3::Hash::from_hex(name).ok()?.into(), size));
    let mut files: Vec<_> = store.list(folder)?.into_iter().filter_map(named).collect();
    files.sort_unstable();
    Ok(files)
}
