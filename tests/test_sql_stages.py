"""The rules for joins, windows and groups, against plain DuckDB on every night."""

import itertools
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pipelines
from desk import connect
from effort import every, long, rounds, some
from pipelines import FILES, OPERATORS, Nights
from refold.jobs.sql.execute.stages import choice, costs, storage
from refold.jobs.sql.formats import rows as table_rows

SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 12)))


@pytest.fixture
def forced(monkeypatch):
    """Each rule is taken, whatever it costs."""
    monkeypatch.setattr(costs, "MOST_SHARE", 1000)
    monkeypatch.setattr(costs, "_NOISE", 1000)
    monkeypatch.setattr(choice, "leaves_few_rows", lambda *_: False)


def failures(run):
    whys = [*(one["why"] for one in run.report.stage_tree), *run.report.reasons]
    return [why for why in whys if "failed" in why]


def stages(run):
    """All but the last, which is the query that gives the answer."""
    tree = run.report.stage_tree
    last = max(at for at, one in enumerate(tree) if not one["depth"])
    return [*tree[:last], *tree[last + 1 :]]


@pytest.mark.parametrize("operator", every(6, OPERATORS))
@pytest.mark.usefixtures("forced")
def test_each_rule_follows_changes_on_any_side(desk, monkeypatch, operator):
    monkeypatch.setattr(costs, "MOST_COMPARED", 0)
    nights, query = Nights(desk, 1), operator.format(a=FILES[0], b=FILES[1])
    # The join makes a stage even of what looks at one row at a time.
    script = f"CREATE TABLE t AS FROM ({query}) JOIN range(1) ON true; FROM t"
    desk.agrees(script)

    for names in ("p", "q", "pq", "pq")[: rounds(3, 4)]:
        for name in names:
            nights.edit(name, 12)
        run = desk.agrees(script)

        assert {one["outcome"] for one in stages(run)} <= {"patched", "reused"}, stages(run)
        assert run.report.rows_evaluated <= 24 * query.count(".csv")


@pytest.mark.parametrize("seed", some(SEEDS, 1))
@pytest.mark.usefixtures("forced")
def test_random_scripts_over_random_nights(desk, monkeypatch, seed):
    rng, nights = random.Random(seed), Nights(desk, seed)
    if seed % 3 == 1:
        monkeypatch.setattr(storage, "_FEW_ROWS", 0)
    statements, relations = pipelines.script(rng)
    queries = [pipelines.query(rng, relations), *(f"FROM {name}" for name in relations)]
    outputs = [f"SELECT {at} AS output, * FROM ({one})" for at, one in enumerate(queries)]
    # The second shares its stages with the first, and meets several nights' changes at once.
    scripts = [
        ";\n".join([*statements, " UNION ALL ".join(some)]) for some in (outputs[1:], outputs)
    ]

    for night in range(rounds(4, 8)):
        for script in scripts[: 1 + (night % 3 == 0)]:
            assert not failures(desk.agrees(script, incremental=None))
        nights.night()


SHOP = Path(__file__).parent.parent / "examples" / "shop"
OUTPUTS = [f"{name}.csv" for name in ("daily", "sprees", "cohorts", "percentiles", "channels")]
REPORT = """
    CREATE TABLE latest AS FROM 'p.csv' QUALIFY rank() OVER (PARTITION BY k ORDER BY n) = 1;
    CREATE TABLE joined AS SELECT l.*, q.g AS tag FROM latest l LEFT JOIN 'q.csv' q USING (k);
    COPY (SELECT g, sum(n) FROM joined GROUP BY g ORDER BY g) TO 'sums.csv';
    COPY (SELECT tag, count(*) FROM joined GROUP BY tag ORDER BY tag) TO 'tags.csv';
    SELECT k % 2, max(x) FROM latest GROUP BY 1 ORDER BY 1;
"""


def outcomes(run):
    """Of each statement, by the start of its name."""
    tree = run.report.stage_tree
    return {one["name"].partition(":")[0]: one["outcome"] for one in tree if not one["depth"]}


def ran(run):
    return [name for name, outcome in outcomes(run).items() if outcome != "reused"]


@pytest.mark.parametrize("flags", some([[], ["--appended"], ["--shuffled"]], 1), ids=str)
def test_the_shop_is_patched_from_its_third_night(desk, monkeypatch, flags):
    monkeypatch.setattr(table_rows, "_SMALL", 0)
    monkeypatch.setattr(costs, "SMALL_FILE", 0)
    script = (SHOP / "report.sql").read_text()
    for night in range(3):
        subprocess.run(
            [sys.executable, SHOP / "export.py", str(night), "30000", *flags], check=True
        )
        run = desk.sql(script)
        ours = [(desk / name).read_text() for name in OUTPUTS]
    connect().execute(script)

    assert ours == [(desk / name).read_text() for name in OUTPUTS]
    whole = [one["name"] for one in run.report.stage_tree if one["outcome"] == "run whole"]
    assert [name for name in whole if " by " in name or ":" in name] == [
        "median, quantile_cont by segment"
    ]
    assert run.report.rows_evaluated < 600
    assert run.report.computed_bytes < run.report.input_bytes / 50


def test_an_edit_to_a_statement_runs_that_and_what_reads_it(desk):
    Nights(desk, 0)
    first = desk.command(REPORT)

    last = desk.command(REPORT.replace("max(x)", "min(x)"))
    joined = desk.command(REPORT.replace("q.g AS tag", "upper(q.g) AS tag"))

    assert ran(joined) == ["table joined", "sums.csv", "tags.csv"]
    assert joined.stdout == first.stdout
    assert (ran(last), last.stdout != first.stdout) == (["the query on line 6"], True)


@pytest.mark.usefixtures("forced")
def test_an_output_is_written_only_if_its_rows_or_its_file_have_changed(desk):
    nights = Nights(desk, 0)
    desk.sql(REPORT)
    stamps = [(desk / name).stat().st_mtime_ns for name in ("sums.csv", "tags.csv")]
    for row in nights.rows["q"][:9]:
        row[1] = "new"
    nights.write("q")

    run = desk.sql(REPORT)

    assert (desk / "sums.csv").stat().st_mtime_ns == stamps[0]
    assert "new" in (desk / "tags.csv").read_text()
    assert (outcomes(run)["table latest"], outcomes(run)["sums.csv"]) == ("reused", "reused")

    sums = (desk / "sums.csv").read_text()
    desk.write("sums.csv", sums.replace("a", "b"))
    assert outcomes(desk.sql(REPORT))["sums.csv"] == "run whole"
    assert (desk / "sums.csv").read_text() == sums


@pytest.mark.usefixtures("forced")
def test_all_outputs_agree_on_a_tie(desk):
    nights = Nights(desk, 2)
    script = """
        CREATE TABLE one AS FROM 'p.csv' QUALIFY row_number() OVER (PARTITION BY g ORDER BY n) = 1;
        CREATE TABLE sums AS SELECT g, sum(k) AS k, sum(x) AS x FROM one GROUP BY g;
        SELECT g, k, x FROM one EXCEPT ALL FROM sums"""

    for _ in range(4):
        nights.edit("p", 20)
        assert desk.sql(script).rows == []


@pytest.mark.parametrize(
    ("value", "before", "after"),
    [
        ("v::DOUBLE", "0.0", "-0.0"),
        ("[v::DOUBLE]", "0.0", "-0.0"),
        ("v::INTERVAL", "1 month", "30 days"),
        ("v::HUGEINT", str(2**100), str(2**100 + 1)),
    ],
)
@pytest.mark.usefixtures("forced")
def test_values_that_are_equal_or_close_and_look_different_are_told_apart(
    desk, value, before, after
):
    script = f"""CREATE TABLE t AS SELECT k, {value} AS v FROM read_csv('t.csv', all_varchar=true)
                 JOIN range(3) ON k::INT = range; SELECT k, v::VARCHAR FROM t"""
    for text in (before, after):
        desk.write("t.csv", f"k,v\n1,{text}\n2,{before}\n")
        run = desk.agrees(script)

    assert outcomes(run)["table t"] == "patched"


@pytest.mark.usefixtures("forced")
def test_a_log_gains_from_files_that_grow_come_and_go(desk, monkeypatch):
    monkeypatch.setattr(table_rows, "_SMALL", 0)
    script = """CREATE TABLE t AS SELECT *, n - lag(n) OVER (PARTITION BY k ORDER BY n) AS gap
                FROM 'logs/*/*.csv'; SELECT day, count(*), max(gap) FROM t GROUP BY day"""
    for day in range(6):
        rows = (f"{day * 10 + at % 15},{day * 1000 + at}\n" for at in range(300))
        desk.write(f"logs/day={day}/a.csv", "k,n\n" + "".join(rows))
        if day > 2:
            (desk / f"logs/day={day - 3}/a.csv").unlink()
            desk.append(f"logs/day={day - 1}/a.csv", b"1,%d\n" % -day)
        run = desk.agrees(script)

    assert (outcomes(run)["table t"], run.report.rows_evaluated) == ("patched", 602)


@long
@pytest.mark.usefixtures("forced")
def test_the_cache_stays_steady_and_may_lose_any_file(desk, monkeypatch):
    monkeypatch.setattr(storage, "_FEW_ROWS", 0)
    nights, counts = Nights(desk, 3), []
    for night in range(rounds(12, 30)):
        nights.edit("p", 3)
        desk.agrees(REPORT, ordered=True)
        files = [
            one for one in desk.cache.glob("v1/results/*/*") if b"DUCK" in one.read_bytes()[:16]
        ]
        counts.append(len(files))
        if night % 4 == 3:
            nights.rng.choice(files).write_bytes(b"damaged")

    assert max(counts) <= counts[0] * (1 + storage._MOST_LOGS)
    assert any(later < earlier for earlier, later in itertools.pairwise(counts))


def test_why_and_a_dry_run_show_the_tree_and_the_closing_line_claims_no_more(desk):
    nights = Nights(desk, 0)
    desk.command(REPORT)
    nights.edit("q", 2)
    desk.append("q.csv", b"1,new,1,1\n")
    tags = (desk / "tags.csv").read_text()

    dry = desk.command(REPORT, "--dry-run")
    assert re.search(r"(?m)^table latest: rank by k +reused$", dry.stdout)
    assert re.search(r"(?m)^  groups by tag +patched ", dry.stdout)
    assert (desk / "tags.csv").read_text() == tags

    desk.command(REPORT, "--check")
    done = desk.command(REPORT.replace("max(x)", "median(x)"))
    why = desk.run("why", "--cache-dir", desk.cache).stdout.decode()
    assert re.search(r"(?m)^  median by \(k % 2\) +run whole +\d+ +3 +[\d.]+ s +no earlier", why)
    assert "reused 100%" not in done.stderr
    assert "of 8 stages 6 reused, 2 run whole" in done.stderr


def test_a_lone_query_gets_stages_once_its_large_input_changes_all_over(desk, monkeypatch):
    monkeypatch.setattr(costs, "SMALL_FILE", 0)
    nights = Nights(desk, 0, (4000, 100, 1))
    query = "SELECT q.g, sum(p.n), count(*) FROM 'p.csv' p JOIN 'q.csv' q USING (k) GROUP BY 1"
    for _ in range(3):
        nights.edit("p", 60)
        run = desk.agrees(query, chunk_size=1024)

    assert [one["outcome"] for one in stages(run)] == ["patched"]
    assert run.report.rows_evaluated <= 120


@pytest.mark.parametrize("ending", ["parquet", "json"])
@pytest.mark.usefixtures("forced")
def test_a_small_table_without_a_delta_gets_one_by_comparison(desk, ending):
    nights = Nights(desk, 4)
    script = f"CREATE TABLE t AS FROM 'p.csv' p LEFT JOIN 'q.{ending}' q USING (k, g); FROM t"
    for _ in range(2):
        nights.edit("q")
        connect().execute(f"COPY (FROM 'q.csv') TO 'q.{ending}'" + " (ARRAY)" * (ending == "json"))
        run = desk.agrees(script)

    assert [one["outcome"] for one in stages(run)] == ["patched", "run whole"]


_FIRST = "FROM 'p.csv' QUALIFY row_number() OVER (PARTITION BY k ORDER BY x, g, n) = 1"
IN_ORDER = [
    f"CREATE VIEW v AS {_FIRST} ORDER BY x, k; CREATE TABLE t AS FROM v LIMIT 30",
    f"CREATE TABLE t AS SELECT x, k {_FIRST} ORDER BY #1, #2",
    f"CREATE TABLE t AS SELECT k {_FIRST} ORDER BY -x, k OFFSET 3",
    "CREATE TABLE u AS FROM 'p.csv' ORDER BY ALL; CREATE TABLE t AS SELECT k, n / (SELECT sum(n) "
    "FROM u) FROM u",
    "CREATE TABLE t AS SELECT DISTINCT n AS k, k FROM 'p.csv' ORDER BY k, 1, 2",
    f"CREATE TABLE t AS {_FIRST} ORDER BY k; SET default_order = 'DESC'",
    "CREATE TABLE t AS SELECT k, list(n) FROM 'p.csv' GROUP BY k ORDER BY k",
    "CREATE TABLE t AS SELECT k, row_number() OVER () FROM 'p.csv' WHERE n > 2",
]


@pytest.mark.parametrize("script", every(2, IN_ORDER))
@pytest.mark.usefixtures("forced")
def test_what_sees_an_order_gets_it(desk, script):
    nights = Nights(desk, 5)
    for night in range(3):
        desk.agrees(f"{script}; FROM t", ordered=True)
        nights.edit("p", 20)
        if night:
            nights.rng.shuffle(nights.rows["p"])
            nights.write("p")
    desk.agrees(f"{script}; FROM t", ordered=True)


@pytest.mark.parametrize("rows", ["DISTINCT ON (k) *", "*"])
@pytest.mark.usefixtures("forced")
def test_a_sorted_table_is_patched_and_read_in_order(desk, monkeypatch, rows):
    monkeypatch.setattr(costs, "MOST_COMPARED", 0)
    nights = Nights(desk, 6)
    script = f"""CREATE TABLE t AS SELECT {rows} FROM 'p.csv' ORDER BY k, -n, g, x;
                 CREATE TABLE j AS FROM t JOIN 'q.csv' USING (k);
                 SELECT *, (SELECT count(*) FROM j) FROM t LIMIT 50"""
    for _ in range(3):
        nights.edit("p", 9)
        run = desk.agrees(script, ordered=True)

    assert outcomes(run)["table t"] == "patched"
    assert outcomes(run)["table j"] != "run whole"
