"""With nothing changed, `refold.sql` gives its last value from the run record."""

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
    "script",
    [
        "SET default_order = 'desc'; SELECT k FROM 't.csv' GROUP BY k",
        "SELECT unnest(['a', 'B']) COLLATE nocase AS k FROM 't.csv' LIMIT 2",
    ],
)
def test_a_relation_goes_on_following_its_settings_and_collations(desk, started, script):
    settled(desk, started, "FROM 't.csv'")
    expected = connect().sql(script).order("k").fetchall()

    for _ in range(2):
        assert refold.sql(script, cache_dir=desk.cache).value.order("k").fetchall() == expected
