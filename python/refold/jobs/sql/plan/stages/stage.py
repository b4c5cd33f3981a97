"""A stage: a query whose rows are stored, and the rule by which they follow its inputs' deltas.

Invariant: a stage with a rule does not depend on the order of its inputs, and promises none.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from refold.cache.keys import key_of
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.plan.group_state import GroupState
from refold.jobs.sql.plan.stages.linear import LinearQuery, Restricted

UNSORTED = syntax.stub("d", 8)


class StageSource(Protocol):
    """An input of a stage: a table, or another stage."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Columns: ...

    @property
    def has_order(self) -> bool:
        """Whether a query may rely on the order of its rows."""

    @property
    def is_sorted(self) -> bool:
        """Whether that order comes from an ORDER BY."""

    def identity(self, names: Sequence[str]) -> bytes:
        """Of these columns. It is the same on every night."""


class SourceUse(NamedTuple):
    """Some columns of a source, as one place in a query reads them."""

    source: StageSource
    columns: Columns

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]


class JoinRule(NamedTuple):
    """The rule for filters, projections, joins and subqueries, whose delta is the stage's."""

    rows: LinearQuery


class PartitionRule(NamedTuple):
    """The rule for window functions, `DISTINCT ON` and any aggregate.

    Each partition that the delta touches is computed again. The stage's last columns are its keys.
    """

    # The keys, and then all that is used of the rows that are partitioned.
    rows: LinearQuery
    key_count: int
    # The stage's query for some partitions.
    restricted: Restricted


class SumRule(NamedTuple):
    """The rule for aggregates from which rows can be taken out. The stage holds their `state`."""

    rows: LinearQuery
    state: GroupState
    # The rows of some groups.
    restricted: Restricted


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """One stage. Its `sql` has a stub for each of its `inputs`, and gives the columns `stored`."""

    name: str
    key: bytes
    sql: str
    stored: Columns
    inputs: Mapping[str, SourceUse]
    # A select list over those, which gives the `columns` that its readers see.
    items: Sequence[str]
    columns: Columns
    rule: JoinRule | PartitionRule | SumRule | None = None
    is_sorted: bool = False
    # If it is sorted only as it is read, the query over `UNSORTED` that does so.
    sorting: str | None = None

    @property
    def has_order(self) -> bool:
        return not self.rule

    def with_rule(self, rule: JoinRule | PartitionRule | SumRule) -> "Stage":
        """It is another stage, since its rows lose their order."""
        return dataclasses.replace(
            self, key=key_of("ruled stage", self.key), rule=rule, is_sorted=False
        )

    def shown(self, stored: str) -> str:
        """A subquery for what its readers see of some `stored` rows."""
        return f"(SELECT {', '.join(self.items)} FROM {stored})"

    def identity(self, names: Sequence[str]) -> bytes:
        return key_of("stage's columns", self.key, self.items, names)
