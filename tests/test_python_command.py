"""`refold python`, and what a notebook shows."""

import json

import pytest
from jupyter_client.manager import KernelManager

from effort import long, some
from scripts import python
from shell import eventually

_SCRIPT = """
import sys
import duckdb
from duckdb import read_csv

print(sys.argv[1:], __name__)
print(duckdb.sql("SELECT sum(n) FROM 't.csv'").fetchall())
duckdb.execute("CREATE VIEW v AS FROM 't.csv'")
print(duckdb.execute("SELECT max(n) FROM v").fetchall())
print(read_csv("t.csv").min("n").fetchall())
with duckdb.connect("a.duckdb") as con:
    print(con.execute("SELECT count(n) FROM 't.csv' WHERE n > ?", [5]).fetchall())
"""


@pytest.fixture
def program(shell):
    shell.write("t.csv", "n\n" + "".join(f"{n}\n" for n in range(400_000)))
    shell.write("job.py", _SCRIPT)
    return shell


@pytest.mark.parametrize("target", some([["job.py"], ["-m", "job"]], 1))
def test_a_program_prints_the_same_and_ends_in_one_line(program, target):
    flags = "--split-size", "100kB", "--report", "report.json"
    program.refold("python", *flags, *target, "-q", "--check")
    program.append("t.csv", b"7\n")

    run = program.refold("python", *flags, *target, "-q", "--check")

    report = json.loads((program / "report.json").read_text())
    assert run.text == python(program, *target, "-q", "--check").text
    assert [line[:6] for line in run.errors.splitlines()] == ["reused"]
    assert report["input_bytes"] == (program / "t.csv").stat().st_size
    assert 0 < report["rows_evaluated"] < 200_000
    assert "t.csv" in program.refold("why").text


@long
def test_why_tells_of_each_statement(program):
    program.write("other.csv", "n\n1\n")
    program.append(
        "job.py", b"duckdb.sql(\"SELECT sum(n * random()) FROM 'other.csv'\").fetchall()"
    )
    program.refold("python", "job.py")
    program.append("t.csv", b"7\n")
    program.refold("python", "job.py")

    why = program.refold("why").text

    assert "t.csv had 1 row added" in why
    assert "line 13 runs each time: it calls random" in why


def test_it_ends_after_its_threads_and_exit_handlers(program):
    source = """
import atexit, duckdb, threading, time
def job(function):
    time.sleep(0.2)
    print(duckdb.connect().sql(f"SELECT {function}(n) FROM 't.csv'").fetchall())
atexit.register(job, "max")
threading.Thread(target=job, args=["min"]).start()"""
    program.write("job.py", source)

    run = program.refold("python", "job.py")

    assert (run.text, run.errors.count("2.7 MB") > 0) == ("[(0,)]\n[(399999,)]\n", True)


def test_a_failure_keeps_its_status_and_its_traceback(program):
    program.write("leaves.py", "raise SystemExit(3)")
    program.write("fails.py", "import duckdb\nduckdb.sql(\"SELECT absent FROM 't.csv'\")")

    program.refold("python", "leaves.py", status=3)
    failure = program.refold("python", "fails.py", status=1).errors

    assert 'fails.py", line 2' in failure
    assert "BinderException" in failure
    assert "does not exist" in program.refold("python", "absent.py", status=2).errors


def test_a_dry_run_stops_at_the_first_statement_on_files(program):
    run = program.refold("python", "--dry-run", "job.py")

    assert "would compute 2.7 MB" in run.text
    assert "[(" not in run.text
    assert not (program / "a.duckdb").exists()


@long
def test_it_runs_again_when_a_file_changes(program):
    program.write("job.py", "import duckdb\nduckdb.sql(\"CREATE TABLE x AS FROM 't.csv'\")\n")
    program.append("job.py", b"duckdb.sql(\"COPY (SELECT max(n) AS n FROM x) TO 'out.csv'\")")
    program.begin("python", "--watch", "job.py")
    eventually((program / "out.csv").exists)

    program.append("t.csv", b"999999\n")

    eventually(lambda: (program / "out.csv").read_text() == "n\n999999\n")


@long
def test_a_notebook_shows_progress_and_a_readable_report(program):
    cell = """
import operator, time, refold
refold.fold("t.csv", lambda data: time.sleep(1) or len(data), operator.add, split_size="9MB")"""
    manager = KernelManager(transport="ipc", connection_file=str(program / "kernel.json"))
    places = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), str(program / ".kernel"))
    manager.start_kernel(cwd=program.folder, env=program.environment | places)
    client, messages = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute_interactive(cell, output_hook=messages.append, timeout=60)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    first, *_, cleared, result = [
        one["content"]["data"] for one in messages if "data" in one["content"]
    ]
    assert first["text/html"].startswith("<progress")
    assert cleared["text/html"] == ""
    assert result["text/plain"].startswith("2688892\nreused 0% of 2.7 MB, computed 2.7 MB")
