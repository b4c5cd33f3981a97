"""Decides what each statement is to refold: a query to cut, a definition to defer, or DuckDB's own.

It also finds all that a statement may read or write without refold's seeing it. A script has a run
record only if there is nothing of that kind.
"""

import os
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.bind import loads, paths
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.outlook import Outlook
from refold.jobs.sql.bind.row_wise import is_row_wise
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.reference import READERS, reader_of

_WITH_QUERIES = (
    StatementKind.QUERY,
    StatementKind.TABLE,
    StatementKind.COPY,
    StatementKind.INSERT,
    StatementKind.VIEW,
)
_CATALOG = re.compile(r"(?i)information_schema|duckdb_|pg_|sqlite_|pragma_")
_FILE_FUNCTIONS = {*READERS}


class BoundStatement(NamedTuple):
    """A statement whose names have been resolved."""

    statement: Statement
    # Its query, if that has file tables and may be cut. Otherwise DuckDB gets it as it is.
    query: Expanded | None = None
    # Whether it is a definition that DuckDB gets only if something needs it.
    is_deferred: bool = False
    # If it is DuckDB's own for want of a parse tree, why.
    obstacle: str | None = None
    # Deferred definitions that it may use without naming them.
    needs: Set[str] = frozenset()
    # Whether DuckDB may open files for it that are no file tables.
    opens_files: bool = False
    # Whether it, or the script around it, calls something like a clock.
    is_volatile: bool = False
    # What it may read or write that refold cannot list.
    unseen: Sequence[str] = ()

    @property
    def target(self) -> str | None:
        """The local path to which it copies, if that is known."""
        copy = self.statement
        return overlap.local_path(copy.target) if _copies_to_path(copy) and copy.target else None

    @property
    def written(self) -> list[str]:
        """The one file that it writes, if that is all that it does."""
        return (
            [os.path.abspath(self.target)]
            if self.target and self.statement.copies_to_one_file
            else []
        )


class Binder:
    """The binder of one session's statements, which it gets in order."""

    def __init__(
        self, catalog: Catalog, functions: Functions, database: Database, outlook: Outlook
    ) -> None:
        self._catalog, self._functions, self._database = catalog, functions, database
        self.is_volatile = any(map(functions.is_volatile, outlook.statements))

    def bind(self, given: Statement, index: int) -> BoundStatement:
        """`index` is its place in the session."""
        self.is_volatile |= self._functions.is_volatile(given)
        given = loads.as_insert(given, self._database)
        statement = (
            paths.spelt_out(given, self._database) if given.kind is StatementKind.COPY else given
        )
        readers = self._functions.table_functions(statement) - _FILE_FUNCTIONS
        bound = self._resolved(statement, readers, index)
        unseen = [*bound.unseen, *sorted(readers), *self._unseen(bound, statement is not given)]
        return bound._replace(is_volatile=self.is_volatile, unseen=unseen)

    def _resolved(self, statement: Statement, readers: Set[str], index: int) -> BoundStatement:
        kind, catalog = statement.kind, self._catalog
        as_it_is = BoundStatement(statement, opens_files=_may_open_files(statement))
        if readers - {"glob", "read_text", "read_blob"} or statement.shows():
            # It may ask the catalog for anything.
            return as_it_is._replace(needs=set(catalog.deferred))
        if kind is StatementKind.TABLE_MACRO and self._defers_macro(statement):
            return BoundStatement(statement, is_deferred=True)
        if kind not in _WITH_QUERIES:
            return as_it_is
        try:
            query = catalog.expand(statement.part("query") or f"FROM {statement.part('name')}")
        except (UnsupportedError, RecursionError) as error:
            obstacle = (
                "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            )
            return as_it_is._replace(obstacle=obstacle, unseen=[obstacle])

        unseen = sorted(query.strangers)
        if not self._functions.are_known(query.tree):
            # An extension's function may be anything, such as a clock.
            self.is_volatile = True
        as_it_is = as_it_is._replace(unseen=unseen)
        if any(map(_CATALOG.match, query.strangers)):
            return as_it_is._replace(needs=set(catalog.deferred))
        if not query.references:
            return as_it_is
        opens_files = bool(query.strangers or readers or kind is StatementKind.INSERT)
        bound = BoundStatement(statement, opens_files=opens_files, unseen=unseen)
        is_load = kind is StatementKind.TABLE and is_row_wise(query.tree, self._functions)
        if catalog.may_defer(statement) and (
            kind is StatementKind.VIEW or (is_load and catalog.stays_as_loaded(index, query))
        ):
            return bound._replace(is_deferred=True)
        if kind is StatementKind.VIEW or (
            kind is StatementKind.TABLE and statement.name in catalog.deferred
        ):
            return as_it_is._replace(unseen=[*unseen, f"the files of {statement.name}"])
        return bound._replace(query=query)

    def _defers_macro(self, macro: Statement) -> bool:
        has_path = any(reader_of(token.string or "") for token in macro.tokens)
        reads_files = has_path or macro.words() & {*_FILE_FUNCTIONS, *self._catalog.deferred}
        return bool(reads_files) and self._catalog.may_defer(macro)

    def _unseen(self, bound: BoundStatement, has_computed_target: bool) -> Iterator[str]:
        statement, kind = bound.statement, bound.statement.kind
        yield from (f"the setting {name}" for name in self._database.unknown_settings())
        if kind is StatementKind.OTHER:
            yield "a kind of statement that refold does not follow"
        if kind is StatementKind.MACRO and (
            statement.words() & {"select", "from"} or not self._functions.knows_body(statement)
        ):
            yield f"the body of {statement.name}"
        if has_computed_target or (_copies_to_path(statement) and not bound.written):
            yield "the target of a COPY"
        if not bound.is_deferred and self._catalog.hides_files(statement):
            yield f"the files of {statement.name or 'a prepared statement'}"


def _copies_to_path(statement: Statement) -> bool:
    return statement.kind is StatementKind.COPY and not statement.copies_to_stdout


def _may_open_files(statement: Statement) -> bool:
    is_setup = statement.kind is StatementKind.SETTING or statement.tokens[0].word in (
        "install",
        "load",
    )
    return not is_setup or "variable" in statement.words()
