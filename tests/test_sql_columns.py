"""Parsed columns: every query shares them, they follow their files, and losing them costs time."""

import gzip
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from effort import every, long, rounds
from refold.cache.stamp import Observation
from refold.inputs.source import Source
from shell import eventually

ROWS = 9000
SMALL = {"chunk_size": 4096, "split_size": 40_000}


def values(count=ROWS, start=0):
    return [
        {"id": at, "kind": "abc"[at % 3], "price": at % 977 / 4, "day": f"2026-03-{at % 28 + 1:02}"}
        | {"note": f"note number {at * 7919 % 1000}"}
        for at in range(start, start + count)
    ]


def spelt(name, rows, has_header=True):
    if ".csv" in name:
        lines = [",".join(map(str, row.values())) for row in rows]
        lines = [",".join(rows[0])] * has_header + lines
    else:
        lines = map(json.dumps, rows)
    data = "".join(f"{line}\n" for line in lines).encode()
    return gzip.compress(data, 1) if name.endswith(".gz") else data


def share(run):
    return run.report.computed_bytes / run.report.input_bytes


def tables(desk, *action):
    done = desk.run("cache", *(action or ["info"]), "--json", "--cache-dir", desk.cache)
    return json.loads(done.stdout)["tables"]


def packs(desk):
    """The largest results."""
    return sorted(desk.cache.glob("v1/results/*/*"), key=os.path.getsize, reverse=True)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.csv.gz", "t.jsonl.gz"])
def test_a_new_query_parses_only_new_columns_and_nothing_is_unpacked_to_disk(
    desk, monkeypatch, name
):
    monkeypatch.setattr(Source, "_write_copy", None)
    desk.write(name, spelt(name, values()))

    assert share(desk.agrees(f"SELECT kind, sum(price) FROM '{name}' GROUP BY 1")) == 1
    known = desk.agrees(f"SELECT max(price) FROM '{name}' WHERE kind <> 'a'")
    assert (share(known), known.report.rows_evaluated) == (0, ROWS)
    assert share(desk.agrees(f"SELECT min(day), count(kind) FROM '{name}'")) == 1
    assert share(desk.agrees(f"SELECT day, avg(price) FROM './{name}' GROUP BY 1")) == 0

    [table] = tables(desk)
    assert (table["table"], table["columns"]) == ([os.path.abspath(name)], ["day", "kind", "price"])


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_first_run_reads_its_file_once(desk, monkeypatch, name):
    desk.write(name, spelt(name, values()).rstrip())
    monkeypatch.setattr(Source, "open_chunks", None)

    run = desk.agrees(f"SELECT day, sum(price), max(note) FROM '{name}' GROUP BY 1")

    assert run.report.scanned_bytes == run.report.computed_bytes == os.path.getsize(name)


def test_a_dry_run_foresees_what_will_be_parsed(desk):
    desk.write("t.csv", spelt("t.csv", values()))
    for script in ["SELECT sum(id) FROM 't.csv'"] * 2 + ["SELECT max(id) FROM 't.csv'"]:
        desk.append("t.csv", spelt("t.csv", values(1), has_header=False))
        foreseen = desk.sql(script, dry_run=True, **SMALL).report

        assert foreseen.computed_bytes == 0
        assert foreseen.would_compute_bytes == desk.agrees(script, **SMALL).report.computed_bytes


def test_logs_share_their_columns_through_a_rotation(desk, monkeypatch):
    monkeypatch.setattr(Source, "_write_copy", None)
    line = '10.0.0.{0} - - [0{1}/Mar/2026:10:00:{0:02} +0100] "GET /{2} HTTP/1.1" 200 {2}\n'
    days = ["".join(line.format(n % 60, day, n) for n in range(5000)) for day in (1, 2, 3)]
    table = "read_access_log('access.log*')"
    desk.write("access.log", days[1])
    desk.write("access.log.1.gz", gzip.compress(days[0].encode()))
    desk.agrees(f"SELECT ts::DATE, sum(bytes) FROM {table} GROUP BY 1")
    os.rename("access.log.1.gz", "access.log.2.gz")
    desk.write("access.log.1.gz", gzip.compress(days[1].encode()))
    desk.write("access.log", days[2])

    assert 0.3 < share(desk.agrees(f"SELECT max(ts), max(bytes) FROM {table}")) < 0.4


def test_another_type_or_a_copy_of_the_file_takes_no_parsing(desk):
    desk.write("t.csv", spelt("t.csv", values()))
    desk.agrees("SELECT sum(id), sum(price) FROM 't.csv'", **SMALL)
    desk.append("t.csv", b"2.5,a,1,2026-03-01,late\n")
    shutil.copy("t.csv", "copy.csv")

    widened = desk.agrees("SELECT sum(id), sum(price) FROM 't.csv'", **SMALL)
    assert widened.columns[0][1] == "DOUBLE"
    assert share(widened) < 0.05
    assert share(desk.agrees("SELECT max(price::VARCHAR) FROM 't.csv'", **SMALL)) == 0
    assert share(desk.agrees("SELECT min(price) FROM 'copy.csv'", **SMALL)) < 0.01


@pytest.mark.parametrize("seed", range(rounds(1, 20)))
def test_random_queries_between_random_edits(desk, seed):
    rng, rows, name = random.Random(seed), values(), ["t.csv", "t.jsonl"][seed % 2]
    seen = {}
    for step in range(rounds(5, 25)):
        at = rng.randrange(len(rows))
        match rng.randrange(4):
            case 0:
                rows[at] |= {rng.choice(["id", "price"]): rng.choice([7, 0.5, -3, 10**12])}
            case 1:
                del rows[at]
            case 2:
                rows += values(20, ROWS + 20 * step)
        desk.write(name, spelt(name, rows))
        used = rng.sample([*rows[0]], rng.randint(1, 3))
        items = ", ".join(f"min({one}), count(DISTINCT {one})" for one in used)
        run = desk.agrees(f"SELECT {items} FROM '{name}'", **SMALL)
        if all(one in seen for one in used):
            assert share(run) <= 0.05 * max(step - seen[one] for one in used), step
        seen |= dict.fromkeys(used, step)


def test_a_query_that_fails_early_leaves_the_columns_as_they_were(desk):
    desk.write("a.csv", spelt("a.csv", values()))
    desk.agrees("SELECT sum(price) FROM '*.csv'")
    desk.write("b.csv", spelt("b.csv", values(start=ROWS)))
    desk.write("c.csv", "1,oops\n2,5\n3,6\n")
    assert "header=false" in desk.error("SELECT sum(price) FROM '*.csv'")
    os.remove("c.csv")

    run = desk.agrees("SELECT max(price) FROM '*.csv'")
    assert run.report.computed_bytes <= os.path.getsize("b.csv")


def flipped(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage", every(2, [flipped, lambda path: os.truncate(path, 900), Path.unlink])
)
def test_damage_is_noticed_once_and_mended(desk, damage):
    desk.write("t.csv", spelt("t.csv", values()))
    desk.agrees("SELECT max(note) FROM 't.csv'", **SMALL)
    damage(packs(desk)[0])

    [warning] = desk.agrees("SELECT min(note) FROM 't.csv'", **SMALL).report.warnings
    assert "damaged" in warning
    assert not desk.agrees("SELECT count(note) FROM 't.csv'", **SMALL).report.warnings
    assert share(desk.agrees("SELECT count(DISTINCT note) FROM 't.csv'", **SMALL)) == 0


def test_a_pack_never_serves_another_column(desk):
    desk.write("t.csv", "a,b\n" + "".join(f"{at * 7919},{-at * 7907}\n" for at in range(ROWS)))
    desk.agrees("SELECT sum(a), sum(b) FROM 't.csv'")
    one, other = packs(desk)[:2]
    other.unlink()
    shutil.copy(one, other)

    assert "damaged" in desk.agrees("SELECT max(a), max(b) FROM 't.csv'").report.warnings[0]


def test_the_columns_of_every_query_follow_a_rename(desk):
    desk.write("t.csv", spelt("t.csv", values()))
    eventually(lambda: Observation.take("t.csv").settled)
    desk.agrees("SELECT sum(id) FROM 't.csv'")
    desk.agrees("SELECT sum(price) FROM 't.csv'")
    os.rename("t.csv", "moved.csv")

    assert share(desk.agrees("SELECT max(id), max(price) FROM 'moved.csv'")) == 0


def test_a_rerun_that_scans_while_duckdb_loads_reads_its_file_once(desk):
    program = (
        "import sys, refold, refold.inputs.source as s; s.Source.open_chunks = None;"
        "run = refold.sql(\"SELECT sum(id) FROM 't.csv'\", cache_dir=sys.argv[1]);"
        "print(run.value.fetchall()[0][0], run.report.scanned_bytes, run.report.computed_bytes)"
    )
    for first in (1, 2):
        desk.write("t.csv", "id,pad\n" + "".join(f"{first},{at:0200}\n" for at in range(22_000)))
        eventually(lambda: Observation.take("t.csv").settled)
        printed = subprocess.check_output([sys.executable, "-c", program, desk.cache])

        assert [*map(int, printed.split())] == [22_000 * first, *[os.path.getsize("t.csv")] * 2]


def test_columns_that_would_not_fit_serve_their_run_and_leave_the_job(desk, monkeypatch):
    monkeypatch.setenv("REFOLD_CACHE_SIZE", "600kB")
    desk.write("t.csv", spelt("t.csv", values(4 * ROWS)))
    script = "SELECT max(note), sum(id) FROM 't.csv'"
    with monkeypatch.context() as patch:
        patch.setattr(Source, "open_chunks", None)
        report = desk.agrees(script, split_size=200_000).report
    assert not report.warnings
    assert "REFOLD_CACHE_SIZE" in report.notes[0]
    assert not tables(desk)

    desk.append("t.csv", spelt("t.csv", values(1), has_header=False))
    assert 0 < share(desk.agrees(script, split_size=200_000)) < 0.35


def test_columns_are_evicted_before_the_jobs_that_used_them(desk, monkeypatch):
    desk.write("t.csv", spelt("t.csv", values(4 * ROWS)))
    desk.agrees("SELECT max(note) FROM 't.csv'")
    desk.agrees("SELECT sum(price) FROM 't.csv'")
    assert tables(desk, "prune")[0]["columns"] == ["note", "price"]

    monkeypatch.setenv("REFOLD_CACHE_SIZE", "400kB")
    desk.agrees("SELECT 1 FROM 't.csv' LIMIT 1")

    assert tables(desk)[0]["columns"] == ["price"]
    assert not desk.agrees("SELECT max(note) FROM 't.csv'").report.tasks_run


@long
def test_appends_and_rewrites_do_not_pile_up(desk, monkeypatch):
    monkeypatch.setattr("refold.jobs.sql.formats.rows._SMALL", 0)
    desk.write("t.csv", spelt("t.csv", values(500)))
    for day in range(20):
        desk.append("t.csv", spelt("t.csv", values(100, 1000 * day), has_header=False))
        desk.sql("SELECT max(note) FROM 't.csv'", chunk_size=1024, split_size=1 << 20)
    assert share(desk.agrees("SELECT min(note) FROM 't.csv'", chunk_size=1024)) == 0
    labelled = desk.cache.glob("v1/results/*/*")
    assert sum(b"note number" in p.read_bytes() and p.stat().st_size > 1500 for p in labelled) < 9

    sizes = []
    for night in range(5):
        desk.write("t.csv", spelt("t.csv", values(start=night * 10**6 + night)))
        desk.sql("SELECT max(note) FROM 't.csv'")
        sizes.append(tables(desk)[0]["size"])
    assert sizes[-1] < 1.2 * min(sizes)
    assert max(sizes) < 2 * min(sizes)


@pytest.mark.parametrize(
    "script",
    every(
        3,
        [
            "WITH a AS (FROM t), b AS (SELECT * FROM a) SELECT max(price) FROM b",
            "SELECT max(COLUMNS('pr.*')) FROM t",
            "SELECT max(u.price) FROM (SELECT t AS u FROM t)",
            "WITH w AS (FROM t) SELECT (SELECT max(id) FROM w) x, bin FROM histogram(w, price)",
            "CREATE TABLE w(price INT); CREATE MACRO m() AS (SELECT max(price) FROM w);"
            "WITH w AS (FROM t) SELECT max(id), m() FROM w",
            "SELECT max(p) FROM t AS u(i, k, p)",
            "SELECT max(u) FROM t AS u",
            "SELECT max(#3) FROM t",
            "SELECT max(p) FROM (SELECT * RENAME price AS p FROM t)",
            "WITH a(i, k, p) AS (FROM t) SELECT max(p) FROM a",
            "SELECT max(c) FROM (SELECT 1 a, 'x' b, 2 c, NULL d, 'y' e UNION ALL FROM t)",
            "SELECT max(price_1) FROM (FROM t AS a JOIN t AS b USING (id))",
            "SELECT id FROM t AS a WHERE EXISTS (FROM t WHERE price > 10 * a.price + 240)",
            "SELECT id FROM (FROM t ORDER BY 3 DESC, 1 LIMIT 3)",
            "SELECT max(j.price) FROM (t AS a JOIN (SELECT 976 AS id) USING (id)) AS j",
            "SELECT max(a) FROM (PIVOT t ON kind IN ('a') USING max(id) GROUP BY price)",
            "SELECT column_type FROM (DESCRIBE t)",
        ],
    ),
)
def test_a_column_that_is_used_without_its_name_has_its_type(desk, script):
    desk.write("t.csv", spelt("t.csv", values(1000)))
    desk.agrees(f"CREATE VIEW t AS FROM 't.csv'; {script}", incremental=None)


def test_a_column_is_typed_by_the_others_whatever_was_asked_before(desk):
    desk.write("t.csv", "n;share;late\n1.200;0,5;1\n3.400;2,25;2\n")
    assert desk.sql("SELECT sum(n) FROM 't.csv'").rows == [(4600,)]

    desk.write("t.jsonl", '{"a": 1}\n' * 5000 + '{"a": 1, "b": 2, "c": 1, "c": 2}\n')
    assert "'c' twice" in desk.error("SELECT sum(c) FROM 't.jsonl'")
    assert desk.sql("SELECT sum(a), sum(b) FROM 't.jsonl'").rows == [(5001, 2)]


def test_ignored_lines_of_json_do_not_depend_on_the_columns_that_are_used(desk):
    desk.write("t.jsonl", b'{"a":1,"b":"x"}\n{"a":2,"b":"caf\xe9"}\n{"a":4,"b":"\\u00e9"}\n')
    for items in ("sum(a)", "sum(a), max(b)"):
        desk.agrees(f"SELECT {items} FROM read_ndjson('t.jsonl', ignore_errors=true)")


def test_a_step_that_only_picks_columns_stores_no_copy_of_them(desk):
    desk.write("t.csv", spelt("t.csv", values(120_000)))
    script = "SELECT kind, median(price), first(id) FILTER (id > 119998) FROM 't.csv' GROUP BY 1"
    assert not desk.agrees(script).report.tasks_run
    desk.append("t.csv", spelt("t.csv", values(1), has_header=False))

    run = desk.agrees(script, check=True)

    assert (run.report.rows_evaluated, run.reasons) == (120_001, "t.csv changed")
    assert 0 < share(run) < 0.05
