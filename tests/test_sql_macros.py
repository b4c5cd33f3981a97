"""A macro sees the CTEs of the query that calls it, and a view does not."""

import pytest

import refold
from desk import connect
from effort import every

TABLE = "CREATE TABLE w AS SELECT 1 AS price"
SCALAR = "CREATE MACRO m() AS (SELECT max(price) FROM w)"
ANY_TABLE = "CREATE MACRO m(x) AS TABLE FROM query_table(x)"
OF_A_FILE = "CREATE VIEW w AS FROM 'w.csv'"
STORED = "ATTACH 'm.db' (READ_ONLY)", "USE m"
WITH = "WITH w AS (FROM 't.csv')"
SCRIPTS = [
    (TABLE, SCALAR, f"{WITH} SELECT max(id), m() FROM w"),
    (TABLE, SCALAR, f"{WITH} SELECT max(id), m() FROM 't.csv'"),
    (TABLE, SCALAR, "CREATE MACRO n() AS m()", f"{WITH} SELECT max(id), n() FROM w"),
    (TABLE, "CREATE MACRO m() AS TABLE FROM w", f"{WITH} SELECT max(m.price) FROM w, m() m"),
    (OF_A_FILE, "CREATE MACRO m() AS TABLE FROM w", f"{WITH} SELECT max(m.price) FROM w, m() m"),
    (OF_A_FILE, SCALAR, f"{WITH} SELECT max(id), m() FROM w"),
    (TABLE, ANY_TABLE, f"{WITH} SELECT max(m.price) FROM w, m('w') m"),
    (ANY_TABLE, f"{WITH} SELECT max(m.price) FROM 't.csv', m('w') m"),
    (
        TABLE,
        SCALAR,
        "CREATE VIEW v AS SELECT m() x FROM 't.csv'",
        f"{WITH} SELECT max(x) FROM w, v",
    ),
    (TABLE, SCALAR, f"CREATE VIEW v AS {WITH} SELECT m() FROM w", "FROM v"),
    (TABLE, SCALAR, f"CREATE TABLE r AS {WITH} SELECT m() x FROM w", "SELECT max(x) FROM r"),
    (f"{WITH} SELECT max(bin::VARCHAR) FROM 't.csv', histogram(w, price)",),
    (*STORED, f"{WITH} SELECT max(id), m() FROM 't.csv'"),
    (*STORED, f"{WITH} SELECT max(n.price) FROM 't.csv', n() n"),
    (
        TABLE,
        SCALAR,
        f"CREATE TABLE r AS {WITH} SELECT price FROM w",
        "INSERT INTO r SELECT m() FROM 't.csv'",
        "UPDATE r SET price = price + 1",
        "SELECT sum(price) FROM r",
    ),
]


@pytest.fixture(autouse=True)
def _tables(desk):
    desk.write("t.csv", "id,price\n1,2.5\n2,10\n3,3\n")
    desk.write("w.csv", "price\n77\n")
    with connect() as other:
        other.execute(f"ATTACH 'm.db'; USE m; {TABLE}; {SCALAR}; CREATE MACRO n() AS TABLE FROM w")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", every(4, [[*one] for one in SCRIPTS]))
def test_a_macro_reads_the_table_that_it_does_in_duckdb(desk, script):
    desk.agrees("; ".join(script), incremental=None)

    with connect() as theirs, refold.connect(cache_dir=desk.cache) as ours:
        for statement in script:
            assert ours.execute(statement).fetchall() == theirs.execute(statement).fetchall()


def test_a_cte_that_no_macro_names_leaves_the_query_to_refold(desk):
    query = "WITH other AS (FROM 't.csv') SELECT sum(price) + m() FROM other"

    desk.agrees(f"{TABLE}; {SCALAR}; {query}")
