"""`refold map` beside GNU parallel, and its look-ups beside `sort`."""

import filecmp
import os
import random
import shlex
import shutil
import sys
from pathlib import Path

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, WORK, Row, Timed
from benchmarks.sql_harness import Pair

_SIZE = 10**9
_LINES = 10_000_000
_SED = "sed", "s/AIR/air/"
_JQ = "jq", "-c", "{order: .l_orderkey, net: (.l_extendedprice * (1 - .l_discount))}"
_UPPER = "--each-line", "--", "tr", "a-z", "A-Z"


def measure() -> list[Row]:
    if missing := [tool for tool in ("parallel", "jq") if not shutil.which(tool)]:
        sys.exit(f"This benchmark needs {', '.join(missing)} on PATH.")
    tpch.generate()
    rows = f"FROM '{tpch.LINEITEM}' LIMIT 2800000"
    sql.prepare(f"COPY ({rows}) TO '{WORK / 'rows.jsonl'}'")
    with open(tpch.LINEITEM, "rb") as table:
        (WORK / "rows.csv").write_bytes(table.read(_SIZE) + table.readline())
    figures = [*_first_runs("rows.csv", _SED, 7), *_first_runs("rows.jsonl", _JQ, 3), *_known()]
    for name in ("rows.csv", "rows.jsonl", "lines", "ours", "theirs"):
        (WORK / name).unlink()
    return figures


def _refold(*arguments: str) -> Timed:
    (WORK / "ours").unlink(missing_ok=True)
    refold = str(Path(sys.executable).with_name("refold"))
    own = "-q", "--cache-dir", str(CACHE), "--report", "report.json", "-o", "ours"
    return harness.timed([refold, "map", *own, *arguments], watch_memory=True)


def _peer(line: str) -> float:
    (WORK / "theirs").unlink(missing_ok=True)
    return harness.timed(["sh", "-c", f"{line} > theirs"]).seconds


def _first_runs(name: str, command: tuple[str, ...], rounds: int) -> list[Row]:
    parallel = f"parallel --will-cite --pipepart -k -a {name} {shlex.quote(shlex.join(command))}"
    firsts, edits = [], []
    for number in range(rounds):
        harness.remove(CACHE)
        first, theirs = _refold(name, "--", *command).seconds, _peer(parallel)
        if not filecmp.cmp(WORK / "ours", WORK / "theirs", shallow=False):
            sys.exit(f"refold and parallel differ under {command[0]}")
        tpch.edit(WORK / name, 0.45 + number / 100, before=rb"\D*")
        firsts.append(Pair(first, theirs))
        edits.append(Pair(_refold(name, "--", *command).seconds, theirs))
    case = f"`{command[0]}` on {os.path.getsize(WORK / name) / 1e9:.1f} GB"
    return [sql.compared(f"{case}, first run", firsts), sql.compared(f"{case}, one edit", edits)]


def _known() -> list[Row]:
    lines = [
        b"%d Example Street, Flat %d, Town %d\n" % (n, n % 97, n % 5003) for n in range(_LINES)
    ]
    (WORK / "lines").write_bytes(b"".join(lines))
    harness.remove(CACHE)
    first, pairs, peaks = _refold("lines", *_UPPER), [], []
    for seed in range(5):
        random.Random(seed).shuffle(lines)
        (WORK / "lines").write_bytes(text := b"".join(lines))
        ours = _refold("lines", *_UPPER)
        if harness.report()["sent_lines"] or (WORK / "ours").read_bytes() != text.upper():
            sys.exit("refold sent a known line, or gave a wrong answer")
        pairs.append(Pair(ours.seconds, _peer("LC_ALL=C sort lines")))
        peaks.append(ours.peak_bytes)
    return [
        Row("10 million new lines", f"{first.seconds:.0f} s and {first.peak_bytes / 1e6:.0f} MB"),
        sql.compared("the same lines shuffled, beside `LC_ALL=C sort`", pairs),
        Row("their peak memory", f"{max(peaks) / 1e6:.0f} MB"),
    ]
