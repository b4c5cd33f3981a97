"""Tells when a job should have the finest splits that its start-up allows.

That is when a rerun has to compute most splits, and so few of the finest have changed that they
would repay their start-up. It lasts until they no longer do. Both are judged from a sample of them.
"""

from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.engine.sizing import Sizing
from refold.inputs.split_sample import SplitSample
from refold.inputs.tree import Node

# Shares of the input that a run computes.
_WORTH_A_SAMPLE, _MOST = 0.05, 0.5
# The run that makes splits finer computes them all, so later ones must cost clearly less.
_WORTH_A_CHANGE = 0.75


class _Seen(NamedTuple):
    """A job's input, as the last run that computed much of it saw it."""

    # Its root's name, in hex.
    root: str
    is_fine: bool
    finest: SplitSample


# By a job's identity.
_SEEN = EntryKind("grain", lambda one: _Seen(one[0], one[1], SplitSample._make(one[2])))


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
            changed = root.size - seen.finest.kept_in([root])
            to_beat = root.size if was_fine else _WORTH_A_CHANGE * computed
            self._is_fine = self._finest.cost(changed) < self._usual.cost(to_beat)
        return self._is_fine != was_fine

    def note(self, computed: int) -> None:
        """A run has ended, and has computed so many bytes."""
        root = self._root
        if computed <= _WORTH_A_SAMPLE * root.size:
            return
        sample = SplitSample.of([root], self._finest.limit)
        self._entry.save(_Seen(root.name.hex(), self._is_fine, sample))
