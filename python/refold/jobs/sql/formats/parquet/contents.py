"""What a table makes of its Parquet files: their columns, constants and deleted rows."""

import abc
from collections.abc import Mapping, Sequence

from refold.cache.keys import key_of
from refold.jobs.sql.formats.parquet.files import FileSchema, ParquetFiles, Projections
from refold.jobs.sql.formats.parquet.leaf import Projection


class TableContents(abc.ABC):
    """The mapping from some `files` to a table. They store these `columns`, in its types."""

    # Whether a log lists the files. Then none is ever rewritten, and a removed one stays a while.
    has_log = False

    def __init__(self, files: ParquetFiles, columns: Mapping[str, str]) -> None:
        self.files, self.columns = files, columns
        # By a file's index, a bit for each of its rows that is deleted, from the lowest on.
        self.deleted: Mapping[int, int] = {}
        self._projections: dict[tuple[str, ...], Projections] = {}

    @abc.abstractmethod
    def source_of(self, name: str) -> object:
        """Plain data that decides which of a file's columns this one of the table's is."""

    @abc.abstractmethod
    def value_of(self, name: str, schema: FileSchema) -> tuple[int | None, str] | None:
        """The position of the column that is read, if any, and SQL over its `c0`, `c1` or so.

        None if such files have no value for it.
        """

    @abc.abstractmethod
    def partition_of(self, index: int, name: str) -> str | None:
        """The text of a partition's value in one file."""

    def content_of(self, index: int) -> str:
        """A name for one version of a file's rows."""
        deleted = self.deleted.get(index, 0).bit_count()
        return self.files.tokens[index] + (f" less {deleted}" if deleted else "")

    def names(self) -> Sequence[str]:
        """As `content_of`, for each file."""
        tokens = self.files.tokens
        return [*map(self.content_of, range(len(tokens)))] if self.deleted else tokens

    def projections(self, names: Sequence[str]) -> Projections:
        """For those of these columns that files store."""
        own = tuple(sorted(self.columns.keys() & names))
        if own not in self._projections:
            each = {
                digest: self._projection(own, one) for digest, one in self.files.schemas.items()
            }
            sources = sorted(key_of("source", self.source_of(name)) for name in own)
            self._projections[own] = Projections(key_of("sources", *sources), each)
        return self._projections[own]

    def _projection(self, names: Sequence[str], schema: FileSchema) -> Projection:
        found = {name: value for name in names if (value := self.value_of(name, schema))}
        positions = sorted({at for at, _ in found.values() if at is not None})
        values = {name: sql for name, (_, sql) in found.items()}
        return Projection(tuple(positions), len(schema.columns), values)
