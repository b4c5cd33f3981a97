"""The plan of one statement."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.table import OpaqueTable, Table
from refold.jobs.sql.plan.operators import Operator


class Estimate(NamedTuple):
    """The last query of a plan that only samples its one step."""

    # The last query with the intervals added.
    sql: str
    # By their stubs in it, the SQL of its aggregates.
    aggregates: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class QueryPlan:
    """Steps that run for each split, and the last query, which DuckDB runs on their results.

    A plan without steps leaves everything to DuckDB.
    """

    bound: BoundStatement
    # All the file tables that it reads.
    tables: Sequence[AnyTable] = ()
    # By their stubs in `last`.
    steps: Mapping[str, Operator] = dataclasses.field(default_factory=dict)
    # For a bound query it takes that one's place. Otherwise it is the whole statement.
    last: str = ""
    # Those that are in splits, by their stubs. `last` names one only for its columns.
    split: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    # Tables that DuckDB has read for `last`, beside the steps.
    loaded: Sequence[OpaqueTable] = ()
    # If DuckDB reads all the tables on its own, why.
    whole_because: str | None = None
    estimate: Estimate | None = None
    # Whether it is cut into stages, in the place of steps.
    has_stages: bool = False
    # Advice for the user.
    notes: Sequence[str] = ()

    @property
    def is_repeatable(self) -> bool:
        """Whether its effects follow from its tables' files alone, and are all known."""
        is_exact = not (self.bound.is_volatile or self.estimate)
        return (
            is_exact and not self.bound.unseen and all(table.listed.found for table in self.tables)
        )
