//! Parses a file's new chunks in the scan's own pass, while the processor's cache still has them.
//!
//! It needs only a guess at the layout. Segments are named by that, so under a wrong guess they are
//! merely never asked for. Neither are those of a chunk that turns out to end within quotes.

use std::sync::Arc;

use super::blocks::Block;
use super::layout::Layout;
use super::parse::BlockParser;
use super::parts::{name_of, with_frame};
use super::rows::{RowVisit, Tracker};
use super::store::{Access, ColumnStore};
use crate::Result;
use crate::chunk::Chunk;
use crate::digest::Digest;
use crate::scan::{Follower, Visitor};

/// A leaf with a longer line is left to whoever needs it.
const LONGEST_LEAF: usize = 16 << 20;

/// The follower that stores some columns of one file.
pub struct ColumnFollower {
    layout: Layout,
    digest: Digest,
    keys: Vec<String>,
    store: Arc<ColumnStore>,
    /// If the file's rows are followed too: their tracker, the keys that the query wants, and the
    /// file's partition.
    rows: Option<(Arc<Tracker>, Vec<String>, String)>,
}

impl ColumnFollower {
    /// None if the scan's chunks are not this layout's blocks, or the store would not keep them.
    pub fn new(layout: Layout, keys: Vec<String>, store: Arc<ColumnStore>) -> Result<Option<Self>> {
        let keeps = Access::new(&store, &with_frame(&keys)).keeps(1 + keys.len());
        let can_follow = keeps && layout.is_split && layout.encoding()?.is_none();
        Ok(can_follow.then_some(Self { digest: layout.digest()?, layout, keys, store, rows: None }))
    }

    /// The same, but it matches rows with those of the last version, and hashes what it parses.
    pub fn tracking(self, tracker: Arc<Tracker>, partition: String) -> Self {
        let keys = tracker.keys_for(&self.keys, &self.layout);
        match Access::new(&self.store, &with_frame(&keys)).keeps(1 + keys.len()) {
            true => Self { keys, rows: Some((tracker, self.keys, partition)), ..self },
            false => self,
        }
    }
}

impl Follower for ColumnFollower {
    fn visitor(&self) -> Box<dyn Visitor + '_> {
        Box::new(Visit {
            of: self,
            rows: self.rows.as_ref().and_then(|(tracker, wanted, partition)| {
                RowVisit::new(tracker, wanted, &self.layout, partition).ok()
            }),
            parser: BlockParser::new(&self.layout, &self.keys),
            access: Access::new(&self.store, &with_frame(&self.keys)),
            offset: 0,
            chunks: Vec::new(),
            bytes: Vec::new(),
            is_new: false,
            passed: None,
        })
    }
}

struct Visit<'a> {
    of: &'a ColumnFollower,
    rows: Option<RowVisit<'a>>,
    parser: BlockParser,
    access: Access,
    /// The leaf at hand. Its bytes are gathered only if it has several chunks.
    offset: u64,
    chunks: Vec<Chunk>,
    bytes: Vec<u8>,
    is_new: bool,
    /// The offset, size and last chunk of the leaf before it, if that was not new.
    passed: Option<(u64, u64, Chunk)>,
}

impl Visitor for Visit<'_> {
    fn visit(&mut self, offset: u64, chunk: &Chunk, bytes: &[u8], is_new: bool) {
        if self.chunks.is_empty() {
            self.offset = offset;
        }
        self.chunks.push(*chunk);
        self.is_new |= is_new;
        if chunk.tail == 0 && self.bytes.is_empty() {
            return self.store(bytes);
        }
        if self.bytes.len() <= LONGEST_LEAF {
            self.bytes.extend_from_slice(bytes);
        }
        if chunk.tail == 0 {
            self.store_gathered();
        }
    }
}

impl Visit<'_> {
    fn store_gathered(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        self.is_new &= bytes.len() <= LONGEST_LEAF;
        self.store(&bytes);
    }

    fn store(&mut self, bytes: &[u8]) {
        let (size, slots) = (bytes.len() as u64, self.parser.slots.len());
        if std::mem::take(&mut self.is_new) && self.access.keeps(slots) {
            if let (Some(rows), Some((offset, size, chunk))) = (&mut self.rows, self.passed.take())
            {
                rows.resume_after(name_of(&self.of.digest, offset, size, &[chunk]));
            }
            let name = name_of(&self.of.digest, self.offset, size, &self.chunks);
            let has = |slot| self.access.has(slot, name);
            let is_known = has(0);
            let lacking: Vec<_> = (0..slots).filter(|&slot| !(is_known && has(slot))).collect();
            let block = || Block::after_lead(bytes, self.offset == 0, &self.of.layout);
            let is_done = match &mut self.rows {
                Some(rows) => {
                    rows.resume_after(name) || lacking.is_empty() || rows.takes(name, &block())
                }
                None => lacking.is_empty(),
            };
            if !is_done && self.parser.parse(Ok(block()), size, false) {
                let hashes = &self.parser.slots[slots - 1];
                let keeps_all = self.rows.as_mut().is_none_or(|rows| rows.keeps(hashes, size));
                let is_kept = |&slot: &usize| {
                    keeps_all || slot == 0 || BlockParser::is_column(&self.of.keys[slot - 1])
                };
                for slot in lacking.into_iter().filter(is_kept) {
                    self.access.put(slot, name, &self.parser.slots[slot]);
                }
            }
        } else {
            self.passed = self.chunks.last().map(|&chunk| (self.offset, size, chunk));
        }
        self.chunks.clear();
    }
}

impl Drop for Visit<'_> {
    /// A file's last line need not end.
    fn drop(&mut self) {
        self.store_gathered();
    }
}
