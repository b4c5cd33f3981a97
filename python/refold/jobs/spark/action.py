"""The front end of Spark: each of a script's actions is one for the driver."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from refold.cache.result import Result
from refold.functions import compare, failure
from refold.jobs.spark import actions
from refold.jobs.spark.datasets import Dataset
from refold.jobs.spark.session import ActionResult, DrySession, Session
from refold.jobs.spark.worker.shared import Accumulator, AccumulatorParam
from refold.run.action import FrontEnd
from refold.run.check import require_same
from refold.run.driver import Driver
from refold.run.output import Sink
from refold.run.part_files import OutputFolder
from refold.run.run import Run

T = TypeVar("T")
Function = Callable[[Dataset, Session], T]

_CAUSES = "where partitions end"
_PASSED = "a run from scratch gave the same for every action"


class Application:
    """One script's actions, with its accumulators. `name` is that of its job."""

    def __init__(self, name: bytes, driver: Driver) -> None:
        self.name, self.driver = name, driver
        self._accumulators: list[Accumulator[Any]] = []
        self._lock = threading.RLock()

    def accumulator(self, value: T, param: AccumulatorParam[T]) -> Accumulator[T]:
        self._accumulators.append(Accumulator(len(self._accumulators), value, param))
        return self._accumulators[-1]

    def do(self, function: Function[T], dataset: Dataset) -> T:
        return self._perform(_UncheckedAction, ActionCall(self, function, dataset))

    def do_checked(self, function: Function[T], dataset: Dataset) -> T:
        return self._perform(_SparkAction, ActionCall(self, function, dataset))

    def save(self, dataset: Dataset, path: str, ending: str) -> None:
        (output := OutputFolder(path)).files()
        self.driver.watched.ignore([output.path])
        lines = functools.partial(actions.lines, ending)
        self._perform(_Save, ActionCall(self, lines, dataset, path, ending))

    def session(self, run: Run, kind: type[Session]) -> Session:
        return run.session(self, lambda: run.closing.enter_context(contextlib.closing(kind(run))))

    def _perform(self, kind: "type[_SparkAction[Any]]", call: "ActionCall[T]") -> T:
        with self._lock, failure.as_raised():
            answer = self.driver.perform(kind, call, is_last=False)
        assert answer
        for task in answer.added:
            for number, term in task.items():
                self._accumulators[number].add(term)
        value: T = answer.value
        return value

    def close(self, is_finished: bool) -> None:
        """Only a script that `is_finished` lets go of what its earlier runs needed."""
        with self._lock, contextlib.closing(self.driver):
            if is_finished:
                self.driver.finish()


class ActionCall(NamedTuple, Generic[T]):
    """One call of an action on a dataset."""

    application: Application
    function: Function[T]
    dataset: Dataset
    # For a save, its folder and the ending of its files.
    path: str = ""
    ending: str = ""


class _SparkAction(FrontEnd[ActionCall[T], ActionResult[T]]):
    """An action whose value `--check` compares."""

    def __init__(self, request: ActionCall[T], run: Run) -> None:
        super().__init__(request, run)
        if self.is_checked and request.dataset.is_random:
            self.is_checked = False
            if run.options.check:
                run.report.note("actions on random numbers were not checked")

    @staticmethod
    def name(request: ActionCall[T]) -> bytes:
        return request.application.name

    def forecast(self) -> ActionResult[T]:
        """The script goes on for as long as nothing has to be computed."""
        return self._act(self.request.function, self.run, DrySession)

    def compute(self) -> ActionResult[T]:
        return self._act(self.request.function, self.run, Session)

    def recompute(self, ours: ActionResult[T]) -> ActionResult[T]:
        return self._act(self.request.function, self._from_scratch(), Session)

    def compare(self, ours: ActionResult[T], theirs: ActionResult[T]) -> str:
        compare.require_same(ours.value, theirs.value, "an action's value", _CAUSES)
        return _PASSED

    def _act(self, function: Function[Any], run: Run, kind: type[Session]) -> ActionResult[Any]:
        session = self.request.application.session(run, kind)
        return session.act(functools.partial(function, self.request.dataset))

    def _from_scratch(self) -> Run:
        """It has other splits, unless the script may rightly depend on them."""
        options = self.run.options
        if not self.request.dataset.sees_partitions:
            options = options._replace(chunk_size=options.chunk_size // 4)
        return self.run.from_scratch(options, reuses_own=True)


class _UncheckedAction(_SparkAction[T]):
    """An action that has effects, or whose value is no part of the script's answer."""

    is_checked = False


_Saved = ActionResult[list[list[Result]]]


class _Save(_SparkAction[list[list[Result]]]):
    """The action `saveAsTextFile`. Its lines are compared uncompressed, in any partitions."""

    def recompute(self, ours: _Saved) -> _Saved:
        return self._act(functools.partial(actions.lines, ""), self._from_scratch(), Session)

    def compare(self, ours: _Saved, theirs: _Saved) -> str:
        plain = self._act(functools.partial(actions.lines, ""), self.run, Session)
        require_same(
            self.request.path, self._joined(plain.value), self._joined(theirs.value), _CAUSES
        )
        return _PASSED

    def publish(self, answer: _Saved) -> None:
        actions.write(answer.value, self.request.ending, OutputFolder(self.request.path))
        self.run.places.written.add(os.path.abspath(self.request.path))

    def _joined(self, partitions: Sequence[Sequence[Result]]) -> str:
        with open(path := self.run.cache.scratch.new_path(), "wb") as file:
            for result in (result for results in partitions for result in results):
                Sink(file, f"to {os.path.dirname(path)}").copy(result.path)
        return path
