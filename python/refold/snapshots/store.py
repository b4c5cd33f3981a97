"""Where a repository's files lie: in a folder, or in a bucket."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from refold import _core
from refold.errors import RefoldError, UsageError
from refold.s3 import url as s3_url

UNFINISHED = "unfinished"


class Listed(NamedTuple):
    """A file in a store."""

    name: str
    size: int
    # When it was written, by the store's clock.
    time: float


class Store(Protocol):
    """The files of a repository.

    A file appears whole or not at all, and is durable when `write` returns.
    Calls come from many threads. Every failure is a `RefoldError`.
    """

    @property
    def gap(self) -> int:
        """Reading this many unwanted bytes costs as much as one more request does."""

    @property
    def is_remote(self) -> bool:
        """Whether what was read is worth keeping on the local disk."""

    def list(self, folder: str) -> list[Listed]:
        """Its files and its folders. There are none in one that does not exist."""

    def read(self, path: str, start: int, end: int) -> bytes | None:
        """None if there is no such file, and fewer bytes if it ends sooner."""

    def write(self, path: str, data: bytes) -> None: ...

    def delete(self, path: str) -> None:
        """The file need not exist."""


def store_at(url: str) -> Store:
    if s3_url.is_s3(url):
        return BucketStore(url)
    if "://" in url:
        raise UsageError(f"a repository is a folder or s3://bucket/prefix, not {url}")
    return FolderStore(url)


class FolderStore:
    """A store in a local folder."""

    gap = 32 << 10
    is_remote = False

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(os.path.expanduser(folder))

    def list(self, folder: str) -> list[Listed]:
        files = []
        with self._path("list", folder) as path, contextlib.suppress(FileNotFoundError):
            for name in os.listdir(path):
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(os.path.join(path, name))
                    files.append(Listed(name, status.st_size, status.st_mtime))
        return files

    def read(self, path: str, start: int, end: int) -> bytes | None:
        with (
            self._path("read", path) as path,
            contextlib.suppress(FileNotFoundError),
            open(path, "rb") as file,
        ):
            size = min(end, os.fstat(file.fileno()).st_size) - file.seek(start)
            return file.read(max(0, size))
        return None

    def write(self, path: str, data: bytes) -> None:
        with self._path("write", path) as path:
            try:
                self._write(path, data)
            except FileNotFoundError:
                # A sweep has taken the unfinished file for a dead writer's.
                self._write(path, data)
            _sync(os.path.dirname(path))

    def _write(self, path: str, data: bytes) -> None:
        staged = os.path.join(self.folder, UNFINISHED, os.urandom(16).hex())
        _make(self.folder, 0o700)
        _make(os.path.dirname(staged))
        _make(os.path.dirname(path))
        try:
            with open(staged, "xb") as file:
                file.write(data)
                file.flush()
                _core.sync(file)
            os.replace(staged, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(staged)
            raise

    def delete(self, path: str) -> None:
        with self._path("delete", path) as path, contextlib.suppress(FileNotFoundError):
            os.unlink(path)
            # A record that came back after a power cut would need what a sweep has deleted.
            _sync(os.path.dirname(path))

    def sync(self) -> None:
        """Make the names in the folder itself durable."""
        with self._path("write", "") as path:
            _sync(path)

    @contextlib.contextmanager
    def _path(self, verb: str, path: str) -> Iterator[str]:
        whole = os.path.normpath(os.path.join(self.folder, path))
        try:
            yield whole
        except OSError as error:
            raise RefoldError(f"cannot {verb} {whole}: {error.strerror}") from None


def _make(folder: str, mode: int = 0o777) -> None:
    if not os.path.isdir(folder):
        os.makedirs(folder, mode, exist_ok=True)
        _sync(os.path.dirname(folder))


def _sync(folder: str) -> None:
    opened = os.open(folder, os.O_RDONLY)
    try:
        _core.sync(opened)
    finally:
        os.close(opened)


class BucketStore:
    """A store in S3."""

    # About what one connection carries while a request waits for its first byte.
    gap = 512 << 10
    is_remote = True

    def __init__(self, url: str) -> None:
        from refold.s3.bucket import Bucket

        bucket, prefix = s3_url.split(url)
        self._bucket, self._prefix = Bucket(bucket), os.path.join(prefix.strip("/"), "")

    def list(self, folder: str) -> list[Listed]:
        objects, folders = self._bucket.level(whole := (self._prefix + folder).rstrip("/"))
        inner = (key[:-1] for key in folders if key != f"{whole}/")
        found = [*(one[:3] for one in objects), *((key, 0, 0.0) for key in inner)]
        return [Listed(os.path.basename(key), size, time) for key, size, time in found]

    def read(self, path: str, start: int, end: int) -> bytes | None:
        return self._bucket.read(self._prefix + path, start, end)

    def write(self, path: str, data: bytes) -> None:
        self._bucket.write(self._prefix + path, data)

    def delete(self, path: str) -> None:
        self._bucket.delete(self._prefix + path)


class StoreWrapper:
    """A store that passes every call on to another. A subclass steps in on some."""

    def __init__(self, store: Store) -> None:
        self.gap, self.is_remote, self._store = store.gap, store.is_remote, store

    def list(self, folder: str) -> list[Listed]:
        return self._store.list(folder)

    def read(self, path: str, start: int, end: int) -> bytes | None:
        return self._store.read(path, start, end)

    def write(self, path: str, data: bytes) -> None:
        self._store.write(path, data)

    def delete(self, path: str) -> None:
        self._store.delete(path)
