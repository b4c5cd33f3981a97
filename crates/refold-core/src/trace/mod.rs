//! Observes which files and sockets a command and its children use, through seccomp user
//! notification.
//!
//! A seccomp filter belongs to one thread and to what that thread starts. So a thread made for the
//! purpose attaches the filter, starts the command in the ordinary way, and ends. Each call that
//! names a file then waits until the supervisor thread has noted it, and goes on unchanged. This is
//! observation and not a sandbox: a command that wants to mislead it can.
//!
//! A probe's commands are also confined, so that they leave no mark: see [`Confinement`].

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use linux::Tracer;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod elsewhere;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub use elsewhere::Tracer;

use std::path::PathBuf;

/// The ways in which a path was used, as bits.
pub mod uses {
    /// Its metadata was asked for.
    pub const EXAMINED: u16 = 1;
    /// It was opened for reading, and its content was not the command's own work.
    pub const READ: u16 = 2;
    pub const EXECUTED: u16 = 4;
    pub const LISTED: u16 = 8;
    /// Python's import system listed it.
    pub const SEARCHED: u16 = 16;
    pub const WRITTEN: u16 = 32;
    /// The command made it or emptied it.
    pub const CREATED: u16 = 64;
    /// The path describes a socket that the command connected or sent to, or a named pipe that it read.
    pub const CONNECTED: u16 = 128;
    /// What it held, if anything, made way for the command's own content.
    pub const EMPTIED: u16 = 1 << 8;
    /// It was removed, moved, given other metadata, or opened to be changed in place.
    pub const ALTERED: u16 = 1 << 9;
    /// A confined command would have changed it.
    pub const SPARED: u16 = 1 << 10;
}

/// The rules for a command that runs only to be looked at.
///
/// Its process group is killed at its first connection. What it writes to a file that it did not
/// make goes to a private copy, and other changes to such a file succeed without happening.
#[derive(Clone, Copy)]
pub struct Confinement {
    /// Seconds that are added to the time of day.
    pub clock_ahead: i64,
    /// Whether the thread that attaches runs the job's code itself, as in a forked child.
    pub is_in_process: bool,
}

/// Mode, size, mtime and ctime in nanoseconds, and inode.
pub type Stamp = (u32, u64, i128, i128, u64);

#[derive(Clone, Debug)]
pub struct Access {
    /// Absolute, and spelt as the command spelt it. Only links that will not outlast it are resolved.
    pub path: PathBuf,
    pub uses: u16,
    /// The file just before its first use, or `None` if there was none.
    pub stamp: Option<Stamp>,
}
