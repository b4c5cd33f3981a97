"""Merges sorted runs with a combiner, where that pays."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge

# Fewer runs than this wait for a wider merge above them. More have already failed to shrink twice.
_FEWEST_RUNS, _MOST_RUNS = 3, 64
# A merge pays if it leaves at most this share of the keys, and of the bytes.
_PAYS = 0.85
# Values that are a smaller share of a merge than this are not worth starting the combiner for.
_NEGLIGIBLE = 0.0005


class SortedRun(NamedTuple):
    """A sorted run in the scratch folder."""

    path: str
    keys: int
    size: int

    @classmethod
    def of(cls, result: Result) -> "SortedRun":
        return cls(result.path, *result.notes["totals"])

    def result(self, **notes: object) -> Result:
        return Result.of(self.path, {"totals": (self.keys, self.size), **notes})


def with_keys(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.notes["totals"][0]]


def merge(
    results: Sequence[Result],
    earlier: EarlierMerge | None,
    combine: Callable[[SortedRun], SortedRun],
    scratch: Scratch,
) -> SortedRun | None:
    """Merge runs that are each combined already. `combine` gets only the keys that need it."""
    if not _FEWEST_RUNS <= len(results) <= _MOST_RUNS:
        return None
    runs = [SortedRun.of(result) for result in results]
    size, base = sum(run.size for run in runs), None
    if earlier:
        base = earlier.start, earlier.end, [r.path for r in earlier.removed], earlier.merged.path
    paths = settled, contested = [scratch.new_path(), scratch.new_path()]
    try:
        sifted = _core.sift_runs([run.path for run in runs], base, settled, contested)
        if not sifted or sifted[0][0] + sifted[1][0] > _PAYS * sum(run.keys for run in runs):
            return None
        if sifted[1][1] > _NEGLIGIBLE * size:
            paths.append(combine(SortedRun(contested, *sifted[1])).path)
        out = scratch.new_path()
        merged = SortedRun(out, *_core.merge_runs([settled, paths[-1]], scratch.path, out))
        if merged.size > _PAYS * size:
            paths.append(out)
            return None
        return merged
    finally:
        for path in paths:
            if os.path.exists(path):
                os.unlink(path)
