"""Asks DuckDB what a table's name means, so that schemas, catalogs and search paths are its own.

A view or a table that refold holds has a *placeholder* in DuckDB's catalog: a view whose one column
names it, and that fails if it is ever read.
"""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import duckdb

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.tokens import Token

# A database, its schemas from the outermost on, and a name.
FullName = tuple[str, ...]

_MARK, _PROBE = f"{syntax.RESERVED}holds ", f"{syntax.RESERVED}probe"
_PLAN = "SELECT json_serialize_plan($1, optimize := false, skip_empty := true)"


class Meaning(NamedTuple):
    """The result of looking up a name. A view that DuckDB holds has no `full` name here."""

    full: FullName | None
    is_placeholder: bool = False


class Names:
    """The resolver of names in one connection's catalog.

    Its queries may fail, which would end a transaction.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def meaning(self, path: Sequence[str]) -> Meaning | None:
        """None if there is nothing of that name."""
        try:
            [(first, _), *_] = self.connection.describe(sql := f"FROM {spelt(path)}")
        except duckdb.Error:
            return None
        if first.startswith(_MARK):
            return Meaning(tuple(json.loads(first.removeprefix(_MARK))), True)
        plans = json.loads(self.connection.rows(_PLAN, sql)[0][0]).get("plans", [{}])
        scan = plans[0].get("children", [{}])[0]
        full = scan.get("function_data", {}).get("qualified_name", {}).get("path")
        return Meaning(tuple(full) if full else None)

    def for_new(self, path: Sequence[str], is_temporary: bool) -> FullName | None:
        """The full name that a new table at `path` would get. None if DuckDB would refuse it."""
        probe = [*path[:-1], _PROBE]
        try:
            self.connection.rows(f"CREATE {'TEMP' * is_temporary} TABLE {spelt(probe)} (x INT)")
        except duckdb.Error:
            return None
        found = self.meaning(probe)
        self.connection.rows(f"DROP TABLE {spelt(probe)}")
        return (*found.full[:-1], path[-1]) if found and found.full else None

    def columns(self, name: Sequence[str]) -> Columns:
        return self.connection.describe(f"FROM {spelt(name)}")

    def hold(self, name: FullName) -> None:
        """Put a placeholder there."""
        column = syntax.identifier(_MARK + json.dumps(name))
        error = syntax.literal(f"refold holds {name[-1]}, and has not seen this use of it")
        self.create("VIEW", name, f"SELECT NULL AS {column} WHERE error({error})")

    def create(self, kind: str, name: FullName, query: str) -> None:
        temporary = "TEMP" * (name[0] == "temp")
        self.connection.execute(f"CREATE OR REPLACE {temporary} {kind} {spelt(name)} AS {query}")

    def drop(self, kind: str, name: FullName) -> None:
        self.connection.rows(f"DROP {kind} {spelt(name)}")

    def is_in_memory(self, name: FullName) -> bool:
        sql = "FROM duckdb_databases() WHERE database_name = $1 AND path IS NULL"
        return bool(self.connection.rows(sql, name[0]))

    def has_collation(self, table: FullName) -> bool:
        sql = "FROM duckdb_tables() WHERE table_name = $1 AND contains(sql, 'COLLATE')"
        return bool(self.connection.rows(sql, table[-1]))


def candidates(path: Sequence[str], home: FullName) -> list[Sequence[str]]:
    """Where a name is sought, in turn. In a view, which lies at `home`, that is first beside it."""
    beside = [("temp", "main"), home[:-1], home[:1]] if len(path) == 1 else [home[:1]]
    return [*([*start, *path] for start in beside if home), path]


def spelt(path: Sequence[str]) -> str:
    return ".".join(map(syntax.identifier, path))


def folded(path: Sequence[str]) -> FullName:
    """As DuckDB compares names, which is without case in ASCII alone."""
    return tuple(part.encode().lower().decode() for part in path)


def dotted(tokens: Sequence[Token]) -> Iterator[list[str]]:
    """Each word or string, with those that dots join to it."""
    path: list[str] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.text == ".":
            continue
        if path and not (before and before.text == "."):
            yield path
            path = []
        path += [token.string or token.text] * bool(token.word or token.string)
    if path:
        yield path
