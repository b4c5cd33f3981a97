"""Text in which every line is a record and the user gives the types, as in `read_lines`."""

from collections.abc import Mapping
from typing import NamedTuple

from refold import _core
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import TaskConnection
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import Schema, TableFiles, context_of, feed, label_of

_REQUIRED = {"auto_detect": False, "header": False, "quote": "", "escape": "", "strict_mode": False}


def is_lines(reference: Reference) -> bool:
    return "columns" in reference.options and _REQUIRED.items() <= reference.options.items()


class LinesReader(NamedTuple):
    """The reader of a split of lines. A file's context is its kind of line end."""

    options: dict[str, object]

    def identity(self) -> object:
        return self.options

    def read(self, split: Split[Piece], columns: Mapping[str, str], worker: TaskConnection) -> str:
        path = feed(worker, split, lambda file, p: _core.copy_lines(file, p.span(), worker.feed))
        fixed = {"new_line": context_of(split[0]), "parallel": False}
        return syntax.call("read_csv", path, self.options | fixed)

    def confirm(self, split: Split[Piece]) -> None:
        """Its bytes were checked as they were read."""


def _infer(files: TableFiles, inference: Inference) -> Schema:
    # DuckDB takes the kind of line end from a file's first line.
    known = inference.notes.recall(note := f"line ends{label_of(files.reference)}") or {}
    names = [source.outline.first[:12].hex() for source in files.sources]
    for name, source in zip(names, files.sources, strict=True):
        if name not in known:
            first, ended, _ = source.first_chunk().partition(b"\n")
            known[name] = "\\r\\n" if ended and first.endswith(b"\r") else "\\n"
    inference.notes.remember(note, {name: known[name] for name in names})
    line_ends = [known[name] for name in names]
    options = {**files.options(), "hive_partitioning": False}
    reader = syntax.call("read_csv", inference.mirror.blank(files.found[0].path), options)
    columns = dict(inference.database.main.describe(f"FROM {reader}"))
    is_alike = len(set(line_ends)) == 1
    return Schema(columns, LinesReader(files.options()), line_ends, spans_files=is_alike)


LINES = Format(dict.fromkeys((*_REQUIRED, "columns", "delim", "nullstr", "max_line_size")), _infer)
