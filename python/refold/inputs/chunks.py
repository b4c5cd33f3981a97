"""A file's chunks, which are loaded only if a plan goes into that file."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from refold import _core

WIDTH = _core.ENCODED_CHUNK_SIZE


def content_of(chunks: bytes) -> str:
    """A short name for one version of a file."""
    return _core.digest(chunks)[:8].hex()


class Outline(NamedTuple):
    """The root of a file's tree, and the two ends of its chunks."""

    digest: bytes
    mark: int
    size: int
    end_chunk: int
    first: bytes
    # Whether its last record has no line end.
    is_open: bool

    @classmethod
    def of(cls, tree: _core.Tree, chunks: bytes) -> "Outline":
        digest, mark, (_, size), (_, end_chunk), _ = tree.node(tree.root)
        return cls(digest, mark, size, end_chunk, chunks[:WIDTH], any(chunks[-4:]))


class Chunks:
    """A file's chunks. `load` gives them encoded, or None if the cache has lost them."""

    def __init__(self, content: str, outline: Outline, load: Callable[[], bytes | None]) -> None:
        self.content, self.outline, self.load = content, outline, load

    @classmethod
    def of(cls, encoded: bytes) -> "Chunks":
        outline = Outline.of(_core.Tree.of_lines(encoded, False), encoded)
        return cls(content_of(encoded), outline, functools.partial(bytes, encoded))

    def loaded(self) -> "Chunks":
        """The same, with no need of the cache."""
        return Chunks(self.content, self.outline, functools.partial(bytes, self.load() or b""))
