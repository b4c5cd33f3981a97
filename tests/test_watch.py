"""`--watch`, for each front end."""

import glob
import signal
import time

import pyarrow
import pytest

from effort import some
from lakes import Delta, Iceberg
from project import python
from shell import eventually


class Watching:
    """A command under `--watch`, once its first run has ended."""

    def __init__(self, shell, *arguments):
        self._log = shell.cache.with_name("watch.log")
        with open(self._log, "wb") as log:
            self.process = shell.begin(arguments[0], "--watch", *arguments[1:], stderr=log)
        self.await_text("watching for changes")

    def await_text(self, text):
        eventually(lambda: text in self._log.read_text())

    def runs(self):
        return self._log.read_text().count("reused ")


def becomes(path, text):
    eventually(lambda: path.exists() and path.read_text() == text)


def test_a_query_follows_its_files_and_its_text_and_survives_failures(shell):
    shell.write("in/a.csv", "n\n1\n")
    shell.write("q.sql", "SELECT sum(n) AS s FROM 'in/**/*.csv'")
    watching = Watching(shell, "sql", "-f", "q.sql", "-o", "in/out.csv")
    out = shell / "in/out.csv"
    becomes(out, "s\n1\n")

    shell.append("in/a.csv", b"2\n")
    becomes(out, "s\n3\n")
    shell.write("in/new/b.csv", "n\n4\n")
    becomes(out, "s\n7\n")
    shell.write("q.sql", "SELEC")
    watching.await_text("syntax error")
    shell.write("q.sql", "SELECT max(n) AS m FROM 'later.csv'")
    watching.await_text("later.csv does not exist")
    assert out.read_text() == "s\n7\n"
    shell.write("later.csv", "n\n9\n")
    becomes(out, "m\n9\n")

    watching.process.send_signal(signal.SIGINT)
    assert watching.process.wait(10) == 130


@pytest.mark.parametrize("kind", some([Delta, Iceberg], 1))
def test_a_query_follows_a_tables_commits(shell, kind):
    lake, out = kind(shell / "lake", pyarrow.table({"n": [1, 2]})), shell / "out.csv"
    Watching(shell, "sql", f"SELECT sum(n) AS s FROM {lake.scan}", "-o", out)
    becomes(out, "s\n3\n")

    lake.append(pyarrow.table({"n": [4]}))
    becomes(out, "s\n7\n")
    lake.delete("n = 1")
    becomes(out, "s\n6\n")


@pytest.mark.parametrize("kind", some(["map", "each line", "stream"], 1))
def test_a_command_follows_its_code_even_if_the_first_run_fails(shell, kind):
    shell.write("in/a", "a\n")
    shell.write("helper.py", "oops")
    command = shell.script("import helper\nfor line in paid(): out.write(helper.f(line))")
    if kind == "stream":
        flags = ("-input", "in", "-output", "out", "-mapper", python("paid.py"), "-reducer", "NONE")
        watching, out, end = Watching(shell, "stream", *flags), shell / "out/part-00000", "\t\n"
    else:
        flags = ("in", "-o", "out", *["--each-line"] * (kind != "map"), *command)
        watching, out, end = Watching(shell, "map", *flags), shell / "out", "\n"
    watching.await_text("NameError")

    shell.write("helper.py", "f = bytes.upper")
    becomes(out, f"A{end}")
    shell.write("in/b", "b\n")
    becomes(out, f"A{end}B{end}")
    shell.write("helper.py", "f = bytes.lower")
    becomes(out, f"a{end}b{end}")


def test_a_burst_is_few_runs_and_nothing_else_is_any(shell):
    shell.write("in.txt", "")
    watching = Watching(shell, "map", "*.txt", "-o", "out.txt", "--key", "k", *shell.script())

    for number in range(30):
        shell.append("in.txt", b"%d\n" % number)
        time.sleep(0.02)
    becomes(shell / "out.txt", (shell / "in.txt").read_text())
    time.sleep(0.5)
    runs = watching.runs()
    shell.write("unrelated.md", "x")
    time.sleep(1.5)

    assert watching.runs() == runs <= 5


def test_a_change_during_a_run_gets_another_run(shell):
    shell.write("in", "a\n")
    command = shell.script("for line in paid(): time.sleep(0.5); out.write(line)")
    shell.begin("map", "in", "--watch", "-o", "out", *command)
    eventually(shell.billed)

    shell.append("in", b"b\n")

    becomes(shell / "out", "a\nb\n")


def test_redirected_output_is_no_input_and_no_file_stays_open(shell):
    shell.write("in.txt", "0\n")
    to_file = ("sh", "-c", 'exec "$@" > out.txt', "sh")
    process = shell.begin("map", "--watch", "--each-line", "*.txt", "--", "cat", under=to_file)
    printed, counts = "0\n", []
    for number in range(1, 7):
        becomes(shell / "out.txt", printed)
        time.sleep(0.35)
        counts.append(len(glob.glob(f"/proc/{process.pid}/fd/*")))
        shell.append("in.txt", b"%d\n" % number)
        printed += (shell / "in.txt").read_text()

    assert min(counts[-2:]) <= counts[0]


def test_it_does_not_pay_for_withdrawn_answers_for_ever(shell):
    shell.write("in", "a\nbad\nb\n")
    watching = Watching(shell, "map", "in", "--each-line", "--", "sed", "/bad/d")

    def has_ended():
        shell.write("in", f"{time.time()}\nbad\nb\n")
        time.sleep(0.4)
        return watching.process.poll()

    assert eventually(has_ended) == 1
    watching.await_text("--watch stops here")
