//! The table's files as they are now: their leaves, and the way to a leaf's text and segments.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use super::draft::{Draft, Text};
use super::hashes::RowNotes;
use super::version::Context;
use crate::tables::blocks::{Block, Blocks};
use crate::tables::layout::Layout;
use crate::tables::parse::BlockParser;
use crate::tables::parts::{Leaf, Piece, with_frame};
use crate::tables::problem::Position;
use crate::tables::store::{Access, ColumnStore, Name};
use crate::{Error, Result, digest};

/// A thread takes at most so many leaves at a time.
const MOST_TAKEN: usize = 256;

/// A whole file of a table.
pub struct TableFile {
    pub(super) piece: Piece,
    partition: String,
    has_changed: AtomicBool,
}

impl TableFile {
    pub fn new(piece: Piece, partition: String) -> Self {
        Self { piece, partition, has_changed: false.into() }
    }

    /// Whether it has turned out not to be as the scan saw it.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }

    pub(super) fn context(&self) -> Result<Context> {
        context_of(&self.piece.layout, &self.partition)
    }
}

pub(super) fn context_of(layout: &Layout, partition: &str) -> Result<Context> {
    let layout = String::from_utf8_lossy(&crate::tables::encode(layout)?).into_owned();
    let [salt, _]: [u128; 2] =
        bytemuck::cast(digest::of_parts([layout.as_bytes(), partition.as_bytes()]));
    Ok(Context { layout, partition: partition.into(), salt })
}

pub(super) struct TodaysLeaf<'a> {
    pub file: &'a TableFile,
    pub leaf: Leaf,
    pub name: Name,
    pub context: u32,
}

impl TodaysLeaf<'_> {
    pub fn layout(&self) -> &Layout {
        &self.file.piece.layout
    }

    /// What tells it from others when parsed bytes are counted.
    pub fn spot(&self) -> u64 {
        self.file.piece.spot_of(&self.leaf, 0)
    }
}

/// Those of all `files`, in order. It adds the `contexts` that are new.
pub(super) fn leaves_of<'a>(
    files: &'a [TableFile],
    contexts: &mut Vec<Context>,
) -> Result<Vec<TodaysLeaf<'a>>> {
    let mut known: HashMap<_, _> = contexts.iter().map(|one| one.salt).zip(0..).collect();
    let mut leaves = Vec::new();
    for file in files {
        let (piece, own) = (&file.piece, file.context()?);
        if !piece.layout.is_split {
            return Err(Error::Invalid("its records are not lines".into()));
        }
        let context = *known.entry(own.salt).or_insert_with(|| {
            contexts.push(own);
            contexts.len() as u32 - 1
        });
        let named = piece.leaves_after(None).zip(piece.names()?);
        leaves.extend(named.map(|(leaf, name)| TodaysLeaf { file, leaf, name, context }));
    }
    Ok(leaves)
}

/// The `chosen` leaves, as neighbours within one file.
pub(super) fn neighbours<'c>(leaves: &[TodaysLeaf], chosen: &'c [usize]) -> Vec<&'c [usize]> {
    let adjoin =
        |&a: &usize, &b: &usize| a + 1 == b && std::ptr::eq(leaves[a].file, leaves[b].file);
    chosen.chunk_by(adjoin).flat_map(|some| some.chunks(MOST_TAKEN)).collect()
}

/// The reader of some neighbours, which opens their file only if one of them is asked for.
pub(super) struct Reader {
    chunks: Range<usize>,
    file: Option<Arc<File>>,
}

impl Reader {
    pub fn of(leaves: &[TodaysLeaf], some: &[usize]) -> Self {
        let chunks = |at: usize| &leaves[some[at]].leaf.chunks;
        Self { chunks: chunks(0).start..chunks(some.len() - 1).end, file: None }
    }

    /// A leaf's `draft` may have its text.
    pub fn with_block<T>(
        &mut self,
        one: &TodaysLeaf,
        draft: Option<&Draft>,
        work: impl FnOnce(&Block) -> Result<T>,
    ) -> Result<T> {
        if let Some(Draft { text: Text::All(text), lines, .. }) = draft {
            return work(&Block::new(text, Position { file: 0, line: lines.lead }));
        }
        let piece = &one.file.piece;
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert((piece.open)(self.chunks.clone())?.into()),
        };
        let chunks = piece.chunks[one.leaf.chunks.clone()].to_vec();
        let mut blocks = Blocks::new(Arc::clone(file), one.leaf.clone(), chunks, &piece.layout)?;
        match blocks.next(&piece.layout) {
            Ok((Ok(block), ..)) => work(&block),
            Ok((Err(_), ..)) => Err(Error::Invalid("a record cannot be read".into())),
            Err(error) => {
                one.file.has_changed.fetch_or(matches!(error, Error::Changed), Relaxed);
                Err(error)
            }
        }
    }
}

/// One thread's parser of blocks for the pool. The last of its `keys` is that of the hashes.
pub(super) struct PoolParser<'a> {
    keys: &'a [String],
    access: Access,
    /// With the context that it is for.
    parser: Option<(u32, BlockParser)>,
}

impl<'a> PoolParser<'a> {
    pub fn new(store: &Arc<ColumnStore>, keys: &'a [String]) -> Result<Self> {
        let access = Access::new(store, &with_frame(keys));
        match access.keeps(1 + keys.len()) {
            true => Ok(Self { keys, access, parser: None }),
            false => Err(Error::Invalid("the store has no room".into())),
        }
    }

    /// A leaf's hashes, if the store has all its columns.
    pub fn stored(&mut self, one: &TodaysLeaf) -> Option<&[u8]> {
        self.access.has_all(1 + self.keys.len(), one.name).then_some(())?;
        self.count(one.name, one.spot(), one.leaf.size);
        Some(self.access.get(self.keys.len(), one.name)?.0)
    }

    /// Parses and stores a block that is like the leaf `like`, and gives its hashes and its rows.
    pub fn parse(
        &mut self,
        block: &Block,
        like: &TodaysLeaf,
        (name, spot, size): (Name, u64, u64),
    ) -> (&[u8], &RowNotes) {
        self.count(name, spot, size);
        self.parser.take_if(|(context, _)| *context != like.context);
        let new = || (like.context, BlockParser::new(like.layout(), self.keys));
        let (_, parser) = self.parser.get_or_insert_with(new);
        parser.parse(Ok(Block::new(block.bytes, block.position(0))), size, false);
        for (slot, segment) in parser.slots.iter().enumerate() {
            if !self.access.has(slot, name) {
                self.access.put(slot, name, segment);
            }
        }
        (&parser.slots[self.keys.len()], &parser.rows)
    }

    /// Hashing alone is not parsing.
    fn count(&self, name: Name, spot: u64, size: u64) {
        let columns = self.keys.iter().take_while(|key| BlockParser::is_column(key)).count();
        if !(0..=columns).all(|slot| self.access.had(slot, name)) {
            self.access.count_parsed(spot, size);
        }
    }
}
