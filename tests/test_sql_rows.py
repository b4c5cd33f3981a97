"""Tables that change all over: only the rows that changed are parsed and evaluated."""

import collections
import copy
import gzip
import json
import math
import os
import random
import re
import shutil

import pytest

import queries
from desk import TINY, assert_same, from_scratch
from edits import Records
from effort import every, long, rounds, some
from internals import _core, scanned
from refold.inputs.source import Source
from refold.jobs.sql.formats import rows as table_rows
from refold.jobs.sql.formats import survey_delta
from refold.jobs.sql.formats.survey import Surveyor
from refold.run.retry import Retry

SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 8)))
CHUNKS = {"chunk_size": 2048}


@pytest.fixture
def large(monkeypatch):
    """Any table is treated as one of many megabytes is."""
    monkeypatch.setattr(table_rows, "_SMALL", 0)


class Export:
    """A file that is written anew each night, with `id,g,n,x` in each row."""

    def __init__(self, desk, name="t.csv", count=3000, header="id,g,n,x"):
        self.desk, self.name, self.header, self.rng = desk, name, header, random.Random(1)
        self.rows = [self.row(at) for at in range(count)]
        self.extra = []

    def row(self, at):
        return [at, "abcde"[at % 5], self.rng.randrange(100), self.rng.randrange(10**6) / 100]

    def night(self, changes=40, shuffles=False):
        for at in self.rng.sample(range(len(self.rows)), changes):
            self.rows[at] = self.row(self.rows[at][0])
        if shuffles:
            self.rng.shuffle(self.rows)
        self.desk.write(self.name, self.encoded([*self.rows[:999], *self.extra, *self.rows[999:]]))

    def encoded(self, rows):
        if ".csv" in self.name:
            lines = [self.header, *(",".join(map(str, row)) for row in rows)]
        elif ".jsonl" in self.name:
            lines = [json.dumps(dict(zip(self.header.split(","), r, strict=True))) for r in rows]
        else:
            request = (
                '10.0.0.1 - - [01/Mar/2026:10:00:00 +0100] "GET /{1}?{0}&{3} HTTP/1.1" 200 {2}'
            )
            lines = [request.format(*row) for row in rows]
        data = "".join(f"{line}\n" for line in lines).encode()
        return gzip.compress(data, 1) if self.name.endswith(".gz") else data

    def settle(self, *scripts):
        """Two runs, after which refold knows how it changes."""
        for _ in range(2):
            self.night()
            for script in scripts:
                self.desk.sql(script, **CHUNKS)

    def run(self, script, changes=40, shuffles=False, **options):
        self.night(changes, shuffles)
        return self.desk.agrees(script, **CHUNKS, **options)


def delta(run):
    return run.report.rows_added, run.report.rows_removed


def share(run):
    return run.report.computed_bytes / run.report.input_bytes


@pytest.mark.parametrize("seed", some(SEEDS, 1))
def test_random_queries_over_nightly_exports(desk, monkeypatch, seed):
    rng, ending = random.Random(seed), "jsonl" if seed % 3 == 1 else "csv"
    sales = Records(desk / "sales", seed, [400_000, 200_000, 0], queries.sale, ending)
    Records(desk / "shops", seed, [20_000], queries.shop, "csv")
    tables = f"read_{ending.rstrip('l')}('sales/*')", "read_csv('shops/*')"
    chosen = [queries.query(rng, *tables) for _ in range(rounds(3, 6))]
    if is_large := seed % 4 == 3:
        monkeypatch.setattr(table_rows, "_SMALL", 0)

    def held():
        return collections.Counter(str(row) for rows in sales.texts() for row in rows)

    for night in range(rounds(4, 10)):
        before, new = held(), sales.export(60)
        if is_edited := night > 4 and rng.random() < 0.3:
            sales.edit()
        # A query also meets the changes of several nights at once.
        due = [chosen[0], *(one for one in chosen[1:] if night < 2 or rng.random() < 0.7)]
        runs = [desk.agrees(sql, ordered=ordered, **TINY) for sql, ordered in due]

        if night > 1 and not is_large and chosen[0][0].count("sales/") == 1:
            assert delta(runs[0]) == ((held() - before).total(), (before - held()).total())
            assert is_edited or sum(one.report.computed_bytes for one in runs) < 200 * new + 2000


RULES = [
    "SELECT g, sum(n), avg(n), sum(x), avg(x), stddev(x), count_if(n > 50) FROM t GROUP BY g",
    "SELECT min(n), max(g), bool_or(n > 5), sum(n::DECIMAL(9, 2)) FILTER (g = 'a') FROM t",
    "SELECT g, count(DISTINCT n) FROM t WHERE id % 7 > 0 GROUP BY ALL",
    "SELECT id, x FROM t ORDER BY x DESC, id LIMIT 50",
    "SELECT id, unnest([n, -n]) FROM (SELECT * FROM t WHERE n < 30) WHERE g <> 'a'",
    "SELECT id FROM t WHERE n < 9 UNION ALL SELECT -id FROM t WHERE x < 99",
    "SELECT g, sum(b.n) FROM t a JOIN (SELECT id, n FROM t) b USING (id) WHERE x > 9 GROUP BY g",
    "SELECT id % 1000, sum(x), avg(x) FROM t GROUP BY 1",
]


@pytest.mark.parametrize("query", some(RULES, 4))
def test_a_rule_evaluates_only_the_rows_that_changed(desk, query):
    export, script = Export(desk), f"CREATE VIEW t AS FROM 't.csv'; {query}"
    export.settle(script)

    for shuffles in (False, True):
        run = export.run(script, shuffles=shuffles, ordered="GROUP" not in query)

        assert (delta(run), share(run) < 0.02) == ((40, 40), True)
        assert 40 <= run.report.rows_evaluated <= 80 * query.count("FROM t")


@pytest.mark.parametrize("name", every(2, ["t.csv", "t.csv.gz", "t.jsonl.gz", "t.jsonl", "t.log"]))
@pytest.mark.usefixtures("large")
def test_a_large_table_is_compared_in_the_scan_from_its_third_run(desk, monkeypatch, name):
    script = f"SELECT g, sum(n), avg(x) FROM '{name}' GROUP BY g"
    if name == "t.log":
        script = "SELECT path[2], sum(bytes), max(ts) FROM read_access_log('t.log') GROUP BY 1"
    export = Export(desk, name, 20_000)
    assert [delta(export.run(script, 400)) for _ in range(2)] == [(None, None)] * 2

    with monkeypatch.context() as patch:
        patch.setattr(Source, "open_chunks", None)
        patch.setattr(Surveyor, "_by_tree", None)
        run = export.run(script, 400)
    assert (delta(run), run.report.rows_evaluated, share(run) < 0.025) == ((400, 400), 800, True)

    run = export.run(script, 400, shuffles=True)
    assert run.report.rows_evaluated < 1200
    assert share(run) < 0.3


@pytest.fixture
def seeded(monkeypatch):
    """For each scan of a whole plain file, whether its chunks are seeded."""
    scans, scan = [], _core.scan_plain

    def noting(file, size, rule, *rest):
        scans.append(isinstance(rule, tuple) and bool(rule[1]))
        return scan(file, size, rule, *rest)

    monkeypatch.setattr(_core, "scan_plain", noting)
    return scans


SUMS, IN_ORDER = "SELECT g, sum(x) FROM 't.csv' GROUP BY g", "SELECT list(n) FROM 't.csv'"


@pytest.mark.usefixtures("large")
def test_an_export_takes_seeded_chunks_and_keeps_them_when_its_edits_get_few(desk, seeded):
    export = Export(desk, count=40_000)
    runs = [export.run(SUMS, changes) for changes in (400, 400, 400, 1, 1)]

    assert seeded == [False, False, True, True, True]
    assert [delta(run) for run in runs[2:]] == [(400, 400), (1, 1), (1, 1)]
    assert desk.agrees(IN_ORDER, **CHUNKS).report.scanned_bytes == 0

    with open(desk / "t.csv", "a") as file:
        file.write("40000,a,1,2.5\n")
    run = desk.agrees(SUMS, append_only=True, **CHUNKS)
    assert (delta(run), run.report.scanned_bytes < 30_000) == ((1, 0), True)


@pytest.mark.usefixtures("large")
def test_chunks_keep_their_names_while_results_rest_on_those(desk, seeded):
    export = Export(desk, count=40_000)
    for changes in (400, 400, 1):
        export.run(SUMS, changes)

    assert seeded == [False] * 3


@pytest.mark.usefixtures("large")
def test_a_doubted_file_is_read_into_its_seeded_record(desk, seeded, monkeypatch):
    export, reset = Export(desk, count=40_000), Retry.reset
    for _ in range(3):
        export.run(SUMS, 400)
    monkeypatch.setattr(Retry, "reset", lambda retry: reset(retry) or retry.doubted.add("t.csv"))

    run = desk.agrees(IN_ORDER, **CHUNKS)

    assert (run.report.scanned_bytes, seeded[-1]) == ((desk / "t.csv").stat().st_size, True)


@pytest.mark.usefixtures("large")
def test_other_jobs_never_get_a_tables_seeded_chunks(desk, seeded):
    export = Export(desk, count=40_000)
    for _ in range(3):
        export.run(SUMS, 400)

    _, read = scanned(desk, desk / "t.csv", **CHUNKS)

    assert (seeded[-2:], read) == ([True, False], (desk / "t.csv").stat().st_size)
    assert desk.agrees(IN_ORDER, **CHUNKS).report.scanned_bytes == 0


@pytest.mark.usefixtures("large")
def test_a_table_whose_rows_are_all_new_keeps_no_hashes_until_that_ends(desk):
    export, script = Export(desk, count=20_000), "SELECT g, sum(x) FROM 't.csv' GROUP BY g"

    def stored():
        done = desk.run("cache", "info", "--json", "--cache-dir", desk.cache)
        return json.loads(done.stdout)["tables"][0]["size"]

    export.run(script, 0)
    first = stored()
    assert [share(export.run(script, 20_000)) for _ in range(3)] == [1] * 3
    assert stored() < 1.1 * first
    assert [delta(export.run(script, 400)) for _ in range(2)] == [(None, None), (400, 400)]


@long
@pytest.mark.usefixtures("large")
def test_a_shuffled_table_is_parsed_in_the_scan_while_no_rule_would_gain(desk):
    export, whole = Export(desk, count=20_000), "FROM 't.csv'"
    export.settle(whole)
    assert delta(export.run(whole, 400, incremental=False)) == (400, 400)
    assert delta(export.run(whole, shuffles=True, incremental=False)) == (None, None)

    ruled = [export.run("SELECT sum(n) FROM 't.csv'", shuffles=True) for _ in range(3)]
    assert delta(ruled[-1]) == (40, 40)


def test_what_depends_on_order_sees_the_files(desk):
    export = Export(desk)
    scripts = [
        "SELECT id FROM 't.csv' WHERE n > 50 LIMIT 5 OFFSET 3",
        "SELECT id, row_number() OVER () FROM 't.csv'",
        "SELECT first(id), last(id), median(n), string_agg(g, '') FROM 't.csv'",
    ]
    export.settle(*scripts)
    export.night(0, shuffles=True)

    for script in scripts:
        run = desk.agrees(script, ordered=True, **CHUNKS)
        assert (delta(run), share(run)) == ((0, 0), 0)


# Rows that are there for two nights and then go, and what a query must then not remember of them.
GONE = {
    "a group": ([[1, "z", 5, 1.5], [2, "", 6, 2.5]], "g, count(*), sum(n) FROM t GROUP BY g"),
    "all values": ([[1, "z", 5, 1.5]], "sum(n), avg(x), min(n), count(*) FROM t WHERE g = 'z'"),
    "an extreme": ([[1, "a", 900, -5.5]], "g, max(n), min(x), arg_min(id, x) FROM t GROUP BY g"),
    "a widened type": ([[1, "a", 2.5, 1.5]], "sum(n), max(n) FROM t"),
    "a whole number": ([[1, "a", "5.0", 1.5]], "sum(n) FROM t"),
    "infinities": (
        [[1, "a", 1, "inf"], [2, "b", 1, "nan"], [3, "c", 1, "-inf"], [4, "c", 1, "inf"]],
        "g, sum(x), avg(x), max(x) FROM t GROUP BY g",
    ),
    "a vast value": ([[1, "a", 1, "1e18"]], "g, sum(x), avg(x), var_pop(x) FROM t GROUP BY g"),
    "the top rows": (
        [[at, "a", 999, 1.5] for at in range(200)],
        "id FROM t ORDER BY n DESC, id LIMIT 9",
    ),
    "copies": ([[1, "a", 1, 1.5]] * 300, "count(*), count(DISTINCT id), sum(x) FROM t"),
}


@pytest.mark.parametrize("case", every(2, GONE))
def test_rows_that_go_leave_no_trace(desk, case):
    export, (export_extra, query) = Export(desk), GONE[case]
    script, export.extra = f"CREATE VIEW t AS FROM 't.csv'; SELECT {query}", export_extra
    export.settle(script)
    export.run(script)

    for export.extra in (export_extra[: len(export_extra) // 2], [], export_extra):
        assert share(export.run(script)) < 0.15


RARE = {
    "t.csv": ["NA", "", "-5", "2.50", "1.200", "007", "12345678901234567890", "x", "01/02/2020"],
    "t.jsonl": [None, "NA", -5, 2.5, "7", 2**70, True, [1], [[]], {"a": 1}, {"b": {"c": "x"}}],
}


@pytest.mark.parametrize("name", RARE)
def test_a_patched_survey_is_the_one_from_scratch(desk, monkeypatch, name):
    export, rng, by_rule, patched = Export(desk, name), random.Random(3), Surveyor._by_rule, []

    def compared(surveyor, root, latest, rows):
        if survey := by_rule(surveyor, root, latest, rows):
            whole = surveyor._task(latest.keys).look(root.pieces(), True)
            # The number that orders the keys of one line depends on where pieces start.
            ours, theirs = (re.sub(rb"\},\d+\]", b"}]", one) for one in (survey, whole))
            patched.append(ours == theirs)
        return survey

    monkeypatch.setattr(Surveyor, "_by_rule", compared)
    monkeypatch.setattr(survey_delta, "_FIRST_HEAD", 4000)
    for _ in range(rounds(10, 60)):
        export.night(400)
        for at in rng.sample(range(rng.choice([50, 3000])), 3):
            export.rows[at][rng.choice([2, 3])] = rng.choice(RARE[name])
        export.night(0)
        desk.sql(
            f"SELECT count(g), typeof(any_value(n)), typeof(any_value(x)) FROM '{name}'", **CHUNKS
        )

    assert len(patched) > 3
    assert all(patched)


@pytest.mark.timeout(600)
def test_a_float_sum_stays_as_exact_as_on_the_first_night(desk):
    export, script = (
        Export(desk, count=400),
        "SELECT id // 2, sum(x) FROM 't.csv' GROUP BY 1 ORDER BY 1",
    )
    for _ in range(rounds(5, 1000)):
        export.night(60)
        run = desk.sql(script, chunk_size=1024)

    pairs = zip(export.rows[::2], export.rows[1::2], strict=True)
    assert [total for _, total in run.rows] == pytest.approx(
        [math.fsum([one[3], other[3]]) for one, other in pairs], rel=3e-16
    )
    assert run.report.rows_evaluated <= 120


def test_a_row_that_moves_to_another_partition_has_changed(desk):
    exports = [Export(desk, f"t/p={name}/{file}.csv") for name, file in ("a1", "a2", "b1")]
    script = "SELECT p, sum(id), count(*) FROM 't/*/*.csv' GROUP BY p"
    named = "SELECT filename, sum(id) FROM read_csv('t/*/*.csv', filename=true) GROUP BY 1"
    for _ in range(2):
        for export in exports:
            export.night()
        desk.sql(script, **CHUNKS)
        desk.sql(named, **CHUNKS)
    for other, moved in zip(exports[1:], (5, 3), strict=True):
        other.rows[7:7] = [exports[0].rows.pop(100 * at) for at in range(moved)]
    for export in exports:
        export.night(0)

    assert delta(desk.agrees(script, **CHUNKS)) == (3, 3)
    desk.agrees(named, **CHUNKS)
    shutil.move("t/p=b", "t/p=c")
    assert delta(desk.agrees(script, **CHUNKS)) == (3003, 3003)


ODD_LINES = {
    "t.csv": ["", ",,,", "id,g,n,x", "Total,a,1,1.5", '7,"two\nlines",1,1.5', '7,5" disk,1,1.5'],
    "t.jsonl": ["", "null", '{"id": 7} {"id": 8}', '{"id": 7, "late": 1}', ' {"n": 1, "id": 2}\r'],
    "t.log": ["", "no request", '10.0.0.1 - - [yesterday] "GET / HTTP/1.1" 200 1'],
}


@pytest.mark.parametrize("name", ODD_LINES)
def test_odd_lines_are_read_and_named_as_from_scratch(desk, name):
    export, rng = Export(desk, name), random.Random(2)
    script = (
        "FROM read_access_log('t.log')"
        if name == "t.log"
        else f"SELECT COLUMNS(*)::TEXT FROM '{name}'"
    )
    for night in range(rounds(4, 20)):
        export.night(shuffles=night % 4 == 3)
        lines = (desk / name).read_text().split("\n")
        for odd in rng.sample(ODD_LINES[name], 2) * 2:
            lines.insert(rng.randrange(100, len(lines) - 1), odd)
        desk.write(name, "\n".join(lines))

        run = desk.sql(script, **CHUNKS)
        (other := copy.copy(desk)).cache = desk.cache.with_name(f"fresh-{night}")
        fresh = other.sql(script, **CHUNKS)

        assert_same(run, fresh, ordered=True)
        assert {*fresh.report.warnings} <= {*run.report.warnings}
        assert all(
            "in the last run" in one for one in {*run.report.warnings} - {*fresh.report.warnings}
        )


def test_a_fault_among_new_rows_is_named_by_its_line_and_costs_no_later_run(desk):
    export, script = Export(desk), "SELECT g, sum(n) FROM 't.csv' GROUP BY g"
    export.settle(script)
    export.extra = [[1, "a", 2]]
    export.night()
    assert "t.csv, line 1001: it has 3 fields" in desk.error(script, **CHUNKS)
    export.extra = [[1, "a", "1O", 2.5]]
    export.night(0)
    assert "t.csv, line 1001" in desk.error(script, **CHUNKS)

    export.extra = []
    assert export.run(script).report.rows_evaluated <= 160


def test_a_newly_used_column_joins_those_that_follow_the_rows(desk):
    export = Export(desk)
    old, new = "SELECT g, sum(n) FROM 't.csv' GROUP BY g", "SELECT sum(x) FROM 't.csv'"
    export.settle(old)
    assert share(export.run(new)) == 1
    desk.agrees(old, **CHUNKS)

    for _ in range(2):
        assert share(export.run(old)) < 0.02
    week = desk.agrees(new, **CHUNKS)
    assert (share(week), 70 < week.report.rows_added <= 80) == (0, True)
    assert week.report.rows_evaluated == sum(delta(week))


def test_the_command_tells_of_the_rows(desk):
    export, script = Export(desk, count=30_000), "SELECT g, sum(n) FROM 't.csv' GROUP BY g"
    for _ in range(2):
        export.night(300)
        desk.command(script)
    export.rows[5:7] = [[5, '"x, y"', 100, 0.5]]
    gone = [
        ",".join(line.split(",")[1:3]) for line in (desk / "t.csv").read_text().split("\n")[6:8]
    ]
    export.night(0)

    foreseen = desk.command("--dry-run", script)
    assert "patches its result with 1 row added to t.csv and 2 removed" in foreseen.stdout
    run = desk.command(script)
    assert "computed 17 B for 1 row added and 2 removed" in run.stderr
    assert foreseen.report.would_compute_bytes == run.report.computed_bytes

    def why(*flags):
        return desk.run("why", "--cache-dir", desk.cache, *flags).stdout.decode()

    assert "because t.csv had 1 row added and 2 removed" in why()
    assert why("--rows").split("\n") == [
        "change,g,n",
        *(f"-,{one}" for one in gone),
        '+,"x, y",100',
        "",
    ]


@pytest.mark.parametrize("nth", some(range(8), 2))
def test_losing_part_of_the_pool_costs_only_time(desk, nth):
    export, script = Export(desk), "SELECT g, sum(n), max(x) FROM 't.csv' GROUP BY g"
    export.settle(script)
    path = sorted(desk.cache.glob("v1/results/*/*"), key=os.path.getsize, reverse=True)[nth]
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 3] + bytes(64) + data[len(data) // 3 + 64 :])

    export.run(script)
    export.settle(script)
    assert share(export.run(script)) < 0.02


@long
@pytest.mark.usefixtures("large")
def test_the_cache_stays_small_over_many_nights(desk):
    export, script = Export(desk, count=200_000), "SELECT g, sum(x) FROM 't.csv' GROUP BY g"
    sizes, shares = [], []
    for _ in range(24):
        export.night(20_000)
        shares.append(share(run := desk.sql(script)))
        sizes.append(sum(path.stat().st_size for path in desk.cache.glob("v1/results/*/*")))

    assert_same(run, from_scratch(script))
    assert max(sizes) < 2.4 * sizes[0] * (16 + 5) / 5
    assert 2 < shares.count(1) < 6


def test_a_table_whose_hashes_would_not_fit_keeps_its_columns(desk, monkeypatch):
    monkeypatch.setenv("REFOLD_CACHE_SIZE", "1MB")
    export, script = Export(desk, count=40_000), "SELECT sum(n) FROM 't.csv'"
    export.night()

    assert "its rows are not compared" in desk.agrees(script).report.notes[0]
    export.night(1)
    run = desk.agrees(script)
    assert (delta(run), run.report.notes, share(run) < 0.5) == ((None, None), [], True)
