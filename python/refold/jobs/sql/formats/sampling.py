"""Which splits a sample takes.

Each split's rank follows from the seed and its place alone. So the survey of types and the query
draw the same splits, and the next run with that seed goes on where this one stopped.
"""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from refold._core import digest
from refold.engine.job import Job
from refold.engine.plan import Map, Merge, Reuse, walk
from refold.inputs.place import Found
from refold.inputs.tree import Node, Wanted
from refold.inputs.view import Judgement, View
from refold.options import Options
from refold.run.evaluator import Evaluator

# A share of 5% then draws over a hundred, given chunks that are small enough.
_SPLITS = 2048
_FEWEST_DRAWN = 10
_LARGEST_LIMIT = 32 << 20
# In chunks. Results by content outlast an edit, so a smaller table is scanned.
_WORTH_LEAVING = 1024

# A split's file and its offset there.
SplitStart = tuple[str, int]


class Draw(NamedTuple):
    """The splits that one sample takes, and those that it leaves."""

    # The nodes that are cached and the splits that are not, in input order.
    nodes: Sequence[Node]
    drawn: Sequence[Node]
    left: Sequence[Node]

    def view(self, root: Node) -> Node:
        """Of all but what is left. Each of the `nodes` keeps its own result."""
        wanted = dict.fromkeys((node.name for node in self.nodes), Wanted.ALL)
        wanted |= dict.fromkeys((node.name for node in self.left), Wanted.NONE)
        return View(root, lambda node, _: Judgement(wanted.get(node.name, Wanted.PART)))

    def drawn_starts(self) -> set[SplitStart]:
        return {*map(start_of, self.drawn)}


class Sampling(NamedTuple):
    """What `--sample` asks for."""

    share: float
    seed: int
    # Whether types come from every row, as they do when those of a sample fail.
    surveys_all: bool = False

    @staticmethod
    def split_limit(size: int) -> int:
        """It does not depend on the share, so that one sample can build on another."""
        return min(1 << (size // _SPLITS).bit_length(), _LARGEST_LIMIT)

    def block(self, files: Sequence[Found], options: Options) -> int:
        """The split for files that stay unread, or 0 if a scan is quick or needed."""
        size = sum(found.stamp.size for found in files)
        if self.surveys_all or size < _WORTH_LEAVING * options.chunk_size:
            return 0
        # Just too large for two to share a split.
        return (options.split_size or self.split_limit(size)) // 2 + 1

    def draw(self, root: Node, job: Job, evaluator: Evaluator) -> Draw:
        steps = [
            step for step in walk(evaluator.plan(root, job).steps) if not isinstance(step, Merge)
        ]
        missing = [step.node for step in steps if isinstance(step, Map)]
        # Equal splits have one result, so they are drawn together.
        ranked = sorted({node.name: node for node in missing if node.size}.values(), key=self._rank)
        cached = sum(step.node.size for step in steps if isinstance(step, Reuse))
        everything = len(ranked) * root.size / max(root.size - cached, 1)
        left = {
            node.name for node in ranked[max(_FEWEST_DRAWN, math.ceil(self.share * everything)) :]
        }
        return Draw(
            [step.node for step in steps],
            [node for node in missing if node.size and node.name not in left],
            [node for node in missing if node.name in left],
        )

    def _rank(self, node: Node) -> bytes:
        path, offset = start_of(node)
        return digest(b"%d %d" % (self.seed, offset), os.fsencode(path))


def start_of(split: Node) -> SplitStart:
    assert split.piece
    return split.piece.source.path, split.piece.offset
