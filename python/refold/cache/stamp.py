"""The unchanged-file check."""

import os
import time
from typing import NamedTuple

# File times come from a clock that ticks every 1 to 10 ms, and some file systems keep only
# every second or every other one.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_100_000_000


class Stamp(NamedTuple):
    """A file whose stamp is equal to a settled earlier one has not changed.

    No program can set ctime, so an edit shows even if size and mtime are put back.
    """

    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        s = os.stat(file)
        return cls(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)

    @classmethod
    def if_any(cls, path: str) -> "Stamp | None":
        try:
            return cls.of(path)
        except OSError:
            return None

    def settled(self, since: int | None = None) -> bool:
        """Whether a write from now on would show. Ask before reading the file, or say `since` when
        it has been read.

        A write in the same clock tick as the last one leaves the stamp as it was.
        """
        tick = _TICK_NS if self.ctime % 1_000_000_000 else _COARSE_TICK_NS
        return (since or time.time_ns()) > self.ctime + tick

    def is_of_same_file(self, other: "Stamp") -> bool:
        """As another machine sees it, where a shared file system may give other inodes."""
        return self[1:4] == other[1:4]

    def encode(self) -> bytes:
        return b"%d %d %d %d %d" % self
