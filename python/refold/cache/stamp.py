"""The unchanged-file check."""

import itertools
import marshal
import os
import time
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

from refold import _core, machine

# In later versions of marshal's format, the bytes depend on which objects are shared.
_CANONICAL = 2


class Stamp(NamedTuple):
    """A file's status. If it differs from an earlier one, the file may have changed.

    Only an `Observation` can tell that an equal one means equal bytes.
    No program can set ctime, so an edit shows even if size and mtime are put back.
    """

    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        if not isinstance(file, int):
            return cls(*_core.stamp(file))
        s = os.fstat(file)
        return cls(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)

    @classmethod
    def if_any(cls, path: str) -> "Stamp | None":
        try:
            return cls.of(path)
        except OSError:
            return None

    @classmethod
    def each(cls, paths: Sequence[str]) -> "list[Stamp | None]":
        """As `if_any`, on all cores."""
        stamps, new = _core.stamps(paths, machine.available_cores()), tuple.__new__
        return [fields and new(cls, fields) for fields in stamps]

    def is_of_same_file(self, other: "Stamp") -> bool:
        """As another machine sees it, where a shared file system may give other inodes."""
        return self[1:4] == other[1:4]

    def encode(self) -> bytes:
        return b"%d %d %d %d %d" % self


def tokens_of(paths: Iterable[str], stamps: Iterable[Stamp]) -> list[str]:
    """A name for each path with its stamp."""
    here, digest, encode = os.getcwd(), _core.digest, marshal.dumps
    full = (path if path[0] == "/" or "://" in path else f"{here}/{path}" for path in paths)
    pairs = zip(full, stamps, strict=True)
    return [digest(encode((path, *stamp), _CANONICAL))[:12].hex() for path, stamp in pairs]


def digest_of_all(paths: Sequence[str], stamps: Iterable[Stamp | None]) -> bytes:
    numbers = itertools.chain.from_iterable(stamp or [None] for stamp in stamps)
    return _core.digest(marshal.dumps(("\0".join(paths), [*numbers]), _CANONICAL))


class Observation(NamedTuple):
    """A file's stamp as it was before a read, and what it proves of the bytes that are read.

    There is no way to tell afterwards. `stamp.rs` in the core has the rules.
    """

    stamp: Stamp
    # Any later write changes the stamp, and the read covers the whole file.
    settled: bool
    # How many of the file's first bytes the read covers.
    size: int

    @classmethod
    def take(cls, file: str | IO[bytes]) -> "Observation":
        fields, _, settled = _core.observe(file, time.time_ns())
        return cls(stamp := Stamp(*fields), settled, stamp.size)

    @classmethod
    def if_any(cls, path: str) -> "Observation | None":
        try:
            return cls.take(path)
        except OSError:
            return None

    @classmethod
    def if_quiet_since(cls, path: str, began: int) -> "Observation | None":
        """None unless the file's times last moved more than a clock tick before `began`."""
        try:
            fields, is_quiet, settled = _core.observe(path, began)
        except OSError:
            return None
        return cls(stamp := Stamp(*fields), settled, stamp.size) if is_quiet else None

    @classmethod
    def of_remote(cls, stamp: Stamp) -> "Observation":
        """Away from the disk a stamp names the content, and has a time only where it cannot."""
        return cls(stamp, not stamp.ctime, stamp.size)

    def up_to(self, size: int | None) -> "Observation":
        """For a read that stops at `size`."""
        return self if size is None or size >= self.size else Observation(self.stamp, False, size)

    def proves(self, stamp: Stamp | None) -> bool:
        """Whether a file with this stamp holds just the bytes that were read."""
        return self.settled and self.stamp == stamp
