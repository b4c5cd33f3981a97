//! One column's packs, and where each of its segments lies in them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::pack::{self, Name, Pending, Writer};
use crate::digest::Digest;
use crate::tables::parse::soundness_of;

/// While a column's segments are asked for in their order, this much is read at once.
const READ_AHEAD: usize = 64 << 10;
/// Otherwise at least this much, which costs a tenth of opening the pack again for a neighbour.
const SHORTEST_READ: usize = 4 << 10;

pub(super) struct Column {
    /// New packs are named after this path.
    stem: PathBuf,
    /// Its part in the seed of each checksum.
    salt: u64,
    /// Whether a segment that has the right checksum is well formed too.
    is_sound: fn(&[u8]) -> bool,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    packs: Vec<Pack>,
    /// The packs whose directories have been read.
    listed: usize,
    /// Pack by pack, and their indexes by their keys.
    locations: Vec<Location>,
    index: HashMap<u64, usize>,
    /// The pack that is being written.
    new: Option<(u32, Writer)>,
}

struct Pack {
    path: PathBuf,
    is_used: AtomicBool,
    is_lost: AtomicBool,
}

#[derive(Clone, Copy)]
struct Location {
    key: u64,
    pack: u32,
    len: u32,
    offset: u64,
}

/// What has become of a pack since it was last asked.
pub struct PackNews {
    pub path: PathBuf,
    /// Only a new one has it.
    pub digest: Option<Digest>,
    pub is_used: bool,
    /// It is missing or damaged.
    pub is_lost: bool,
}

/// The bytes that a reader last read of some pack in order, and those of a segment from elsewhere.
#[derive(Default)]
pub(super) struct Window {
    ahead: Read,
    stray: Read,
    /// The indexes of the locations after the last one in order, and after the very last one.
    next: usize,
    after_last: usize,
}

#[derive(Default)]
struct Read {
    pack: u32,
    offset: u64,
    bytes: Vec<u8>,
    len: usize,
}

impl Read {
    fn fill(&mut self, path: &Path, location: Location, size: usize) {
        self.bytes.resize(size.max(self.bytes.len()), 0);
        let read =
            File::open(path).and_then(|f| f.read_at(&mut self.bytes[..size], location.offset));
        (self.pack, self.offset, self.len) = (location.pack, location.offset, read.unwrap_or(0));
    }

    fn get(&self, location: Location) -> Option<&[u8]> {
        let start =
            location.offset.checked_sub(self.offset).filter(|_| location.pack == self.pack)?;
        self.bytes[..self.len].get(start as usize..)?.get(..location.len as usize)
    }
}

impl Column {
    pub fn new(key: &str, stem: PathBuf) -> Self {
        Self {
            stem,
            salt: XxHash3_64::oneshot_with_seed(0, key.as_bytes()),
            is_sound: soundness_of(key),
            state: RwLock::default(),
        }
    }

    pub fn add_pack(&self, path: PathBuf) {
        self.write().push(path);
    }

    /// That of this column's segment of the block with this `name`.
    pub fn own(&self, name: Name) -> Name {
        Name { seed: name.seed ^ self.salt, ..name }
    }

    pub fn has(&self, name: Name) -> bool {
        self.listed().location(name).is_some()
    }

    /// Whether it has that segment, and not just in the new pack.
    pub fn had(&self, name: Name) -> bool {
        let state = self.listed();
        state
            .location(name)
            .is_some_and(|location| state.new.as_ref().is_none_or(|new| new.0 != location.pack))
    }

    pub fn has_each(&self, mut names: impl Iterator<Item = Name>) -> bool {
        let state = self.listed();
        names.all(|name| state.location(name).is_some())
    }

    /// A segment, and whether it is in the new pack.
    pub fn get<'w>(&self, name: Name, window: &'w mut Window) -> Option<(&'w [u8], bool)> {
        let state = self.listed();
        let is_next = state.locations.get(window.next).is_some_and(|next| next.key == name.key);
        let at = if is_next { window.next } else { *state.index.get(&name.key)? };
        let location = state.intact(at).or_else(|| state.location(name))?;
        let (pack, len) = (&state.packs[location.pack as usize], location.len as usize);
        let is_there = window.ahead.get(location).is_some();
        let follows = std::mem::replace(&mut window.after_last, at + 1) == at || is_next;
        let stored = if is_there || follows {
            if !is_there {
                window.ahead.fill(&pack.path, location, len.max(READ_AHEAD));
            }
            window.next = at + 1;
            window.ahead.get(location)
        } else {
            if window.stray.get(location).is_none() {
                window.stray.fill(&pack.path, location, len.max(SHORTEST_READ));
            }
            window.stray.get(location)
        };
        let segment = stored.and_then(|stored| pack::checked(stored, self.own(name).seed));
        let is_new = state.new.as_ref().is_some_and(|(new, _)| *new == location.pack);
        let segment = segment.filter(|segment| is_new || (self.is_sound)(segment));
        let flag = if segment.is_some() { &pack.is_used } else { &pack.is_lost };
        if !flag.load(Relaxed) {
            flag.store(true, Relaxed);
        }
        Some((segment?, is_new))
    }

    /// Gives whether the disk has taken them.
    pub fn put(&self, pending: &Pending) -> bool {
        let mut state = self.write();
        let (pack, mut writer) = state.new.take().unwrap_or_else(|| {
            let path = self.stem.with_extension(state.packs.len().to_string());
            (state.push(path), Writer::default())
        });
        let offset = writer.size;
        let is_written = writer.append(&state.packs[pack as usize].path, pending).is_ok();
        if is_written {
            state.list(pack, offset, &pending.entries);
            state.new = Some((pack, writer));
        } else {
            state.abandon(pack);
        }
        is_written
    }

    /// Copies those of these segments that are not in the pack with the most of them.
    pub fn gather(&self, names: &[Name]) -> Option<PathBuf> {
        let state = self.listed();
        let packs: Vec<_> = names.iter().map(|&name| Some(state.location(name)?.pack)).collect();
        let new = state.new.as_ref().map(|(pack, _)| *pack);
        let share = |pack: &u32| packs.iter().filter(|one| **one == Some(*pack)).count();
        let best = (0..state.packs.len() as u32).max_by_key(share).filter(|one| share(one) > 0);
        let kept = best.map(|best| state.packs[best as usize].path.clone());
        drop(state);
        let (mut window, mut pending) = Default::default();
        for (&name, _) in names.iter().zip(&packs).filter(|one| ![best, new].contains(one.1)) {
            if let Some((segment, _)) = self.get(name, &mut window) {
                Pending::push(&mut pending, self.own(name), segment);
            }
            if pending.bytes.len() > super::WRITE_SIZE {
                self.put(&std::mem::take(&mut pending));
            }
        }
        if !pending.entries.is_empty() {
            self.put(&pending);
        }
        kept
    }

    /// Ends the new pack, which then serves as any other does.
    pub fn settle(&self) -> Vec<PackNews> {
        let (mut state, mut new) = (self.write(), None);
        if let Some((pack, writer)) = state.new.take() {
            match writer.finish(&state.packs[pack as usize].path) {
                Ok(digest) => new = Some((pack, digest)),
                Err(_) => state.abandon(pack),
            }
        }
        let news = |(pack, index): (&Pack, u32)| PackNews {
            path: pack.path.clone(),
            digest: new.filter(|(own, _)| *own == index).map(|(_, digest)| digest),
            is_used: pack.is_used.swap(false, Relaxed),
            is_lost: pack.is_lost.load(Relaxed),
        };
        state.packs.iter().zip(0..).map(news).collect()
    }

    /// With every directory read.
    fn listed(&self) -> RwLockReadGuard<'_, State> {
        loop {
            let state = self.state.read().expect("no holder panics");
            if state.listed == state.packs.len() {
                return state;
            }
            drop(state);
            self.write().list_all();
        }
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().expect("no holder panics")
    }
}

impl State {
    fn push(&mut self, path: PathBuf) -> u32 {
        self.packs.push(Pack { path, is_used: false.into(), is_lost: false.into() });
        self.packs.len() as u32 - 1
    }

    fn location(&self, name: Name) -> Option<Location> {
        self.intact(*self.index.get(&name.key)?)
    }

    fn intact(&self, at: usize) -> Option<Location> {
        Some(self.locations[at])
            .filter(|location| !self.packs[location.pack as usize].is_lost.load(Relaxed))
    }

    fn list_all(&mut self) {
        let new = self.new.as_ref().map(|(pack, _)| *pack);
        for pack in (self.listed as u32..self.packs.len() as u32).filter(|one| Some(*one) != new) {
            match pack::directory(&self.packs[pack as usize].path) {
                Ok(entries) => self.list(pack, 0, &entries),
                Err(_) => self.packs[pack as usize].is_lost.store(true, Relaxed),
            }
        }
        self.listed = self.packs.len();
    }

    fn list(&mut self, pack: u32, mut offset: u64, entries: &[(u64, u32)]) {
        self.index.reserve(entries.len());
        for &(key, len) in entries {
            self.index.insert(key, self.locations.len());
            self.locations.push(Location { key, pack, len, offset });
            offset += u64::from(len);
        }
    }

    /// That gives its room back to the run's results.
    fn abandon(&mut self, pack: u32) {
        self.packs[pack as usize].is_lost.store(true, Relaxed);
        _ = std::fs::remove_file(&self.packs[pack as usize].path);
    }
}
