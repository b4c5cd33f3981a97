"""With nothing changed, `refold.sql` gives its last value from the run record."""

import os

import pytest

import refold
from desk import assert_same, connect
from internals import Script

TYPED = """
SELECT k, sum(n) AS huge, avg(n) AS mean, min(n)::DECIMAL(9, 2) AS exact, NULL AS nothing,
       list(n ORDER BY n)[:2] AS some, {'k': k} AS nested, MAP {k: NULL::DATE} AS map,
       'a'::ENUM ('b', 'a') AS choice, INTERVAL (k) DAY AS span, '\\xFF'::BLOB AS raw, k AS k
FROM 't.csv' GROUP BY 1 ORDER BY 1 DESC
"""


@pytest.fixture
def started(desk, monkeypatch):
    """The scripts that have been run, and not served."""
    desk.write("t.csv", "k,n\n" + "".join(f"{i % 3},{i}\n" for i in range(500)))
    scripts, run = [], Script.run
    monkeypatch.setattr(Script, "run", lambda *given: scripts.append(given[0]) or run(*given))
    return scripts


def settled(desk, started, script, params=None):
    """A run that the record has served. One cannot while its file is too fresh for its stamp."""
    for _ in range(100):
        before, run = len(started), desk.sql(script, params)
        if len(started) == before:
            return run
    raise AssertionError("no run was served")


@pytest.mark.parametrize("query", [TYPED, "FROM 't.csv' WHERE n < 0", "FROM 't.csv' ORDER BY -n"])
def test_the_served_value_has_the_same_rows_order_names_and_types(desk, started, query):
    first = desk.sql(query)

    assert_same(settled(desk, started, query), first, ordered=True)


def test_an_edit_or_another_parameter_is_seen(desk, started):
    query = "SELECT count(*), typeof($x) FROM 't.csv'"
    settled(desk, started, query, {"x": {"1": 2}})

    for value in {1: 2}, 1, 1.0, True, "1":
        desk.agrees(query, {"x": value})
    desk.append("t.csv", b"1,1\n")
    desk.agrees(query, {"x": {"1": 2}})


@pytest.mark.parametrize(
    ("script", "use"),
    [
        ("SET default_order = 'desc'; SELECT DISTINCT k FROM 't.csv'", "FROM x ORDER BY k"),
        ("SELECT unnest(['a', 'B']) COLLATE nocase AS k", "FROM x ORDER BY k"),
        ("FROM read_csv('w.csv', types={'k': 'VARCHAR COLLATE NOCASE'})", "FROM x WHERE k = 'a'"),
        ("CREATE MACRO round(n) AS 42; SELECT max(n) AS n FROM 't.csv'", "SELECT round(n) FROM x"),
        ('CREATE TABLE "t.csv" AS SELECT 7; SELECT 1', 'SELECT count(*) FROM "t.csv"'),
        ("SELECT " + "{'a': " * 70 + "1" + "}" * 70, "FROM x"),
    ],
)
def test_further_queries_on_the_relation_give_the_same_each_time(desk, started, script, use):
    desk.write("w.csv", "k,n\nA,1\nb,2\n")
    settled(desk, started, "FROM 'w.csv'")
    expected = connect().sql(script).query("x", use).fetchall()

    for _ in range(2):
        assert refold.sql(script, cache_dir=desk.cache).value.query("x", use).fetchall() == expected


def test_each_call_prints_what_it_copies_to_standard_output(desk, capfd):
    for _ in range(2):
        desk.sql("COPY (SELECT 6 * 7 AS n) TO '/dev/stdout'; SELECT 1")

        assert capfd.readouterr().out == "n\n42\n"


def test_a_large_value_is_not_copied_into_the_cache(desk, started):
    for _ in range(2):
        desk.sql("SELECT repeat('x', 10_000) FROM range(2000)")

    assert len(started) == 2


def test_a_script_sees_the_file_that_it_has_just_written(desk):
    desk.write("a.csv", "n\n1\n")
    desk.write("in/a.csv", "n\n1\n")
    script = "COPY (FROM 'a.csv') TO 'in/b.csv'; SELECT sum(n) AS s FROM 'in/*.csv'"
    for _ in range(2):
        desk.command(script)
    os.unlink("in/b.csv")

    assert desk.command(script).stdout == "s\n2\n"
