"""Sentences on what may have made DuckDB refuse a query."""

from collections.abc import Iterable, Mapping, Set

import duckdb

from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Connection, first_line
from refold.jobs.sql.duck.syntax import mentions
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.table import OpaqueTable, Table


def reasons(tables: Iterable[AnyTable]) -> list[str]:
    return [*dict.fromkeys(one.reason for one in tables if isinstance(one, OpaqueTable))]


def on_query(query: Expanded, tables: Mapping[str, AnyTable], connection: Connection) -> list[str]:
    split = {stub: table for stub, table in tables.items() if isinstance(table, Table)}
    return [
        *_on_text(query.sql, mentions(query.tree), split, connection),
        *reasons(tables.values()),
    ]


def _on_text(
    sql: str, names: Set[str], tables: Mapping[str, Table], connection: Connection
) -> list[str]:
    """A sentence for each column whose being text is at fault. `names` are those in `sql`."""

    def complaint(untyped: Set[tuple[Table, str]]) -> str | None:
        empty = {}
        for stub, table in tables.items():
            types = {**table.columns} | {name: '"NULL"' for own, name in untyped if own is table}
            empty[stub] = results.no_rows(list(types.items()))
        try:
            connection.describe(syntax.fill(sql, empty))
        except duckdb.Error as error:
            return first_line(error)
        return None

    texts = {
        (table, name): table.schema.why_text(name)
        for table in tables.values()
        for name, kind in table.schema.columns.items()
        if kind in ("VARCHAR", "JSON") and name.lower() in names
    }
    other = complaint(texts.keys())
    return [why for one, why in texts.items() if why and complaint(texts.keys() - {one}) != other]
