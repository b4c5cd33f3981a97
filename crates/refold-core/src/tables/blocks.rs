//! Reads a piece of a file as blocks of whole records, in UTF-8 and without what precedes the table.
//!
//! In most files a block is a chunk. In one that cannot be split, the format finds the records.

use std::cell::Cell;
use std::fs::File;

use encoding_rs::Decoder;

use super::layout::{Format, Layout};
use super::problem::{Fault, Outcome, Position, Problem, Sighting};
use super::{BYTE_ORDER_MARK, count_lines, csv, json, lines_of};
use crate::Result;
use crate::chunk::Chunk;
use crate::scan::read_chunk;

pub(super) const LONGEST_RECORD: usize = 256 << 20;

/// The first `size` bytes of the `chunks` that start at `offset`.
pub struct Piece {
    pub file: File,
    pub offset: u64,
    pub size: u64,
    pub chunks: Vec<Chunk>,
}

/// Whole records.
pub(super) struct Block<'a> {
    pub bytes: &'a [u8],
    start: Position,
    /// The offset that was last asked for, and the line ends before it.
    counted: Cell<(usize, u64)>,
}

impl<'a> Block<'a> {
    pub fn new(bytes: &'a [u8], start: Position) -> Self {
        Self { bytes, start, counted: Cell::default() }
    }

    pub fn position(&self, offset: usize) -> Position {
        let (from, lines) = Some(self.counted.get()).filter(|c| c.0 <= offset).unwrap_or_default();
        let lines = lines + count_lines(&self.bytes[from..offset]);
        self.counted.set((offset, lines));
        Position { line: self.start.line + lines, ..self.start }
    }

    /// Of the line in which `offset` lies.
    pub fn sighting(&self, offset: usize) -> Sighting {
        let start = memchr::memrchr(b'\n', &self.bytes[..offset]).map_or(0, |end| end + 1);
        let line = lines_of(&self.bytes[start..]).next().unwrap_or_default().1;
        Sighting::new(self.position(offset), line)
    }

    pub fn problem(&self, offset: usize, fault: Fault) -> Problem {
        Problem { fault, record: self.sighting(offset) }
    }
}

/// One pass over a piece.
pub struct Blocks {
    piece: Piece,
    next_chunk: usize,
    decoder: Option<Decoder>,
    /// `text[..taken]` was the last block, and `text[taken..filled]` is yet to come.
    text: Vec<u8>,
    taken: usize,
    filled: usize,
    /// That of `text[taken..]`.
    position: Position,
    is_first: bool,
    pub(super) json: json::Progress,
}

impl Blocks {
    pub fn new(piece: Piece, layout: &Layout) -> Result<Self> {
        let decoder = layout.encoding()?.map(|one| one.new_decoder_without_bom_handling());
        let is_first = piece.offset == 0;
        let position = Position { file: is_first.into(), line: 0 };
        let (text, json) = Default::default();
        Ok(Self {
            piece,
            next_chunk: 0,
            decoder,
            text,
            taken: 0,
            filled: 0,
            position,
            is_first,
            json,
        })
    }

    /// Where the blocks so far end.
    pub(super) fn end(&self) -> Position {
        self.position
    }

    pub(super) fn is_done(&self) -> bool {
        self.next_chunk == self.piece.chunks.len() && self.taken == self.filled
    }

    /// The last block, which may be empty, is the one after which it `is_done`.
    pub(super) fn next(&mut self, layout: &Layout) -> Outcome<Block<'_>> {
        self.text.copy_within(self.taken..self.filled, 0);
        (self.filled, self.taken) = (self.filled - self.taken, 0);
        // A long record is looked through again only when it has doubled.
        let mut due = 0;
        let (start, end) = loop {
            let ends_record = self.read(layout)?;
            let is_last = self.next_chunk == self.piece.chunks.len();
            let text = &self.text[..self.filled];
            if is_last || if layout.is_split { ends_record } else { text.len() >= due } {
                due = 2 * text.len();
                match self.records(text, layout) {
                    start if is_last => break (start.unwrap_or(text.len()), text.len()),
                    Some(start) if layout.is_split => break (start, text.len()),
                    Some(start) => match self.whole_records(&text[start..], layout) {
                        0 => {}
                        size => break (start, start + size),
                    },
                    None => {}
                }
            }
            if text.len() > LONGEST_RECORD {
                return Err(Block::new(text, self.position).problem(0, Fault::TooLong).into());
            }
        };
        self.position.line += count_lines(&self.text[..start]);
        let block = Block::new(&self.text[start..end], self.position);
        self.position.line += count_lines(block.bytes);
        (self.taken, self.is_first) = (end, false);
        Ok(block)
    }

    /// Where the records start in `text`, unless that lies beyond it.
    fn records(&self, text: &[u8], layout: &Layout) -> Option<usize> {
        match layout.lead.checked_sub(1) {
            _ if !self.is_first => Some(0),
            None => Some(BYTE_ORDER_MARK.len() * usize::from(text.starts_with(BYTE_ORDER_MARK))),
            Some(last) => Some(memchr::memchr_iter(b'\n', text).nth(last as usize)? + 1),
        }
    }

    fn whole_records(&self, text: &[u8], layout: &Layout) -> usize {
        match &layout.format {
            Format::Csv(dialect) => csv::whole_records(dialect, text),
            Format::Json(framing) if framing.shape != json::Shape::Lines => {
                json::whole_records(text, framing.shape == json::Shape::Array && self.is_first)
            }
            _ => memchr::memrchr(b'\n', text).map_or(0, |end| end + 1),
        }
    }

    /// Adds a chunk to the text, and gives whether the scan found that it ends a record.
    fn read(&mut self, layout: &Layout) -> Outcome<bool> {
        let Some(chunk) = self.piece.chunks.get(self.next_chunk) else { return Ok(true) };
        let (start, stored) = (self.filled, chunk.len as usize);
        self.text.resize(self.text.len().max(start + stored), 0);
        read_chunk(&self.piece.file, self.piece.offset, chunk, &mut self.text[start..][..stored])?;
        let size = self.piece.size.min(stored as u64);
        self.piece.offset += stored as u64;
        self.piece.size -= size;
        (self.next_chunk, self.filled) = (self.next_chunk + 1, start + size as usize);

        let mut malformed = None;
        if let Some(decoder) = &mut self.decoder {
            let raw = &self.text[start..self.filled];
            let mut decoded = String::with_capacity(3 * raw.len() + 16);
            let is_last = self.next_chunk == self.piece.chunks.len();
            let (.., has_errors) = decoder.decode_to_string(raw, &mut decoded, is_last);
            malformed = decoded.find('\u{fffd}').filter(|_| has_errors && !layout.is_log());
            self.text.truncate(start);
            self.text.extend(decoded.as_bytes());
            self.filled = self.text.len();
        }
        if layout.ends_in_cr {
            super::layout::returns_to_feeds(&mut self.text[start..self.filled]);
        }
        if let Some(at) = malformed {
            let block = Block::new(&self.text[..self.filled], self.position);
            return Err(block.problem(start + at, Fault::Encoding).into());
        }
        Ok(chunk.tail == 0)
    }
}
