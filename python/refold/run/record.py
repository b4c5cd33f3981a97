"""The run record: if nothing has changed since the same run, its output is already there.

It is checked before the engine is even imported, and costs one `stat` for each file.
"""

import os
from collections.abc import Iterable, Mapping, Sequence

from refold._core import digest
from refold.cache.stamp import Stamp
from refold.engine.job import Identity
from refold.inputs.place import Found
from refold.run.driver import Attempt
from refold.run.output import is_device

_REPLAYED = (
    *("input_bytes", "input_lines", "split_limit", "seconds_from_scratch"),
    *("counters", "input_warnings"),
)


class RunRecord:
    """`request` is all that the user asked for, and `job` the name of the job's `Run`."""

    def __init__(
        self,
        attempt: Attempt,
        job: bytes,
        request: object,
        files: Sequence[Found],
        identities: Sequence[Identity],
    ) -> None:
        options = attempt.options
        flags = (options.append_only, options.complete_lines, options.split_size)
        self._attempt = attempt
        self._job = job
        self._key = digest(b"run", job, ascii((request, flags)).encode())
        self._files = [(found.path, found.stamp) for found in files]
        self._given = digest(_stamps(self._files), *(identity.digest for identity in identities))

    def serve(self, outputs: Sequence[str]) -> bool:
        """Whether `outputs` are what this run would write. If so, the report is filled in."""
        options, cache, report, *_ = self._attempt
        is_wanted = not (options.check or options.refresh or options.prepares)
        record = cache.load(self._key) if is_wanted else None
        if not record or record["state"] != self._state(outputs):
            return False
        vars(report).update(record["report"])
        for warning in report.input_warnings:
            report.warn(warning)
        if not options.dry_run:
            report.trail.job = self._job
            cache.index.mark_used(self._job)
        return True

    def save(self, outputs: Sequence[str], settled: Mapping[str, Stamp | None]) -> None:
        """`settled` has the stamps that stand for what the run has read, as in `Intake`."""
        cache, report = self._attempt.cache, self._attempt.report
        is_proven = all(settled.get(path) == stamp for path, stamp in self._files)
        if is_proven and not self._attempt.unstable and not any(map(is_device, outputs)):
            figures = {name: getattr(report, name) for name in _REPLAYED}
            figures["tasks_reused"] = report.tasks_run + report.tasks_reused
            figures["finishes_reused"] = report.finishes_run + report.finishes_reused
            cache.save(self._key, {"state": self._state(outputs), "report": figures})
            cache.kept.add(self._key)

    def _state(self, outputs: Sequence[str]) -> str:
        return digest(self._given, _stamps((path, Stamp.if_any(path)) for path in outputs)).hex()


def _stamps(files: Iterable[tuple[str, Stamp | None]]) -> bytes:
    return b"\0".join(b"%b\0%b" % (os.fsencode(p), s.encode() if s else b"") for p, s in files)
