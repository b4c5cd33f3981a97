"""Evaluates the terms of a linear query's delta."""

import functools
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns, Connection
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

    def passing_seconds(self, query: LinearQuery) -> float:
        """About how long one thread would take to read the inputs of its terms."""
        seconds = 0.0
        for term in (term for term in query.terms if term.stubs & self.deltas.keys()):
            sought = term.lookup.restricted.columns if term.lookup else term.links
            for stub in query.stubs if term.lookup else query.stubs - term.stubs:
                # A term runs twice, but what a table's delta is joined with is sought once.
                times = 1 if stub in sought and not term.lookup else 2
                seconds += times * self.inputs[stub].passing_seconds(stub in sought)
        return seconds

    def delta(self, query: LinearQuery) -> DeltaTable:
        columns = [(f"x{index}", kind) for index, kind in enumerate(query.types)]
        parts, room = [work.weighted(results.no_rows(columns), columns, 0)], self.most_rows
        old = {stub for stub in query.stubs if stub in self.deltas}
        terms = [term for term in query.terms if term.stubs & old]
        touched = [term.lookup and self._touched(term, term.lookup) for term in terms]
        for term, keys in zip(terms, touched, strict=True):
            others = (self.inputs[stub].input.rows for stub in query.stubs - term.stubs)
            if keys == "" and max(others, default=0) > costs.FEW_ROWS:
                raise NoGainError("a change to a join or a subquery reaches all its rows")
        for term, keys in zip(terms, touched, strict=True):
            is_joined = len(query.stubs) > 1
            sides = (
                self._of_lookup(term, keys, old)
                if term.lookup
                else self._of_table(term, old, is_joined)
            )
            for sql, weight in sides:
                name, rows = self._at_most(results.renamed(sql, columns), room)
                room -= rows
                parts.append(work.weighted(name, columns, weight))
            old -= term.stubs
        name, rows = self.tables.table(work.netted(parts, columns, has_places=False))
        return DeltaTable(name, columns, rows)

    def _at_most(self, rows: str, most: int) -> tuple[str, int]:
        name, count = self.tables.table(f"FROM {rows} LIMIT {most + 1}")
        if count > most:
            raise NoGainError("the change reaches too many of its rows")
        return name, count

    def filled(self, sql: str, given: Mapping[str, str], old: Set[str] = frozenset()) -> str:
        """With the inputs as they are now, but for the `old` ones and those that are `given`."""
        own, present = {**given}, syntax.stubs(sql)
        for stub, one in self.inputs.items():
            if stub in present and stub not in own:
                own[stub] = one.of(self.deltas[stub].old()) if stub in old else one.now()
        return syntax.fill(sql, own)

    def restricted(self, query: Restricted, touched: str, old: Set[str] = frozenset()) -> str:
        """For the keys in the table `touched`."""
        keys = {
            stub: (name, f"SELECT #{at + 1} FROM {touched}")
            for stub, (name, at) in query.columns.items()
        }
        return self.filled(query.sql, {TOUCHED: touched, **self._looked_up(keys, old)}, old)

    def _looked_up(self, keys: Mapping[str, tuple[str, str]], old: Set[str]) -> dict[str, str]:
        """`keys` has, by stub, a column and a query for its values. Not every input takes them."""
        found, connection = {}, self.tables.connection
        for stub, (name, sql) in keys.items():
            if isinstance(source := (one := self.inputs[stub]).input, FileInput):
                [(_, kind)] = connection.describe(sql)
                values = KeyList(kind, functools.partial(_values, connection, sql))
                if rows := source.looked_up(
                    name, values, self.deltas[stub].since if stub in old else None
                ):
                    found[stub] = one.of(rows)
        return found

    def _of_table(self, term: Term, old: Set[str], is_joined: bool) -> Iterator[tuple[str, int]]:
        [stub] = term.stubs
        if not (sides := [*self._changed_rows(stub, is_joined)]):
            return
        changed = " UNION ALL ".join(f"FROM {rows}" for rows, _ in sides)
        keys = {
            other: (name, f"SELECT DISTINCT {syntax.identifier(own)} FROM ({changed})")
            for other, (name, own) in term.links.items()
        }
        found = self._looked_up(keys, old)
        given = {other: self._at_most(rows, self.most_rows)[0] for other, rows in found.items()}
        for rows, weight in sides:
            yield self.filled(term.sql, {**given, stub: rows}, old), weight

    def _of_lookup(
        self, term: Term, touched: str | None, old: Set[str]
    ) -> Iterator[tuple[str, int]]:
        assert term.lookup
        query = term.lookup.restricted if touched else Restricted(term.sql, {})
        for stubs, weight in ((old - term.stubs, 1), (old, -1)) if touched is not None else ():
            yield self.restricted(query, touched or "", stubs), weight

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
