//! Reads rows of the pool block by block: each as it is stored, with the rows that are chosen of it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::gather::remarks_of;
use super::mask::Mask;
use super::selection::{PLACE, ROW_SIZE, Selection, lost};
use crate::Result;
use crate::tables::batches::Keys;
use crate::tables::decode;
use crate::tables::filter::Filter;
use crate::tables::frame::{Frame, Remarks};
use crate::tables::layout::Layout;
use crate::tables::parts::Parts;
use crate::tables::segments::{Encoder, Segment};
use crate::tables::store::{Access, ColumnStore};
use crate::work::{Work, next};

/// One pass over some parts of a selection, of which each is one block.
pub(super) struct MaskedParts {
    selection: Arc<Selection>,
    left: Range<usize>,
    layout: Layout,
    access: Access,
    place_column: Option<usize>,
    /// The block at hand, and the segment of its places.
    block: usize,
    chosen: Vec<u32>,
    places: Vec<u8>,
}

impl MaskedParts {
    pub fn new(
        selection: Arc<Selection>,
        left: Range<usize>,
        layout: Layout,
        keys: &[String],
        store: &Arc<ColumnStore>,
    ) -> Self {
        let (access, place_column) =
            (Access::new(store, keys), keys.iter().position(|key| key == PLACE));
        let (block, chosen, places) = Default::default();
        Self { selection, left, layout, access, place_column, block, chosen, places }
    }
}

impl Selection {
    /// Those of all rows of a version that meet a `condition`, which is given as JSON.
    pub fn matching(
        self: &Arc<Self>,
        condition: &[u8],
        store: &Arc<ColumnStore>,
        threads: usize,
    ) -> Result<Self> {
        let waiting = Mutex::new(self.pieces(256)?.into_iter());
        let mask = Mutex::new(Mask::new(self.version.pool().end()));
        Work::new(threads).on_all_threads(|| {
            let (mut keys, mut holds) = (Keys::default(), Vec::new());
            let mut filter = Filter::new(decode(condition)?, &mut keys);
            while let Some(piece) = next(&waiting) {
                let (mut parts, mut found) = (piece.masked(&keys.0, store), Vec::new());
                while let Some(frame) = parts.next()? {
                    let (rows, start) =
                        (parts.chosen.clone(), self.version.pool().places_of(parts.block).start);
                    if filter
                        .test(&mut parts, Some(&rows), frame.rows, &mut holds)
                        .map_err(|_| lost())?
                    {
                        found.extend(
                            rows.iter()
                                .zip(&holds)
                                .filter(|one| *one.1)
                                .map(|(row, _)| start + row),
                        );
                    }
                }
                let mut mask = mask.lock().expect("no holder panics");
                found.into_iter().for_each(|place| mask.add(place..place + 1));
            }
            Ok(())
        })?;
        Ok(Self::of(&self.version, mask.into_inner().expect("no holder panics"), true))
    }
}

impl Parts for MaskedParts {
    fn next(&mut self) -> Result<Option<Frame>> {
        let Selection { version, mask, parts, .. } = &*self.selection;
        let Some(part) = self.left.next().map(|at| &parts[at]) else { return Ok(None) };
        let (places, rows) = (part.places.clone(), part.rows as usize);
        self.block = version.pool().blocks_of(places.clone()).next().ok_or_else(lost)?.0;
        self.chosen.clear();
        for run in mask.runs(places.clone()) {
            self.chosen.extend(run.start - places.start..run.end - places.start);
        }
        let size = u64::from(part.rows) * ROW_SIZE;
        Ok(Some(Frame { rows, lines: rows as u64, size, ..Frame::default() }))
    }

    fn chosen(&self) -> Option<&[u32]> {
        Some(&self.chosen)
    }

    fn remarks(&mut self, _with_keys: bool) -> Result<Remarks<'_>> {
        remarks_of(&self.layout, self.chosen.len(), None)
    }

    fn segment(&mut self, column: usize) -> Result<(Segment<'_>, &Layout)> {
        let pool = self.selection.version.pool();
        let segment = if self.place_column == Some(column) {
            let places = pool.places_of(self.block).map(i64::from);
            Encoder::default().encode_integers(places, &mut self.places);
            &self.places
        } else {
            self.access.get(column, pool.blocks[self.block].0).ok_or_else(lost)?.0
        };
        Ok((Segment::of_rows(segment, pool.places_of(self.block).len())?, &self.layout))
    }
}
