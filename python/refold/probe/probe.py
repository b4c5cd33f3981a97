"""A job's probe: it gives the verdict, from the cache or from a trial.

A verdict belongs to one version of a job, and to one of its uses. A cause that was found stays,
since it is a fact about the code. A clean verdict is taken anew when the input has outgrown it.
"""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from refold import _core
from refold._core import digest
from refold.engine import evaluate
from refold.engine.job import Job
from refold.identity.traced import TracedIdentity
from refold.inputs.tree import Node
from refold.options import Tracing
from refold.probe import net
from refold.probe.sample import MOST_RECORDS, Reader, Sample, records_of
from refold.probe.sandbox import Sandboxes
from refold.probe.trial import MOST_REPEATED, Finding, Outcome, Subject, Trial
from refold.probe.verdict import Cause, Verdict
from refold.report.report import Report
from refold.run.driver import Attempt

_OUTGROWN = 4
# The stored sample and its result take a hundredth of the input's size, within these bounds.
_LEAST_STORED, _MOST_STORED = 32 << 10, 1 << 20


class Probe:
    """`identities` are all that the `subject` runs, and the first is the one that is probed.

    `use` tells that job's uses apart, such as on other inputs. The caller closes the `sandboxes`.
    """

    def __init__(
        self,
        subject: Subject,
        identities: Sequence[TracedIdentity],
        use: object,
        tries_splits: bool,
        tracing: Tracing,
        sandboxes: Sandboxes,
        attempt: Attempt,
    ) -> None:
        self._subject, self._identity = subject, identities[0]
        self._tries_splits = tries_splits and not tracing.ignore_splits
        self._tracing, self._sandboxes = tracing, sandboxes
        self._options, self._cache, self._report = attempt.options, attempt.cache, attempt.report
        named = ascii((use, self._tries_splits)).encode()
        self._key = digest(b"verdict", named, *(identity.digest for identity in identities))
        self._net_key = net.key_of(self._identity)
        self._sample_key = digest(b"sample", self._identity.digest)
        self._cache.kept.update((self._key, self._net_key, self._sample_key))
        self._entry: dict[str, Any] = {}

    def verdict(self, size: int, samples: Callable[[], Sequence[Sample]]) -> Verdict:
        """`size` is the input's. A dry run starts nothing, and hopes for the best."""
        if verdict := observed(self._identity, self._tracing):
            return verdict
        if not self._options.dry_run and net.is_due(self._identity, self._cache):
            with timed(self._report):
                self._run_stored_sample()
        self._entry = self._cache.load(self._key) or {}
        if not (self._options.dry_run or self._serves(size)):
            with timed(self._report):
                self._probe(size, samples())
        return self._stored()

    def known(self) -> Verdict:
        """The stored one, for a forecast."""
        self._entry = self._cache.load(self._key) or {}
        return self._stored()

    def sharpened(self, root: Node, job: Job, read: Reader) -> Verdict:
        """After the job has run on `root`: if the sample gave no output and some splits did, the
        verdict on their records. No part of the answer may have been given out yet."""
        if observed(self._identity, self._tracing):
            # Its tasks have had effects, which must not come about twice.
            return Verdict()
        if (blank := self._stored().blank) is None or self._options.dry_run:
            return self._stored()
        first, last = (self._productive(root, job, bytes.fromhex(blank), step) for step in (1, -1))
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
        self._entry |= {"cause": Cause.SPLITS, "place": path, "blank": None}
        self._cache.save(self._key, self._entry)
        return self._stored()

    def stored_run(self) -> Outcome | None:
        """The stored sample, and what the job gave for it."""
        stored = self._cache.index.get(self._sample_key)
        return None if stored is None else Outcome(*pickle.loads(stored))

    def _serves(self, size: int) -> bool:
        entry = self._entry
        if not entry or entry["cause"] == Cause.FAILURE:
            return False
        return bool(entry["cause"] or entry["is_full"] or size <= _OUTGROWN * entry["size"])

    def _stored(self) -> Verdict:
        """A connection that the user vouches for has no verdict but this default."""
        if verdict := observed(self._identity, self._tracing):
            return verdict
        cause, place = self._entry.get("cause"), self._entry.get("place") or ""
        if cause == Cause.CONNECTION and self._tracing.ignore_network:
            return Verdict()
        return Verdict(cause and Cause(cause), place, self._entry.get("blank"))

    def _trial(self) -> Trial:
        return Trial(self._subject, self._sandboxes, self._options.threads, self._tries_splits)

    def _probe(self, size: int, samples: Sequence[Sample]) -> None:
        trial, findings = self._trial(), list[Finding]()
        for sample in samples:
            findings.append(trial.judge(sample))
            if findings[-1].cause not in (None, Cause.SPLITS):
                break
        is_large = any(sample.total >= MOST_REPEATED for sample in samples)
        self._entry = {"size": size, "is_full": is_large and trial.most_records >= MOST_RECORDS}
        self._conclude(trial, findings)

    def _conclude(self, trial: Trial, findings: Sequence[Finding]) -> None:
        cause = next((one.cause for one in reversed(findings) if one.cause), None)
        room = min(max(self._entry["size"] // 100, _LEAST_STORED), _MOST_STORED)
        outcome, blank = trial.best_to_store(room), None
        if not findings:
            cause = Cause.FAILURE
        if not cause and all(one.is_blank for one in findings):
            blank = self._entry.get("blank") or self._digest(trial.blank)
        place = self._sandboxes.connection() if cause is Cause.CONNECTION else None
        self._entry |= {"cause": cause, "place": place, "blank": blank}
        self._sandboxes.settle()
        self._identity.save()
        with self._cache.index.transaction():
            self._cache.save(self._key, self._entry)
            # One that is there has been compared today, and may be all that shows a change.
            if outcome and not (blank and self._cache.index.get(self._sample_key)):
                self._cache.index.put(self._sample_key, pickle.dumps(tuple(outcome)))
            self._note_occasion()

    def _digest(self, result: bytes) -> str:
        with open(path := self._cache.scratch.new_path(), "wb") as file:
            file.write(result)
        return _core.digest_file(path).hex()

    def _run_stored_sample(self) -> None:
        known = self._cache.load(self._key) or {}
        if known.get("cause") not in (None, Cause.SPLITS):
            return self._note_occasion()
        if not (stored := self.stored_run()):
            # The cache has lost the sample, or the job is new. Either way it is probed.
            return self._cache.save(self._key, {})
        repeats = self._trial().repeats(stored)
        self._sandboxes.settle()
        if not (repeats or self._identity.consumed):
            self._identity.retire(
                f"the {self._identity.role} no longer gives what it gave for a stored sample"
            )
        return self._note_occasion()

    def _note_occasion(self) -> None:
        self._cache.save(self._net_key, {"occasion": net.occasion(), "time": time.time_ns()})

    def _productive(self, node: Node, job: Job, blank: bytes, step: int) -> Node | None:
        """The first split that gave output, or with a `step` of -1 the last."""
        if stored := evaluate.stored_for(node, job, self._cache):
            if all(result.digest == blank for result in stored.results):
                return None
            if stored.tasks == 1:
                return node
        found = (self._productive(half, job, blank, step) for half in node.halves()[::step])
        return next(filter(None, found), None)


@contextlib.contextmanager
def timed(report: Report) -> Iterator[None]:
    start = time.perf_counter()
    yield
    report.probe_seconds += time.perf_counter() - start


def heed(
    verdict: Verdict, role: str, outcome: str, identities: Sequence[TracedIdentity], report: Report
) -> None:
    """Tell the user how the job runs and why, and stop all reuse where the verdict allows none."""
    if verdict.cause:
        report.note_reason(reason := verdict.reason(role, outcome))
        report.incremental &= verdict.is_reusable
        for identity in () if verdict.is_reusable else identities:
            identity.forgo(reason)


def note_observed(identity: TracedIdentity, tracing: Tracing, report: Report) -> bool:
    """After a job has run. Gives whether a task has done what none did for the sample."""
    verdict = observed(identity, tracing)
    if not verdict or any(f"{verdict.cause} {verdict.place}" in one for one in report.notes):
        return False
    heed(verdict, identity.role, "the next run reuses nothing", [], report)
    return True


def observed(identity: TracedIdentity, tracing: Tracing) -> Verdict | None:
    """The verdict on a job that has been seen to have effects, in the probe or in any task."""
    if identity.consumed:
        return Verdict(Cause.CONSUMPTION, identity.consumed)
    address = None if tracing.ignore_network else identity.connection
    return Verdict(Cause.CONNECTION, address) if address else None
