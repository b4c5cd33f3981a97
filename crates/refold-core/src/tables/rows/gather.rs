//! Puts a leaf together from rows of the pool, column by column, with nothing parsed.

use std::sync::Arc;

use foldhash::HashMap;

use super::hashes::SHAPES;
use super::mask::Run;
use super::recipe;
use super::version::Version;
use crate::Result;
use crate::tables::frame::{Frame, KeyTally, Remarks};
use crate::tables::layout::{Format, Layout};
use crate::tables::problem::Sighting;
use crate::tables::segments::{Encoder, Pick, Segment};
use crate::tables::store::{Access, ColumnStore, Name};
use crate::tables::survey::Event;

/// Reading so many blocks costs about what parsing a leaf does, and the first leaves may take more.
const BLOCKS_A_LEAF: usize = 4;
const FIRST_BLOCKS: usize = 128;
/// A block's segments stay for so many leaves after their last use.
const KEPT_FOR: u32 = 16;

pub struct Gatherer {
    version: Arc<Version>,
    /// To some columns, and then to the shapes.
    access: Access,
    shapes: usize,
    blocks: HashMap<usize, Held>,
    turn: u32,
    /// The blocks that it may still read for leaves.
    allowance: usize,
    /// The leaf at hand: its blocks, its rows in those, and their lags.
    sources: Vec<usize>,
    picks: Vec<Pick>,
    lags: Vec<i64>,
    encoder: Encoder,
}

/// A block of the pool.
#[derive(Default)]
struct Held {
    /// The turn in which it was last used, and its place among the sources then.
    turn: u32,
    source: u32,
    /// By column. Each is empty until it is read.
    segments: Vec<Vec<u8>>,
}

impl Gatherer {
    pub(in crate::tables) fn new(
        version: Arc<Version>,
        store: &Arc<ColumnStore>,
        keys: &[String],
    ) -> Self {
        let access = Access::new(store, &[keys, &[SHAPES.into()]].concat());
        let allowance = if version.fits_in_memory() { usize::MAX / 2 } else { FIRST_BLOCKS };
        let (blocks, turn, sources, picks, lags, encoder) = Default::default();
        Self {
            version,
            access,
            shapes: keys.len(),
            blocks,
            turn,
            allowance,
            sources,
            picks,
            lags,
            encoder,
        }
    }

    /// That of the leaf with this `name` and `size`, if its recipe can stand in for it.
    pub(in crate::tables) fn frame(&self, name: Name, size: u64) -> Option<Frame> {
        let leaf = self.version.leaf(name).filter(|leaf| leaf.can_be_patched)?;
        Some(Frame { rows: leaf.rows as usize, lines: leaf.lines, size, ..Frame::default() })
    }

    /// Turns to the rows of the leaf with this `name`. Gives whether that beats parsing it.
    pub(in crate::tables) fn turn_to_leaf(&mut self, name: Name) -> Result<bool> {
        let version = Arc::clone(&self.version);
        let Some(leaf) = version.leaf(name).filter(|_| version.patches(name)) else {
            return Ok(false);
        };
        let (lines, runs) = recipe::decode(version.recipe(leaf))?;
        if self.turn.is_multiple_of(KEPT_FOR) && !version.fits_in_memory() {
            self.blocks.retain(|_, held| held.turn + KEPT_FOR > self.turn);
        }
        self.pick(runs);
        let picked: usize = self.picks.iter().map(|pick| pick.rows.len()).sum();
        if picked != leaf.rows as usize || !lines.is_sound(leaf.rows) {
            return Err(crate::tables::damaged());
        }
        lines.lags(leaf.rows as usize, &mut self.lags);
        let unread =
            self.sources.iter().filter(|&block| self.blocks[block].segments.is_empty()).count();
        self.allowance += BLOCKS_A_LEAF;
        Ok(self.allowance.checked_sub(unread).map(|left| self.allowance = left).is_some())
    }

    fn pick(&mut self, runs: impl Iterator<Item = Run>) {
        self.sources.clear();
        self.picks.clear();
        self.turn += 1;
        for (block, rows) in runs.flat_map(|run| self.version.pool().blocks_of(run)) {
            let held = self.blocks.entry(block).or_default();
            if std::mem::replace(&mut held.turn, self.turn) != self.turn {
                held.source = self.sources.len() as u32;
                self.sources.push(block);
            }
            self.picks.push(Pick { source: held.source, rows });
        }
    }

    /// Writes the segment of a column over `out`. Gives whether the store has all that it takes.
    pub(in crate::tables) fn segment(&mut self, column: usize, out: &mut Vec<u8>) -> Result<bool> {
        for block in &self.sources {
            let segments = &mut self.blocks.get_mut(block).expect("each source is held").segments;
            segments.resize(self.shapes + 1, Vec::new());
            if segments[column].is_empty() {
                let name = self.version.pool().blocks[*block].0;
                let Some((segment, _)) = self.access.get(column, name) else { return Ok(false) };
                segments[column] = segment.to_vec();
            }
        }
        let sources = self.sources.iter().map(|&block| {
            let rows = self.version.pool().places_of(block).len();
            Segment::of_rows(&self.blocks[&block].segments[column], rows)
        });
        self.encoder.gather(&sources.collect::<Result<Vec<_>>>()?, &self.picks, &self.lags, out);
        Ok(true)
    }

    /// Its place among the columns.
    pub(in crate::tables) fn shapes(&self) -> usize {
        self.shapes
    }
}

/// Those of a part that was put together of so many `rows`. Only JSON has `shapes`.
pub(in crate::tables) fn remarks_of(
    layout: &Layout,
    rows: usize,
    shapes: Option<Segment>,
) -> Result<Remarks<'static>> {
    let (mut remarks, nowhere) = (Remarks::default(), || Sighting::new(Default::default(), b""));
    if rows > 0 && matches!(layout.format, Format::AccessLog { .. }) {
        remarks.events.entry(Event::Request).or_default().add(rows as u64, nowhere);
    }
    let mut places = HashMap::default();
    for (shape, count, line) in shapes.iter().flat_map(Segment::tallies) {
        match shape {
            b"" => {}
            b"null" => remarks.nulls += count,
            [b'[', ..] => {
                let keys = crate::tables::decode::<Vec<String>>(shape)?.into_iter().map(|key| {
                    *places.entry(key).or_insert_with_key(|key| {
                        let text = key.clone().into();
                        remarks.keys.push(KeyTally { text, count: 0, line, repetition: None });
                        remarks.keys.len() - 1
                    })
                });
                let keys: Vec<_> = keys.collect();
                remarks.count_objects(keys.into_iter(), count);
            }
            _ => remarks.others.add(count, nowhere),
        }
    }
    Ok(remarks)
}
