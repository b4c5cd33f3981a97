"""A scanned file, and pieces of it that a task can read."""

import bisect
import contextlib
import errno
import functools
import itertools
import os
import struct
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

from refold import _core
from refold.cache.store import Cache
from refold.errors import InputChangedError, RefoldError
from refold.inputs.place import unreadable

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2"}
_OTHER_CODECS = {".deflate", ".lz4", ".lzo", ".snappy", ".xz", ".zip"}


def codec_of(path: str) -> str | None:
    extension = os.path.splitext(path)[1].lower()
    if extension in _OTHER_CODECS:
        raise RefoldError(
            f"the input {path} is compressed as {extension}, which refold does not read.\n"
            "It reads .gz, .zst and .bz2."
        )
    return CODECS.get(extension)


def disguise_of(head: bytes) -> str | None:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and b"\0" in head:
        return "UTF-16"
    return "compressed" if head.startswith((b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd")) else None


def content_of(chunks: bytes) -> str:
    """A short name for one version of a file."""
    return _core.digest(chunks)[:8].hex()


class Source:
    """One input file as the scan saw it.

    A compressed file is read through a decompressed copy at `copy`, which is made on demand unless
    the scan left one, and removed when the last task that holds the file is done.
    """

    def __init__(
        self, path: str, head: bytes, chunks: bytes, complete_lines: bool, copy: str
    ) -> None:
        self.path = path
        self.content = content_of(chunks)
        self._complete_lines = complete_lines
        self.regroup(chunks)
        self._codec = codec_of(path)
        # What the file seems to be, if that is not the text that its name promises.
        self.disguise = None if self._codec else disguise_of(head)
        self._copy = copy
        self._needs_copy = bool(self._codec)
        self._holders = 0
        self._lock = threading.Lock()

    def regroup(self, chunks: bytes) -> None:
        """Build the tree over the file's chunks, whose tails say where records end."""
        self.chunks = chunks
        self.tree = _core.Tree.of_lines(chunks, self._complete_lines)
        self.digest, _, (_, self.size), _, _ = self.tree.node(self.tree.root)
        # Whether a last line without a line end is left out.
        self.waiting = self._complete_lines and any(chunks[-4:])

    def mark_records(self, layout: object, quoting: object, cache: Cache, refresh: bool) -> None:
        """Let CSV records take the place of lines. `quoting` is what their ends depend on."""
        if len(self.chunks) > _core.ENCODED_CHUNK_SIZE or self._complete_lines:
            key = _core.digest(b"records", ascii((self.path, quoting)).encode())
            earlier = b"" if refresh else cache.index.get(key) or b""
            with self._changes(), contextlib.ExitStack() as opened:

                def open_next(first: int, end: int) -> IO[bytes]:
                    opened.close()
                    return opened.enter_context(self.open_chunks(first, end))

                chunks, memo = _core.mark_records(open_next, self.chunks, layout, earlier)
            if memo != earlier:
                cache.index.put(key, memo)
            cache.kept.add(key)
            self.regroup(chunks)

    def ends_in_mid_line(self) -> bool:
        return any(self.chunks[-4:]) and not self._complete_lines

    def keep_copy(self) -> None:
        """If the scan left a copy, let it serve every job of this run."""
        self._holders += self._needs_copy and os.path.exists(self._copy)

    def hold(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if self._needs_copy and not self._holders:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._copy)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The uncompressed content, for the core's functions that check it against its chunks."""
        with self._changes(), open_input(self.location()) as file:
            yield file

    def open_chunks(self, first: int, end: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        """As `open`, but only these chunks are sure to be there."""
        return self.open()

    def open_top(self, size: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        return self.open_chunks(0, self._chunks_up_to(size))

    @contextlib.contextmanager
    def _changes(self) -> Iterator[None]:
        try:
            yield
        except (_core.ChangedError, _core.InvalidError):
            raise InputChangedError(self.path) from None

    def read(self, offset: int, size: int) -> bytes:
        """At least `size` checked bytes from `offset` on, or as many as there are."""
        if offset >= self.size:
            return b""
        first = bisect.bisect_right(self._starts, offset) - 1
        end = self._chunks_up_to(offset + size)
        start, stop = self._starts[first], min(self._starts[end], self.size)
        return Piece(self, b"", start, stop - start, first, end).read()[offset - start :]

    def span_of(self, piece: "Piece") -> tuple[int, int, bytes]:
        """Its offset, size and chunks, as the core's readers take them."""
        return piece.offset, piece.size, piece.chunks()

    def first_chunk(self) -> bytes:
        size = min(int.from_bytes(self.chunks[32:36], "little"), self.size)
        return Piece(self, b"", 0, size, 0, 1).read() if size else b""

    def describe(self, offset: int, size: int) -> str:
        with self.open_top(offset + size) as file:
            first = 1 + count_lines(file, offset)
            last = first + count_lines(file, size - 1)
        return f"{self.path}, " + (f"lines {first}-{last}" if last > first else f"line {first}")

    @functools.cached_property
    def _starts(self) -> list[int]:
        lengths = (length for (length,) in struct.iter_unpack("<32xI4x", self.chunks))
        return [0, *itertools.accumulate(lengths)]

    def _chunks_up_to(self, offset: int) -> int:
        return min(bisect.bisect_left(self._starts, offset), len(self._starts) - 1)

    def location(self) -> str:
        """The local path of the uncompressed content."""
        if not self._needs_copy:
            return self.path
        with self._lock:
            if not os.path.exists(self._copy):
                self._write_copy(self._copy + ".part")
                os.rename(self._copy + ".part", self._copy)
        return self._copy

    def _write_copy(self, path: str) -> None:
        assert self._codec
        with self._open_stored() as file:
            _core.decompress(file, self._codec, path)

    def _open_stored(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return open_input(self.path)


@contextlib.contextmanager
def open_input(path: str) -> Iterator[IO[bytes]]:
    opened = False
    try:
        with open(path, "rb", buffering=0) as file:
            opened = True
            yield file
    except OSError as error:
        # Whoever reads it also writes, and a full disk or a closed pipe is not the input's fault.
        if opened and error.errno not in (errno.EIO, errno.ESTALE):
            raise
        raise unreadable(path, error) from None


class Piece(NamedTuple):
    """Whole records from one file, and what the job needs to know of that file."""

    source: Source
    context: bytes
    offset: int
    size: int
    first_chunk: int
    end_chunk: int

    def chunks(self) -> bytes:
        width = _core.ENCODED_CHUNK_SIZE
        return self.source.chunks[self.first_chunk * width : self.end_chunk * width]

    def ends_file(self) -> bool:
        return self.offset + self.size == self.source.size

    def span(self) -> tuple[int, int, bytes]:
        return self.source.span_of(self)

    def open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return self.source.open_chunks(self.first_chunk, self.end_chunk)

    def read(self) -> bytes:
        with self.open() as file:
            return _core.read_span(file, self.span())

    def describe(self) -> str:
        """The file and the lines. This reads the file, so it is for error messages."""
        if not self.size:
            return f"{self.source.path} (empty)"
        return self.source.describe(self.offset, self.size)


def count_lines(file: IO[bytes], size: int) -> int:
    lines = 0
    while block := file.read(min(size, 1 << 20)):
        lines += block.count(b"\n")
        size -= len(block)
    return lines
