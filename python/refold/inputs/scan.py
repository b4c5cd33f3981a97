"""Finds each file's chunks, reading as little as is safe.

A file's record is its stamp, how far that stamp can be trusted, and its chunks.
"""

import json
import os
import shutil
import threading
from collections.abc import Mapping, Sequence, Set
from typing import IO, NamedTuple

from refold import _core
from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.errors import InputChangedError, RefoldError
from refold.inputs.paths import Found
from refold.inputs.source import Source, codec_of, content_of, open_input
from refold.inputs.stretches import Stretch, coarsened
from refold.inputs.unread import Unread
from refold.options import Options

# Decompressed copies up to this total are kept from the scan for the tasks.
_ROOM_FOR_COPIES = 2 << 30

# The arguments of `Index.put`.
_Entry = tuple[bytes, bytes, list[bytes]]


class _Record(NamedTuple):
    stamp: Stamp
    # The stamp was settled when the file was read, so an equal stamp means equal content.
    settled: bool
    # Part of the file was taken on trust under `--append-only`.
    vouched: bool
    # The first bytes of the file.
    head: bytes
    chunks: bytes

    def encode(self) -> bytes:
        fields = self.stamp.encode(), self.settled, self.vouched, self.head.hex().encode()
        return b"%b %d %d %b\n" % fields + self.chunks

    @classmethod
    def decode(cls, value: bytes) -> "_Record":
        fields, _, chunks = value.partition(b"\n")
        *numbers, head = fields.decode().split(" ")
        *stamp, settled, vouched = map(int, numbers)
        return cls(Stamp(*stamp), bool(settled), bool(vouched), bytes.fromhex(head), chunks)


def edits(cache: Cache, before: str, now: str) -> list[Stretch] | None:
    """Where one content of a file differs from another, if a scan has compared the two."""
    stretches = cache.load(_edits_key(before, now))
    return None if stretches is None else [(start, end) for start, end in stretches]


def _edits_key(before: str, now: str) -> bytes:
    return _core.digest(b"edits", before.encode(), now.encode())


class Scanner:
    """`doubted` files are read whatever their records say. `sizes` hides what files have gained."""

    def __init__(
        self, cache: Cache, options: Options, doubted: Set[str], sizes: Mapping[str, int]
    ) -> None:
        self._cache = cache
        self._options = options
        self._doubted = doubted
        self._sizes = sizes
        self._lock = threading.Lock()
        self._room = min(_ROOM_FOR_COPIES, shutil.disk_usage(cache.root).free // 4)
        self._cwd = os.getcwd()
        self.scanned_bytes = 0

    def scan(self, files: Sequence[Found], threads: int, block: int = 0) -> list[Source]:
        """One task. It uses up to `threads` threads inside each file.

        With a `block`, a plain file that has never been scanned is left unread.
        """
        keys = [self._key(os.fsencode(os.path.join(self._cwd, found.path))) for found in files]
        self._cache.kept.update(keys)
        stored = {} if self._options.refresh else self._cache.index.get_many(keys)
        sources: list[Source] = []
        learnt: list[_Entry] = []
        try:
            for key, (path, stamp) in zip(keys, files, strict=True):
                copy = self._cache.scratch.new_path()
                usable = key in stored and path not in self._doubted
                record = _Record.decode(stored[key]) if usable else None
                if block and not record and self._may_stay_unread(path, stamp):
                    sources.append(Unread(Found(path, stamp), block, self._options.chunk_size))
                    continue
                if not record or not self._is_unchanged(record, stamp):
                    record, refs = self._read(path, record, threads, copy, learnt)
                    learnt.append((key, record.encode(), refs))
                whole_lines = self._options.complete_lines
                sources.append(Source(path, record.head, record.chunks, whole_lines, copy))
        except _core.ChangedError:
            raise InputChangedError(files[len(sources)].path) from None
        if learnt:
            with self._cache.index.transaction():
                for entry in learnt:
                    self._cache.index.put(*entry)
        return sources

    def _key(self, *parts: bytes) -> bytes:
        return _core.digest(b"chunks of %d" % self._options.chunk_size, *parts)

    def _read(
        self, path: str, known: _Record | None, threads: int, copy: str, learnt: list[_Entry]
    ) -> tuple[_Record, list[bytes]]:
        """A new record, and the entries that belong to it."""
        codec = codec_of(path)
        with open_input(path) as file:
            stamp = Stamp.of(file.fileno())
            settled, vouched, refs = stamp.settled(), False, []
            if codec:
                by_content, chunks = self._scan_compressed(path, file, stamp, codec, copy)
                learnt.append((by_content, chunks, []))
                refs.append(by_content)
            else:
                seen = stamp._replace(size=min(stamp.size, self._sizes.get(path, stamp.size)))
                chunks, vouched = self._scan_plain(file, seen, known, threads)
            if known and known.chunks != chunks and len(chunks) > _core.ENCODED_CHUNK_SIZE:
                refs.append(key := _edits_key(content_of(known.chunks), content_of(chunks)))
                stretches = coarsened(_core.new_stretches(known.chunks, chunks))
                learnt.append((key, json.dumps(stretches).encode(), []))
            return _Record(stamp, settled, vouched, os.pread(file.fileno(), 4, 0), chunks), refs

    def _may_stay_unread(self, path: str, stamp: Stamp) -> bool:
        is_plain = not codec_of(path) and not self._options.complete_lines
        is_large = stamp.size > 4 * self._options.chunk_size
        return is_plain and is_large and stamp.settled() and path not in self._doubted

    def _is_unchanged(self, known: _Record, stamp: Stamp) -> bool:
        trusted = known.settled and (self._options.append_only or not known.vouched)
        return trusted and known.stamp == stamp

    def _scan_plain(
        self, file: IO[bytes], stamp: Stamp, known: _Record | None, threads: int
    ) -> tuple[bytes, bool]:
        def scan(earlier: bytes) -> bytes:
            self._count(stamp.size)
            return _core.scan_plain(file, stamp.size, self._options.chunk_size, earlier, threads)

        if known and self._options.append_only and known.stamp.inode == stamp.inode:
            size, chunk_size = stamp.size, self._options.chunk_size
            if appended := _core.scan_appended(file, size, chunk_size, known.chunks, threads):
                self._count(appended[1])
                return appended[0], True
        chunks = scan(known.chunks if known else b"")
        # A file written to during the scan may only have grown. If not, the chunks could be a mix
        # of two versions, and a second reading differs.
        if Stamp.of(file.fileno()).ctime != stamp.ctime and scan(chunks) != chunks:
            raise _core.ChangedError
        return chunks, False

    def _scan_compressed(
        self, path: str, file: IO[bytes], stamp: Stamp, codec: str, copy: str
    ) -> tuple[bytes, bytes]:
        """The chunks, and a key for them that outlasts the renames of log rotation."""
        size = self._options.chunk_size
        key = self._key(codec.encode(), _core.scan_plain(file, stamp.size, size, b"", 1))
        self._count(stamp.size)
        try:
            chunks = None if self._options.refresh else self._cache.index.get(key)
            if chunks is None:
                chunks = _core.scan_compressed(file, codec, size, copy, max(self._room, 0))
                self._keep_if_whole(copy, chunks)
        except _core.InvalidError as error:
            problem = f"the input {path} is cut short, or is not valid {codec}: {error}"
            raise RefoldError(problem) from None
        finally:
            if Stamp.of(file.fileno()) != stamp:
                raise _core.ChangedError
        return key, chunks

    def _keep_if_whole(self, copy: str, chunks: bytes) -> None:
        tree = _core.Tree.of_lines(chunks, False)
        _, _, (_, size), _, _ = tree.node(tree.root)
        if os.path.getsize(copy) < size:
            os.unlink(copy)
        else:
            with self._lock:
                self._room -= size

    def _count(self, size: int) -> None:
        with self._lock:
            self.scanned_bytes += size
