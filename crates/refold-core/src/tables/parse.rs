//! Parses a block into its frame and the segments of some columns. No type is needed for that.

use super::blocks::Block;
use super::frame::{Frame, Remarks};
use super::layout::{Format, Layout};
use super::problem::Problem;
use super::rows::{RowNotes, SHAPES, are_hashes, seed_in};
use super::segments::{Encoder, Segment};
use super::{csv, json, log};

/// The key of a frame in a store. A column's key is a point and its name, or `$` for whole records.
pub(super) const FRAME: &str = "";
pub(super) const WHOLE: &str = "$";

/// The name in a column's key.
pub(super) fn name_in(key: &str) -> Option<&str> {
    key.strip_prefix('.')
}

/// The test of whether some stored bytes are well formed for the column with this key.
pub(super) fn soundness_of(key: &str) -> fn(&[u8]) -> bool {
    match key {
        FRAME => Frame::is_sound,
        SHAPES => |bytes| Segment::of(bytes).is_ok_and(|one| one.is_sound() && one.is_all_text()),
        _ if seed_in(key).is_some() => are_hashes,
        _ => |bytes| Segment::of(bytes).is_ok_and(|one| one.is_sound()),
    }
}

/// A format's finder of records and cells, with what it reuses from block to block.
enum Finder {
    Csv(csv::Finder),
    Json(json::Finder),
    Log(log::Finder),
}

/// The parser of some columns in the blocks of one file.
pub(super) struct BlockParser {
    finder: Finder,
    encoder: Encoder,
    /// For each key that follows the columns', the seed of its hashes. Shapes have none.
    of_rows: Vec<Option<u64>>,
    /// The last block's frame, and then its segments.
    pub slots: Vec<Vec<u8>>,
    pub rows: RowNotes,
}

impl BlockParser {
    /// Whether it is the key of values, and not of shapes or hashes. Those come last.
    pub fn is_column(key: &str) -> bool {
        key != SHAPES && seed_in(key).is_none()
    }

    pub fn new(layout: &Layout, keys: &[String]) -> Self {
        let slots = vec![Vec::new(); 1 + keys.len()];
        let (keys, others) = keys.split_at(keys.partition_point(|key| Self::is_column(key)));
        let of_rows = others.iter().map(|key| seed_in(key)).collect();
        let finder = match &layout.format {
            Format::Csv(dialect) => Finder::Csv(csv::Finder::new(dialect, keys)),
            Format::Json(framing) => Finder::Json(json::Finder::new(*framing, keys)),
            format => Finder::Log(log::Finder::new(format, keys)),
        };
        Self { finder, encoder: Encoder::default(), of_rows, slots, rows: RowNotes::default() }
    }

    /// `size` is that of the block as it is stored. Gives whether all its records can be read.
    pub fn parse(&mut self, block: Result<Block, Problem>, size: u64, has_more: bool) -> bool {
        let ([frame, segments @ ..], encoder) = (&mut self.slots[..], &mut self.encoder) else {
            unreachable!("there is a slot for the frame")
        };
        let (segments, of_rows) = segments.split_at_mut(segments.len() - self.of_rows.len());
        self.rows.clear();
        let rows = (!of_rows.is_empty()).then(|| std::mem::take(&mut self.rows));
        let mut remarks = Remarks { rows, ..Remarks::default() };
        let block = block.unwrap_or_else(|problem| {
            remarks.problem = Some(problem);
            Block::new(b"", Default::default())
        });
        let rows = match &mut self.finder {
            Finder::Csv(finder) => finder.parse(&block, &mut remarks, encoder, segments),
            Finder::Json(finder) => {
                let rows = finder.parse(&block, &mut remarks, encoder, segments);
                if !has_more {
                    finder.finish(&block, &mut remarks);
                }
                rows
            }
            Finder::Log(finder) => finder.parse(&block, &mut remarks, encoder, segments),
        };
        self.rows = remarks.rows.take().unwrap_or_default();
        for (seed, out) in self.of_rows.iter().zip(of_rows) {
            match (*seed, &mut self.rows) {
                (Some(seed), notes) => notes.encode_hashes(block.bytes, seed, out),
                (None, notes) => {
                    encoder.encode_texts(&notes.shape_of, &notes.shapes, &notes.lags, out)
                }
            }
        }
        let (lines, is_readable) =
            (block.position(0).line + block.count_line_ends(), remarks.problem.is_none());
        Frame { rows, lines, size, has_more, has_problem: false }.encode(&remarks, frame);
        is_readable
    }
}
