//! Whether a file's status can stand for its bytes. Jobs and snapshots both ask here.
//!
//! A write leaves the status as it was in three cases:
//!
//! - It falls in the same clock tick as the last one.
//! - It is a store through a mapping, to a page that is already dirty. Writing the page back makes
//!   it read-only, so the next store faults, and that moves the times.
//! - It is a store through a mapping on a file system in memory, whose pages are never written back.
//!
//! Invariant: if a file is read after an [`Observation`] that is settled, any later status that is
//! equal to the observed one stands for the bytes that were read.
//!
//! Cost: one `stat` for a status, and a few calls for an observation, which may wait for the disk.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rustix::fs::StatFs;
use rustix::io::Errno;

/// File times come from a clock that ticks every 1 to 10 ms.
const TICK: Duration = Duration::from_millis(20);
/// Some file systems keep only every second, or every other one.
const COARSE_TICK: Duration = Duration::from_millis(2100);
const WORTH_A_THREAD: usize = 1000;

/// A file's status, taken before the file is read.
pub struct Observation {
    pub status: Metadata,
    /// Its times last moved more than a clock tick ago.
    pub is_quiet: bool,
    /// It is quiet, and any write from now on moves its times.
    pub is_settled: bool,
}

impl Observation {
    /// `now` must not be later than the start of the read.
    pub fn of(file: &File, now: SystemTime) -> io::Result<Self> {
        let status = file.metadata()?;
        let age = quiet_for(&status, now);
        let shows_stores = |age| match kind(&status, || rustix::fs::fstatfs(file)) {
            Kind::InMemory => false,
            Kind::Disk if system::is_spared_writing_back(file, status.size(), age) => true,
            _ => write_back(file),
        };
        let is_settled = age.is_some_and(|age| !status.is_file() || shows_stores(age));
        Ok(Self { status, is_quiet: age.is_some(), is_settled })
    }

    /// Only a regular file is opened. One that cannot be is not settled.
    pub fn at(path: &Path, now: SystemTime) -> io::Result<Self> {
        let status = fs::metadata(path)?;
        if let Some(file) = open_if_regular(path, &status) {
            return Self::of(&file, now);
        }
        let is_quiet = quiet_for(&status, now).is_some();
        Ok(Self { is_quiet, is_settled: is_quiet && !status.is_file(), status })
    }
}

/// `status`, which `stat` gave for `path`, or a newer one. NFS answers `stat` from a cache for up
/// to a minute, and asks its server when the file is opened.
pub fn fresh(path: &Path, status: Metadata) -> Metadata {
    let is_cached = kind(&status, || rustix::fs::statfs(path)) == Kind::Network;
    let opened = is_cached.then(|| open_if_regular(path, &status)).flatten();
    opened.and_then(|file| file.metadata().ok()).unwrap_or(status)
}

/// `of_status` of each path's fresh status, in order. It is `None` where there is none.
pub fn each<T: Send>(
    paths: &[PathBuf],
    threads: usize,
    of_status: impl Fn(&Metadata) -> T + Sync,
) -> Vec<Option<T>> {
    let of_path = |path: &PathBuf| Some(of_status(&fresh(path, fs::metadata(path).ok()?)));
    let of_share = |share: &[PathBuf]| share.iter().map(of_path).collect::<Vec<_>>();
    let mut shares = paths.chunks(paths.len().div_ceil(threads.max(1)).max(WORTH_A_THREAD));
    std::thread::scope(|scope| {
        let first = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(|| of_share(share))).collect();
        let mut all = of_share(first);
        all.extend(others.into_iter().flat_map(|thread| thread.join().unwrap()));
        all
    })
}

fn open_if_regular(path: &Path, status: &Metadata) -> Option<File> {
    // It may have become a pipe since.
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok();
    status.is_file().then(open).flatten()
}

/// How long ago its times last moved, if that is more than a tick.
fn quiet_for(status: &Metadata, now: SystemTime) -> Option<Duration> {
    let changed = Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32);
    let tick = if status.ctime_nsec() == 0 { COARSE_TICK } else { TICK };
    now.duration_since(SystemTime::UNIX_EPOCH + changed).ok().filter(|&age| age > tick)
}

/// Whether no page of the file is left dirty.
fn write_back(file: &File) -> bool {
    // A file system that can never be written has no `fsync`.
    system::write_pages(file)
        || matches!(rustix::fs::fsync(file), Ok(()) | Err(Errno::INVAL | Errno::ROFS))
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Kind {
    /// One of those that keep a file's pages and count its writers in the same inode.
    Disk,
    InMemory,
    Network,
    Other,
}

/// The kind of file system that a file lies on. Each device is asked once.
fn kind(status: &Metadata, ask: impl FnOnce() -> rustix::io::Result<StatFs>) -> Kind {
    static KNOWN: Mutex<BTreeMap<u64, Kind>> = Mutex::new(BTreeMap::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    // A link's `statfs` would be its target's.
    if !status.is_file() {
        return Kind::Other;
    }
    if let Some(&kind) = known().get(&status.dev()) {
        return kind;
    }
    let Ok(answer) = ask() else { return Kind::Other };
    *known().entry(status.dev()).or_insert(system::kind(&answer))
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;

    use super::{Duration, File, Kind, StatFs};

    /// Linux writes a dirty page back by itself after half a minute.
    const DIRTY_FOR: Duration = Duration::from_secs(60);
    const SLOW_TO_WRITE: u64 = 32 << 20;
    const F_SETSIG: libc::c_int = 10;
    const FS_IOC_FIEMAP: u32 = 0xC020_660B;
    const FIEMAP_FLAG_SYNC: u32 = 1;

    pub fn kind(system: &StatFs) -> Kind {
        match system.f_type as u32 {
            // ext4, XFS, Btrfs, F2FS
            0xEF53 | 0x5846_5342 | 0x9123_683E | 0xF2F5_2010 => Kind::Disk,
            // tmpfs, ramfs, hugetlbfs
            0x0102_1994 | 0x8584_58F6 | 0x9584_58F6 => Kind::InMemory,
            // NFS, CIFS, SMB2
            0x6969 | 0xFF53_4D42 | 0xFE53_4D42 => Kind::Network,
            _ => Kind::Other,
        }
    }

    /// Whether a large file that has just been written is known to be mapped by no writer. Any
    /// mapping that is made later faults at its first store.
    ///
    /// A read lease is granted only to the file's owner, and only while nobody has it open or mapped
    /// for writing. A writer that comes must wait for its end, so it is given up at once.
    pub fn is_spared_writing_back(file: &File, size: u64, age: Duration) -> bool {
        // SAFETY: these commands take an integer, and touch no memory.
        let set = |command, value: libc::c_int| unsafe {
            libc::fcntl(file.as_raw_fd(), command, value) == 0
        };
        size >= SLOW_TO_WRITE
            && age < DIRTY_FOR
            // That writer is announced by a signal. SIGIO would kill, and SIGURG is ignored.
            && set(F_SETSIG, libc::SIGURG)
            && set(libc::F_SETLEASE, libc::F_RDLCK)
            && set(libc::F_SETLEASE, libc::F_UNLCK)
    }

    /// `struct fiemap`, with room for one extent.
    #[repr(C)]
    #[derive(Default)]
    struct Extents {
        start: u64,
        length: u64,
        flags: u32,
        found: u32,
        room: u32,
        reserved: u32,
        extent: [u64; 7],
    }

    /// Asking for a file's extents writes its pages back first. Unlike `fsync` that waits for no
    /// journal, and unlike `sync_file_range` it reaches the file below an overlay.
    pub fn write_pages(file: &File) -> bool {
        let mut request =
            Extents { length: u64::MAX, flags: FIEMAP_FLAG_SYNC, room: 1, ..Extents::default() };
        // SAFETY: `request` has the kernel's layout, and room for as many extents as it says.
        unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP as _, &raw mut request) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Duration, File, Kind, StatFs};

    pub fn kind(system: &StatFs) -> Kind {
        if system.f_flags & libc::MNT_LOCAL as u32 == 0 { Kind::Network } else { Kind::Other }
    }

    pub fn is_spared_writing_back(_: &File, _: u64, _: Duration) -> bool {
        false
    }

    pub fn write_pages(_: &File) -> bool {
        false
    }
}
