"""A resolved dataset: partitions, which a script can see, made of parts, which it cannot.

A part is the unit of work and of reuse. So a script can ask for one partition, and still have its
records computed side by side and mostly reused.

Invariant: a part's name covers its input's content, its programs, and any position that they see.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from refold._core import digest
from refold.cache.keys import key_of
from refold.cache.result import Result
from refold.functions.shipment import Shipment, ship
from refold.inputs.source import Piece
from refold.jobs.spark.worker import flows
from refold.jobs.spark.worker.flows import Flow

T = TypeVar("T")


class Part(NamedTuple):
    """The input of one task."""

    name: bytes
    size: int
    flow: Flow
    # Of the input files.
    pieces: Sequence[Piece] = ()
    programs: Sequence[Shipment] = ()


Partitions = Sequence[Sequence[Part]]


class StageSink(NamedTuple):
    """One of `worker.sinks`, with its settings."""

    write: Callable[..., None]
    settings: tuple[object, ...] = ()


def shipped(value: object, label: str = "an argument of the job") -> Shipment:
    return ship(value, label, copies_modules=False)


def derived(flow: Flow, parts: Sequence[Part], *settings: object) -> Part:
    """The part for a `flow` over those of `parts`. `settings` are all else that it depends on."""
    programs = [program for part in parts for program in part.programs]
    return Part(
        name_of(type(flow).__name__, settings, *(part.name for part in parts)),
        sum(part.size for part in parts),
        flow,
        [piece for part in parts for piece in part.pieces],
        [*dict.fromkeys([*programs, *shipments_in(settings)])],
    )


def name_of(kind: str, settings: Sequence[object], *inputs: bytes) -> bytes:
    """`settings` are plain data and shipments."""
    return key_of(kind, [s.name if isinstance(s, Shipment) else s for s in settings], *inputs)


def shipments_in(settings: Sequence[object]) -> list[Shipment]:
    return [setting for setting in settings if isinstance(setting, Shipment)]


def chained(parts: Sequence[Part]) -> Part:
    return parts[0] if len(parts) == 1 else derived(flows.Chain([p.flow for p in parts]), parts)


def sliced(part: Part, count: int) -> list[Part]:
    if count == 1:
        return [part]
    return [derived(flows.Slice(part.flow, at, count), [part], at, count) for at in range(count)]


def stored(result: Result) -> Part:
    """It is named by its content, so a result that comes out as before stops a change."""
    name = digest(b"stored", result.digest)
    return Part(name, result.size, flows.StoredRecords(result))


def flat(partitions: Partitions) -> list[Part]:
    return [part for partition in partitions for part in partition]


def shaped_like(partitions: Partitions, items: Sequence[T]) -> list[list[T]]:
    rest = iter(items)
    return [[next(rest) for _ in partition] for partition in partitions]
