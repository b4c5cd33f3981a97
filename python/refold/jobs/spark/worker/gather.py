"""Brings together the pairs of one bucket: combined, grouped or sorted.

Memory is bounded by `SpillLimit.size` of pickled pairs. A larger bucket is parted on disk by the
next bits of the hash, and the values of a single key that is too large stay there.
"""

import heapq
import itertools
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from refold.jobs.spark.worker import buckets, keys
from refold.jobs.spark.worker.buckets import Pair

_BUCKET_BITS, _BITS = 8, 5
# Keys that agree in so many rounds of bits have one hash, and no round would part them.
_ROUNDS = 6
_RUN_BLOCKS = 64


class SpillLimit(NamedTuple):
    """The bytes that a task may hold in memory, and the folder for the rest."""

    size: int
    folder: str | os.PathLike[str]


class Side:
    """One dataset's pairs, in input order, as stretches of files, each opened in its turn."""

    def __init__(self, stretches: Sequence[tuple[Callable[[], IO[bytes]], int, int]]) -> None:
        self._stretches = stretches
        self.size = sum(end - start for _, start, end in stretches)

    def blocks(self) -> Iterator[bytes]:
        for file, start, end in self._stretches:
            yield from buckets.blocks_in(file(), start, end)

    def __iter__(self) -> Iterator[Pair]:
        return itertools.chain.from_iterable(map(pickle.loads, self.blocks()))


class _Spill:
    """Pairs on disk. Its file lasts for as long as a `Side` reads it."""

    def __init__(self, spill_limit: SpillLimit) -> None:
        self._file = tempfile.TemporaryFile(dir=spill_limit.folder)  # noqa: SIM115

    def add(self, pairs: Sequence[Pair]) -> None:
        if pairs:
            self._file.write(buckets.block_of(pairs))

    def side(self) -> Side:
        self._file.flush()
        return Side([(lambda: self._file, 0, self._file.tell())])


class ValuesOnDisk:
    """The values of a key that do not fit in memory."""

    def __init__(self, side: Side) -> None:
        self._side = side

    def __iter__(self) -> Iterator[Any]:
        return (pair[1] for pair in self._side)

    def __len__(self) -> int:
        return sum(len(pickle.loads(block)) for block in self._side.blocks())

    def __bool__(self) -> bool:
        return bool(self._side.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def combined(
    side: Side, merge: Callable[[Any, Any], Any], spill_limit: SpillLimit
) -> Iterator[Pair]:
    for (fitting,), _ in _parted([side], spill_limit):
        totals: dict[Any, Any] = {}
        for key, value in fitting:
            totals[key] = merge(totals[key], value) if key in totals else value
        yield from totals.items()


def grouped(
    sides: Sequence[Side], spill_limit: SpillLimit
) -> Iterator[tuple[Any, Sequence[Iterable[Any]]]]:
    """Each key, with its values on each side."""
    for fitting, is_one_key in _parted(sides, spill_limit):
        if is_one_key:
            yield next(itertools.chain(*fitting))[0], [ValuesOnDisk(side) for side in fitting]
            continue
        groups = [_groups(side) for side in fitting]
        for key in dict.fromkeys(itertools.chain(*groups)):
            yield key, [one.get(key, []) for one in groups]


def _groups(side: Side) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    # As in PySpark, the sides of a join may have longer records than pairs.
    for pair in side:
        groups[pair[0]].append(pair[1])
    return groups


def _parted(
    sides: Sequence[Side], spill_limit: SpillLimit, depth: int = 0
) -> Iterator[tuple[Sequence[Side], bool]]:
    """Sides that fit, or else hold one key, in which case the flag is set."""
    if sum(side.size for side in sides) <= spill_limit.size or depth == _ROUNDS:
        yield sides, False
    elif _hold_one_key(sides):
        yield sides, True
    else:
        spilt = [_spill(side, spill_limit, _BUCKET_BITS + depth * _BITS) for side in sides]
        while spilt[0]:
            yield from _parted([one.pop(0) for one in spilt], spill_limit, depth + 1)


def _hold_one_key(sides: Sequence[Side]) -> bool:
    pairs = itertools.chain(*sides)
    first = next(pairs)[0]
    return all(pair[0] == first for pair in pairs)


def _spill(side: Side, spill_limit: SpillLimit, shift: int) -> list[Side]:
    spills = [_Spill(spill_limit) for _ in range(1 << _BITS)]
    for batch in _batches(side, spill_limit.size // 8):
        held: list[list[Pair]] = [[] for _ in spills]
        for value, pair in zip(keys.hashes([pair[0] for pair in batch]), batch, strict=True):
            held[(value >> shift) % len(held)].append(pair)
        for spill, pairs in zip(spills, held, strict=True):
            spill.add(pairs)
    return [spill.side() for spill in spills]


def _batches(side: Side, size: int) -> Iterator[list[Pair]]:
    batch: list[Pair] = []
    taken = 0
    for block in side.blocks():
        batch += pickle.loads(block)
        if (taken := taken + len(block)) >= size:
            yield batch
            batch, taken = [], 0
    if batch:
        yield batch


def ordered(
    side: Side, function: Callable[[Any], Any], ascending: bool, spill_limit: SpillLimit
) -> Iterable[Pair]:
    """Equal keys stay in input order."""

    def key(pair: Pair) -> Any:
        return function(pair[0])

    if side.size <= spill_limit.size:
        return sorted(side, key=key, reverse=not ascending)
    runs = []
    for batch in _batches(side, spill_limit.size // 2):
        batch.sort(key=key, reverse=not ascending)
        spill, step = _Spill(spill_limit), 1 + len(batch) // _RUN_BLOCKS
        for start in range(0, len(batch), step):
            spill.add(batch[start : start + step])
        runs.append(spill.side())
    return heapq.merge(*runs, key=key, reverse=not ascending)
