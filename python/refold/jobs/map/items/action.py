"""The front end of `refold.map`: each distinct item that has no stored answer gets one."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refold import text
from refold.answers.log import PendingLog
from refold.cache.keys import key_of
from refold.engine.executor import each
from refold.engine.local import LocalExecutor
from refold.errors import RefoldError, TooManyNewError, UncopyableError, UsageError
from refold.functions import compare, failure, origin
from refold.functions.fingerprint import sketch
from refold.jobs.map.cached_answers import CachedAnswers, Pace
from refold.jobs.map.items import encoding, pickles
from refold.jobs.map.items.function import CALLERS, Function, ItemBatch
from refold.jobs.map.keyed_answers import open_answers
from refold.jobs.map.request import MapRequest
from refold.report.counts import Counts, Forecast
from refold.run.action import SAME_FROM_SCRATCH, FrontEnd
from refold.run.changes import Label
from refold.run.run import Run

# What stands for the command in a key's description.
COMMAND = ("refold.map",)


class ItemsCall(NamedTuple):
    """One call of `refold.map`."""

    items: Sequence[object]
    function: Callable[[list[Any]], Any]
    batch_size: int
    request: MapRequest
    # For each item, the bytes by which its answer is stored.
    questions: Sequence[bytes]
    # The user's classes among the items.
    classes: Sequence[type]

    @classmethod
    def of(
        cls,
        items: Sequence[object],
        function: Callable[..., Any],
        batch_size: int,
        request: MapRequest,
    ) -> "ItemsCall":
        if request.key and request.key in CALLERS.get():
            raise UsageError(
                f"the function under the key {request.key} calls refold.map with that key, and "
                "would wait for itself. Give the inner call another key."
            )
        asked = encoding.Questions()
        questions = [asked.of(item) for item in items]
        own = [one for one in asked.classes if origin.is_own(one.__module__)]
        own.sort(key=lambda one: one.__qualname__)
        return cls(items, function, batch_size, request, questions, own)


class MapItems(FrontEnd[ItemsCall, list[Any]]):
    """A Python function over items. The answer has one value for each."""

    def __init__(self, call: ItemsCall, run: Run) -> None:
        super().__init__(call, run)
        self._lock = threading.Lock()
        self._pace = Pace()
        self._classes: pickles.Classes = {}
        self._code = sketch(call.function) if call.request.key else None
        # Where each distinct item first stands.
        self._first: dict[bytes, int] = {}
        for position, question in enumerate(call.questions):
            self._first.setdefault(question, position)
        self._open(Function(call.function, call.classes, call.request, run))
        run.report.add(Counts(input_bytes=_size(call.questions)))
        run.report.state(input_lines=len(call.questions))

    def _open(self, function: Function) -> None:
        run, self._function = self.run, function
        self._executor = LocalExecutor(run.options.jobs or 1) if function.is_here else run.executor
        # Each waits for one batch at a time.
        is_remote = self._executor.is_remote
        self._callers = LocalExecutor(self._executor.workers) if is_remote else self._executor
        run.explainer.is_same_job(function.identity, label := Label(parts=function.parts))
        self._stored_answers = open_answers(function, b"", run, label)
        run.closing.callback(self._stored_answers.close)

    @staticmethod
    def name(call: ItemsCall) -> bytes:
        named = getattr(call.function, "__qualname__", "")
        return key_of("items", os.getcwd(), named, call.request.key)

    def forecast(self) -> None:
        self._stored_answers.forecast()
        self.run.report.foresee(self._forecast_for(self._explained_new()))

    def forecast_check(self) -> Forecast:
        return self._forecast_for([*self._first])._replace(size=0)

    def deliver(self) -> list[Any]:
        return self._answers(checks=0)

    def compute(self) -> list[Any]:
        return self._answers(checks=len(self._first))

    def recompute(self, ours: list[Any]) -> list[Any]:
        """In other batches, and in the opposite order. Nothing of it is kept.

        Each answer may cost money, so it stops at the first that differs.
        """
        fresh: dict[bytes, Any] = {}

        def answer(questions: Sequence[bytes]) -> None:
            fresh.update(zip(questions, self._answer(questions, None), strict=True))
            for question in questions:
                name = f"the answer to item {(at := self._first[question]):,}"
                compare.require_same(ours[at], fresh[question], name, "the other items of a batch")

        size = max(1, min(self.request.batch_size, len(self._first)) * 2 // 3)
        self._each_batch([*reversed(self._first)], size, answer)
        return [fresh[question] for question in self.request.questions]

    def compare(self, ours: list[Any], theirs: list[Any]) -> str:
        """`recompute` has compared them as they came."""
        return SAME_FROM_SCRATCH

    def _forecast_for(self, questions: Sequence[bytes]) -> Forecast:
        seconds = self._stored_answers.pace.seconds_for(len(questions)) if questions else 0.0
        return Forecast(0, _size(questions), seconds, len(questions))

    def _answers(self, checks: int) -> list[Any]:
        """So many items will be sent once more, for `--check`."""
        try:
            return self._ask_what_is_new(checks)
        except UncopyableError as error:
            # It may also fail to load in the other process.
            self._open(self._function.staying_here(error))
            return self._ask_what_is_new(checks)

    def _ask_what_is_new(self, checks: int) -> list[Any]:
        report, stored, most = self.run.report, self._stored_answers, self.request.request.max_new
        stored.settle()
        # Until these end, a batch that was under way when the run was stopped is still kept.
        lasting = self.run.closing.enter_context(contextlib.ExitStack())
        lasting.callback(self._note_code, stored)
        lasting.callback(lambda: stored.finish(self._pace, is_whole=False))
        self.run.closing.callback(self._callers.close)
        self.run.closing.callback(self._function.workers.close, self._executor)

        new = self._explained_new()
        if most is not None and (count := len(new) + checks) > most:
            raise TooManyNewError(
                f"{text.counted(count, 'item')} would be sent, and max_new is {most:,}. "
                "The function was not called.",
                report.figures().reasons,
            )
        if new:
            self._ask(lasting)
            report.explain(f"{text.counted(self._pace.lines, 'item')} had no stored answer")
        seconds = max(stored.pace, self._pace).seconds_for(len(self._first)) or 0
        report.add(Counts(seconds_from_scratch=seconds / self._executor.workers))
        return [self._stored(question) for question in self.request.questions]

    def _explained_new(self) -> list[bytes]:
        key, first = self.request.request.key, self._stored_answers.answers.about.get("code")
        if first not in (None, self._code) and not self.run.options.refresh:
            self.run.report.warn(
                f"the function changed since the key {key} was first used. Its answers are reused "
                "all the same; a new key computes them again."
            )
        if new := self._new():
            self._stored_answers.explain()
        return new

    def _note_code(self, stored: CachedAnswers) -> None:
        """Only the code that first gave answers counts, so a first try may fail and be mended."""
        answers = stored.answers
        is_first = self.run.options.refresh or "code" not in answers.about
        if self._code and is_first and answers.about and answers.index.count():
            with contextlib.suppress(OSError):
                answers.describe(code=self._code)

    def _new(self) -> list[bytes]:
        stored = self._stored_answers.answers.index.get
        return [question for question in self._first if stored(question) is None]

    def _stored(self, question: bytes) -> Any:
        if (answer := self._stored_answers.answers.index.get(question)) is None:
            raise self._stored_answers.missing()
        with failure.blaming(lambda: f"as the answer to item {self._first[question]:,} was read"):
            return encoding.value_of(answer, self._classes)

    def _ask(self, lasting: contextlib.ExitStack) -> None:
        stored = self._stored_answers
        stored.take(turn := lasting.enter_context(stored.turn()))
        with stored.errors():
            pending = lasting.enter_context(contextlib.closing(stored.answers.begin()))
        try:
            keep = functools.partial(self._keep, pending)
            self._each_batch(self._new(), self.request.batch_size, keep)
        except UncopyableError:
            turn.close()
            raise

    def _each_batch(
        self, questions: Sequence[bytes], size: int, work: Callable[[Sequence[bytes]], None]
    ) -> None:
        starts = range(0, len(questions), size)
        tasks = [functools.partial(work, questions[start : start + size]) for start in starts]
        if self._function.is_here and self._executor.workers == 1:
            # On the caller's own thread, where Ctrl-C reaches it.
            for task in tasks:
                task()
        else:
            each(tasks, self._callers, repeatable=False)

    def _answer(self, questions: Sequence[bytes], pending: PendingLog | None) -> list[Any]:
        given = [self.request.items[self._first[question]] for question in questions]
        start, batch = time.perf_counter(), ItemBatch(self._first[questions[0]], given)
        answers = self._function.answer(batch, self._stored_answers, pending, self._executor)
        self._stored_answers.note_sent()
        with self._lock:
            lines, seconds = self._pace
            self._pace = Pace(lines + len(given), seconds + time.perf_counter() - start)
        counts = Counts(tasks_run=1, sent_lines=len(given), computed_bytes=_size(questions))
        self.run.report.add(counts)
        return answers

    def _keep(self, pending: PendingLog, questions: Sequence[bytes]) -> None:
        lines, failed = {}, None
        for question, answer in zip(questions, self._answer(questions, pending), strict=True):
            try:
                with failure.blaming(lambda: "as an answer was stored. Return plain data"):
                    lines[question] = encoding.answer_of(answer)
            except RefoldError as error:
                failed = error
        with self._lock, self._stored_answers.errors():
            pending.add([*lines], [*lines.values()])
        if failed:
            raise failed


def _size(questions: Sequence[bytes]) -> int:
    return sum(map(len, questions)) + len(questions)
