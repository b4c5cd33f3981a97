"""Hands DuckDB the columns that a query uses of CSV, JSON or a log."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache.columns import column_key
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.formats.batches import PieceToRead, Request, TextSource
from refold.jobs.sql.formats.columns import Column
from refold.jobs.sql.formats.parsed import core_piece
from refold.jobs.sql.formats.survey import layout_of
from refold.jobs.sql.formats.table import SplitRows, Table

# For DuckDB's estimate of a split's rows.
_ROW_BYTES = 100
# The column that has each row's place in its table's pool. Only selected rows have it.
PLACE = f"{syntax.RESERVED}place"


class TextTableReader(NamedTuple):
    """The reader of a split of text. A file's context is its layout."""

    columns: Mapping[str, Column]
    # Without one, each task parses what it needs.
    store: _core.ColumnStore | None
    # A text for NULL is plain text where it stands in quotes.
    quotes_hide_nulls: bool = False
    # What a value that is not of its given type does: `fail`, `drop` its row, or become `null`.
    on_bad_value: str = "fail"

    def identity(self, names: Sequence[str]) -> object:
        columns = [
            self.columns[name].meaning() for name in self.needed(names) if name in self.columns
        ]
        return columns, self.quotes_hide_nulls, self.on_bad_value

    def needed(self, names: Iterable[str]) -> list[str]:
        """With those that decide which rows there are."""
        return [*dict.fromkeys([*names, *self._deciding()])]

    def _deciding(self) -> list[str]:
        drops = self.on_bad_value == "drop"
        return [name for name, column in self.columns.items() if drops and column.is_given]

    def unparsed(self, pieces: Iterable[Piece], names: Iterable[str]) -> int:
        if not self.store:
            return sum(piece.size for piece in pieces)
        keys = [column_key(self.columns[n].key) for n in self.needed(names) if n in self.columns]
        return sum(self.store.lacking(core_piece(one, layout_of(one)), keys) for one in pieces)

    def request(self, name: str) -> Request:
        _, key, reading, *_ = self.columns[name]
        field = {"key": column_key(key), "reading": reading}
        return {"field": field | {"quotes_hide_nulls": self.quotes_hide_nulls}}

    def value(self, name: str, parsed: str) -> str:
        column = self.columns[name]
        is_lenient = column.is_given and self.on_bad_value != "fail"
        return f"TRY({column.converted(parsed)})" if is_lenient else column.converted(parsed)

    def condition(self, parsed: Mapping[str, str]) -> str:
        """A WHERE clause, or nothing. `parsed` has SQL for each column as it is parsed."""
        fits = [
            f"({parsed[name]} IS NULL OR {self.value(name, parsed[name])} IS NOT NULL)"
            for name in self._deciding()
        ]
        return f" WHERE {' AND '.join(fits)}" if fits else ""

    def read(
        self, split: Split[Piece], columns: Mapping[str, str], worker: Connection
    ) -> SplitRows:
        names, pieces = self.needed(columns), [*map(PieceToRead, split)]
        rows = sum(piece.size for piece in split) // _ROW_BYTES
        requests = [*map(self.request, names)]
        source, table = worker.attached("split") or (None, "")
        if not (isinstance(source, TextSource) and source.is_for(requests, self.store)):
            table = worker.attach("split", source := TextSource(rows, requests, self.store))
        source.batches = lambda read: read(pieces)
        raw = {name: f"c{index}" for index, name in enumerate(names, start=1)}
        items = [f"{self.value(name, raw[name])} AS {syntax.identifier(name)}" for name in columns]
        sql = f"(SELECT {', '.join(items) or 'c0'} FROM {table}{self.condition(raw)})"
        return SplitRows(sql, source.close)


def with_place(table: Table) -> Table:
    """The same, with the column `PLACE`."""
    if isinstance(reader := table.schema.reader, TextTableReader):
        place = Column("BIGINT", PLACE, {"kind": "integer"})
        reader = reader._replace(columns={**reader.columns, PLACE: place})
    return table.with_column(PLACE, reader, "BIGINT")
