//! Gives each row of a new leaf its place, and so the leaf its recipe.
//!
//! The rows that the pool lacks are put together in new blocks, and only those are parsed. A leaf is
//! parsed whole if most of it is new, or if it has anything but plain rows.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;

use super::draft::{Draft, Text};
use super::hashes::{Hashes, RowHash};
use super::mask::Mask;
use super::partitions::Matches;
use super::recipe;
use super::today::{PoolParser, Reader, TodaysLeaf};
use super::tracker::Tracker;
use super::units::Units;
use super::version::{LeafEntry, NOWHERE, Pool, Version, Writer};
use crate::Result;
use crate::digest;
use crate::tables::blocks::Block;
use crate::tables::store::Name;

const BLOCK_SIZE: usize = 128 << 10;

/// The new version so far.
pub(super) struct Growth {
    pub pool: Pool,
    pub writer: Writer,
    /// By the numbers of their leaves.
    pub entries: Vec<Option<LeafEntry>>,
    /// The places that no leaf has taken after all.
    pub released: Vec<u32>,
}

impl Growth {
    pub fn new(pool: Pool, writer: Writer, leaves: usize) -> Self {
        Self { pool, writer, entries: vec![None; leaves], released: Vec::new() }
    }
}

/// A leaf whose new rows wait in the next block.
struct Waiting<'a> {
    at: usize,
    draft: &'a Draft,
    places: Vec<u32>,
    /// Each such row, and where that block has it.
    rows: Vec<(u32, Range<usize>)>,
}

/// One thread's placer of leaves.
pub(super) struct Placer<'a> {
    seed: u64,
    leaves: &'a [TodaysLeaf<'a>],
    odd: &'a Option<Mask>,
    growth: &'a Mutex<Growth>,
    parser: PoolParser<'a>,
    units: Units,
    /// The next block, and its leaves. They have one context.
    text: Vec<u8>,
    waiting: Vec<Waiting<'a>>,
    recipe: Vec<u8>,
}

impl<'a> Placer<'a> {
    pub fn new(
        tracker: &Tracker,
        last: &'a Version,
        leaves: &'a [TodaysLeaf<'a>],
        odd: &'a Option<Mask>,
        growth: &'a Mutex<Growth>,
    ) -> Result<Self> {
        let (parser, seed) = (PoolParser::new(&tracker.store, last.keys())?, tracker.seed);
        let (units, text, waiting, recipe) = Default::default();
        Ok(Self { seed, leaves, odd, growth, parser, units, text, waiting, recipe })
    }

    /// For the leaf with the number `at`.
    pub fn place(
        &mut self,
        at: usize,
        draft: &'a Draft,
        matches: &Matches,
        reader: &mut Reader,
    ) -> Result<()> {
        let (mut places, mut new) = (Vec::with_capacity(draft.rows as usize), Vec::new());
        let (matched, mut unknown) =
            (matches.places(draft.first_number, draft.alignment.unknown)?, 0);
        for stretch in &draft.alignment.stretches {
            if let Some(run) = stretch.run() {
                if run.len() == 1 {
                    places.push(run.start)
                } else {
                    places.extend(run)
                }
                continue;
            }
            for &place in &matched[unknown..][..stretch.len as usize] {
                new.extend((place == NOWHERE).then_some((places.len(), unknown)));
                places.push(place);
                unknown += 1;
            }
        }
        let is_odd = |odd: &Mask| places.iter().any(|&place| place != NOWHERE && odd.has(place));
        let is_parsed = matches!(draft.text, Text::Parsed);
        if is_parsed || 2 * new.len() > places.len() || self.odd.as_ref().is_some_and(is_odd) {
            return self.place_whole(at, draft, places, reader);
        } else if new.is_empty() {
            return self.finish(at, draft, &places, true);
        }

        let one = &self.leaves[at];
        if self.waiting.first().is_some_and(|first| self.leaves[first.at].context != one.context) {
            self.flush()?;
        }
        let (Self { text, units, .. }, mut rows) = (&mut *self, Vec::with_capacity(new.len()));
        let mut add = |row: usize, own: &[u8]| {
            rows.push((row as u32, text.len()..text.len() + own.len()));
            text.extend_from_slice(own);
            text.push(b'\n');
        };
        if let Text::Unknown(kept, ends) = &draft.text {
            let start =
                |unknown: usize| unknown.checked_sub(1).map_or(0, |last| ends[last] as usize);
            new.iter().for_each(|&(row, unknown)| {
                add(row, &kept[start(unknown)..ends[unknown] as usize])
            });
        } else {
            reader.with_block(one, Some(draft), |block| {
                units.find(block, one.layout());
                new.iter().for_each(|&(row, _)| add(row, &block.bytes[units.span(row)]));
                Ok(())
            })?;
        }
        self.waiting.push(Waiting { at, draft, places, rows });
        if self.text.len() >= BLOCK_SIZE || self.waiting.len() >= 1024 {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Parses the next block, and finishes the leaves that have waited for it.
    pub fn flush(&mut self) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let Some(like) = waiting.first().map(|first| &self.leaves[first.at]) else { return Ok(()) };
        let name = Name::of(digest::of_parts([&like.layout().digest()?[..], &self.text]));
        let block = Block::new(&self.text, Default::default());
        let (hashes, notes) =
            self.parser.parse(&block, like, (name, name.key, self.text.len() as u64));
        let mut growth = lock(self.growth);
        let run = growth.pool.add(name, like.context, &Hashes::of(hashes).brief())?;
        let mut is_odd = vec![false; run.len()];
        notes.odd.iter().for_each(|&row| is_odd[row as usize] = true);
        let mut parsed = notes.spans.iter().zip(run).zip(is_odd).peekable();
        let mut are_plain = vec![true; waiting.len()];
        for (one, is_plain) in waiting.iter_mut().zip(&mut are_plain) {
            for (row, span) in &one.rows {
                *is_plain &= loop {
                    match parsed.next_if(|((own, _), _)| own.start <= span.start) {
                        Some(((own, place), is_odd)) if own == span => {
                            one.places[*row as usize] = place;
                            break !is_odd;
                        }
                        Some(((_, place), _)) => growth.released.push(place),
                        None => break false,
                    }
                };
            }
        }
        growth.released.extend(parsed.map(|((_, place), _)| place));
        drop(growth);
        self.text.clear();
        waiting.into_iter().zip(are_plain).try_for_each(
            |(Waiting { at, draft, places, .. }, is_plain)| match is_plain {
                true => self.finish(at, draft, &places, true),
                false => self.place_whole(at, draft, places, &mut Reader::of(self.leaves, &[at])),
            },
        )
    }

    /// `places` are those of its draft's rows. The rows that have none get theirs in the leaf's own block.
    fn place_whole(
        &mut self,
        at: usize,
        draft: &Draft,
        mut places: Vec<u32>,
        reader: &mut Reader,
    ) -> Result<()> {
        let (one, mut released) = (&self.leaves[at], Vec::new());
        let stored = matches!(draft.text, Text::Parsed).then(|| self.parser.stored(one)).flatten();
        let brief = match stored {
            Some(hashes) => Hashes::of(hashes).brief(),
            None => reader.with_block(one, Some(draft), |block| {
                let (hashes, _) =
                    self.parser.parse(block, one, (one.name, one.spot(), one.leaf.size));
                if !matches!(draft.text, Text::Parsed) {
                    self.units.find(block, one.layout());
                    self.units.hash(block.bytes, self.seed);
                    (places, released) = of_rows(Hashes::of(hashes), &self.units.hashes, &places);
                }
                Ok(Hashes::of(hashes).brief())
            })?,
        };
        let mut growth = lock(self.growth);
        if places.contains(&NOWHERE) {
            for (place, own) in
                places.iter_mut().zip(growth.pool.add(one.name, one.context, &brief)?)
            {
                if *place == NOWHERE { *place = own } else { released.push(own) }
            }
        }
        growth.released.extend(released);
        drop(growth);
        self.finish(at, draft, &places, false)
    }

    fn finish(
        &mut self,
        at: usize,
        draft: &Draft,
        places: &[u32],
        can_be_patched: bool,
    ) -> Result<()> {
        let (one, mut count) = (&self.leaves[at], 0);
        let runs = places.chunk_by(|place, next| place + 1 == *next).inspect(|_| count += 1);
        recipe::encode(
            &draft.lines,
            runs.map(|run| run[0]..run[0] + run.len() as u32),
            &mut self.recipe,
        );
        let is_far = |pair: &&[u32]| pair[0].abs_diff(pair[1]) > 4096;
        let is_shuffled = count > 16
            && 10 * count > 9 * places.len()
            && 10 * places.windows(2).filter(is_far).count() > 7 * places.len();
        let mut growth = lock(self.growth);
        growth.entries[at] = Some(LeafEntry {
            name: one.name,
            context: one.context,
            rows: places.len() as u32,
            lines: draft.lines.ends,
            anchor: draft.anchor,
            recipe: growth.writer.add(&self.recipe)?,
            can_be_patched,
            is_shuffled,
        });
        Ok(())
    }
}

/// The places of a leaf's `rows`, from those of its `units`, and the places that none of them takes.
fn of_rows(rows: Hashes, units: &[RowHash], places: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let mut known = HashMap::<RowHash, Vec<u32>>::default();
    for (&unit, &place) in units.iter().zip(places).rev().filter(|one| *one.1 != NOWHERE) {
        known.entry(unit).or_default().push(place);
    }
    let places =
        rows.all().map(|row| known.get_mut(&row).and_then(Vec::pop).unwrap_or(NOWHERE)).collect();
    (places, known.into_values().flatten().collect())
}

fn lock(growth: &Mutex<Growth>) -> MutexGuard<'_, Growth> {
    growth.lock().expect("no holder panics")
}
