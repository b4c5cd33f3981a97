//! All the runtime's state, behind one lock.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use crate::code::Code;
use crate::fleeting::Fleeting;
use crate::guest::calls::{self, Call, Kind};
use crate::guest::malloc;
use crate::inputs::Inputs;
use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::record::Record;
use crate::sites::Sites;
use crate::span::Read;
use crate::sys::{self, Lock};
use crate::times::Times;
use crate::{Map, Range, turns};

pub static RUNTIME: Lock<Option<Runtime>> = Lock::new(None);

/// Why a waiting thread goes on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Outcome {
    /// What it waited for has happened.
    Woken,
    TimedOut,
    #[default]
    Released,
}

/// A call whose real function is running.
pub struct Pending {
    pub call: Call,
    pub args: [usize; 6],
    pub returns_to: usize,
    /// Of a file that is being opened.
    pub is_new: bool,
}

#[derive(Default)]
pub struct Thread {
    pub pointer: usize,
    pub routine: usize,
    pub argument: usize,
    pub stack: Range,
    /// Where it last stopped.
    pub frame: usize,
    pub pending: Option<Pending>,
    /// While it holds any, it keeps its turn.
    pub locked_streams: usize,
    pub outcome: Outcome,
    /// The object that it waits for, and whether that is a condition variable.
    pub awaits: Option<(usize, bool)>,
    /// Of its span, and of the call that began it.
    pub site: u64,
    pub place: u64,
    /// When its span began, if that was taken to be short.
    pub began: Option<u64>,
    /// If its span is the rest of one that was sliced.
    pub polled: Option<Vec<Read>>,
    /// The mapped input that its last long span read.
    pub habits: Vec<Range>,
}

pub struct Runtime {
    pub code: Code,
    pub journal: Journal,
    pub inputs: Inputs,
    pub fleeting: Fleeting,
    pub times: Times,
    pub record: Record,
    pub sites: Sites,
    pub ledger: Ledger,
    pub workers: usize,
    /// The key whose destructor tells that a thread ends.
    pub ending: libc::pthread_key_t,
    /// By slot. A new thread takes the lowest free one, and with it a heap.
    pub threads: Vec<Option<Thread>>,
    pub alive: usize,
    /// By slot, the blocks that other threads have freed.
    pub freed: Map<usize, Vec<usize>>,
    /// By slot and site.
    pub long_spans: Map<(usize, u64), usize>,
    pub turn: Option<usize>,
    pub ready: VecDeque<usize>,
    /// Those at the start of a long span.
    pub deferred: Vec<usize>,
    /// By the address of what they wait for.
    pub waiting: Map<usize, VecDeque<usize>>,
    pub barriers: Map<usize, usize>,
    /// How many threads will come back by themselves: from a sleep, or at a deadline.
    pub absent: usize,
    /// The kernel's numbers of the threads that have ended, but may not be gone.
    pub dying: Vec<usize>,
    /// The thread to wake once the lock is free.
    pub waking: Option<usize>,
    pub cuts: u64,
    pub cuts_at_last_yield: u64,
    pub has_watchdog: bool,
    pub is_native: bool,
}

impl Runtime {
    pub fn new(code: Code, journal: Journal, ending: libc::pthread_key_t) -> Self {
        Self {
            code,
            journal,
            inputs: Inputs::default(),
            fleeting: Fleeting::default(),
            times: Times::default(),
            record: Record::default(),
            sites: Sites::default(),
            ledger: Ledger::default(),
            workers: 1,
            ending,
            threads: vec![Some(Thread::default())],
            alive: 1,
            freed: Map::default(),
            long_spans: Map::default(),
            turn: Some(0),
            ready: VecDeque::new(),
            deferred: Vec::new(),
            waiting: Map::default(),
            barriers: Map::default(),
            absent: 0,
            dying: Vec::new(),
            waking: None,
            cuts: 0,
            cuts_at_last_yield: 0,
            has_watchdog: false,
            is_native: false,
        }
    }

    pub fn thread(&mut self, slot: usize) -> &mut Thread {
        self.threads[slot].as_mut().expect("only live threads are queued")
    }

    /// Has only those calls come to the runtime that it now needs to see.
    pub fn route(&self) {
        use Kind::*;
        // Real condition variables know nothing of the threads that began to wait here.
        let has_waiters = self.is_native && !self.waiting.is_empty();
        calls::route(|kind| match kind {
            _ if self.is_native => has_waiters && matches!(kind, Signal { .. }),
            Create | InitBarrier | Open { .. } | Stat { .. } | Clock { .. } => true,
            LockStream { .. } | Foreign => true,
            _ => self.alive > 1,
        });
    }

    /// From here on the program runs natively.
    pub fn release(&mut self, reason: &str) {
        if std::mem::replace(&mut self.is_native, true) {
            return;
        }
        self.ledger.note(&mut self.journal);
        let _ = self.journal.say("released", reason);
        malloc::IS_ON.store(false, Relaxed);
        // Waking those on a condition variable is allowed, but not every program is ready for it.
        let threads = &self.threads;
        self.waiting
            .retain(|_, slots| threads[slots[0]].as_ref().is_some_and(Thread::needs_signal));
        self.route();
        (0..self.threads.len()).for_each(turns::wake);
    }

    /// The program has broken the promise that the user made for it.
    pub fn fail(&mut self, fault: &str) -> ! {
        if self.journal.say("failed", fault).is_err() {
            let line = format!("refold: {fault}\n");
            let _ = sys::syscall!(SYS_write, 2, line.as_ptr(), line.len());
        }
        sys::exit(1)
    }
}

impl Thread {
    pub fn needs_signal(&self) -> bool {
        matches!(self.awaits, Some((_, true)))
    }
}
