"""The operators of a plan. Each is a step: a query that runs for each split, and is stored."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import RESERVED, Tree
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.comparisons import Comparison, ConditionPlace
from refold.jobs.sql.plan.regions import Region

# In a merge, this stands for the results that are merged.
PARTS = RESERVED + "p0"


class WindowCondition(NamedTuple):
    """A comparison or a region, on values by which a table's rows are clustered."""

    test: Comparison | Region
    # It gives those values for each row, as columns of the type `kind`.
    values: "Rows"
    kind: str


class ScanWindow(NamedTuple):
    """The ranges and regions to which a step confines one table."""

    conditions: Sequence[WindowCondition]
    # Those in other branches of a union, which are over an empty table meanwhile.
    idle: Sequence[ConditionPlace]
    # The step without them all. Splits that lie wholly inside have its results.
    bare: "Operator"
    split_limit: int
    # The limit for the splits of a zone map, away from the window's edges.
    coarse_limit: int


class TableScan(NamedTuple):
    """The leaf of a plan: some columns of a file table."""

    table: Table
    columns: Sequence[str]
    window: ScanWindow | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """A step. Its `tree` and its `sql` have stubs for its `scans` and its `inputs`."""

    # What a split's result holds, in the user's words.
    keeps: ClassVar[str]

    tree: Tree
    sql: str
    columns: Columns = ()
    # With several, each table has its turn while the others are empty.
    scans: Mapping[str, TableScan] = dataclasses.field(default_factory=dict)
    # The query over `PARTS` that makes one result of several.
    merge: str | None = None
    inputs: Mapping[str, "Operator"] = dataclasses.field(default_factory=dict)

    def over_nothing(self, but: str = "") -> str:
        """Its query with all its tables and inputs empty, `but` one."""
        empty = {stub: scan.table.empty(scan.columns) for stub, scan in self.scans.items()}
        empty |= {stub: results.no_rows(rows.columns) for stub, rows in self.inputs.items()}
        return syntax.fill(self.sql, {stub: sql for stub, sql in empty.items() if stub != but})

    def model(self) -> str:
        """A query with its types and no rows. It leaves out windows, which may be slow to bind."""
        windows = (scan.window for scan in self.scans.values())
        return next((window.bare for window in windows if window), self).over_nothing()

    def no_rows(self) -> str:
        """A subquery with its columns and no rows."""
        return results.renamed(self.model(), self.columns)

    def bare(self, stub: str) -> "Operator":
        """As the table `stub` sees it inside its window, if it has one."""
        window = self.scans[stub].window
        return window.bare if window else self

    def with_names(self, names: Sequence[str]) -> Self:
        columns = [(name, kind) for name, (_, kind) in zip(names, self.columns, strict=True)]
        return dataclasses.replace(self, columns=columns)

    def walk(self) -> list["Operator"]:
        return [self, *(one for below in self.inputs.values() for one in below.walk())]


class Rows(Operator):
    """The operator for filters and projections. Its results are never merged."""

    keeps = "the rows"


class ParsedRows(Rows):
    """The operator that only picks columns. Those are as quick to read as a copy of them is."""

    keeps = "just the parsed columns"


class FileRows(Rows):
    """The operator that keeps most rows of a Parquet table, which DuckDB then reads in place."""

    keeps = "nothing, since the files are as quick to read,"


class TopRows(Operator):
    """The operator for `ORDER BY` with `LIMIT`."""

    keeps = "the top rows"


class PartialAggregate(Operator):
    """The operator for `GROUP BY`, as far as the states of its aggregates."""

    keeps = "partial aggregates"


class JoinAggregate(PartialAggregate):
    """The operator for `GROUP BY` over a join. The first of its inputs is the driver."""
