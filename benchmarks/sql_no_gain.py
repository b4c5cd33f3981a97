"""Queries for which reuse cannot pay, beside plain DuckDB."""

import sys

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import WORK, Row
from benchmarks.sql_harness import Pair

_ROUNDS = 3
_GROUPS = """SELECT l_partkey, l_suppkey, sum(l_quantity) FROM 'tpch/lineitem.csv'
             GROUP BY ALL ORDER BY ALL"""


def measure() -> list[Row]:
    tpch.generate()
    return [
        *_not_stored("3.2 million groups", _GROUPS),
        *_not_stored("`SELECT *`", "SELECT * FROM 'tpch/lineitem.csv'"),
        _cannot_help(),
    ]


def _unstored(query: str) -> Pair:
    pair = sql.pair(query)
    if "stores nothing" not in " ".join(harness.report()["notes"]):
        sys.exit(f"refold does not say that it stores nothing for {query}")
    return pair


def _not_stored(case: str, query: str) -> list[Row]:
    firsts, edits = [], []
    for _ in range(_ROUNDS):
        harness.remove(harness.CACHE)
        firsts.append(_unstored(query))
        tpch.edit(tpch.LINEITEM, 0.5)
        edits.append(Pair(sql.refold(query).seconds, firsts[-1].theirs))
    return [
        sql.compared(f"{case}, first run", firsts),
        sql.compared(f"{case}, after an edit", edits),
    ]


def _cannot_help() -> Row:
    database = WORK / "orders.duckdb"
    database.unlink(missing_ok=True)
    sql.prepare(f"ATTACH '{database}' AS d; CREATE TABLE d.o AS FROM 'tpch/orders.csv'")
    attached = "ATTACH 'orders.duckdb' AS d; SELECT sum(o_totalprice) FROM d.o"
    pairs = []
    for _ in range(11):
        # Else the last run's output would be served.
        (WORK / "ours.csv").unlink(missing_ok=True)
        pairs.append(sql.pair(attached))
    database.unlink()
    return sql.longer("cannot help: a table in a DuckDB file", pairs)
