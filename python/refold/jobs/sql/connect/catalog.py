"""The host's views, table macros and relations, as definitions to put into a query.

They are read anew for each statement, in the user's transaction, so none is ever out of date.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import duckdb
from duckdb import _seam

from refold.jobs.sql.bind import expand, names, table_tokens
from refold.jobs.sql.bind.expand import Expanded, Held
from refold.jobs.sql.bind.names import FullName, folded
from refold.jobs.sql.connect.environment import OwnFunctions
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.duck import statements
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import tokenize
from refold.jobs.sql.formats.reference import READERS, Reference, reader_of

_OBJECTS = """
    SELECT d, s, t, sql, in_search_path(d, s), d = current_database(), s = current_schema() FROM (
        SELECT database_name, schema_name, table_name, NULL FROM duckdb_tables()
        UNION ALL
        SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal
    ) AS known(d, s, t, sql)"""
# The view that `register` makes of a Python object. Its text does not bind.
_REGISTERED = re.compile(r"(pandas_scan|python_arrow_scan)\(\)")
# The start of the name under which DuckDB registers a Python object. The rest is random.
SOURCE = "__duckdb_source_"
# DuckDB gives each relation such an alias, at random.
_ALIAS = re.compile(r'"?(unnamed_relation|df|arrow_object|[A-Z_]+_RELATION)_[0-9a-f]{16}"?')


class _CatalogEntry(NamedTuple):
    """A table or a view. Only a view has `sql`."""

    full: FullName
    sql: str | None
    is_in_search_path: bool
    is_in_current_database: bool
    is_in_current_schema: bool

    def may_be_meant(self, outer: FullName) -> bool:
        """By a name with these qualifiers."""
        database, schema, _ = folded(self.full)
        if len(outer) != 1:
            return outer == (database, schema) if outer else self.is_in_search_path
        is_near = self.is_in_current_database or self.is_in_search_path
        return (outer == (schema,) and is_near) or (*outer, "main") == (database, schema)


class Reach(NamedTuple):
    """The names that a statement may read through any definitions, as far as its words tell."""

    has_files: bool
    # In lower case.
    words: Set[str]


class HostCatalog:
    """The host's definitions. `sources` has the SQL of the relations that it has registered."""

    def __init__(self, host: Host, sources: Mapping[str, str]) -> None:
        self._host, self._sources = host, sources
        self.files: dict[str, Reference] = {}
        # By their variables, the relations that have been put in, each as a handle and as SQL.
        self.captured: dict[str, tuple[object, str]] = {}
        self._objects: dict[str, list[_CatalogEntry]] = {}
        for database, schema, name, *rest in host.rows(_OBJECTS):
            found = _CatalogEntry((database, schema, name), *rest)
            self._objects.setdefault(name.lower(), []).append(found)

    @functools.cached_property
    def functions(self) -> OwnFunctions:
        return OwnFunctions.of(self._host)

    @functools.cached_property
    def made(self) -> set[str]:
        return {*self.functions.macros}

    @functools.cached_property
    def macros(self) -> dict[str, Statement]:
        """The table macros that may read files."""
        every = {name: self.macro(name) for name in self.functions.macros}
        tables = {
            n: one for n, one in every.items() if one and one.kind is StatementKind.TABLE_MACRO
        }
        return {name: one for name, one in tables.items() if self.reach(one).has_files}

    def macro(self, name: str) -> Statement | None:
        text = self.functions.macros.get(name)
        return self._split(text) if text else None

    def may_read_tables(self, function: str) -> bool:
        return function in self.functions.macros

    def expand(self, sql: str, outer_ctes: Set[str] = frozenset()) -> Expanded:
        return expand.expand(sql, self, (), self._host, outer_ctes)

    def named_like_files(self) -> Set[str]:
        found = (one for some in self._objects.values() for one in some)
        spelt = (".".join(one.full[start:]).lower() for one in found for start in (1, 2))
        return {name for name in spelt if reader_of(name)}

    def full_name(self, path: Sequence[str]) -> FullName | None:
        """That of the table or view at `path`, if there is no doubt of it."""
        return found.full if (found := self._find(path)) else None

    def lookup(self, path: Sequence[str], home: FullName) -> Held | Sequence[str]:
        for candidate in filter(self._host.kind_of, names.candidates(path, home)):
            found = self._find(candidate)
            view = found and found.sql and self._view(found.sql)
            return Held(found.full, view) if found and view else candidate
        if len(path) == 1 and (view := self._relation(path[0])):
            if path[0] not in self._sources:
                try:
                    handle = _seam.register_source(self._host.raw, self._host.variables[path[0]])
                except duckdb.Error:
                    # It is another database's.
                    return path
                self.captured[path[0]] = handle, view.part("query")
            return Held(("temp", "main", path[0]), view)
        return path

    def reach(self, statement: Statement) -> Reach:
        pending, words, has_files = [statement], set[str](), False
        while pending:
            has_files |= _names_files(one := pending.pop())
            spelt = {token.string or token.text for token in one.tokens}
            new = {name for name in spelt if name.lower() not in words}
            words |= {name.lower() for name in new}
            pending += (found for name in new for found in self._definitions(name))
        return Reach(has_files, words)

    def _definitions(self, name: str) -> Iterator[Statement]:
        """All that it may stand for."""
        views = (self._view(one.sql) for one in self._objects.get(name.lower(), ()) if one.sql)
        return filter(None, [*views, self.macro(name.lower()), self._relation(name)])

    def _find(self, path: Sequence[str]) -> _CatalogEntry | None:
        *outer, name = folded(path)
        same = (one for one in self._objects.get(name.lower(), ()) if folded(one.full)[2] == name)
        meant = [one for one in same if one.may_be_meant((*outer,))]
        if not outer:
            current = [o for o in meant if o.is_in_current_database and o.is_in_current_schema]
            meant = [one for one in meant if one.full[0] == "temp"] or current or meant
        # The catalog lists a nested schema by its last name alone.
        kinds = {self._host.kind_of(one) for one in (path, meant[0].full)} if meant else set()
        is_sure = len(meant) == 1 and kinds == {"view" if meant[0].sql else "table"}
        return meant[0] if is_sure else None

    def _relation(self, name: str) -> Statement | None:
        """The view that a relation of that name amounts to."""
        value, sql = self._host.variables.get(name), self._sources.get(name)
        if isinstance(value, duckdb.DuckDBPyRelation):
            sql = value._registry_text()
        return self._view(f"CREATE VIEW v AS {sql}") if sql else None

    def _view(self, sql: str) -> Statement | None:
        view = None if _REGISTERED.search(sql) else self._split(sql)
        return view if view and view.kind is StatementKind.VIEW else None

    def _split(self, sql: str) -> Statement | None:
        try:
            return statements.split(self._host.parser, with_steady_aliases(sql))[0]
        except duckdb.Error:
            return None


def with_steady_aliases(sql: str) -> str:
    """`sql` with numbers for the random aliases of relations, which would be in each identity."""
    numbers: dict[str, int] = {}
    tokens = tokenize(sql) if SOURCE in sql or _ALIAS.search(sql) else []
    for before, token in reversed([*itertools.pairwise(tokens)]):
        if _ALIAS.fullmatch(token.text) or (before.word == "as" and token.word.startswith(SOURCE)):
            number = numbers.setdefault(token.word, len(numbers))
            sql = f'{sql[: token.start]}"unnamed_relation_{number}"{sql[token.end :]}'
    return sql


def _names_files(statement: Statement) -> bool:
    tokens = statement.tokens
    paths = (".".join(path) for path in table_tokens.tables_like_paths(tokens))
    is_load = tokens[0].word == "copy" and statement.kind is StatementKind.OTHER
    calls = statement.calls() & READERS.keys()
    return bool(
        calls or is_load or [*table_tokens.file_names(tokens, set())] or any(map(reader_of, paths))
    )
