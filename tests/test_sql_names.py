"""A script's names mean what they mean in DuckDB, and its tables stay in reuse where they can."""

import re

import duckdb
import pytest

from desk import assert_same, from_scratch
from effort import every

A, B = (
    "SELECT k, sum(n) AS n FROM 'a.csv' GROUP BY k",
    "SELECT k, max(n) AS n FROM 'b.csv' GROUP BY k",
)
SCHEMAS = f"CREATE SCHEMA s; CREATE SCHEMA u; CREATE TABLE s.t AS {A}; CREATE TABLE u.t AS {B};"

# Nothing in these needs to run whole for want of a name or a rule.
FOLLOWED = [
    f"{SCHEMAS} FROM S.T UNION ALL FROM memory.u.t",
    f"{SCHEMAS} SET search_path = 'u,s'; FROM t",
    f"{SCHEMAS} USE s; CREATE TABLE w AS FROM t; USE u; FROM t JOIN s.w USING (k)",
    f"{SCHEMAS} CREATE VIEW s.v AS FROM t; USE u; FROM s.v",
    f"{SCHEMAS} CREATE VIEW s.v AS FROM t; CREATE TEMP TABLE t AS {B}; FROM s.v",
    f"{SCHEMAS} SELECT s.t.n + 1, memory.s.t.k FROM s.t",
    f"{SCHEMAS} DROP TABLE s.t; DROP SCHEMA u CASCADE; CREATE TABLE s.t AS {B}; FROM s.t",
    f"ATTACH ':memory:' AS d; USE d; CREATE TABLE t AS {A}; USE memory; CREATE TABLE t AS {B}; "
    "FROM d.t UNION ALL FROM t",
    f"CREATE SCHEMA s; CREATE SCHEMA s.n; CREATE TABLE s.n.t AS {A}; FROM s.n.t",
    f'CREATE TABLE "My ""T" AS {A}; CREATE TABLE "É" AS {A}; CREATE TABLE "é" AS {B}; '
    'FROM "my ""t" UNION ALL FROM "É" UNION ALL FROM "é"',
    f"CREATE TABLE t AS {A}; CREATE TEMP TABLE t AS {B}; FROM t UNION ALL FROM memory.main.t",
    f"CREATE TABLE t AS {A}; CREATE OR REPLACE TABLE t AS SELECT k, n * 2 AS m FROM t; FROM t",
    f"CREATE TABLE t AS {A}; CREATE VIEW v AS FROM t; CREATE OR REPLACE TABLE t AS {B}; FROM v",
    f"CREATE TABLE t AS {A}; WITH t AS (SELECT 1 AS k) FROM t JOIN main.t m USING (k)",
    f"CREATE TABLE t(x, y) AS {A}; CREATE TABLE w AS SELECT x, x FROM t JOIN t b USING (x); FROM w",
    "CREATE MACRO f(x) AS x + 1; ATTACH ':memory:' AS d; CREATE TABLE t AS SELECT f(k) AS z "
    "FROM 'a.csv'; USE d; FROM memory.t",
    f"ATTACH ':memory:' AS d; CREATE TABLE d.t AS {A}; USE d; DETACH memory; FROM t",
    "CREATE TABLE t AS SELECT * REPLACE (n + 1 AS n, upper(g) AS g) FROM 'a.csv'; CREATE "
    "TABLE w AS "
    "SELECT * RENAME (k AS x, n AS y, g AS z) FROM t JOIN range(3) ON k = range; FROM w",
    f"CREATE TABLE b AS {A}; SELECT k, g FROM b JOIN 'b.csv' USING (k)",
    f"{SCHEMAS} SELECT k FROM s.t JOIN u.t USING (k)",
    f"BEGIN; CREATE TABLE t AS {A}; COMMIT; FROM t",
    f"CREATE TABLE t AS {A} ORDER BY k; FROM t LIMIT 2",
    "CREATE TABLE t (k TEXT, n DECIMAL(9, 1), z INT); INSERT INTO t (n, k) SELECT n, k "
    f"FROM ({A}); "
    f"INSERT INTO t BY NAME {B}; FROM t",
    "CREATE TABLE t (k INT, g TEXT, n DOUBLE); COPY t FROM  'a.csv'; INSERT INTO t FROM 'b.csv'; "
    "SELECT g, median(n) FROM t GROUP BY g",
    "CREATE TABLE t AS FROM 'a.csv'; INSERT INTO t FROM 'b.csv'; SELECT g, sum(n) FROM t "
    "GROUP BY g",
    "CREATE TABLE t AS FROM 'a.csv' ORDER BY n DESC, k; SELECT list(k) FROM (FROM t LIMIT 9)",
    "CREATE TABLE t AS PIVOT 'a.csv' ON g USING sum(n), count(*) GROUP BY k; FROM t",
    "CREATE VIEW v AS FROM 'a.csv'; WITH c AS (FROM v) PIVOT c ON n % 2, upper(g) USING max(k)",
    f"CREATE TABLE c AS SELECT 1 AS k; UPDATE c SET k = 2; CREATE TABLE t AS FROM ({A}) JOIN c "
    "USING (k); FROM t",
    "SELECT a.k AS pivot FROM 'a.csv' a JOIN 'b.csv' b ON a.n = b.n",
    "FROM 'a.csv' PIVOT (sum(n) FOR g IN ('x', 'y')) p JOIN 'b.csv' b ON p.k = b.k",
    f"CREATE TABLE merge AS {A}; INSERT INTO merge {B}; FROM merge",
    """CREATE TABLE t AS SELECT k, avg("@N" + "@n") FROM (SELECT k, n "@N" FROM 'a.csv') GROUP BY k;
       FROM t""",
]
# In these, DuckDB gets some table.
HANDED_OVER = [
    f"{SCHEMAS} UPDATE s.t SET n = 0 FROM u.t b WHERE b.k = 1; FROM s.t UNION ALL FROM u.t",
    f"{SCHEMAS} DELETE FROM u.t WHERE k IN (SELECT k + 3 FROM s.t); FROM u.t",
    f"{SCHEMAS} MERGE INTO s.t a USING u.t b ON a.k = b.k WHEN MATCHED THEN DELETE; FROM s.t",
    f"{SCHEMAS} ALTER TABLE s.t RENAME TO w; ALTER TABLE u.t ADD z INT; FROM s.w, u.t",
    f"{SCHEMAS} INSERT INTO s.t VALUES (1, 1); FROM s.t",
    f"{SCHEMAS} SELECT s.t.n, u.t.n FROM s.t JOIN u.t ON s.t.k = u.t.k",
    f"{SCHEMAS} SELECT schema_name, table_name, column_count FROM duckdb_tables() WHERE "
    "NOT temporary",
    f"{SCHEMAS} FROM (SHOW ALL TABLES) WHERE NOT temporary",
    f"{SCHEMAS} FROM query_table('s.t')",
    f"{SCHEMAS} CREATE MACRO total() AS (SELECT sum(n) FROM s.t); CREATE OR REPLACE TABLE "
    f"s.t AS {B}; "
    "SELECT total()",
    f"{SCHEMAS} CREATE TABLE IF NOT EXISTS s.t AS {B}; FROM s.t",
    f"{SCHEMAS} PREPARE p AS DELETE FROM s.t; CREATE OR REPLACE TABLE s.t AS {B}; EXECUTE "
    "p; FROM s.t",
    "CREATE TABLE t (k INT PRIMARY KEY, n INT DEFAULT 7); INSERT INTO t (k) SELECT k "
    f"FROM ({A}); FROM t",
    "CREATE TABLE t AS FROM 'a.csv' ORDER BY n, k; SELECT rowid, k FROM t",
    f"CREATE TABLE t AS SELECT *, now() IS NULL AS z FROM ({A}); SELECT z, sum(n) FROM t "
    "GROUP BY z",
    "CREATE TABLE t AS SELECT g COLLATE NOCASE AS g FROM 'a.csv'; SELECT count(DISTINCT g) FROM t",
    f"BEGIN; CREATE TABLE t AS {A}; ROLLBACK; CREATE TABLE t AS {B}; FROM t",
    "CREATE TABLE t AS FROM 'a.csv'; UPDATE t SET g = trim(both FROM  'b.csv'); FROM t",
    f"CREATE TABLE copy AS {A}; DELETE FROM copy WHERE k = 1; FROM copy",
    f"CREATE TABLE t AS {A}; ATTACH ':memory:' AS d; CREATE TABLE d.t AS {B}; "
    "COPY FROM DATABASE d TO memory (DATA); FROM t",
    f"CREATE VIEW v AS {A}; CREATE TABLE t AS {B}; INSERT INTO t (FROM v) UNION ALL {B}; FROM t",
    f"CREATE TABLE t AS {A}; UPDATE t SET n = (SELECT max(n) FROM b: main.read_csv('b.csv')); "
    "FROM t",
]
REFUSED = [
    f"CREATE TABLE nowhere.t AS {A}",
    f"{SCHEMAS} CREATE TABLE s.t AS {B}",
    f"{SCHEMAS} CREATE OR REPLACE VIEW s.t AS {B}",
    f"{SCHEMAS} FROM t",
    f"{SCHEMAS} DROP VIEW s.t",
    f"{SCHEMAS} CREATE UNIQUE INDEX i ON s.t (k); INSERT INTO s.t {B}; FROM s.t",
    f"{SCHEMAS} DROP SCHEMA s",
    f"{SCHEMAS} DROP TABLE s.t; FROM s.t",
    f"{SCHEMAS} INSERT INTO s.t FROM 'a.csv'",
    f"{SCHEMAS} INSERT INTO s.t SELECT g, n FROM 'a.csv'; FROM s.t",
    "CREATE TABLE t AS SELECT k, error('no') FROM 'a.csv' GROUP BY k; SELECT 1",
    f"CREATE TABLE t AS {A}; SELECT k, sum(n) FROM t GROUP BY 7",
    "CREATE MACRO m(p) AS TABLE FROM 'a.csv' WHERE k = p; FROM m(1, p := 2)",
]


def write(desk, night):
    for name, count in (("a", 40 + night), ("b", 30 - night)):
        rows = (f"{at % 7},{'xyX'[at % 3]},{at * (at > night)}\n" for at in range(count))
        desk.write(f"{name}.csv", "k,g,n\n" + "".join(rows))


@pytest.mark.parametrize("script", every(4, FOLLOWED))
def test_names_resolve_as_in_duckdb_and_keep_their_reuse(desk, script):
    for night in range(2):
        write(desk, night)
        run = desk.agrees(script)

    assert (run.report.notes, run.report.computed_bytes < run.report.input_bytes / 4) == ([], True)
    served = desk.command(script), desk.command(script)
    assert (served[1].stdout, served[1].report.stage_tree) == (served[0].stdout, [])


@pytest.mark.parametrize("script", every(3, HANDED_OVER))
def test_a_table_that_duckdb_needs_is_handed_over_with_a_reason(desk, script):
    for night in range(2):
        write(desk, night)
        run = desk.agrees(script, incremental=None)

    assert run.report.notes


@pytest.mark.parametrize("script", every(2, REFUSED))
def test_what_duckdb_refuses_is_refused_in_its_words(desk, script):
    write(desk, 0)
    with pytest.raises(duckdb.Error) as theirs:
        from_scratch(script)

    # Which of several bad rows is met first is open.
    assert re.split(r"[\d\n]", str(theirs.value))[0][:40] in desk.error(script)


def test_a_table_in_an_attached_database_is_written_and_still_reused(desk):
    script = f"ATTACH 'w.db' AS w; USE w; CREATE OR REPLACE TABLE t AS {A}; "
    script += (
        "CREATE OR REPLACE TABLE r AS SELECT *, rank() OVER (PARTITION BY k ORDER BY n) FROM t"
    )
    for night in range(3):
        write(desk, night)
        run = desk.sql(script)

    with duckdb.connect("w.db") as database:
        assert database.sql("SHOW TABLES").fetchall() == [("r",), ("t",)]
        assert_same(
            from_scratch("FROM r", connection=database),
            from_scratch(
                f'SELECT *, 1::BIGINT AS "rank() OVER (PARTITION BY k ORDER BY n)" FROM ({A})'
            ),
        )
    assert run.report.stage_tree[-1]["outcome"] == "patched"


def test_a_cte_may_have_the_name_of_the_attached_table_that_it_reads(desk):
    write(desk, 0)
    script = (
        "ATTACH 'w.db' AS w; USE w; WITH t AS (FROM t) SELECT sum(k) FROM t JOIN 'a.csv' USING (k)"
    )
    for k in (1, 2):
        with duckdb.connect("w.db") as database:
            database.execute(f"CREATE OR REPLACE TABLE t AS SELECT {k} AS k")

        assert desk.command(script).stdout == f"sum(k)\n{6 * k}\n"


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_an_insert_takes_a_number_as_its_file_spells_it(desk, key):
    desk.write("t.csv", "k,x,s\n1,12345678901234567.89,1.50\n2,1.005,2.0\n")
    script = f"CREATE TABLE t (k INT {key}, x DECIMAL(30, 2), s TEXT); INSERT INTO t FROM 't.csv'; "

    run = desk.sql(f"{script} SELECT x::VARCHAR, s FROM t ORDER BY k")

    assert run.rows == [("12345678901234567.89", "1.50"), ("1.01", "2.0")]


def test_a_table_has_values_and_not_their_text(desk):
    desk.write("t.csv", "x\n1.50\n1.5\n2.5\n")

    assert desk.agrees(
        "CREATE TABLE t AS FROM 't.csv'; SELECT count(DISTINCT x::TEXT) FROM t"
    ).rows == [(2,)]


def test_an_export_names_its_files(desk):
    write(desk, 0)
    desk.sql(f"CREATE VIEW v AS FROM 'a.csv'; CREATE TABLE t AS {A}; EXPORT DATABASE 'out'")

    assert len(from_scratch("IMPORT DATABASE 'out'; FROM v JOIN t USING (k)").rows) == 40


def test_an_output_follows_an_option_that_is_computed(desk):
    write(desk, 0)
    for sign in ";|":
        desk.sql(f"SET VARIABLE d = '{sign}'; COPY ({A}) TO 'o.csv' (DELIMITER getvariable('d'))")

        assert (desk / "o.csv").read_text().startswith(f"k{sign}n\n")


def test_a_statement_that_only_reads_a_table_leaves_it_a_stage(desk):
    script = f"""CREATE TABLE t AS {A}; SET VARIABLE most = (SELECT max(n) FROM t);
                 CREATE INDEX i ON t (k); CREATE TABLE j AS FROM t JOIN 'b.csv' USING (k); FROM j"""
    for night in range(2):
        write(desk, night)
        run = desk.agrees(script)

    assert [note.partition(" runs")[0] for note in run.report.notes] == [
        "the SET on line 1",
        "the CREATE INDEX on line 2",
    ]
    assert run.report.stage_tree[-2]["outcome"] == "patched"


def test_a_value_that_changes_a_type_is_named_behind_a_stored_table(desk):
    script = (
        "CREATE TABLE t AS SELECT DISTINCT ON (k) * FROM 't.csv' ORDER BY k; SELECT sum(v) FROM t"
    )
    desk.write("t.csv", "k,v\n1,1\n")
    desk.sql(script)
    desk.append("t.csv", b"2,1.5\n")
    assert "because of '1.5' in t.csv, line 3" in desk.sql(script).report.warnings[0]

    desk.write("t.csv", "k,v\n1,1\n2,oops\n")
    assert "'oops' in t.csv, line 3" in desk.error(script)
