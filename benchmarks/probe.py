"""What the probe adds to a first run of about ten seconds, and to an unchanged rerun."""

import random
import sys
from pathlib import Path
from statistics import median

from benchmarks import harness
from benchmarks.harness import CACHE, MAPPER, REDUCER, ROOT, WORK, Row

_ROUNDS, _LINES = 5, 200_000
_REFOLD = str(Path(sys.executable).with_name("refold"))
_OWN = "-q", "--cache-dir", str(CACHE), "--report", "report.json"
_FILTER = "import sys\nfor line in sys.stdin:\n    if len({*line.split()}) < %d: print(end=line)"
_FOLD = """
import collections, dataclasses, json, operator, sys, refold
%s
def words(data):
    return collections.Counter(%s)
run = refold.fold("lines", words, operator.add, cache_dir=sys.argv[1])
json.dump(dataclasses.asdict(run.report), open("report.json", "w"))
"""


def _map(script: str) -> list[str]:
    return [_REFOLD, "map", *_OWN, "lines", "-o", "mapped", "--", sys.executable, "-c", script]


def _fold(imports: str, words: str) -> list[str]:
    return [sys.executable, "-c", _FOLD % (imports, words), str(CACHE)]


_WORD_COUNT = "-mapper", MAPPER, "-combiner", REDUCER, "-reducer", REDUCER
_SPARK = str(ROOT / "examples" / "spark" / "word_count.py")
_JOBS = {
    "`map`, a Python filter": _map(_FILTER % 99),
    "`map`, a filter that keeps one line in 200": _map(_FILTER % 7),
    "`map`, a filter that first imports NumPy": _map("import numpy\n" + _FILTER % 99),
    "`stream`, the word count": [
        *(_REFOLD, "stream", *_OWN, "-input", "lines", "-output", "counts", *_WORD_COUNT)
    ],
    "`fold`, a word count": _fold("", "data.split()"),
    "`fold`, the same with NumPy": _fold("import numpy", "numpy.array(data.split()).tolist()"),
    "`spark`, the word count": [_REFOLD, "spark", *_OWN, _SPARK, "lines", "words"],
}


def measure() -> list[Row]:
    rows = [_row(case, command) for case, command in _JOBS.items()]
    (WORK / "lines").unlink()
    return rows


def _write(blocks: int) -> None:
    rng = random.Random(0)
    words = [b"w%d" % int(rng.paretovariate(0.3) % 50_000) for _ in range(12 * _LINES)]
    lines = [b" ".join(words[at : at + 12]) + b"\n" for at in range(0, len(words), 12)]
    with open(WORK / "lines", "wb") as file:
        for _ in range(blocks):
            rng.shuffle(lines)
            file.write(b"".join(lines))


def _first_run(command: list[str]) -> tuple[float, float]:
    """Its seconds apart from the probe, and the probe's."""
    harness.remove(CACHE)
    seconds = harness.timed(command).seconds
    return seconds - harness.report()["probe_seconds"], harness.report()["probe_seconds"]


def _row(case: str, command: list[str]) -> Row:
    _write(blocks := 10)
    for _ in range(2):
        _write(blocks := max(1, round(blocks * 10 / _first_run(command)[0])))
    runs = [_first_run(command) for _ in range(_ROUNDS)]
    rest, probe = (median(times) for times in zip(*runs, strict=True))
    harness.timed(command)
    again = harness.report()["probe_seconds"]
    measured = f"{probe:.2f} s on {rest:.1f} s, {probe / rest:.1%}; {1000 * again:.0f} ms unchanged"
    return Row(case, measured)
