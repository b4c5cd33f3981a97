//! Finds answers in a few logs, by a table in memory from each question's hash to its place.
//!
//! Invariant: an answer is given out only with its checksum and its question compared, so neither
//! damage nor a collision is more than a miss.
//!
//! Cost: one pass over the logs to build it, and 20 to 40 bytes for each answer. A batch of
//! look-ups reads in the order of the log and joins neighbouring reads, so shuffled input costs
//! little more than input in the stored order.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry::{Occupied, Vacant};

use super::log::{self, Entry, Scanned};
use super::shape::{Block, Record, Shape};
use crate::Result;

/// Records are parsed this many ahead of their look-ups, so that the table's cache misses overlap.
const STEP: usize = 256;
const MOST_RECORDS: usize = 1 << 19;
const MOST_BYTES: u64 = 96 << 20;
/// Copying this much costs about as much as another system call.
const LARGEST_GAP: u64 = 4096;
const LARGEST_READ: u64 = 256 << 10;
const WORTH_A_THREAD: usize = 8192;

/// From the top: the log (15 bits), the offset (43), the bits of the size (5), and a bit for
/// whether the answer was given out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place(u64);

impl Place {
    /// The question has been handed out, and its answer is still to come.
    const ASKED: Self = Self(u64::MAX);

    fn new(log: usize, offset: u64, size: usize) -> Self {
        let bits = size.next_power_of_two().ilog2().min(31);
        Self((log as u64) << 49 | offset << 6 | u64::from(bits) << 1)
    }

    fn log(self) -> usize {
        (self.0 >> 49) as usize
    }

    fn offset(self) -> u64 {
        self.0 >> 6 & ((1 << 43) - 1)
    }

    /// At least the entry's size, and about twice that at most.
    fn room(self) -> u64 {
        let bits = self.0 >> 1 & 31;
        (1 << bits) + if bits == 31 { 64 } else { 0 }
    }

    fn is_used(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Output for the records of a block up to `end`.
pub struct Rendered {
    pub output: Vec<u8>,
    pub end: usize,
    pub records: usize,
    /// The offsets of the records that lack the field.
    pub lacking: Vec<usize>,
    /// Whether the record at `end` has no answer.
    pub waits: bool,
}

#[derive(Default)]
pub struct Index {
    logs: Vec<Option<File>>,
    places: HashTable<(u64, Place)>,
    hasher: RandomState,
    /// The number and the size of the distinct entries that were given out.
    pub used: usize,
    pub used_bytes: u64,
}

impl Index {
    /// Gives the number by which the other methods know that log.
    pub fn attach(&mut self, log: File) -> usize {
        let free = self.logs.iter().position(Option::is_none).unwrap_or(self.logs.len());
        self.logs.resize_with(self.logs.len().max(free + 1), || None);
        self.logs[free] = Some(log);
        free
    }

    /// Closes a log. The answers that are known only from there go missing.
    pub fn detach(&mut self, log: usize) {
        self.logs[log] = None;
    }

    pub fn log(&self, log: usize) -> io::Result<&File> {
        self.logs[log].as_ref().ok_or_else(|| io::Error::other("the log of answers is closed"))
    }

    pub fn count(&self) -> usize {
        self.places.iter().filter(|(_, place)| *place != Place::ASKED).count()
    }

    /// Takes in a log's entries from `start` on. Each replaces an earlier one for its question,
    /// and one whose answer `is_stale` leaves that question unanswered.
    pub fn load<E: From<io::Error>>(
        &mut self,
        log: usize,
        start: u64,
        mut is_stale: impl FnMut(&[u8]) -> std::result::Result<bool, E>,
    ) -> std::result::Result<Scanned, E> {
        // Apart from the parsing, the table's cache misses overlap.
        let mut found = Vec::new();
        let scanned = log::scan::<E>(&self.log(log)?.try_clone()?, start, |offset, entry| {
            let place = (!is_stale(entry.answer)?).then(|| Place::new(log, offset, entry.size()));
            found.push((self.hash(entry.question), place));
            if found.len() == 4096 {
                found.drain(..).for_each(|(hash, place)| self.set(hash, place));
            }
            Ok(())
        })?;
        found.into_iter().for_each(|(hash, place)| self.set(hash, place));
        Ok(scanned)
    }

    /// Writes entries at the end of a log that nobody else writes, and then takes them in.
    pub fn append(&mut self, log: usize, entries: &[Entry]) -> Result<()> {
        let (mut bytes, mut offset) = (Vec::new(), self.log(log)?.metadata()?.len());
        entries.iter().for_each(|entry| entry.encode(&mut bytes));
        self.log(log)?.write_all(&bytes)?;
        for entry in entries {
            self.set(self.hash(entry.question), Some(Place::new(log, offset, entry.size())));
            offset += entry.size() as u64;
        }
        Ok(())
    }

    /// Hands `visit` the entries of a log that no later one has replaced, each with whether it was
    /// given out.
    pub fn current<E: From<io::Error>>(
        &self,
        log: usize,
        start: u64,
        mut visit: impl FnMut(Entry, bool) -> std::result::Result<(), E>,
    ) -> std::result::Result<Scanned, E> {
        log::scan(self.log(log)?, start, |offset, entry| {
            match self.place(self.hash(entry.question)) {
                Some(at) if (at.log(), at.offset()) == (log, offset) => visit(entry, at.is_used()),
                _ => Ok(()),
            }
        })
    }

    pub fn get(&mut self, question: &[u8]) -> Result<Option<Vec<u8>>> {
        let (hash, mut answer) = (self.hash(question), Vec::new());
        let Some(place) = self.claim(hash) else { return Ok(None) };
        let span = read(&self.logs, &[(place, 0)], |_| question, &mut answer)?[0];
        self.note_read(hash, place, question, span);
        Ok(span.map(|_| answer))
    }

    /// Hands `ask` each question of the block that has no answer and was not handed out before,
    /// with its record's span and line, until there are about `most`. Gives where it stopped.
    pub fn missing(
        &mut self,
        shape: &Shape,
        block: Block,
        most: usize,
        mut ask: impl FnMut(&[u8], Span, u64),
    ) -> Result<usize> {
        let (mut end, mut asked, mut records) = (block.start, 0, Vec::new());
        let (mut counted_to, mut line) = (0, block.first_line);
        while end < block.bytes.len() && asked < most {
            end = self.parse(shape, Block { start: end, ..block }, STEP, &mut records)?;
            records
                .retain(|(record, hash)| record.question.is_some() && self.place(*hash).is_none());
            for (Record { question, start, end, .. }, hash) in records.drain(..) {
                if let (Some(question), None) = (question, self.place(hash)) {
                    line +=
                        memchr::memchr_iter(b'\n', &block.bytes[counted_to..start]).count() as u64;
                    self.set(hash, Some(Place::ASKED));
                    ask(&question, (start, end), line);
                    (counted_to, asked) = (start, asked + 1);
                }
            }
        }
        Ok(end)
    }

    /// Adds up to `most` records with the hashes of their questions. Gives where they end.
    fn parse<'a>(
        &self,
        shape: &Shape,
        block: Block<'a>,
        most: usize,
        records: &mut Vec<Hashed<'a>>,
    ) -> Result<usize> {
        let (mut end, full) = (block.start, records.len() + most);
        while end < block.bytes.len() && records.len() < full {
            let record = shape.record(block, end)?;
            let hash = record.question.as_deref().map_or(0, |question| self.hash(question));
            end = record.end;
            records.push((record, hash));
        }
        Ok(end)
    }

    /// Forgets which questions were handed out.
    pub fn forget_asked(&mut self) {
        self.places.retain(|(_, place)| *place != Place::ASKED);
    }

    /// The output for a batch of the block's records. It stops before one that has no answer.
    pub fn render(&mut self, shape: &Shape, block: Block, threads: usize) -> Result<Rendered> {
        let mut records = Vec::new();
        let (mut wanted, waits) = self.locate(shape, block, &mut records)?;
        wanted.sort_unstable();
        let question = |index: usize| records[index].0.question.as_deref().unwrap_or_default();
        let share = wanted.len().div_ceil(threads.max(1)).max(WORTH_A_THREAD);
        let read_share = |wanted| {
            let mut answers = Vec::new();
            read(&self.logs, wanted, question, &mut answers).map(|spans| (answers, spans))
        };
        let shares = std::thread::scope(|scope| {
            let (first, rest) = wanted.split_at(share.min(wanted.len()));
            let others: Vec<_> =
                rest.chunks(share).map(|some| scope.spawn(move || read_share(some))).collect();
            let joined = others.into_iter().map(|other| other.join().expect("a reader panicked"));
            [read_share(first)].into_iter().chain(joined).collect::<io::Result<Vec<_>>>()
        })?;

        let mut answers = vec![None; records.len()];
        let spans = shares.iter().flat_map(|(bytes, spans)| spans.iter().map(move |s| (bytes, s)));
        for (&(place, index), (bytes, &span)) in wanted.iter().zip(spans) {
            answers[index] = span.map(|(start, end)| &bytes[start..end]);
            if span.is_none() || !place.is_used() {
                self.note_read(records[index].1, place, question(index), span);
            }
        }
        let (output, lacking) = (Vec::new(), Vec::new());
        let mut done = Rendered { output, end: block.start, records: 0, lacking, waits };
        for ((record, _), answer) in records.iter().zip(answers) {
            if record.question.is_some() && answer.is_none() {
                return Ok(Rendered { waits: true, ..done });
            }
            shape.write(block, record, answer, &mut done.output)?;
            done.lacking.extend(record.lacks_field.then_some(record.start));
            (done.end, done.records) = (record.end, done.records + 1);
        }
        Ok(done)
    }

    /// Fills `records` with a batch. Gives the places of their answers, and whether the batch ends
    /// before a record that has none.
    fn locate<'a>(
        &mut self,
        shape: &Shape,
        mut block: Block<'a>,
        records: &mut Vec<Hashed<'a>>,
    ) -> Result<(Vec<(Place, usize)>, bool)> {
        let (mut wanted, mut room) = (Vec::new(), 0);
        while block.start < block.bytes.len() && records.len() < MOST_RECORDS {
            // The steps start small, so that little is parsed beyond a miss.
            let first = records.len();
            block.start = self.parse(shape, block, first.clamp(1, STEP), records)?;
            for index in first..records.len() {
                if records[index].0.question.is_some() {
                    let is_full = room >= MOST_BYTES;
                    let Some(place) = (!is_full).then(|| self.claim(records[index].1)).flatten()
                    else {
                        records.truncate(index);
                        return Ok((wanted, !is_full));
                    };
                    wanted.push((place, index));
                    room += place.room();
                }
            }
        }
        Ok((wanted, false))
    }

    /// The place of an answer, as it was before this marked it as given out.
    fn claim(&mut self, hash: u64) -> Option<Place> {
        let (_, place) = self.places.find_mut(hash, |(known, _)| *known == hash)?;
        Some(std::mem::replace(place, Place(place.0 | 1))).filter(|&was| was != Place::ASKED)
    }

    /// An entry that could not be read is dropped, so that its question is asked again.
    fn note_read(&mut self, hash: u64, place: Place, question: &[u8], answer: Option<Span>) {
        let Some((start, end)) = answer else { return self.set(hash, None) };
        if !place.is_used() {
            self.used += 1;
            self.used_bytes += (Entry { question, answer: &[] }.size() + end - start) as u64;
        }
    }

    fn hash(&self, question: &[u8]) -> u64 {
        self.hasher.hash_one(question)
    }

    fn place(&self, hash: u64) -> Option<Place> {
        self.places.find(hash, |(known, _)| *known == hash).map(|&(_, place)| place)
    }

    fn set(&mut self, hash: u64, place: Option<Place>) {
        let entry = self.places.entry(hash, |(known, _)| *known == hash, |(known, _)| *known);
        match (place, entry) {
            (Some(place), Occupied(mut entry)) => {
                let (_, known) = entry.get_mut();
                *known = Place(place.0 | u64::from(*known != Place::ASKED && known.is_used()));
            }
            (Some(place), Vacant(entry)) => drop(entry.insert((hash, place))),
            (None, Occupied(entry)) => drop(entry.remove()),
            (None, Vacant(_)) => {}
        }
    }
}

type Span = (usize, usize);
type Hashed<'a> = (Record<'a>, u64);

/// Adds to `answers` those at the sorted places, and gives the span of each that is intact and
/// belongs to its record's question.
fn read<'a>(
    logs: &[Option<File>],
    mut wanted: &[(Place, usize)],
    question: impl Fn(usize) -> &'a [u8],
    answers: &mut Vec<u8>,
) -> io::Result<Vec<Option<Span>>> {
    let (mut spans, mut buffer) = (Vec::with_capacity(wanted.len()), Vec::new());
    while let Some(&(first, _)) = wanted.first() {
        let (start, mut end) = (first.offset(), first.offset() + first.room());
        let near = wanted.iter().take_while(|(place, _)| {
            let is_near = place.log() == first.log()
                && place.offset() <= (end + LARGEST_GAP).min(start + LARGEST_READ);
            end = if is_near { end.max(place.offset() + place.room()) } else { end };
            is_near
        });
        let (together, rest) = wanted.split_at(near.count());
        buffer.resize(buffer.len().max((end - start) as usize), 0);
        let room = &mut buffer[..(end - start) as usize];
        let size =
            logs[first.log()].as_ref().map_or(Ok(0), |log| log::read_at(log, room, start))?;
        for &(place, index) in together {
            let entry = buffer[..size].get((place.offset() - start) as usize..);
            let entry = entry.and_then(Entry::decode).filter(|e| e.question == question(index));
            spans.push(entry.map(|entry| {
                answers.extend_from_slice(entry.answer);
                (answers.len() - entry.answer.len(), answers.len())
            }));
        }
        wanted = rest;
    }
    Ok(spans)
}
