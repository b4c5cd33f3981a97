"""Whole text tables as Arrow streams, for the statements that DuckDB runs without steps.

DuckDB asks for the columns that it needs, and other threads parse them a little ahead of it.
"""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from refold import _core
from refold.errors import RefoldError
from refold.inputs.source import Piece, Source
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import ROW_GROUP, Connection
from refold.jobs.sql.formats.batches import (
    LARGEST_BATCH,
    PieceToRead,
    Read,
    Request,
    TextSource,
    place_of,
)
from refold.jobs.sql.formats.rows import SelectedPiece, splits_of
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.text_reader import TextTableReader

_RUN_SIZE = 8 << 20
# DuckDB gives each batch to one thread. Up to this many rows are one batch, so that functions such
# as `first` and `list` see a small table in order.
_ONE_BATCH = ROW_GROUP
# A row's position has the number of its piece above so many bits, and its line there in those.
_LINE_BITS = 40
_BAD_VALUE = re.compile(rf"{syntax.RESERVED}bad (\d+) (\d+) (\d+) ?(.*)")

_Run = list[PieceToRead[Any]]


class TableStreams:
    """The streams that one session has given to DuckDB."""

    def __init__(self, connection: Connection, threads: int) -> None:
        self._connection, self.threads = connection, threads
        self._streams: list[tuple[_TableStream, TextSource]] = []
        self._handles: list[object] = []
        self._lasting: list[object] = []

    def sql(self, table: Table, is_lasting: bool, rows: _core.RowSelection | None = None) -> str:
        """A subquery for all of `table`, or for some `rows` in any order. Unless it `is_lasting`,
        it holds for one statement."""
        reader = table.schema.reader
        assert isinstance(reader, TextTableReader)
        stream, threads = _TableStream(table, reader), self.threads

        def batches(read: Read) -> Iterator[_core.Batch]:
            return _read_ahead(
                stream.selected(rows, threads) if rows else stream.runs(), read, threads
            )

        source = TextSource(
            rows.rows if rows else table.schema.rows, stream.requests, reader.store, batches
        )
        self._streams.append((stream, source))
        handle = self._connection.register(source)
        (self._lasting if is_lasting else self._handles).append(handle)
        return stream.sql(handle.name, len(self._streams) - 1)

    def used(self) -> Iterator[tuple[Table, set[str]]]:
        """The columns that DuckDB has read since the last `end_statement`."""
        for stream, source in self._streams:
            if source.used:
                yield stream.table, {n for at, n in enumerate(stream.names, 1) if at in source.used}

    def explain(self, error: Exception) -> None:
        """Raises the cause of an error of DuckDB's, if that lies in a stream."""
        for _, source in self._streams:
            if source.failure:
                raise source.failure from None
        if match := _BAD_VALUE.search(str(error)):
            number, column, position = map(int, match.groups()[:3])
            raise self._streams[number][0].bad_value(column, position, match[4]) from None

    def end_statement(self) -> int:
        """Gives the rows that were evaluated."""
        self._handles = []
        return sum(source.reset() for _, source in self._streams)


class _TableStream:
    """One table. Its columns are an empty one, the files' own, a position, and the paths' own."""

    def __init__(self, table: Table, reader: TextTableReader) -> None:
        self.table, self._reader, self.names = table, reader, [*reader.columns]
        self._from_path = table.from_path.names()
        constants = ({"constant": at} for at in range(len(self._from_path)))
        self.requests: list[Request] = [*map(reader.request, self.names), "line", *constants]
        self._pieces: list[PieceToRead[Piece]] = []

    def sql(self, name: str, number: int) -> str:
        reader, position = self._reader, f"c{len(self.names) + 1}"
        raw = {own: f"c{index}" for index, own in enumerate(self.names, start=1)}
        values = {own: reader.value(own, raw[own]) for own in self.names}
        for index, own in enumerate(self.names):
            if reader.columns[own].is_given and reader.on_bad_value == "fail":
                start = f"{syntax.RESERVED}bad {number} {index} "
                error = f"error('{start}' || {position} || ' ' || {raw[own]}::VARCHAR)"
                fitting = f"coalesce(TRY({values[own]}), {error})"
                values[own] = f"CASE WHEN {raw[own]} IS NOT NULL THEN {fitting} END"
        texts = {own: f"c{at}" for at, own in enumerate(self._from_path, len(self.names) + 2)}
        items = self.table.from_path.items(self.table.columns, values, texts)
        return f"(SELECT {items} FROM {name}{reader.condition(raw)})"

    def runs(self) -> list[_Run]:
        table = self.table
        if not self._pieces:
            root = table.tree()
            splits = [piece for node in root.splits(_RUN_SIZE) for piece in node.pieces()]
            self._pieces = [
                PieceToRead(
                    piece,
                    [*table.from_path.texts(piece.source.path, self._from_path).values()],
                    number << _LINE_BITS,
                )
                for number, piece in enumerate(splits)
            ]
        if table.schema.rows <= _ONE_BATCH:
            return [self._pieces]
        ends = itertools.accumulate(one.piece.size for one in self._pieces)
        groups = itertools.groupby(
            zip(ends, self._pieces, strict=True), lambda p: p[0] // _RUN_SIZE
        )
        return [[one for _, one in group] for _, group in groups]

    def selected(self, rows: _core.RowSelection, threads: int) -> list[_Run]:
        def to_read(some: _core.SelectedRows) -> PieceToRead[SelectedPiece]:
            constants = self.table.from_path.texts(some.partition, self._from_path).values()
            return PieceToRead(SelectedPiece(some, b"", some.size), [*constants])

        return [[*map(to_read, split)] for split in splits_of(rows, threads)]

    def bad_value(self, column: int, position: int, value: str) -> RefoldError:
        number, line = divmod(position, 1 << _LINE_BITS)
        name = self.names[column]
        own = self._reader.columns[name]
        wanted = f"{own.type} in the format {own.pattern}" if own.pattern else own.type
        return RefoldError(
            f"{place_of(self._pieces[number].piece, line)}: {value[:80]!r} in the "
            f"column {name} is not of the type {wanted}\n"
            "Correct it, or give the column another type. If it stands for a missing value, add it "
            "to nullstr."
        )


def _read_ahead(runs: Sequence[_Run], read: Read, threads: int) -> Iterator[_core.Batch]:
    """In order. A run that is too large for memory is parsed only as it is read."""
    for source in (source for run in runs for source in _sources(run)):
        source.hold()
    pending: collections.deque[tuple[_Run, Future[list[_core.Batch]] | None]] = collections.deque()
    waiting = iter(runs)
    with ThreadPoolExecutor(threads) as pool:
        while True:
            for run in itertools.islice(waiting, threads + 1 - len(pending)):
                is_large = sum(one.piece.size for one in run) > LARGEST_BATCH
                pending.append((run, None if is_large else pool.submit(list, read(run))))
            if not pending:
                return
            run, parsed = pending.popleft()
            yield from parsed.result() if parsed else read(run)
            for source in _sources(run):
                source.release()


def _sources(run: _Run) -> list[Source]:
    return [one.piece.source for one in run if isinstance(one.piece, Piece)]
