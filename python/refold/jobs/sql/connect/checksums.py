"""A checksum of all the values in a table of the host's. Each takes about a nanosecond."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from refold.cache.keys import key_of
from refold.jobs.sql.bind import names
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns

# DuckDB gives one hash to some different values of these, such as an empty list and NULL.
_HASHED_LOOSELY = re.compile(r"\[|STRUCT|TUPLE|MAP|UNION|INTERVAL|TIME WITH|VARIANT|GEOMETRY")


class Checksum(NamedTuple):
    """It covers the columns' names and types, and the order of the rows if it `has_order`."""

    digest: str
    rows: int
    has_order: bool


def checksum_of(host: Host, table: Sequence[str], has_order: bool) -> Checksum | None:
    """None for a table with a collation, or with a column that hides the numbers of its rows."""
    columns = host.plain_columns(spelt := names.spelt(table))
    if not columns or "rowid" in names.folded([name for name, _ in columns]):
        return None
    values = told_apart(columns)
    if has_order:
        # Until they are committed, rows have numbers from another start.
        [(first,)] = host.rows(f"SELECT coalesce(min(rowid), 0) FROM {spelt}")
        values += f", rowid - {first}"
    [(rows, total)] = host.rows(f"SELECT count(*), sum(hash(hash({values}))) FROM {spelt}")
    return Checksum(key_of("checksum", columns, total).hex(), rows, has_order)


def told_apart(columns: Columns) -> str:
    """A list of expressions that are equal only in rows that look the same."""
    values = []
    for name, kind in columns:
        values.append(
            (column := syntax.identifier(name)) + "::VARCHAR" * bool(_HASHED_LOOSELY.search(kind))
        )
        values += [f"signbit({column})"] * (kind in ("FLOAT", "DOUBLE"))
    return ", ".join(values)
