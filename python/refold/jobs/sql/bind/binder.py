"""Decides what each statement is to refold: a query to cut, a definition to hold, or DuckDB's own.

It also finds all that a statement may read or write without refold's seeing it. A script has a run
record only if there is nothing of that kind.
"""

import os
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.bind import effects, loads, paths, pivots, table_tokens
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.expand import Expanded, Held
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.reference import READERS

_WITH_QUERIES = (
    StatementKind.QUERY,
    StatementKind.TABLE,
    StatementKind.COPY,
    StatementKind.INSERT,
    StatementKind.VIEW,
)
_DEFINITIONS = StatementKind.TABLE, StatementKind.VIEW
_CATALOG = re.compile(r"(?i)information_schema|duckdb_|pg_|sqlite_|pragma_")


class BoundStatement(NamedTuple):
    """A statement whose names have been resolved."""

    statement: Statement
    # Its query, if that reads files or stages and may be cut. Otherwise DuckDB gets it as it is.
    query: Expanded | None = None
    # Whether nothing is left to do for it, as for a view that refold holds.
    is_done: bool = False
    # The table that it creates or adds to, if refold may hold that.
    table: FullName | None = None
    # If it is DuckDB's own for want of a parse tree, why.
    obstacle: str | None = None
    # Whether it only lists the values for a PIVOT of its statement.
    is_for_pivot: bool = False
    # Whether it may use any definition, without naming it.
    sees_all: bool = False
    # Whether DuckDB may open files for it that are no file tables.
    opens_files: bool = False
    # Whether it, or the script around it, calls something like a clock.
    is_volatile: bool = False
    # What it may read or write that refold cannot list.
    unseen: Sequence[str] = ()

    @property
    def title(self) -> str:
        """By which its user knows it."""
        statement = self.statement
        if self.is_for_pivot:
            return f"the PIVOT's values on line {statement.line}"
        if statement.kind is StatementKind.TABLE:
            return f"table {statement.name}"
        if statement.kind is StatementKind.COPY and statement.target:
            return statement.target
        word = (
            "query" if statement.kind is StatementKind.QUERY else statement.tokens[0].text.upper()
        )
        if word in ("CREATE", "ALTER", "DROP"):
            word += "".join(f" {one.text.upper()}" for one in statement.tokens[1:2])
        return f"the {word} on line {statement.line}"

    @property
    def target(self) -> str | None:
        """The local path to which it copies, if that is known."""
        copy = self.statement
        return overlap.local_path(copy.target) if _copies_to_path(copy) and copy.target else None

    @property
    def written(self) -> list[str]:
        """The one file or folder that it writes, if that is all that it does."""
        is_known = self.statement.copies_to_one_file or self.statement.copies_to_partitions
        return [os.path.abspath(self.target)] if self.target and is_known else []


class Binder:
    """The binder of one session's statements, which it gets in order."""

    def __init__(
        self,
        catalog: Catalog,
        functions: Functions,
        database: Database,
        lookahead: SessionLookahead,
    ) -> None:
        self._catalog, self._functions, self._database = catalog, functions, database
        self.is_volatile = any(map(functions.is_volatile, lookahead.statements))

    def bind(self, given: Statement) -> BoundStatement:
        self.is_volatile |= self._functions.is_volatile(given)
        given = loads.as_insert(given, self._catalog.held_at, self._database.main)
        statement = (
            paths.spelt_out(given, self._database) if given.kind is StatementKind.COPY else given
        )
        readers = self._functions.table_functions(statement) - READERS.keys()
        bound = self._resolved(statement, readers)
        unseen = [*bound.unseen, *sorted(readers), *self._unseen(bound, statement is not given)]
        return bound._replace(is_volatile=self.is_volatile, unseen=unseen)

    def _resolved(self, statement: Statement, readers: Set[str]) -> BoundStatement:
        kind, catalog = statement.kind, self._catalog
        as_it_is = BoundStatement(statement, opens_files=_may_open_files(statement))
        if readers - {"glob", "read_text", "read_blob"} or effects.sees_catalog(statement):
            return as_it_is._replace(sees_all=True)
        if (kind is StatementKind.TABLE_MACRO and catalog.holds_macro(statement)) or (
            catalog.can_hold and effects.is_about_transaction(statement)
        ):
            return BoundStatement(statement, is_done=True)
        if kind not in _WITH_QUERIES:
            return as_it_is
        sql = statement.query
        name = catalog.place_for(statement) if kind in _DEFINITIONS else None
        if kind is StatementKind.TABLE and (listed := statement.part("list")):
            sql = f"FROM ({sql}\n) AS t{listed}"
        try:
            is_view = kind is StatementKind.VIEW
            query = (
                catalog.expand(sql, name or ()) if is_view else catalog.expand(pivots.marked(sql))
            )
        except (UnsupportedError, RecursionError) as error:
            obstacle = (
                "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            )
            return as_it_is._replace(obstacle=obstacle, unseen=[obstacle])

        unseen = sorted(query.unresolved)
        if not self._functions.are_known(query.tree):
            # An extension's function may be anything, such as a clock.
            self.is_volatile = True
        as_it_is = as_it_is._replace(unseen=unseen)
        if any(map(_CATALOG.match, query.unresolved)):
            return as_it_is._replace(sees_all=True)
        if not (query.references or query.stages()):
            return as_it_is
        if "rowid" in statement.words() and catalog.named_in(statement):
            return as_it_is._replace(obstacle="it asks for a table's rowid")
        opens_files = bool(query.unresolved or readers or kind is StatementKind.INSERT)
        bound = BoundStatement(statement, opens_files=opens_files, unseen=unseen)
        if is_view:
            # A macro may be sought beside the view.
            has_macros = statement.calls() & self._functions.placed_macros()
            if has_macros or not (name and catalog.may_withhold(name)):
                return as_it_is._replace(unseen=[*unseen, f"the files of {statement.name}"])
            catalog.hold(Held(name, statement))
            return bound._replace(is_done=True)
        if kind is StatementKind.INSERT:
            held = catalog.held_at(effects.written_table(statement))
            name = (
                held.name if held and held.columns and statement.tokens[1].word == "into" else None
            )
        return bound._replace(query=query, table=name)

    def _unseen(self, bound: BoundStatement, has_computed_target: bool) -> Iterator[str]:
        statement, kind = bound.statement, bound.statement.kind
        yield from (f"the setting {name}" for name in self._database.unknown_settings())
        if kind is StatementKind.OTHER and not self._is_followed(statement):
            yield "a kind of statement that refold does not follow"
        if kind in (StatementKind.OTHER, StatementKind.SETTING) or bound.obstacle:
            tables = {path[-1].lower() for path in table_tokens.tables_like_paths(statement.tokens)}
            yield from sorted(tables and tables - self._own_names(statement))
        if kind is StatementKind.MACRO and (
            statement.words() & {"select", "from"} or not self._functions.knows_body(statement)
        ):
            yield f"the body of {statement.name}"
        if has_computed_target or (_copies_to_path(statement) and not bound.written):
            yield "the target of a COPY"
        if not bound.is_done and self._catalog.hides_files(statement):
            yield f"the files of {statement.name or 'a prepared statement'}"

    def _is_followed(self, statement: Statement) -> bool:
        """Whether it touches only the databases, and calls only what is known."""
        if not effects.stays_inside(statement) or statement.calls() & READERS.keys():
            return False
        created = (effects.created(statement) or [""])[-1].lower()
        unknown = statement.calls() - self._own_names(statement) - {created}
        return self._functions.are_known_words(unknown)

    def _own_names(self, statement: Statement) -> set[str]:
        """Those of the script's tables, views and macros that it may use."""
        held = self._catalog.named_in(statement)
        return {*self._catalog.made, *(one.name[-1].lower() for one in held)}


def _copies_to_path(statement: Statement) -> bool:
    return statement.kind is StatementKind.COPY and not statement.copies_to_stdout


def _may_open_files(statement: Statement) -> bool:
    is_setup = statement.kind is StatementKind.SETTING or statement.tokens[0].word in (
        "install",
        "load",
    )
    return not is_setup or "variable" in statement.words()
