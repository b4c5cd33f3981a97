"""Jobs on a Dask cluster on this machine. Where more workers than cores are needed, tasks sleep."""

import contextlib
import functools
import itertools
import operator
import os
import socket
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from statistics import median
from typing import Any
from unittest import mock

import numpy
import psutil

import refold
from benchmarks import harness
from benchmarks.dask_cluster import HOST, Cluster, free_port
from benchmarks.harness import CACHE, INPUT, WORK, Row
from refold.cluster.directory import ResultDirectory

_FOLDER = WORK / "cluster"
_ROUNDS = 3
_LINK_RATE = 12.5e6
_EDITS = 8
_SLEEP_RATE = 100_000


@contextlib.contextmanager
def started(workers: int) -> Iterator[Cluster]:
    for folder in (_FOLDER, CACHE):
        harness.remove(folder)
    cluster = Cluster(_FOLDER, workers)
    try:
        yield cluster
    finally:
        cluster.stop()
        harness.remove(_FOLDER)


def _fold(cluster: Cluster, map: Any, merge: Any, **options: Any) -> Any:
    return refold.fold(INPUT, map, merge, cluster=cluster.client, cache_dir=CACHE, **options)


def _write(text: bytes, size: int) -> bytes:
    INPUT.write_bytes(text := text[: text.index(b"\n", size) + 1])
    return text


def measure_first_run(text: bytes, _more: bytes) -> list[Row]:
    INPUT.write_bytes(text)
    ratios, times = [], []
    with started(2) as cluster:
        for _ in range(_ROUNDS):
            harness.remove(CACHE)
            local = harness.refold(flags=["-j", "2"]).seconds
            (harness.OUTPUT / "part-00000").rename(WORK / "expected")
            harness.remove(CACHE)
            times.append(harness.refold(flags=["--cluster", cluster.address]).seconds)
            harness.require_answer(WORK / "expected")
            ratios.append(times[-1] / local)
    case = f"word count of {len(text) / 1e6:.0f} MB, first run on two workers, to local `-j 2`"
    measured = f"{harness.spread(ratios, '.2f')}, {median(times):.0f} s"
    return [Row(case, measured)]


def _sketch(data: bytes) -> Any:
    """A count-min sketch of the words, of 1 MB."""
    hashes = numpy.array([*map(zlib.crc32, data.split())], dtype="int64")
    rows = [numpy.bincount(hashes >> shift & 0xFFFF, minlength=1 << 16) for shift in (0, 5, 11, 16)]
    return numpy.array(rows, dtype="int32")


def _pump(source: socket.socket, target: socket.socket, link: threading.Lock) -> None:
    with contextlib.suppress(OSError), source, target:
        while block := source.recv(1 << 16):
            with link:
                time.sleep(len(block) / _LINK_RATE)
            target.sendall(block)


def _behind_a_slow_link() -> list[str]:
    """The flags of a worker that others reach through a relay."""
    server, port = socket.create_server((HOST, 0)), free_port()
    links = threading.Lock(), threading.Lock()

    def serve() -> None:
        while True:
            outer = server.accept()[0]
            inner = socket.create_connection((HOST, port))
            for source, target, link in ((outer, inner, links[0]), (inner, outer, links[1])):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends = source.dup(), target.dup(), link
                threading.Thread(target=_pump, args=ends, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    own, outer = (f"tcp://{HOST}:{one}" for one in (port, server.getsockname()[1]))
    return ["--listen-address", own, "--contact-address", outer]


def _reruns(text: bytes, is_placed: bool) -> tuple[float, float]:
    """The bytes moved and the seconds of a rerun, on average."""
    with started(0) as cluster, contextlib.ExitStack() as patches:
        for number in range(4):
            cluster.add(number, _behind_a_slow_link())
        cluster.await_workers()
        if not is_placed:
            submit = cluster.client.submit

            def anywhere(
                *given: object, workers: object, allow_other_workers: bool, **more: Any
            ) -> Any:
                return submit(*given, **more)

            patches.enter_context(mock.patch.object(ResultDirectory, "best", return_value=None))
            patches.enter_context(mock.patch.object(cluster.client, "submit", anywhere))
        text = _write(text, 32_000_000)
        fold = functools.partial(_fold, cluster, _sketch, operator.add, split_size=500_000)
        fold()
        reports = []
        for edit in range(_EDITS):
            at = text.index(b"\n", len(text) * (2 * edit + 1) // (2 * _EDITS))
            INPUT.write_bytes(text := text[:at] + b" edited" + text[at:])
            reports.append((run := fold()).report)
        if (run.value != _sketch(text)).any():
            sys.exit("the sketch differs from one of the whole text")
    return sum(r.moved_bytes for r in reports) / _EDITS, sum(r.seconds for r in reports) / _EDITS


def measure_placement(text: bytes, _more: bytes) -> list[Row]:
    (moved, seconds), (moved_off, seconds_off) = (_reruns(text, on) for on in (True, False))
    saved = 1 - seconds / seconds_off
    return [
        Row(
            "bytes moved between workers in a rerun, to placement off",
            f"{moved / moved_off:.2f}× ({moved / 1e6:.1f} MB, {moved_off / 1e6:.1f} MB)",
        ),
        Row("time of that rerun", f"{saved:.0%} less ({seconds:.2f} s, {seconds_off:.2f} s)"),
    ]


def _sleeping(data: bytes) -> int:
    """The worker numbered 99 takes ten times as long."""
    time.sleep(len(data) / _SLEEP_RATE * (10 if os.environ.get("NODE_NAME") == "99" else 1))
    return len(data)


def measure_resizing(text: bytes, _more: bytes) -> list[Row]:
    size = len(_write(text, 6_000_000))
    # Each new merge needs every split's result.
    merges = (functools.partial(lambda _, a, b: a + b, number) for number in itertools.count())
    with started(3) as cluster:

        def computed() -> Any:
            if (run := _fold(cluster, _sleeping, next(merges))).value != size:
                sys.exit("the fold's value is wrong")
            return run.report

        tasks, without = (first := computed()).tasks_run, first.seconds
        cluster.add(99)
        cluster.await_workers()
        grown = computed().tasks_run
        cluster.kill(0)
        lost = computed().computed_bytes / size
        cluster.add(3)
        cluster.await_workers()
        harness.remove(CACHE)
        slowed = computed().seconds
    return [
        Row("from 3 workers to 4", f"{grown} of {tasks} map tasks computed again"),
        Row("losing 1 of 4", f"{lost:.0%} of the work done again"),
        Row(
            "3 workers and one that is ten times slower, to the 3 alone",
            f"{slowed / without:.2f}× ({slowed:.1f} s)",
        ),
    ]


def measure_scaling(text: bytes, _more: bytes) -> list[Row]:
    rows = []
    for size in (32_000_000, 128_000_000):
        asleep = len(_write(text, size)) / _SLEEP_RATE
        with started(16) as cluster:
            seconds = _fold(cluster, _sleeping, operator.add).report.seconds
        case, ratio = f"16 workers, to the {asleep:,.0f} s that one would sleep", asleep / seconds
        rows.append(Row(case, f"{ratio:.1f}× ({seconds:.1f} s)"))
    return rows


def measure_costs(text: bytes, _more: bytes) -> list[Row]:
    """What the model in `docs/cluster.md` rests on."""
    _write(text, 200_000_000)
    rows = []
    for case, most in (("in batches", 64), ("each a batch of its own", 1)):
        with started(2) as cluster, mock.patch("refold.cluster.queue._MOST", most):
            pids = os.getpid(), cluster.scheduler.pid
            before = [sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids]
            report = _fold(cluster, zlib.crc32, operator.xor, split_size=1).report
            used = [sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids]
        client, scheduler = (
            1e3 * (b - a) / report.tasks_run for a, b in zip(before, used, strict=True)
        )
        measured = f"client {client:.2f} ms, scheduler {scheduler:.2f} ms"
        rows.append(Row(f"processor time for a map task and its share of merges, {case}", measured))
    return rows
