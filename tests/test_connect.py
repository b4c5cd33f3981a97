"""`refold.connect` behaves as `duckdb.connect` does."""

import inspect
import os
import shutil
import warnings
from pathlib import Path

import duckdb
import pytest

import refold
import usages
from desk import connect
from effort import every, some

ROWS = "".join(f"{n % 3},{n},2026-01-{n % 28 + 1:02},{n / 4:.2f},w{n % 5}\n" for n in range(1000))
CONFIG = {"autoinstall_known_extensions": False}


@pytest.fixture
def both(desk):
    """Gives what a usage comes to with DuckDB and with refold, whose `t.csv` spells a NULL so.

    DuckDB takes a column with `NA` for text, so then refold cannot pass by falling back on it.
    """
    desk.write("given/t.csv", f"k,n,day,price,word\n{ROWS}1,,2026-02-01,0.10,w1\n")
    desk.write("given/k.csv", "k,label\n0,a\n1,b\n2,a\n")
    for name in ("t.parquet", "t.jsonl"):
        connect().execute(f"COPY (FROM 'given/t.csv') TO 'given/{name}'")

    def both(usage, database=":memory:", null=""):
        outcomes = []
        for opened in (duckdb.connect, lambda *given: refold.connect(*given, cache_dir=desk.cache)):
            os.chdir(shutil.copytree(desk / "given", desk / str(len(outcomes))))
            if outcomes:
                Path("t.csv").write_text(Path("t.csv").read_text().replace(",,", f",{null},"))
            with opened(database, False, CONFIG) as con, warnings.catch_warnings(action="ignore"):
                outcomes.append((outcome(usage, con), contents(con)))
        return outcomes

    return both


def outcome(usage, con):
    values = []
    try:
        given = usage(con)
        values += given if inspect.isgenerator(given) else [given]
    except duckdb.Error as error:
        values.append((type(error), str(error).partition("\n")[0]))
    return [shown(value) for value in values]


def shown(value):
    """With its type, and all of a frame."""
    if isinstance(value, list | tuple):
        return [*map(shown, value)]
    if hasattr(value, "dtypes") or hasattr(value, "schema"):
        kinds = getattr(value, "schema", None) or value.dtypes
        return str(kinds), str(
            value.to_pydict() if hasattr(value, "to_pydict") else value.to_dict()
        )
    return repr(value)


def contents(con):
    """DuckDB's own methods read them."""
    ask = duckdb.DuckDBPyConnection.cursor(con).execute
    tables = ask("SELECT schema_name, table_name, sql FROM duckdb_tables() ORDER BY ALL").fetchall()
    views = ask("SELECT view_name FROM duckdb_views() WHERE NOT internal ORDER BY ALL").fetchall()
    rows = [ask(f'FROM {schema}."{name}" LIMIT 2000').fetchall() for schema, name, _ in tables]
    return tables, views, rows


def by_execute(script):
    return lambda con: (con.execute(script).description, con.rowcount, con.fetchall())


def by_sql(script):
    def usage(con):
        relation = con.sql(script)
        return relation is not None and (relation.description, relation.fetchall())

    return usage


@pytest.mark.parametrize(("way", "null"), some([(by_execute, "NA"), (by_sql, "")], 1))
@pytest.mark.parametrize("script", every(4, usages.SCRIPTS))
def test_a_script_comes_to_the_same(both, script, way, null):
    theirs, ours = both(way(script), null=null)

    assert ours == theirs
    assert "Exception" not in str(theirs)


@pytest.mark.parametrize("way", some([by_execute, by_sql], 1))
@pytest.mark.parametrize("script", every(2, usages.ERRORS))
def test_an_error_is_duckdbs_own(both, script, way):
    theirs, ours = both(way(script))

    assert ours == theirs
    assert "Exception" in str(theirs)


@pytest.mark.parametrize(("database", "null"), some([("a.duckdb", "NA"), (":memory:", "")], 1))
@pytest.mark.parametrize("usage", every(2, usages.FUNCTIONS))
def test_a_usage_comes_to_the_same(both, usage, database, null):
    theirs, ours = both(usage, database, null)

    assert ours == theirs
    assert "Error: " not in str(theirs)
