//! Before `main`: decides whether the program can be followed, and takes out of its memory what
//! would differ from run to run.

use std::arch::{asm, naked_asm};
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use crate::code::Code;
use crate::guest::calls::{self, Call, REAL};
use crate::guest::{frame, malloc};
use crate::journal::{self, Journal};
use crate::layout::{self, HEAPS, PAGE};
use crate::runtime::{RUNTIME, Runtime};
use crate::sys::{self, memory, syscall};
use crate::turns::Visit;
use crate::{heap, sync, worker};

/// This variable holds the runtime's descriptor and folder. It and all after it are refold's.
const MARK: &[u8] = b"REFOLD_RUNTIME=";
/// `main` starts at a multiple of this, whatever the size of the environment.
const STACK_STEP: usize = 64 << 10;

const NO_ROOM: &str = "refold cannot reserve address space for it";

type Strings = *mut *const c_char;

unsafe extern "C" {
    static mut environ: Strings;
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn(c_int, Strings, Strings) = start;

/// # Safety
/// It must end in a null.
unsafe fn listed<'a>(strings: Strings) -> &'a mut [*const c_char] {
    // SAFETY: as the caller promises.
    unsafe {
        let count = (0..).take_while(|&n| !(*strings.add(n)).is_null()).count();
        std::slice::from_raw_parts_mut(strings, count)
    }
}

extern "C" fn start(_: c_int, _: Strings, environment: Strings) {
    // SAFETY: the loader passes the environment, whose strings last.
    let (variables, bytes) = unsafe { (listed(environment), |it| CStr::from_ptr(it).to_bytes()) };
    let Some(mark) = variables.iter().rposition(|&it| bytes(it).starts_with(MARK)) else {
        return calls::resolve();
    };
    let (fd, folder) = bytes(variables[mark])[MARK.len()..].split_at(10);
    variables[mark] = std::ptr::null();
    let fd = fd.iter().fold(0, |number, digit| 10 * number + c_int::from(digit - b'0'));
    if reserve(layout::OWN).is_err() {
        refuse(fd, NO_ROOM);
    }
    set_up(Journal::new(folder), fd).unwrap_or_else(|reason| refuse(fd, &reason));
}

/// The reason goes to the end of the runtime's own file, which is in memory and cannot be lost.
/// So refold knows for certain that the program has had no effect.
fn refuse(fd: c_int, reason: &str) -> ! {
    let _ = syscall!(SYS_write, fd, reason.as_ptr(), reason.len());
    sys::exit(1)
}

fn reserve(range: crate::Range) -> sys::Result<usize> {
    // SAFETY: it replaces nothing.
    unsafe { sys::map(range, libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE) }
}

fn set_up(journal: Journal, fd: c_int) -> Result<(), String> {
    let no_room = |_| NO_ROOM;
    reserve(HEAPS).map_err(no_room)?;
    frame::take_slot(0);
    malloc::IS_ON.store(true, Relaxed);
    calls::resolve();
    let board = layout::BOARD..layout::BOARD + size_of::<worker::Board>();
    // SAFETY: it lies in the runtime's own space, and is not yet in use.
    unsafe { sys::map(board, libc::MAP_SHARED | libc::MAP_FIXED) }.map_err(no_room)?;
    // The main thread's large blocks hold what the program has read, and make a fork slow.
    let _ = syscall!(SYS_madvise, HEAPS.start + heap::LARGE, heap::LARGE, libc::MADV_HUGEPAGE);
    // SAFETY: the version is a constant, and no other thread exists.
    let (version, is_first) =
        unsafe { (CStr::from_ptr(libc::gnu_get_libc_version()), environ.is_null()) };
    if version.to_bytes() < &b"2.34"[..] || !worker::is_supported() || !is_first {
        return Err("refold exec needs Linux 5.14 and glibc 2.34, or later ones".into());
    }
    let mut ending = 0;
    // SAFETY: nothing has yet used the stack guard or the pointer guard, which lie at these places.
    unsafe {
        asm!("mov fs:[0x28], {0}", "mov fs:[0x30], {0}", in(reg) layout::GUARD);
        libc::pthread_key_create(&mut ending, Some(sync::at_thread_end));
    }
    let mut runtime = Runtime::new(Code::loaded(), journal, ending);
    read_plan(&mut runtime)?;
    malloc::start_the_librarys(&runtime.code.system_data);
    if let Ok(status) = sys::status(fd, c"") {
        runtime.fleeting.insert([status.st_dev, status.st_ino]);
    }
    let _ = runtime.inputs.note_open(0, false, &mut runtime.journal);
    runtime.journal.flush().map_err(|errno| format!("it cannot be recorded: {errno}"))?;
    let _ = syscall!(SYS_close, fd);
    runtime.route();
    *RUNTIME.lock() = Some(runtime);
    // Programs that it executes get random addresses again.
    let persona = syscall!(SYS_personality, u32::MAX).unwrap_or_default();
    let _ = syscall!(SYS_personality, persona & !(libc::ADDR_NO_RANDOMIZE as usize));
    Visit::begin(0).enrol();
    warm_up();
    Ok(())
}

fn read_plan(runtime: &mut Runtime) -> Result<(), String> {
    let plan = runtime.journal.plan().map_err(|errno| format!("it cannot be recorded: {errno}"))?;
    let mut is_same_code = false;
    for (word, mut fields) in journal::lines(&plan) {
        match word {
            "workers" => runtime.workers = fields.number() as usize,
            "room" => runtime.ledger.room = fields.number(),
            "first" => runtime.record.first_new = fields.number(),
            "here" => runtime.inputs.here = fields.path(),
            "file" => runtime.inputs.learn(fields),
            "code" => is_same_code = fields.number() == runtime.code.name,
            _ if !is_same_code => {}
            "work" => runtime.ledger.last_runs_work = fields.number(),
            "traps" => runtime.code.traps = fields.map(|trap| trap as usize).collect(),
            "site" => runtime.sites.learn(fields),
            "segment" => runtime.record.learn_segment(fields),
            "span" => runtime.record.learn_span(fields),
            _ => {}
        }
    }
    if runtime.code.traps.is_empty() {
        runtime.code.inspect()?;
    }
    runtime.journal.note_numbers("code", [runtime.code.name]);
    runtime.journal.note_numbers("traps", runtime.code.traps.iter().map(|&trap| trap as u64));
    Ok(())
}

/// Up to glibc 2.36 the first large `qsort` makes a system call, which would end every span that
/// sorts in the first round.
fn warm_up() {
    extern "C" fn equal(_: *const libc::c_void, _: *const libc::c_void) -> c_int {
        0
    }
    // SAFETY: it sorts its own two items.
    unsafe { libc::qsort([0u8; 2048].as_mut_ptr().cast(), 2, 1024, Some(equal)) };
}

#[repr(C)]
struct Settled {
    stack: usize,
    arguments: Strings,
}

/// Moves what `main` gets to places that the size of the environment does not shift.
extern "C" fn settle(stack: usize, arguments: Strings) -> Settled {
    if frame::own_slot().is_none() {
        return Settled { stack: stack - PAGE - stack % 16, arguments };
    }
    let top = (stack - STACK_STEP / 2) / STACK_STEP * STACK_STEP;
    let mut limit = [0usize; 2];
    let _ = syscall!(SYS_getrlimit, libc::RLIMIT_STACK, limit.as_mut_ptr());
    Visit::begin(0).own().stack = top - limit[0].min(1 << 40)..top;
    let _ = syscall!(SYS_madvise, top - 16 * STACK_STEP, 16 * STACK_STEP, libc::MADV_DONTNEED);
    // SAFETY: both lists end in a null, and each copy goes to a new block of its size.
    unsafe {
        let copy = |from: *const u8, size: usize, room: usize| {
            let block = malloc::malloc(size.max(room));
            memory(block..block + size).copy_from_slice(std::slice::from_raw_parts(from, size));
            block
        };
        let copy_list = |list: Strings, room| copy(list.cast(), 8 * listed(list).len() + 8, room);
        environ = copy_list(environ, 32 << 10) as Strings;
        let arguments = copy_list(arguments, 0) as Strings;
        for argument in listed(arguments) {
            *argument = copy(argument.cast(), libc::strlen(*argument) + 1, 0) as _;
        }
        Settled { stack: top, arguments }
    }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __libc_start_main() {
    naked_asm!(
        ".cfi_startproc; .cfi_undefined rip",
        "push rdi; push rsi; push rcx; push r8; push r9",
        "mov rdi, rsp; mov rsi, rdx; call {settle}",
        "pop r9; pop r8; pop rcx; pop rsi; pop rdi",
        // Its seventh argument, the end of the stack, is only for static programs.
        "mov rsp, rax; push rax; push rax",
        ".irp register, eax, ebx, ebp, r10d, r11d, r12d, r13d, r14d, r15d",
        "xor \\register, \\register",
        ".endr",
        "call qword ptr [rip + {real} + 8 * {start_main}]",
        ".cfi_endproc",
        settle = sym settle,
        real = sym REAL,
        start_main = const Call::start_main as usize,
    )
}
