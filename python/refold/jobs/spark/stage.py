"""A stage as the engine's job: one task for each part, with one sink."""

import functools
import sys
from collections.abc import Sequence
from typing import NamedTuple

from refold import text
from refold._core import digest
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import Job, Splitting
from refold.functions.merger import MergeTask, ShrinkingMerges
from refold.functions.pool import ProcessPool
from refold.functions.shipment import Shipment
from refold.identity.traced import TracedIdentity
from refold.inputs.source import Piece
from refold.inputs.tree import Leaf, Node, Split, tree_over
from refold.jobs.spark import pyspark
from refold.jobs.spark.parts import Part, StageSink, name_of
from refold.jobs.spark.worker import sinks

# Smaller summaries are merged by the driver in less time than it takes to store a merge.
_WORTH_MERGING = 256 << 10


def stage_of(
    parts: Sequence[Part],
    sink: StageSink,
    merge: Shipment | None,
    identity: TracedIdentity,
    workers: ProcessPool,
    scratch: Scratch,
) -> tuple[Node, Job]:
    """`identity` holds the files that the code uses. The code itself is in the parts' names."""
    named = name_of(sink.write.__name__, sink.settings)
    root = tree_over([Leaf(digest(named, p.name), p.size, p.pieces, p) for p in parts])
    assert root
    task = functools.partial(
        PartTask(sink, workers, identity, pyspark.is_standing_in()).map, scratch
    )
    job = Job(identity, task, splitting=Splitting(sys.maxsize))
    if not merge:
        return root, job
    merging = MergeTask(merge, identity, workers, scratch).merge
    return root, job._replace(merge=merging, merge_identity=merge.name, merge_policy=_LargeMerges())


class _LargeMerges(ShrinkingMerges):
    """The policy for a stage's results, of which only large ones are merged before the driver."""

    def is_worth(self, results: Sequence[Result]) -> bool:
        # What a merge adds to an accumulator counts only in the driver.
        is_plain = not any(one.notes for one in results)
        is_large = sum(one.size for one in results) >= _WORTH_MERGING
        return is_plain and is_large and super().is_worth(results)


class PartTask(NamedTuple):
    """The task that runs one part into a sink."""

    sink: StageSink
    workers: ProcessPool
    identity: TracedIdentity | None
    as_pyspark: bool

    def map(self, scratch: Scratch, split: Split[Piece]) -> Result:
        notes = self.run(split.detail, out := scratch.new_path())
        return Result.of(out, notes)

    def run(self, part: Part, out: str) -> dict[str, str]:
        """Gives the notes of the result."""
        subject, arguments = functools.partial(_subject, part), (part.flow, *self.sink, out)
        return self.workers.call(self.identity, subject, sinks.run, *arguments, self.as_pyspark)


def _subject(part: Part) -> str:
    if not part.pieces:
        return "in a task whose records come from a shuffle, a cached RDD or parallelize"
    return f"in the task for {text.some([piece.describe() for piece in part.pieces[:10]], most=10)}"
