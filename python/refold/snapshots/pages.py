"""Keeps what was read of a remote store's packs on the local disk, while the process lives.

Packs never change, so nothing here goes out of date. Pages lie in two files without names: when the
newer one is full, the older one goes.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref

from refold.snapshots.store import Store, StoreWrapper

_PAGE = 32 << 10
_ROOM = 2 << 30

_Page = tuple[str, int]


class _Generation:
    """One file of pages."""

    def __init__(self) -> None:
        self.size = 0
        self._places: dict[_Page, tuple[int, int]] = {}
        self._file = -1

    def get(self, page: _Page) -> bytes | None:
        return os.pread(self._file, *self._places[page]) if page in self._places else None

    def put(self, page: _Page, data: bytes) -> None:
        if self._file < 0:
            self._file, path = tempfile.mkstemp(prefix="refold-pages-")
            weakref.finalize(self, os.close, self._file)
            os.unlink(path)
        if os.pwrite(self._file, data, self.size) == len(data):
            self._places[page] = len(data), self.size
            self.size += len(data)


def paged(store: Store) -> Store:
    return _Paged(store) if store.is_remote else store


class _Paged(StoreWrapper):
    """A store whose packs are read through a cache of pages."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._half = min(_ROOM, shutil.disk_usage(tempfile.gettempdir()).free // 4) // 2
        self._newer, self._older = _Generation(), _Generation()
        self._lock = threading.Lock()

    def read(self, path: str, start: int, end: int) -> bytes | None:
        if not path.startswith("packs/"):
            return super().read(path, start, end)
        offsets = range(start - start % _PAGE, end, _PAGE)
        pages = {at: self._get((path, at)) for at in offsets}
        if missing := [at for at, page in pages.items() if page is None]:
            if (data := super().read(path, missing[0], missing[-1] + _PAGE)) is None:
                return None
            for at in missing:
                pages[at] = page = data[at - missing[0] : at - missing[0] + _PAGE]
                self._put((path, at), page)
        return b"".join(filter(None, pages.values()))[start % _PAGE : end - offsets.start]

    def _get(self, page: _Page) -> bytes | None:
        return self._newer.get(page) or self._older.get(page)

    def _put(self, page: _Page, data: bytes) -> None:
        # On a full disk the page is only fetched again.
        with self._lock, contextlib.suppress(OSError):
            if self._newer.size >= self._half:
                self._newer, self._older = _Generation(), self._newer
            self._newer.put(page, data)
