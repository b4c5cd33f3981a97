"""Leaves: the used columns of one row group, with all that it takes to read them anywhere."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.cache.stamp import Observation


class ParquetFile(NamedTuple):
    """One version of a Parquet file."""

    path: str
    observed: Observation
    # It stands for the path and the bytes. Where no stamp can, it is new in each run.
    token: str


class Projection(NamedTuple):
    """The mapping from the columns of files with one schema to some of their table's."""

    # The positions of the columns that are read, and how many the files have.
    positions: tuple[int, ...]
    width: int
    # By name, SQL over `c0`, `c1` and so on. The files lack any other column.
    values: Mapping[str, str]


class RowGroup(NamedTuple):
    """A row group, as far as a projection reads it."""

    number: int
    first_row: int
    rows: int
    size: int
    # Empty until its bytes have been hashed.
    digest: bytes = b""
    # A bit for each of its rows, from the lowest on, which is set if the row does not count.
    deleted: int = 0
    # The path of an excerpt to read in its place, if any.
    copy: str = ""

    @property
    def live_rows(self) -> int:
        return self.rows - self.deleted.bit_count()


class FilePart(NamedTuple):
    """Some row groups of one file of a table."""

    file: ParquetFile
    # A digest of the file's schema, and all its rows.
    schema: str
    file_rows: int
    projection: Projection
    # By name, the texts of the columns that have one value in the file.
    constants: Mapping[str, str | None]
    groups: Sequence[RowGroup]

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    def hold(self) -> None:
        """Nothing is kept for a task that has yet to run."""

    def release(self) -> None:
        pass


class RowGroups(NamedTuple):
    """This format's fragment: the groups of a `source` from `first` up to `end`."""

    source: FilePart
    offset: int
    size: int
    first: int
    end: int

    def through(self, last: "RowGroups", size: int) -> "RowGroups":
        return self._replace(size=size, end=last.end)

    @property
    def context(self) -> bytes:
        """Its `source` has all that reading it takes."""
        return b""

    def describe(self) -> str:
        first, last = self.source.groups[self.first], self.source.groups[self.end - 1]
        return f"{self.source.path}, rows {first.first_row + 1}-{last.first_row + last.rows}"

    def part(self) -> FilePart:
        return self.source._replace(groups=self.source.groups[self.first : self.end])

    @property
    def load(self) -> int:
        return self.size
