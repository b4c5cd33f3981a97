"""What stages read: file tables, tables that DuckDB holds, and the rows of other stages."""

import abc
import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache.keys import key_of
from refold.inputs.layout import encoded
from refold.jobs.sql.bind import names as table_names
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.results import listed
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.storage import StageFiles, StageStore
from refold.jobs.sql.formats import conditions
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.parsed import absolute
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.text_reader import TextTableReader
from refold.jobs.sql.plan.stages.stage import UNSORTED, Stage
from refold.report.counts import Counts


class InputMark(NamedTuple):
    """An input as a stage has seen it."""

    # It stands for the rows and their order.
    content: str
    # What a delta can start from, if anything.
    version: str | None


class InputDelta(NamedTuple):
    """The difference between an input and an earlier version. Each function gives a subquery."""

    # That version.
    since: str
    added_rows: int
    removed_rows: int
    old: Callable[[], str]
    added: Callable[[], str]
    removed: Callable[[], str]
    # The bytes of files that those two read, unless they have been counted.
    size: int = 0

    @property
    def rows(self) -> int:
        return self.added_rows + self.removed_rows


class KeyList(NamedTuple):
    """The values that are sought in a column, and their type."""

    kind: str
    values: Callable[[], Sequence[object]]


class StageInput(abc.ABC):
    """A table as it is in this run. Its subqueries have at least the columns that are asked for."""

    name: str
    columns: Columns
    rows: int
    has_order, is_sorted = True, False
    # Whether it is a lake, or comes from one.
    is_expected_to_grow = False

    @abc.abstractmethod
    def identity(self, names: Sequence[str]) -> bytes:
        """Of these columns. It is the same on every night."""

    @abc.abstractmethod
    def seen(self, names: Sequence[str]) -> InputMark:
        """These columns as they are now."""

    @abc.abstractmethod
    def now(self, in_order: bool) -> str:
        """A subquery for its rows."""

    def narrowed(self, names: Sequence[str]) -> "StageInput":
        """The same, for a use that needs only these columns."""
        return self

    def fingerprint(self, names: Sequence[str]) -> str:
        """It changes whenever these columns do."""
        return self.seen(names).content

    def counts(self) -> Counts:
        """Those of reading all its rows, unless they are counted as they are read."""
        return Counts()

    def confirm(self) -> None:  # noqa: B027
        """Raises `InputChangedError` if what has been read of it may not be as it was `seen`."""

    def since(self, version: str) -> InputDelta | None:
        return None

    def may_have_delta(self, version: str | None) -> bool:
        """Whether a delta since that version is to be expected."""
        return bool(version and self.since(version))


class FileInput(StageInput):
    """A file table. Its versions are read through the streams `selected`."""

    def __init__(self, table: Table, opened: OpenTables, selected: TableStreams) -> None:
        self.table, self._opened, self._selected = table, opened, selected
        self.name, self.columns, self.rows = table.name, [*table.columns.items()], table.schema.rows

    def can_be_followed(self, names: Sequence[str]) -> bool:
        """A row that moves to another file is the same row."""
        parsed = self.table.files.parsed
        is_split = parsed and all(layout["is_split"] for layout in self.table.schema.contexts)  # type: ignore[index]
        return bool(is_split) and self.table.from_path.filename not in names

    def identity(self, names: Sequence[str]) -> bytes:
        patterns = [*map(absolute, self.table.reference.patterns)]
        return key_of("file input", patterns, self.table.identity(names))

    def seen(self, names: Sequence[str]) -> InputMark:
        version = self._version if self.can_be_followed(names) else None
        return InputMark(self.table.tree(names).name.hex(), version and str(version.id))

    def now(self, in_order: bool) -> str:
        if in_order or not self._version:
            return self._opened.whole(self.table)
        return self._of(self._version.live())

    def follow(self) -> None:
        """A rule will need its deltas from here on."""
        if parsed := self.table.files.parsed:
            parsed.rows.require()

    def since(self, version: str) -> InputDelta | None:
        rows, now = self.table.files.rows, self._version
        if not (rows and now and (delta := rows.delta(int(version)))):
            return None
        earlier = functools.cache(lambda: now.earlier(int(version)))
        added, removed = (functools.partial(self._of, one) for one in delta)
        return InputDelta(
            version,
            delta.added.rows,
            delta.removed.rows,
            lambda: self._of(earlier()),
            added,
            removed,
        )

    def looked_up(self, name: str, keys: KeyList, version: str | None) -> str | None:
        """A subquery for just the rows that have these keys in one column, now or in an earlier
        `version`. None if the core cannot find those."""
        reader, now, store = self.table.schema.reader, self._version, self.table.files.store
        if not (now and store and isinstance(reader, TextTableReader) and name in reader.columns):
            return None
        is_plain = not (reader.columns[name].pattern or name in self.table.from_path.names())
        is_plain &= self.table.columns[name] == keys.kind
        condition = is_plain and conditions.among(reader.request(name), keys.kind, keys.values())
        if not (condition and (rows := now.earlier(int(version)) if version else now.live())):
            return None
        return self._of(rows.matching(encoded(condition), store, self._selected.threads))

    @property
    def _version(self) -> _core.RowVersion | None:
        return rows.version if (rows := self.table.files.rows) else None

    def _of(self, selection: _core.RowSelection | None) -> str:
        assert selection
        return self._selected.sql(self.table, False, selection)


class DatabaseInput(StageInput):
    """A table that DuckDB holds. Only reading it tells whether it has changed."""

    def __init__(self, full: FullName, columns: Columns, rows: int) -> None:
        self.name, self.columns, self.rows, self._full = full[-1], columns, rows, full
        self._seen = InputMark(os.urandom(8).hex(), None)

    def identity(self, names: Sequence[str]) -> bytes:
        return key_of("database input", os.getcwd(), self._full, self.columns)

    def seen(self, names: Sequence[str]) -> InputMark:
        return self._seen

    def now(self, in_order: bool) -> str:
        return table_names.spelt(self._full)


class StageRows(StageInput):
    """A stage that is up to date."""

    def __init__(self, stage: Stage, store: StageStore, files: StageFiles) -> None:
        self.stage, self._store, self.files = stage, store, files
        self.past = store.pasts.get(files.latest.id, files)
        self.name, self.columns, self.has_order = stage.name, stage.columns, stage.has_order
        self.rows, self.is_sorted = files.latest.rows, stage.is_sorted

    def identity(self, names: Sequence[str]) -> bytes:
        return self.stage.identity(names)

    def seen(self, names: Sequence[str]) -> InputMark:
        return InputMark(self.files.latest.id, self.files.latest.id)

    def now(self, in_order: bool) -> str:
        return self.stage.shown(self._store.rows(self.files, self.stage.stored))

    def since(self, version: str) -> InputDelta | None:
        past, stage, store = self.past, self.stage, self._store
        if (number := past.number_of(version)) is None:
            return None
        later = past.versions[number + 1 :]
        return InputDelta(
            version,
            sum(one.added for one in later),
            sum(one.removed for one in later),
            lambda: stage.shown(store.rows(past, stage.stored, number)),
            lambda: stage.shown(store.delta(past, number)[0]),
            lambda: stage.shown(store.delta(past, number)[1]),
        )


class PendingRows(StageInput):
    """In a dry run, a stage that would change."""

    def __init__(self, stage: Stage, has_delta: bool) -> None:
        self._stage, self._has_delta = stage, has_delta
        self._seen = InputMark(os.urandom(8).hex(), None)
        self.name, self.columns, self.rows = stage.name, stage.columns, 0
        self.has_order, self.is_sorted = stage.has_order, stage.is_sorted

    def identity(self, names: Sequence[str]) -> bytes:
        return self._stage.identity(names)

    def seen(self, names: Sequence[str]) -> InputMark:
        return self._seen

    def now(self, in_order: bool) -> str:
        return self._stage.shown(results.no_rows(self._stage.stored))

    def may_have_delta(self, version: str | None) -> bool:
        return self._has_delta


class ScriptTable(StageInput):
    """A table of the script's: the `rows` of a `stage`, of which it has the first `columns`."""

    def __init__(
        self, name: str, stage: Stage, rows: StageInput, columns: Columns, origin: bytes
    ) -> None:
        self.name, self.columns, self.rows = name, columns, rows.rows
        self.has_order, self.is_sorted = stage.has_order or stage.is_sorted, stage.is_sorted
        self.stage, self.source = stage, rows
        # A digest of all the files that it comes from.
        self.origin = origin

    def identity(self, names: Sequence[str]) -> bytes:
        return key_of(
            "script table", self.stage.identity(()), self.stage.sorting, self.columns, names
        )

    def seen(self, names: Sequence[str]) -> InputMark:
        return self.source.seen(())

    def now(self, in_order: bool) -> str:
        rows, sorting = self.source.now(in_order), self.stage.sorting
        return self._renamed(
            f"({syntax.fill(sorting, {UNSORTED: rows})})" if in_order and sorting else rows
        )

    def since(self, version: str) -> InputDelta | None:
        if not (delta := self.source.since(version)):
            return None
        old, added, removed = (functools.partial(self._renamed_of, one) for one in delta[3:6])
        return delta._replace(old=old, added=added, removed=removed)

    def may_have_delta(self, version: str | None) -> bool:
        return self.source.may_have_delta(version)

    def _renamed_of(self, rows: Callable[[], str]) -> str:
        return self._renamed(rows())

    def _renamed(self, rows: str) -> str:
        return (
            f"(SELECT {listed(self.columns)} FROM {results.renamed(f'FROM {rows}', self.columns)})"
        )


class InputColumns(NamedTuple):
    """Some columns of an input, as one stub stands for them."""

    input: StageInput
    names: Sequence[str]

    def of(self, rows: str) -> str:
        """Those columns of some of the input's `rows`."""
        items = ", ".join(map(syntax.identifier, self.names)) or f"NULL AS {syntax.RESERVED}"
        return f"(SELECT {items} FROM {rows})"

    def now(self, in_order: bool = False) -> str:
        return self.of(self.input.now(in_order))

    def passing_seconds(self, by_key: bool) -> float:
        """For one thread to read them all, or the rows of some keys."""
        if not isinstance(self.input, FileInput):
            return costs.passing_seconds(self.input.rows, [], by_key=True)
        kinds = [kind for name, kind in self.input.columns if name in self.names]
        return costs.passing_seconds(self.input.rows, kinds, by_key)

    def seen(self) -> InputMark:
        return self.input.seen(self.names)
