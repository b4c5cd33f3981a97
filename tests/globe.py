"""Random points and shapes, and what the geometry macros mean, worked out in other ways."""

import itertools
import math
from fractions import Fraction

RADIUS = 6_371_008.8
NO_PLACES = [
    *((lat, 10.0) for lat in (None, math.nan, math.inf, -math.inf, 90.5, -999.0)),
    *((10.0, lon) for lon in (None, math.nan, math.inf, -math.inf, 360.5, -1e300)),
]


def is_place(lat, lon):
    return lat is not None and lon is not None and abs(lat) <= 90 and abs(lon) <= 360


def random_point(rng):
    """Many lie on a coarse grid, as corners do, with the poles and the date line."""
    if rng.random() < 0.3:
        return 10.0 * rng.randint(-9, 9), 10.0 * rng.randint(-36, 36)
    return rng.uniform(-90, 90), rng.uniform(-180, 360)


def random_circle(rng):
    return *random_point(rng), rng.choice([rng.uniform(0, 2.1e7), 10 ** rng.uniform(5, 7)])


def random_polygon(rng):
    """It may be concave, cross itself or the date line, enclose a pole, and be closed or open."""
    count, (lat, lon) = rng.randint(3, 12), random_point(rng)
    kind = rng.choice(["star", "tangle", "cap"])
    if kind == "star":
        turns = sorted(rng.uniform(0, math.tau) for _ in range(count))
        reaches = [(rng.uniform(5, 60), turn) for turn in turns]
        corners = [(lat + r * math.sin(turn), lon + r * math.cos(turn)) for r, turn in reaches]
    elif kind == "tangle":
        corners = [random_point(rng) for _ in range(count)]
    else:
        corners = [(lat + rng.uniform(-25, 25), lon + 360 * at / count) for at in range(count)]
    step, west = rng.choice([10, 1 / 64]), rng.choice([-180, 0])
    corners = [(round(y / step) * step, round(x / step) * step) for y, x in corners]
    corners = [[float(max(-90, min(y, 90))), float((x - west) % 360 + west)] for y, x in corners]
    return (corners + corners[: rng.randrange(2)])[:: rng.choice([1, -1])]


def distance(lat, lon, lat0, lon0):
    """By the angle between two vectors."""

    def vector(y, x):
        y, x = math.radians(y), math.radians(x)
        return math.cos(y) * math.cos(x), math.cos(y) * math.sin(x), math.sin(y)

    one, other = vector(lat, lon), vector(lat0, lon0)
    opposite = [-part for part in other]
    return 2 * RADIUS * math.atan2(math.dist(one, other), math.dist(one, opposite))


def unrolled(corners):
    """The closed ring on a map that repeats to both sides, in exact numbers."""
    path = [tuple(map(Fraction, corners[0]))]
    for (_, start), (lat, end) in itertools.pairwise([*corners, corners[0]]):
        step = (Fraction(end) - Fraction(start) + 180) % 360 - 180
        path.append((Fraction(lat), path[-1][1] + (180 if step == -180 and end > start else step)))
    return path


def is_in_polygon(lat, lon, path):
    """By rays to the east, in each copy of the map. `path` is unrolled."""
    if abs(lat) == 90 and any(y == lat for y, _ in path):
        return True
    edges = ring = [*itertools.pairwise(path)]
    lat, lon, turns = Fraction(lat), Fraction(lon), (path[-1][1] - path[0][1]) / 360
    if turns:
        north = turns * sum((b[1] - a[1]) * (a[0] + b[0]) for a, b in ring)
        # The ring is closed beyond the pole.
        pole = 91 if north >= 0 else -91
        edges = [
            *ring,
            *itertools.pairwise([path[-1], (pole, path[-1][1]), (pole, path[0][1]), path[0]]),
        ]
    west, east = min(x for _, x in path), max(x for _, x in path)
    crossings = 0
    for turn in range(math.ceil((west - lon) / 360), math.floor((east - lon) / 360) + 1):
        x = lon + 360 * turn
        for at, ((y1, x1), (y2, x2)) in enumerate(edges):
            if not min(y1, y2) <= lat <= max(y1, y2):
                continue
            is_on_line = (x2 - x1) * (lat - y1) == (y2 - y1) * (x - x1)
            if at < len(ring) and is_on_line and min(x1, x2) <= x <= max(x1, x2):
                return True
            crossings += (y1 > lat) != (y2 > lat) and x < x1 + (lat - y1) * (x2 - x1) / (y2 - y1)
    return crossings % 2 == 1


def hilbert_key(lat, lon, bits=24):
    """By turning and mirroring the quadrant at each level."""
    side, key = 1 << bits, 0
    x = min(int((lon + 180) % 360 / 360 * side), side - 1)
    y = min(int((lat + 90) / 180 * side), side - 1)
    while side := side // 2:
        (east, x), (north, y) = divmod(x, side), divmod(y, side)
        key = 4 * key + (3 * east ^ north)
        if not north:
            x, y = (side - 1 - y, side - 1 - x) if east else (y, x)
    return key
