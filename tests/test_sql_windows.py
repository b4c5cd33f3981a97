"""Conditions whose bounds move: the answer is DuckDB's, and only the edges are computed."""

import datetime
import random
import re

import pytest

from desk import TINY, connect
from effort import every, long, only, rounds, some
from refold import RefoldError

START = datetime.datetime(2026, 3, 1)
ROWS = 12_000
SUMS = "SELECT kind, count(*), sum(n), avg(n) FROM 'events.csv' WHERE {} GROUP BY ALL"


def moment(minutes):
    return START + datetime.timedelta(minutes=minutes)


def events(count=ROWS, start=0):
    rng = random.Random(start)
    rows = ((moment(at), at, rng.choice("abc"), rng.randrange(100)) for at in range(start, count))
    return [",".join(map(str, row)) + "\n" for row in rows]


def write(desk, rows):
    desk.write("events.csv", "ts,id,kind,n\n" + "".join(rows))


def share(run, rows=ROWS):
    return run.report.rows_evaluated / rows


def between(start, end):
    return f"ts BETWEEN '{moment(start)}' AND '{moment(end)}'"


@pytest.mark.parametrize(
    "script",
    every(
        8,
        [
            SUMS.format("ts BETWEEN '{a}' AND '{z}'"),
            SUMS.format("n > 5 AND '{a}' <= ts AND ts < TIMESTAMPTZ '{z}'"),
            SUMS.format("id * 2 > {i} * 2.0 AND id::DOUBLE <= {j}"),
            SUMS.format("strftime(ts, '%Y-%m-%d %H:%M') BETWEEN '{a}' AND '{z}'"),
            "SELECT id, n FROM 'events.csv' WHERE id BETWEEN {i} AND {j} AND n % 9 = 7",
            "SELECT median(n) FROM 'events.csv' WHERE id BETWEEN {i} AND {j}",
            "SELECT id FROM 'events.csv' WHERE id BETWEEN {i} AND {j} ORDER BY n, id LIMIT 5",
            """CREATE VIEW recent AS SELECT ts AS t, n FROM 'events.csv' WHERE ts >= '{a}';
           SELECT count(DISTINCT n), max(t) FROM recent WHERE t < '{z}'""",
            """SELECT name, sum(n) FROM 'events.csv' JOIN 'kinds.csv' USING (kind)
           WHERE ts BETWEEN '{a}' AND '{z}' GROUP BY ALL""",
            """SELECT sum(n) FROM (FROM 'events.csv' WHERE id >= {i} UNION ALL
           FROM 'events.csv' WHERE id >= {i} + 9) WHERE id < {j}""",
        ],
    ),
)
def test_a_moved_window_costs_its_edges(desk, script):
    write(desk, events())
    desk.write("kinds.csv", "kind,name\na,first\nb,second\n")
    shares = []
    for i, j in [(3000, 9000), (3060, 9060), (3061, 9050), (6000, 6060)][: rounds(2, None)]:
        bounds = {"i": i, "j": j, "a": moment(i), "z": moment(j)}
        shares.append(share(desk.agrees(script.format(**bounds), **TINY)))
    assert 0.45 < shares[0] / script.count("'events.csv'") < 0.55
    assert max(shares[1:]) < 0.04 * script.count("'events.csv'")


def test_random_edits_and_moves_with_late_future_and_missing_times(desk):
    rng, rows, start, width = random.Random(0), events(), 2000, 6000
    script = SUMS.format("ts >= $a AND ts < $z")
    for step in range(rounds(4, 14)):
        at, odd = (
            rng.randrange(len(rows)),
            rng.choice(["", moment(-5), moment(10**6), moment(5000)]),
        )
        edit = rng.choice(["odd", "delete", "append", "none"])
        if edit == "append":
            rows += events(ROWS + 50 * step + 50, ROWS + 50 * step)
        elif edit != "none":
            rows[at : at + 20 * (edit == "delete")] = [f"{odd},0,a,1\n"]
        write(desk, rows)
        start, width = start + rng.randrange(-30, 100), width + rng.randrange(-50, 50)

        run = desk.agrees(script, {"a": moment(start), "z": moment(start + width)}, **TINY)
        assert not step or share(run) < 0.2, step
    assert "the window over events.csv changed" in run.reasons


def test_with_default_sizes_a_zone_map_is_fine_only_on_the_edges(desk):
    rng, script, start = random.Random(0), SUMS.format("ts BETWEEN $a AND $z"), 2000
    # A fine split has at most 3% of these 34 MB, and a coarse one four times as much.
    rows = [f"{row[:-1]},{rng.randbytes(1400).hex()}\n" for row in events()]
    for step in range(rounds(3, 12)):
        rows[rng.randrange(ROWS)] = f"{moment(-5) if step == 1 else ''},0,a,1,\n"
        desk.write("events.csv", "ts,id,kind,n,text\n" + "".join(rows))
        start += rng.randrange(1, 100)
        bounds = {"a": moment(start), "z": moment(start + 6000)}
        assert share(desk.agrees(script, bounds)) < (0.09 if step else 0.56), step

    told = " ".join(desk.sql(script, bounds, dry_run=True).report.plan)
    [counts] = re.findall(r"(\d+) splits are inside, (\d+) on an edge and (\d+)", told)
    assert sum(map(int, counts)) < 34


def test_inside_a_window_the_results_are_those_of_the_query_without_it(desk):
    write(desk, events())
    desk.agrees(SUMS.replace("WHERE {}", ""), **TINY)
    assert share(desk.agrees(SUMS.format(between(1000, 11_000)), **TINY)) < 0.03


@pytest.mark.parametrize(
    "bound", only(["NULL", "'2020-01-01'", "'2030-01-01'", "'infinity'"], "NULL", "'2020-01-01'")
)
@pytest.mark.parametrize("operator", only(["=", "<", ">="], ">="))
def test_a_window_over_all_or_nothing(desk, operator, bound):
    write(desk, events(3000))
    desk.write("kinds.csv", "kind\n" + "a\n" * 60_000 * (operator == "<") + "b\n")
    joined = " JOIN 'kinds.csv' USING (kind)" * (bound == "'2020-01-01'")
    script = f"SELECT count(*), avg(n) FROM 'events.csv'{joined} WHERE ts {operator} {bound}"
    desk.agrees(script, **TINY)


@long
def test_a_window_within_one_split_and_a_day_as_a_parameter(desk):
    write(desk, events())
    assert desk.agrees(SUMS.format("id = 5000"), **TINY).rows
    assert desk.agrees(SUMS.format("id BETWEEN 5000 AND 5001.5"), **TINY).rows
    for day in ("2026-03-02", "2026-03-03"):
        assert share(desk.agrees(SUMS.format("ts::DATE = $day"), {"day": day}, **TINY)) < 0.15


@pytest.mark.parametrize("bound", some(["now()", "current_timestamp", "ago(INTERVAL 0 DAY)"], 1))
def test_the_last_days_by_the_clock(desk, bound):
    now = datetime.datetime.now(datetime.UTC)
    times = (now - datetime.timedelta(hours=ROWS - at, minutes=-30) for at in range(ROWS))
    write(desk, [f"{ts},{at},{'ab'[at % 2]},{at % 7}\n" for at, ts in enumerate(times)])
    script = f"""WITH recent AS (FROM 'events.csv' WHERE ts >= {bound} - INTERVAL 5000 HOUR)
                 SELECT kind, count(*), sum(n) FROM recent GROUP BY ALL"""
    assert share(desk.agrees(script, **TINY)) < 0.45
    assert share(desk.agrees(script, check=True, **TINY)) < 0.02


@long
def test_on_rows_in_no_order_the_clock_runs_last_and_nothing_is_parsed_again(desk):
    random.Random(0).shuffle(rows := events())
    write(desk, rows)
    script = SUMS.format(f"ts < now() - (now() - TIMESTAMPTZ '{moment(4000.5)}')")
    assert [share(desk.agrees(script, **TINY)) for _ in range(2)] == [1, 0]


@long
def test_a_raw_log_with_lines_that_do_not_parse(desk):
    form = '::1 - - [%d/%b/%Y:%H:%M:%S +0000] "GET / HTTP/1.1" 200 7\n'
    lines = [moment(at).strftime(form) if at % 97 else "noise\n" for at in range(6000)]
    desk.write("access.log", "".join(lines))
    parsed = r"strptime(regexp_extract(line, '\[(.*) \+', 1), '%d/%b/%Y:%H:%M:%S')"
    for script in [
        "SELECT count(*), sum(bytes) FROM read_access_log('access.log') WHERE ts >= $a",
        f"SELECT count(*) FROM (FROM read_lines('access.log') WHERE line != 'noise') "
        f"WHERE {parsed} >= $a",
        f"SELECT count(*) FROM read_lines('access.log') WHERE line != 'noise' AND {parsed} >= $a",
    ]:
        desk.agrees(script, {"a": moment(3000)}, **TINY)
        assert share(desk.agrees(script, {"a": moment(3030)}, **TINY), 6000) < 0.03


def test_rows_outside_count_for_types_and_cause_no_errors_of_their_own(desk):
    rows = [
        row.replace(",a,", ",1,").replace(",b,", ",2,").replace(",c,", ",3,") for row in events()
    ]
    rows[10], rows[2990] = f"{moment(10)},10,1,2.5\n", f"{moment(2990)},2990,nought,1\n"
    write(desk, rows)
    script = "SELECT sum(kind::INT), sum(n) FROM 'events.csv' WHERE "

    assert desk.agrees(script + between(3000, 9000), **TINY).columns[1][1] == "DOUBLE"
    assert "nought" in desk.error(script + between(2900, 9000), **TINY)


def test_a_value_that_fails_outside_the_window_fails_as_in_duckdb(desk):
    write(desk, [*events(), "never,0,a,1\n"])
    with pytest.raises(RefoldError, match="never"):
        desk.sql(SUMS.format(f"ts::TIMESTAMP < '{moment(100)}'"), **TINY)


def test_local_times_that_the_clocks_skip(desk):
    # In Berlin, 02:30 on that day comes out after 03:00.
    write(desk, [f"{moment(28 * 1440 + at / 30)},{at},a,1\n" for at in range(9000)])
    for minute in range(5, 60, rounds(26, 13)):
        condition = f"ts >= TIMESTAMPTZ '2026-03-29 01:{minute:02}:00+00'"
        desk.agrees("SET TimeZone = 'Europe/Berlin'; " + SUMS.format(condition), **TINY)


@long
def test_a_moving_box_reads_its_edges(desk):
    def curve(at, bit):
        return sum((at >> (2 * place + bit) & 1) << place for place in range(7)) / 2

    points = "".join(f"{curve(at, 0)},{curve(at, 1)},{at % 9}\n" for at in range(1 << 14))
    desk.write("places.csv", "lat,lon,n\n" + points)
    script = """SELECT count(*), sum(n) FROM 'places.csv'
                WHERE lat BETWEEN $s AND $s + 50 AND lon BETWEEN $w AND $w + 50"""
    corners = [(5, 5), (5.5, 5.5), (6, 5.5)]
    runs = [
        desk.agrees(script, {"s": s, "w": w}, chunk_size=512, split_size=1024) for s, w in corners
    ]
    shares = [share(run, 1 << 14) for run in runs]
    assert shares[0] > 0.6
    assert shares[1] < 0.4
    assert shares[2] < 0.9 * shares[1]


def test_parquet_and_hive_partitions(desk):
    write(desk, events(32_000))
    table = "SELECT *, id // 2048 AS part FROM 'events.csv'"
    connect().execute(f"""COPY ({table}) TO 'events.parquet' (ROW_GROUP_SIZE 2048);
                          COPY ({table}) TO 'parts' (PARTITION_BY part)""")
    for source, value in [("events.parquet", "id // 2048"), ("parts/*/*.csv", "part")]:
        script = f"SELECT sum(n) FROM '{source}' WHERE {value} BETWEEN $a AND $a + 7"
        desk.sql(script, {"a": 5}, split_size=20_000)
        assert share(desk.agrees(script, {"a": 6}, split_size=20_000), 32_000) < 0.2


def test_a_dry_run_shows_the_window(desk):
    write(desk, events())
    run = desk.sql(SUMS.format(between(3000, 9000)), dry_run=True, **TINY)
    assert "2 on an edge" in " ".join(run.report.plan)
    assert 0.45 < run.report.would_compute_bytes / run.report.input_bytes < 0.55


@pytest.mark.parametrize("zone", ["Pacific/Pago_Pago", "Pacific/Kiritimati"])
def test_the_date_is_that_of_the_scripts_time_zone(desk, zone):
    write(desk, events(10))
    clock = "current_date, hour(localtimestamp), hour(localtime), timezone(current_time)"
    desk.agrees(f"SET TimeZone = '{zone}'; SELECT count(*), {clock} FROM 'events.csv'")


@long
def test_bounds_from_a_variable_and_from_a_macro_named_as_the_clock(desk):
    write(desk, events())
    for minutes in (6000, 6060):
        setting = f"SET VARIABLE since = '{moment(minutes)}'; "
        run = desk.agrees(setting + SUMS.format("ts >= getvariable('since')"), **TINY)
    assert share(run) < 0.02
    macro = f"CREATE MACRO today() AS DATE '{moment(3000):%F}'; "
    assert desk.agrees(macro + SUMS.format("ts >= today()"), incremental=False, **TINY).rows


def test_an_equality_that_guards_the_compared_value(desk):
    desk.write("mixed.csv", "kind,v\n" + "".join(f"n,{at}\nt,hello\n" for at in range(15_000)))
    script = "SELECT count_if(kind = 'n') FROM 'mixed.csv' WHERE kind = 'n' AND v::INT >= $a"
    assert [share(desk.agrees(script, {"a": a}, **TINY), 30_000) < 0.03 for a in (5000, 5100)][1]


def test_a_collation_among_the_types_is_left_to_duckdb(desk):
    write(desk, events(100))
    table = "read_csv('events.csv', types = {'kind': 'VARCHAR COLLATE NOCASE'})"
    desk.agrees(f"SELECT count(*) FROM {table} WHERE kind >= 'B'", incremental=False)
