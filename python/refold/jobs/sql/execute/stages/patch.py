"""Applies a stage's rule: from its inputs' deltas to the rows that it gains and loses.

What is taken out is what was stored, and never a recomputation, since ties may fall otherwise.
"""

from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.results import listed
from refold.jobs.sql.execute.stages import costs, work
from refold.jobs.sql.execute.stages.storage import PLACE, WEIGHT
from refold.jobs.sql.execute.stages.terms import DeltaTable, TermEvaluator
from refold.jobs.sql.execute.stages.work import NoGainError
from refold.jobs.sql.plan.group_state import DOUBT
from refold.jobs.sql.plan.stages.stage import JoinRule, PartitionRule, Stage, SumRule


class StagePatch(NamedTuple):
    """One patch of a stage. `stored` is a subquery for its rows so far, and `rows` counts them."""

    stage: Stage
    stored: str
    rows: int
    terms: TermEvaluator

    def changes(self) -> str | None:
        """The work table of weighted rows that makes its next version, if that differs."""
        rule = self.stage.rule
        assert rule
        if not (delta := self.terms.delta(rule.rows)).rows:
            return None
        if isinstance(rule, JoinRule):
            parts = self._of_joins(delta)
        elif isinstance(rule, PartitionRule):
            parts = self._of_partitions(rule, delta)
        else:
            parts = self._of_sums(rule, delta)
        name, rows = self.terms.tables.table(work.netted(parts, self.stage.stored, has_places=True))
        return name if rows else None

    def _of_joins(self, delta: DeltaTable) -> list[str]:
        """The stored rows that go are sought by the column that tells them apart best."""
        columns, connection = self.stage.stored, self.terms.tables.connection
        own, names = results.renamed(f"FROM {delta.name}", columns), [name for name, _ in columns]
        removed = f"(SELECT {listed(columns)} FROM {own} WHERE {WEIGHT} < 0)"
        [counts] = connection.rows(f"SELECT approx_count_distinct(COLUMNS(*)) FROM {removed}")
        best, row = [names[counts.index(max(counts))]], f"hash({listed(columns)})"
        alike = f"(FROM {self.stored} AS a SEMI JOIN {removed} AS b ON {work.equal(best, best)})"
        alike += f" WHERE {row} IN (SELECT {row} FROM {removed})"
        return [work.weighted(own, columns, WEIGHT), work.weighted(alike, columns, 0, PLACE)]

    def _of_partitions(self, rule: PartitionRule, delta: DeltaTable) -> list[str]:
        columns, tables = self.stage.stored, self.terms.tables
        touched, _ = tables.table(delta.keys(rule.key_count))
        most = int(costs.MOST_SHARE * self.rows) + 1
        keys = [name for name, _ in columns[-rule.key_count :]]
        old, rows = tables.table(f"{self._stored_among(touched, keys)} LIMIT {most + 1}")
        if rows > most:
            raise NoGainError("the change touches most of its partitions")
        new = results.renamed(self.terms.restricted(rule.restricted, touched), columns)
        return [work.weighted(new, columns, 1), work.weighted(old, columns, -1, PLACE)]

    def _of_sums(self, rule: SumRule, delta: DeltaTable) -> list[str]:
        state, columns, tables = rule.state, self.stage.stored, self.terms.tables
        touched = f"({delta.keys(len(state.keys))})" if state.keys else "(SELECT 1)"
        old, _ = tables.table(self._stored_among(touched, [*state.keys]))
        sides = (
            f"SELECT {listed(delta.columns)} FROM {delta.name} WHERE {WEIGHT} = {one}"
            for one in (1, -1)
        )
        new, _ = tables.table(state.combined(old, *(f"({state.of_rows(one)})" for one in sides)))
        parts = [
            work.weighted(old, columns, -1, PLACE),
            work.weighted(f"{new} WHERE NOT {DOUBT}", columns, 1),
        ]
        doubted, count = tables.table(f"FROM {new} WHERE {DOUBT} IS NOT FALSE")
        if count:
            keys = DeltaTable(doubted, columns, count).keys(len(state.keys))
            again = state.of_rows(self.terms.restricted(rule.restricted, f"({keys})"))
            parts.append(work.weighted(f"({again})", columns, 1))
        return parts

    def _stored_among(self, touched: str, keys: list[str]) -> str:
        equal = work.equal(keys, syntax.key_names(len(keys)))
        return f"FROM {self.stored} AS a SEMI JOIN {touched} AS b ON {equal}"
