"""A table whose rows lie in Parquet files."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from refold import _core
from refold.engine.job import Splitting
from refold.inputs.tree import Node, Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.formats.parquet.contents import TableContents
from refold.jobs.sql.formats.parquet.leaf import FilePart, RowGroups
from refold.jobs.sql.formats.parquet.leaves import FileHistory, GroupSelection, TableLeaves
from refold.jobs.sql.formats.parquet.scan import LeafScan
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.table import SplitRows, Table, TableReader
from refold.report.counts import Counts
from refold.serialize import PerProcess

# A task starts in some 5 ms, and reads about 200 kB in each further one.
_SMALLEST_LIMIT, _LARGEST_LIMIT = 1 << 20, 64 << 20
# Past so many files of less than that limit, they share splits, with up to so many in one.
_MANY_FILES, _MOST_IN_A_SPLIT = 256, 512


class ParquetReader(NamedTuple):
    """The reader of a split of row groups. It also gives a file's constants."""

    store: PerProcess[ParquetStore]
    scan: LeafScan

    def identity(self, names: Sequence[str]) -> object:
        return self.scan.options

    def unparsed(self, pieces: Iterable[RowGroups], names: Iterable[str]) -> int:
        return sum(piece.size for piece in pieces)

    def read(
        self, split: Split[RowGroups], columns: Mapping[str, str], worker: Connection
    ) -> SplitRows:
        store = self.store.value
        parts, own = store.readable([piece.part() for piece in split])

        def confirm() -> int:
            store.discard(own)
            store.require_unchanged(parts)
            return sum(group.live_rows for part in parts for group in part.groups)

        return SplitRows(self.scan.sql(parts, columns), confirm)


@dataclasses.dataclass(frozen=True, eq=False)
class ParquetTable(Table):
    """Some columns of some row groups of a table. It has all that a query may use of it."""

    contents: TableContents
    history: FileHistory
    # The leaves cover these columns.
    used: frozenset[str]
    # By their arguments, the leaves of all tables with these contents.
    known: dict[tuple[object, object, GroupSelection | None], TableLeaves]
    selection: GroupSelection | None = None
    # The columns by whose values the other row groups were skipped.
    skipped_by: Set[str] = frozenset()

    @property
    def store(self) -> ParquetStore:
        return self.contents.files.store

    @property
    def reader(self) -> TableReader:
        reader = ParquetReader(self.store.per_process(), self._scan)
        return TableReader(reader, self.columns, PathColumns({}, None))

    @property
    def _scan(self) -> LeafScan:
        return LeafScan(self.contents.files.options, self.from_path)

    @functools.cached_property
    def is_quick_to_read(self) -> bool:
        return all(map(self.store.places.is_local, (one.path for one in self.found[:1])))

    @property
    def has_skipped(self) -> bool:
        """Whether a step has done without some of its row groups."""
        return any(selection for *_, selection in self.known)

    def narrowed(self, names: Iterable[str]) -> "ParquetTable":
        return dataclasses.replace(self, used=frozenset(names))

    def leaves(self, names: Sequence[str] = ()) -> TableLeaves:
        """A file's constants count only if they are among these columns."""
        stored = frozenset(self.contents.columns.keys() & {*self.used, *names})
        constants = tuple(name for name in self.from_path.names() if name in names)
        if (key := (stored, constants, self.selection)) not in self.known:
            given = self.contents.projections([*stored]), constants, self.from_path.filename
            self.known[key] = TableLeaves(self.contents, *given, self.selection, self.history)
        return self.known[key]

    def counts(self) -> Counts:
        """Those of reading it once."""
        leaves, rows = self.leaves(), self.contents.files.rows_of
        pairs = [(index, at) for index, numbers in leaves.chosen for at in numbers]
        return Counts(
            computed_bytes=sum(leaves.sizes[index][at] for index, at in pairs),
            rows_evaluated=sum(rows[index][at] for index, at in pairs),
        )

    def tree(self, names: Sequence[str] = ()) -> Node:
        return self.leaves(names).tree

    def mark(self) -> str:
        contents = self.contents
        constants = [
            [contents.partition_of(index, name) for index in range(len(self.found))]
            for name in (self.from_path.hive if contents.has_log else ())
        ]
        deleted = [(index, hex(bits)) for index, bits in contents.deleted.items()]
        sources = [*map(contents.source_of, contents.columns)]
        spelt = json.dumps([contents.files.tokens, constants, deleted, sources])
        return _core.digest(spelt.encode()).hex()

    def spans_files(self, names: Sequence[str]) -> bool:
        """In a remote table, a new file must not cost a fetch of its neighbours."""
        count = len(self.found)
        are_small = count > _MANY_FILES and self.size < count * _SMALLEST_LIMIT
        return are_small and self.is_quick_to_read and not self.files.is_sampled

    def splitting(self, limit: int, names: Sequence[str]) -> Splitting:
        """To look for a small file's result would cost as much as to read it."""
        return super().splitting(limit, names)._replace(finest_share=1 / 16)

    def split_limit(self) -> int:
        """A power of two, so that it seldom moves."""
        if self.files.is_sampled:
            return Sampling.split_limit(self.size)
        limit = max(self.size // 12, _SMALLEST_LIMIT // 2)
        if self.spans_files(()):
            limit = min(limit, self.size * _MOST_IN_A_SPLIT // len(self.found))
        return min(1 << limit.bit_length(), _LARGEST_LIMIT)

    def fine_limit(self) -> int:
        return self.split_limit()

    def probe_limit(self) -> int:
        return min(self.split_limit(), _SMALLEST_LIMIT)

    def sql(self, parts: Sequence[FilePart]) -> str:
        """A subquery for some of its `parts`. It holds while the files stay as they are."""
        return self._scan.sql(self.store.readable(parts)[0], self.columns)

    def whole(self) -> str:
        """A subquery for all its rows. Of a remote table, unused columns are NULL."""
        function, _, given = self.reference
        if self.is_duckdbs:
            return syntax.call(function, [syntax.exactly(one.path) for one in self.found], given)
        names = [*self.columns] if self.is_quick_to_read else [*self.used, *self.from_path.names()]
        return self.sql(self.leaves(names).parts())

    @property
    def is_duckdbs(self) -> bool:
        """Whether DuckDB's own reader gives just this table."""
        contents, given = self.contents, self.reference.options
        is_alike = len(contents.files.schemas) == 1 and not contents.has_log
        is_named = self.from_path.filename in (None, "filename", given.get("filename"))
        is_apart = not self.from_path.hive.keys() & contents.columns.keys()
        return is_alike and is_named and is_apart and self.is_quick_to_read and not self.selection

    def head(self, rows: int) -> "ParquetTable":
        """Its first row groups, which have at least so many `rows` if all do."""
        chosen: dict[int, list[int]] = {}
        for index, _ in (leaves := self.leaves()).chosen:
            for group in leaves.part(index).groups if rows > 0 else ():
                if rows > 0:
                    chosen.setdefault(index, []).append(group.number)
                    rows -= group.live_rows
        return dataclasses.replace(self, selection=GroupSelection(chosen))
