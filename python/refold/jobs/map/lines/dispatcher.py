"""Goes ahead of the printer, finds the questions that have no answer, and gets them answered.

It never waits for the printer, so a command may hold back its output for as long as it likes.
"""

import fcntl
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from refold.errors import RefoldError
from refold.jobs.map.cached_answers import CachedAnswers, Pace
from refold.jobs.map.command import Command
from refold.jobs.map.lines import unchecked
from refold.jobs.map.lines.backlog import Backlog
from refold.jobs.map.lines.batches import Batches
from refold.jobs.map.lines.context import LineContext
from refold.jobs.map.lines.conversation import Conversation
from refold.jobs.map.lines.first_line import ask_first
from refold.jobs.map.lines.order import OUT_OF_ORDER, OrderCheck
from refold.jobs.map.lines.pairing import Question, header_question
from refold.jobs.map.records import Block, Records
from refold.report.counts import Counts, FileRange
from refold.run.run import Run

_AT_A_TIME = 4096
# The questions of small files are gathered, since each batch costs round trips to the command.
_GATHERING_SECONDS = 0.05
# Processes that are stopped early get up to this long to answer what they hold.
_LONGEST_GRACE = 5.0
_MOST_STRETCHES = 100_000


def new_questions(
    block: Block, start: int, stored: CachedAnswers, computed: list[tuple[str, int, int]]
) -> Iterator[list[Question]]:
    """Each is given once. Adds the stretches of their records to `computed`."""
    while start < len(block.data):
        with block.errors():
            index, shape = stored.answers.index, block.head.shape
            found, start = index.missing(shape, block.from_(start), _AT_A_TIME)
        if found:
            spans = [span for _, span, _ in found]
            if len(spans) >= _AT_A_TIME or len(computed) > _MOST_STRETCHES:
                spans = [(spans[0][0], spans[-1][1])]
            computed += [(block.path, block.offset + a, block.offset + b) for a, b in spans]
            yield [Question(question, block.path, line) for question, _, line in found]


class LineDispatcher:
    """The feeder of the command's processes. It starts `at` an offset in a block, or at the top."""

    def __init__(
        self,
        command: Command,
        stored: CachedAnswers,
        records: Records,
        run: Run,
        at: tuple[Block, int] | None,
    ) -> None:
        self._report, self._is_check, workers = run.report, run.is_check, run.executor.workers
        self._records, self._workers, self._at = records, workers, at
        self._context = LineContext(
            command,
            stored,
            records.head,
            OrderCheck(command, run.cache),
            run.report,
            run.options.refresh,
            self._count,
            self._notify,
            threading.Event(),
        )
        self._backlog = Backlog(workers)
        self._moved = threading.Condition()
        self._processes: list[threading.Thread] = []
        self._conversations: list[Conversation | Batches] = []
        self._failure: BaseException | None = None
        self._is_stopped = self._is_on_first = False
        self._running = 0
        self.computed: list[FileRange] = []
        # It rises whenever there may be more to print.
        self.progress = 0
        # The time of all processes together, and of the first.
        self.seconds = self._first_seconds = 0.0
        self._has_header: bool | None = None
        self._spawn(self._run)

    @property
    def is_over(self) -> bool:
        return not self._running or (self._is_stopped and not self._is_busy())

    def pace(self) -> Pace:
        """Each process is taken to start, and to answer its first line, as the first did."""
        starts = self._context.command.starts
        lines = self._context.command.sent_lines - starts
        seconds = self.seconds - starts * self._first_seconds
        return Pace(lines, max(seconds, 0.0)) if lines > 0 else Pace()

    @property
    def _patience(self) -> float:
        return max(3 * self._first_seconds, 1.0)

    def _is_busy(self) -> bool:
        return self._is_on_first or any(process.is_alive() for process in self._processes)

    def wait(self, seen: int) -> None:
        with self._moved:
            while self.progress == seen and not self.is_over:
                self._moved.wait(0.1)

    def finish(self) -> None:
        """Wait for the verdict on every process, and raise the first failure."""
        while not self.is_over:
            self.wait(self.progress)
        if self._failure:
            raise self._failure

    def stop(self, is_graceful: bool) -> BaseException | None:
        """Gives a failure that came first."""
        self._give_up()
        deadline = time.monotonic() + min(self._patience, _LONGEST_GRACE) * is_graceful
        while self._is_busy() and time.monotonic() < deadline:
            time.sleep(0.005)
        failure = self._failure
        self._context.killing.set()
        self._context.command.kill()
        while self._is_busy():
            time.sleep(0.005)
        return failure

    def _give_up(self) -> None:
        with self._moved:
            self._is_stopped = True
            self._backlog.close(drop=True)

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:  # A panic in the core is no Exception.
                self._failure = self._failure or error
                self._give_up()
            with self._moved:
                self._running -= 1
                self._notify()

        with self._moved:
            self._running += 1
            (thread := threading.Thread(target=run, daemon=True)).start()
        return thread

    def _notify(self) -> None:
        with self._moved:
            self.progress += 1
            self._moved.notify_all()

    def _count(self, questions: Sequence[Question]) -> None:
        with self._moved:
            self._context.command.sent_lines += len(questions)
        self._context.stored.note_sent()
        size = sum(len(question.text) + 1 for question in questions)
        self._report.add(Counts(sent_lines=len(questions), computed_bytes=size))

    def _count_start(self) -> None:
        self._context.command.starts += 1
        self._report.add(Counts(tasks_run=1))

    def _run(self) -> None:
        context = self._context
        with context.stored.turn() as turn:
            self._take(turn)
            if context.order.is_wrong:
                raise RefoldError(OUT_OF_ORDER)
            for remark in () if self._is_stopped else unchecked.recover(context):
                self._report.warn(remark)
            for questions in self._questions(turn):
                if self._is_stopped:
                    break
                if self._has_header is None:
                    self._ask_first(questions.pop(0))
                self._backlog.put(questions)
                self._add_processes()
            index = context.stored.answers.index
            if context.header and index.get(header_question(context.head).text) is None:
                self._ask_first(None)
            self._backlog.close()
            for process in self._processes:
                process.join()

    def _questions(self, turn: IO[bytes]) -> Iterator[list[Question]]:
        def idle(has_come: Callable[[], bool]) -> None:
            while self._backlog or not all(one.is_at_rest for one in self._conversations):
                if has_come() or self._is_stopped:
                    return
            # The run that writes this one's input may be waiting for the turn.
            fcntl.flock(turn, fcntl.LOCK_UN)
            while not (has_come() or self._is_stopped):
                pass
            self._take(turn)

        first = [self._at] if self._at else []
        rest = self._records.blocks(self._at[0] if self._at else None, idle)
        stored, computed = self._context.stored, self.computed
        held: list[Question] = []
        due = 0.0
        for block, start in itertools.chain(first, ((block, 0) for block in rest)):
            if self._is_stopped:
                return
            for questions in new_questions(block, start, stored, computed):
                # A run from scratch asks in another order, so that `--check` sees if that matters.
                held += questions[::-1] if self._is_check else questions
                if len(held) >= _AT_A_TIME:
                    yield held
                    held = []
            if held and (self._records.has_pipes or time.monotonic() > due):
                yield held
                held, due = [], time.monotonic() + _GATHERING_SECONDS
        if held:
            yield held

    def _take(self, turn: IO[bytes]) -> None:
        self._context.stored.take(turn, lambda: self._is_stopped)
        self._notify()

    def _ask_first(self, question: Question | None) -> None:
        with self._moved:
            if self._is_stopped:
                return
            self._is_on_first = True
            self._count_start()
        start = time.monotonic()
        try:
            self._has_header = ask_first(self._context, question)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        finally:
            self.seconds = self._first_seconds = time.monotonic() - start
            self._is_on_first = False

    def _add_processes(self) -> None:
        with self._moved:
            wanted = 0 if self._is_stopped else min(self._workers, len(self._backlog))
            while len(self._processes) < wanted:
                self._processes.append(self._spawn(self._converse))

    def _converse(self) -> None:
        is_suspect, has_header, batches = True, bool(self._has_header), None
        if self._context.command.executor.is_remote:
            batches = Batches(self._context, self._backlog, has_header, self._first_seconds)
        while first := self._backlog.take(1, None):
            start, given = time.monotonic(), (self._context, self._backlog, has_header)
            one = batches or Conversation(*given, self._patience, is_suspect)
            with self._moved:
                self._count_start()
                self._conversations.append(one)
            one.run(first)
            # Its count was right after all, so this command just answers late at times.
            is_suspect &= not one.fell_behind
            with self._moved:
                self._conversations.remove(one)
                self.seconds += time.monotonic() - start
