"""Makes a statement ready for DuckDB to run as it is, but that refold reads its file tables."""

import duckdb

from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.caution import Caution
from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.bind.standing import StandingTables
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.opening import AnyTable, OpenTables, TableServices
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import Table


class Handover:
    """One session's way to hand statements to DuckDB whole."""

    def __init__(
        self, catalog: Catalog, guard: Guard, caution: Caution, services: TableServices
    ) -> None:
        self._catalog, self._guard, self._caution, self._services = (
            catalog,
            guard,
            caution,
            services,
        )
        self._main = services.inference.database.main
        self._standing = StandingTables(self._main, services.lister)
        self._may_have_written = False

    def begin(self, statement: Statement) -> None:
        """Call this before any statement."""
        if self._may_have_written:
            self._standing.refresh(OpenTables(self._services))
        self._may_have_written = "copy" in statement.words()

    def prepare(self, bound: BoundStatement, opened: OpenTables) -> str:
        """Has DuckDB create the deferred definitions that it needs, and gives its own SQL."""
        for definition in self._catalog.take_deferred(bound.statement.words() | bound.needs):
            self._main.execute(self._sql(definition, opened))
            self._catalog.made.add(definition.name)
        return self._sql(bound.statement, opened)

    def _sql(self, statement: Statement, opened: OpenTables) -> str:
        catalog, read = self._catalog, list[AnyTable]()

        def sql_for(reference: Reference) -> str | None:
            if statement.is_definition and not self._may_stand(statement, reference):
                return None
            read.append(table := opened.open(reference))
            if statement.is_definition:
                return self._standing.name_for(reference, opened)
            return opened.whole(_with_filename(table) if "filename" in statement.words() else table)

        catalog.define_log_readers(sql := catalog.with_tables(statement, sql_for))
        self._guard.note_unlisted([sql])
        if catalog.hides_files(statement):
            name = statement.name or "a prepared statement"
            whole = (
                f"holds {name}, and runs it whole"
                if read
                else f"reads the files of {name} on its own"
            )
            self._services.report.note_reason(f"DuckDB {whole}")
        if self._caution.is_needed(read):
            try:
                query = catalog.expand(statement.part("query"))
                tables = {stub: opened.open(one) for stub, one in query.references.items()}
                self._caution.require_sure(statement, query.tree, tables)
            except (UnsupportedError, RecursionError, duckdb.Error):
                self._caution.require_sure_of_words(statement, read)
        return sql

    def _may_stand(self, definition: Statement, reference: Reference) -> bool:
        """A macro may name files that a later statement writes."""
        is_there = definition.kind is StatementKind.VIEW or self._services.lister.has_files(
            reference
        )
        return is_there and not self._catalog.may_outlast(definition)


def _with_filename(table: AnyTable) -> AnyTable:
    """DuckDB's own readers have that column without being asked."""
    is_text = isinstance(table, Table) and table.reference.format in ("csv", "json")
    if isinstance(table, Table) and is_text and "filename" not in map(str.lower, table.columns):
        return table.with_filename("filename")
    return table
