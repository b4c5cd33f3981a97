"""The client's cost of planning a one-row change in 10 TB, whose results lie with three workers.

The tree is synthetic. The files are holes, and their records are made up. The cache has the lists
of chunks and the entries below a file only for the file that changes, since no plan reads those of
the others. The workers' stores are filled with as many results as the whole tree would have.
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
from refold.cache.keys import key_of
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.cache.stamp import Observation
from refold.cache.store import Cache
from refold.cli.main import GC_THRESHOLD
from refold.cluster.worker_store import WorkerStore
from refold.engine.job import FixedIdentity, Job, Splitting
from refold.inputs.chunks import Chunks
from refold.inputs.paths import Selection
from refold.inputs.reader import FileRecord, Reading
from refold.inputs.scan import Scanner
from refold.inputs.tree import Node, file_tree, tree_over
from refold.options import Options
from refold.report.progress import PythonWarnings
from refold.report.report import Report
from refold.run.action import FrontEnd
from refold.run.driver import drive
from refold.run.run import Run

_FILES, _CHUNKS, _CHUNK = 10_000, 15_625, 64_000
_SPLIT = 32 << 20
# Splits average half of the limit, and each result has two copies.
_RESULTS = 2 * _FILES * _CHUNKS * _CHUNK // (_SPLIT // 2)
_TREE = WORK / "tree"
_FIGURES = WORK / "planning.json"
_CHANGED = _FILES // 3


def _job(scratch: Scratch, split_limit: int) -> Job:
    def result(*_: object) -> Result:
        Path(path := scratch.new_path()).write_bytes(os.urandom(64))
        return Result.of(path, {})

    return Job(FixedIdentity(bytes(32)), result, result, splitting=Splitting(split_limit))


class _Planning(FrontEnd[None, None]):
    """A job over the tree's files whose tasks read nothing."""

    @staticmethod
    def name(request: None) -> bytes:
        return key_of("planning")

    def forecast(self) -> None:
        self.run.evaluator.forecast(self._root(self._files()), _job(self.run.cache.scratch, _SPLIT))

    def compute(self) -> None:
        run = self.run
        _record(run, _chunks(is_edited=False))
        files = self._files()
        run.evaluator.evaluate(files[_CHANGED], _job(run.cache.scratch, _SPLIT))
        run.evaluator.evaluate(self._root(files), _job(run.cache.scratch, _CHUNKS * _CHUNK))
        os.utime(_TREE / f"{_CHANGED:05}")
        _record(run, _chunks(is_edited=True))

    def _files(self) -> list[Node]:
        files = self.run.files.select(Selection((str(_TREE),)))
        return [file_tree(source, b"") for source in self.run.scanner.scan(files).sources]

    def _root(self, files: Sequence[Node]) -> Node:
        root = tree_over(files)
        assert root
        return root


def _chunks(is_edited: bool) -> Chunks:
    digests = [random.Random(number).randbytes(32) for number in range(_CHUNKS)]
    digests[_CHUNKS // 2] = os.urandom(32) if is_edited else digests[_CHUNKS // 2]
    return Chunks.of(b"".join(one + _CHUNK.to_bytes(8, "little") for one in digests))


def _record(run: Run, changed: Chunks) -> None:
    """As the workers' scans of the files that have no record would."""
    scanner = Scanner(run.cache, run.options, run.places, set(), {})
    time.sleep(0.1)
    tasks = scanner.look_up(Selection((str(_TREE),)).files(run.places))
    readings, few = [], (changed.load() or b"")[: 65 * 40]
    for task in tasks:
        outline = changed.outline._replace(digest=os.urandom(32), mark=random.getrandbits(64))
        is_changed = task.found.path.endswith(f"/{_CHANGED:05}")
        chunks = changed if is_changed else Chunks(os.urandom(8).hex(), outline, lambda: few)
        observed = Observation(task.found.stamp, True, task.found.stamp.size)
        readings.append(Reading(FileRecord(observed, False, b"", chunks), 0))
    scanner.take(tasks, readings)


def _first_run(stores: Sequence[WorkerStore]) -> None:
    _TREE.mkdir()
    for number in range(_FILES):
        with open(_TREE / f"{number:05}", "wb") as file:
            file.truncate(_CHUNKS * _CHUNK)
    drive(_Planning, None, Options(str(CACHE)), Report(PythonWarnings()))
    with contextlib.closing(Cache(str(CACHE), sys.exit)) as cache:
        for number, path in enumerate(Path(cache.root).glob("results/*/*")):
            stores[number % 3].add(str(path), name := bytes.fromhex(path.name), True)
            cache.remove(name)
        for store, shard in itertools.product(stores, range(256)):
            Path(store.folder, "twice", f"{shard:02x}").mkdir(parents=True, exist_ok=True)
        for number in range(_RESULTS):
            other = os.urandom(32).hex()
            Path(stores[number % 3].folder, "twice", other[:2], other).touch()


def _plan(address: str) -> None:
    """In a process of its own. Importing Dask and connecting to it are timed apart."""
    gc.set_threshold(GC_THRESHOLD)
    start = time.perf_counter()
    from refold.cluster.connection import ClusterConnection

    ClusterConnection(address, str(CACHE))
    connecting, report = time.perf_counter() - start, Report(PythonWarnings())
    drive(_Planning, None, Options(str(CACHE), dry_run=True, cluster=address), report)
    figures = report.figures()
    _FIGURES.write_text(json.dumps([connecting, figures.seconds, figures.would_run_tasks]))


def measure() -> list[Row]:
    from benchmarks.cluster import started

    harness.remove(_TREE)
    with started(3) as cluster:
        _first_run([WorkerStore(str(cluster.cache_of(n) / "v1/workers/0")) for n in range(3)])
        code = f"import benchmarks.planning as p; p._plan({cluster.address!r})"
        command = ["env", f"PYTHONPATH={harness.ROOT}", sys.executable, "-c", code]
        runs: list[Any] = [
            (harness.timed(command, watch_memory=True), *json.loads(_FIGURES.read_text()))
            for _ in range(6)
        ]
    harness.remove(_TREE)
    if not all(1 <= tasks <= 3 for *_, tasks in runs):
        sys.exit("the plan has other tasks than those of the change")
    cold, *warm = (seconds for _, _, seconds, _ in runs)
    peak = max(timed.peak_bytes for timed, *_ in runs)
    measured = f"{median(warm):.2f} s and {peak / 1e6:.0f} MB"
    return [
        Row("planning", measured),
        Row(
            "importing Dask and connecting, before that", f"{median(run[1] for run in runs):.2f} s"
        ),
        Row("planning, when the workers have just started", f"{cold:.1f} s"),
    ]
