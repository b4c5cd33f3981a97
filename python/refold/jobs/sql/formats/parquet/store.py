"""Reads Parquet files for one process: footers, digests and excerpts, wherever the files lie.

DuckDB reads a local file in place, and its stamp is checked afterwards. Of any other file, only the
footer and the leaves are fetched, and DuckDB gets an *excerpt* of each leaf: a file of its own.
"""

import contextlib
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

from refold import _core
from refold.cache.scratch import Scratch
from refold.cache.stamp import Observation, Stamp
from refold.errors import InputChangedError
from refold.inputs.place import Found, Remote
from refold.inputs.places import Places
from refold.inputs.source import open_input
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.parquet.leaf import FilePart, ParquetFile, RowGroup
from refold.serialize import PerProcess

T = TypeVar("T")
V = TypeVar("V")

MAGIC = b"PAR1"
# The footer's length, and the magic number.
_TAIL = 8
# The first request for a footer takes so much of the file, which mostly spares a second.
_GUESSED_SHARE, _LARGEST_GUESS = 1024, 64 << 10
_LARGEST_FOOTER = 512 << 20
_ROOM_FOR_FOOTERS = 256 << 20
# A request costs a wait, and little else.
_REQUESTS_AT_ONCE = 8


class FileFooter(NamedTuple):
    """A file's footer, as the file has it."""

    encoded: bytes
    offset: int

    def write_alone(self, path: str) -> None:
        """A file that has the schema, though no row can be read from it."""
        with open(path, "wb") as file:
            file.write(MAGIC + self.encoded + len(self.encoded).to_bytes(4, "little") + MAGIC)


class ParquetStore:
    """One process's reader of Parquet files. Any thread may use it."""

    def __init__(self, places: Places, scratch: Scratch) -> None:
        self.places, self._scratch, self._lock = places, scratch, threading.Lock()
        # By token.
        self._footers: dict[str, FileFooter] = {}
        self._room_for_footers = _ROOM_FOR_FOOTERS
        # Threads that want the same footer take turns, so that one of them fetches it.
        self._turns = [threading.Lock() for _ in range(8 * _REQUESTS_AT_ONCE)]
        # By token, row group and columns, the excerpts of remote files that last for the run.
        self._excerpts: dict[tuple[str, int, tuple[int, ...]], str] = {}
        self._room: int | None = None
        self._parsed = functools.lru_cache(4 * _REQUESTS_AT_ONCE)(self._parse)
        self._remote = functools.lru_cache(4 * _REQUESTS_AT_ONCE)(self._find_remote)

    def per_process(self) -> "PerProcess[ParquetStore]":
        return PerProcess(self, b"Parquet", self._for_tasks, self.places, self._scratch)

    @staticmethod
    def _for_tasks(
        places: Places, scratch: Scratch
    ) -> contextlib.AbstractContextManager["ParquetStore"]:
        return contextlib.nullcontext(ParquetStore(places, scratch))

    def each(self, work: Callable[[T], V], items: Sequence[T], path: str) -> list[V]:
        """Side by side, if files such as the one at `path` take requests."""
        if len(items) < 2 or self.places.is_local(path):
            return [*map(work, items)]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:
            return [*requests.map(work, items)]

    def observe(self, found: Found, token: str) -> ParquetFile:
        """Call this before the first read of a file whose stamp has this `token`."""
        if not self.places.is_local(found.path):
            observed = Observation.of_remote(found.stamp)
        else:
            with open_input(found.path) as file:
                observed = Observation.take(file)
        is_proven = observed.proves(found.stamp)
        return ParquetFile(found.path, observed, token if is_proven else os.urandom(12).hex())

    def footer(self, file: ParquetFile) -> _core.ParquetFooter:
        """Raises `UnsupportedError` if it is none."""
        return self._parsed(file)

    def _parse(self, file: ParquetFile) -> _core.ParquetFooter:
        try:
            return _core.ParquetFooter(*self.encoded_footer(file))
        except _core.InvalidError as error:
            self._require_same_stamp(file)
            raise UnsupportedError(f"{file.path} is not valid Parquet: {error}") from None

    def encoded_footer(self, file: ParquetFile) -> FileFooter:
        with self._turns[hash(file.token) % len(self._turns)]:
            if not (footer := self._footers.get(file.token)):
                footer = self._read_footer(file)
                if self._room_for_footers > 0:
                    self._room_for_footers -= len(footer.encoded)
                    self._footers[file.token] = footer
        return footer

    def _read_footer(self, file: ParquetFile) -> FileFooter:
        size = file.observed.size
        start = max(size - min(max(size // _GUESSED_SHARE, _TAIL), _LARGEST_GUESS), 0)
        tail = self._read(file, start, size)
        offset = size - _TAIL - (length := int.from_bytes(tail[-_TAIL:-4], "little"))
        if not tail.endswith(MAGIC) or offset < len(MAGIC) or length > _LARGEST_FOOTER:
            problem = "is encrypted" if tail.endswith(b"PARE") else "is cut short, or is no Parquet"
            raise UnsupportedError(f"{file.path} {problem}")
        if offset < start:
            tail, start = self._read(file, offset, start) + tail, offset
        return FileFooter(tail[offset - start : -_TAIL], offset)

    def _read(self, file: ParquetFile, start: int, end: int) -> bytes:
        with self._holding(file, [(start, end)]) as opened:
            return os.pread(opened.fileno(), end - start, start)

    def digests(self, parts: Sequence[FilePart]) -> list[bytes]:
        """A task. It gives one for each of their groups, and keeps the excerpts that it can."""

        def digest(leaf: tuple[FilePart, RowGroup]) -> bytes:
            part, group = leaf
            with self._leaf(part, group) as (footer, opened):
                positions = part.projection.positions
                if not self.places.is_local(part.path) and self._takes(group):
                    footer.write_excerpt(
                        opened, group.number, positions, path := self._scratch.new_path()
                    )
                    self._excerpts[_key_of(part, group)] = path
                return footer.digests(opened, [group.number], positions)[0]

        return self._each_leaf(digest, parts)

    def with_excerpts(self, parts: Sequence[FilePart]) -> tuple[list[FilePart], list[str]]:
        """The same parts with a copy of each group, and the copies that are the caller's own."""
        own = []

        def excerpt(leaf: tuple[FilePart, RowGroup]) -> RowGroup:
            part, group = leaf
            if not (path := group.copy or self._excerpts.get(_key_of(part, group))):
                with self._leaf(part, group) as (footer, opened):
                    path = self._scratch.new_path()
                    footer.write_excerpt(opened, group.number, part.projection.positions, path)
                self.require_unchanged([part._replace(groups=[group])])
                if not self.places.is_local(part.path) and self._takes(group):
                    self._excerpts[_key_of(part, group)] = path
                else:
                    own.append(path)
            return group._replace(copy=path)

        groups = iter(self._each_leaf(excerpt, parts))
        return [one._replace(groups=[next(groups) for _ in one.groups]) for one in parts], own

    def readable(self, parts: Sequence[FilePart]) -> tuple[list[FilePart], list[str]]:
        """As `with_excerpts`, but only for the files that DuckDB cannot read in place."""
        remote = {at: one for at, one in enumerate(parts) if not self.places.is_local(one.path)}
        copied, own = self.with_excerpts([*remote.values()])
        remote = dict(zip(remote, copied, strict=True))
        return [remote.get(at, part) for at, part in enumerate(parts)], own

    def discard(self, copies: Sequence[str]) -> None:
        for path in copies:
            os.unlink(path)

    def require_unchanged(self, parts: Sequence[FilePart]) -> None:
        """Call this after they have been read in place."""
        in_place = (one for one in parts if not all(group.copy for group in one.groups))
        local = [one for one in in_place if self.places.is_local(one.path)]
        for part, now in zip(local, Stamp.each([one.path for one in local]), strict=True):
            if not (now and now.is_of_same_file(part.file.observed.stamp)):
                raise InputChangedError(part.path)
            hashed = [] if part.file.observed.settled else [g for g in part.groups if g.digest]
            if hashed and self.digests([part._replace(groups=hashed)]) != [
                group.digest for group in hashed
            ]:
                raise InputChangedError(part.path)

    def _each_leaf(
        self, work: Callable[[tuple[FilePart, RowGroup]], V], parts: Sequence[FilePart]
    ) -> list[V]:
        leaves = [(part, group) for part in parts for group in part.groups]
        return self.each(work, leaves, parts[0].path) if parts else []

    def _takes(self, group: RowGroup) -> bool:
        """Whether there is room to keep its excerpt, which it then has."""
        with self._lock:
            if self._room is None:
                self._room = shutil.disk_usage(self._scratch).free // 4
            self._room -= group.size
            return self._room > 0

    @contextlib.contextmanager
    def _leaf(
        self, part: FilePart, group: RowGroup
    ) -> Iterator[tuple[_core.ParquetFooter, IO[bytes]]]:
        footer = self.footer(part.file)
        try:
            ranges = footer.ranges(group.number, part.projection.positions)
            with self._holding(part.file, ranges) as opened:
                yield footer, opened
        except _core.ChangedError:
            raise InputChangedError(part.path) from None
        except _core.InvalidError as error:
            self._require_same_stamp(part.file)
            raise UnsupportedError(f"{part.path} is not valid Parquet: {error}") from None

    @contextlib.contextmanager
    def _holding(self, file: ParquetFile, ranges: Sequence[tuple[int, int]]) -> Iterator[IO[bytes]]:
        """An open file with at least these `ranges`. The rest may be holes."""
        if self.places.is_local(file.path):
            with open_input(file.path) as opened:
                yield opened
                if not Stamp.of(opened.fileno()).is_of_same_file(file.observed.stamp):
                    raise InputChangedError(file.path)
            return
        with tempfile.TemporaryFile(buffering=0, dir=self._scratch) as sparse:
            for start, end in ranges:
                self._remote(file).copy(start, end, sparse)
            yield sparse

    def _find_remote(self, file: ParquetFile) -> Remote:
        with self._lock:
            return self.places.remote(Found(file.path, file.observed.stamp))

    def _require_same_stamp(self, file: ParquetFile) -> None:
        with self._holding(file, ()):
            pass


def _key_of(part: FilePart, group: RowGroup) -> tuple[str, int, tuple[int, ...]]:
    return part.file.token, group.number, part.projection.positions
