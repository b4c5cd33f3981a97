"""A query stops if its answer would rest on a doubtful value, and only then."""

from decimal import Decimal

import pytest

# The columns have one padded numeral, dates in either order, and commas of either kind.
TABLE = "id,qty,day,cost\n" + "".join(
    f'{i},{i % 150},0{i % 9 + 1}/01/2025,"1,200"\n' for i in range(300)
)
TABLE += '300,007,01/01/2025,"1,200"\n'
ODD, DAY, COST = "line 302: '007'", "dateformat='%m/%d/%Y'", "thousands=','"

STOPS = [
    ("SELECT max(qty) FROM t", ODD),
    ("SELECT id FROM t ORDER BY qty DESC LIMIT 1", ODD),
    ("SELECT count(*) FROM t WHERE qty BETWEEN '2' AND '30'", ODD),
    ("WITH c(i, q) AS (FROM t) SELECT arg_max(i, coalesce(q, '0')) FROM (SELECT c.* FROM c)", ODD),
    ("SELECT rank() OVER (ORDER BY qty) FROM t", ODD),
    ("SELECT qty AS q FROM t UNION ALL SELECT 'x' ORDER BY 1", ODD),
    ("SELECT min(COLUMNS('q.*')) FROM t", ODD),
    ("SELECT (SELECT count(*) FROM t u WHERE u.qty > t.qty) FROM t", ODD),
    ("SELECT max(qty) FROM (SELECT qty FROM t GROUP BY ALL)", ODD),
    ("SELECT list(id ORDER BY qty) FROM t", ODD),
    ("CREATE MACRO top(x) AS max(x); SELECT top(qty) FROM t", ODD),
    ("CREATE TABLE k AS SELECT qty AS q, random() FROM t; SELECT max(q) FROM k", ODD),
    ("CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv'; SELECT max(qty) FROM s.v", ODD),
    ("PIVOT t ON id > 5 USING max(qty) GROUP BY cost", ODD),
    ("SELECT sum(qty) FROM t", "'007' in t.csv, line 302"),
    ("SELECT day, count(*) FROM t GROUP BY ALL ORDER BY ALL", DAY),
    ("SELECT count(*) FROM t WHERE day = '2025-01-02'", DAY),
    ("SELECT month(day) FROM t", DAY),
    ("SELECT sum(cost) FROM t", COST),
    ("SELECT sum(TRY_CAST(cost AS INT)) FROM t", COST),
    ("SELECT day FROM read_csv('t.csv', types={'day': 'DATE'})", DAY),
]
GOES_ON = [
    ("SELECT count(qty), count(DISTINCT day), max(id) FROM t", (301, 9, 300)),
    ("FROM t ORDER BY id DESC", (300, "007", "01/01/2025", "1,200")),
    ("SELECT qty, count(*) FROM t GROUP BY qty ORDER BY qty", ("0", 2)),
    ("SELECT max(qty::INT), max(id) AS qty FROM t ORDER BY qty", (149, 300)),
    ("SELECT max(qty) FROM (SELECT id AS qty FROM t)", (300,)),
    ("SELECT arg_max(qty, id) FROM t", ("007",)),
    ("SELECT count(*) FROM t a JOIN t b USING (id, day) WHERE a.qty = '007'", (1,)),
    ("SELECT max(month(strptime(day, '%m/%d/%Y'))) FROM t", (9,)),
    ("SELECT max(qty) FROM read_csv('t.csv', types={'qty': 'BIGINT'})", (149,)),
    ("SELECT max(qty) FROM read_csv('t.csv', types={'qty': 'VARCHAR'})", ("99",)),
    ("SELECT max(month(day)) FROM read_csv('t.csv', dateformat='%m/%d/%Y')", (9,)),
    ("SELECT max(month(day)) FROM read_csv('t.csv', dateformat={'day': '%d/%m/%Y'})", (1,)),
    ("SELECT max(cost) FROM read_csv('t.csv', thousands=',')", (1200,)),
    ("SELECT max(cost) FROM read_csv('t.csv', decimal_separator=',')", (1.2,)),
]
VIEW = "CREATE VIEW t AS FROM 't.csv'; "


@pytest.mark.parametrize(("query", "cause"), STOPS)
def test_a_query_that_rests_on_a_doubt_stops(desk, query, cause):
    desk.write("t.csv", TABLE)

    assert cause in desk.error(VIEW + query)


@pytest.mark.parametrize(("query", "first"), GOES_ON)
def test_any_other_goes_on(desk, query, first):
    desk.write("t.csv", TABLE)

    run = desk.sql(VIEW + query)

    assert (run.rows[0], run.report.warnings) == (first, [])


@pytest.mark.parametrize(
    ("values", "greatest", "is_warned"),
    [
        (["90210"] * 200 + ["02134"], "90210", False),
        (["18", "27", "09", "09L"] * 50, "27", False),
        (["310"] * 200 + ["09L"], "310", False),
        (["9", "10", "many"], "many", True),
    ],
    ids=["postcodes", "runways", "codes", "much text"],
)
def test_codes_and_mixtures_are_plain_text(desk, values, greatest, is_warned):
    desk.write("t.csv", "\n".join(["v", *values]))

    run = desk.sql("SELECT max(v) FROM 't.csv'")

    assert (run.rows, bool(run.report.warnings)) == ([(greatest,)], is_warned)


def test_a_missing_value_that_nullstr_leaves_out_is_odd(desk):
    desk.write("t.csv", "k,v\na,9\na,10\na,-\na,NA\n")

    message = desk.error("SELECT max(v) FROM read_csv('t.csv', nullstr='-')")

    assert "nullstr={'v': ['-', 'NA']}" in message
    assert desk.sql("SELECT max(v) FROM read_csv('t.csv', nullstr={'v': ['-', 'NA']})").rows == [
        (10,)
    ]


def test_a_doubt_on_one_field_leaves_the_others(desk):
    lines = [f'{{"s": {{"a": {i}, "b": [{i}]}}}}\n' for i in range(200)]
    desk.write("t.jsonl", "".join(lines) + '{"s": {"b": ["x"]}}\n')

    assert desk.sql("SELECT max(s.a) FROM 't.jsonl'").rows == [(199,)]
    assert "line 201: 'x' in the column s.b" in desk.error("SELECT max(s.b[1]) FROM 't.jsonl'")


@pytest.mark.parametrize("item", ["x->>'a'", "x.a"])
def test_an_object_among_texts_is_named_where_a_query_looks_into_it(desk, item):
    desk.write("t.jsonl", '{"x": "open"}\n' * 300 + '{"x": {"a": 1}}\n')

    assert "types={'x': 'JSON'}" in desk.error(f"SELECT max({item}) FROM 't.jsonl'")
    desk.sql(f"SELECT max({item}) FROM read_json('t.jsonl', types={{'x': 'JSON'}})")


def test_bytes_that_are_not_utf8_stop_only_a_query_that_shows_them(desk):
    desk.write("t.csv", "item,n\ncafé,1\ntea,2\n".encode("cp1252"))

    assert desk.sql("SELECT count(item), sum(n) FROM 't.csv'", check=True).rows == [(2, 3)]
    assert "encoding=" in desk.error("SELECT n FROM 't.csv' WHERE item = 'café'")


AMOUNTS = "k;amount;version;day\n1;1.005;1.10;13 Jan 2020\n2.5;2.675;1.2;14 Jan 2020\nNA;NA;NA;\n"
TOTAL = Decimal("3.69")


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        (
            "SELECT sum(amount::DECIMAL(12, 2)), min(version::TEXT), max(version) FROM t",
            [(TOTAL, "1.10", 1.2)],
        ),
        (
            "SELECT sum(CAST(x AS NUMERIC(9, 2))) FROM (SELECT amount AS x FROM (FROM t LIMIT 9))",
            [(TOTAL,)],
        ),
        (
            "WITH c AS (FROM t WHERE k = 1) SELECT a.version::TEXT, b.* FROM c a, c b",
            None,
        ),
        (
            "SELECT v::TEXT FROM (SELECT version AS v FROM t WHERE k = 1 UNION ALL SELECT 7)",
            [("1.10",), ("7",)],
        ),
        ("SELECT version::TEXT, count(*) FROM t WHERE k = 1 GROUP BY version", [("1.10", 1)]),
        ("SELECT version::TEXT AS v, count(*) FROM t WHERE k = 1 GROUP BY v", [("1.10", 1)]),
        (
            "SELECT v::TEXT FROM (SELECT version AS v FROM t WHERE k = 1 GROUP BY ALL)",
            [("1.10",)],
        ),
        ("SELECT len(json_keys(to_json(t))), version::TEXT FROM t WHERE k = 1", [(4, "1.10")]),
        ("PIVOT (SELECT k FROM t) ON k IN (1, 2.5) USING count(*)", [(1, 1)]),
        ("SELECT max(day(strptime(day, '%d %b %Y'))), max(day(day)) FROM t", [(14, 14)]),
        ("SELECT sum(replace(version, '.', '')::INT) FROM t", [(122,)]),
    ],
)
def test_a_cast_reads_the_text_in_the_file(desk, query, rows):
    desk.write("t.csv", AMOUNTS)

    run = desk.sql(VIEW + query, check=True)

    assert run.report.incremental, run.reasons
    assert "refold" not in str(run.columns)
    assert run.rows == (rows or [("1.10", *desk.sql("FROM 't.csv' WHERE k = 1").rows[0])])


def test_a_decimal_comma_is_cast_as_a_point(desk):
    desk.write("t.csv", "k;amount\n1;1,005\n2;1.002,675\n")

    assert desk.sql("SELECT sum(amount::DECIMAL(9, 2)) FROM 't.csv'").rows == [
        (Decimal("1003.69"),)
    ]


@pytest.mark.parametrize(
    ("content", "advice", "greatest"),
    [
        ("k;v\na;1 200,50\n" + "b;95,00\n" * 200, "thousands=' ', decimal_separator=','", 1200.5),
        ("k;v\na;+12,50\n" + "b;-3,00\n" * 200, "types={'v': 'DOUBLE'}", 12.5),
        ('{"v": false}\n' + '{"v": 3}\n' * 200, "nullstr={'v': ['', 'false']}", 3),
    ],
    ids=["spaces and commas", "signs", "a boolean"],
)
def test_the_advice_settles_it(desk, content, advice, greatest):
    desk.write("t", content)
    reader = "read_json" if content.startswith("{") else "read_csv"

    assert advice in desk.error(f"SELECT max(v) FROM {reader}('t')")
    assert desk.sql(f"SELECT max(v) FROM {reader}('t', {advice})").rows == [(greatest,)]


def test_a_stray_cell_or_another_file_does_not_make_thousands_of_decimals(desk):
    desk.write("t.csv", "v;remark\n1.250;1,2\n" + "2.500;\n" * 200)
    desk.write("g/a.csv", "k,v\na,1.250\nb,2.500\n")
    desk.write("g/b.csv", "k;v\nc;2,5\nd;3,75\n")

    assert "t.csv, line 2: '1.250'" in desk.error("SELECT sum(v) FROM 't.csv'")
    assert "a.csv, line 2: '1.250'" in desk.error("SELECT sum(v) FROM 'g/*.csv'")


def test_a_line_is_named_rightly_after_a_blank_one_and_before_two_records_in_one(desk):
    days = '{"d": 1}\n' * 200 + '\n{"d": "x"}\n{"d": 2} {"d": 3}\n'
    desk.write("t.jsonl", days)

    assert "line 202" in desk.error("SELECT max(d) FROM 't.jsonl'")


def test_a_year_that_no_timestamp_holds_is_text(desk):
    desk.write("t.csv", "k,at\n1,302020-01-13 23:59:59\n")

    assert desk.command("FROM 't.csv'").stdout == "k,at\n1,302020-01-13 23:59:59\n"
