"""Why a run computes anything: how its input and its job differ from the last run's."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold import text
from refold.engine.job import Identity
from refold.inputs.source import codec_of
from refold.report.report import InputVersion, Report
from refold.run.notes import Notes

# For each path, the name of its content.
Contents = Mapping[str, str]


class Changes(NamedTuple):
    """The paths by which some input differs from the last run's."""

    edited: Sequence[str] = ()
    new: Sequence[str] = ()
    # The content of these stood under another path.
    renamed: Sequence[str] = ()
    left: Sequence[str] = ()

    @classmethod
    def between(cls, before: Contents, now: Contents) -> "Changes":
        differing = [path for path, content in now.items() if before.get(path) != content]
        # Mostly all that was there still is, which spares a pass.
        is_grown = len(now) - len(differing) == len(before)
        stale = [] if is_grown else [path for path in before if now.get(path) != before[path]]
        gone = {before[path] for path in stale}
        renamed = [path for path in differing if now[path] in gone]
        moved = {now[path] for path in renamed}
        return cls(
            edited=[path for path in differing if path in before and now[path] not in gone],
            new=[path for path in differing if path not in before and now[path] not in gone],
            renamed=renamed,
            left=[path for path in stale if path not in now and before[path] not in moved],
        )

    def plus(self, other: "Changes") -> "Changes":
        return Changes(*([*dict.fromkeys([*a, *b])] for a, b in zip(self, other, strict=True)))

    def reasons(self) -> list[str]:
        sentences = "changed", "joined the input", "had another path last time", "left the input"
        pairs = zip(self, sentences, strict=True)
        return [f"{text.some(paths)} {sentence}" for paths, sentence in pairs if paths]


class Label(NamedTuple):
    """A job's name within its run, with what it takes to say how it has changed."""

    # It tells apart the jobs of one run.
    name: str = ""
    # The parts of the job that the user can change, each in the user's words, with its digest.
    parts: Mapping[str, str] = {}
    # Those of the job's own input, if it reads only some of the run's.
    changes: Changes | None = None


ONLY_JOB = Label()


class Explainer:
    """The one place that compares a run with the last, and puts the differences in words."""

    def __init__(self, notes: Notes, report: Report, is_refresh: bool) -> None:
        self._notes, self._report, self._is_refresh = notes, report, is_refresh
        # Those of all inputs so far.
        self.changes = Changes()
        self._labels: set[str] = set()
        self._paths: set[str] = set()

    def compare_inputs(self, inputs: Mapping[str, InputVersion], label: str = "") -> Changes:
        now = {path: one.content for path, one in inputs.items()}
        before = self.last_inputs(label)
        self._notes.remember(f"files{label}", now)
        changes = Changes.between(before or now, now)
        self._report.list_inputs(inputs, before, () if label in self._labels else changes.left)
        self.changes = self.changes.plus(changes)
        self._labels.add(label)
        self._paths.update(inputs)
        return changes

    def last_inputs(self, label: str) -> Contents:
        return self._notes.last(f"files{label}") or {}

    def is_same_job(self, identity: Identity, label: Label) -> bool:
        """Whether the last run had this identity. The next one will know that this one had."""
        self._notes.remember(f"parts{label.name}", label.parts)
        return bool(
            self._notes.exchange(f"identity{label.name}", now := identity.digest.hex()) == now
        )

    def job_changes(self, identity: Identity, label: Label) -> list[str]:
        """A part that has changed says more than the identity's own reasons do."""
        is_same = self.is_same_job(identity, label)
        before = self._notes.recall(f"parts{label.name}")
        if parts := [n for n, now in label.parts.items() if (before or {}).get(n, now) != now]:
            return [f"{text.some(parts)} changed"]
        return [] if is_same else [*identity.reasons] or ["--refresh was given"] * self._is_refresh

    def explain(self, identity: Identity, label: Label = ONLY_JOB) -> None:
        """Say why a job has work to do."""
        changes = self.changes if label.changes is None else label.changes
        self._report.explain(*self.job_changes(identity, label), *changes.reasons())
        if self._notes.is_first:
            paths = text.some(sorted(self._paths)) or "this input"
            reason = f"the job has not finished on {paths} in this folder before"
        else:
            reason = "some results were not in the cache"
        self._report.explain_if_unexplained(reason)


def uncompressed_copies(now: Contents) -> list[str]:
    """Files that are there both plain and compressed, as they are halfway through a rotation."""
    packed = ((os.path.splitext(path)[0], path) for path in now if codec_of(path))
    return [f"{plain} and {path}" for plain, path in packed if now.get(plain) == now[path]]
