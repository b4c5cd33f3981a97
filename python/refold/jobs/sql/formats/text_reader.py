"""Hands DuckDB the columns that a query uses of CSV, JSON or a log. The core parses them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from refold import _core
from refold.inputs.layout import encoded
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import ArrowSource, Connection
from refold.jobs.sql.formats import faults
from refold.jobs.sql.formats.columns import Column
from refold.jobs.sql.formats.survey import layout_of

# The bytes behind one batch. A split has fewer, unless its file cannot be split.
LARGEST_BATCH = 48 << 20


class PieceToParse(NamedTuple):
    """A piece, with the values of the columns that are not in its records."""

    piece: Piece
    constants: Sequence[str | None] = ()
    first_line: int = 0


class TextTableReader(NamedTuple):
    """The reader of a split of text. A file's context is its layout."""

    columns: Mapping[str, Column]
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

    def request(self, name: str) -> object:
        """The core's `ColumnRequest`."""
        _, key, reading, *_ = self.columns[name]
        return {
            "field": {"key": key, "reading": reading, "quotes_hide_nulls": self.quotes_hide_nulls}
        }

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

    def read(self, split: Split[Piece], columns: Mapping[str, str], worker: Connection) -> str:
        names = self.needed(columns)
        requests = numbered(["nothing", *map(self.request, names)])
        parsed = [*batches([*map(PieceToParse, split)], requests)]
        rows = sum(map(len, parsed))
        source = ArrowSource(rows, lambda _: parsed[0].stream(iter(parsed[1:])))
        table = worker.attach("split", source)
        raw = {name: f"c{index}" for index, name in enumerate(names, start=1)}
        items = [f"{self.value(name, raw[name])} AS {syntax.identifier(name)}" for name in columns]
        return f"(SELECT {', '.join(items) or 'c0'} FROM {table}{self.condition(raw)})"

    def confirm(self, split: Split[Piece]) -> None:
        """Its bytes were checked as they were read."""


def numbered(requests: Iterable[object]) -> list[tuple[str, object]]:
    """With the names `c0`, `c1` and so on."""
    return [(f"c{index}", request) for index, request in enumerate(requests)]


def batches(pieces: Sequence[PieceToParse], requests: Sequence[object]) -> Iterator[_core.Batch]:
    """At least one."""
    parser = _core.TableParser(encoded(requests))
    for piece, constants, first_line in pieces:
        with piece.open() as file:
            records = _core.TablePiece(file, piece.span(), layout := layout_of(piece))
            try:
                while parser.add(records, constants, first_line, LARGEST_BATCH):
                    yield parser.finish()
            except _core.RecordError as error:
                problem = json.loads(error.args[0])
                where = place_of(piece, problem["record"]["at"]["line"])
                raise faults.refusal(where, problem, json.loads(layout), None) from None
    yield parser.finish()


def place_of(piece: Piece, line: int) -> str:
    """Of the line that has so many before it in `piece`. This reads the file."""
    return f"{piece.source.path}, line {piece.source.lines_before(piece.offset) + line + 1}"
