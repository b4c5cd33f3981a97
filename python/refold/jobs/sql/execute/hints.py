"""Sentences on what may have made DuckDB refuse a query."""

import os
import re
from collections.abc import Iterable, Mapping, Set

import duckdb

from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Connection, first_line
from refold.jobs.sql.duck.syntax import mentions
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.table import OpaqueTable, Table

_DAMAGE = re.compile(r"(?i)TProtocol|TTransport|compress|corrupt|parquet|out of buffer|\bpage\b")


def reasons(tables: Iterable[AnyTable]) -> list[str]:
    return [*dict.fromkeys(one.reason for one in tables if isinstance(one, OpaqueTable))]


def on_query(query: OpenQuery, error: Exception, connection: Connection) -> list[str]:
    return [
        *_on_text(query.sql, mentions(query.tree), query.split, str(error), connection),
        *reasons(query.tables.values()),
        *_on_damage(query.split.values(), str(error), connection),
        *dict.fromkeys(f"{one.name} is empty." for one in query.split.values() if not one.size),
    ]


def on_stored(tables: Iterable[Table], query: OpenQuery, error: Exception) -> list[str]:
    """For a query on a script's tables, which come from these files. It goes by names."""
    names = mentions(query.tree) if re.search("VARCHAR|convert string", str(error)) else set()
    texts = (pair for table in tables for pair in table.schema.why_text.items())
    return [*dict.fromkeys(why for name, why in texts if name.lower() in names)]


def _on_damage(tables: Iterable[Table], error: str, connection: Connection) -> list[str]:
    """DuckDB does not say in which Parquet file it has met a damaged page."""
    parquet = [one for one in tables if isinstance(one, ParquetTable) and _DAMAGE.search(error)]
    for path in (found.path for table in parquet for found in table.found):
        source = syntax.call("read_parquet", syntax.exactly(path), {})
        try:
            if os.path.isfile(path):
                connection.execute(f"SELECT max(hash(*COLUMNS(*))) FROM {source}")
        except duckdb.Error:
            return [f"{path} is damaged."]
    return []


def _on_text(
    sql: str, names: Set[str], tables: Mapping[str, Table], error: str, connection: Connection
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
        (table, name): why
        for table in tables.values()
        for name, why in table.schema.why_text.items()
        if name.lower() in names
    }
    other = complaint(texts.keys())

    def is_at_fault(table: Table, name: str) -> bool:
        value = table.schema.causes.get(name, "").rpartition(" in ")[0]
        is_quoted = bool(value) and value[1:-1] in error and "Conversion Error" in error
        is_nested = value[1:].startswith(("{", "[")) and "Malformed JSON" in error
        return is_quoted or is_nested or complaint(texts.keys() - {(table, name)}) != other

    return [*dict.fromkeys(why for one, why in texts.items() if is_at_fault(*one))]
