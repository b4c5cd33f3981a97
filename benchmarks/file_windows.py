"""The word count over a sliding window of files, and `refold.Window`."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import refold
from benchmarks import corpus, harness
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, MAPPER, OUTPUT, REDUCER, WORK, Row
from benchmarks.sql_harness import Pair

_FILES, _FILE_SIZE = 1000, 200_000
_FOLDER = WORK / "window"
_WORD_COUNT = "-mapper", MAPPER, "-combiner", REDUCER, "-reducer", REDUCER
# Quick to map, with millions of keys to merge.
_TOKENS = """awk '{ for (i = 1; i <= NF; i++) print "LongValueSum:" $i "\\t1" }'"""
_MERGE_HEAVY = "-mapper", _TOKENS, "-combiner", "aggregate", "-reducer", "aggregate"


class _Files:
    def __init__(self, text: bytes) -> None:
        self._text, self._start, self._count = text, 0, 0
        harness.remove(_FOLDER)
        harness.remove(CACHE)
        _FOLDER.mkdir()
        self.slide(_FILES)

    def slide(self, count: int) -> None:
        for number in range(self._count, self._count + count):
            lines = corpus.whole_lines(
                self._text[self._start : self._start + 2 * _FILE_SIZE], _FILE_SIZE
            )
            (_FOLDER / f"{number:05}").write_bytes(lines)
            (_FOLDER / f"{number - _FILES:05}").unlink(missing_ok=True)
            self._start += len(lines)
        self._count += count


def _stream(job: tuple[str, ...]) -> list[str]:
    places = "-input", str(_FOLDER), "-output", str(OUTPUT), "--cache-dir", str(CACHE)
    return [str(Path(sys.executable).with_name("refold")), "stream", *places, *job]


def _from_scratch(job: tuple[str, ...]) -> float:
    """It must give what the last run gave."""
    (WORK / "slid").write_bytes((OUTPUT / "part-00000").read_bytes())
    harness.remove(CACHE)
    seconds = harness.timed([*_stream(job), "-q"]).seconds
    harness.require_answer(WORK / "slid")
    return seconds


def measure(text: bytes, _more: bytes) -> list[Row]:
    files, short, long = _Files(text), [], []
    harness.timed(command := [*_stream(_WORD_COUNT), "-q"])
    for _ in range(3):
        times = []
        for count in (50, 250):
            files.slide(count)
            times.append(harness.timed(command).seconds)
        scratch = _from_scratch(_WORD_COUNT)
        short.append(Pair(times[0], scratch))
        long.append(Pair(times[1], scratch))
    return [sql.compared("slid by 5%", short), sql.compared("slid by 25%", long)]


def measure_preparing(text: bytes, _more: bytes) -> list[Row]:
    files, pairs = _Files(text), []

    def wait_for(words: bytes, lines: Iterator[bytes]) -> float:
        start = time.perf_counter()
        if not any(line.startswith(words) for line in lines):
            sys.exit("refold stream --watch ended")
        return time.perf_counter() - start

    for _ in range(3):
        # After a run without --watch, the first slide is not prepared for.
        files.slide(1)
        harness.timed([*_stream(_MERGE_HEAVY), "-q"])
        command, waits = [*_stream(_MERGE_HEAVY), "--watch"], []
        files.slide(1)
        with subprocess.Popen(
            command, cwd=WORK, stderr=subprocess.PIPE, env=harness.ENVIRONMENT
        ) as watching:
            assert watching.stderr
            try:
                for idle in (b"watching", b"prepared"):
                    wait_for(idle, watching.stderr)
                    time.sleep(1)
                    files.slide(1)
                    waits.append(wait_for(b"reused", watching.stderr))
            finally:
                watching.terminate()
        pairs.append(Pair(waits[1], waits[0]))
    _from_scratch(_MERGE_HEAVY)
    return [sql.compared("the wait for a prepared slide, beside one that is not", pairs)]


class _Counted:
    def __init__(self, size: int) -> None:
        self.window, self._merges = refold.Window(self._merge), 0
        for key in range(size):
            self.window.add(key, 1)
        self.cost()

    def _merge(self, left: int, right: int) -> int:
        self._merges += 1
        return left + right

    def cost(self) -> int:
        if self.window.result() != len(self.window):
            sys.exit("a Window has lost count")
        merges, self._merges = self._merges, 0
        return merges


def measure_in_memory() -> list[Row]:
    rows, slides, size = [], 200_000, 1_000_000
    for items in (1000, size):
        counted, merges, start = _Counted(items), 0, time.perf_counter()
        for key in range(items, items + slides):
            counted.window.add(key, 1)
            counted.window.drop(key - items)
            merges += counted.cost()
        seconds = (time.perf_counter() - start) / slides
        measured = f"{merges / slides:.2f} merges, {seconds * 1e6:.0f} µs"
        rows.append(Row(f"a slide at {items:,} items", measured))
    steps, late, dropped, first = (1, 10, 100, 1000, 10_000), [], [], slides
    for step in steps:
        costs = [0, 0]
        for number in range(1, 21):
            counted.window.add(size + slides - step - number / 100, 1)
            costs[0] += counted.cost()
            counted.window.drop_before(first := first + step)
            costs[1] += counted.cost()
        late.append(f"{costs[0] / 20:.0f}")
        dropped.append(f"{costs[1] / 20:.0f}")
    listed = "; ".join(f"{step:,}" for step in steps)
    return [
        *rows,
        Row(f"a late key at distance {listed}", f"{'; '.join(late)} merges"),
        Row(f"dropping {listed} items", f"{'; '.join(dropped)} merges"),
    ]
