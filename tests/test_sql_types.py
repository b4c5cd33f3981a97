"""A column has the type that DuckDB detects from all of its rows, wherever the odd one stands."""

import json
import os
import random

import duckdb
import pytest

from desk import TINY, assert_same, from_scratch
from effort import every, some
from refold import RefoldError

SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 6)))


def column(usual, *late):
    """Longer than what DuckDB samples."""
    return "id,v\n" + "".join(f"{i},{v}\n" for i, v in enumerate([usual] * 25_000 + [*late]))


@pytest.mark.parametrize(
    ("usual", "late", "narrow", "wide", "value"),
    every(
        4,
        [
            ("3", "2.5", "BIGINT", "DOUBLE", "2.5"),
            ("3", "007", "BIGINT", "VARCHAR", "007"),
            ("3", "NA", "BIGINT", "VARCHAR", "NA"),
            ("3", "0x1F", "BIGINT", "BIGINT", "31"),
            ("3", "1" + "0" * 20, "BIGINT", "HUGEINT", "1" + "0" * 20),
            ("1.5", "1e3", "DOUBLE", "DOUBLE", "1000.0"),
            ("true", "maybe", "BOOLEAN", "VARCHAR", "maybe"),
            ("", "4", "VARCHAR", "BIGINT", "4"),
            ("2020-01-02", "2020-01-02 03:04:05", "DATE", "TIMESTAMP", "2020-01-02 03:04:05"),
            ("2020-01-02", "2020-02-30", "DATE", "VARCHAR", "2020-02-30"),
            ("01/02/2020", "03/24/2020", "DATE", "VARCHAR", "03/24/2020"),
        ],
    ),
)
def test_a_late_value_widens_its_column_until_it_goes(desk, usual, late, narrow, wide, value):
    query = "SELECT typeof(v), v::VARCHAR FROM 't.csv' ORDER BY id DESC LIMIT 1"
    desk.write("t.csv", column(usual))
    assert desk.sql(query).rows[0][0] == narrow

    desk.write("t.csv", column(usual, late))
    assert desk.agrees(query).rows == [(wide, value)]

    desk.write("t.csv", column(usual))
    run = desk.sql(query)
    assert (run.rows[0][0], run.report.computed_bytes) == (narrow, 0)


@pytest.mark.parametrize("rows", ["0x1F\n2.5", "2.5\n0x1F"])
def test_a_mix_that_no_number_type_reads_is_text_in_either_order(desk, rows):
    desk.write("t.csv", f"v\n1\n{rows}\n")

    assert desk.sql("SELECT min(v) FROM 't.csv'").rows == [("0x1F",)]


def test_a_late_offset_is_kept_where_duckdb_would_drop_it(desk):
    desk.write("t.csv", column("2020-01-02 03:04:05", "2020-01-02 03:04:05+02"))

    run = desk.sql("SET TimeZone = 'UTC'; SELECT min(v)::VARCHAR FROM 't.csv'", check=True)

    assert run.rows == [("2020-01-02 01:04:05+00",)]


def test_dates_that_could_be_read_either_way_get_a_warning(desk):
    desk.write("t.csv", "d,n\n01/02/2020,1\n03/04/2020,2\n")
    [warning] = desk.agrees("FROM 't.csv'", incremental=None).report.warnings
    assert "dateformat" in warning

    desk.append("t.csv", b"03/24/2020,3\n")
    run = desk.agrees("SELECT d::VARCHAR FROM 't.csv'")
    assert (run.rows[0], run.report.warnings) == (("2020-01-02",), [])


def test_a_wider_type_in_a_column_that_is_not_used_costs_only_its_split(desk):
    desk.write("t.csv", column("3"))
    desk.sql("SELECT sum(id) FROM 't.csv'", **TINY)
    desk.write("t.csv", column("3", "many"))

    assert desk.agrees("SELECT sum(id) FROM 't.csv'", **TINY).report.tasks_run <= 2


def test_integer_sums_are_exact_past_64_bits(desk):
    desk.write("t.csv", column(2**63 - 1, 1))

    assert desk.agrees("SELECT sum(v) FROM 't.csv'", **TINY).rows == [(25_000 * (2**63 - 1) + 1,)]


def test_a_late_json_key_becomes_a_column(desk):
    desk.write("t.jsonl", '{"a": 1, "b": {"c": 2}}\n' * 25_000)
    desk.sql("SELECT max(COLUMNS(*)) FROM 't.jsonl'")
    desk.append("t.jsonl", b'{"a": 2.5, "b": {"d": [1]}, "e": "late"}\n')

    run = desk.agrees("SELECT max(COLUMNS(*)) FROM 't.jsonl'")

    assert run.rows == [(2.5, {"c": None, "d": [1]}, "late")]


@pytest.mark.parametrize("keys", [9, 10, 11, 300])
def test_sparse_json_keys_are_a_map_where_duckdb_says_so(desk, keys):
    desk.write("t.jsonl", "".join(f'{{"m": {{"k{i % keys}": {i}}}}}\n' for i in range(keys * 10)))

    desk.agrees("SELECT m FROM 't.jsonl'", ordered=True)


def test_geojson_has_the_type_that_duckdb_gives_it(desk):
    desk.write("t.geojsonl", '{"id": 1, "at": {"type": "Point", "coordinates": [1.5, 2.5]}}\n')

    desk.agrees("SELECT typeof(t.at) FROM read_json('t.geojsonl') t", incremental=False)


def test_a_file_in_which_day_and_month_could_swap_is_read_like_its_neighbour(desk):
    desk.write("1.csv", "d,v\n01/02/2020,1\n")
    desk.write("2.csv", "d,v\n01/13/2020,2\n")

    query = "SELECT month(d) FROM read_csv('*.csv', union_by_name=true)"
    assert desk.sql(query, check=True).rows == [(1,), (1,)]


# Within a family, and between any two but those of dates, the type does not depend on row order.
NUMBERS = [
    ["0", "-7", "12", "9223372036854775807", "-9223372036854775808", "-0"],
    ["1.5", "-0.25", "0.1", "123456789.123456789", "1e5", "1E-7", ".5", "5.", "-0.0"],
    ["9223372036854775808", "1" + "0" * 45, "1e999", "nan", "inf", "-Infinity"],
    ["007", "+1", "1_000", " 4", "00.5", "-", "1.2.3", "1e"],
    ["true", "False", "t", "F", "yes", "NO"],
    ["abc", "N/A", "é", "1 2", "null"],
]
MOMENTS = [
    ["2020-01-02", "1999-12-31", "2024-02-29", "0999-01-01"],
    ["2020-01-02 03:04:05", "1969-12-31 23:59:59.5", "2020-01-02T03:04:05.123456"],
    ["2020-01-02 03:04:05+02", "2020-01-02T03:04:05Z"],
    ["24/12/2020", "13/01/1999"],
    ["12-24-2020", "01-13-1999"],
    ["03:04:05", "23:59:59.25", "13:00"],
]


def values(rng, count):
    pool = [*rng.choice(NUMBERS + MOMENTS)]
    pool = rng.sample(pool, rng.randint(1, len(pool)))
    if rng.random() < 0.5 and pool[0] not in [*MOMENTS[3], *MOMENTS[4]]:
        is_moment = any(pool[0] in family for family in MOMENTS)
        pool.append(rng.choice(NUMBERS[-1] if is_moment else rng.choice(NUMBERS)))
    return [rng.choice([*pool, ""]) for _ in range(count)]


def agrees_or_both_fail(desk, query):
    try:
        expected = from_scratch(query)
    except duckdb.Error:
        with pytest.raises(RefoldError):
            desk.sql(query, **TINY)
        return True
    run = desk.sql(query, **TINY)
    assert_same(run, expected, ordered=True)
    return run.report.incremental


@pytest.mark.parametrize("seed", some(SEEDS, 1))
def test_random_csv_columns(desk, seed):
    rng, incremental = random.Random(seed), 0
    for _ in range(10):
        delimiter, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
        quote, count = rng.choice(["", "", '"']), rng.choice([1, 5, 300])
        rows = zip(map(str, range(count)), *(values(rng, count) for _ in range(3)), strict=True)
        lines = [delimiter.join(quote + v + quote for v in row) for row in ["iabc", *rows]]
        desk.write("t.csv", end.join(lines) + rng.choice([end, ""]))
        shown = ", ".join(f"typeof({name}), {name}::VARCHAR" for name in "abc")
        incremental += agrees_or_both_fail(desk, f"SELECT {shown} FROM 't.csv'")
    assert incremental >= 7


def json_value(rng, depth=0):
    """A function that gives values of one or two random shapes."""
    texts = rng.choice([*NUMBERS[-2:], *MOMENTS[:2], MOMENTS[-1][:2]])
    shapes = [
        lambda: rng.randrange(-3, 9),
        lambda: rng.randrange(9),
        lambda: rng.random(),
        lambda: rng.random() < 0.5,
        lambda: rng.choice(texts),
    ]
    if depth < 2:
        inner, other = json_value(rng, depth + 1), json_value(rng, depth + 1)
        shapes.append(lambda: [inner() for _ in range(rng.randrange(3))])
        shapes.append(
            lambda: {k: v() for k, v in [("p", inner), ("q", other)] if rng.random() < 0.7}
        )
    chosen = rng.sample(shapes, rng.choice([1, 1, 2]))
    return lambda: None if rng.random() < 0.1 else rng.choice(chosen)()


@pytest.mark.parametrize("seed", some(SEEDS, 1))
def test_random_json_columns(desk, seed):
    rng, incremental = random.Random(seed), 0
    for _ in range(10):
        makers = {name: json_value(rng) for name in "abc"}
        rows = [{n: make() for n, make in makers.items()} for _ in range(rng.choice([1, 5, 300]))]
        desk.write("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        incremental += agrees_or_both_fail(desk, "SELECT a, b, c FROM 't.jsonl'")
    assert incremental >= 7
