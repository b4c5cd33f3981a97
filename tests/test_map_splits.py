"""`refold map` by splits: files, pipes, headers and exit statuses."""

import csv
import gzip
import io
import threading

import pytest

from edits import prose
from effort import only, rounds, some
from shell import eventually, numbered

SMALL = ("--split-size", "150kB")
UPPER = ("--", "tr", "a-z", "A-Z")
TEXT = prose(2_000_000)


def table(count):
    rows = [["id", "note"], *([str(i), f'say "{i}"\nand, more' * (i % 3)] for i in range(count))]
    csv.writer(out := io.StringIO(), lineterminator="\n").writerows(rows)
    return out.getvalue().encode()


def test_bytes_pass_as_they_are_and_files_do_not_run_together(shell):
    odd = b"\xef\xbb\xbfa\r\n\n\xff\x00b\rc\nno end"
    shell.write("a", odd)
    shell.write("b.gz", gzip.compress(b"last"))
    shell.write("empty", b"")

    assert shell.map("a", "--", "cat").output == odd
    for split in ("1", "1MB"):
        run = shell.map("a", "empty", "-", "b.gz", "--split-size", split, "--", "cat", stdin=b"x")
        assert run.output == odd + b"\nx\nlast"
    assert shell.map("a", "b.gz", "--", "cat").output == odd + b"\nlast"
    assert shell.map("--", "cat").output == b""


def test_a_slow_pipe_gives_output_early_and_shares_results_with_a_file(shell):
    process = shell.begin("map", *SMALL, *UPPER)
    output = []
    reader = threading.Thread(target=lambda: output.extend(iter(process.stdout.read1, b"")))
    reader.start()
    process.stdin.write(TEXT[:1_234_567])
    process.stdin.flush()
    eventually(lambda: output)
    process.stdin.write(TEXT[1_234_567:])
    process.stdin.close()
    reader.join()

    assert process.wait() == 0
    assert b"".join(output) == TEXT.upper()
    shell.write("in", TEXT)
    assert shell.map("in", *SMALL, *UPPER).report.computed_bytes == 0
    edited = shell.map(*SMALL, *UPPER, stdin=b"new\n" + TEXT)
    assert edited.output == b"NEW\n" + TEXT.upper()
    assert edited.report.computed_bytes < 500_000


@pytest.mark.parametrize("mode", ["", "--each-line"])
def test_it_stops_quietly_when_the_reader_goes(shell, mode):
    run = shell.sh(f"seq inf | refold map {mode} -- cat | head -2; echo ${{PIPESTATUS[1]}}")

    assert (run.output, run.errors) == (b"1\n2\n0\n", "")


def test_named_pipes_are_inputs(shell):
    assert shell.sh("refold map <(echo a) <(echo b) -- tr a-z A-Z").output == b"A\nB\n"


def test_greps_exit_of_1_leads_to_allow_exit(shell):
    shell.write("in", b"needle\n" + TEXT)
    grep = ("in", *SMALL, "--", "grep", "--", "needle")

    failed = shell.map(*grep, status=1)
    allowed = shell.map("--allow-exit", "1", *grep)

    assert "exited with status 1 on in, lines" in failed.errors
    assert "--allow-exit 1" in failed.errors
    assert allowed.output == b"needle\n"
    assert "--allow-exit 1" in shell.map(*grep, status=1).errors


def test_a_failure_keeps_the_old_output_and_the_other_splits(shell):
    command = shell.script("""
        for line in paid():
            if line == b"line 90000\\n" and happens("outage"): sys.exit("no service")
            out.write(line)
    """)
    shell.write("in", text := numbered(100_000))
    shell.write("out", "old")
    (shell.events / "outage").touch()

    failed = shell.map("in", "-o", "out", *SMALL, *command, status=1)
    assert "no service" in failed.errors
    assert (shell / "out").read_text() == "old"
    (shell.events / "outage").unlink()
    shell.refold("cache", "prune")

    assert shell.map("in", "-o", "out", *SMALL, *command).report.computed_bytes < len(text) / 2
    assert (shell / "out").read_bytes() == text


def test_an_edit_to_the_script_computes_again_and_is_named(shell):
    shell.write("in", "a\n")
    shell.map("in", "-o", "out", *shell.script())

    run = shell.map("in", "-o", "out", *shell.script("for line in paid(): out.write(line * 2)"))

    assert (shell / "out").read_text() == "a\na\n"
    assert "paid.py changed" in run.reasons


SWAP = """
    import csv
    rows, write = csv.reader(sys.stdin), csv.writer(sys.stdout, lineterminator="\\n").writerow
    header = next(rows)
    lazy = [header[::-1]]
    if {eager}: write(lazy.pop())
    for row in rows:
        assert header == ["id", "note"] and len(row) == 2
        if lazy: write(lazy.pop())
        write(row[::-1])
"""


@pytest.mark.parametrize("mode", [SMALL, ("--each-line",)])
@pytest.mark.parametrize("eager", some([True, False], 1))
def test_every_task_gets_the_header_and_whole_records(shell, mode, eager):
    shell.write("a.csv", data := table(20_000))
    shell.write("b.csv", b"\xef\xbb\xbf" + table(3))
    command = shell.script(SWAP.format(eager=eager))

    from_files = shell.map("a.csv", "b.csv", "--header", *mode, *command)
    from_pipe = shell.map("-", "b.csv", "--header", *mode, *command, stdin=data)

    rows = [row[::-1] for row in csv.reader(io.StringIO(data.decode()))]
    assert list(csv.reader(io.StringIO(from_files.text))) == rows + rows[1:4]
    assert from_pipe.output == from_files.output
    assert from_pipe.report.computed_bytes < len(data) / 2


@pytest.mark.parametrize("mode", [SMALL, ("--each-line",)])
@pytest.mark.parametrize("for_no_rows", only(["", "\n", "no rows\n"], "no rows\n"))
def test_a_command_that_writes_no_header_loses_no_line(shell, mode, for_no_rows):
    shell.write(
        "in", b"name\n" + numbered(count := 60_000 if mode == SMALL else rounds(3000, 60_000))
    )
    command = shell.script(f"print(end='line\\n' * len(list(paid())[1:]) or {for_no_rows!r})")

    assert shell.map("in", "--header", *mode, *command).output == b"line\n" * count


@pytest.mark.parametrize("mode", [(), ("--each-line",)])
def test_files_with_other_headers_are_not_mixed(shell, mode):
    shell.write("a.csv", "x,y\n1,2\n")
    shell.write("b.csv", "y,x\n3,4\n")
    shell.write("c.csv", "x,y")

    failed = shell.map("a.csv", "b.csv", "--header", *mode, "--", "cat", status=1)

    assert "different headers" in failed.errors
    assert shell.map("c.csv", "--header", *mode, "--", "cat").output.strip() == b"x,y"


def test_the_guards_count_the_lines_of_splits(shell):
    shell.write("in", numbered(1000))
    command = shell.script()

    assert "would send 1,000 new lines" in shell.map("in", "--dry-run", *command).text
    assert (
        "1,000 lines would be sent"
        in shell.map("in", "--max-new", "999", *command, status=3).errors
    )
    assert shell.loads() == 0
    assert shell.map("in", "--limit", "2", *command).output == b"LINE 0\nLINE 1\n"
    assert shell.billed() == [b"line 0", b"line 1"]
    shell.map("in", "--max-new", "1000", *command)
    assert shell.map("--max-new", "0", *command, stdin=numbered(1000)).report.tasks_run == 0


@pytest.mark.parametrize("mode", [("--ignore-splits",), ("--each-line", "-j", "1")])
def test_check_finds_a_command_that_counts_its_lines(shell, mode):
    shell.write("in", numbered(3000))

    assert "same output" in shell.map("in", "--check", *mode, *UPPER).errors
    failed = shell.map("in", "--check", *mode, "--", "cat", "-n", status=1)

    assert "--check found a difference" in failed.errors
    assert failed.output == b""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("in", "cat"), 2, "name the command after --"),
        (("in", "--", "no-such-program"), 1, "is not on PATH"),
        (("in", "--", "cat | wc"), 1, "sh -c"),
        (("missing", "--", "cat"), 1, "missing does not exist"),
        (("", "--", "cat"), 2, "the path of an input is empty"),
        (("in", "--ignore-path", "", "--", "cat"), 2, "--ignore-path is empty"),
        (("in", "-o", "in", "--", "cat"), 2, "both an input and an output"),
        (("in", "--each-line", "-o", "a.lz4", "--", "cat"), 2, "does not compress"),
        (("in", "--each-line", "-o", "a.sqlite", "--", "cat"), 2, "a.sqlite cannot hold"),
        (("in", "--field", "a", "--", "cat"), 2, "go together"),
        (("in", "--key", "", "--", "cat"), 2, "--key is empty"),
        (("in", "--max-new", "-1", "--", "cat"), 2, "not a number of lines"),
        (("in", "--retry-matching", "(", "--", "cat"), 2, "not a regular expression"),
        (("in", "--retry-matching", "a{99999999999}", "--", "cat"), 2, "not a regular expression"),
        (("--watch", "--", "cat"), 2, "--watch needs files"),
    ],
)
def test_mistakes_are_named(shell, arguments, status, message):
    shell.write("in", "a\n")

    assert message in shell.map(*arguments, status=status).errors
    assert (shell / "in").read_text() == "a\n"


@pytest.mark.parametrize("command", ["cat", "cat 2>/dev/null; cat >/dev/null"])
def test_a_disk_that_fills_under_the_command_cuts_no_output_short(shell, small_disk, command):
    shell.write("in", text := prose(3_000_000))
    flags = "in", "-o", "out", "--split-size", "9MB", "--", "sh", "-c", command

    run = shell.map(*flags, under=small_disk(shell.cache, "1m"))

    assert (shell / "out").read_bytes() == text
    assert "keeps nothing" in run.errors


def test_a_command_also_runs_on_no_input(shell):
    shell.write("empty", b"")
    (shell / "none").mkdir()
    for given in ("empty", "-", "none"):
        assert shell.map(given, "--check", "--", "wc", "-l").text.strip() == "0"
    assert "status 1" in shell.map("empty", "--", "false", status=1).errors

    for word in ("old", "new"):
        shell.write("word", word)
        shell.map("empty", "-o", "out", "--", "sh", "-c", "cat wor?")
        assert (shell / "out").read_text() == word
