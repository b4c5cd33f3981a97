//! The fixed addresses. Nothing that the runtime maps moves what the kernel maps for the program.

use crate::Range;

pub const PAGE: usize = 4096;
/// Alive at once.
pub const THREADS: usize = 1000;

/// In place of the random numbers with which the C library guards stacks, pointers and blocks.
pub const GUARD: u64 = 0x5f64_6c6f_6665_7200;

/// The address space of one heap.
pub const HEAP: usize = 64 << 30;
/// One heap for each thread. They lie between the lowest place of the libraries, which is that
/// under an unlimited stack, and the place of the program.
pub const HEAPS: Range = 0x1600_0000_0000..0x1600_0000_0000 + THREADS * HEAP;

/// All of the runtime's own memory, which no span can depend on.
pub const OWN: Range = 0x0800_0000_0000..0x0800_0000_0000 + 2 * HEAP;
pub const OWN_HEAP: usize = OWN.start;
/// What workers and the program's process both write.
pub const BOARD: usize = OWN.start + HEAP;
/// The workers' copies of the system libraries' code.
pub const COPIES: usize = BOARD + (1 << 30);

const STACKS: usize = COPIES + (1 << 30);
pub const STACK: usize = 256 << 10;
/// Slots past those of the threads.
pub const WATCHDOG: usize = THREADS;
pub const SIGNALS: usize = THREADS + 1;

/// The top of the stack on which a thread runs the runtime. The byte there says that it does.
pub fn stack_of(slot: usize) -> usize {
    STACKS + (slot + 1) * STACK - 64
}

pub fn slot_of_stack(top: usize) -> usize {
    (top - STACKS) / STACK
}

pub fn heap_of(slot: usize) -> usize {
    HEAPS.start + slot * HEAP
}

pub fn slot_of_block(address: usize) -> usize {
    (address - HEAPS.start) / HEAP
}

pub fn page_of(address: usize) -> usize {
    address & !(PAGE - 1)
}

pub fn overlap(one: &Range, other: &Range) -> bool {
    one.start < other.end && other.start < one.end
}

/// A bit for each of the 64 numbers from `first` on that lies in `range`.
pub fn bits_of(first: usize, range: &Range) -> u64 {
    let from = |start: usize| u64::MAX.checked_shl(start.saturating_sub(first).min(64) as u32);
    from(range.start).unwrap_or(0) & !from(range.end).unwrap_or(0)
}

/// What is left of `range` without `holes`, which must be in order.
pub fn without<'a>(range: Range, holes: impl IntoIterator<Item = &'a Range>) -> Vec<Range> {
    let (mut parts, mut at) = (Vec::new(), range.start);
    for hole in holes.into_iter().filter(|hole| overlap(hole, &range)) {
        parts.extend((at < hole.start).then_some(at..hole.start));
        at = at.max(hole.end);
    }
    parts.extend((at < range.end).then_some(at..range.end));
    parts
}
