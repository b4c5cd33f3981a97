//! What happens when memory runs out in the core, where Rust would abort with a backtrace.
//!
//! The `refold` command ends with a message instead. That is as safe as `kill -9`. In a program that
//! only imports refold, nothing changes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::OnceLock;

use pyo3::prelude::*;

static LAST_WORDS: OnceLock<String> = OnceLock::new();

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null()
        && let Some(message) = LAST_WORDS.get()
    {
        drop(std::io::stderr().write_all(message.as_bytes()));
        // SAFETY: `_exit` has no preconditions, and runs no handler that could allocate.
        unsafe { libc::_exit(1) }
    }
    block
}

// SAFETY: each call goes to the system's allocator with the caller's own arguments and guarantees.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[pyfunction]
fn exit_when_out_of_memory(message: String) {
    LAST_WORDS.get_or_init(|| message);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(exit_when_out_of_memory, module)?)
}
