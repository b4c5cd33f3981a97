"""The probe: a job that depends on more than each of its lines is run in the way that is right."""

import calendar
import collections
import operator
import os
import random
import socket
import subprocess
import sys
import threading
import time

import pytest

import refold
from project import HIDE_PATHS, SUM, python
from refold.cli.main import main
from refold.probe import net, trial
from refold.spark import SparkContext

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

ROWS = 30_000
SPLIT = 150_000
SPLITS = "--split-size", str(SPLIT)
# One row in ten is of the kind k3, and only those around 15,000 are rare.
TABLE = b"id,kind,n\n" + b"".join(
    b"%d,%b,%d\n"
    % (n, b"rare" if 14_000 < n < 20_000 and n % 700 == 0 else b"k%d" % (n % 10), n % 97)
    for n in range(1, ROWS + 1)
)


def in_a_pipe(script, data=TABLE):
    return subprocess.run(["sh", "-c", script], input=data, stdout=subprocess.PIPE).stdout


@pytest.fixture
def table(shell):
    shell.write("d.csv", TABLE)
    return shell


@pytest.fixture
def here(table, monkeypatch):
    monkeypatch.chdir(table.folder)
    monkeypatch.setenv("REFOLD_CACHE_DIR", str(table.cache))
    return table


class Server:
    """It tells each client its `price`."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port, self.price, self.calls = self._socket.getsockname()[1], b"1", 0
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            try:
                client, _ = self._socket.accept()
            except OSError:
                return
            with client:
                self.calls += 1
                client.sendall(self.price)

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


@pytest.fixture
def server():
    yield (server := Server())
    server.close()


def asker(server, condition="True"):
    return f"""
import socket, sys
for line in sys.stdin:
    if {condition}:
        print(socket.create_connection(("127.0.0.1", {server.port})).recv(1).decode())
"""


# refold map


@pytest.mark.parametrize(
    "script",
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
)
def test_map_gives_what_a_pipe_gives(table, script):
    first, second = (table.map("d.csv", *SPLITS, "--", "sh", "-c", script) for _ in range(2))

    assert first.output == second.output == in_a_pipe(script)
    assert "one process gets all the input" in first.errors
    assert second.report.tasks_run == 0


@pytest.mark.parametrize("script", ["cut -d, -f2", "grep k3", "grep rare; true", "tr -d '\\n'"])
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


def test_a_header_is_skipped_once_also_where_the_reducer_has_a_threshold(table):
    mapper = "awk -F, 'NR > 1 { print $2 \"\\t1\" }'"
    reducer = "awk '{ n[$1] += $2 } END { for (k in n) if (n[k] > 2500) print k \"\\t\" n[k] }'"

    table.write("in/d.csv", TABLE)
    run = table.stream("-mapper", mapper, "-reducer", reducer, *SPLITS)

    assert sorted(run.output.split()) == sorted(in_a_pipe(f"{mapper} | {reducer}").split())


def test_a_merge_may_number_rows_anew(here):
    def rows(data):
        return {at: line for at, line in enumerate(data.split()) if b"k3" in line}

    def joined(one, other):
        return dict(enumerate([*one.values(), *other.values()]))

    assert len(refold.fold("d.csv", rows, joined, split_size=SPLIT).value) == ROWS // 10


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
        "import sys; from refold.identity.process import Launcher\n"
        "from refold.cli.main import main\n"
        "Launcher.start = lambda *_: sys.exit('started'); sys.exit(main(sys.argv[2:]))"
    )
    under, command = (sys.executable, "-c", counting), ("--", sys.executable, "m.py")

    table.map("d.csv", "--dry-run", *command, under=under)
    assert "started" in table.map("d.csv", *command, under=under, status=1).errors
    table.map("d.csv", *command)
    assert table.map("d.csv", *command, under=under).output == TABLE


# The stored sample


def test_what_nothing_can_see_is_caught_on_a_new_day(here, monkeypatch):
    unseen = here.events / "rate"
    unseen.write_text("1")

    def total():
        run = refold.fold(
            "d.csv", lambda data: data.count(b"\n") * int(unseen.read_text()), operator.add
        )
        return run.value // (ROWS + 1), run.report.computed_bytes > 0

    def on(day):
        monkeypatch.setattr(net, "occasion", lambda: [day])
        return total()

    assert [on("monday"), on("tuesday")] == [(1, True), (1, False)]
    unseen.write_text("2")
    assert [on("wednesday"), on("thursday")] == [(2, True), (2, False)]


def test_the_time_of_a_file_that_is_also_read_counts(shell):
    shell.write("in", "a\n")
    table = shell.write("table", "x\n")
    for moment in 1000, 2000:
        os.utime(table, (moment, moment))
        shell.map("in", "-o", "out", "--", "sh", "-c", "cat table; stat -c %Y table")

        assert (shell / "out").read_text() == f"x\n{moment}\n"


def test_output_that_names_the_folder_follows_a_move(shell):
    shell.write("in", "a\n")
    shell.map("in", "--", "pwd", "-P")
    shell.folder = shell.folder.rename(shell.folder.with_name("moved"))

    assert shell.map("in", "--", "pwd", "-P").text == f"{shell.folder}\n"


# refold stream

SKIPS = "awk -F, 'NR > 1 { print $2 \"\\t1\" }'"


@pytest.mark.parametrize(("flags", "skipped"), [((), 2), (HIDE_PATHS, 1)])
def test_a_mapper_that_skips_a_header_gets_what_hadoop_gives_it(project, flags, skipped):
    project.write("in/a", TABLE)
    project.write("in/b", TABLE)
    job = "-mapper", SKIPS, "-reducer", "wc -l", *SPLITS, *flags

    assert int(project.stream(*job).output) == 2 * (ROWS + 1) - skipped
    project.append("in/b", b"0,k0,0\n")
    run = project.stream(*job)
    assert int(run.output) == 2 * (ROWS + 1) - skipped + 1
    assert run.report.tasks_run == 1


def test_a_combiner_that_cannot_be_repeated_runs_once_for_each_file(project):
    project.write("in", TABLE)
    mean = """awk -F '\\t' '{ sum += $2 } END { print $1 "\\t" int(sum / NR) }'"""
    mapper = "awk -F, '{ print \"n\\t\" $1 * $1 % 1000 * ($1 < 100 ? 900 : 1) }'"

    run = project.stream("-mapper", mapper, "-combiner", mean, "-reducer", mean, *SPLITS)

    assert run.output == in_a_pipe(f"{mapper} | {mean}")


@pytest.mark.parametrize("scale", ["1", "1.1", "13.3", "1234.5"])
def test_a_mapper_that_sums_in_a_table_is_split_and_reused(project, scale):
    project.write("in", TABLE)
    mapper = f"""awk -F, '{{ n[$2] += $3 * {scale} }} END {{ for (k in n) print k "\\t" n[k] }}'"""
    job = "-mapper", mapper, "-combiner", SUM, "-reducer", SUM, *SPLITS
    project.stream(*job)
    project.append("in", b"0,k0,0\n")

    run = project.stream(*job)

    assert (run.report.notes, run.report.tasks_reused > 0) == ([], True)


def test_a_reducer_that_follows_the_clock_runs_again_and_the_mapper_does_not(project):
    project.write("in", "a\n")
    job = "-mapper", "cat", "-reducer", "sh -c 'date +%Y; cat'"
    project.stream(*job)

    run = project.stream(*job)

    assert (run.report.tasks_run, run.report.finishes_run) == (0, 1)
    assert "the reducer follows the clock" in run.reasons


# refold.fold


@pytest.mark.parametrize(
    ("function", "merge"),
    [
        (lambda data: len(data.splitlines()[1:]), operator.add),
        (lambda data: max(data.splitlines()[1:], default=b""), max),
        (lambda data: sum(b"k3" in line for line in data.splitlines()[1:]), operator.add),
        (lambda data: sum(b"rare" in line for line in data.splitlines()[1:]), operator.add),
        (lambda data: len({line.split(b",")[1] for line in data.splitlines()}), operator.add),
        (lambda data: len(data) / max(1, data.count(b"\n")), lambda a, b: (a + b) / 2),
        (lambda data: data.split(b"\n")[0].split(b",").index(b"kind"), max),
    ],
    ids=["header", "max", "filter", "rare", "distinct", "mean", "fails"],
)
def test_a_fold_that_depends_on_its_splits_is_an_error(here, function, merge):
    with pytest.raises(refold.RefoldError, match=r"(?s)where its input is split.*header=True"):
        refold.fold("d.csv", function, merge, split_size=SPLIT)


def test_a_fold_of_floats_and_one_that_needs_two_lines_are_reused(here):
    def total(data):
        numbers = [len(line) / 7 for line in data.splitlines()]
        return sum(numbers) + 0 * numbers[1]

    refold.fold("d.csv", total, operator.add, split_size=SPLIT)
    here.append("d.csv", b"0,k0,0\n")

    run = refold.fold("d.csv", total, operator.add, split_size=SPLIT)

    assert run.report.tasks_reused > 0


@pytest.mark.filterwarnings("ignore:the function")
def test_a_function_runs_where_a_librarys_state_is(here, monkeypatch):
    def weekday(day):
        monkeypatch.setattr(calendar.c, "firstweekday", day)
        run = refold.fold("d.csv", lambda data: calendar.firstweekday(), max)
        return run.value, run.report.incremental

    assert [weekday(0), weekday(6), weekday(0)] == [(0, True), (6, False), (0, True)]
    random.seed(1)
    drawn = refold.fold("d.csv", lambda data: random.random(), max).value
    assert drawn == random.Random(1).random()


def test_a_function_that_asks_a_server_is_not_reused_unless_vouched_for(here, server):
    port = server.port

    def ask(data):
        with socket.create_connection(("127.0.0.1", port)) as link:
            return link.recv(1)

    with pytest.warns(UserWarning, match="ignore_network=True"):
        refold.fold("d.csv", ask, max)
    server.price = b"2"
    with pytest.warns(UserWarning, match="connects to"):
        assert (refold.fold("d.csv", ask, max).value, server.calls) == (b"2", 2)
    runs = [refold.fold("d.csv", ask, max, ignore_network=True) for _ in range(2)]
    assert runs[1].report.tasks_run == 0


# refold spark


def test_spark_computes_again_what_follows_the_clock_or_a_server(here, server):
    port = server.port

    def price(_):
        with socket.create_connection(("127.0.0.1", port)) as link:
            return link.recv(1)

    def run():
        with SparkContext() as sc:
            numbers = sc.parallelize([1], 1)
            years = numbers.map(lambda _: time.gmtime().tm_year).collect()
            return numbers.map(price).collect(), years, sc.report.tasks_run

    year = time.gmtime().tm_year
    assert (run(), server.calls) == (([b"1"], [year], 2), 1)
    server.price = b"2"
    assert (run(), server.calls) == (([b"2"], [year], 2), 2)


def test_spark_does_not_reuse_the_clock_behind_a_rare_filter(here):
    def run():
        with SparkContext(split_size=SPLIT) as sc:
            rare = sc.textFile("d.csv").filter(lambda line: "rare" in line)
            return rare.map(lambda _: time.time()).collect()

    assert max(run()) < min(run())


def test_spark_gives_a_function_with_state_its_whole_partition(here):
    seen = collections.Counter()

    def is_first(line):
        seen[kind := line.split(",")[1]] += 1
        return seen[kind] == 1

    with SparkContext(split_size=SPLIT) as sc:
        assert sc.textFile("d.csv").coalesce(1).filter(is_first).count() == 12
