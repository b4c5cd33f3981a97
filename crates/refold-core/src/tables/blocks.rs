//! Reads a leaf of a file as blocks of whole records, in UTF-8 and without what precedes the table.
//!
//! In most files a leaf is one block. In one that cannot be split, the format finds the records.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::sync::Arc;

use encoding_rs::Decoder;

use super::layout::{Format, Layout};
use super::parts::Leaf;
use super::problem::{Fault, Position, Problem, Sighting};
use super::{count_lines, csv, json, lines_of, mark_of};
use crate::Result;
use crate::chunk::Chunk;
use crate::scan::read_chunk;

pub(super) const LONGEST_RECORD: usize = 256 << 20;

/// Whole records.
pub(super) struct Block<'a> {
    pub bytes: &'a [u8],
    start: Position,
    /// The offset that was last asked for, and the line ends before it.
    counted: Cell<(usize, u64)>,
    /// All its line ends. Whoever has seen them on the way may set this, which saves a pass.
    pub line_ends: OnceCell<u64>,
}

impl<'a> Block<'a> {
    pub fn new(bytes: &'a [u8], start: Position) -> Self {
        Self { bytes, start, counted: Cell::default(), line_ends: OnceCell::new() }
    }

    /// The records in `text`, which `is_first` in its file or not. Lines count from its start.
    pub fn after_lead(text: &'a [u8], is_first: bool, layout: &Layout) -> Self {
        let start = if is_first { lead_of(text, layout).unwrap_or(text.len()) } else { 0 };
        Self::new(&text[start..], Position { file: 0, line: count_lines(&text[..start]) })
    }

    pub fn count_line_ends(&self) -> u64 {
        *self.line_ends.get_or_init(|| count_lines(self.bytes))
    }

    /// With a last one that does not end.
    pub fn count_lines(&self) -> usize {
        self.count_line_ends() as usize
            + usize::from(self.bytes.last().is_some_and(|&b| b != b'\n'))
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

/// One pass over a leaf.
pub(super) struct Blocks {
    file: Arc<File>,
    /// What is left of it.
    leaf: Leaf,
    chunks: std::vec::IntoIter<Chunk>,
    decoder: Option<Decoder>,
    returns: Option<csv::Returns>,
    /// `text[..taken]` was the last block, and the rest is yet to come.
    text: Vec<u8>,
    taken: usize,
    is_first: bool,
}

impl Blocks {
    pub fn new(file: Arc<File>, leaf: Leaf, chunks: Vec<Chunk>, layout: &Layout) -> Result<Self> {
        let decoder = layout.encoding()?.map(|one| one.new_decoder_without_bom_handling());
        let (chunks, is_first) = (chunks.into_iter(), leaf.offset == 0);
        let returns = layout.ends_in_cr.then(|| csv::Returns::new(layout.lead));
        Ok(Self { file, leaf, chunks, decoder, returns, text: Vec::new(), taken: 0, is_first })
    }

    /// A block, the bytes of the file that were read for it, and whether another follows.
    pub fn next(&mut self, layout: &Layout) -> Result<(Result<Block<'_>, Problem>, u64, bool)> {
        self.text.drain(..self.taken);
        let (is_first, left) = (std::mem::take(&mut self.is_first), self.leaf.size);
        // A long record is looked through again only when it has doubled.
        let mut due = 0;
        let end = loop {
            let (malformed, text) = (self.read(layout)?, &self.text);
            let problem = |at, fault| Err(Block::new(text, Position::default()).problem(at, fault));
            if let Some(at) = malformed {
                break problem(at, Fault::Encoding);
            } else if self.chunks.len() == 0 {
                break Ok(text.len());
            } else if !layout.is_split && text.len() >= due {
                due = 2 * text.len();
                if let Some(end) = end_of_records(text, is_first, layout) {
                    break Ok(end);
                }
            }
            if text.len() > LONGEST_RECORD {
                break problem(end_of_records(text, is_first, layout).unwrap_or(0), Fault::TooLong);
            }
        };
        self.taken = *end.as_ref().unwrap_or(&0);
        let has_more = end.is_ok() && self.chunks.len() > 0;
        let block = end.map(|end| Block::after_lead(&self.text[..end], is_first, layout));
        Ok((block, left - self.leaf.size, has_more))
    }

    /// Adds a chunk to the text. Gives the place of a byte that its encoding lacks.
    fn read(&mut self, layout: &Layout) -> Result<Option<usize>> {
        let Some(chunk) = self.chunks.next() else { return Ok(None) };
        let (start, size) = (self.text.len(), self.leaf.size.min(chunk.len.into()));
        let lack = |_| std::io::Error::from_raw_os_error(libc::ENOMEM);
        self.text.try_reserve(chunk.len as usize).map_err(lack)?;
        self.text.resize(start + chunk.len as usize, 0);
        read_chunk(&self.file, self.leaf.offset, &chunk, &mut self.text[start..])?;
        self.text.truncate(start + size as usize);
        self.leaf.offset += u64::from(chunk.len);
        self.leaf.size -= size;

        let mut malformed = None;
        if let Some(decoder) = &mut self.decoder {
            let raw = &self.text[start..];
            let mut decoded = String::with_capacity(3 * raw.len() + 16);
            let (.., has_errors) =
                decoder.decode_to_string(raw, &mut decoded, self.chunks.len() == 0);
            malformed = decoded.find('\u{fffd}').filter(|_| has_errors && !layout.is_log());
            self.text.truncate(start);
            self.text.extend(decoded.as_bytes());
        }
        if let Some(returns) = &mut self.returns {
            returns.convert(layout.quoting()?.0, &mut self.text, start);
        }
        Ok(malformed.map(|at| start + at))
    }
}

/// Where the records start in a file's first `text`, unless that lies beyond it.
fn lead_of(text: &[u8], layout: &Layout) -> Option<usize> {
    match layout.lead.checked_sub(1) {
        None => Some(mark_of(text)),
        Some(last) => Some(memchr::memchr_iter(b'\n', text).nth(last as usize)? + 1),
    }
}

/// Where the last whole record in `text` ends, if it has one.
fn end_of_records(text: &[u8], is_first: bool, layout: &Layout) -> Option<usize> {
    let start = if is_first { lead_of(text, layout)? } else { 0 };
    let size = match &layout.format {
        Format::Csv(dialect) => csv::whole_records(dialect, &text[start..]),
        Format::Json(framing) if !framing.has_lines() => {
            json::whole_records(&text[start..], framing.shape == json::Shape::Array && is_first)
        }
        _ => memchr::memrchr(b'\n', &text[start..]).map_or(0, |end| end + 1),
    };
    (size > 0).then_some(start + size)
}

/// A whole file with just the records that are whole in this `top` of one, if there are any.
pub fn head(top: &[u8], layout: &Layout) -> Option<Vec<u8>> {
    let is_array = matches!(&layout.format, Format::Json(one) if one.shape == json::Shape::Array);
    let end = end_of_records(top, true, layout).filter(|_| layout.is_as_stored())?;
    Some([&top[..end], if is_array { b"]" } else { b"" }].concat())
}
