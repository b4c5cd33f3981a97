//! `malloc` and its relatives, on the threads' own heaps.
//!
//! The C library's take over where a heap is full, and once the threads are released.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::frame;
use crate::Range;
use crate::heap::{self, ALIGNMENT, Block, Heap};
use crate::layout::{self, GUARD, HEAPS, PAGE};
use crate::sys::memory;

/// A block of this size goes back to the system when it is freed.
const HUGE: usize = 64 << 20;

pub static IS_ON: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> usize;
    fn __libc_calloc(count: usize, size: usize) -> usize;
    fn __libc_memalign(alignment: usize, size: usize) -> usize;
    fn __libc_realloc(address: usize, size: usize) -> usize;
    fn __libc_free(address: usize);
}

/// It expects its first call from the main thread. Then it draws a random key, which would make a
/// page that `memcpy` reads differ in every run. A freed block shows the key.
pub fn start_the_librarys(data: &[Range]) {
    // SAFETY: no other thread exists, and no free block is left that has the old key.
    unsafe {
        let block = __libc_malloc(16);
        __libc_free(block);
        let key = (block as *const u64).add(1).read_volatile();
        std::hint::black_box(__libc_malloc(16));
        for pages in data.iter().filter(|_| key > 1 << 48) {
            let words = bytemuck::cast_slice_mut::<_, u64>(memory(pages.clone()));
            words.iter_mut().filter(|word| **word == key).for_each(|word| *word = GUARD);
        }
    }
}

fn own_heap<'a>() -> Option<&'a mut Heap> {
    let slot = frame::own_slot().filter(|_| IS_ON.load(Relaxed))?;
    // SAFETY: no other live thread has this slot.
    Some(unsafe { Heap::at(layout::heap_of(slot)) })
}

fn allocate(size: usize, alignment: usize) -> Option<Block> {
    own_heap()?.allocate(size, alignment)
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> usize {
    // SAFETY: it takes any size.
    allocate(size, ALIGNMENT).map_or_else(|| unsafe { __libc_malloc(size) }, |block| block.address)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> usize {
    let total = count.saturating_mul(size);
    let Some(Block { address, is_zeroed }) = allocate(total, ALIGNMENT) else {
        // SAFETY: it takes any sizes.
        return unsafe { __libc_calloc(count, size) };
    };
    if !is_zeroed {
        // SAFETY: the block is ours, and that large.
        unsafe { memory(address..address + total) }.fill(0);
    }
    address
}

#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> usize {
    let block = alignment.is_power_of_two().then(|| allocate(size, alignment.max(ALIGNMENT)));
    // SAFETY: it takes any numbers.
    block.flatten().map_or_else(|| unsafe { __libc_memalign(alignment, size) }, |it| it.address)
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> usize {
    memalign(alignment, size)
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> usize {
    memalign(PAGE, size)
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(block: &mut usize, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return libc::EINVAL;
    }
    match memalign(alignment, size) {
        0 => return libc::ENOMEM,
        address => *block = address,
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(address: usize) {
    // SAFETY: the caller had it from one of the functions here.
    unsafe {
        if !HEAPS.contains(&address) {
            return __libc_free(address);
        }
        if heap::is_large(address) && heap::usable_size(address) >= HUGE {
            libc::madvise(address as _, heap::usable_size(address), libc::MADV_DONTNEED);
        }
        if let Some(heap) = own_heap() {
            heap.free(address);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(address: usize, size: usize) -> usize {
    if address == 0 {
        return malloc(size);
    }
    // SAFETY: the caller had it from one of the functions here, and a new block overlaps no other.
    unsafe {
        if !HEAPS.contains(&address) {
            return __libc_realloc(address, size);
        }
        let had = heap::usable_size(address);
        if size <= had && size > had / 4 {
            return address;
        }
        let (new, kept) = (if size == 0 { 0 } else { malloc(size) }, size.min(had));
        if new != 0 {
            memory(new..new + kept).copy_from_slice(memory(address..address + kept));
        }
        if new != 0 || size == 0 {
            free(address);
        }
        new
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(address: usize) -> usize {
    // SAFETY: the caller had it from one of the functions here.
    unsafe {
        match HEAPS.contains(&address) {
            true => heap::usable_size(address),
            false => super::calls::Call::usable_size.invoke(&[address]),
        }
    }
}
