"""A scanned file that lies elsewhere. A task fetches only its own chunks."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from typing import IO

from refold.cache.stamp import Observation
from refold.inputs.chunks import Chunks
from refold.inputs.place import Found, Remote
from refold.inputs.places import Places
from refold.inputs.source import Source

# Lines are counted for an error's message only if that fetches no more than this.
_NEAR_THE_TOP = 64 << 20
# A decoder reads ahead by a block, of which bzip2's are the largest.
_LARGEST_BLOCK = 2 << 20


class RemoteSource(Source):
    """A scanned file in a bucket or a snapshot.

    What needs all of it gets a copy, which lasts as that of a compressed file does.
    """

    def __init__(
        self,
        found: Found,
        places: Places,
        observed: Observation,
        head: bytes,
        chunks: Chunks,
        complete_lines: bool,
        copy: str,
    ) -> None:
        super().__init__(found, observed, head, chunks, complete_lines, copy)
        self._found, self._places, self._stored_size = found, places, found.stamp.size
        self._needs_copy = True
        self._ahead: tuple[tuple[int, int], IO[bytes]] | None = None

    @functools.cached_property
    def _remote(self) -> Remote:
        return self._places.remote(self._found)

    def prefetch(self, first: int, end: int) -> None:
        if not self._codec:
            self._ahead = (span := self._span(first, end)), self._fetched(*span)

    def open_chunks(self, first: int, end: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._codec or os.path.exists(self._copy):
            return self.open()
        return self._fetch(*self._span(first, end))

    def open_top(self, size: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._codec or os.path.exists(self._copy):
            return super().open_top(size)
        return self._fetch(0, min(size, self._stored_size))

    def describe(self, offset: int, size: int) -> str:
        if offset + size <= _NEAR_THE_TOP or os.path.exists(self._copy):
            return super().describe(offset, size)
        return f"{self.path}, bytes {offset:,}-{offset + size:,}"

    def _write_copy(self, path: str) -> None:
        if self._codec:
            super()._write_copy(path)
        else:
            fetch_to(path, self._remote, self._stored_size)

    def _open_stored(self, size: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        return self._fetch(0, min(2 * size + _LARGEST_BLOCK, self._stored_size))

    @contextlib.contextmanager
    def _fetch(self, start: int, end: int) -> Iterator[IO[bytes]]:
        ahead, self._ahead = self._ahead, None
        with self.changes():
            file = ahead[1] if ahead and ahead[0] == (start, end) else self._fetched(start, end)
            with file:
                yield file

    def _fetched(self, start: int, end: int) -> IO[bytes]:
        """The rest of the file is a hole."""
        with contextlib.ExitStack() as stack:
            folder = os.path.dirname(self._copy)
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))
            self._remote.copy(start, end, file)
            file.seek(0)
            stack.pop_all()
        return file


def fetch_to(path: str, remote: Remote, size: int) -> None:
    with open(path, "wb", buffering=0) as file:
        remote.copy(0, size, file)
