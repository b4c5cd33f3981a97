//! System calls, made directly. The C library's would write `errno`, and a worker traps them.

use std::arch::{asm, global_asm};
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int, c_long};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fmt, mem, ptr, slice};

use crate::Range;

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(pub c_int);
pub type Result<T> = std::result::Result<T, Errno>;

/// Python spells it out.
impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "[errno {}]", self.0)
    }
}

/// # Safety
/// The arguments must suit that system call.
pub unsafe fn call(number: c_long, given: &[usize]) -> Result<usize> {
    let arg = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as c_int)) } else { Ok(result as usize) }
}

/// As `call`, where the arguments are numbers, or the addresses of live values of the right size.
macro_rules! syscall {
    ($name:ident $(, $arg:expr)*) => {
        // Unlike a `let`, this keeps the arguments' temporaries alive.
        match &[$($arg as usize),*] {
            // SAFETY: by this macro's rule, the kernel touches only what it is lent.
            args => unsafe { $crate::sys::call(libc::$name, args) },
        }
    };
}
pub(crate) use syscall;

// The C library's versions read its own data, which a worker hides.
global_asm!(
    ".irp name, memcpy, memmove, memset, memcmp, bcmp",
    ".globl \\name",
    ".hidden \\name",
    ".endr",
    "memmove: mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae 2f; mov rax, rdi",
    "1: mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 1b; ret",
    "memcpy: 2: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp: bcmp: xor eax, eax; xor ecx, ecx",
    "3: cmp rcx, rdx; je 4f; movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx; sub eax, r8d; jz 3b",
    "4: ret",
);

/// # Safety
/// All of it must be mapped, with the access that the caller makes, and no thread may be using it.
pub unsafe fn memory<'a>(range: Range) -> &'a mut [u8] {
    // SAFETY: as the caller promises.
    unsafe { slice::from_raw_parts_mut(range.start as *mut u8, range.len()) }
}

/// Fresh memory that takes room only once it is touched.
///
/// # Safety
/// With `MAP_FIXED`, what was there is lost.
pub unsafe fn map(range: Range, flags: c_int) -> Result<usize> {
    let flags = (flags | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as usize;
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    // SAFETY: as the caller promises.
    unsafe { call(libc::SYS_mmap, &[range.start, range.len(), access, flags, usize::MAX]) }
}

pub fn protect(range: Range, access: c_int) -> Result<usize> {
    syscall!(SYS_mprotect, range.start, range.len(), access)
}

/// Fails where reading would raise a signal, as it does past the end of a mapped file.
pub fn populate(pages: Range) -> Result<usize> {
    syscall!(SYS_madvise, pages.start, pages.len(), libc::MADV_POPULATE_READ)
}

pub fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = [0u64; 2];
    let _ = syscall!(SYS_clock_gettime, clock, time.as_mut_ptr());
    time[0] * 1_000_000_000 + time[1]
}

pub fn cycles() -> u64 {
    // SAFETY: every x86-64 has it.
    unsafe { std::arch::x86_64::_rdtsc() }
}

pub fn sleep(nanoseconds: u64) {
    let _ = syscall!(SYS_nanosleep, [0, nanoseconds].as_ptr(), 0);
}

/// Gives the signals that were blocked before.
pub fn block_signals(blocked: u64) -> u64 {
    let mut before = 0u64;
    let _ = syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const blocked, &raw mut before, 8);
    before
}

/// The flags of each handler that the program has installed.
pub fn signal_handlers() -> impl Iterator<Item = c_int> {
    // The next two signals are the C library's.
    (1..32).chain(34..=64).filter_map(|signal| {
        let mut action = [0usize; 4];
        syscall!(SYS_rt_sigaction, signal, 0, action.as_mut_ptr(), 8).ok()?;
        (action[0] > libc::SIG_IGN).then_some(action[1] as c_int)
    })
}

pub fn exit(status: c_int) -> ! {
    loop {
        let _ = syscall!(SYS_exit_group, status);
    }
}

/// Of the open file `fd` if `path` is empty, and else of `path` within that folder.
pub fn status(fd: c_int, path: &CStr) -> Result<libc::stat> {
    // SAFETY: it is all numbers.
    let mut status: libc::stat = unsafe { mem::zeroed() };
    syscall!(SYS_newfstatat, fd, path.as_ptr(), &raw mut status, libc::AT_EMPTY_PATH)?;
    Ok(status)
}

/// Open only while the program's threads wait, so that it never takes a number from them.
pub struct File(c_int);

impl File {
    pub fn open(path: &CStr) -> Result<Self> {
        Self::with(path, libc::O_RDONLY)
    }

    pub fn append_to(path: &CStr) -> Result<Self> {
        Self::with(path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND)
    }

    fn with(path: &CStr, flags: c_int) -> Result<Self> {
        Ok(Self(syscall!(SYS_open, path.as_ptr(), flags | libc::O_CLOEXEC, 0o600)? as c_int))
    }

    pub fn size(&self) -> Result<usize> {
        Ok(status(self.0, c"")?.st_size as usize)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size()? + (64 << 10));
        loop {
            bytes.reserve(16 << 10);
            let spare = bytes.spare_capacity_mut();
            match syscall!(SYS_read, self.0, spare.as_mut_ptr(), spare.len())? {
                0 => return Ok(bytes),
                // SAFETY: the kernel has filled so many.
                count => unsafe { bytes.set_len(bytes.len() + count) },
            }
        }
    }

    pub fn read_at(&self, mut bytes: &mut [u8], mut offset: usize) -> Result<()> {
        while !bytes.is_empty() {
            match syscall!(SYS_pread64, self.0, bytes.as_mut_ptr(), bytes.len(), offset)? {
                0 => return Err(Errno(libc::EIO)),
                count => (bytes, offset) = (&mut bytes[count..], offset + count),
            }
        }
        Ok(())
    }

    pub fn write(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[syscall!(SYS_write, self.0, bytes.as_ptr(), bytes.len())?..];
        }
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let _ = syscall!(SYS_close, self.0);
    }
}

/// Sleeps while `word` is `value`. False if the deadline has passed.
pub fn wait(word: &AtomicU32, value: u32, deadline: Option<&libc::timespec>) -> bool {
    // No machine has been up for 31 years, so a deadline tells its own clock.
    let is_date = deadline.is_some_and(|time| time.tv_sec > 1_000_000_000);
    let clock = if is_date { libc::FUTEX_CLOCK_REALTIME } else { 0 };
    let how = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG | clock;
    let deadline = deadline.map_or(ptr::null(), ptr::from_ref);
    let outcome = syscall!(SYS_futex, word.as_ptr(), how, value, deadline, 0, u32::MAX);
    !matches!(outcome, Err(Errno(libc::ETIMEDOUT | libc::EINVAL)))
}

pub fn wake(word: &AtomicU32) {
    let _ = syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1);
}

pub struct Lock<T> {
    /// Free, held, or held with waiters.
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the one guard reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        if self.state.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while self.state.swap(2, Acquire) != 0 {
                wait(&self.state, 2, None);
            }
        }
        Guard(self)
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if self.0.state.swap(0, Release) == 2 {
            wake(&self.0.state);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}
