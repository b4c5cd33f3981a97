//! The spans of the last run, and the segment files that hold those of both runs.

use std::collections::hash_map::Entry;
use std::ffi::CString;

use bytemuck::Zeroable;

use crate::Map;
use crate::journal::{Fields, Journal};
use crate::span::{Line, Read, Span};
use crate::sys::{Errno, File, Result};

const BATCH: usize = 2048;

#[derive(Default)]
pub struct Record {
    spans: Map<u64, Span>,
    /// Each with its path, and whether refold goes on keeping it.
    segments: Map<u64, (CString, bool)>,
    /// This run's segments have the numbers from here on: the moved spans', then each worker's.
    pub first_new: u64,
    open: Map<u64, File>,
    batch: Vec<Line>,
}

impl Record {
    pub fn learn_span(&mut self, mut fields: Fields) {
        let span: Span = bytemuck::cast::<[u64; 8], _>(std::array::from_fn(|_| fields.number()));
        self.spans.insert(span.key, span);
    }

    pub fn learn_segment(&mut self, mut fields: Fields) {
        self.segments.insert(fields.number(), (fields.path(), fields.number() != 0));
    }

    pub fn take(&mut self, key: u64) -> Option<Span> {
        self.spans.remove(&key)
    }

    pub fn new_path(&mut self, segment: u64, journal: &Journal) -> CString {
        let new = || (journal.path(&segment.to_string()), true);
        self.segments.entry(segment).or_insert_with(new).0.clone()
    }

    fn read_at(&mut self, segment: u64, bytes: &mut [u8], offset: usize) -> Result<()> {
        let (path, _) = self.segments.get(&segment).ok_or(Errno(libc::ENOENT))?;
        match self.open.entry(segment) {
            Entry::Occupied(file) => file.get().read_at(bytes, offset),
            Entry::Vacant(place) => place.insert(File::open(path)?).read_at(bytes, offset),
        }
    }

    pub fn reads(&mut self, span: &Span) -> Result<Vec<Read>> {
        let skipped = span.lines as usize * size_of::<Line>();
        let mut reads = vec![Read::zeroed(); (span.size as usize - skipped) / size_of::<Read>()];
        let offset = span.offset as usize + skipped;
        self.read_at(span.segment, bytemuck::cast_slice_mut(&mut reads), offset)?;
        Ok(reads)
    }

    pub fn each_batch(&mut self, span: &Span, mut take: impl FnMut(&[Line])) -> Result<()> {
        let mut batch = std::mem::take(&mut self.batch);
        batch.resize(BATCH, Line::zeroed());
        for first in (0..span.lines as usize).step_by(BATCH) {
            let lines = &mut batch[..BATCH.min(span.lines as usize - first)];
            let offset = span.offset as usize + first * size_of::<Line>();
            self.read_at(span.segment, bytemuck::cast_slice_mut(lines), offset)?;
            take(lines);
        }
        self.batch = batch;
        Ok(())
    }

    /// The span as the next run will find it: moved, if its segment is to go.
    pub fn keep(&mut self, span: Span, journal: &Journal) -> Result<Span> {
        if self.segments[&span.segment].1 {
            return Ok(span);
        }
        let file = File::append_to(&self.new_path(self.first_new, journal))?;
        let moved = Span { segment: self.first_new, offset: file.size()? as u64, ..span };
        let mut written = Ok(());
        self.each_batch(&span, |lines| {
            written = written.and(file.write(bytemuck::cast_slice(lines)))
        })?;
        written.and(file.write(bytemuck::cast_slice(&self.reads(&span)?)))?;
        Ok(moved)
    }

    pub fn close(&mut self) {
        self.open.clear();
    }
}
