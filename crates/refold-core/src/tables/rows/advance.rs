//! Makes the next version from the last one and from the drafts of the leaves that are new.
//!
//! The rows of the leaves that are gone are *free*. A draft first takes those that it was aligned
//! with, and its other rows are matched with the rest by partition. What stays free is removed, and
//! what stays unmatched is added.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::draft::{Draft, Drafter};
use super::hashes::{Hashes, key_of_hashes};
use super::mask::Mask;
use super::partitions::{Entry, Matches, Partitions};
use super::placing::{Growth, Placer};
use super::today::{PoolParser, Reader, TableFile, TodaysLeaf, leaves_of, neighbours};
use super::tracker::Tracker;
use super::version::{Directory, Epoch, LeafEntry, Version, Writer};
use crate::tables::store::Access;
use crate::work::{Work, next};
use crate::{Error, Result};

/// A pool is worn once its dead rows are this share of the live ones, and so many more.
const DEAD_SHARE: f64 = 0.4;
const FEW_ROWS: f64 = 100_000.0;
const LONGEST_HISTORY: usize = 1000;

impl Tracker {
    /// None if there is nothing to compare with, or if so much is new that a base costs no more.
    /// No other version may have this `id`.
    pub fn advance(
        &self,
        files: &[TableFile],
        wanted: &[String],
        id: u64,
        path: &Path,
    ) -> Result<Option<Version>> {
        let Some(last) = self.compared(wanted) else { return Ok(None) };
        self.index.lock().expect("no holder panics").take();
        let mut pool = last.pool().clone();
        let leaves = leaves_of(files, &mut pool.contexts)?;
        let salts = pool.contexts.iter().map(|one| one.salt).collect();
        let step =
            Step { tracker: self, last, leaves: &leaves, salts, work: Work::new(self.threads) };

        let (kept, mut free) = step.kept();
        let new: Vec<_> = (0..leaves.len()).filter(|&at| kept[at].is_none()).collect();
        let drafts = step.drafts(&new, &mut free)?;
        let (matches, added) = step.matched(&drafts, &mut free)?;
        let dead =
            |live: u32, end: u32| (f64::from(end - live) - FEW_ROWS) / f64::from(live.max(1));
        let live = (last.rows() - free.count(0..pool.end())).saturating_add(added);
        if dead(live, pool.end().saturating_add(added)) > 2.0 * DEAD_SHARE {
            return Ok(None);
        }

        let growth = Mutex::new(Growth::new(pool, Writer::create(path)?, leaves.len()));
        let waiting = Mutex::new(neighbours(&leaves, &new).into_iter());
        let odd = step.odd();
        step.work.on_all_threads(|| {
            let mut placer = Placer::new(self, last, &leaves, &odd, &growth)?;
            while let Some(some) = next(&waiting) {
                let mut reader = Reader::of(&leaves, some);
                step.work.advance(0)?;
                some.iter()
                    .try_for_each(|at| placer.place(*at, &drafts[at], &matches, &mut reader))?;
            }
            placer.flush()
        })?;
        let Growth { pool, mut writer, mut entries, released } =
            growth.into_inner().expect("no holder panics");
        for (entry, old) in entries.iter_mut().zip(kept).filter_map(|(e, old)| Some((e, old?))) {
            *entry = Some(LeafEntry { recipe: writer.add(last.recipe(old))?, ..old.clone() });
        }

        let (mut live, mut history) = (last.directory.live.clone(), last.directory.history.clone());
        [&mut live, &mut free].into_iter().for_each(|mask| mask.grow(pool.end()));
        released.into_iter().for_each(|place| free.add(place..place + 1));
        live.add(last.pool().end()..pool.end());
        live.remove_all(&free);
        history.push(Epoch::new(id, pool.end(), &free));
        let is_worn = dead(live.count(0..pool.end()), pool.end()) > DEAD_SHARE
            || history.len() > LONGEST_HISTORY
            || step.keeps_a_shuffled_order(&drafts);
        let (keys, size) = (last.keys().to_vec(), files.iter().map(|file| file.piece.size).sum());
        let leaves =
            entries.into_iter().map(|entry| entry.expect("each leaf is kept or placed")).collect();
        Ok(Some(writer.finish(Directory { keys, pool, live, leaves, size, history, is_worn })?))
    }
}

/// By the numbers of their leaves.
type Drafts = HashMap<usize, Arc<Draft>>;

/// The step from one version to the next.
struct Step<'a> {
    tracker: &'a Tracker,
    last: &'a Version,
    leaves: &'a [TodaysLeaf<'a>],
    /// By context.
    salts: Vec<u128>,
    work: Work,
}

impl<'a> Step<'a> {
    /// For each leaf its entry in the last version, if it has one, and the rows of the others there.
    fn kept(&self) -> (Vec<Option<&'a LeafEntry>>, Mask) {
        let (last, old) = (self.last, &self.last.directory.leaves);
        // Equal leaves are chained, so that each serves once.
        let (mut first, mut later) = (HashMap::default(), vec![None; old.len()]);
        first.reserve(old.len());
        for (at, leaf) in old.iter().enumerate().rev() {
            later[at] = first.insert((leaf.name, leaf.context), Some(at)).flatten();
        }
        let mut is_kept = vec![false; old.len()];
        let take = |one: &TodaysLeaf| {
            let next = first.get_mut(&(one.name, one.context))?;
            let at = (*next)?;
            (*next, is_kept[at]) = (later[at], true);
            Some(&old[at])
        };
        let kept: Vec<_> = self.leaves.iter().map(take).collect();
        let are_few = 2 * kept.iter().flatten().count() < old.len();
        let mut some = Mask::new(last.pool().end());
        let fewer = old.iter().zip(is_kept).filter(|one| one.1 == are_few);
        fewer.flat_map(|(leaf, _)| last.runs(leaf)).for_each(|run| some.add(run));
        if are_few {
            let taken = std::mem::replace(&mut some, last.directory.live.clone());
            some.remove_all(&taken);
        }
        (kept, some)
    }

    /// Those of the `new` leaves, each with the `free` rows that it was aligned with.
    fn drafts(&self, new: &[usize], free: &mut Mask) -> Result<Drafts> {
        let mut made = self.tracker.drafts.lock().expect("no holder panics").clone();
        let of_scan = |&at: &usize| {
            let one = &self.leaves[at];
            Some((at, made.remove(&one.name.salted(self.salts[one.context as usize]))?))
        };
        let mut drafts: Drafts = new.iter().filter_map(of_scan).collect();
        let lacking = |drafts: &Drafts| -> Vec<_> {
            new.iter().copied().filter(|at| !drafts.contains_key(at)).collect()
        };
        drafts.extend(self.read(&lacking(&drafts), None)?);
        // Two drafts may have been aligned with one row, where rows repeat.
        let spoilt: Vec<_> = new.iter().copied().filter(|at| !drafts[at].take(free)).collect();
        drafts.extend(self.read(&spoilt, Some(&drafts))?);
        Ok(drafts)
    }

    /// Drafts the `chosen` leaves. Those that have `earlier` ones are not aligned again.
    fn read(&self, chosen: &[usize], earlier: Option<&Drafts>) -> Result<Drafts> {
        let (waiting, drafts) = (
            Mutex::new(neighbours(self.leaves, chosen).into_iter()),
            Mutex::new(Drafts::default()),
        );
        self.work.on_all_threads(|| {
            let mut drafter = Drafter::new(self.tracker, self.last);
            let mut parser = PoolParser::new(&self.tracker.store, self.last.keys())?;
            while let Some(some) = next(&waiting) {
                let mut reader = Reader::of(self.leaves, some);
                self.work.advance(0)?;
                for (&at, one) in some.iter().zip(&self.leaves[some[0]..]) {
                    let (salt, known) =
                        (self.salts[one.context as usize], earlier.map(|all| &*all[&at]));
                    let draft = match parser.stored(one) {
                        Some(hashes) => drafter.of_parsed(Hashes::of(hashes), salt),
                        None => reader.with_block(one, known, |block| {
                            let alignment =
                                drafter.align(block, one.layout(), salt, known.is_none());
                            Ok(drafter.draft(alignment, block.bytes, salt))
                        })?,
                    };
                    drafts.lock().expect("no holder panics").insert(at, draft.into());
                }
            }
            Ok(())
        })?;
        Ok(drafts.into_inner().expect("no holder panics"))
    }

    /// The places of the drafts' unknown rows, and how many have none.
    fn matched(&self, drafts: &Drafts, free: &mut Mask) -> Result<(Matches, u32)> {
        let numbered = u32::try_from(self.tracker.numbered.load(Relaxed));
        let numbered =
            numbered.map_err(|_| Error::Invalid("the table has too many rows".into()))?;
        let mut wanted = Mask::new(numbered);
        drafts
            .values()
            .for_each(|one| wanted.add(one.first_number..one.first_number + one.alignment.unknown));
        let unknown = wanted.count(0..numbered);
        let sought = if unknown > 0 { free.clone() } else { Mask::new(self.last.pool().end()) };
        let sides = [&self.tracker.unknown, &self.partitioned(drafts, sought)?];
        let matches =
            Matches::of(sides, (&wanted, numbered), free, &self.tracker.folder, &self.work)?;
        let added = unknown - matches.count;
        Ok((matches, added))
    }

    /// The `free` rows, by their hashes.
    fn partitioned(&self, drafts: &Drafts, mut free: Mask) -> Result<Partitions> {
        let (old, pool) = (Partitions::new(self.tracker.folder.clone()), self.last.pool());
        let mut filler = old.filler();
        let passed = drafts.values().flat_map(|draft| &draft.alignment.passed);
        passed.filter(|entry| free.take(entry.number())).for_each(|&entry| filler.push(entry));
        drop(filler);
        let blocks: Vec<_> =
            (0..pool.blocks.len()).filter(|&at| free.count(pool.places_of(at)) > 0).collect();
        let waiting = Mutex::new(blocks.chunks(256));
        self.work.on_all_threads(|| {
            let mut access = Access::new(&self.tracker.store, &[key_of_hashes(self.tracker.seed)]);
            let mut filler = old.filler();
            while let Some(some) = next(&waiting) {
                for &block in some {
                    let ((name, context), own) = (pool.blocks[block], pool.places_of(block));
                    let Some((hashes, _)) = access.get(0, name) else { continue };
                    for run in free.runs(own.clone()) {
                        let hashes =
                            Hashes::of(hashes).of_rows(run.start - own.start..run.end - own.start);
                        let salt = pool.salt(context);
                        hashes
                            .zip(run)
                            .for_each(|(hash, place)| filler.push(Entry::new(hash ^ salt, place)));
                    }
                }
            }
            Ok(())
        })?;
        Ok(old)
    }

    /// The pool's odd rows, if it has any.
    fn odd(&self) -> Option<Mask> {
        let pool = self.last.pool();
        let mut odd = (!pool.odd.is_empty()).then(|| Mask::new(pool.end()))?;
        pool.odd.iter().for_each(|&place| odd.add(place..place + 1));
        Some(odd)
    }

    /// Whether the table was shuffled once, and has kept that order. A base in it would be quicker.
    fn keeps_a_shuffled_order(&self, drafts: &Drafts) -> bool {
        let old = &self.last.directory.leaves;
        let follows = |draft: &&Arc<Draft>| {
            self.last.anchored(draft.anchor).is_some_and(|at| old[at].is_shuffled)
        };
        !self.tracker.is_small() && 2 * drafts.values().filter(follows).count() > self.leaves.len()
    }
}
