"""k-means. The points are parsed once, and each round works on arrays of them.

    refold spark kmeans.py POINTS K [ROUNDS]

Each line has one point's coordinates, with commas between them. The first K are the first centres.
"""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
from pyspark import SparkContext

Array = numpy.ndarray[Any, Any]


def parse(lines: Iterable[str]) -> Iterator[Array]:
    if rows := list(lines):
        yield numpy.loadtxt(rows, delimiter=",", ndmin=2)


def sums_and_counts(centres: Array, points: Array) -> Array:
    """A row for each centre: the sum of the points that are nearest to it, then their number."""
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    members = nearest == numpy.arange(len(centres))[:, None]
    return numpy.column_stack([members @ points, members.sum(axis=1)])


def main(path: str, k: int, rounds: int) -> None:
    with SparkContext(appName="k-means") as sc:
        lines = sc.textFile(path).filter(str.strip)
        blocks = lines.mapPartitions(parse).cache()
        centres = next(parse(lines.take(k)))
        for _ in range(rounds):
            totals = blocks.map(functools.partial(sums_and_counts, centres)).reduce(numpy.add)
            sums, counts = totals[:, :-1], totals[:, -1:]
            before, centres = centres, numpy.where(counts, sums / counts.clip(1), centres)
            if numpy.allclose(before, centres):
                break
    numpy.savetxt(sys.stdout, centres, "%.6f", ",")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 20)
