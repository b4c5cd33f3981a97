"""The user's two functions as the engine's job."""

import functools
from collections.abc import Sequence

from refold.cache.result import Result
from refold.engine.job import EarlierMerge, Split, Verdict
from refold.functions.merger import Merger
from refold.functions.parcel import Parcel
from refold.functions.shipment import Member
from refold.functions.workers import Workers
from refold.inputs.tree import Node
from refold.jobs.fold import task
from refold.jobs.fold.input import data_of, subject_of
from refold.run.driver import Attempt


class FoldJob:
    min_split = 0
    split_limit = 0
    # Each result is stored and merged, which a plain loop over large blocks hardly pays for.
    start_up_share = 1 / 40
    batch_size = 0

    def __init__(
        self, map: Member, merge: Member, workers: Workers, attempt: Attempt, shares: bool
    ) -> None:
        def splits() -> int:
            return 2 * attempt.report.input_bytes // (attempt.report.split_limit or 1)

        self.shares_splits = shares
        self._map, self._workers, self._scratch = map, workers, attempt.cache.scratch
        self.identity = workers.identity("map function", map.name, map.fingerprint.variables)
        merging = workers.identity("merge function", merge.name, merge.fingerprint.variables)
        self.merger = Merger(merge, merging, workers, self._scratch, splits)
        self.merge_identity = merging.digest

    @property
    def merges(self) -> bool:
        return self.merger.may_merge()

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        self._workers.call(self.identity, lambda: "while map was loaded", task.load, self._map)

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self._map_one(split) for split in splits]

    def _map_one(self, split: Split) -> Result:
        data, out = Parcel(split.name, lambda: data_of(split)), self._scratch.new_path()
        subject = functools.partial(subject_of, split)
        self._workers.call(self.identity, subject, task.map_split, self._map, data, out)
        return Result.of(out, {})

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        return self.merger.merge(results)
