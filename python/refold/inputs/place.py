"""Where input files lie: on the disk, or elsewhere, from where their bytes must be fetched."""

import abc
import fnmatch
import glob
import os
import stat
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Protocol

from refold.cache.stamp import Stamp
from refold.errors import InputChangedError, RefoldError

FOLDER = Stamp(stat.S_IFDIR, 0, 0, 0, 0)


class Found(NamedTuple):
    """An input file, spelt as the user would spell it."""

    path: str
    stamp: Stamp
    # The job wants its bytes as they are stored: not decompressed, and not taken for lines.
    as_stored: bool = False


def as_stored(files: Iterable[Found]) -> list[Found]:
    return [Found(found.path, found.stamp, True) for found in files]


class Place(Protocol):
    def exists(self, path: str) -> bool: ...
    def stamp(self, path: str) -> Stamp: ...
    def names(self, folder: str) -> Iterable[str]: ...
    def glob(self, pattern: str) -> Iterable[str]: ...
    def real(self, path: str) -> str:
        """Equal for two ways to one folder."""


class Disk:
    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def stamp(self, path: str) -> Stamp:
        try:
            return Stamp.of(path)
        except OSError as error:
            raise unreadable(path, error) from None

    def names(self, folder: str) -> Iterable[str]:
        try:
            return os.listdir(folder)
        except OSError as error:
            raise unreadable(folder, error) from None

    def glob(self, pattern: str) -> Iterable[str]:
        return glob.glob(pattern, recursive=True)

    def real(self, path: str) -> str:
        return os.path.realpath(path)


def unreadable(path: str, error: OSError) -> RefoldError:
    """The error for an input that was there a moment ago and cannot be read."""
    if isinstance(error, FileNotFoundError):
        if not os.path.islink(path):
            return InputChangedError(path)
        return RefoldError(f"the input {path} is a link to a file that does not exist")
    return RefoldError(f"cannot read the input {path}: {error.strerror}")


def not_shared(path: str, worker: str) -> RefoldError:
    return RefoldError(
        f"the worker {worker} does not see the same {os.path.abspath(path)} as this client.\n"
        "On a cluster, inputs must be on a shared file system, in s3:// or in a snapshot."
    )


class Scanned(NamedTuple):
    head: bytes
    chunks: bytes
    # The bytes that had to be read.
    cost: int


class Remote(Protocol):
    """One version of a file that lies elsewhere."""

    def scan(self, chunk_size: int, copy: str | None) -> Scanned:
        """If that takes reading the file, its bytes are left at `copy`."""

    def copy(self, start: int, end: int, file: IO[bytes]) -> None:
        """Write at least these bytes to their own offsets in `file`."""


class Elsewhere(abc.ABC):
    """A file's stamp has no times, and in place of an inode a name for its content."""

    # Follows "does not exist".
    where = ""

    @abc.abstractmethod
    def exists(self, path: str) -> bool: ...

    @abc.abstractmethod
    def stamp(self, path: str) -> Stamp: ...

    @abc.abstractmethod
    def names(self, folder: str) -> Iterable[str]:
        """There are none in what is no folder."""

    @abc.abstractmethod
    def remote(self, found: Found) -> Remote: ...

    def real(self, path: str) -> str:
        return path.rstrip("/")

    def _leads_somewhere(self, path: str) -> bool:
        """False for a broken link too."""
        return self.exists(path)

    def _expect(self, folder: str) -> None:  # noqa: B027
        """Much of what lies below this folder is about to be asked for."""

    def glob(self, pattern: str, is_duckdbs: bool = False) -> list[str]:
        """As Python's. DuckDB's takes hidden names too, and its `**` follows no link."""
        parts = pattern.split("/")
        plain = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        paths, rest = ["/".join(parts[:plain])], parts[plain:]
        if len(rest) > 1 or rest == ["**"]:
            self._expect(paths[0])
        for part in rest:
            paths = [match for path in paths for match in self._step(path, part, is_duckdbs, ())]
        return [*filter(self._leads_somewhere if is_duckdbs else self.exists, filter(None, paths))]

    def _step(
        self, path: str, part: str, is_duckdbs: bool, above: tuple[str, ...]
    ) -> Iterator[str]:
        if not glob.has_magic(part):
            yield os.path.join(path, part)
            return
        takes_hidden = is_duckdbs or part.startswith(".")
        names = [name for name in self.names(path) if takes_hidden or not name.startswith(".")]
        if part != "**":
            yield from (os.path.join(path, name) for name in fnmatch.filter(names, part))
        elif (real := self.real(path)) not in above:
            yield path
            for name in names:
                child = os.path.join(path, name)
                if not is_duckdbs or self.real(child) == os.path.join(real, name):
                    yield from self._step(child, part, is_duckdbs, (*above, real))
