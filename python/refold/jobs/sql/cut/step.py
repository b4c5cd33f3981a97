"""A step: the part of a query that runs for each split, and how its results merge."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.database import Columns
from refold.jobs.sql.syntax import RESERVED, Tree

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
