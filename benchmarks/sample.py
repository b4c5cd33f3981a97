"""`refold sql --sample`: its time beside DuckDB's exact answer, and how often it is right."""

import csv
import functools
import multiprocessing
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

import duckdb

from benchmarks import tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import WORK, Row
from benchmarks.sql_harness import Pair
from refold.engine.figures import Warnings
from refold.engine.report import Report
from refold.jobs.sql.compute import to_relation
from refold.jobs.sql.request import Request
from refold.options import Options

_SEEDS, _ROWS = 1000, 500_000
_TABLE = f"""
    SELECT i AS sorted, round(exp(1.5 * sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())), 3)
               AS skewed, round(-ln(1 - i / {_ROWS}), 4) AS tail
    FROM range({_ROWS}) t(i)"""
_CASES = {
    "`sum` of a sorted column": "sum(sorted)",
    "`count` of its first quarter": f"count(*) FILTER (sorted < {_ROWS // 4})",
    "`sum` of a log-normal one": "sum(skewed)",
    "its `avg`": "avg(skewed)",
    "`avg` of a sorted exponential one": "avg(tail)",
}


def measure() -> list[Row]:
    tpch.generate()
    q1 = tpch.query(1)

    def cold(seed: int) -> Pair:
        ours = sql.refold(q1, "--sample", "5%", "--seed", str(seed), first=True).seconds
        pair = Pair(ours, sql.plain(q1).seconds)
        with open(WORK / "ours.csv") as estimated, open(WORK / "theirs.csv") as exact:
            for row, truth in zip(csv.DictReader(estimated), csv.DictReader(exact), strict=True):
                if abs(float(row["sum_charge"]) / float(truth["sum_charge"]) - 1) > 0.05:
                    sys.exit("an estimate is far from DuckDB's answer")
        return pair

    return [sql.faster("Q1 with `--sample 5%` and an empty cache", sql.rounds(5, cold), 4)]


def measure_coverage() -> list[Row]:
    """Chunks are small, so that a small table has as many splits as a large one."""
    path = WORK / "shapes.csv"
    sql.prepare(f"SET threads = 1; SELECT setseed(0); COPY ({_TABLE}) TO '{path}'")
    query = f"SELECT {', '.join(_CASES.values())} FROM '{path}'"
    [truths] = duckdb.connect().execute(query).fetchall()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        runs = list(pool.map(functools.partial(_estimate, query), range(_SEEDS)))
    fewest = min(drawn for _, drawn in runs)
    held = [
        sum(row[3 * at + 1] <= truth <= row[3 * at + 2] for row, _ in runs)
        for at, truth in enumerate(truths)
    ]
    rows = [Row("the fewest splits drawn", str(fewest), "at least 100", fewest >= 100)]
    return rows + [
        Row(case, f"{count / _SEEDS:.1%}", "93% to 97%", 0.93 <= count / _SEEDS <= 0.97)
        for case, count in zip(_CASES, held, strict=True)
    ]


def _estimate(query: str, seed: int) -> tuple[tuple[float, ...], int]:
    """The answer's row, and how many splits were drawn."""
    report = Report(Warnings())
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore"):
        options = Options(cache, jobs=1, split_size=9500, chunk_size=4096)
        answer = to_relation(Request(query, {}, sample=0.05, seed=seed), options, report)
    assert answer is not None
    return answer.fetchall()[0], report.tasks_run
