"""Finds each file's chunks, reading as little as is safe.

A file's record is its stamp, how far that stamp can be trusted, and its chunks.
"""

import contextlib
import functools
import json
import os
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence, Set
from typing import IO, NamedTuple

from refold import _core
from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.errors import InputChangedError, RefoldError
from refold.inputs.fetched import Fetched, fetch_to
from refold.inputs.place import Found, Remote
from refold.inputs.places import Places
from refold.inputs.source import Source, codec_of, content_of, open_input
from refold.inputs.stretches import Stretch, coarsened
from refold.inputs.unread import Unread
from refold.options import Options

# Decompressed copies up to this total are kept from the scan for the tasks.
_ROOM_FOR_COPIES = 2 << 30
# A small remote file costs a wait, and little else.
_REQUESTS_AT_ONCE = 16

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
        self,
        cache: Cache,
        options: Options,
        places: Places,
        doubted: Set[str],
        sizes: Mapping[str, int],
    ) -> None:
        self._cache = cache
        self._places = places
        self._options = options
        self._doubted = doubted
        self._sizes = sizes
        self._lock = threading.Lock()
        self._room_for_fetched = shutil.disk_usage(cache.root).free // 4
        self._room = min(_ROOM_FOR_COPIES, self._room_for_fetched)
        self._cwd = os.getcwd()
        self.scanned_bytes = 0

    def scan(self, files: Sequence[Found], threads: int, block: int = 0) -> list[Source]:
        """One task. It uses up to `threads` threads inside each file.

        With a `block`, a plain file that has never been scanned is left unread.
        """
        keys = [self._record_key(found.path) for found in files]
        self._cache.kept.update(keys)
        stored = {} if self._options.refresh else self._cache.index.get_many(keys)
        learnt: list[_Entry] = []

        def source(key: bytes, found: Found) -> Source:
            usable = key in stored and found.path not in self._doubted
            known = _Record.decode(stored[key]) if usable else None
            try:
                return self._source(key, found, known, threads, block, learnt)
            except _core.ChangedError:
                raise InputChangedError(found.path) from None

        if threads > 1 or len(files) < 2 or self._places.is_local(files[0].path):
            sources = [*map(source, keys, files)]
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:
                sources = [*requests.map(source, keys, files)]
        if learnt:
            with self._cache.index.transaction():
                for entry in learnt:
                    self._cache.index.put(*entry)
        return sources

    def _record_key(self, path: str) -> bytes:
        whole = os.fsencode(os.path.join(self._cwd, path))
        return self._key(whole) if self._places.is_local(path) else self._key(b"remote", whole)

    def _key(self, *parts: bytes) -> bytes:
        return _core.digest(b"chunks of %d" % self._options.chunk_size, *parts)

    def _source(
        self,
        key: bytes,
        found: Found,
        known: _Record | None,
        threads: int,
        block: int,
        learnt: list[_Entry],
    ) -> Source:
        remote, copy = self._places.remote(found), self._cache.scratch.new_path()
        if block and not (known or remote) and self._may_stay_unread(*found):
            return Unread(found, block, self._options.chunk_size)
        record = known
        if not record or not self._is_unchanged(record, found.stamp):
            # The entries that belong to the record.
            own: list[_Entry] = []
            if remote:
                record = self._fetch(found, remote, copy, own)
            else:
                record = self._read(found.path, known, threads, copy, own)
            chunks = record.chunks
            if known and known.chunks != chunks and len(chunks) > _core.ENCODED_CHUNK_SIZE:
                stretches = json.dumps(coarsened(_core.new_stretches(known.chunks, chunks)))
                name = _edits_key(content_of(known.chunks), content_of(chunks))
                own.append((name, stretches.encode(), []))
            learnt += [*own, (key, record.encode(), [name for name, _, _ in own])]
        rest = record.head, record.chunks, self._options.complete_lines, copy
        return Fetched(found, remote, *rest) if remote else Source(found.path, *rest)

    def _read(
        self, path: str, known: _Record | None, threads: int, copy: str, own: list[_Entry]
    ) -> _Record:
        with open_input(path) as file:
            stamp = Stamp.of(file.fileno())
            settled, vouched = stamp.settled(), False
            if codec_of(path):
                raw = _core.scan_plain(file, stamp.size, self._options.chunk_size, b"", 1)
                self._count(stamp.size)
                try:
                    chunks = self._unpack(
                        path, raw, lambda: contextlib.nullcontext(file), copy, own
                    )
                finally:
                    if Stamp.of(file.fileno()) != stamp:
                        raise _core.ChangedError
            else:
                seen = stamp._replace(size=min(stamp.size, self._sizes.get(path, stamp.size)))
                chunks, vouched = self._scan_plain(file, seen, known, threads)
            return _Record(stamp, settled, vouched, os.pread(file.fileno(), 4, 0), chunks)

    def _fetch(self, found: Found, remote: Remote, copy: str, own: list[_Entry]) -> _Record:
        (path, stamp), chunk_size = found, self._options.chunk_size
        settled = stamp.settled()
        if codec_of(path):
            head, raw, cost = remote.scan(chunk_size, packed := copy + ".packed")
            opener = functools.partial(_open_fetched, packed, remote, stamp.size)
            chunks = self._unpack(path, raw, opener, copy, own)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(packed)
        else:
            with self._lock:
                keeps = stamp.size <= self._room_for_fetched
                self._room_for_fetched -= stamp.size * keeps
            head, chunks, cost = remote.scan(chunk_size, copy if keeps else None)
        self._count(cost)
        return _Record(stamp, settled, False, head, chunks)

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

    def _unpack(
        self,
        path: str,
        raw: bytes,
        opener: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
        copy: str,
        own: list[_Entry],
    ) -> bytes:
        """The chunks of a compressed file. They are kept under the `raw` chunks of its own bytes,
        which outlast the renames of log rotation."""
        codec, size = codec_of(path) or "", self._options.chunk_size
        key = self._key(codec.encode(), raw)
        chunks = None if self._options.refresh else self._cache.index.get(key)
        if chunks is None:
            try:
                with opener() as file:
                    chunks = _core.scan_compressed(file, codec, size, copy, max(self._room, 0))
            except _core.InvalidError as error:
                problem = f"the input {path} is cut short, or is not valid {codec}: {error}"
                raise RefoldError(problem) from None
            self._keep_if_whole(copy, chunks)
        own.append((key, chunks, []))
        return chunks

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


def _open_fetched(path: str, remote: Remote, size: int) -> IO[bytes]:
    if not os.path.exists(path):
        fetch_to(path, remote, size)
    return open(path, "rb", buffering=0)
