//! Keeps a probe's commands from leaving a mark: see [`Confinement`].

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use foldhash::{HashMap, HashSet};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group};

use super::calls::Event;
use super::clock::Clock;
use super::paths::{Paths, is_of_the_kernel};
use super::seccomp::Reply;
use crate::trace::Confinement;

/// A larger file that is opened to be read and written, as a database is, can only be read.
const LARGEST_COPY: u64 = 16 << 20;

pub(super) struct Confiner {
    pub clock: Clock,
    is_in_process: bool,
    /// Each has the time zero until it is written to.
    copies: HashMap<PathBuf, File>,
    unaltered: HashSet<PathBuf>,
}

impl Confiner {
    pub fn new(rules: Confinement) -> Self {
        let clock = Clock::new(rules.clock_ahead);
        let (copies, unaltered) = Default::default();
        Self { clock, is_in_process: rules.is_in_process, copies, unaltered }
    }

    /// The files that the command takes to have changed.
    pub fn spared(&self) -> impl Iterator<Item = &PathBuf> {
        let time = |copy: &File| copy.metadata().and_then(|file| file.modified()).ok();
        let written = self.copies.iter().filter(move |(_, copy)| time(copy) != Some(UNIX_EPOCH));
        written.map(|(path, _)| path).chain(&self.unaltered)
    }

    /// `events` are those of one call.
    pub fn decide(&mut self, pid: u32, events: &[Event], paths: &Paths) -> Reply {
        let is_foreign = |path: &Path| {
            !paths.is_made(path) && !is_of_the_kernel(path) && fs::symlink_metadata(path).is_ok()
        };
        let altered = events.iter().filter_map(|event| match event {
            Event::Alter(path) | Event::Replace(path) => Some(path),
            _ => None,
        });
        if altered.clone().any(|path| is_foreign(path)) {
            self.unaltered.extend(altered.cloned());
            return Reply::Return(0);
        }
        match events {
            [Event::Connect(_)] => self.stop(pid),
            [Event::Execute(_)] => {
                self.clock.expect_program(pid);
                Reply::Continue
            }
            [Event::Open(path, flags)] => {
                let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != libc::O_RDONLY;
                // What is read from a named pipe is gone from it.
                let changes = writes || fs::metadata(path).is_ok_and(|m| m.file_type().is_fifo());
                if !(self.copies.contains_key(path) || (changes && is_foreign(path))) {
                    return Reply::Continue;
                }
                self.open_copy(path, *flags)
                    .unwrap_or_else(|error| Reply::Fail(error.raw_os_error().unwrap_or(libc::EIO)))
            }
            _ => Reply::Continue,
        }
    }

    /// The whole group goes, since a script may try again for ever.
    fn stop(&self, pid: u32) -> Reply {
        if let Ok(group) = getpgid(Pid::from_raw(pid as i32))
            && (self.is_in_process || group != getpgrp())
        {
            // It fails only if they have all ended.
            let _ = kill_process_group(group, Signal::KILL);
        }
        Reply::Fail(libc::ENETUNREACH)
    }

    fn open_copy(&mut self, path: &Path, flags: i32) -> io::Result<Reply> {
        let has = |flag| flags & flag == flag;
        if !self.copies.contains_key(path) {
            let original = fs::metadata(path).ok();
            let is_refused = has(libc::O_CREAT | libc::O_EXCL);
            if is_refused || original.as_ref().is_some_and(|file| file.is_dir()) {
                return Ok(Reply::Continue);
            }
            let mut copy = File::from(memfd_create("probe", MemfdFlags::CLOEXEC)?);
            let is_log = has(libc::O_APPEND | libc::O_WRONLY);
            match original {
                Some(file) if file.file_type().is_char_device() => return Ok(Reply::Continue),
                Some(file) if file.is_file() && !(is_log || has(libc::O_TRUNC)) => {
                    if file.len() > LARGEST_COPY {
                        return Ok(Reply::Open(File::open(path)?, flags));
                    }
                    io::copy(&mut File::open(path)?, &mut copy)?;
                }
                _ => {}
            }
            copy.set_modified(UNIX_EPOCH)?;
            self.copies.insert(path.to_owned(), copy);
        }
        // Opening it anew gives each descriptor its own offset.
        let again = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(flags & (libc::O_APPEND | libc::O_TRUNC))
            .open(format!("/proc/self/fd/{}", self.copies[path].as_raw_fd()))?;
        Ok(Reply::Open(again, flags))
    }
}
