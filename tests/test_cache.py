"""The cache is disposable: losing or damaging any of it costs time, never correctness."""

import contextlib
import datetime
import decimal
import itertools
import os
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import time

import pytest

from edits import prose
from effort import long, only, rounds, some
from internals import Cache, CacheError, EntryKind, _core, key_of, text
from project import MAP_ONLY, SMALL_SPLITS, WORD_COUNT, counted, echoed
from shell import numbered

TEXT = prose(1_500_000)
JOB = (*WORD_COUNT, *SMALL_SPLITS)

NOTE = EntryKind("note")


def results(cache):
    return list(cache.glob("v1/results/*/*"))


def size_of(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def alter_rows(path):
    with sqlite3.connect(path) as index:
        index.execute("UPDATE entries SET value = CAST(replace(value, '1', '2') AS BLOB)")
    index.close()


def wipe_root_page(cache, table):
    with contextlib.closing(sqlite3.connect(path := cache / "v1/index.sqlite")) as index:
        sql = "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?"
        page, size = index.execute(sql, [table]).fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"junk" * 5000),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize(
    ("what", "how"),
    only(
        [*itertools.product(["results", "index"], [*DAMAGE, "altered"])],
        *[("results", "altered"), ("index", "truncated")],
    ),
)
def test_damage_is_noticed_and_repaired(project, what, how):
    project.write("in", TEXT)
    project.stream(*JOB)
    for path in (
        results(project.cache) if what == "results" else [project.cache / "v1/index.sqlite"]
    ):
        DAMAGE.get(how, flip_a_bit if what == "results" else alter_rows)(path)
    project.append("in", b"more\n")

    damaged = project.stream(*JOB)
    project.append("in", b"again\n")
    repaired = project.stream(*JOB)

    assert damaged.output == counted(TEXT, b"more")
    assert "damaged" in damaged.stderr
    assert repaired.output == counted(TEXT, b"more again")
    assert repaired.report.computed_bytes < len(TEXT) / 4
    assert repaired.report.warnings == []


@pytest.mark.parametrize("place", some([b"\x10\x00\x02", b"CREATE TABLE entries"], 1))
def test_a_damaged_header_or_schema_is_repaired(project, place):
    project.write("in", TEXT)
    project.stream(*JOB)
    index = project.cache / "v1/index.sqlite"
    index.write_bytes(index.read_bytes().replace(place, place[:2] + b"\xb3" + place[3:], 1))

    run = project.stream(*JOB, output="other")

    assert (run.output, run.report.incremental) == (counted(TEXT), True)
    assert "damaged" in run.stderr


@pytest.mark.parametrize("table", some(["entries", "results", "jobs"], 1))
def test_a_run_that_has_printed_goes_on_past_a_damaged_index(shell, table):
    shell.write("in", lines := numbered(1000))
    shell.map(*(job := ("--each-line", "in", *shell.script())))
    wipe_root_page(shell.cache, table)
    shell.append("in", b"more\n")

    damaged = shell.map(*job)
    shell.billed()
    repaired = shell.map(*job)

    assert damaged.output == repaired.output == lines.upper() + b"MORE\n"
    assert "damaged" in damaged.errors
    assert "damaged" not in repaired.errors
    assert shell.billed() == []


@long
def test_random_damage_to_the_index_never_gives_a_wrong_answer(project, tmp_path):
    project.write("in", TEXT)
    project.stream(*JOB)
    project.append("in", b"more\n")
    intact, rng = project.cache, random.Random(1)

    for trial in range(rounds(3, 12)):
        project.cache = shutil.copytree(intact, tmp_path / str(trial))
        index = project.cache / "v1/index.sqlite"
        content = bytearray(index.read_bytes())
        for _ in range(rng.choice([3, 30, 300])):
            content[rng.randrange(rng.choice([4096, len(content)]))] = rng.randrange(256)
        index.write_bytes(content)

        assert project.stream(*JOB).output == counted(TEXT, b"more")


def test_runs_share_a_new_cache_at_once_while_others_empty_it(project):
    project.write("in", TEXT)
    caps = ["10GB", "1kB"] * rounds(1, 2)

    for _ in range(rounds(1, 3)):
        started = [
            project.start(*JOB, output=f"out{n}", REFOLD_CACHE_SIZE=cap)
            for n, cap in enumerate(caps)
        ]
        for n, process in enumerate(started):
            assert project.finish(process, output=f"out{n}").output == counted(TEXT)
            shutil.rmtree(project / f"out{n}")


def test_kill_9_at_any_moment_leaves_the_next_run_right(project):
    rng, content = random.Random(1), TEXT
    project.write("in", content)
    seconds = project.stream(*JOB).report.seconds

    for step in range(rounds(2, 12)):
        old = counted(content)
        content = content[: rng.randrange(len(content))] + prose(700_000, step + 1)
        project.write("in", content)
        process = project.start(*JOB)
        time.sleep(rng.uniform(0.03, seconds))
        process.kill()
        process.communicate()

        assert (project / "out/part-00000").read_bytes() in (old, counted(content))
        assert project.stream(*JOB).output == counted(content)


@long
def test_daily_runs_stay_under_the_cap_and_keep_reusing(project):
    cap, days = 1_500_000, [prose(100_000, day) for day in range(20)]
    job, evictions, size = (*MAP_ONLY, *SMALL_SPLITS), 0, 0

    for day in range(20, rounds(36, 60)):
        days = [*days[1:], prose(100_000, day)]
        project.write("in", b"".join(days))
        run = project.stream(*job, REFOLD_CACHE_SIZE=str(cap))

        assert run.output == echoed(*days)
        assert day == 20 or run.report.computed_bytes < run.report.input_bytes * 0.4
        evictions += size_of(project.cache) < size
        size = size_of(project.cache)
        assert size <= cap
    assert evictions >= rounds(1, 3)


def test_the_job_that_was_used_longest_ago_goes_first(project):
    def run(name, cap="10GB"):
        return project.stream(*MAP_ONLY, input=name, output=f"{name}.out", REFOLD_CACHE_SIZE=cap)

    for seed, name in enumerate("abc"):
        project.write(name, prose(rounds(800_000, 2_000_000), seed))
    run("a")
    run("b")
    run("a")
    run("c", cap=str(size_of(project.cache) * 5 // 4))
    for name in "abc":
        shutil.rmtree(project / f"{name}.out")

    assert [run(name).report.tasks_run > 0 for name in "abc"] == [False, True, False]


def test_a_job_that_cannot_fit_says_so(project):
    project.write("in", TEXT)

    run = project.stream(*MAP_ONLY, REFOLD_CACHE_SIZE="100kB")

    assert run.output == echoed(TEXT)
    assert "Raise REFOLD_CACHE_SIZE" in run.stderr
    assert size_of(project.cache) <= 100_000


def test_a_read_only_cache_costs_a_warning(project, without_privilege):
    project.write("in", TEXT)
    project.stream(*JOB)
    project.append("in", b"more\n")
    subprocess.run(["chmod", "-R", "a-w", project.cache], check=True)

    run = project.stream(*JOB, under=without_privilege)

    subprocess.run(["chmod", "-R", "u+w", project.cache], check=True)
    assert run.output == counted(TEXT, b"more")
    assert "cannot use the cache" in run.stderr
    assert not run.report.incremental


@pytest.mark.parametrize("size", ["8k", "120k", "500k"])
def test_a_full_cache_disk_costs_a_warning(project, small_disk, size):
    project.write("in", TEXT)

    run = project.stream(*MAP_ONLY, *SMALL_SPLITS, under=small_disk(project.cache, size))

    assert run.output == echoed(TEXT)
    assert "cannot use the cache" in run.stderr


def test_a_cache_that_fills_under_a_python_worker_is_no_fault_of_the_function(shell, small_disk):
    shell.write("in", b"a\n")
    call = "refold.fold('in', lambda _: os.urandom(10**6), max)"
    source = f"import os, refold; print(len({call}.value))"
    argv = [*small_disk(shell.cache, "400k"), sys.executable, "-c", source]

    run = subprocess.run(
        argv, cwd=shell.folder, env=shell.environment, capture_output=True, text=True
    )

    assert run.stdout == "1000000\n", run.stderr
    assert "cannot use the cache" in run.stderr


def test_with_no_room_anywhere_the_error_is_clear(project, small_disk):
    project.write("in", TEXT)

    everything = project.failure(
        *MAP_ONLY, under=small_disk(project.cache, "200k"), TMPDIR=project.cache
    )
    output = project.failure(
        *MAP_ONLY, output="small/out", under=small_disk(project / "small", "200k")
    )

    assert "Make room" in everything
    assert "cannot write the output small/out: No space left" in output


def test_the_cache_is_private(project):
    project.write("in", "a\n")
    project.stream(*MAP_ONLY)
    assert stat.S_IMODE(project.cache.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("given", "size"), [("20GB", 20 * 10**9), ("1.5 GiB", 3 << 29), ("512k", 512_000), ("100", 100)]
)
def test_sizes_are_read_as_people_write_them(given, size):
    assert text.parse_size(given, "the cap") == size


@pytest.mark.parametrize(
    "statement", ["SELECT nothing", "INSERT INTO jobs VALUES (x'01', 1), (x'01', 2)"]
)
def test_an_error_that_is_no_damage_leaves_the_index_alone(project, statement):
    with contextlib.closing(Cache(project.cache, pytest.fail)) as cache:
        cache.entry(NOTE, b"key").save("paid for")

        with pytest.raises(CacheError):
            cache.index.query(statement)
        assert cache.entry(NOTE, b"key").load() == "paid for"


def test_paid_answers_outlast_a_rebuild_by_another_command(shell):
    shell.write("in", lines := numbered(10))
    shell.map(*(job := ("--each-line", "in", *shell.script())))
    shell.billed()
    wipe_root_page(shell.cache, "sqlite_autoindex_entries_1")

    assert "damaged" in shell.refold("cache", "verify", status=1).errors
    assert (shell.map(*job).output, shell.billed()) == (lines.upper(), [])


def test_two_runs_that_meet_the_same_damage_share_the_new_index(project):
    first, second = (Cache(project.cache, lambda _: None) for _ in range(2))
    first.index.rebuild()
    first.entry(NOTE, b"key").save("paid for")

    second.index.rebuild()

    assert second.entry(NOTE, b"key").load() == "paid for"


def test_another_build_of_refold_reuses_only_answers_under_a_key(shell, tmp_path):
    package = shutil.copytree(
        os.path.dirname(text.__file__),
        tmp_path / "other/refold",
        ignore=shutil.ignore_patterns("*.so"),
    )
    (package / os.path.basename(_core.__file__)).symlink_to(_core.__file__)
    shell.write("in", lines := numbered(10))
    flags = "--only-env", "NONE", "in"
    by_splits, keyed = (*flags, "--", "cat"), ("--each-line", "--key", "k", *flags, *shell.script())
    shell.map(*by_splits)
    shell.map(*keyed)
    shell.billed()
    other = {"PYTHONPATH": str(package.parent)}

    assert shell.map(*by_splits, **other).report.tasks_run == 0
    with open(package / "text.py", "a") as source:
        source.write("EDITED = True\n")
    assert "(unknown)" not in shell.refold("cache", "info", **other).text
    run = shell.map(*by_splits, **other)
    assert (run.output, run.report.computed_bytes, run.report.warnings) == (lines, len(lines), [])
    assert (shell.map(*keyed, **other).output, shell.billed()) == (lines.upper(), [])
    shell.refold("cache", "clear")
    assert results(shell.cache) == []


def test_values_that_differ_have_different_keys():
    day = datetime.date(2026, 1, 1)
    values = [
        *(1, 1.0, True, "1", None, "null", day, str(day), decimal.Decimal(1)),
        *([1], [[1]], {1}, [b"1"], ["31"], {"bytes": "31"}, [{"bytes": "31"}]),
        *({1: 2}, {"1": 2}, {day: 2}, [[1, 2]]),
    ]

    assert len({key_of("kind", value) for value in values}) == len(values)
    assert key_of("kind", "a", "b") not in (key_of("kind", "ab"), key_of("other", "a", "b"))
    with pytest.raises(TypeError, match="cannot be part of a key"):
        key_of("kind", [object()])
