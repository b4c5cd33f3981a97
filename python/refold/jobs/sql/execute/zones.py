"""Classifies a table's splits by one condition of a window: inside, on an edge or outside.

DuckDB judges each split's least and greatest value by a comparison as it is written. Since a cast
within a family of types keeps the order, what holds for both holds for all between them. It judges
a region at one corner of a split's bounding box, if no boundary comes near that box.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence

from refold.jobs.sql.bind import expand
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.execute import boundaries
from refold.jobs.sql.execute.zone_maps import Extent, as_table
from refold.jobs.sql.plan.comparisons import Comparison
from refold.jobs.sql.plan.regions import Region
from refold.jobs.sql.plan.windows import Zone


class Zones:
    """The zone of each split of a table, for one condition."""

    def __init__(
        self,
        test: Comparison | Region,
        extents: Sequence[Extent],
        kind: str,
        connection: Connection,
    ) -> None:
        cases = (
            _of_region(test, connection)
            if isinstance(test, Region)
            else _of_range(test, connection)
        )
        sql = f"""
            SELECT CASE WHEN nulls IS NULL THEN {Zone.EDGE} {cases} ELSE {Zone.OUTSIDE} END
            FROM {as_table(extents, kind, len(test.values))} AS t ORDER BY number"""
        zones = [zone for (zone,) in connection.rows(sql)]
        self._ends = list(itertools.accumulate(one.size for one in extents))
        pairs = zip(zones, extents, strict=True)
        self._zones = bytes(zone if one.size else Zone.INSIDE for zone, one in pairs)
        self._empty = bytes(not one.size for one in extents)

    def of(self, start: int, end: int) -> tuple[Zone, bool]:
        """The zone of these bytes, and whether all of them are outside."""
        if start == end:
            return Zone.INSIDE, False
        zones = self._zones[splits := self._splits(start, end)]
        outside = zones.count(Zone.OUTSIDE) + self._empty[splits].count(True)
        return next(zone for zone in reversed(Zone) if zone in zones), outside == len(zones)

    def has_edge(self, start: int, end: int) -> bool:
        return Zone.EDGE in self._zones[self._splits(start, end)]

    def counts(self) -> Counter[Zone]:
        return Counter(map(Zone, self._zones))

    def _splits(self, start: int, end: int) -> slice:
        first = bisect.bisect_right(self._ends, start)
        return slice(first, bisect.bisect_left(self._ends, end) + 1)


def _of_range(comparison: Comparison, connection: Connection) -> str:
    """The cases in which the split `t` is not outside."""

    def holds(column: str) -> str:
        condition = comparison.condition | {comparison.side: syntax.column("t", column)}
        return f"({expand.sql_of(condition, connection)}) IS TRUE"

    bounds = [expand.sql_of(bound, connection) for bound in comparison.bounds]
    # The three sides of BETWEEN are cast to one type, as the branches of CASE are.
    lower, upper = (
        f"CASE WHEN false THEN t.least_0 WHEN false THEN {other} ELSE {own} END"
        for own, other in ((bounds[0], bounds[-1]), (bounds[-1], bounds[0]))
    )
    between = f"t.least_0 < {lower} AND {upper} < t.greatest_0" if comparison.is_closed else "false"
    least, greatest = holds("least_0"), holds("greatest_0")
    return f"""
        WHEN {least} AND {greatest} THEN sign(nulls)
        WHEN {least} OR {greatest} OR {between} THEN {Zone.EDGE}"""


def _of_region(region: Region, connection: Connection) -> str:
    """As `_of_range`, for a region."""
    box = boundaries.Box("t.least_0", "t.greatest_0", "t.least_1", "t.greatest_1")
    corner = region.at([syntax.column("t", "least_0"), syntax.column("t", "least_1")])
    near = (boundaries.may_meet(shape, box, connection) for shape in region.shapes)
    return f"""
        WHEN {box.south} IS NULL OR {box.west} IS NULL THEN {Zone.OUTSIDE}
        WHEN {" OR ".join(near)} THEN {Zone.EDGE}
        WHEN {expand.sql_of(corner, connection)} THEN sign(nulls)"""
