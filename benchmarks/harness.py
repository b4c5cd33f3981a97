"""Runs the word count under refold and under its peers, as whole processes."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build" / "bench"
INPUT, OUTPUT, CACHE = WORK / "text", WORK / "counts", WORK / "cache"
MAPPER, REDUCER = (
    shlex.join([sys.executable, str(ROOT / "examples" / "word_count" / name)])
    for name in ("mapper.py", "reducer.py")
)
# The first makes the mapper four times slower, and the second makes refold compile itself.
_UNSET = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET}


class Row(NamedTuple):
    case: str
    measured: str
    target: str = ""
    met: bool | None = None


class Timed(NamedTuple):
    seconds: float
    # Of the process itself, without its children. 0 unless it was asked for.
    peak_bytes: int


def timed(command: Sequence[str], watch_memory: bool = False) -> Timed:
    # Writing out the file that was just made is no part of the job.
    os.sync()
    peaks, start = [0], time.perf_counter()
    with subprocess.Popen(
        command, cwd=WORK, env=_ENVIRONMENT, stdout=subprocess.DEVNULL
    ) as process:
        if watch_memory:
            threading.Thread(target=_watch, args=(process.pid, peaks)).start()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed")
    return Timed(time.perf_counter() - start, max(peaks))


def _watch(pid: int, peaks: list[int]) -> None:
    with contextlib.suppress(OSError):
        while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peaks.append(1024 * int(found[1]))
            time.sleep(0.05)


def spread(ratios: Sequence[float], form: str) -> str:
    """The median, and the range."""
    return f"{median(ratios):{form}}× ({min(ratios):{form}} to {max(ratios):{form}})"


def refold(combiner: bool = True, watch_memory: bool = False) -> Timed:
    command = [
        str(Path(sys.executable).with_name("refold")),
        "stream",
        "-q",
        *_job(OUTPUT, combiner),
    ]
    return timed([*command, "--cache-dir", str(CACHE), "--report", "report.json"], watch_memory)


def report() -> Any:
    return json.loads((WORK / "report.json").read_text())


def baseline() -> float:
    block = shlex.quote(f"{MAPPER} | LC_ALL=C sort | {REDUCER}")
    blocks = f"parallel --will-cite --pipepart -a {INPUT.name} --block 10M {block}"
    return timed(["sh", "-c", f"{blocks} | LC_ALL=C sort | {REDUCER} > baseline"]).seconds


def hadoop() -> float:
    output = WORK / "hadoop"
    remove(output)
    java = ["java", "-cp", str(ROOT / "build" / "hadoop" / "*")]
    cores = ["-D", f"mapreduce.local.map.tasks.maximum={os.cpu_count()}"]
    main = "org.apache.hadoop.streaming.HadoopStreaming"
    return timed([*java, main, *cores, *_job(output, combiner=True)]).seconds


def _job(output: Path, combiner: bool) -> list[str]:
    flags = ["-input", str(INPUT), "-output", str(output), "-mapper", MAPPER, "-reducer", REDUCER]
    return flags + (["-combiner", REDUCER] if combiner else [])


def require_answer(expected: Path) -> None:
    if (OUTPUT / "part-00000").read_bytes() != expected.read_bytes():
        sys.exit(f"refold's answer differs from {expected}")


def remove(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)


def first_run(text: bytes) -> float:
    """Run on `text` with an empty cache, and keep that cache for `rerun`."""
    INPUT.write_bytes(text)
    remove(CACHE)
    seconds = refold().seconds
    remove(WORK / "first")
    shutil.copytree(CACHE, WORK / "first")
    return seconds


def rerun(text: bytes) -> float:
    """Run on `text` with the cache as the last first run left it."""
    INPUT.write_bytes(text)
    remove(CACHE)
    shutil.copytree(WORK / "first", CACHE)
    return refold().seconds


def idle_ratio() -> tuple[float, float]:
    """The medians of a run with nothing to do and of `python -c pass`, taken in turn."""
    refold()
    pairs = [(refold().seconds, timed([sys.executable, "-c", "pass"]).seconds) for _ in range(21)]
    ours, bare = (sorted(times)[len(pairs) // 2] for times in zip(*pairs, strict=True))
    return ours, bare


def idle_row(case: str) -> Row:
    ours, bare = idle_ratio()
    measured = f"{ours * 1e3:.0f} ms, {ours / bare:.1f}× `python -c pass`"
    return Row(case, measured, "within 7×", ours <= 7 * bare)
