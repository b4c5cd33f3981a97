"""Gives a query's stubs their tables, so that it can be planned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.hidden import with_hidden_columns
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.formats.opening import AnyTable, OpenTables
from refold.jobs.sql.formats.table import OpaqueTable, Table


class OpenQuery(NamedTuple):
    """A query in which each stub stands for a table of any kind."""

    tree: Tree
    sql: str
    tables: Mapping[str, AnyTable]

    @classmethod
    def of(
        cls, query: Expanded, opened: OpenTables, functions: Functions, connection: Connection
    ) -> "OpenQuery":
        """The query with its tables, and with its hidden columns unless they alter its output."""
        tables = {stub: opened.open(reference) for stub, reference in query.references.items()}
        given = cls(query.tree, query.sql, tables)
        if not (found := with_hidden_columns(query.tree, given.split, functions, connection)):
            return given
        new = cls(found[0], connection.render(found[0]), tables | found[1])
        before, after = (one._columns(opened, connection) for one in (given, new))
        return new if before in (None, after) else given

    @property
    def split(self) -> dict[str, Table]:
        return {stub: table for stub, table in self.tables.items() if isinstance(table, Table)}

    def whole(self, opened: OpenTables) -> str:
        """SQL with which DuckDB runs it without steps."""
        return syntax.fill(self.sql, {stub: opened.whole(one) for stub, one in self.tables.items()})

    def _columns(self, opened: OpenTables, connection: Connection) -> Columns | None:
        sources = {
            stub: one.empty(one.columns) if isinstance(one, Table) else opened.whole(one)
            for stub, one in self.tables.items()
        }
        try:
            return connection.describe(syntax.fill(self.sql, sources))
        except (duckdb.BinderException, duckdb.CatalogException):
            return None


class BoundQuery(NamedTuple):
    """A query in which each stub stands for a table that refold can read by splits."""

    tree: Tree
    tables: Mapping[str, Table]
    # The others, which DuckDB has read into temporary tables.
    loaded: Sequence[OpaqueTable]


def bind_tables(query: OpenQuery, opened: OpenTables, connection: Connection) -> BoundQuery:
    """Raises `UnsupportedError` if most of the input is for DuckDB alone."""
    tree: Tree = syntax.copy(query.tree)
    opaque = {stub: one for stub, one in query.tables.items() if isinstance(one, OpaqueTable)}
    is_most = sum(t.size for t in opaque.values()) >= sum(t.size for t in query.split.values())
    if opaque and (is_most or not all(table.found for table in opaque.values())):
        raise UnsupportedError(next(iter(opaque.values())).reason)
    loaded = []
    for node in syntax.walk(tree):
        if table := opaque.get(syntax.stub_of(node, "t") or ""):
            name = node["table_name"].replace("_t", "_u")
            connection.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM {opened.whole(table)}")
            syntax.rename(node, name)
            loaded.append(table)
    return BoundQuery(tree, query.split, loaded)
