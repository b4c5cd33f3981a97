"""Where each stretch of a table's bytes stands to one comparison.

DuckDB judges each split's least and greatest value by the condition as it is written. Since a cast
within a family of types keeps the order, what holds for both holds for all between them.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence

from refold.jobs.sql.bind import expand
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.execute.zone_maps import Extent, as_table
from refold.jobs.sql.plan.comparisons import Comparison
from refold.jobs.sql.plan.windows import Zone


class Zones:
    """The zone of each split of a table, for one comparison."""

    def __init__(
        self, comparison: Comparison, extents: Sequence[Extent], kind: str, connection: Connection
    ) -> None:
        sql = _judgement(comparison, as_table(extents, kind), connection)
        zones = [zone for (zone,) in connection.rows(sql)]
        self._ends = list(itertools.accumulate(one.size for one in extents))
        pairs = zip(zones, extents, strict=True)
        self._zones = bytes(zone if one.size else Zone.INSIDE for zone, one in pairs)
        self._empty = bytes(not one.size for one in extents)

    def of(self, start: int, end: int) -> tuple[Zone, bool]:
        """The zone of these bytes, and whether all of them are outside."""
        if start == end:
            return Zone.INSIDE, False
        first = bisect.bisect_right(self._ends, start)
        stop = bisect.bisect_left(self._ends, end) + 1
        zones = self._zones[first:stop]
        outside = zones.count(Zone.OUTSIDE) + self._empty.count(True, first, stop)
        return next(zone for zone in reversed(Zone) if zone in zones), outside == len(zones)

    def counts(self) -> Counter[Zone]:
        return Counter(map(Zone, self._zones))


def _judgement(comparison: Comparison, extents: str, connection: Connection) -> str:
    def holds(column: str) -> str:
        condition = comparison.condition | {comparison.side: syntax.column("t", column)}
        return f"({expand.sql_of(condition, connection)}) IS TRUE"

    bounds = [expand.sql_of(bound, connection) for bound in comparison.bounds]
    # The three sides of BETWEEN are cast to one type, as the branches of CASE are.
    lower, upper = (
        f"CASE WHEN false THEN t.least WHEN false THEN {other} ELSE {own} END"
        for own, other in ((bounds[0], bounds[-1]), (bounds[-1], bounds[0]))
    )
    between = f"t.least < {lower} AND {upper} < t.greatest" if comparison.is_closed else "false"
    return f"""
        SELECT CASE
            WHEN nulls IS NULL THEN {Zone.EDGE}
            WHEN {holds("least")} AND {holds("greatest")} THEN sign(nulls)
            WHEN {holds("least")} OR {holds("greatest")} OR {between} THEN {Zone.EDGE}
            ELSE {Zone.OUTSIDE} END
        FROM {extents} AS t ORDER BY number"""
