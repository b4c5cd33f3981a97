"""Datasets that bring equal keys together.

Each task writes its pairs into buckets. The next stage's parts are ranges of those buckets, named
by their content. A range that is too large is halved, which leaves the others their names, and
datasets that are joined share their ranges (Stark's elastic partitions and co-partitioning).

Cost, after an edit: the tasks that it touches, and the ranges that their changed keys fall in.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from refold.cache.result import Result, paths_of
from refold.functions import failure, values
from refold.functions.shipment import Shipment
from refold.jobs.spark.datasets import Dataset, Piped, Step
from refold.jobs.spark.parts import (
    Part,
    Partitions,
    StageSink,
    flat,
    name_of,
    shipments_in,
    shipped,
)
from refold.jobs.spark.session import Session
from refold.jobs.spark.worker import flows, keys, sinks, steps
from refold.jobs.spark.worker.buckets import DIGEST_SIZE, BucketTable, table_size
from refold.jobs.spark.worker.gather import SpillLimit
from refold.jobs.spark.worker.keys import BUCKETS

_FIRST_RANGES = 8
_RANGE_LIMIT = 256 << 10
# The pickled pairs that a task holds at once, and their share of a `--split-size`.
_SPILL_LIMIT, _SPILL_LIMIT_IN_SPLITS = 32 << 20, 4


class Gathering(NamedTuple):
    """One of the flows over a range, with its settings."""

    flow: Callable[..., flows.Flow]
    settings: tuple[Shipment, ...] = ()


class _Shuffled(Dataset):
    """A dataset after a shuffle."""

    is_kept = True

    def __init__(self, parents: Sequence[Dataset], gathering: Gathering, count: int | None) -> None:
        super().__init__(*parents)
        counts = [parent.fixed for parent in parents]
        self.fixed = count or (None if None in counts else max(filter(None, counts)))
        self._gathering = gathering

    def _exchange(
        self, session: Session, sides: Sequence[Partitions], route: Shipment, total: int
    ) -> Partitions:
        sink = StageSink(sinks.to_buckets, (route, total))
        written = _Written([session.stage(flat(side), sink) for side in sides], total)
        split_size, folder = session.options.split_size, session.run.cache.scratch
        spill_limit = SpillLimit(
            min(_SPILL_LIMIT, split_size * _SPILL_LIMIT_IN_SPLITS) if split_size else _SPILL_LIMIT,
            folder,
        )
        count, limit = self.fixed or _FIRST_RANGES, min(_RANGE_LIMIT, split_size or _RANGE_LIMIT)
        partitions = [
            [
                written.part(*one, self._gathering, spill_limit)
                for one in written.ranges(*bounds, limit)
            ]
            for bounds in itertools.pairwise(total * at // count for at in range(count + 1))
        ]
        if self.fixed:
            return partitions
        return [[part] for part in flat(partitions) if part.size] or partitions[:1]


class ByKey(_Shuffled):
    """A dataset partitioned by key.

    Unless it `may_part`, a partition is one bucket, which keeps the order of its pairs.
    """

    def __init__(
        self,
        parents: Sequence[Dataset],
        gathering: Gathering,
        count: int | None,
        function: Callable[[Any], int] = keys.portable_hash,
        may_part: bool = True,
    ) -> None:
        super().__init__(parents, gathering, count)
        route: object = keys.by_hash
        self._total = BUCKETS
        if self.fixed:
            each = max(1, BUCKETS // self.fixed) if may_part else 1
            route = functools.partial(keys.by_partition, function, self.fixed, each)
            self._total = self.fixed * each
        self._route = shipped(route)

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        return self._exchange(session, parents, self._route, self._total)


class Ordered(_Shuffled):
    """A dataset sorted by key."""

    def __init__(
        self, parent: Dataset, function: Callable[[Any], Any], ascending: bool, count: int | None
    ) -> None:
        super().__init__(
            [parent], Gathering(flows.Sorted, (shipped((function, ascending)),)), count
        )
        self._function, self._ascending = function, ascending
        self._sample = Piped(parent, [Step(functools.partial(steps.least_hashed, function))])

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        sampled = flat(self._sample.resolve(session, *parents))
        results = session.stage(sampled, StageSink(sinks.to_list), counts=False)
        with failure.blaming(lambda: "as the keys were sorted"):
            least = dict(pair for path in paths_of(results) for pair in values.load(path))
            bounds = sorted(least[value] for value in sorted(least)[: BUCKETS - 1])
        route = functools.partial(keys.by_order, self._function, bounds, self._ascending)
        return self._exchange(session, parents, shipped(route, "the sort's bounds"), BUCKETS)


class _Written:
    """The shuffle files of each side."""

    def __init__(self, sides: Sequence[Sequence[Result]], total: int) -> None:
        self._total = total
        self._sides = [[*zip(side, _tables(side, total), strict=True)] for side in sides]
        self._offsets = [0] * (total + 1)
        for _, table in itertools.chain(*self._sides):
            self._offsets = list(map(operator.add, self._offsets, table.offsets))

    def ranges(self, start: int, end: int, limit: int) -> Iterator[tuple[int, int]]:
        if end - start > 1 and self._offsets[end] - self._offsets[start] > limit:
            yield from self.ranges(start, (start + end) // 2, limit)
            yield from self.ranges((start + end) // 2, end, limit)
        else:
            yield start, end

    def part(self, start: int, end: int, gathering: Gathering, spill_limit: SpillLimit) -> Part:
        """A file with nothing in the range does not count, so a new one leaves its name alone."""
        sides = [
            [one for one in side if one[1].offsets[start] < one[1].offsets[end]]
            for side in self._sides
        ]
        within = slice(start * DIGEST_SIZE, end * DIGEST_SIZE)
        contents = [b"".join([table.digests[within] for _, table in side]) for side in sides]
        settings = *gathering.settings, end - start, spill_limit.size
        name = name_of(gathering.flow.__name__, settings, *contents)
        paths = [
            [
                one.only((t.offsets[start], t.offsets[end]), (t.offsets[-1], one.size))
                for one, t in side
            ]
            for side in sides
        ]
        flow = gathering.flow(
            *gathering.settings, flows.Range(paths, self._total, start, end, spill_limit)
        )
        size = self._offsets[end] - self._offsets[start]
        return Part(name, size, flow, (), shipments_in(gathering.settings))


def _tables(results: Sequence[Result], total: int) -> Iterator[BucketTable]:
    for path in paths_of([one.only((one.size - table_size(total), one.size)) for one in results]):
        with open(path, "rb", buffering=0) as file:
            yield BucketTable.of(file, total)
