//! Goes through a piece of a file block by block, and takes each segment from the store if it can.
//!
//! What the store lacks is put together from the table's rows, if it has a recipe, and else parsed.
//! The file is not even opened until then.

use std::fs::File;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use super::blocks::Blocks;
use super::frame::{Frame, Remarks};
use super::layout::{Format, Layout};
use super::parse::{BlockParser, FRAME};
use super::rows::{Gatherer, SelectedRows, remarks_of};
use super::segments::Segment;
use super::store::{Access, ColumnStore, Name};
use crate::chunk::Chunk;
use crate::digest::{self, Digest};
use crate::{Error, Result};

/// The first `size` bytes of the `chunks` that start at `offset` of the file at `path`.
pub struct Piece {
    /// It gives a file that has at least the chunks at these places in the list.
    pub open: Box<dyn Fn(Range<usize>) -> Result<File> + Send + Sync>,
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

    pub(super) fn leaves_after(&self, last: Option<&Leaf>) -> impl Iterator<Item = Leaf> + use<'_> {
        std::iter::successors(self.leaf_after(last), |one| self.leaf_after(Some(one)))
    }

    fn name_of(&self, leaf: &Leaf, layout: &Digest) -> Name {
        name_of(layout, leaf.offset, leaf.size, &self.chunks[leaf.chunks.clone()])
    }

    /// Those of its leaves' first blocks.
    pub(super) fn names(&self) -> Result<Vec<Name>> {
        let layout = self.layout.digest()?;
        Ok(self.leaves_after(None).map(|leaf| self.name_of(&leaf, &layout)).collect())
    }

    /// What tells a leaf's block from all others when parsed bytes are counted.
    pub(super) fn spot_of(&self, leaf: &Leaf, block: u64) -> u64 {
        FixedState::default().hash_one((&self.path, leaf.offset, block))
    }

    /// The size of the leaves that would be parsed for these columns.
    pub fn lacking(&self, store: &Arc<ColumnStore>, keys: &[String]) -> Result<u64> {
        let (access, layout) = (Access::new(store, &with_frame(keys)), self.layout.digest()?);
        let version =
            store.version().filter(|version| keys.iter().all(|key| version.keys().contains(key)));
        let lacks = |leaf: &Leaf| {
            let name = self.name_of(leaf, &layout);
            !(access.has_all(1 + keys.len(), name)
                || version.as_ref().is_some_and(|one| one.patches(name)))
        };
        Ok(self.leaves_after(None).filter(lacks).map(|leaf| leaf.size).sum())
    }
}

/// Brings together a column's segments of these `pieces` and of their table's pool, in its new pack
/// and in the one that it gives.
pub fn gather(store: &Arc<ColumnStore>, key: &str, pieces: &[Piece]) -> Result<Option<PathBuf>> {
    let access = Access::new(store, &[key.into()]);
    let mut names: Vec<_> =
        store.version().iter().flat_map(|version| version.block_names()).collect();
    for piece in pieces {
        for first in piece.names()? {
            let blocks = (0..).map(|number| nth(first, number));
            names.extend(blocks.take_while(|&name| access.has(0, name)));
        }
    }
    let mut seen = HashSet::default();
    names.retain(|&name| seen.insert(name));
    Ok(store.gather(key, &names))
}

/// What a survey or a query reads.
pub enum Input {
    Piece(Piece),
    Rows(SelectedRows),
}

impl Input {
    pub(super) fn layout(&self) -> &Layout {
        match self {
            Self::Piece(Piece { layout, .. }) | Self::Rows(SelectedRows { layout, .. }) => layout,
        }
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Piece(piece) => piece.size,
            Self::Rows(rows) => rows.size(),
        }
    }

    pub(super) fn parts(
        self,
        keys: &[String],
        store: Option<&Arc<ColumnStore>>,
    ) -> Result<Box<dyn Parts>> {
        Ok(match (self, store) {
            (Self::Piece(piece), _) => Box::new(FileParts::new(piece, keys, store)?),
            (Self::Rows(rows), Some(store)) => rows.parts(keys, store),
            (Self::Rows(_), None) => return Err(Error::Invalid("rows need their store".into())),
        })
    }
}

/// One pass over an input. A *part* is a block as its frame and its segments.
pub(super) trait Parts: Send + Sync {
    /// Goes on to the next part, if there is one.
    fn next(&mut self) -> Result<Option<Frame>>;

    /// If its segments have more rows than its frame counts, those that belong to it.
    fn chosen(&self) -> Option<&[u32]> {
        None
    }

    /// Unless it is `with_keys`, they may lack the keys of JSON.
    fn remarks(&mut self, with_keys: bool) -> Result<Remarks<'_>>;

    /// This part's segment of the column with this place among the keys, beside the layout.
    fn segment(&mut self, column: usize) -> Result<(Segment<'_>, &Layout)>;
}

/// That of a leaf's first block.
pub(super) fn name_of(layout: &Digest, offset: u64, size: u64, chunks: &[Chunk]) -> Name {
    let extent = (size << 1 | u64::from(offset == 0)).to_le_bytes();
    let parts = [&layout[..], &extent].into_iter();
    Name::of(digest::of_parts(parts.chain(chunks.iter().map(|chunk| &chunk.digest[..]))))
}

fn nth(first: Name, number: u64) -> Name {
    Name { key: first.key.wrapping_add(number), seed: first.seed.wrapping_add(number) }
}

pub(super) fn with_frame(keys: &[String]) -> Vec<String> {
    [FRAME.to_owned()].into_iter().chain(keys.iter().cloned()).collect()
}

/// One pass over a piece.
struct FileParts {
    piece: Piece,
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
    gatherer: Option<Gatherer>,
    /// Once it has been asked, whether the leaf's segments come from the gatherer.
    is_patched: Option<bool>,
    shapes: Vec<u8>,
}

impl FileParts {
    fn new(piece: Piece, keys: &[String], store: Option<&Arc<ColumnStore>>) -> Result<Self> {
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
            gatherer: store.and_then(|store| Some(Gatherer::new(store.version()?, store, keys))),
            is_patched: None,
            shapes: Vec::new(),
            piece,
        })
    }

    /// Writes the gatherer's segment of a column over that in this `slot`, or else over the shapes.
    /// Gives whether it has one.
    fn patch(&mut self, slot: Option<usize>) -> Result<bool> {
        let Some(gatherer) = self.gatherer.as_mut().filter(|_| self.blocks.is_none()) else {
            return Ok(false);
        };
        let is_patched = self.is_patched.map_or_else(|| gatherer.turn_to_leaf(self.name), Ok)?;
        let (column, out) = match slot {
            Some(slot) => (slot - 1, &mut self.parser.slots[slot]),
            None => (gatherer.shapes(), &mut self.shapes),
        };
        Ok(*self.is_patched.insert(is_patched) && gatherer.segment(column, out)?)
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
        if slot > 0 && self.patch(Some(slot))? {
            self.is_loaded[slot] = true;
            return Ok(false);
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
            access.count_parsed(self.piece.spot_of(leaf, self.number), self.frame.size);
        }
    }
}

impl Parts for FileParts {
    fn next(&mut self) -> Result<Option<Frame>> {
        if self.frame.has_more {
            self.number += 1;
        } else {
            let Some(leaf) = self.piece.leaf_after(self.leaf.as_ref()) else { return Ok(None) };
            self.name = self.piece.name_of(&leaf, &self.layout);
            (self.leaf, self.number, self.blocks, self.is_patched) = (Some(leaf), 0, None, None);
        }
        self.is_loaded.fill(false);
        self.is_counted = false;
        let most = self.leaf.as_ref().map_or(0, |leaf| leaf.size);
        if let Some(frame) = self.gatherer.as_ref().and_then(|one| one.frame(self.name, most)) {
            self.frame = frame;
        } else {
            let is_new = self.load(0)?;
            self.frame = Frame::decode(&self.parser.slots[0])?;
            self.count(is_new);
        }
        let Frame { rows, lines, size, .. } = self.frame;
        let fits = [rows as u64, lines, size].iter().all(|&count| count <= most);
        fits.then_some(Some(self.frame)).ok_or_else(super::damaged)
    }

    fn remarks(&mut self, with_keys: bool) -> Result<Remarks<'_>> {
        if !self.is_loaded[0] {
            if !(with_keys && matches!(self.piece.layout.format, Format::Json(_))) {
                return remarks_of(&self.piece.layout, self.frame.rows, None);
            } else if self.patch(None)? {
                return remarks_of(
                    &self.piece.layout,
                    self.frame.rows,
                    Some(Segment::of(&self.shapes)?),
                );
            }
            let is_new = self.load(0)?;
            self.count(is_new);
        }
        Frame::remarks(&self.parser.slots[0])
    }

    fn segment(&mut self, column: usize) -> Result<(Segment<'_>, &Layout)> {
        if !self.is_loaded[1 + column] {
            let is_new = self.load(1 + column)?;
            self.count(is_new);
        }
        Ok((Segment::of_rows(&self.parser.slots[1 + column], self.frame.rows)?, &self.piece.layout))
    }
}
