"""The scan on a GPU: each stage by itself, and the whole beside the processor's."""

import base64
import random
import subprocess
from collections import defaultdict
from statistics import median

from benchmarks.harness import ROOT, WORK, Row

_SIZE = 2 * 10**9
_STAGES = {
    "read": "reading from the page cache into staging",
    # Where the host can write to the device's memory, staging lies there and this crosses no bus.
    "transfer": "copying from staging to the kernels' buffer",
    "mark": "kernel: marking candidates",
    "choose": "kernel: choosing cuts",
    "hash": "kernel: BLAKE3",
    "collect": "collecting the chunks",
}


def _run(size: int) -> tuple[list[str], dict[str, float]]:
    """The adapter's kind and name, and the median seconds by their names."""
    path, rng = WORK / "random-lines", random.Random(0)
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(base64.encodebytes(rng.randbytes(1 << 20)))
        file.truncate(size)
    command = ["cargo", "run", "--quiet", "--release", "--package", "refold-core"]
    command += ["--features", "gpu", "--example", "gpu_speed", str(path)]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    path.unlink()
    adapter, *lines = [line.split("\t") for line in printed.splitlines()]
    samples = defaultdict(list)
    for name, seconds in lines:
        samples[name].append(float(seconds))
    return adapter, {name: median(values) for name, values in samples.items()}


def rows(adapter: str, times: dict[str, float], size: int) -> list[Row]:
    def speed(name: str) -> str:
        return f"{1000 * times[name]:.1f} ms, {size / times[name] / 1e9:.2f} GB/s"

    gain = times["cpu"] / times["gpu"]
    return [
        Row(f"opening {adapter}", f"{times['open']:.2f} s"),
        *(Row(case, speed(name)) for name, case in _STAGES.items()),
        Row("a scan on the processor", speed("cpu")),
        Row("a scan on the device", f"{speed('gpu')}, {gain:.2f}× that"),
    ]


def measure() -> list[Row]:
    """There are none without a GPU."""
    (kind, adapter), times = _run(size := _SIZE // 20)
    if kind == "hardware":
        return rows(adapter, _run(_SIZE)[1], _SIZE)
    if kind == "software":
        print(f"{adapter} is a software driver. These are no GPU's figures, and are not kept:")
        print(*(f"  {row.case}: {row.measured}" for row in rows(adapter, times, size)), sep="\n")
    print("This machine has no usable GPU.")
    return []
