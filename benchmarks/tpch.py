"""TPC-H at scale 4 over CSV, beside plain DuckDB."""

import collections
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
POLARS = """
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
_DATAFUSION = """
import datafusion, pyarrow.csv
context = datafusion.SessionContext().enable_url_table()
pyarrow.csv.write_csv(context.sql(open("query.sql").read()).to_arrow_table(), "theirs.csv")
"""
# New to a cache that Q1 has filled.
_ON_KNOWN_COLUMNS = """
    SELECT l_returnflag, avg(l_tax), max(l_extendedprice) FROM 'tpch/lineitem.csv'
    WHERE l_quantity > 10 GROUP BY ALL ORDER BY ALL"""
_ON_OTHER_COLUMNS = """
    SELECT l_shipmode, count(*), max(l_receiptdate), sum(l_linenumber) FROM 'tpch/lineitem.csv'
    GROUP BY ALL ORDER BY ALL"""


def generate() -> None:
    if not LINEITEM.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "csv", "-s", "4", "--output-dir", LINEITEM.parent], check=True)
    # Else whoever runs first would fill the page cache for the other.
    subprocess.run(["cat", *LINEITEM.parent.glob("*.csv")], stdout=subprocess.DEVNULL, check=True)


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
    q1, pairs = query(1), collections.defaultdict[str, list[Pair]](list)
    sizes, memory = [], []
    for number in range(_ROUNDS):
        first, theirs = sql.refold(q1, first=True), sql.plain(q1)
        sql.require_same_answer()
        sizes.append(harness.size_of(harness.CACHE) / LINEITEM.stat().st_size)
        memory.append(first.peak_bytes - theirs.peak_bytes)
        times = {"first": first.seconds}
        for peer, program in (("Polars", POLARS), ("DataFusion", _DATAFUSION)):
            times[peer] = harness.timed([sys.executable, "-c", program]).seconds
        pairs["beside Polars"].append(Pair(first.seconds, times["Polars"]))
        for case, new in (
            ("Q6", query(6)),
            ("known", _ON_KNOWN_COLUMNS),
            ("other", _ON_OTHER_COLUMNS),
        ):
            pairs[case].append(sql.pair(new))
        edit(LINEITEM, 0.48 + number / 100)
        times |= {"edit": sql.refold(q1).seconds, "idle": sql.refold(q1).seconds}
        for case, seconds in times.items():
            pairs[case].append(Pair(seconds, theirs.seconds))
    return [
        sql.compared("Polars", pairs["Polars"]),
        sql.compared("DataFusion", pairs["DataFusion"]),
        sql.compared("first run", pairs["first"]),
        sql.compared("first run, beside Polars", pairs["beside Polars"]),
        Row("the cache after it", f"{max(sizes):.0%} of the input"),
        _memory_row("its peak memory beyond DuckDB's", max(memory)),
        sql.compared("then Q6, on columns that are known", pairs["Q6"]),
        sql.compared("then a `GROUP BY` on columns that are known", pairs["known"]),
        sql.compared("then a `GROUP BY` on three other columns", pairs["other"]),
        sql.compared("one row edited in the middle", pairs["edit"]),
        sql.compared("0.1% appended, with `--append-only`", _appends(q1)),
        sql.compared("one new file among 1,000", _new_files()),
        sql.compared("nothing changed", pairs["idle"]),
    ]


def _memory_row(case: str, more: int, where: str = "") -> Row:
    return Row(case, f"{more / 1e6:+.0f} MB{where}")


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
    rows, firsts, gains, memory = [], [], [], []
    for number in range(1, 23):
        text, edits = query(number), []
        first, theirs = sql.refold(text, first=True), sql.plain(text)
        sql.require_same_answer()
        peaks = [first.peak_bytes]
        for share in (0.25, 0.5, 0.75) if "lineitem" in text else ():
            edit(LINEITEM, share)
            edits.append((run := sql.refold(text)).seconds)
            peaks.append(run.peak_bytes)
        firsts.append(theirs.seconds / first.seconds)
        memory.append((max(peaks) - theirs.peak_bytes, number))
        measured = f"DuckDB {theirs.seconds:.1f} s; first run {firsts[-1]:.2f}× as fast"
        if edits:
            gains.append(theirs.seconds / median(edits))
            measured += f"; after an edit {gains[-1]:.1f}×"
        rows.append(Row(f"Q{number}", measured))
        print(*rows[-1][:2], f"{memory[-1][0] / 1e6:+.0f} MB", flush=True)

    harness.remove(harness.CACHE)
    in_a_row = [sql.pair(query(number)) for number in range(1, 23)]
    total = Pair(*map(sum, zip(*in_a_row, strict=True)))
    first_gain, gain, (more, worst) = geometric_mean(firsts), geometric_mean(gains), max(memory)
    edited = f"one row of `lineitem` edited, the {len(gains)} that read it: geometric mean"
    return [
        Row("first run, geometric mean", f"{first_gain:.2f}× faster"),
        sql.compared("all in a row, with one cache", [total]),
        Row(edited, f"{gain:.1f}× faster"),
        _memory_row("peak memory beyond DuckDB's, the worst", more, f", in Q{worst}"),
        *rows,
    ]
