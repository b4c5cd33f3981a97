//! One thread's way from bytes to a stored content.

use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender, TrySendError};

use super::chunk_list::{ChunkList, spans};
use super::entry::{Content, total};
use super::likeness::Likeness;
use super::pack::Packer;
use super::writer::{Batch, NewBlob, Writer};
use crate::chunk::{Chunk, Chunker};
use crate::scan::{Cuts, Cutter, Means, Stretch};
use crate::work::{Work, batches, next};
use crate::{Error, Result};

const BATCH: usize = 4 << 20;
/// A longer list of chunks is stored apart from its entry.
pub(super) const MOST_CHUNKS_IN_AN_ENTRY: usize = 16;

/// Calls `save` for each file, on all threads. A thread with no file left compresses for the others.
pub(super) fn save_each<T: Send>(
    files: impl Iterator<Item = T> + Send,
    size: impl Fn(&T) -> u64 + Send,
    writer: &Writer,
    work: &Work,
    save: impl Fn(T, &mut Saver) -> Result<()> + Sync,
) -> Result<()> {
    let files = Mutex::new(batches(files, BATCH as u64, size));
    let (sender, receiver) = mpsc::sync_channel(work.threads);
    let senders = Mutex::new(std::iter::repeat_n(sender, work.threads));
    let handed_over = Mutex::new(receiver.into_iter());
    work.on_all_threads(|| {
        let mut saver = Saver::new(writer, work, next(&senders));
        while let Some(batch) = next(&files) {
            for file in batch {
                save(file, &mut saver)?;
                work.advance(0)?;
            }
        }
        saver.flush()?;
        drop(saver);
        let mut packer = Packer::default();
        while let Some(batch) = next(&handed_over) {
            writer.store(&batch, &mut packer)?;
        }
        Ok(())
    })
}

pub(super) struct Saver<'a> {
    writer: &'a Writer<'a>,
    work: &'a Work,
    /// To threads that have no file of their own left, so that they share a large one's work.
    helpers: Option<SyncSender<Batch>>,
    batch: Batch,
    packer: Packer,
    contents: u64,
}

impl<'a> Saver<'a> {
    pub fn new(writer: &'a Writer, work: &'a Work, helpers: Option<SyncSender<Batch>>) -> Self {
        let (batch, packer, contents) = Default::default();
        Self { writer, work, helpers, batch, packer, contents }
    }

    /// Saves up to `size` bytes, and gives the first four too. `blame` is for a failure to read.
    pub fn save_file(
        &mut self,
        file: &File,
        size: u64,
        earlier: Option<&Content>,
        blame: &dyn Fn(io::Error) -> Error,
    ) -> Result<(Content, [u8; 4])> {
        let chunker = Chunker::new(Chunker::AVERAGE);
        let stretch = Stretch { file, range: 0..size, chunker, wants_bytes: true };
        // The other threads have files of their own, or compress.
        match (Means { threads: 1, device: self.work.device, follower: None }).on_device(&stretch) {
            Some(mut cuts) => self.save(&mut *cuts, earlier, blame),
            None => self.save(&mut stretch.on_this_thread(), earlier, blame),
        }
    }

    fn save(
        &mut self,
        cuts: &mut dyn Cuts,
        earlier: Option<&Content>,
        blame: &dyn Fn(io::Error) -> Error,
    ) -> Result<(Content, [u8; 4])> {
        let levels = earlier.map(|earlier| self.writer.reader.levels(earlier)).transpose()?;
        let levels = levels.flatten().unwrap_or_default();
        let (chunks, head) = self.cut(cuts, 0, levels.first().map_or(&[], Vec::as_slice), blame)?;
        let flat = Content { size: total(&chunks), chunks: chunks.into(), ..Content::default() };
        Ok((self.stack(flat, &levels)?, head))
    }

    /// Adds depths until an entry can hold the content. `earlier` has a version's chunks by depth.
    pub fn stack(&mut self, mut content: Content, earlier: &[Vec<Chunk>]) -> Result<Content> {
        while content.chunks.len() > MOST_CHUNKS_IN_AN_ENTRY {
            let list = Chunk::encode(&content.chunks);
            content.depth += 1;
            self.work.expect(list.len() as u64);
            let earlier = earlier.get(usize::from(content.depth)).map_or(&[][..], Vec::as_slice);
            let (parts, _) = self.cut(&mut cuts_of(&list), content.depth, earlier, &Error::Io)?;
            if content.depth == 1 {
                let below = ChunkList::of(self.writer.reader.clone(), content.chunks.into());
                content.spans = spans(&parts, |number| below.offset_of(number))?;
            }
            content.chunks = parts.into();
        }
        Ok(content)
    }

    pub fn save_bytes(&mut self, bytes: &[u8], earlier: Option<&Content>) -> Result<Content> {
        self.work.expect(bytes.len() as u64);
        Ok(self.save(&mut cuts_of(bytes), earlier, &Error::Io)?.0)
    }

    /// Stores the chunks that are new, and gives all of them and their first four bytes.
    pub fn cut(
        &mut self,
        cuts: &mut dyn Cuts,
        depth: u8,
        earlier: &[Chunk],
        blame: &dyn Fn(io::Error) -> Error,
    ) -> Result<(Vec<Chunk>, [u8; 4])> {
        let writer = self.writer;
        let mut likeness = Likeness::new(&writer.index, earlier);
        let (mut chunks, mut head) = (Vec::new(), [0; 4]);
        self.contents += 1;
        while let Some((chunk, bytes)) = cuts.next(likeness.expected()).map_err(blame)? {
            if chunks.is_empty() {
                head.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
            }
            let stored = writer.index.find(&chunk.digest);
            let bases = likeness.bases(&chunk, stored);
            if stored.is_none() && writer.take(chunk.digest) {
                self.add(&chunk, bytes, bases, depth > 0)?;
            }
            self.work.advance(chunk.len.into())?;
            chunks.push(chunk);
        }
        Ok((chunks, head))
    }

    fn add(
        &mut self,
        chunk: &Chunk,
        bytes: &[u8],
        bases: Vec<[u8; 32]>,
        is_list: bool,
    ) -> Result<()> {
        let start = self.batch.bytes.len();
        self.batch.bytes.reserve((BATCH + BATCH / 8).saturating_sub(start));
        self.batch.bytes.extend_from_slice(bytes);
        let bytes = start..self.batch.bytes.len();
        self.batch.blobs.push(NewBlob {
            digest: chunk.digest,
            bytes,
            bases,
            content: self.contents,
            is_list,
        });
        if self.batch.bytes.len() < BATCH {
            return Ok(());
        }
        if let Some(helpers) = &self.helpers {
            match helpers.try_send(std::mem::take(&mut self.batch)) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) => {
                    self.batch = batch;
                }
            }
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.store(&self.batch, &mut self.packer)?;
        self.batch.bytes.clear();
        self.batch.blobs.clear();
        Ok(())
    }
}

fn cuts_of(bytes: &[u8]) -> impl Cuts {
    Cutter::new(Chunker::new(Chunker::AVERAGE), bytes, bytes.len() as u64)
}
