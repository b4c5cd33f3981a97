"""The probe of `refold map`: a command that depends on more than each line still runs right."""

import os
import subprocess
import sys
import time

import pytest

import refold
from effort import every
from internals import main, trial
from probing import ROWS, SPLIT, SPLITS, TABLE, in_a_pipe
from project import python
from refold.spark import SparkContext

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def asker(server, condition="True"):
    return f"""
import socket, sys
for line in sys.stdin:
    if {condition}:
        print(socket.create_connection(("127.0.0.1", {server.port})).recv(1).decode())
"""


@pytest.mark.parametrize(
    "script",
    every(
        2,
        [
            "tail -n +2",
            "cut -d, -f2 | sort | uniq -c",
            "cut -d, -f2 | cut -c1 | uniq",
            "cat -n",
            "head -5",
            "tail -1",
            "tac",
            "wc -l",
            "paste - -",
            "awk -F, '!seen[$2]++'",
            # The lines at which the sample starts are not among those that it keeps.
            "awk 'NR > 1 && /k3/'",
            # The sample has none that it keeps.
            "grep rare | sort -r",
            "grep rare | head -2",
            "awk -F, '{ if (++n[$2] == 9) print $2 }'",
        ],
    ),
)
def test_map_gives_what_a_pipe_gives(table, script):
    first, second = (table.map("d.csv", *SPLITS, "--", "sh", "-c", script) for _ in range(2))

    assert first.output == second.output == in_a_pipe(script)
    assert "one process gets all the input" in first.errors
    assert second.report.tasks_run == 0


@pytest.mark.parametrize(
    "script", every(2, ["cut -d, -f2", "grep k3", "grep rare; true", "tr -d '\\n'"])
)
def test_a_command_that_takes_each_line_alone_is_split_and_reused(table, script):
    table.map("d.csv", *SPLITS, "--", "sh", "-c", script)
    table.append("d.csv", row := b"0,k3,rare\n")

    run = table.map("d.csv", *SPLITS, "--", "sh", "-c", script)

    assert (run.output, run.report.notes) == (in_a_pipe(script, TABLE + row), [])
    assert run.report.computed_bytes <= SPLIT


def test_header_is_suggested_only_where_it_would_do(table):
    keeps_header = "--", "awk", "NR == 1 || /k3/"

    assert "--header" in table.map("d.csv", *keeps_header).errors
    assert "--header" not in table.map("d.csv", "--", "cat", "-n").errors
    run = table.map("d.csv", "--header", *SPLITS, *keeps_header)
    assert (run.output, run.report.notes) == (in_a_pipe("awk 'NR == 1 || /k3/'"), [])
    assert run.report.tasks_run > 1


def test_a_small_trial_does_not_vouch_for_the_whole_input(table):
    table.write("d.csv", b"id\n")
    assert table.map("d.csv", "--", "head", "-20").output == b"id\n"
    table.write("d.csv", TABLE)

    assert table.map("d.csv", *SPLITS, "--", "head", "-20").output == in_a_pipe("head -20")


def test_several_files_and_a_pipe_reach_one_process(table):
    table.write("open", b"no end")

    run = table.map("open", "-", "open", "--", "cat", "-n", stdin=TABLE)

    assert run.output == in_a_pipe("cat -n", b"no end\n" + TABLE + b"no end")
    assert table.sh("yes | refold map -- head -2").output == b"y\ny\n"


def test_no_split_of_a_table_ends_within_quotes(here):
    here.write("d.csv", b"".join(b'%d;"one\ntwo\n""3"""\n' % n for n in range(ROWS)))
    here.write(
        "m.py", "import csv, sys\nfor r in csv.reader(sys.stdin, delimiter=';'): print(r[0])"
    )
    numbers = [b"%d" % n for n in range(ROWS)]

    mapped = here.map("d.csv", *SPLITS, "--", sys.executable, "-S", "m.py")
    streamed = here.stream("-mapper", python("m.py"), "-reducer", "NONE", *SPLITS, input="d.csv")
    folded = refold.fold("d.csv", lambda data: data.count(b'"') % 2, max, split_size=SPLIT)

    assert (mapped.output.split(), streamed.output.split(), folded.value) == (numbers, numbers, 0)
    assert min(run.report.tasks_run for run in (mapped, streamed, folded)) > 2
    with SparkContext(split_size=SPLIT) as sc:
        quotes = sc.textFile("d.csv").mapPartitions(lambda lines: ["".join(lines).count('"') % 2])
        assert quotes.collect()[:3] == [0, 0, 0]


def test_rows_that_wait_behind_an_open_quote_are_warned_of(shell):
    shell.write("d.tsv", b'size\tname\n1\t"5 inch\n2\tnail\n')

    run = shell.map("d.tsv", "--complete-lines", "--", "cat")

    assert (run.output, "d.tsv ends within quotes" in run.errors) == (b"size\tname\n", True)


def test_a_rare_line_that_changes_the_fate_of_others(table):
    for script in "sed -n /rare/,/^25000,/p", "awk '/rare/ { n = 3 } n-- > 0'":
        assert table.map("d.csv", *SPLITS, "--", "sh", "-c", script).output == in_a_pipe(script)


def test_what_needs_more_lines_than_the_sample_has(here, monkeypatch):
    monkeypatch.setattr(trial, "_SECONDS", 5.0)
    monkeypatch.setattr(trial, "_REPEATED_SECONDS", 5.0)
    for script in "tail -n 20000", "cut -d, -f2 | sort | uniq -c | awk '$1 > 2500'":
        main(["map", "d.csv", *SPLITS, "-o", "out", "--", "sh", "-c", script])
        assert (here / "out").read_bytes() == in_a_pipe(script) != b""


CLOCKS = {
    "date": ["sh", "-c", "while read line; do date +%Y; done"],
    "python": [sys.executable, "-Sc", "import time; print(time.localtime().tm_wday)"],
    "static": ["./static"],
    "random": ["sh", "-c", "while read line; do od -An -N8 -tx8 /dev/urandom; done"],
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_output_that_follows_the_clock_or_chance_is_computed_in_every_run(shell, kind, require):
    shell.write("in", "a\n")
    if kind == "static":
        require("cc")
        source = (
            '#include <stdio.h>\n#include <time.h>\nint main() { printf("%ld", time(0) >> 26); }'
        )
        subprocess.run(
            ["cc", "-static", shell.write("c.c", source), "-o", shell / "static"], check=True
        )

    for _ in range(2):
        run = shell.map("in", "-o", "out", "--", *CLOCKS[kind])

        assert (run.report.tasks_run, run.report.incremental) == (1, False)
        assert ("random numbers" if kind == "random" else "follows the clock") in run.reasons


def test_a_condition_on_the_clock_is_seen_where_only_late_lines_meet_it(shell):
    now = int(time.time())
    shell.write("log", b"".join(b"%d\n" % (now - age) for age in range(40_000, 0, -1)))
    recent = "awk -v since=$(($(date +%s) - 600)) '$1 > since'"

    assert "follows the clock" in shell.map("log", "--", "sh", "-c", recent).reasons


def test_a_time_that_is_only_logged_does_not_count(table):
    command = "--", "sh", "-c", "date >&2; date >> log; cat"
    table.map("d.csv", *command)

    assert table.map("d.csv", *command).report.tasks_run == 0


def test_the_probe_sends_nothing_and_such_a_job_is_not_reused(shell, server):
    shell.write("in", "a\nb\nc\n")
    shell.write("ask.py", asker(server))
    command = "in", "-o", "out", "--", sys.executable, "-S", "ask.py"

    def run(*flags):
        calls, done = server.calls, shell.map(*flags, *command)
        return (shell / "out").read_text().split(), server.calls - calls, done.reasons

    assert run()[:2] == (["1"] * 3, 3)
    server.price = b"2"
    prices, calls, reasons = run()
    assert (prices, calls) == (["2"] * 3, 3)
    assert f"connects to 127.0.0.1:{server.port}" in reasons
    assert [run("--ignore-network")[1] for _ in range(2)] == [3, 0]
    assert run()[1] == 3


def test_a_connection_for_a_line_outside_the_sample_ends_reuse(table, server):
    table.write("ask.py", asker(server, "line.startswith('15000,')"))
    command = "d.csv", "--", sys.executable, "-S", "ask.py"
    first = table.map(*command)
    server.price = b"2"

    assert (first.output, table.map(*command).output, server.calls) == (b"1\n", b"2\n", 2)


def test_a_jobs_own_sockets_and_the_c_librarys_are_no_connections(shell):
    shell.write("in", "a\n")
    script = """
import os, pwd, socket
pwd.getpwuid(0), socket.getaddrinfo("localhost", None)
own = socket.create_server(f"\\0refold-test-{os.getpid()}", family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect(own.getsockname())
"""

    assert shell.map("in", "--", sys.executable, "-c", script).report.incremental


def test_the_probe_leaves_no_mark_on_any_file(shell):
    shell.write("names", "a\nb\n")
    for name in "a", "b", "log", "copy", "kept":
        shell.write(name, "old\n")
    script = """while read name; do
        echo $name >> log; echo $name >> new.log; mkdir -p done; mv $name done/; echo $name
    done; echo new > copy"""

    run = shell.map("names", "--ignore-path", ".", "--", "sh", "-c", script)

    files = {p.name: p.read_text() for p in shell.folder.rglob("*") if p.is_file()}
    logs = {"log": "old\na\nb\n", "new.log": "a\nb\n", "copy": "new\n", "names": "a\nb\n"}
    assert (run.output, files) == (b"a\nb\n", dict.fromkeys(("a", "b", "kept"), "old\n") | logs)
    assert sorted(os.listdir(shell / "done")) == ["a", "b"]


def test_a_dry_run_starts_nothing_and_an_unchanged_rerun_starts_nothing(table):
    table.write("m.py", "import sys; sys.stdout.writelines(sys.stdin)")
    counting = (
        "import sys; from refold.process.launcher import Launcher\n"
        "from refold.cli.main import main\n"
        "Launcher.start = lambda *_: sys.exit('started'); sys.exit(main(sys.argv[2:]))"
    )
    under, command = (sys.executable, "-c", counting), ("--", sys.executable, "m.py")

    table.map("d.csv", "--dry-run", *command, under=under)
    assert "started" in table.map("d.csv", *command, under=under, status=1).errors
    table.map("d.csv", *command)
    assert table.map("d.csv", *command, under=under).output == TABLE
