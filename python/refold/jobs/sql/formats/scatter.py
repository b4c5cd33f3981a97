"""Tells whether a table's change is *scattered*: whether it has touched most of its splits.

The tree then saves little, however few rows have changed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refold.inputs.tree import Node

_SPLITS, _FEWEST_SPLITS, _MOST_NOTED = 32, 3, 128
# Beyond this, a table has grown rather than changed.
_MOST_GROWTH = 4


class SplitSample(NamedTuple):
    """The largest splits of one version of a table of `size` bytes."""

    size: int
    limit: int
    # By the start of each name, in hex, its size.
    splits: dict[str, int]

    @classmethod
    def of(cls, trees: Sequence[Node]) -> "SplitSample":
        """`trees` has one for each file."""
        size = sum(tree.size for tree in trees)
        limit = 1 << (size // _SPLITS).bit_length()
        largest = sorted(_splits(trees, limit).items(), key=lambda one: -one[1])
        return cls(size, limit, dict(largest[:_MOST_NOTED]))

    def is_scattered_in(self, trees: Sequence[Node]) -> bool:
        """Whether most of them are gone from this later version, beyond what it has shrunk by."""
        size = sum(tree.size for tree in trees)
        if size > _MOST_GROWTH * self.size or len(self.splits) < _FEWEST_SPLITS:
            return False
        now = _splits(trees, self.limit)
        kept = sum(own for name, own in self.splits.items() if name in now)
        return 2 * kept * self.size < sum(self.splits.values()) * min(size, self.size)


def _splits(trees: Sequence[Node], limit: int) -> dict[str, int]:
    return {node.name[:6].hex(): node.size for tree in trees for node in tree.splits(limit)}
