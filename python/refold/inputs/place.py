"""Where input files lie: on the disk, or elsewhere, from where their bytes must be fetched."""

import abc
import os
import stat
from collections.abc import Iterable
from typing import IO, NamedTuple, Protocol

from refold.cache.stamp import Stamp
from refold.errors import InputChangedError, RefoldError
from refold.inputs.globs import Dialect, Globbing

FOLDER = Stamp(stat.S_IFDIR, 0, 0, 0, 0)


class Found(NamedTuple):
    """An input file, spelt as the user would spell it."""

    path: str
    stamp: Stamp
    # The job wants its bytes as they are stored: not decompressed, and not taken for lines.
    as_stored: bool = False


def as_stored(files: Iterable[Found]) -> list[Found]:
    return [tuple.__new__(Found, (path, stamp, True)) for path, stamp, _ in files]


class Place(Protocol):
    """A file system, as far as listing needs one."""

    def exists(self, path: str) -> bool: ...
    def stamp(self, path: str) -> Stamp: ...
    def names(self, folder: str) -> Iterable[str]: ...
    def glob(self, pattern: str, dialect: Dialect) -> Iterable[str]: ...
    def real(self, path: str) -> str:
        """Equal for two ways to one folder."""


class Disk(Globbing):
    """The local file system as a place."""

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

    def _names_if_any(self, folder: str) -> Iterable[str]:
        try:
            return os.listdir(folder or os.curdir)
        except OSError:
            return ()

    def _entries(self, folder: str) -> Iterable[tuple[str, bool, bool]]:
        try:
            with os.scandir(folder or os.curdir) as entries:
                return [(e.name, e.is_symlink() or e.is_dir(), e.is_symlink()) for e in entries]
        except OSError:
            return ()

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


class RemoteScan(NamedTuple):
    """The chunks of a remote file."""

    head: bytes
    chunks: bytes
    # The bytes that had to be read.
    cost: int


class Remote(Protocol):
    """One version of a file that lies elsewhere."""

    def scan(self, chunk_size: int, copy: str | None) -> RemoteScan:
        """If that takes reading the file, its bytes are left at `copy`."""

    def copy(self, start: int, end: int, file: IO[bytes]) -> None:
        """Write at least these bytes to their own offsets in `file`."""


class Elsewhere(Globbing):
    """A place other than the local disk: a snapshot or a bucket.

    A file's stamp there has no times, and in place of an inode a name for its content.
    """

    # Follows "does not exist".
    where = ""

    @abc.abstractmethod
    def stamp(self, path: str) -> Stamp: ...

    @abc.abstractmethod
    def names(self, folder: str) -> Iterable[str]:
        """There are none in what is no folder."""

    @abc.abstractmethod
    def remote(self, found: Found) -> Remote: ...

    def stamp_of_listed(self, path: str, size: int, version: int) -> Stamp | None:
        """For a file that a table's log lists, and that is never rewritten. None if it is gone."""
        return self.stamp(path) if self.exists(path) else None

    def real(self, path: str) -> str:
        return path.rstrip("/")

    def _leads_somewhere(self, path: str) -> bool:
        """False for a broken link too."""
        return self.exists(path)

    def _names_if_any(self, folder: str) -> Iterable[str]:
        return self.names(folder)

    def _is_match(self, path: str, is_listed: bool, dialect: Dialect) -> bool:
        return self._leads_somewhere(path) if dialect is Dialect.DUCKDB else self.exists(path)
