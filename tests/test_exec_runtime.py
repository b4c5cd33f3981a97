"""What programs do that the runtime of `refold exec` must follow, and what it then reuses."""

import os
import signal

import pytest

from effort import every, only, some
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


@pytest.mark.parametrize("case", every(2, FOLLOWED))
def test_it_is_followed_and_reused(threads, case):
    program = threads.compile("#include <fenv.h>\n" + FOLLOWED[case])

    first, again = threads.same(program), threads.same(program)

    assert "natively" not in first.reasons + again.reasons
    assert again.report.tasks_reused > again.report.tasks_run


@pytest.mark.parametrize("flags", some([["-O0"], ["-no-pie"], ["-O3", "-march=native"]], 1))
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


def test_reruns_keep_to_the_record_after_the_last_long_span(threads):
    program = threads.compile("""
        static sem_t done;
        static volatile int rounds;
        static void *work(void *argument) {
            volatile uint64_t value = churn(ME);
            sem_post(&done);
            for (int n = 0; n < rounds; n++) value = value * 3 + n;
            return 0;
        }
        int main(void) { rounds = atoi(getenv("ROUNDS")), sem_init(&done, 0, 0), RUN(1, work); }""")
    # A busy machine can make a short span look long.
    eventually(lambda: threads.same(program, flags=["--refresh"], ROUNDS="0").report.spans == 1)

    # As if it did so now. A new verdict would change the order of all that follows.
    for _ in range(2):
        assert threads.same(program, ROUNDS="2000000").report.spans == 1


# Each job reads its own fields too often for each read to be stepped.
TIMED = """
    struct job { volatile uint64_t rounds, step, result; struct stat status; };
    static struct job in_static_data[2];
    static void *work(void *argument) {
        struct job *job = argument;
        struct stat own;
        volatile uint64_t sum = 0, *field = &job->step;
        %s;
        for (uint64_t n = 0; n < job->rounds; n++) {
            sum += *field;
            if (n == job->rounds / 2) { %s; }
        }
        %s;
        job->result += sum;
        return 0;
    }
    int main(void) {
        struct job on_the_stack[2], *jobs = %s;
        pthread_t ids[2];
        for (int n = 0; n < 2; n++) {
            jobs[n].rounds = 5000000, jobs[n].step = 7, jobs[n].result = n;
            stat("input", &jobs[n].status);
            pthread_create(&ids[n], 0, work, &jobs[n]);
        }
        for (int n = 0; n < 2; n++) pthread_join(ids[n], 0), printf("%%lu\\n", jobs[n].result);
    }"""
TIME = "job->status.st_mtim.tv_nsec"
# What a job does before, in the middle of and after its loop.
USES = {
    "not at all": ("", "", ""),
    "not at all, but it changes what it reads": ("", "job->step = 9", ""),
    "first": (f"sum = 3 * {TIME}", "", ""),
    "first, by a later thread": (f"if (job->result) sum = 3 * {TIME}", "", ""),
    "by the load that read another field": ("", f"field = (uint64_t *)&{TIME}", ""),
    "by every round": (f"field = (uint64_t *)&{TIME}", "", ""),
    "last, as a copy": ("", "", f"sum = {TIME}"),
    "last, in a sum": ("", "", f"sum += 3 * {TIME}"),
    "last, in a branch": ("", "", f"if ({TIME} > 500000000) sum = 0"),
    "last, after many writes": ("", "while (++job->result < 99);", f"sum += 3 * {TIME}"),
    "last, in static data": ("", "", f"sum += {TIME}"),
    "last, its own": ('stat("input", &own)', "", "sum += own.st_mtim.tv_nsec"),
}


@pytest.mark.parametrize("use", every(3, USES))
def test_the_time_of_a_file_counts_where_a_span_uses_it(threads, use):
    place = "in_static_data" if "static" in use else "on_the_stack"
    program = threads.compile(TIMED % (*USES[use], place), "-O0")
    threads.write("input", "the same")
    for nanoseconds in (10**18 + 123_456_789, 10**18 + 987_654_321):
        os.utime(threads / "input", ns=(nanoseconds, nanoseconds))
        run = threads.same(program, flags=["-j1"])
    assert (run.report.tasks_run == 0) == use.startswith("not at all")


@pytest.mark.parametrize("level", only(["-O0", "-O2", "-O3"], "-O2"))
def test_a_span_depends_on_just_the_arguments_that_its_loop_reads(threads, level):
    source = """
        typedef float four __attribute__((vector_size(16)));
        struct job { four vector; uint64_t rounds, result; int table[2]; double real; char byte; };
        static void *work(void *argument) {
            volatile struct job *job = argument;
            volatile int index = 1;
            uint64_t sum = 0;
            four sums = {0};
            for (uint64_t n = 0; n < job->rounds; n++) {
                sum = sum * 3 + n / job->table[index] + (n < job->real) + job->byte;
                sums += job->vector;
            }
            job->result = sum + sums[3];
            return 0;
        }
        int main(void) {
            _Alignas(256) struct { struct timespec began; struct job jobs[3]; } near;
            pthread_t ids[3];
            clock_gettime(CLOCK_MONOTONIC, &near.began);
            for (int n = 0; n < 3; n++) {
                int divisor = n ? 3 : atoi(getenv("DIVISOR"));
                near.jobs[n] = (struct job){{1, 2, 3, n}, 1000000, 0, {0, divisor}, 1e3 * n, n};
                pthread_create(&ids[n], 0, work, &near.jobs[n]);
            }
            for (int n = 0; n < 3; n++) pthread_join(ids[n], 0);
            for (int n = 0; n < 3; n++) printf("%lu\\n", near.jobs[n].result);
        }"""
    program = threads.compile(source, level)
    threads.same(program, DIVISOR="5")

    run = threads.same(program, DIVISOR="7").report

    assert (run.tasks_run, run.tasks_reused) == (1, 2), run.reasons


def test_a_thread_gets_its_own_number_of_this_run(threads):
    program = threads.compile("""
        static void *work(void *argument) {
            clockid_t clock;
            struct timespec time;
            uint64_t value = churn(ME);
            pthread_getcpuclockid(pthread_self(), &clock);
            if (!ME) printf("%lu %d\\n", value, clock_gettime(clock, &time));
            return 0;
        }
        int main(void) { RUN(2, work); }""")
    threads.same(program)

    assert threads.same(program).report.tasks_reused == 2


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
    every(
        3,
        [
            ("exit(7)", 7),
            ("_exit(125)", 125),
            ("abort()", -signal.SIGABRT),
            ("*(volatile int *)8 = 1", -11),
        ],
    ),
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
