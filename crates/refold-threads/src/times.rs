//! What the program has been told of the clock, and of the times and inodes of files.
//!
//! A span that depends on a page with such a value is seldom reused, so there its loads are cached.
//! Elsewhere that would only slow it down. This is a hint, and no answer rests on it.

use crate::Set;
use crate::fleeting::Pair;

const MOST: usize = 1 << 14;

#[derive(Default)]
pub struct Times(Set<Pair>);

impl Times {
    pub fn note_time(&mut self, pair: Pair) {
        if self.0.len() < MOST {
            self.0.insert(pair);
        }
    }

    pub fn note_status(&mut self, it: &libc::stat) {
        self.note_time([it.st_dev, it.st_ino]);
        self.note_time([it.st_atime as u64, it.st_atime_nsec as u64]);
        self.note_time([it.st_mtime as u64, it.st_mtime_nsec as u64]);
        self.note_time([it.st_ctime as u64, it.st_ctime_nsec as u64]);
    }

    pub fn are_among(&self, words: &[u64]) -> bool {
        words.windows(2).any(|pair| pair[0] != 0 && self.0.contains(&[pair[0], pair[1]]))
    }
}
