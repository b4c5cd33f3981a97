//! A thread that releases the others when taking turns holds the program up.
//!
//! It is unknown to the C library, which would otherwise wait for it before the process ends.

use std::ffi::{c_int, c_void};
use std::mem::replace;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::turns::Visit;
use crate::{layout, sys};

const TICK: u64 = 20_000_000;
const MOST_STILL_TICKS: u32 = 100;

/// A signal handler has synchronised, and the thread that it meant to wake knows nothing of it.
pub static HAS_STRAYED: AtomicBool = AtomicBool::new(false);

pub fn start() -> bool {
    use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
    let flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    let (stack, blocked) = (layout::stack_of(layout::WATCHDOG), sys::block_signals(!0));
    // SAFETY: the stack is its own, and it uses no thread-local storage.
    let thread = unsafe { libc::clone(watch, stack as _, flags, std::ptr::null_mut()) };
    sys::block_signals(blocked);
    thread > 0
}

extern "C" fn watch(_: *mut c_void) -> c_int {
    let (mut last_cuts, mut last_yield, mut still_ticks) = (0, 0, 0);
    loop {
        sys::sleep(TICK);
        let mut runtime = Visit::begin(layout::WATCHDOG);
        if runtime.is_native {
            return 0;
        }
        let others_wait = !(runtime.ready.is_empty() && runtime.deferred.is_empty());
        let is_blocked = runtime.ledger.count_turns(others_wait) < TICK / 10;
        let is_still = replace(&mut last_cuts, runtime.cuts) == runtime.cuts;
        let has_yielded = replace(&mut last_yield, runtime.cuts_at_last_yield) != last_yield;
        // They add up for as long as the others wait, since a slow pipe gives a line now and then.
        still_ticks = if others_wait && !has_yielded { still_ticks } else { 0 };
        still_ticks += u32::from(others_wait && (is_still || is_blocked));
        if HAS_STRAYED.load(Relaxed) {
            runtime.release("it synchronised in a signal handler");
        } else if still_ticks == MOST_STILL_TICKS {
            runtime
                .release("a thread kept the others waiting, in a call that refold cannot follow");
        } else if let Some(reason) = runtime.ledger.objection() {
            runtime.release(reason);
        }
    }
}
