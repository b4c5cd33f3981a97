"""A script's last result as a Python caller gets it, and as its run record keeps it."""

from collections.abc import Sequence

import duckdb

from refold.cache.result import Result
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns, Connection, Database
from refold.jobs.sql.duck.statements import Statement, StatementKind

_TABLE = f"{syntax.RESERVED}value"
# Writing a larger one would slow the run more than its record could save.
_MOST_VALUES = 1_000_000

# Its columns, and the number of its rows.
Shape = tuple[Columns, int]


class Value:
    """The last result that a connection has been given. It lies in DuckDB's memory."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sql = connection, ""
        self.relation: duckdb.DuckDBPyRelation | None = None

    def keep(self, sql: str) -> None:
        self._sql = self._connection.materialise(sql, _TABLE)
        self.relation = self._connection.relation(self._sql)

    def is_storable(self, script: Sequence[Statement]) -> bool:
        """A relation also follows its connection's settings, and its columns' collations."""
        if not self._sql or any(
            s.kind is StatementKind.SETTING or "collate" in s.words() for s in script
        ):
            return False
        columns = self._connection.describe(self._sql)
        [(rows,)] = self._connection.rows(f"SELECT count(*) FROM {_TABLE}")
        is_plain = not any(
            "AGGREGATE_STATE" in kind or "collate" in kind.lower() for _, kind in columns
        )
        return is_plain and not results.unstorable(columns) and rows * len(columns) <= _MOST_VALUES

    def store(self, path: str) -> Shape:
        columns = self._connection.describe(self._sql)
        return columns, results.write(self._connection, self._sql, columns, path).notes["rows"]

    @classmethod
    def load(cls, path: str, shape: Shape, threads: int) -> "Value":
        value, (columns, rows) = cls(main := Database(threads, {}).main), shape
        value.keep(results.attach(main, _TABLE, [Result(b"", path, {"rows": rows})], columns))
        main.detach()
        return value
