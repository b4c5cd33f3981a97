"""Hands DuckDB the columns that a step uses of a CSV split.

The core parses the common types in their plainest spellings. If a split holds anything else,
DuckDB's own reader gets those columns as text.
"""

from collections.abc import Iterable, Mapping
from typing import IO

from refold import _core
from refold.engine.job import Split
from refold.inputs.source import Piece
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Worker
from refold.jobs.sql.formats.layout import Layout
from refold.jobs.sql.formats.table import context_of, feed

# The texts that mean NULL, whether they do in quotes, and the decimal separator.
Values = tuple[list[str], bool, str]

_PARSED = syntax.RESERVED + "parsed"


def read(
    split: Split,
    columns: Mapping[str, str],
    values: Values,
    options: Mapping[str, object],
    worker: Worker,
) -> str:
    """SQL for a table with `columns`. `options` are those of `read_csv` that concern values."""
    has_format = any(f"{kind.split()[0].lower()}format" in options for kind in columns.values())
    if has_format or (batch := _parse(split, columns, values)) is None:
        return _as_text(split, columns, values, options, worker)
    worker.connection.attach(_PARSED, len(batch), batch.stream)
    return f"{_PARSED} AS t({', '.join(map(syntax.identifier, [*columns, syntax.RESERVED]))})"


def _parse(split: Split, columns: Mapping[str, str], values: Values) -> _core.Batch | None:
    if not (parsed := _core.CsvColumns.of(list(columns.values()), values)):
        return None
    for piece in split:
        layout = Layout.of(context_of(piece))
        with piece.open() as file:
            if not parsed.add(file, piece.span(), layout, _places(columns, layout)):
                return None
    return parsed.finish()


def _as_text(
    split: Split,
    columns: Mapping[str, str],
    values: Values,
    options: Mapping[str, object],
    worker: Worker,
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
