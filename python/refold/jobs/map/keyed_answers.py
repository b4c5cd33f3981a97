"""Keeps a command's answers as the user's data, under a `--key`."""

import contextlib
import os
import shlex
from collections.abc import Sequence

from refold import text
from refold.answers import folders
from refold.answers.log import Answers, PendingLog
from refold.errors import IdentityLostError
from refold.identity.files import Aspect
from refold.jobs.map.cached_answers import Answerer, CachedAnswers, Pace
from refold.machine import data_folder_errors
from refold.process.access import Access
from refold.run.changes import ONLY_JOB, Label
from refold.run.run import Run


def open_answers(
    answerer: Answerer, header: bytes, run: Run, label: Label = ONLY_JOB
) -> CachedAnswers:
    """Those under the request's key, or without one those in the cache."""
    kind = KeyedAnswers if answerer.request.key else CachedAnswers
    return kind(answerer, header, run, label)


class KeyedAnswers(CachedAnswers):
    """The answers under a key, open for one run.

    The identity in the cache serves only to adopt answers, and to tell when code has changed.
    """

    def _open(self) -> Answers:
        """Until they are adopted, the answers from runs without a key stand in for its own."""
        identity, self._would_adopt = self._command.identity, False
        answers = self.keyed.open(self._report.warn, self._is_stale)
        if "files" not in answers.about and not answers.index.count() and not identity.is_new:
            with (
                contextlib.suppress(IdentityLostError),
                contextlib.closing(self._earlier()) as earlier,
            ):
                identity.confirm()
                # The next key is a request to compute again.
                if earlier.index.count() and not earlier.about.get("is_adopted"):
                    answers.close()
                    self._would_adopt, self._count = True, earlier.index.count()
                    return super()._open()
        self._warn_of_changes(answers)
        return answers

    def _earlier(self) -> Answers:
        return Answers(self._cache.answers_path(self._name), is_durable=False)

    def forecast(self) -> None:
        if self._would_adopt:
            self._tell_of_adoption("would adopt")

    def settle(self) -> None:
        if not self._would_adopt:
            return
        with contextlib.closing(self._earlier()) as earlier:
            with (
                data_folder_errors(),
                contextlib.closing(self.keyed.open(self._report.warn)) as own,
            ):
                own.adopt(earlier)
                self._describe(own, pace=earlier.about.get("pace"))
            earlier.describe(is_adopted=True)
        self._tell_of_adoption("has adopted")
        self.answers.close()
        self.answers, self._would_adopt = self.keyed.open(self._report.warn, self._is_stale), False

    def _tell_of_adoption(self, verb: str) -> None:
        count = text.counted(self._count, "answer")
        self._report.note(f"the key {self.keyed.key} {verb} {count} from runs without a key")

    def _warn_of_changes(self, answers: Answers) -> None:
        key, files = self.keyed.key, self._command.identities.files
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
        report.explain(*self._run.explainer.changes.reasons())

    def _prepare(self) -> None:
        with self.errors():
            self.answers.catch_up()
            self.answers.describe(**self.keyed._asdict())
            self.answers.begin().close()

    def note(
        self, seen: Sequence[Access] | None, pending: PendingLog | None, is_final: bool
    ) -> None:
        if is_final:
            with contextlib.suppress(IdentityLostError):
                if not self._command.identity.consumed_in(seen):
                    self._command.identity.note(seen)
            with self.errors():
                self._describe(self.answers)

    def finish(self, pace: Pace, is_whole: bool) -> None:
        if pace.lines > self.pace.lines or (not self.answers.about and self.answers.size()):
            with contextlib.suppress(OSError):
                self._describe(self.answers, pace=pace)

    def _describe(self, answers: Answers, **more: object) -> None:
        identities = self._command.identities
        named = filter(os.path.isfile, identities.named(self.keyed.command))
        used = {
            (str(Aspect.FILE), path, identities.files.state(Aspect.FILE, path)) for path in named
        }
        used |= {
            (aspect, path, state)
            for aspect, path, state in self._command.identity.files_used()
            if aspect == Aspect.TREE or (aspect == Aspect.FILE and os.path.isfile(path))
        }
        first = [] if self._options.refresh else answers.about.get("files", [])
        # An upgrade of the system is not what a user means by a change of code.
        files = {
            one[1]: one for one in [*used, *first] if not identities.files.is_installed(one[1])
        }
        answers.describe(**self.keyed._asdict(), files=sorted(map(list, files.values())), **more)
