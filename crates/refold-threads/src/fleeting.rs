//! Values that differ in every run, and lie on pages that spans use for other things.
//!
//! A typical `main` has a `struct stat` and a start time beside the arguments of its threads. If a
//! thread reads its arguments too often for each read to be noted, it depends on that whole page,
//! and would never be reused. So such values are left out, where nothing suggests that the span
//! used them. This is the one place where the runtime assumes what it has not seen.

use crate::Set;

/// Two words in a row, which no other data matches by chance.
pub type Pair = [u64; 2];

const MOST: usize = 1 << 14;

#[derive(Default)]
pub struct Fleeting {
    /// What only the C library reads, and only in calls that end a span: the kernel's numbers for
    /// the threads, and for the runtime's file.
    pub numbers: Set<Pair>,
    /// What the program has asked for: the clock, and the times and inodes of files.
    pub times: Set<Pair>,
}

impl Fleeting {
    pub fn note_time(&mut self, pair: Pair) {
        if self.times.len() < MOST {
            self.times.insert(pair);
        }
    }

    pub fn note_status(&mut self, it: &libc::stat) {
        self.note_time([it.st_dev, it.st_ino]);
        self.note_time([it.st_atime as u64, it.st_atime_nsec as u64]);
        self.note_time([it.st_mtime as u64, it.st_mtime_nsec as u64]);
        self.note_time([it.st_ctime as u64, it.st_ctime_nsec as u64]);
    }
}
