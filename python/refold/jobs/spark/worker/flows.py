"""Where a task's records come from. The driver nests these, and a worker runs them."""

import functools
import itertools
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol, TypeAlias

from refold.errors import RefoldError
from refold.functions import values
from refold.functions.parcel import Parcel
from refold.functions.shipment import Shipment
from refold.jobs.spark.worker import buckets, gather
from refold.jobs.spark.worker.gather import Side, SpillLimit

ZIP_ADVICE = "Join on the numbers of zipWithIndex instead."


# The driver gives a result, which comes to the worker as its path.
Path: TypeAlias = str | os.PathLike[str]


class Flow(Protocol):
    """A source of records."""

    def records(self) -> Iterable[Any]: ...


class Lines(NamedTuple):
    """The lines of a piece. As Hadoop reads them: a line ends in LF, CR or both."""

    data: Parcel
    starts_file: bool
    as_text: bool

    def records(self) -> Iterable[Any]:
        data = self.data.read()
        data = data.removeprefix(BOM_UTF8) if self.starts_file else data
        if not self.as_text:
            return data.splitlines()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = data.decode(errors="replace").split("\n")
        if not lines[-1]:
            lines.pop()
        return lines


class WholeFilesFlow(NamedTuple):
    """Pairs of a path and a file's content."""

    files: Sequence[tuple[str, Parcel]]
    as_text: bool
    is_binary: bool

    def records(self) -> Iterable[Any]:
        for path, parcel in self.files:
            if self.is_binary:
                yield path, parcel.read()
            else:
                text = parcel.read().decode(errors="replace")
                yield (path, text) if self.as_text else (path.encode(), text.encode())


class Shipped(NamedTuple):
    """Items that the driver has sent."""

    items: Shipment

    def records(self) -> Iterable[Any]:
        items: Iterable[Any] = self.items.load()
        return items


class StoredRecords(NamedTuple):
    """The records in a result."""

    path: Path

    def records(self) -> Iterable[Any]:
        return itertools.chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[list[Any]]:
        with open(self.path, "rb") as file:
            yield from values.read_batches(file, os.fstat(file.fileno()).st_size)


class PipedFlow(NamedTuple):
    """A flow under a `program`: a row of steps, each of which gets the `position` and records."""

    flow: Flow
    program: Shipment
    position: int

    def records(self) -> Iterable[Any]:
        records = self.flow.records()
        for step in self.program.load():
            records = step(self.position, iter(records))
        return records


class Chain(NamedTuple):
    """The records of several flows, one after another."""

    flows: Sequence[Flow]

    def records(self) -> Iterable[Any]:
        return itertools.chain.from_iterable(flow.records() for flow in self.flows)


class Slice(NamedTuple):
    """One of some equal shares of a flow."""

    flow: Flow
    number: int
    of: int

    def records(self) -> Iterable[Any]:
        count = sum(1 for _ in self.flow.records())
        start, end = (count * at // self.of for at in (self.number, self.number + 1))
        return itertools.islice(self.flow.records(), start, end)


class NumberedFlow(NamedTuple):
    """A flow's records, each with a number."""

    flow: Flow
    start: int
    step: int

    def records(self) -> Iterable[Any]:
        return zip(self.flow.records(), itertools.count(self.start, self.step))


class ZippedFlow(NamedTuple):
    """Two flows, paired record by record."""

    left: Flow
    right: Flow

    def records(self) -> Iterable[Any]:
        ended = object()
        sides = self.left.records(), self.right.records()
        for left, right in itertools.zip_longest(*sides, fillvalue=ended):
            if left is ended or right is ended:
                raise RefoldError(f"zip needs as many records in each partition.\n{ZIP_ADVICE}")
            yield left, right


class ProductFlow(NamedTuple):
    """The Cartesian product of two flows."""

    left: Flow
    right: Flow

    def records(self) -> Iterable[Any]:
        return itertools.product(self.left.records(), self.right.records())


class Range(NamedTuple):
    """Some of the `total` buckets, in the shuffle files of each side.

    They are taken one at a time, so the order of records does not depend on where ranges end.
    """

    paths: Sequence[Sequence[Path]]
    total: int
    start: int
    end: int
    spill_limit: SpillLimit

    @property
    def affinity(self) -> bytes:
        """Datasets that are joined are best run with each range in one place."""
        return b"range %d of %d" % (self.start, self.total)

    def sides(self) -> Iterator[list[Side]]:
        sides = [self._sides(paths) for paths in self.paths]
        return map(list, zip(*sides, strict=True))

    def _sides(self, paths: Sequence[Path]) -> Iterator[Side]:
        files = []
        for path in [os.fspath(one) for one in paths]:
            offsets = buckets.opened(path, self.total)[1][self.start : self.end + 1]
            files.append((functools.partial(_file, path, self.total), offsets))
        for at in range(self.end - self.start):
            yield Side([(file, o[at], o[at + 1]) for file, o in files if o[at] < o[at + 1]])


def _file(path: str, total: int) -> IO[bytes]:
    return buckets.opened(path, total)[0]


class AsSent(NamedTuple):
    """The pairs of a range, in the order in which they were written."""

    range: Range

    def records(self) -> Iterable[Any]:
        return ((key, value) for (side,) in self.range.sides() for key, value in side)


class Combined(NamedTuple):
    """The pairs of a range, with one merged value for each key."""

    merge: Shipment
    range: Range

    def records(self) -> Iterable[Any]:
        merge, spill_limit = self.merge.load(), self.range.spill_limit
        totals = (gather.combined(side, merge, spill_limit) for (side,) in self.range.sides())
        return itertools.chain.from_iterable(totals)


class Grouped(NamedTuple):
    """The pairs of a range, with all the values of each key."""

    range: Range

    def records(self) -> Iterable[Any]:
        groups = (gather.grouped(sides, self.range.spill_limit) for sides in self.range.sides())
        return itertools.chain.from_iterable(groups)


class Sorted(NamedTuple):
    """The pairs of a range, in the order of their keys."""

    # A function of the key, and whether it ascends.
    order: Shipment
    range: Range

    def records(self) -> Iterable[Any]:
        (function, ascending), spill_limit = self.order.load(), self.range.spill_limit
        runs = (
            gather.ordered(side, function, ascending, spill_limit) for (side,) in self.range.sides()
        )
        return itertools.chain.from_iterable(runs)
