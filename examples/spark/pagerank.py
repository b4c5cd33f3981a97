"""PageRank, in which the ranks add up to the number of pages.

    refold spark pagerank.py LINKS [ROUNDS]

Each line has a page and a page that it links to. The rank of a page without links goes to all.
"""

import functools
import sys
from collections.abc import Iterator
from operator import add

from pyspark import SparkContext

DAMPING = 0.85


def both_ends(line: str) -> list[tuple[str, set[str]]]:
    page, target = line.split()
    return [(page, {target}), (target, set())]


def shares(record: tuple[str, tuple[list[str], float]]) -> Iterator[tuple[str, float]]:
    page, (targets, rank) = record
    yield page, 0.0
    yield from ((target, rank / len(targets)) for target in targets)


def damped(from_dead_ends: float, received: float) -> float:
    return 1 - DAMPING + DAMPING * (received + from_dead_ends)


def main(path: str, rounds: int) -> None:
    with SparkContext(appName="PageRank") as sc:
        ends = sc.textFile(path).filter(str.strip).flatMap(both_ends)
        links = ends.reduceByKey(set.union).mapValues(sorted).cache()
        pages, ranks = links.count(), links.mapValues(lambda _: 1.0)
        for _ in range(rounds):
            ranked = links.join(ranks)
            stranded = ranked.values().map(lambda pair: 0.0 if pair[0] else pair[1]).sum()
            received = ranked.flatMap(shares).reduceByKey(add)
            ranks = received.mapValues(functools.partial(damped, stranded / pages))
        for page, rank in ranks.takeOrdered(20, key=lambda pair: (-pair[1], pair[0])):
            print(f"{page} {rank:.6f}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 10)
