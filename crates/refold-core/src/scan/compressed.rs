//! Compressed files, which are chunked after decompression.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

use super::cutter::Cutter;
use super::device::{Cuts, Follower};
use crate::chunk::{Chunk, Chunker};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub enum Codec {
    Gzip,
    Zstd,
    Bzip2,
}

impl Codec {
    /// Each format allows several streams in a row, as `cat a.gz b.gz` makes.
    fn open(self, file: &File) -> io::Result<Box<dyn Read + '_>> {
        let reader = BufReader::with_capacity(128 << 10, file);
        Ok(match self {
            Self::Gzip => Box::new(Members::new(reader, GzDecoder::new, GzDecoder::into_inner)),
            Self::Bzip2 => Box::new(Members::new(reader, BzDecoder::new, BzDecoder::into_inner)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(reader)?;
                // The default refuses what `zstd --long=28` and above write.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
        })
    }
}

/// The content of the members of a gzip or bzip2 file, which may end in the zeros with which tapes
/// and some archivers fill a block. Anything else after a member must be another member.
struct Members<R, D> {
    /// None at the end.
    decoder: Option<D>,
    begin: fn(R) -> D,
    end: fn(D) -> R,
}

impl<R, D> Members<R, D> {
    fn new(reader: R, begin: fn(R) -> D, end: fn(D) -> R) -> Self {
        Self { decoder: Some(begin(reader)), begin, end }
    }
}

impl<R: BufRead, D: Read> Read for Members<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let mut reader = (self.end)(self.decoder.take().expect("it has just been read"));
            if has_member(&mut reader)? {
                self.decoder = Some((self.begin)(reader));
            }
        }
        Ok(0)
    }
}

/// False if nothing but zeros is left. `gzip -d` drops what follows zeros, with a warning.
fn has_member(reader: &mut impl BufRead) -> io::Result<bool> {
    if reader.fill_buf()?.first().is_some_and(|&byte| byte != 0) {
        return Ok(true);
    }
    match reader.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()? {
        None => Ok(false),
        Some(_) => Err(io::Error::other("more bytes follow the zeros that pad its end")),
    }
}

/// A decoder's own errors carry no system error number.
fn blame_data(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(_) => error.into(),
        None => Error::Invalid(error.to_string()),
    }
}

/// The chunks of the decompressed content. Those that fit in `room` bytes also go to `copy`, so
/// that tasks need not decompress a second time.
pub fn scan_compressed(
    file: &File,
    codec: Codec,
    chunker: Chunker,
    copy: &mut impl Write,
    room: u64,
    follower: Option<&dyn Follower>,
) -> Result<Vec<Chunk>> {
    let mut cutter = Cutter::new(chunker, codec.open(file)?, u64::MAX);
    let (mut chunks, mut size) = (Vec::new(), 0);
    let mut visitor = follower.map(Follower::visitor);
    while let Some((chunk, bytes)) = cutter.next(None).map_err(blame_data)? {
        if let Some(visitor) = &mut visitor {
            visitor.visit(size, &chunk, bytes, true);
        }
        size += u64::from(chunk.len);
        if size <= room {
            copy.write_all(bytes)?;
        }
        chunks.push(chunk);
    }
    Ok(chunks)
}

pub fn decompress(file: &File, codec: Codec, most: u64, copy: &mut impl Write) -> Result<()> {
    let mut decoded = BufReader::with_capacity(256 << 10, codec.open(file)?.take(most));
    io::copy(&mut decoded, copy).map_err(blame_data)?;
    Ok(())
}
