"""Programs that use DuckDB from Python, and a dbt project, each with and without refold."""

import json
import shutil
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import duckdb

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, ENVIRONMENT, ROOT, WORK, Row
from benchmarks.scripts import export_shop
from benchmarks.sql_harness import Pair

_ROUNDS = 5
_REFOLD = [str(Path(sys.executable).with_name("refold")), "python", "-q", "--cache-dir", str(CACHE)]
_PROJECT = ROOT / "examples" / "shop" / "dbt"
_THREE_QUERIES = """
import sys
import duckdb

con = duckdb.connect()
con.execute("SET enable_progress_bar = false")
con.execute("CREATE VIEW items AS FROM 'growing.csv'")
answers = [
    con.execute(open("q1.sql").read()).fetchall(),
    con.sql(open("q6.sql").read()).fetchall(),
    con.table("items").aggregate("l_shipmode, count(*), max(l_shipdate)").order("1").fetchall(),
]
with open(sys.argv[1], "w") as out:
    print(*(",".join(map(str, row)) for rows in answers for row in rows), sep="\\n", file=out)
"""
_SMALL_STATEMENTS = """
import sys
import time
import duckdb

con = duckdb.connect()
con.execute("CREATE TABLE t(k INT, name TEXT); CREATE VIEW named AS FROM t WHERE name > ''")
start = time.perf_counter()
for k in range(2500):
    con.execute("INSERT INTO t VALUES (?, ?)", [k, f"name {k}"])
    con.execute(f"SELECT name FROM named WHERE k = {k}").fetchall()
    con.execute("UPDATE t SET name = '' WHERE k = ?", [k // 2])
    con.sql(f"SELECT {k} + 1").fetchall()
open(sys.argv[1], "w").write(str(time.perf_counter() - start))
"""


def _pair(program: str) -> Pair:
    (WORK / "program.py").write_text(program)
    ours = harness.timed([*_REFOLD, "program.py", "ours.csv"])
    return Pair(ours.seconds, harness.timed([sys.executable, "program.py", "theirs.csv"]).seconds)


def measure_programs() -> list[Row]:
    tpch.generate()
    growing = WORK / "growing.csv"
    shutil.copyfile(tpch.LINEITEM, growing)
    for number in (1, 6):
        (WORK / f"q{number}.sql").write_text(tpch.query(number, growing.name))
    with open(growing, "rb") as file:
        _, *lines = file.readlines(growing.stat().st_size // 1000)

    def three_queries(appended: Sequence[bytes]) -> Pair:
        with open(growing, "ab") as file:
            file.writelines(appended)
        pair = _pair(_THREE_QUERIES)
        sql.require_same_answer()
        return pair

    def small_statements(_: int) -> Pair:
        _pair(_SMALL_STATEMENTS)
        return Pair(*(float((WORK / name).read_text()) for name in ("ours.csv", "theirs.csv")))

    harness.remove(CACHE)
    first, later = three_queries([]), sql.rounds(_ROUNDS, lambda _: three_queries(lines))
    growing.unlink()
    small = sql.rounds(_ROUNDS, small_statements)
    return [
        sql.compared("three queries over 3.1 GB of CSV, first run", [first]),
        sql.compared("the same after 0.1% is appended", later),
        sql.compared("10,000 small statements that read no file", small),
    ]


def _build(target: str) -> tuple[float, float]:
    """The seconds from the start of the first model to the end of the last, and those in all."""
    command = ["env", f"PYTHONPATH={ROOT / 'build' / 'dbt'}", str(ROOT / "build/dbt/bin/dbt")]
    places = {"project-dir": _PROJECT, "profiles-dir": _PROJECT, "log-path": WORK / "dbt"}
    flags = [f"--{name}={path}" for name, path in (places | {"target-path": WORK / "dbt"}).items()]
    whole = harness.timed([*command, "build", "--target", target, *flags])
    results = json.loads((WORK / "dbt" / "run_results.json").read_text())["results"]
    timings = [timing for result in results for timing in result["timing"]]
    start = min(datetime.fromisoformat(one["started_at"]) for one in timings)
    end = max(datetime.fromisoformat(one["completed_at"]) for one in timings)
    for one in results:
        print(f"{one['unique_id']:24}{one['execution_time']:6.2f} s  {one['message']}")
    return (end - start).total_seconds(), whole.seconds


def _require_same_tables() -> None:
    with duckdb.connect() as con:
        con.execute(f"ATTACH '{WORK}/shop.duckdb'; ATTACH '{WORK}/plain.duckdb'")
        for (name,) in con.execute("SELECT DISTINCT table_name FROM duckdb_tables()").fetchall():
            checksum = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM {}." + name
            ours, theirs = (con.sql(checksum.format(one)).fetchall() for one in ("shop", "plain"))
            if ours != theirs:
                sys.exit(f"refold's table {name} is not DuckDB's")


def measure_dbt() -> list[Row]:
    harness.remove(CACHE)
    ENVIRONMENT.update(REFOLD_CACHE_DIR=str(CACHE), DO_NOT_TRACK="1")
    for name in ("shop", "plain"):
        (WORK / f"{name}.duckdb").unlink(missing_ok=True)
    in_models, whole = [], []
    for night in range(4):
        export_shop(night)
        ours, theirs = _build("refold"), _build("duckdb")
        in_models.append([Pair(ours[0], theirs[0])])
        whole.append([Pair(ours[1], theirs[1])])
        _require_same_tables()
    return [
        sql.compared("first night, in models", in_models[0]),
        sql.compared("second night, in models", in_models[1]),
        sql.compared("third night, in models", in_models[2]),
        sql.compared("fourth night, in models", in_models[3]),
        sql.compared("first night, the whole command", whole[0]),
        sql.compared("third night, the whole command", whole[2]),
    ]
