"""`refold.fold` beside `multiprocessing.Pool`, and its reruns beside its first run."""

import shutil
import sys

import numpy

from benchmarks import harness
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, INPUT, ROOT, WORK, Row
from benchmarks.sql_harness import Pair

_POINTS_SIZE, _DIMENSIONS, _QUERIES = 10**9, 50, 10_000
_PYTHON = "env", f"REFOLD_CACHE_DIR={CACHE}", sys.executable

_JOBS = {
    "a `Counter` of words": """
from collections import Counter
def map(data): return Counter(data.split())
def merge(a, b): a.update(b); return a
def show(value): return sorted(value.most_common(1)), len(value)
""",
    "a regular expression": """
import re
def map(data): return len(re.findall(rb"\\b[a-z_]+\\(", data))
def merge(a, b): return a + b
def show(value): return value
""",
}
_FOLD = """
import refold
open("ours.txt", "w").write(repr(show(refold.fold("text", map, merge).value)))
"""
# Each worker reads its own blocks, which is the quickest way to use a pool.
_POOL = """
import functools, multiprocessing, os
BLOCK = 8 << 20
def task(start):
    with open("text", "rb") as file:
        file.seek(start)
        start += len(file.readline()) if start else 0
        end = (start - 1) // BLOCK * BLOCK + BLOCK if start else BLOCK
        return map(file.read(end - start) + file.readline())
with multiprocessing.Pool() as pool:
    value = functools.reduce(merge, pool.imap(task, range(0, os.path.getsize("text"), BLOCK)))
open("theirs.txt", "w").write(repr(show(value)))
"""


def measure(text: bytes, _more: bytes) -> list[Row]:
    INPUT.write_bytes(text)
    return [sql.compared(name, [_pair(job) for _ in range(5)]) for name, job in _JOBS.items()]


def _pair(job: str) -> Pair:
    harness.remove(CACHE)
    times = Pair(*(harness.timed([*_PYTHON, "-c", job + way]).seconds for way in (_FOLD, _POOL)))
    if (WORK / "ours.txt").read_text() != (WORK / "theirs.txt").read_text():
        sys.exit("fold and the pool differ")
    return times


def measure_nearest() -> list[Row]:
    rng, points = numpy.random.default_rng(0), WORK / "points"
    (WORK / "queries").write_bytes(queries := _rows(rng, b"q", _QUERIES))
    count = _POINTS_SIZE * _QUERIES // len(queries)
    points.write_bytes(text := _rows(rng, b"p", count))
    harness.remove(CACHE)
    first = _nearest()
    harness.remove(WORK / "first")
    shutil.copytree(CACHE, WORK / "first")

    def rerun(*pieces: bytes) -> Pair:
        """The pieces hold a copy of the first query, which must come out as its nearest point."""
        points.write_bytes(b"".join(pieces))
        harness.remove(CACHE)
        shutil.copytree(WORK / "first", CACHE)
        seconds = _nearest()
        if not (WORK / "nearest").read_text().startswith("q0,q0,"):
            sys.exit("a changed point was not found")
        return Pair(seconds, first)

    copy, edits = queries[: queries.index(b"\n") + 1], []
    for number in range(1, 6):
        start = text.index(b"\n", len(text) * number // 6) + 1
        edits.append(rerun(text[:start], copy, text[text.index(b"\n", start) + 1 :]))
    appends = [rerun(text, _rows(rng, b"n", count // 20), copy) for _ in range(3)]
    points.unlink()
    return [sql.compared("one row edited", edits), sql.compared("5% appended", appends)]


def _rows(rng: numpy.random.Generator, prefix: bytes, count: int) -> bytes:
    form = prefix + b"%d" + b",%.5f" * _DIMENSIONS + b"\n"
    return b"".join(form % (at, *rng.normal(size=_DIMENSIONS).tolist()) for at in range(count))


def _nearest() -> float:
    script = str(ROOT / "examples" / "python" / "nearest.py")
    command = *_PYTHON, script, "points", "queries"
    return harness.timed(["sh", "-c", '"$@" > nearest', "sh", *command]).seconds
