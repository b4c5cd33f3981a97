"""`fold` and `map` with a slow step, on a file in which 300 lines change all over each night."""

import random
import sys
from pathlib import Path

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, WORK, Row
from benchmarks.sql_harness import Pair

_SIZE, _CHANGED, _ROUNDS = 400_000_000, 300, 3
_STEP = """
import hashlib
def step(line):
    for _ in range(40):
        line = hashlib.sha256(line).digest()
    return line[0]
"""
_FOLD = """
import refold
run = refold.fold("lines", lambda data: sum(map(step, data.splitlines())), lambda a, b: a + b)
open("ours", "w").write(str(run.value))
"""
_MAP = """
import sys
sys.stdout.buffer.writelines(b"%d\\n" % step(line.rstrip(b"\\n")) for line in sys.stdin.buffer)
"""


def measure() -> list[Row]:
    tpch.generate()
    (WORK / "step.py").write_text(_STEP + _MAP)
    refold, python = str(Path(sys.executable).with_name("refold")), sys.executable
    commands = {
        "`fold`": [python, "-c", _STEP + _FOLD],
        "`map`": [refold, "map", "-q", "lines", "-o", "ours", "--", python, "step.py"],
    }
    rows, totals = [], set()
    for name, command in commands.items():
        harness.remove(CACHE)
        (WORK / "ours").unlink(missing_ok=True)
        with open(tpch.LINEITEM, "rb") as table:
            (WORK / "lines").write_bytes(table.read(_SIZE) + table.readline())
        rng, times = random.Random(0), []
        for _ in range(2 + _ROUNDS):
            times.append(harness.timed(["env", f"REFOLD_CACHE_DIR={CACHE}", *command]).seconds)
            for _ in range(_CHANGED):
                tpch.edit(WORK / "lines", rng.uniform(0.001, 0.999))
        totals.add(sum(map(int, (WORK / "ours").read_bytes().split())))
        first, second, *later = times
        rows.append(sql.compared(f"{name}, the second run", [Pair(second, first)]))
        rows.append(sql.compared(f"{name}, from the third", [Pair(one, first) for one in later]))
    if len(totals) > 1:
        sys.exit("fold and map differ")
    return rows
