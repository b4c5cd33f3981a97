"""One process that answers many questions.

It is written to only when it has read all that it was given. So a slow command holds one line and
the other processes share the rest, while one that buffers keeps getting more.

Only counts tell that answers have shifted, and they can be compared without ending the process.
Each batch is announced by its first character. A process that has taken that is done with the
lines before, and waits for the rest. If it has answered just those lines, it is *level*.

One that is not level has several lines at once. Until the command's order is proven, its answers
are held back, and it is ended after a few lines.
"""

import contextlib
import os
import time
from collections.abc import Sequence

from refold.jobs.map.lines.backlog import Backlog
from refold.jobs.map.lines.context import LineContext
from refold.jobs.map.lines.duplex import Duplex
from refold.jobs.map.lines.order import MOST_EXTRA
from refold.jobs.map.lines.pairing import Pairing, Question, header_question
from refold.jobs.map.lines.received import Received
from refold.jobs.map.lines.verdict import Tally, judge

_BATCH_SECONDS = 0.02
_LARGEST_BATCH = 4096
# A command that gathers up to this many lines gets them singly, and so is seen to be level.
_LARGEST_GATHERING = 256
# Within a batch no order can be seen. A pool that is quick enough to be level at times is found out
# while it gets its first so many lines singly.
_FIRST_SINGLY = 256
# A process that kept in step and is now behind so often is ended, to have its count checked.
_MOST_BEHIND = 3
# When the input pauses for this long, the answers so far are settled for other runs to use.
_PAUSE_SECONDS = 0.3
_ONE_BY_ONE = (
    f"the command holds its answers back, and --max-new leaves no room for the {MOST_EXTRA} lines "
    "that check their order. So each line gets a process of its own. Raise it, or add --in-order."
)


class Conversation:
    """The exchange of questions and answers with one process.

    If it owes answers, and gives none for `patience` seconds while there is nothing to ask, it may
    be holding them back, and is ended. If it `is_suspect`, it is also ended when it falls behind.
    """

    def __init__(
        self,
        context: LineContext,
        backlog: Backlog,
        has_header: bool,
        patience: float,
        is_suspect: bool,
    ) -> None:
        self._context, self._backlog, self._patience = context, backlog, patience
        self._is_suspect = is_suspect
        self._pairing = Pairing(context.head.shape)
        self._pairing.in_flight += [header_question(context.head)] * has_header
        self._tally = Tally(sent=int(has_header))
        self._has_asked = False
        self._is_lockstep = context.order.needs_lockstep
        # Whether it owes nothing, and has settled all that it can.
        self.is_at_rest = False
        self._first_read = self._last_heard = time.monotonic()

    @property
    def fell_behind(self) -> bool:
        return bool(self._tally.keeps_step) and self._tally.behind >= _MOST_BEHIND

    def run(self, first: list[Question]) -> None:
        context, ends = self._context, os.pipe()
        with (
            open(ends[0], "rb", buffering=0) as far_end,
            open(ends[1], "wb", buffering=0) as stdin,
            contextlib.closing(Received(context)) as self._received,
        ):
            with (
                context.command.invocation.started(stdin=far_end.fileno()) as self._started,
                self._started.process as process,
            ):
                assert process.stdout
                self._talk(first, Duplex(stdin, far_end, process.stdout, self._receive))
            if not context.command.invocation.has_failed(process.returncode):
                self._keep(*self._pairing.end())
            seen = self._started.accesses()
            judge(context, process.returncode, seen, self._pairing, self._tally, self._received)

    def _talk(self, first: list[Question], duplex: Duplex) -> None:
        started = self._started
        try:
            with contextlib.suppress(BrokenPipeError):
                duplex.write(self._context.header)
                self._send(first, duplex)
                self._feed(duplex)
            duplex.finish()
        except _SurplusError:
            started.process.kill()
        except BaseException:
            started.process.kill()
            raise

    def _feed(self, duplex: Duplex) -> None:
        pairing = self._pairing
        while not (pairing.surplus or pairing.fault or (self._is_suspect and self.fell_behind)):
            if self._is_lockstep and pairing.in_flight:
                if not self._awaits_answer(duplex):
                    return
                continue
            if not (size := self._batch_size()):
                return
            batch = self._backlog.take(size, 0 if pairing.in_flight else 0.1)
            if batch is None:
                return
            # If the last line goes alone, a failure among the others comes before the end.
            for part in filter(None, (batch[:-1], batch[-1:])):
                self._send(part, duplex)
            if not batch:
                duplex.listen(0.02 if pairing.in_flight else 0)
                quiet = time.monotonic() - self._last_heard
                if pairing.in_flight and quiet > self._patience:
                    return
                if not (pairing.in_flight or pairing.surplus) and quiet > _PAUSE_SECONDS:
                    if self._received.held:
                        return
                    self._settle()

    def _awaits_answer(self, duplex: Duplex) -> bool:
        """False if the process seems to answer only at the end of its input."""
        order = self._context.order
        if not order.answers_late:
            duplex.listen(0.02)
            if not self._pairing.in_flight or time.monotonic() < self._last_heard + self._patience:
                return True
            if self._tally.keeps_step is None:
                order.answers_late = True
                self._context.report.warn(_ONE_BY_ONE)
        return False

    def _batch_size(self) -> int:
        """It is 0 once the process holds as many lines as may wait for the check of order."""
        pace = self._pairing.answered / max(time.monotonic() - self._first_read, _BATCH_SECONDS)
        size = max(pace * _BATCH_SECONDS, len(self._pairing.in_flight) / _LARGEST_GATHERING, 1)
        is_new = not self._context.order.is_proven and self._pairing.answered < _FIRST_SINGLY
        most = 1 if self._is_lockstep or is_new else _LARGEST_BATCH
        if held := self._received.held:
            most = max(0, self._context.order.most_held - held.count - len(self._pairing.in_flight))
        return min(int(size), most)

    def _send(self, questions: Sequence[Question], duplex: Duplex) -> None:
        pairing, tally, self.is_at_rest = self._pairing, self._tally, False
        data = b"\n".join([*(question.text for question in questions), b""])
        announced = _first_character(data) if self._has_asked else 0
        if announced:
            duplex.write(data[:announced])
        if pairing.surplus:
            raise _SurplusError
        if announced:
            tally.compare(pairing)
            if not self._received.held:
                with self._context.stored.errors():
                    self._received.pending.vouch(tally.level - tally.settled)
        if not pairing.in_flight:
            self._last_heard = time.monotonic()
        elif self._has_asked:
            self._received.hold_back()
        pairing.in_flight += questions
        tally.sent += len(questions)
        self._context.on_sent(questions)
        try:
            duplex.write(data[announced:])
        finally:
            tally.read = tally.sent - data.count(b"\n", announced + duplex.taken)
        if not self._has_asked:
            self._has_asked, self._first_read = True, time.monotonic()

    def _receive(self, output: bytes) -> None:
        self._last_heard = time.monotonic()
        self._keep(*self._pairing.take(output))
        if self._pairing.surplus or self._pairing.fault:
            self._backlog.close(drop=True)
        if self._pairing.is_flooded:
            raise _SurplusError

    def _keep(self, questions: list[bytes], answers: list[bytes]) -> None:
        context = self._context
        if answers:
            with context.stored.errors():
                seen = self._started.accesses(only_recent=True)
                context.stored.note(seen, self._received.pending, is_final=False)
                self._received.add(questions, answers)
            if not (self._pairing.fault or self._pairing.surplus):
                context.on_answers()

    def _settle(self) -> None:
        """Its latest answer stays pending: that may be a message, with the answer still to come."""
        tally = self._tally
        if (sound := tally.level - tally.settled) and self._received.pending.is_kept:
            self._received.settle(sound)
            tally.settled = tally.level
        self.is_at_rest = True


def _first_character(data: bytes) -> int:
    """The size of the character that announces a batch, or 0 if there can be none.

    Half a character might be decoded on its own, and a line end would be a whole question.
    """
    first = data[:4].decode(errors="surrogateescape")[0]
    return 0 if first in "\r\n" else len(first.encode(errors="surrogateescape"))


class _SurplusError(Exception):
    """Output that nobody asked for. The process is killed."""
