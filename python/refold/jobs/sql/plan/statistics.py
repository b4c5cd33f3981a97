"""What the planner may ask about a table's rows. Whoever answers may have to read a few splits."""

import enum
from typing import Protocol

from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import Operator


class Clustering(enum.StrEnum):
    """The way in which a value or a point is spread over a table's rows."""

    CLUSTERED = enum.auto()
    SCATTERED = enum.auto()
    # The table has too few splits for it to matter.
    TOO_SMALL = enum.auto()
    # It cannot be computed for some row.
    FAILING = enum.auto()


class Statistics(Protocol):
    """The planner's source of estimates on one table of a step. They never change an answer."""

    def skipping(self, step: Operator, stub: str) -> Table:
        """That table, less what is known to have no row for the step. This is no estimate."""

    def kept_share(self, rows: Operator, stub: str) -> float:
        """About how many of the table's rows a step keeps."""

    def clustering(self, values: Operator, stub: str) -> Clustering:
        """`values` has a column for each dimension, all of one type."""

    def groups(self, sizes: Operator, stub: str) -> float | None:
        """About how many groups there are, if hardly any repeat within a split.

        `sizes` gives the number of rows in each group.
        """
