"""A step: the part of a query that runs for each split, and how its results merge."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns
from refold.jobs.sql.duck.syntax import RESERVED, Tree
from refold.jobs.sql.formats.table import Table

# In a merge, this stands for the results that are merged.
PARTS = RESERVED + "p0"


class Shape(enum.Enum):
    """What a split's result holds."""

    ROWS = "the rows"
    GROUPS = "partial aggregates"
    TOP = "the top rows"


class Step(NamedTuple):
    shape: Shape
    tree: Tree
    sql: str
    columns: Columns
    # For each stub in `sql`, the statement's own stub for that table and the columns it needs.
    # With several, each table has its turn while the others are empty.
    tables: Mapping[str, tuple[str, Sequence[str]]]
    merge: str | None = None
    # A join has no tables, but the steps whose rows it joins, by their stubs. Its driver is first.
    inputs: Mapping[str, "Step"] = {}


def over_nothing(step: Step, tables: Mapping[str, Table], but: str = "") -> str:
    """The step's query with all its tables empty, `but` one."""
    empty = {stub: tables[own].empty(used) for stub, (own, used) in step.tables.items()}
    empty |= {stub: results.no_rows(rows.columns) for stub, rows in step.inputs.items()}
    return syntax.fill(step.sql, {stub: sql for stub, sql in empty.items() if stub != but})
