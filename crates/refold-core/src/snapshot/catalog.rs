//! Which packs there are, and what each holds.
//!
//! An index file repeats the tables of many packs, which spares a request for each. It is never
//! needed: a pack that no index lists is asked for its own table.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;

use super::pack::Table;
use super::store::{INDEXES, PACKS, Store, named_in, path_of};
use super::wire::Wire;
use crate::Result;
use crate::digest::{self, Digest};
use crate::work::Work;

const MAGIC: &[u8; 8] = b"refoldI1";
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Default)]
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
        Ok((name, bytes.len() as u64))
    }
}

#[derive(Clone)]
pub(super) struct Listed {
    pub size: u64,
    /// `None` if it is damaged.
    pub file: Option<Arc<IndexFile>>,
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
    /// As the store now has it. No file is read twice. Only a `thorough` one lists the packs.
    pub fn renewed(&self, store: &dyn Store, thorough: bool) -> Result<Self> {
        let mut indexes = None;
        // An index goes only after another has taken its place. One that is listed and cannot be
        // read even then, such as a broken link, counts as missing.
        for _ in 0..4 {
            let listed = self.read_indexes(store)?;
            let is_whole = listed.iter().all(Option::is_some);
            indexes = Some(listed.into_iter().flatten().collect());
            if is_whole {
                break;
            }
        }
        let mut new = Self { indexes: indexes.unwrap_or_default(), ..Self::default() };
        if thorough {
            let sizes = named_in(store, PACKS)?;
            let mut known = new.retired();
            known.extend(new.tables().map(|table| table.pack));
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

    fn read_indexes(&self, store: &dyn Store) -> Result<Vec<Option<(Digest, Listed)>>> {
        let listed = named_in(store, INDEXES)?;
        Work::new(REQUESTS_AT_ONCE.min(listed.len())).each(listed, |(name, size)| {
            if let Some(known) = self.indexes.get(&name) {
                return Ok(Some((name, known.clone())));
            }
            Ok(store.read(&path_of(INDEXES, &name), 0..size)?.map(|bytes| {
                let file = (digest::of_bytes(&bytes) == name).then(|| IndexFile::decode(&bytes));
                (name, Listed { size, file: file.flatten().map(Arc::new) })
            }))
        })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.indexes.keys().eq(other.indexes.keys()) && self.sizes == other.sizes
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
