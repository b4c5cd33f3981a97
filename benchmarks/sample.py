"""`refold sql --sample`: its time beside DuckDB's exact answer, and how often it is right."""

import csv
import sys

import duckdb
import numpy

from benchmarks import sql_harness as sql
from benchmarks import tpch
from benchmarks.harness import WORK, Row
from benchmarks.sql_harness import Pair
from refold.jobs.sql.execute.estimator import Clusters, Measure, estimates

_SEEDS, _SPLITS, _DRAWN, _ROW_BYTES = 1000, 2000, 100, 30
# Each with the column of its total, and whether it is an average.
_CASES = {
    "`sum` of a sorted column": ("sorted", False),
    "`count` of its first quarter": ("quarter", False),
    "`sum` of a log-normal one": ("skewed", False),
    "its `avg`": ("skewed", True),
    "`avg` of a sorted exponential one": ("tail", True),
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

    return [sql.compared("Q1 with `--sample 5%` and an empty cache", sql.rounds(5, cold))]


def measure_coverage() -> list[Row]:
    rng = numpy.random.default_rng(0)
    rows = rng.integers(200, 2000, _SPLITS)
    count = int(rows.sum())
    columns = {
        "sorted": numpy.arange(count, dtype=float),
        "quarter": (numpy.arange(count) < count / 4).astype(float),
        "skewed": rng.lognormal(0, 1.5, count),
        "tail": numpy.sort(rng.exponential(1, count)),
    }
    totals = [numpy.add.reduceat(values, rows.cumsum() - rows) for values in columns.values()]
    numpy.savetxt(path := WORK / "splits.csv", numpy.column_stack([rows, *totals]), delimiter=",")
    connection = duckdb.connect()
    connection.execute(f"CREATE TABLE splits AS FROM read_csv('{path}', names = {['n', *columns]})")
    measures, checks = {}, []
    for at, (column, is_average) in enumerate(_CASES.values()):
        measures[f"m{at}"] = Measure(column, "n" if is_average else None, "DOUBLE")
        truth = columns[column].mean() if is_average else columns[column].sum()
        checks.append(f"{truth} BETWEEN m{at}_low AND m{at}_high")

    held = numpy.zeros(len(_CASES))
    for seed in range(_SEEDS):
        drawn = numpy.random.default_rng(seed).choice(_SPLITS, _DRAWN, replace=False).tolist()
        sizes = (rows[drawn] * _ROW_BYTES).tolist()
        clusters = Clusters(sizes, count * _ROW_BYTES - sum(sizes), _SPLITS - _DRAWN)
        partials = f"(SELECT *, list_position({drawn}, rowid) AS cluster FROM splits WHERE cluster)"
        found = estimates(partials, [], measures, clusters)
        held += connection.execute(f"SELECT {', '.join(checks)} FROM {found}").fetchall()[0]
    return [
        Row(case, f"{share:.1%}")
        for case, share in zip(_CASES, (held / _SEEDS).tolist(), strict=True)
    ]
