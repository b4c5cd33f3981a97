//! Whether following the program pays. All sums are of processor time, which a busy machine does
//! not inflate, in nanoseconds.

use crate::journal::Journal;
use crate::sys;

/// What any run may lose before its threads are released.
const ALLOWANCE: u64 = 500_000_000;

#[derive(Default)]
pub struct Ledger {
    /// What a native run would not have spent, or not while other threads had to wait.
    cost: u64,
    /// The part of that which went on spans that were recorded in vain last time.
    wasted: u64,
    /// The work of all long spans, and of the reused ones.
    work: u64,
    saved: u64,
    pub last_runs_work: u64,
    /// How many more bytes of records the cache would keep.
    pub room: u64,
    /// The part of `cost` that went on trying spans.
    trials: u64,
    clock: u64,
}

impl Ledger {
    /// The process's time since the last call.
    fn lap(&mut self) -> u64 {
        let now = sys::nanoseconds(libc::CLOCK_PROCESS_CPUTIME_ID);
        now - std::mem::replace(&mut self.clock, now)
    }

    /// Since the last call the program itself has run, one thread at a time. Gives for how long.
    pub fn count_turns(&mut self, others_waited: bool) -> u64 {
        let lap = self.lap();
        self.cost += lap / 2 * u64::from(others_waited);
        lap
    }

    /// Since the last call the runtime has run, and its workers have lost `overhead`.
    pub fn count_round(&mut self, overhead: u64, missed: usize, spans: usize) {
        let cost = self.lap() + overhead;
        self.cost += cost;
        self.wasted += cost * missed as u64 / spans as u64;
    }

    pub fn count_trial(&mut self, spent: u64) {
        let cost = self.lap() + spent;
        self.cost += cost;
        self.trials += cost;
    }

    /// A program may have hundreds of sites, and nearly all are short.
    pub fn affords_a_trial(&self) -> bool {
        self.trials < ALLOWANCE / 10 + self.work / 100
    }

    pub fn count_span(&mut self, work: u64, size: u64, is_reused: bool) {
        self.work += work;
        self.saved += work * u64::from(is_reused);
        self.room = self.room.saturating_sub(size);
    }

    /// How much more may be lost, beyond the work that is recorded meanwhile.
    pub fn credit(&self) -> u64 {
        (ALLOWANCE + self.work).saturating_sub(self.cost)
    }

    /// Why the threads should be released, if they should.
    pub fn objection(&self) -> Option<&'static str> {
        if self.credit() == 0 {
            Some("recording cost more than it could ever save")
        } else if self.wasted > self.saved + (self.last_runs_work / 20).max(ALLOWANCE / 2) {
            Some("too little of the last run could be reused")
        } else {
            (self.room == 0).then_some("its record does not fit in REFOLD_CACHE_SIZE")
        }
    }

    pub fn note(&self, journal: &mut Journal) {
        journal.note_numbers("cost", [self.cost]);
    }
}
