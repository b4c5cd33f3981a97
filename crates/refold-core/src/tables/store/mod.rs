//! The store of one table's parsed columns.
//!
//! A segment is named by its block's bytes and its file's layout, and by no path, query or split.
//! So an edit leaves all the other segments as they are.
//!
//! Invariant: the store only saves time. What it lacks, has lost or has no room for is parsed again.

mod column;
mod pack;

use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};

pub use column::PackNews;
use column::{Column, Window};
pub(super) use pack::Name;
use pack::Pending;

use super::rows::Version;

/// A thread writes a column's segments when it has so many bytes of them.
const WRITE_SIZE: usize = 256 << 10;
/// With more columns than this, segments are too short to be worth their entries.
const MOST_COLUMNS: usize = 256;

pub struct ColumnStore {
    /// New packs are named after this path.
    stem: PathBuf,
    room: AtomicI64,
    columns: Mutex<HashMap<String, Arc<Column>>>,
    /// The places of the blocks that were parsed and then read, and their size.
    parsed: Mutex<(HashSet<u64>, u64)>,
    /// Its recipes give the segments of leaves that were never parsed.
    version: Mutex<Option<Arc<Version>>>,
}

impl ColumnStore {
    /// It writes at most `room` bytes.
    pub fn new(stem: PathBuf, room: i64) -> Self {
        let (columns, parsed, version) = Default::default();
        Self { stem, room: room.into(), columns, parsed, version }
    }

    /// From here on it writes at most `room` bytes.
    pub fn allow(&self, room: i64) {
        self.room.store(room, Relaxed);
    }

    pub fn patch_from(&self, version: Option<Arc<Version>>) {
        *self.version.lock().expect("no holder panics") = version;
    }

    pub(super) fn version(&self) -> Option<Arc<Version>> {
        self.version.lock().expect("no holder panics").clone()
    }

    /// It is not read until a segment of that column is asked for.
    pub fn add_pack(&self, key: &str, path: PathBuf) {
        self.column(key).add_pack(path);
    }

    /// Copies a column's segments with these `names` to its new pack, but for those in the one pack
    /// whose path it gives.
    pub(super) fn gather(&self, key: &str, names: &[Name]) -> Option<PathBuf> {
        self.column(key).gather(names)
    }

    /// Ends the new packs. Gives the news of each pack, with its column's key, and the bytes that have been parsed.
    pub fn settle(&self) -> (Vec<(String, PackNews)>, u64) {
        let columns = self.columns.lock().expect("no holder panics");
        let each =
            columns.iter().map(|(key, one)| std::iter::repeat(key.clone()).zip(one.settle()));
        let news = each.flatten().collect();
        (news, std::mem::take(&mut *self.parsed.lock().expect("no holder panics")).1)
    }

    fn column(&self, key: &str) -> Arc<Column> {
        let mut columns = self.columns.lock().expect("no holder panics");
        let mut stem = self.stem.clone().into_os_string();
        stem.push(format!("-{}", columns.len()));
        Arc::clone(
            columns.entry(key.into()).or_insert_with(|| Column::new(key, stem.into()).into()),
        )
    }
}

/// One thread's way to some columns of a store, by their places in a list.
pub(super) struct Access {
    store: Arc<ColumnStore>,
    columns: Vec<(Arc<Column>, Window, Pending)>,
}

impl Access {
    pub fn new(store: &Arc<ColumnStore>, keys: &[String]) -> Self {
        let keys = if keys.len() > MOST_COLUMNS { &keys[..1] } else { keys };
        let open = |key: &String| (store.column(key), Window::default(), Pending::default());
        Self { store: Arc::clone(store), columns: keys.iter().map(open).collect() }
    }

    /// Whether it would keep all `count` columns.
    pub fn keeps(&self, count: usize) -> bool {
        self.columns.len() == count && self.store.room.load(Relaxed) > 0
    }

    pub fn has(&self, slot: usize, name: Name) -> bool {
        self.columns.get(slot).is_some_and(|(column, ..)| column.has(name))
    }

    /// Whether it had that segment when the store last settled.
    pub fn had(&self, slot: usize, name: Name) -> bool {
        self.columns.get(slot).is_some_and(|(column, ..)| column.had(name))
    }

    /// Whether each of its columns has each of these `names`.
    pub fn has_each(&self, names: impl Iterator<Item = Name> + Clone) -> bool {
        self.columns.iter().all(|(column, ..)| column.has_each(names.clone()))
    }

    pub fn has_all(&self, count: usize, name: Name) -> bool {
        (0..count).all(|slot| self.has(slot, name))
    }

    /// A segment, and whether it has been parsed since the store last settled.
    pub fn get(&mut self, slot: usize, name: Name) -> Option<(&[u8], bool)> {
        let (column, window, _) = self.columns.get_mut(slot)?;
        column.get(name, window)
    }

    pub fn put(&mut self, slot: usize, name: Name, segment: &[u8]) {
        let Some((column, _, pending)) = self.columns.get_mut(slot) else { return };
        pending.push(column.own(name), segment);
        if pending.bytes.len() >= WRITE_SIZE {
            self.flush(slot);
        }
    }

    /// Counts `size` bytes as parsed, unless those at this `place` have been.
    pub fn count_parsed(&self, place: u64, size: u64) {
        let (places, total) = &mut *self.store.parsed.lock().expect("no holder panics");
        *total += if places.insert(place) { size } else { 0 };
    }

    fn flush(&mut self, slot: usize) {
        let ((column, _, pending), room) = (&mut self.columns[slot], &self.store.room);
        let size = pending.bytes.len() as i64;
        if size > 0 && room.fetch_sub(size, Relaxed) >= size && !column.put(pending) {
            room.store(0, Relaxed);
        }
        pending.bytes.clear();
        pending.entries.clear();
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        (0..self.columns.len()).for_each(|slot| self.flush(slot));
    }
}
