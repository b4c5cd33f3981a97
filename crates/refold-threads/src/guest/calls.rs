//! The C library's functions that end a span, each exported as a jump through `ROUTES`.
//!
//! One that is missing here does no harm: a worker traps its system calls and locked instructions.
//! But what follows it is then not recorded, up to the thread's next call that is here.
//! Those of other libraries cannot be added, since they may be loaded only later.

use std::arch::naked_asm;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::{refold_enter, refold_invoke};

/// A number is the place of an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The runtime's own.
    Start,
    Finish,
    Returned,
    Pause,
    Trapped,
    Sliced,
    Create,
    Join {
        deadline: Option<usize>,
    },
    /// Takes a lock or a semaphore, which `attempt` does without waiting.
    Acquire {
        attempt: Call,
        deadline: Option<usize>,
    },
    Release {
        wakes_all: bool,
    },
    Wait {
        deadline: Option<usize>,
    },
    Signal {
        wakes_all: bool,
    },
    InitBarrier,
    Barrier,
    Yield,
    /// The real function runs, in the thread's turn.
    Plain,
    /// As `Plain`, for a lock that other threads would wait for unseen.
    LockStream {
        takes: bool,
    },
    Open {
        path: usize,
        gives_stream: bool,
    },
    Stat {
        buffer: usize,
    },
    Clock {
        buffer: usize,
    },
    /// The real function runs while other threads take their turns.
    Away,
    /// The threads are released first.
    Foreign,
}
use Kind::*;

macro_rules! calls {
    (own { $($own:ident: $own_kind:expr,)* } $($kind:expr => $($name:ident)+;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, PartialEq)]
        #[repr(usize)]
        pub enum Call { $($own,)* $($($name,)+)* }

        const TABLE: &[(Call, &str, Kind)] = &[
            $((Call::$own, "", $own_kind),)*
            $($((Call::$name, concat!(stringify!($name), "\0"), $kind),)+)*
        ];

        $($(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                naked_asm!(
                    "mov r11d, {call}",
                    "jmp qword ptr [rip + {routes} + 8 * {call}]",
                    call = const Call::$name as usize,
                    routes = sym ROUTES,
                )
            }
        )+)*
    };
}

const fn acquire(attempt: Call, deadline: Option<usize>) -> Kind {
    Acquire { attempt, deadline }
}

calls! {
    own {
        start: Start,
        finish: Finish,
        returned: Returned,
        paused: Pause,
        trapped: Trapped,
        sliced: Sliced,
        once: Plain,
        usable_size: Plain,
        start_main: Plain,
    }
    Create => pthread_create;
    Join { deadline: None } => pthread_join;
    Join { deadline: Some(2) } => pthread_timedjoin_np;
    Join { deadline: Some(3) } => pthread_clockjoin_np;
    acquire(Call::pthread_mutex_trylock, None) => pthread_mutex_lock;
    acquire(Call::pthread_mutex_trylock, Some(1)) => pthread_mutex_timedlock;
    acquire(Call::pthread_mutex_trylock, Some(2)) => pthread_mutex_clocklock;
    acquire(Call::pthread_spin_trylock, None) => pthread_spin_lock;
    acquire(Call::pthread_rwlock_tryrdlock, None) => pthread_rwlock_rdlock;
    acquire(Call::pthread_rwlock_tryrdlock, Some(1)) => pthread_rwlock_timedrdlock;
    acquire(Call::pthread_rwlock_tryrdlock, Some(2)) => pthread_rwlock_clockrdlock;
    acquire(Call::pthread_rwlock_trywrlock, None) => pthread_rwlock_wrlock;
    acquire(Call::pthread_rwlock_trywrlock, Some(1)) => pthread_rwlock_timedwrlock;
    acquire(Call::pthread_rwlock_trywrlock, Some(2)) => pthread_rwlock_clockwrlock;
    acquire(Call::sem_trywait, None) => sem_wait;
    acquire(Call::sem_trywait, Some(1)) => sem_timedwait;
    acquire(Call::sem_trywait, Some(2)) => sem_clockwait;
    Release { wakes_all: false } => pthread_mutex_unlock pthread_spin_unlock sem_post;
    Release { wakes_all: true } => pthread_rwlock_unlock;
    Wait { deadline: None } => pthread_cond_wait;
    Wait { deadline: Some(2) } => pthread_cond_timedwait;
    Wait { deadline: Some(3) } => pthread_cond_clockwait;
    Signal { wakes_all: false } => pthread_cond_signal;
    Signal { wakes_all: true } => pthread_cond_broadcast;
    InitBarrier => pthread_barrier_init;
    Barrier => pthread_barrier_wait;
    Yield => sched_yield;
    Plain =>
        pthread_mutex_trylock pthread_spin_trylock pthread_rwlock_tryrdlock
        pthread_rwlock_trywrlock sem_trywait sem_getvalue pthread_tryjoin_np pthread_detach
        pthread_sigmask pthread_setname_np pthread_setaffinity_np sched_setaffinity
        read write pread pwrite pread64 pwrite64 readv writev __read_chk __pread_chk __pread64_chk
        lseek lseek64 close mmap mmap64 munmap madvise posix_fadvise
        printf fprintf vprintf vfprintf __printf_chk __fprintf_chk __vprintf_chk __vfprintf_chk
        puts fputs fwrite fflush fread __fread_chk fgets __fgets_chk getline getdelim __getdelim
        fscanf __isoc99_fscanf __isoc23_fscanf fseek fseeko fseeko64 fclose perror
        fputc putc putchar fgetc getc getchar ungetc feof ferror ftell ftello ftello64 rewind
        dprintf __dprintf_chk setvbuf fdopen fsync ftruncate ftruncate64
        access mkdir unlink remove rename opendir readdir readdir64 closedir
        time clock getrusage sysconf getpid localtime localtime_r gmtime gmtime_r mktime
        rand srand random srandom;
    LockStream { takes: true } => flockfile;
    LockStream { takes: false } => funlockfile;
    Open { path: 0, gives_stream: false } => open open64 __open_2 __open64_2 creat creat64;
    Open { path: 1, gives_stream: false } => openat openat64 __openat_2 __openat64_2;
    Open { path: 0, gives_stream: true } => fopen fopen64 freopen freopen64;
    Stat { buffer: 1 } => stat stat64 fstat fstat64 lstat lstat64;
    Stat { buffer: 2 } =>
        fstatat fstatat64 __xstat __xstat64 __fxstat __fxstat64 __lxstat __lxstat64;
    Clock { buffer: 0 } => gettimeofday timespec_get;
    Clock { buffer: 1 } => clock_gettime;
    Away =>
        sleep usleep nanosleep clock_nanosleep sigwait sigwaitinfo sigtimedwait sigsuspend pause
        poll ppoll select pselect epoll_wait accept accept4;
    Foreign => fork dlopen syscall pthread_cancel thrd_create makecontext;
}

static ROUTES: [AtomicUsize; TABLE.len()] = [const { AtomicUsize::new(0) }; TABLE.len()];
pub static REAL: [AtomicUsize; TABLE.len()] = [const { AtomicUsize::new(0) }; TABLE.len()];

/// Which calls come to the runtime. The others go straight to the real function.
pub fn route(is_followed: impl Fn(Kind) -> bool) {
    for &(call, _, kind) in TABLE {
        let target = if is_followed(kind) { refold_enter as *const () as _ } else { call.real() };
        ROUTES[call as usize].store(target, Relaxed);
    }
}

pub fn resolve() {
    let wrapped_by_hand = [
        (Call::once, "pthread_once\0"),
        (Call::usable_size, "malloc_usable_size\0"),
        (Call::start_main, "__libc_start_main\0"),
    ];
    let named = TABLE.iter().filter(|row| !row.1.is_empty()).map(|row| (row.0, row.1));
    // The last look-up succeeds, which leaves nothing for the program's `dlerror`.
    for (call, name) in named.chain(wrapped_by_hand) {
        // Condition variables have an older version of another layout, and `__xstat` has only one.
        let version = match call.kind() {
            Wait { deadline: None | Some(2) } | Signal { .. } => Some(c"GLIBC_2.3.2"),
            Stat { .. } if name.starts_with("__") => Some(c"GLIBC_2.2.5"),
            _ => None,
        };
        // SAFETY: the names end in a zero.
        let real = unsafe {
            match version {
                Some(it) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr().cast(), it.as_ptr()),
                None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()),
            }
        };
        REAL[call as usize].store(real as usize, Relaxed);
    }
    route(|_| false);
}

impl Call {
    pub fn numbered(number: usize) -> Self {
        TABLE[number].0
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].1.trim_end_matches('\0')
    }

    pub fn kind(self) -> Kind {
        TABLE[self as usize].2
    }

    pub fn real(self) -> usize {
        REAL[self as usize].load(Relaxed)
    }

    /// Calls the real function.
    ///
    /// # Safety
    /// `args` must suit it, and be at most four.
    pub unsafe fn invoke(self, args: &[usize]) -> usize {
        let arg = |index: usize| args.get(index).copied().unwrap_or(0);
        // SAFETY: a function ignores the registers of arguments that it does not have.
        unsafe { refold_invoke(arg(0), arg(1), arg(2), arg(3), self.real()) }
    }
}
