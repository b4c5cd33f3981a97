//! Whether frozen memory is as a recorded span read it.
//!
//! The cheap answers come first. Much may be left to hash, which workers then do side by side.

use crate::inputs::Inputs;
use crate::layout::page_of;
use crate::maps::{self, Maps};
use crate::span::{Hashes, PIECE, Read};
use crate::sys::{self, File};

pub struct Comparison<'a> {
    maps: &'a Maps,
    pagemap: File,
    hashes: Hashes,
}

impl<'a> Comparison<'a> {
    pub fn new(maps: &'a Maps) -> sys::Result<Self> {
        let pagemap = File::open(c"/proc/thread-self/pagemap")?;
        Ok(Self { maps, pagemap, hashes: Hashes::default() })
    }

    /// Gives the whole pieces that are still to be hashed, or a read that differs.
    pub fn doubts(&mut self, reads: &[Read], inputs: &Inputs) -> Result<Vec<Read>, Read> {
        let mut doubts = Vec::new();
        for read in reads.iter().filter(|read| !read.has(Read::HOT)) {
            match self.known(read, inputs) {
                None if read.range().len() == PIECE => doubts.push(*read),
                known if known.unwrap_or_else(|| self.hash_holds(read)) => {}
                _ => return Err(*read),
            }
        }
        Ok(doubts)
    }

    /// None if only a hash can tell. Then the range is mapped and readable.
    fn known(&self, read: &Read, inputs: &Inputs) -> Option<bool> {
        let access = if read.has(Read::WRITTEN) { libc::PROT_WRITE } else { libc::PROT_READ };
        let region = self.maps.find(read.start).filter(|it| it.allows(&read.range(), access));
        let Some(region) = region.filter(|_| !read.has(Read::WRITTEN)) else {
            return Some(region.is_some());
        };
        if !read.has(Read::OF_INPUT) {
            return None;
        }
        // Equal bytes from elsewhere will not do: the next scan would vouch for them unseen.
        let is_that_input = inputs.name_of(region) == Some(read.input)
            && region.offset_of(read.start) == read.offset
            && maps::are_pristine(&self.pagemap, &read.range());
        if !is_that_input || inputs.is_unchanged(region, &read.bytes()) {
            return Some(is_that_input);
        }
        inputs.hash_of(read).map(|hash| hash == read.hash)
    }

    /// For a read that `doubts` has given, or has come to.
    pub fn hash_holds(&mut self, read: &Read) -> bool {
        // SAFETY: `known` has found it readable.
        unsafe { hash_holds(read, self.maps, &mut self.hashes) }
    }
}

/// # Safety
/// The range must be mapped and readable.
pub unsafe fn hash_holds(read: &Read, maps: &Maps, hashes: &mut Hashes) -> bool {
    // SAFETY: it is asked only of a range that also lies within its file.
    let is_same = |hashes: &mut Hashes| unsafe { hashes.of(read.range()) } == read.hash;
    let is_anonymous = maps.find(read.start).is_some_and(|region| region.inode == 0);
    let is_there = is_anonymous || hashes.has(&read.range());
    (is_there || sys::populate(page_of(read.start)..read.end).is_ok()) && is_same(hashes)
}
