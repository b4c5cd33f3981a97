"""One process that answers many questions, and the verdict on its answers when it ends.

It is written to only when it has read all that it was given. So a slow command holds about two
lines and the other processes share the rest, while one that buffers keeps getting more.

Only counts tell that answers have shifted. A process that dies before it has seen the end of its
input has crashed, and its answers so far stand. One that ends later with a wrong count or a
failure may have skipped or added a line anywhere, so all its answers are withdrawn.
"""

import contextlib
import fcntl
import select
import sys
import termios
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

from refold import _core, text
from refold.cache.answers import Pending, Visit
from refold.errors import RefoldError
from refold.identity.aside import Aside
from refold.identity.process import Started, resize
from refold.jobs.map.backlog import Backlog
from refold.jobs.map.command import Command, write_all
from refold.jobs.map.head import Head
from refold.jobs.map.keeping import InCache
from refold.jobs.map.pairing import Pairing, Question, header_question
from refold.keys import exchange

# Batches are sized to take about this long.
_SHORTEST, _LONGEST = 0.01, 0.04
_LARGEST_BATCH = 4096
_ONE_PAGE = 4096

ONE_FOR_ONE = (
    "With --each-line, --key or --field, each line in must give exactly one line out.\n"
    "Messages belong on standard error."
)


class Site(NamedTuple):
    """What the processes of one run share."""

    command: Command
    keeping: InCache
    head: Head
    # Called with the questions that are about to be written, and when answers have been added.
    on_sent: Callable[[Sequence[Question]], None]
    on_answers: Callable[[], None]
    # Set when refold itself kills the processes.
    killing: threading.Event

    @property
    def header(self) -> bytes:
        """What each process gets first."""
        return b"" if self.command.request.field else self.head.header

    def set_aside(self, pairing: Pairing, each: Callable[[Visit], None]) -> str:
        """Save answers that are not kept, and say where."""
        rest: list[tuple[bytes | None, bytes | None]] = [(q.text, None) for q in pairing.in_flight]
        rest += [(None, line) for line in pairing.surplus]
        try:
            path = exchange.set_aside(self.keeping.keyed, each, rest)
        except OSError as error:
            return f"Its answers are withdrawn, and could not be saved: {error}"
        return f"Its answers are withdrawn, and saved in {path}"


class Conversation:
    """`patience` is how long the end of the input waits for the last answer."""

    def __init__(self, site: Site, backlog: Backlog, has_header: bool, patience: float) -> None:
        self._site, self._backlog, self._patience = site, backlog, patience
        self._pairing = Pairing(site.head.shape)
        self._pairing.in_flight += [header_question(site.head)] * has_header
        self._sent = self._read = int(has_header)
        self._has_seen_end = False
        self.idle_seconds = 0.0
        self._is_silent = threading.Event()
        self._is_level = threading.Event()

    def run(self) -> None:
        site = self._site
        with site.keeping.errors():
            pending = site.keeping.answers.begin()
        with contextlib.closing(pending):
            with site.command.started() as started, started.process as process:
                stdin, stdout = started.pipes()
                feeding = Aside(lambda: self._feed(stdin))
                try:
                    self._collect(stdout, started, pending)
                except BaseException:
                    process.kill()
                    raise
                finally:
                    self._is_silent.set()
                    self._is_level.set()
                    stdout.close()
                    feeding.value()
            self._judge(process.returncode, started, pending)

    def _feed(self, pipe: IO[bytes]) -> None:
        # A pipe of one page can be written to only when it is empty.
        resize(pipe, _ONE_PAGE)
        with contextlib.suppress(BrokenPipeError), pipe:
            self._write(pipe, self._site.header)
            size = 1
            while not self._is_silent.is_set():
                if (batch := self._backlog.take(size, seconds=0.1)) is None:
                    self._is_level.clear()
                    if self._pairing.in_flight and not self._is_silent.is_set():
                        self.idle_seconds = self._patience * (
                            not self._is_level.wait(self._patience)
                        )
                    self._has_seen_end = not self._is_silent.is_set()
                    return
                start = time.monotonic()
                # It comes for the last line only when it is done with the others.
                for part in filter(None, (batch[:-1], batch[-1:])):
                    self._send(pipe, part)
                if (took := time.monotonic() - start) > _LONGEST:
                    size = max(1, int(size * _LONGEST / took / 2))
                elif took < _SHORTEST and len(batch) == size:
                    size = min(2 * size, _LARGEST_BATCH)

    def _send(self, pipe: IO[bytes], questions: Sequence[Question]) -> None:
        self._pairing.in_flight += questions
        self._sent += len(questions)
        self._site.on_sent(questions)
        self._write(pipe, b"\n".join([*(question.text for question in questions), b""]))
        self._read = self._sent

    def _write(self, pipe: IO[bytes], data: bytes) -> None:
        """Returns when the process has read it all."""
        write_all(pipe, data)
        (poll := select.poll()).register(pipe, select.POLLOUT)
        while not (events := poll.poll(100)):
            if self._is_silent.is_set():
                raise BrokenPipeError
        if events[0][1] & select.POLLERR and _unread(pipe):
            raise BrokenPipeError

    def _collect(self, pipe: IO[bytes], started: Started, pending: Pending) -> None:
        pairing = self._pairing
        resize(pipe, _core.PIPE_SIZE)
        while output := pipe.read(1 << 18):
            self._keep(*pairing.take(output), started, pending)
            if pairing.surplus or pairing.fault:
                self._backlog.close(drop=True)
            if pairing.is_flooded:
                started.process.kill()
                return
            if not pairing.in_flight:
                self._is_level.set()

    def _keep(
        self, questions: list[bytes], answers: list[bytes], started: Started, pending: Pending
    ) -> None:
        site = self._site
        if answers:
            with site.keeping.errors():
                site.keeping.note(started.accesses(only_recent=True), pending, is_final=False)
                pending.add(questions, answers)
            if not (self._pairing.fault or self._pairing.surplus):
                site.on_answers()

    def _judge(self, status: int, started: Started, pending: Pending) -> None:
        site, pairing = self._site, self._pairing
        has_failed = site.command.has_failed(status)
        if not has_failed:
            self._keep(*pairing.end(), started, pending)
        is_miscounted = pairing.surplus or (pairing.in_flight and not has_failed)
        problem = pairing.fault or (self._miscount() if is_miscounted else None)
        if not problem and status > 0 and has_failed and self._has_seen_end:
            subject = f"{text.counted(self._sent, 'line')}, having read them all"
            problem = site.command.failure(status, subject, started.accesses())
            problem += (
                f"\nIt gave {text.counted(pairing.answered, 'answer')}, and may have skipped a "
                "line or answered one with an error. If it did neither,\n`refold keys import` "
                "takes the file below. If that status is no failure, add --allow-exit."
            )
        if problem:
            saved = site.set_aside(pairing, pending.each)
            pending.withdraw()
            raise RefoldError(f"{problem}\n{saved}")

        site.keeping.note(started.accesses(), pending, is_final=True)
        if not pending.is_kept and pairing.answered:
            site.command.attempt.report.warn(site.set_aside(pairing, pending.each))
        if has_failed and not site.killing.is_set():
            raise RefoldError(self._crash(status, pending))

    def _miscount(self) -> str:
        pairing = self._pairing
        gave = text.counted(pairing.answered + len(pairing.surplus), "line")
        at_least = "at least " * pairing.is_flooded
        got = text.counted(self._sent, "line")
        return f"the command got {got} and gave {at_least}{gave}.\n{ONE_FOR_ONE}"

    def _crash(self, status: int, pending: Pending) -> str:
        pairing, command = self._pairing, self._site.command
        if pairing.last and status > 0 and pairing.answered >= self._read:
            # It answered the last line that it read, and failed. That answer is its complaint.
            question, answer = pairing.last
            pending.drop_last()
            message = command.failure(status, question.describe())
            return f"{message}\nIts last words, {text.excerpt(answer)}, are not kept as an answer."
        subject = pairing.in_flight[0].describe() if pairing.in_flight else "no line"
        message = command.failure(status, subject)
        if pairing.last and pending.is_kept:
            question, answer = pairing.last
            message += (
                f"\nIts answers up to there are kept. The last was {text.excerpt(answer)}, "
                f"for line {question.line}."
            )
        return message


def _unread(pipe: IO[bytes]) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
