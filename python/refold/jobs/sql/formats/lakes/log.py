"""The files of a table's log: their stamps and their bytes, wherever they lie."""

import os
import stat
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.errors import RefoldError
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.inputs.source import open_input

_REQUESTS_AT_ONCE = 16


class TableLog(NamedTuple):
    """The log of the table at `root`, which `function` reads. Any commit changes its `files`."""

    function: str
    root: str
    files: Sequence[Found]
    places: Places
    cache: Cache

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        """Of any file of the table."""
        if self.places.is_local(path):
            self.stamp(path)
            with open_input(path) as file:
                file.seek(start)
                return file.read(-1 if size is None else size)
        found = next((one for one in self.files if one.path == path), None)
        found = found or Found(path, self.stamp(path))
        end = found.stamp.size if size is None else min(start + size, found.stamp.size)
        with tempfile.TemporaryFile(buffering=0, dir=self.cache.scratch) as copy:
            self.places.remote(found).copy(start, end, copy)
            copy.seek(start)
            return copy.read()[: end - start]

    def requests(self) -> ThreadPoolExecutor:
        """Threads that read its files, several at once if those are remote."""
        return ThreadPoolExecutor(1 if self.places.is_local(self.root) else _REQUESTS_AT_ONCE)

    def place_at(self, path: str, link: str) -> None:
        """Let the file at `path` be read at `link`."""
        if self.places.is_local(path):
            self.stamp(path)
            os.symlink(os.path.abspath(path), link)
        else:
            with open(link, "wb") as file:
                file.write(self.read(path))

    def stamp(self, path: str) -> Stamp:
        if not (stamp := self.stamp_if_any(path)):
            raise self.missing(path)
        return stamp

    def stamp_if_any(self, path: str) -> Stamp | None:
        place = self.places.of(path)
        stamp = (place.stamp(path) if place.exists(path) else None) if place else Stamp.if_any(path)
        return stamp if stamp and stat.S_ISREG(stamp.mode) else None

    def missing(self, path: str) -> RefoldError:
        return RefoldError(
            f"the log of {self.root} lists {path}, which is not there.\n"
            "That version may have been vacuumed or have expired."
        )
