"""A stage as the engine's job: one task for each part, with one sink."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from refold import text, travel
from refold._core import digest
from refold.cache.result import Result
from refold.cache.scratch import Scratch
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
        self._runner = Runner(sink, workers, identity, pyspark.is_standing_in())
        self._scratch = scratch
        named = ascii((sink.write.__name__, sink.settings)).encode()
        self.root = tree_over([Leaf(digest(named, p.name), p.size, p.pieces, p) for p in parts])

    def on_worker(self) -> travel.Recipe:
        return travel.only(self, "_merger", "_runner", "_scratch")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._runner.workers.retire_used()

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        pass

    def map(self, splits: Sequence[Split]) -> list[Result]:
        results = []
        for split in splits:
            out = self._scratch.new_path()
            results.append(Result.of(out, self._runner.run(split.detail, out)))
        return results

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        # What a merge adds to an accumulator counts only in the driver.
        if any(one.notes for one in results) or sum(one.size for one in results) < _WORTH_MERGING:
            return None
        return self._merger.merge(results) if self._merger else None


class Runner(NamedTuple):
    sink: Sink
    workers: Workers
    identity: TracedIdentity | None
    as_pyspark: bool

    def run(self, part: Part, out: str) -> dict[str, str]:
        """Gives the notes of the result."""
        subject, arguments = functools.partial(_subject, part), (part.flow, *self.sink, out)
        return self.workers.call(self.identity, subject, sinks.run, *arguments, self.as_pyspark)


def _subject(part: Part) -> str:
    if not part.pieces:
        return "in a task whose records come from a shuffle, a cached RDD or parallelize"
    return f"in the task for {text.some([piece.describe() for piece in part.pieces[:10]], most=10)}"
