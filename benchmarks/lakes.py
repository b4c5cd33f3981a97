"""Parquet files, and Delta and Iceberg tables, beside plain DuckDB on the same files."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from benchmarks import harness, s3_server, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import ENVIRONMENT, WORK, Row
from benchmarks.sql_harness import Pair
from refold import text

_ROUNDS = 5
_DAYS, _ROWS_A_DAY = 100, 960_000
_FILES = 100_000
_ORIGINAL, _POOL, _LAKE = WORK / "original.parquet", WORK / "days", WORK / "lake"

# It makes a file that lies in the lake part of its table.
_Commit = Callable[[Path], object]


def _prepare() -> None:
    if not _ORIGINAL.exists():
        tpch.generate()
        sql.prepare(f"COPY (FROM '{tpch.LINEITEM}') TO '{_ORIGINAL}'")


def measure_file() -> list[Row]:
    _prepare()
    path = WORK / "lineitem.parquet"
    q1 = tpch.query(1, path.name)

    def write(night: int) -> None:
        quantity = f"l_quantity + {night} * (file_row_number = 12000000)::INT AS l_quantity"
        rows = (
            f"SELECT * REPLACE ({quantity}, l_comment || {night} AS l_comment) FROM '{_ORIGINAL}'"
        )
        # One thread cuts the same row groups each time.
        sql.prepare(f"SET threads = 1; COPY ({rows}) TO '{path}'")

    def edit(number: int) -> Pair:
        write(number + 1)
        return sql.pair(q1)

    write(0)
    rows = [sql.compared("Q1 on 24 million rows, first run", sql.first_runs(q1, _ROUNDS))]
    case = "written again, with one row and an unused column changed"
    rows.append(sql.compared(case, sql.rounds(_ROUNDS, edit)))
    path.unlink()
    return rows


def _day(number: int) -> Path:
    """No two days have the same row group."""
    if not (path := _POOL / f"{number:03}.parquet").exists():
        _POOL.mkdir(exist_ok=True)
        start = number % 24 * _ROWS_A_DAY
        price = f"l_extendedprice + {number} AS l_extendedprice"
        within = f"file_row_number >= {start} AND file_row_number < {start + _ROWS_A_DAY}"
        rows = f"SELECT * REPLACE ({price}) FROM '{_ORIGINAL}' WHERE {within}"
        sql.prepare(f"COPY ({rows}) TO '{path}'")
    return path


def _delta() -> _Commit:
    import deltalake
    import pyarrow.parquet
    from deltalake.transaction import AddAction

    schema = pyarrow.parquet.read_schema(_day(0))
    deltalake.DeltaTable.create(_LAKE, deltalake.Schema.from_arrow(schema))

    def commit(path: Path) -> None:
        size, now = path.stat().st_size, time.time_ns() // 10**6
        statistics = json.dumps({"numRecords": _ROWS_A_DAY})
        table, action = (
            deltalake.DeltaTable(_LAKE),
            AddAction(f"data/{path.name}", size, {}, now, True, statistics),
        )
        table.create_write_transaction([action], "append", table.schema())

    return commit


def _iceberg() -> _Commit:
    import pyarrow.parquet
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("own", uri="sqlite://")
    catalog.create_namespace("all")
    table = catalog.create_table("all.t", pyarrow.parquet.read_schema(_day(0)), _LAKE.as_uri())
    return lambda path: table.add_files([path.as_uri()], check_duplicate_files=False)


def measure_days() -> list[Row]:
    _prepare()
    rows = _growing("Parquet files", "'lake/data/*.parquet'", lambda: bool)
    rows += _growing("Delta", "delta_scan('lake')", _delta)
    rows += _growing("Iceberg", "iceberg_scan('lake')", _iceberg)
    harness.remove(_LAKE)
    return rows


def _growing(name: str, scan: str, begin: Callable[[], _Commit]) -> list[Row]:
    harness.remove(_LAKE)
    (_LAKE / "data").mkdir(parents=True)
    commit, theirs = begin(), tpch.query(1, "lake/data/*.parquet")
    ours, pairs = theirs.replace("'lake/data/*.parquet'", scan), list[Pair]()
    for day in range(_DAYS + _ROUNDS):
        os.link(source := _day(day), path := _LAKE / "data" / source.name)
        commit(path)
        if day >= _DAYS - 1:
            seconds = sql.refold(ours, first=not pairs).seconds
            pairs.append(Pair(seconds, sql.plain(theirs).seconds))
            sql.require_same_answer()
    return [
        sql.compared(f"{name}: first run", pairs[:1]),
        sql.compared(f"{name}: a day added", pairs[1:]),
    ]


def measure_s3() -> list[Row]:
    """Ten days, and the next."""
    _prepare()
    harness.remove(_LAKE)
    _LAKE.mkdir()
    relay = s3_server.Relay(server := s3_server.Server(_LAKE))
    ENVIRONMENT.update(s3_server.variables(relay.server_port))
    query = "SELECT l_shipmode, sum(l_extendedprice) FROM {} GROUP BY ALL ORDER BY ALL"
    rows, every = [], list[str]()
    try:
        for case, days in [("first run", range(10)), ("a day added", range(10, 11))]:
            for path in (paths := [*map(_day, days)]):
                key = f"lake/{path.name}"
                server.client.put_object(Bucket=s3_server.BUCKET, Key=key, Body=path.read_bytes())
            ours = query.format(f"'s3://{s3_server.BUCKET}/lake/*.parquet'")
            sql.refold(ours, first=not every)
            every += map(str, paths)
            sql.plain(query.format(f"read_parquet({every})"))
            sql.require_same_answer()
            rows.append(_fetched(case, relay.fetched(), paths))
    finally:
        relay.close()
        server.stop()
    harness.remove(_LAKE)
    return rows


def _fetched(case: str, size: int, new: list[Path]) -> Row:
    used = "path_in_schema IN ('l_shipmode', 'l_extendedprice')"
    chunks = f"SELECT sum(total_compressed_size) FROM parquet_metadata({[*map(str, new)]})"
    [(needed,)] = duckdb.execute(f"{chunks} WHERE {used}").fetchall()
    measured = f"{text.size(size)} fetched, {size / needed:.2f}× those columns of the new files"
    return Row(case, measured)


def measure_files() -> list[Row]:
    """Each has 100 rows. A thousand lie in a folder."""
    import pyarrow.parquet

    def add(number: int) -> None:
        (folder := _LAKE / f"day={number // 1000}").mkdir(parents=True, exist_ok=True)
        values = range(100 * number, 100 * number + 100)
        table = pyarrow.table({"k": [value % 7 for value in values], "v": values})
        pyarrow.parquet.write_table(table, folder / f"{number}.parquet")

    def next_file(number: int) -> Pair:
        add(_FILES + number)
        return sql.pair(query)

    harness.remove(_LAKE)
    query = "SELECT k, sum(v) FROM 'lake/*/*.parquet' GROUP BY ALL ORDER BY ALL"
    for number in range(_FILES):
        add(number)
    first, pairs = sql.first_runs(query, 1), sql.rounds(_ROUNDS, next_file)
    harness.remove(_LAKE)
    return [
        sql.compared("first run", first),
        sql.compared("one of them new", pairs),
    ]
