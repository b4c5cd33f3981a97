"""The steps of a program. Each takes its settings, then its position and the records.

The user's functions are called in generators and never by `map`, which would take a stray
`StopIteration` for the end of the records.
"""

import bisect
import copy
import heapq
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from refold.jobs.spark.worker import keys
from refold.jobs.spark.worker.records import ResultIterable, Row

Function = Callable[..., Any]
Records = Iterator[Any]

_MOST_KEYS = 1 << 20
_KEYS_AT_A_TIME = 1 << 14

# Records


def mapped(function: Function, _: int, records: Records) -> Records:
    return (function(record) for record in records)


def flat_mapped(function: Function, _: int, records: Records) -> Records:
    return itertools.chain.from_iterable(function(record) for record in records)


def filtered(function: Function, _: int, records: Records) -> Records:
    return (record for record in records if function(record))


def keyed(function: Function, _: int, records: Records) -> Records:
    return ((function(record), record) for record in records)


def as_keys(_: int, records: Records) -> Records:
    return zip(records, itertools.repeat(None))


def as_rows(_: int, records: Records) -> Records:
    return (Row(value=line) for line in records)


def first_few(count: int, _: int, records: Records) -> Records:
    return itertools.islice(records, count)


def sampled(
    fraction: Any, replaces: bool, seed: object, position: int, records: Records
) -> Records:
    """`fraction` may give one for each key."""
    generator = random.Random(f"{seed} {position}")
    for record in records:
        left = fraction[record[0]] if isinstance(fraction, Mapping) else fraction
        if not replaces and generator.random() < left:
            yield record
        # The arrivals of a Poisson process.
        while replaces and (left := left - generator.expovariate(1)) > 0:
            yield record


def drawn_between(
    low: float, high: float, seed: object, position: int, records: Records
) -> Records:
    draw = random.Random(f"{seed} {position}").random
    return (record for record in records if low <= draw() < high)


def at_positions(wanted: frozenset[int], _: int, records: Records) -> Records:
    return ((position, record) for record, position in records if position in wanted)


# Partitions


def whole(function: Callable[[Records], Iterable[Any]], _: int, records: Records) -> Iterable[Any]:
    return function(records)


def whole_visited(function: Function, _: int, records: Records) -> Iterable[Any]:
    given = function(records)
    return given if isinstance(given, Iterable) else ()


def piped(
    command: str, environment: Mapping[str, str], checks: bool, _: int, records: Records
) -> Iterable[str]:
    import shlex
    import subprocess

    lines = "".join(str(record).rstrip("\n") + "\n" for record in records).encode()
    done = subprocess.run(
        shlex.split(command), input=lines, stdout=subprocess.PIPE, env=environment, check=checks
    )
    return done.stdout.decode().removesuffix("\n").split("\n") if done.stdout else []


# Pairs


def values_mapped(function: Function, _: int, pairs: Records) -> Records:
    return ((pair[0], function(pair[1])) for pair in pairs)


def values_flat_mapped(function: Function, _: int, pairs: Records) -> Records:
    return ((pair[0], value) for pair in pairs for value in function(pair[1]))


# The steps that call the user's function on each record by itself.
BY_RECORD = mapped, flat_mapped, filtered, keyed, values_mapped, values_flat_mapped


def combined(first: Function | None, add: Function, _: int, pairs: Records) -> Records:
    """Without `first`, a key's first value stands for itself."""
    return itertools.chain.from_iterable(_totals(first, add, pairs))


def _totals(first: Function | None, add: Function, pairs: Records) -> Iterator[Iterable[Any]]:
    totals: dict[Any, Any] = {}
    for key, value in pairs:
        if key in totals:
            totals[key] = add(totals[key], value)
        else:
            if len(totals) == _MOST_KEYS:
                yield totals.items()
                totals = {}
            totals[key] = first(value) if first else value
    yield totals.items()


def groups(_: int, grouped: Records) -> Records:
    return ((key, ResultIterable(values)) for key, (values,) in grouped)


def cogroups(_: int, grouped: Records) -> Records:
    return ((key, tuple(map(ResultIterable, sides))) for key, sides in grouped)


def joined(keeps_left: bool, keeps_right: bool, _: int, grouped: Records) -> Records:
    no_left, no_right = [None] * keeps_right, [None] * keeps_left
    for key, (lefts, rights) in grouped:
        for left in lefts or no_left:
            for right in rights or no_right:
                yield key, (left, right)


def on_both_sides(_: int, grouped: Records) -> Records:
    return (key for key, (lefts, rights) in grouped if lefts and rights)


def only_on_left(_: int, grouped: Records) -> Records:
    return ((key, left) for key, (lefts, rights) in grouped if not rights for left in lefts)


def with_key(wanted: object, _: int, pairs: Records) -> Records:
    return (pair[1] for pair in pairs if pair[0] == wanted)


def least_hashed(function: Function, _: int, pairs: Records) -> Records:
    """The sort keys with the least hashes, which are a sample that an edit seldom changes."""
    least: dict[int, Any] = {}
    while batch := [function(pair[0]) for pair in itertools.islice(pairs, _KEYS_AT_A_TIME)]:
        least = dict(zip(keys.hashes(batch), batch, strict=True)) | least
        least = {value: least[value] for value in heapq.nsmallest(keys.BUCKETS - 1, least)}
    yield from least.items()


# Summaries. Each gives one record, or none.


def summary(function: Function, _: int, records: Records) -> Records:
    yield function(records)


def reduced(function: Function, _: int, records: Records) -> Records:
    for value in itertools.islice(records, 1):
        for record in records:
            value = function(value, record)
        yield value


def aggregated(zero: object, add: Function, _: int, records: Records) -> Records:
    value = copy.deepcopy(zero)
    for record in records:
        value = add(value, record)
    yield value


# Functions for those steps, and merges of their summaries.


def same(value: object) -> object:
    return value


def nothing(*_: object) -> None:
    return None


def count(records: Records) -> int:
    return sum(1 for _ in records)


def from_zero(zero: object, add: Function, value: object) -> object:
    return add(copy.deepcopy(zero), value)


def either(merge: Function, left: list[Any], right: list[Any]) -> list[Any]:
    return [merge(*left, *right)] if left and right else left or right


def totals_by_key(add: Function, pairs: Iterable[Any]) -> dict[Any, Any]:
    return _add_all(add, {}, pairs)


def merge_totals(add: Function, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return _add_all(add, left, right.items())


def _add_all(add: Function, totals: dict[Any, Any], pairs: Iterable[Any]) -> dict[Any, Any]:
    for key, value in pairs:
        totals[key] = add(totals[key], value) if key in totals else value
    return totals


def merge_best(choose: Function, left: list[Any], right: list[Any]) -> object:
    return choose(left + right)


def is_present(value: object) -> bool:
    return value is not None and value == value


def in_buckets(edges: Sequence[Any], records: Records) -> Counter[int]:
    """The last bucket includes its upper edge."""
    within = (one for one in records if is_present(one) and edges[0] <= one <= edges[-1])
    return Counter(min(bisect.bisect_right(edges, one), len(edges) - 1) - 1 for one in within)
