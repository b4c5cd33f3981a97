//! What happens between two spans of a thread: its call is made, and the next span is run or
//! deferred.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use crate::guest::calls::{Call, Kind};
use crate::guest::frame::{self, Frame};
use crate::heap::Heap;
use crate::runtime::Pending;
use crate::turns::Visit;
use crate::{layout, mix, sys, watchdog};

/// A thread that never waits gives up its turn after so many spans.
const MOST_CUTS: u64 = 1 << 14;

/// Among more, one share of the work is too little to try a span for.
const FEW_THREADS: usize = 16;
/// In bytes.
const SMALL_FRAME: usize = 96;

/// What follows a call.
enum Next {
    /// The thread goes on at once: into the real function, or with the rest of a span.
    Now,
    /// A span begins after this call. It is long or short by its site, whose first is as guessed.
    Span(Call, Option<bool>),
    /// The rest of a long span.
    Slice,
}

/// Runs on the thread's stack in the runtime. Gives the frame that the thread goes on from.
pub extern "C" fn arrive(mut address: usize) -> usize {
    let mut visit = Visit::begin(frame::own_slot().expect("it has found its stack"));
    loop {
        // SAFETY: the thread has just pushed it, here or in a worker.
        let frame = unsafe { Frame::at(address) };
        let is_long = match visit.perform(frame) {
            Next::Now => false,
            Next::Span(call, guess) => visit.begin_span(frame, call, guess),
            Next::Slice => visit.begin_slice(),
        };
        if !is_long || !visit.defer() {
            return address;
        }
        address = visit.own().frame;
    }
}

/// A call from a signal handler that has interrupted the runtime, or from an unknown thread.
pub extern "C" fn stray(frame: &mut Frame) {
    match frame::own_slot() {
        None => Visit::begin(0).perform_unfollowed(frame),
        // This thread may hold the lock.
        Some(_) if frame.call().kind() == Kind::Pause => frame.give(frame.result),
        Some(_) => {
            watchdog::HAS_STRAYED.fetch_or(synchronises(frame.call()), Relaxed);
            frame.go_to_real();
        }
    }
}

fn synchronises(call: Call) -> bool {
    use Kind::*;
    !matches!(
        call.kind(),
        Plain | LockStream { .. } | Open { .. } | Stat { .. } | Clock { .. } | Away | Yield | Pause
    )
}

impl Visit {
    fn perform(&mut self, frame: &mut Frame) -> Next {
        let (call, args, me) = (frame.call(), frame.args, self.me);
        let is_nested = self.threads[me].as_ref().is_none_or(|it| it.pending.is_some());
        match call.kind() {
            Kind::Start => return self.start(frame),
            Kind::Returned => return self.take_return(frame),
            Kind::Finish => {
                self.finish();
                frame.give(0);
                return Next::Now;
            }
            _ if is_nested || self.is_native => {
                self.perform_unfollowed(frame);
                return Next::Now;
            }
            _ => self.end_span(frame),
        }
        let result = match call.kind() {
            Kind::Trapped | Kind::Sliced => {
                frame.give(0);
                return if call == Call::sliced { Next::Slice } else { Next::Now };
            }
            Kind::Pause => Some(frame.result as c_int),
            Kind::Create => self.create(args),
            Kind::Join { deadline } => self.join(args, deadline),
            Kind::Acquire { attempt, deadline } => self.acquire(args, attempt, deadline),
            Kind::Release { wakes_all } => Some(self.give_back(call, args[0], wakes_all)),
            Kind::Wait { deadline } => Some(self.wait(args, deadline)),
            Kind::Signal { wakes_all } => self.signal(args[0], wakes_all),
            Kind::Barrier => self.meet(args[0]),
            Kind::Yield => {
                self.yield_turn();
                Some(0)
            }
            Kind::Foreign => {
                self.release(&format!("it called {}", call.name()));
                None
            }
            _ => None,
        };
        let Some(result) = result else {
            self.call_real(frame);
            return Next::Now;
        };
        frame.give(result as usize);
        // A span under a mutex is seldom long, and trying it has a cost.
        let is_locked = matches!(
            call.kind(),
            Kind::Wait { .. } | Kind::Acquire { attempt: Call::pthread_mutex_trylock, .. }
        );
        Next::Span(call, is_locked.then_some(false))
    }

    /// The threads are released already, or must be if this call synchronises.
    fn perform_unfollowed(&mut self, frame: &mut Frame) {
        let call = frame.call();
        if synchronises(call) && !self.is_native {
            self.release(&format!("it called {} from where refold cannot follow", call.name()));
        }
        match call.kind() {
            Kind::Pause | Kind::Trapped | Kind::Sliced => frame.give(frame.result),
            Kind::Signal { wakes_all } if self.signal(frame.args[0], wakes_all).is_some() => {
                frame.give(0);
            }
            _ => frame.go_to_real(),
        }
    }

    fn start(&mut self, frame: &mut Frame) -> Next {
        self.await_turn();
        frame.give(self.own().routine);
        frame.args[0] = self.own().argument;
        self.find_stack();
        self.enrol();
        Next::Span(Call::start, Some(true))
    }

    fn call_real(&mut self, frame: &mut Frame) {
        let (call, args) = (frame.call(), frame.args);
        if self.is_native {
            return frame.go_to_real();
        }
        let mut is_new = false;
        if let Kind::Open { path, .. } = call.kind() {
            let folder = if path == 0 { libc::AT_FDCWD as usize } else { args[0] };
            let access = sys::syscall!(SYS_faccessat, folder, args[path], libc::F_OK);
            is_new = access == Err(sys::Errno(libc::ENOENT));
        }
        let returns_to = frame.go_through_real();
        self.own().pending = Some(Pending { call, args, returns_to, is_new });
        if call.kind() == Kind::Away {
            self.go_away();
        }
    }

    fn take_return(&mut self, frame: &mut Frame) -> Next {
        let pending = self.own().pending.take().expect("a real function has returned");
        let Pending { call, args, returns_to, is_new } = pending;
        let result = frame.result;
        frame.returns_to = returns_to;
        frame.give(result);
        if call.kind() == Kind::Away {
            self.absent -= 1;
            self.queue();
            self.await_turn();
        }
        if let Kind::LockStream { takes } = call.kind() {
            let held = &mut self.own().locked_streams;
            *held = held.saturating_add_signed(if takes { 1 } else { -1 });
        }
        let runtime = &mut **self;
        // SAFETY: the call has succeeded, so it has filled in its buffer or opened its stream.
        unsafe {
            match (call.kind(), result as c_int) {
                (Kind::InitBarrier, 0) => {
                    runtime.barriers.insert(args[0], args[2] as u32 as _);
                }
                (Kind::Stat { buffer }, 0) => {
                    runtime.times.note_status(&*(args[buffer] as *const _))
                }
                (Kind::Clock { buffer }, 0..) if args[buffer] != 0 => {
                    runtime.times.note_time(*(args[buffer] as *const _));
                }
                (Kind::Open { gives_stream, .. }, fd) if result != 0 || !gives_stream => {
                    let fd = if gives_stream { libc::fileno(result as _) } else { fd };
                    // A stream's first read leaves this on the stack.
                    sys::status(fd, c"").iter().for_each(|it| runtime.times.note_status(it));
                    let _ = runtime.inputs.note_open(fd, is_new, &mut runtime.journal);
                }
                _ => {}
            }
        }
        Next::Span(call, None)
    }

    fn end_span(&mut self, frame: &Frame) {
        self.cuts += 1;
        self.own().frame = frame.address();
        if let Some(began) = self.own().began.take() {
            let (site, runtime) = (self.own().site, &mut **self);
            runtime.sites.ran_short(site, sys::cycles().wrapping_sub(began), &mut runtime.journal);
        }
    }

    /// Says whether it is long.
    fn begin_span(&mut self, frame: &Frame, call: Call, guess: Option<bool>) -> bool {
        (self.own().frame, self.own().polled) = (frame.address(), None);
        if self.own().locked_streams > 0 {
            return false;
        }
        if !self.is_native && self.cuts - self.cuts_at_last_yield > MOST_CUTS {
            self.yield_turn();
        }
        if self.is_native || self.alive < 2 {
            return false;
        }
        if synchronises(call) && call != Call::sem_post {
            self.exchange_blocks();
        }
        let stack_end = self.own().stack.end;
        let (depth, caller) =
            (stack_end.wrapping_sub(frame.address()), self.caller(frame, stack_end));
        // A thread may take a share of the work itself, once it has started the last of the others.
        let started =
            if call == Call::pthread_create { self.alive.min(FEW_THREADS + 1) } else { 0 };
        let thread = self.own();
        let place = mix(&[thread.routine, call as usize, frame.returns_to, caller, depth, started]);
        let site = mix(&[place as usize, std::mem::replace(&mut thread.place, place) as usize]);
        thread.site = site;
        let (me, runtime) = (self.me, &mut **self);
        let is_long = runtime.sites.begin(site, guess, &mut runtime.journal).unwrap_or_else(|| {
            let is_worth_it = runtime.sites.was_slow(site) || runtime.ledger.affords_a_trial();
            let is_long = is_worth_it && runtime.try_span(me);
            runtime.sites.settle(site, is_long, &mut runtime.journal);
            is_long
        });
        self.own().began = (!is_long).then(sys::cycles);
        is_long && !self.is_native
    }

    /// Many programs make all such calls from a few small functions. Gives their caller.
    fn caller(&self, frame: &Frame, stack_end: usize) -> usize {
        let above = frame.address() + size_of::<Frame>();
        // SAFETY: it is the live part of this thread's stack.
        let bytes = unsafe { sys::memory(above..stack_end.clamp(above, above + SMALL_FRAME)) };
        let mut words = bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned);
        words.find(|&word| self.code.leads_to(word, frame.returns_to)).unwrap_or(0)
    }

    fn begin_slice(&mut self) -> bool {
        self.own().site = mix(&[self.own().place as usize]);
        self.alive > 1
    }

    /// Blocks go back to their own heaps at calls that no signal handler may make, and so never
    /// from inside `malloc`.
    fn exchange_blocks(&mut self) {
        let me = self.me;
        // SAFETY: it is this thread's heap, and the blocks are ones that were freed.
        unsafe {
            let heap = Heap::at(layout::heap_of(me));
            while let Some(block) = heap.take_foreign() {
                self.freed.entry(layout::slot_of_block(block)).or_default().push(block);
            }
            self.freed.remove(&me).into_iter().flatten().for_each(|block| heap.free(block));
        }
    }
}
