"""`CREATE TABLE … AS` on the host: who computes the rows, and whether the old table can stay.

A *load* is the host's to compute, as is a table that reads a large one of the host's. So is a large
table on its first run, since storing it twice would cost more than computing it. Any other is a
stage. Each run notes the table's checksum, by which the next one knows what the old table holds.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from refold.cache.keys import key_of
from refold.errors import InputChangedError
from refold.jobs.sql.bind import effects, pivots
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.bind.row_wise import is_load
from refold.jobs.sql.connect.catalog import HostCatalog
from refold.jobs.sql.connect.checksums import Checksum, checksum_of
from refold.jobs.sql.connect.closed_parts import ClosedParts, host_tables, with_calls
from refold.jobs.sql.connect.inputs import marks_of
from refold.jobs.sql.connect.made import Load, MadeTable
from refold.jobs.sql.connect.patch import TablePatch, may_stay
from refold.jobs.sql.connect.request import HostedRequest
from refold.jobs.sql.duck import lists, results, syntax
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.inputs import ScriptTable
from refold.jobs.sql.execute.stages.lasting import LastingTable
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.queries import SessionParts
from refold.run.run import Run

_NOTE = "table"


class _Contents(NamedTuple):
    """The rows that a table has been given: a `version` of a stage, or a query's only result."""

    identity: str
    version: str | None
    has_order: bool


class TableMaker:
    """The maker of one statement's table. `streamed` gives SQL with which the host runs a query."""

    def __init__(
        self,
        query: Expanded,
        request: HostedRequest,
        run: Run,
        parts: SessionParts,
        closed: ClosedParts,
        streamed: Callable[[Expanded], tuple[str, OpenQuery]],
    ) -> None:
        self._query, self._request, self._run, self._parts = query, request, run, parts
        self._host, self._closed, self._streamed = request.host, closed, streamed
        self._database, self._functions = parts.steps.identities
        self._path = effects.created(request.statement) or [""]
        last = run.notes.recall(_NOTE)
        self._last = last and _Contents(*last[0])
        self._last_checksum = last and Checksum(*last[1])
        self._written: _Contents | None = None
        self._source: LastingTable | Load | None = None
        # If set, the old table stays, and then has so many rows.
        self.patch: TablePatch | None = None
        self.rows = 0
        self.is_staged = False
        # Why the host computes it, unless that is a matter of course.
        self.obstacle: str | None = None

    def sql(self, is_forecast: bool) -> str:
        """The host's query for the table's rows. Raises `UnsupportedError` if it is not closed."""
        query, closed = self._query, self._closed
        closed.require_closed(query, query.tree)
        is_staged = (self._last and self._last.version) or pivots.unlisted(query.tree)
        if query.references and not (is_staged or _is_load(query, self._parts)):
            sql, opened = self._by_host
            if not self._last and self._is_costly_to_store(opened):
                self.obstacle = "it is new or edited, and so large that its second run stores it"
            if self.patch or self.obstacle:
                return sql
        try:
            own = closed.own_sql(query, query.tree)
        except UnsupportedError as error:
            # Its subqueries may be closed.
            if query.references and any(map(closed.aggregates, syntax.selects(query.tree)[1:])):
                raise
            self.obstacle = str(error)
            return self._by_host[0]
        if not _is_load(rows := self._parts.catalog.expand(own), self._parts):
            return self._staged(own, is_forecast)
        self._source = self._load(rows, self._by_host[1])
        return self._by_host[0]

    def note_made(self) -> None:
        """Call this in the transaction in which the host has made or patched it."""
        try:
            self._parts.tables.parquet.confirm()
        except InputChangedError:
            return
        written, table = self._written, self._table(HostCatalog(self._host, {}))
        if not (table and (written or self._source)):
            return
        is_untouched = self.patch and not (self.patch.added or self.patch.removed)
        has_order = not written or written.has_order
        checksum = (
            self._last_checksum if is_untouched else checksum_of(self._host, table, has_order)
        )
        if checksum and written:
            self._run.notes.remember(_NOTE, [written, checksum])
        if checksum:
            doubts = self._parts.doubt_checker.doubts_of(table[-1])
            made = MadeTable(checksum, self._source, doubts, self._run.scanner.sizes)
            self._request.made.put(table, made)

    def _table(self, catalog: HostCatalog) -> FullName | None:
        full = catalog.full_name(self._path)
        is_meant = full and (full[0] == "temp") == effects.is_temporary(self._request.statement)
        return full if is_meant else None

    def _old_table(self, rows: int, added: int) -> FullName | None:
        """The one that it replaces, if that is as the last run left it and can take the patch."""
        table, last = self._table(self._request.catalog), self._last_checksum
        if not (table and last and effects.replaces(self._request.statement)):
            return None
        if self._run.options.check or not may_stay(self._host, table, rows, added):
            return None
        return table if checksum_of(self._host, table, last.has_order) == last else None

    @functools.cached_property
    def _by_host(self) -> tuple[str, OpenQuery]:
        """The query as the host runs it. The old table stays if all that it reads is as it was."""
        sql, opened = self._streamed(self._query)
        if identity := self._fingerprint(opened):
            self._written = _Contents(identity, None, True)
        self._parts.stages.is_changing = bool(self._last and self._last != self._written)
        if self._written and self._written == self._last:
            self.rows = self._last_checksum.rows
            self.patch = TablePatch(old) if (old := self._old_table(self.rows, 0)) else None
        return sql, opened

    def _fingerprint(self, opened: OpenQuery) -> str | None:
        """It stands for the query's rows, if anything can."""
        query, catalog, marks = self._query, self._request.catalog, marks_of(opened.tables.values())
        tables = {catalog.full_name(syntax.table_path(use)) for use in host_tables(query.tree)}
        are_tables = all(one and self._host.kind_of(one) == "table" for one in tables)
        if not (are_tables and all(marks.values())) or self._functions.impurity(query.tree):
            return None
        for made in filter(None, map(self._request.made.at, tables)):
            self._run.scanner.count([*made.sizes.items()])
        read = [checksum_of(self._host, one, True) for one in sorted(filter(None, tables))]
        context = self._parts.steps.identities.context_of(query.tree, query.sql)
        given = with_calls(query), [*marks.values()], read, context
        return key_of("table", *given).hex() if all(read) else None

    def _is_costly_to_store(self, opened: OpenQuery) -> bool:
        """A table whose files have deltas already costs no more with a rule."""
        large = [one for one in opened.tables.values() if one.size > costs.SMALL_FILE]
        has_deltas = any(isinstance(one, Table) and one.files.rows for one in large)
        is_costly = large and not (has_deltas or self._closed.ends_in_groups(self._query.tree))
        return bool(is_costly) and not self._run.options.check

    def _staged(self, own: str, is_forecast: bool) -> str:
        main, stages, name = self._database.main, self._parts.stages, self._path[-1]
        self._written, self.is_staged = None, True
        self._closed.execute(f"CREATE TABLE {syntax.identifier(name)} AS {own}")
        held = self._parts.catalog.held_at([name])
        sql = held.sql if held else f"FROM {syntax.identifier(name)}"
        if kind := results.unstorable(columns := main.describe(sql)):
            raise UnsupportedError(f"its table has the type {kind}")
        if held and not is_forecast:
            table = stages.tables[syntax.stage_in(sql)]
            folder = self._request.made.folder(self._run.cache.root)
            self._source, self.rows = LastingTable(table, stages.services.store, folder), table.rows
            identity = table.identity([name for name, _ in columns]).hex()
            self._written = _Contents(identity, table.seen(()).version, table.has_order)
            self.patch = self._patch_for(table, self._written)
        else:
            [(self.rows,)] = main.rows(f"SELECT count(*) FROM ({sql})")
        return results.lend(main, sql, self.rows, self._host, "table")[1:-1]

    def _patch_for(self, table: ScriptTable, now: _Contents) -> TablePatch | None:
        last = self._last
        if not (last and last.version and last.identity == now.identity):
            return None
        if last.version == now.version:
            return TablePatch(old) if (old := self._old_table(table.rows, 0)) else None
        if table.has_order or not (delta := table.since(last.version)):
            return None
        if not (old := self._old_table(table.rows, delta.added_rows)):
            return None
        sides = (
            self._closed.answers.handed_over(f"FROM {one()}")
            for one in (delta.removed, delta.added)
        )
        return TablePatch(old, *sides)

    def _load(self, rows: Expanded, opened: OpenQuery) -> Load | None:
        marks = marks_of(opened.tables.values())
        for load in self._closed.inputs.loads.values():
            if any(marks.setdefault(key, mark) != mark for key, mark in load.marks.items()):
                return None
        state = self._parts.tables.lister.state
        listings = [(one, state(one)) for one in rows.references.values()]
        sql = lists.put_back(with_calls(rows), self._host.lists)
        return (
            Load(sql, self._database.settings(), listings, marks) if all(marks.values()) else None
        )


def _is_load(query: Expanded, parts: SessionParts) -> bool:
    """One with a parameter or a macro could not be read again in another session."""
    database, functions = parts.steps.identities
    is_settled = not (database.main.parameters_in(query.sql) or functions.definitions(query.tree))
    return is_settled and not query.stages() and is_load(query.tree, functions)
