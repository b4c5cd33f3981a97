"""A job's probe: it gives the verdict, from the cache or from a trial.

A verdict belongs to one version of a job, and to one of its uses. A cause that was found stays,
since it is a fact about the code. A clean verdict is taken anew when the input has outgrown it.
"""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache.entry import BytesKind, EntryKind
from refold.cache.store import Cache
from refold.engine.job import Job
from refold.engine.stored import NodeResults
from refold.identity.traced import TracedIdentity
from refold.inputs.tree import Node
from refold.options import Options, Tracing
from refold.probe import recheck
from refold.probe.sample import MOST_RECORDS, Reader, Sample, records_of
from refold.probe.sandbox import Sandboxes
from refold.probe.trial import MOST_REPEATED, SampleRun, Subject, Trial, TrialFinding
from refold.probe.verdict import Cause, Verdict
from refold.report.counts import Counts
from refold.report.report import Report

_OUTGROWN = 4
# The stored sample and its result take a hundredth of the input's size, within these bounds.
_LEAST_STORED, _MOST_STORED = 32 << 10, 1 << 20


class _StoredVerdict(NamedTuple):
    """A verdict as the cache holds it."""

    # That of the input at the trial, and whether a larger one would have shown no more.
    size: int = 0
    is_full: bool = False
    cause: str | None = None
    place: str | None = None
    blank: str | None = None


_VERDICT = EntryKind[_StoredVerdict | None](
    "verdict", lambda fields: fields and _StoredVerdict._make(fields)
)
# By an identity, a `SampleRun` pickled.
_SAMPLE = BytesKind("sample")


class Probe:
    """The probe of one use of a job, which `use` tells from others, such as on other inputs.

    `identities` are all that the `subject` runs, and the first is the one that is probed. The
    caller closes the `sandboxes`. Unless it `keeps_sample`, a recheck is a new trial.
    """

    def __init__(
        self,
        subject: Subject,
        identities: Sequence[TracedIdentity],
        use: object,
        tries_splits: bool,
        sandboxes: Sandboxes,
        cache: Cache,
        options: Options,
        report: Report,
        keeps_sample: bool = True,
    ) -> None:
        self._keeps_sample = keeps_sample
        self._subject, self._identity = subject, identities[0]
        self._tracing, self._threads = options.tracing, options.threads
        self._tries_splits = tries_splits and not self._tracing.ignore_splits
        self._sandboxes, self._cache, self._report = sandboxes, cache, report
        digests = (identity.digest for identity in identities)
        self._entry = cache.entry(_VERDICT, use, self._tries_splits, *digests)
        self._sample = cache.entry(_SAMPLE, self._identity.digest)
        self._found = _StoredVerdict()

    def verdict(self, size: int, samples: Callable[[], Sequence[Sample]]) -> Verdict:
        """`size` is the input's."""
        is_due = recheck.is_due(self._identity, self._cache)
        if verdict := observed(self._identity, self._tracing):
            return verdict
        if is_due:
            with timed(self._report):
                self._run_stored_sample()
        known = self._entry.load()
        self._found = known or _StoredVerdict()
        if not (known and _serves(known, size)):
            with timed(self._report):
                self._probe(size, samples())
        return self._stored()

    def known(self) -> Verdict:
        """The stored one, for a forecast. It starts nothing, and hopes for the best."""
        self._found = self._entry.load() or _StoredVerdict()
        return self._stored()

    def after_blank_sample(self, root: Node, job: Job, read: Reader) -> Verdict:
        """After the job has run on `root`: if the sample gave no output and some splits did, the
        verdict on their records. No part of the answer may have been given out yet."""
        if observed(self._identity, self._tracing):
            # Its tasks have had effects, which must not come about twice.
            return Verdict()
        if (blank := self._stored().blank) is None:
            return self._stored()
        results = NodeResults(job, self._cache)
        first, last = (_productive(root, results, bytes.fromhex(blank), step) for step in (1, -1))
        if first and last:
            with timed(self._report):
                context, trial = first.pieces()[0].context, self._trial()
                records = records_of(first, read), records_of(last, read)
                self._conclude(trial, [trial.judge_where_productive(context, *records)])
        return self._stored()

    def overwritten(self, path: str) -> Verdict:
        """After the job has run: the verdict on one whose splits wrote over each other's file."""
        if not self._tries_splits or observed(self._identity, self._tracing):
            return Verdict()
        self._found = self._found._replace(cause=Cause.SPLITS, place=path, blank=None)
        self._entry.save(self._found)
        return self._stored()

    def stored_run(self) -> SampleRun | None:
        """The stored sample, and what the job gave for it."""
        stored = self._sample.load()
        return None if stored is None else SampleRun(*pickle.loads(stored))

    def _stored(self) -> Verdict:
        """The verdict as it stands. A connection that the user vouches for is no cause."""
        if verdict := observed(self._identity, self._tracing):
            return verdict
        _, _, cause, place, blank = self._found
        if cause == Cause.CONNECTION and self._tracing.ignore_network:
            return Verdict()
        return Verdict(Cause(cause) if cause else None, place or "", blank)

    def _trial(self) -> Trial:
        return Trial(self._subject, self._sandboxes, self._threads, self._tries_splits)

    def _probe(self, size: int, samples: Sequence[Sample]) -> None:
        trial, findings = self._trial(), list[TrialFinding]()
        for sample in samples:
            findings.append(trial.judge(sample))
            if findings[-1].cause not in (None, Cause.SPLITS):
                break
        is_large = any(sample.total >= MOST_REPEATED for sample in samples)
        self._found = _StoredVerdict(size, is_large and trial.most_records >= MOST_RECORDS)
        self._conclude(trial, findings)

    def _conclude(self, trial: Trial, findings: Sequence[TrialFinding]) -> None:
        cause = next((one.cause for one in reversed(findings) if one.cause), None)
        room = min(max(self._found.size // 100, _LEAST_STORED), _MOST_STORED)
        outcome, blank = trial.best_to_store(room) if self._keeps_sample else None, None
        if not findings:
            cause = Cause.FAILURE
        if not cause and all(one.is_blank for one in findings):
            blank = self._found.blank or self._digest(trial.blank)
        place = self._sandboxes.connection() if cause is Cause.CONNECTION else None
        self._found = self._found._replace(cause=cause, place=place, blank=blank)
        self._sandboxes.settle()
        self._identity.save()
        with self._cache.index.transaction():
            self._entry.save(self._found)
            # One that is there has been compared today, and may be all that shows a change.
            if outcome and not (blank and self._sample.load()):
                self._sample.save(pickle.dumps(tuple(outcome)))
            recheck.note_occasion(self._identity, self._cache)

    def _digest(self, result: bytes) -> str:
        with open(path := self._cache.scratch.new_path(), "wb") as file:
            file.write(result)
        return _core.digest_file(path).hex()

    def _run_stored_sample(self) -> None:
        known = self._entry.load()
        if known and known.cause not in (None, Cause.SPLITS):
            return recheck.note_occasion(self._identity, self._cache)
        if not (stored := self.stored_run()):
            # The cache has lost the sample, or the job is new. Either way it is probed.
            return self._entry.save(None)
        repeats = self._trial().repeats(stored)
        self._sandboxes.settle()
        if not (repeats or self._identity.consumed):
            self._identity.retire(
                f"the {self._identity.role} no longer gives what it gave for a stored sample"
            )
        return recheck.note_occasion(self._identity, self._cache)


def _serves(known: _StoredVerdict, size: int) -> bool:
    if known.cause == Cause.FAILURE:
        return False
    return bool(known.cause or known.is_full or size <= _OUTGROWN * known.size)


def _productive(node: Node, results: NodeResults, blank: bytes, step: int) -> Node | None:
    """The first split that gave output, or with a `step` of -1 the last."""
    if stored := results.load(node):
        if all(result.digest == blank for result in stored.results):
            return None
        if stored.tasks == 1:
            return node
    found = (_productive(half, results, blank, step) for half in node.halves()[::step])
    return next(filter(None, found), None)


@contextlib.contextmanager
def timed(report: Report) -> Iterator[None]:
    start = time.perf_counter()
    yield
    report.add(Counts(probe_seconds=time.perf_counter() - start))


def apply_verdict(
    verdict: Verdict,
    role: str,
    outcome: str,
    identities: Sequence[TracedIdentity],
    report: Report,
    if_new: bool = False,
) -> None:
    """Tell the user how the job runs and why, and stop all reuse where the verdict allows none."""
    if verdict.cause:
        reason = verdict.reason(role, outcome)
        report.note_reason(reason, topic=(verdict.cause, verdict.place), if_new=if_new)
        if not verdict.is_reusable:
            report.forgo_reuse()
            for identity in identities:
                identity.forgo(reason)


def note_observed(identity: TracedIdentity, tracing: Tracing, report: Report) -> bool:
    """After a job has run. Gives whether its tasks have had effects."""
    if verdict := observed(identity, tracing):
        apply_verdict(
            verdict, identity.role, "the next run reuses nothing", [], report, if_new=True
        )
    return bool(verdict)


def observed(identity: TracedIdentity, tracing: Tracing) -> Verdict | None:
    """The verdict on a job that has been seen to have effects, in the probe or in any task."""
    if identity.consumed:
        return Verdict(Cause.CONSUMPTION, identity.consumed)
    address = None if tracing.ignore_network else identity.connection
    return Verdict(Cause.CONNECTION, address) if address else None
