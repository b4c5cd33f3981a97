"""What a job's run leaves for the next. Its entry also keeps live all that the run has used."""

from typing import Any

from refold.cache import evict
from refold.cache.store import Cache


class Memory:
    def __init__(self, job: bytes, cache: Cache) -> None:
        self._job, self._cache = job, cache
        self.last: dict[str, Any] = cache.load(job) or {}
        self.next: dict[str, Any] = {}

    def keep(self) -> None:
        index, unfinished = self._cache.index, evict.unfinished(self._job)
        with index.transaction():
            index.put(unfinished, b"", self._cache.kept)
            self._cache.save(self._job, self.last, {*index.refs(self._job), unfinished})
            index.mark_used(self._job)

    def commit(self) -> None:
        with self._cache.index.transaction():
            self._cache.save(self._job, self.next, self._cache.kept)
            self._cache.index.mark_used(self._job)
