//! One round: every deferred span is reused or run against the same memory, and then their writes
//! are applied in order. No span of a round happens before another.

use crate::compare::Comparison;
use crate::guest::calls::Call;
use crate::guest::frame::Frame;
use crate::layout::{PAGE, page_of};
use crate::maps::Maps;
use crate::runtime::{Outcome, Runtime};
use crate::sites::Last;
use crate::span::{LINE, Line, Read, Span};
use crate::worker::{self, Scene, Task};
use crate::{Map, Range, Set, journal, mix, sys};

/// A step notes one access to the byte, and takes some 15 µs. A span gets one for this much work.
const WORK_FOR_A_STEP: u64 = 200_000;
const STEPS: std::ops::RangeInclusive<u64> = 64..=192;
/// Hashing this many pieces takes about as long as starting workers does.
const WORTH_WORKERS: usize = 64;

/// The bytes that the spans of a round have written so far.
#[derive(Default)]
struct Written(Map<usize, Box<[u64; PAGE / LINE]>>);

impl Written {
    /// Gives a byte that another span has written too.
    fn add(&mut self, lines: &[Line]) -> Option<usize> {
        for lines in lines.chunk_by(|one, next| page_of(one.address) == page_of(next.address)) {
            let new = || Box::new([0; PAGE / LINE]);
            let masks = self.0.entry(page_of(lines[0].address)).or_insert_with(new);
            for line in lines {
                let mask = &mut masks[line.address % PAGE / LINE];
                if *mask & line.mask != 0 {
                    return Some(line.address + (*mask & line.mask).trailing_zeros() as usize);
                }
                *mask |= line.mask;
            }
        }
        None
    }
}

impl Runtime {
    pub fn round(&mut self) {
        let slots = std::mem::take(&mut self.deferred);
        self.ledger.count_turns(true);
        let outcome = self.play(&slots);
        self.record.close();
        self.ready.extend(slots);
        self.ledger.note(&mut self.journal);
        match outcome.and(self.journal.flush()) {
            Err(errno) => self.release(&format!("it could not be recorded: {errno}")),
            Ok(()) => self.ledger.objection().into_iter().for_each(|reason| self.release(reason)),
        }
    }

    /// Whether the span at which this thread stands is long. Nothing of the trial stays.
    pub fn try_span(&mut self, slot: usize) -> bool {
        self.ledger.count_turns(false);
        // On a busy machine steps cost so much that a short span would pass for a long one.
        let task = Task { steps: 0, ..self.task(slot, 0) };
        let outcome = self.freeze().and_then(|maps| {
            self.code.prepare_for_workers()?;
            worker::is_long(&self.scene(&maps), &task)
        });
        let (is_long, cost) = outcome.unwrap_or_else(|errno| {
            self.release(&format!("it could not be recorded: {errno}"));
            (false, 0)
        });
        self.ledger.count_trial(cost);
        is_long
    }

    fn freeze(&mut self) -> sys::Result<Maps> {
        self.bury();
        let maps = Maps::read(&self.code.untracked)?;
        if maps.has_aliases() {
            self.release("it maps the same memory twice");
        }
        self.inputs.begin_round(&maps, &mut self.journal);
        Ok(maps)
    }

    fn scene<'a>(&'a self, maps: &'a Maps) -> Scene<'a> {
        let stopped = self.threads.iter().flatten().filter(|it| it.stack.contains(&it.frame));
        let mut unused: Vec<Range> =
            stopped.map(|it| it.stack.start..it.frame + size_of::<Frame>()).collect();
        unused.sort_by_key(|range| range.start);
        let stacks = self.threads.iter().flatten().map(|thread| thread.stack.clone()).collect();
        Scene {
            maps,
            code: &self.code,
            inputs: &self.inputs,
            fleeting: &self.fleeting,
            times: &self.times,
            stacks,
            unused,
        }
    }

    fn task(&self, slot: usize, key: u64) -> Task {
        let thread = self.threads[slot].as_ref().expect("it stands at a span");
        let last = self.sites.last(thread.site);
        let steps = last.map_or(u64::MAX, |last| last.work / WORK_FOR_A_STEP);
        Task {
            key,
            frame: thread.frame,
            pointer: thread.pointer,
            slot,
            stack: thread.stack.clone(),
            steps: steps.clamp(*STEPS.start(), *STEPS.end()) as usize,
            may_spin: thread.polled.is_some(),
            site: thread.site,
            hot: last.map(|last| last.hot.clone()).unwrap_or_default(),
            habits: thread.habits.clone(),
            recorded: None,
            doubts: Vec::new(),
        }
    }

    fn key(&mut self, slot: usize) -> u64 {
        let thread = self.thread(slot);
        let (site, frame, pointer) = (thread.site, thread.frame, thread.pointer);
        let count = self.long_spans.entry((slot, site)).or_default();
        *count += 1;
        mix(&[slot, site as usize, *count, frame, pointer])
    }

    fn play(&mut self, slots: &[usize]) -> sys::Result<()> {
        let maps = self.freeze()?;
        let (reused, tasks, mut missed) = self.compare(slots, &maps)?;
        if self.is_native {
            return Ok(());
        }
        let (done, overhead) = self.run(&maps, &tasks)?;
        let mut done = done.into_iter().zip(&tasks);
        let (mut written, mut is_whole) = (Written::default(), true);
        for (&slot, reused) in slots.iter().zip(reused) {
            let (span, is_reused) = reused.map(|span| (span, true)).unwrap_or_else(|| {
                let (span, task) = done.next().expect("it has a task");
                missed += usize::from(task.recorded.is_some_and(|recorded| recorded != span));
                (span, task.recorded == Some(span))
            });
            is_whole &= span.end != 0;
            if span.end != 0 {
                self.commit(slot, span, is_reused, &maps, &mut written)?;
            }
        }
        self.ledger.count_round(overhead, missed, slots.len());
        if !is_whole {
            self.release("its threads touch too much memory for recording to pay");
        }
        Ok(())
    }

    /// Gives for each slot the span to reuse, a task for each of the others, and how many of those
    /// are known to differ from their records.
    fn compare(
        &mut self,
        slots: &[usize],
        maps: &Maps,
    ) -> sys::Result<(Vec<Option<Span>>, Vec<Task>, usize)> {
        let (mut comparison, mut tasks, mut missed) = (Comparison::new(maps)?, Vec::new(), 0);
        for &slot in slots {
            self.refuse_spinning(slot, maps, &mut comparison);
            let key = self.key(slot);
            let (recorded, mut task) = (self.record.take(key), self.task(slot, key));
            if let Some(span) = recorded {
                match comparison.doubts(&self.record.reads(&span)?, &self.inputs) {
                    Ok(doubts) => (task.recorded, task.doubts) = (recorded, doubts),
                    Err(read) => {
                        missed += 1;
                        self.note_miss(&read, maps);
                    }
                }
            }
            tasks.push(task);
        }
        let doubts = Set::from_iter(tasks.iter().flat_map(|task| &task.doubts).map(|it| it.start));
        for task in tasks.iter_mut().filter(|_| doubts.len() < WORTH_WORKERS) {
            if let Some(read) = task.doubts.drain(..).find(|read| !comparison.hash_holds(read)) {
                (task.recorded, missed) = (None, missed + 1);
                self.note_miss(&read, maps);
            }
        }
        let certain = |task: &Task| task.recorded.filter(|_| task.doubts.is_empty());
        let reused = tasks.iter().map(certain).collect();
        tasks.retain(|task| certain(task).is_none());
        Ok((reused, tasks, missed))
    }

    fn note_miss(&mut self, read: &Read, maps: &Maps) {
        if !read.has(Read::OF_INPUT) {
            let place = journal::hex(maps.describe(read.start).as_bytes());
            self.journal.note(format_args!("missed {place}"));
        }
    }

    fn run(&mut self, maps: &Maps, tasks: &[Task]) -> sys::Result<(Vec<Span>, u64)> {
        if tasks.is_empty() {
            return Ok((Vec::new(), 0));
        }
        self.code.prepare_for_workers()?;
        let numbers = (1..=self.workers.min(tasks.len()) as u64).map(|n| self.record.first_new + n);
        let numbers: Vec<_> = numbers.collect();
        let segments: Vec<_> =
            numbers.into_iter().map(|n| (n, self.record.new_path(n, &self.journal))).collect();
        worker::run(&self.scene(maps), tasks, &segments, self.ledger.credit())
    }

    fn commit(
        &mut self,
        slot: usize,
        span: Span,
        is_reused: bool,
        maps: &Maps,
        written: &mut Written,
    ) -> sys::Result<()> {
        let (reads, kept) = (self.record.reads(&span)?, self.record.keep(span, &self.journal)?);
        let mut shared = None;
        let applied = self.record.each_batch(&span, |lines| {
            shared = shared.or_else(|| written.add(lines));
            // SAFETY: a worker wrote them in this memory, or `Comparison` has found them writable.
            lines.iter().for_each(|line| unsafe { line.apply() });
        });
        if let Err(errno) = applied {
            self.fail(&format!("the cache could not be read in mid-run: {errno}"));
        }
        if let Some(address) = shared {
            let place = maps.describe(address);
            self.fail(&format!(
                "two threads write the same byte with no lock or other order between them: \
                 a data race at {address:#x}, in {place}"
            ));
        }
        let thread = self.thread(slot);
        (thread.frame, thread.outcome) = (span.end as usize, Outcome::Woken);
        // SAFETY: the span's writes include its last frame.
        let is_sliced = unsafe { Frame::at(thread.frame) }.call() == Call::sliced;
        let polled = reads.iter().filter(|read| read.has(Read::POLLED));
        thread.polled = is_sliced.then(|| polled.copied().collect());
        let site = thread.site;
        let hot = reads.iter().filter(|it| it.has(Read::HOT)).map(|it| it.start).collect();
        self.sites.ran_long(site, Last { work: span.work, hot }, &mut self.journal);
        self.ledger.count_span(span.work, span.size, is_reused);
        self.journal.note_numbers(if is_reused { "reused" } else { "ran" }, kept.numbers());
        let of_inputs: Vec<_> = reads.iter().filter(|it| it.has(Read::OF_INPUT)).collect();
        of_inputs.iter().for_each(|read| self.inputs.note_hash(read));
        let mut habits = Vec::new();
        for reads in of_inputs.chunk_by(|a, b| (a.end, a.input) == (b.start, b.input)) {
            let (first, last) = (reads[0], reads[reads.len() - 1]);
            let ends = [first.offset, last.bytes().end].map(|end| end as u64);
            self.journal.note_numbers("read", [first.input, ends[0], ends[1]]);
            habits.push(first.start..last.end);
        }
        if !habits.is_empty() {
            self.thread(slot).habits = habits;
        }
        Ok(())
    }

    /// In the middle of a span, no other thread may have changed what it reads.
    fn refuse_spinning(&mut self, slot: usize, maps: &Maps, comparison: &mut Comparison) {
        let polled = self.thread(slot).polled.clone().unwrap_or_default();
        if let Err(read) = comparison.doubts(&polled, &self.inputs) {
            if sys::signal_handlers().next().is_some() {
                return self.release("a thread polls memory, which a signal handler may write");
            }
            let (address, place) = (read.start, maps.describe(read.start));
            self.fail(&format!(
                "a thread spins: it waits for another by reading {address:#x}, in {place}, again \
                 and again, with no pthreads call"
            ));
        }
    }
}
