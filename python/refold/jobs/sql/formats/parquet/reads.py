"""The Parquet files that a statement has DuckDB read in place, outside any task."""

from collections.abc import Sequence

from refold.jobs.sql.formats.parquet.leaf import FilePart
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.jobs.sql.formats.parquet.table import ParquetTable


class ParquetReads:
    """One session's reads. Nothing that comes of them may be kept until they are confirmed."""

    def __init__(self, store: ParquetStore) -> None:
        self.store = store
        self._tables: dict[ParquetTable, None] = {}
        self._parts: list[FilePart] = []

    def whole(self, table: ParquetTable) -> str:
        self._tables[table] = None
        return table.whole()

    def some(self, table: ParquetTable, parts: Sequence[FilePart]) -> str:
        """The `parts` may be of an earlier version."""
        self._parts += parts
        return table.sql(parts)

    def confirm(self) -> None:
        """Raises `InputChangedError` unless the files are still as they were."""
        for table in self._tables:
            self.store.require_unchanged(table.leaves().parts())
        self.store.require_unchanged(self._parts)

    def end_statement(self) -> None:
        self._tables, self._parts = {}, []
