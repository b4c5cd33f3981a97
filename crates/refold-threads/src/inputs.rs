//! The files that the program opens, and what refold's scan says of them.

use std::ffi::{CString, c_int};

use crate::journal::{self, Fields, Journal};
use crate::layout::overlap;
use crate::maps::{Maps, Region};
use crate::span::Read;
use crate::sys::{self, syscall};
use crate::{Map, Range, Set, hash};

/// Mode, size, mtime, ctime and inode, as in `refold.cache.stamp`.
type Stamp = [u64; 5];

struct Input {
    name: u64,
    path: CString,
    stamp: Stamp,
}

#[derive(Default)]
pub struct Inputs {
    /// The working folder. Paths within it count as relative, so that it can move.
    pub here: CString,
    /// By inode.
    opened: Map<u64, Input>,
    /// By name, what the scan saw, and where that differs from what the record was made on.
    scanned: Map<u64, (Stamp, Vec<Range>)>,
    /// By inode, those that are mapped in this round and still as they were opened.
    steady: Map<u64, u64>,
    mapped: Set<u64>,
    hashes: Map<(u64, Range), [u64; 2]>,
}

fn stamp(status: &libc::stat) -> Stamp {
    let time = |seconds: i64, nanos: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
    let mtime = time(status.st_mtime, status.st_mtime_nsec) as u64;
    let ctime = time(status.st_ctime, status.st_ctime_nsec) as u64;
    [status.st_mode.into(), status.st_size as u64, mtime, ctime, status.st_ino]
}

impl Inputs {
    pub fn learn(&mut self, mut fields: Fields) {
        let name = hash(fields.path().as_bytes()) as u64;
        let stamp = std::array::from_fn(|_| fields.number());
        let ends: Vec<_> = fields.map(|end| end as usize).collect();
        self.scanned.insert(name, (stamp, ends.chunks(2).map(|it| it[0]..it[1]).collect()));
    }

    pub fn note_open(&mut self, fd: c_int, is_new: bool, journal: &mut Journal) -> sys::Result<()> {
        let status = sys::status(fd, c"")?;
        if status.st_mode & libc::S_IFMT != libc::S_IFREG {
            return Ok(());
        }
        let (link, mut path) = (format!("/proc/thread-self/fd/{fd}\0"), vec![0; 4096]);
        let length = syscall!(SYS_readlink, link.as_ptr(), path.as_mut_ptr(), path.len())?;
        path.truncate(length);
        let flags = syscall!(SYS_fcntl, fd, libc::F_GETFL)? as c_int;
        let short = path.strip_prefix(self.here.as_bytes()).unwrap_or(&path);
        let (name, spelt, stamp) = (hash(short) as u64, journal::hex(short), stamp(&status));
        let adds = flags & libc::O_APPEND != 0 || status.st_size == 0;
        if flags & libc::O_ACCMODE != libc::O_RDONLY {
            let kept = if adds { status.st_size } else { -1 };
            journal.note(format_args!("output {spelt} {} {kept}", u8::from(is_new)));
        } else if self.opened.get(&status.st_ino).is_some_and(|it| it.stamp == stamp) {
            return Ok(());
        } else {
            journal.note_numbers(&format!("input {spelt} {name}"), stamp);
            let path = CString::new(path).unwrap_or_default();
            if self.mapped.contains(&name) {
                self.hashes.clear();
            }
            self.opened.insert(status.st_ino, Input { name, path, stamp });
        }
        journal.flush()
    }

    pub fn begin_round(&mut self, maps: &Maps, journal: &mut Journal) {
        self.steady.clear();
        for region in &maps.0 {
            let Some(input) = self.opened.get(&region.inode) else { continue };
            if self.mapped.insert(input.name) {
                journal.note_numbers("mapped", [input.name]);
            }
            let now = sys::status(libc::AT_FDCWD, &input.path).map(|status| stamp(&status));
            if region.name == input.path.as_bytes() && now == Ok(input.stamp) {
                self.steady.insert(region.inode, input.name);
            }
        }
        // A write through a mapping need not change the stamp.
        for region in maps.0.iter().filter(|region| region.writes_through()) {
            self.steady.remove(&region.inode);
        }
    }

    /// The input that it maps, if that has held still.
    pub fn name_of(&self, region: &Region) -> Option<u64> {
        let is_it = self.opened.get(&region.inode)?.path.as_bytes() == region.name;
        self.steady.get(&region.inode).copied().filter(|_| is_it)
    }

    /// Whether the scan found these bytes of that input to be what the record was made on.
    pub fn is_unchanged(&self, region: &Region, bytes: &Range) -> bool {
        let input = &self.opened[&region.inode];
        self.scanned.get(&input.name).is_some_and(|(stamp, changed)| {
            let next = changed.get(changed.partition_point(|it| it.end <= bytes.start));
            input.stamp == *stamp && !next.is_some_and(|it| overlap(it, bytes))
        })
    }

    /// If an earlier round has read the same bytes of the same input.
    pub fn hash_of(&self, read: &Read) -> Option<[u64; 2]> {
        self.hashes.get(&(read.input, read.bytes())).copied().filter(|_| read.has(Read::OF_INPUT))
    }

    pub fn note_hash(&mut self, read: &Read) {
        self.hashes.insert((read.input, read.bytes()), read.hash);
    }
}
