//! One version of a table's rows, as a file: its leaves' recipes, its directory, and where that starts.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use foldhash::HashMap;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use super::hashes::{Brief, RowHash};
use super::mask::{Mask, Run};
use super::recipe;
use crate::tables::damaged;
use crate::tables::store::Name;
use crate::{Error, Result};

/// The highest place stands for none.
pub(super) const NOWHERE: u32 = u32::MAX;

/// What rows must share, beside their bytes, to be equal.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Context {
    /// As JSON.
    pub layout: String,
    /// The folders of a file's path that may give it columns.
    pub partition: String,
    /// It stands for both, and goes into each hash that is compared.
    pub salt: u128,
}

/// Every row since the base.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pool {
    pub contexts: Vec<Context>,
    /// Each block's name and context, and the place after its last row.
    pub blocks: Vec<(Name, u32)>,
    ends: Vec<u32>,
    pub odd: Vec<u32>,
    /// The fingerprints of a sample of its rows, in order once it is saved.
    pub sketch: Vec<u32>,
}

impl Pool {
    pub fn end(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Gives the places of its rows.
    pub fn add(&mut self, name: Name, context: u32, hashes: &Brief) -> Result<Run> {
        let start = self.end();
        let end = start.checked_add(hashes.rows).filter(|&end| end < NOWHERE);
        let end = end.ok_or_else(|| Error::Invalid("the table has too many rows".into()))?;
        if end > start {
            self.blocks.push((name, context));
            self.ends.push(end);
            self.odd.extend(hashes.odd.iter().map(|row| start + row));
            self.sketch.extend(&hashes.sampled);
        }
        Ok(start..end)
    }

    pub fn places_of(&self, block: usize) -> Run {
        block.checked_sub(1).map_or(0, |last| self.ends[last])..self.ends[block]
    }

    /// The blocks that hold a run, each with those of its own rows.
    pub fn blocks_of(&self, run: Run) -> impl Iterator<Item = (usize, Range<u32>)> + use<'_> {
        let first = self.ends.partition_point(|&end| end <= run.start);
        let blocks = (first..self.ends.len()).map(|block| (block, self.places_of(block)));
        blocks.take_while(move |(_, own)| own.start < run.end).map(move |(block, own)| {
            (block, run.start.max(own.start) - own.start..run.end.min(own.end) - own.start)
        })
    }

    pub fn salt(&self, context: u32) -> u128 {
        self.contexts[context as usize].salt
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LeafEntry {
    pub name: Name,
    pub context: u32,
    pub rows: u32,
    /// Its line ends, if it can be patched.
    pub lines: u64,
    /// Part of the hash of its first row.
    pub anchor: u64,
    pub recipe: Range<usize>,
    /// Whether all its lines are plain rows, so that its recipe may stand in for parsing it.
    pub can_be_patched: bool,
    /// Whether few of its rows follow their neighbours in the pool.
    pub is_shuffled: bool,
}

pub(super) fn anchor_of(first: RowHash, salt: u128) -> u64 {
    (first ^ salt) as u64
}

/// One version in the history of a pool.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Epoch {
    id: u64,
    /// The end of the pool by then, and the runs that have ceased to be live with it.
    end: u32,
    #[serde(with = "serde_bytes")]
    deaths: Vec<u8>,
}

impl Epoch {
    pub fn new(id: u64, end: u32, dead: &Mask) -> Self {
        let mut deaths = Vec::new();
        recipe::encode_runs(dead.runs(0..end), &mut deaths);
        Self { id, end, deaths }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Directory {
    /// The columns that each block of the pool has.
    pub keys: Vec<String>,
    pub pool: Pool,
    pub live: Mask,
    /// In the files' order. They hold `size` bytes.
    pub leaves: Vec<LeafEntry>,
    pub size: u64,
    /// From the base to this version. One that has only a sketch has none.
    pub history: Vec<Epoch>,
    /// Whether the next version is to be a base.
    pub is_worn: bool,
}

impl Directory {
    /// Whether all that it refers to is there, in a file that has so many bytes of `recipes`.
    fn is_sound(&self, recipes: usize) -> bool {
        let Pool { contexts, blocks, ends, odd, .. } = &self.pool;
        let (end, has) = (self.pool.end(), |context: u32| (context as usize) < contexts.len());
        let is_whole = |LeafEntry { context, recipe, .. }: &LeafEntry| {
            has(*context) && recipe.start <= recipe.end && recipe.end <= recipes
        };
        let is_past = |epoch: &Epoch| {
            epoch.end <= end && recipe::decode_runs(&epoch.deaths).all(|run| run.end <= end)
        };
        blocks.len() == ends.len()
            && [&0].into_iter().chain(ends).is_sorted_by(|a, b| a < b)
            && self.live.ends_at(end)
            && blocks.iter().all(|&(_, context)| has(context))
            && odd.iter().all(|&place| place < end)
            && self.leaves.iter().all(is_whole)
            && self.history.iter().all(is_past)
    }

    /// Its leaves, each as one number for its name and its context.
    pub fn leaf_names(&self) -> impl Iterator<Item = u128> + use<'_> {
        self.leaves.iter().map(|leaf| leaf.name.salted(self.pool.salt(leaf.context)))
    }
}

pub struct Version {
    pub(super) directory: Directory,
    file: Mmap,
    by_name: OnceLock<HashMap<Name, usize>>,
    by_anchor: OnceLock<HashMap<u64, usize>>,
}

impl Version {
    /// It checks the directory. A recipe is checked when rows are gathered by it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = map(&File::open(path)?)?;
        let start = file.last_chunk().map_or(0, |&start| u64::from_le_bytes(start) as usize);
        let directory: Directory = postcard::from_bytes(file.get(start..).ok_or_else(damaged)?)?;
        directory.is_sound(start).then(|| Self::of(directory, file)).ok_or_else(damaged)
    }

    fn of(directory: Directory, file: Mmap) -> Self {
        Self { directory, file, by_name: OnceLock::new(), by_anchor: OnceLock::new() }
    }

    /// It has none if it holds only a sketch.
    pub fn id(&self) -> Option<u64> {
        Some(self.directory.history.last()?.id)
    }

    pub fn base_id(&self) -> Option<u64> {
        Some(self.directory.history.first()?.id)
    }

    pub fn keys(&self) -> &[String] {
        &self.directory.keys
    }

    pub fn rows(&self) -> u32 {
        self.directory.live.count(0..self.pool().end())
    }

    pub(in crate::tables) fn block_names(&self) -> impl Iterator<Item = Name> + Clone + use<'_> {
        self.pool().blocks.iter().map(|&(name, _)| name)
    }

    /// Whether the leaf with this `name` is likely to be patched, and not parsed.
    pub(in crate::tables) fn patches(&self, name: Name) -> bool {
        let is_near = |leaf: &LeafEntry| !leaf.is_shuffled || self.fits_in_memory();
        self.leaf(name).is_some_and(|leaf| leaf.can_be_patched && is_near(leaf))
    }

    /// Whether a reader may hold all its blocks. Otherwise rows from all over are quicker to parse.
    pub(super) fn fits_in_memory(&self) -> bool {
        self.pool().blocks.len() <= 2048
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.directory.pool
    }

    pub(super) fn leaf(&self, name: Name) -> Option<&LeafEntry> {
        Some(&self.directory.leaves[self.number_of(name)?])
    }

    pub(super) fn number_of(&self, name: Name) -> Option<usize> {
        let names = || self.directory.leaves.iter().map(|leaf| leaf.name).zip(0..).collect();
        self.by_name.get_or_init(names).get(&name).copied()
    }

    /// The number of a leaf that has this `anchor`.
    pub(super) fn anchored(&self, anchor: u64) -> Option<usize> {
        let anchors = || self.directory.leaves.iter().map(|leaf| leaf.anchor).zip(0..).collect();
        self.by_anchor.get_or_init(anchors).get(&anchor).copied()
    }

    pub(super) fn recipe(&self, leaf: &LeafEntry) -> &[u8] {
        &self.file[leaf.recipe.clone()]
    }

    pub(super) fn runs(&self, leaf: &LeafEntry) -> impl Iterator<Item = Run> + use<'_> {
        recipe::decode(self.recipe(leaf)).into_iter().flat_map(|(_, runs)| runs)
    }

    /// The rows that were added and removed from one version to a later one, if it knows both.
    pub(super) fn delta(&self, since: u64, until: u64) -> Option<[Mask; 2]> {
        let (history, end) = (&self.directory.history, self.pool().end());
        let at = |id| history.iter().position(|epoch| epoch.id == id);
        let [first, later @ ..] = history.get(at(since)?..=at(until)?)? else { return None };
        let (mut added, mut removed) = (Mask::new(end), Mask::new(end));
        let deaths = later.iter().flat_map(|epoch| recipe::decode_runs(&epoch.deaths));
        deaths.for_each(|run| removed.add(run));
        added.add(first.end..later.last().unwrap_or(first).end);
        added.remove_all(&removed);
        removed.remove(first.end..end);
        Some([added, removed])
    }
}

/// A version that is being written.
pub(super) struct Writer {
    file: BufWriter<File>,
    size: usize,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Ok(Self { file: BufWriter::with_capacity(256 << 10, file), size: 0 })
    }

    /// Gives where that recipe lies.
    pub fn add(&mut self, recipe: &[u8]) -> Result<Range<usize>> {
        self.file.write_all(recipe)?;
        self.size += recipe.len();
        Ok(self.size - recipe.len()..self.size)
    }

    pub fn finish(mut self, mut directory: Directory) -> Result<Version> {
        directory.pool.sketch.sort();
        directory.pool.sketch.dedup();
        self.file.write_all(&postcard::to_stdvec(&directory)?)?;
        self.file.write_all(&(self.size as u64).to_le_bytes())?;
        self.file.flush()?;
        Ok(Version::of(directory, map(self.file.get_ref())?))
    }
}

fn map(file: &File) -> Result<Mmap> {
    // SAFETY: a version is never written again, and the cache hands out a link of this run's own.
    Ok(unsafe { Mmap::map(file)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_that_refers_to_what_it_lacks_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let opens = |name: &str, directory| {
            Writer::create(&folder.path().join(name)).unwrap().finish(directory).unwrap();
            Version::open(&folder.path().join(name)).is_ok()
        };
        assert!(opens("empty", Directory::default()));
        assert!(!opens("mask", Directory { live: Mask::new(1), ..Directory::default() }));
        let history = vec![Epoch::new(0, 1, &Mask::new(1))];
        assert!(!opens("history", Directory { history, ..Directory::default() }));

        std::fs::write(folder.path().join("start"), 9u64.to_le_bytes()).unwrap();
        assert!(Version::open(&folder.path().join("start")).is_err());
    }
}
