"""The k nearest points to each query, with NumPy.

    python nearest.py POINTS QUERIES [K]

Both files have a name and then the coordinates in each line, with commas between them.
"""

import io
import sys
from typing import Any, NamedTuple

import numpy

import refold

Array = numpy.ndarray[Any, Any]

# The distances from so many queries to a split's points fit in the processor's cache.
QUERIES_AT_A_TIME = 128


class Nearest(NamedTuple):
    """A row for each query, from its nearest point on. The distances are squared."""

    distances: Array
    names: Array


def parse(data: bytes) -> tuple[Array, Array]:
    lines = [line.partition(b",") for line in data.splitlines() if line.strip()]
    rows = io.BytesIO(b"\n".join(coordinates for _, _, coordinates in lines))
    names = numpy.array([name for name, _, _ in lines])
    return names, numpy.loadtxt(rows, delimiter=",", ndmin=2) if lines else numpy.empty((0, 0))


def nearest_in(data: bytes, queries: Array, k: int) -> Nearest:
    names, points = parse(data)
    points, k = points.reshape(-1, queries.shape[1]), min(k, len(names))
    lengths, distances, chosen = (points**2).sum(axis=1), [], []
    for start in range(0, len(queries), QUERIES_AT_A_TIME):
        some = queries[start : start + QUERIES_AT_A_TIME]
        squared = -2 * some @ points.T
        squared += lengths
        chosen.append(squared.argpartition(k - 1, axis=1)[:, :k])
        found = numpy.take_along_axis(squared, chosen[-1], axis=1)
        distances.append(found + (some**2).sum(axis=1, keepdims=True))
    return best(numpy.vstack(distances), names[numpy.vstack(chosen)], k)


def merge(left: Nearest, right: Nearest, k: int) -> Nearest:
    distances = numpy.hstack([left.distances, right.distances])
    return best(distances, numpy.hstack([left.names, right.names]), k)


def best(distances: Array, names: Array, k: int) -> Nearest:
    order = distances.argsort(axis=1, kind="stable")[:, :k]
    return Nearest(*(numpy.take_along_axis(one, order, axis=1) for one in (distances, names)))


def main(points_path: str, queries_path: str, k: int) -> None:
    with open(queries_path, "rb") as file:
        names, queries = parse(file.read())
    run = refold.fold(
        points_path,
        map=lambda data: nearest_in(data, queries, k),
        merge=lambda left, right: merge(left, right, k),
    )
    for name, found in zip(names.tolist(), run.value.names.tolist(), strict=True):
        print(b",".join([name, *found]).decode())
    print(f"computed {run.report.computed_bytes:,} bytes of points", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 5)
