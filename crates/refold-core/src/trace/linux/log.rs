//! Folds a command's calls into one record for each path.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::calls::Event;
use super::paths::is_of_the_kernel;
use crate::trace::uses::*;
use crate::trace::{Access, Stamp};

#[derive(Default)]
pub(super) struct Log {
    paths: HashMap<PathBuf, (u16, Option<Stamp>)>,
    threads: HashMap<u32, Importing>,
    recent: HashSet<PathBuf>,
    has_connected: bool,
    /// A confined command finds each named pipe empty.
    reads_pipes: bool,
    pub incomplete: bool,
}

impl Log {
    pub fn new(is_confined: bool) -> Self {
        Self { reads_pipes: !is_confined, ..Self::default() }
    }

    pub fn note(&mut self, pid: u32, event: &Event) {
        let importing = self.threads.entry(pid).or_default().follow(pid, event);
        let path = match event {
            Event::Examine(path)
            | Event::Open(path, _)
            | Event::Execute(path)
            | Event::List(path)
            | Event::Make(path)
            | Event::Alter(path)
            | Event::Replace(path) => path,
            Event::Connect(address) => return self.note_connection(address.to_string().into()),
            Event::Bind(_) => return,
        };
        if !path.is_absolute() || is_of_the_kernel(path) {
            return;
        }
        self.recent.insert(path.clone());
        let (uses, stamp) = self.paths.entry(path.clone()).or_insert_with(|| (0, stamp(path)));
        let added = match event {
            Event::Open(_, flags) => opened(*flags, stamp.is_some()),
            Event::Execute(_) => EXECUTED,
            Event::List(_) if importing => SEARCHED,
            Event::List(_) => LISTED,
            Event::Make(_) if stamp.is_none() => WRITTEN | CREATED,
            Event::Replace(_) => WRITTEN | CREATED | EMPTIED,
            Event::Alter(_) => ALTERED,
            _ => EXAMINED,
        };
        // What a command reads back of its own work is no input to it, unless it first asked whether
        // the file was there: then it may well use one that it did not make.
        let own = *uses & CREATED != 0;
        let asked = *uses & EXAMINED != 0;
        let ignored = if asked { 0 } else { READ | EXECUTED } | EXAMINED | ALTERED;
        *uses |= if own { added & !ignored } else { added };
        let is_pipe = stamp.is_some_and(|(mode, ..)| mode & libc::S_IFMT == libc::S_IFIFO);
        if is_pipe && added & READ != 0 && self.reads_pipes {
            self.note_connection(format!("the pipe {}", path.display()).into());
        }
    }

    pub fn note_spared(&mut self, path: &Path) {
        if let Some((uses, _)) = self.paths.get_mut(path)
            && *uses & SPARED == 0
        {
            *uses |= SPARED;
            self.recent.insert(path.to_owned());
        }
    }

    /// One is enough to tell what kind of job it is.
    fn note_connection(&mut self, address: PathBuf) {
        if !std::mem::replace(&mut self.has_connected, true) {
            self.recent.insert(address.clone());
            self.paths.insert(address, (CONNECTED, None));
        }
    }

    pub fn accesses(&mut self, only_recent: bool) -> Vec<Access> {
        let access = |path: PathBuf| {
            let (uses, stamp) = self.paths[&path];
            Access { path, uses, stamp }
        };
        if only_recent {
            return self.recent.drain().map(access).collect();
        }
        self.paths.keys().cloned().map(access).collect()
    }
}

fn opened(flags: i32, existed: bool) -> u16 {
    let has = |flag| flags & flag == flag;
    if has(libc::O_PATH) || has(libc::O_TMPFILE) {
        return EXAMINED;
    }
    let creates = has(libc::O_CREAT) && !existed;
    if has(libc::O_TRUNC) || (creates && has(libc::O_EXCL)) {
        return WRITTEN | CREATED | EMPTIED;
    }
    // "Create it unless it is there" asks whether it is there.
    let created = if creates { EXAMINED | WRITTEN | CREATED } else { 0 };
    match flags & libc::O_ACCMODE {
        libc::O_RDONLY => created | READ,
        libc::O_WRONLY => created | WRITTEN,
        _ => created | READ | WRITTEN | ALTERED,
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = std::fs::metadata(path).ok()?;
    let nanoseconds = |seconds, part| i128::from(seconds) * 1_000_000_000 + i128::from(part);
    let modified = nanoseconds(file.mtime(), file.mtime_nsec());
    let changed = nanoseconds(file.ctime(), file.ctime_nsec());
    Some((file.mode(), file.size(), modified, changed, file.ino()))
}

/// Tells a listing by Python's import system from one by the program that Python runs.
///
/// On meeting a folder, the import system examines it three times in a row (is it a zip file, is it
/// a folder, when did it change) and then lists it, once. Anything else counts as a full listing,
/// which errs towards computing again.
#[derive(Default)]
struct Importing {
    examined: PathBuf,
    times: u32,
    active: bool,
    searched: HashSet<PathBuf>,
}

impl Importing {
    /// Whether the thread is listing a folder in order to import, after `event`.
    fn follow(&mut self, pid: u32, event: &Event) -> bool {
        let (was_active, times) =
            (std::mem::take(&mut self.active), std::mem::take(&mut self.times));
        match event {
            Event::List(_) => self.active = was_active,
            Event::Examine(path) if *path == self.examined => self.times = times + 1,
            Event::Examine(path) => (self.examined, self.times) = (path.clone(), 1),
            Event::Open(path, _) if times >= 3 && *path == self.examined => {
                self.active = is_python(pid) && self.searched.insert(path.clone());
            }
            Event::Execute(_) => self.searched.clear(),
            _ => {}
        }
        self.active
    }
}

fn is_python(pid: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}
