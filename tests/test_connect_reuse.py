"""What `refold.connect` reuses, and that its tables stay right when it does."""

import os
import random
import shutil
import threading
import time

import deltalake
import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import command
import refold
from desk import answer, assert_same, connect, from_every_row
from edits import Records
from effort import rounds, some
from internals import HostSettings, chunks_of, costs

SUMS = "SELECT k, sum(n) AS total, count(*) AS c FROM {} GROUP BY k ORDER BY k"
ROWS = 60_000


@pytest.fixture
def opened(desk):
    """Gives a new connection. `t.csv` has some hundred chunks, and dozens of splits."""
    desk.write("t.csv", "k,n\n" + "".join(f"{n % 3},{n}\n" for n in range(ROWS)))

    def opened(database=":memory:", **options):
        return refold.connect(database, cache_dir=desk.cache, split_size=16_000, **options)

    with chunks_of(4096):
        yield opened


def _through_a_relation(con):
    return con.read_csv("t.csv").filter("n >= 0").aggregate("k, sum(n), count(*)").order("k")


def _through_a_stored_view(con):
    con.execute("CREATE VIEW IF NOT EXISTS v AS FROM 't.csv'")
    return con.sql(SUMS.format("v"))


def _through_a_table(con):
    con.execute("CREATE OR REPLACE TABLE x AS SELECT k, n FROM 't.csv'")
    return con.sql(SUMS.format("x"))


def _joined_with_a_frame(con):
    keys = pd.DataFrame({"k": [0, 1, 2]})  # noqa: F841
    return con.execute(SUMS.format("'t.csv' JOIN keys USING (k)"))


def _with_parameters(con):
    return con.execute(SUMS.format("read_csv(?) WHERE n >= ?"), ["t.csv", 0])


def _below_a_python_function(con):
    con.create_function("same", lambda n: n, [int], int)
    return con.sql(f"SELECT same(k), total, c FROM ({SUMS.format('t.csv')})")


@pytest.mark.parametrize(
    "way",
    some(
        [
            _through_a_stored_view,
            _through_a_table,
            _joined_with_a_frame,
            _through_a_relation,
            _with_parameters,
            _below_a_python_function,
        ],
        3,
    ),
)
def test_after_an_append_little_is_evaluated(desk, opened, way):
    with opened("a.duckdb") as con:
        way(con).fetchall()
    desk.append("t.csv", b"1,5\n")

    with opened("a.duckdb") as con:
        rows, report = way(con).fetchall(), con.report

    assert rows == connect().sql(SUMS.format("'t.csv'")).fetchall()
    assert report.incremental
    assert 0 < report.rows_evaluated < ROWS / 10


def test_a_python_function_is_called_each_time(opened):
    calls, con = [], opened()
    con.create_function("seen", lambda n: calls.append(n) or n, [int], int)
    for _ in range(2):
        con.sql("SELECT sum(seen(n)) FROM 't.csv' WHERE n < 100").fetchall()

    assert sorted(calls) == sorted([*range(100)] * 2)
    assert "it calls seen" in repr(con.report)


def test_a_statement_that_reads_no_file_leaves_the_cache_alone(desk, opened):
    with opened() as con:
        con.execute("CREATE TABLE x AS FROM range(9); CREATE VIEW v AS FROM x")

        assert con.sql("SELECT count(*) FROM v").fetchall() == [(9,)]
        assert not con.report.incremental
        assert not desk.cache.exists()


def test_small_statements_get_one_closer_look_until_a_view_reads_a_file(opened, monkeypatch):
    con, looks, of = opened(), [], HostSettings.of
    con.execute("CREATE TABLE x(n INT); CREATE VIEW v AS FROM x")
    monkeypatch.setattr(HostSettings, "of", lambda host: looks.append(host) or of(host))
    for n in range(50):
        con.execute("INSERT INTO x VALUES (?)", [n])
        con.execute(f"SELECT n AS c{n} FROM v").fetchall()
    # `x` may be a view of another test's, since the whole process shares the names to look at.
    assert 1 <= len(looks) <= 2

    con.execute("CREATE OR REPLACE VIEW v AS FROM 't.csv'")

    assert con.execute("SELECT sum(n) FROM v").report.incremental


_NIGHTLY = """
    CREATE OR REPLACE TABLE latest AS SELECT k, g, x, word FROM 'in/*.csv'
        QUALIFY rank() OVER (PARTITION BY k ORDER BY day DESC) = 1;
    CREATE OR REPLACE TABLE named AS SELECT latest.*, name FROM latest LEFT JOIN names USING (g);
    CREATE OR REPLACE TABLE sums AS SELECT name, count(x) AS c, max(k) AS k FROM named GROUP BY 1;
    CREATE OR REPLACE TABLE listed AS FROM sums ORDER BY name"""
_TABLES = "latest", "named", "sums", "listed"
# What else may happen to the database between two nights.
_MEDDLING = [
    "DELETE FROM latest WHERE g = 1",
    "UPDATE named SET word = 'other' WHERE g = 2",
    "UPDATE names SET name = name || '!' WHERE g = 3",
    "ALTER TABLE latest ALTER g TYPE DOUBLE",
    "CREATE INDEX IF NOT EXISTS by_key ON named (k)",
    "COMMENT ON TABLE latest IS 'old'",
    "DROP TABLE named",
]
_CATALOG = "SELECT table_name, sql, comment, index_count FROM duckdb_tables()"


def _row(rng):
    x, word = rng.choice(["", "0.0", "-0.0", "1.5", "nan"]), rng.choice(["", "a", "A"])
    return {
        "k": rng.randrange(900),
        "day": rng.randrange(2),
        "g": rng.randrange(5),
        "x": x,
        "word": word,
    }


def _rows(con, table):
    rows = duckdb.DuckDBPyConnection.cursor(con).execute(f"FROM {table}").fetchall()
    return rows if table == "listed" else sorted(map(repr, rows))


@pytest.mark.parametrize("seed", some([1, 0, *range(2, 12)], 1))
def test_tables_are_right_after_random_nights(desk, opened, monkeypatch, seed):
    """Odd seeds take their files for large, so the first night is DuckDB's."""
    if seed % 2:
        monkeypatch.setattr(costs, "SMALL_FILE", 0)
    rng, files = random.Random(seed), Records(desk / "in", seed, [1_500_000, 500_000], _row, "csv")
    theirs, patched = connect(), 0
    for con in (theirs, ours := opened("a.duckdb")):
        con.execute("CREATE TABLE names AS SELECT g, 'n' || g AS name FROM range(4) t(g)")
    for night in range(rounds(5, 10)):
        meddling = rng.choice(_MEDDLING) if night > 3 else None
        for con in (theirs, ours) * bool(meddling):
            con.execute(meddling)
        ours.close()
        files.export()
        ours = opened("a.duckdb")
        if night > 3 and rng.random() < 0.3:
            ours.execute(f"BEGIN; {_NIGHTLY}; ROLLBACK")
        identity = "SELECT table_oid FROM duckdb_tables() WHERE table_name = 'named'"
        before = ours.sql(identity).fetchall()
        ours.execute(_NIGHTLY)
        theirs.execute(from_every_row(_NIGHTLY))
        patched += ours.sql(identity).fetchall() == before

        for table in (*_TABLES, f"({_CATALOG})"):
            assert _rows(ours, table) == _rows(theirs, table), (night, meddling, table)
    assert patched


def test_a_table_whose_file_is_unchanged_is_not_written_again(desk, opened):
    for _ in range(2):
        with opened("a.duckdb") as con:
            count = con.execute("CREATE OR REPLACE TABLE x AS FROM 't.csv'").fetchall()
            report = con.report

    assert count == [(ROWS,)]
    assert (report.rows_evaluated, report.stage_tree[0]["outcome"]) == (0, "reused")


def test_a_table_outlasts_the_cache_that_had_its_stage(desk, opened):
    ranked = "SELECT k, n, rank() OVER (PARTITION BY k ORDER BY n) AS r FROM 't.csv'"
    with opened() as con:
        con.execute(f"CREATE TABLE x AS {ranked}")
        assert con.report.stage_tree
        shutil.rmtree(desk.cache)
        con.execute("CREATE TABLE y AS FROM x JOIN (FROM 't.csv' WHERE n < 9) USING (n)")

        assert con.sql("SELECT sum(r) FROM y").fetchall() == [(18,)]


def test_a_database_that_is_only_read_reuses_through_its_views(opened):
    with duckdb.connect("a.duckdb") as con:
        con.execute(f"CREATE VIEW v AS {SUMS.format('t.csv')}")
    for _ in range(2):
        with opened("a.duckdb", read_only=True) as con:
            ours, report = answer(con.sql("FROM v")), con.report

    assert_same(ours, answer(connect().sql(SUMS.format("t.csv"))))
    assert (report.incremental, report.rows_evaluated) == (True, 0)


def test_a_view_on_a_delta_table_is_stored_and_follows_it(opened):
    deltalake.write_deltalake("lake", pa.table({"n": [1, 2]}))
    with opened("a.duckdb") as con:
        con.execute("CREATE VIEW v AS FROM delta_scan('lake')")
    deltalake.write_deltalake("lake", pa.table({"n": [4]}), mode="append")

    with opened("a.duckdb") as con:
        assert con.sql("SELECT sum(n) FROM v").fetchall() == [(7,)]


def test_a_refused_file_is_an_error_of_both_kinds(desk, opened):
    desk.write("days.csv", "day\n01/02/2026\n03/04/2026\n")

    with pytest.raises(duckdb.Error, match="dateformat") as caught:
        opened().execute("SELECT max(day) FROM 'days.csv'")

    assert isinstance(caught.value, refold.RefoldError)


def test_an_ambiguous_column_is_not_stored_and_is_fetched_with_a_warning(desk, opened):
    desk.write("days.csv", "day,n\n01/02/2026,1\n03/04/2026,2\n")
    con = opened()
    con.execute("CREATE TABLE numbers AS SELECT n FROM 'days.csv'")

    for query in ("FROM 'days.csv'", "SELECT day, sum(n) FROM 'days.csv' GROUP BY day"):
        with pytest.raises(duckdb.Error, match="dateformat"):
            con.execute(f"CREATE TABLE x AS {query}")
    with pytest.raises(refold.RefoldError, match="dateformat"):
        desk.sql("ATTACH 'b.duckdb'; CREATE TABLE b.x AS FROM 'days.csv'")
    with pytest.warns(UserWarning, match="day comes as text"):
        assert con.execute("FROM 'days.csv'").fetchone() == ("01/02/2026", 1)


def test_another_thread_interrupts_a_statement(opened):
    con, is_over = opened(), threading.Event()

    def interrupt():
        while not is_over.wait(0.5):
            con.interrupt()

    threading.Thread(target=interrupt).start()
    start = time.monotonic()
    try:
        with pytest.raises(duckdb.InterruptException):
            con.execute("SELECT sum(hash(n, range)) FROM 't.csv', range(100_000_000)")
    finally:
        is_over.set()

    assert time.monotonic() - start < 30
    assert con.sql("SELECT count(*) FROM 't.csv'").fetchall() == [(ROWS,)]


def test_a_look_at_the_catalog_is_not_the_last_run(desk, opened):
    with opened() as con:
        con.execute("CREATE TABLE x AS SELECT k, sum(n) FROM 't.csv' GROUP BY k")
        con.execute("FROM duckdb_indexes() WHERE table_name = 'x'").fetchall()

    printed = command.run(["why", "--cache-dir", desk.cache], desk.folder, os.environ).stdout
    assert printed.startswith(b"CREATE TABLE x")
