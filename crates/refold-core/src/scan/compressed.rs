//! Compressed files, which are chunked after decompression.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use super::cutter::Cutter;
use super::device::Cuts;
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
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(reader)?;
                // The default refuses what `zstd --long=28` and above write.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
        })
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
) -> Result<Vec<Chunk>> {
    let mut cutter = Cutter::new(chunker, codec.open(file)?, u64::MAX);
    let (mut chunks, mut size) = (Vec::new(), 0);
    while let Some((chunk, bytes)) = cutter.next(None).map_err(blame_data)? {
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
