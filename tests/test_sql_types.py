"""A column has the type that holds all of its values, wherever the odd one stands."""

import pytest

from desk import TINY, connect
from effort import every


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
            ("3", "NA", "BIGINT", "BIGINT", None),
            ("3", "0x1F", "BIGINT", "BIGINT", "31"),
            ("3", "1" + "0" * 20, "BIGINT", "HUGEINT", "1" + "0" * 20),
            ("1.5", "1e3", "DOUBLE", "DOUBLE", "1000.0"),
            ("true", "maybe", "BOOLEAN", "VARCHAR", "maybe"),
            ("", "4", "VARCHAR", "BIGINT", "4"),
            ("2020-01-02", "2020-01-02 03:04:05", "DATE", "TIMESTAMP", "2020-01-02 03:04:05"),
            ("2020-01-02", "2020-02-30", "DATE", "VARCHAR", "2020-02-30"),
            ("01/02/2020", "03/24/2020", "VARCHAR", "DATE", "2020-03-24"),
        ],
    ),
)
def test_a_late_value_widens_its_column_until_it_goes(desk, usual, late, narrow, wide, value):
    query = "SELECT typeof(v), v || '' FROM 't.csv' ORDER BY id DESC LIMIT 1"
    desk.write("t.csv", column(usual))
    assert desk.sql(query).rows[0][0] == narrow

    desk.write("t.csv", column(usual, late))
    run = desk.sql(query)
    assert run.rows == [(wide, value)]
    warning = f"the column v of t.csv is {wide}, and was {narrow} in the last run"
    assert [
        one.partition(", because")[0].partition(", when")[0] for one in run.report.warnings
    ] == [warning] * (wide != narrow)
    assert narrow in ("VARCHAR", wide) or f"{late!r} in t.csv, line 25002" in run.report.warnings[0]

    desk.write("t.csv", column(usual))
    run = desk.sql(query)
    assert (run.rows[0][0], run.report.computed_bytes) == (narrow, 0)


# The texts in a column of a file with semicolons, its type, and its values.
COLUMNS = [
    (r"1|NA|N/A|#N/A|\N|NULL|null|None|| 2 ", "BIGINT", ["1", *[None] * 8, "2"]),
    ("2020-01-02|NA", "DATE", ["2020-01-02", None]),
    ("TRUE|NULL|no", "BOOLEAN", ["true", None, "false"]),
    ("DE|NA|None", "VARCHAR", ["DE", "NA", "None"]),
    ("NA|NA", "VARCHAR", ["NA", "NA"]),
    ("1|0x1F|2.5", "VARCHAR", ["1", "0x1F", "2.5"]),
    ("9007199254740993|0.25", "DECIMAL(38,2)", ["9007199254740993.00", "0.25"]),
    (f"-{10**45}|1", "BIGNUM", [f"-{10**45}", "1"]),
    ("-4,20|2100|1.200|1.200.300,5", "DOUBLE", ["-4.2", "2100.0", "1200.0", "1200300.5"]),
    ("1,200.5|1,200|\u22123", "DOUBLE", ["1200.5", "1200.0", "-3.0"]),
    ("1,200,300|1,200", "BIGINT", ["1200300", "1200"]),
    ("1.200|3.125", "DOUBLE", ["1.2", "3.125"]),
    ("192.168.100.200|172.100.200.100", "VARCHAR", ["192.168.100.200", "172.100.200.100"]),
    ("03.04.25|1.2.68|1.2.69", "DATE", ["2025-04-03", "2068-02-01", "1969-02-01"]),
    ("1/2/25|13/2/25|2025-03-04", "DATE", ["2025-02-01", "2025-02-13", "2025-03-04"]),
    ("01/01/2025|02/02/2025", "DATE", ["2025-01-01", "2025-02-02"]),
    ("1/13/2020 12:04 AM|1/2/2020", "TIMESTAMP", ["2020-01-13 00:04:00", "2020-01-02 00:00:00"]),
    ("2-Jan-20|Sept 3, 2021|4 May 2022", "DATE", ["2020-01-02", "2021-09-03", "2022-05-04"]),
    ("0044-03-15 (BC)|infinity|2020/1/2", "DATE", ["0044-03-15 (BC)", "infinity", "2020-01-02"]),
    ("1:02 pm|03:04:05.1234567", "TIME", ["13:02:00", "03:04:05.123456"]),
    (
        "2020-01-02|2020-01-02T03:04-0130|2020-01-02 03:04 Europe/Paris",
        "TIMESTAMP WITH TIME ZONE",
        ["2020-01-02 00:00:00+00", "2020-01-02 04:34:00+00", "2020-01-02 02:04:00+00"],
    ),
]


@pytest.mark.parametrize(("texts", "kind", "values"), COLUMNS, ids=[one[0] for one in COLUMNS])
def test_a_column_of_csv(desk, texts, kind, values):
    desk.write("t.csv", "k;v\n" + "".join(f"a;{text}\n" for text in texts.split("|")))

    run = desk.sql("SET TimeZone = 'UTC'; SELECT typeof(v), v || '' FROM 't.csv'", check=True)

    assert run.rows == [(kind, value) for value in values]


PLACES = [
    ('1|2|"12"|"NA"|""|null', "BIGINT", ["1", "2", "12", None, None, None]),
    ('"ok"|"a"|500|true|{"a": [1]}', "VARCHAR", ["ok", "a", "500", "true", '{"a":[1]}']),
    ('"1"|"2"|3', "VARCHAR", ["1", "2", "3"]),
    (f"{2**64 + 1}|1", "HUGEINT", [str(2**64 + 1), "1"]),
    ("9007199254740993|0.5", "DECIMAL(38,1)", ["9007199254740993.0", "0.5"]),
    ('"01/02/2020"|"01/13/2020"', "DATE", ["2020-01-02", "2020-01-13"]),
    (
        '{"a": 1}|{"A": "x"}',
        "STRUCT(a BIGINT, A_1 VARCHAR)",
        ["{'a': 1, 'A_1': NULL}", "{'a': NULL, 'A_1': x}"],
    ),
    ('[1, "2", 3]|[]|""', "BIGINT[]", ["[1, 2, 3]", "[]", None]),
    ('{"a": 1}|{"a": 2}|"x"', "JSON", ['{"a":1}', '{"a":2}', '"x"']),
    (
        '"2020-01-02T03:04:05"|"2020-01-02T03:04:05.5"',
        "TIMESTAMP",
        ["2020-01-02 03:04:05", "2020-01-02 03:04:05.5"],
    ),
    ("NaN|1", "DOUBLE", ["nan", "1.0"]),
]


@pytest.mark.parametrize(("texts", "kind", "values"), PLACES, ids=[one[0] for one in PLACES])
def test_a_column_of_json(desk, texts, kind, values):
    desk.write("t.jsonl", "".join(f'{{"v": {text}}}\n' for text in texts.split("|")))

    run = desk.sql("SELECT typeof(v), v::VARCHAR FROM 't.jsonl'", check=True)

    assert run.rows == [(kind, value) for value in values]


def test_the_other_columns_say_what_a_point_between_digits_is(desk):
    desk.write("de.csv", "rate;cases\n9,50;950\n3,10;1.200\n")
    desk.write("us.csv", 'rate,cases\n9.50,950\n3.10,"1,200"\n')

    for name in ("de", "us"):
        assert desk.sql(f"SELECT sum(rate), sum(cases) FROM '{name}.csv'").rows == [(12.6, 2150)]


def test_a_late_offset_is_kept_where_duckdb_would_drop_it(desk):
    desk.write("t.csv", column("2020-01-02 03:04:05", "2020-01-02 03:04:05+02"))

    run = desk.sql("SET TimeZone = 'UTC'; SELECT min(v)::VARCHAR FROM 't.csv'", check=True)

    assert run.rows == [("2020-01-02 01:04:05+00",)]


def test_a_wider_type_in_a_column_that_is_not_used_costs_only_its_split(desk):
    desk.write("t.csv", column("3"))
    desk.sql("SELECT sum(id) FROM 't.csv'", **TINY)
    desk.write("t.csv", column("3", "many"))

    report = desk.agrees("SELECT sum(id) FROM 't.csv'", **TINY).report
    assert (report.tasks_run <= 2, report.warnings) == (True, [])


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


def test_an_object_with_countless_keys_is_a_map_at_any_split_size(desk):
    desk.write("t.jsonl", "".join(f'{{"m": {{"k{i}": {{"n": {i}}}}}}}\n' for i in range(9000)))
    query = "SELECT any_value(typeof(m)), sum(map_values(m)[1].n) FROM 't.jsonl'"

    for options in ({}, TINY):
        assert desk.sql(query, **options).rows == [
            ("MAP(VARCHAR, STRUCT(n BIGINT))", sum(range(9000)))
        ]


def test_json_may_be_nested_100_levels_deep(desk):
    for name, depth in (("ok", 99), ("deep", 101)):
        desk.write(f"{name}.jsonl", '{"n": 1, "a": ' + '{"a":' * depth + "1" + "}" * depth + "}\n")

    assert desk.sql("SELECT count(a) FROM 'ok.jsonl'").rows == [(1,)]
    assert "deep.jsonl, line 1" in desk.error("SELECT count(a) FROM 'deep.jsonl'")
    assert desk.sql("SELECT sum(n) FROM 'deep.jsonl'").rows == [(1,)]
    assert desk.sql("SELECT count(a) FROM read_json('deep.jsonl', maximum_depth=2)").rows == [(1,)]


def write_parquet(**values):
    for name, value in values.items():
        connect().execute(f"COPY (SELECT {value} AS v) TO '{name}.parquet'")


@pytest.mark.parametrize(
    ("first", "second", "total"),
    [("1::BIGINT", "0.25::DOUBLE", 1.25), ("16777217::INT", "0.5::FLOAT", 16777217.5)],
)
def test_parquet_files_whose_types_differ_lose_nothing(desk, first, second, total):
    write_parquet(a=first, b=second)

    assert desk.sql("SELECT sum(v) FROM '*.parquet'", check=True).rows == [(total,)]
    assert sum(v for (v,) in desk.sql("FROM '*.parquet'").rows) == total


@pytest.mark.parametrize("second", ["'10'", "0.5::DOUBLE"])
def test_parquet_files_that_no_type_serves_stop_a_maximum(desk, second):
    write_parquet(a=2**53 + 1, b=second)

    assert "BIGINT in a.parquet" in desk.error("SELECT max(v) FROM '*.parquet'")
    assert desk.sql("SELECT count(v) FROM '*.parquet'").rows == [(2,)]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_folder_that_is_named_as_a_column_must_agree_with_it(desk, ending):
    def write(folder, value):
        (desk / f"t/v={folder}").mkdir(parents=True)
        connect().execute(
            f"COPY (SELECT {value}::DOUBLE AS v, 1 AS n) TO 't/v={folder}/a.{ending}'"
        )

    write(1, 1)
    assert desk.sql(f"FROM 't/*/*.{ending}'", check=True).rows == [(1.0, 1)]
    write(2, 2.5)

    assert "folder v=2 has another value" in desk.error(f"SELECT sum(v) FROM 't/*/*.{ending}'")
    assert desk.sql(f"SELECT sum(n) FROM 't/*/*.{ending}'").rows == [(2,)]
