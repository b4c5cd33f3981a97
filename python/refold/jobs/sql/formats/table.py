"""A file table whose files have been scanned and whose types are known. It is immutable."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import IO, Any, NamedTuple, Protocol

from refold import text
from refold.inputs.place import Found
from refold.inputs.source import Piece, Source
from refold.inputs.tree import Node, Split, file_tree, tree_over
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import TaskConnection, path_of
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.files import MULTI_FILE_OPTIONS, PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.sampling import Sampling, SplitStart
from refold.run.changes import Changes

# A file that shares a split is computed again when its neighbours change, as they do in every log
# rotation. So files share only where a task for each would cost far more than their content.
_MANY_FILES, _TINY_FILE = 256, 64 << 10
# A task starts in about 3 ms, and parses some 300 kB in each further one.
_SMALLEST_LIMIT, _LARGEST_LIMIT = 256 << 10, 32 << 20

# It gives a file's tree, for a context.
Leaves = Callable[[Source, bytes], Node]


class TableFiles(NamedTuple):
    """A table's files as the scan saw them."""

    reference: Reference
    found: Sequence[Found]
    sources: Sequence[Source]
    changes: Changes
    is_sampled: bool

    @property
    def paths(self) -> list[str]:
        return [found.path for found in self.found]

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def split_limit(self) -> int:
        """A power of two, so that it seldom moves, of at most a 64th of the table."""
        if self.is_sampled:
            return Sampling.split_limit(self.size)
        return min(max(1 << (self.size // 128).bit_length(), _SMALLEST_LIMIT), _LARGEST_LIMIT)

    def should_share_splits(self) -> bool:
        count = len(self.sources)
        return count > _MANY_FILES and self.size < count * _TINY_FILE and not self.is_sampled

    def options(self, *without: str) -> dict[str, Any]:
        """The user's options that concern a single file."""
        dropped = {*MULTI_FILE_OPTIONS, *without}
        return {name: v for name, v in self.reference.options.items() if name not in dropped}

    def tree(
        self,
        contexts: Sequence[object],
        leaves: Leaves = file_tree,
        from_path: Callable[[str], Mapping[str, str]] = lambda _: {},
    ) -> Node:
        """`contexts` has one for each file. `from_path` gives the columns that come from a path."""
        trees = [
            leaves(source, json.dumps((context, from_path(source.path))).encode())
            for source, context in zip(self.sources, contexts, strict=True)
        ]
        root = tree_over(trees)
        assert root
        return root


class FormatReader(Protocol):
    """A format's part of a task: a frozen value that hands DuckDB one split."""

    def identity(self) -> object:
        """What `read` depends on, beside the columns' types and the split's context."""

    def read(self, split: Split[Any], columns: Mapping[str, str], worker: TaskConnection) -> str:
        """SQL for a table with at least these columns, which are given with their types."""

    def confirm(self, split: Split[Any]) -> None:
        """Called once DuckDB has read `split`. Raises if that was not what the scan saw."""


class Schema(NamedTuple):
    """What a format has found out about a table's files."""

    # The names and types of the columns in the files.
    columns: dict[str, str]
    reader: FormatReader
    # What the reader needs to know of each file.
    contexts: Sequence[object]
    leaves: Leaves = file_tree
    # Whether the reader takes pieces of any of the files together.
    spans_files: bool = True
    # Its splits are so many times as large as those of text.
    split_scale: int = 1
    # Options that spare DuckDB its own detection, if any do.
    known_options: Mapping[str, object] | None = None
    # Options for where DuckDB's own detection would lose something.
    overrides: Mapping[str, object] = {}
    # It gives a sentence on why a column is neither a number nor a date.
    why_text: Callable[[str], str | None] = lambda _: None
    warnings: Sequence[str] = ()
    # Under `--sample`, the splits that have had no say in the types.
    unsurveyed: Set[SplitStart] = frozenset()


class TableReader(NamedTuple):
    """A table's part of a task."""

    format: FormatReader
    stored: Mapping[str, str]

    def read(self, split: Split[Any], names: Sequence[str], worker: TaskConnection) -> str:
        """A subquery for these columns of `split`. It holds until `worker` reads another."""
        _, from_path = json.loads(split[0].context)
        columns = {name: self.stored[name] for name in names if name not in from_path}
        source = self.format.read(split, columns, worker)
        quoted = {name: syntax.identifier(name) for name in names}
        items = [f"{from_path.get(name, quoted[name])} AS {quoted[name]}" for name in names]
        return f"(SELECT {', '.join(items) or f'NULL AS {syntax.RESERVED}'} FROM {source})"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A file table that refold can read by splits."""

    files: TableFiles
    schema: Schema
    from_path: PathColumns
    # Those in the files, and those that come from their paths.
    columns: Mapping[str, str]
    size: int

    @property
    def reference(self) -> Reference:
        return self.files.reference

    @property
    def found(self) -> Sequence[Found]:
        return self.files.found

    @property
    def name(self) -> str:
        return name_of(self.reference)

    @property
    def reader(self) -> TableReader:
        return TableReader(self.schema.reader, self.schema.columns)

    def split_limit(self) -> int:
        return self.schema.split_scale * self.files.split_limit()

    def with_filename(self) -> "Table | None":
        """The same with the column `filename`, unless it has one."""
        if "filename" in map(str.lower, self.columns) or self.reference.options.get("filename"):
            return None
        from_path = self.from_path._replace(filename="filename")
        columns = {**self.columns, "filename": "VARCHAR"}
        return dataclasses.replace(self, from_path=from_path, columns=columns)

    def tree(self, names: Sequence[str] = ()) -> Node:
        """A file's path is part of its context only if one of these columns comes from it."""
        schema = self.schema
        return self.files.tree(
            schema.contexts, schema.leaves, lambda p: self.from_path.values(p, names)
        )

    def spans_files(self, names: Sequence[str]) -> bool:
        """Whether one split may hold these columns of several files."""
        from_path = self.from_path.values(self.found[0].path, names)
        return self.files.should_share_splits() and self.schema.spans_files and not from_path

    def identity(self, names: Sequence[str]) -> object:
        reader = self.schema.reader
        return type(reader).__name__, reader.identity(), [(n, self.columns[n]) for n in names]

    def empty(self, names: Iterable[str]) -> str:
        """A subquery with these columns and no rows."""
        return results.no_rows([(name, self.columns[name]) for name in names])


class OpaqueTable(NamedTuple):
    """A file table that only DuckDB can read."""

    reference: Reference
    # There are none if refold cannot list them.
    found: Sequence[Found]
    reason: str

    @property
    def size(self) -> int:
        return sum(found.stamp.size for found in self.found)


def name_of(reference: Reference) -> str:
    return text.some(reference.patterns, most=2)


def label_of(reference: Reference) -> str:
    """By which the next run knows the table again."""
    return f" {reference.format} {reference.patterns}"


def context_of(piece: Piece) -> Any:
    return json.loads(piece.context)[0]


def feed(
    worker: TaskConnection,
    split: Split[Piece],
    write: Callable[[IO[bytes], Piece], object],
    lead: bytes = b"",
) -> str:
    """Fill the worker's feed, and give its path. `write` gives a problem, if it meets one."""
    worker.feed.seek(0)
    worker.feed.write(lead)
    for piece in split:
        with piece.open() as file:
            if write(file, piece):
                raise UnsupportedError(f"{piece.describe()} cannot be read on its own")
    worker.feed.truncate()
    worker.feed.seek(0)
    return path_of(worker.feed)


def landmark(node: Node, limit: int) -> Node:
    """A split that stands for a table. A verdict that is kept under its name ends with its data.

    An edit or an append picks another about as often as it touches any one split.
    """
    while (node.size > limit or not node.piece) and (halves := node.halves()):
        node = max(halves, key=lambda half: half.size)
    return node
