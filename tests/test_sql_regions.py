"""Circles and polygons that move: the answer is the plain macros', and only the rim is computed."""

import functools
import random

import pytest

import globe
import refold
from desk import TINY, answer, assert_same, connect, from_scratch, macros
from effort import long, only, rounds, some
from internals import chunks_of

ROWS = 12_000
FINE = {"chunk_size": 512, "split_size": 1536}
SUMS = "SELECT count(*), sum(id), bit_xor(hash(id)) FROM 'points.csv' WHERE {}"


@functools.cache
def sorted_points():
    rng = random.Random(0)
    points = (globe.random_point(rng) for _ in range(ROWS))
    rounded = [(round(lat, 3), round(lon, 3)) for lat, lon in points]
    return sorted(rounded, key=lambda point: globe.hilbert_key(*point, bits=8))


def write(desk, points=None):
    rows = (f"{at},{lat},{lon}\n" for at, (lat, lon) in enumerate(points or sorted_points()))
    desk.write("points.csv", "id,lat,lon\n" + "".join(rows).replace("None", ""))


def with_no_places():
    points, rng = [*sorted_points()], random.Random(0)
    for point in globe.NO_PLACES:
        points.insert(rng.randrange(ROWS), point)
    return points


def share(run):
    return run.report.rows_evaluated / ROWS


def circle(lat, lon, metres=8e6):
    return f"within_distance(lat, lon, {lat}, {lon}, {metres})"


def polygon(corners):
    return f"within_polygon(lat, lon, {corners})"


def notched(lat, lon):
    corners = [(-60, -80), (-60, 80), (60, 80), (40, 0), (60, -80)]
    return [[lat + y, (lon + x + 180) % 360 - 180] for y, x in corners]


MOVING = {
    "a circle across the date line": lambda by: circle(by, 179 + by),
    "a concave polygon across the date line": lambda by: polygon(notched(by, 179 + by)),
    "a circle around a pole": lambda by: circle(88 + by, 30),
    "a polygon around a pole": lambda by: polygon([[-20 - by, x] for x in range(0, 360, 60)]),
    "outside a circle": lambda by: f"NOT {circle(by, by)}",
    "either shape": lambda by: f"({circle(by, 0)} OR {polygon(notched(0, 50 + by))})",
    "both shapes": lambda by: f"{circle(by, 0, 1e7)} AND {polygon(notched(0, by))}",
    "the centre first": lambda by: f"within_distance({by}, 0, lat, lon, metres := 8e6)",
}


@pytest.mark.parametrize("case", only([*MOVING], "a concave polygon across the date line"))
def test_a_moved_shape_costs_its_rim(desk, case):
    write(desk)
    first, moved = (desk.agrees(SUMS.format(MOVING[case](by)), **FINE) for by in (0, 0.5))
    inside = moved.rows[0][0] / ROWS
    assert inside < share(first) < inside + 0.2
    assert 0 < share(moved) < share(first) - inside / 4


@pytest.mark.parametrize("seed", some(range(6), 1))
def test_random_shapes_over_points_with_gaps(desk, seed):
    rng, points = random.Random(seed), with_no_places()

    def shape():
        is_round = rng.random() < 0.4
        call = circle(*globe.random_circle(rng)) if is_round else polygon(globe.random_polygon(rng))
        return rng.choice(["", "", "NOT "]) + call

    for _ in range(rounds(1, 15)):
        points[rng.randrange(ROWS)] = globe.random_point(rng)
        write(desk, points)
        joined = rng.choice([" AND ", " OR "]).join(shape() for _ in range(rng.choice([1, 1, 2])))
        desk.agrees(SUMS.format(joined), **rounds(TINY, FINE))


@long
@pytest.mark.parametrize(
    ("condition", "most"),
    [
        (f"NOT {circle(10, 10, -1)}", 1),
        (circle(10, 10, 0), 0.05),
        (circle(90, 0, 0), 0.3),
        (circle(0, 0, "'inf'"), 1),
        (f"NOT {circle(0, 0, 'NULL')}", 0.05),
        (f"NOT {circle(95, 0)} OR {circle(0, 0, 1e6)}", 0.2),
        (f"NOT {polygon('[[0, 0], [95, 0], [0, 9]]')}", 0),
        (polygon([[-90, -180], [-90, 180], [90, 180], [90, -180]]), 1),
        (polygon([[90, 0], [80, -10], [80, 10]]), 0.3),
        (f"{circle(0, 0)} OR id < 9", 1),
        (f"{circle(0, 0)} OR within_distance(lon, lat, 0, 0, 1e6)", 1),
        (f"{circle(0, 0, 'id * 1000')} AND {circle(0, 0)} IS NOT false", 1),
    ],
)
def test_odd_shapes(desk, condition, most):
    write(desk, points := with_no_places())
    run = desk.agrees(SUMS.format(condition), **FINE)
    assert run.report.rows_evaluated <= most * len(points)


@long
def test_the_rim_is_right_for_splits_that_only_touch_it(desk):
    grid = [(10.0 * y, 10.0 * x) for y in range(-9, 10, 3) for x in range(-18, 19, 3)]
    write(desk, [point for point in grid for _ in range(400)])
    rng = random.Random(0)
    for _ in range(12):
        desk.agrees(SUMS.format(polygon([[*one] for one in rng.sample(grid, 4)])), **FINE)
        centre, other = rng.sample(grid, 2)
        desk.agrees(SUMS.format(circle(*centre, globe.distance(*centre, *other))), **FINE)


@long
def test_with_a_window_on_time_and_a_centre_as_parameters(desk):
    points = [point for day in range(4) for point in sorted_points()[day::4]]
    rows = (f"{at},2026-03-0{1 + 4 * at // ROWS},{y},{x}\n" for at, (y, x) in enumerate(points))
    desk.write("points.csv", "id,day,lat,lon\n" + "".join(rows))
    script = SUMS.format(f"day >= $day AND {circle('$lat', 0, 1e7)}")
    desk.agrees(script, {"day": "2026-03-03", "lat": 0}, **FINE)
    assert share(desk.agrees(script, {"day": "2026-03-04", "lat": 0.5}, **FINE)) < 0.17


@long
@pytest.mark.parametrize(
    "script",
    [
        "SET VARIABLE area = {corners}; " + SUMS.format(polygon("getvariable('area')")),
        "SET VARIABLE lat = {by}; " + SUMS.format(circle("getvariable('lat')", 0)),
        SUMS.format(polygon("'{corners}'")),
        SUMS.format(polygon("[[{by} + 60 * sin(i), 80 * cos(i)] FOR i IN range(6)]")),
        "{macros}" + SUMS.format(polygon("{corners}")),
        """CREATE VIEW v AS SELECT id, {{y: lat, x: lon}} AS spot FROM 'points.csv';
           SELECT id FROM v WHERE within_polygon(v.spot.y, v.spot.x, {corners})""",
        """SELECT count(*) FROM 'points.csv' AS a JOIN 'points.csv' AS b USING (id)
           WHERE within_polygon(a.lat, a.lon, {corners})""",
        *(
            f"""SELECT count(*), sum(id)
                FROM read_csv('points.csv', types = {{{{lat: '{kind}', lon: '{kind}'}}}})
                WHERE {polygon("{corners}")}"""
            for kind in ("FLOAT", "DECIMAL(6, 3)", "VARCHAR")
        ),
        SUMS.format(
            "lat::VARCHAR <> '' AND within_distance(lat::DECIMAL(6, 3), lon, {by}, 0, 8e6)"
        ),
        SUMS.format("within_distance(lat::INTEGER, lon::SMALLINT, {by}, 0, 8e6)"),
    ],
)
def test_other_spellings_and_types(desk, script):
    write(desk)
    for by in (0, 0.5):
        given = {"by": by, "corners": notched(by, 0), "macros": macros()}
        run = desk.agrees(script.format(**given), **FINE)
    assert 0 < share(run) < 0.4


@pytest.mark.parametrize("ending", only(["csv", "jsonl", "parquet"], "csv"))
def test_the_note_on_scattered_rows_has_a_query_that_sorts_them(desk, ending):
    count = 300_000 if ending == "parquet" else 4000
    source = f"it's.{ending}".replace("'", "''")
    connect().execute(f"""COPY (
        SELECT range AS id, hash(id, 1) % 18000 / 100 - 90 AS "the lat",
               hash(id, 2) % 36000 / 100 AS x
        FROM range({count})) TO '{source}' {"(ROW_GROUP_SIZE 20000)" * (ending == "parquet")}""")
    script = (
        """SELECT count(*) FROM (SELECT "the lat" AS lat, x AS lon FROM '{}') WHERE {}""".format
    )
    scattered = desk.sql(script(source, circle(0, 0, 3e6)), **TINY)
    [note] = scattered.report.notes
    assert scattered.report.rows_evaluated == count

    desk.sql(note.partition("To sort them: ")[2])

    run = desk.sql(script(f"sorted.{ending}", circle(0, 0, 3e6)), **TINY)
    assert run.rows == scattered.rows
    assert not run.report.notes
    assert run.report.rows_evaluated < 0.4 * count


@pytest.mark.parametrize(
    "macro",
    some(
        [
            "within_distance(lat, lon, lat0, lon0, metres) AS lat::INTEGER % 2 = 0",
            "refold_haversine(angle) AS angle::INTEGER % 2",
        ],
        1,
    ),
)
def test_a_users_own_macro_is_no_window(desk, macro):
    write(desk, sorted_points()[:2000])
    desk.agrees(f"CREATE OR REPLACE TEMP MACRO {macro}; {SUMS.format(circle(0, 0))}", **TINY)


def test_a_note_on_corners_whose_longitude_stands_first(desk):
    write(desk, [(37.7, -122.4)])
    run = desk.sql(SUMS.format(polygon([[-123, 37], [-122, 37], [-122.5, 38]])))
    assert "The latitude comes first" in run.report.notes[0]


def test_through_a_connection(desk):
    write(desk, sorted_points()[::3])
    script, shares = SUMS.format(circle("$lat", 0)), []
    with chunks_of(TINY["chunk_size"]):
        con = refold.connect(cache_dir=desk.cache, split_size=TINY["split_size"])
        for lat in (80, 80.5):
            ours = answer(con.sql(script, params={"lat": lat}))
            shares.append(share(con))
    assert_same(ours, from_scratch(script, {"lat": 80.5}))
    assert 0 < shares[1] < 0.75 * shares[0]


@long
def test_a_dry_run_and_a_check(desk):
    write(desk)
    script = SUMS.format(polygon(notched(0, 0)))
    assert "is a window over points.csv" in " ".join(
        desk.sql(script, dry_run=True, **FINE).report.plan
    )
    desk.agrees(script, check=True, **FINE)
