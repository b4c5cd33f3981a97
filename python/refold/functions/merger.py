"""The `merge` of an engine's job whose results are Python values."""

import functools
import os
from collections.abc import Callable, Sequence

from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.functions import merging
from refold.functions.shipment import Member, Shipment
from refold.functions.workers import Workers
from refold.identity.traced import TracedIdentity
from refold.travel import Recipe

SUBJECT = "in a merge of the splits' results"
_LARGE = 1 << 20
_SECOND_TRY, _GROWTH = 48, 6
# A try that may be in vain takes at most this share of all results.
_MOST_TRIED = 1 / 4


class Merger:
    """`expected` gives about the number of splits."""

    def __init__(
        self,
        merge: Shipment | Member,
        identity: TracedIdentity,
        workers: Workers,
        scratch: Scratch,
        expected: Callable[[], int],
    ) -> None:
        self.identity = identity
        self._merge, self._workers, self._scratch = merge, workers, scratch
        self._expected = expected
        self._fewest = 0

    def on_worker(self) -> Recipe:
        expected = functools.partial(int, self._expected())
        return Merger, (self._merge, self.identity, self._workers, self._scratch, expected)

    def may_merge(self) -> bool:
        return self._fewest <= self._expected() * _MOST_TRIED

    def merge(self, results: Sequence[Result]) -> Result | None:
        """Large results that do not shrink would be copied at each level. So after such a merge,
        only one of many more results is tried, where keys may at last repeat."""
        if len(results) < self._fewest or not self.may_merge():
            return None
        paths, out = paths_of(results), self._scratch.new_path()
        self._workers.call(
            self.identity, lambda: SUBJECT, merging.merge_task, self._merge, paths, out
        )
        sizes = list(map(os.path.getsize, paths))
        if os.path.getsize(out) > max(_LARGE, sum(sizes) / 2, max(sizes) * 1.5):
            self._fewest = max(self._fewest, _SECOND_TRY, len(paths) * _GROWTH)
        return Result.of(out, {})
