"""Where a statement's result goes: into a table that refold holds, or through DuckDB."""

import dataclasses

from refold.jobs.sql.bind import effects
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.expand import Held
from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.bind.handover import Handover
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.statements import StatementKind
from refold.jobs.sql.execute.sender import Sender
from refold.jobs.sql.execute.stages.statement import StagedResult
from refold.jobs.sql.execute.statement import Recipient
from refold.jobs.sql.formats.opening import OpenTables


class Delivery:
    """The recipients of one session's statements."""

    def __init__(
        self, main: Connection, catalog: Catalog, handover: Handover, guard: Guard, sender: Sender
    ) -> None:
        self._main, self._catalog, self._handover = main, catalog, handover
        self._guard, self.sender = guard, sender

    def recipient(self, bound: BoundStatement, opened: OpenTables) -> Recipient:
        def deliver(result: StagedResult, is_dry: bool) -> bool:
            name, has_run = bound.table if result.is_stored else None, False
            if not name or self.must_be_real(bound):
                if bound.query and not name:
                    self._handover.release_target(bound, opened)
                has_run = self._send(bound, result, is_dry)
            if name:
                self._handover.doubt_checker.pass_on(bound.statement, syntax.stage_in(result.sql))
                self.hold(bound, result.sql, self._main.describe(result.sql))
            return has_run

        return Recipient(
            lambda result: deliver(result, False), lambda result: deliver(result, True)
        )

    def must_be_real(self, bound: BoundStatement) -> bool:
        """Whether DuckDB needs its table too. One that it has a copy of may have got an index."""
        assert bound.table
        is_insert = bound.statement.kind is StatementKind.INSERT
        old = self._catalog.held_at(bound.table) if is_insert else None
        return bool(old and old.is_copied) or not self._catalog.may_withhold(bound.table)

    def hold(self, bound: BoundStatement, sql: str, columns: Columns) -> None:
        """Make the rows of `sql` its table's, or add them to that."""
        assert bound.table
        catalog, held = self._catalog, Held(bound.table, bound.statement, [sql], columns)
        if bound.statement.kind is StatementKind.INSERT:
            old = catalog.held_at(bound.table)
            assert old
            held = dataclasses.replace(old, parts=[*(old.parts or ()), sql])
        catalog.hold(dataclasses.replace(held, is_real=self.must_be_real(bound)))

    def note_created(self, bound: BoundStatement) -> None:
        """DuckDB has run it as it is. A table that it has made empty may get stages as its rows."""
        statement, catalog = bound.statement, self._catalog
        if statement.kind is not StatementKind.OTHER or not (path := effects.created(statement)):
            return
        catalog.note_made(".".join(path).lower())
        if catalog.can_hold and not effects.has_constraints(statement):
            name = catalog.names.for_new(path, effects.is_temporary(statement))
            if name and catalog.names.meaning(name):
                catalog.hold(Held(name, statement, [], catalog.names.columns(name), is_real=True))

    def _send(self, bound: BoundStatement, result: StagedResult, is_dry: bool) -> bool:
        statement = bound.statement
        sql = statement.with_query(result.sql) if bound.query else result.sql
        with self._guard.running(statement):
            send = self.sender.rehearse if is_dry else self.sender.send
            return send(statement, sql, result.fingerprint)
