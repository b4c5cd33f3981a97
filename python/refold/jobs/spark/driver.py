"""Carries out a script's actions: adds to its accumulators, and under `--check` does each twice."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from refold.cache.result import Result
from refold.functions import compare
from refold.jobs.spark import actions
from refold.jobs.spark.datasets import Dataset
from refold.jobs.spark.session import Session
from refold.jobs.spark.worker.shared import Accumulator, AccumulatorParam
from refold.options import Options, Tracing
from refold.report.report import Report
from refold.run import check
from refold.run.output import Sink
from refold.run.part_files import Output

T = TypeVar("T")
Action = Callable[[Dataset, Session], T]

_CAUSES = "where partitions end"
_PASSED = "a run from scratch gave the same for every action"
_NOT_CHECKED = "actions on random numbers were not checked"


class Driver:
    def __init__(self, name: bytes, options: Options, tracing: Tracing, report: Report) -> None:
        self.report = report
        self._session = Session(name, options, tracing, report)
        self._accumulators: list[Accumulator[Any]] = []
        # By whether their splits are the same.
        self._from_scratch: dict[bool, Session] = {}

    def accumulator(self, value: T, param: AccumulatorParam[T]) -> Accumulator[T]:
        self._accumulators.append(Accumulator(len(self._accumulators), value, param))
        return self._accumulators[-1]

    def do(self, action: Action[T], dataset: Dataset) -> T:
        value, added = self._session.act(functools.partial(action, dataset))
        for task in added:
            for number, term in task.items():
                self._accumulators[number].add(term)
        return value

    def do_checked(self, action: Action[T], dataset: Dataset) -> T:
        value = self.do(action, dataset)
        if second := self._second(dataset):
            fresh, _ = second.act(functools.partial(action, dataset))
            compare.require_same(value, fresh, "an action's value", _CAUSES)
        return value

    def save(self, dataset: Dataset, path: str, ending: str) -> None:
        output = Output(path)
        output.files()
        self.report.watched.ignore([output.path])
        partitions = self.do(functools.partial(actions.lines, ending), dataset)
        if second := self._second(dataset):
            plain = functools.partial(actions.lines, "", dataset)
            ours, theirs = (self._joined(one.act(plain)[0]) for one in (self._session, second))
            check.require_same(path, ours, theirs, _CAUSES)
        if not self._session.options.dry_run:
            actions.write(partitions, ending, output)
            self._session.run.attempt.places.written.add(os.path.abspath(path))

    def _joined(self, partitions: Sequence[Sequence[Result]]) -> str:
        with open(path := self._session.run.attempt.cache.scratch.new_path(), "wb") as file:
            for result in (result for results in partitions for result in results):
                Sink(file, f"to {os.path.dirname(path)}").copy(result.path)
        return path

    def _second(self, dataset: Dataset) -> Session | None:
        """It has other splits, unless the script may rightly depend on them."""
        first, is_same = self._session, dataset.sees_partitions
        if not first.options.check or first.options.dry_run:
            return None
        if dataset.is_random:
            self.report.notes += [_NOT_CHECKED] * (_NOT_CHECKED not in self.report.notes)
            return None
        if is_same not in self._from_scratch:
            options = first.options._replace(cache_dir=first.run.attempt.cache.scratch.new_path())
            if not is_same:
                options = options._replace(chunk_size=options.chunk_size // 4)
            silent = Report(self.report.progress)
            silent.warnings = self.report.warnings
            places = first.run.attempt.places
            self._from_scratch[is_same] = Session(b"check", options, first.tracing, silent, places)
        return self._from_scratch[is_same]

    def close(self, is_finished: bool) -> None:
        for second in self._from_scratch.values():
            second.close(is_finished=False)
        if is_finished and self._from_scratch:
            self.report.notes.append(_PASSED)
        self._session.close(is_finished)
