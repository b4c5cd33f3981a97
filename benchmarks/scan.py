"""Finding cuts beside the `fastcdc` crate, and whole scans beside `b3sum`."""

import subprocess
from collections import defaultdict
from statistics import median

from benchmarks import harness
from benchmarks.harness import INPUT, ROOT, WORK, Row

_ROUNDS = 5


def measure(text: bytes, _more: bytes) -> list[Row]:
    edited = WORK / "edited"
    INPUT.write_bytes(text)
    edited.write_bytes(b"one new line at the very top\n" + text)
    command = ["cargo", "run", "--quiet", "--release", "--package", "refold-core"]
    command += ["--example", "scan_speed", str(INPUT), str(edited)]
    samples = defaultdict(list)
    for _ in range(_ROUNDS):
        printed = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
        for name, seconds in (line.split("\t") for line in printed.stdout.splitlines()):
            samples[name].append(float(seconds))
        samples["b3sum"] += [harness.timed(["b3sum", str(INPUT)]).seconds for _ in range(7)]
    edited.unlink()
    times = {name: median(values) for name, values in samples.items()}

    def speed(name: str) -> str:
        return f"{len(text) / times[name] / 1e9:.1f} GB/s"

    rows = [Row("finding cuts, `fastcdc` crate", speed("fastcdc"))]
    for name in (name for name in times if name.startswith("cuts ")):
        gain = times["fastcdc"] / times[name]
        rows.append(Row(f"finding cuts, {name[5:]}", f"{speed(name)}, {gain:.1f}× `fastcdc`"))
    rows.append(Row("`b3sum`", speed("b3sum")))
    for case, name in (("first scan", "first scan"), ("scan after an insert", "rescan")):
        ratio = times[name] / times["b3sum"]
        rows.append(Row(case, f"{speed(name)}, {ratio:.2f}× `b3sum`'s time"))
    gain = times["one thread"] / times["two threads"]
    return [*rows, Row("scan on two threads", f"{gain:.2f}× one thread")]
