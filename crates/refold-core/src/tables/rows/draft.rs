//! A draft: what is known of a new leaf's rows while the rest of the table is still being read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::align::{Aligner, Alignment};
use super::hashes::{Hashes, RowHash, key_of_hashes};
use super::index::Index;
use super::mask::{Mask, Run};
use super::partitions::{Entry, Filler};
use super::recipe::Lines;
use super::today::context_of;
use super::tracker::{Effort, Tracker};
use super::units::Units;
use super::version::{NOWHERE, Version, anchor_of};
use crate::Result;
use crate::tables::blocks::Block;
use crate::tables::layout::Layout;
use crate::tables::store::{Access, Name};

/// The most text that all drafts keep. What lies beyond is read again, if it is new.
const MOST_KEPT: u64 = 512 << 20;

pub(super) struct Draft {
    pub alignment: Alignment,
    pub rows: u32,
    /// Its unknown rows are numbered from here on.
    pub first_number: u32,
    pub anchor: u64,
    pub lines: Lines,
    pub text: Text,
}

impl Draft {
    /// Takes the rows that it was aligned with, if all of them are `free`.
    pub fn take(&self, free: &mut Mask) -> bool {
        let runs = || self.alignment.stretches.iter().filter_map(|stretch| stretch.run());
        let is_taken = |run: Run| {
            if run.len() == 1 {
                return free.take(run.start);
            }
            let is_free = free.count(run.clone()) as usize == run.len();
            is_free.then(|| free.remove(run)).is_some()
        };
        let spoilt = runs().map(is_taken).position(|is_taken| !is_taken);
        runs().take(spoilt.unwrap_or(0)).for_each(|run| free.add(run));
        spoilt.is_none()
    }
}

/// What a draft has of its leaf's text.
pub(super) enum Text {
    /// It needs none. The leaf has been parsed, so its rows are the parser's own.
    Parsed,
    Nothing,
    /// Its unknown rows, and where each ends.
    Unknown(Vec<u8>, Vec<u32>),
    All(Vec<u8>),
}

/// One thread's maker of drafts.
pub(super) struct Drafter<'a> {
    tracker: &'a Tracker,
    aligner: Aligner<'a>,
    unknown: Filler<'a>,
    units: Units,
    /// Once it has lost its way among rows that the last version had.
    index: Option<Arc<Option<Index>>>,
}

impl<'a> Drafter<'a> {
    pub fn new(tracker: &'a Tracker, last: &'a Version) -> Self {
        let aligner =
            Aligner::new(last, Access::new(&tracker.store, &[key_of_hashes(tracker.seed)]));
        Self {
            tracker,
            aligner,
            unknown: tracker.unknown.filler(),
            units: Units::default(),
            index: None,
        }
    }

    /// Finds and hashes a block's units, and matches them if they may be `in_order`.
    pub fn align(
        &mut self,
        block: &Block,
        layout: &Layout,
        salt: u128,
        in_order: bool,
    ) -> Alignment {
        self.units.find(block, layout);
        self.units.hash(block.bytes, self.tracker.seed);
        match (in_order, self.index.as_deref()) {
            (true, Some(Some(index))) => index.align(&self.units.hashes, salt),
            (true, _) => self.aligner.align(&self.units.hashes, salt),
            (false, _) => unaligned(self.units.hashes.len() as u32),
        }
    }

    /// For the block that was last aligned.
    pub fn draft(&mut self, alignment: Alignment, text: &[u8], salt: u128) -> Draft {
        let (Self { tracker, units, unknown, aligner, .. }, rows) =
            (self, alignment.stretches.iter());
        let rows = rows.scan(0, |end, one| Some((std::mem::replace(end, *end + one.len), one)));
        let rows =
            rows.filter(|(_, one)| one.start == NOWHERE).flat_map(|(row, one)| row..row + one.len);
        let is_few = 2 * alignment.unknown as usize <= units.hashes.len();
        let has_room = tracker.kept.load(Relaxed) < MOST_KEPT;
        let text = if has_room && (tracker.is_small() || !(is_few || aligner.is_lost())) {
            tracker.kept.fetch_add(text.len() as u64, Relaxed);
            Text::All(text.to_vec())
        } else if has_room && is_few {
            let spans = rows.clone().map(|row| units.span(row as usize));
            let mut kept = Vec::with_capacity(spans.clone().map(|span| span.len()).sum());
            let ends = spans.map(|span| {
                kept.extend_from_slice(&text[span]);
                kept.len() as u32
            });
            let ends = ends.collect();
            tracker.kept.fetch_add(kept.len() as u64, Relaxed);
            Text::Unknown(kept, ends)
        } else {
            Text::Nothing
        };
        let hashes = rows.map(|row| units.hashes[row as usize]);
        Draft {
            first_number: number(tracker, unknown, alignment.unknown, hashes, salt),
            rows: units.hashes.len() as u32,
            anchor: units.hashes.first().map_or(0, |&first| anchor_of(first, salt)),
            lines: std::mem::take(&mut units.lines),
            alignment,
            text,
        }
    }

    /// For a leaf that has been parsed.
    pub fn of_parsed(&mut self, hashes: Hashes, salt: u128) -> Draft {
        Draft {
            first_number: number(self.tracker, &mut self.unknown, hashes.len(), hashes.all(), salt),
            rows: hashes.len(),
            anchor: hashes.all().next().map_or(0, |first| anchor_of(first, salt)),
            lines: Lines::default(),
            alignment: unaligned(hashes.len()),
            text: Text::Parsed,
        }
    }
}

fn unaligned(rows: u32) -> Alignment {
    let mut alignment = Alignment::default();
    alignment.push(NOWHERE, rows);
    alignment
}

/// Hands `count` rows to the match by partition, and gives the number of the first.
fn number(
    tracker: &Tracker,
    to: &mut Filler,
    count: u32,
    hashes: impl Iterator<Item = RowHash>,
    salt: u128,
) -> u32 {
    // Whoever matches them refuses a total that has overflowed.
    let first = tracker.numbered.fetch_add(count.into(), Relaxed) as u32;
    let mut next = first;
    hashes.for_each(|hash| {
        to.push(Entry::new(hash ^ salt, next));
        next = next.wrapping_add(1);
    });
    first
}

/// The part of one thread's scan that concerns rows.
pub struct RowVisit<'a> {
    tracker: &'a Tracker,
    layout: &'a Layout,
    salt: u128,
    drafter: Option<(&'a Version, Drafter<'a>)>,
    /// Whether rows that are not found in order count as new.
    needs_order: bool,
    /// The leaves in a row that have seemed new, and whether the one at hand has been judged.
    streak: u32,
    is_judged: bool,
}

impl<'a> RowVisit<'a> {
    pub fn new(
        tracker: &'a Tracker,
        wanted: &[String],
        layout: &'a Layout,
        partition: &str,
    ) -> Result<Self> {
        let drafter = tracker.compared(wanted).map(|last| (last, Drafter::new(tracker, last)));
        let salt = context_of(layout, partition)?.salt;
        let is_resting = tracker.last.as_ref().is_some_and(|last| last.id().is_none());
        let needs_order = tracker.effort == Effort::InOrder && (drafter.is_some() || is_resting);
        Ok(Self { tracker, layout, salt, drafter, needs_order, streak: 0, is_judged: false })
    }

    /// Goes on after the leaf with this `name`, if the last version has it. Gives whether it does.
    pub(in crate::tables) fn resume_after(&mut self, name: Name) -> bool {
        let Some((last, drafter)) = &mut self.drafter else { return false };
        last.number_of(name).map(|number| drafter.aligner.jump(number + 1)).is_some()
    }

    /// Gives whether the leaf has got a draft, so that it needs no parsing.
    pub(in crate::tables) fn takes(&mut self, name: Name, block: &Block) -> bool {
        let Some((last, drafter)) = &mut self.drafter else { return false };
        // Where all rows are new, few leaves need be tried to notice when that ends.
        if self.streak > 8 && !self.streak.is_multiple_of(16) {
            return false;
        }
        let alignment = drafter.align(block, self.layout, self.salt, true);
        let hashes = &drafter.units.hashes;
        let is_unaligned =
            f64::from(alignment.unknown) > self.tracker.too_new() * hashes.len() as f64;
        self.is_judged =
            is_unaligned && (self.tracker.seem_new(hashes.iter().copied()) || self.needs_order);
        if !self.is_judged {
            if drafter.aligner.is_lost() && drafter.index.is_none() {
                drafter.index = self.tracker.index(last);
            }
            let draft = drafter.draft(alignment, block.bytes, self.salt).into();
            self.tracker
                .drafts
                .lock()
                .expect("no holder panics")
                .insert(name.salted(self.salt), draft);
            self.tracker.drafted.fetch_add(block.bytes.len() as u64, Relaxed);
            self.streak = 0;
        }
        !self.is_judged
    }

    /// For a leaf of `size` bytes that has been parsed. Gives whether its `hashes` are worth storing.
    pub fn keeps(&mut self, hashes: &[u8], size: u64) -> bool {
        let tracker = self.tracker;
        let is_new = std::mem::take(&mut self.is_judged)
            || tracker.seem_new(Hashes::of(hashes).all())
            || self.needs_order;
        self.streak = if is_new { self.streak + 1 } else { 0 };
        tracker.fresh.fetch_add(if is_new { size } else { 0 }, Relaxed);
        !is_new
            || !tracker.last.as_ref().is_some_and(|last| tracker.is_mostly_new(last.directory.size))
    }
}
