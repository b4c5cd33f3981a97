"""Finds each file's chunks: in its record if that still holds, and else by having it read.

A large file's record has only an outline, and its chunks are an entry of their own. So the cost for
an unchanged file does not grow with its size.

Seeded chunks have a record of their own, which only a table's scan looks for.
"""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from refold.cache.entry import BytesKind, Entry
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.inputs.chunks import WIDTH, Chunks, Outline, content_of
from refold.inputs.fetched import RemoteSource
from refold.inputs.place import Found, not_shared
from refold.inputs.places import Places
from refold.inputs.reader import (
    EDITS,
    UNPACKED,
    FileReader,
    FileRecord,
    Following,
    Reading,
    ScanTask,
    may_be_seeded,
)
from refold.inputs.source import Source, codec_for, is_compressed
from refold.inputs.unread import UnscannedSource
from refold.options import Options

# A file of this size is scanned by all cores together; smaller ones share tasks.
_LARGE_FILE = 4 << 20
_FILES_IN_A_TASK = 500
_MOST_IN_A_RECORD = 64 * WIDTH
_OUTLINED = b"outlined "


# By a file's path, its record.
_FILE = BytesKind("file")
# By the key of a large file's record, its chunks.
_CHUNKS = BytesKind("chunks", is_referred_to=True)


def is_large(found: Found) -> bool:
    return found.stamp.size >= _LARGE_FILE and not codec_for(found)


def share_out(tasks: Sequence[ScanTask]) -> Iterator[list[ScanTask]]:
    batch: list[ScanTask] = []
    size = 0
    for task in tasks:
        batch.append(task)
        size += task.weight
        if len(batch) == _FILES_IN_A_TASK or size >= _LARGE_FILE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _Unscanned(NamedTuple):
    """A file that is to stay unread, and the size of its blocks."""

    observed: Observation
    block: int


class Scanner:
    """One scan of some files.

    `doubted` files are read whatever their records say. `sizes` hides what files have gained.
    """

    def __init__(
        self,
        cache: Cache,
        options: Options,
        places: Places,
        doubted: Set[str],
        sizes: Mapping[str, int],
    ) -> None:
        self._cache, self._options, self._places = cache, options, places
        self._doubted, self._sizes = doubted, sizes
        self._cwd = os.path.join(os.getcwd(), "")
        self.reader = FileReader(cache, options, places)
        # By path.
        self._found: dict[str, tuple[ScanTask, FileRecord | _Unscanned]] = {}
        self.scanned_bytes = 0

    def scan(
        self, files: Sequence[Found], threads: int, following: Following | None = None
    ) -> None:
        """All in this thread."""
        tasks = self.look_up(files, following=following)
        self.take(tasks, self.reader.read(tasks, threads))

    def look_up(
        self, files: Sequence[Found], block: int = 0, following: Following | None = None
    ) -> list[ScanTask]:
        """Gives the files that have to be read.

        With a `block`, a plain file that has never been scanned is left unread.
        """
        distinct = {found.path: found for found in files}.values()
        local = [self._places.is_local(found.path) for found in distinct]
        entries = [
            self._entry(one, is_local, bool(following) and is_local and self._is_seeded(one))
            for one, is_local in zip(distinct, local, strict=True)
        ]
        stored, tasks = self._cache.entry.load(entries), []
        for found, is_local, entry, value in zip(distinct, local, entries, stored, strict=True):
            known = self._decode(entry.key, value) if value else None
            # A doubted file keeps its seed, so that the new record takes the old one's place.
            most, seed = self._sizes.get(found.path), known.seed if known else None
            known = None if found.path in self._doubted else known
            task = ScanTask(found, is_local, known, most, None, following, seed)
            if block and is_local and not known and (observed := self._to_leave_unread(found)):
                self._found[found.path] = task, _Unscanned(observed, block)
            elif known and self._is_unchanged(known, found):
                self._found[found.path] = task, known
            else:
                tasks.append(task._replace(copy=self._cache.scratch.new_path()))
        return tasks

    def take(self, tasks: Sequence[ScanTask], readings: Sequence[Reading]) -> None:
        self.scanned_bytes += sum(reading.cost for reading in readings)
        with self._cache.index.transaction():
            for task, reading in zip(tasks, readings, strict=True):
                if reading.seen_by and task.is_local:
                    record = _as_seen_here(reading.record, task.found, reading.seen_by)
                    reading = reading._replace(record=record)
                self._save(task, reading)
                self._found[task.found.path] = task, reading.record

    def source(self, path: str) -> Source:
        """A file that is named twice has two, since a source's pieces are taken to adjoin."""
        task, record = self._found[path]
        if isinstance(record, _Unscanned):
            return UnscannedSource(task.found, *record, self._options.chunk_size)
        if task.copy:
            self._found[path] = task._replace(copy=None), record
        load = functools.partial(self._load_or_read, record, task)
        chunks = Chunks(record.chunks.content, record.chunks.outline, load)
        copy = task.copy or self._cache.scratch.new_path()
        rest = record.observed, record.head, chunks, self._options.complete_lines, copy
        if task.is_local:
            return Source(task.found, *rest)
        return RemoteSource(task.found, self._places, *rest)

    def _load_or_read(self, known: FileRecord, task: ScanTask) -> bytes | None:
        if (encoded := known.chunks.load()) is None:
            size = known.observed.size
            again = ScanTask(task.found, task.is_local, None, size, None, None, known.seed)
            [reading] = self.reader.read([again], 1)
            if reading.record.chunks.content == known.chunks.content:
                self._save(task, reading)
                return reading.record.chunks.load()
        return encoded

    def _is_seeded(self, found: Found) -> bool:
        return may_be_seeded(found, self._options) and bool(self._entry(found, True, True).load())

    def _entry(self, found: Found, is_local: bool, is_seeded: bool) -> Entry[bytes]:
        path = found.path
        whole = os.fsencode(path if path.startswith("/") else self._cwd + path)
        is_packed = found.as_stored and is_compressed(path)
        way = b"%d %d %d %d" % (self._options.chunk_size, is_local, is_packed, is_seeded)
        return self._cache.entry(_FILE, way, whole)

    def _save(self, task: ScanTask, reading: Reading) -> None:
        record, refs = reading.record, []
        entry = self._entry(task.found, task.is_local, bool(record.seed))
        stamp, settled, size = record.observed
        fields = settled, size, record.vouched, record.seed or 0, record.head.hex().encode()
        top = b"%b %d %d %d %d %b\n" % (stamp.encode(), *fields)
        encoded = record.chunks.load() or b""
        if reading.unpacked:
            self._cache.entry.at(UNPACKED, reading.unpacked).save(encoded)
            refs.append(reading.unpacked)
        if reading.edits:
            self._cache.entry.at(EDITS, reading.edits[0]).save(reading.edits[1])
            refs.append(reading.edits[0])
        if len(encoded) > _MOST_IN_A_RECORD:
            (listed := self._cache.entry(_CHUNKS, entry.key)).save(encoded)
            refs.append(listed.key)
            digest, *numbers, first, is_open = record.chunks.outline
            outline = record.chunks.content, digest.hex(), first.hex(), *numbers, int(is_open)
            top, encoded = _OUTLINED + top, " ".join(map(str, outline)).encode()
        entry.save(top + encoded, refs)

    def _decode(self, key: bytes, value: bytes) -> FileRecord:
        top, _, rest = value.partition(b"\n")
        fields = top.removeprefix(_OUTLINED).decode().split(" ")
        *stamp, settled, covered, vouched, seed, head = fields
        if top.startswith(_OUTLINED):
            content, digest, first, *numbers = rest.decode().split(" ")
            mark, size, end, is_open = map(int, numbers)
            ends = bytes.fromhex(first), bool(is_open)
            outline = Outline(bytes.fromhex(digest), mark, size, end, *ends)
            chunks = Chunks(content, outline, functools.partial(self._listed, key, content))
        else:
            chunks = Chunks.of(rest)
        observed = Observation(Stamp(*map(int, stamp)), settled == "1", int(covered))
        return FileRecord(observed, vouched == "1", bytes.fromhex(head), chunks, int(seed) or None)

    def _listed(self, key: bytes, content: str) -> bytes | None:
        """Another run may have put a later version's chunks there."""
        encoded = self._cache.entry(_CHUNKS, key).load()
        return encoded if encoded and content_of(encoded) == content else None

    def _to_leave_unread(self, found: Found) -> Observation | None:
        is_plain = not codec_for(found) and not self._options.complete_lines
        is_long = found.stamp.size > 4 * self._options.chunk_size
        if not (is_plain and is_long) or found.path in self._doubted:
            return None
        observed = Observation.if_any(found.path)
        return observed if observed and observed.settled else None

    def _is_unchanged(self, known: FileRecord, found: Found) -> bool:
        takes_on_trust = self._options.append_only and not found.as_stored
        return known.observed.proves(found.stamp) and (takes_on_trust or not known.vouched)


def _as_seen_here(record: FileRecord, found: Found, worker: str) -> FileRecord:
    """The worker must have read this client's file, which may have changed since it was listed."""
    is_same = record.observed.stamp.is_of_same_file(found.stamp)
    if not is_same and Stamp.if_any(found.path) == found.stamp:
        raise not_shared(found.path, worker)
    _, settled, size = record.observed
    return record._replace(observed=Observation(found.stamp, settled and is_same, size))
