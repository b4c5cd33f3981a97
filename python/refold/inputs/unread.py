"""A file that has never been scanned, for a sample that should read only what it draws.

Its chunks are stand-ins: blocks of one size, named by its settled stamp. A block stands for the
lines that start in it, which are found and hashed when a task asks for them. So its results last
while the file is unchanged, and no longer.
"""

import functools
import os
from typing import IO

from refold import _core
from refold.cache.scratch import memory_file
from refold.cache.stamp import Observation, Stamp
from refold.errors import InputChangedError
from refold.inputs.chunks import Chunks
from refold.inputs.place import Found
from refold.inputs.source import Piece, Source, open_input

_LONGEST_CHUNK = 256 << 10


class UnscannedSource(Source):
    """A file whose chunks are stand-ins."""

    is_scanned = False

    def __init__(self, found: Found, observed: Observation, block: int, chunk_size: int) -> None:
        self._chunk_size = chunk_size
        name, size = b"unread %d %b" % (block, observed.stamp.encode()), observed.size
        chunks = b"".join(
            _stand_ins(_core.digest(name, b"%d" % start), min(block, size - start))
            for start in range(0, size, block)
        )
        with open_input(found.path) as file:
            super().__init__(found, observed, file.read(4), Chunks.of(chunks), False, "")

    @functools.cached_property
    def _spans(self) -> dict[tuple[int, int], tuple[int, int, bytes]]:
        return {}

    def top(self, size: int) -> bytes:
        with self.open() as file:
            return self._checked(file, 0, min(size, self.size))

    def span_of(self, piece: Piece) -> tuple[int, int, bytes]:
        if (key := (piece.offset, piece.size)) not in self._spans:
            with self.open() as file, memory_file() as copy:
                start, end = (self._line_start(file, at) for at in (piece.offset, sum(key)))
                size = copy.write(self._checked(file, start, end))
                self._spans[key] = (
                    start,
                    size,
                    _core.scan_plain(copy, size, self._chunk_size, b"", 1),
                )
        return self._spans[key]

    def _line_start(self, file: IO[bytes], at: int) -> int:
        """Of the first line that starts at `at` or later."""
        while 0 < at < self.size and (data := os.pread(file.fileno(), 4096, at - 1)):
            if (found := data.find(b"\n")) >= 0:
                return min(at + found, self.size)
            at += len(data)
        return min(at, self.size)

    def _checked(self, file: IO[bytes], start: int, end: int) -> bytes:
        data = os.pread(file.fileno(), end - start, start)
        is_same = Stamp.of(file.fileno()).is_of_same_file(self.observed.stamp)
        if not is_same or len(data) < end - start:
            raise InputChangedError(self.path)
        return data


def _stand_ins(digest: bytes, size: int) -> bytes:
    """Chunks of which only the last ends a line, so that they make one leaf."""
    whole, rest = divmod(size - 1, _LONGEST_CHUNK)
    open_ended = digest + _LONGEST_CHUNK.to_bytes(4, "little") * 2
    return open_ended * whole + digest + (rest + 1).to_bytes(8, "little")
