"""Looking at a file for the first time: different queries in a row, a LIMIT, and a small file."""

import sys
from pathlib import Path

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, WORK, Row
from benchmarks.sql_harness import Pair

_ROUNDS, _QUICK_ROUNDS = 3, 11
_SIZE = 140_000_000
_QUERIES = [
    "SELECT count(*) AS n FROM {}",
    "SELECT l_shipmode, count(*) AS n FROM {} GROUP BY ALL ORDER BY ALL",
    "SELECT min(l_shipdate), max(l_shipdate) FROM {}",
    "SELECT year(l_shipdate), sum(l_extendedprice) FROM {} GROUP BY ALL ORDER BY ALL",
    "SELECT l_shipmode, avg(l_receiptdate - l_shipdate) FROM {} GROUP BY ALL ORDER BY ALL",
    "SELECT l_orderkey, l_extendedprice FROM {} ORDER BY 2 DESC, 1 LIMIT 10",
    "SELECT count(DISTINCT l_suppkey) FROM {} WHERE l_shipmode = 'AIR'",
    "SELECT l_returnflag, avg(l_discount) FROM {} WHERE l_quantity > 25 GROUP BY ALL ORDER BY ALL",
    "SELECT count(*) AS n FROM {} WHERE l_comment LIKE '%urgent%'",
    "SELECT l_suppkey, sum(l_quantity) FROM {} GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 10",
]
_LIMIT = "FROM 'lineitem.jsonl' LIMIT 5"


def measure() -> list[Row]:
    tpch.generate()
    lines = WORK / "lineitem.jsonl"
    sql.prepare(f"COPY (FROM '{tpch.LINEITEM}' LIMIT 6000000) TO '{lines}'")
    parts = [
        _start_of(tpch.LINEITEM, "part.csv", _SIZE),
        _start_of(lines, "part.jsonl", _SIZE),
        _start_of(tpch.LINEITEM, "small.csv", 1_000_000),
    ]
    keys = ", ".join(map(str, range(1, 500_000, 10)))
    among = f"SELECT sum(l_quantity) FROM 'part.csv' WHERE l_partkey IN ({keys})"
    rows = [
        sql.compared("ten queries on 140 MB of CSV, in processor time", _in_a_row("part.csv")),
        sql.compared("the same on JSON Lines", _in_a_row("part.jsonl")),
        sql.longer("`LIMIT 5` on 2.2 GB of JSON Lines", sql.rounds(_QUICK_ROUNDS, _limit)),
        sql.longer("Q1 on 1 MB", sql.first_runs(tpch.query(1, "small.csv"), _QUICK_ROUNDS)),
        sql.compared("`IN` with 50,000 values, on 140 MB", sql.first_runs(among, _ROUNDS)),
    ]
    for path in (lines, *parts):
        path.unlink()
    return rows


def _start_of(path: Path, name: str, size: int) -> Path:
    with open(path, "rb") as file:
        (WORK / name).write_bytes(file.read(size) + file.readline())
    return WORK / name


def _in_a_row(name: str) -> list[Pair]:
    def both(query: str) -> tuple[float, float]:
        times = sql.refold(query).processor_seconds, sql.plain(query).processor_seconds
        sql.require_same_answer()
        return times

    def total(_: int) -> Pair:
        harness.remove(CACHE)
        each = [both(query.format(f"'{name}'")) for query in _QUERIES]
        return Pair(*map(sum, zip(*each, strict=True)))

    return sql.rounds(_ROUNDS, total)


def _limit(_: int) -> Pair:
    harness.remove(CACHE)
    ours = [str(Path(sys.executable).with_name("refold")), "sql", "-q", "--cache-dir", str(CACHE)]
    theirs = [sys.executable, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1]).show()"]
    return Pair(*(harness.timed([*command, _LIMIT]).seconds for command in (ours, theirs)))
