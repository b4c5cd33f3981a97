//! What `refold exec` needs of Linux, and Python does not always offer.

use std::io;
use std::os::fd::OwnedFd;

/// Whether the programs that this thread starts get the same addresses each time. Gives what held
/// before.
#[cfg(target_os = "linux")]
pub fn fix_addresses(are_fixed: bool) -> io::Result<bool> {
    // SAFETY: it takes and gives only numbers.
    let set = |persona: libc::c_int| match unsafe { libc::personality(persona as u32 as _) } {
        -1 => Err(io::Error::last_os_error()),
        before => Ok(before),
    };
    let (before, flag) = (set(-1)?, libc::ADDR_NO_RANDOMIZE);
    set(if are_fixed { before | flag } else { before & !flag })?;
    Ok(before & flag != 0)
}

/// An empty file in memory, which the programs that are started inherit.
#[cfg(target_os = "linux")]
pub fn file_for_runtime() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("refold-runtime", rustix::fs::MemfdFlags::empty())?)
}

#[cfg(not(target_os = "linux"))]
pub fn fix_addresses(_: bool) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn file_for_runtime() -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
