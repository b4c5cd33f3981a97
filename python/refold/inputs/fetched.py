"""A scanned file that lies elsewhere. A task fetches only its own chunks."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO

from refold.inputs.place import Found, Remote
from refold.inputs.source import Source

# Lines are counted for an error's message only if that fetches no more than this.
_NEAR_THE_TOP = 64 << 20


class Fetched(Source):
    """What needs all of it gets a copy, which lasts as that of a compressed file does."""

    def __init__(
        self,
        found: Found,
        remote: Remote,
        head: bytes,
        chunks: bytes,
        complete_lines: bool,
        copy: str,
    ) -> None:
        super().__init__(found.path, head, chunks, complete_lines, copy)
        self._remote, self._stored_size = remote, found.stamp.size
        self._needs_copy = True

    def open_chunks(self, first: int, end: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._codec or os.path.exists(self._copy):
            return self.open()
        return self._fetch(self._starts[first], self._starts[end])

    def describe(self, offset: int, size: int) -> str:
        if offset + size <= _NEAR_THE_TOP or os.path.exists(self._copy):
            return super().describe(offset, size)
        return f"{self.path}, bytes {offset:,}-{offset + size:,}"

    def save_as(self, path: str) -> None:
        """As it is stored, so a compressed file stays compressed."""
        if not self._codec:
            with contextlib.suppress(OSError):
                return os.link(self._copy, path)
        return fetch_to(path, self._remote, self._stored_size)

    def _write_copy(self, path: str) -> None:
        if self._codec:
            super()._write_copy(path)
        else:
            fetch_to(path, self._remote, self._stored_size)

    def _open_stored(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return self._fetch(0, self._stored_size)

    @contextlib.contextmanager
    def _fetch(self, start: int, end: int) -> Iterator[IO[bytes]]:
        """The rest of the file is a hole."""
        folder = os.path.dirname(self._copy)
        with tempfile.TemporaryFile(buffering=0, dir=folder) as file, self._changes():
            self._remote.copy(start, end, file)
            file.seek(0)
            yield file


def fetch_to(path: str, remote: Remote, size: int) -> None:
    with open(path, "wb", buffering=0) as file:
        remote.copy(0, size, file)
