//! A selection: some rows of the pool, such as those that were removed, in the pool's order.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::gather::remarks_of;
use super::hashes::SHAPES;
use super::mask::{Mask, Run};
use super::masked::MaskedParts;
use super::version::Version;
use crate::tables::frame::{Frame, Remarks};
use crate::tables::layout::{Format, Layout};
use crate::tables::parts::Parts;
use crate::tables::segments::{Decoder, Encoder, Pick, Segment};
use crate::tables::store::{Access, ColumnStore};
use crate::{Error, Result};

/// The key of a column that only a selection has: each row's place.
pub(super) const PLACE: &str = ".__refold_place";
/// A part ends once it has so many rows, or rows of so many blocks.
const PART_ROWS: u32 = 4096;
const PART_BLOCKS: u32 = 64;
/// What a row is taken to weigh, where batches go by bytes.
pub(super) const ROW_SIZE: u64 = 100;
/// A delta's segments are put together once, up to this size.
const MOST_REMEMBERED: usize = 192 << 20;

pub struct Selection {
    pub(super) version: Arc<Version>,
    pub(super) mask: Mask,
    pub(super) parts: Vec<Part>,
    /// Whether each block is a part, as it is stored. Otherwise parts are put together, and kept.
    is_masked: bool,
    /// With the room that is left for more.
    remembered: Mutex<(Segments, usize)>,
}

/// By their parts and keys.
type Segments = HashMap<(usize, String), Vec<u8>>;

pub(super) struct Part {
    pub places: Run,
    context: u32,
    pub rows: u32,
    blocks: u32,
}

/// Neighbouring parts of a selection, which have one context.
#[derive(Clone)]
pub struct SelectedRows {
    selection: Arc<Selection>,
    parts: Range<usize>,
    pub(in crate::tables) layout: Layout,
}

impl Selection {
    /// All the rows of a version.
    pub fn live(version: &Arc<Version>) -> Self {
        Self::of(version, version.directory.live.clone(), true)
    }

    /// All those of an earlier one, if its history has that `id`.
    pub fn earlier(version: &Arc<Version>, id: u64) -> Option<Self> {
        let ([added, removed], mut mask) =
            (version.delta(id, version.id()?)?, version.directory.live.clone());
        mask.remove_all(&added);
        removed.runs(0..version.pool().end()).for_each(|run| mask.add(run));
        Some(Self::of(version, mask, true))
    }

    /// The rows that were added and those that were removed, if its history has both ids.
    pub fn delta(version: &Arc<Version>, since: u64, until: u64) -> Option<[Self; 2]> {
        Some(version.delta(since, until)?.map(|mask| Self::of(version, mask, false)))
    }

    pub(super) fn of(version: &Arc<Version>, mask: Mask, is_masked: bool) -> Self {
        let (pool, mut parts) = (version.pool(), Vec::<Part>::new());
        for (block, &(_, context)) in pool.blocks.iter().enumerate() {
            let places = pool.places_of(block);
            let has_room =
                |last: &Part| !is_masked && last.rows < PART_ROWS && last.blocks < PART_BLOCKS;
            match (mask.count(places.clone()), parts.last_mut()) {
                (0, _) => {}
                (rows, Some(last)) if last.context == context && has_room(last) => {
                    (last.places.end, last.rows, last.blocks) =
                        (places.end, last.rows + rows, last.blocks + 1);
                }
                (rows, _) => parts.push(Part { places, context, rows, blocks: 1 }),
            }
        }
        Self {
            version: Arc::clone(version),
            mask,
            parts,
            is_masked,
            remembered: (HashMap::default(), MOST_REMEMBERED).into(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.rows)).sum()
    }

    /// All of it, in pieces of at most so many parts.
    pub fn pieces(self: &Arc<Self>, most: usize) -> Result<Vec<SelectedRows>> {
        let (mut pieces, mut end) = (Vec::new(), 0);
        for some in
            self.parts.chunk_by(|a, b| a.context == b.context).flat_map(|all| all.chunks(most))
        {
            let context = &self.version.pool().contexts[some[0].context as usize];
            let layout = crate::tables::decode(context.layout.as_bytes())?;
            pieces.push(SelectedRows {
                selection: Arc::clone(self),
                parts: end..end + some.len(),
                layout,
            });
            end += some.len();
        }
        Ok(pieces)
    }

    pub fn count_parts(&self) -> usize {
        self.parts.len()
    }
}

impl SelectedRows {
    pub fn rows(&self) -> u64 {
        self.selection.parts[self.parts.clone()].iter().map(|part| u64::from(part.rows)).sum()
    }

    pub fn count_parts(&self) -> usize {
        self.parts.len()
    }

    /// The bytes that it is taken to stand for.
    pub fn size(&self) -> u64 {
        self.rows() * ROW_SIZE
    }

    pub fn partition(&self) -> &str {
        let Selection { version, parts, .. } = &*self.selection;
        &version.pool().contexts[parts[self.parts.start].context as usize].partition
    }

    /// For each of the columns with these `keys`, its values as the files spelt them. It is for a delta.
    pub fn texts(&self, keys: &[String], store: &Arc<ColumnStore>) -> Result<Vec<Vec<String>>> {
        let (mut parts, mut columns) = (self.parts(keys, store), vec![Vec::new(); keys.len()]);
        while let Some(frame) = parts.next()? {
            for (at, column) in columns.iter_mut().enumerate() {
                let (segment, layout) = parts.segment(at)?;
                column.extend(
                    (0..frame.rows).map(|row| Decoder::shown(&segment, row, layout.spelling())),
                );
            }
        }
        Ok(columns)
    }

    pub(super) fn masked(&self, keys: &[String], store: &Arc<ColumnStore>) -> MaskedParts {
        let (selection, layout) = (Arc::clone(&self.selection), self.layout.clone());
        MaskedParts::new(selection, self.parts.clone(), layout, keys, store)
    }

    pub(in crate::tables) fn parts(
        &self,
        keys: &[String],
        store: &Arc<ColumnStore>,
    ) -> Box<dyn Parts> {
        if self.selection.is_masked {
            return Box::new(self.masked(keys, store));
        }
        let keys = [keys, &[SHAPES.into()]].concat();
        Box::new(SelectedParts {
            access: Access::new(store, &keys),
            encoder: Encoder::default(),
            selection: Arc::clone(&self.selection),
            left: self.parts.clone(),
            layout: self.layout.clone(),
            segments: vec![Vec::new(); keys.len()],
            keys,
            at: 0,
            picks: Vec::new(),
        })
    }
}

pub(super) fn lost() -> Error {
    Error::Invalid("the cache has lost some of the table's rows".into())
}

/// One pass over some parts of a selection, each of which is put together from many blocks.
struct SelectedParts {
    selection: Arc<Selection>,
    left: Range<usize>,
    layout: Layout,
    /// Some columns, and then the shapes.
    keys: Vec<String>,
    access: Access,
    encoder: Encoder,
    /// The part at hand, its rows by their blocks once they are needed, and its segments so far.
    at: usize,
    picks: Vec<Pick>,
    segments: Vec<Vec<u8>>,
}

impl SelectedParts {
    fn load(&mut self, column: usize) -> Result<()> {
        let (Selection { version, mask, parts, remembered, .. }, out) =
            (&*self.selection, &mut self.segments[column]);
        let (runs, key) =
            (mask.runs(parts[self.at].places.clone()), (self.at, self.keys[column].clone()));
        if key.1 == PLACE {
            Encoder::default().encode_integers(runs.flatten().map(i64::from), out);
            return Ok(());
        } else if let Some(known) = remembered.lock().expect("no holder panics").0.get(&key) {
            out.clone_from(known);
            return Ok(());
        }
        let pool = version.pool();
        if self.picks.is_empty() {
            let picks = runs.flat_map(|run| pool.blocks_of(run));
            self.picks.extend(picks.map(|(block, rows)| Pick { source: block as u32, rows }));
        }
        let read = |block: u32, show: &mut dyn FnMut(Segment)| {
            let (name, _) = pool.blocks[block as usize];
            let (segment, _) = self.access.get(column, name).ok_or_else(lost)?;
            Segment::of_rows(segment, pool.places_of(block as usize).len()).map(show)
        };
        self.encoder.gather_in_order(&self.picks, read, out)?;
        let (known, room) = &mut *remembered.lock().expect("no holder panics");
        if let Some(left) = room.checked_sub(out.len()) {
            *room = left;
            known.insert(key, out.clone());
        }
        Ok(())
    }
}

impl Parts for SelectedParts {
    fn next(&mut self) -> Result<Option<Frame>> {
        let Some(at) = self.left.next() else { return Ok(None) };
        self.at = at;
        self.picks.clear();
        self.segments.iter_mut().for_each(Vec::clear);
        let rows = self.selection.parts[at].rows;
        Ok(Some(Frame {
            rows: rows as usize,
            lines: rows.into(),
            size: u64::from(rows) * ROW_SIZE,
            ..Frame::default()
        }))
    }

    fn remarks(&mut self, with_keys: bool) -> Result<Remarks<'_>> {
        let (rows, column) = (self.selection.parts[self.at].rows as usize, self.keys.len() - 1);
        match with_keys && matches!(self.layout.format, Format::Json(_)) {
            true => self
                .segment(column)
                .and_then(|(shapes, layout)| remarks_of(layout, rows, Some(shapes))),
            false => remarks_of(&self.layout, rows, None),
        }
    }

    fn segment(&mut self, column: usize) -> Result<(Segment<'_>, &Layout)> {
        if self.segments[column].is_empty() {
            self.load(column)?;
        }
        Ok((Segment::of(&self.segments[column])?, &self.layout))
    }
}
