"""The client's cost of planning a one-row change in 10 TB, whose results lie with three workers.

The tree is synthetic. The files are holes, and their records are made up. The cache has the lists
of chunks and the entries below a file only for the file that changes, since no plan reads those of
the others. The workers' shelves are filled with as many results as the whole tree would have.
"""

import contextlib
import gc
import itertools
import json
import os
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import harness
from benchmarks.harness import CACHE, WORK, Row
from refold.cache.result import Result
from refold.cache.stamp import Observation
from refold.cache.store import Cache
from refold.cli.main import GC_THRESHOLD
from refold.cluster.shelf import Shelf
from refold.engine.job import Split, Verdict
from refold.inputs.chunks import Chunks
from refold.inputs.paths import Selection
from refold.inputs.places import Places
from refold.inputs.reader import Reading, Record
from refold.inputs.scan import Scanner
from refold.inputs.tree import Node, file_tree, tree_over
from refold.jobs.sql.execute.job import Identity
from refold.options import Options
from refold.report.figures import Warnings
from refold.report.report import Report
from refold.run.choice import executor_for
from refold.run.driver import Attempt
from refold.run.run import Run

_FILES, _CHUNKS, _CHUNK = 10_000, 15_625, 64_000
_SPLIT = 32 << 20
# Splits average half of the limit, and each result has two copies.
_RESULTS = 2 * _FILES * _CHUNKS * _CHUNK // (_SPLIT // 2)
_TREE = WORK / "tree"
_CHANGED = _FILES // 3


class _Job:
    identity = Identity(bytes(32), False, ())
    merge_identity, merges, shares_splits = b"", True, False
    min_split, start_up_share, batch_size = 0, 0.0, 0

    def __init__(self, cache: Cache, split_limit: int) -> None:
        self._cache, self.split_limit = cache, split_limit

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        pass

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self.merge((), None) for _ in splits]

    def merge(self, results: Sequence[Result], earlier: object) -> Result:
        Path(path := self._cache.scratch.new_path()).write_bytes(os.urandom(64))
        return Result.of(path, {})


def _attempt(cluster: str | None = None) -> Attempt:
    options = Options(str(CACHE), dry_run=bool(cluster), cluster=cluster)
    return Attempt(options, Cache(str(CACHE), sys.exit), Report(Warnings()), Places(options))


def _chunks(is_edited: bool) -> Chunks:
    digests = [random.Random(number).randbytes(32) for number in range(_CHUNKS)]
    digests[_CHUNKS // 2] = os.urandom(32) if is_edited else digests[_CHUNKS // 2]
    return Chunks.of(b"".join(one + _CHUNK.to_bytes(8, "little") for one in digests))


def _record(attempt: Attempt, changed: Chunks) -> None:
    """As the workers' scans of the files that have no record would."""
    scanner = Scanner(attempt.cache, attempt.options, attempt.places, set(), {})
    time.sleep(0.1)
    errands = scanner.look_up(Selection((str(_TREE),)).files(attempt.places))
    readings, few = [], (changed.load() or b"")[: 65 * 40]
    for errand in errands:
        outline = changed.outline._replace(digest=os.urandom(32), mark=random.getrandbits(64))
        is_changed = errand.found.path.endswith(f"/{_CHANGED:05}")
        chunks = changed if is_changed else Chunks(os.urandom(8).hex(), outline, lambda: few)
        observed = Observation(errand.found.stamp, True, errand.found.stamp.size)
        readings.append(Reading(Record(observed, False, b"", chunks), {}, 0, None))
    scanner.take(errands, readings)


def _trees(run: Run) -> list[Node]:
    files = Selection((str(_TREE),)).files(run.attempt.places)
    return [file_tree(source, b"") for source in run.input.scan(files, {})]


def _first_run(shelves: Sequence[Shelf]) -> None:
    _TREE.mkdir()
    for number in range(_FILES):
        with open(_TREE / f"{number:05}", "wb") as file:
            file.truncate(_CHUNKS * _CHUNK)
    with contextlib.closing((attempt := _attempt()).cache) as cache:
        _record(attempt, _chunks(is_edited=False))
        trees = _trees(run := Run(b"planning", attempt, executor_for(attempt.options)))
        run.evaluate(trees[_CHANGED], _Job(cache, _SPLIT))
        run.evaluate(tree_over(trees), _Job(cache, _CHUNKS * _CHUNK))
        run.commit()
        for number, path in enumerate(Path(cache.root).glob("results/*/*")):
            shelves[number % 3].add(str(path), name := bytes.fromhex(path.name), True)
            cache.remove(name)
        for shelf, shard in itertools.product(shelves, range(256)):
            Path(shelf.folder, "twice", f"{shard:02x}").mkdir(parents=True, exist_ok=True)
        for number in range(_RESULTS):
            other = os.urandom(32).hex()
            Path(shelves[number % 3].folder, "twice", other[:2], other).touch()
        os.utime(_TREE / f"{_CHANGED:05}")
        _record(attempt, _chunks(is_edited=True))


def _plan(address: str) -> None:
    """In a process of its own. Importing Dask and connecting to it are timed apart."""
    gc.set_threshold(GC_THRESHOLD)
    start = time.perf_counter()
    executor = executor_for((attempt := _attempt(address)).options)
    connected = time.perf_counter()
    run = Run(b"planning", attempt, executor)
    run.evaluate(tree_over(_trees(run)), _Job(attempt.cache, _SPLIT))
    figures = [connected - start, time.perf_counter() - connected, attempt.report.would_run_tasks]
    (WORK / "report.json").write_text(json.dumps(figures))
    attempt.cache.close()


def measure() -> list[Row]:
    from benchmarks.cluster import started

    harness.remove(_TREE)
    with started(3) as cluster:
        _first_run([Shelf(str(cluster.cache_of(n) / "v1/workers/0")) for n in range(3)])
        code = f"import benchmarks.planning as p; p._plan({cluster.address!r})"
        command = ["env", f"PYTHONPATH={harness.ROOT}", sys.executable, "-c", code]
        runs: list[Any] = [
            (harness.timed(command, watch_memory=True), *harness.report()) for _ in range(6)
        ]
    harness.remove(_TREE)
    if not all(1 <= tasks <= 3 for *_, tasks in runs):
        sys.exit("the plan has other tasks than those of the change")
    cold, *warm = (seconds for _, _, seconds, _ in runs)
    peak = max(timed.peak_bytes for timed, *_ in runs)
    measured = f"{median(warm):.2f} s and {peak / 1e6:.0f} MB"
    return [
        Row("planning", measured, "under 1 s and 500 MB", median(warm) < 1 and peak < 500e6),
        Row(
            "importing Dask and connecting, before that", f"{median(run[1] for run in runs):.2f} s"
        ),
        Row("planning, when the workers have just started", f"{cold:.1f} s"),
    ]
