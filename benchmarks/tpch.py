"""TPC-H at scale 4 over CSV, beside plain DuckDB."""

import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import harness
from benchmarks import sql_harness as sql
from benchmarks.harness import ROOT, WORK, Row
from benchmarks.sql_harness import Pair

LINEITEM = WORK / "tpch" / "lineitem.csv"
_TABLES = {"lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region"}
_ROUNDS = 5
_POLARS = """
import datetime, polars as pl
price, kept = pl.col("l_extendedprice"), 1 - pl.col("l_discount")
(pl.scan_csv("tpch/lineitem.csv", schema_overrides={"l_shipdate": pl.Date})
 .filter(pl.col("l_shipdate") <= datetime.date(1998, 9, 2))
 .group_by("l_returnflag", "l_linestatus")
 .agg(sum_qty=pl.sum("l_quantity"), sum_base_price=price.sum(), sum_disc_price=(price * kept).sum(),
      sum_charge=(price * kept * (1 + pl.col("l_tax"))).sum(), avg_qty=pl.mean("l_quantity"),
      avg_price=price.mean(), avg_disc=pl.mean("l_discount"), count_order=pl.len())
 .sort("l_returnflag", "l_linestatus").collect(engine="streaming").write_csv("theirs.csv"))
"""


def generate() -> None:
    if not LINEITEM.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "csv", "-s", "4", "--output-dir", LINEITEM.parent], check=True)


def query(number: int, lineitem: str = "tpch/lineitem.csv") -> str:
    """With a quoted path for each table."""
    words = re.split(r"(\w+|,)", (ROOT / "build" / "tpch" / f"q{number:02}.sql").read_text())
    clause = ""
    for at, word in enumerate(words):
        clause = word if word in ("SELECT", "FROM", "WHERE", "BY") else clause
        if clause == "FROM" and word in _TABLES and words[at - 2] in ("FROM", "JOIN", ","):
            words[at] = f"'{lineitem}'" if word == "lineitem" else f"'tpch/{word}.csv'"
    return "".join(words)


def edit(path: Path, share: float, before: bytes = rb"(?:[^,]*,){4}") -> None:
    """Change the first digit of the quantity in the row that lies `share` into the file."""
    with open(path, "r+b") as file:
        file.seek(int(share * path.stat().st_size))
        file.readline()
        start, line = file.tell(), file.readline()
        found = re.match(before + rb"(\d)", line)
        assert found
        file.seek(start + found.start(1))
        file.write(b"%d" % (int(found[1]) % 4 + 1))


def measure_q1() -> list[Row]:
    generate()
    q1, firsts, edits, idle, polars = query(1), [], [], [], []
    for number in range(_ROUNDS):
        first = sql.refold(q1, first=True).seconds
        theirs = sql.plain(q1).seconds
        edit(LINEITEM, 0.48 + number / 100)
        firsts.append(Pair(first, theirs))
        edits.append(Pair(sql.refold(q1).seconds, theirs))
        idle.append(Pair(sql.refold(q1).seconds, theirs))
        polars.append(Pair(harness.timed([sys.executable, "-c", _POLARS]).seconds, theirs))
        sql.require_same_answer()
    return [
        sql.slower("Polars", polars),
        sql.slower("first run", firsts, 1.3),
        sql.faster("one row edited in the middle", edits, 8),
        sql.faster("0.1% appended, with `--append-only`", _appends(q1), 15),
        sql.faster("one new file among 1,000", _new_files(), 15),
        sql.faster("nothing changed", idle, 60),
    ]


def _appends(q1: str) -> list[Pair]:
    size = LINEITEM.stat().st_size

    def append(_: int) -> Pair:
        with open(LINEITEM, "ab") as file:
            file.writelines(rows.readlines(size // 1000))
        return sql.pair(q1, "--append-only")

    sql.refold(q1, "--append-only")
    with open(LINEITEM, "rb") as rows:
        rows.readline()
        pairs = sql.rounds(_ROUNDS, append)
    os.truncate(LINEITEM, size)
    return pairs


def _new_files() -> list[Pair]:
    folder, q1 = WORK / "parts", query(1, "parts/*.csv")
    harness.remove(folder)
    folder.mkdir()
    with open(LINEITEM, "rb") as rows:
        header, size = rows.readline(), LINEITEM.stat().st_size // (1000 + _ROUNDS)

        def add(number: int) -> None:
            (folder / f"{number:04}.csv").write_bytes(header + rows.read(size) + rows.readline())

        for number in range(1000):
            add(number)
        sql.refold(q1, first=True)
        pairs = []
        for number in range(1000, 1000 + _ROUNDS):
            add(number)
            pairs.append(sql.pair(q1))
    harness.remove(folder)
    return pairs


def measure_all() -> list[Row]:
    generate()
    rows, costs, gains, shares, memory = [], [], [], [], []
    for number in range(1, 23):
        text, edits = query(number), []
        first, theirs = sql.refold(text, first=True), sql.plain(text)
        sql.require_same_answer()
        peaks = [first.peak_bytes]
        for share in (0.25, 0.5, 0.75) if "lineitem" in text else ():
            edit(LINEITEM, share)
            run, report = sql.refold(text), harness.report()
            edits.append(run.seconds)
            peaks.append(run.peak_bytes)
            shares.append(report["computed_bytes"] / report["input_bytes"])
        costs.append(first.seconds / theirs.seconds)
        memory.append((max(peaks) - theirs.peak_bytes, number))
        measured = f"DuckDB {theirs.seconds:.1f} s; first run {costs[-1]:.2f}× that"
        if edits:
            gains.append(theirs.seconds / median(edits))
            measured += f"; after an edit {gains[-1]:.1f}× faster"
        rows.append(Row(f"Q{number}", measured))
        print(*rows[-1][:2], f"{memory[-1][0] / 1e6:+.0f} MB", flush=True)

    cost, gain, (more, worst) = geometric_mean(costs), geometric_mean(gains), max(memory)
    edited = f"one row of `lineitem` edited, the {len(gains)} that read it"
    return [
        Row("first run, geometric mean", f"{cost:.2f}× DuckDB's time", "at most 1.6×", cost <= 1.6),
        Row(f"{edited}: geometric mean", f"{gain:.1f}× faster", "6×", gain >= 6),
        Row(f"{edited}: the most parsed", f"{max(shares):.1%}", "under 2%", max(shares) < 0.02),
        Row(
            "peak memory beyond DuckDB's, the worst",
            f"{more / 1e6:.0f} MB, in Q{worst}",
            "at most 500 MB",
            more <= 500e6,
        ),
        *rows,
    ]
