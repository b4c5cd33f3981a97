"""Evaluates the terms of a linear query's delta."""

import functools
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns, Connection
from refold.jobs.sql.execute.stages import costs, work
from refold.jobs.sql.execute.stages.inputs import FileInput, InputColumns, InputDelta, KeyList
from refold.jobs.sql.execute.stages.storage import WEIGHT
from refold.jobs.sql.execute.stages.work import NoGainError, WorkTables
from refold.jobs.sql.plan.stages.linear import TOUCHED, LinearQuery, Lookup, Restricted, Term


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

    def values_passed(self, query: LinearQuery) -> int:
        """About so many values would be read for its delta. Each term runs twice.

        Of a stage, and of a table whose keys are looked up, that is little but the key.
        """
        count = 0
        for term in (term for term in query.terms if term.stubs & self.deltas.keys()):
            sought = term.lookup.restricted.columns if term.lookup else {}
            for stub in query.stubs if term.lookup else query.stubs - term.stubs:
                source, names = self.inputs[stub]
                is_whole = isinstance(source, FileInput) and stub not in sought
                count += 2 * source.rows * (len(names) if is_whole else 1)
        return count

    def delta(self, query: LinearQuery) -> DeltaTable:
        columns = [(f"x{index}", kind) for index, kind in enumerate(query.types)]
        parts, room = [work.weighted(results.no_rows(columns), columns, 0)], self.most_rows
        old = {stub for stub in query.stubs if stub in self.deltas}
        for term in (term for term in query.terms if term.stubs & old):
            for sql, weight in self._sides(term, old, len(query.stubs) > 1):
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

    def restricted(self, query: Restricted, touched: str, old: Set[str] = frozenset()) -> str:
        """For the keys in the table `touched`."""
        given, connection = {TOUCHED: touched}, self.tables.connection
        for stub, (name, number) in query.columns.items():
            sql, one = f"SELECT #{number + 1} FROM {touched}", self.inputs[stub]
            [(_, kind)] = connection.describe(sql)
            keys = KeyList(kind, functools.partial(_values, connection, sql))
            if rows := one.input.looked_up(
                name, keys, self.deltas[stub].since if stub in old else None
            ):
                given[stub] = one.of(rows)
        return self.filled(query.sql, given, old)

    def _sides(self, term: Term, old: Set[str], is_joined: bool) -> Iterator[tuple[str, int]]:
        if not term.lookup:
            [stub] = term.stubs
            for rows, weight in self._changed_rows(stub, is_joined):
                yield self.filled(term.sql, {stub: rows}, old), weight
        elif (touched := self._touched(term, term.lookup)) is not None:
            for stubs, weight in ((old - term.stubs, 1), (old, -1)):
                query = term.lookup.restricted if touched else Restricted(term.sql, {})
                yield self.restricted(query, touched, stubs), weight

    def _changed_rows(self, stub: str, is_joined: bool) -> Iterator[tuple[str, int]]:
        """A row whose change lies in other columns is not worth a join."""
        delta, one = self.deltas[stub], self.inputs[stub]
        sides = (delta.added_rows, delta.added, 1), (delta.removed_rows, delta.removed, -1)
        found = [(one.of(rows()), weight) for count, rows, weight in sides if count]
        columns = [column for column in one.input.columns if column[0] in one.names]
        if is_joined and len(found) == 2 and columns and not results.has_states(columns):
            parts = (work.weighted(rows, columns, weight) for rows, weight in found)
            name, _ = self.tables.table(work.netted(parts, columns, has_places=False))
            weights = self.tables.connection.rows(f"SELECT DISTINCT {WEIGHT} FROM {name}")
            found = [(one.of(f"{name} WHERE {WEIGHT} = {weight}"), weight) for (weight,) in weights]
        yield from found

    def _touched(self, term: Term, lookup: Lookup) -> str | None:
        """A table of the keys that are touched. It is empty text for all, and None for none."""
        probed = {stub for probe in lookup.probes for stub in probe.stubs}
        if term.stubs & self.deltas.keys() - probed:
            return ""
        if not (changes := [one for one in map(self.delta, lookup.probes) if one.rows]):
            return None
        if not lookup.key_count:
            return ""
        keys = " UNION ".join(one.keys(lookup.key_count) for one in changes)
        if lookup.is_membership:
            if self.tables.connection.rows(f"FROM ({keys}) WHERE #1 IS NULL"):
                return ""
            keys += " UNION ALL SELECT NULL"
        return self.tables.table(keys)[0]


def _values(connection: Connection, sql: str) -> list[object]:
    return connection.rows(f"SELECT list(#1) FROM ({sql})")[0][0] or []
