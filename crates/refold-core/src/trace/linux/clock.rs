//! Sets a command's time of day ahead, whatever its language and however it is linked.
//!
//! A program reads the clock in the vDSO, with no system call. But it finds those functions by name
//! after its first system call, and falls back on real calls if they are missing. So the supervisor
//! spoils the names in that process's copy, and then answers the calls itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashSet;
use libc::{c_long, seccomp_notif};

use super::seccomp::{NATIVE_ARCH, Reply};

/// The calls that read the clock, and those with which glibc, musl and Go begin.
pub(super) const CALLS: &[c_long] = &[
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_time,
    libc::SYS_brk,
    libc::SYS_set_tid_address,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_arch_prctl,
];

const TIMES_OF_DAY: [i32; 3] = [libc::CLOCK_REALTIME, libc::CLOCK_REALTIME_COARSE, libc::CLOCK_TAI];
/// The vDSO's table of names lies within so many bytes of its start.
const NAMES_END: usize = 4096;

pub(super) struct Clock {
    seconds_ahead: i64,
    /// Processes that are about to run a new program, and so get a new vDSO.
    starting: HashSet<u32>,
}

impl Clock {
    pub fn new(seconds_ahead: i64) -> Self {
        Self { seconds_ahead, starting: HashSet::default() }
    }

    pub fn expect_program(&mut self, pid: u32) {
        self.starting.insert(pid);
    }

    /// `None` for a call that is not among [`CALLS`].
    pub fn answer(&mut self, call: &seccomp_notif) -> Option<Reply> {
        let number = c_long::from(call.data.nr);
        if call.data.arch != NATIVE_ARCH || !CALLS.contains(&number) {
            return None;
        }
        if self.starting.remove(&call.pid) {
            // Where a process's memory cannot be written, it keeps the true time.
            let _ = hide_vdso_clock(call.pid);
        }
        Some(self.tell_time(number, call).unwrap_or(Reply::Continue))
    }

    fn tell_time(&self, number: c_long, call: &seccomp_notif) -> io::Result<Reply> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let seconds = now.as_secs() as i64 + self.seconds_ahead;
        let write = |at: u64, words: &[i64]| {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            if at == 0 { Ok(()) } else { memory(call.pid)?.write_all_at(&bytes, at) }
        };
        let [first, second, ..] = call.data.args;
        Ok(match number {
            libc::SYS_clock_gettime if TIMES_OF_DAY.contains(&(first as i32)) => {
                write(second, &[seconds, now.subsec_nanos().into()])?;
                Reply::Return(0)
            }
            libc::SYS_gettimeofday => {
                write(first, &[seconds, now.subsec_micros().into()])?;
                // The time zone, which Linux leaves at zero.
                write(second, &[0])?;
                Reply::Return(0)
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_time => {
                write(first, &[seconds])?;
                Reply::Return(seconds)
            }
            _ => Reply::Continue,
        })
    }
}

fn memory(pid: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))
}

fn hide_vdso_clock(pid: u32) -> io::Result<()> {
    let vector = fs::read(format!("/proc/{pid}/auxv"))?;
    let (entries, _) = vector.as_chunks::<8>().0.as_chunks::<2>();
    let vdso = entries.iter().find(|[key, _]| u64::from_ne_bytes(*key) == libc::AT_SYSINFO_EHDR);
    let Some(start) = vdso.map(|[_, value]| u64::from_ne_bytes(*value)) else { return Ok(()) };
    let (memory, mut top) = (memory(pid)?, [0; NAMES_END]);
    memory.read_exact_at(&mut top, start)?;
    for ending in [&b"time\0"[..], b"timeofday\0"] {
        for at in memchr::memmem::find_iter(&top, ending) {
            memory.write_all_at(b"?", start + at as u64)?;
        }
    }
    Ok(())
}
