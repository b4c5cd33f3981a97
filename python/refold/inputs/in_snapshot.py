"""Inputs in a snapshot, whose chunks are known without reading them."""

import functools
import os
import stat
import tempfile
from collections.abc import Iterable
from typing import IO

from refold import _core
from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.inputs.place import FOLDER, Elsewhere, Found, RemoteScan
from refold.s3.url import is_s3
from refold.snapshots.folders import Folders, LostError
from refold.snapshots.repository import Repository


class InSnapshot(Elsewhere):
    """A snapshot as a place."""

    def __init__(self, url: str | None, given: str) -> None:
        repository = Repository(url)
        snapshot = repository.find(given)
        self._folders = Folders(repository.reader(keeps_pages=True), snapshot)
        self.url = repository.url if is_s3(repository.url) else os.path.abspath(repository.url)
        self.id = snapshot.id
        self.where = f" in the snapshot {snapshot.id} of {snapshot.record.folder}"

    def exists(self, path: str) -> bool:
        if self._leads_somewhere(path):
            return True
        folder = self._folders.resolve(os.path.dirname(path))
        return folder is not None and os.path.basename(path) in self._folders.children(folder)

    def stamp(self, path: str) -> Stamp:
        entry = self._entry(path)
        if stat.S_ISDIR(entry.mode):
            return FOLDER
        return Stamp(stat.S_IFREG, entry.size, 0, 0, int.from_bytes(entry.digest))

    def names(self, folder: str) -> Iterable[str]:
        names = self._folders.resolve(folder)
        return () if names is None else self._folders.children(names)

    def real(self, path: str) -> str:
        return "/" + "/".join(self._folders.resolve(path) or ())

    def remote(self, found: Found) -> "_SnapshotFile":
        return _SnapshotFile(self._folders, found.path, self._entry(found.path))

    def _leads_somewhere(self, path: str) -> bool:
        return self._folders.resolve(path) is not None

    def _entry(self, path: str) -> _core.Entry:
        names = self._folders.resolve(path)
        if names is None or not (entry := self._folders.entry(names)):
            raise RefoldError(f"the input {path} is a link to a file that is not{self.where}")
        return entry


class _SnapshotFile:
    """A file in a snapshot."""

    def __init__(self, folders: Folders, path: str, entry: _core.Entry) -> None:
        self._folders, self._path, self._entry = folders, path, entry

    @functools.cached_property
    def _stored(self) -> _core.StoredFile:
        if not (stored := self._folders.reader.open(self._entry)):
            raise LostError(self._path, self._folders.snapshot)
        return stored

    def scan(self, chunk_size: int, copy: str | None) -> RemoteScan:
        head, size = self._entry.head, self._entry.size
        if chunk_size == _core.CHUNK_SIZE:
            return RemoteScan(head, self._stored.chunks(), 0)
        with open(copy, "w+b") if copy else tempfile.TemporaryFile() as file:
            self.copy(0, size, file)
            return RemoteScan(head, _core.scan_plain(file, size, chunk_size, b"", 1), size)

    def copy(self, start: int, end: int, file: IO[bytes]) -> None:
        if not self._stored.copy(start, end, file):
            raise LostError(self._path, self._folders.snapshot)
