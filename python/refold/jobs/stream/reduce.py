"""The reduce side: from map results to something that writes each part file."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import IO

from refold import _core
from refold.cache.result import Result, paths_of
from refold.engine.job import Identity
from refold.jobs.stream.command import Command, task_variables
from refold.jobs.stream.settings import Settings
from refold.process.background import Aside
from refold.run.run import Run as EngineRun
from refold.shuffle.runs import Run, with_keys
from refold.travel import Recipe

_TOP = 256 << 10

# Writes one part file. None stands for a part whose reducer had no input.
Part = Callable[[IO[bytes]], None] | None


def lines(results: Sequence[Result]) -> Part:
    """The part that holds results which are lines of output already."""
    paths = paths_of(with_keys(results))
    return functools.partial(_core.write_lines, paths) if paths else None


class Reducing:
    def __init__(self, settings: Settings, run: EngineRun) -> None:
        self._settings, self._side, self._run = settings, settings.reduce, run
        self._scratch = run.attempt.cache.scratch
        self._records = _core.Records(settings.map.comparator, self._scratch.path)

    def on_worker(self) -> Recipe:
        return Reducing, (self._settings, self._run)

    def partitions(self, results: Sequence[Result]) -> list[list[Result]]:
        """The runs that make up each reducer's input, less the empty ones."""
        if self._side.partitions == 1:
            return [with_keys(results)]
        return self._run.each([functools.partial(self._partition, with_keys(results))])[0]

    def _partition(self, results: Sequence[Result]) -> list[list[Result]]:
        outs = [self._scratch.new_path() for _ in range(self._side.partitions)]
        totals = self._records.partition(paths_of(results), self._side.partitioner, outs)
        runs = [Run(out, *counts) for out, counts in zip(outs, totals, strict=True)]
        return [[run.result()] if run.keys else [] for run in runs]

    def top_of(self, partition: Sequence[Result]) -> bytes:
        """The first lines that its reducer gets."""
        paths, (out, into) = paths_of(partition), os.pipe()

        def feed() -> None:
            with contextlib.suppress(BrokenPipeError), open(into, "wb", buffering=0) as pipe:
                self._records.feed(paths, self._side.input_separator, pipe)

        feeding = Aside(feed)
        with open(out, "rb") as pipe:
            top = b"".join(pipe.readlines(_TOP))
        feeding.value()
        return top

    def built_in(self, partition: Sequence[Result], aggregate: bool) -> Part:
        """Built-in reducers are as fast as the cache would be, so their output is not stored."""
        paths, separator = paths_of(partition), self._side.output_separator

        def write(file: IO[bytes]) -> None:
            if not aggregate:
                return self._records.feed(paths, separator, file)
            out = self._scratch.new_path()
            self._records.report_aggregates(paths, separator, out)
            return _core.write_lines([out], file)

        return write if partition else None

    def with_command(
        self, partitions: Sequence[Sequence[Result]], reducer: Command, identity: Identity
    ) -> list[list[Result]]:
        """What the reducer gives for each partition. It may keep state, so it gets all of one."""
        names = [
            _core.digest(b"%d" % index, *(result.digest for result in partition))
            for index, partition in enumerate(partitions)
        ]
        steps = {
            name: functools.partial(self._reduce, reducer, index, partition)
            for index, (name, partition) in enumerate(zip(names, partitions, strict=True))
            if partition
        }
        done = self._run.finish(identity, steps)
        return [[done[name]] if name in done else [] for name in names]

    def _reduce(self, reducer: Command, index: int, partition: Sequence[Result]) -> Result:
        side, out = self._side, self._scratch.new_path()
        paths = paths_of(partition)
        totals, counted = reducer.run(
            task_variables(index),
            lambda pipe: self._records.feed(paths, side.input_separator, pipe),
            lambda pipe: _core.collect_lines(pipe, side.layout, side.output_separator, out),
            lambda: f"partition {index}",
        )
        return Run(out, *totals).result(counters=counted)
