//! Cuts a stream into chunks through one buffer that stays in the processor's cache.

use std::io::{self, Read};

use super::device::Cuts;
use crate::chunk::{Chunk, Chunker};

pub(crate) struct Cutter<R> {
    chunker: Chunker,
    reader: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    exhausted: bool,
    is_frugal: bool,
}

impl<R: Read> Cuts for Cutter<R> {
    fn next(&mut self, expected: Option<&Chunk>) -> io::Result<Option<(Chunk, &[u8])>> {
        let chunk = match expected {
            Some(expected) if self.starts_with(expected)? => *expected,
            _ => match self.search()? {
                0 => return Ok(None),
                len => self.chunker.chunk_of(&self.buffered()[..len]),
            },
        };
        let start = self.start;
        self.start += chunk.len as usize;
        Ok(Some((chunk, &self.buffer[start..self.start])))
    }
}

impl<R: Read> Cutter<R> {
    /// `reader` yields at most `most` bytes, which spares a small file a large buffer.
    pub fn new(chunker: Chunker, reader: R, most: u64) -> Self {
        let capacity = (2 * chunker.longest() as u64).min(most.saturating_add(1));
        let buffer = vec![0; capacity as usize];
        Self { chunker, reader, buffer, start: 0, end: 0, exhausted: false, is_frugal: false }
    }

    /// For bytes that are dear: it reads only as often as the next cut needs.
    pub fn frugal(self) -> Self {
        Self { is_frugal: true, ..self }
    }

    fn starts_with(&mut self, chunk: &Chunk) -> io::Result<bool> {
        let len = chunk.len as usize;
        while self.buffered().len() < len.min(self.buffer.len()) && !self.exhausted {
            self.refill()?;
        }
        Ok(self.buffered().get(..len).is_some_and(|bytes| self.chunker.chunk_of(bytes) == *chunk))
    }

    fn search(&mut self) -> io::Result<usize> {
        loop {
            match self.chunker.cut(self.buffered()) {
                Some(len) => return Ok(len),
                None if self.exhausted => return Ok(self.buffered().len()),
                None => self.refill()?,
            }
        }
    }

    fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn refill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while !self.exhausted && self.end < self.buffer.len() {
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.exhausted = true,
                Ok(read) => {
                    self.end += read;
                    if self.is_frugal {
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
