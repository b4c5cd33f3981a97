"""The reduce side: from map results to something that writes each part file."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from refold import _core
from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.executor import Executor, each
from refold.engine.job import Identity, Job, Splitting
from refold.inputs.tree import Leaf, Node, Split, tree_over
from refold.jobs.stream.command import StreamCommand, task_variables
from refold.jobs.stream.settings import StreamSettings
from refold.process.background import BackgroundCall
from refold.shuffle.runs import SortedRun, with_keys

_TOP = 256 << 10

# Writes one part file. None stands for a part whose reducer had no input.
Part = Callable[[IO[bytes]], None] | None


def lines(results: Sequence[Result]) -> Part:
    """The part that holds results which are lines of output already."""
    paths = paths_of(with_keys(results))
    return functools.partial(_core.write_lines, paths) if paths else None


def tree_of(partitions: Sequence[Sequence[Result]]) -> Node | None:
    """A leaf for each that is not empty. It is named by its content, so one that has not changed is
    not reduced again. A reducer may keep state, so it gets all of one."""
    leaves = [
        Leaf(_core.digest(b"%d" % index, *(one.digest for one in runs)), 0, (), (index, runs))
        for index, runs in enumerate(partitions)
        if runs
    ]
    return tree_over(leaves)


class ReduceSideTask(NamedTuple):
    """The tasks of the reduce side."""

    settings: StreamSettings
    scratch: Scratch

    @property
    def _records(self) -> _core.Records:
        return _core.Records(self.settings.map.comparator, self.scratch.path)

    def partitions(self, results: Sequence[Result], executor: Executor) -> list[list[Result]]:
        """The runs that make up each reducer's input, less the empty ones."""
        if self.settings.reduce.partitions == 1:
            return [with_keys(results)]
        return each([functools.partial(self._partition, with_keys(results))], executor)[0]

    def _partition(self, results: Sequence[Result]) -> list[list[Result]]:
        outs = [self.scratch.new_path() for _ in range(self.settings.reduce.partitions)]
        totals = self._records.partition(paths_of(results), self.settings.reduce.partitioner, outs)
        runs = [SortedRun(out, *counts) for out, counts in zip(outs, totals, strict=True)]
        return [[run.result()] if run.keys else [] for run in runs]

    def top_of(self, partition: Sequence[Result]) -> bytes:
        """The first lines that its reducer gets."""
        paths, (out, into) = paths_of(partition), os.pipe()

        def feed() -> None:
            with contextlib.suppress(BrokenPipeError), open(into, "wb", buffering=0) as pipe:
                self._records.feed(paths, self.settings.reduce.input_separator, pipe)

        feeding = BackgroundCall(feed)
        with open(out, "rb") as pipe:
            top = b"".join(pipe.readlines(_TOP))
        feeding.value()
        return top

    def built_in(self, partition: Sequence[Result]) -> Part:
        """Built-in reducers are as fast as the cache would be, so their output is not stored."""
        paths, separator = paths_of(partition), self.settings.reduce.output_separator

        def write(file: IO[bytes]) -> None:
            if not self.settings.map.aggregate:
                return self._records.feed(paths, separator, file)
            out = self.scratch.new_path()
            self._records.report_aggregates(paths, separator, out)
            return _core.write_lines([out], file)

        return write if partition else None

    def job(self, reducer: StreamCommand, identity: Identity) -> Job:
        """For the tree of the partitions."""
        return Job(
            identity, functools.partial(self._reduce, reducer), splitting=Splitting(sys.maxsize)
        )

    def _reduce(self, reducer: StreamCommand, split: Split[Any]) -> Result:
        index, partition = split.detail
        side, out = self.settings.reduce, self.scratch.new_path()
        paths = paths_of(partition)
        totals, counted = reducer.run(
            task_variables(index),
            lambda pipe: self._records.feed(paths, side.input_separator, pipe),
            lambda pipe: _core.collect_lines(pipe, side.layout, side.output_separator, out),
            lambda: f"partition {index}",
        )
        return SortedRun(out, *totals).result(counters=counted)
