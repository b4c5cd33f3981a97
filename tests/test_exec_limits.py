"""Where `refold exec` cannot follow a program: it runs it natively, or stops with an error."""

import os
import time

import pytest

from effort import every, long, some
from shell import eventually

REFUSED = {
    "statically linked": ("(void)0", "-static"),
    "starts other processes (it calls fork)": ("if (!fork()) _exit(0)",),
    "raw system calls": ("syscall(202, &total, 1, 1)",),
    "uses OpenMP": ('_Pragma("omp parallel") churn(getpid())', "-fopenmp"),
    "locked instructions": ("__atomic_fetch_add(&total, 1, __ATOMIC_SEQ_CST)",),
    "processor's clock": ("total += !__builtin_ia32_rdtsc()",),
}


@pytest.mark.parametrize("reason", every(2, REFUSED))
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


RELEASES = {
    "it called dlopen": 'dlopen("libm.so.6", RTLD_NOW)',
    "a thread kept the others waiting": "char byte; require(read(ends[0], &byte, 1) == 1, 0)",
}


@pytest.mark.parametrize("reason", some(RELEASES, 1))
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


@pytest.mark.parametrize("reason", some(SET_FREE, 2))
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


@pytest.mark.parametrize("fault", every(2, FAULTS))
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


@long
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
