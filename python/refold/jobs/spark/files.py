"""Datasets that read files.

Splits are a function of the content alone, never of timing or of earlier runs, since a script can
see its partitions.
"""

import os
import re

from refold._core import digest
from refold.errors import RefoldError
from refold.functions.parcel import Parcel
from refold.inputs import quoted
from refold.inputs.head import LINES
from refold.inputs.places import url_of
from refold.inputs.source import Piece, Source, codec_of
from refold.inputs.tree import Leaf, Node, file_tree, tree_over
from refold.jobs.spark.datasets import Dataset
from refold.jobs.spark.parts import Part, Partitions, flat, sliced
from refold.jobs.spark.session import Session
from refold.jobs.spark.worker import flows
from refold.s3.url import is_s3

# An input that passes one of these steps is computed anew, so they are few.
_LIMITS = (128 << 10, 512 << 10, 2 << 20, 8 << 20)
_FEWEST_SPLITS = 12
# Hadoop's local block, and the share by which a last split may exceed it.
_BLOCK, _SLOP = 32 << 20, 1.1
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
# A comma within braces belongs to the glob.
_SEPARATOR = re.compile(r",(?![^{]*})")


def local_path(given: str | os.PathLike[str]) -> str:
    path = re.sub(r"^file:(//)?", "", os.fspath(given))
    if scheme := _SCHEME.match(path):
        raise RefoldError(
            f"cannot use {path}: refold has no {scheme[1]} files here, only local ones"
        )
    return path


def input_path(given: str | os.PathLike[str]) -> str:
    return path if is_s3(path := os.fspath(given)) else local_path(path)


def patterns_in(name: str | os.PathLike[str]) -> list[str]:
    spelt = os.fspath(name)
    several = [spelt] if os.path.lexists(spelt) else _SEPARATOR.split(spelt)
    return [input_path(pattern.strip()) for pattern in several]


def _limit(sources: list[Source], session: Session) -> int:
    share = sum(source.size for source in sources) // _FEWEST_SPLITS
    return session.options.split_size or max(_LIMITS[0], *(n for n in (0, *_LIMITS) if n <= share))


def _parcel(piece: Piece, name: bytes) -> Parcel:
    return Parcel(name, piece.read)


class TextFiles(Dataset):
    """The lines of some files."""

    def __init__(self, patterns: list[str], fewest: int | None, as_text: bool) -> None:
        super().__init__()
        self._patterns, self._fewest, self._as_text = patterns, fewest, as_text
        self.fixed = fewest or None

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        sources = session.sources(self._patterns)
        session.run.scanner.mark_records(quoted.markings(dict.fromkeys(sources, LINES)))
        limit, partitions = _limit(sources, session), []
        goal = min(sum(source.size for source in sources) / (self._fewest or 2), _BLOCK)
        for source in sources:
            parts = [self._part(node) for node in file_tree(source, b"").splits(limit)]
            # Where Spark leaves a file whole, a script may count on that, as for its header.
            if source.size <= goal * _SLOP or codec_of(source.path):
                partitions.append(parts)
            else:
                count = -(-round(source.size / goal) // len(parts)) if self._fewest else 1
                partitions += ([one] for one in flat([sliced(part, count) for part in parts]))
        return partitions

    def _part(self, node: Node) -> Part:
        assert isinstance(node.piece, Piece)
        flow = flows.Lines(_parcel(node.piece, node.name), not node.piece.offset, self._as_text)
        return Part(digest(b"lines %d" % self._as_text, node.name), node.size, flow, [node.piece])


class WholeFiles(Dataset):
    """A dataset with one record for each file. Small files share a partition."""

    def __init__(self, patterns: list[str], as_text: bool, is_binary: bool = False) -> None:
        super().__init__()
        self._patterns, self._form = patterns, (as_text, is_binary)

    def resolve(self, session: Session, *parents: Partitions) -> Partitions:
        sources = session.sources(self._patterns, is_binary=self._form[1])
        trees = [file_tree(one, os.fsencode(url_of(one.path))) for one in sources]
        root = tree_over([Leaf(tree.name, tree.size, tree.pieces()) for tree in trees])
        return (
            [[self._part(node)] for node in root.splits(_limit(sources, session))] if root else []
        )

    def _part(self, node: Node) -> Part:
        pieces = node.pieces()
        files = [(os.fsdecode(one.context), _parcel(one, digest(one.context))) for one in pieces]
        name = digest(b"whole %d %d" % self._form, node.name)
        return Part(name, node.size, flows.WholeFilesFlow(files, *self._form), pieces)
