"""Access logs and JSON Lines, beside plain DuckDB."""

import gzip
import os

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import WORK, Row
from benchmarks.sql_harness import Pair
from refold.jobs.sql.request import macros

_ROUNDS = 3
_DAYS = 30
_LOG_REPORT = """
    SELECT ts::DATE AS day, status, count(*), sum(bytes), count(*) FILTER (user_agent LIKE '%bot%')
    FROM read_access_log('logs/access.log*') GROUP BY ALL ORDER BY ALL"""
LOG_LINES = """
    SELECT printf(
        '10.%d.%d.%d - - [%s +0000] "GET /shop/item/%d?page=%d HTTP/1.1" %d %d "%s" "%s"',
        h % 7, h % 251, h % 241,
        strftime(TIMESTAMP '2026-03-01' + to_seconds(86400 * i / {lines}), '%d/%b/%Y:%H:%M:%S'),
        h % 50021, h % 9, [200, 200, 200, 200, 301, 304, 404, 500][(h // 7 % 8 + 1)::INT],
        h % 90001, 'https://shop.example/list/' || h % 397,
        ['Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0', 'curl/8.14.1',
         'Mozilla/5.0 (compatible, examplebot/2.1)'][(h % 3 + 1)::INT])
    FROM (SELECT i, hash(i) AS h FROM range({day} * {lines}, ({day} + 1) * {lines}) t(i))"""


def measure() -> list[Row]:
    tpch.generate()
    return [*_logs(100_000), *_logs(400_000, with_first_runs=False), *_json_lines()]


def _logs(lines_a_day: int, with_first_runs: bool = True) -> list[Row]:
    folder = WORK / "logs"
    harness.remove(folder)
    folder.mkdir()
    live = folder / "access.log"

    def rotate(day: int) -> None:
        for age in range(min(day, _DAYS - 1), 1, -1):
            os.replace(f"{live}.{age - 1}.gz", f"{live}.{age}.gz")
        if day:
            (folder / "access.log.1.gz").write_bytes(gzip.compress(live.read_bytes(), 6))
        lines = LOG_LINES.format(day=day, lines=lines_a_day)
        sql.prepare(f"COPY ({lines}) TO '{live}' (FORMAT csv, HEADER false, QUOTE '')")

    def next_day(number: int) -> Pair:
        rotate(_DAYS + number)
        return sql.pair(_LOG_REPORT, before=macros())

    for day in range(_DAYS):
        rotate(day)
    case, rows = f"{_DAYS} days of access logs, {lines_a_day:,} lines each", []
    if with_first_runs:
        rows.append(
            sql.compared(f"{case}: first run", sql.first_runs(_LOG_REPORT, _ROUNDS, macros()))
        )
    else:
        sql.refold(_LOG_REPORT, first=True)
    rows.append(sql.compared(f"{case}: the next day", sql.rounds(_ROUNDS, next_day)))
    harness.remove(folder)
    return rows


def _json_lines() -> list[Row]:
    path, q1 = WORK / "lineitem.jsonl", tpch.query(1, "lineitem.jsonl")
    sql.prepare(f"COPY (FROM '{tpch.LINEITEM}' LIMIT 6000000) TO '{path}'")

    def edit(number: int) -> Pair:
        tpch.edit(path, 0.49 + number / 100, rb'.*"l_quantity":')
        return sql.pair(q1)

    rows = [sql.compared("JSON Lines, first run", sql.first_runs(q1, _ROUNDS))]
    rows.append(sql.compared("JSON Lines, one row edited", sql.rounds(_ROUNDS, edit)))
    path.unlink()
    return rows
