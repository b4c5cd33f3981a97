"""A scanned file, and pieces of it that a task can read."""

import bisect
import contextlib
import copy
import errno
import functools
import itertools
import os
import struct
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

from refold import _core
from refold.cache.stamp import Observation
from refold.errors import InputChangedError, RefoldError
from refold.inputs.chunks import WIDTH, Chunks, Outline
from refold.inputs.place import Found, unreadable

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2"}
_OTHER_CODECS = {".deflate", ".lz4", ".lzo", ".snappy", ".xz", ".zip"}
_ENDINGS = (*CODECS, *_OTHER_CODECS)


def is_compressed(path: str) -> bool:
    return path.lower().endswith(_ENDINGS)


def codec_of(path: str) -> str | None:
    if not is_compressed(path):
        return None
    extension = os.path.splitext(path)[1].lower()
    if extension in _OTHER_CODECS:
        raise RefoldError(
            f"the input {path} is compressed as {extension}, which refold does not read.\n"
            "It reads .gz, .zst and .bz2."
        )
    return CODECS.get(extension)


def codec_for(found: Found) -> str | None:
    """The codec through which a job reads a file."""
    return None if found.as_stored else codec_of(found.path)


def not_valid(path: str, codec: str, error: Exception) -> RefoldError:
    return RefoldError(f"the input {path} is cut short, or is not valid {codec}: {error}")


def top_of(found: Found, file: IO[bytes], size: int) -> bytes:
    """The first bytes of its content, which no scan has vouched for."""
    if not (codec := codec_for(found)):
        return os.pread(file.fileno(), size, 0)
    try:
        return _core.decompress_top(file, codec, size)
    except _core.InvalidError as error:
        raise not_valid(found.path, codec, error) from None
    finally:
        file.seek(0)


def disguise_of(head: bytes) -> str | None:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and b"\0" in head:
        return "UTF-16"
    return "compressed" if head.startswith((b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd")) else None


class Source:
    """One input file as the scan saw it.

    A compressed file is read through a decompressed copy at `copy`, which is made on demand unless
    the scan left one, and removed when the last task that holds the file is done.
    """

    # The number and the offset of the first chunk that it knows.
    _base = 0, 0
    # Whether its chunks are those of its bytes.
    is_scanned = True

    def __init__(
        self,
        found: Found,
        observed: Observation,
        head: bytes,
        chunks: Chunks,
        complete_lines: bool,
        copy: str,
    ) -> None:
        self.path, self.observed = found.path, observed
        self.content = chunks.content
        self._complete_lines = complete_lines and not found.as_stored
        self._scanned, self.outline = chunks, chunks.outline
        self._codec = codec_for(found)
        # What the file seems to be, if that is not the text that its name promises.
        self.disguise = None if self._codec or found.as_stored else disguise_of(head)
        self._copy = copy
        self._needs_copy = bool(self._codec)
        self._holders = 0
        self._lock = threading.Lock()
        if self.waiting:
            self.regroup(self.chunks)

    @functools.cached_property
    def chunks(self) -> bytes:
        if (chunks := self._scanned.load()) is None:
            raise InputChangedError(self.path)
        return chunks

    @functools.cached_property
    def tree(self) -> _core.Tree:
        return _core.Tree.of_lines(self.chunks, self._complete_lines)

    @property
    def size(self) -> int:
        return self.outline.size

    @property
    def waiting(self) -> bool:
        """Whether a last line without a line end is left out."""
        return self._complete_lines and self.outline.is_open

    def ends_in_mid_line(self) -> bool:
        return self.outline.is_open and not self._complete_lines

    def keep_last_line(self) -> None:
        """For a file whose records are not lines, so that it has no unfinished one."""
        if self.waiting:
            self._complete_lines = False
            self.regroup(self.chunks)

    def with_last_line(self) -> Self:
        (other := copy.copy(self)).keep_last_line()
        return other

    def regroup(self, chunks: bytes) -> None:
        """Take the same chunks with other tails, which say where records end."""
        self.chunks, self.tree = chunks, _core.Tree.of_lines(chunks, self._complete_lines)
        self.outline = Outline.of(self.tree, chunks)

    def chunks_between(self, first: int, end: int) -> bytes:
        return self.chunks[(first - self._base[0]) * WIDTH : (end - self._base[0]) * WIDTH]

    def whole(self) -> "Piece":
        return WholeFile(self, b"", 0, self.size, 0, len(self.chunks) // WIDTH)

    def may_part_records(self) -> bool:
        return self.outline.end_chunk > 1 or self._complete_lines

    @property
    def is_compressed(self) -> bool:
        return bool(self._codec)

    @property
    def is_packed(self) -> bool:
        """Whether reading any of it would take a decompressed copy that is not there."""
        return self.is_compressed and not os.path.exists(self._copy)

    def unpack_for(self, follower: _core.Follower, chunk_size: int) -> None:
        """Show `follower` all of a compressed file, and keep no copy."""
        assert self._codec
        with self.changes(), self._open_stored(sys.maxsize) as file:
            _core.scan_compressed(file, self._codec, chunk_size, os.devnull, 0, follower)

    def excerpt(self, first: int = 0, offset: int = 0, chunks: bytes = b"") -> Self:
        """The same file for another process, which knows only the `chunks` from the `first` on.

        That process must say where its copy may lie, with `copy_at`.
        """
        other = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(other, name)
        other._scanned = Chunks(self.content, self.outline, functools.partial(bytes, chunks))
        other._base, other._holders = (first, offset), 1
        return other

    def copy_at(self, path: str) -> None:
        self._copy = path

    def bytes_of(self, piece: "Piece") -> bytes:
        """Those of its chunks, unchecked."""
        with self.open() as file:
            end = self._span(piece.first_chunk, piece.end_chunk)[1]
            return os.pread(file.fileno(), end - piece.offset, piece.offset)

    def prefetch(self, first: int, end: int) -> None:
        """These chunks are about to be read."""
        if not self._needs_copy and hasattr(os, "posix_fadvise"):
            start, stop = self._span(first, end)
            with self.open() as file:
                os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_WILLNEED)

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
        with self.changes(), open_input(self.location()) as file:
            yield file

    def open_chunks(self, first: int, end: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        """As `open`, but only these chunks are sure to be there."""
        return self.open()

    def open_top(self, size: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        """As `open`, but only the first `size` bytes are sure to be there."""
        if not self._codec or size >= self.size or os.path.exists(self._copy):
            return self.open()
        return self._decompressed_top(size)

    @contextlib.contextmanager
    def _decompressed_top(self, size: int) -> Iterator[IO[bytes]]:
        assert self._codec
        with tempfile.NamedTemporaryFile(buffering=0, dir=os.path.dirname(self._copy)) as top:
            with self.changes(), self._open_stored(size) as file:
                _core.decompress(file, self._codec, size, top.name)
            with self.changes():
                yield top

    @contextlib.contextmanager
    def changes(self) -> Iterator[None]:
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
        piece = Piece(self, b"", start, stop - start, first, end)
        with self.open_top(self._starts[end]) if not offset else piece.open() as file:
            return _core.read_span(file, piece.span())[offset - start :]

    def span_of(self, piece: "Piece") -> tuple[int, int, bytes]:
        """Its offset, size and chunks, as the core's readers take them."""
        return piece.offset, piece.size, piece.chunks()

    def top(self, size: int) -> bytes:
        """Its first `size` bytes. Where the first chunk holds them, no other is looked up."""
        length, size = int.from_bytes(self.outline.first[32:36], "little"), min(size, self.size)
        if not 0 < size <= length:
            return self.read(0, size)[:size]
        with self.open_top(length) as file:
            return _core.read_span(file, (0, size, self.outline.first))

    def lines_before(self, offset: int) -> int:
        with self.open_top(offset) as file:
            return count_lines(file, offset)

    def describe(self, offset: int, size: int) -> str:
        with self.open_top(offset + size) as file:
            first = 1 + count_lines(file, offset)
            last = first + count_lines(file, size - 1)
        return f"{self.path}, " + (f"lines {first}-{last}" if last > first else f"line {first}")

    @functools.cached_property
    def _starts(self) -> list[int]:
        lengths = (length for (length,) in struct.iter_unpack("<32xI4x", self.chunks))
        return [*itertools.accumulate(lengths, initial=self._base[1])]

    def _span(self, first: int, end: int) -> tuple[int, int]:
        return self._starts[first - self._base[0]], self._starts[end - self._base[0]]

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
        with self._open_stored(sys.maxsize) as file:
            _core.decompress(file, self._codec, sys.maxsize, path)

    def _open_stored(self, size: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Enough of a compressed file for the first `size` bytes of its content."""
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
    """Whole lines or CSV records from one file, and what the job needs to know of that file."""

    source: Source
    context: bytes
    offset: int
    size: int
    first_chunk: int
    end_chunk: int

    def chunks(self) -> bytes:
        return self.source.chunks_between(self.first_chunk, self.end_chunk)

    def through(self, last: "Piece", size: int) -> "Piece":
        return self._replace(size=size, end_chunk=last.end_chunk)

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


class WholeFile(Piece):
    """A piece that is all of its file, of which a task may read only some."""


def count_lines(file: IO[bytes], size: int) -> int:
    lines = 0
    while block := file.read(min(size, 1 << 20)):
        lines += block.count(b"\n")
        size -= len(block)
    return lines
