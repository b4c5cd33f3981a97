"""What the planner does not know to be safe goes to DuckDB, and no verdict outlives its data."""

import bz2
import os
import random

import pytest

from desk import TINY, connect
from effort import every, some
from internals import Connection, Database, UnsupportedError, grammar, payoff


@pytest.fixture(autouse=True)
def _tables(desk):
    desk.write("in/a.csv", "name,score\nash,9\nb,2\n")
    desk.write("in/b.csv", "name,score\nyew,1\nabc,3\n")


def printed(desk, script):
    """The rows that the command prints, which may come from a run record."""
    return desk.command(script).stdout.splitlines()[1:]


@pytest.mark.parametrize("form", ["AS", "AS MATERIALIZED"])
def test_a_cte_that_copies_runs_every_time(desk, form):
    script = f"WITH c {form} (COPY (FROM 'in/a.csv') TO 'kept.csv') SELECT count(*) FROM 'in/*.csv'"

    for _ in range(2):
        assert printed(desk, script) == ["4"]
        assert (desk / "kept.csv").read_text() == (desk / "in/a.csv").read_text()
        (desk / "kept.csv").unlink()


@pytest.mark.parametrize(
    "write",
    every(
        2,
        [
            "INSERT INTO t FROM 'in/b.csv'",
            "DELETE FROM t WHERE score > 2",
            "UPDATE t SET score = 0",
            "WITH d AS (SELECT 9 AS n) DELETE FROM t WHERE score IN (FROM d)",
        ],
    ),
)
@pytest.mark.parametrize("start", ["", "CREATE TABLE other AS"])
def test_a_cte_changes_a_table_that_was_loaded_from_files(desk, write, start):
    change = f"{start} WITH c AS ({write}) SELECT count(*) FROM 'in/b.csv'"
    script = f"CREATE TABLE t AS FROM 'in/a.csv'; {change}; SELECT sum(score) FROM t"

    assert desk.agrees(script, incremental=None).rows != [(11,)]


@pytest.mark.parametrize(
    "call",
    [
        "arg_max(val := score, arg := name)",
        "arg_min(name, val := score)",
        "max_by(val := score, arg := name) FILTER (score < 9)",
    ],
)
def test_named_arguments_of_aggregates(desk, call):
    desk.agrees(f"SELECT {call} FROM 'in/*.csv'")


@pytest.mark.parametrize(
    ("settings", "value", "is_followed"),
    [
        ("regex_match_operator_semantics = {}", ["'full'", "'partial'"], True),
        ("debug_force_external = {}", ["true"], False),
        ("arrow_large_buffer_size = {}", ["true"], False),
        ("preserve_identifier_case = {}", ["false"], False),
        ("parquet_metadata_cache = {}", ["true"], True),
        ("memory_limit = {}", ["'1GB'"], True),
    ],
)
def test_settings(desk, settings, value, is_followed):
    query = "CREATE MACRO m(x) AS x ~ 'b'; SELECT count(*) FROM 'in/*.csv' WHERE m(name)"

    for one in value:
        desk.agrees(f"SET {settings.format(one)}; {query}", incremental=is_followed)


@pytest.mark.parametrize(
    "script",
    [
        "SELECT pg_postmaster_start_time()::VARCHAR, count(*) FROM 'in/*.csv'",
        "SELECT max(name || pg_conf_load_time()) FROM 'in/*.csv'",
        "CREATE MACRO m() AS pg_conf_load_time(); SELECT max(m()::VARCHAR) FROM 'in/*.csv'",
    ],
)
def test_a_clock_in_a_built_in_macro_is_read_again(desk, script):
    assert printed(desk, script) != printed(desk, script)


def test_what_a_step_cannot_see_in_its_own_text_still_counts(desk):
    variable = "PREPARE p AS SELECT 1; SET VARIABLE x = {}; SELECT sum(score * $x) FROM 'in/a.csv'"
    named_type = """CREATE TYPE kind AS {};
        SELECT max(from_json('1.5', '"kind"')::DOUBLE * score) FROM 'in/a.csv'"""

    assert [printed(desk, variable.format(x)) for x in (1, 2)] == [["11"], ["22"]]
    assert [desk.sql(named_type.format(t)).rows for t in ("DOUBLE", "INT")] == [[(13.5,)], [(18,)]]


@pytest.mark.parametrize("kind", ["TIMETZ", "TIME WITH TIME ZONE"])
def test_todays_offset_is_in_no_stored_result(desk, kind):
    query = f"SELECT max(('10:0' || score)::{kind}::VARCHAR) FROM 'in/*.csv'"
    desk.agrees(query)

    # A query that keeps just the rows finds them all there.
    assert desk.sql("SELECT median(score) FROM 'in/*.csv'").report.computed_bytes == 0


@pytest.mark.parametrize(
    ("table", "target"),
    every(
        2,
        [
            ("'in/*.csv'", "'in' (FORMAT csv, PARTITION_BY name, OVERWRITE)"),
            ("'in/*.csv'", "'in' (FORMAT csv, PER_THREAD_OUTPUT, APPEND)"),
            ("'in/*.csv'", "'link/a.csv'"),
            ("'in/a.csv'", "'link/a.csv'"),
            ("'li*/*.csv'", "'in/new.csv'"),
            ("'in/a.csv'", "'~/in/a.csv'"),
            ("'~/in/a.csv'", "'in/a.csv'"),
            ("'in/a.csv'", "'file://HERE/in/a.csv'"),
            ("'in/a.csv'", "'hard.csv' (USE_TMP_FILE false)"),
            ("read_csv('in')", "'in/new.csv'"),
        ],
    ),
)
def test_a_loaded_table_outlasts_a_copy_to_its_files(desk, monkeypatch, table, target):
    monkeypatch.setenv("HOME", str(desk.folder))
    os.symlink("in", "link")
    os.link("in/a.csv", "hard.csv")
    if "a.csv" in target and "*" in table:
        os.remove("in/a.csv")
    total = desk.sql(f"SELECT sum(score) FROM {table}").rows
    copy = f"COPY (SELECT name, score * 10 AS score FROM k) TO {target}"
    script = f"CREATE TABLE k AS FROM {table}; {copy}; SELECT sum(score) FROM k"

    assert desk.sql(script.replace("HERE", str(desk.folder))).rows == total


@pytest.mark.parametrize(
    "start",
    every(
        3,
        [
            """CREATE TABLE "in/a.csv" AS SELECT score * 10 AS score FROM read_csv('in/a.csv');""",
            """CREATE VIEW "in/a.csv" AS FROM read_csv('in/a.csv') WHERE score > 2;""",
            """CREATE TABLE "IN/a.csv" (score INT); INSERT INTO "in/a.csv" VALUES (7);""",
            """CREATE TABLE "in/a.csv" AS SELECT 7 AS score; DROP TABLE "in/a.csv";""",
            """CREATE SCHEMA s; CREATE TABLE s."in/a.csv" AS SELECT 7 AS score;""",
            """WITH "in/a.csv" AS (SELECT 99 AS score)""",
            """WITH x AS (SELECT 1), "in/a.csv"(score) AS MATERIALIZED (SELECT 99)""",
            """WITH "in/a.csv" AS (FROM 'in/b.csv')""",
        ],
    ),
)
@pytest.mark.parametrize("other", ["", ", 'in/b.csv' AS b"])
def test_a_name_goes_before_a_file(desk, start, other):
    desk.agrees(f"""{start} SELECT sum(a.score) FROM "in/a.csv" AS a{other}""", incremental=None)


def test_a_table_named_like_an_ending_hides_no_file(desk):
    for value in ("1", "2"):
        desk.write("t.csv", f"v\n{value}\n")
        assert printed(desk, "CREATE TABLE csv AS SELECT 7; SELECT sum(v) FROM t.csv") == [value]


@pytest.mark.parametrize(
    ("macro", "value"),
    every(
        3,
        [
            ("list_aggr(l, f) AS l[1] * {}", "sum(list_sum([score]))"),
            ("string_split(s, d) AS ['v{}']", "max(split_part(name, ',', 1))"),
            ('"-"(a, b) AS {}', "sum(score - 1)"),
        ],
    ),
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_macro_that_hides_a_built_in_function(desk, macro, value, is_stored):
    for number in (1, 2):
        start = f"CREATE MACRO {macro.format(number)}"
        if is_stored:
            with connect() as other:
                other.execute(f"ATTACH '{number}.db' AS d; USE d; {start}")
            start = f"ATTACH '{number}.db' AS d (READ_ONLY); USE d"
        run = desk.agrees(f"{start}; SELECT {value} FROM 'in/*.csv'", incremental=False)

        assert "hides the built-in" in run.reasons


def test_a_dry_run_lets_no_cte_write(desk):
    desk.sql("CREATE TABLE t AS WITH c AS (COPY (SELECT 1) TO 'kept.csv') SELECT 1", dry_run=True)

    assert not (desk / "kept.csv").exists()


def test_a_function_of_its_arguments_spelling(desk):
    desk.agrees("SELECT max(alias(t.SCORE)), min(alias(t.SCORE + 1)) FROM 'in/*.csv' AS t")


def test_syntax_that_the_planner_was_not_written_for(desk):
    nearest = "'in/a.csv' a JOIN 'in/b.csv' b EXACT NEAREST 1 BY DISTANCE abs(a.score - b.score)"
    run = desk.agrees(f"SELECT a.name, b.name FROM {nearest}", incremental=False)
    tree = Connection(connect(), {}, {}).parse("SELECT 1")
    grammar.require_known(tree | {"new_clause": None})

    assert "does not follow its ranking expression" in run.reasons
    with pytest.raises(UnsupportedError, match="new clause"):
        grammar.require_known(tree | {"new_clause": [1]})


def test_allow_empty(desk):
    some = "SELECT sum(score) FROM read_csv(['in/a.csv', 'new/*.csv', 'gone.csv'], allow_empty = 1)"
    desk.agrees(some.replace("= 1", "= true"))
    desk.agrees("SELECT count(*) FROM read_csv('new/*.csv', allow_empty = true)", incremental=False)

    assert printed(desk, some) == ["11"]
    desk.write("new/c.csv", "name,score\nc,1\n")
    assert printed(desk, some) == ["12"]


def test_duckdb_gets_a_copy_of_what_it_cannot_decompress(desk):
    path = f"../{desk.folder.name}/k=1/t.csv.bz2"
    desk.write(path.split("/", 2)[2], bz2.compress(b"v\n1\n2\n"))
    table = f"read_csv('{path}', filename = true, auto_type_candidates = ['BIGINT'])"

    assert desk.sql(f"FROM {table}").rows == [(1, path, 1), (2, path, 1)]
    assert desk.sql(f"SELECT sum(v) FROM {table}", check=True).rows == [(3,)]


def test_a_persistent_secret_for_s3_leaves_the_table_to_duckdb(desk):
    def has_secret():
        database = Database(1, {})
        database.main.rows("SET secret_directory = 'secrets'")
        return database.has_secret_for("s3://bucket/t.csv")

    connect().execute("SET secret_directory = 'secrets'; CREATE PERSISTENT SECRET s (TYPE http)")
    assert not has_secret()
    # Only an extension can create one for S3.
    secret = desk / "secrets/s.duckdb_secret"
    secret.write_bytes(secret.read_bytes().replace(b"\x04http", b"\x02s3"))
    assert has_secret()


def test_too_many_groups_ends_with_its_data(desk, monkeypatch):
    monkeypatch.setattr(payoff, "MANY_GROUPS", 20_000)
    monkeypatch.setattr(payoff, "SMALL_TABLE", 0)

    for groups in (5, 60_000, 7):
        desk.write("t.csv", "k,v\n" + "".join(f"{n % groups},{n}\n" for n in range(60_000)))
        run = desk.sql("SELECT k, sum(v) FROM 't.csv' GROUP BY k")

        assert (len(run.rows), run.report.incremental) == (groups, groups < 10)


@pytest.mark.parametrize("before", some(["shuffled", "failing"], 1))
def test_a_table_becomes_clustered(desk, before):
    rows = [f"t{n:05},some padding\n" for n in range(8000)]
    broken = [f"tx{row[2:]}" if n % 40 == 0 else row for n, row in enumerate(rows)]
    query = "SELECT count(*) FROM 't.csv' WHERE t[2:]::INT >= {}"
    first = random.Random(1).sample(rows, len(rows)) if before == "shuffled" else broken
    desk.write("t.csv", "t,pad\n" + "".join(first))
    if before == "shuffled":
        desk.sql(query.format(1000), **TINY)
    else:
        desk.error(query.format(1000), **TINY)
    desk.write("t.csv", "t,pad\n" + "".join(rows))
    desk.sql(query.format(1000), **TINY)

    run = desk.agrees(query.format(1100), **TINY)

    assert run.report.computed_bytes < os.path.getsize("t.csv") / 10
