//! Reads blobs, and lets none through that differs from its digest.
//!
//! It needs no claim. If a block is damaged or gone, it looks at the repository again: a sweep may
//! have moved the blob, or there may be another copy.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLock};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::catalog::{Catalog, Detail};
use super::index::{At, BlockName, Index};
use super::pack::Unpacker;
use super::store::Store;
use crate::Result;
use crate::digest::Digest;

const RECENT_BYTES: usize = 64 << 20;
const LARGEST_REQUEST: u64 = 16 << 20;

type Blobs = Arc<[Bytes]>;

pub struct Reader {
    pub(super) store: Arc<dyn Store>,
    index: RwLock<Arc<Index>>,
    recent: Mutex<Recent>,
}

impl Reader {
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        let catalog = Catalog::default().renewed(&*store, Detail::Summaries)?;
        let index = Index::new(catalog, HashSet::default());
        Ok(Self { store, index: RwLock::new(Arc::new(index)), recent: Mutex::default() })
    }

    pub(super) fn index(&self) -> Arc<Index> {
        self.index.read().unwrap().clone()
    }

    /// The index of the packs that are there now, less the `damaged` blocks.
    pub(super) fn renew(&self, damaged: &[BlockName]) -> Result<Arc<Index>> {
        self.renew_in(Detail::Whole, damaged)
    }

    pub(super) fn renew_in(&self, detail: Detail, damaged: &[BlockName]) -> Result<Arc<Index>> {
        let mut index = self.index.write().unwrap();
        let catalog = index.catalog.renewed(&*self.store, detail)?;
        if !catalog.is_like(&index.catalog) || !damaged.iter().all(|b| index.damaged.contains(b)) {
            let damaged = index.damaged.iter().chain(damaged).copied().collect();
            *index = Arc::new(Index::new(catalog, damaged));
        }
        Ok(index.clone())
    }

    /// An index that has these blobs, as far as the summaries lead to them.
    fn index_for(&self, digests: &[Digest]) -> Result<Arc<Index>> {
        let suffices = |index: &Index| {
            index.catalog.unread() == 0 || digests.iter().all(|one| index.find(one).is_some())
        };
        if let Some(index) = Some(self.index()).filter(|index| suffices(index)) {
            return Ok(index);
        }
        let mut index = self.index.write().unwrap();
        if !suffices(&index)
            && let Some(catalog) = index.catalog.with_tables_for(&*self.store, digests)?
        {
            *index = Arc::new(Index::new(catalog, index.damaged.clone()));
        }
        Ok(index.clone())
    }

    /// `None` for each blob that is lost. An error is the store's.
    pub(super) fn read(&self, digests: &[Digest]) -> Result<Vec<Option<Bytes>>> {
        let mut index = self.index_for(digests)?;
        loop {
            let mut pass = Pass::new(self, &index);
            digests.iter().for_each(|digest| pass.want(digest));
            pass.fetch()?;
            let blobs: Vec<_> = digests.iter().map(|digest| pass.blob(digest)).collect();
            if blobs.iter().all(Option::is_some) {
                return Ok(blobs);
            }
            let renewed = self.renew(&pass.damaged)?;
            if Arc::ptr_eq(&renewed, &index) {
                return Ok(blobs);
            }
            index = renewed;
        }
    }

    /// `None` if any is lost.
    pub(super) fn read_all(&self, digests: &[Digest]) -> Result<Option<Vec<Bytes>>> {
        Ok(self.read(digests)?.into_iter().collect())
    }
}

enum State {
    Wanted,
    Fetched(Bytes),
    Unpacked(Option<Blobs>),
}

/// One try with one index. It knows every block before it asks the store for any.
struct Pass<'a> {
    reader: &'a Reader,
    index: &'a Index,
    blocks: BTreeMap<At, State>,
    unpacker: Unpacker,
    damaged: Vec<BlockName>,
}

impl<'a> Pass<'a> {
    fn new(reader: &'a Reader, index: &'a Index) -> Self {
        let (blocks, unpacker, damaged) = Default::default();
        Self { reader, index, blocks, unpacker, damaged }
    }

    fn want(&mut self, digest: &Digest) {
        let Some(at) = self.index.find(digest).map(|place| place.at) else { return };
        if self.blocks.contains_key(&at) {
            return;
        }
        if let Some(blobs) = self.reader.recent.lock().unwrap().get(self.index.name(at)) {
            self.blocks.insert(at, State::Unpacked(Some(blobs)));
            return;
        }
        self.blocks.insert(at, State::Wanted);
        self.index.block(at).bases.iter().for_each(|base| self.want(base));
    }

    /// Blocks that lie near each other come in one request.
    fn fetch(&mut self) -> Result<()> {
        let (index, store) = (self.index, &self.reader.store);
        let frame = |at: &At| &index.block(*at).frame;
        let mut wanted: Vec<_> =
            self.blocks.iter_mut().filter(|(_, state)| matches!(state, State::Wanted)).collect();
        let are_near = |a: &At, b: &At| {
            a.table == b.table
                && frame(b).start - frame(a).end <= store.gap()
                && frame(a).start / LARGEST_REQUEST == frame(b).start / LARGEST_REQUEST
        };
        for near in wanted.chunk_by_mut(|(a, _), (b, _)| are_near(a, b)) {
            let (first, last) = (near[0].0, near[near.len() - 1].0);
            let (path, start) = (index.tables[first.table as usize].path(), frame(first).start);
            let bytes = store.read(&path, start..frame(last).end)?.unwrap_or_default();
            for (at, state) in near {
                let within = |offset: u64| ((offset - start) as usize).min(bytes.len());
                **state =
                    State::Fetched(bytes.slice(within(frame(at).start)..within(frame(at).end)));
            }
        }
        Ok(())
    }

    fn blob(&mut self, digest: &Digest) -> Option<Bytes> {
        let place = self.index.find(digest)?;
        let blobs = match &self.blocks[&place.at] {
            State::Wanted => unreachable!("blocks are fetched first"),
            State::Unpacked(blobs) => blobs.clone(),
            State::Fetched(frame) => {
                let blobs = self.unpack(place.at, &frame.clone());
                self.blocks.insert(place.at, State::Unpacked(blobs.clone()));
                blobs
            }
        };
        Some(blobs?[place.blob as usize].clone())
    }

    fn unpack(&mut self, at: At, frame: &[u8]) -> Option<Blobs> {
        let (block, name) = (self.index.block(at), self.index.name(at));
        let bases: Option<Vec<_>> = block.bases.iter().map(|base| self.blob(base)).collect();
        let blobs = block.unpack(&mut self.unpacker, frame, &bases?.concat()).map(Blobs::from);
        match &blobs {
            Some(blobs) => self.reader.recent.lock().unwrap().put(name, blobs.clone()),
            None => self.damaged.push(name),
        }
        blobs
    }
}

/// Unpacked blocks. When the newer half is full, the older half goes.
#[derive(Default)]
struct Recent {
    newer: HashMap<BlockName, Blobs>,
    older: HashMap<BlockName, Blobs>,
    bytes: usize,
}

impl Recent {
    fn get(&mut self, name: BlockName) -> Option<Blobs> {
        if let Some(blobs) = self.older.remove(&name) {
            self.put(name, blobs);
        }
        self.newer.get(&name).cloned()
    }

    fn put(&mut self, name: BlockName, blobs: Blobs) {
        if self.bytes > RECENT_BYTES / 2 {
            (self.older, self.bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.bytes += blobs.iter().map(|blob| blob.len() + size_of::<Bytes>()).sum::<usize>();
        self.newer.insert(name, blobs);
    }
}
