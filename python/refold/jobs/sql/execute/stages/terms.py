"""Evaluates the terms of a linear query's delta."""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns
from refold.jobs.sql.execute.stages import costs, work
from refold.jobs.sql.execute.stages.inputs import InputColumns, InputDelta
from refold.jobs.sql.execute.stages.work import NoGainError, WorkTables
from refold.jobs.sql.plan.stages.linear import TOUCHED, LinearQuery, Lookup, Term


class DeltaTable(NamedTuple):
    """A work table with a query's delta: its `columns`, and a weight of 1 or -1."""

    name: str
    columns: Columns
    rows: int

    def keys(self, count: int) -> str:
        """A query for the distinct values in its first columns."""
        pairs = zip(self.columns, syntax.key_names(count), strict=False)
        items = ", ".join(f"{own} AS {name}" for (own, _), name in pairs)
        return f"SELECT DISTINCT {items} FROM {self.name}"


class TermEvaluator(NamedTuple):
    """The inputs of one stage by their stubs, and the `deltas` of those that have changed."""

    inputs: Mapping[str, InputColumns]
    deltas: Mapping[str, InputDelta]
    tables: WorkTables

    @property
    def most_rows(self) -> int:
        return costs.most_met(max(one.input.rows for one in self.inputs.values()))

    def rows_passed(self, query: LinearQuery) -> int:
        """About so many rows would be read for its delta. Each term runs twice."""
        terms = [term for term in query.terms if term.stubs & self.deltas.keys()]
        read = (query.stubs if one.lookup else query.stubs - one.stubs for one in terms)
        return 2 * sum(self.inputs[stub].input.rows for stubs in read for stub in stubs)

    def delta(self, query: LinearQuery) -> DeltaTable:
        columns = [(f"x{index}", kind) for index, kind in enumerate(query.types)]
        parts, room = [work.weighted(results.no_rows(columns), columns, 0)], self.most_rows
        old = {stub for stub in query.stubs if stub in self.deltas}
        for term in (term for term in query.terms if term.stubs & old):
            for sql, weight in self._sides(term, old):
                name, rows = self.tables.table(
                    f"FROM {results.renamed(sql, columns)} LIMIT {room + 1}"
                )
                if (room := room - rows) < 0:
                    raise NoGainError("the change reaches too many of its rows")
                parts.append(work.weighted(name, columns, weight))
            old -= term.stubs
        name, rows = self.tables.table(work.netted(parts, columns, has_places=False))
        return DeltaTable(name, columns, rows)

    def filled(self, sql: str, given: Mapping[str, str], old: Set[str] = frozenset()) -> str:
        """With the inputs as they are now, but for the `old` ones and those that are `given`."""
        own, present = {**given}, syntax.stubs(sql)
        for stub, one in self.inputs.items():
            if stub in present and stub not in own:
                own[stub] = one.of(self.deltas[stub].old()) if stub in old else one.now()
        return syntax.fill(sql, own)

    def _sides(self, term: Term, old: Set[str]) -> Iterator[tuple[str, int]]:
        if not term.lookup:
            [stub] = term.stubs
            delta, reading = self.deltas[stub], self.inputs[stub]
            for count, rows, weight in ((delta[0], delta.added, 1), (delta[1], delta.removed, -1)):
                if count:
                    yield self.filled(term.sql, {stub: reading.of(rows())}, old), weight
        elif sql := self._narrowed(term, term.lookup):
            yield self.filled(sql, {}, old - term.stubs), 1
            yield self.filled(sql, {}, old), -1

    def _narrowed(self, term: Term, lookup: Lookup) -> str | None:
        """The term's query for the rows that may be touched, if any."""
        probed = {stub for probe in lookup.probes for stub in probe.stubs}
        if term.stubs & self.deltas.keys() - probed:
            return term.sql
        if not (changes := [one for one in map(self.delta, lookup.probes) if one.rows]):
            return None
        if not lookup.key_count:
            return term.sql
        keys = " UNION ".join(one.keys(lookup.key_count) for one in changes)
        if lookup.is_membership:
            if self.tables.connection.rows(f"FROM ({keys}) WHERE #1 IS NULL"):
                return term.sql
            keys += " UNION ALL SELECT NULL"
        return syntax.fill(lookup.restricted, {TOUCHED: self.tables.table(keys)[0]})
