"""A sample of an input's splits, which tells how much of a later version lies in unchanged ones."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refold.inputs.tree import Node

_PLACES, _NAME = 256, 6


class SplitSample(NamedTuple):
    """The splits of up to `limit` bytes that lie at even distances in an input of `size`."""

    size: int
    limit: int
    # The start of each one's name, in hex. A large split may be there several times.
    names: list[str]

    @classmethod
    def of(cls, trees: Sequence[Node], limit: int) -> "SplitSample":
        size = sum(tree.size for tree in trees)
        places = [size * (2 * at + 1) // (2 * _PLACES) for at in range(_PLACES)]
        return cls(size, limit, [*map(_short_name, _splits_at(trees, places, limit))])

    def kept_in(self, trees: Sequence[Node]) -> float:
        """About how many of its bytes are in splits that this later version has too."""
        now = {_short_name(split) for tree in trees for split in tree.splits(self.limit)}
        return self.size * sum(name in now for name in self.names) / _PLACES


def _splits_at(nodes: Sequence[Node], places: list[int], limit: int) -> Iterator[Node]:
    """The split that holds each of these bytes of `nodes`. They must be in order."""
    start = first = 0
    for node in nodes:
        stop = bisect.bisect_left(places, start + node.size, first)
        within = [place - start for place in places[first:stop]]
        halves = node.halves() if within and node.size > limit else ()
        yield from _splits_at(halves, within, limit) if halves else [node] * len(within)
        start, first = start + node.size, stop


def _short_name(split: Node) -> str:
    return split.name[:_NAME].hex()
