"""The run record of a script. Without DuckDB, only the last run can tell which files it reads."""

import importlib.util
import os
from collections.abc import Mapping, Sequence

from refold._core import digest
from refold.cache.result import Result
from refold.cache.stamp import Stamp
from refold.errors import NoAccessError
from refold.inputs.place import Found
from refold.jobs.sql.formats import listing
from refold.jobs.sql.request import Request
from refold.run.driver import Attempt
from refold.run.record import RunRecord

# Larger printed output is not worth a copy in the cache.
_LARGEST_KEPT = 64 << 20
# The time zone, and the secrets that tell DuckDB where an `s3://` path leads.
_SYSTEM_FILES = "/etc/localtime", "~/.duckdb/stored_secrets"


class ScriptRecord:
    def __init__(self, attempt: Attempt, job: bytes, request: Request, own: Sequence[str]) -> None:
        engine = importlib.util.find_spec("_duckdb")
        installed = engine and engine.origin and Stamp.if_any(engine.origin)
        zone = [os.environ.get(name) for name in ("TZ", "LC_ALL", "LANG", "HOME")]
        system = [Stamp.if_any(os.path.expanduser(path)) for path in _SYSTEM_FILES]
        self._request = request, installed, zone, system
        self._attempt, self._job, self._own = attempt, job, own
        self._key = digest(b"script", job, ascii(self._request).encode())
        # The files that the last run's patterns match now, once `serve` has looked.
        self.files: Sequence[Found] = ()

    def serve(self) -> list[Result] | None:
        """If nothing has changed, what the run printed."""
        cache = self._attempt.cache
        if not (last := cache.load(self._key)):
            return None
        listing.watch(last["patterns"], self._own, self._attempt)
        try:
            self.files = self._matches(last["patterns"])
        except NoAccessError:
            return None
        if (printed := cache.fetch([(name, {}) for name in last["printed"]])) is None:
            return None
        return printed if self._record(self.files).serve(last["written"]) else None

    def save(
        self,
        read: Sequence[tuple[Sequence[str], Sequence[Found]]],
        written: Sequence[str],
        printed: Sequence[str],
        settled: Mapping[str, Stamp | None],
    ) -> None:
        cache = self._attempt.cache
        patterns = sorted({pattern for patterns, _ in read for pattern in patterns})
        files = self._matches(patterns)
        # Each table is listed after all, so a file that changes meanwhile shows as a difference.
        for own_patterns, found in read:
            now = files if len(read) == 1 else self._matches(own_patterns)
            if _absolute(found) != _absolute(now):
                return
        if sum(map(os.path.getsize, printed)) > _LARGEST_KEPT:
            return
        results = [Result.of(path, {}) for path in printed]
        for result in results:
            cache.add(result)
        names = [result.digest for result in results]
        last = {"patterns": patterns, "written": written, "printed": [n.hex() for n in names]}
        cache.save(self._key, last, names)
        cache.kept.add(self._key)
        # DuckDB may spell a path in another way.
        proven = {os.path.abspath(path): stamp for path, stamp in settled.items()}
        proven |= {os.path.abspath(path): None for path, stamp in settled.items() if not stamp}
        spelt = {found.path: proven.get(os.path.abspath(found.path)) for found in files}
        self._record(files).save(written, spelt)

    def _matches(self, patterns: Sequence[str]) -> list[Found]:
        return listing.matches(patterns, self._own, self._attempt.places)

    def _record(self, files: Sequence[Found]) -> RunRecord:
        return RunRecord(self._attempt, self._job, self._request, files, ())


def _absolute(files: Sequence[Found]) -> set[tuple[str, Stamp]]:
    return {(os.path.abspath(found.path), found.stamp) for found in files}
