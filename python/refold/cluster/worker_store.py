"""The results that one worker of a cluster keeps on its disk.

They are plain files, named by their content, with no index: the client's cache says what they are
results of. Each worker locks a folder of its own, and a restarted one takes over a free folder.
"""

import contextlib
import fcntl
import glob
import itertools
import os
from collections.abc import Iterator, Sequence, Set
from typing import IO, NamedTuple

from refold import _core
from refold.cache import store
from refold.cache.stamp import Observation, Stamp

# For results of which one copy is enough, and for those that are costly to compute again.
_KINDS = ("once", "twice")
_WORKERS = "workers"
# An inventory has the start of each name, and the size.
_PREFIX, _SIZE = 8, 6


class Inventory(NamedTuple):
    """What a store holds, in 14 bytes a result. Should two names start alike, a read fails."""

    # By the names' first byte.
    shards: Sequence[bytes]
    used_bytes: int

    def size_of(self, name: bytes) -> int | None:
        shard, at = self.shards[name[0]], -1
        while (at := shard.find(name[:_PREFIX], at + 1)) >= 0:
            if at % (_PREFIX + _SIZE) == 0:
                return int.from_bytes(shard[at + _PREFIX : at + _PREFIX + _SIZE])
        return None


class WorkerStore:
    """A worker's folder of results."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        # The files that were checked against their names, each with its inode and mtime.
        self.checked: dict[bytes, tuple[int, int]] = {}
        # By shard, the stamps of its folders, its part of the inventory, and its bytes on the disk.
        self._listings: dict[int, tuple[list[Stamp | None], bytes, int]] = {}

    def _path(self, name: bytes, is_costly: bool) -> str:
        return os.path.join(self.folder, _KINDS[is_costly], name[:1].hex(), name.hex())

    def add(self, path: str, name: bytes, is_costly: bool) -> None:
        os.makedirs(os.path.dirname(target := self._path(name, is_costly)), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(staged := path + ".staged")
        store.link(path, staged)
        os.replace(staged, target)

    def intact(self, name: bytes) -> str | None:
        """Its path. A damaged file is removed."""
        for path in (self._path(name, is_costly) for is_costly in (True, False)):
            with contextlib.suppress(OSError):
                mark = (status := os.stat(path)).st_ino, status.st_mtime_ns
                if self.checked.get(name) == mark or _core.digest_file(path) == name:
                    self.checked[name] = mark
                    return path
                os.unlink(path)
        return None

    def listed(self, shard: int | None = None) -> Iterator[tuple[bytes, os.stat_result, bool]]:
        """Each name, with whether it is costly. A `shard` is the names' first byte."""
        for is_costly, kind in enumerate(_KINDS):
            for first in range(256) if shard is None else [shard]:
                folder = os.path.join(self.folder, kind, f"{first:02x}")
                with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
                    for entry in entries:
                        with contextlib.suppress(ValueError, FileNotFoundError):
                            yield bytes.fromhex(entry.name), entry.stat(), bool(is_costly)

    def inventory(self) -> Inventory:
        """Only the folders that have changed are listed again."""
        shards, sizes = zip(*map(self._listing, range(256)), strict=True)
        return Inventory(shards, sum(sizes))

    def _listing(self, shard: int) -> tuple[bytes, int]:
        folders = [os.path.join(self.folder, kind, f"{shard:02x}") for kind in _KINDS]
        stamps = [*map(Stamp.if_any, folders)]
        if (known := self._listings.get(shard)) and known[0] == stamps:
            return known[1:]
        observed = [*map(Observation.if_any, folders)]
        files = [*self.listed(shard)]
        packed = b"".join(name[:_PREFIX] + one.st_size.to_bytes(_SIZE) for name, one, _ in files)
        used = sum(status.st_blocks * 512 for _, status, _ in files)
        if all(one.settled for one in observed if one):
            self._listings[shard] = [one and one.stamp for one in observed], packed, used
        return packed, used

    def clear(self) -> None:
        for name, _, is_costly in [*self.listed()]:
            self._remove(name, is_costly)

    def _remove(self, name: bytes, is_costly: bool) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(name, is_costly))

    def prune(self, live: Set[bytes], cap: int) -> None:
        """Dead results go first, and the oldest first."""
        files = sorted(self.listed(), key=lambda file: (file[0] in live, file[1].st_mtime))
        used = sum(status.st_blocks * 512 for _, status, _ in files)
        for name, status, is_costly in files:
            if used > cap:
                used -= status.st_blocks * 512
                self._remove(name, is_costly)


class WorkerFolderLock:
    """A store in the cache at `folder` that no other worker has. Its `id` outlasts the worker."""

    def __init__(self, folder: str) -> None:
        root = store.make_root(os.path.realpath(folder))
        for number in itertools.count():
            self.store = WorkerStore(os.path.join(root, _WORKERS, str(number)))
            os.makedirs(self.store.folder, exist_ok=True)
            self._file: IO[bytes] = open(os.path.join(self.store.folder, "id"), "a+b", buffering=0)  # noqa: SIM115
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._file.close()
        if not os.fstat(self._file.fileno()).st_size:
            self._file.write(os.urandom(8).hex().encode())
        self.id = os.pread(self._file.fileno(), 16, 0)

    def holds(self) -> bool:
        """False once the folder has been removed."""
        try:
            return os.path.samestat(os.stat(self._file.name), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def close(self) -> None:
        self._file.close()


def within(root: str) -> list[WorkerStore]:
    """The stores in a cache. Their workers may be running."""
    folder = os.path.join(root, _WORKERS)
    return [WorkerStore(os.path.join(folder, one)) for one in glob.glob("[0-9]*", root_dir=folder)]
