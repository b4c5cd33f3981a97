"""The records on which a job is probed: the first of its input, and the last.

Headers are at the top, and in a log the records that a condition on the clock keeps are at the end.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from refold.inputs.head import Head
from refold.inputs.source import Piece
from refold.inputs.tree import Node

# A piece's records, each with its line end.
Reader = Callable[[Piece], list[bytes]]

MOST_RECORDS = 5000
_MOST_KINDS = 3
_BYTES_AT_EACH_END = 256 << 10
_PIECES_AT_EACH_END = 64
# A longer record is cut short, so that a line of a gigabyte is not computed four times over.
LONGEST_RECORD = 16 << 20
# An input of one file is not parted below the smallest limit that the engine chooses.
_ONE_SPLIT = 64 << 10


class Sample(NamedTuple):
    """Some records of an input.

    `context` is that of its pieces, and `total` estimates the records of the whole input.
    """

    context: bytes
    top: Sequence[bytes]
    end: Sequence[bytes]
    total: int

    @property
    def size(self) -> int:
        return len(self.top) + len(self.end)

    def some(self, count: int) -> list[bytes]:
        """So many records, from both ends."""
        last = min(len(self.end), max(count // 2, count - len(self.top)))
        return [*self.top[: count - last], *self.end[len(self.end) - last :]]


def sample_of(files: Sequence[Node], read: Reader) -> Sample:
    """`files` are trees that the job treats alike."""
    top = [*_limited(leaf for file in files for leaf in _leaves(file, 1))]
    from_end = _limited(leaf for file in reversed(files) for leaf in _leaves(file, -1))
    end = [*itertools.takewhile(lambda piece: piece not in top, from_end)][::-1]
    first, last = ([one for piece in side for one in _records(piece, read)] for side in (top, end))
    size = sum(piece.size for piece in (*top, *end))
    total = (len(first) + len(last)) * sum(file.size for file in files) // max(size, 1)
    if not last:
        first, last = first[: -(-len(first) // 2)], first[-(-len(first) // 2) :]
    half = MOST_RECORDS // 2
    return Sample(files[0].pieces()[0].context, first[:half], last[-half:], total)


def by_kind(files: Iterable[Node], kind_of: Callable[[bytes], object]) -> list[list[Node]]:
    """The files that a mapper is likely to treat alike, the largest kind first.

    One that sees paths may treat each kind in its own way, as in a join. `kind_of` gets a context.
    """
    kinds: dict[object, list[Node]] = {}
    for file in files:
        kinds.setdefault(kind_of(file.pieces()[0].context), []).append(file)
    return sorted(kinds.values(), key=lambda files: -sum(file.size for file in files))


def samples_of(kinds: Sequence[Sequence[Node]], read: Reader) -> list[Sample]:
    return [sample_of(files, read) for files in kinds[:_MOST_KINDS]]


def like_the_first(files: Sequence[Node], heads: Iterable[Head]) -> list[Node]:
    """The files that have the first one's header."""
    headers = [head.header for head in heads]
    return [file for file, header in zip(files, headers, strict=True) if header == headers[0]]


def records_of(node: Node, read: Reader) -> list[bytes]:
    return [record for piece in _leaves(node, 1) for record in _records(piece, read)]


def may_be_parted(file: Node, split_size: int | None) -> bool:
    return file.size > min(_ONE_SPLIT, split_size or _ONE_SPLIT) and bool(file.halves())


def _records(leaf: Piece, read: Reader) -> list[bytes]:
    if isinstance(leaf, Piece) and leaf.size > LONGEST_RECORD:
        return [leaf.source.read(leaf.offset, _ONE_SPLIT)[:_ONE_SPLIT] + b"\n"]
    return read(leaf) if leaf.size else []


def _leaves(node: Node, step: int) -> Iterator[Piece]:
    """In order, or with a `step` of -1 from the end."""
    if not (halves := node.halves()):
        yield from node.pieces()
    for half in halves[::step]:
        yield from _leaves(half, step)


def _limited(pieces: Iterator[Piece]) -> Iterator[Piece]:
    size = 0
    for piece in itertools.islice(pieces, _PIECES_AT_EACH_END):
        yield piece
        if (size := size + piece.size) >= _BYTES_AT_EACH_END:
            return
