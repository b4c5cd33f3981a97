"""The lineage of an RDD. Each dataset makes its partitions out of those of its parents."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from refold._core import digest
from refold.cache.keys import key_of
from refold.cache.result import paths_of
from refold.errors import RefoldError
from refold.functions import values
from refold.jobs.spark.parts import (
    Part,
    Partitions,
    StageSink,
    chained,
    derived,
    flat,
    shaped_like,
    shipped,
    sliced,
    stored,
)
from refold.jobs.spark.probing import StepProgram
from refold.jobs.spark.session import Session
from refold.jobs.spark.worker import flows, sinks
from refold.jobs.spark.worker.steps import BY_RECORD
from refold.probe.verdict import Verdict


class Dataset:
    """A node of a lineage."""

    # Whether it is computed once for all the script's actions.
    is_kept = False

    def __init__(self, *parents: "Dataset") -> None:
        self.parents = parents
        # The number of its partitions, if the script has chosen that.
        self.fixed: int | None = parents[0].fixed if parents else None
        # Whether its records depend on where partitions end, or on chance.
        self.sees_partitions: bool = any(parent.sees_partitions for parent in parents)
        self.is_random: bool = any(parent.is_random for parent in parents)

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        raise NotImplementedError


class Step(NamedTuple):
    """One transformation of a partition's records."""

    # It takes the position and the records.
    apply: functools.partial[Any]
    # It must get a whole partition at once, and its position is then that of the partition.
    is_whole: bool = False
    uses_position: bool = False


class Piped(Dataset):
    """A dataset under a row of steps.

    Its steps are frozen with their variables as they are when it is made.

    Those that run for their effects are never reused, and so are not probed.
    """

    def __init__(self, parent: Dataset, steps: Sequence[Step], is_probed: bool = True) -> None:
        super().__init__(parent)
        shipment = shipped(tuple(step.apply for step in steps))
        is_random = shipment.fingerprint.is_random
        self._chance = os.urandom(16) if is_random else None
        self._is_whole = any(step.is_whole for step in steps)
        self._uses_position = is_random or any(step.uses_position for step in steps)
        self.sees_partitions |= self._is_whole or self._uses_position
        self.is_random |= is_random
        shape = key_of("shape", shipment.fingerprint.outline, [*map(_shape_of, steps)])
        by_record = itertools.takewhile(lambda step: step.apply.func in BY_RECORD, steps)
        self._program = StepProgram(shipment, shape, 0 if self._is_whole else len([*by_record]))
        self._is_probed = is_probed and not is_random

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        verdict = session.probe(self._program, parents[0]) if self._is_probed else Verdict()
        is_whole = self._is_whole or verdict.cause
        given = [[chained(partition)] for partition in parents[0]] if is_whole else parents[0]
        chance = self._chance if verdict.is_reusable else os.urandom(16)
        uses_position, shipment = self._uses_position or bool(chance), self._program.shipment
        parts = []
        for at, part in enumerate(flat(given)):
            flow = flows.PipedFlow(part.flow, shipment, position := at * uses_position)
            parts.append(derived(flow, [part], shipment, position, chance))
        return shaped_like(given, parts)


def _shape_of(step: Step) -> list[object]:
    """The functions that it calls by name, and the command of a `pipe`."""
    given = step.apply.func, *step.apply.args
    texts = [one for one in given if step.is_whole and isinstance(one, str)]
    return [*(getattr(one, "__qualname__", type(one).__name__) for one in given), *texts]


class Parallelized(Dataset):
    """A dataset of the driver's own items."""

    def __init__(self, items: Iterable[Any], count: int) -> None:
        super().__init__()
        self.fixed = count
        self._partitions = []
        for at, one in enumerate(
            _slices(items if isinstance(items, range) else list(items), count)
        ):
            data = shipped(one, "the data of parallelize")
            # Equal slices are computed apart, since they are often trials of a simulation.
            name = digest(b"slice %d" % at, data.name)
            self._partitions.append([Part(name, len(one), flows.Shipped(data))])

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        return self._partitions


def _slices(items: Sequence[Any], count: int) -> Iterator[Sequence[Any]]:
    """PySpark shares out a list in batches, and a range in single numbers."""
    batch = 1 if isinstance(items, range) else max(1, min(len(items) // count, 1024))
    batches = -(-len(items) // batch)
    ends = [batches * at // count * batch for at in range(count + 1)]
    return (items[start:end] for start, end in itertools.pairwise(ends))


class Cached(Dataset):
    """A dataset whose records are stored."""

    is_kept = True

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        results = session.stage(flat(parents[0]), StageSink(sinks.to_records))
        return shaped_like(parents[0], [stored(result) for result in results])


class Union(Dataset):
    """The partitions of several datasets, one after another."""

    def __init__(self, *parents: Dataset) -> None:
        super().__init__(*parents)
        # With their sum, a loop of unions and shuffles would double its partitions in each round.
        self.fixed = None

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        return [partition for parent in parents for partition in parent]


class Coalesced(Dataset):
    """A dataset whose neighbouring partitions are joined."""

    def __init__(self, parent: Dataset, count: int) -> None:
        super().__init__(parent)
        self.fixed = self._count = min(count, parent.fixed or count)

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        return [flat(row) for row in _rows(parents[0], min(self._count, len(parents[0])))]


class Repartitioned(Dataset):
    """A dataset in another number of partitions.

    Records keep their order, where Spark's would be in none.
    """

    def __init__(self, parent: Dataset, count: int) -> None:
        super().__init__(Cached(parent))
        self.fixed = self._count = count

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        parts = [part for part in flat(parents[0]) if part.size]
        total = sum(part.size for part in parts)
        if len(parts) < 4 * self._count and self._count > 1:
            # Each partition gets about four slices, so they come out of about one size.
            counts = (-(-4 * self._count * part.size // total) for part in parts)
            parts = flat([sliced(part, count) for part, count in zip(parts, counts, strict=True)])
        return _rows(parts, self._count)


def _rows(items: Sequence[Any], count: int) -> list[Sequence[Any]]:
    return [items[len(items) * at // count : len(items) * (at + 1) // count] for at in range(count)]


class Numbered(Dataset):
    """A dataset under `zipWithIndex`, or under `zipWithUniqueId` if it `interleaves`."""

    def __init__(self, parent: Dataset, interleaves: bool) -> None:
        super().__init__(parent)
        self._interleaves = interleaves
        self.sees_partitions |= interleaves

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        given, parts, start = parents[0], [], 0
        results = session.stage(flat(given), StageSink(sinks.to_count), counts=False)
        step = len(given) if self._interleaves else 1
        for at, row in enumerate(shaped_like(given, paths_of(results))):
            start = at if self._interleaves else start
            for part, path in zip(given[at], row, strict=True):
                parts.append(
                    derived(flows.NumberedFlow(part.flow, start, step), [part], start, step)
                )
                start += step * values.load(path)
        return shaped_like(given, parts)


class Zipped(Dataset):
    """Two datasets, paired record by record."""

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        if len(parents[0]) != len(parents[1]):
            raise RefoldError(
                f"zip needs as many partitions on both sides, and has {len(parents[0])} and "
                f"{len(parents[1])}.\n{flows.ZIP_ADVICE}"
            )
        pairs = zip(map(chained, parents[0]), map(chained, parents[1]), strict=True)
        return [[derived(flows.ZippedFlow(a.flow, b.flow), [a, b])] for a, b in pairs]


class Product(Dataset):
    """The Cartesian product of two datasets."""

    def __init__(self, left: Dataset, right: Dataset) -> None:
        super().__init__(Cached(left), Cached(right))
        self.fixed = left.fixed and right.fixed and left.fixed * right.fixed

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        return [
            [
                derived(flows.ProductFlow(a.flow, b.flow), [a, b])
                for a, b in itertools.product(*both)
            ]
            for both in itertools.product(*parents)
        ]
