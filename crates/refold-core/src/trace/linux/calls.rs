//! The system calls that name files and sockets, and what each says about them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{c_long, seccomp_notif};

use super::seccomp::{FOREIGN_NUMBERS, NATIVE_ARCH, read_memory};
use super::sockets::Address;

pub(super) enum Event {
    Examine(PathBuf),
    /// With the flags of `open(2)`.
    Open(PathBuf, i32),
    Execute(PathBuf),
    List(PathBuf),
    /// The path is made, if nothing is there.
    Make(PathBuf),
    /// Another file takes this name.
    Replace(PathBuf),
    /// The file is removed, moved, cut short or given other metadata, without being opened.
    Alter(PathBuf),
    Bind(Address),
    Connect(Address),
}

/// The call cannot be observed: it is of another ABI, its process hides its memory, or paths will
/// mean other files to that process than to refold.
pub(super) struct Opaque;

/// Which argument holds a path: one relative to the working folder, or to the descriptor before it.
#[derive(Clone, Copy)]
enum Name {
    Plain(usize),
    At(usize),
}

#[derive(Clone, Copy)]
enum Call {
    Examine(Name),
    /// The flags follow the path.
    Open(Name),
    /// A pointer to the flags follows the path.
    OpenHow(Name),
    Execute(Name),
    List,
    Make(Name),
    #[cfg(target_arch = "x86_64")]
    Create(Name),
    Truncate(Name),
    /// The first path's content appears under the second.
    Transfer(Name, Name),
    Alter(Name),
    Bind,
    /// This argument points to the address, and the next is its length.
    Connect(usize),
    /// The second argument points to a `msghdr`.
    Send,
    Unfollowable,
}

use Name::{At, Plain};

const CALLS: &[(c_long, Call)] = &[
    (libc::SYS_newfstatat, Call::Examine(At(1))),
    (libc::SYS_openat, Call::Open(At(1))),
    (libc::SYS_openat2, Call::OpenHow(At(1))),
    (libc::SYS_statx, Call::Examine(At(1))),
    (libc::SYS_faccessat, Call::Examine(At(1))),
    (libc::SYS_faccessat2, Call::Examine(At(1))),
    (libc::SYS_readlinkat, Call::Examine(At(1))),
    (libc::SYS_chdir, Call::Examine(Plain(0))),
    (libc::SYS_execve, Call::Execute(Plain(0))),
    (libc::SYS_execveat, Call::Execute(At(1))),
    (libc::SYS_getdents64, Call::List),
    (libc::SYS_mkdirat, Call::Make(At(1))),
    (libc::SYS_mknodat, Call::Make(At(1))),
    (libc::SYS_symlinkat, Call::Make(At(2))),
    (libc::SYS_linkat, Call::Transfer(At(1), At(3))),
    (libc::SYS_renameat, Call::Transfer(At(1), At(3))),
    (libc::SYS_renameat2, Call::Transfer(At(1), At(3))),
    (libc::SYS_truncate, Call::Truncate(Plain(0))),
    (libc::SYS_bind, Call::Bind),
    (libc::SYS_connect, Call::Connect(1)),
    (libc::SYS_sendto, Call::Connect(4)),
    (libc::SYS_sendmsg, Call::Send),
    (libc::SYS_sendmmsg, Call::Send),
    (libc::SYS_mount, Call::Unfollowable),
    (libc::SYS_move_mount, Call::Unfollowable),
    (libc::SYS_chroot, Call::Unfollowable),
    (libc::SYS_pivot_root, Call::Unfollowable),
    (libc::SYS_setns, Call::Unfollowable),
    (libc::SYS_open_by_handle_at, Call::Unfollowable),
    (libc::SYS_unlinkat, Call::Alter(At(1))),
    (libc::SYS_fchmodat, Call::Alter(At(1))),
    (libc::SYS_fchownat, Call::Alter(At(1))),
    (libc::SYS_utimensat, Call::Alter(At(1))),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, Call)] = &[
    (libc::SYS_open, Call::Open(Plain(0))),
    (libc::SYS_creat, Call::Create(Plain(0))),
    (libc::SYS_stat, Call::Examine(Plain(0))),
    (libc::SYS_lstat, Call::Examine(Plain(0))),
    (libc::SYS_access, Call::Examine(Plain(0))),
    (libc::SYS_readlink, Call::Examine(Plain(0))),
    (libc::SYS_getdents, Call::List),
    (libc::SYS_mkdir, Call::Make(Plain(0))),
    (libc::SYS_mknod, Call::Make(Plain(0))),
    (libc::SYS_symlink, Call::Make(Plain(1))),
    (libc::SYS_link, Call::Transfer(Plain(0), Plain(1))),
    (libc::SYS_rename, Call::Transfer(Plain(0), Plain(1))),
    (libc::SYS_unlink, Call::Alter(Plain(0))),
    (libc::SYS_rmdir, Call::Alter(Plain(0))),
    (libc::SYS_chmod, Call::Alter(Plain(0))),
    (libc::SYS_chown, Call::Alter(Plain(0))),
    (libc::SYS_lchown, Call::Alter(Plain(0))),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, Call)] = &[];

pub(super) fn numbers() -> Vec<c_long> {
    CALLS.iter().chain(OLDER_CALLS).map(|(number, _)| *number).collect()
}

pub(super) fn decode(call: &seccomp_notif) -> Result<Vec<Event>, Opaque> {
    if call.data.arch != NATIVE_ARCH || call.data.nr as u32 >= FOREIGN_NUMBERS {
        return Err(Opaque);
    }
    let kind = CALLS.iter().chain(OLDER_CALLS).find(|(n, _)| *n == c_long::from(call.data.nr));
    match events(call, kind.ok_or(Opaque)?.1) {
        Ok(events) => Ok(events),
        // An empty path, a bad pointer or descriptor, or a dead caller: no file is named.
        Err(e) if matches!(e.raw_os_error(), Some(libc::ENOENT | libc::EFAULT | libc::ESRCH)) => {
            Ok(Vec::new())
        }
        Err(_) => Err(Opaque),
    }
}

fn events(call: &seccomp_notif, kind: Call) -> io::Result<Vec<Event>> {
    let args = call.data.args;
    let address = |at: usize| Address::read(call.pid, args[at], args[at + 1] as u32);
    Ok(match kind {
        Call::Examine(name) => vec![Event::Examine(path(call, name)?)],
        Call::Open(name @ (Plain(at) | At(at))) => {
            vec![Event::Open(path(call, name)?, args[at + 1] as i32)]
        }
        Call::OpenHow(name @ (Plain(at) | At(at))) => {
            let mut flags = [0; 8];
            read_memory(call.pid, args[at + 1], &mut flags)?;
            vec![Event::Open(path(call, name)?, u64::from_ne_bytes(flags) as i32)]
        }
        Call::Execute(name) => vec![Event::Execute(path(call, name)?)],
        Call::List => vec![Event::List(descriptor(call.pid, args[0] as i32)?)],
        Call::Make(name) => vec![Event::Make(path(call, name)?)],
        #[cfg(target_arch = "x86_64")]
        Call::Create(name) => {
            vec![Event::Open(path(call, name)?, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC)]
        }
        Call::Truncate(name) => {
            let path = path(call, name)?;
            vec![Event::Alter(path.clone()), Event::Open(path, libc::O_WRONLY | libc::O_TRUNC)]
        }
        Call::Transfer(from, to) => {
            let (from, to) = (path(call, from)?, path(call, to)?);
            let read = Event::Open(from.clone(), libc::O_RDONLY);
            vec![Event::Alter(from), read, Event::Replace(to)]
        }
        Call::Alter(name) => vec![Event::Alter(path(call, name)?)],
        Call::Bind => address(1)?.map(Event::Bind).into_iter().collect(),
        Call::Connect(at) => address(at)?.map(Event::Connect).into_iter().collect(),
        Call::Send => {
            Address::of_message(call.pid, args[1])?.map(Event::Connect).into_iter().collect()
        }
        Call::Unfollowable => return Err(io::ErrorKind::Unsupported.into()),
    })
}

fn path(call: &seccomp_notif, name: Name) -> io::Result<PathBuf> {
    let (folder, address) = match name {
        Plain(at) => (libc::AT_FDCWD, call.data.args[at]),
        At(at) => (call.data.args[at - 1] as i32, call.data.args[at]),
    };
    let given = string(call.pid, address)?;
    if given.as_os_str().is_empty() {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let whole = if given.is_absolute() { given } else { descriptor(call.pid, folder)?.join(given) };
    Ok(whole.components().collect())
}

pub(super) fn descriptor(pid: u32, fd: i32) -> io::Result<PathBuf> {
    std::fs::read_link(match fd {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        _ => format!("/proc/{pid}/fd/{fd}"),
    })
}

fn string(pid: u32, mut address: u64) -> io::Result<PathBuf> {
    // Reads never cross a page boundary, past which there may be nothing.
    const STEP: u64 = 256;
    let mut bytes = Vec::new();
    while bytes.len() < libc::PATH_MAX as usize {
        let buffer = &mut [0; STEP as usize][..(STEP - address % STEP) as usize];
        let read = read_memory(pid, address, buffer)?;
        let end = memchr::memchr(0, &buffer[..read]);
        bytes.extend_from_slice(&buffer[..end.unwrap_or(read)]);
        if end.is_some() {
            break;
        }
        address += read as u64;
    }
    Ok(OsString::from_vec(bytes).into())
}
