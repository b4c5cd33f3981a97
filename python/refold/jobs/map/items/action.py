"""One call of `refold.map`: each distinct item that has no stored answer gets one."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refold import text
from refold._core import digest
from refold.answers.folders import Keyed, keys_folder
from refold.answers.log import Pending
from refold.engine.executor import Executor
from refold.engine.local import LocalExecutor
from refold.errors import RefoldError, TooManyNewError, UncopyableError, UsageError
from refold.functions import compare, failure, origin
from refold.functions.fingerprint import changed_parts, sketch
from refold.functions.shipment import Member, ship_together
from refold.functions.workers import Workers
from refold.jobs.map.cached_answers import Keeping, Pace
from refold.jobs.map.items import encoding, pickles
from refold.jobs.map.items.function import CALLERS, Batch, Function
from refold.jobs.map.keyed_answers import UnderKey
from refold.jobs.map.request import Request
from refold.options import Options, Tracing
from refold.report.report import Report
from refold.run import check
from refold.run.choice import executor_for
from refold.run.driver import Attempt, attempt_until_done
from refold.run.run import Run, each

# What stands for the command in a key's description.
COMMAND = ("refold.map",)


class Call(NamedTuple):
    items: Sequence[object]
    function: Callable[[list[Any]], Any]
    batch_size: int
    request: Request
    tracing: Tracing


def run_over_items(call: Call, options: Options, report: Report) -> list[Any] | None:
    if call.request.key and call.request.key in CALLERS.get():
        raise UsageError(
            f"the function under the key {call.request.key} calls refold.map with that key, and "
            "would wait for itself. Give the inner call another key."
        )
    asked = encoding.Questions()
    questions = [asked.of(item) for item in call.items]
    own = [cls for cls in asked.classes if origin.is_own(cls.__module__)]
    own.sort(key=lambda cls: cls.__qualname__)

    def work(attempt: Attempt) -> list[Any] | None:
        key, shipment = call.request.key, None
        try:
            # A key that is in use adopts nothing, and hashing a loaded model takes time.
            if options.cluster or not (key and os.path.exists(Keyed(key, COMMAND).folder)):
                [shipment] = ship_together({"the function": call.function}, own)
            return _attempt(call, questions, shipment, attempt)
        except UncopyableError as error:
            if options.cluster is not None:
                report.warn(f"{error}, so it runs in this process and not on the cluster")
            unstable = attempt.unstable if key else str(error)
            return _attempt(call, questions, None, attempt._replace(unstable=unstable))

    with failure.as_raised():
        return attempt_until_done(work, options, report)


def _attempt(
    call: Call, questions: Sequence[bytes], shipment: Member | None, attempt: Attempt
) -> list[Any] | None:
    request, named = call.request, getattr(call.function, "__qualname__", "")
    workers = Workers(call.tracing, (attempt.cache.own_folder(), keys_folder()), attempt, True)
    function = Function(call.function, shipment, request, workers, attempt)
    options = attempt.options
    executor = LocalExecutor(options.jobs or 1) if function.is_here else executor_for(options)
    run = Run(
        digest(b"items", ascii((os.getcwd(), named, request.key)).encode()), attempt, executor
    )
    if shipment:
        parts = shipment.fingerprint.parts
        if code := changed_parts(run.exchange("parts", parts), parts):
            function.identity.reasons = [f"{text.some(code)} changed"]
    keeping = (UnderKey if request.key else Keeping)(function, b"", run)
    with contextlib.closing(keeping.answers):
        # Each waits for one batch at a time.
        callers = LocalExecutor(run.workers) if run.executor.is_remote else executor
        asking = _Asking(call, questions, function, keeping, run, callers)
        with asking.keeping_open(), contextlib.closing(callers), workers.serving(executor):
            answers = asking.answers()
    if answers is not None:
        run.commit()
    return answers


class _Asking:
    def __init__(
        self,
        call: Call,
        questions: Sequence[bytes],
        function: Function,
        keeping: Keeping,
        run: Run,
        callers: Executor,
    ) -> None:
        self._callers = callers
        self._call, self._questions = call, questions
        self._function, self._keeping, self._run = function, keeping, run
        self._options, self._report = run.attempt.options, run.attempt.report
        self._closing = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._pace = Pace()
        self._classes: pickles.Classes = {}
        self._code = sketch(call.function) if call.request.key else None
        # Where each distinct item first stands.
        self._first: dict[bytes, int] = {}
        for position, question in enumerate(questions):
            self._first.setdefault(question, position)

    def keeping_open(self) -> contextlib.ExitStack:
        """Until it closes, a batch that was under way when the run was stopped is still kept."""
        if not self._options.dry_run:
            self._closing.callback(self._note_code)
        self._closing.callback(lambda: self._keeping.finish(self._pace, is_whole=False))
        return self._closing

    def answers(self) -> list[Any] | None:
        report, keeping, most = self._report, self._keeping, self._call.request.max_new
        report.input_lines, report.input_bytes = len(self._questions), _size(self._questions)
        self._warn_of_edits()
        if new := self._new():
            keeping.explain()
        count = len(new) + len(self._first) * self._options.check
        if self._options.dry_run:
            report.would_send_lines = count
            report.foresee(0, _size(new), keeping.pace.seconds_for(count) if count else 0.0)
            return None
        if most is not None and count > most:
            because = "".join(f"\n  because {reason}" for reason in report.reasons)
            raise TooManyNewError(
                f"{text.counted(count, 'item')} would be sent, and max_new is {most:,}. "
                f"The function was not called.{because}"
            )
        if new:
            self._ask()
            report.explain(f"{text.counted(report.sent_lines, 'item')} had no stored answer")
        pace = max(keeping.pace, self._pace)
        report.seconds_from_scratch = (pace.seconds_for(len(self._first)) or 0) / self._run.workers
        answers = [self._stored(question) for question in self._questions]
        if self._options.check:
            self._check(answers)
        return answers

    def _warn_of_edits(self) -> None:
        key, first = self._call.request.key, self._keeping.answers.about.get("code")
        if first not in (None, self._code) and not self._options.refresh:
            self._report.warn(
                f"the function changed since the key {key} was first used. Its answers are reused "
                "all the same; a new key computes them again."
            )

    def _note_code(self) -> None:
        """Only the code that first gave answers counts, so a first try may fail and be mended."""
        answers = self._keeping.answers
        is_first = self._options.refresh or "code" not in answers.about
        if self._code and is_first and answers.about and answers.index.count():
            with contextlib.suppress(OSError):
                answers.describe(code=self._code)

    def _new(self) -> list[bytes]:
        stored = self._keeping.answers.index.get
        return [question for question in self._first if stored(question) is None]

    def _stored(self, question: bytes) -> Any:
        if (answer := self._keeping.answers.index.get(question)) is None:
            raise RefoldError(f"answers keep going missing from {self._keeping.answers.folder}")
        with failure.blaming(lambda: f"as the answer to item {self._first[question]:,} was read"):
            return encoding.value_of(answer, self._classes)

    def _ask(self) -> None:
        keeping = self._keeping
        keeping.take(self._closing.enter_context(keeping.turn()))
        with keeping.errors():
            pending = self._closing.enter_context(contextlib.closing(keeping.answers.begin()))
        self._each_batch(self._new(), self._call.batch_size, functools.partial(self._keep, pending))

    def _each_batch(
        self, questions: Sequence[bytes], size: int, work: Callable[[Sequence[bytes]], None]
    ) -> None:
        starts = range(0, len(questions), size)
        tasks = [functools.partial(work, questions[start : start + size]) for start in starts]
        if self._function.is_here and self._run.workers == 1:
            # On the caller's own thread, where Ctrl-C reaches it.
            for task in tasks:
                task()
        else:
            each(tasks, self._callers)

    def _answer(self, questions: Sequence[bytes], pending: Pending | None) -> list[Any]:
        given = [self._call.items[self._first[question]] for question in questions]
        start = time.perf_counter()
        answers = self._function.answer(
            Batch(self._first[questions[0]], given), self._keeping, pending, self._run.executor
        )
        with self._lock:
            lines, seconds = self._pace
            self._pace = Pace(lines + len(given), seconds + time.perf_counter() - start)
            self._report.sent_lines += len(given)
            self._report.count_task(0, _size(questions))
        return answers

    def _keep(self, pending: Pending, questions: Sequence[bytes]) -> None:
        lines, failed = {}, None
        for question, answer in zip(questions, self._answer(questions, pending), strict=True):
            try:
                with failure.blaming(lambda: "as an answer was stored. Return plain data"):
                    lines[question] = encoding.answer_of(answer)
            except RefoldError as error:
                failed = error
        with self._lock, self._keeping.errors():
            pending.add([*lines], [*lines.values()])
        if failed:
            raise failed

    def _check(self, answers: Sequence[object]) -> None:
        def compare_batch(questions: Sequence[bytes]) -> None:
            for question, fresh in zip(questions, self._answer(questions, None), strict=True):
                at = self._first[question]
                name = f"the answer to item {at:,}"
                compare.require_same(answers[at], fresh, name, "the other items of a batch")

        size = max(1, min(self._call.batch_size, len(self._first)) * 2 // 3)
        self._each_batch([*reversed(self._first)], size, compare_batch)
        self._report.notes.append(check.PASSED)


def _size(questions: Sequence[bytes]) -> int:
    return sum(map(len, questions)) + len(questions)
