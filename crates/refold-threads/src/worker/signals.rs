//! How a worker keeps control of a span: faults, single steps, traps and a timer.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{REG_EFL, REG_ERR, REG_RIP, REG_RSP};

use super::pages::{Pages, Touch};
use crate::guest::calls::Call;
use crate::guest::frame::{CUT, refold_cut_in};
use crate::sys::{self, syscall};
use crate::{layout, sites};

const SIGNALS: [c_int; 8] = {
    use libc::*;
    [SIGSEGV, SIGTRAP, SIGSYS, SIGBUS, SIGILL, SIGFPE, SIGALRM, SIGPROF]
};
const SA_RESTORER: usize = 0x0400_0000;
const TRAP_FLAG: i64 = 0x100;
const FAULT_ON_WRITE: i64 = 2;
const FAULT_ON_FETCH: i64 = 16;

/// In microseconds. A span may be waiting for a write that a frozen memory never shows. So it is
/// sliced once it has done the same for a few ticks, and in any case after many.
const TICK: u64 = 100_000;
const TICK_OF_A_TRIAL: u64 = 300;
const MOST_IDLE_TICKS: u32 = 3;
const MOST_TICKS: u32 = 100;

/// What the kernel spends outside the handler, in nanoseconds.
const COST_OF_A_SIGNAL: u64 = 2000;
const COST_OF_A_COPIED_PAGE: u64 = 1500;

/// The address of the `Watch`, while a span runs.
static WATCH: AtomicUsize = AtomicUsize::new(0);

pub struct Watch<'a> {
    pub pages: Pages<'a>,
    /// None in a trial, which ends as soon as the span is known to be long.
    credit: Option<u64>,
    /// The work of the spans that are done.
    pub done: u64,
    span: Progress,
}

#[derive(Default)]
struct Progress {
    began: u64,
    began_in_cycles: u64,
    handling_cycles: u64,
    signals: u64,
    ticks: u32,
    idle_ticks: u32,
    /// At the last tick: the general registers, a hash of the vector ones, and the signals so far.
    last: ([i64; REG_RSP as usize], u128, u64),
    is_cut: bool,
}

fn processor_time() -> u64 {
    sys::nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

extern "C" fn handler(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    let arrived = sys::cycles();
    // SAFETY: while it is set, its owner is running the span.
    match unsafe { (WATCH.load(SeqCst) as *mut Watch).as_mut() } {
        Some(watch) => {
            watch.handle(signal, info, context);
            watch.span.signals += 1;
            watch.span.handling_cycles += sys::cycles().saturating_sub(arrived);
        }
        None if matches!(signal, libc::SIGALRM | libc::SIGPROF) => {}
        None => sys::exit(1),
    }
}

impl<'a> Watch<'a> {
    pub fn new(pages: Pages<'a>, credit: Option<u64>) -> sys::Result<Self> {
        let stack = [layout::stack_of(layout::SIGNALS - 1) + 64, 0, layout::STACK];
        syscall!(SYS_sigaltstack, stack.as_ptr(), 0)?;
        let flags = (libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART) as usize | SA_RESTORER;
        let action = [handler as *const () as usize, flags, restorer as *const () as usize, !0];
        for signal in SIGNALS {
            syscall!(SYS_rt_sigaction, signal, action.as_ptr(), 0, 8)?;
        }
        sys::block_signals(!SIGNALS.iter().map(|signal| 1 << (signal - 1)).sum::<u64>());
        let (timer, tick) = match credit {
            Some(_) => (libc::ITIMER_PROF, TICK),
            None => (libc::ITIMER_REAL, TICK_OF_A_TRIAL),
        };
        syscall!(SYS_setitimer, timer, [0, tick, 0, tick].as_ptr(), 0)?;
        Ok(Self { pages, credit, done: 0, span: Progress::default() })
    }

    /// Gives what `span` gives, and its work.
    pub fn over(&mut self, span: impl FnOnce() -> usize) -> sys::Result<(usize, u64)> {
        let (began, began_in_cycles) = (processor_time(), sys::cycles());
        self.span = Progress { began, began_in_cycles, ..Progress::default() };
        WATCH.store(&raw mut *self as usize, SeqCst);
        let end = span();
        WATCH.store(0, SeqCst);
        let work = self.work();
        self.span = Progress { began: u64::MAX, ..Progress::default() };
        Ok((end, work))
    }

    /// An estimate of what the span has taken so far, had it run natively.
    fn work(&self) -> u64 {
        let span = &self.span;
        let cycles = u128::from(sys::cycles().saturating_sub(span.began_in_cycles).max(1));
        let spent = u128::from(processor_time().saturating_sub(span.began));
        let own = spent * cycles.saturating_sub(span.handling_cycles.into()) / cycles;
        let unseen = span.signals * COST_OF_A_SIGNAL + self.pages.copied() * COST_OF_A_COPIED_PAGE;
        (own as u64).saturating_sub(unseen)
    }

    pub fn has_credit(&self) -> bool {
        self.credit.is_none_or(|credit| processor_time() < credit + 2 * (self.done + self.work()))
    }

    fn handle(&mut self, signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        if let Some(patched) = self.pages.loads.step_out(registers)
            && !matches!(signal, libc::SIGALRM | libc::SIGPROF)
        {
            // The instruction itself runs next, and meets the fault again if that is its own.
            return self.pages.loads.refuse(patched).unwrap_or_else(|_| sys::exit(1));
        }
        let (at, fault) = (registers[REG_RIP as usize] as usize, registers[REG_ERR as usize]);
        match signal {
            libc::SIGALRM | libc::SIGPROF => self.tick(context),
            libc::SIGSEGV if info.si_code != libc::SI_KERNEL && fault & FAULT_ON_FETCH == 0 => {
                // SAFETY: a fault has an address.
                let address = unsafe { info.si_addr() } as usize;
                match self.pages.touch(address, fault & FAULT_ON_WRITE != 0, at) {
                    Ok(Touch::Opened) => {}
                    Ok(Touch::Lent) => registers[REG_EFL as usize] |= TRAP_FLAG,
                    Ok(Touch::Refused) => self.cut(context, at, Call::trapped),
                    Err(_) => sys::exit(1),
                }
            }
            libc::SIGTRAP if info.si_code != libc::SI_KERNEL => self.end_step(context),
            // These two come after their instructions.
            libc::SIGTRAP => self.cut(context, at - 1, Call::trapped),
            libc::SIGSYS => self.cut(context, at - 2, Call::trapped),
            _ => self.cut(context, at, Call::trapped),
        }
    }

    fn end_step(&mut self, context: &mut libc::ucontext_t) {
        context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        self.pages.take_back().unwrap_or_else(|_| sys::exit(1));
    }

    /// Ends the span before the instruction `at`, which the program's own process will run.
    fn cut(&mut self, context: &mut libc::ucontext_t, at: usize, call: Call) {
        // A second cut means that the stack has no room for the first.
        if std::mem::replace(&mut self.span.is_cut, true) {
            sys::exit(1);
        }
        self.end_step(context);
        CUT[0].store(at, SeqCst);
        CUT[1].store(call as usize, SeqCst);
        context.uc_mcontext.gregs[REG_RIP as usize] = refold_cut_in as *const () as i64;
    }

    fn tick(&mut self, context: &mut libc::ucontext_t) {
        if self.credit.is_none() {
            if self.work() >= sites::LONG || processor_time() - self.span.began > 20 * sites::LONG {
                super::board().work.store(sites::LONG, SeqCst);
                sys::exit(0);
            }
            return;
        }
        if !self.has_credit() {
            sys::exit(0);
        }
        let (span, all) = (&mut self.span, &context.uc_mcontext.gregs);
        // SAFETY: the kernel has saved them for this handler.
        let vectors = unsafe { (*context.uc_mcontext.fpregs)._xmm }.map(|xmm| xmm.element);
        let vectors = crate::hash(bytemuck::cast_slice(&vectors));
        let now = (std::array::from_fn(|n| all[n]), vectors, span.signals);
        // A loop that spins may count its rounds.
        let moved = now.0.iter().zip(span.last.0).filter(|&(&now, last)| now != last).count();
        let is_idle = moved < 2 && (now.1, now.2) == (span.last.1, span.last.2 + 1);
        span.idle_ticks = if is_idle { span.idle_ticks + 1 } else { 0 };
        (span.ticks, span.last) = (span.ticks + 1, now);
        let at = all[REG_RIP as usize] as usize;
        let is_due = span.idle_ticks >= MOST_IDLE_TICKS || span.ticks >= MOST_TICKS;
        if is_due && !span.is_cut && !self.pages.scene.code.own_text.contains(&at) {
            self.cut(context, at, Call::sliced);
        }
    }
}
