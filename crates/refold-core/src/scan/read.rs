//! Reads chunks back, and lets no byte through that differs from what the scan saw.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;

use crate::chunk::Chunk;
use crate::{Error, Result, digest};

/// Fills `bytes` with the `chunk` that starts at `offset`.
pub fn read_chunk(file: &File, offset: u64, chunk: &Chunk, bytes: &mut [u8]) -> Result<()> {
    match file.read_exact_at(bytes, offset) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(Error::Changed),
        other => other?,
    }
    if !digest::names(&chunk.digest, bytes) {
        return Err(Error::Changed);
    }
    Ok(())
}

/// Hands `consume` each of the consecutive `chunks` that start at `offset`.
pub fn read_chunks(
    file: &File,
    mut offset: u64,
    chunks: &[Chunk],
    mut consume: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; chunks.iter().map(|chunk| chunk.len).max().unwrap_or(0) as usize];
    for chunk in chunks {
        let bytes = &mut buffer[..chunk.len as usize];
        read_chunk(file, offset, chunk, bytes)?;
        consume(bytes)?;
        offset += u64::from(chunk.len);
    }
    Ok(())
}

/// Writes the bytes `wanted` of the `chunks` that start at `offset`. Gives the last one written.
pub fn copy_chunks(
    file: &File,
    offset: u64,
    chunks: &[Chunk],
    wanted: std::ops::Range<u64>,
    out: &mut impl Write,
) -> Result<Option<u8>> {
    let (mut at, mut last) = (offset, None);
    read_chunks(file, offset, chunks, |bytes| {
        let within = |place: u64| place.saturating_sub(at).min(bytes.len() as u64) as usize;
        let part = &bytes[within(wanted.start)..within(wanted.end)];
        (at, last) = (at + bytes.len() as u64, part.last().copied().or(last));
        Ok(out.write_all(part)?)
    })?;
    Ok(last)
}
