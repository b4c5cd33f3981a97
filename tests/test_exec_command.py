"""`refold exec` as a command: its options, the cache, and what the program inherits."""

import gzip
import os
import shutil
import signal

import pytest

from benchmarks.programs import PAGE, PROGRAMS
from shell import eventually
from test_watch import Watching, becomes

SHARES = """
    static const uint64_t *numbers;
    static void *work(void *argument) { return (void *)churn(numbers[ME << 15]); }
    int main(int argc, char **argv) {
        size_t size;
        numbers = map_file("input", &size);
        RUN(8, work);
        FILE *out = argc > 1 ? fopen(argv[1], argv[2]) : stdout;
        for (int n = 0; n < 8; n++) fprintf(out, "%p\\n", shares[n].result);
    }"""


@pytest.fixture
def program(threads):
    threads.write("input", b"".join(PROGRAMS["histogram"].blocks(8 << 18)))
    return threads.compile(SHARES)


def edit(threads, share=3):
    with open(threads / "input", "r+b") as file:
        file.seek(share << 18)
        file.write(os.urandom(8))


def test_the_help_says_what_the_user_vouches_for(threads):
    text = threads.refold("exec", "--help").text
    assert "Experimental" in text
    assert "you vouch" in text


def test_wrong_usage(threads, program):
    assert "name a program" in threads.refold("exec", "--", status=2).errors
    assert "Write ./program" in threads.exec("program", status=1).errors
    assert "Permission denied" in threads.exec("./input", status=1).errors
    assert "--cluster" in threads.exec(program, flags=["--cluster=local:2"], status=2).errors


def test_a_script_runs_natively(threads):
    threads.write("script", "#!/bin/sh\necho $1; exit 3\n")
    (threads / "script").chmod(0o700)
    assert "is a script" in threads.same("./script", "--").reasons


@pytest.mark.parametrize(
    "variables", [{}, {"LD_PRELOAD": "libm.so.6", "LD_BIND_NOW": "", "LANG": "C"}]
)
def test_the_program_gets_what_a_shell_would_give_it(threads, variables):
    program = threads.compile("""
        int main(int argc, char **argv, char **environment) {
            for (; *argv; argv++) printf("[%s]\\n", *argv);
            for (; *environment; environment++) puts(*environment);
            for (int c; (c = getchar()) != EOF;) putchar(c);
            printf("%d %d\\n", open("/dev/null", O_RDONLY), signal(SIGPIPE, SIG_DFL) == SIG_DFL);
        }""")
    threads.environment = {k: v for k, v in threads.environment.items() if "LC_" not in k}

    run = threads.same(
        program, "--", "-q", "", "a b", os.fsdecode(b"\xff"), stdin=b"in", **variables
    )

    assert "never had two threads" in run.reasons


def test_the_report_and_why(threads, program):
    first = threads.same(program).report
    edit(threads)

    run = threads.same(program)

    assert (first.tasks_run, first.computed_bytes, first.input_bytes) == (8, 8 << 18, 8 << 18)
    assert (run.report.tasks_run, run.report.tasks_reused) == (1, 7)
    assert run.report.computed_bytes < run.report.input_bytes / 4
    assert run.report.reasons == ["input changed"]
    assert "reused 87.5% of 8 spans, computed 1" in run.errors
    [file] = threads.json("why")["files"]
    assert [stretch["bytes"] for stretch in file["computed"]] == [[3 << 18, (3 << 18) + PAGE]]
    assert "something changed in lines" in threads.refold("why").text


def test_an_edit_that_keeps_size_and_mtime_and_a_replaced_file(threads, program):
    threads.same(program)
    before = (threads / "input").stat()
    edit(threads)
    os.utime(threads / "input", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert threads.same(program).report.tasks_run == 1

    os.replace(shutil.copy(threads / "input", threads / "copy"), threads / "input")
    assert threads.same(program).report.tasks_run == 0


def test_a_project_and_its_cache_move(threads, program, tmp_path):
    threads.same(program)
    threads.folder = shutil.copytree(threads.folder, tmp_path / "somewhere else")
    cache = shutil.copytree(threads.cache, tmp_path / "another: cache")
    assert threads.same(program, flags=["--cache-dir", cache]).report.tasks_run == 0


def test_dry_run_and_refresh(threads, program):
    assert "no earlier run" in threads.exec(program, "out", "a", flags=["--dry-run"]).text
    threads.exec(program, "out", "a")
    edit(threads)

    assert threads.exec(program, "out", "a", flags=["--dry-run"]).report.would_run_tasks == 1
    assert len((threads / "out").read_text().split()) == 8
    assert threads.exec(program, "out", "a", flags=["--refresh"]).report.tasks_run == 8


@pytest.mark.parametrize("mode", ["a", "wx"])
def test_check_leaves_the_files_of_one_run(threads, program, mode):
    if mode == "a":
        threads.write("out", "earlier\n")

    run = threads.exec(program, "out", mode, flags=["--check"])

    assert "a native run gave the same" in run.errors
    assert len((threads / "out").read_text().split()) == 8 + (mode == "a")


def test_check_with_standard_output_as_a_file(threads, program):
    run = threads.exec(program, "/dev/stdout", "w", flags=["--check"])
    assert run.output == threads.sh(program).output


def test_check_gives_both_runs_the_piped_input(threads, require):
    require("pigz")
    text = b"".join(PROGRAMS["pigz"].blocks(1 << 20))
    run = threads.exec("pigz", "-n", "-p4", flags=["--check"], stdin=text)
    assert gzip.decompress(run.output) == text
    assert "a native run gave the same" in run.errors

    threads.write("text", text)
    assert "--check compared nothing" in threads.exec("pigz", "text", flags=["--check"]).errors
    assert gzip.decompress((threads / "text.gz").read_bytes()) == text


@pytest.mark.parametrize("stream", ["stdout", 'fopen("out", "w")'])
def test_check_finds_a_difference(threads, stream):
    program = threads.compile(f'int main(void) {{ fprintf({stream}, "%d\\n", getpid()); }}')
    run = threads.exec(program, flags=["--check"], status=1)
    assert "--check found a difference in" in run.errors
    assert run.text == ""


def test_watch(threads, program):
    watching = Watching(threads, "exec", "--", program, "out", "w")
    edit(threads)
    becomes(threads / "out", threads.sh(program).output.decode())
    watching.await_text("computed 1,")


def test_a_signal_reaches_the_program_and_what_was_done_is_kept(threads):
    program = threads.compile("""
        static void *work(void *argument) { return (void *)churn(ME); }
        int main(void) {
            RUN(4, work);
            if (!mkdir("done", 0700)) pause();
        }""")
    process = threads.begin("exec", "--", program)
    eventually((threads / "done").exists)

    process.send_signal(signal.SIGTERM)

    threads.end(process, status=130)
    assert threads.exec(program).report.tasks_reused == 4


def test_the_program_runs_once_though_the_cache_goes_meanwhile(threads):
    program = threads.compile("""
        int main(void) {
            puts("once"), mkdir("begun", 0700);
            return getchar() == EOF ? 125 : 0;
        }""")
    process = threads.begin("exec", "--", program)
    eventually((threads / "begun").exists)

    shutil.rmtree(threads.cache)

    assert threads.end(process, status=125).text == "once\n"


def test_a_run_that_fails_early_keeps_the_record(threads, program):
    threads.same(program)
    os.rename(threads / "input", threads / "away")
    threads.exec(program, status=1)
    os.rename(threads / "away", threads / "input")
    assert threads.same(program).report.tasks_run == 0


def test_a_damaged_record_is_not_used(threads, program):
    threads.same(program)
    for path in threads.cache.glob("*/results/*/*"):
        path.write_bytes(path.read_bytes()[::-1])

    run = threads.same(program)

    assert run.report.tasks_run == 8
    assert "damaged" in run.errors


def test_the_record_does_not_grow_with_the_number_of_edits(threads, program):
    def size():
        threads.refold("cache", "prune")
        return sum(path.stat().st_size for path in threads.cache.glob("*/results/*/*"))

    threads.same(program)
    first = size()
    for share in range(7):
        edit(threads, share)
        assert threads.same(program).report.tasks_run == 1
    assert size() <= 1.5 * first


def test_the_cap_and_a_full_disk(threads, require, small_disk):
    require("pigz")
    threads.write("input", b"".join(PROGRAMS["pigz"].blocks(4 << 20)))
    command = "pigz", "-c", "-p4", "input"

    capped = threads.same(*command, REFOLD_CACHE_SIZE="1MB")
    assert "does not fit in REFOLD_CACHE_SIZE" in capped.errors
    assert threads.json("cache", "info")["size"] <= 10**6

    full = threads.exec(*command, flags=["--refresh"], under=small_disk(threads.cache, "1m"))
    assert full.output == capped.output
    assert "No space left on device" in full.errors or "disk is full" in full.errors


@pytest.mark.parametrize("limit", ["-v 4000000", "-s unlimited"])
def test_under_a_limit(threads, program, limit):
    run = threads.sh(f"ulimit {limit}; refold exec -- {program}")
    assert run.output == threads.sh(program).output
    assert ("cannot reserve address space" if "-v" in limit else "of 8 spans") in run.errors
