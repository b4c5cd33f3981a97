"""Requests and bytes for each country and status: an access log, joined with a table of users.

    refold spark log_join.py 'access.log*' USERS OUTPUT

The log is in the common or combined format. Each line of USERS has a name, a comma and a country.
"""

import re
import sys
from collections.abc import Iterator

from pyspark import SparkContext

REQUEST = re.compile(r'\S+ \S+ (\S+) \[[^]]+\] "(?:[^"\\]*(?:\\.[^"\\]*)*)" (\d{3}) (\d+|-)')

# Requests, and bytes.
Traffic = tuple[int, int]


def add(one: Traffic, other: Traffic) -> Traffic:
    return one[0] + other[0], one[1] + other[1]


def by_country(
    joined: tuple[tuple[str, Traffic], str | None],
) -> tuple[tuple[str, str], Traffic]:
    (status, traffic), country = joined
    return (country or "unknown", status), traffic


def main(logs: str, users: str, output: str) -> None:
    with SparkContext(appName="log join") as sc:
        unreadable = sc.accumulator(0)

        def parse(line: str) -> Iterator[tuple[str, tuple[str, Traffic]]]:
            if found := REQUEST.match(line):
                user, status, size = found.groups()
                yield user, (status, (1, 0 if size == "-" else int(size)))
            else:
                unreadable.add(1)

        countries = sc.textFile(users).map(lambda line: tuple(line.split(",")))
        joined = sc.textFile(logs).flatMap(parse).leftOuterJoin(countries)
        totals = joined.values().map(by_country).reduceByKey(add)
        totals.map(lambda pair: ",".join(map(str, pair[0] + pair[1]))).saveAsTextFile(output)
        print(f"{unreadable.value} lines were not requests", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
