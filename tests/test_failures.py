"""Commands that fail or misbehave, runs that are stopped, and wrong usage."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from edits import prose
from effort import long, some
from project import MAP_ONLY, SMALL_SPLITS, WORDS, echoed, python
from shell import eventually

TEXT = prose(2_000_000)
ONE_AT_A_TIME = ("-reducer", "NONE", "-j", "1", *SMALL_SPLITS)
PICKY = """
import sys
for line in sys.stdin:
    assert line != "bad\\n", "a bad line"
    print(line, end="")
"""


def test_a_failure_names_the_lines_and_keeps_the_other_results(project):
    project.write("m.py", PICKY)
    lines = TEXT.splitlines(keepends=True)
    place = len(lines) * 9 // 10
    project.write("in", b"".join([*lines[:place], b"bad\n", *lines[place:]]))
    job = ("-mapper", python("m.py"), *ONE_AT_A_TIME)

    for _ in range(2):
        message = project.failure(*job)

        first, last = map(int, re.search(r"status 1 on in, lines (\d+)-(\d+)", message).groups())
        assert first <= place + 1 <= last
        assert len(b"".join(lines[first:last])) < 300_000
        assert "AssertionError: a bad line" in message
        assert not (project / "out").exists()

    project.write("in", TEXT)
    run = project.stream(*job)
    assert run.output == echoed(TEXT)
    assert run.report.computed_bytes < len(TEXT) / 4


def test_an_exit_status_can_be_allowed_but_a_kill_cannot(project):
    project.write("in", "a\n")
    allow = ("-D", "stream.non.zero.exit.is.failure=false")

    assert allow[1] in project.failure("-mapper", "grep z")
    assert project.stream("-mapper", "grep z", *allow).parts == {"part-00000": b""}
    assert "killed by signal 9" in project.failure("-mapper", "sh -c 'cat; kill -9 $$'", *allow)


def test_a_failing_reducer_keeps_the_map_results(project):
    project.write("in", TEXT)
    assert "the reducer exited with status 3" in project.failure(
        "-mapper", WORDS, "-reducer", "sh -c 'exit 3'"
    )
    assert project.stream("-mapper", WORDS, "-reducer", "wc -l").report.tasks_run == 0


def test_commands_may_stop_reading_or_write_much_first(project):
    project.write("in", TEXT)
    whole = ("--split-size", "10MB")
    flood = "sh -c 'seq 200000; seq -f reporter:status:%g 20000 >&2; cat'"

    early = project.stream("-mapper", "head -n 1", "-reducer", "NONE", *whole)
    late = project.stream("-mapper", flood, "-reducer", "head -n 1", *whole, "-q")

    assert early.output == echoed(TEXT.splitlines()[0])
    assert (late.output, late.stderr) == (b"1\t\n", "")


def test_a_combiner_that_changes_keys_is_named(project):
    project.write("in", "a\tb\n")
    message = project.failure("-mapper", "cat", "-combiner", "tr a-z A-Z")
    assert "the combiner wrote the key 'A'" in message


@pytest.mark.parametrize(
    ("line", "message"),
    [("word\t1", '"word" is not TYPE:NAME'), ("LongValueSum:a\t1.5", 'the value "1.5"')],
)
def test_aggregate_names_what_it_cannot_add_up(project, line, message):
    project.write("in", line)
    said = project.failure("-mapper", "cat", "-reducer", "aggregate")
    assert message in said
    assert "in, line 1" in said


def running(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] if marker.encode() in path.read_bytes() else []
    return found


@pytest.mark.parametrize(
    ("stop", "status"), some([(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)], 2)
)
def test_a_stopped_run_leaves_no_worker_and_is_resumed(project, require, stop, status):
    require("/proc", os.path.exists("/proc/self"))
    nap = f"600.{os.getpid()}{int(stop)}"
    project.write("m.sh", f"awk '/^hang/ {{ system(\"sleep {nap}\") }} {{ print }}'")
    # Not at the very end, where the probe would meet it.
    project.write("in", TEXT[:-150_000] + b"\nhang\n" + TEXT[-150_000:])
    job = ("-mapper", "sh m.sh", *ONE_AT_A_TIME)
    process = project.start(*job)
    eventually(lambda: running(f"sleep\0{nap}"))

    process.send_signal(stop)

    assert "Traceback" not in project.finish(process, status).stderr
    eventually(lambda: not running(nap))
    project.write("in", TEXT)
    run = project.stream(*job)
    assert run.output == echoed(TEXT)
    assert run.report.computed_bytes < len(TEXT) / 4
    assert not list(project.cache.glob("v1/run-*"))


@pytest.mark.parametrize("theirs", ["notes.txt", "part-00007"])
def test_an_output_folder_with_other_files_is_refused(project, theirs):
    project.write("in", "a\n")
    (project / "out").mkdir()
    project.stream(*MAP_ONLY)
    project.write(f"out/{theirs}", "mine")

    assert f"refold did not write: {theirs}" in project.failure(*MAP_ONLY)
    assert (project / "out" / theirs).read_text() == "mine"


def test_an_output_is_replaced_whole_even_after_the_cache_is_lost(project, tmp_path):
    project.write("in", "a\n")
    project.stream("-mapper", "cat", "-numReduceTasks", "3")
    project.cache = tmp_path / "another"

    project.stream("-mapper", "cat")

    assert sorted(os.listdir(project / "out")) == [".refold", "_SUCCESS", "part-00000"]
    assert sorted(os.listdir(project.folder)) == ["in", "out", "out.json"]


def test_an_output_never_replaces_its_own_input(project):
    project.write("in", "a\n")
    project.stream(*MAP_ONLY)
    assert "holds the job's own input" in project.failure(*MAP_ONLY, input="out", status=2)
    assert "cannot write the output in: Not a directory" in project.failure(*MAP_ONLY, output="in")


def test_an_output_with_files_named_by_keys_is_replaced_but_not_by_a_job_on_it(project):
    project.write("in", "a\n")
    # As Hadoop's MultipleOutputs leaves it.
    project.write("out/by-key/a\x0cb\r", "a\n")
    project.write("out/.refold", "refold output 1\nby-key/a\x0cb\r\n")

    assert "holds the job's own input" in project.failure(*MAP_ONLY, input="out/by-key", status=2)
    assert project.stream(*MAP_ONLY).output == echoed(b"a\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-io typedbytes", "-io typedbytes"),
        ("-archives a.zip", "-archives"),
        ("-inputreader StreamXmlRecord", "-inputreader"),
        (
            "-inputformat org.apache.hadoop.mapred.SequenceFileInputFormat",
            "SequenceFileInputFormat",
        ),
        ("-inputformat org.apache.hadoop.mapred.lib.CombineTextInputFormat", "ignoreKey=true"),
        ("-outputformat com.example.TextOutputFormat", "com.example"),
        ("-partitioner com.example.Mine", "com.example.Mine"),
        ("-reducer org.apache.hadoop.mapred.lib.LongSumReducer", "Java class"),
        ("-D mapred.output.compress=true", "mapred.output.compress"),
        ("-Dtextinputformat.record.delimiter=;", "textinputformat.record.delimiter"),
        ("-D mapreduce.map.env=A=1", "-cmdenv"),
        ("-D novalue", "NAME=VALUE"),
        ("-numReduceTasks many", "-numReduceTasks"),
        ("-numReduceTasks 100001", "100,000"),
        (
            "-partitioner KeyFieldBasedPartitioner -D mapred.text.key.partitioner.options=-rn",
            "'-rn'",
        ),
        ("-input hdfs://namenode/logs", "not a local path"),
        ("--depends nowhere", "nowhere"),
        ("--split-size big", "--split-size"),
        ("-mapper sort", "-mapper is given twice"),
        ("--report out/figures.json", "--report is inside"),
        ("-j 0", "--jobs"),
        ("-nonsense", "-nonsense"),
    ],
)
def test_wrong_usage_is_refused_by_name(project, flags, message):
    project.write("in", "a\n")
    assert message in project.failure("-mapper", "cat", *flags.split(), status=2)


@pytest.mark.parametrize(
    ("mapper", "message"),
    [
        ("absent", "absent is neither in the working folder nor on PATH"),
        ("lost.sh", "its interpreter does not exist"),
        ("windows.sh", "ends in CRLF"),
    ],
)
def test_a_program_that_cannot_start_is_explained(project, mapper, message):
    project.write("in", "a\n")
    project.write("lost.sh", "#!/no/such/shell\n").chmod(0o755)
    project.write("windows.sh", "#!/bin/sh\r\ncat\r\n").chmod(0o755)
    assert message in project.failure("-mapper", mapper)


def test_counters_cover_reused_splits_and_other_messages_get_through(project):
    project.write("in", TEXT)
    to_stderr = """> "/dev/stderr" """
    count = f"""print "reporter:counter:Lines,all,1" {to_stderr}"""
    mapper = f"awk '{{ {count} }} /^odd/ {{ print {to_stderr} }}'"
    reducer = "sh -c 'echo reporter:counter:Parts,all,1 >&2'"
    project.stream("-mapper", mapper, "-reducer", reducer, *SMALL_SPLITS)
    project.append("in", b"odd line\n")

    runs = [project.stream("-mapper", mapper, "-reducer", reducer, *SMALL_SPLITS) for _ in range(2)]

    total = TEXT.count(b"\n") + 1
    # The reducer has no input, so it never starts.
    assert [run.report.counters for run in runs] == [{"Lines": {"all": total}}] * 2
    assert runs[0].stderr.splitlines()[:2] == ["odd line", f"counter Lines, all: {total}"]


@long
@pytest.mark.parametrize(
    "command",
    [
        ("sql", "SELECT max(length(t)) FROM 'long.csv'"),
        ("map", "long.csv", "--each-line", "--", "cut", "-c1"),
        ("map", "long.csv", "--field", "k", "--into", "j", "--", "cat"),
        ("stream", "-input", "long.csv", "-output", "out", "-mapper", "cat", "-reducer", "wc -l"),
    ],
)
def test_a_line_that_memory_cannot_hold_gives_a_message(shell, command):
    shell.write("long.csv", b"k,t\n1,a\n2," + b"x" * (280 << 20) + b"\n")
    capped = "sh", "-c", 'ulimit -v 900000 && exec "$@"', "-"

    errors = shell.end(shell.begin(command[0], "-j2", *command[1:], under=capped), status=1).errors

    assert "out of memory" in errors


@long
@pytest.mark.parametrize("row", [b"2,", b'2,"open\n'])
def test_a_record_past_the_limit_is_named_by_its_own_line(shell, row):
    shell.write("long.csv", b"k,t\n1,a\n" + row + b"x" * (280 << 20) + b"\n")

    errors = shell.refold("sql", "SELECT max(t) FROM 'long.csv'", status=1).errors

    assert "long.csv, line 3: a record is longer than 256 MiB" in errors
