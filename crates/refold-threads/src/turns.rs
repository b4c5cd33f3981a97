//! One thread runs at a time, and goes on until it must wait or a long span begins. When none is
//! ready, the long spans have their round.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::layout::THREADS;
use crate::runtime::{Outcome, RUNTIME, Runtime, Thread};
use crate::sys::{self, Guard, syscall};

static BELLS: [AtomicU32; THREADS] = [const { AtomicU32::new(0) }; THREADS];

/// How many threads want the lock.
static KNOCKING: AtomicU32 = AtomicU32::new(0);

fn lock() -> Guard<'static, Option<Runtime>> {
    KNOCKING.fetch_add(1, SeqCst);
    let guard = RUNTIME.lock();
    KNOCKING.fetch_sub(1, SeqCst);
    guard
}

pub fn wake(slot: usize) {
    BELLS[slot].store(1, SeqCst);
    sys::wake(&BELLS[slot]);
}

/// The runtime, locked by the thread in slot `me`.
pub struct Visit {
    guard: Option<Guard<'static, Option<Runtime>>>,
    pub me: usize,
}

impl Visit {
    pub fn begin(me: usize) -> Self {
        Self { guard: Some(lock()), me }
    }

    fn unlock(&mut self) {
        let waking = self.waking.take();
        self.guard = None;
        waking.into_iter().for_each(wake);
    }

    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.unlock();
        let value = work();
        self.guard = Some(lock());
        value
    }

    pub fn own(&mut self) -> &mut Thread {
        let me = self.me;
        self.thread(me)
    }

    pub fn await_turn(&mut self) {
        self.await_turn_until(None);
    }

    fn await_turn_until(&mut self, mut deadline: Option<libc::timespec>) {
        let me = self.me;
        while if self.is_native { self.own().needs_signal() } else { self.turn != Some(me) } {
            BELLS[me].store(0, SeqCst);
            if self.unlocked(|| sys::wait(&BELLS[me], 0, deadline.as_ref())) {
                continue;
            }
            deadline = None;
            if let Some((object, _)) = self.own().awaits.take() {
                if let Some(slots) = self.waiting.get_mut(&object) {
                    slots.retain(|&slot| slot != me);
                }
                self.waiting.retain(|_, slots| !slots.is_empty());
                self.own().outcome = Outcome::TimedOut;
                self.queue();
            }
        }
    }

    /// For a thread that comes back at a time of its own.
    pub fn queue(&mut self) {
        let me = self.me;
        match self.turn {
            None => self.turn = Some(me),
            Some(_) => self.ready.push_back(me),
        }
    }

    /// Gives up the turn. With `is_due`, long spans go first.
    pub fn pass_on(&mut self, is_due: bool) {
        if !self.is_native && !self.deferred.is_empty() && (is_due || self.ready.is_empty()) {
            self.cuts_at_last_yield = self.cuts;
            self.round();
        }
        self.turn = self.ready.pop_front();
        self.waking = self.turn.filter(|&next| next != self.me);
        if self.turn.is_none() && self.absent == 0 && self.alive > 0 {
            self.release("all its threads waited for each other");
        }
    }

    /// For a thread that is about to wait outside. It leaves the round to another, since a signal
    /// that came meanwhile would not end its wait.
    pub fn go_away(&mut self) {
        self.absent += 1;
        self.turn = self.ready.pop_front().or(self.deferred.first().copied());
        self.waking = self.turn;
    }

    pub fn yield_turn(&mut self) {
        let me = self.me;
        self.cuts_at_last_yield = self.cuts;
        self.ready.push_back(me);
        self.pass_on(true);
        self.await_turn();
    }

    /// Waits for the round. Says whether the span is done, and the thread at its next frame.
    pub fn defer(&mut self) -> bool {
        // Round may follow round under the lock, which would keep out a thread that has slept.
        while self.absent > 0 && KNOCKING.load(SeqCst) > 0 {
            self.unlocked(|| sys::sleep(10_000));
        }
        let me = self.me;
        self.own().outcome = Outcome::Released;
        self.deferred.push(me);
        while !self.is_native && self.deferred.contains(&me) {
            self.pass_on(false);
            self.await_turn();
        }
        self.own().outcome == Outcome::Woken
    }

    pub fn block(&mut self, on: (usize, bool), deadline: Option<libc::timespec>) -> Outcome {
        let me = self.me;
        (self.own().awaits, self.own().outcome) = (Some(on), Outcome::Released);
        self.waiting.entry(on.0).or_default().push_back(me);
        self.absent += usize::from(deadline.is_some());
        self.pass_on(false);
        self.await_turn_until(deadline);
        self.absent -= usize::from(deadline.is_some());
        self.own().awaits = None;
        self.own().outcome
    }
}

impl Runtime {
    /// Says whether any thread waited for it.
    pub fn wake_waiters(&mut self, object: usize, all: bool) -> bool {
        let Some(mut slots) = self.waiting.remove(&object) else { return false };
        for slot in slots.drain(..if all { slots.len() } else { 1 }) {
            (self.thread(slot).awaits, self.thread(slot).outcome) = (None, Outcome::Woken);
            if self.is_native { wake(slot) } else { self.ready.push_back(slot) }
        }
        if !slots.is_empty() {
            self.waiting.insert(object, slots);
        }
        true
    }

    /// Waits until the threads that have ended touch no more memory.
    pub fn bury(&mut self) {
        let process = syscall!(SYS_getpid).unwrap_or_default();
        let deadline = sys::nanoseconds(libc::CLOCK_MONOTONIC) + 2_000_000_000;
        for thread in std::mem::take(&mut self.dying) {
            while syscall!(SYS_tgkill, process, thread, 0).is_ok() {
                if sys::nanoseconds(libc::CLOCK_MONOTONIC) > deadline {
                    return self.release("a thread went on after its end");
                }
                sys::sleep(20_000);
            }
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.unlock();
    }
}

impl Deref for Visit {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.guard.as_deref().and_then(Option::as_ref).expect("it has started, and is locked")
    }
}

impl DerefMut for Visit {
    fn deref_mut(&mut self) -> &mut Runtime {
        self.guard.as_deref_mut().and_then(Option::as_mut).expect("it has started, and is locked")
    }
}
