"""Makes a statement ready for DuckDB to run as it is, but that refold reads its file tables."""

import duckdb

from refold.jobs.sql.bind import effects, names
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.definition_tables import DefinitionTables
from refold.jobs.sql.bind.doubt_checker import DoubtChecker
from refold.jobs.sql.bind.expand import Held
from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.bind.provided import ProvidedMacros
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.opening import AnyTable, OpenTables, TableServices
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.reference import LOG_READERS, Reference
from refold.jobs.sql.formats.table import Table


class Handover:
    """The preparer of the statements that DuckDB runs whole in one session."""

    def __init__(
        self,
        catalog: Catalog,
        provided: ProvidedMacros,
        guard: Guard,
        doubt_checker: DoubtChecker,
        services: TableServices,
    ) -> None:
        self._catalog, self._provided, self._guard = catalog, provided, guard
        self.doubt_checker, self._services = doubt_checker, services
        self._main = services.inference.database.main
        self._definition_tables = DefinitionTables(self._main, services.lister)
        self._may_have_written = False
        # The names of the tables that came from files, and that are DuckDB's now.
        self.given_up: set[str] = set()

    def begin(self, statement: Statement) -> None:
        """Call this before any statement."""
        if self._may_have_written:
            self._definition_tables.refresh(OpenTables(self._services))
        self._may_have_written = "copy" in statement.words()

    def prepare(self, bound: BoundStatement, opened: OpenTables) -> str:
        """Gives DuckDB what it needs of the definitions that are held, and gives its own SQL."""
        self._release(bound, opened)
        return self._sql(bound.statement, opened)

    def needed(self, bound: BoundStatement) -> list[Held]:
        catalog = self._catalog
        return catalog.all_held() if bound.sees_all else catalog.named_in(bound.statement)

    def _release(self, bound: BoundStatement, opened: OpenTables) -> None:
        """A table that the statement cannot change stays known as the stages that it came from."""
        catalog, statement = self._catalog, bound.statement
        if dropped := catalog.held_at(effects.dropped(statement)):
            if not (dropped.is_real or dropped.is_view):
                catalog.names.drop("VIEW", dropped.name)
                catalog.names.create("TABLE", dropped.name, "SELECT 1")
            catalog.forget(dropped)
            return
        named = self.needed(bound)
        self._create(named, {*catalog.macros} if bound.sees_all else statement.words(), opened)
        target = effects.written_table(statement) or effects.created(statement)
        if target and not statement.writes_in_cte:
            self._give_up(self._targets(statement, target))
        elif not (effects.only_reads(statement) or statement.is_definition):
            moves = statement.tokens[0].word in ("attach", "detach", "drop", "alter", "execute")
            self._give_up([*named, *(one for one in catalog.all_held() if one.is_real and moves)])

    def release_target(self, bound: BoundStatement, opened: OpenTables) -> None:
        """For a statement whose query has all its definitions put in."""
        statement = bound.statement
        if statement.kind in (StatementKind.TABLE, StatementKind.INSERT):
            target = effects.written_table(statement) or effects.created(statement) or [""]
            self._create(held := self._targets(statement, target), set(), opened)
            self._give_up(held)
            self.given_up.add(target[-1].lower())

    def _targets(self, statement: Statement, name: list[str]) -> list[Held]:
        """A table is created in the first schema of the search path, and found in any."""
        catalog = self._catalog
        if effects.created(statement) and catalog.held_at(name):
            name = [*(catalog.names.for_new(name, effects.is_temporary(statement)) or name)]
        return [*filter(None, [catalog.held_at(name)])]

    def _give_up(self, held: list[Held]) -> None:
        for one in held:
            self._catalog.forget(one)
            self.given_up |= {one.name[-1].lower()} if one.parts else set()

    def _create(self, held: list[Held], words: set[str], opened: OpenTables) -> None:
        """With what they use in turn, and the table macros among these `words`."""
        catalog = self._catalog
        for name in [name for name in catalog.macros if name in words]:
            if macro := catalog.macros.pop(name, None):
                self._define(macro, opened)
                catalog.note_made(name)
        for one in held:
            if catalog.held_at(one.name) is not one:
                continue
            if one.is_real:
                catalog.note_real(one)
            elif one.is_view:
                catalog.forget(one)
                catalog.names.drop("VIEW", one.name)
                self._define(_at(one.statement, one.name, self._main.raw), opened)
            else:
                query = catalog.expand(one.sql)
                tables = {stub: opened.open(own) for stub, own in query.references.items()}
                self.doubt_checker.require_sure(one.statement, query.tree, tables)
                sql = syntax.fill(query.sql, {s: opened.whole(own) for s, own in tables.items()})
                catalog.names.drop("VIEW", one.name)
                catalog.names.create("TABLE", one.name, sql)
                catalog.note_real(one)

    def _define(self, definition: Statement, opened: OpenTables) -> None:
        self._create(self._catalog.named_in(definition), definition.words(), opened)
        self._main.execute(self._sql(definition, opened))

    def _sql(self, statement: Statement, opened: OpenTables) -> str:
        catalog, read = self._catalog, list[AnyTable]()
        if statement.is_definition:
            catalog.note_definition(statement)

        def sql_for(reference: Reference) -> str | None:
            if statement.is_definition and not self._may_be_macro(statement, reference):
                return None
            read.append(table := opened.open(reference))
            if statement.is_definition:
                return self._definition_tables.name_for(reference, opened)
            return opened.whole(_with_filename(table) if "filename" in statement.words() else table)

        self._provided.define_log_readers(sql := catalog.with_tables(statement, sql_for))
        self._guard.note_unlisted([sql])
        if catalog.hides_files(statement):
            name = statement.name or "a prepared statement"
            whole = (
                f"holds {name}, and runs it whole"
                if read
                else f"reads the files of {name} on its own"
            )
            self._services.report.note_reason(f"DuckDB {whole}")
        if self.doubt_checker.is_needed(read):
            try:
                query = catalog.expand(statement.part("query"))
                tables = {stub: opened.open(one) for stub, one in query.references.items()}
                self.doubt_checker.require_sure(statement, query.tree, tables)
            except (UnsupportedError, RecursionError, duckdb.Error):
                self.doubt_checker.require_sure_of_words(statement, read)
        return sql

    def _may_be_macro(self, definition: Statement, reference: Reference) -> bool:
        """A macro may name files that a later statement writes."""
        is_there = definition.kind is StatementKind.VIEW or self._services.lister.state(reference)
        return bool(is_there) and not self._catalog.may_outlast(definition)


def _with_filename(table: AnyTable) -> AnyTable:
    """DuckDB's own readers have that column without being asked."""
    if not isinstance(table, Table) or table.reference.function in LOG_READERS:
        return table
    has_it = isinstance(table, ParquetTable) and table.is_duckdbs
    if has_it or "filename" in map(str.lower, table.columns):
        return table
    return table.with_filename("filename")


def _at(view: Statement, name: names.FullName, connection: duckdb.DuckDBPyConnection) -> Statement:
    """The search path may have moved since."""
    return statements.split(connection, view.with_part("name", names.spelt(name)))[0]
