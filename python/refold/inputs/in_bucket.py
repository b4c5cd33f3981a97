"""Inputs in S3. The ETag is the unchanged-file check, and every read is on condition of it."""

import collections
import contextlib
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from refold import _core
from refold.cache.scratch import memory_file
from refold.cache.stamp import Stamp
from refold.errors import InputChangedError, RefoldError
from refold.inputs.globs import Dialect
from refold.inputs.place import FOLDER, Elsewhere, Found, RemoteScan
from refold.s3 import url
from refold.s3.bucket import Bucket, BucketListing, Object

# S3's guide to performance advises ranges of 8 to 16 MB, on several connections.
_PART = 8 << 20
_PARTS_AT_ONCE = 6


class InBucket(Elsewhere):
    """A bucket as a place. It remembers what it has listed, so it serves one look at the bucket.

    An object `b` may stand beside a folder `b/`. Then the slash tells the two apart.
    """

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        # The children of each. Those that are folders have a slash after their names.
        self._folders: dict[str, dict[str, Stamp]] = {}
        self._heads: dict[str, Stamp | None] = {}

    def exists(self, path: str) -> bool:
        return self._stamp_if_any(path) is not None

    def stamp(self, path: str) -> Stamp:
        if not (stamp := self._stamp_if_any(path)):
            raise InputChangedError(path)
        return stamp

    def stamp_of_listed(self, path: str, size: int, version: int) -> Stamp:
        """It takes no request. The log's word stands where a time would, and there is no ETag."""
        return Stamp(stat.S_IFREG, size, version, 0, 0)

    def names(self, folder: str) -> Iterable[str]:
        children = self._children(url.split(folder)[1].rstrip("/"))
        bare = ((name, name.removesuffix("/")) for name in children if name)
        return [name if without in children else without for name, without in bare]

    def glob(self, pattern: str, dialect: Dialect) -> list[str]:
        """What matches an object's name matches the folder of that name too."""
        paths = super().glob(pattern, dialect)
        beside = [f"{path}/" for path in paths if self._is_beside_folder(path)]
        return [*dict.fromkeys(paths + beside)]

    def _names_if_any(self, folder: str) -> Iterable[str]:
        # A wildcard must not match the slash that `names` adds.
        return [name for name in self.names(folder) if not name.endswith("/")]

    def remote(self, found: Found) -> "_BucketFile":
        return _BucketFile(self._bucket, found)

    def _is_beside_folder(self, path: str) -> bool:
        folder, name = os.path.split(url.split(path)[1])
        return {name, f"{name}/"} <= (self._listed(folder) or {}).keys()

    def _stamp_if_any(self, path: str) -> Stamp | None:
        key = url.split(path)[1].rstrip("/")
        folder, name = os.path.split(key)
        if not key:
            return FOLDER
        if (listed := self._listed(folder)) is not None:
            return (None if path.endswith("/") else listed.get(name)) or listed.get(f"{name}/")
        if path not in self._heads:
            head = None if path.endswith("/") else self._bucket.head(key)
            # Some servers answer for a folder as for an empty object.
            is_folder = not (head and head.size) and self._children(key)
            self._heads[path] = FOLDER if is_folder else head and _stamp(head)
        return self._heads[path]

    def _listed(self, folder: str) -> dict[str, Stamp] | None:
        """Its children, if the listings so far tell."""
        if folder and folder not in self._folders:
            above, name = os.path.split(folder)
            siblings = self._listed(above) if above != folder else None
            return {} if siblings is not None and f"{name}/" not in siblings else None
        return self._folders.get(folder)

    def _children(self, folder: str) -> dict[str, Stamp]:
        if (children := self._listed(folder)) is None:
            children = self._folders[folder] = _tree(folder, self._bucket.level(folder))[folder]
        return children

    def _expect(self, folder: str) -> None:
        top = url.split(folder)[1].rstrip("/")
        self._folders |= _tree(top, self._bucket.below(top))


def _tree(top: str, listing: BucketListing) -> dict[str, dict[str, Stamp]]:
    """The children of each folder from `top` down. A folder's marker is a child with no name."""
    tree: dict[str, dict[str, Stamp]] = collections.defaultdict(dict, {top: {}})
    markers = ((key, FOLDER) for key in listing.folders)
    for key, stamp in itertools.chain(markers, ((o.key, _stamp(o)) for o in listing.objects)):
        folder, _, name = key.rpartition("/")
        tree[folder][name] = stamp
        while len(folder) > len(top):
            folder, _, name = folder.rpartition("/")
            tree[folder][f"{name}/"] = FOLDER
    # Some tools mark a folder with an empty object that has no slash.
    for folder, _, name in (one.key.rpartition("/") for one in listing.objects if not one.size):
        if f"{name}/" in tree[folder]:
            del tree[folder][name]
    return tree


def _stamp(one: Object) -> Stamp:
    """Without an ETag, it differs every time."""
    tag = int.from_bytes((one.tag or "").encode())
    return Stamp(stat.S_IFREG, one.size, 0, 0 if tag else time.time_ns(), tag)


class _BucketFile:
    """One version of an object."""

    def __init__(self, bucket: Bucket, found: Found) -> None:
        self._bucket, self._path, self._size = bucket, found.path, found.stamp.size
        self._tag = found.stamp.inode.to_bytes(-(-found.stamp.inode.bit_length() // 8)).decode()
        self._is_listed = bool(found.stamp.mtime)

    def scan(self, chunk_size: int, copy: str | None) -> RemoteScan:
        head, rest, width = b"", b"", _core.ENCODED_CHUNK_SIZE
        chunks = bytearray()
        with memory_file() as window, open(copy or os.devnull, "wb") as kept:
            for part in self._parts(0, self._size):
                kept.write(part)
                head = head or part[:4]
                window.seek(0)
                size = window.write(rest) + window.write(part)
                # The last chunk so far was cut by the end of its part, and is cut again.
                chunks[-width:] = _core.scan_plain(window, size, chunk_size, b"", 1)
                last = int.from_bytes(chunks[-8:-4], "little")
                rest = os.pread(window.fileno(), last, size - last)
        return RemoteScan(head, bytes(chunks), self._size)

    def copy(self, start: int, end: int, file: IO[bytes]) -> None:
        with open(file.fileno(), "wb", closefd=False) as buffered:
            buffered.seek(start)
            buffered.writelines(self._parts(start, end))

    def _parts(self, start: int, end: int) -> Iterator[bytes]:
        if end - start <= _PART:
            yield from filter(None, [self._read(start, end)])
            return
        coming: collections.deque[Future[bytes]] = collections.deque()
        with contextlib.ExitStack() as stack:
            threads = ThreadPoolExecutor(_PARTS_AT_ONCE)
            stack.callback(threads.shutdown, wait=False, cancel_futures=True)
            for at in range(start, end, _PART):
                coming.append(threads.submit(self._read, at, min(at + _PART, end)))
                if len(coming) == _PARTS_AT_ONCE:
                    yield coming.popleft().result()
            yield from (part.result() for part in coming)

    def _read(self, start: int, end: int) -> bytes:
        data = self._bucket.read(url.split(self._path)[1], start, end, self._tag)
        if data is None or len(data) < end - start:
            if self._is_listed:
                raise RefoldError(f"{self._path} is gone or cut short, though its table lists it")
            raise InputChangedError(self._path)
        return data
