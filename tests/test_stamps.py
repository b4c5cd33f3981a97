"""Writes that leave a file's stamp as it was, and reads that cover less than their stamp."""

import contextlib
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time

import pytest

from edits import prose
from internals import Observation, Script, main, scanned

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux times a mapped write")


def after_a_tick():
    time.sleep(0.03)


@contextlib.contextmanager
def mapped(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        yield view


def test_a_job_that_reads_its_old_prefix_again_hides_no_rows_from_later_ones(project):
    path = project.write("log", text := prose(200_000))
    after_a_tick()
    scanned(project, path)
    slow, _ = scanned(project, path)
    project.append("log", b"late\n")
    after_a_tick()
    scanned(project, path)

    assert slow.whole().read() == text
    assert scanned(project, path)[0].whole().read() == text + b"late\n"


def test_a_scan_of_a_prefix_does_not_stand_for_the_file(project):
    path = project.write("log", "one\ntwo\n")
    after_a_tick()

    assert scanned(project, path, {str(path): 4})[0].size == 4
    assert scanned(project, path)[0].size == 8


@on_linux
@pytest.mark.parametrize("size", [100, 33 << 20])
def test_a_second_store_to_a_mapped_page_is_seen(project, size):
    path = project.write("in", b"0\n" * (size // 2))
    with mapped(path) as view:
        view[0:1] = b"1"
        after_a_tick()
        assert [scanned(project, path)[1] for _ in range(2)] == [size, 0]
        view[0:1] = b"2"

    assert scanned(project, path)[0].read(0, 1)[:1] == b"2"


@on_linux
def test_a_file_in_memory_is_read_every_time(project):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(b"1\n")
        after_a_tick()
        before = scanned(project, file.name)[0].content
        with mapped(file.name) as view:
            view[0] += 1

        assert scanned(project, file.name)[0].content != before


def test_a_log_that_is_open_for_writing_is_read_only_where_it_grows(project):
    with open(project / "log", "wb", buffering=0) as log:
        log.write(prose(200_000))
        after_a_tick()
        scanned(project, log.name)
        assert scanned(project, log.name)[1] == 0
        log.write(b"more\n")

        assert 0 < scanned(project, log.name, append_only=True)[1] < 20_000


def test_a_large_new_file_is_left_with_no_lease(project):
    path = project.write("in", b"0\n" * (17 << 20))
    after_a_tick()
    with open(path, "rb") as file:
        assert Observation.take(file).settled
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))


@on_linux
def test_jobs_and_snapshots_see_a_store_through_a_mapping(keeper):
    table, words = keeper.write("data/t.csv", "v\n1\n"), keeper.write("words", "a\n")
    keeper.write("one", "line\n")

    def outputs():
        after_a_tick()
        keeper.map("one", "-o", "out", "--", "sh", "-c", "while read _; do cat words; done")
        # DuckDB reads the second of these on its own.
        tables = "'data/t.csv'", "read_csv('data/t.csv', normalize_names = true)"
        script = [f"SELECT sum(v) AS v FROM {one}" for one in tables]
        sums = [keeper.refold("sql", query).text for query in script]
        saved = keeper.refold("sql", "--snapshot", keeper.create(), "FROM 't.csv'").text
        return (keeper / "out").read_text(), *sums, saved

    with mapped(table) as row, mapped(words) as word:
        row[2:3], word[0:1] = b"2", b"b"
        assert outputs() == ("b\n", *["v\n2\n"] * 3)
        row[2:3], word[0:1] = b"3", b"c"
        assert outputs() == ("c\n", *["v\n3\n"] * 3)


@on_linux
def test_a_store_is_seen_through_an_overlay(project, require):
    for name in ("lower", "upper", "work", "merged"):
        (project / name).mkdir()
    mount = "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged"
    under = "unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"
    require("unshare")
    if subprocess.run([*under, "true"], cwd=project.folder).returncode:
        pytest.skip("this user cannot mount an overlay")
    script = """if True:
        import mmap, time
        from refold.cache.stamp import Observation, Stamp
        with open("merged/f", "w+b") as file:
            file.truncate(2)
            view = mmap.mmap(file.fileno(), 0)
        view[0] = 1
        time.sleep(0.03)
        observed = Observation.take("merged/f")
        view[0] = 2
        print(observed.settled, observed.proves(Stamp.of("merged/f")))"""

    done = subprocess.run(
        [*under, sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True
    )

    assert done.stdout == "True False\n", done.stderr


def test_a_run_that_read_within_a_tick_of_a_write_leaves_no_run_record(desk, monkeypatch):
    written, run_script = desk.write("t.csv", "v\n1\n").stat().st_ctime_ns, Script.run
    after_a_tick()

    def at_the_write(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: written + 1000)
            return run_script(*arguments)

    def bytes_read():
        own = "--cache-dir", str(desk.cache), "--report", "report.json"
        assert main(["sql", *own, "SELECT sum(v) FROM 't.csv'"]) == 0
        return json.loads((desk / "report.json").read_text())["scanned_bytes"]

    with monkeypatch.context() as patch:
        patch.setattr(Script, "run", at_the_write)
        bytes_read()

    assert [bytes_read(), bytes_read()] == [4, 0]
