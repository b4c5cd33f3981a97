//! What one run knows of a table's rows until it has made their new version.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use serde::Deserialize;

use super::draft::Draft;
use super::hashes::{RowHash, SHAPES, key_of_hashes, sampled};
use super::index::Index;
use super::partitions::Partitions;
use super::today::TableFile;
use super::version::{Directory, Version, Writer};
use crate::Result;
use crate::tables::layout::{Format, Layout};
use crate::tables::parse::BlockParser;
use crate::tables::parts::with_frame;
use crate::tables::store::{Access, ColumnStore};

/// Where more than this share of the rows is new, parsing them all costs less than their delta.
const TOO_NEW: f64 = 0.2;
/// The estimate of that share is over about so many sampled rows.
const WINDOW: f64 = 256.0;
/// With more than this share of a table parsed for that reason, the rest is not compared either.
const MOSTLY_NEW: f64 = 0.35;
/// So many bytes may be parsed before the estimate has settled.
const TIPPED_AT: u64 = 1 << 20;

/// How far it pays to compare a table's rows.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    /// It is small, so they are compared however many are new, and its new leaves stay in memory.
    Always,
    UnlessNew,
    /// Its queries read all rows in order, and parsing is quicker than fetching shuffled ones.
    InOrder,
}

pub struct Tracker {
    pub(super) store: Arc<ColumnStore>,
    pub(super) last: Option<Arc<Version>>,
    pub(super) seed: u64,
    pub(super) effort: Effort,
    pub(super) folder: PathBuf,
    pub(super) threads: usize,
    is_intact: OnceLock<bool>,
    /// Once the scan has found the table shuffled.
    pub(super) index: Mutex<Option<Arc<Option<Index>>>>,
    /// By their leaves' names and contexts.
    pub(super) drafts: Mutex<HashMap<u128, Arc<Draft>>>,
    /// The drafts' rows that have no place yet, how many they are, and the text that is kept.
    pub(super) unknown: Partitions,
    pub(super) numbered: AtomicU64,
    pub(super) kept: AtomicU64,
    /// The bytes that the scan has parsed because they seemed new, and those that it has drafted.
    pub(super) fresh: AtomicU64,
    pub(super) drafted: AtomicU64,
    samples: Mutex<Samples>,
}

#[derive(Default)]
struct Samples {
    all: Vec<u32>,
    /// The weight of the latest ones, and of those among them that the last version had.
    seen: f64,
    known: f64,
}

impl Tracker {
    /// It spills into `folder`.
    pub fn new(
        store: Arc<ColumnStore>,
        last: Option<Arc<Version>>,
        seed: u64,
        effort: Effort,
        folder: PathBuf,
        threads: usize,
    ) -> Self {
        let (is_intact, index, drafts, numbered, kept, fresh, drafted, samples) =
            Default::default();
        let unknown = Partitions::new(folder.clone());
        Self {
            store,
            last,
            seed,
            effort,
            folder,
            threads,
            is_intact,
            index,
            drafts,
            unknown,
            numbered,
            kept,
            fresh,
            drafted,
            samples,
        }
    }

    pub(super) fn is_small(&self) -> bool {
        self.effort == Effort::Always
    }

    /// The columns that a block needs to join the pool, if a query wants these.
    pub fn keys_for(&self, wanted: &[String], layout: &Layout) -> Vec<String> {
        let known = self.intact().into_iter().flat_map(|last| last.keys());
        let mut keys: Vec<_> =
            known.filter(|key| BlockParser::is_column(key)).chain(wanted).cloned().collect();
        keys.sort();
        keys.dedup();
        keys.extend(matches!(layout.format, Format::Json(_)).then(|| SHAPES.into()));
        keys.push(key_of_hashes(self.seed));
        keys
    }

    /// The last version, if new rows are to be matched with it for a query that wants these columns.
    pub(super) fn compared(&self, wanted: &[String]) -> Option<&Version> {
        let own = [key_of_hashes(self.seed)];
        let has_all =
            |last: &Version| wanted.iter().chain(&own).all(|key| last.keys().contains(key));
        self.intact().filter(|last| !last.directory.is_worn && has_all(last))
    }

    pub fn compares(&self, wanted: &[String]) -> bool {
        self.compared(wanted).is_some()
    }

    /// The last version, if the store still has its pool.
    pub(super) fn intact(&self) -> Option<&Version> {
        let last = self.last.as_deref().filter(|last| last.id().is_some())?;
        let is_intact = || Access::new(&self.store, last.keys()).has_each(last.block_names());
        self.is_intact.get_or_init(is_intact).then_some(last)
    }

    /// Whether the new version would take reading this `file` again.
    pub fn must_read(&self, file: &TableFile, wanted: &[String]) -> Result<bool> {
        let keys = with_frame(&self.keys_for(wanted, &file.piece.layout));
        let (access, salt) = (Access::new(&self.store, &keys), file.context()?.salt);
        let (last, drafts) = (self.compared(wanted), self.drafts.lock().expect("no holder panics"));
        Ok(file.piece.names()?.into_iter().any(|name| {
            let is_known = |last: &Version| {
                last.leaf(name).is_some() || drafts.contains_key(&name.salted(salt))
            };
            !(last.is_some_and(is_known) || access.has_all(keys.len(), name))
        }))
    }

    /// That of the `last` version, once so many rows have been out of order that it pays.
    pub(super) fn index(&self, last: &Version) -> Option<Arc<Option<Index>>> {
        let is_worth_it =
            self.numbered.load(Relaxed) > u64::from(last.pool().end() / 64) && !self.is_small();
        let build = || Index::of(last, &self.store, self.seed, self.threads).into();
        is_worth_it.then(|| {
            Arc::clone(self.index.lock().expect("no holder panics").get_or_insert_with(build))
        })
    }

    /// A table that is near that share tips to one side, since half of each would cost the most.
    pub(super) fn too_new(&self) -> f64 {
        let (fresh, drafted) = (self.fresh.load(Relaxed), self.drafted.load(Relaxed));
        if drafted > 0 && fresh > drafted / 8 + TIPPED_AT { TOO_NEW * 0.7 } else { TOO_NEW }
    }

    /// Takes in these rows, and tells whether too many of the latest ones are new.
    pub(super) fn seem_new(&self, rows: impl Iterator<Item = RowHash>) -> bool {
        let Some(last) = self.last.as_ref().filter(|_| !self.is_small()) else { return false };
        let some: Vec<_> = sampled(rows).collect();
        let Samples { all, seen, known } = &mut *self.samples.lock().expect("no holder panics");
        for sample in &some {
            let is_known = last.pool().sketch.binary_search(sample).is_ok();
            *seen += 1.0 - *seen / WINDOW;
            *known += f64::from(is_known) - *known / WINDOW;
        }
        all.extend(some);
        *known <= (1.0 - self.too_new()) * *seen
    }

    /// Whether the scan has found most of a table of `size` bytes to be new.
    pub fn is_mostly_new(&self, size: u64) -> bool {
        self.fresh.load(Relaxed) as f64 > MOSTLY_NEW * size as f64
    }

    /// A version that only tells the next scan whether its rows are new too.
    pub fn sketch(&self, path: &Path) -> Result<Version> {
        let mut directory = Directory::default();
        directory.pool.sketch.clone_from(&self.samples.lock().expect("no holder panics").all);
        Writer::create(path)?.finish(directory)
    }
}
