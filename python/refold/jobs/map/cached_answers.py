"""Keeps a command's or a function's answers in the cache, under its identity."""

import contextlib
import fcntl
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

from refold._core import digest
from refold.answers import exchange
from refold.answers.folders import Keyed
from refold.answers.log import Answers, IsStale, PendingLog
from refold.cache import evict
from refold.errors import IdentityLostError, RefoldError
from refold.identity import accesses
from refold.identity.identities import Identities
from refold.identity.traced import TracedIdentity
from refold.jobs.map.request import MapRequest
from refold.process.access import Access
from refold.run.changes import Label
from refold.run.run import Run


class Answerer(Protocol):
    """The command or the function that gives answers."""

    request: MapRequest
    identities: Identities
    identity: TracedIdentity
    # False once what it depends on has moved under it.
    is_steady: bool
    # Advice for when its answers cannot be kept.
    would_keep: str


class Pace(NamedTuple):
    """How long processes took over some lines, less their start-up."""

    lines: int = 0
    seconds: float = 0.0

    def seconds_for(self, lines: int) -> float | None:
        return self.seconds * lines / self.lines if self.lines else None


class CachedAnswers:
    """The cache's answers to records with this `header`, open for one run."""

    def __init__(self, command: Answerer, header: bytes, run: Run, label: Label) -> None:
        self._command, self._run, self._label, request = command, run, label, command.request
        self._options, self._cache, self._report = run.options, run.cache, run.report
        self._header = header.rstrip(b"\r\n")
        header_text = exchange.text_of(self._header) or None
        self.keyed = Keyed(request.key or "", request.command, header_text)
        self._has_sent = False
        self._name = self._name_now()
        self._is_stale: IsStale | None = None
        if self._options.refresh:
            self._is_stale = lambda _: True
        elif request.retry_matching is not None:
            search = re.compile(request.retry_matching).search
            self._is_stale = lambda answer: search(exchange.text_of(answer))
        self.answers = self._open()

    def close(self) -> None:
        self.answers.close()

    def forecast(self) -> None:
        """Say what `settle` would do."""

    def settle(self) -> None:
        """Fix which folder of answers the run uses, before anything is asked or printed."""
        self._command.identity.claim()
        if self._name != self._name_now():
            # Another run has begun a version meanwhile.
            self._name = self._name_now()
            self.answers.close()
            self.answers = self._open()

    def _name_now(self) -> bytes:
        return digest(b"answers", self._command.identity.digest, self._header)

    def note_sent(self) -> None:
        self._has_sent = True
        if not self.keyed.key:
            self._run.retry.note_payment()

    def _open(self) -> Answers:
        answers = Answers(self._cache.answers_path(self._name), False, self._is_stale)
        self._command.identity.confirm()
        if answers.is_damaged:
            self._report.warn(f"some answers in {answers.folder} were damaged, and are asked again")
        return answers

    @property
    def pace(self) -> Pace:
        """That of the run that sent the most lines."""
        return Pace(*self.answers.about.get("pace") or ())

    def explain(self) -> None:
        self._run.explainer.explain(self._command.identity, self._label)

    def turn(self) -> IO[bytes]:
        """The file whose lock lets a run ask. Two at once would pay twice for shared lines."""
        with self.errors():
            return self.answers.lock_file("turn")

    def take(self, turn: IO[bytes], is_stopped: Callable[[], bool] = bool) -> None:
        """Wait for the lock on `turn`, and then load the answers that other runs have added."""
        for tries in itertools.count():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if is_stopped():
                return
            if tries == 20:
                self._report.warn("waiting for another run of this command, to share its answers")
            time.sleep(0.05)
        if not is_stopped():
            self._prepare()

    def _prepare(self) -> None:
        if (cause := self._command.identities.no_reuse) and not self._run.is_check:
            self._warn_of_loss(cause)
        with self.errors():
            self.answers.catch_up()
            self._command.identity.confirm()
            self._cache.keep_answers(self._name, self.answers.size())
            self._run.notes.keep()
            self.answers.begin().close()

    def note(
        self, seen: Sequence[Access] | None, pending: PendingLog | None, is_final: bool
    ) -> None:
        """Take in what a process has touched, before its answers are added to `pending`."""
        if self._command.is_steady:
            try:
                self._command.identity.note(
                    seen if is_final or not seen else accesses.lasting(seen)
                )
            except IdentityLostError as error:
                self._lose(error, is_costly=pending is not None)
            if self._command.identity.consumed:
                self._lose(IdentityLostError(*self._command.identity.reasons), is_costly=True)
        if pending and not self._command.is_steady:
            pending.disown()

    def _lose(self, error: IdentityLostError, is_costly: bool) -> None:
        """Starting again would pay for everything twice, unless this is only the first line."""
        if not is_costly:
            raise error
        self._command.is_steady = False
        self._report.forgo_reuse()
        self._warn_of_loss(str(error))

    def _warn_of_loss(self, cause: str) -> None:
        advice = self._command.would_keep
        self._report.warn(f"{cause}, so this run's answers are not kept. {advice}")

    def finish(self, pace: Pace, is_whole: bool) -> None:
        """`is_whole` says that every record of the input has had its answer."""
        answers = self.answers
        if not os.path.exists(answers.folder):
            return
        with contextlib.suppress(OSError):
            if pace.lines > self.pace.lines:
                answers.describe(pace=pace)
            # Answers that this input did not ask for go only when the cache's cap presses.
            _, used = answers.index.used()
            presses = is_whole and answers.size() > max(used, (evict.configured_cap() + used) // 2)
            is_due = presses or (answers.is_damaged and not self._is_stale)
            # Otherwise the index also holds answers that must not be kept.
            if is_due and self._command.is_steady:
                answers.compact(only_used=presses)
        self._cache.keep_answers(self._name, answers.size())

    def missing(self) -> RefoldError:
        """The error for an answer that has been stored, and cannot be found."""
        return RefoldError(f"answers keep going missing from {self.answers.folder}")

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not (self._has_sent or self.keyed.key):
                # Nothing is paid for yet, so the run can go on without the cache.
                raise
            raise RefoldError(
                f"cannot save answers in {self.answers.folder}: {error.strerror}\n"
                "The command is stopped, so that nothing is paid for in vain. "
                "The answers saved so far are kept."
            ) from None
