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
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET}


class Row(NamedTuple):
    case: str
    measured: str


class Timed(NamedTuple):
    seconds: float
    # Of the process itself, or with `watch_family` of all its processes. 0 unless asked for.
    peak_bytes: int
    # Of all its processes.
    processor_seconds: float


def timed(command: Sequence[str], watch_memory: bool = False, watch_family: bool = False) -> Timed:
    # Writing out the file that was just made is no part of the job.
    os.sync()
    peaks, start, used = [0], time.perf_counter(), sum(os.times()[2:4])
    with subprocess.Popen(command, cwd=WORK, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        if watch_memory or watch_family:
            threading.Thread(target=_watch, args=(process, peaks, watch_family)).start()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed")
    return Timed(time.perf_counter() - start, max(peaks), sum(os.times()[2:4]) - used)


def _watch(process: subprocess.Popen[bytes], peaks: list[int], with_family: bool) -> None:
    # A look gives 0 if a thread ends during it, so that is no sign that the process has.
    while process.returncode is None:
        peaks.append(_peak(process.pid, with_family))
        time.sleep(0.05)


def _peak(pid: int, with_family: bool) -> int:
    """The sum of each process's own peak, though they may have had them at different times."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            lists = Path(f"/proc/{pid}/task").glob("*/children") if with_family else ()
            children = [int(child) for one in lists for child in one.read_text().split()]
            return 1024 * int(found[1]) + sum(_peak(child, True) for child in children)
    return 0


def spread(ratios: Sequence[float], form: str) -> str:
    """The median, and the range."""
    if len(ratios) == 1:
        return f"{ratios[0]:{form}}×"
    return f"{median(ratios):{form}}× ({min(ratios):{form}} to {max(ratios):{form}})"


def verdict(gains: Sequence[float]) -> str:
    """Each gain is the peer's time over refold's. A loss is said as plainly as a win."""
    wins = median(gains) >= 1
    ratios = gains if wins else [1 / gain for gain in gains]
    said = spread(ratios, ".2f" if median(ratios) < 2 else ".1f")
    return f"{said} faster" if wins else f"{said} **slower**"


def refold(combiner: bool = True, watch_memory: bool = False, flags: Sequence[str] = ()) -> Timed:
    command = [
        str(Path(sys.executable).with_name("refold")),
        "stream",
        "-q",
        *flags,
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


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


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
    return Row(case, measured)
