//! The system calls behind tracing. See `seccomp_unotify(2)`.

use std::fs::File;
use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter};

#[cfg(target_arch = "x86_64")]
pub(super) const NATIVE_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
pub(super) const NATIVE_ARCH: u32 = 0xC000_00B7;
/// Calls of the x32 ABI have numbers from here up.
pub(super) const FOREIGN_NUMBERS: u32 = 0x4000_0000;

const NOTIF_RECV: u32 = 0xC050_2100;
const NOTIF_SEND: u32 = 0xC018_2101;
const NOTIF_ADDFD: u32 = 0x4018_2103;
const NOTIF_SET_FLAGS: u32 = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// What becomes of a call.
pub(super) enum Reply {
    Continue,
    /// It returns this, and does nothing.
    Return(i64),
    Fail(i32),
    /// It returns a descriptor of this file, with `O_CLOEXEC` if these flags have it.
    Open(File, i32),
}

pub(super) struct Listener {
    fd: OwnedFd,
    /// The thread that installed the filter.
    pub installer: u32,
    /// Until `serve` runs, the installer must free nothing: glibc's `free` may open a file under
    /// /proc to decide how to shrink a heap, and nobody would answer that call.
    _filter: Vec<sock_filter>,
}

impl Listener {
    /// Makes the system calls `numbers` of this thread, and of what it starts, wait for `serve`.
    pub fn install(numbers: &[libc::c_long]) -> io::Result<Self> {
        if kernel_version() < (5, 9) {
            // Earlier kernels cannot hand a call a descriptor.
            return Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.9 or later"));
        }
        let mut filter = program(numbers);
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SPEC_ALLOW keeps older kernels from slowing the command with speculation barriers.
        let mut flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        if kernel_version() >= (5, 19) {
            flags |= libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        }
        // SAFETY: `program` and `filter` outlive the call, which copies them, and the descriptor
        // that it returns is new and has no other owner.
        unsafe {
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize))?;
            let fd =
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
            let fd = OwnedFd::from_raw_fd(check(fd as libc::c_int)?);
            // Faster hand-overs since Linux 6.6; earlier kernels refuse, which does no harm.
            libc::ioctl(fd.as_raw_fd(), NOTIF_SET_FLAGS as _, SYNC_WAKE_UP);
            Ok(Self { fd, installer: libc::gettid() as u32, _filter: filter })
        }
    }

    /// Asks `decide` about each call, until no process carries the filter.
    pub fn serve(&self, mut decide: impl FnMut(&seccomp_notif) -> Reply) {
        let fd = self.fd.as_raw_fd();
        while self.wait() {
            // SAFETY: the struct is plain integers, which the kernel wants zeroed and then fills.
            let (received, call) = unsafe {
                let mut call: seccomp_notif = zeroed();
                (libc::ioctl(fd, NOTIF_RECV as _, &mut call), call)
            };
            if received != 0 {
                // A signal withdrew the call.
                continue;
            }
            let (val, error, flags) = match decide(&call) {
                Reply::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Reply::Return(value) => (value, 0, 0),
                Reply::Fail(errno) => (0, -errno, 0),
                Reply::Open(file, flags) => match self.hand_over(&call, &file, flags) {
                    Ok(descriptor) => (descriptor.into(), 0, 0),
                    Err(_) => (0, -libc::EMFILE, 0),
                },
            };
            let response = seccomp_notif_resp { id: call.id, val, error, flags };
            // SAFETY: the kernel only reads `response`. It refuses only if the caller has died.
            unsafe { libc::ioctl(fd, NOTIF_SEND as _, &response) };
        }
    }

    fn hand_over(&self, call: &seccomp_notif, file: &File, flags: i32) -> io::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: 0,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        // SAFETY: the kernel only reads `request`.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), NOTIF_ADDFD as _, &request) })
    }

    fn wait(&self) -> bool {
        let mut watched =
            libc::pollfd { fd: self.fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`, as the count says.
        while unsafe { libc::poll(&mut watched, 1, -1) } <= 0 || watched.revents == libc::POLLERR {}
        watched.revents & libc::POLLIN != 0
    }
}

/// Reads up to `buffer.len()` bytes of another process's memory.
pub(super) fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` describes `buffer` exactly, and the kernel checks the remote range.
    let read = unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) };
    check(read as libc::c_int).map(|read| read as usize)
}

fn check(returned: libc::c_int) -> io::Result<libc::c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

fn kernel_version() -> (u32, u32) {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn program(numbers: &[libc::c_long]) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load =
        |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let answer = |action: u32| step(libc::BPF_RET | libc::BPF_K, action, 0, 0);
    let when = |test: u32, k: u32, action| [step(libc::BPF_JMP | test, k, 0, 1), answer(action)];
    let notify = libc::SECCOMP_RET_USER_NOTIF;

    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        step(libc::BPF_JMP | libc::BPF_JEQ, NATIVE_ARCH, 1, 0),
        answer(notify),
        load(offset_of!(seccomp_data, nr)),
    ];
    program.extend(when(libc::BPF_JGE, FOREIGN_NUMBERS, notify));
    // Files opened through a ring cannot be seen. Programs fall back to plain calls without one.
    let absent = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    program.extend(when(libc::BPF_JEQ, libc::SYS_io_uring_setup as u32, absent));
    let allow_where = |number: libc::c_long, argument: usize, value: u32| {
        [
            step(libc::BPF_JMP | libc::BPF_JEQ, number as u32, 0, 4),
            load(offset_of!(seccomp_data, args) + argument * size_of::<u64>()),
            step(libc::BPF_JMP | libc::BPF_JEQ, value, 0, 1),
            answer(libc::SECCOMP_RET_ALLOW),
            load(offset_of!(seccomp_data, nr)),
        ]
    };
    // Both are frequent: `send` is `sendto` with an address of no length, and Python reads the
    // monotonic clock for every lock.
    program.extend(allow_where(libc::SYS_sendto, 5, 0));
    if numbers.contains(&libc::SYS_clock_gettime) {
        program.extend(allow_where(libc::SYS_clock_gettime, 0, libc::CLOCK_MONOTONIC as u32));
    }
    program.extend(numbers.iter().flat_map(|&number| when(libc::BPF_JEQ, number as u32, notify)));
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    program
}
