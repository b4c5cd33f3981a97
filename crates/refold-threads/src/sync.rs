//! The pthreads calls. Locks and semaphores keep their real state, and only the waiting is done
//! here. So whenever the threads are released, the real functions can take over.
//!
//! Each gives the call's result, or None if the real function is to give it.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use crate::fleeting::{Pair, THREAD_NUMBER};
use crate::guest::calls::Call;
use crate::guest::frame::{self, refold_finish, refold_thread};
use crate::layout::{self, THREADS};
use crate::runtime::{Outcome, Thread};
use crate::sys::{self, syscall};
use crate::turns::Visit;
use crate::watchdog;

type Args = [usize; 6];

/// With the program's own arguments.
fn real(call: Call, args: &[usize]) -> c_int {
    // SAFETY: they are what the program gave for this function, or for a relative.
    unsafe { call.invoke(args) as c_int }
}

fn deadline_in(args: &Args, place: Option<usize>) -> Option<libc::timespec> {
    // SAFETY: the program gave it as a deadline.
    unsafe { (args[place?] as *const libc::timespec).as_ref().copied() }
}

/// Whether the lock that is held would tell this thread that it is the holder.
fn is_own_deadlock(attempt: Call, lock: usize) -> bool {
    let (timed, undo) = match attempt {
        Call::pthread_mutex_trylock => (Call::pthread_mutex_timedlock, Call::pthread_mutex_unlock),
        Call::pthread_spin_trylock => return false,
        _ => (Call::pthread_rwlock_timedwrlock, Call::pthread_rwlock_unlock),
    };
    let long_ago = [-1i64, 0];
    let result = real(timed, &[lock, long_ago.as_ptr() as usize]);
    if result == 0 {
        // Another process has given it up meanwhile.
        real(undo, &[lock]);
    }
    result == libc::EDEADLK
}

/// Destructors run in up to four passes, and those of the program should come first. The value is
/// the key and the number of the pass.
pub extern "C" fn at_thread_end(value: *mut c_void) {
    let (key, pass) = (value as usize / 4, value as usize % 4);
    // SAFETY: the key is ours, and the thread is about to end.
    unsafe {
        if pass == 3 {
            return refold_finish();
        }
        libc::pthread_setspecific(key as _, value.wrapping_byte_add(1));
    }
}

impl Visit {
    pub fn create(&mut self, [handle, attributes, routine, argument, ..]: Args) -> Option<c_int> {
        self.bury();
        // The main thread's slot stays its own.
        let slot = (1..).find(|&slot| self.threads.get(slot).is_none_or(Option::is_none))?;
        if slot == THREADS {
            self.release(&format!("it has more than {THREADS} threads at once"));
        } else if !std::mem::replace(&mut self.has_watchdog, true) {
            self.ledger.count_turns(false);
            if !watchdog::start() {
                self.release("refold could not start a thread of its own");
            }
        }
        if self.is_native {
            return None;
        }
        let start = [refold_thread as *const () as usize, layout::stack_of(slot)];
        let error = real(Call::pthread_create, &[handle, attributes, start[0], start[1]]);
        if error == 0 {
            // SAFETY: `pthread_create` has just written it.
            let pointer = unsafe { *(handle as *const usize) };
            let count = self.threads.len().max(slot + 1);
            self.threads.resize_with(count, || None);
            self.threads[slot] = Some(Thread { pointer, routine, argument, ..Thread::default() });
            self.alive += 1;
            self.ready.push_back(slot);
            self.route();
        }
        Some(error)
    }

    /// Learns where a new thread's stack is.
    pub fn find_stack(&mut self) {
        let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), 0usize, 0);
        // SAFETY: the attributes are used only if they were filled in.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(
                    attributes.as_ptr(),
                    (&raw mut start).cast(),
                    &mut size,
                );
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        self.own().stack = start..start + size;
    }

    /// What every thread does before the program's code, the main one too.
    pub fn enrol(&mut self) {
        self.own().pointer = frame::thread_pointer();
        let number = syscall!(SYS_gettid).unwrap_or_default() as u64;
        // SAFETY: a control block is larger than this, and the key is ours.
        let pair = unsafe {
            libc::pthread_setspecific(self.ending, (4 * self.ending as usize + 1) as _);
            *((frame::thread_pointer() + THREAD_NUMBER) as *const Pair)
        };
        if pair[0] == number {
            self.fleeting.insert(pair);
        }
    }

    pub fn finish(&mut self) {
        let me = self.me;
        let Some(thread) = self.threads[me].take().filter(|_| !self.is_native) else { return };
        self.alive -= 1;
        self.route();
        self.wake_waiters(thread.pointer, true);
        self.pass_on(false);
        // The kernel keeps the main thread's number until the process ends.
        self.dying.extend(syscall!(SYS_gettid).ok().filter(|_| me != 0));
    }

    pub fn join(&mut self, args: Args, deadline: Option<usize>) -> Option<c_int> {
        let is_alive = self.threads.iter().flatten().any(|thread| thread.pointer == args[0]);
        if is_alive && args[0] != frame::thread_pointer() {
            self.block((args[0], false), deadline_in(&args, deadline));
        }
        None
    }

    pub fn acquire(&mut self, args: Args, attempt: Call, deadline: Option<usize>) -> Option<c_int> {
        while !self.is_native {
            match real(attempt, &args[..1]) {
                // A semaphore gives -1.
                -1 if sys::signal_handlers().any(|flags| flags & libc::SA_RESTART == 0) => {
                    self.release("a signal may interrupt its wait for a semaphore");
                    break;
                }
                -1 => {}
                libc::EBUSY if is_own_deadlock(attempt, args[0]) => return Some(libc::EDEADLK),
                libc::EBUSY => {}
                result => return Some(result),
            }
            if self.block((args[0], false), deadline_in(&args, deadline)) != Outcome::Woken {
                break;
            }
        }
        None
    }

    pub fn give_back(&mut self, call: Call, object: usize, wakes_all: bool) -> c_int {
        let result = real(call, &[object]);
        self.wake_waiters(object, wakes_all);
        result
    }

    pub fn wait(&mut self, args: Args, deadline: Option<usize>) -> c_int {
        let ([condition, mutex, ..], deadline) = (args, deadline_in(&args, deadline));
        if deadline.is_some_and(|time| !(0..1_000_000_000).contains(&time.tv_nsec)) {
            return libc::EINVAL;
        }
        match self.give_back(Call::pthread_mutex_unlock, mutex, false) {
            0 => {}
            error => return error,
        }
        let outcome = self.block((condition, true), deadline);
        if self.is_native {
            self.route();
        }
        let locked = self.acquire([mutex; 6], Call::pthread_mutex_trylock, None);
        match locked.unwrap_or_else(|| self.unlocked(|| real(Call::pthread_mutex_lock, &[mutex]))) {
            0 if outcome == Outcome::TimedOut => libc::ETIMEDOUT,
            result => result,
        }
    }

    pub fn signal(&mut self, condition: usize, wakes_all: bool) -> Option<c_int> {
        let has_woken = self.wake_waiters(condition, wakes_all);
        (!self.is_native || (has_woken && !wakes_all)).then_some(0)
    }

    pub fn meet(&mut self, barrier: usize) -> Option<c_int> {
        let Some(&count) = self.barriers.get(&barrier) else {
            self.release("it uses a barrier that it did not set up");
            return None;
        };
        if self.waiting.get(&barrier).map_or(0, |slots| slots.len()) + 1 == count {
            self.wake_waiters(barrier, true);
            return Some(libc::PTHREAD_BARRIER_SERIAL_THREAD);
        }
        (self.block((barrier, false), None) == Outcome::Woken).then_some(0)
    }
}
