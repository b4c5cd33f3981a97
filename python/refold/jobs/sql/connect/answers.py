"""Hands the host the results of refold's session, and keeps small ones in the cache."""

from collections.abc import Callable

from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.jobs.sql.duck import results
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import UnsupportedError

# By its fingerprint, the digest and the notes of a query's result.
_ANSWER = EntryKind[tuple[str, dict[str, int]]]("answer")
_LARGEST_KEPT = 16 << 20


class HostAnswers:
    """The destination of a session's queries: Arrow files, which the `host` reads."""

    def __init__(self, main: Connection, host: Connection, cache: Cache, reuses: bool) -> None:
        self._main, self._host, self._cache, self._reuses = main, host, cache, reuses
        # The host's query for the last one.
        self.sql = "SELECT NULL"

    def give(self, sql: str, fingerprint: bytes | None, confirm: Callable[[], None]) -> bool:
        cache = self._cache
        entry = cache.entry(_ANSWER, fingerprint) if fingerprint and self._reuses else None
        found = cache.fetch([last]) if entry and (last := entry.load()) else None
        self.sql, result = self._attached(sql, found[0] if found else None)
        confirm()
        if entry and not found and result.size <= _LARGEST_KEPT:
            cache.add(result)
            entry.save((result.digest.hex(), result.notes), [result.digest])
        return not found

    def handed_over(self, sql: str) -> str:
        """The host's query for the rows of one that needs no plan."""
        return self._attached(sql, None)[0]

    def _attached(self, sql: str, result: Result | None) -> tuple[str, Result]:
        main, path = self._main, self._cache.scratch.new_path()
        if kind := results.unstorable(columns := main.describe(sql)):
            raise UnsupportedError(f"its result has the type {kind}")
        result = result or main.interruptibly(lambda: results.write(main, sql, columns, path))
        return results.attach(self._host, path, [result], columns)[1:-1], result
