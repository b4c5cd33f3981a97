"""A stage as the engine's job: one task for each part, with one sink."""

import functools
import os
import sys
from collections.abc import Sequence

from refold import text
from refold._core import digest
from refold.cache.scratch import Scratch
from refold.cache.store import Result
from refold.engine.job import EarlierMerge, Split, Verdict
from refold.functions.merger import Merger
from refold.functions.shipment import Shipment
from refold.functions.workers import Workers
from refold.identity.traced import TracedIdentity
from refold.inputs.tree import Leaf, Node, tree_over
from refold.jobs.spark import pyspark
from refold.jobs.spark.parts import Part, Sink
from refold.jobs.spark.worker import sinks

# Smaller summaries are merged by the driver in less time than it takes to store a merge.
_WORTH_MERGING = 256 << 10


class Stage:
    """Its identity holds the files that the code uses. The code itself is in the parts' names."""

    shares_splits = False
    min_split = 0
    split_limit = sys.maxsize
    start_up_share = 0.0
    batch_size = 0

    def __init__(
        self,
        parts: Sequence[Part],
        sink: Sink,
        merge: Shipment | None,
        identity: TracedIdentity,
        workers: Workers,
        scratch: Scratch,
    ) -> None:
        self.identity = identity
        self.merges, self.merge_identity = bool(merge), merge.name if merge else b""
        self._merger = merge and Merger(merge, identity, workers, scratch, lambda: len(parts))
        self._sink, self._workers, self._scratch = sink, workers, scratch
        named = ascii((sink.write.__name__, sink.settings)).encode()
        leaves = [Leaf(digest(named, part.name), part.size, part.pieces) for part in parts]
        self._parts = {leaf.name: part for leaf, part in zip(leaves, parts, strict=True)}
        self.root = tree_over(leaves)

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        pass

    def map(self, splits: Sequence[Split]) -> list[Result]:
        results = []
        for split in splits:
            out = self._scratch.new_path()
            part = self._parts[split.name]
            results.append(
                Result.of(out, run_task(part, self._sink, out, self._workers, self.identity))
            )
        return results

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        paths = [result.path for result in results]
        # What a merge adds to an accumulator counts only in the driver.
        if any(one.notes for one in results) or sum(map(os.path.getsize, paths)) < _WORTH_MERGING:
            return None
        out = self._merger and self._merger.merge(paths)
        return Result.of(out, {}) if out else None


def run_task(
    part: Part, sink: Sink, out: str, workers: Workers, identity: TracedIdentity | None
) -> dict[str, str]:
    arguments = part.flow, *sink, out, pyspark.is_standing_in()
    return workers.call(identity, functools.partial(_subject, part), sinks.run, *arguments)


def _subject(part: Part) -> str:
    if not part.pieces:
        return "in a task whose records come from a shuffle, a cached RDD or parallelize"
    return f"in the task for {text.some([piece.describe() for piece in part.pieces[:10]], most=10)}"
