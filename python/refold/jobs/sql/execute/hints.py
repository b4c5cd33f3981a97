"""Finds the columns whose being text makes DuckDB refuse a query."""

from collections.abc import Mapping, Set

import duckdb

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Connection, first_line
from refold.jobs.sql.formats.table import Table


def on_text(
    sql: str, names: Set[str], tables: Mapping[str, Table], connection: Connection
) -> list[str]:
    """A sentence for each. `names` are those that `sql` mentions."""

    def complaint(untyped: Set[tuple[Table, str]]) -> str | None:
        empty = {}
        for stub, table in tables.items():
            types = table.columns | {name: '"NULL"' for own, name in untyped if own is table}
            empty[stub] = results.no_rows(list(types.items()))
        try:
            connection.describe(syntax.fill(sql, empty))
        except duckdb.Error as error:
            return first_line(error)
        return None

    texts = {
        (table, name): table.why_text(name)
        for table in tables.values()
        for name, kind in table.stored.items()
        if kind in ("VARCHAR", "JSON") and name.lower() in names
    }
    other = complaint(texts.keys())
    return [why for one, why in texts.items() if why and complaint(texts.keys() - {one}) != other]
