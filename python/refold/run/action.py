"""What the driver asks of a front end, and the modes in which it asks."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from refold.errors import RefoldError, UncheckableError
from refold.report.counts import Forecast
from refold.run.record import Footprint
from refold.run.run import Run

R = TypeVar("R")
A = TypeVar("A")

SAME_FROM_SCRATCH = "a run from scratch with other splits gave the same output"


class Action(abc.ABC, Generic[A]):
    """Work that gives one answer, of the type `A`. `perform` says which methods each mode calls."""

    # False if `--check` has nothing to compare, or compares its parts.
    is_checked = True

    @abc.abstractmethod
    def forecast(self) -> A | None:
        """Tell the report what `compute` would do, with no effects and no task of the user's."""

    @abc.abstractmethod
    def compute(self) -> A:
        """The answer, of which nothing has been given out."""

    @abc.abstractmethod
    def recompute(self, ours: A) -> A:
        """The answer from scratch. Raises `UncheckableError` if there can be none."""

    def compare(self, ours: A, theirs: A) -> str:
        """A sentence on what was the same. Raises `RefoldError` with the first difference."""
        if ours != theirs:
            raise RefoldError(f"--check found a difference: {ours!r}, and from scratch {theirs!r}")
        return SAME_FROM_SCRATCH

    def publish(self, answer: A) -> None:
        """Give the answer out, as by printing it or by putting a file in its place."""

    def deliver(self) -> A:
        """Compute and publish. An action that can give out its answer as it comes does so here."""
        self.publish(answer := self.compute())
        return answer

    def forecast_check(self) -> Forecast:
        """What `recompute` would add."""
        return Forecast(seconds=None)


class FrontEnd(Action[A], Generic[R, A]):
    """The action that one of the user's requests, of the type `R`, stands for.

    One is made for each attempt. Making it should be cheap, since a run record may end the run.
    """

    def __init__(self, request: R, run: Run) -> None:
        self.request, self.run = request, run

    @staticmethod
    @abc.abstractmethod
    def name(request: R) -> bytes:
        """The job's key, from `key_of`. It is the same every night, also after an edit."""

    def recompute(self, ours: A) -> A:
        return type(self)(self.request, self.run.from_scratch()).compute()


class Replayable(FrontEnd[R, A]):
    """A front end with a run record. A run with no change then costs one `stat` for each file."""

    # Whether a dry run has something to show even if nothing has changed.
    has_plan: ClassVar[bool] = False

    @abc.abstractmethod
    def signature(self) -> object:
        """All that the user has asked for, as plain data. With None there is no run record."""

    @abc.abstractmethod
    def footprint(self, notes: Any) -> Footprint | None:
        """As things stand before the run, if the last answer may serve. `notes` are the last's."""

    @abc.abstractmethod
    def footprint_of(self, answer: A) -> Footprint | None:
        """As the run has left things, if nothing else bears on its answer."""

    @abc.abstractmethod
    def replay(self, notes: Any, results: Sequence[str]) -> A | None:
        """Give out the last run's answer, from the `notes` and `results` of its footprint.

        It stands in for `compute` and `publish`. The footprint's outputs are there already.
        """


def perform(action: Action[A], run: Run) -> A | None:
    """Carry out an action in the mode that the run's options ask for."""
    is_checked = run.options.check and action.is_checked
    if run.options.dry_run:
        answer = action.forecast()
        if is_checked:
            run.report.foresee(action.forecast_check())
            run.report.explain("--check computes it all once more")
        return answer
    if not is_checked:
        return action.deliver()
    ours = action.compute()
    try:
        run.report.note(action.compare(ours, action.recompute(ours)))
    except UncheckableError as error:
        run.report.warn(str(error))
    action.publish(ours)
    return ours
