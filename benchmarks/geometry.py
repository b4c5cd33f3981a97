"""A circle and a polygon that move a little over sorted points, beside plain DuckDB."""

import functools
import math
from collections.abc import Callable

from benchmarks import harness
from benchmarks import sql_harness as sql
from benchmarks.harness import WORK, Row
from benchmarks.sql_harness import Pair
from refold.jobs.sql.request import macros

_ROWS, _ROUNDS = 59_000_000, 5
# They are spread evenly from 35° to 60° north, and from 10° west to 30° east.
_POINTS = """
    SELECT round(35 + 25 * (hash(n, 1) % 1000000007) / 1000000007, 6) AS lat,
           round(-10 + 40 * (hash(n, 2) % 1000000007) / 1000000007, 6) AS lon,
           TIMESTAMP '2026-01-01' + to_seconds(hash(n, 3) % 31536000) AS ts,
           ['car', 'bike', 'bus', 'tram', 'foot'][(hash(n, 4) % 5)::INTEGER + 1] AS mode,
           (hash(n, 5) % 100000 / 100)::DECIMAL(6, 2) AS fare
    FROM range({}) AS t(n)"""
_REPORT = """
    SELECT mode, count(*), avg(fare) FROM 'points.csv' WHERE {} GROUP BY ALL ORDER BY ALL"""
# Each move is by a hundredth of the shape's width, to the north-east.
_LAT, _LON, _STEP = 47.0, 9.0, 0.08


def measure() -> list[Row]:
    table, rows = WORK / "points.csv", list[Row]()
    for count, corners in ((_ROWS, 100), (_ROWS // 10, 1000)):
        points = _POINTS.format(count)
        sql.prepare(f"{macros()} COPY ({points} ORDER BY hilbert_key(lat, lon)) TO '{table}'")
        rows += _moving("circle", _circle, count)
        polygon = functools.partial(_polygon, corners)
        rows += _moving(f"polygon of {corners:,} corners", polygon, count)
    table.unlink()
    harness.remove(harness.CACHE)
    return rows


def _circle(lat: float, lon: float) -> str:
    return f"within_distance(lat, lon, {lat:.4f}, {lon:.4f}, 518000)"


def _polygon(count: int, lat: float, lon: float) -> str:
    """A concave one, with five lobes."""
    corners = []
    for number in range(count):
        angle = math.tau * number / count
        reach = 4.6 * (1 + 0.15 * math.sin(5 * angle))
        corners.append([lat + reach * math.sin(angle), lon + 1.48 * reach * math.cos(angle)])
    return f"within_polygon(lat, lon, {[[round(one, 5) for one in pair] for pair in corners]})"


def _moving(case: str, shape: Callable[[float, float], str], count: int) -> list[Row]:
    pairs, evaluated = list[Pair](), []
    harness.remove(harness.CACHE)
    for number in range(_ROUNDS + 1):
        condition = shape(_LAT + number * _STEP, _LON + number * _STEP)
        pairs.append(sql.pair(_REPORT.format(condition), before=macros()))
        evaluated.append(harness.report()["rows_evaluated"])
    inside = sum(int(line.split(",")[1]) for line in (WORK / "ours.csv").read_text().split()[1:])
    size, most = harness.report()["input_bytes"] / 1e9, max(evaluated[1:]) / count
    return [
        sql.compared(f"{case} over {inside / count:.1%} of {size:.1f} GB, first run", pairs[:1]),
        sql.compared(f"{case}, moved", pairs[1:]),
        Row("the most that a move evaluated", f"{most:.1%} of the rows"),
    ]
