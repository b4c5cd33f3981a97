"""Runs a query under refold and under plain DuckDB, as whole processes that write CSV."""

import csv
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import duckdb

from benchmarks import harness
from benchmarks.harness import CACHE, WORK, Row, Timed

_PLAIN = """
import duckdb
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
connection.execute(open("plain.sql").read())
"""


class Pair(NamedTuple):
    """Seconds, taken one after the other."""

    ours: float
    theirs: float


def refold(script: str, *flags: str, first: bool = False) -> Timed:
    return refold_script(script, "-o", "ours.csv", *flags, first=first)


def refold_script(script: str, *flags: str, first: bool = False) -> Timed:
    """For one that names its own outputs."""
    if first:
        harness.remove(CACHE)
    (WORK / "query.sql").write_text(script)
    command = [str(Path(sys.executable).with_name("refold")), "sql", "-q", "-f", "query.sql"]
    own = ["--cache-dir", str(CACHE), "--report", "report.json"]
    return harness.timed([*command, *own, *flags], watch_memory=True)


def plain(script: str, before: str = "") -> Timed:
    """With DuckDB's default settings, under which it detects types from a sample."""
    *earlier, query = script.strip().rstrip(";").split(";")
    copy = f"COPY ({query}) TO 'theirs.csv'"
    return plain_script(before + ";".join([*earlier, copy]))


def plain_script(script: str) -> Timed:
    (WORK / "plain.sql").write_text(script)
    return harness.timed([sys.executable, "-c", _PLAIN], watch_memory=True)


def pair(script: str, *flags: str, before: str = "") -> Pair:
    times = Pair(refold(script, *flags).seconds, plain(script, before).seconds)
    require_same_answer()
    return times


def require_same_answer() -> None:
    with open(WORK / "ours.csv") as ours, open(WORK / "theirs.csv") as theirs:
        for mine, other in itertools.zip_longest(ours, theirs, fillvalue="\n"):
            fields = itertools.zip_longest(*csv.reader([mine, other])) if mine != other else ()
            if not all(a == b or _are_close(a, b) for a, b in fields):
                sys.exit(f"refold gives {mine!r} where DuckDB gives {other!r}")


def _are_close(one: str | None, other: str | None) -> bool:
    try:
        return math.isclose(float(one or ""), float(other or ""), rel_tol=1e-9)
    except ValueError:
        return False


def prepare(script: str) -> None:
    """Make input with DuckDB, outside any timing."""
    with duckdb.connect() as connection:
        connection.execute(f"SET enable_progress_bar = false; SET file_search_path = '{WORK}'")
        connection.execute(script)


def rounds(count: int, one: Callable[[int], Pair]) -> list[Pair]:
    return [one(number) for number in range(count)]


def first_runs(script: str, count: int, before: str = "") -> list[Pair]:
    def first(_: int) -> Pair:
        harness.remove(CACHE)
        return pair(script, before=before)

    return rounds(count, first)


def compared(case: str, pairs: Sequence[Pair]) -> Row:
    return Row(case, f"{_times(pairs)}, {harness.verdict([b / a for a, b in pairs])}")


def longer(case: str, pairs: Sequence[Pair]) -> Row:
    more, theirs = median(a - b for a, b in pairs), median(pair.theirs for pair in pairs)
    measured = f"{abs(more):.2f} s {'more' if more > 0 else 'less'} than DuckDB's {theirs:.2f} s"
    return Row(case, measured)


def _times(pairs: Sequence[Pair]) -> str:
    ours, theirs = map(median, zip(*pairs, strict=True))
    return f"{ours:.2f} s against {theirs:.2f} s"
