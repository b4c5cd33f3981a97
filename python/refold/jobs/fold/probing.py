"""The probe of a fold: its two functions as the subject, in workers and in a copy of the caller."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from refold.errors import RefoldError
from refold.functions import values
from refold.functions.shipment import Member
from refold.functions.workers import Workers
from refold.inputs.head import header_in
from refold.jobs.fold import task
from refold.jobs.fold.input import Input
from refold.jobs.fold.job import FoldJob
from refold.probe.functions import Confined, StuckError, in_a_copy, is_same
from refold.probe.probe import Probe, timed
from refold.probe.sample import Sample, like_the_first, may_be_parted, sample_of
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.trial import DecidedError
from refold.probe.verdict import Cause, Verdict
from refold.process.launcher import obstacle_to_tracing
from refold.run.driver import Attempt

# These have no settings, or only those that a worker is given. A function that uses no other
# library is the same in any process.
_STATELESS = frozenset(
    """
    builtins operator _operator collections _collections itertools functools _functools math cmath
    re json _json io _io heapq _heapq bisect _bisect string typing dataclasses enum abc copy types
    hashlib _hashlib zlib struct _struct base64 binascii unicodedata statistics fractions textwrap
    datetime time array csv _csv decimal _decimal copyreg cloudpickle refold
    """.split()  # noqa: SIM905
)


class FoldProbe:
    """`function` is `map` as the caller has it, and `use` tells its calls apart."""

    def __init__(
        self,
        function: Callable[[bytes], Any],
        shipped: Sequence[Member],
        job: FoldJob,
        given: Input,
        use: object,
        workers: Workers,
        attempt: Attempt,
    ) -> None:
        self._function, self._job, self._given = function, job, given
        self._libraries = shipped[0].fingerprint.libraries
        self._is_dry, self._report = attempt.options.dry_run, attempt.report
        self._sandboxes = Sandboxes(workers.commands.traced)
        files, tracing = given.files, workers.commands.tracing
        tries_splits = len(files) > 1 or may_be_parted(files[0], attempt.options.split_size)
        subject, identities = _Subject(shipped, job, workers), [job.identity, job.merger.identity]
        self._probe = Probe(
            subject, identities, use, tries_splits, tracing, self._sandboxes, attempt
        )

    def verdict(self) -> Verdict:
        with contextlib.closing(self._sandboxes):
            size = sum(file.size for file in self._given.files)
            verdict = self._probe.verdict(size, lambda: [self._sample()])
        return Verdict(Cause.CALLER) if self._needs_caller(verdict) else verdict

    def sharpened(self) -> Verdict:
        assert self._given.root
        with contextlib.closing(self._sandboxes):
            return self._probe.sharpened(self._given.root, self._job, self._given.records_in)

    def _sample(self) -> Sample:
        given = self._given
        return sample_of(like_the_first(given.files, given.heads.values()), given.records_in)

    def _needs_caller(self, verdict: Verdict) -> bool:
        """No fingerprint covers a library's state, so this is asked in every call."""
        if self._is_dry or self._libraries <= _STATELESS or obstacle_to_tracing():
            return False
        with timed(self._report), contextlib.suppress(StuckError):
            if verdict.cause is Cause.FAILURE:
                sample = self._sample()
                return self._in_caller(sample.context, sample.top, 0.0) is not None
            if not verdict.cause and (stored := self._probe.stored_run()):
                result = self._in_caller(stored.context, stored.records, stored.seconds)
                return result is None or not is_same(result, stored.result)
        return False

    def _in_caller(self, context: bytes, records: Sequence[bytes], seconds: float) -> bytes | None:
        data = b"".join([header_in(context), *records])
        return in_a_copy(lambda: values.dumps(self._function(data)), seconds)


class _Subject:
    def __init__(self, shipped: Sequence[Member], job: FoldJob, workers: Workers) -> None:
        (self._map, self._merge), self._job = shipped, job
        self._workers = Confined(workers)
        self._blanks: dict[bytes, bytes | None] = {}

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        data = b"".join([header_in(context), *records])
        return self._workers.call(sandbox, self._job.identity, task.map_data, self._map, data)

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        given = sandbox, self._job.merger.identity, task.merge_results, self._merge
        merge = functools.partial(self._workers.call, *given)
        if len(parts) == 1:
            return is_same(whole, parts[0])
        if is_same(whole, merged := merge(parts)):
            return True
        if not is_same(merged, merge(parts)):
            raise DecidedError(Cause.CHANCE)
        # A merge may drop what differs, as one does that numbers a table's rows anew.
        return is_same(merge([whole, whole]), merge([merged, merged]))

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        if context not in self._blanks:
            self._blanks[context] = None
            with contextlib.suppress(RefoldError):
                self._blanks[context] = self.run(context, [], sandbox)
        return (blank := self._blanks[context]) is not None and is_same(result, blank)
