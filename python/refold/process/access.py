"""What the tracer says of one path that a process has used."""

import stat
from typing import NamedTuple


class Access(NamedTuple):
    """A path, and the ways in which a process has used it, as a set of the core's flags."""

    path: str
    uses: int
    # The file just before the task first used it.
    stamp: tuple[int, ...] | None

    @property
    def was_file(self) -> bool:
        return self.stamp is not None and stat.S_ISREG(self.stamp[0])
