//! Forked copies of the program's process, which run spans and leave no trace but their records.

mod loads;
mod pages;
mod recording;
mod signals;
mod unread;

use std::ffi::CString;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use bytemuck::Zeroable;

use self::pages::Pages;
use self::signals::Watch;
use crate::code::Code;
use crate::fleeting::Fleeting;
use crate::guest::calls;
use crate::guest::frame::refold_run;
use crate::inputs::Inputs;
use crate::layout::{self, THREADS};
use crate::maps::Maps;
use crate::span::{Hashes, Read, Span};
use crate::sys::{self, Errno, File, syscall};
use crate::times::Times;
use crate::{Range, compare, sites};

const ARCH_SET_FS: usize = 0x1002;
const PR_SET_SYSCALL_USER_DISPATCH: usize = 59;

/// The frozen process.
pub struct Scene<'a> {
    pub maps: &'a Maps,
    pub code: &'a Code,
    pub inputs: &'a Inputs,
    pub fleeting: &'a Fleeting,
    pub times: &'a Times,
    pub stacks: Vec<Range>,
    /// In order, the part of each stack that no other thread can have a pointer to.
    pub unused: Vec<Range>,
}

pub struct Task {
    pub key: u64,
    pub frame: usize,
    pub pointer: usize,
    pub slot: usize,
    pub stack: Range,
    /// How many of its accesses may be noted to the byte.
    pub steps: usize,
    pub may_spin: bool,
    pub site: u64,
    /// The pages that the last span of its site used too often for that.
    pub hot: Vec<usize>,
    /// In order. A fault in the first page of one opens it all.
    pub habits: Vec<Range>,
    /// It is the answer, unless one of the `doubts` differs.
    pub recorded: Option<Span>,
    pub doubts: Vec<Read>,
}

/// What the workers of a round share with the program's process.
#[repr(C)]
pub struct Board {
    taken: AtomicUsize,
    error: AtomicI32,
    /// Of the spans that are done.
    work: AtomicU64,
    spans: [[AtomicU64; 8]; THREADS],
}

fn board() -> &'static Board {
    // SAFETY: `start` has mapped it, and it is all atomics.
    unsafe { &*(layout::BOARD as *const Board) }
}

/// Whether this kernel has all that workers need, which Linux 5.14 does.
pub fn is_supported() -> bool {
    syscall!(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, 0).is_ok()
        && sys::populate(layout::BOARD..layout::BOARD + layout::PAGE).is_ok()
}

/// Also gives the processor time of the trial.
pub fn is_long(scene: &Scene, task: &Task) -> sys::Result<(bool, u64)> {
    let spent = in_workers(1, |_| {
        let mut watch = Watch::new(prepare(scene)?, None)?;
        let work = run_span(&mut watch, task)?.1;
        board().work.store(work, SeqCst);
        Ok(())
    })?;
    Ok((board().work.load(SeqCst) >= sites::LONG, spent))
}

/// One worker for each segment. They give up once they have lost `credit` nanoseconds more than
/// they have recorded. Gives the spans, and the time lost.
pub fn run(
    scene: &Scene,
    tasks: &[Task],
    segments: &[(u64, CString)],
    credit: u64,
) -> sys::Result<(Vec<Span>, u64)> {
    let posted = &board().spans[..tasks.len()];
    posted.iter().flatten().for_each(|number| number.store(0, SeqCst));
    let spent = in_workers(segments.len(), |worker| {
        let (segment, path) = &segments[worker];
        let (file, pagemap) = (File::append_to(path)?, File::open(c"/proc/self/pagemap")?);
        let mut watch = Watch::new(prepare(scene)?, Some(credit / segments.len() as u64))?;
        let mut hashes = Hashes::default();
        loop {
            let index = board().taken.fetch_add(1, SeqCst);
            let Some(task) = tasks.get(index).filter(|_| watch.has_credit()) else { return Ok(()) };
            let span = match task.recorded {
                Some(span) if all_hold(&task.doubts, scene.maps, &mut hashes)? => span,
                _ => {
                    let (end, work) = run_span(&mut watch, task)?;
                    let (key, segment, end) = (task.key, *segment, end as u64);
                    let span = Span { key, segment, work, end, ..Span::zeroed() };
                    board().work.fetch_add(work, SeqCst);
                    recording::write(&mut watch.pages, span, &file, &pagemap, &mut hashes)?
                }
            };
            watch.pages.end()?;
            watch.done += span.work;
            // `end` comes last, and says that the rest is there.
            posted[index].iter().zip(span.numbers()).for_each(|(to, from)| to.store(from, SeqCst));
        }
    })?;
    let span =
        |numbers: &[AtomicU64; 8]| bytemuck::cast(numbers.each_ref().map(|n| n.load(SeqCst)));
    Ok((posted.iter().map(span).collect(), spent.saturating_sub(board().work.load(SeqCst))))
}

fn all_hold(reads: &[Read], maps: &Maps, hashes: &mut Hashes) -> sys::Result<bool> {
    for run in reads.chunk_by(|one, next| one.end == next.start) {
        let pages = run[0].start..run[run.len() - 1].end;
        sys::protect(pages.clone(), libc::PROT_READ)?;
        // SAFETY: they have just been opened.
        let hold = run.iter().all(|read| unsafe { compare::hash_holds(read, maps, hashes) });
        sys::protect(pages, libc::PROT_NONE)?;
        if !hold {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives the processor time that they took.
fn in_workers(count: usize, work: impl Fn(usize) -> sys::Result<()>) -> sys::Result<u64> {
    board().taken.store(0, SeqCst);
    board().work.store(0, SeqCst);
    // No handler of the program's may run in a worker.
    let (parent, blocked) = (syscall!(SYS_getpid)?, sys::block_signals(!0));
    let fork = |number| match syscall!(SYS_clone, 0) {
        // With no flags its end sends no signal, and the program's `wait` does not see it.
        Ok(0) => {
            let _ = syscall!(SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if syscall!(SYS_getppid) == Ok(parent) {
                work(number).unwrap_or_else(|errno| board().error.store(errno.0, SeqCst));
            }
            sys::exit(0)
        }
        outcome => outcome,
    };
    let workers: Vec<_> = (0..count).map(fork).collect();
    sys::block_signals(blocked);
    let mut spent = 0;
    for &worker in workers.iter().flatten() {
        // It starts with the user's and the system's seconds and microseconds.
        let mut usage = [0u64; size_of::<libc::rusage>() / 8];
        while syscall!(SYS_wait4, worker, 0, libc::__WALL, usage.as_mut_ptr())
            == Err(Errno(libc::EINTR))
        {}
        spent += (usage[0] + usage[2]) * 1_000_000_000 + (usage[1] + usage[3]) * 1000;
    }
    match board().error.load(SeqCst) {
        0 => workers[0].map(|_| spent),
        errno => Err(Errno(errno)),
    }
}

/// From here on, whatever is no function of memory traps, and so does any first touch of a page.
fn prepare<'a>(scene: &'a Scene) -> sys::Result<Pages<'a>> {
    calls::route(|_| true);
    scene.code.set_traps()?;
    syscall!(SYS_setrlimit, libc::RLIMIT_CORE, [0u64; 2].as_ptr())?;
    let allowed = &scene.code.own_text;
    syscall!(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, 1, allowed.start, allowed.len())?;
    Pages::hide(scene)
}

/// Gives the frame that it ends in, and its work.
fn run_span(watch: &mut Watch, task: &Task) -> sys::Result<(usize, u64)> {
    watch.pages.begin(task)?;
    syscall!(SYS_arch_prctl, ARCH_SET_FS, task.pointer)?;
    // SAFETY: the thread stands at this frame, and nothing that it does here leaves the worker.
    let (end, work) = watch.over(|| unsafe { refold_run(task.frame) })?;
    if task.stack.contains(&end) { Ok((end, work)) } else { Err(Errno(libc::EFAULT)) }
}
