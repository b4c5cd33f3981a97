"""The `merge` of an engine's job whose results are Python values."""

from collections.abc import Sequence
from typing import NamedTuple

from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, MergePolicy
from refold.functions import merging
from refold.functions.pool import ProcessPool
from refold.functions.shipment import Shipment, ShipmentMember
from refold.identity.observer import Listener

SUBJECT = "in a merge of the splits' results"
_LARGE = 1 << 20
_SECOND_TRY, _GROWTH = 48, 6
# A try that may be in vain takes at most this share of all results.
_MOST_TRIED = 1 / 4


class MergeTask(NamedTuple):
    """The task that merges results with the user's function."""

    function: Shipment | ShipmentMember
    identity: Listener
    workers: ProcessPool
    scratch: Scratch

    def merge(self, results: Sequence[Result], _: EarlierMerge | None) -> Result:
        self.workers.call(
            self.identity,
            lambda: SUBJECT,
            merging.merge_task,
            self.function,
            paths_of(results),
            out := self.scratch.new_path(),
        )
        return Result.of(out, {})


class ShrinkingMerges(MergePolicy):
    """The policy for Python values. Large ones that do not shrink would be copied at each level.

    So after such a merge, only one of many more results is tried, where keys may at last repeat.
    """

    def __init__(self) -> None:
        self._splits = self._fewest = 0

    def begin(self, splits: int) -> None:
        self._splits = splits

    def is_on(self) -> bool:
        return self._fewest <= self._splits * _MOST_TRIED

    def is_worth(self, results: Sequence[Result]) -> bool:
        return len(results) >= self._fewest

    def learn(self, results: Sequence[Result], merged: Result) -> None:
        sizes = [result.size for result in results]
        if merged.size > max(_LARGE, sum(sizes) / 2, max(sizes) * 1.5):
            self._fewest = max(self._fewest, _SECOND_TRY, len(sizes) * _GROWTH)
