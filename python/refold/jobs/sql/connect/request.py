"""One statement of the host's that may read files, with all that the host has to say of it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.cache.keys import key_of
from refold.jobs.sql.bind import effects, loads, pivots
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.connect.catalog import HostCatalog, Reach
from refold.jobs.sql.connect.environment import Settings
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.connect.made import MadeTables
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError

_WITH_QUERIES = StatementKind.QUERY, StatementKind.TABLE, StatementKind.COPY, StatementKind.INSERT


class Interruption:
    """The way by which another thread's `interrupt` reaches what refold does for a statement."""

    def __init__(self) -> None:
        self._is_asked = False
        self.stops: Sequence[Callable[[], object]] = ()

    def ask(self) -> None:
        self._is_asked = True
        for stop in self.stops:
            stop()

    def check(self) -> None:
        if self._is_asked:
            raise duckdb.InterruptException("INTERRUPT Error: Interrupted!")


class HostedRequest(NamedTuple):
    """A `statement`, which the host is about to run, or else only to bind."""

    statement: Statement
    is_run: bool
    host: Host
    catalog: HostCatalog
    settings: Settings
    reach: Reach
    made: MadeTables
    interruption: Interruption
    # Its query with all definitions put in. None if DuckDB gives no tree that refold knows.
    query: Expanded | None = None

    def expanded(self) -> "HostedRequest":
        statement = loads.as_insert(self.statement, lambda _: None, self.host)
        with contextlib.suppress(UnsupportedError, RecursionError):
            if statement.kind in _WITH_QUERIES:
                query = self.catalog.expand(pivots.marked(statement.query))
                return self._replace(statement=statement, query=query)
        return self._replace(statement=statement)

    @property
    def obstacle(self) -> str | None:
        """Why no part of it can be computed in another database, if so."""
        functions = self.catalog.functions
        if unknown := self.settings.unknown:
            return f"refold does not follow the setting {unknown[0]}"
        if hidden := functions.overloaded & functions.macros.keys():
            return f"a macro hides the built-in function {min(hidden)}"
        return None if _is_plain_data(self.host.parameters) else "a parameter is no plain value"

    @property
    def is_kept(self) -> bool:
        """Whether the table that it creates, if any, is sure to have just its query's rows."""
        statement = self.statement
        if statement.kind is not StatementKind.TABLE or statement.part("list"):
            return False
        return not (
            statement.part("guard") and self.host.kind_of(effects.created(statement) or [""])
        )

    def macros(self) -> Iterator[Statement]:
        """The host's scalar macros that its query reaches, each after those that it calls."""
        catalog, seen = self.catalog, set[str]()

        def below(names: set[str]) -> Iterator[Statement]:
            for name in sorted(names & catalog.functions.macros.keys()):
                macro = None if name in seen else catalog.macro(name)
                seen.add(name)
                if macro and macro.kind is StatementKind.MACRO:
                    yield from below(calls := macro.calls())
                    yield from [macro] * (not calls & catalog.functions.overloaded)

        return below(
            {*map(syntax.function_name, syntax.walk(self.query.tree if self.query else {}))}
        )


def _is_plain_data(parameters: Mapping[str, object]) -> bool:
    """NumPy's numbers have types of their own in SQL, which a key does not tell."""

    def is_plain(value: object) -> bool:
        if isinstance(value, list | tuple | dict):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return not hasattr(value, "tolist")

    try:
        key_of("parameters", parameters)
    except TypeError:
        return False
    return is_plain(parameters)
