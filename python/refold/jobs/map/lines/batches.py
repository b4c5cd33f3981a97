"""On a cluster, each process gets a batch of questions at once, and then the end of its input."""

import contextlib
import time

from refold.jobs.map.lines.backlog import Backlog
from refold.jobs.map.lines.context import LineContext
from refold.jobs.map.lines.pairing import Pairing, Question, header_question, with_line_end
from refold.jobs.map.lines.received import Received
from refold.jobs.map.lines.verdict import Tally, judge

# A batch takes this many times a process's start-up, within bounds: its answers are kept only once
# it has ended.
_START_UPS = 20
_SHORTEST, _LONGEST = 2.0, 60.0
_GROWTH = 8


class Batches:
    """A series of processes, each with one batch.

    It takes a `Conversation`'s place. `start_up` is the time of a process for one line.
    """

    is_at_rest = fell_behind = False

    def __init__(
        self, context: LineContext, backlog: Backlog, has_header: bool, start_up: float
    ) -> None:
        self._context, self._backlog = context, backlog
        self._header = [header_question(context.head)] * has_header
        self._seconds = min(max(_START_UPS * start_up, _SHORTEST), _LONGEST)
        self._size = max(1, int(self._seconds / max(start_up, 0.01)))

    def run(self, first: list[Question]) -> None:
        if not (order := self._context.order).is_proven:
            self._size = 1 if order.needs_lockstep else min(self._size, order.most_held)
        questions = [*first, *(self._backlog.take(self._size - len(first), 0) or ())]
        start = time.monotonic()
        self._answer(questions)
        fitting = int(len(questions) * self._seconds / (time.monotonic() - start))
        if len(questions) == self._size or fitting < len(questions):
            self._size = max(1, min(fitting, _GROWTH * self._size))

    def _answer(self, questions: list[Question]) -> None:
        context, pairing = self._context, Pairing(self._context.head.shape)
        pairing.in_flight += [*self._header, *questions]
        tally = Tally(sent=len(pairing.in_flight), read=len(pairing.in_flight))
        status, output, seen = context.run(questions)
        # After a failure, a last line without an end may be cut short.
        has_failed = context.command.invocation.has_failed(status)
        asked, answers = pairing.take(output if has_failed else with_line_end(output))
        with contextlib.closing(Received(context)) as received:
            if len(questions) > 1:
                received.hold_back()
            with context.stored.errors():
                context.stored.note(seen, received.pending, is_final=True)
                received.add(asked, answers)
            judge(context, status, seen, pairing, tally, received)
