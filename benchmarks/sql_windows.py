"""A window in SQL that moves by 1% of its width, beside plain DuckDB."""

import datetime
import re
from collections.abc import Callable

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import WORK, Row
from benchmarks.sql_formats import LOG_LINES
from benchmarks.sql_harness import Pair
from refold.jobs.sql.request import macros

_LOG_DAYS, _LINES_A_DAY = 40, 450_000
_LOG_REPORT = """
    SELECT status, count(*), sum(bytes) FROM read_access_log('days/*.log')
    WHERE ts BETWEEN '{}' AND '{}' GROUP BY ALL ORDER BY ALL"""


def measure() -> list[Row]:
    tpch.generate()
    table = WORK / "by-date.csv"
    sql.prepare(f"COPY (FROM '{tpch.LINEITEM}' ORDER BY l_shipdate) TO '{table}'")
    condition = "WHERE l_shipdate BETWEEN '{:%F}' AND '{:%F}' GROUP"
    q1 = re.sub(r"(?is)where.*?group", condition, tpch.query(1, table.name))
    # The first rows all have the status F, which DuckDB's sample takes for a boolean.
    q1 = q1.replace(
        f"'{table.name}'", f"read_csv('{table.name}', types = {{{{l_linestatus: 'TEXT'}}}})"
    )
    rows = _moving("Q1", q1.format, datetime.datetime(1993, 9, 1), days=1203, rounds=7)
    table.unlink()

    (folder := WORK / "days").mkdir(exist_ok=True)
    for day in range(_LOG_DAYS):
        lines = LOG_LINES.format(day=day, lines=_LINES_A_DAY)
        sql.prepare(f"COPY ({lines}) TO '{folder}/{day:02}.log' (HEADER false, QUOTE '')")
    start = datetime.datetime(2026, 3, 11)
    rows += _moving("access logs", _LOG_REPORT.format, start, _LOG_DAYS // 2, rounds=2)
    harness.remove(folder)
    return rows


def _moving(
    case: str, query: Callable[..., str], start: datetime.datetime, days: int, rounds: int
) -> list[Row]:
    width, pairs, sizes = datetime.timedelta(days), list[Pair](), []
    harness.remove(harness.CACHE)
    for number in range(rounds + 1):
        first = start + width * number / 100
        pairs.append(sql.pair(query(first, first + width), before=macros()))
        sizes.append(harness.report()["rows_evaluated"])
    case += f" on {harness.report()['input_bytes'] / 1e9:.1f} GB"
    most = max(sizes[1:]) / sizes[0]
    return [
        sql.compared(f"{case}, first run", pairs[:1]),
        sql.compared(f"{case}, moved", pairs[1:]),
        Row("the most that a move evaluated", f"{most:.1%} of the window"),
    ]
