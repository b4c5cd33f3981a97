"""DuckDB's own connection, with the few methods replaced through which all its SQL passes.

Relations are DuckDB's own too. They come here to be bound and to be run.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, cast

import duckdb
from duckdb import _relation, _seam

from refold.jobs.sql.bind import names
from refold.jobs.sql.connect import screen
from refold.jobs.sql.connect.host import Host, parser
from refold.jobs.sql.connect.made import MadeTables
from refold.jobs.sql.connect.router import Intent, Router, Setup

if TYPE_CHECKING:
    from refold.report.figures import Figures

# DuckDB seeks a DataFrame among the variables of its caller, and passes over its own modules.
_MODULE, __name__ = __name__, "duckdb.refold"

_Base = duckdb.DuckDBPyConnection
_routers: weakref.WeakKeyDictionary[_Base, Router] = weakref.WeakKeyDictionary()


class RefoldConnection(_Base):
    """A DuckDB connection whose statements compute only what has changed in their files."""

    __slots__ = ()
    __module__ = _MODULE

    @property
    def report(self) -> "Figures":
        """The figures of the last statement."""
        return _routers[self].figures()

    def execute(self, query: duckdb.Statement | str, parameters: object = None) -> Self:
        router, sql = _routers[self], _text(query)
        with router.lock:
            if router.passes(sql, Intent.RUN) or not (parts := _split(sql)):
                return cast(Self, _Base.execute(self, query, parameters))
            # As any `execute` does, this ends the last one's result.
            with contextlib.suppress(duckdb.TransactionException):
                _Base.execute(self, "SELECT NULL").fetchall()
            earlier = self._run_each(parts[:-1])
            with router.routed(self, parts[-1].query, parameters, Intent.STREAM) as call:
                _Base.execute(self, call.sql, call.parameters)
            if (
                earlier
                and parts[-1].expected_result_type[0] != duckdb.ExpectedResultType.QUERY_RESULT
            ):
                rows = self._register_collection(earlier)
                _Base.execute(self, f"FROM {rows.name}")
            return self

    def executemany(self, query: duckdb.Statement | str, parameters: object = None) -> Self:
        router = _routers[self]
        with router.lock:
            if not (screen.names_files(_text(query)) and isinstance(parameters, Iterable)):
                router.passes(None, Intent.RUN)
                router.prepare(self, _text(query))
                return cast(Self, _Base.executemany(self, query, parameters))
            with Host(self, {}, {}, {}).transaction():
                for values in parameters:
                    self.execute(query, values).fetchall()
            return self

    def cursor(self) -> "RefoldConnection":
        router = _routers[self]
        return _adopted(_Base.cursor(self), Router(router.setup, router.made))

    def duplicate(self) -> "RefoldConnection":
        return self.cursor()

    def register(self, view_name: str, python_object: object) -> Self:
        if isinstance(python_object, duckdb.DuckDBPyRelation):
            screen.add_hints([view_name])
        return cast(Self, _Base.register(self, view_name, python_object))

    def interrupt(self) -> None:
        _routers[self].interruption.ask()
        _Base.interrupt(self)

    def close(self) -> None:
        _Base.close(self)
        _routers[self].close()

    def __exit__(self, exc_type: object, exc: object, traceback: object) -> None:
        _Base.__exit__(self, exc_type, exc, traceback)
        _routers[self].close()

    def _bind(self, sql: duckdb.Statement | str, **options: Any) -> Any:
        router, text = _routers[self], _text(sql)
        with router.lock:
            if router.passes(text, Intent.BIND):
                return _Base._bind(self, sql, **options)
            with router.routed(self, text, options.get("values"), Intent.BIND) as call:
                found = [*_Base._bind(self, call.sql, **options | {"values": call.parameters})]
            if options.get("capture"):
                found[5] = [*found[5], *call.captured]
            return (*found,)

    def _submit(
        self,
        sql: str,
        values: Any = None,
        format: Any = "rows",
        batch_size: int = _seam.DEFAULT_BATCH_SIZE,
    ) -> _seam.Result:
        router, intent = _routers[self], Intent.STREAM if format == "stream" else Intent.RUN
        with router.lock:
            if router.passes(sql, intent):
                return _Base._submit(self, sql, values, format, batch_size)
            with router.routed(self, sql, values, intent) as call:
                return _Base._submit(self, call.sql, call.parameters, format, batch_size)

    def _prepare_script(self, sql: str, values: Any = None, **options: Any) -> Any:
        """It runs all statements but the last."""
        is_one = ";" not in sql or _routers[self].passes(sql, Intent.BIND)
        if is_one or len(parts := _split(sql)) < 2:
            return _Base._prepare_script(self, sql, values, **options)
        earlier = self._run_each(parts[:-1])
        kept, *last = _Base._prepare_script(self, parts[-1].query, values, **options)
        return kept or earlier, *last

    def _create_view(self, name: Any, sql: str, **options: Any) -> None:
        router, spelt = _routers[self], names.spelt([name] if isinstance(name, str) else name)
        text = f"CREATE {'OR REPLACE' * options.get('replace', False)} VIEW {spelt} AS {sql}"
        with router.lock, router.routed(self, text, None, Intent.RUN) as call:
            if call.sql == text or options.get("sources") or options.get("temporary"):
                _Base._create_view(self, name, sql, **options)
            else:
                _Base._submit(self, call.sql).drain()

    def _run_each(self, statements: Iterable[duckdb.Statement]) -> _seam.Result | None:
        """Gives the last result that has rows."""
        kept = None
        for statement in statements:
            result = self._submit(statement.query)
            if result.return_type == "query_result":
                kept = result
            else:
                result.drain()
        return kept


def adopt(connection: _Base, setup: Setup, is_new: bool = False) -> RefoldConnection:
    """Make it one of refold's. A database that `is_new` has no definitions yet."""
    if isinstance(connection, RefoldConnection):
        return connection
    if not is_new:
        screen.scan(Host(connection, {}, {}, {}))
    return _adopted(connection, Router(setup, MadeTables()))


def as_function(method: str) -> Callable[..., Any]:
    """As the module `duckdb` has that method, for its default connection."""

    def function(*given: Any, connection: _Base | None = None, **named: Any) -> Any:
        return getattr(connection or duckdb.default_connection(), method)(*given, **named)

    return function


def _adopted(connection: _Base, router: Router) -> RefoldConnection:
    # DuckDB makes its connections itself, so one can only become a subclass's afterwards.
    _routers[connection] = router
    connection.__class__ = RefoldConnection
    return cast(RefoldConnection, connection)


def _text(query: duckdb.Statement | str) -> str:
    return query.query if isinstance(query, duckdb.Statement) else query


def _split(sql: str) -> list[duckdb.Statement]:
    """There are none if DuckDB is to refuse it."""
    try:
        parts = parser().extract_statements(sql)
    except duckdb.Error:
        return []
    return [] if any(one.named_parameters for one in parts[:-1]) else parts


def _pin_reader_schema(
    rel: duckdb.DuckDBPyRelation, pin: Any = _relation._pin_reader_schema
) -> None:
    """DuckDB writes its own guess at a file's dialect into a relation, which refold would obey."""
    if not isinstance(rel._con, RefoldConnection):
        pin(rel)


_relation._pin_reader_schema = _pin_reader_schema
