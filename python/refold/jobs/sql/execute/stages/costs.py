"""The cost model: when a rule is better than a run over all rows, and what is worth storing."""

from collections.abc import Sequence
from typing import NamedTuple

# With fewer rows or bytes than these, nothing costs enough to be weighed.
FEW_ROWS = 200_000
SMALL_FILE = 32 << 20
# A table of so many Parquet files is taken to gain files, before it has been seen to.
FILES_OF_A_LAKE = 8
# Up to so many rows, a table without a delta gets one by a comparison with its last version.
MOST_COMPARED = 500_000
# A lone query gets stages once what DuckDB does after its steps takes so many seconds.
SLOW_QUERY = 1.0
# A patch is given up if it meets more than this share of its stage's input, or of its partitions.
MOST_SHARE = 0.4
# The seconds that one thread takes to pass over a value, and how much longer a text takes.
_PASSING, _TEXT = 15e-9, 2
# A search by key reads so much of the other columns.
_SOUGHT = 0.3
# A patch that has taken so much longer than a whole run is not tried for so many changes.
_SLOWER_BY, _NOISE, _REST = 1.5, 0.3, 4


class StageCosts(NamedTuple):
    """The measured costs of one stage."""

    whole_seconds: float
    # The changes for which its rule is still set aside.
    rest: int = 0

    def after_patch(self, seconds: float) -> "StageCosts":
        is_slow = seconds > _SLOWER_BY * self.whole_seconds + _NOISE
        return self._replace(rest=_REST if is_slow else 0)

    def after_whole(self, seconds: float, wasted: float) -> "StageCosts":
        """So many seconds were `wasted` on a patch that was given up."""
        now = StageCosts(seconds, max(0, self.rest - 1))
        return now if now.rest else now.after_patch(wasted + seconds)

    def outweighs(self, seconds: float) -> bool:
        """Whether a whole run costs more than that."""
        return seconds < max(self.whole_seconds, _NOISE)


def most_met(rows: int) -> int:
    """The rows that a patch may meet, if its largest input has so many."""
    return max(FEW_ROWS, int(MOST_SHARE * rows))


def passing_seconds(rows: int, kinds: Sequence[str], by_key: bool) -> float:
    """For one thread to read columns of these types, in all rows or in those of some keys."""
    values = sum(_TEXT if kind == "VARCHAR" else 1 for kind in kinds)
    return rows * _PASSING * (1 + _SOUGHT * values if by_key else values)
