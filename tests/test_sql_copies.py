"""COPY and `-o` write only the files whose rows changed, on the disk and in S3."""

import os
import random
import shutil
from pathlib import Path

import pytest

from benchmarks import s3_server
from desk import assert_same, connect, from_scratch
from effort import long, only, rounds

COPY = "COPY (FROM 'in.csv') TO '{}' (FORMAT parquet, PARTITION_BY day{})"
READ = "SELECT day, sum(v) FROM '{}/**/*.parquet' GROUP BY day"


@pytest.fixture(autouse=True)
def _own_records(tmp_path, monkeypatch, desk):
    monkeypatch.setenv("REFOLD_DATA_DIR", str(tmp_path / "data"))
    desk.environment["REFOLD_DATA_DIR"] = str(tmp_path / "data")


def export(desk, rows):
    desk.write("in.csv", "day,v\n" + "".join(f"{day},{v}\n" for day, v in rows))


def files_in(folder):
    """Each with what changes whenever it is written."""
    stamps = {str(path): path.stat() for path in Path(folder).rglob("*") if path.is_file()}
    return {path: (stamp.st_ino, stamp.st_ctime_ns) for path, stamp in stamps.items()}


def changed(before, after):
    return {path.split("/")[-2] for path, _ in before.items() ^ after.items()}


@pytest.mark.parametrize("seed", only(range(6), 0))
@pytest.mark.parametrize("options", ["", ", OVERWRITE"])
def test_only_partitions_with_other_rows_are_written(desk, seed, options):
    rng, before, old = random.Random(seed), {}, set()
    rows = [(rng.randrange(9), number) for number in range(30)]
    for night in range(rounds(4, 12)):
        rng.shuffle(rows)
        gone = rng.randrange(12)
        rows = [row for row in rows[1:] if row[0] != gone] + [(rng.randrange(12), 100 + night)]
        export(desk, rows)
        desk.sql(COPY.format("out", options))

        days = {day for day, _ in old ^ {*rows}}
        assert changed(before, files_in("out")) == {f"day={day}" for day in days}
        assert {*os.listdir("out")} == {f"day={day}" for day, _ in rows}
        assert sorted(from_scratch("SELECT day, v FROM 'out/*/*.parquet'").rows) == sorted(rows)
        next_script = desk.agrees(READ.format("out")).report
        assert next_script.rows_evaluated <= sum(day in days for day, _ in rows)
        before, old = files_in("out"), {*rows}


@pytest.mark.parametrize(
    "options",
    [
        "(FORMAT csv, PARTITION_BY (day, 'b c'), WRITE_PARTITION_COLUMNS)",
        "(FORMAT json, PARTITION_BY (\"b c\"), FILENAME_PATTERN 'part_{i}')",
        "(FORMAT csv, PARTITION_BY (real, seen), COMPRESSION gzip)",
        "(FORMAT csv, PARTITIONED_BY day)",
        "CSV PARTITION BY day",
    ],
)
def test_the_files_are_those_that_duckdb_writes(desk, options):
    texts = "'a/b=c é', NULL, '', 'NULL', '__HIVE_DEFAULT_PARTITION__', '%20', '..'"
    rows = f"""SELECT day, v, unnest([{texts}]) AS "b c", v / 4 AS real,
               TIMESTAMP '2026-01-01' + to_hours(day) AS seen FROM 'in.csv' ORDER BY ALL"""
    for night in ([(1, 1), (2, 2)], [(1, 1), (2, 3), (3, 4)]):
        export(desk, night)
        desk.sql(f"COPY ({rows}) TO 'ours' {options}")
        shutil.rmtree("theirs", ignore_errors=True)
        connect().execute(f"COPY ({rows}) TO 'theirs' {options}")

        ours, theirs = (
            {path.partition("/")[2]: Path(path).read_bytes() for path in files_in(folder)}
            for folder in ("ours", "theirs")
        )
        assert ours == theirs


def test_the_order_of_rows_counts_where_it_is_asked_for(desk):
    copy = (
        "COPY (SELECT 1 AS p, v FROM 'in.csv' ORDER BY day) TO 'out' (FORMAT csv, PARTITION_BY p)"
    )
    for days in ([1, 2], [2, 1]):
        export(desk, zip(days, [10, 20], strict=True))
        desk.sql(copy)

    assert (desk / "out/p=1/data_0.csv").read_text() == "v\n20\n10\n"


def test_a_failed_run_leaves_the_old_output(desk):
    rows = "SELECT day, if(v = 9, error('nine'), v) AS v FROM 'in.csv'"
    scripts = [
        f"COPY ({rows}) TO {to}" for to in ("'o.csv'", "'out' (PARTITION_BY day, OVERWRITE)")
    ]
    export(desk, [(1, 1), (2, 2)])
    for script in scripts:
        desk.sql(script)
    export(desk, [(1, 5), (3, 9)])
    before = files_in(".")

    for script in scripts:
        assert "nine" in desk.error(script)
    assert files_in(".") == before


def test_files_that_have_moved_are_taken_back_if_a_later_one_cannot(desk):
    export(desk, [(1, 1), (2, 2), (3, 3)])
    desk.sql(script := COPY.format("out", ""))
    before = {path: Path(path).read_bytes() for path in files_in("out")}
    export(desk, [(0, 5), *((day, 5) for day in range(2, 10))])
    (desk / "out/day=9/data_0.parquet").mkdir(parents=True)

    assert "cannot write out/day=9/data_0.parquet" in desk.error(script)
    assert {path: Path(path).read_bytes() for path in files_in("out")} == before


def test_files_that_refold_did_not_write_are_never_lost(desk):
    export(desk, [(1, 1), (2, 2)])
    desk.write("taken/notes.txt", "mine")
    assert "notes.txt" in desk.error(COPY.format("taken", ""))

    desk.sql(COPY.format("out", ""))
    desk.write("out/day=2/notes.txt", "mine")
    export(desk, [(1, 1)])
    desk.sql(COPY.format("out", ""))
    assert [*map(str, Path("out/day=2").iterdir())] == ["out/day=2/notes.txt"]

    desk.write("out/day=1/data_0.parquet", "mine")
    assert "day=1/data_0.parquet" in desk.error(COPY.format("out", ""))
    assert (desk / "out/day=1/data_0.parquet").read_text() == "mine"


def test_a_job_that_writes_one_day_at_a_time_keeps_the_others(desk):
    export(desk, [(1, 1), (2, 2)])
    copy = "COPY (FROM 'in.csv' WHERE day = $day) TO 'out' (PARTITION_BY day{})"
    desk.sql(copy.format(""), {"day": 1})

    assert "other parameters" in desk.error(copy.format(""), params={"day": 2})
    desk.sql(copy.format(", OVERWRITE_OR_IGNORE"), {"day": 2})
    assert sorted(os.listdir("out")) == ["day=1", "day=2"]


def test_a_partition_that_was_removed_by_hand_comes_back(desk):
    export(desk, [(1, 1), (2, 2)])
    for _ in range(2):
        desk.command(COPY.format("out", ""))
    before = files_in("out")
    os.unlink("out/day=2/data_0.parquet")
    desk.command(COPY.format("out", ""))

    assert changed(before, files_in("out")) == {"day=2"}
    assert files_in("out").keys() == before.keys()


def test_a_file_with_the_same_rows_is_not_touched(desk):
    states = []
    for rows in ([(1, 1), (1, 2)], [(1, 3)], [(1, 4)]):
        export(desk, rows)
        total = "SELECT sum(v) FROM 'in.csv'"
        desk.command(f"COPY ({total}) TO 'out/a.parquet'; {total}", "-o", "out/b.csv")
        states.append(files_in("out"))

    assert states[0] == states[1]
    assert len(states[1].items() ^ states[2].items()) == 4


def written_to(bucket):
    log, _ = bucket.relay.log, bucket.relay.fetched()
    paths = {one.path.split("?")[0] for one, _ in log if one.method not in ("GET", "HEAD")}
    return {path.split("/", 3)[3].replace("%3D", "=") for path in paths}


def test_partitions_in_s3(desk, bucket):
    out, nights = f"{bucket.url}/out", [[(1, 1), (2, 2), (3, 3)], [(1, 1), (2, 5), (4, 4)]]
    for rows, days in zip([*nights, nights[1]], ([1, 2, 3], [2, 3, 4], []), strict=True):
        export(desk, rows)
        desk.sql(COPY.format(out, ""))

        assert written_to(bucket) == {f"out/day={day}/data_0.parquet" for day in days}
        assert sorted(desk.sql(READ.format(out)).rows) == rows

    export(desk, [(1, 7), (2, 8)])
    bucket.relay.before = lambda one: 403 if one.method == "PUT" and "%3D2" in one.path else None
    desk.error(COPY.format(out, ""))
    assert sorted(desk.sql(READ.format(out)).rows) == nights[1]


@long
def test_single_files_in_s3(desk, bucket):
    desk.environment |= bucket.variables
    total = "SELECT sum(v)::INT AS v FROM 'in.csv'"
    nights = [(1, 1), (1, 2)], [(1, 3)], [(1, 4)]
    for rows, is_new in zip(nights, (True, False, True), strict=True):
        export(desk, rows)
        copy = f"COPY ({total}) TO '{bucket.url}/a.parquet'"
        desk.command(f"{copy}; {total}", "-o", f"{bucket.url}/b.csv")

        assert written_to(bucket) == ({"a.parquet", "b.csv"} if is_new else set())
        assert_same(desk.sql(f"FROM '{bucket.url}/a.parquet'"), from_scratch(total))
    key = f"{bucket.url.split('/', 3)[3]}/b.csv"
    stored = bucket.server.client.get_object(Bucket=s3_server.BUCKET, Key=key)
    assert stored["Body"].read() == b"v\n4\n"


def test_an_object_that_a_glob_matches_is_no_input_and_is_not_lost(desk, bucket):
    desk.environment |= bucket.variables
    bucket.put("a.csv", b"v\n1\n")
    bucket.put("b.csv", b"v\n20\n")
    total = f"SELECT sum(v) AS v FROM '{bucket.url}/*.csv'"

    assert "no record" in desk.command(total, "-o", f"{bucket.url}/b.csv", status=2).stderr
    for _ in range(2):
        desk.command(total, "-o", f"{bucket.url}/total.csv")
    assert desk.sql(f"FROM '{bucket.url}/total.csv'").rows == [(21,)]


def test_so_it_is_for_a_command(shell, bucket):
    bucket.put("o/a.txt", b"a\nb\n")
    bucket.put("o/b.txt", b"c\n")
    for name, status in [("b", 2), ("all", 0), ("all", 0)]:
        given = f"{bucket.url}/o/*.txt", "-o", f"{bucket.url}/o/{name}.txt"
        shell.refold("map", *given, "--", "cat", status=status, **bucket.variables)

    assert bucket.sizes("o") == {"o/a.txt": 4, "o/b.txt": 2, "o/all.txt": 6}
