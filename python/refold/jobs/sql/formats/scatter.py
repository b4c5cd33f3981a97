"""Tells whether a table's change is *scattered*: whether it has touched most of its splits.

The tree then saves little, however few rows have changed.
"""

from collections.abc import Sequence

from refold.inputs.split_sample import SplitSample
from refold.inputs.tree import Node

_SPLITS, _FEWEST_SPLITS = 32, 3
# Beyond this, a table has grown rather than changed.
_MOST_GROWTH = 4


def sample_of(trees: Sequence[Node]) -> SplitSample:
    """Of one version of a table. `trees` has one for each file."""
    size = sum(tree.size for tree in trees)
    return SplitSample.of(trees, 1 << (size // _SPLITS).bit_length())


def is_scattered_since(sample: SplitSample, trees: Sequence[Node]) -> bool:
    """Whether most splits are gone from this later version, beyond what it has shrunk by."""
    size = sum(tree.size for tree in trees)
    if size > _MOST_GROWTH * sample.size or len({*sample.names}) < _FEWEST_SPLITS:
        return False
    return 2 * sample.kept_in(trees) < min(size, sample.size)
