//! Goes through a piece of a file block by block, and takes each segment from the store if it can.
//!
//! The file is not even opened until something is lacking.

use std::fs::File;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::blocks::Blocks;
use super::frame::{Frame, Remarks};
use super::layout::Layout;
use super::parse::{BlockParser, FRAME};
use super::segments::Segment;
use super::store::{Access, ColumnStore, Name};
use crate::Result;
use crate::chunk::Chunk;
use crate::digest::{self, Digest};

/// The first `size` bytes of the `chunks` that start at `offset` of the file at `path`.
pub struct Piece {
    /// It gives a file that has at least the chunks at these places in the list.
    pub open: Box<dyn FnMut(Range<usize>) -> Result<File> + Send + Sync>,
    pub path: PathBuf,
    pub offset: u64,
    pub size: u64,
    pub chunks: Vec<Chunk>,
    pub layout: Layout,
}

/// A leaf of the tree: one block, or all those of a file that cannot be split.
#[derive(Clone, Default)]
pub(super) struct Leaf {
    pub offset: u64,
    pub size: u64,
    pub chunks: Range<usize>,
}

impl Piece {
    fn leaf_after(&self, last: Option<&Leaf>) -> Option<Leaf> {
        let (first, offset) = last.map_or((0, self.offset), |l| (l.chunks.end, l.offset + l.size));
        let rest = &self.chunks[first..];
        let end = rest.iter().position(|chunk| chunk.tail == 0 && self.layout.is_split);
        let chunks = first..first + end.map_or(rest.len(), |end| end + 1);
        let size: u64 = self.chunks[chunks.clone()].iter().map(|c| u64::from(c.len)).sum();
        let size = size.min(self.offset + self.size - offset);
        (!rest.is_empty()).then_some(Leaf { offset, size, chunks })
    }

    fn leaves_after(&self, last: Option<&Leaf>) -> impl Iterator<Item = Leaf> + use<'_> {
        std::iter::successors(self.leaf_after(last), |one| self.leaf_after(Some(one)))
    }

    fn name_of(&self, leaf: &Leaf, layout: &Digest) -> Name {
        name_of(layout, leaf.offset, leaf.size, &self.chunks[leaf.chunks.clone()])
    }

    /// Those of its leaves' first blocks.
    fn names(&self) -> Result<Vec<Name>> {
        let layout = self.layout.digest()?;
        Ok(self.leaves_after(None).map(|leaf| self.name_of(&leaf, &layout)).collect())
    }

    /// The size of the leaves of which `store` lacks one of these columns.
    pub fn lacking(&self, store: &Arc<ColumnStore>, keys: &[String]) -> Result<u64> {
        let (access, layout) = (Access::new(store, &with_frame(keys)), self.layout.digest()?);
        let lacks = |leaf: &Leaf| !access.has_all(1 + keys.len(), self.name_of(leaf, &layout));
        Ok(self.leaves_after(None).filter(lacks).map(|leaf| leaf.size).sum())
    }
}

/// Brings together a column's segments of these `pieces`, in its new pack and in the one it gives.
pub fn gather(store: &Arc<ColumnStore>, key: &str, pieces: &[Piece]) -> Result<Option<PathBuf>> {
    let (access, mut names) = (Access::new(store, &[key.into()]), Vec::new());
    for piece in pieces {
        for first in piece.names()? {
            let blocks = (0..).map(|number| nth(first, number));
            names.extend(blocks.take_while(|&name| access.has(0, name)));
        }
    }
    Ok(store.gather(key, &names))
}

/// That of a leaf's first block.
pub(super) fn name_of(layout: &Digest, offset: u64, size: u64, chunks: &[Chunk]) -> Name {
    let extent = (size << 1 | u64::from(offset == 0)).to_le_bytes();
    let parts = [&layout[..], &extent].into_iter();
    let digest = digest::of_parts(parts.chain(chunks.iter().map(|chunk| &chunk.digest[..])));
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| digest[at + i]));
    Name { key: word(0), seed: word(8) }
}

fn nth(first: Name, number: u64) -> Name {
    Name { key: first.key.wrapping_add(number), seed: first.seed.wrapping_add(number) }
}

pub(super) fn with_frame(keys: &[String]) -> Vec<String> {
    [FRAME.to_owned()].into_iter().chain(keys.iter().cloned()).collect()
}

/// One pass over a piece. A *part* is a block as its frame and its segments.
pub(super) struct Parts {
    pub piece: Piece,
    layout: Digest,
    /// With the end of the chunks that it has.
    file: Option<(Arc<File>, usize)>,
    access: Option<Access>,
    parser: BlockParser,
    /// By slot, whether the parser holds this part's.
    is_loaded: Vec<bool>,
    leaf: Option<Leaf>,
    /// That of the leaf's first part, and the number of this one.
    name: Name,
    number: u64,
    frame: Frame,
    is_counted: bool,
    /// Once something of the leaf has been lacking: its blocks, and how many are parsed.
    blocks: Option<(Blocks, u64)>,
}

impl Parts {
    pub fn new(piece: Piece, keys: &[String], store: Option<&Arc<ColumnStore>>) -> Result<Self> {
        Ok(Self {
            layout: piece.layout.digest()?,
            file: None,
            access: store.map(|store| Access::new(store, &with_frame(keys))),
            parser: BlockParser::new(&piece.layout, keys),
            is_loaded: vec![false; 1 + keys.len()],
            leaf: None,
            name: Name::default(),
            number: 0,
            frame: Frame::default(),
            is_counted: false,
            blocks: None,
            piece,
        })
    }

    /// Goes on to the next part, if there is one.
    pub fn next(&mut self) -> Result<Option<Frame>> {
        if self.frame.has_more {
            self.number += 1;
        } else {
            let Some(leaf) = self.piece.leaf_after(self.leaf.as_ref()) else { return Ok(None) };
            self.name = self.piece.name_of(&leaf, &self.layout);
            (self.leaf, self.number, self.blocks) = (Some(leaf), 0, None);
        }
        self.is_loaded.fill(false);
        self.is_counted = false;
        let is_new = self.load(0)?;
        self.frame = Frame::decode(&self.parser.slots[0])?;
        self.count(is_new);
        Ok(Some(self.frame))
    }

    pub fn remarks(&self) -> Result<Remarks<'_>> {
        Frame::remarks(&self.parser.slots[0])
    }

    /// This part's segment of the column with this place among the keys, beside the layout.
    pub fn segment(&mut self, column: usize) -> Result<(Segment<'_>, &Layout)> {
        if !self.is_loaded[1 + column] {
            let is_new = self.load(1 + column)?;
            self.count(is_new);
        }
        Ok((Segment::of(&self.parser.slots[1 + column])?, &self.piece.layout))
    }

    /// Gives whether it was parsed for this statement.
    fn load(&mut self, slot: usize) -> Result<bool> {
        let name = nth(self.name, self.number);
        let access = self.access.as_mut().filter(|_| self.blocks.is_none());
        if let Some((segment, is_new)) = access.and_then(|access| access.get(slot, name)) {
            segment.clone_into(&mut self.parser.slots[slot]);
            self.is_loaded[slot] = true;
            return Ok(is_new);
        }
        self.parse()?;
        self.is_loaded.fill(true);
        if let Some(access) = &mut self.access {
            for (slot, segment) in self.parser.slots.iter().enumerate() {
                if !access.has(slot, name) {
                    access.put(slot, name, segment);
                }
            }
        }
        Ok(true)
    }

    /// That of the leaf at hand, and of those after it that lack something too.
    fn open(&mut self, leaf: &Leaf) -> Result<Arc<File>> {
        if let Some((file, _)) = self.file.as_ref().filter(|(_, end)| leaf.chunks.end <= *end) {
            return Ok(Arc::clone(file));
        }
        let is_stored = |next: &Leaf| {
            let name = self.piece.name_of(next, &self.layout);
            self.access.as_ref().is_some_and(|access| access.has_all(self.is_loaded.len(), name))
        };
        let lacking = self.piece.leaves_after(Some(leaf)).take_while(|next| !is_stored(next));
        let end = lacking.last().map_or(leaf.chunks.end, |last| last.chunks.end);
        let file = (self.piece.open)(leaf.chunks.start..end)?.into();
        Ok(Arc::clone(&self.file.insert((file, end)).0))
    }

    fn parse(&mut self) -> Result<()> {
        let (blocks, parsed) = match self.blocks.take() {
            Some(started) => self.blocks.insert(started),
            None => {
                let leaf = self.leaf.clone().unwrap_or_default();
                let (file, own) =
                    (self.open(&leaf)?, self.piece.chunks[leaf.chunks.clone()].to_vec());
                self.blocks.insert((Blocks::new(file, leaf, own, &self.piece.layout)?, 0))
            }
        };
        while *parsed <= self.number {
            let (block, size, has_more) = blocks.next(&self.piece.layout)?;
            self.parser.parse(block, size, has_more);
            *parsed += 1;
        }
        Ok(())
    }

    fn count(&mut self, is_new: bool) {
        if let (Some(access), Some(leaf)) = (&self.access, &self.leaf)
            && is_new
            && !std::mem::replace(&mut self.is_counted, true)
        {
            let place =
                FixedState::default().hash_one((&self.piece.path, leaf.offset, self.number));
            access.count_parsed(place, self.frame.size);
        }
    }
}
