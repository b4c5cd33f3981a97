"""Tells when a job should have the finest splits that its start-up allows.

That is when a rerun has to compute most splits, and so few of the finest have changed that they
would repay their start-up. It lasts until they no longer do. Both are judged from a sample of them.
"""

import bisect
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.engine.sizing import Sizing
from refold.inputs.tree import Node

_SAMPLE, _NAME = 256, 6
# Shares of the input that a run computes.
_WORTH_A_SAMPLE, _MOST = 0.05, 0.5
# The run that makes splits finer computes them all, so later ones must cost clearly less.
_WORTH_A_CHANGE = 0.75


class _Seen(NamedTuple):
    """A job's input, as the last run that computed much of it saw it."""

    size: int
    # In hex, its root's name, and the starts of the names of the finest splits at even distances.
    root: str
    splits: list[str]
    is_fine: bool


# By a job's identity.
_SEEN = EntryKind("grain", _Seen._make)


class Grain:
    """The choice between the `usual` and the finest splits, for a job whose input is `root`."""

    def __init__(self, root: Node, usual: Sizing, identity: bytes, cache: Cache) -> None:
        self._root, self._entry = root, cache.entry(_SEEN, identity)
        self._usual, self._finest = usual, usual.finest()
        self._seen = self._entry.load()
        self._is_fine = bool(self._seen and self._seen.is_fine)

    @property
    def sizing(self) -> Sizing:
        return self._finest if self._is_fine else self._usual

    def adapt(self, computed: int) -> bool:
        """A plan would compute so many bytes. Gives whether the grain has changed."""
        root, seen, was_fine = self._root, self._seen, self._is_fine
        if seen and seen.root != root.name.hex() and computed > _MOST * root.size:
            now = set(map(_short_name, root.splits(self._finest.limit)))
            kept = seen.size * sum(name in now for name in seen.splits) / _SAMPLE
            to_beat = root.size if was_fine else _WORTH_A_CHANGE * computed
            self._is_fine = self._finest.cost(root.size - kept) < self._usual.cost(to_beat)
        return self._is_fine != was_fine

    def note(self, computed: int) -> None:
        """A run has ended, and has computed so many bytes."""
        root = self._root
        if computed <= _WORTH_A_SAMPLE * root.size:
            return
        places = [root.size * (2 * at + 1) // (2 * _SAMPLE) for at in range(_SAMPLE)]
        names = [*map(_short_name, _splits_at(root, places, self._finest.limit))]
        self._entry.save(_Seen(root.size, root.name.hex(), names, self._is_fine))


def _splits_at(node: Node, places: list[int], limit: int) -> list[Node]:
    """The split that holds each of these bytes of `node`. They are in order."""
    if not (places and node.size > limit and (halves := node.halves())):
        return [node] * len(places)
    first, second = halves
    at = bisect.bisect_left(places, first.size)
    later = [place - first.size for place in places[at:]]
    return _splits_at(first, places[:at], limit) + _splits_at(second, later, limit)


def _short_name(split: Node) -> str:
    return split.name[:_NAME].hex()
