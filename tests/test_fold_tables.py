"""`refold.fold(table=…)`: `map` gets rows with the types of the whole input."""

import datetime
import sqlite3
from collections import Counter
from operator import add

import deltalake
import pyarrow
import pytest

import refold
from desk import connect
from edits import Records
from effort import long, rounds, some
from front_ends import update

LIMIT = 150_000


@pytest.fixture
def fold(desk):
    def fold(*arguments, table="arrow", **options):
        options = {"cache_dir": desk.cache, "split_size": LIMIT} | options
        return refold.fold(*arguments, table=table, **options)

    return fold


def rows_of(table):
    return table.to_pylist()


def kinds_of(table):
    return {tuple(map(str, table.dtypes if hasattr(table, "dtypes") else table.schema.types))}


def totals(table):
    sums = Counter()
    for row in table.to_pylist():
        sums[row["zip"]] += row["n"]
    return sums


@pytest.mark.parametrize("ending", some(["csv", "jsonl"], 1))
def test_random_edits(desk, fold, ending):
    def row(rng):
        note = f'{rng.randbytes(40).hex()} "b",\n{rng.randbytes(140).hex()}'
        return {"zip": f"{rng.randrange(50):05}", "note": note, "n": rng.randrange(9)}

    table = Records(desk / "in", 2, [2_500_000, 1_000_000, 800], row, ending)
    first = fold("in/*", totals, update).report
    assert first.computed_bytes == first.input_bytes
    for _ in range(rounds(3, 12)):
        edit, moved = table.edit()
        run = fold("in/*", totals, update)

        rows = [one for rows in table.texts() for one in rows]
        assert run.value == totals(pyarrow.Table.from_pylist(rows)), edit
        assert run.report.computed_bytes <= moved * table.unit + 5 * LIMIT, edit


@pytest.mark.parametrize(
    ("library", "kinds"),
    some(
        [
            ("pandas", ("str", "Int64", "boolean", "datetime64[ms]")),
            ("polars", ("String", "Int64", "Boolean", "Date")),
            ("arrow", ("string", "int64", "bool", "date32[day]")),
        ],
        1,
    ),
)
def test_every_split_has_the_types_of_the_whole(desk, fold, library, kinds):
    rows = "".join(f"{10_000 + n % 7},{n},true,2026-01-02\n" for n in range(30_000))
    desk.write("t.csv", f"zip,n,paid,day\n{rows}02134,,,\nSW1A,NA,false,2026-01-03\n")

    run = fold("t.csv", kinds_of, set.union, table=library)

    assert (run.value, run.report.warnings) == ({kinds}, [])
    assert run.report.tasks_run > 3


@long
def test_large_integers_stay_exact(desk, fold):
    desk.write("t.jsonl", '{"u": {"id": 9007199254740993}}\n{"u": {"id": null}}\n')
    desk.write("t.csv", f"huge,large\n{10**45 + 1},{10**30 + 1}\n")

    nested = fold("t.jsonl", lambda frame: [*frame["u"]], add, table="pandas")

    assert nested.value == [{"id": 9007199254740993}, {"id": None}]
    assert fold("t.csv", rows_of, add).value == [{"huge": str(10**45 + 1), "large": 10**30 + 1}]


@long
def test_a_new_type_computes_all_splits_again(desk, fold):
    desk.write("t.csv", "zip,n\n" + "".join(f"{n % 7 + 1},{n}\n" for n in range(90_000)))
    fold("t.csv", totals, update)
    desk.append("t.csv", b"1,0.5\n")

    with pytest.warns(UserWarning, match="n of t.csv is DOUBLE, and was BIGINT"):
        run = fold("t.csv", totals, update)

    assert {*map(type, run.value.values())} == {float}
    assert "columns, types or options" in " ".join(run.report.reasons)


@long
def test_a_file_as_people_save_it_and_an_ambiguous_date(desk, fold):
    desk.write("t.csv", "Sales\n\nDay;Price\n01/02/2026;1,5\n\n03/04/2026;2,25\n")

    with pytest.warns(UserWarning, match="map gets Day as text.*dateformat.*read="):
        as_text = fold("t.csv", rows_of, add).value
    told = fold("t.csv", rows_of, add, columns=["day"], read={"dateformat": "%d/%m/%Y"}).value

    assert as_text == [{"Day": "01/02/2026", "Price": 1.5}, {"Day": "03/04/2026", "Price": 2.25}]
    assert told == [{"Day": datetime.date(2026, 2, 1)}, {"Day": datetime.date(2026, 4, 3)}]


def test_of_parquet_only_the_chosen_columns_count(desk, fold):
    def write(other):
        rows = f"SELECT n % 3 AS part, n % 5 AS zip, n, {other} AS other FROM range(9000) t(n)"
        connect().execute(f"COPY ({rows}) TO 'lake' (FORMAT parquet, PARTITION_BY part, OVERWRITE)")
        return fold("lake/**", rows_of, add, columns=["n", "part"])

    first, again = write(1), write(2)

    assert first.value == [
        {"n": n, "part": part} for part in range(3) for n in range(part, 9000, 3)
    ]
    assert (again.value, again.report.tasks_run) == (first.value, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda table: len(table) - 1,
        # Neither end of the file shows it.
        lambda table: [n for n in table["n"].to_pylist() if 150_000 < n < 150_100][:1],
    ],
)
@long
def test_the_probe_finds_a_map_that_depends_on_its_splits(desk, fold, function):
    desk.write("t.csv", "n,tags\n" + "".join(f"{n},a\n" for n in range(300_000)))

    with pytest.raises(refold.RefoldError, match="changes with where its input is split"):
        fold("t.csv", function, add)


@long
def test_a_map_that_cannot_be_copied_gets_tables_too(desk, fold):
    desk.write("in/a.csv", "n\n1\n2\n")
    desk.write("in/b.csv", "n\n2.5\n")
    database = sqlite3.connect(":memory:")

    with pytest.warns(UserWarning, match="one core"):
        run = fold("in", lambda table: database and table["n"].to_pylist(), add)

    assert repr(run.value) == "[1.0, 2.0, 2.5]"
    database.close()


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("t.csv", {"table": "numpy"}, "'arrow', 'pandas' or 'polars'"),
        ("t.csv", {"table": None, "columns": ["n"]}, "Add table="),
        ("t.csv", {"columns": "n"}, "a list of some names"),
        ("t.csv", {"columns": ["m"]}, "no column m. It has n, word"),
        ("t.csv", {"read": {"nonsense": 1}}, "its option nonsense"),
        ("t.csv", {"read": {"types": {"word": "INT"}}}, "t.csv, line"),
        ("t.*", {}, "t.csv and t.jsonl differ in format"),
        ("empty", {}, "there are no files"),
        ("delta/*.parquet", {}, "delta_scan"),
    ],
)
def test_errors_name_their_cause(desk, fold, path, options, message):
    desk.write("t.csv", "n,word\n1,a\n")
    desk.write("t.jsonl", '{"n": 1}\n')
    (desk / "empty").mkdir()
    deltalake.write_deltalake("delta", pyarrow.table({"n": [1]}))

    with pytest.raises(refold.RefoldError, match=message):
        fold(path, len, add, **options)


@long
def test_an_exception_in_map_names_the_rows(desk, fold):
    connect().execute("COPY (FROM range(10)) TO 't.parquet'")

    with pytest.raises(KeyError) as caught:
        fold("t.parquet", lambda table: table["absent"], add)

    assert "t.parquet, rows 1-10" in caught.value.__notes__[-1]


@long
def test_it_runs_on_a_cluster(desk, fold, cluster):
    desk.write("t.csv", "zip,n\n" + "".join(f"0{n % 2},{n}\n" for n in range(90_000)))

    run = fold("t.csv", totals, update, cluster=cluster.client)

    assert run.value == {"00": sum(range(0, 90_000, 2)), "01": sum(range(1, 90_000, 2))}
