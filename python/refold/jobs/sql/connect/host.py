"""The *host*: the user's own connection, as refold questions it.

Invariant: nothing that is run here is expected to fail, since that would end the user's
transaction. Binding may fail. The result of the user's last `execute` is left as it is.
"""

import collections
import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, cast

import duckdb
from duckdb import _seam

from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.database import own_connection
from refold.jobs.sql.duck.lists import Lists, put_back
from refold.jobs.sql.duck.syntax import Tree

_CALL = compile("__call()", "<refold>", "eval")
# These read a table that is there, and can read it again.
_SCANS = {"SEQ_SCAN", "PANDAS_SCAN"}

Variables = Mapping[str, object]


def variables_of(frame: FrameType) -> Variables:
    """Those among which DuckDB seeks a DataFrame."""
    return collections.ChainMap(frame.f_locals, frame.f_globals)


@functools.cache
def _parsers() -> duckdb.DuckDBPyConnection:
    return own_connection(1)


def parser() -> duckdb.DuckDBPyConnection:
    """A connection of refold's own that only parses. Any thread may take one."""
    return _parsers().cursor()


class _AsCaller:
    """DuckDB's own methods of a `connection`, called from a frame that has these `variables`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, variables: Variables) -> None:
        self._connection, self._variables = connection, variables

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*given: object, **named: object) -> Any:
            method = getattr(duckdb.DuckDBPyConnection, name)
            bound = functools.partial(method, self._connection, *given, **named)
            return eval(_CALL, {"__call": bound}, self._variables)

        return call


class Host(Connection):
    """The user's `connection` for the length of one statement, which has these `parameters`."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        variables: Variables,
        parameters: Mapping[str, object],
        lists: Lists,
    ) -> None:
        raw = cast(duckdb.DuckDBPyConnection, _AsCaller(connection, variables))
        super().__init__(raw, parameters, lists)
        self.variables, self._parsing = variables, Connection(parser(), parameters, lists)

    @property
    def parser(self) -> duckdb.DuckDBPyConnection:
        return self._parsing.raw

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return _seam.submit(self.raw, sql, [*values] or self.bound(sql)).fetchall()

    def run(self, sql: str) -> None:
        """For a statement that gives no rows."""
        _seam.submit(self.raw, sql, None).drain()

    def arrow(self, sql: str) -> object:
        return _seam.submit(self.raw, sql, None, "stream").arrow_capsule()

    def parse(self, sql: str) -> Tree | None:
        return self._parsing.parse(sql)

    def render(self, query: Tree) -> str:
        return self._parsing.render(query)

    def bind(self, sql: str) -> _seam.Signature:
        return _seam.bind(self.raw, put_back(sql, self.lists, False), values=self.bound(sql))

    def describe(self, sql: str) -> Columns:
        signature = self.bind(sql)
        return list(zip(signature.names, map(str, signature.types), strict=True))

    def plain_columns(self, table: str) -> Columns | None:
        """None if there is no such table, or if it has a collation, which no type's name shows."""
        try:
            signature = self.bind(f"FROM {table}")
        except duckdb.Error:
            return None
        if any(_seam.collation(kind) != "" for kind in signature.types):
            return None
        return list(zip(signature.names, map(str, signature.types), strict=True))

    def kind_of(self, path: Sequence[str]) -> str | None:
        """`table` or `view`, if the catalog has that name."""
        kind = _seam.table_kind(self.raw, (*path,))
        return None if kind == "none" else kind

    def rows_of(self, table: str) -> int | None:
        """About how many a table or a DataFrame has. None for what may be readable only once."""
        [scan] = json.loads(self.rows(f"EXPLAIN (FORMAT json) FROM {table}")[-1][1])
        rows = int(scan["extra_info"].get("Estimated Cardinality", 0))
        # An Arrow source that does not know its length, such as a reader, is said to have one row.
        is_held = scan["name"] in _SCANS or (scan["name"] == "PYTHON_ARROW_SCAN" and rows > 1)
        return rows if is_held and "Filters" not in scan["extra_info"] else None

    def is_in_transaction(self) -> bool:
        first, second = (self.rows("SELECT current_transaction_id()") for _ in range(2))
        return first == second

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """The user's, or else one for the block."""
        if self.is_in_transaction():
            yield
            return
        self.run("BEGIN")
        try:
            yield
        except BaseException:
            self.run("ROLLBACK")
            raise
        self.run("COMMIT")
