//! How a thread leaves the program's code, and comes back to it.
//!
//! It pushes its registers as a `Frame` on its own stack. So all of a stopped thread is memory, and
//! one address is enough to go on from: in this process, or in a worker.

use std::arch::{asm, global_asm, naked_asm};
use std::sync::atomic::AtomicUsize;

use super::calls::{Call, REAL};
use crate::layout;

#[repr(C)]
pub struct Frame {
    vectors: [u64; 16],
    rounding: u64,
    /// On the way in, the call's number. On the way out, where to jump.
    target: usize,
    pub args: [usize; 6],
    pub result: usize,
    preserved: [usize; 6],
    pub returns_to: usize,
}

/// In a worker, its own stack pointer while it runs a span.
static WORKER: AtomicUsize = AtomicUsize::new(0);
/// For `refold_cut_in`: the instruction that a span ends before, and the call that it counts as.
pub static CUT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

unsafe extern "C" {
    /// Takes the call's number in `r11`.
    pub fn refold_enter();
    fn refold_return();
    fn refold_returned();
    /// Can be jumped to between any two instructions, and preserves every register.
    pub fn refold_cut_in();
    /// The start routine of every thread. Its argument is the top of its stack in the runtime.
    pub fn refold_thread();
    pub fn refold_finish();
    /// Clears the other registers first, since a new thread inherits them.
    pub fn refold_invoke(a: usize, b: usize, c: usize, d: usize, function: usize) -> usize;
    /// In a worker: goes on from one frame, and gives the next.
    pub fn refold_run(frame: usize) -> usize;
}

global_asm!(
    include_str!("frame.s"),
    worker = sym WORKER,
    cut = sym CUT,
    arrive = sym crate::perform::arrive,
    stray = sym crate::perform::stray,
    start = const Call::start as usize,
    finish = const Call::finish as usize,
    returned = const Call::returned as usize,
);

/// An exception may pass through it, so it keeps a frame that can be unwound.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn pthread_once() {
    naked_asm!(
        ".cfi_startproc",
        // This bit says that it is done, and then it synchronises nothing.
        "test byte ptr [rdi], 2; jz 2f; jmp qword ptr [rip + {real} + 8 * {once}]",
        "2: push rdi; .cfi_adjust_cfa_offset 8",
        "call qword ptr [rip + {real} + 8 * {once}]",
        "pop rdi; .cfi_adjust_cfa_offset -8",
        "mov r11d, {pause}; jmp refold_enter",
        ".cfi_endproc",
        real = sym REAL,
        once = const Call::once as usize,
        pause = const Call::paused as usize,
    )
}

/// None in a thread that the runtime did not start.
pub fn own_slot() -> Option<usize> {
    let top: usize;
    // SAFETY: it reads this thread's own word.
    unsafe {
        asm!("mov {0}, [rip + refold_stack@gottpoff]", "mov {0}, fs:[{0}]", out(reg) top);
    }
    (top != 0).then(|| layout::slot_of_stack(top))
}

pub fn take_slot(slot: usize) {
    // SAFETY: it writes this thread's own word.
    unsafe {
        asm!(
            "mov {0}, [rip + refold_stack@gottpoff]", "mov fs:[{0}], {1}",
            out(reg) _, in(reg) layout::stack_of(slot),
        );
    }
}

/// The address of the thread's control block, which is also its `pthread_t`.
pub fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: the ABI has the block start with its own address.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer) };
    pointer
}

impl Frame {
    /// # Safety
    /// A stopped thread must have pushed a frame there.
    pub unsafe fn at<'a>(address: usize) -> &'a mut Self {
        // SAFETY: as the caller promises.
        unsafe { &mut *(address as *mut Self) }
    }

    pub fn address(&self) -> usize {
        self as *const Self as usize
    }

    /// Only until one of the methods below has said how the thread goes on.
    pub fn call(&self) -> Call {
        Call::numbered(self.target)
    }

    /// Registers that a call may destroy are cleared, so that no span depends on what was in them.
    pub fn give(&mut self, result: usize) {
        (self.vectors, self.args, self.result) = ([0; 16], [0; 6], result);
        self.target = refold_return as *const () as usize;
    }

    pub fn go_to_real(&mut self) {
        self.target = self.call().real();
    }

    /// As `go_to_real`, and then back into the runtime. Gives where the call was to return to.
    pub fn go_through_real(&mut self) -> usize {
        self.go_to_real();
        std::mem::replace(&mut self.returns_to, refold_returned as *const () as usize)
    }
}
