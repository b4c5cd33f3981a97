//! A content's chunks, found by offset or by number.
//!
//! A long list is stored as chunks itself, its *parts*. A *page* is the records that start in one
//! part. Where the entry says how many bytes each page spans, a page is fetched when first needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::entry::{Content, total};
use super::reader::Reader;
use crate::chunk::Chunk;
use crate::{Error, Result};

pub(super) const RECORD: u64 = Chunk::ENCODED_LEN as u64;
/// A shorter list is cheap to fetch whole, so its entry has no spans.
const SHORTEST_PAGED: u64 = 256 << 10;

pub(super) fn lost() -> Error {
    Error::Invalid("it is damaged or missing in the repository".into())
}

/// Where a chunk starts. The one past the last starts at the end.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Start {
    pub number: usize,
    pub offset: u64,
}

struct Page {
    chunks: Vec<Chunk>,
    offsets: Vec<u64>,
}

impl Page {
    fn new(chunks: Vec<Chunk>, mut offset: u64) -> Self {
        let offsets = chunks.iter().map(|chunk| {
            offset += u64::from(chunk.len);
            offset - u64::from(chunk.len)
        });
        Self { offsets: offsets.collect(), chunks }
    }
}

pub(super) struct ChunkList {
    pub reader: Arc<Reader>,
    /// Of each page, and then the end.
    starts: Vec<Start>,
    pages: Vec<OnceLock<Page>>,
    /// The list's own chunks, unless the entry holds it.
    pub parts: Option<Box<ChunkList>>,
}

impl ChunkList {
    pub fn of(reader: Arc<Reader>, chunks: Vec<Chunk>) -> Self {
        let end = Start { number: chunks.len(), offset: total(&chunks) };
        let pages = vec![OnceLock::from(Page::new(chunks, 0))];
        Self { reader, starts: vec![Start::default(), end], pages, parts: None }
    }

    pub fn open(reader: &Arc<Reader>, content: &Content) -> Result<Self> {
        let of = |chunks| Self::of(reader.clone(), chunks);
        if content.spans.is_empty() {
            let mut levels = reader.levels(content)?.ok_or_else(lost)?.into_iter().map(of);
            let list = levels.next().expect("there is a depth 0");
            return Ok(Self { parts: levels.next().map(Box::new), ..list });
        }
        let parts = reader.levels_from(1, content)?.ok_or_else(lost)?.swap_remove(0);
        let (mut starts, mut offset) = (vec![Start::default()], 0u64);
        for (number, span) in page_ends(&parts).zip(&content.spans) {
            offset = offset.checked_add(*span).ok_or_else(lost)?;
            starts.push(Start { number, offset });
        }
        let fits = parts.len() == content.spans.len() && total(&parts).is_multiple_of(RECORD);
        if !fits || offset != content.size {
            return Err(lost());
        }
        let pages = parts.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { reader: reader.clone(), starts, pages, parts: Some(Box::new(of(parts))) })
    }

    pub fn end(&self) -> Start {
        self.starts[self.pages.len()]
    }

    fn page(&self, at: usize) -> Result<&Page> {
        if let Some(page) = self.pages[at].get() {
            return Ok(page);
        }
        let (start, end) = (self.starts[at], self.starts[at + 1]);
        let parts = self.parts.as_ref().expect("only a list with parts has pages to fetch");
        let records = parts.bytes(start.number as u64 * RECORD..end.number as u64 * RECORD)?;
        let chunks = Chunk::decode(&records).ok().filter(|c| total(c) == end.offset - start.offset);
        let page = Page::new(chunks.ok_or_else(lost)?, start.offset);
        Ok(self.pages[at].get_or_init(|| page))
    }

    /// The start of the chunk that holds this byte, or the end.
    pub fn at_offset(&self, offset: u64) -> Result<Start> {
        let at = self.starts.partition_point(|start| start.offset <= offset) - 1;
        if at == self.pages.len() || self.starts[at].offset == offset {
            return Ok(self.starts[at]);
        }
        let offsets = &self.page(at)?.offsets;
        let within = offsets.partition_point(|&start| start <= offset) - 1;
        Ok(Start { number: self.starts[at].number + within, offset: offsets[within] })
    }

    pub fn offset_of(&self, number: usize) -> Result<u64> {
        let at = self.starts.partition_point(|start| start.number <= number) - 1;
        match number - self.starts[at].number {
            0 => Ok(self.starts[at].offset),
            within => Ok(self.page(at)?.offsets[within]),
        }
    }

    /// Those past the end are left out.
    pub fn get(&self, numbers: Range<usize>) -> Result<Vec<Chunk>> {
        let mut chunks = Vec::new();
        for (at, pair) in self.starts.windows(2).enumerate() {
            let (first, end) = (pair[0].number, pair[1].number.min(numbers.end));
            if first.max(numbers.start) < end {
                chunks.extend(
                    &self.page(at)?.chunks[numbers.start.saturating_sub(first)..end - first],
                );
            }
        }
        Ok(chunks)
    }

    /// The first chunk that holds any of these bytes, and the numbers of all that do.
    pub fn covering(&self, bytes: Range<u64>) -> Result<(Start, Range<usize>)> {
        let first = self.at_offset(bytes.start)?;
        let last = self.at_offset(bytes.end.max(bytes.start + 1) - 1)?;
        Ok((first, first.number..self.end().number.min(last.number + 1)))
    }

    pub fn blobs(&self, numbers: Range<usize>) -> Result<Vec<Bytes>> {
        self.reader.read_chunks(&self.get(numbers)?)?.ok_or_else(lost)
    }

    fn bytes(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        let (first, numbers) = self.covering(bytes.clone())?;
        Ok(cut_out(&self.blobs(numbers)?, first.offset, bytes))
    }

    /// The bytes from here to the end of their chunk.
    pub fn rest_of_chunk(&self, offset: u64) -> Result<Bytes> {
        let start = self.at_offset(offset)?;
        let blob = self.blobs(start.number..start.number + 1)?.pop().ok_or_else(lost)?;
        Ok(blob.slice((offset - start.offset) as usize..))
    }
}

/// The `wanted` bytes of neighbouring blobs, the first of which starts at `offset`.
pub(super) fn cut_out(blobs: &[Bytes], mut offset: u64, wanted: Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity((wanted.end - wanted.start) as usize);
    for blob in blobs {
        let within = |at: u64| (at.saturating_sub(offset) as usize).min(blob.len());
        bytes.extend_from_slice(&blob[within(wanted.start)..within(wanted.end)]);
        offset += blob.len() as u64;
    }
    bytes
}

/// For each part, the number of the first record that starts after it.
fn page_ends(parts: &[Chunk]) -> impl Iterator<Item = usize> {
    parts.iter().scan(0, |end, part| {
        *end += u64::from(part.len);
        Some(end.div_ceil(RECORD) as usize)
    })
}

/// The spans of a list with these parts. `offset_of` gets a chunk's number.
pub(super) fn spans(
    parts: &[Chunk],
    offset_of: impl Fn(usize) -> Result<u64>,
) -> Result<Box<[u64]>> {
    let mut start = 0;
    let paged = if total(parts) < SHORTEST_PAGED { &[] } else { parts };
    let span = |number| {
        let end = offset_of(number)?;
        Ok(end - std::mem::replace(&mut start, end))
    };
    page_ends(paged).map(span).collect()
}
