//! A heap for one thread, whose addresses depend on that thread's requests alone.
//!
//! It makes no system call and takes no lock, so a span can use it. All its state lies in its own
//! address space, and is recorded and replayed like any other memory. Small blocks have a header.
//! Large ones are aligned powers of two, and a table has their classes.

use std::alloc::{GlobalAlloc, Layout};

use crate::layout::{HEAP, OWN_HEAP, PAGE};
use crate::sys::Lock;

pub const ALIGNMENT: usize = 16;
/// Where the large blocks of a heap start.
pub const LARGE: usize = HEAP / 2;

const HEADER: usize = 8;
const MOST_SMALL: usize = 16 << 10;
const LEAST_LARGE: usize = 2 * MOST_SMALL;
const SMALL_CLASSES: usize = 36;
const CLASSES: usize = SMALL_CLASSES + (LARGE / LEAST_LARGE).ilog2() as usize + 1;
/// The table comes first, then the `Heap`, then the small blocks.
const TABLE: usize = LARGE / LEAST_LARGE;
const SMALL: usize = TABLE + PAGE + HEADER;

#[repr(C)]
pub struct Heap {
    small_used: usize,
    large_used: usize,
    /// Other heaps' blocks that this thread has freed. Lists link through each first word.
    foreign: usize,
    free: [usize; CLASSES],
}

pub struct Block {
    pub address: usize,
    pub is_zeroed: bool,
}

/// There are four small classes to each doubling.
fn small_class(size: usize) -> usize {
    let last = size - 1;
    match last.checked_ilog2() {
        Some(bits @ 7..) => 4 * bits as usize - 20 + ((last >> (bits - 2)) & 3),
        _ => last / 16,
    }
}

fn width(class: usize) -> usize {
    match class {
        ..8 => 16 * (class + 1),
        8..SMALL_CLASSES => (5 + class % 4) << (class / 4 + 3),
        _ => LEAST_LARGE << (class - SMALL_CLASSES),
    }
}

pub fn is_large(address: usize) -> bool {
    address % HEAP >= LARGE
}

fn table_entry(address: usize) -> *mut u8 {
    (address - address % HEAP + address % LARGE / LEAST_LARGE) as *mut u8
}

/// Its class, and how far alignment has moved it.
unsafe fn describe(address: usize) -> (usize, usize) {
    // SAFETY: `allocate` wrote the one or the other.
    unsafe {
        if is_large(address) {
            return (usize::from(*table_entry(address)), 0);
        }
        let header = *((address - HEADER) as *const usize);
        (header % 256, header / 256)
    }
}

/// # Safety
/// `address` must be that of a block in use.
pub unsafe fn usable_size(address: usize) -> usize {
    // SAFETY: as the caller promises.
    let (class, moved) = unsafe { describe(address) };
    width(class) - moved - if is_large(address) { 0 } else { HEADER }
}

fn pop(list: &mut usize) -> Option<usize> {
    // SAFETY: only `Heap::free` adds to a list, and it writes the link.
    (*list != 0).then(|| std::mem::replace(list, unsafe { *(*list as *const usize) }))
}

impl Heap {
    /// # Safety
    /// `base` must start a heap's address space, which no other thread allocates from.
    pub unsafe fn at<'a>(base: usize) -> &'a mut Self {
        // SAFETY: untouched memory is zeros, which is an empty heap.
        unsafe { &mut *((base + TABLE) as *mut Self) }
    }

    fn base(&self) -> usize {
        self as *const Self as usize - TABLE
    }

    /// None if it is full. `alignment` is a power of two, and at least `ALIGNMENT`.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<Block> {
        let padded = size.max(1).checked_add(HEADER + alignment - ALIGNMENT)?;
        if padded > MOST_SMALL {
            return self.allocate_large(size.max(alignment).max(LEAST_LARGE));
        }
        let class = small_class(padded);
        let (start, is_zeroed) = match pop(&mut self.free[class]) {
            Some(start) => (start, false),
            None if SMALL + self.small_used + width(class) > LARGE => return None,
            None => {
                self.small_used += width(class);
                (self.base() + SMALL + self.small_used - width(class) + HEADER, true)
            }
        };
        let address = (start + alignment - 1) & !(alignment - 1);
        // SAFETY: the header lies within the block.
        unsafe { *((address - HEADER) as *mut usize) = (address - start) * 256 + class };
        Some(Block { address, is_zeroed })
    }

    fn allocate_large(&mut self, size: usize) -> Option<Block> {
        let size = size.checked_next_power_of_two().filter(|&size| size <= LARGE)?;
        let class = SMALL_CLASSES + (size / LEAST_LARGE).ilog2() as usize;
        if let Some(address) = pop(&mut self.free[class]) {
            return Some(Block { address, is_zeroed: false });
        }
        let offset = Some(self.large_used.next_multiple_of(size)).filter(|&at| at < LARGE)?;
        self.large_used = offset + size;
        let address = self.base() + LARGE + offset;
        // SAFETY: the table has an entry for every such address.
        unsafe { *table_entry(address) = class as u8 };
        Some(Block { address, is_zeroed: true })
    }

    /// # Safety
    /// `address` must be that of a block in use, of any heap.
    pub unsafe fn free(&mut self, address: usize) {
        // SAFETY: as the caller promises. Every block has room for a link.
        unsafe {
            let (list, start) = if address - address % HEAP == self.base() {
                let (class, moved) = describe(address);
                (&mut self.free[class], address - moved)
            } else {
                (&mut self.foreign, address)
            };
            *(start as *mut usize) = std::mem::replace(list, start);
        }
    }

    /// A block that is still to be given back to its own heap.
    pub fn take_foreign(&mut self) -> Option<usize> {
        pop(&mut self.foreign)
    }
}

struct Own(Lock<()>);

#[global_allocator]
static OWN: Own = Own(Lock::new(()));

// SAFETY: `start` maps the heap before anything allocates, and the lock keeps threads apart.
unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _alone = self.0.lock();
        // SAFETY: as above.
        let heap = unsafe { Heap::at(OWN_HEAP) };
        let block = heap.allocate(layout.size(), layout.align().max(ALIGNMENT));
        block.map_or(0, |block| block.address) as *mut u8
    }

    unsafe fn dealloc(&self, address: *mut u8, _: Layout) {
        let _alone = self.0.lock();
        // SAFETY: as above.
        unsafe { Heap::at(OWN_HEAP).free(address as usize) }
    }
}
