"""A Parquet table as the input of stages. Its deltas are row groups, and deleted rows."""

import functools
from collections.abc import Sequence

from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.inputs import FileInput, InputDelta, InputMark
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.parquet.versions import TableVersion, rows_in
from refold.jobs.sql.formats.streams import TableStreams
from refold.report.counts import Counts


class ParquetInput(FileInput):
    """The columns `names` of a Parquet table."""

    table: ParquetTable

    def __init__(
        self, table: ParquetTable, opened: OpenTables, selected: TableStreams, names: Sequence[str]
    ) -> None:
        super().__init__(table.narrowed(names), opened, selected)
        self._names, self._reads = names, opened.parquet
        is_lake = table.contents.has_log or len(table.found) >= costs.FILES_OF_A_LAKE
        self.is_expected_to_grow, self._is_followed = is_lake, False
        self._deltas: dict[str, InputDelta | None] = {}

    def narrowed(self, names: Sequence[str]) -> "ParquetInput":
        return ParquetInput(self.table, self._opened, self._selected, names)

    @functools.cached_property
    def _today(self) -> TableVersion:
        return TableVersion(self.table, self._names)

    def can_be_followed(self, names: Sequence[str]) -> bool:
        """A small file is better compared by rows. Of a table that has been written anew, the
        delta would be all of it."""
        table = self.table
        if table.size <= costs.SMALL_FILE:
            return table.contents.has_log or len(table.found) > 1
        return not any(table.history) or table.leaves(self._names).new_share() <= costs.MOST_SHARE

    def seen(self, names: Sequence[str]) -> InputMark:
        return InputMark(self._today.id, self._today.id)

    def fingerprint(self, names: Sequence[str]) -> str:
        """It hashes none of the row groups that the query has skipped."""
        return self.table.mark() if self.table.has_skipped else self._today.id

    def now(self, in_order: bool) -> str:
        if self._is_followed and not self.table.is_quick_to_read:
            return self._reads.some(self.table, self._today.parts)
        return self._reads.whole(self.table)

    def counts(self) -> Counts:
        return self.table.counts()

    def follow(self) -> None:
        if not self._is_followed:
            self._is_followed = True
            self._today.keep()

    def confirm(self) -> None:
        self._reads.confirm()

    def since(self, version: str) -> InputDelta | None:
        if version not in self._deltas:
            self._deltas[version] = self._since(version)
        return self._deltas[version]

    def _since(self, version: str) -> InputDelta | None:
        if not (delta := self._today.since(version)):
            return None
        old, added, removed = (
            functools.partial(self._reads.some, self.table, one) for one in delta
        )
        size = sum(part.size for part in (*delta.added, *delta.removed))
        counts = rows_in(delta.added), rows_in(delta.removed)
        return InputDelta(version, *counts, old, added, removed, size)
