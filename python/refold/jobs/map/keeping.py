"""Where a command's answers are kept: in the cache under its identity, or under the user's key."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refold import text
from refold._core import digest
from refold.cache import evict
from refold.cache.answers import Answers, IsStale, Pending
from refold.engine.run import Run
from refold.errors import IdentityLostError, RefoldError
from refold.identity import accesses
from refold.identity.accesses import Access
from refold.identity.files import Aspect
from refold.jobs.map.command import Command
from refold.keys import exchange, folders
from refold.keys.folders import Keyed

_WOULD_KEEP = "--key NAME would keep them, as would --ignore-path for a file that does not matter."
# An upgrade of the system is not what a user means by a change of code.
_INSTALLED = re.compile(r"/(usr/(?!src/)|lib|etc/|s?bin/)|.*/lib/python3|.*/site-packages/")


class Pace(NamedTuple):
    """How long processes took over some lines, less their start-up."""

    lines: int = 0
    seconds: float = 0.0

    def seconds_for(self, lines: int) -> float | None:
        return self.seconds * lines / self.lines if self.lines else None


def keeping(command: Command, header: bytes, run: Run) -> "InCache":
    return (UnderKey if command.request.key else InCache)(command, header, run)


class InCache:
    def __init__(self, command: Command, header: bytes, run: Run) -> None:
        self._command, self._run, request = command, run, command.request
        self._options, self._cache, self._report, _, _ = run.attempt
        bare = header.rstrip(b"\r\n")
        self.keyed = Keyed(request.key or "", request.command, exchange.text_of(bare) or None)
        self._name = digest(b"answers", command.identity.digest, bare)
        self._is_stale: IsStale | None = None
        if self._options.refresh:
            self._is_stale = lambda _: True
        elif request.retry_matching is not None:
            search = re.compile(request.retry_matching).search
            self._is_stale = lambda answer: search(exchange.text_of(answer))
        self.answers = self._open()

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
        self._run.explain(self._command.identity)

    def prepare(self) -> None:
        """Called before the command is started, by the run whose turn it is."""
        if self._run.attempt.unstable and not self._options.check:
            self._report.warn(f"this run's answers are not kept. {_WOULD_KEEP}")
        with self.errors():
            self.answers.catch_up()
            self._command.identity.confirm()
            self._cache.kept.add(self._name)
            self._cache.count(self._name, self.answers.size())
            self._run.keep()
            self.answers.begin().close()

    def note(self, seen: Sequence[Access] | None, pending: Pending | None, is_final: bool) -> None:
        """Take in what a process has touched, before its answers are added to `pending`."""
        if self._command.is_steady:
            try:
                self._command.identity.note(
                    seen if is_final or not seen else accesses.lasting(seen)
                )
            except IdentityLostError as error:
                self._lose(error, is_costly=pending is not None)
        if pending and not self._command.is_steady:
            pending.disown()

    def _lose(self, error: IdentityLostError, is_costly: bool) -> None:
        """Starting again would pay for everything twice, unless this is only the first line."""
        if not is_costly:
            raise error
        self._command.is_steady = self._report.incremental = False
        self._report.warn(f"{error}, so this run's answers are not kept. " + _WOULD_KEEP)

    def finish(self, pace: Pace, is_whole: bool) -> None:
        """`is_whole` says that every record of the input has had its answer."""
        answers = self.answers
        if self._options.dry_run or not os.path.exists(answers.folder):
            return
        with contextlib.suppress(OSError):
            if pace.lines > self.pace.lines:
                answers.describe(pace=pace)
            # Answers that this input did not ask for go only when the cache's cap presses.
            _, used = answers.index.used()
            presses = is_whole and answers.size() > max(used, (evict.configured_cap() + used) // 2)
            if presses or (answers.is_damaged and not self._is_stale):
                answers.compact(only_used=presses)
        self._cache.kept.add(self._name)
        self._cache.count(self._name, answers.size())

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not (self._report.sent_lines or self.keyed.key):
                # Nothing is paid for yet, so the run can go on without the cache.
                raise
            raise RefoldError(
                f"cannot save answers in {self.answers.folder}: {error.strerror}\n"
                "The command is stopped, so that nothing is paid for in vain. "
                "The answers saved so far are kept."
            ) from None


class UnderKey(InCache):
    """The identity in the cache serves only to adopt answers, and to tell when code has changed."""

    def _open(self) -> Answers:
        identity = self._command.identity
        answers = self.keyed.open(self._report.warn, self._is_stale)
        if "files" not in answers.about and not answers.index.count() and not identity.is_new:
            earlier = Answers(self._cache.answers_path(self._name), is_durable=False)
            with contextlib.closing(earlier), contextlib.suppress(IdentityLostError):
                identity.confirm()
                # The next key is a request to compute again.
                if earlier.index.count() and not earlier.about.get("is_adopted"):
                    answers.close()
                    return self._adopt(earlier)
        self._warn_of_changes(answers)
        return answers

    def _adopt(self, earlier: Answers) -> Answers:
        count, key = text.counted(earlier.index.count(), "answer"), self.keyed.key
        if self._options.dry_run:
            self._report.notes.append(f"the key {key} would adopt {count} from runs without a key")
            return super()._open()
        with folders.errors(), contextlib.closing(self.keyed.open(self._report.warn)) as answers:
            answers.adopt(earlier)
            self._describe(answers, pace=earlier.about.get("pace"))
        earlier.describe(is_adopted=True)
        self._report.notes.append(f"the key {key} has adopted {count} from runs without a key")
        return self.keyed.open(self._report.warn, self._is_stale)

    def _warn_of_changes(self, answers: Answers) -> None:
        key, files = self.keyed.key, self._command.commands.files
        recorded = [] if self._options.refresh else answers.about.get("files", [])
        if changed := sorted({p for aspect, p, was in recorded if files.state(aspect, p) != was}):
            self._report.warn(
                f"{text.some(changed)} changed since the key {key} was first used. Its answers "
                "are reused all the same; a new key computes them again."
            )
        if not answers.about:
            others = [one for one in folders.listed(lambda _: None) if one.key == key]
            if others and self.keyed not in others:
                is_same = others[0].command == self.keyed.command
                what = "another header" if is_same else f"`{shlex.join(others[0].command)}`"
                self._report.warn(f"the key {key} has answers for {what}, which do not serve here")

    def explain(self) -> None:
        report, key = self._report, self.keyed.key
        if self._options.refresh:
            report.explain("--refresh was given")
        elif not self.answers.index.count():
            report.explain(f"the key {key} has no answers for this command yet")
            report.explain(*(f"none are adopted: {why}" for why in self._command.identity.reasons))
        report.explain(*self._run.changes.reasons())

    def prepare(self) -> None:
        with self.errors():
            self.answers.catch_up()
            self.answers.describe(**self.keyed._asdict())
            self.answers.begin().close()

    def note(self, seen: Sequence[Access] | None, pending: Pending | None, is_final: bool) -> None:
        if is_final:
            with contextlib.suppress(IdentityLostError):
                self._command.identity.note(seen)
            with self.errors():
                self._describe(self.answers)

    def finish(self, pace: Pace, is_whole: bool) -> None:
        if pace.lines > self.pace.lines or (not self.answers.about and self.answers.size()):
            with contextlib.suppress(OSError):
                self._describe(self.answers, pace=pace)

    def _describe(self, answers: Answers, **more: object) -> None:
        commands = self._command.commands
        named = filter(os.path.isfile, commands.named(self.keyed.command))
        used = {(str(Aspect.FILE), path, commands.files.state(Aspect.FILE, path)) for path in named}
        used |= {
            (aspect, path, state)
            for aspect, path, state in self._command.identity.files_used()
            if aspect == Aspect.TREE or (aspect == Aspect.FILE and os.path.isfile(path))
        }
        first = [] if self._options.refresh else answers.about.get("files", [])
        files = {one[1]: one for one in [*used, *first] if not _INSTALLED.match(one[1])}
        answers.describe(**self.keyed._asdict(), files=sorted(map(list, files.values())), **more)
