"""The probe of a fold: its two functions as the subject, in workers and in a copy of the caller."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from refold.cache.store import Cache
from refold.engine.job import Job
from refold.errors import RefoldError
from refold.functions import values
from refold.functions.pool import ProcessPool
from refold.inputs.tree import Node
from refold.jobs.fold import task
from refold.jobs.fold.input import FoldInput
from refold.jobs.fold.job import FoldFunction
from refold.options import Options
from refold.probe.functions import ConfinedPools, StuckError, in_a_copy, is_same
from refold.probe.probe import Probe, timed
from refold.probe.sample import Sample, may_be_parted, sample_of
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.trial import DecidedError
from refold.probe.verdict import Cause, Verdict
from refold.process.launcher import obstacle_to_tracing
from refold.report.report import Report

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
    """The probe of one `use` of a fold. `function` is `map` as the caller has it."""

    def __init__(
        self,
        function: Callable[[bytes], Any],
        map: FoldFunction,
        merge: FoldFunction,
        workers: ProcessPool,
        given: FoldInput,
        use: object,
        cache: Cache,
        options: Options,
        report: Report,
    ) -> None:
        self._function, self._given, self._report = function, given, report
        self._libraries = map.shipped.fingerprint.libraries
        self._sandboxes = Sandboxes(workers.tracing)
        assert given.root
        self._size = given.root.size
        tries_splits = not given.root.piece or may_be_parted(given.root, options.split_size)
        subject = _FoldSubject(map, merge, workers, given)
        identities = [map.identity, merge.identity]
        self._probe = Probe(
            subject, identities, use, tries_splits, self._sandboxes, cache, options, report
        )

    def known(self) -> Verdict:
        return self._probe.known()

    def verdict(self) -> Verdict:
        with contextlib.closing(self._sandboxes):
            verdict = self._probe.verdict(self._size, lambda: [self._sample()])
        return Verdict(Cause.CALLER) if self._needs_caller(verdict) else verdict

    def after_blank_sample(self, root: Node, job: Job) -> Verdict:
        with contextlib.closing(self._sandboxes):
            return self._probe.after_blank_sample(root, job, self._given.records_in)

    def _sample(self) -> Sample:
        return sample_of(self._given.sampled, self._given.records_in)

    def _needs_caller(self, verdict: Verdict) -> bool:
        """No fingerprint covers a library's state, so this is asked in every call."""
        if self._libraries <= _STATELESS or obstacle_to_tracing():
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
        data = self._given.data_of_records(context, records)
        return in_a_copy(lambda: values.dumps(self._function(data)), seconds)


class _FoldSubject:
    """A fold's two functions as the probe's subject."""

    def __init__(
        self, map: FoldFunction, merge: FoldFunction, workers: ProcessPool, given: FoldInput
    ) -> None:
        self._map, self._merge, self._given = map, merge, given
        self._workers = ConfinedPools(workers)
        self._blanks: dict[bytes, bytes | None] = {}

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        data = self._given.data_of_records(context, records)
        return self._workers.call(
            sandbox, self._map.identity, task.map_data, self._map.shipped, data
        )

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        merge = functools.partial(
            self._workers.call,
            sandbox,
            self._merge.identity,
            task.merge_results,
            self._merge.shipped,
        )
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
