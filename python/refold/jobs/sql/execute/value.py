"""A script's last result as a Python caller gets it, and as its run record keeps it."""

from collections.abc import Callable

import duckdb

from refold.cache.result import Result
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError

_TABLE = f"{syntax.RESERVED}value"
# Writing a larger one would slow the run more than its record could save.
_LARGEST = 16 << 20
_SIZE = """SELECT sum(memory_usage_bytes + temporary_storage_bytes) FROM duckdb_memory()
           WHERE tag IN ('IN_MEMORY_TABLE', 'OVERFLOW_STRINGS')"""

# Its columns, and the number of its rows.
Shape = tuple[Columns, int]


class Value:
    """The last result that a connection has been given. It lies in DuckDB's memory."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sql = connection, ""
        self.relation: duckdb.DuckDBPyRelation | None = None

    def keep(self, sql: str, _: bytes | None = None, confirm: Callable[[], object] = bool) -> bool:
        self._sql = self._connection.materialise(sql, _TABLE)
        confirm()
        self.relation = self._connection.relation(self._sql)
        return True

    def store(self, path: str) -> Shape | None:
        """None if it is too large, or would not come back as it is."""
        connection = self._connection
        if not self._sql or connection.rows(_SIZE)[0][0] > _LARGEST:
            return None
        if results.unstorable(columns := connection.describe(self._sql)):
            return None
        if results.has_states(columns):
            return None
        try:
            stored = results.write(connection, self._sql, columns, path)
            connection.rows(f"FROM {results.attach(connection, _TABLE, [stored], columns)} LIMIT 1")
        except (duckdb.Error, UnsupportedError):
            return None
        finally:
            connection.detach()
        return columns, stored.notes["rows"]

    @classmethod
    def load(cls, path: str, shape: Shape, threads: int) -> "Value":
        value, (columns, rows) = cls(main := Database(threads, {}).main), shape
        value.keep(results.attach(main, _TABLE, [Result(b"", path, {"rows": rows})], columns))
        main.detach()
        return value
