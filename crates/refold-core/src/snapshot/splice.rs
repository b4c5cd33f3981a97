//! Saves a file of which only some stretches have changed, without reading the others.
//!
//! Cutting starts at the chunk in which a change starts, and stops at the first cut after it that
//! the old version has too. The list of chunks is then spliced in the same way.
//!
//! Invariant: the content is the one that saving the whole file would give.
//!
//! Cost: the changed bytes, and a chunk or two at each end of a change.

use std::io::{self, Read};
use std::ops::Range;

use super::chunk_list::{ChunkList, RECORD, Start, spans};
use super::entry::{Content, total};
use super::saver::{MOST_CHUNKS_IN_AN_ENTRY, Saver};
use crate::chunk::{Chunk, Chunker};
use crate::scan::{Cuts, Cutter};
use crate::{Error, Result};

/// Fills the buffer's start with some bytes from an offset on, and says how many.
pub(super) type Source<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<usize>;

/// Bytes that both versions have.
struct Kept {
    new: Range<u64>,
    old_start: u64,
}

enum Piece {
    /// Chunks of the old version.
    Old(Range<Start>),
    New(ChunkList),
}

impl Piece {
    /// Its number of chunks, and its bytes.
    fn len(&self) -> Start {
        match self {
            Self::Old(Range { start, end }) => {
                Start { number: end.number - start.number, offset: end.offset - start.offset }
            }
            Self::New(list) => list.end(),
        }
    }
}

/// The new version's chunks.
struct Spliced<'a> {
    old: &'a ChunkList,
    /// Each with its start in the new version.
    pieces: Vec<(Start, Piece)>,
    end: Start,
}

/// The new version has `size` bytes, and those in `same` are as in `old`.
pub(super) fn save(
    saver: &mut Saver,
    old: &ChunkList,
    same: impl Iterator<Item = Range<u64>>,
    size: u64,
    source: Source,
) -> Result<Content> {
    let kept: Vec<_> = same.map(|new| Kept { old_start: new.start, new }).collect();
    let chunks = Splice { old, kept: &kept, size, depth: 0 }.run(saver, source)?;
    if chunks.end.number <= MOST_CHUNKS_IN_AN_ENTRY {
        return Ok(Content { size, chunks: chunks.all()?.into(), ..Content::default() });
    }
    let none = ChunkList::of(old.reader.clone(), Vec::new());
    let list = Splice {
        old: old.parts.as_deref().unwrap_or(&none),
        kept: &chunks.kept_records(),
        size: chunks.end.number as u64 * RECORD,
        depth: 1,
    };
    let parts = list.run(saver, &|at, buffer| chunks.read_records(at, buffer))?.all()?;
    let spans = spans(&parts, |number| chunks.offset_of(number))?;
    saver.stack(Content { size, depth: 1, chunks: parts.into(), spans }, &[])
}

struct Splice<'a, 'b> {
    old: &'a ChunkList,
    kept: &'b [Kept],
    size: u64,
    depth: u8,
}

impl<'a> Splice<'a, '_> {
    fn run(&self, saver: &mut Saver, source: Source) -> Result<Spliced<'a>> {
        let (mut pieces, mut end) = (Vec::new(), Start::default());
        while end.offset < self.size {
            let piece = match self.reusable(end.offset)? {
                Some(old) => Piece::Old(old),
                None => Piece::New(self.cut_from(end.offset, saver, source)?),
            };
            let len = piece.len();
            pieces.push((end, piece));
            end = Start { number: end.number + len.number, offset: end.offset + len.offset };
        }
        Ok(Spliced { old: self.old, pieces, end })
    }

    /// The first stretch that is kept and ends after `at`.
    fn next_kept(&self, at: u64) -> Option<&Kept> {
        self.kept.get(self.kept.partition_point(|kept| kept.new.end <= at))
    }

    /// The old chunks that follow a cut at `at`, if any do.
    fn reusable(&self, at: u64) -> Result<Option<Range<Start>>> {
        let Some(Kept { new, old_start }) = self.next_kept(at).filter(|kept| kept.new.start <= at)
        else {
            return Ok(None);
        };
        let (from, to) = (old_start + at - new.start, old_start + new.end - new.start);
        let first = self.old.at_offset(from)?;
        if first.offset != from {
            return Ok(None);
        }
        // The end of the file cut its last chunk, which therefore serves only at the end.
        let is_inside = to == self.old.end().offset && new.end < self.size;
        let end = self.old.at_offset(to - u64::from(is_inside))?;
        Ok((end.number > first.number).then_some(first..end))
    }

    fn cut_from(&self, at: u64, saver: &mut Saver, source: Source) -> Result<ChunkList> {
        let (before, after) = self.kept.split_at(self.kept.partition_point(|k| k.new.start <= at));
        let from = before.last().map_or(at, |kept| kept.old_start + at - kept.new.start);
        let to = after.first().map_or(self.old.end().offset, |kept| kept.old_start);
        let earlier = self.old.get(self.old.covering(from..to)?.1)?;

        let (left, chunker) = (self.size - at, Chunker::new(Chunker::AVERAGE));
        let cutter = Cutter::new(chunker, Reading { source, at }.take(left), left).frugal();
        let cuts = &mut UntilReusable { splice: self, cutter, at };
        let unwrapped = |error: io::Error| error.downcast().unwrap_or_else(Error::Io);
        let (chunks, _) = saver.cut(cuts, self.depth, &earlier, &unwrapped)?;
        if total(&chunks) == 0 {
            return Err(Error::Changed);
        }
        Ok(ChunkList::of(self.old.reader.clone(), chunks))
    }
}

struct Reading<'a> {
    source: Source<'a>,
    at: u64,
}

impl Read for Reading<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = (self.source)(self.at, buffer).map_err(io::Error::other)?;
        self.at += read as u64;
        Ok(read)
    }
}

struct UntilReusable<'a, R> {
    splice: &'a Splice<'a, 'a>,
    cutter: Cutter<R>,
    at: u64,
}

impl<R: Read> Cuts for UntilReusable<'_, R> {
    fn next(&mut self, expected: Option<&Chunk>) -> io::Result<Option<(Chunk, &[u8])>> {
        if self.splice.reusable(self.at).map_err(io::Error::other)?.is_some() {
            return Ok(None);
        }
        Ok(self.cutter.next(expected)?.inspect(|(chunk, _)| self.at += u64::from(chunk.len)))
    }
}

impl Spliced<'_> {
    fn all(&self) -> Result<Vec<Chunk>> {
        let chunks = self.pieces.iter().map(|(_, piece)| match piece {
            Piece::Old(old) => self.old.get(old.start.number..old.end.number),
            Piece::New(list) => list.get(0..usize::MAX),
        });
        Ok(chunks.collect::<Result<Vec<_>>>()?.concat())
    }

    fn holding(&self, number: usize) -> &(Start, Piece) {
        &self.pieces[self.pieces.partition_point(|(start, _)| start.number <= number) - 1]
    }

    fn offset_of(&self, number: usize) -> Result<u64> {
        let (start, piece) = self.holding(number);
        let within = number - start.number;
        Ok(start.offset
            + match piece {
                Piece::Old(old) => {
                    self.old.offset_of(old.start.number + within)? - old.start.offset
                }
                Piece::New(list) => list.offset_of(within)?,
            })
    }

    /// The stretches of the list's bytes that the old list's parts have too.
    fn kept_records(&self) -> Vec<Kept> {
        let kept = self.pieces.iter().filter_map(|(start, piece)| {
            let (Piece::Old(old), Some(_)) = (piece, &self.old.parts) else { return None };
            let [from, len] = [start.number, piece.len().number].map(|n| n as u64 * RECORD);
            Some(Kept { new: from..from + len, old_start: old.start.number as u64 * RECORD })
        });
        kept.collect()
    }

    /// The list as a `Source`.
    fn read_records(&self, at: u64, buffer: &mut [u8]) -> Result<usize> {
        let (start, piece) = self.holding((at / RECORD) as usize);
        let within = at - start.number as u64 * RECORD;
        let most = (piece.len().number as u64 * RECORD - within).min(buffer.len() as u64);
        let (list, at) = match piece {
            Piece::Old(old) => (self.old, old.start.number as u64 * RECORD + within),
            Piece::New(list) => (list, within),
        };
        let bytes = match &list.parts {
            Some(parts) => parts.rest_of_chunk(at)?,
            None => {
                let chunks =
                    list.get((at / RECORD) as usize..(at + most).div_ceil(RECORD) as usize)?;
                bytes::Bytes::from(Chunk::encode(&chunks)).slice((at % RECORD) as usize..)
            }
        };
        let len = bytes.len().min(most as usize);
        buffer[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    }
}
