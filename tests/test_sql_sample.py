"""`refold sql --sample`."""

import functools
import random

import numpy
import pytest

import refold
from desk import connect, from_scratch
from effort import every, long, only
from internals import Clusters, Measure, Observation, estimates
from shell import eventually

SMALL = {"chunk_size": 1024, "split_size": 1500}
SUMS = """SELECT kind, count(*) AS c, sum(n) AS s, avg(price) AS a
          FROM 'sales.csv' GROUP BY ALL ORDER BY 1"""


@functools.cache
def sales(count, seed=0):
    rng = random.Random(seed)
    rows = ((rng.choice("aab"), at % 1000, round(rng.expovariate(1), 3)) for at in range(count))
    return "".join(f"{kind},{n},{price}\n" for kind, n, price in rows)


@pytest.fixture
def desk(desk):
    desk.write("sales.csv", "kind,n,price\n" + sales(50_000))
    return desk


def holds(run, exact):
    return [
        row[3 * at - 1] <= truth[at] <= row[3 * at]
        for row, truth in zip(run.rows, exact.rows, strict=True)
        for at in (1, 2, 3)
    ]


@long
def test_runs_close_in_on_the_exact_answer(desk):
    exact, widths, held, computed = from_scratch(SUMS), [], [], 0
    for _ in range(5):
        run = desk.sql(SUMS, sample=0.22, seed=1, **SMALL)
        computed += run.report.computed_bytes
        assert computed + run.report.unseen_bytes == run.report.input_bytes
        assert run.report.computed_bytes < 0.26 * run.report.input_bytes
        widths.append(run.rows[0][6] - run.rows[0][5])
        if run.report.unseen_bytes:
            held += holds(run, exact)
            assert "estimate" in run.report.warnings[0]
            assert "Rare groups" in run.report.warnings[0]

    names = ["kind", *(name + end for name in "csa" for end in ("", "_low", "_high"))]
    assert [name for name, _ in run.columns] == names
    assert [run.columns[at] for at in (0, 1, 4, 7)] == exact.columns
    assert widths == sorted(widths, reverse=True)
    assert sum(held) >= 0.8 * len(held) > 0
    for row, (kind, *truth) in zip(run.rows, exact.rows, strict=True):
        assert row[0] == kind
        assert row[1:] == pytest.approx(numpy.repeat(truth, 3), rel=1e-12)
    assert desk.agrees(SUMS, **SMALL).report.computed_bytes == 0


@long
def test_what_an_exact_run_left_counts_as_exact(desk):
    desk.agrees(SUMS, **SMALL)
    desk.append("sales.csv", sales(10_000, seed=1).encode())
    warm = desk.sql(SUMS, sample=0.05, seed=1, **SMALL)
    cold = desk.sql(SUMS, sample=0.05, seed=1, refresh=True, **SMALL)

    assert warm.report.scanned_bytes > 6 * warm.report.unseen_bytes > 0
    assert sum(holds(warm, from_scratch(SUMS))) >= 5
    assert warm.rows[0][3] - warm.rows[0][2] < (cold.rows[0][3] - cold.rows[0][2]) / 3


LINES = {
    "csv": ("n,note\n", '{},"a, b"\n', "'big.csv'"),
    "long.csv": ("n,note\r\n", "{}," + "x" * 3000 + "\r\n", "'big.long.csv'"),
    "jsonl": ("", '{{"n": {}}}\n', "'big.jsonl'"),
    "log": ("", "{} GET /a\n", "(SELECT line.split(' ')[1]::INT AS n FROM read_lines('big.log'))"),
    "broken.csv": ("n,note\n", '{},"a\n1,b"\n', "'big.broken.csv'"),
}


@pytest.mark.parametrize("ending", only(LINES, "csv"))
def test_a_new_file_is_read_only_where_it_is_drawn(desk, ending):
    header, line, table = LINES[ending]
    count = 1_300_000 // (len(line) + 1)
    path = desk.write(f"big.{ending}", (header + "".join(map(line.format, range(count)))).rstrip())
    eventually(lambda: Observation.take(str(path)).settled)
    script, options = (
        f"SELECT count(*), sum(n) FROM {table}",
        SMALL | {"split_size": 5000 if "long" in ending else 40_000},
    )
    runs = [desk.sql(script, sample=0.4, seed=1, **options) for _ in range(3)]

    # Where a record has several lines, only a scan finds its start.
    assert runs[0].report.scanned_bytes == runs[0].report.input_bytes * ("broken" in ending)
    assert runs[0].report.rows_evaluated < 0.5 * count
    assert runs[0].report.computed_bytes < 0.5 * runs[0].report.input_bytes or "broken" in ending
    assert runs[2].rows == [(count,) * 3 + (sum(range(count)),) * 3]

    desk.write(path.name, path.read_bytes().replace(b"11", b"12", 1))
    assert desk.sql(script, sample=1.0, **options).rows[0][3] == sum(range(count)) + 1


def test_blocks_that_are_longer_than_any_chunk(desk):
    path = desk.write("big.csv", "n\n" + "1\n" * 4_000_000)
    eventually(lambda: Observation.take(str(path)).settled)
    run = desk.sql("SELECT sum(n) FROM 'big.csv'", sample=0.05, chunk_size=1024, split_size=1 << 20)
    assert run.report.scanned_bytes == 0 < run.report.unseen_bytes
    assert run.rows[0][0] == pytest.approx(4_000_000, abs=5)


@long
def test_the_seed_decides_the_draw(desk):
    rows = [
        desk.sql(SUMS, sample=0.05, seed=s, refresh=True, **SMALL).rows for s in (1, 1, 2, None)
    ]
    assert rows[0][0][:7] == rows[1][0][:7]
    assert len({one[0][:7] for one in rows}) == 3


@pytest.mark.parametrize(
    "shape", only(["sorted", "skewed", "sorted and skewed"], "sorted and skewed")
)
def test_intervals_hold_the_truth_95_times_in_100(desk, shape):
    # Splits of one size in bytes, and not in rows, so that each draw can be a group of one query.
    rng, draws = numpy.random.default_rng(0), 3000
    rows = rng.integers(300, 700, 2000)
    values = rng.lognormal(0, 1.5 if shape == "skewed" else 1, rows.sum())
    values = {"sorted": numpy.arange(rows.sum()), "skewed": values}.get(shape, numpy.sort(values))
    totals = numpy.add.reduceat(values, rows.cumsum() - rows)
    drawn = numpy.concatenate([rng.choice(len(rows), 100, replace=False) for _ in range(draws)])
    at = numpy.arange(len(drawn))
    columns = at // 100, at % 100 + 1, totals[drawn], rows[drawn]
    numpy.savetxt("drawn.csv", numpy.column_stack(columns), "%d,%d,%f,%d")

    measures = {
        "c": Measure("n", None, "BIGINT", is_count=True),
        "s": Measure("y", None, "DOUBLE"),
        "a": Measure("y", "n", "DOUBLE"),
    }
    source = "read_csv('drawn.csv', names = ['k', 'cluster', 'y', 'n'])"
    found = estimates(source, ["k"], measures, Clusters([500] * 100, 500 * 1900, 1900))
    for name, truth in {"c": len(values), "s": values.sum(), "a": values.mean()}.items():
        holding = f"SELECT avg(({truth} BETWEEN {name}_low AND {name}_high)::INT) FROM {found}"
        assert 0.93 <= connect().sql(holding).fetchall()[0][0] <= 0.97, name


@long
def test_intervals_are_for_splits_and_not_for_rows(desk):
    desk.write("sorted.csv", "n\n" + "".join(f"{n}\n" for n in range(200_000)))
    script, held = "SELECT avg(n), count(*) FILTER (n < 50000) FROM 'sorted.csv'", []
    for seed in range(10):
        [row] = desk.sql(script, sample=0.05, seed=seed, refresh=True, **SMALL).rows
        held += [row[1] < 99_999.5 < row[2], row[4] < 50_000 < row[5]]
        assert 10_000 < row[2] - row[1] < 70_000
    assert sum(held) >= 17


def test_splits_that_all_agree_do_not_make_an_estimate_certain(desk):
    rows = (f"{at},{500 if 130_000 < at < 130_300 else 200}\n" for at in range(100_000, 140_000))
    desk.write("even.csv", "".join(rows))
    script = "SELECT count_if(column0 > 100300), avg(column1) FROM 'even.csv'"
    [row], [truth] = desk.sql(script, sample=0.05, seed=3, **SMALL).rows, from_scratch(script).rows
    assert (row[0], row[3]) == pytest.approx((40_000, 200))
    assert row[1] < truth[0] < row[2]
    assert row[4] < truth[1] < row[5]


def test_expressions_filters_and_clauses_work_on_the_estimates(desk):
    script = """
        SELECT round(-sum(price::DECIMAL(9, 3)) / 1000, 2) AS k, upper(kind),
               count(n) FILTER (n > 5000)
        FROM 'sales.csv' WHERE n < $most AND n < epoch(now())
        GROUP BY kind HAVING count(*) > 10000 ORDER BY 2 DESC"""
    run, exact = (
        desk.sql(script, {"most": 500}, 0.1, 1, **SMALL),
        from_scratch(script, {"most": 500}),
    )
    [(value, low, high, kind, *nothing)], [(truth, *_)] = run.rows, exact.rows

    assert low < min(value, truth) <= max(value, truth) < high < low * 0.5
    assert (kind, nothing) == ("A", [0, None, None])


@pytest.mark.parametrize(
    ("script", "named"),
    every(
        2,
        [
            ("SELECT max(n) FROM {}", r"max\(n\)"),
            ("SELECT sum(n) FROM {} HAVING median(n) > 0", r"median\(n\)"),
            ("SELECT count(DISTINCT n) FROM {}", "DISTINCT n"),
            ("SELECT sum(n) / count(*) AS mean FROM {}", "the expression mean"),
            ("SELECT count(*) AS c, c * 2 AS twice FROM {}", "twice"),
            ("SELECT 1 / sum(n) AS inverse FROM {}", "the expression inverse"),
            ("SELECT avg(to_days(n::INT)) FROM {}", "avg"),
            ("SELECT sum(n) OVER () FROM {}", "OVER"),
            ("SELECT count(*) FROM {0} JOIN {0} AS b USING (n)", "a join"),
            ("SELECT count(*) FROM {} GROUP BY ROLLUP (kind)", "ROLLUP"),
            ("SELECT count(*) FROM (SELECT DISTINCT n FROM {})", "subquery"),
            ("SELECT DISTINCT kind FROM {}", "no aggregate"),
            ("FROM {}", "does not aggregate"),
            ("CREATE TABLE t AS SELECT count(*) FROM {}; FROM t", "for queries"),
        ],
    ),
)
def test_what_it_cannot_bound_is_refused_by_name(desk, script, named):
    with pytest.raises(refold.RefoldError, match=named):
        desk.sql(script.format("'sales.csv'"), sample=0.05)


def test_types_come_from_every_row_when_the_samples_will_not_do(desk):
    desk.write("late.csv", "id,n\n" + "".join(f"{at},\n" for at in range(50_000)) + "0,5\n")
    run = desk.sql("SELECT sum(n), count(*) FROM 'late.csv'", sample=0.05, seed=1, **SMALL)
    assert run.columns[0] == ("sum(n)", "HUGEINT")


@long
def test_files_of_other_layouts_and_copies(desk):
    for number in range(12):
        text = "kind,n,price\n" + sales(2000, seed=number // 2)
        desk.write(f"days/{number}.csv", text.replace(",", ";" if number // 2 % 2 else ","))
    script = SUMS.replace("sales.csv", "days/*.csv").replace(
        "'days/*.csv'", "read_csv('days/*.csv', union_by_name = true)"
    )
    runs = (desk.sql(script, sample=0.3, seed=seed, refresh=True, **SMALL) for seed in range(6))
    exact = from_scratch(script)
    assert sum(sum(holds(run, exact)) for run in runs) >= 31


def test_the_command_always_says_that_it_is_an_estimate(desk):
    desk.write("sales.csv", "kind,n,price\n" + sales(300_000))
    run = desk.command("-q", "--sample", "25%", "--seed", "3", SUMS)
    assert run.stdout.startswith("kind,c,c_low,c_high,")
    assert "estimate" in run.stderr
    assert desk.command("--sample", "25%", "--dry-run", SUMS).report.would_run_tasks
    with pytest.warns(UserWarning, match="estimate"):
        again = refold.sql(SUMS, sample="25%", cache_dir=desk.cache)
    assert 0 < again.report.unseen_bytes < run.report.unseen_bytes

    for flags in (
        ["--sample", "5"],
        ["--sample", "0%"],
        ["--seed", "1"],
        ["--sample=5%", "--check"],
    ):
        assert "--sample" in desk.command(*flags, SUMS, status=2).stderr
