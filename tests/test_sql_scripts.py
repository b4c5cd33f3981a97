"""What is reused when a query, its script or its parameters change."""

import time

import pytest

import refold
from desk import TINY
from effort import every, some


@pytest.fixture(autouse=True)
def _tables(desk):
    desk.write("big.csv", "id,k,n\n" + "".join(f"{i},{i % 9},{i % 100}\n" for i in range(5000)))
    desk.write("small.csv", "k,name\n" + "".join(f"{k},n{k % 4}\n" for k in range(8)))


def test_each_table_of_a_join_is_cached_in_its_own_right(desk):
    query = "SELECT name, sum(n) FROM 'big.csv' b LEFT JOIN 'small.csv' s USING (k) GROUP BY ALL"
    desk.agrees(query, **TINY)

    desk.append("small.csv", b"8,late\n")
    run = desk.agrees(query, **TINY)
    assert run.report.computed_bytes == len("8,late\n")
    assert "small.csv" in run.reasons

    desk.append("big.csv", b"5000,8,7\n")
    run = desk.agrees(query, **TINY)
    assert run.report.computed_bytes <= 2 * TINY["split_size"]
    assert "small.csv" not in run.reasons


@pytest.mark.parametrize("join", some(["LEFT JOIN", "ANTI JOIN", "JOIN"], 1))
def test_an_edit_to_the_large_table_joins_only_its_neighbourhood(desk, join):
    rows = [f"{i},{i % 9},{i % 100}\n" for i in range(60_000)]
    query = f"SELECT b.k, avg(n) FROM 'big.csv' b {join} 'small.csv' s ON b.k = s.k GROUP BY ALL"
    desk.write("big.csv", "id,k,n\n" + "".join(rows))
    assert desk.agrees(query, **TINY).report.merges_run > 50

    rows[30_000] = "0,8,9999\n"
    desk.write("big.csv", "id,k,n\n" + "".join(rows))
    assert 1 <= desk.agrees(query, **TINY).report.merges_run <= 8

    desk.append("small.csv", b"8,late\n")
    assert desk.agrees(query, **TINY).report.tasks_run == 1
    assert desk.agrees(query.replace("avg(n)", "max(n)"), **TINY).report.tasks_run == 0


@pytest.mark.parametrize(
    "edited",
    [
        "select  K, SUM(n) as total -- by key\n from 'big.csv' where n > 5 group by k",
        "SELECT k, -sum(n) FROM 'big.csv' WHERE n > 5 GROUP BY k HAVING k > 2 ORDER BY 2 LIMIT 3",
    ],
)
def test_the_layout_and_the_last_step_are_not_part_of_a_split(desk, edited):
    desk.sql("SELECT k, sum(n) AS total FROM 'big.csv' WHERE n > 5 GROUP BY k")

    assert desk.agrees(edited).report.computed_bytes == 0


@pytest.mark.parametrize(
    ("script", "reason"),
    every(
        2,
        [
            ("SELECT sum(n) FROM 'big.csv' WHERE n > {}", "query"),
            ("CREATE VIEW v AS FROM 'big.csv' WHERE n > {}; SELECT sum(n) FROM v", "query"),
            (
                "CREATE MACRO f(x) AS x*{}; CREATE MACRO g(x) AS f(x); "
                "FROM 'big.csv' SELECT sum(g(n))",
                "macro",
            ),
            (
                "CREATE MACRO m(x) AS TABLE FROM 'big.csv' WHERE n > x; SELECT sum(n) FROM m({})",
                "query",
            ),
            (
                "SET TimeZone = 'Etc/GMT+{}'; SELECT max(hour(to_timestamp(n))) FROM 'big.csv'",
                "zone",
            ),
            ("SET integer_division = {} = 1; SELECT sum(n / 7)::INT FROM 'big.csv'", "setting"),
        ],
    ),
)
def test_a_change_to_what_a_split_runs_is_seen(desk, script, reason):
    def run(value):
        desk.write("q.sql", script.format(value))
        return desk.command("-f", "q.sql", "--check")

    first, second = run(1), run(2)

    assert first.stdout.splitlines()[1] != second.stdout.splitlines()[1]
    assert second.report.incremental
    assert reason in second.reasons
    assert run(1).report.computed_bytes == 0


def test_a_type_of_the_users_is_not_kept_under_its_name(desk):
    script = "CREATE TYPE m AS DECIMAL(9, {}); SELECT sum((n / 8)::m::DOUBLE) FROM 'big.csv'"

    assert desk.agrees(script.format(0)).rows != desk.agrees(script.format(3)).rows


@pytest.mark.parametrize(
    "script",
    [
        """CREATE MACRO f(x) AS x + 1; CREATE MACRO g(x) AS f(x);
           CREATE TABLE u AS SELECT g(k) AS z FROM 'small.csv';
           CREATE OR REPLACE MACRO f(x) AS x + 100; FROM u""",
        """CREATE VIEW v AS FROM 'small.csv'; CREATE VIEW w AS FROM v; CREATE TABLE u AS FROM w;
           CREATE OR REPLACE VIEW v AS FROM 'big.csv'; FROM u""",
        """CREATE SCHEMA s; CREATE TABLE s.u AS SELECT 1; CREATE VIEW u AS FROM 'small.csv';
           SET search_path = 's'; FROM u""",
        """CREATE VIEW u AS FROM 'small.csv';
           BEGIN; CREATE OR REPLACE VIEW u AS FROM 'big.csv'; ROLLBACK; FROM u""",
        """CREATE TEMP VIEW u AS FROM 'small.csv';
           CREATE OR REPLACE VIEW u AS FROM 'big.csv'; FROM u""",
        "CREATE TEMP MACRO f(x) AS 2 * x; CREATE MACRO f(x) AS x; SELECT sum(f(k)) FROM 'big.csv'",
        """CREATE MACRO m(n) AS TABLE SELECT list_transform([k], lambda n: n + 1) AS l
           FROM 'small.csv'; FROM m(1)""",
        """SELECT id, (WITH t AS (SELECT k FROM 'small.csv' WHERE k < id)
           SELECT (SELECT count(*) FROM t) FROM (SELECT 0 AS id)) z FROM 'big.csv' WHERE id < 4""",
        "SELECT a.to_json() FROM 'big.csv' a WHERE a.id < 3",
    ],
)
def test_a_name_means_what_it_does_to_duckdb(desk, script):
    desk.agrees(script, incremental=None)


def test_the_catalog_has_the_scripts_views_and_none_of_refolds(desk):
    script = """CREATE VIEW u AS FROM 'small.csv'; CREATE TABLE t AS SELECT count(*) FROM u;
                SELECT table_name FROM information_schema.tables ORDER BY 1"""

    assert desk.command(script).stdout.split() == ["table_name", "t", "u"]


def test_a_parameter_is_a_value_and_part_of_the_identity(desk):
    query = "SELECT count(*) FROM 'small.csv' WHERE name = $name"

    assert desk.agrees(query, {"name": "n1"}).rows == [(2,)]
    assert desk.agrees(query, {"name": "x' OR true --"}).rows == [(0,)]
    assert desk.agrees(query, {"name": "n1"}).report.computed_bytes == 0


def test_a_parameter_is_known_by_all_of_its_value(desk):
    class Elided(list):
        def __repr__(self):
            return "[...]"

    query = "SELECT count(*) FROM 'big.csv' WHERE list_contains($ids, id)"

    assert [desk.sql(query, {"ids": Elided(range(n))}).rows for n in (3, 4)] == [[(3,)], [(4,)]]
    with pytest.raises(refold.RefoldError, match="SQL has no type"):
        desk.sql(query, {"ids": object()})


def test_a_result_does_not_hold_an_attached_file(desk):
    script = "ATTACH 'd.db'; CREATE OR REPLACE TABLE d.t AS FROM 'small.csv'; FROM d.t"

    runs = [refold.sql(script, cache_dir=desk.cache) for _ in range(2)]

    assert [len(run.value.fetchall()) for run in runs] == [8, 8]


def test_a_parameter_may_name_the_files(desk):
    assert desk.sql("SELECT count(*) FROM read_csv($f)", {"f": "small.csv"}).rows == [(8,)]


def test_tables_and_copies_of_a_script_reuse_too(desk):
    script = """
        CREATE TABLE b AS FROM 'big.csv';
        CREATE TABLE totals AS SELECT k, sum(n) AS n FROM b GROUP BY k;
        COPY (SELECT max(id) AS most FROM b) TO 'most.txt';
        DELETE FROM totals WHERE k > 1;
        FROM totals ORDER BY k"""
    desk.sql(script.replace("DELETE FROM totals WHERE k > 1;", ""), **TINY)
    desk.append("big.csv", b"7000,1,1\n")

    run = desk.sql(script.replace("DELETE FROM totals WHERE k > 1;", ""), **TINY)

    assert (desk / "most.txt").read_text() == "most\n7000\n"
    assert run.report.computed_bytes <= 4 * TINY["split_size"]
    assert desk.agrees(script, incremental=None).rows == run.rows[:2]


@pytest.mark.parametrize(
    "query",
    every(
        2,
        [
            "SELECT id, sum(n) OVER (ORDER BY id) FROM 'big.csv' WHERE k = 1",
            "SELECT id, row_number() OVER () FROM 'big.csv' WHERE k = 1",
            "SELECT k, mode(n // 80 + k), median(n), count(DISTINCT n) FROM 'big.csv' GROUP BY k",
            "SELECT k, (SELECT max(n) FROM 'big.csv' b WHERE b.k = s.k) AS m FROM 'small.csv' s",
            "SELECT count(*) FROM 'big.csv' WHERE random() < 2",
            "SELECT count(l) AS show FROM 'big.csv' JOIN (VALUES (1, 'x')) v(k, l) USING (k)",
            "SELECT k FROM 'big.csv' EXCEPT SELECT k FROM 'small.csv'",
            "SELECT k, max(to_days(n::INT) + to_microseconds(id)) FROM 'big.csv' GROUP BY k",
            "FROM (PIVOT (SELECT k, n FROM 'big.csv') ON k IN (1, 2) USING sum(n))",
            """WITH RECURSIVE r(k) AS (SELECT 0::BIGINT UNION SELECT b.k + 1 FROM 'big.csv' b, r
           WHERE b.k = r.k) FROM r""",
        ],
    ),
)
def test_what_cannot_be_split_runs_on_cached_columns(desk, query):
    desk.agrees(query, **TINY)
    desk.append("big.csv", b"5000,1,99\n")

    assert desk.agrees(query, **TINY).report.computed_bytes <= 2 * TINY["split_size"]


def test_what_refold_does_not_understand_runs_on_duckdb_with_a_reason(desk):
    desk.append("big.csv", b"1,1,1\n" * 25_000 + b"1,1,0.5\n")

    run = desk.sql("PIVOT (SELECT k, n FROM 'big.csv') ON k IN (SELECT 1) USING min(n % 1 - 1)")

    assert run.columns == [("1", "DOUBLE")]
    assert not run.report.incremental
    assert "parse tree" in run.reasons


def test_a_long_union_reuses_and_a_deep_query_runs(desk):
    union = " UNION ALL ".join(f"FROM 'small.csv' WHERE k = {k}" for k in range(40))
    assert desk.agrees(f"SELECT count(*) FROM ({union})").rows == [(8,)]

    run = desk.agrees("FROM " + "(FROM " * 150 + "'small.csv'" + ")" * 150, incremental=False)
    assert "nested too deeply" in run.reasons


def test_an_error_that_only_a_split_meets_is_not_the_querys(desk):
    desk.write("odd.csv", "k,v\n1,5\n2,x\n")
    query = "SELECT v FROM (SELECT v::INT AS v, k FROM 'odd.csv') WHERE k IN (SELECT 1)"

    assert desk.sql(query.replace("IN (SELECT 1)", "= 1")).rows == [(5,)]
    assert "Could not convert" in desk.error("SELECT sum(v::INT) FROM 'odd.csv'")


@pytest.mark.parametrize(
    "clock", every(3, ["now()", "current_timestamp", "ago(INTERVAL 0 DAY)", "f()"])
)
def test_a_result_that_read_the_clock_is_never_served_again(desk, clock):
    script = f"""CREATE MACRO f() AS now();
        SELECT count(DISTINCT t) AS n, max(t) FROM (SELECT epoch_us({clock}) AS t FROM 'big.csv')"""
    seen = []
    for _ in range(2):
        before = time.time() * 1e6
        count, when = desk.command(script, "--split-size", "4kB").stdout.split()[-1].split(",")
        seen.append((count, int(when) > before))
    assert seen == [("1", True)] * 2


def test_now_has_one_value_for_a_whole_script(desk):
    script = """CREATE TABLE a AS SELECT now() AS t, count(*) FROM 'big.csv';
                SELECT t = now() AND t = current_timestamp AND t = ago(INTERVAL 0 DAY) FROM a"""

    assert desk.sql(script).rows == [(True,)]


def test_the_python_function_gives_a_relation_and_figures(desk):
    def run():
        query = "SELECT k, count(*) AS c FROM 'big.csv' WHERE k < $k GROUP BY k ORDER BY k"
        return refold.sql(query, params={"k": 2}, cache_dir=desk.cache, jobs=1)

    first, second = run(), run()

    assert first.value.fetchall() == second.value.fetchall() == [(0, 556), (1, 556)]
    assert first.value.columns == ["k", "c"]
    assert (first.report.computed_bytes, second.report.computed_bytes) == (
        first.report.input_bytes,
        0,
    )
    with pytest.raises(refold.RefoldError, match="nope"):
        refold.sql("SELECT nope FROM 'big.csv'", cache_dir=desk.cache)


def test_what_duckdb_reads_on_its_own_is_told(desk):
    desk.write("in/a.csv", "name,score\nash,9\n")
    view = desk.sql("BEGIN; ROLLBACK; CREATE VIEW w AS FROM 'in/a.csv'; FROM w")
    script = "FROM query($$FROM 'in/$$ || $$a.csv'$$)"

    assert view.report.notes == ["DuckDB holds w, and runs it whole"]
    assert "has no effect" in desk.sql(script, complete_lines=True).report.warnings[0]


def test_describe_reuses_the_types(desk):
    run = desk.agrees("DESCRIBE FROM 'big.csv'")

    assert "no file table" not in run.reasons
