"""Parquet files: what a change costs, what is skipped and fetched, and what other writers write."""

import datetime
import decimal
import os
import random
import re
import threading
from unittest import mock

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from desk import assert_same, connect, from_scratch
from effort import every, only, rounds
from internals import Cache, Observation
from places import Objects, Snapshots
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.formats.parquet import ahead, facts, files, table
from refold.jobs.sql.plan import payoff
from shell import eventually

GROUP, GROUPS = 2048, 10
ROWS = f"""SELECT i, i % 7 AS k, hash(i) % 1000 AS v, md5(i::VARCHAR) AS note
           FROM range({GROUP * GROUPS}) t(i)"""
SUMS = "SELECT k, sum(v) FROM 't.parquet' GROUP BY k"
ALONE = {"split_size": 1}


def write(path, rows=ROWS, options=""):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    copy = f"COPY ({rows}) TO '{path}' (FORMAT parquet, ROW_GROUP_SIZE {GROUP} {options})"
    connect().execute(f"SET threads = 1; {copy}")


def size_of(path, *columns):
    sizes = f"SELECT sum(total_compressed_size) FROM parquet_metadata('{path}')"
    [(size,)] = connect().execute(f"{sizes} WHERE path_in_schema IN ?", [columns]).fetchall()
    return size


def test_only_the_used_columns_are_hashed(desk):
    write("t.parquet")
    report = desk.agrees(SUMS).report

    assert report.scanned_bytes == report.input_bytes == size_of("t.parquet", "k", "v")


@pytest.mark.parametrize(
    "rows",
    [
        f"SELECT * REPLACE (repeat(note, 2) AS note) FROM ({ROWS})",
        f"SELECT 'new' AS added, k, v FROM ({ROWS})",
    ],
)
def test_a_change_to_other_columns_costs_nothing(desk, rows):
    write("t.parquet")
    desk.agrees(SUMS, **ALONE)
    write("t.parquet", rows)

    assert desk.agrees(SUMS, **ALONE).report.computed_bytes == 0


def test_an_edited_row_costs_its_row_group(desk):
    write("t.parquet")
    desk.agrees(SUMS, **ALONE)
    write("t.parquet", f"SELECT i, k, v + (i = 9000)::INT::UBIGINT AS v, 'x' AS note FROM ({ROWS})")

    assert desk.agrees(SUMS, **ALONE).report.rows_evaluated == GROUP


@pytest.mark.parametrize(
    "items", ["k AS v, v AS k", "k, v::BIGINT AS v", "k, (v / 100)::DECIMAL(18, 2) AS v"]
)
def test_the_same_bytes_with_another_meaning_are_not_reused(desk, items):
    write("t.parquet", f"SELECT k::UBIGINT AS k, v FROM ({ROWS})")
    desk.agrees(SUMS)
    write("t.parquet", f"SELECT {items} FROM (SELECT k::UBIGINT AS k, v FROM ({ROWS}))")

    desk.agrees(SUMS)


@pytest.mark.parametrize("comment", ["", "-- and no note"])
def test_digests_that_are_taken_ahead_are_the_usual_ones(desk, monkeypatch, comment):
    monkeypatch.setattr(ahead, "SMALLEST", 0)
    write("t.parquet")
    desk.agrees(SUMS, **ALONE)
    write("t.parquet", f"SELECT i, k, v + (i = 9000)::INT::UBIGINT AS v, note FROM ({ROWS})")
    eventually(lambda: Observation.take("t.parquet").settled)
    cache, hashed = Cache(desk.cache, pytest.fail), mock.Mock(wraps=files._digests)
    monkeypatch.setattr(files, "_digests", hashed)
    ahead._hash("t.parquet", {*re.findall(r"\w+", SUMS + comment)}, cache, threading.Event())

    assert desk.agrees(SUMS, **ALONE).report.rows_evaluated == GROUP
    assert hashed.called == bool(comment)


def test_a_file_that_has_moved_is_not_computed_again(desk):
    write("t.parquet")
    desk.agrees(SUMS)
    os.renames("t.parquet", "u/t.parquet")

    assert desk.agrees(SUMS.replace("t.parquet", "u/t.parquet")).report.computed_bytes == 0


SORTED = f"""SELECT i, (i - 5000)::SMALLINT AS small,
    ({2**63 - 5000} + i::HUGEINT)::UBIGINT AS huge,
    (i / 8 - 99)::DECIMAL(9, 3) AS price, (i / 8 - 99)::DECIMAL(30, 3) AS wide, i / 4 AS real,
    DATE '1969-01-01' + (i // 16)::INT AS day, TIMESTAMP '2026-01-01' + to_minutes(i) AS ts,
    printf('é%05d', i) AS name, CASE WHEN i >= {GROUP} THEN i END AS late,
    CASE WHEN i = 7 THEN 'NaN'::DOUBLE ELSE i END AS odd FROM range({GROUP * GROUPS}) t(i)"""
# With the most row groups that may be read.
CONDITIONS = [
    ("i < 2048", 1),
    ("odd > 20000", GROUPS),
    ("i BETWEEN 2047 AND 2048", 2),
    ("name >= 'é20000'", 1),
    ("i = -1", 0),
    ("small <= -2952", 2),
    ("huge > 9223372036854790000", 1),
    ("price < -0.5", 1),
    ("wide >= 2460.875", 1),
    ("real <= 511.75", 1),
    ("day = '1969-01-02'", 1),
    ("ts >= '2026-01-15'", 1),
    ("late IS NULL", 1),
    ("late < 3000", 1),
    ("i IN (1, 20000)", 2),
    ("i < 5 OR i > 20470", 2),
    ("i < 5 OR small > 15000", GROUPS),
    ("i + small < 0", GROUPS),
    ("NOT (late > 3000)", 1),
    ("late IS DISTINCT FROM 5", GROUPS),
]


@pytest.mark.parametrize("writer", ["duckdb", "pyarrow"])
def test_statistics_skip_row_groups(desk, writer):
    write("t.parquet", SORTED)
    if writer == "pyarrow":
        pq.write_table(pq.read_table("t.parquet"), "t.parquet", row_group_size=GROUP)

    for condition, most in CONDITIONS[writer == "pyarrow" :: rounds(2, 1)]:
        run = desk.agrees(f"SELECT count(*), sum(i) FROM 't.parquet' WHERE {condition}", **ALONE)
        assert run.report.rows_evaluated <= most * GROUP, condition


def test_a_row_group_that_is_skipped_is_not_hashed(desk):
    write("t.parquet")
    report = desk.agrees("SELECT sum(v) FROM 't.parquet' WHERE i < 2000").report

    assert report.scanned_bytes < size_of("t.parquet", "i", "v") / 8


@pytest.mark.parametrize(
    "query",
    every(
        2,
        [
            "SELECT count(*) FROM t AS a JOIN t AS b ON a.i = b.i - 9000 WHERE a.i < 100",
            "SELECT count(*) FILTER (i < 100), count(*) FROM t",
            "SELECT count(*), count(b.i) FROM t AS a LEFT JOIN t AS b ON a.i = b.i AND a.i < 100",
            "SELECT sum(v) FROM t WHERE i < 100 UNION ALL SELECT sum(v) FROM t WHERE i > 20000",
            "SELECT max(n) FROM (SELECT i, count(*) OVER () AS n FROM t) WHERE i < 100",
            "SELECT k, count(*) FROM t WHERE i < 0 GROUP BY k",
        ],
    ),
)
def test_a_condition_skips_nothing_that_another_use_needs(desk, query):
    write("t.parquet")

    desk.agrees(f"CREATE VIEW t AS FROM 't.parquet'; {query}", incremental=None)


NESTED = {
    "id": [1, 2, 3, 4],
    "tags": [["a", None], [], None, ["b"]],
    "grid": [[[1], [2, 3]], [None], [[]], None],
    "point": [{"x": 1.5, "in": {"y": "é"}}, None, {"x": None, "in": None}, {"x": 0.0, "in": None}],
    "items": [[{"n": 1}], [{"n": None}, None], [], None],
    "a.b": [decimal.Decimal("1.25"), None, decimal.Decimal("-3.50"), decimal.Decimal("0.00")],
    "seen": [datetime.datetime(2026, 1, day, 1, 2, 3, 4) for day in (1, 2, 3, 4)],
    "raw": [b"\0\xff", b"", None, b"x"],
}


@pytest.mark.parametrize("writer", ["duckdb", "pyarrow", "polars"])
@pytest.mark.parametrize("where", ["here", "in a snapshot"])
def test_nested_types_of_each_writer(keeper, desk, writer, where):
    rows, place = pa.table(NESTED), Snapshots(keeper)
    pairs = pa.array([[("k", 1)], [], None, [("k", None)]], pa.map_(pa.string(), pa.int32()))
    os.mkdir("data")
    if writer == "polars":
        polars.from_arrow(rows).write_parquet("data/t.parquet", row_group_size=2)
    elif writer == "pyarrow":
        rows, how = rows.append_column("pairs", pairs), {"data_page_version": "2.0"}
        pq.write_table(rows, "data/t.parquet", 3, write_page_index=True, compression="zstd", **how)
    else:
        connect().from_arrow(rows.append_column("pairs", pairs)).write_parquet("data/t.parquet")
    prefix, options = ("data/", {}) if where == "here" else ("", place.options)
    if options:
        place.publish()

    for query in (
        "FROM '{}t.parquet'",
        """SELECT point."in".y, sum(len(tags)), sum("a.b") FROM '{}t.parquet' GROUP BY ALL""",
        "SELECT id, grid, items[1].n FROM '{}t.parquet' WHERE raw IS NOT NULL AND point.x >= 0",
        "SELECT count(*) FROM '{}t.parquet'",
    ):
        ours = desk.sql(query.format(prefix), **options)
        assert_same(ours, from_scratch(query.format("data/")))


@pytest.mark.parametrize("given", ["lake", "lake/", "file://HERE/lake/*/*.parquet"])
def test_a_folder_or_a_url_is_a_table(desk, given):
    query = f"SELECT day, sum(v) FROM read_parquet('{given}') GROUP BY day"
    for day in range(2):
        write(f"lake/day={day}/data.parquet", f"{ROWS} WHERE i % 2 = {day}")
        run = desk.agrees(query.replace("HERE", str(desk.folder)))

    assert run.report.rows_evaluated == GROUP * GROUPS / 2


def test_among_many_files_a_new_one_costs_its_neighbours(desk, monkeypatch):
    monkeypatch.setattr(facts, "_MANY_FILES", 10)
    monkeypatch.setattr(table, "_MANY_FILES", 10)
    monkeypatch.setattr(table, "_MOST_IN_A_SPLIT", 8)
    os.mkdir("lake")
    query = "SELECT n % 3, count(*), max(filename) FROM read_parquet('lake/*', filename = true)"
    for numbers in (range(0, 300, 2), [151]):
        for number in numbers:
            pq.write_table(pa.table({"n": [number]}), f"lake/{number:03}.parquet")
        run = desk.agrees(f"{query} GROUP BY 1")

    assert run.report.scanned_bytes == size_of("lake/151.parquet", "n")
    assert run.report.rows_evaluated <= 40


def test_rows_that_are_as_quick_to_read_are_not_stored(desk, monkeypatch):
    monkeypatch.setattr(payoff, "SMALL_TABLE", 0)
    write("t.parquet")
    desk.agrees("SELECT max(n) FROM (SELECT rank() OVER (ORDER BY note) AS n FROM 't.parquet')")

    assert not [one for one in desk.cache.rglob("*") if one.stat().st_size > 400_000]


@pytest.mark.parametrize("size", [0, 4, 11, 2000])
def test_a_file_that_is_cut_short_is_named(desk, size):
    write("lake/a.parquet")
    desk.write("lake/b.parquet", (desk / "lake/a.parquet").read_bytes()[:size])

    assert "b.parquet" in desk.error("SELECT sum(v) FROM 'lake/*.parquet'")


def test_a_file_with_a_damaged_page_is_named(desk):
    write("lake/a.parquet")
    data = (desk / "lake/a.parquet").read_bytes()
    desk.write("lake/b.parquet", data[:4] + bytes(200) + data[204:])

    assert "lake/b.parquet is damaged" in desk.error("SELECT max(COLUMNS(*)) FROM 'lake/*.parquet'")


def test_files_without_rows(desk):
    write("lake/a.parquet", f"{ROWS} LIMIT 0")
    queries = ["SELECT count(*), sum(v) FROM 'lake/*.parquet' WHERE i > 5", "FROM 'lake/*.parquet'"]
    for _ in range(2):
        for query in queries:
            desk.agrees(query, incremental=None)
        write("lake/b.parquet", f"{ROWS} LIMIT 9")


def test_only_footers_and_used_columns_are_fetched(keeper, desk, bucket):
    place, query = Objects(keeper, bucket), "SELECT k, sum(v) FROM '{}*.parquet' GROUP BY k"
    for day in range(3):
        rows = f"SELECT i, k, hash(i, {day}) AS v, sha256(note) AS note FROM ({ROWS})"
        write(f"data/{day}.parquet", rows)
        place.publish()
        bucket.relay.fetched()
        run = desk.sql(query.format(place.prefix))

        assert_same(run, from_scratch(query.format("data/")))
        assert 1 <= bucket.relay.fetched() / size_of(f"data/{day}.parquet", "k", "v") <= 1.2


SCRIPT = """
    CREATE TABLE last AS SELECT i, k, v FROM '{0}*.parquet'
    QUALIFY v = max(v) OVER (PARTITION BY i // 4);
    SELECT k, count(*), median(v) FROM last JOIN range(6) t(k) USING (k) GROUP BY k"""


@pytest.mark.parametrize("seed", only(range(8), 0))
@pytest.mark.parametrize("query", ["SELECT k, sum(v) FROM '{0}*.parquet' GROUP BY k", SCRIPT])
def test_random_changes_to_a_lake(keeper, desk, monkeypatch, seed, query):
    monkeypatch.setattr(costs, "MOST_SHARE", 1000)
    monkeypatch.setattr(costs, "_NOISE", 1000)
    rng, files = random.Random(seed), {}
    place = Snapshots(keeper) if seed % 4 == 1 else None
    os.mkdir("data")

    def group():
        keys = rng.choices(range(4000), k=50)
        return pa.table({"i": keys, "k": [key % 7 for key in keys], "v": rng.sample(range(99), 50)})

    def save(name):
        rows = pa.concat_tables(files[name])
        rows = rows.append_column("note", pa.array([rng.random()] * len(rows)))
        pq.write_table(rows, f"data/{name}.parquet", row_group_size=50)

    def run():
        if not place:
            return desk.agrees(query.format("data/"), **ALONE).report
        place.publish()
        ours = desk.sql(query.format(""), **ALONE, **place.options)
        assert_same(ours, from_scratch(query.format("data/")))
        return ours.report

    for name in range(9):
        files[name] = [group() for _ in range(3)]
        save(name)
    run()
    for night in range(9, 9 + rounds(4, 10)):
        name, change = rng.choice([*files]), rng.choice(["add", "remove", "edit", "copy", "grow"])
        most = 2
        if change == "remove":
            os.unlink(f"data/{name}.parquet")
            most = len(files.pop(name))
        elif change in ("add", "copy"):
            files[night] = [*files[name]] if change == "copy" else [group()]
            name, most = night, len(files[night])
        else:
            at = rng.randrange(len(files[name]))
            files[name][at : at + (change == "edit")] = [group()]
        if change != "remove":
            save(name)

        report = run()
        assert report.rows_evaluated <= 50 * most, (change, report.stage_tree)
