"""The scan's task: it reads the files whose records do not serve, as little as is safe."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

from refold import _core, device
from refold.cache.entry import BytesKind, EntryKind
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.errors import InputChangedError, RefoldError
from refold.inputs.chunks import WIDTH, Chunks, content_of
from refold.inputs.fetched import fetch_to
from refold.inputs.place import Found, Remote
from refold.inputs.places import Places
from refold.inputs.source import codec_for, not_valid, open_input, top_of
from refold.inputs.stretches import Stretch, coarsened
from refold.options import Options

# Decompressed copies up to this total are kept from the scan for the tasks.
_ROOM_FOR_COPIES = 2 << 30
# A small remote file costs a wait, and little else.
_REQUESTS_AT_ONCE = 16
# A file with fewer chunks than this gains too little by seeded ones.
_WORTH_SEEDING = 256


class FileRecord(NamedTuple):
    """What the cache knows of a file."""

    observed: Observation
    # Part of the file was taken on trust under `--append-only`.
    vouched: bool
    # The first bytes of the file.
    head: bytes
    chunks: Chunks
    # That of its chunks, if they are seeded.
    seed: int | None = None


class Follower(NamedTuple):
    """What goes along with the scan of a table's file."""

    parser: _core.Follower | None
    # The seed that its chunks may take, if it has changed all over.
    seed: int | None = None


# It gets a file and the way to its first bytes.
Following = Callable[[Found, Callable[[int], bytes]], Follower | None]


class ScanTask(NamedTuple):
    """One file to read."""

    found: Found
    is_local: bool
    known: FileRecord | None
    # What the file has gained beyond this size is hidden.
    most: int | None
    # Where its bytes may be left for the tasks.
    copy: str | None
    following: Following | None = None
    # That of the file's chunks, if they have been seeded before.
    seed: int | None = None

    @property
    def weight(self) -> int:
        return self.found.stamp.size


# By two contents of a file, where the second differs from the first.
EDITS = EntryKind[list[Stretch]](
    "edits", lambda pairs: [(start, end) for start, end in pairs], is_referred_to=True
)
# By the chunks of a compressed file's own bytes, which outlast the renames of log rotation, the
# chunks of what is in it.
UNPACKED = BytesKind("unpacked", is_referred_to=True)


class Reading(NamedTuple):
    """What was found in one file."""

    record: FileRecord
    # The bytes that were read.
    cost: int
    # The key for its chunks under `UNPACKED`, if it is compressed.
    unpacked: bytes | None = None
    # The key and the value for `EDITS`, if it was known with another content.
    edits: tuple[bytes, list[Stretch]] | None = None
    # The machine that read it, if that was another.
    seen_by: str | None = None


def may_be_seeded(found: Found, options: Options) -> bool:
    return found.stamp.size >= _WORTH_SEEDING * options.chunk_size and not codec_for(found)


class FileReader:
    """The scan's reader of files. If it `keeps_copies`, it leaves what it unpacks for the tasks."""

    def __init__(
        self, cache: Cache, options: Options, places: Places, keeps_copies: bool = True
    ) -> None:
        self.cache, self.options, self.places = cache, options, places
        # With a cluster, its machines scan.
        self._device = device.opened("cpu" if options.cluster else options.device, cache.warn)
        self._lock = threading.Lock()
        self._room_for_fetched = shutil.disk_usage(cache.root).free // 4 if keeps_copies else 0
        self._room = min(_ROOM_FOR_COPIES, self._room_for_fetched)

    def read(self, tasks: Sequence[ScanTask], threads: int) -> list[Reading]:
        """One task. It uses up to `threads` threads inside each file."""
        read = functools.partial(self._read, threads=threads)
        if threads > 1 or len(tasks) < 2 or tasks[0].is_local:
            return [*map(read, tasks)]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:
            return [*requests.map(read, tasks)]

    def _read(self, task: ScanTask, threads: int) -> Reading:
        earlier = (task.known and task.known.chunks.load()) or b""
        task = task._replace(copy=task.copy or self.cache.scratch.new_path())
        try:
            if task.is_local:
                reading = self._from_disk(task, earlier, threads)
            else:
                reading = self._from_elsewhere(task)
        except _core.ChangedError:
            raise InputChangedError(task.found.path) from None
        except _core.InvalidError as error:
            raise RefoldError(f"cannot scan {task.found.path}: {error}") from None
        chunks = reading.record.chunks
        if earlier and (now := chunks.load() or b"") != earlier and len(now) > WIDTH:
            key = EDITS.key(content_of(earlier), chunks.content)
            reading = reading._replace(edits=(key, coarsened(_core.new_stretches(earlier, now))))
        return reading

    def _from_disk(self, task: ScanTask, earlier: bytes, threads: int) -> Reading:
        with open_input(task.found.path) as file:
            observed = Observation.take(file)
            if not codec_for(task.found):
                return self._scan_plain(file, observed.up_to(task.most), task, earlier, threads)
            raw = _core.scan_plain(file, observed.size, self.options.chunk_size, b"", 1)
            try:
                key, chunks = self._unpack(task, raw, lambda: contextlib.nullcontext(file))
            finally:
                if Stamp.of(file.fileno()) != observed.stamp:
                    raise _core.ChangedError
            record = FileRecord(observed, False, _head_of(file), Chunks.of(chunks))
        return Reading(record, observed.size, key)

    def _from_elsewhere(self, task: ScanTask) -> Reading:
        stamp, chunk_size = task.found.stamp, self.options.chunk_size
        remote, key = self.places.remote(task.found), None
        if codec_for(task.found):
            head, raw, cost = remote.scan(chunk_size, packed := f"{task.copy}.packed")
            opener = functools.partial(_open_fetched, packed, remote, stamp.size)
            key, chunks = self._unpack(task, raw, opener)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(packed)
        else:
            with self._lock:
                keeps = stamp.size < self._room_for_fetched
                self._room_for_fetched -= stamp.size * keeps
            head, chunks, cost = remote.scan(chunk_size, task.copy if keeps else None)
        record = FileRecord(Observation.of_remote(stamp), False, head, Chunks.of(chunks))
        return Reading(record, cost, key)

    def _scan_plain(
        self, file: IO[bytes], observed: Observation, task: ScanTask, earlier: bytes, threads: int
    ) -> Reading:
        def reading(chunks: bytes, cost: int, vouched: bool = False) -> Reading:
            record = FileRecord(observed, vouched, _head_of(file), Chunks.of(chunks), seed)
            return Reading(record, cost)

        known, size, chunk_size = task.known, observed.size, self.options.chunk_size
        (parser, offered), seed = _follower(task, file), task.seed
        is_same_file = known and known.observed.stamp.inode == task.found.stamp.inode
        is_log = self.options.append_only and not task.found.as_stored
        is_trusted = is_log and is_same_file and earlier
        means = threads, self._device, parser
        if is_trusted and (
            grown := _core.scan_appended(file, size, (chunk_size, seed), earlier, *means)
        ):
            return reading(*grown, vouched=True)
        # Other chunks have other names, which costs nothing once the old ones are gone anyway.
        may_switch = offered and not seed and earlier and may_be_seeded(task.found, self.options)
        if may_switch and _core.differs_all_over(file, size, chunk_size, earlier):
            seed = offered
        chunks = _core.scan_plain(file, size, (chunk_size, seed), earlier, *means)
        if Stamp.of(file.fileno()).ctime == observed.stamp.ctime:
            return reading(chunks, size)
        # A file written to during the scan may only have grown. If not, the chunks could be a mix
        # of two versions, and a second reading differs.
        if _core.scan_plain(file, size, (chunk_size, seed), chunks, threads) != chunks:
            raise _core.ChangedError
        return reading(chunks, 2 * size)

    def _unpack(
        self,
        task: ScanTask,
        raw: bytes,
        opener: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
    ) -> tuple[bytes, bytes]:
        """The key and the chunks of a compressed file whose own bytes have the `raw` chunks."""
        path, copy = task.found.path, task.copy or ""
        codec, size = codec_for(task.found) or "", self.options.chunk_size
        entry = self.cache.entry(UNPACKED, size, codec, raw)
        if (chunks := entry.load()) is None:
            try:
                with opener() as file:
                    follower = _follower(task, file).parser
                    room = 0 if follower else max(self._room, 0)
                    chunks = _core.scan_compressed(file, codec, size, copy, room, follower)
            except _core.InvalidError as error:
                raise not_valid(path, codec, error) from None
            self._keep_if_whole(copy, Chunks.of(chunks).outline.size)
        return entry.key, chunks

    def _keep_if_whole(self, copy: str, size: int) -> None:
        if os.path.getsize(copy) < size:
            os.unlink(copy)
        else:
            with self._lock:
                self._room -= size


def _follower(task: ScanTask, file: IO[bytes]) -> Follower:
    top = functools.partial(top_of, task.found, file)
    return (task.following and task.following(task.found, top)) or Follower(None)


def _head_of(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), 4, 0)


def _open_fetched(path: str, remote: Remote, size: int) -> IO[bytes]:
    if not os.path.exists(path):
        fetch_to(path, remote, size)
    return open(path, "rb", buffering=0)
