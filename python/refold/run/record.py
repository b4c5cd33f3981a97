"""The run record: if nothing has changed since the same run, its answer is already there.

It is checked before the engine is even imported, and costs one `stat` for each file.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold._core import digest
from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.stamp import Stamp, digest_of_all
from refold.cache.store import Cache
from refold.inputs.place import Found
from refold.options import Options
from refold.report.counts import Counts
from refold.report.report import Facts, Report
from refold.run.output import is_device
from refold.s3.url import is_s3

# A larger answer is not worth a copy in the cache.
_LARGEST_KEPT = 64 << 20


class Footprint(NamedTuple):
    """All that a run's answer depends on, beside the request, and all that the run leaves."""

    files: Sequence[Found]
    outputs: Sequence[str]
    identities: Sequence[bytes] = ()
    # What the front end needs to find the next footprint and to replay. It must suit JSON.
    notes: Any = None
    # Files with the answer, as far as it is not in the outputs.
    results: Sequence[str] = ()

    def state(self) -> str:
        paths = [path for output in self.outputs for path in _with_all_below(output)]
        inputs = digest_of_all([one.path for one in self.files], (one.stamp for one in self.files))
        return digest(inputs, digest_of_all(paths, Stamp.each(paths)), *self.identities).hex()


class Recorded(NamedTuple):
    """What a run record holds."""

    state: str
    notes: Any
    # Digests, in hex.
    results: list[str]
    counts: list[Any]
    facts: Facts
    warnings: list[str]


_RECORD = EntryKind("run record", Recorded._make)


class RunRecord:
    """The record of the last run of one `job` with the same `signature` and options."""

    def __init__(self, cache: Cache, job: bytes, signature: object, options: Options) -> None:
        flags = options.append_only, options.complete_lines, options.split_size, options.chunk_size
        self._cache, self._entry = cache, cache.entry(_RECORD, job, signature, flags)
        self.last = self._entry.load()

    def results(self, now: Footprint | None) -> list[str] | None:
        """The paths of the last run's results, if things are `now` as it left them."""
        if not (self.last and now and self.last.state == now.state()):
            return None
        fetched = self._cache.fetch([(name, {}) for name in self.last.results])
        return None if fetched is None else [result.path for result in fetched]

    def retell(self, report: Report) -> None:
        """Fill in the report of a run that the record has served."""
        assert self.last
        report.add(Counts._make(self.last.counts))
        report.state(**self.last.facts)
        for warning in self.last.warnings:
            report.warn_of_input(warning)

    def save(self, left: Footprint, settled: Mapping[str, Stamp | None], report: Report) -> None:
        """`settled` has the stamps that stand for what the run has read, as in `InputScanner`."""
        if not _is_proven(left.files, settled) or any(map(_has_no_stamp, left.outputs)):
            return
        if sum(map(os.path.getsize, left.results)) > _LARGEST_KEPT:
            return
        results = [Result.of(path, {}) for path in left.results]
        for result in results:
            self._cache.add(result)
        now, names = report.figures(), [result.digest for result in results]
        counts = Counts(
            input_bytes=now.input_bytes,
            tasks_reused=now.tasks_run + now.tasks_reused,
            finishes_reused=now.finishes_run + now.finishes_reused,
            seconds_from_scratch=now.seconds_from_scratch,
        )
        facts = Facts(
            input_lines=now.input_lines,
            split_limit=now.split_limit,
            counters=now.counters,
            tables=now.tables,
        )
        self._entry.save(
            Recorded(
                left.state(),
                left.notes,
                [*map(bytes.hex, names)],
                [*counts],
                facts,
                report.trail().input_warnings,
            ),
            names,
        )


def _has_no_stamp(output: str) -> bool:
    return is_device(output) or is_s3(output)


def _is_proven(files: Sequence[Found], settled: Mapping[str, Stamp | None]) -> bool:
    """A file may have been read under several spellings, and each must have seen this stamp."""
    if len(files) == len(settled) and all(settled.get(path) == stamp for path, stamp, _ in files):
        return True
    here = os.getcwd()

    def absolute(path: str) -> str:
        return os.path.normpath(os.path.join(here, path))

    stamps: dict[str, Stamp | None] = {}
    for path, stamp in settled.items():
        if stamps.setdefault(path := absolute(path), stamp) != stamp:
            stamps[path] = None
    return all(stamps.get(absolute(found.path)) == found.stamp for found in files)


def _with_all_below(output: str) -> list[str]:
    below = (os.path.join(at, name) for at, _, names in os.walk(output) for name in names)
    return [output, *sorted(below)]
