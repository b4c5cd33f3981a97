"""Commands that change files: each change comes about once, as it would in a pipe."""

import contextlib
import shutil
import sqlite3
import sys

import pytest

from shell import numbered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tracer needs Linux")

SPLITS = "--split-size", "100000"
TEXT = numbered(40_000)
INSERTS = """
import sqlite3, sys
with sqlite3.connect("db") as db:
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("CREATE TABLE IF NOT EXISTS t (line)")
    db.executemany("INSERT INTO t VALUES (?)", ([line] for line in sys.stdin))
"""


def run(shell, script, *flags):
    return shell.map("in", *SPLITS, *flags, "--", "sh", "-c", script)


@pytest.mark.parametrize("flags", [(), ("--each-line",)])
def test_a_file_that_is_edited_in_place_is_edited_once(shell, flags):
    shell.write("in", b"a\nb\n")
    for name in "ab":
        shell.write(name, b"text\n")

    done = run(shell, "while read name; do sed -i s/^/x/ $name; echo $name; done", *flags)

    assert done.output == b"a\nb\n"
    assert (shell / "a").read_bytes() == (shell / "b").read_bytes() == b"xtext\n"


def test_files_that_are_moved_away_are_answered_for_and_moved_again(shell):
    shell.write("in", b"a\nb\n")
    for _ in range(2):
        for name in "ab":
            shell.write(name, b"text\n")
        done = run(shell, "while read name; do mv $name $name.done && echo $name; done")
        assert (done.output, (shell / "a").exists()) == (b"a\nb\n", False)
        assert "both uses and changes a" in done.errors


def test_a_change_that_only_a_rare_line_makes_comes_about_once_in_each_run(shell):
    shell.write("in", TEXT)
    shell.write("count", b"\n")
    for count in b"x\n", b"xx\n":
        done = run(shell, """awk '/^line 20000$/ { system("sed -i s/^/x/ count") } 1'""")
        assert (done.output, (shell / "count").read_bytes()) == (TEXT, count)
        assert "had been split by then" in done.errors


def test_rows_go_into_a_database_once_in_each_run(shell):
    shell.write("in", TEXT)
    for runs in 1, 2:
        shell.map("in", *SPLITS, "--", sys.executable, "-c", INSERTS)
        with contextlib.closing(sqlite3.connect(shell / "db")) as db:
            assert db.execute("SELECT count(*) FROM t").fetchone() == (40_000 * runs,)


def test_a_database_that_is_only_read_lets_the_command_be_split_and_reused(shell):
    shell.write("in", TEXT)
    with contextlib.closing(sqlite3.connect(shell / "db")) as db:
        db.execute("CREATE TABLE t (line)")
    reads = "import sqlite3; sqlite3.connect('db').execute('SELECT * FROM t'); open(0).read()"

    first, second = (shell.map("in", *SPLITS, "--", sys.executable, "-c", reads) for _ in range(2))

    assert (first.report.tasks_run > 1, second.report.tasks_run) == (True, 0)


@pytest.mark.parametrize(
    ("script", "kept"),
    [("tee side", b""), ("awk '/^line [23]5000$/ { print > \"side\" } 1'", b"5000\n")],
)
def test_a_file_that_each_split_would_overwrite_gets_all_its_lines(shell, script, kept):
    for text in TEXT, b"first\n" + TEXT:
        shell.write("in", text)
        done = run(shell, script)
        lines = text.splitlines(keepends=True)
        wanted = [one for one in lines if not kept or one in (b"line 2" + kept, b"line 3" + kept)]
        assert (done.output, (shell / "side").read_bytes()) == (text, b"".join(wanted))
        assert "overwrites side for each split" in done.errors


def test_splits_do_not_share_a_scratch_file(shell):
    shell.write("in", TEXT)
    # Only lines outside the probe's sample use it.
    script = """
        lines=$(cat)
        case $lines in *"line "1[05]000*|*"line "2[05]000*) echo "$lines" > tmp; sleep 0.3
            lines=$(cat tmp 2>&1); rm -f tmp
        esac
        [ -z "$lines" ] || echo "$lines"
    """

    done = run(shell, script, "-j", "2")

    assert (done.output, "overwrites tmp" in done.errors) == (TEXT, True)


def test_a_file_for_each_line_or_one_that_is_ignored_lets_the_command_be_split(shell):
    shell.write("in", TEXT)
    assert run(shell, "awk '/0000$/ { print > $2 } 1'").report.tasks_run > 1
    assert "overwrites" not in run(shell, "tee side", "--ignore-path", "side").errors


def test_a_folder_that_has_gone_is_made_again(shell):
    shell.write("in", b"a\n")
    for _ in range(2):
        run(shell, "xargs -r mkdir -p")
        shutil.rmtree(shell / "a")
