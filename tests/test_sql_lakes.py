"""Delta and Iceberg tables, beside what `deltalake` and `pyiceberg` read."""

import datetime
import decimal
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.types import LongType, StringType

from desk import assert_same, connect, from_scratch
from effort import long, only, rounds
from lakes import Delta, Iceberg, beside
from places import Objects, Snapshots
from refold.jobs.sql.execute.stages import costs

pytestmark = pytest.mark.filterwarnings("ignore:::pyiceberg")

KINDS = pytest.mark.parametrize("kind", [Delta, Iceberg])
SUMS = "SELECT day, k, count(*), sum(v) FROM {t} GROUP BY ALL"
SCRIPT = """
    CREATE TABLE best AS SELECT id, k, v FROM {t} QUALIFY v = max(v) OVER (PARTITION BY id // 3);
    SELECT k, count(*), median(v) FROM best JOIN range(6) t(k) USING (k) GROUP BY k"""
ROWS = 60


def day_of(number, rng=random):
    ids = range(number * ROWS, (number + 1) * ROWS)
    values = {"k": [one % 7 for one in ids], "v": rng.sample(range(10_000), ROWS)}
    return pa.table({"id": ids, "day": [number] * ROWS, **values})


def lake_of(kind, days, path="lake", rng=random):
    settings = {"enableDeletionVectors": "true"} if kind is Delta else {}
    return kind(path, pa.concat_tables(day_of(n, rng) for n in range(days)), ["day"], **settings)


def agrees(desk, lake, script="FROM {t}", scan=None, rows=None, **options):
    run = desk.sql(script.format(t=scan or lake.scan), **options)
    assert_same(run, from_scratch(*beside(lake.read() if rows is None else rows, script)))
    return run.report


@KINDS
@pytest.mark.parametrize("seed", only(range(6), 0))
def test_random_commits(desk, monkeypatch, kind, seed):
    monkeypatch.setattr(costs, "MOST_SHARE", 1000)
    monkeypatch.setattr(costs, "_NOISE", 1000)
    rng, days = random.Random(seed), iter(range(6, 99))
    lake = lake_of(kind, 6, rng=rng)
    # With the most rows that each may have the steps or the stages evaluate.
    commits = [
        (lambda: lake.append(day_of(next(days), rng)), ROWS),
        (lambda: lake.delete(f"id = {rng.randrange(6 * ROWS)}"), 2 * ROWS),
        (lambda: lake.delete(f"day = {rng.randrange(6)}"), 2 * ROWS),
        (lambda: lake.merge(day_of(rng.randrange(6), rng).slice(5, 3)), 3 * ROWS),
        (lambda: lake.delete_rows(rng), ROWS),
        (lambda: lake.delete_rows(rng), ROWS),
        (lake.checkpoint, 0),
        (lake.compact, None),
    ] * rounds(1, 2)
    rng.shuffle(commits)
    commits.append((lambda: lake.add_column("more"), None))

    for commit, most in [(bool, None), *commits]:
        commit()
        rows = lake.read()
        agrees(desk, lake, rows=rows)
        for script in (SUMS, SCRIPT):
            report = agrees(desk, lake, script, rows=rows)
            assert most is None or report.rows_evaluated <= most, (script, report.stage_tree)


@KINDS
def test_deleted_rows_are_a_delta(desk, kind):
    lake, rng = lake_of(kind, 9), random.Random(1)
    agrees(desk, lake, SCRIPT)
    for _ in range(2):
        lake.delete_rows(rng)
        report = agrees(desk, lake, SCRIPT)

        assert (report.stage_tree[0]["outcome"], report.rows_evaluated) == ("patched", 2)


@KINDS
def test_a_partition_or_a_statistic_skips_files(desk, kind):
    lake = lake_of(kind, 5)

    assert agrees(desk, lake, "SELECT sum(v) FROM {t} WHERE day = 2").rows_evaluated == ROWS
    assert agrees(desk, lake, "SELECT sum(k) FROM {t} WHERE id < 9").rows_evaluated == ROWS


def test_deletion_vectors_that_spark_wrote(desk, require):
    folder = Path(os.environ.get("REFOLD_DELTA", "/none"), "deletion-vectors")
    require("the Delta tables in REFOLD_DELTA", folder.exists())
    values = f"SELECT list(value ORDER BY value) FROM delta_scan('{folder}'"

    assert desk.sql(f"{values})").rows == [([*range(1, 9)],)]
    assert desk.sql(f"{values}, version := 0)").rows == [([*range(10)],)]


def test_a_deletion_vector_of_iceberg(desk):
    Iceberg("lake", day_of(0).slice(0, 5)).delete_by_vector([1, 4])

    assert desk.sql("SELECT id FROM iceberg_scan('lake')").rows == [(0,), (2,), (3,)]


def test_a_damaged_deletion_vector_is_named(desk):
    lake_of(Delta, 1).delete_rows(random.Random(0), is_inline=False)
    [path] = Path("lake").glob("*.bin")
    path.write_bytes(path.read_bytes()[:-6] + b"\7" * 6)

    assert f"{path.name} is not valid" in desk.error("FROM delta_scan('lake')")


PARTITIONS = {
    "text": ["a b/c=d%20é", None, "NULL", "007"],
    "date": [datetime.date(1969, 12, 31), None, *[datetime.date(2026, 2, 28)] * 2],
    "seen": [
        datetime.datetime(2026, 1, 1, 1, 2, 3, 456),
        None,
        *[datetime.datetime(1960, 1, 1)] * 2,
    ],
    "flag": [True, False, None, True],
    "price": [decimal.Decimal("1.50"), None, decimal.Decimal("20.25"), decimal.Decimal("0.00")],
    "small": pa.array([-1, 0, None, 2], pa.int32()),
}


@KINDS
def test_partition_values_of_each_type(desk, kind):
    lake = kind("lake", pa.table({**PARTITIONS, "v": [1, 2, 3, 4]}), [*PARTITIONS])

    agrees(desk, lake)
    agrees(desk, lake, "SELECT text, sum(v) FROM {t} WHERE date IS NULL OR flag GROUP BY ALL")
    agrees(desk, lake, "SELECT count(*) FROM {t} WHERE seen > '2026-01-01' AND price > 1")


@KINDS
def test_an_empty_text_is_a_partition_of_its_own(desk, kind):
    agrees(desk, kind("lake", pa.table({"text": ["", None, "a"], "v": [1, 2, 3]}), ["text"]))


NESTED = {
    "id": pa.array([1, 2], pa.int32()),
    "point": [{"x": 1, "y": "a"}, None],
    "items": [[{"n": 5, "m": 6}, None], []],
    "pairs": pa.array([[("k", {"n": 7})], None], pa.map_(pa.string(), pa.struct({"n": "int64"}))),
}


def test_iceberg_columns_go_by_their_ids(desk):
    lake = Iceberg("lake", pa.table(NESTED))
    before, first = lake.read(), lake.table.current_snapshot().snapshot_id
    agrees(desk, lake)
    with lake.table.update_schema() as update:
        update.rename_column("point.x", "z").rename_column("items.element.n", "number")
        update.rename_column("pairs.value.n", "count").update_column("id", LongType())
        update.delete_column("point.y").add_column(("items", "element", "new"), StringType())
    with lake.table.update_schema() as update:
        update.add_column(("point", "y"), StringType()).move_first("items")
    lake.append(lake.read())

    agrees(desk, lake)
    agrees(desk, lake, "SELECT count(point.y), sum(point.z), sum(id) FROM {t}")
    agrees(desk, lake, scan=f"iceberg_scan('lake', snapshot_from_id := {first})", rows=before)


def test_iceberg_columns_that_swap_their_names(desk):
    lake = Iceberg("lake", day_of(0))
    agrees(desk, lake, SUMS)
    for old, new in [("k", "x"), ("v", "k"), ("x", "v")]:
        with lake.table.update_schema() as update:
            update.rename_column(old, new)

    agrees(desk, lake, SUMS)


def test_iceberg_partitions_that_are_hidden_or_have_changed(desk):
    times = [datetime.datetime(2026, 1, day) for day in (1, 2, 3)]
    lake = Iceberg("lake", rows := pa.table({"seen": times, "v": [1, 2, 3]}), ["v"])
    with lake.table.update_spec() as update:
        update.remove_field("v").add_field("seen", DayTransform()).add_field(
            "v", BucketTransform(2)
        )
    lake.append(rows)

    agrees(desk, lake, "FROM {t} WHERE v > 1 AND seen < '2026-01-03'")


def test_iceberg_files_that_were_added_without_ids(desk):
    lake = Iceberg("lake", day_of(0), ["day"], **{"format-version": "1"})
    pq.write_table(day_of(1), "own.parquet")
    lake.table.add_files([f"file://{desk / 'own.parquet'}"])
    with lake.table.update_schema() as update:
        update.rename_column("v", "value")

    agrees(desk, lake)


def test_an_iceberg_partition_stands_in_for_a_column_that_a_file_lacks(desk):
    lake = Iceberg("lake", pa.table({**PARTITIONS, "v": [1, 2, 3, 4]}), [*PARTITIONS])
    rows = lake.read()
    for path in lake.path.rglob("*.parquet"):
        pq.write_table(pq.ParquetFile(path).read(["v"]), path)

    agrees(desk, lake, rows=rows)


def test_an_iceberg_table_that_has_moved(desk):
    lake = lake_of(Iceberg, 2)
    lake.delete_rows(random.Random(0))
    rows, latest = lake.read(), os.path.basename(lake.table.metadata_location)
    os.rename("lake", "moved")

    for given in ("moved/", f"moved/metadata/{latest}", f"file://{desk / 'moved'}"):
        agrees(desk, lake, scan=f"iceberg_scan('{given}')", rows=rows)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_that_are_mapped(desk, mode):
    rows = pa.table({**NESTED, "day": ["a", "b"]})
    lake = Delta("lake", rows, ["day"], **{"columnMapping.mode": mode})
    agrees(desk, lake)

    def rename(fields):
        fields[0]["name"], fields[4]["name"] = "day", "id"
        fields[1]["type"]["fields"][0]["name"] = "z"

    lake.change_schema(rename, partitionColumns=["id"])

    agrees(desk, lake)
    assert desk.sql("SELECT day, id, point.z FROM delta_scan('lake') ORDER BY 1").rows == [
        (1, "a", 1),
        (2, "b", None),
    ]


def test_earlier_versions_of_a_delta_table(desk):
    lake = Delta("lake", day_of(0))
    lake.append(day_of(1).append_column("more", pa.array(["x"] * ROWS)))
    lake.checkpoint()
    lake.delete("k = 1")
    for version in range(3):
        scan = f"delta_scan('lake', version := {version})"
        agrees(desk, lake, scan=scan, rows=lake.read(version))
    os.unlink(f"lake/_delta_log/{0:020}.json")

    agrees(desk, lake)
    assert "Its latest is 2" in desk.error("FROM delta_scan('lake', version := 3)")
    assert "no longer has the commit 0" in desk.error("FROM delta_scan('lake', version := 0)")


def test_a_vacuum_costs_time_and_no_row(desk):
    lake = lake_of(Delta, 9)
    agrees(desk, lake, SCRIPT)
    lake.delete("id = 7")
    lake.table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    agrees(desk, lake, SCRIPT)
    assert "vacuumed" in desk.error("FROM delta_scan('lake', version := 0)")


@KINDS
def test_a_table_that_is_emptied_or_made_anew(desk, kind):
    lake = lake_of(kind, 2)
    for change in (bool, lambda: lake.delete("id >= 0")):
        change()
        for script in ("FROM {t}", SUMS, SCRIPT, "SELECT count(*) FROM {t} WHERE day = 1"):
            agrees(desk, lake, script)
    shutil.rmtree("lake")

    agrees(desk, lake_of(kind, 2), SCRIPT)


def test_features_that_are_not_supported_are_named(desk):
    features = {"readerFeatures": ["fromTheFuture"], "writerFeatures": ["fromTheFuture"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    Delta("delta", day_of(0)).commit({"protocol": protocol})
    Iceberg("iceberg", day_of(0)).delete_rows(random, DataFileContent.EQUALITY_DELETES)

    assert "fromTheFuture" in desk.error("FROM delta_scan('delta')")
    assert "equality deletes" in desk.error("FROM iceberg_scan('iceberg')")
    assert "option pushdown" in desk.error("FROM delta_scan('delta', pushdown := 1)")
    assert "no Delta table" in desk.error("FROM delta_scan('iceberg')")
    assert "no Iceberg table" in desk.error("FROM iceberg_scan('delta')")


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        (Delta, "_delta_log/*.json"),
        (Iceberg, "metadata/*.metadata.json"),
        (Iceberg, "metadata/snap-*.avro"),
        (Iceberg, "metadata/*-m0.avro"),
    ],
)
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_log_that_is_cut_short_gives_no_rows(desk, kind, pattern, share):
    lake = kind("lake", day_of(0))
    path = max(lake.path.glob(pattern))
    os.truncate(path, int(path.stat().st_size * share))

    assert path.name in desk.error(f"SELECT count(*) FROM {lake.scan}")


def test_the_id_of_a_snapshot_may_be_a_parameter(desk):
    lake_of(Iceberg, 1)
    query = "SELECT count(*) FROM iceberg_scan('lake', snapshot_from_id := $id)"

    done = desk.command(query, "--param", f"id={2**63 - 1}", status=1)

    assert f"has no snapshot {2**63 - 1}" in done.stderr


@KINDS
@pytest.mark.parametrize("glob", ["'lake/**/*.parquet'", "read_parquet('lake')", "'**/*.parquet'"])
def test_a_glob_into_a_table_stops_and_names_the_function(desk, kind, glob):
    lake = lake_of(kind, 1)

    assert f"Read it with {lake.scan}" in desk.error(f"SELECT count(*) FROM {glob}")


def test_an_output_never_replaces_a_file_of_the_table(desk):
    [path] = Delta("lake", day_of(0)).path.glob("*.parquet")
    before = path.read_bytes()
    desk.command("FROM delta_scan('lake') LIMIT 1", "-o", path, status=2)

    assert path.read_bytes() == before


@long
@KINDS
@pytest.mark.parametrize("where", ["s3", "snapshot"])
def test_a_table_elsewhere_costs_the_new_day(request, keeper, desk, kind, where):
    lake = lake_of(kind, 9, "data/lake")
    lake.delete_rows(random.Random(0))
    bucket = request.getfixturevalue("bucket") if where == "s3" else None
    place = Objects(keeper, bucket) if bucket else Snapshots(keeper)
    scan = lake.scan.replace("data/", place.prefix)
    for day in (9, 10):
        lake.append(day_of(day))
        place.publish()
        if bucket:
            bucket.relay.fetched()
        reports = [agrees(desk, lake, one, scan, **place.options) for one in (SUMS, SCRIPT)]

    assert [report.rows_evaluated for report in reports] == [ROWS, ROWS]
    if bucket:
        paths = {one.path.split("?")[0] for one, _ in bucket.relay.log}
        [path] = [path for path in paths if path.endswith(".parquet")]
        assert "10" in path.split("/")[-2]
    assert "Read it with" in desk.error(f"FROM '{place.prefix}lake/**/*.parquet'", **place.options)


def test_a_table_on_a_cluster(desk, cluster):
    lake = lake_of(Delta, 3)
    lake.delete_rows(random.Random(0))
    agrees(desk, lake, SUMS, cluster=cluster.address)
    lake.append(day_of(3))

    assert agrees(desk, lake, SUMS, cluster=cluster.address).rows_evaluated == ROWS
    agrees(desk, lake, SCRIPT, cluster=cluster.address)


@KINDS
def test_a_run_record_ends_with_the_next_commit(desk, kind):
    lake = lake_of(kind, 1)
    count = f"SELECT count(*) AS n FROM {lake.scan}"
    counts = [desk.command(count, "-o", "/dev/stdout").stdout for _ in range(2)]
    lake.append(day_of(1))
    counts.append(desk.command(count, "-o", "/dev/stdout").stdout)

    assert [int(one.split()[1]) for one in counts] == [ROWS, ROWS, 2 * ROWS]


def test_lakes_in_joins_views_and_other_statements(desk):
    delta, iceberg = lake_of(Delta, 2, "a"), lake_of(Iceberg, 3, "b")
    connection = connect()
    connection.register("a", delta.read())
    connection.register("b", iceberg.read())

    for script in (
        "SELECT a.k, count(*) FROM {a} AS a JOIN {b} AS b USING (id) GROUP BY ALL",
        "CREATE OR REPLACE VIEW w AS FROM {b}; PIVOT w ON day USING sum(v) GROUP BY k",
        "CREATE TABLE u AS FROM {a} LIMIT 0; INSERT INTO u FROM {b}; FROM u",
        "SELECT column_name, column_type FROM (DESCRIBE FROM {a})",
        "SELECT count(*) FROM (FROM {b} LIMIT 5)",
    ):
        ours = desk.sql(script.format(a=delta.scan, b=iceberg.scan))
        assert_same(ours, from_scratch(script.format(a="a", b="b"), None, connection))
