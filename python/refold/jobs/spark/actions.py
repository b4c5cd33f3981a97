"""The few actions that all of an RDD's are made of. Each runs within `Session.act`."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from refold.cache.result import Result, paths_of
from refold.functions import failure, merger
from refold.functions.merging import merged
from refold.jobs.spark.datasets import Dataset
from refold.jobs.spark.parts import StageSink, flat, shaped_like, shipped
from refold.jobs.spark.session import Session
from refold.jobs.spark.worker import flows, sinks, steps
from refold.run.output import Sink
from refold.run.part_files import OutputFolder

_GROWTH = 4


def count_partitions(dataset: Dataset, session: Session) -> int:
    return len(session.resolve(dataset))


def stored(dataset: Dataset, session: Session) -> list[flows.StoredRecords]:
    results = session.stage(flat(session.resolve(dataset)), StageSink(sinks.to_records))
    return [*map(flows.StoredRecords, paths_of(results))]


def collect(dataset: Dataset, session: Session) -> list[Any]:
    return _records(stored(dataset, session))


def _records(files: Sequence[flows.StoredRecords]) -> list[Any]:
    with failure.blaming(lambda: "as the records were read"):
        return list(flows.Chain(files).records())


def take(count: int, dataset: Dataset, session: Session) -> list[Any]:
    """From ever more parts, until there are enough."""
    parts, records, at_once = iter(flat(session.resolve(dataset))), list[Any](), 1
    while len(records) < count and (some := list(itertools.islice(parts, at_once))):
        results = session.stage(some, StageSink(sinks.to_records))
        records += _records([*map(flows.StoredRecords, paths_of(results))])
        at_once *= _GROWTH
    return records[:count]


def reduce(function: Callable[[Any, Any], Any], dataset: Dataset, session: Session) -> list[Any]:
    """Each part has one record or none, and so has the value."""
    merge = functools.partial(steps.either, function)
    results = session.stage(
        flat(session.resolve(dataset)), StageSink(sinks.to_list), shipped(merge)
    )
    with failure.blaming(lambda: merger.SUBJECT):
        return list(merged(merge, paths_of(results))) if results else []


def foreach(dataset: Dataset, session: Session) -> None:
    session.each(flat(session.resolve(dataset)))


def lines(ending: str, dataset: Dataset, session: Session) -> list[list[Result]]:
    """Each partition's text, in pieces."""
    partitions = session.resolve(dataset)
    results = session.stage(flat(partitions), StageSink(sinks.to_lines, (ending,)))
    # While the action can still start again.
    paths_of(results)
    return shaped_like(partitions, results)


def write(partitions: Sequence[Sequence[Result]], ending: str, output: OutputFolder) -> None:
    with output.replacing() as folder:
        for number, results in enumerate(partitions):
            with open(os.path.join(folder, f"part-{number:05}{ending}"), "wb") as file:
                sink = Sink(file, output.path)
                for result in results:
                    sink.copy(result.path)
