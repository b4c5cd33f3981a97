"""Counters, as Hadoop has them: named amounts that the tasks of a job add up."""

from collections.abc import Iterable

# By group, then by name.
Counters = dict[str, dict[str, int]]


def total(parts: Iterable[Counters]) -> Counters:
    sums: Counters = {}
    for part in parts:
        for group, amounts in part.items():
            named = sums.setdefault(group, {})
            for name, amount in amounts.items():
                named[name] = named.get(name, 0) + amount
    return sums
