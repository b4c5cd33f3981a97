//! The bytes of one file in a mount: its first content, and what has been written over that.
//!
//! Written bytes lie at their own offsets in a sparse file, which has the file's size. That file
//! alone counts from `kept` on. Below, it counts in the stretches `written`, and the rest is fetched.
//!
//! Invariant: the journal learns of a stretch only once its bytes are durable. Otherwise a power
//! cut would leave zeros where the snapshot has data.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rangemap::RangeSet;

use super::journal::Journal;
use crate::snapshot::chunk_list::ChunkList;
use crate::snapshot::entry::{Content, Entry};
use crate::snapshot::open_file::OpenFile;
use crate::snapshot::reader::Reader;
use crate::snapshot::saver::Saver;
use crate::snapshot::splice;
use crate::{Error, Result};

/// A content, and its first bytes.
pub(super) type Version = (Content, [u8; 4]);

pub(super) struct Data {
    reader: Arc<Reader>,
    first: Content,
    first_head: [u8; 4],
    list: OnceLock<Arc<ChunkList>>,
    /// It changes under the state's lock, but `stat` need not wait for that.
    size: AtomicU64,
    state: Mutex<State>,
}

struct State {
    kept: u64,
    written: RangeSet<u64>,
    /// Of the sparse file, once there is one.
    path: Option<PathBuf>,
    open: Option<Arc<File>>,
    is_name_durable: bool,
    /// What the journal is yet to learn of `written`, if the file has changed since it last did.
    unrecorded: Option<RangeSet<u64>>,
    /// The last version that the repository has, and where the file may differ from it.
    saved: Version,
    unsaved: RangeSet<u64>,
}

impl State {
    fn file(&mut self) -> io::Result<Option<Arc<File>>> {
        if let (None, Some(path)) = (&self.open, &self.path) {
            self.open = Some(File::options().read(true).write(true).open(path)?.into());
        }
        Ok(self.open.clone())
    }

    fn note(&mut self, changed: Range<u64>) {
        let unrecorded = self.unrecorded.get_or_insert_default();
        if changed.start < self.kept.min(changed.end) {
            unrecorded.insert(changed.start..changed.end.min(self.kept));
            self.written.insert(changed.start..changed.end.min(self.kept));
        }
        if !changed.is_empty() {
            self.unsaved.insert(changed);
        }
    }
}

impl Data {
    pub fn new(reader: Arc<Reader>, entry: &Entry) -> Self {
        let (first, (written, unsaved)) = (entry.content.clone(), Default::default());
        let state = State {
            kept: first.size,
            written,
            path: None,
            open: None,
            is_name_durable: false,
            unrecorded: None,
            saved: (first.clone(), entry.head),
            unsaved,
        };
        Self {
            reader,
            size: first.size.into(),
            first,
            first_head: entry.head,
            list: OnceLock::new(),
            state: state.into(),
        }
    }

    /// Takes up the file that an earlier mount has left. Gives `kept`, which is at most its size.
    pub fn resume(&self, path: PathBuf, kept: u64, mut written: RangeSet<u64>) -> Result<u64> {
        let size = match path.metadata() {
            Ok(status) => Some(status.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound && kept == 0 => None,
            Err(error) => return Err(crate::work::cannot("read", &path)(error)),
        };
        let mut state = self.state();
        (state.path, state.kept) = (size.and(Some(path)), kept.min(size.unwrap_or(0)));
        self.size.store(size.unwrap_or(0), Relaxed);
        let kept = state.kept;
        written.remove(kept..u64::MAX);
        state.written = written;
        drop(state);
        self.forget_saves();
        Ok(kept)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub fn list(&self) -> Result<Arc<ChunkList>> {
        if self.list.get().is_none() {
            drop(self.list.set(ChunkList::open(&self.reader, &self.first)?.into()));
        }
        Ok(self.list.wait().clone())
    }

    /// `first` reads the first content, and is made when that is needed.
    pub fn read(&self, offset: u64, len: u64, first: &OnceLock<OpenFile>) -> Result<Vec<u8>> {
        let mut state = self.state();
        let wanted = offset..offset.saturating_add(len).min(self.size());
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let below = offset..state.kept.clamp(offset, wanted.end);
        let (fetched, file) = (Vec::from_iter(state.written.gaps(&below)), state.file()?);
        drop(state);
        let fetch = |bytes| match first.get() {
            Some(first) => first.read(bytes),
            None => {
                self.list().and_then(|list| first.get_or_init(|| OpenFile::of(list)).read(bytes))
            }
        };
        if fetched.first() == Some(&wanted) {
            return fetch(wanted);
        }
        let mut bytes = vec![0; (wanted.end - offset) as usize];
        file.map(|file| read_or_zeros(&file, offset, &mut bytes)).transpose()?;
        for gap in fetched {
            let within = (gap.start - offset) as usize..(gap.end - offset) as usize;
            bytes[within].copy_from_slice(&fetch(gap)?);
        }
        Ok(bytes)
    }

    fn file(&self, state: &mut State, path: impl FnOnce() -> PathBuf) -> io::Result<Arc<File>> {
        if let Some(file) = state.file()? {
            return Ok(file);
        }
        let (path, mut options) = (path(), File::options());
        let file =
            options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.set_len(self.size())?;
        state.path = Some(path);
        Ok(state.open.insert(file.into()).clone())
    }

    /// On a full disk it may write only some. `path` is for the sparse file.
    pub fn write(
        &self,
        offset: u64,
        bytes: &[u8],
        path: impl FnOnce() -> PathBuf,
    ) -> io::Result<usize> {
        let mut state = self.state();
        let len = self.file(&mut state, path)?.write_at(bytes, offset)?;
        let end = offset + len as u64;
        state.note(offset.min(self.size.fetch_max(end, Relaxed))..end);
        Ok(len)
    }

    pub fn truncate(&self, size: u64, path: impl FnOnce() -> PathBuf) -> io::Result<()> {
        let mut state = self.state();
        self.file(&mut state, path)?.set_len(size)?;
        let before = self.size.swap(size, Relaxed);
        state.kept = state.kept.min(size);
        state.written.remove(size..u64::MAX);
        state.note(size.min(before)..size.max(before));
        Ok(())
    }

    /// If it has changed, gives `record` what is kept and the stretches that are newly written.
    pub fn settle(
        &self,
        journal: &Journal,
        must_be_durable: bool,
        record: impl FnOnce(u64, Vec<Range<u64>>),
    ) -> io::Result<()> {
        let mut state = self.state();
        if (must_be_durable || (state.unrecorded.is_some() && state.kept > 0))
            && let Some(file) = state.file()?
        {
            file.sync_data()?;
            if !state.is_name_durable {
                journal.sync_names()?;
                state.is_name_durable = true;
            }
        }
        if let Some(written) = state.unrecorded.take() {
            record(state.kept, written.into_iter().collect());
        }
        Ok(())
    }

    /// Gives up its descriptor, until the next use.
    pub fn rest(&self) {
        self.state().open = None;
    }

    /// About how many bytes `save` would read.
    pub fn unsaved(&self) -> u64 {
        let (state, size) = (self.state(), self.size());
        let len = |changed: &Range<u64>| changed.end.min(size).saturating_sub(changed.start).max(1);
        state.unsaved.iter().map(len).sum()
    }

    /// The bytes that it has gained since it was saved.
    pub fn growth(&self) -> u64 {
        self.size().saturating_sub(self.state().saved.0.size)
    }

    pub fn saved(&self) -> Version {
        self.state().saved.clone()
    }

    /// For when the repository may have lost all but the first content.
    pub fn forget_saves(&self) {
        let mut state = self.state();
        let end = Some(state.kept..self.size().max(self.first.size)).filter(|end| !end.is_empty());
        state.unsaved = state.written.iter().cloned().chain(end).collect();
        state.saved = (self.first.clone(), self.first_head);
    }

    /// Starts a save. Writes may go on, and count as unsaved. `end_save` must follow.
    pub fn begin_save(&self) -> Saving {
        let mut state = self.state();
        let changed = std::mem::take(&mut state.unsaved);
        Saving { changed, size: self.size(), version: state.saved.clone() }
    }

    pub fn save(&self, saving: &mut Saving, saver: &mut Saver) -> Result<()> {
        let (content, head) = &mut saving.version;
        let old = match *content == self.first {
            true => self.list()?,
            false => ChunkList::open(&self.reader, content)?.into(),
        };
        let shared = 0..saving.size.min(content.size);
        let source = |offset, buffer: &mut [u8]| self.read_some(offset, buffer);
        *content = splice::save(saver, &old, saving.changed.gaps(&shared), saving.size, &source)?;
        if saving.changed.overlaps(&(0..head.len() as u64)) {
            let start = self.read(0, head.len() as u64, &OnceLock::new())?;
            *head = std::array::from_fn(|at| start.get(at).copied().unwrap_or(0));
        }
        self.rest();
        Ok(())
    }

    pub fn end_save(&self, saving: Saving, is_stored: bool) {
        let mut state = self.state();
        if is_stored { state.saved = saving.version } else { state.unsaved.extend(saving.changed) }
    }

    /// It fetches one chunk at most. Past the end, which may have moved, it gives zeros.
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut state = self.state();
        let below = offset..state.kept.max(offset);
        let (next_gap, file) = (state.written.gaps(&below).next(), state.file()?);
        drop(state);
        let up_to = |end: u64| (end - offset).min(buffer.len() as u64) as usize;
        match next_gap {
            Some(gap) if gap.start == offset => {
                let bytes = self.list()?.rest_of_chunk(offset)?;
                let len = up_to(gap.end).min(bytes.len());
                buffer[..len].copy_from_slice(&bytes[..len]);
                Ok(len)
            }
            gap => {
                let len = up_to(gap.map_or(u64::MAX, |gap| gap.start));
                read_or_zeros(&*file.ok_or(Error::Changed)?, offset, &mut buffer[..len])?;
                Ok(len)
            }
        }
    }
}

/// A save that is under way.
#[derive(Clone)]
pub(super) struct Saving {
    changed: RangeSet<u64>,
    size: u64,
    version: Version,
}

fn read_or_zeros(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.read_at(buffer, offset)? {
            0 => break,
            len => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
        }
    }
    buffer.fill(0);
    Ok(())
}
