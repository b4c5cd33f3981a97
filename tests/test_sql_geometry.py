"""What the geometry macros mean in plain DuckDB, and when refold provides them."""

import math
import random

import duckdb
import pyarrow as pa
import pytest

import globe
import refold
from desk import connect, macros
from effort import long, rounds, some

SQUARE = "[[0, 0], [0, 10], [10, 10], [10, 0]]"
NEAR = "within_distance(1, 1, 1, 1.001, 200)"
OWN = "MACRO within_distance(a, b, c, d, e) AS 'own'"


@pytest.fixture(scope="module")
def plain():
    return connect().execute(macros())


def on_points(plain, expression, points, **parameters):
    lats, lons = zip(*points, strict=True)
    plain.register("points", pa.table({"lat": lats, "lon": lons}))
    rows = plain.execute(f"SELECT {expression} FROM points", parameters or None).fetchall()
    return [value for (value,) in rows]


def test_circles_against_the_angle_between_vectors(plain):
    rng = random.Random(0)
    for _ in range(rounds(15, 300)):
        points = [globe.random_point(rng) for _ in range(200)]
        lat0, lon0, metres = globe.random_circle(rng)
        found = on_points(plain, f"within_distance(lat, lon, {lat0}, {lon0}, {metres})", points)
        for point, is_inside in zip(points, found, strict=True):
            assert is_inside == (globe.distance(*point, lat0, lon0) <= metres), (point, lat0, lon0)


def test_polygons_against_exact_arithmetic(plain):
    rng = random.Random(0)
    for _ in range(rounds(10, 400)):
        corners = globe.random_polygon(rng)
        points = [*(globe.random_point(rng) for _ in range(100)), *map(tuple, corners)]
        found = on_points(plain, "within_polygon(lat, lon, $corners)", points, corners=corners)
        path = globe.unrolled(corners)
        for point, is_inside in zip(points, found, strict=True):
            assert is_inside == globe.is_in_polygon(*point, path), (point, corners)


def test_the_key_follows_a_hilbert_curve(plain):
    rng = random.Random(0)
    points = [globe.random_point(rng) for _ in range(500)]
    keys = on_points(plain, "hilbert_key(lat, lon)", points)
    assert keys == [globe.hilbert_key(*point) for point in points]


def test_what_is_no_place_gives_null(plain):
    every = f"""[within_distance(lat, lon, 0, 0, 1e9), within_distance(0, 0, lat, lon, -1),
                 within_polygon(lat, lon, {SQUARE}), hilbert_key(lat, lon) > 0,
                 within_polygon(1, 1, [[0, 0], [0, 5], [lat, lon]])]"""
    assert on_points(plain, every, globe.NO_PLACES) == [[None] * 5] * len(globe.NO_PLACES)


CIRCLES = {
    "0, 0, 0, 1, 111195.09": True,
    "0, 0, 0, 1, 111195.07": False,
    "40.5, -73.25, 40.5, 286.75, 0": True,
    "90, 10, 90, -120, 0": True,
    "0, 180, 0, -180, 0": True,
    "1, 1, 1, 1, -1": False,
    "1, 1, 1, 1, '-inf'": False,
    "33.3, 20, -33.3, -160, 20015115": True,
    "33.3, 20, -33.3, -160, 'inf'": True,
    "1, 1, 1, 1, 'nan'": None,
    "1, 1, 1, 1, NULL": None,
    "'1.5', 2::TINYINT, 1.5::FLOAT, 2.0, '10'": True,
}
# Each with points inside, and points outside.
POLYGONS = [
    (SQUARE, [(0, 0), (10, 10), (5, 10), (0, 5), (5, 360)], [(5, 10.000001), (11, 0), (-1, 10)]),
    ("[[0, 170], [0, -170], [9, -170], [9, 170]]", [(5, 180), (5, -180), (5, 185)], [(5, 0)]),
    ("[[0, 170], [0, 180], [0, -180], [0, -170], [9, 180]]", [(5, 180)], [(5, 0), (-5, 180)]),
    ("[[80, -180], [80, -60], [80, 60], [80, 180]]", [(90, 7), (85, 180)], [(79, 0), (-90, 0)]),
    ("[[-60, 0], [-60, 120], [-60, 240]]", [(-90, 7), (-60, 180)], [(0, 0), (90, 0)]),
    ("[[90, 0], [80, -10], [80, 10]]", [(90, 100), (85, 0)], [(89, 100)]),
    ("[[-90, -180], [-90, 180], [90, 180], [90, -180]]", [(0, 0), (90, 5), (3, 180)], []),
    ("[[60, 0], [60, 180], [60, 360], [70, 360], [70, 0]]", [(65, -5), (65, 0)], [(75, 5)]),
    ("[[0, 0], [0, 180], [9, 180], [9, 0]]", [(5, 90)], [(5, -90)]),
    ("[[0, 0], [10, 10], [0, 10], [10, 0]]", [(5, 1), (5, 5)], [(1, 5)]),
    ("'[[1, 1], [1, 1], [1, 1]]'", [(1, 1)], [(0, 1), (1, 2)]),
]


def test_known_circles(plain):
    calls = ", ".join(f"within_distance({arguments})" for arguments in CIRCLES)
    assert (
        dict(zip(CIRCLES, plain.execute(f"SELECT {calls}").fetchall()[0], strict=True)) == CIRCLES
    )


def test_known_polygons_from_a_column(plain):
    cases = [
        {"corners": corners.strip("'"), "lat": float(lat), "lon": float(lon), "is_inside": not side}
        for corners, *sides in POLYGONS
        for side, points in enumerate(sides)
        for lat, lon in points
    ]
    nothing = [
        "[]",
        "[[0, 0], [2, 2]]",
        "[[0, 0], [0, 5], [5, 5, 5]]",
        "[[0, 0], [0, 5], NULL]",
        None,
    ]
    cases += ({"corners": one, "lat": 1.0, "lon": 1.0, "is_inside": None} for one in nothing)
    plain.register("cases", pa.Table.from_pylist(cases))
    wrong = "FROM cases WHERE within_polygon(lat, lon, corners) IS DISTINCT FROM is_inside"
    assert plain.execute(wrong).fetchall() == []


def test_the_querys_own_names_are_not_taken_for_those_in_the_macros(plain):
    names = "ring pairs pair side whole y segments boundary box band p cell path level x1 y1 west"
    table = f"(SELECT {', '.join(f'5 AS {name}' for name in names.split())}) AS e"
    calls = f"within_polygon(p, e.x1, {SQUARE}), hilbert_key(cell, level) = hilbert_key(5, 5)"
    assert plain.execute(f"SELECT {calls} FROM {table}").fetchall() == [(True, True)]


@pytest.mark.parametrize(
    ("script", "value"),
    some(
        [
            (
                f"CREATE TABLE t AS SELECT {NEAR} AS a; CREATE {OWN}; SELECT a || {NEAR} FROM t",
                "trueown",
            ),
            (f"ATTACH 'own.db'; USE own; SELECT {NEAR}", "own"),
            (f"CREATE TEMP {OWN}; SELECT {NEAR}", "own"),
            (f"CREATE MACRO near() AS {NEAR}; SELECT near()", True),
            (f"ATTACH ':memory:' AS other; USE other; SELECT {NEAR}", True),
            (f"FROM query('SELECT {NEAR}')", True),
        ],
        2,
    ),
)
def test_a_script_has_the_macros_unless_it_has_its_own(desk, script, value):
    with duckdb.connect("own.db") as stored:
        stored.execute(f"CREATE {OWN}")
    assert desk.sql(script).rows == [(value,)]


def test_a_connection_has_the_macros_unless_it_has_its_own(desk):
    con = refold.connect(cache_dir=desk.cache)
    for _ in range(2):
        con.begin()
        assert con.execute(f"SELECT {NEAR}").fetchone() == (True,)
        con.rollback()
    con.execute(f"CREATE VIEW v AS SELECT {NEAR}")
    assert con.cursor().execute("FROM v").fetchone() == (True,)
    con.execute(f"CREATE {OWN}")
    assert con.execute(f"SELECT {NEAR}").fetchone() == ("own",)


@long
def test_a_database_stores_none_of_them(desk):
    with refold.connect("places.db", cache_dir=desk.cache) as con:
        con.execute("CREATE TABLE t (key BIGINT)")
        con.executemany("INSERT INTO t VALUES (hilbert_key(?, ?))", [(1, 2), (math.nan, 2)])
        assert con.sql("SELECT count(key) FROM t").fetchall() == [(1,)]
    with duckdb.connect("places.db") as con:
        assert con.execute("FROM duckdb_functions() WHERE NOT internal").fetchall() == []
