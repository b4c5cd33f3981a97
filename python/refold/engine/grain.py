"""Tells when a job should have the finest splits that its start-up allows.

That is when a rerun has to compute most splits, though few chunks have changed. It lasts until a
run finds most chunks changed. Both are judged from a sample of the chunks.
"""

import bisect
import itertools
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.inputs.chunks import WIDTH
from refold.inputs.source import Piece
from refold.inputs.tree import Node

_SAMPLE, _NAME = 48, 6
# Shares of the input: that in changed chunks, and that which a run computes.
_FEW, _MOST = 0.25, 0.5
_WORTH_A_SAMPLE = 0.05


class _Seen(NamedTuple):
    """A job's input, as the last run that computed much of it saw it."""

    size: int
    # In hex, its root's name and the starts of some chunks' digests.
    root: str
    chunks: list[str]
    is_fine: bool


# By a job's identity.
_SEEN = EntryKind("grain", _Seen._make)


class Grain:
    """The choice between the usual and the finest splits, for a job whose input is `root`."""

    def __init__(self, root: Node, identity: bytes, cache: Cache) -> None:
        self._root, self._entry = root, cache.entry(_SEEN, identity)
        self._seen = self._entry.load()
        self.is_fine = bool(self._seen and self._seen.is_fine)

    def adapt(self, computed: int) -> bool:
        """A plan would compute so many bytes. Gives whether the grain has changed."""
        root, seen, was_fine = self._root, self._seen, self.is_fine
        if seen and seen.chunks and seen.root != root.name.hex() and computed > _MOST * root.size:
            chunks = b"".join(piece.chunks() for piece in _pieces(root))
            now = {chunks[at : at + _NAME].hex() for at in range(0, len(chunks), WIDTH)}
            kept = seen.size * sum(name in now for name in seen.chunks) / len(seen.chunks)
            self.is_fine = 1 - kept / root.size < (_MOST if was_fine else _FEW)
        return self.is_fine != was_fine

    def note(self, computed: int) -> None:
        """A run has ended, and has computed so many bytes."""
        root = self._root
        if computed <= _WORTH_A_SAMPLE * root.size or not (pieces := _pieces(root)):
            return
        ends, chunks = [*itertools.accumulate(piece.size for piece in pieces)], []
        for place in (ends[-1] * (2 * at + 1) // (2 * _SAMPLE) for at in range(_SAMPLE)):
            piece = pieces[at := bisect.bisect_right(ends, place)]
            behind = (ends[at] - place - 1) * (piece.end_chunk - piece.first_chunk) // piece.size
            last = piece.end_chunk - behind
            chunks.append(piece.source.chunks_between(last - 1, last)[:_NAME].hex())
        self._entry.save(_Seen(root.size, root.name.hex(), chunks, self.is_fine))


def _pieces(root: Node) -> list[Piece]:
    return [piece for piece in root.pieces() if isinstance(piece, Piece) and piece.size]
