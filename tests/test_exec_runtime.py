"""What programs do that the runtime of `refold exec` must follow, or know that it cannot."""

import os
import signal
import time

import pytest

from shell import eventually

FOLLOWED = {
    "read-write lock": """
        static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
        static uint64_t total, base = 7;
        static void *work(void *argument) {
            pthread_rwlock_rdlock(&lock);
            uint64_t part = churn(base + ME);
            pthread_rwlock_unlock(&lock);
            pthread_rwlock_wrlock(&lock);
            total += churn(part);
            pthread_rwlock_unlock(&lock);
            return 0;
        }
        int main(void) { RUN(8, work); printf("%lu\\n", total); }""",
    "semaphores in a chain": """
        static sem_t turns[9];
        static uint64_t value;
        static void *work(void *argument) {
            uint64_t own = churn(ME);
            sem_wait(&turns[ME]);
            value = churn(value + own);
            sem_post(&turns[ME + 1]);
            return 0;
        }
        int main(void) {
            for (int n = 0; n < 9; n++) sem_init(&turns[n], 0, n == 0);
            RUN(8, work);
            printf("%lu\\n", value);
        }""",
    "once, keys, thread-local storage and pthread_exit": """
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
        static pthread_key_t key;
        static __thread uint64_t own;
        static uint64_t total;
        static void add(void *value) {
            pthread_mutex_lock(&lock), pthread_mutex_lock(&lock);
            total += own + (uintptr_t)value;
            pthread_mutex_unlock(&lock), pthread_mutex_unlock(&lock);
        }
        static void begin(void) { total = 1, pthread_key_create(&key, add); }
        static void *work(void *argument) {
            pthread_once(&once, begin);
            own = churn(ME);
            pthread_setspecific(key, (void *)5);
            pthread_exit((void *)(own % 100));
        }
        int main(void) { RUN(8, work); printf("%lu %p\\n", total, shares[3].result); }""",
    "printing from threads": """
        static pthread_barrier_t barrier;
        static void *work(void *argument) {
            printf("%s %d %d %d %d %d %d %.1f\\n", "begun", 1, 2, 3, 4, 5, 6, 7.5);
            uint64_t value = churn(ME);
            for (int turn = 0; turn < 4; turn++) {
                pthread_barrier_wait(&barrier);
                if (turn == ME) putchar('>'), printf("%lu\\n", churn(value));
            }
            return 0;
        }
        int main(void) { pthread_barrier_init(&barrier, 0, 4); RUN(4, work); }""",
    "a call with a hidden lock, amid floating-point work": """
        static double results[4];
        static void *work(void *argument) {
            long double x = ME;
            fesetround(FE_UPWARD);
            for (int n = 0; n < 2000000; n++) {
                time_t day = 86400L * n;
                struct tm parts;
                x = x / 3 + sqrt(n);
                if (n == 500000) x += ME ? gmtime_r(&day, &parts)->tm_year : !getpid();
            }
            results[ME] = x;
            return 0;
        }
        int main(void) { RUN(4, work); printf("%a %a\\n", results[0], results[3]); }""",
    "deadlines, sleeps and a detached thread": """
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
        static uint64_t value;
        static void *work(void *argument) {
            uint64_t own = churn(1);
            usleep(20000);
            pthread_mutex_lock(&lock), value = own, pthread_mutex_unlock(&lock);
            return argument;
        }
        int main(void) {
            pthread_t id;
            struct timespec soon;
            int outcome = 0;
            pthread_mutex_lock(&lock);
            pthread_create(&id, 0, work, 0), pthread_detach(id);
            while (!value) {
                clock_gettime(CLOCK_REALTIME, &soon);
                soon.tv_nsec += 5000000, soon.tv_sec += soon.tv_nsec / 1000000000;
                soon.tv_nsec %= 1000000000;
                outcome = pthread_cond_timedwait(&never, &lock, &soon);
            }
            printf("%lu %d\\n", value, outcome == ETIMEDOUT);
        }""",
    "threads that start threads, and outlive main": """
        static void *leaf(void *argument) { return (void *)churn(ME); }
        static void *work(void *argument) {
            struct share own[4];
            for (int round = 0; round < 3; round++) {
                share_out(4, 4, own, leaf);
                printf("%p\\n", own[round].result);
            }
            return argument;
        }
        int main(void) { pthread_t id; pthread_create(&id, 0, work, 0); pthread_exit(0); }""",
    "a lock that refuses its holder, and a pause that an alarm ends": """
        static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
        static void ring(int number) {}
        static void *work(void *argument) {
            uint64_t value = 0;
            for (int n = 0; n < 40; n++) value = churn(value);
            return (void *)value;
        }
        int main(void) {
            pthread_t id;
            void *value;
            pthread_create(&id, 0, work, 0), pthread_mutex_lock(&lock);
            printf("%d\\n", pthread_mutex_lock(&lock));
            signal(SIGALRM, ring), ualarm(100000, 0), pause();
            pthread_join(id, &value), printf("%p\\n", value);
        }""",
    "a locked stream, stacks from malloc, and a share for main": """
        static void *work(void *argument) {
            flockfile(stdout), fputc('a' + churn(1) % 26, stdout), funlockfile(stdout);
            return (void *)churn((uintptr_t)argument);
        }
        int main(void) {
            pthread_t ids[4];
            pthread_attr_t attributes;
            pthread_attr_init(&attributes);
            for (uintptr_t n = 0; n < 4; n++) {
                pthread_attr_setstack(&attributes, malloc(1 << 20), 1 << 20);
                pthread_create(&ids[n], &attributes, work, (void *)n);
            }
            uint64_t total = churn(getpid() > 0);
            void *value;
            for (int n = 0; n < 4; n++) pthread_join(ids[n], &value), total += (uintptr_t)value;
            printf("%lu\\n", total);
        }""",
    "a long loop that looks idle, and writes what it has read": """
        static struct { volatile long rounds; volatile long double sum; } own[2];
        static void *work(void *argument) {
            for (int n = 0; n < 30; n++) own[ME].sum += own[ME].rounds;
            own[ME].rounds = 1;
            while (own[ME].sum < 1e8) own[ME].sum += 1;
            return 0;
        }
        int main(void) { RUN(2, work); printf("%Lf\\n", own[1].sum); }""",
    "every kind of allocation": """
        #include <malloc.h>
        static void *work(void *argument) {
            uint64_t state = churn(ME), sum = 0;
            unsigned char *blocks[64] = {0};
            size_t sizes[64] = {0};
            for (int n = 0; n < 3000; n++) {
                state = state * 6364136223846793005 + 1;
                size_t at = state >> 58, size = 1 + (state >> 20) % (8 << (state >> 50) % 14);
                size_t alignment = 16 << (state >> 44) % 13, kept = 0;
                if (n % 3) free(blocks[at]);
                if (n % 3 == 0) blocks[at] = realloc(blocks[at], size);
                if (n % 3 == 0) kept = fmin(size, sizes[at]);
                if (n % 3 == 1) blocks[at] = calloc(kept = size, 1);
                if (n % 3 == 2) blocks[at] = memalign(alignment, size);
                if (n % 3 == 2) sum += (uintptr_t)blocks[at] % alignment;
                sum += malloc_usable_size(blocks[at]) < size;
                for (size_t k = 0; k < kept; k++) sum = 31 * sum + blocks[at][k];
                memset(blocks[at], n, sizes[at] = size);
            }
            char *huge = malloc(100 << 20);
            sum += (((volatile char *)huge)[99 << 20] = 1) + !malloc(-1UL / (4 + ME));
            free(huge);
            return (void *)sum;
        }
        int main(void) { RUN(3, work); printf("%p %p\\n", shares[0].result, shares[2].result); }""",
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_it_is_followed_and_reused(threads, case):
    program = threads.compile("#include <fenv.h>\n" + FOLLOWED[case])

    first, again = threads.same(program), threads.same(program)

    assert "natively" not in first.reasons + again.reasons
    assert again.report.tasks_reused > again.report.tasks_run


@pytest.mark.parametrize("flags", [("-O0",), ("-no-pie",), ("-O3", "-march=native")])
def test_a_file_is_mapped_privately_and_written_and_another_is_shared(threads, flags):
    source = """
        static uint64_t *numbers, *results;
        static void *work(void *argument) {
            results[ME] = churn(numbers[ME << 16] += 1);
            for (int n = 0; n < 1 << 16; n++) results[ME] += numbers[(ME << 16) + n];
            return 0;
        }
        int main(void) {
            int in = open("input", O_RDONLY);
            int out = open("output", O_RDWR | O_CREAT | O_TRUNC, 0600);
            numbers = mmap(0, 8 << 19, PROT_READ | PROT_WRITE, MAP_PRIVATE, in, 0);
            require(!ftruncate(out, 64), "output");
            results = mmap(0, 64, PROT_READ | PROT_WRITE, MAP_SHARED, out, 0);
            numbers[(2 << 16) + 40000] = atoi(getenv("PATCH"));
            RUN(8, work);
            for (uint64_t result; read(out, &result, 8) == 8;) printf("%lu\\n", result);
        }"""
    program = threads.compile(source, *flags)
    threads.write("input", bytes(8 << 19))
    threads.same(program, PATCH="1")

    run = threads.same(program, PATCH="2")

    assert (run.report.tasks_run, run.report.tasks_reused) == (1, 7)


def test_the_scan_does_not_vouch_for_what_a_span_read_in_a_private_copy(threads):
    program = threads.compile("""
        static char *text;
        static void *work(void *argument) { return (void *)churn(text[ME * 4096]); }
        int main(void) {
            text = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, open("input", O_RDONLY), 0);
            if (getenv("LOWER")) text[0] |= 32;
            RUN(2, work);
            printf("%p\\n", shares[0].result);
        }""")
    threads.write("input", "w" * 8192)
    threads.same(program)
    threads.write("input", "W" + "w" * 8191)
    threads.same(program, LOWER="1")

    threads.same(program)


def test_a_span_that_writes_what_it_wrote_before_changes_nothing_downstream(threads):
    program = threads.compile("""
        static const uint64_t *numbers;
        static uint64_t parities[4];
        static void *reduce(void *argument) {
            parities[ME] = numbers[ME * 512] % 2 + churn(ME);
            return 0;
        }
        static void *combine(void *argument) {
            return (void *)churn(parities[0] + parities[1] + parities[2] + parities[3] + ME);
        }
        int main(void) {
            size_t size;
            numbers = map_file("input", &size);
            RUN(4, reduce), RUN(4, combine);
            printf("%p\\n", shares[0].result);
        }""")
    counts = []
    for number in (0, 2, 3):
        threads.write("input", bytes([number]).ljust(4 * 4096, b"\0"))
        counts.append(threads.same(program).report.tasks_run)
    assert counts == [8, 1, 5]


def test_a_thread_takes_a_new_path(threads):
    program = threads.compile("""
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static const char *counts;
        static uint64_t total;
        static void *work(void *argument) {
            for (int n = 0; n < counts[ME * 4096]; n++) {
                uint64_t part = churn(n + ME);
                pthread_mutex_lock(&lock), total += part, pthread_mutex_unlock(&lock);
            }
            return 0;
        }
        int main(void) {
            size_t size;
            counts = map_file("input", &size);
            RUN(8, work);
            printf("%lu\\n", total);
        }""")
    for count in (3, 6, 0, 2):
        threads.write("input", b"".join(bytes([n]) * 4096 for n in [3, 3, count, *[3] * 5]))
        run = threads.same(program)
        assert count == 3 or run.report.tasks_run <= count + 1 < 21 <= run.report.tasks_reused


# Each job reads its own fields too often for each read to be noted.
TIMED = """
    struct job { volatile uint64_t rounds, result; struct stat status; };
    static struct job in_static_data[2];
    static void *work(void *argument) {
        struct job *job = argument;
        struct stat own;
        %s;
        for (uint64_t n = 0; n < job->rounds; n++) job->result += n;
        %s;
        return 0;
    }
    int main(void) {
        struct job on_the_stack[2], *jobs = %s;
        pthread_t ids[2];
        for (int n = 0; n < 2; n++) {
            jobs[n].rounds = 1000000, jobs[n].result = n, stat("input", &jobs[n].status);
            pthread_create(&ids[n], 0, work, &jobs[n]);
        }
        for (int n = 0; n < 2; n++) pthread_join(ids[n], 0), printf("%%lu\\n", jobs[n].result);
    }"""
USES = {
    "not at all": ("", "", "on_the_stack"),
    "first": ("job->result = 3 * job->status.st_mtim.tv_nsec", "", "on_the_stack"),
    "first, by a later thread": (
        "if (job->result) job->result = 3 * job->status.st_mtim.tv_nsec",
        "",
        "on_the_stack",
    ),
    "last, as a copy": ("", "job->result = job->status.st_mtim.tv_nsec", "on_the_stack"),
    "last, in static data": ("", "job->result += job->status.st_mtim.tv_nsec", "in_static_data"),
    "last, its own": ('stat("input", &own)', "job->result += own.st_mtim.tv_nsec", "on_the_stack"),
}


@pytest.mark.parametrize("use", USES)
def test_the_time_of_a_file_counts_where_a_span_uses_it(threads, use):
    program = threads.compile(TIMED % USES[use], "-O0")
    threads.write("input", "the same")
    for nanoseconds in (10**18 + 123_456_789, 10**18 + 987_654_321):
        os.utime(threads / "input", ns=(nanoseconds, nanoseconds))
        run = threads.same(program, flags=["-j1"])
    assert (run.report.tasks_run == 0) == (use == "not at all")


def test_system_calls_of_reused_threads_still_happen(threads):
    program = threads.compile("""
        static void *work(void *argument) {
            char name[] = {'0' + ME, 0};
            uint64_t value = churn(ME);
            mkdir(name, 0700);
            dprintf(open("log", O_WRONLY | O_CREAT | O_APPEND, 0600), "%lu\\n", value);
            return 0;
        }
        int main(void) { RUN(4, work); }""")
    threads.exec(program)
    (threads / "2").rmdir()

    run = threads.exec(program)

    lines = (threads / "log").read_text().split()
    assert run.report.tasks_reused == 4
    assert (threads / "2").is_dir()
    assert (len(lines), len({*lines})) == (8, 4)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("exit(7)", 7),
        ("_exit(125)", 125),
        ("abort()", -signal.SIGABRT),
        ("*(volatile int *)8 = 1", -11),
    ],
)
def test_a_thread_ends_the_program(threads, ending, status):
    program = threads.compile(f"""
        static void *work(void *argument) {{
            if (churn(ME) && ME == 1) {ending};
            return 0;
        }}
        int main(void) {{ puts("once"), fflush(stdout); RUN(2, work); }}""")
    for reused in (0, 2):
        run = threads.exec(program, status=status)
        assert (run.text, run.report.tasks_reused) == ("once\n", reused)


REFUSED = {
    "statically linked": ("(void)0", "-static"),
    "starts other processes (it calls fork)": ("if (!fork()) _exit(0)",),
    "raw system calls": ("syscall(202, &total, 1, 1)",),
    "uses OpenMP": ('_Pragma("omp parallel") churn(getpid())', "-fopenmp"),
    "locked instructions": ("__atomic_fetch_add(&total, 1, __ATOMIC_SEQ_CST)",),
    "processor's clock": ("total += !__builtin_ia32_rdtsc()",),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_program_that_cannot_be_followed_runs_natively_and_once(threads, reason):
    statement, *flags = REFUSED[reason]
    source = f"""
        static int total;
        __attribute__((constructor)) static void early(void) {{ dprintf(1, "early\\n"); }}
        static void *work(void *argument) {{ {statement}; return argument; }}
        int main(void) {{ RUN(4, work); printf("%d\\n", total); return 4; }}"""

    run = threads.same(threads.compile(source, *flags))

    assert not run.report.incremental
    assert reason in run.reasons
    assert reason in run.errors


def test_a_library_is_inspected_and_part_of_the_record(threads):
    def library(body):
        threads.compile(f"uint64_t f(uint64_t n) {{ {body} }}", "-shared", "-fPIC", name="lib.c")

    library("return churn(n);")
    source = """
        uint64_t f(uint64_t);
        static void *work(void *argument) { return (void *)f(ME); }
        int main(void) { RUN(2, work); printf("%p\\n", shares[1].result); }"""
    program = threads.compile(source, "-Wl,--no-as-needed", str(threads / "lib"))
    threads.same(program)

    library("return churn(n + 1);")
    assert "one of its libraries" in threads.same(program).reasons
    library("static uint64_t sum; __atomic_fetch_add(&sum, n, __ATOMIC_SEQ_CST); return n;")
    assert "lib has locked instructions" in threads.same(program).reasons


def test_cpp_threads_exceptions_and_streams(threads, require):
    require("c++")
    source = """
        #include <iostream>
        #include <map>
        #include <mutex>
        #include <string>
        #include <thread>
        #include <vector>
        int main() {
            std::mutex lock;
            std::map<std::string, long> all;
            std::vector<std::thread> threads;
            for (int n = 0; n < 6; n++) threads.emplace_back([&, n] {
                std::map<std::string, long> own;
                for (long k = 0; k < 50000; k++) own[std::to_string(k * k % 97)] += k + n;
                try { own.at("none"); } catch (const std::out_of_range &) { own["caught"]++; }
                std::lock_guard<std::mutex> guard(lock);
                for (auto &[word, count] : own) all[word] += count;
            });
            for (auto &thread : threads) thread.join();
            for (auto &[word, count] : all) std::cout << word << ' ' << count << std::endl;
        }"""
    program = threads.compile(source, name="program.cpp")
    threads.same(program)
    assert threads.same(program).report.tasks_reused >= 6


RELEASES = {
    "it called dlopen": 'dlopen("libm.so.6", RTLD_NOW)',
    "a thread kept the others waiting": "char byte; require(read(ends[0], &byte, 1) == 1, 0)",
}


@pytest.mark.parametrize("reason", RELEASES)
def test_released_threads_go_on_from_whatever_they_waited_for(threads, reason):
    program = threads.compile(f"""
        #include <dlfcn.h>
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, held = PTHREAD_MUTEX_INITIALIZER;
        static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
        static pthread_barrier_t barrier;
        static sem_t go, last;
        static int is_set, ends[2];
        static void *work(void *argument) {{
            uint64_t *value = malloc(sizeof *value);
            *value = churn(ME);
            if (ME == 0) {{
                pthread_mutex_lock(&held);
            }} else if (ME == 1) {{
                /* With no loop, so a spurious wake-up would show. */
                pthread_mutex_lock(&lock), pthread_cond_wait(&condition, &lock);
                *value += is_set, pthread_mutex_unlock(&lock);
            }} else if (ME == 2) {{
                sem_wait(&go), pthread_mutex_lock(&held), pthread_mutex_unlock(&held);
            }} else if (ME == 3) {{
                sem_wait(&last), require(write(ends[1], "", 1) == 1, 0);
            }}
            if (ME == 0) {{
                sem_post(&go), usleep(100000), sem_post(&last);
                {RELEASES[reason]};
                usleep(50000), pthread_mutex_unlock(&held);
                pthread_mutex_lock(&lock), is_set = 1, pthread_cond_signal(&condition);
                pthread_mutex_unlock(&lock);
            }}
            pthread_barrier_wait(&barrier);
            return realloc(value, 100000);
        }}
        int main(void) {{
            require(!pipe(ends), "pipe");
            pthread_barrier_init(&barrier, 0, 6), sem_init(&go, 0, 0), sem_init(&last, 0, 0);
            RUN(6, work);
            printf("%lu\\n", *(uint64_t *)shares[1].result - churn(1));
        }}""")

    run = threads.exec(program)

    assert run.text == "1\n"
    assert f"went on natively, because {reason}" in run.errors


SET_FREE = {
    "maps the same memory twice": """
        int fd = memfd_create("ring", 0);
        require(!ftruncate(fd, 4096), "ring");
        volatile char *views[2];
        for (int n = 0; n < 2; n++) views[n] = mmap(0, 4096, 3, MAP_SHARED, fd, 0);
        pthread_barrier_wait(&barrier);
        views[0][0] = churn(ME) | 1;
        return (void *)(intptr_t)views[1][0];""",
    "may interrupt its wait for a semaphore": """
        if (!ME) first = pthread_self();
        pthread_barrier_wait(&barrier);
        if (ME) usleep(100000), pthread_kill(first, SIGUSR1);
        return (void *)(intptr_t)(ME || (sem_wait(&never) && errno == EINTR));""",
    "which a signal handler may write": """
        if (ME) usleep(100000), raise(SIGUSR1);
        while (!is_rung);
        return 0;""",
}


@pytest.mark.parametrize("reason", SET_FREE)
def test_what_frozen_memory_would_hide_releases_the_threads(threads, reason):
    program = threads.compile(f"""
        static pthread_barrier_t barrier;
        static pthread_t first;
        static sem_t never;
        static volatile sig_atomic_t is_rung;
        static void ring(int number) {{ is_rung = 1; }}
        static void *work(void *argument) {{ {SET_FREE[reason]} }}
        int main(void) {{
            sigaction(SIGUSR1, &(struct sigaction){{.sa_handler = ring}}, 0);
            pthread_barrier_init(&barrier, 0, 2), sem_init(&never, 0, 0), RUN(2, work);
            printf("%p\\n", shares[0].result);
        }}""")
    assert reason in threads.same(program).reasons


@pytest.mark.parametrize(("count", "is_followed"), [(999, True), (1100, False)])
def test_the_most_threads(threads, count, is_followed):
    program = threads.compile(f"""
        static pthread_barrier_t barrier;
        static void *work(void *argument) {{ return argument + !pthread_barrier_wait(&barrier); }}
        int main(void) {{
            static pthread_t ids[{count}];
            long total = 0;
            void *value;
            pthread_barrier_init(&barrier, 0, {count});
            for (long n = 0; n < {count}; n++) pthread_create(&ids[n], 0, work, (void *)n);
            for (int n = 0; n < {count}; n++) pthread_join(ids[n], &value), total += (long)value;
            printf("%ld\\n", total);
        }}""")
    assert ("more than 1000 threads" not in threads.same(program).reasons) == is_followed


def test_a_slow_pipe_does_not_starve_the_other_threads(threads):
    program = threads.compile("""
        static void *work(void *argument) { return (void *)(intptr_t)mkdir("worked", churn(1)); }
        int main(void) {
            char line[9];
            pthread_t id;
            pthread_create(&id, 0, work, 0);
            while (fgets(line, sizeof line, stdin));
            pthread_join(id, 0);
        }""")
    process = threads.begin("exec", "--", program)

    def has_worked():
        os.write(process.stdin.fileno(), b"line\n")
        time.sleep(0.2)
        return (threads / "worked").exists()

    eventually(has_worked)
    threads.end(process)


def test_a_signal_handler_posts_a_semaphore(threads):
    program = threads.compile("""
        static sem_t rung;
        static void ring(int number) { sem_post(&rung); }
        static void *work(void *argument) {
            if (ME) usleep(50000), kill(getpid(), SIGUSR1), usleep(50000);
            else while (sem_wait(&rung));
            return 0;
        }
        int main(void) {
            sem_init(&rung, 0, 0), signal(SIGUSR1, ring), RUN(2, work);
            puts("rung");
        }""")
    assert threads.exec(program).text == "rung\n"


FAULTS = {
    "a data race": "for (int n = 0; n < 1000; n++) word++",
    "the same byte": "word = 1",
    "a thread spins": "if (ME) word = churn(1) | 1; else while (!word);",
    "again and again": """
        long n = 0;
        if (ME) usleep(1000), word = 1; else while (!word) n++;
        return (void *)n""",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_race_or_a_spin_is_an_error(threads, fault):
    program = threads.compile(f"""
        static volatile long word;
        static void *work(void *argument) {{ {FAULTS[fault]}; return 0; }}
        int main(void) {{ RUN(2, work); printf("%ld\\n", word); }}""")

    run = threads.exec(program, status=1)

    assert run.text == ""
    assert fault in run.errors


def test_neighbouring_bytes_are_no_race(threads):
    program = threads.compile("""
        static char letters[17];
        static void *work(void *argument) { letters[ME] = 'a' + churn(ME) % 26; return 0; }
        int main(void) { RUN(16, work); puts(letters); }""")
    assert len(threads.same(program).text) == 17


def test_a_program_that_does_not_pay_runs_natively_from_then_on(threads):
    program = threads.compile("""
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static long total;
        static void *work(void *argument) {
            for (int n = 0; n < 4000000; n++)
                pthread_mutex_lock(&lock), total++, pthread_mutex_unlock(&lock);
            return argument;
        }
        int main(void) { RUN(4, work); printf("%ld\\n", total); }""")

    first, second = threads.exec(program), threads.exec(program)

    assert first.text == second.text == "16000000\n"
    assert "went on natively, because recording cost more" in first.errors
    assert "runs natively, because recording it cost more than it saved" in second.errors
    assert not second.report.incremental
    assert "runs natively" not in threads.exec(program, flags=["--refresh"]).errors
