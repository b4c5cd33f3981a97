"""Ways in which people use DuckDB from Python. Each gives a value, or yields several.

They find `t.csv`, `k.csv`, `t.parquet` and `t.jsonl` in their folder.
"""

import datetime
import decimal
import io
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

SUMS = "SELECT k, sum(n) AS total, count(*) FROM {} GROUP BY k ORDER BY k"
FILE = SUMS.format("'t.csv'")
JOINED = "SELECT label, sum(n) FROM 't.csv' JOIN {} USING (k) GROUP BY ALL ORDER BY ALL"
LABELS = {"k": [0, 1, 2], "label": ["a", "b", "a"]}

_TEXT = Path(__file__).with_suffix(".sql").read_text()
_TEXT = re.sub("<sums of (.+?)>", lambda found: SUMS.format(found[1]), _TEXT)
_TEXT = re.sub("<joined with (.+?)>", lambda found: JOINED.format(found[1]), _TEXT)
_TEXT = _TEXT.replace("<many numbers>", ", ".join(map(str, range(0, 900, 3))))
SCRIPTS, ERRORS = (part.splitlines()[1:] for part in _TEXT.split("\n\n"))
FUNCTIONS = []


def usage(function):
    FUNCTIONS.append(function)
    return function


@usage
def parameters(con):
    query = "SELECT k, sum(n), ? FROM read_csv(?) WHERE day > ? AND price < ? GROUP BY k ORDER BY k"
    for limit in (decimal.Decimal("3.5"), 90, np.float64(7.5), duckdb.IntegerValue(4)):
        yield con.execute(query, ["x", "t.csv", datetime.date(2026, 1, 3), limit]).fetchall()
    yield con.execute("SELECT count(*) FROM 't.csv' WHERE k IN $keys", {"keys": [1, 2]}).fetchall()
    yield con.sql("SELECT count(*) FROM 't.csv' WHERE k = $1", params=(2,)).fetchall()


@usage
def fetching(con):
    yield con.execute("FROM 't.csv'").fetchone()
    yield con.fetchmany(2), con.description, con.rowcount, len(con.fetchall())
    yield con.execute(FILE).df(), con.execute(FILE).fetchnumpy()
    yield con.sql(FILE).pl(), con.sql(FILE).to_arrow_table(), str(con.sql(FILE))
    yield con.sql("FROM 't.csv'").to_arrow_reader(100).read_all()


@usage
def statement_objects(con):
    return [con.execute(one).fetchall() for one in con.extract_statements(f"SELECT 1; {FILE}")]


@usage
def many_files(con):
    con.execute("CREATE TABLE x(n BIGINT)")
    con.executemany("INSERT INTO x SELECT count(*) FROM read_csv(?)", [["t.csv"], ["k.csv"]])


@usage
def relations(con):
    rows = con.read_csv("t.csv")
    yield rows.columns, rows.types, rows.shape, rows.type
    yield rows.filter("n > 5").aggregate("k, sum(n) AS total").order("k").fetchall()
    yield rows.join(con.read_csv("k.csv"), "k").aggregate("label, max(n)").order("1").fetchall()
    yield con.read_parquet("t.parquet").max("n").union(con.read_json("t.jsonl").min("n")).fetchall()
    yield rows.query("x", "SELECT count(*) FROM x").fetchall()
    rows.filter("k = 1").create("some")
    rows.limit(2).insert_into("some")
    rows.filter("n > 5").create_view("all_rows")
    yield con.table("some").sum("n").fetchall(), con.view("all_rows").sum("n").fetchall()
    rows.aggregate("count(*) AS c").write_csv("out.csv")
    yield con.read_csv("out.csv").fetchall()


@usage
def relations_by_their_variables(con):
    rows = con.sql("FROM 't.csv' WHERE k > 0")
    sums = con.sql(SUMS.format("rows"))
    del rows
    yield sums.fetchall()
    yield con.execute("SELECT max(total) FROM sums").fetchall()
    con.register("known", con.read_csv("t.csv"))
    yield con.execute("SELECT sum(n) FROM known").fetchall()


@usage
def frames_by_their_variables(con):
    for make in (pd.DataFrame, pa.table, pl.DataFrame, pl.LazyFrame):
        labels = make(LABELS)
        yield con.execute(JOINED.format("labels")).fetchall()
        yield con.sql(JOINED.format("labels")).fetchall()
    labels = pa.table(LABELS).to_reader()  # noqa: F841
    yield con.execute(JOINED.format("labels")).fetchall()


@usage
def registered_frames(con):
    con.register("labels", pd.DataFrame(LABELS).astype({"label": "category"}))
    yield con.sql(JOINED.format("labels")).df()
    con.register("labels", pa.table(LABELS).to_reader())
    yield con.execute(JOINED.format("labels")).fetchall()
    con.unregister("labels")
    yield con.from_df(pd.DataFrame(LABELS)).join(con.read_csv("t.csv"), "k").sum("n").fetchall()


@usage
def a_frame_that_changes_in_place(con):
    labels = pd.DataFrame(LABELS)
    for label in "xyx":
        con.execute(f"CREATE OR REPLACE TABLE x AS {JOINED.format('labels')}")
        yield con.table("x").fetchall(), con.execute(JOINED.format("labels")).fetchall()
        labels.loc[1, "label"] = label


@usage
def python_functions(con):
    factor = [1]
    con.create_function("scaled", lambda n: n * factor[0], [int], int)
    con.create_function("lower", lambda n: n * factor[0], [int], int)
    for factor[0] in (1, 3):
        yield con.sql("SELECT sum(scaled(n)), sum(lower(n)) FROM 't.csv'").fetchall()
        yield con.sql(f"SELECT scaled(total::INT) FROM ({FILE})").fetchall()


@usage
def a_rollback(con):
    total = "SELECT k, sum(n) FROM x GROUP BY k ORDER BY k"
    con.execute("CREATE TABLE x AS SELECT k, n FROM 't.csv'")
    con.begin()
    con.execute("CREATE OR REPLACE TABLE x AS SELECT k, n + 1 AS n FROM 't.csv'")
    yield con.execute(total).fetchall()
    con.rollback()
    yield con.execute(total).fetchall()


@usage
def a_failure_within_a_transaction(con):
    con.execute("CREATE TABLE x(n INT); BEGIN; INSERT INTO x VALUES (1)")
    yield con.execute("SELECT count(*) FROM 't.csv' JOIN x USING (n)").fetchall()
    yield con.execute(
        "SELECT now() = (SELECT max(now()) FROM 't.csv'), now() = max(now()) FROM 't.csv'"
    ).fetchall()
    for query in ("SELECT absent FROM 't.csv'", "FROM 't.csv'"):
        try:
            con.execute(query)
        except duckdb.Error as error:
            yield type(error)
    con.rollback()
    yield con.execute(FILE).fetchall()


@usage
def writes_that_refold_does_not_see(con):
    def through_an_appender():
        with con.appender("x") as appender:
            appender.append_row(7, 7)

    other = duckdb.DuckDBPyConnection.cursor(con)
    swap = "UPDATE x SET n = 3 - n WHERE n IN (1, 2)"
    writes = [lambda: other.execute(swap), lambda: other.execute("DELETE FROM x WHERE n = 9")]
    for source in ("SELECT k, n FROM 't.csv'", "SELECT DISTINCT k, n FROM 't.csv' ORDER BY n"):
        for number, write in enumerate([*writes, through_an_appender]):
            con.execute(f"CREATE OR REPLACE TABLE x AS {source}")
            write()
            con.execute(f"CREATE OR REPLACE TABLE y{number} AS {SUMS.format('x')}")
            yield con.table(f"y{number}").fetchall()


@usage
def a_table_outlives_its_file(con):
    con.execute(f"CREATE TABLE x AS FROM 't.csv'; CREATE TABLE y AS {FILE}")
    with open("t.csv", "a") as file:
        file.write("9,9,2026-01-01,9.5,w9\n")
    yield con.execute(SUMS.format("x")).fetchall()
    yield con.execute("SELECT sum(total), sum(n) FROM y JOIN 't.csv' USING (k)").fetchall()


@usage
def a_relation_follows_its_file(con):
    sums = con.sql(FILE)
    yield sums.fetchall()
    with open("t.csv", "a") as file:
        file.write("9,9,2026-01-01,9.5,w9\n")
    yield sums.fetchall()


@usage
def cursors_on_threads(con):
    def work(number):
        with con.cursor() as cursor:
            cursor.execute(
                f"CREATE TABLE x{number} AS {SUMS.format(f'(FROM v WHERE n > {number})')}"
            )
            return cursor.execute(f"SELECT sum(total) FROM x{number}").fetchall()

    con.execute("CREATE VIEW v AS FROM 't.csv'")
    with ThreadPoolExecutor(4) as threads:
        yield [*threads.map(work, range(6))]
    yield con.execute(FILE).fetchall()


@usage
def a_file_in_memory(con):
    labels = con.read_csv(io.StringIO("k,label\n1,a\n"))  # noqa: F841
    return con.sql(JOINED.format("labels")).fetchall()


@usage
def through_pandas(con):
    return pd.read_sql(FILE, con), con.execute(FILE).fetchall()
