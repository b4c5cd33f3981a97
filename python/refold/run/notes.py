"""What a job's run leaves for the next. Its entry also keeps live all that the run has used."""

from typing import Any

from refold.cache import evict
from refold.cache.entry import EntryKind
from refold.cache.store import Cache

_NOTES = EntryKind[dict[str, Any]]("job", is_history=True)


class Notes:
    """Small values that suit JSON, by label, from the last run of one job and for its next."""

    def __init__(self, job: bytes, cache: Cache) -> None:
        self._cache, self._entry = cache, cache.entry.at(_NOTES, job)
        self._last = self._entry.load() or {}
        self._next: dict[str, Any] = {}
        self.is_first = not self._last
        self._is_partial = self._is_committed = False

    @property
    def is_pending(self) -> bool:
        """Whether the run has got as far as to remember something, and has not committed it."""
        return bool(self._next) and not self._is_committed

    def last(self, label: str) -> Any:
        """What the last run remembered, also under `--refresh`. It is only for telling the user."""
        return self._last.get(label)

    def recall(self, label: str) -> Any:
        """What the last run remembered, if anything."""
        return None if self._cache.entry.refresh else self.last(label)

    def remember(self, label: str, value: object) -> None:
        self._next[label] = value

    def amend(self, label: str, values: dict[str, Any]) -> None:
        """Remember these `values` beside those that this run has already."""
        self._next[label] = self._next.get(label, {}) | values

    def exchange(self, label: str, value: object) -> Any:
        """Remember `value`, and give what the last run remembered in its place."""
        self.remember(label, value)
        return self.recall(label)

    def keep(self) -> None:
        """Make live what the run has used so far, in case it never gets to `commit`."""
        evict.save_job(self._cache, self._entry, self._last, is_finished=False)

    def hold_back(self) -> None:
        """This run has ended early, and must not take the last one's place."""
        self._is_partial = True

    def commit(self) -> None:
        """Make this the job's latest run. What only earlier ones needed is now dead."""
        self._is_committed = True
        if self._is_partial:
            return self.keep()
        return evict.save_job(self._cache, self._entry, self._next, is_finished=True)
