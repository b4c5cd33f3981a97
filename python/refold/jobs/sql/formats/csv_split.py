"""Hands DuckDB the columns that a step uses of a CSV split.

The core parses the common types in their plainest spellings. If a split holds anything else,
DuckDB's own reader gets those columns as text.
"""

from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

from refold import _core
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import TaskConnection
from refold.jobs.sql.formats.layout import Layout
from refold.jobs.sql.formats.table import context_of, feed

# The texts that mean NULL, whether they do in quotes, and the decimal separator.
Values = tuple[list[str], bool, str]

_PARSED = syntax.RESERVED + "parsed"


class CsvReader(NamedTuple):
    """The reader of a CSV split. A file's context is its `Layout`."""

    values: Values
    # Those of `read_csv` that concern values.
    options: Mapping[str, object]

    def identity(self) -> object:
        return self.options

    def read(self, split: Split[Piece], columns: Mapping[str, str], worker: TaskConnection) -> str:
        formats = (f"{kind.split()[0].lower()}format" for kind in columns.values())
        if self.options.keys() & formats or (batch := _parse(split, columns, self.values)) is None:
            return _as_text(split, columns, self.values, self.options, worker)
        worker.connection.attach(_PARSED, len(batch), batch.stream)
        return f"{_PARSED} AS t({', '.join(map(syntax.identifier, [*columns, syntax.RESERVED]))})"

    def confirm(self, split: Split[Piece]) -> None:
        """Its bytes were checked as they were read."""


def _parse(split: Split[Piece], columns: Mapping[str, str], values: Values) -> _core.Batch | None:
    if not (parsed := _core.CsvColumns.of(list(columns.values()), values)):
        return None
    for piece in split:
        layout = Layout.of(context_of(piece))
        with piece.open() as file:
            if not parsed.add(file, piece.span(), layout, _places(columns, layout)):
                return None
    return parsed.finish()


def _as_text(
    split: Split[Piece],
    columns: Mapping[str, str],
    values: Values,
    options: Mapping[str, object],
    worker: TaskConnection,
) -> str:
    layouts = {piece.context: Layout.of(context_of(piece)) for piece in split}
    first = max(layouts.values(), key=lambda one: bool(one.names))
    # A lone empty field would be a blank line.
    fillers = {syntax.RESERVED + filler: "VARCHAR" for filler in "ab"[len(columns) :]}
    columns = {**columns, **fillers}

    def write(file: IO[bytes], piece: Piece) -> object:
        one = layouts[piece.context]
        return _core.project_csv(
            file, piece.span(), one, _places(columns, one), values, worker.feed
        )

    # After a header, a first value that starts with a byte order mark keeps it.
    path = feed(worker, split, write, first.delimiter.join("c" * len(columns)).encode() + b"\n")
    fixed = {"auto_detect": False, "header": True, "new_line": "\\n", "parallel": False}
    return syntax.call(
        "read_csv", path, {**options, **first.quoting(), **fixed, "columns": columns}
    )


def _places(names: Iterable[str], layout: Layout) -> list[int | None]:
    place = {name.lower(): index for index, name in enumerate(layout.names)}
    return [place.get(name.lower()) for name in names]
