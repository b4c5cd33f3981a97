//! Which packs there are, and what each holds.
//!
//! An index file repeats the tables of many packs, which spares a request for each. It is never
//! needed: a pack that no index lists is asked for its own table. Of a large index, a reader first
//! takes only the summary, and then the tables that it needs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;

use super::pack::Table;
use super::store::{INDEXES, PACKS, SUMMARIES, Store, named_in, path_of};
use super::summary::{SMALLEST_SUMMARISED, Summary, prefix};
use super::wire::Wire;
use crate::Result;
use crate::digest::{self, Digest};
use crate::work::Work;

const MAGIC: &[u8; 8] = b"refoldI1";
const REQUESTS_AT_ONCE: usize = 8;
/// A reader that needs more of an index's tables than this reads the index.
const MOST_SINGLE_TABLES: usize = 16;

/// How much a catalog knows. Each step includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Summaries,
    /// Which packs are there.
    Packs,
    /// Every table.
    Whole,
}

#[derive(Clone, Default)]
pub struct IndexFile {
    pub(super) tables: Vec<Arc<Table>>,
    /// Packs that a sweep has replaced, and may delete at any time.
    pub(super) retired: Vec<Digest>,
}

impl IndexFile {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut wire = Wire(bytes.strip_prefix(MAGIC)?);
        let count = wire.u32()?;
        let tables = wire.list(count, |wire| Table::decode(wire.array()?, wire).map(Arc::new))?;
        let count = wire.u32()?;
        Some(Self { tables: tables.into(), retired: wire.list(count, Wire::array)?.into() })
    }

    /// Gives its name and its size.
    pub(super) fn write(&self, store: &dyn Store) -> io::Result<(Digest, u64)> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend((self.tables.len() as u32).to_le_bytes());
        for table in &self.tables {
            bytes.extend(table.pack);
            Table::encode(&table.blocks, &mut bytes);
        }
        bytes.extend((self.retired.len() as u32).to_le_bytes());
        bytes.extend(self.retired.as_flattened());
        let name = digest::of_bytes(&bytes);
        store.write(&path_of(INDEXES, &name), &bytes)?;
        if bytes.len() as u64 >= SMALLEST_SUMMARISED {
            Summary::write(store, &name, self)?;
        }
        Ok((name, bytes.len() as u64))
    }

    pub(super) fn delete(store: &dyn Store, name: &Digest, size: u64) -> io::Result<()> {
        if size >= SMALLEST_SUMMARISED {
            store.delete(&path_of(SUMMARIES, name))?;
        }
        store.delete(&path_of(INDEXES, name))
    }
}

#[derive(Clone)]
pub(super) struct Listed {
    pub size: u64,
    /// `None` if it is damaged.
    pub file: Option<Arc<IndexFile>>,
    /// If there is one, `file` has only the tables that have been needed.
    pub summary: Option<Arc<Summary>>,
}

impl Listed {
    /// `None` if the file is gone.
    fn read(store: &dyn Store, name: &Digest, size: u64, detail: Detail) -> Result<Option<Self>> {
        if detail < Detail::Whole
            && size >= SMALLEST_SUMMARISED
            && let Some(summary) = Summary::read(store, name, size)?
        {
            let file = IndexFile { tables: Vec::new(), retired: summary.retired.to_vec() };
            return Ok(Some(Self { size, file: Some(file.into()), summary: Some(summary.into()) }));
        }
        Ok(store.read(&path_of(INDEXES, name), 0..size)?.map(|bytes| {
            let file = (digest::of_bytes(&bytes) == *name).then(|| IndexFile::decode(&bytes));
            Self { size, file: file.flatten().map(Arc::new), summary: None }
        }))
    }

    /// Reads the tables that may hold these blobs. False if they are many, or one cannot be read.
    fn look_up(&mut self, store: &dyn Store, prefixes: &HashSet<u32>) -> Result<bool> {
        let (Some(file), Some(summary)) = (&mut self.file, &self.summary) else { return Ok(true) };
        let is_read = |pack: &Digest| file.tables.iter().any(|table| table.pack == *pack);
        let wanted: Vec<_> = (summary.packs.iter())
            .filter(|one| !is_read(&one.pack) && one.may_hold_any(prefixes))
            .collect();
        if file.tables.len() + wanted.len() > MOST_SINGLE_TABLES {
            return Ok(false);
        }
        let tables = Work::new(REQUESTS_AT_ONCE.min(wanted.len()))
            .each(wanted, |one| Ok(Table::read(store, one.pack, one.size)?.map(Arc::new)))?;
        let Some(tables) = tables.into_iter().collect::<Option<Vec<_>>>() else { return Ok(false) };
        Arc::make_mut(file).tables.extend(tables);
        Ok(true)
    }
}

#[derive(Clone, Default)]
pub(super) struct Catalog {
    pub indexes: BTreeMap<Digest, Listed>,
    /// The size of each pack that is there, once they have been listed.
    pub sizes: Option<BTreeMap<Digest, u64>>,
    /// The packs that no index lists, with their tables unless those are damaged.
    pub unindexed: BTreeMap<Digest, Option<Arc<Table>>>,
}

impl Catalog {
    /// As the store now has it. No file is read twice.
    pub fn renewed(&self, store: &dyn Store, detail: Detail) -> Result<Self> {
        let mut indexes = None;
        // An index goes only after another has taken its place. One that is listed and cannot be
        // read even then, such as a broken link, counts as missing.
        for _ in 0..4 {
            let listed = self.read_indexes(store, detail)?;
            let is_whole = listed.iter().all(Option::is_some);
            indexes = Some(listed.into_iter().flatten().collect());
            if is_whole {
                break;
            }
        }
        let mut new = Self { indexes: indexes.unwrap_or_default(), ..Self::default() };
        if detail >= Detail::Packs {
            let sizes = named_in(store, PACKS)?;
            let mut known = new.retired();
            known.extend(new.tables().map(|table| table.pack));
            let summaries = new.indexes.values().filter_map(|listed| listed.summary.as_deref());
            known.extend(summaries.flat_map(|summary| &summary.packs).map(|one| one.pack));
            let others: Vec<_> = sizes.iter().filter(|(pack, _)| !known.contains(pack)).collect();
            let read =
                Work::new(REQUESTS_AT_ONCE.min(others.len())).each(others, |&(pack, size)| {
                    Ok(match self.unindexed.get(&pack) {
                        Some(table) => (pack, table.clone()),
                        None => (pack, Table::read(store, pack, size)?.map(Arc::new)),
                    })
                })?;
            (new.unindexed, new.sizes) =
                (read.into_iter().collect(), Some(BTreeMap::from_iter(sizes)));
        }
        Ok(new)
    }

    fn read_indexes(
        &self,
        store: &dyn Store,
        detail: Detail,
    ) -> Result<Vec<Option<(Digest, Listed)>>> {
        let listed = named_in(store, INDEXES)?;
        Work::new(REQUESTS_AT_ONCE.min(listed.len())).each(listed, |(name, size)| {
            let suffices = |known: &&Listed| known.summary.is_none() || detail < Detail::Whole;
            let listed = match self.indexes.get(&name).filter(suffices) {
                Some(known) => Some(known.clone()),
                None => Listed::read(store, &name, size, detail)?,
            };
            Ok(listed.map(|listed| (name, listed)))
        })
    }

    /// With the tables that it takes to rebuild these blobs, if the summaries lead to a few.
    pub fn with_tables_for(&self, store: &dyn Store, blobs: &[Digest]) -> Result<Option<Self>> {
        let mut new = self.clone();
        let (mut wanted, mut known) = (HashSet::from_iter(blobs.iter().copied()), 0);
        while wanted.len() > known {
            known = wanted.len();
            let prefixes = wanted.iter().map(prefix).collect();
            for listed in new.indexes.values_mut() {
                if !listed.look_up(store, &prefixes)? {
                    return Ok(None);
                }
            }
            let deltas = new.tables().flat_map(|t| &t.blocks).filter(|b| !b.bases.is_empty());
            for delta in deltas {
                if delta.blobs.iter().any(|blob| wanted.contains(&blob.digest)) {
                    wanted.extend(&delta.bases);
                }
            }
        }
        Ok((new.tables().count() > self.tables().count()).then_some(new))
    }

    /// The bytes of the indexes of which it has only the summary.
    pub fn unread(&self) -> u64 {
        self.indexes.values().filter(|one| one.summary.is_some()).map(|one| one.size).sum()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.indexes.keys().eq(other.indexes.keys())
            && self.sizes == other.sizes
            && self.unread() == other.unread()
    }

    fn files(&self) -> impl Iterator<Item = &IndexFile> {
        self.indexes.values().filter_map(|listed| listed.file.as_deref())
    }

    pub fn retired(&self) -> HashSet<Digest> {
        self.files().flat_map(|file| file.retired.iter().copied()).collect()
    }

    /// Of each pack that is not retired, once, even if it is missing.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let mut seen = self.retired();
        let indexed = self.files().flat_map(|file| &file.tables);
        indexed
            .chain(self.unindexed.values().flatten())
            .filter(move |table| seen.insert(table.pack))
    }

    /// How many of a pack's bytes are there, as far as is known.
    pub fn size_of(&self, pack: &Digest) -> u64 {
        self.sizes.as_ref().map_or(u64::MAX, |sizes| sizes.get(pack).copied().unwrap_or(0))
    }
}
