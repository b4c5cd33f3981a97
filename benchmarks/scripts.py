"""Whole scripts, night after night: the shop's report, and TPC-H with changes to every table."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, ROOT, WORK, Row, Timed
from benchmarks.sql_harness import Pair
from refold.report import stages

_SHOP = ROOT / "examples" / "shop"
_REPORT = (_SHOP / "report.sql").read_text()
_OUTPUTS = [f"{name}.csv" for name in ("daily", "sprees", "cohorts", "percentiles", "channels")]
_INPUTS = "orders.csv", "customers.csv"
_NIGHTS = 30
# By table and column, what an edit gives.
_EDITS = {
    "lineitem": {"l_quantity": "l_quantity % 50 + 1", "l_discount": "0.05"},
    "orders": {"o_totalprice": "floor(o_totalprice)", "o_orderdate": "o_orderdate + 40"},
    "customer": {"c_acctbal": "-c_acctbal", "c_mktsegment": "'BUILDING'"},
    "part": {"p_size": "p_size % 50 + 1", "p_brand": "'Brand#23'"},
    "partsupp": {"ps_supplycost": "floor(ps_supplycost)", "ps_availqty": "ps_availqty + 1"},
    "supplier": {"s_acctbal": "-s_acctbal", "s_nationkey": "(s_nationkey + 1) % 25"},
    "nation": {"n_comment": "'edited'"},
    "region": {"r_comment": "'edited'"},
}


def export_shop(night: int, *flags: str) -> None:
    command = [sys.executable, str(_SHOP / "export.py"), str(night), *flags]
    subprocess.run(command, cwd=WORK, check=True, stdout=subprocess.DEVNULL)
    os.sync()


def _beside_duckdb(ours: Timed, script: str = _REPORT) -> tuple[Pair, int]:
    """With the memory that refold has taken beyond DuckDB's."""
    written = [(WORK / name).read_bytes() for name in _OUTPUTS]
    theirs = sql.plain_script(script)
    if written != [(WORK / name).read_bytes() for name in _OUTPUTS]:
        sys.exit("refold's report is not DuckDB's")
    print(f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s", flush=True)
    return Pair(ours.seconds, theirs.seconds), ours.peak_bytes - theirs.peak_bytes


def _nights(count: int, *flags: str) -> Iterator[Timed]:
    for night in range(count):
        export_shop(night, *flags)
        yield sql.refold_script(_REPORT, first=not night)


def measure_shop() -> list[Row]:
    nights = _nights(3)
    (first, a), (second, b), (third, c) = map(_beside_duckdb, nights)
    sql.refold_script(_REPORT)
    unchanged = Pair(sql.refold_script(_REPORT).seconds, third.theirs)
    edited = _REPORT.replace("USING sum(amount)", "USING max(amount)")
    after_edit, d = _beside_duckdb(sql.refold_script(edited), edited)
    appended, e = _beside_duckdb([*_nights(3, "--appended")][-1])
    shuffled, f = _beside_duckdb([*_nights(3, "--shuffled")][-1])
    more = max(a, b, c, d, e, f)
    return [
        sql.compared("first run", [first]),
        sql.compared("second night", [second]),
        sql.compared("third night", [third]),
        sql.compared("third night, if rows are only appended", [appended]),
        sql.compared("third night, if all are shuffled too", [shuffled]),
        sql.compared("nothing changed", [unchanged]),
        sql.compared("only the last statement edited", [after_edit]),
        Row("peak memory beside DuckDB's, the worst", f"{more / 1e6:+,.0f} MB"),
    ]


def measure_lake() -> list[Row]:
    """96 million orders in a file for each day."""
    report = _REPORT.replace("orders.csv", "orders/*.parquet").replace("mers.csv", "mers.parquet")
    pairs = []
    for night in range(3):
        export_shop(night, "96000000", "--lake")
        pairs.append(_beside_duckdb(sql.refold_script(report, first=not night), report)[0])
    harness.remove(WORK / "orders")
    (WORK / "customers.parquet").unlink()
    return [sql.compared("first run", pairs[:1]), sql.compared("a day added", pairs[1:])]


def measure_month() -> list[Row]:
    """A fifth of the size, since each night's export takes longer than its report."""
    times, sizes = [], []
    for run in _nights(_NIGHTS, "3000000"):
        times.append(run.seconds)
        sizes.append(harness.size_of(CACHE) / sum((WORK / one).stat().st_size for one in _INPUTS))
    last, _ = _beside_duckdb(run)
    later, most = times[2:], max(sizes)
    shown = f"{sizes[2]:.2f}× the input on night 3, {sizes[-1]:.2f}× on night {_NIGHTS}"
    return [
        Row("the cache", f"{shown}, and at most {most:.2f}×"),
        sql.compared("nights 3 to 30, on average", [Pair(sum(later) / len(later), last.theirs)]),
        sql.compared("the slowest of those", [Pair(max(later), last.theirs)]),
    ]


def measure_tpch() -> list[Row]:
    """Each query has a cache of its own, so each pays for reading its tables."""
    tpch.generate()
    folders = [WORK / f"night{night}" for night in range(3)]
    for night, folder in enumerate(folders):
        if not folder.exists():
            _write_tpch(night, folder)
    found, gains = [], []
    for number in range(1, 23):
        text = tpch.query(number).replace("'tpch/", "'tonight/")
        for night, folder in enumerate(folders):
            _link(folder, WORK / "tonight")
            ours = sql.refold(text, first=not night)
        pair = Pair(ours.seconds, sql.plain(text).seconds)
        sql.require_same_answer()
        gains.append(pair.theirs / pair.ours)
        found.append(sql.compared(f"Q{number}", [pair]))
        print(*found[-1][:2], *stages.tree(harness.report()["stage_tree"]), sep="\n", flush=True)
    harness.remove(WORK / "tonight")
    mean, least = geometric_mean(gains), min(gains)
    return [
        Row("third night, geometric mean", f"{mean:.1f}× faster"),
        Row(f"the worst, Q{gains.index(least) + 1}", harness.verdict([least])),
        *found,
    ]


def _write_tpch(night: int, folder: Path) -> None:
    """Of the rows that change in a night, eight in ten are edited, one goes and one is new."""
    folder.mkdir()
    lots = [f"hash(row, {one}) % 2000" for one in (1, 2)]
    edited = " OR ".join(["false", *(f"{one} < 8" for one in lots[:night])])
    absent = " OR ".join(f"{one} = {8 if at < night else 9}" for at, one in enumerate(lots))
    for table, edits in _EDITS.items():
        items = ", ".join(f"if({edited}, {new}, {name}) AS {name}" for name, new in edits.items())
        rows = f"SELECT *, row_number() OVER () AS row FROM 'tpch/{table}.csv'"
        query = f"SELECT * EXCLUDE (row) REPLACE ({items}) FROM ({rows}) WHERE NOT ({absent})"
        sql.prepare(f"COPY ({query}) TO '{folder / table}.csv'")


def _link(source: Path, folder: Path) -> None:
    harness.remove(folder)
    shutil.copytree(source, folder, copy_function=os.link)
    # Else refold would fill the page cache for DuckDB.
    subprocess.run(["cat", *folder.iterdir()], stdout=subprocess.DEVNULL, check=True)
