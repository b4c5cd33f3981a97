"""Every front end on a snapshot and on `s3://` inputs, beside the same bytes in local files."""

import gzip
import shutil
import time
import types

import pytest

from desk import assert_same, connect, from_scratch
from edits import prose
from effort import every, long
from internals import selection
from places import Objects, Snapshots
from refold.jobs.sql.formats.mirror import Mirror
from shell import numbered


@pytest.fixture(params=["snapshot", "s3"])
def place(request, keeper, desk):
    if request.param == "snapshot":
        return Snapshots(keeper)
    return Objects(keeper, request.getfixturevalue("bucket"))


def test_a_query_shares_its_results_with_local_files(keeper, desk, place):
    keeper.write("data/t.csv", "k,v\n" + "".join(f"{n % 9},{n}\n" for n in range(100_000)))
    place.publish()
    query = "SELECT k, sum(v) FROM '{}t.csv' GROUP BY k"

    assert desk.sql(query.format(place.prefix), **place.options).report.computed_bytes > 0
    assert desk.agrees(query.format("data/")).report.computed_bytes == 0


def test_a_script_is_patched_with_the_rows_that_changed(keeper, desk, place):
    script = """CREATE TABLE t AS FROM '{}t.csv' QUALIFY v = max(v) OVER (PARTITION BY k);
                SELECT v % 2, count(*) FROM t GROUP BY 1"""
    for night in range(2):
        rows = (f"{n % 900},{n * 9 if night and n % 500 == 1 else n}\n" for n in range(5000))
        keeper.write("data/t.csv", "k,v\n" + "".join(rows))
        place.publish()
        run = desk.sql(script.format(place.prefix), **place.options)

    assert_same(run, from_scratch(script.format("data/")))
    assert (run.report.rows_added, run.report.rows_removed, run.report.rows_evaluated) == (
        10,
        10,
        20,
    )
    assert run.report.stage_tree[0]["outcome"] == "patched"


QUERIES = [
    "SELECT day, sum(a), min(filename) FROM read_csv('@t/*/*.csv*', filename=true) GROUP BY ALL",
    "SELECT sum(a), max(filename) FROM read_csv('@t/**/*.csv')",
    "SELECT b, sum(a) FROM '@*.parquet' GROUP BY b",
    "SELECT sum(a) FROM '@e.jsonl'",
    "SELECT count(*), max(line) FROM read_lines('@e.jsonl')",
    "FROM read_csv('@t/**/*.csv*')",
    # DuckDB reads these on its own.
    "SELECT sum(a) FROM '@*.json'",
    "SELECT *, 1 FROM read_csv('@t/*/*.csv*', filename=true, encoding='latin-1')",
    "PIVOT (FROM '@*.parquet') ON b USING sum(a)",
]


def test_each_format_and_what_duckdb_reads_on_its_own(keeper, desk, place, monkeypatch):
    keeper.write("data/t/day=1/x.csv", "a,b\n1,x\n2,y\n")
    keeper.write("data/t/day=2/.y.csv.gz", gzip.compress(b"a,b\n3,z\n"))
    keeper.write("data/t/day=1/deep/a.csv", "a,b\n7,x\n")
    keeper.write("data/r[1].json", '[{"a": 1}]')
    keeper.write("data/r1.json", '[{"a": 20}]')
    keeper.write("data/e.jsonl", '{"a": 4}\n{"a": 5}\n')
    connect().execute("COPY (FROM range(9000) t(a) SELECT a, a % 3 AS b) TO 'data/p.parquet'")
    place.publish()
    with monkeypatch.context() as within:
        within.chdir("data")
        expected = [from_scratch(query.replace("@", "")) for query in QUERIES]
    # Local files of the same names must not be read.
    for path in [path for path in (keeper / "data").rglob("*") if path.is_file()]:
        keeper.write(path.relative_to(keeper / "data"), "a\n999\n")

    for query, theirs in zip(QUERIES, expected, strict=True):
        check = "max(filename)" not in query
        run = desk.sql(query.replace("@", place.prefix), check=check, **place.options)

        run.rows = [
            tuple(v.removeprefix(place.prefix) if isinstance(v, str) else v for v in row)
            for row in run.rows
        ]
        assert_same(run, theirs)


def test_no_key_leads_the_stand_in_for_an_object_out_of_the_scratch_folder(tmp_path):
    scratch = types.SimpleNamespace(new_path=lambda: f"{tmp_path}/a/b/c/d/scratch")
    elsewhere = types.SimpleNamespace(is_local=lambda path: False)

    Mirror(elsewhere, scratch, None, False).blank("s3://bucket/../../../../../day=1/x.csv")

    [made] = tmp_path.rglob("x.csv")
    assert made.is_relative_to(scratch.new_path())


PATTERNS = ["a", "a/", "a/*", "*/*.txt", "**/*.txt", "a/**", "*/", "{a,c}/[!y].txt", "a/b/../x.txt"]


def test_patterns_match_what_they_match_on_the_disk(keeper, place, monkeypatch):
    for name in ("a/x.txt", "a/y.txt", "a/.h.txt", "a/b/z.txt", "a.txt", "c/x.txt", ".d/x.txt"):
        keeper.write(f"data/{name}", name)
    if not place.prefix:
        (keeper / "data/c/folder").symlink_to("../a/b")
        (keeper / "data/c/whole.txt").symlink_to(keeper / "data/a.txt")
    place.publish()
    monkeypatch.chdir("data")

    def selected(pattern, **options):
        files = selection(pattern, options, recursive=True)
        return [(found.path.removeprefix(place.prefix), found.stamp.size) for found in files]

    for pattern in PATTERNS[: -1 if place.prefix else None]:
        assert selected(place.prefix + pattern, **place.options) == selected(pattern), pattern


def test_check_and_a_failure_name_the_file(keeper, place):
    keeper.write("data/a", numbered(50_000))
    place.publish()
    given = f"{place.prefix}a", *place.flags

    assert keeper.map(*given, "--check", "--", "cat").output == numbered(50_000)
    run = keeper.map(*given, "--split-size", "1MB", "--", "false", status=1)
    assert f"{place.prefix}a, lines 1-50000" in run.errors


@long
def test_a_query_on_a_snapshot_in_s3_fetches_only_what_changed(keeper, desk, bucket):
    keeper.use(bucket)
    rows = [b"%d,%d\n" % (number, number**3 % 999_983) for number in range(1_200_000)]
    query, options = "SELECT sum(column1) FROM 'a.csv'", {"repo": f"{bucket.url}/repo"}
    fetched = []
    for _ in range(2):
        rows[600_000] += b"5,5\n"
        keeper.write("data/a.csv", b"".join(rows))
        keeper.create()
        bucket.relay.fetched()

        run = desk.sql(query, snapshot="latest", **options)

        assert run.rows == from_scratch(query.replace("a.csv", "data/a.csv")).rows
        assert run.report.scanned_bytes == 0
        fetched.append(bucket.relay.fetched())
    assert fetched[0] < 1.6 * sum(bucket.sizes("repo").values())
    assert fetched[1] < fetched[0] / 5


def test_any_past_version_and_only_the_one_that_is_named(keeper):
    keeper.write("data/a.csv", "a\n1\n")
    first = keeper.create()
    keeper.write("data/a.csv", "a\n2\n")
    keeper.create()
    local = keeper.write("a.csv", "a\n3\n")
    time.sleep(0.05)
    query = f"SELECT (FROM 'a.csv') + (FROM '{local}') * 10 AS n"

    for flags, value in [([first], 31), (["latest"], 32), ([], 33), ([first], 31)]:
        run = keeper.refold("sql", query, *["--snapshot"] * len(flags), *flags)
        assert run.text == f"n\n{value}\n"
    assert "goes with --snapshot" in keeper.refold("sql", query, "--repo=x", status=2).errors
    keeper.write("b", "local")
    run = keeper.map("b", "--snapshot", first, "--", "cat", status=1)
    assert f"b does not exist in the snapshot {first}" in run.errors


@pytest.mark.parametrize(
    "script",
    every(
        2,
        [
            "FROM read_text('a.csv')",
            "FROM glob('*')",
            "CREATE TABLE t(a INT); COPY t FROM 'a.csv' (max_line_size 99); FROM t",
            "PREPARE p AS FROM read_csv($1); EXECUTE p('a.csv')",
            "FROM query('FROM ''a.csv''')",
            "FROM 'a.csv', histogram('a.csv', a)",
            "CREATE MACRO m(f) AS (FROM read_csv(f)); SELECT m('a.csv')",
            "ATTACH 'other.duckdb'",
        ],
    ),
)
def test_duckdb_never_reads_a_local_file_in_a_stored_ones_place(keeper, desk, script):
    keeper.write("data/a.csv", "a\n1\n")
    keeper.create()
    shutil.copy(keeper / "data/a.csv", keeper.folder)

    assert "no other relative path" in desk.error(script, **Snapshots(keeper).options)


@pytest.mark.parametrize(
    "script",
    [
        "PIVOT a.csv ON a IN (SELECT 1)",
        "CREATE TABLE t AS FROM range(1, 3); DELETE FROM t USING 'a.csv' WHERE range > a; FROM t",
    ],
)
def test_a_statement_without_a_parse_tree_reads_the_stored_file(keeper, desk, script):
    keeper.write("data/a.csv", "a\n1\n")
    keeper.create()
    desk.write("a.csv", "a\n2\n")

    assert desk.sql(script, **Snapshots(keeper).options).rows == [(1,)]


def test_a_load_a_macro_and_a_pivot_read_the_stored_file(keeper, desk):
    keeper.write("data/a.csv", "a\n1\n")
    keeper.create()
    keeper.write("a.csv", "a\n2\n")
    script = """CREATE TABLE t(a INT); COPY t FROM 'a.csv';
                CREATE MACRO m() AS (FROM 'a.csv'); SELECT a, m() FROM t"""

    assert desk.sql(script, **Snapshots(keeper).options).rows == [(1, 1)]
    assert desk.sql("PIVOT a.csv ON a", **Snapshots(keeper).options).columns == [("1", "BIGINT")]


def test_a_script_on_a_snapshot_still_writes_and_reads_what_it_names(keeper):
    keeper.write("data/a.csv", "a\n1\n")
    keeper.write("data/b.csv", "a\n-1\n")
    keeper.create()
    local = keeper.write("local/c.txt", "20")
    script = f"""ATTACH '{local.parent}/d.duckdb'; CREATE OR REPLACE TABLE d.t AS FROM 'a.csv';
        COPY (SELECT sum(a) * 300 AS a FROM 'a.csv') TO 'b.csv';
        SELECT (FROM d.t) + (FROM 'b.csv') + content::INT AS n FROM read_text('{local}')"""

    for _ in range(2):
        run = keeper.refold("sql", script, "--snapshot=latest", "-o", "o.csv", "--cache-dir=k=v")

        assert (keeper / "o.csv").read_text() == "n\n321\n", run.errors


def test_watch_follows_latest(keeper):
    keeper.write("data/a", prose(100))
    keeper.create()
    watcher = keeper.begin("map", "a", "--snapshot", "latest", "--watch", "--", "wc", "-c")
    assert int(watcher.stdout.readline()) == len(prose(100))

    keeper.write("data/a", "new\n")
    keeper.create()

    assert int(watcher.stdout.readline()) == 4
