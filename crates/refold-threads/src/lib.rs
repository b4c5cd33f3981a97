//! The runtime that `refold exec` preloads. Its `README.md` explains it, and `docs/formats.md` has
//! its files.
//!
//! The program's threads take turns, in an order that depends on the program alone. A thread's run
//! is cut into spans at its calls to the C library's synchronisation and I/O. A short span just
//! runs. A long one waits for a round, in which forked workers run all such spans on the same
//! frozen memory, and note what each read and wrote.
//!
//! Invariant: a long span is a pure function of the bytes that it read, its registers among them.
//! So applying its recorded writes where those bytes are as recorded is the same as running it.
//! The order only decides how often that is so.
//!
//! The program's own process always holds a true state of the program. Whatever the runtime cannot
//! follow therefore ends the same way: it releases the threads, and they go on natively.
//!
//! The runtime shares a process with code that knows nothing of it. So it has its own heap, stacks
//! and system calls, and leaves `errno` and thread-local storage alone.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod code;
mod compare;
mod fleeting;
mod guest;
mod heap;
mod inputs;
mod journal;
mod layout;
mod ledger;
mod maps;
mod perform;
mod record;
mod round;
mod runtime;
mod sites;
mod span;
mod start;
mod sync;
mod sys;
mod times;
mod turns;
mod watchdog;
mod worker;

type Range = std::ops::Range<usize>;
// A random state would come from thread-local storage.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
type Set<T> = std::collections::HashSet<T, foldhash::fast::FixedState>;

fn hash(bytes: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot(bytes)
}

/// A short name, where two alike would only cost time.
fn mix(words: &[usize]) -> u64 {
    hash(bytemuck::cast_slice(words)) as u64
}
