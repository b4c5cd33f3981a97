//! One file's way through the ring.
//!
//! A submission has the transfer of one buffer and the kernels of the one before. While it runs,
//! the host hands on the chunks of the buffer before those, and reads the next into its slot.

use std::collections::VecDeque;
use std::io;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wgpu::SubmissionIndex;

use super::ring::{KERNELS, Load, Ring, SLOTS};
use crate::chunk::Chunk;
use crate::scan::device::{Cuts, Stretch};

pub(super) struct Pipeline<'a> {
    ring: MutexGuard<'a, Ring>,
    stretch: Stretch<'a>,
    threads: usize,
    scanned: &'a AtomicU64,
    /// The offset of the next buffer.
    unread: Option<u64>,
    /// Its transfer is submitted, and its kernels are not.
    sent: Option<Load>,
    computing: VecDeque<(Load, SubmissionIndex)>,
    /// Chunks that have come back, and the slot that has their bytes.
    collected: (std::vec::IntoIter<(usize, Chunk)>, usize),
    /// Where the chunks that have come back end.
    end: u64,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        ring: MutexGuard<'a, Ring>,
        stretch: Stretch<'a>,
        threads: usize,
        scanned: &'a AtomicU64,
    ) -> Self {
        let (end, (sent, computing, collected)) = (stretch.range.start, Default::default());
        Self { ring, stretch, threads, scanned, unread: Some(end), sent, computing, collected, end }
    }

    fn submit(&mut self) -> io::Result<()> {
        let slot = self.sent.map_or(0, |load| (load.slot + 1) % SLOTS);
        let fill = |offset| self.ring.fill(slot, &self.stretch, offset, self.threads);
        let read = self.unread.map(fill).transpose()?;
        self.unread = read.and_then(|load| load.next);
        let (ring, sent) = (&self.ring, std::mem::replace(&mut self.sent, read));
        let mut encoder = ring.encoder();
        if let Some((read, sent)) = read.zip(sent) {
            ring.prepare(&mut encoder, read, sent);
        }
        if let Some(load) = read {
            ring.transfer(&mut encoder, load);
            ring.release(&encoder, load);
        }
        if let Some(load) = sent {
            for kernel in 0..KERNELS.len() {
                ring.dispatch(&mut encoder, kernel, load, self.stretch.chunker);
            }
            ring.send_back(&mut encoder, load);
        }
        let submission = ring.submit(encoder)?;
        self.computing.extend(sent.map(|load| (load, submission)));
        Ok(())
    }

    fn collect(&mut self, load: Load, submission: SubmissionIndex) -> io::Result<()> {
        self.ring.wait(Some(submission))?;
        let (chunks, before) = (self.ring.collect(load)?, self.end);
        let adjoin = chunks.iter().all(|(start, chunk)| {
            let end = self.end + u64::from(chunk.len);
            std::mem::replace(&mut self.end, end) == load.offset + *start as u64
        });
        // A file that has been cut short may now end before the chunks that have come back do.
        let limit = before.max(load.offset + load.len as u64);
        if !adjoin || !(load.next.unwrap_or(limit)..=limit).contains(&self.end) {
            return Err(io::Error::other("the GPU gave chunks that do not cover their bytes"));
        }
        self.scanned.fetch_add(self.end - before, Relaxed);
        self.collected = (chunks.into_iter(), load.slot);
        Ok(())
    }
}

impl Cuts for Pipeline<'_> {
    fn next(&mut self, _: Option<&Chunk>) -> io::Result<Option<(Chunk, &[u8])>> {
        loop {
            if let Some((start, chunk)) = self.collected.0.next() {
                let span =
                    if self.stretch.wants_bytes { start..start + chunk.len as usize } else { 0..0 };
                return Ok(Some((chunk, &self.ring.bytes(self.collected.1)[span])));
            }
            while self.computing.len() < SLOTS - 1 && (self.unread.is_some() || self.sent.is_some())
            {
                self.submit()?;
            }
            match self.computing.pop_front() {
                Some((load, submission)) => self.collect(load, submission)?,
                None => return Ok(None),
            }
        }
    }
}

/// A scan that was given up leaves the ring as a finished one does.
impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        if self.ring.wait(None).is_ok() {
            self.computing.iter().for_each(|(load, _)| _ = self.ring.collect(*load));
        }
    }
}
