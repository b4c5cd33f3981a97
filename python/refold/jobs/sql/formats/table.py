"""A file table whose files have been scanned and whose types are known. It is immutable."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

from refold import _core, text
from refold.engine.job import Splitting
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.inputs.tree import Node, Split, file_tree, tree_over
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.formats.doubts import Doubt
from refold.jobs.sql.formats.parsed import ParsedColumns
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.rows import TableRows
from refold.jobs.sql.formats.sampling import Sampling, SplitStart
from refold.run.changes import Changes

# A file that shares a split is computed again when its neighbours change, as they do in every log
# rotation. So files share only where a task for each would cost far more than their content.
_MANY_FILES, _TINY_FILE = 256, 64 << 10
# A task starts in about 3 ms, and parses some 300 kB in each further one.
_SMALLEST_LIMIT, _LARGEST_LIMIT = 256 << 10, 32 << 20
# So much of parsed columns is read in the time that a task takes to start.
_SMALLEST_COARSE = 2 << 20

# It gives a file's tree, for a context.
Leaves = Callable[[Source, bytes], Node]


class Wants(NamedTuple):
    """The test of whether a statement may use a column. No other is parsed, or given its type."""

    # In lower case. None stands for all.
    names: Set[str] | None = None

    def __call__(self, name: str) -> bool:
        return self.names is None or name.lower() in self.names


class ListedFiles(NamedTuple):
    """Some patterns, and the files that they have matched."""

    patterns: Sequence[str]
    found: Sequence[Found]


class TableFiles(NamedTuple):
    """A table's files as the scan saw them."""

    reference: Reference
    found: Sequence[Found]
    # Only text is scanned.
    sources: Sequence[Source]
    changes: Changes
    is_sampled: bool
    wants: Wants
    # None where tasks run elsewhere, or the files are no text.
    parsed: ParsedColumns | None
    # Whether the sources are only the first records of the first files.
    is_head: bool = False
    # The files of the log that lists them, if one does.
    log: ListedFiles | None = None

    @property
    def paths(self) -> list[str]:
        return [found.path for found in self.found]

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def store(self) -> _core.ColumnStore | None:
        return self.parsed.store if self.parsed else None

    @property
    def rows(self) -> TableRows | None:
        """If they are compared from run to run."""
        return self.parsed.rows if self.parsed and self.parsed.rows.version else None

    def split_limit(self) -> int:
        """A power of two, so that it seldom moves, of at most a 64th of the table."""
        if self.is_sampled:
            return Sampling.split_limit(self.size)
        return min(max(1 << (self.size // 128).bit_length(), _SMALLEST_LIMIT), _LARGEST_LIMIT)

    def coarse_limit(self) -> int:
        """The limit for a job that reads parsed columns. Its tasks cost little but their start."""
        if not self.parsed or self.is_sampled:
            return self.split_limit()
        eighth = min(1 << (self.size // 16).bit_length(), _LARGEST_LIMIT)
        return max(eighth, 2 * self.split_limit(), _SMALLEST_COARSE)

    def should_share_splits(self) -> bool:
        count = len(self.sources)
        return count > _MANY_FILES and self.size < count * _TINY_FILE and not self.is_sampled

    def trees(
        self,
        contexts: Sequence[object],
        leaves: Leaves,
        from_path: Callable[[str], Mapping[str, str | None]] = lambda _: {},
    ) -> list[Node]:
        """One for each file and its context. `from_path` gives the columns that a path has."""
        return [
            leaves(source, json.dumps((context, from_path(source.path))).encode())
            for source, context in zip(self.sources, contexts, strict=True)
        ]


class SplitRows(NamedTuple):
    """The SQL for one split's rows, and the check that follows their reading."""

    sql: str
    # Called once DuckDB is done. It raises if the split was not as the scan saw it, or could not be
    # read, and else gives the rows that were evaluated.
    confirm: Callable[[], int]


class FormatReader(Protocol):
    """A format's part of a task: a frozen value that hands DuckDB one split."""

    def identity(self, names: Sequence[str]) -> object:
        """What reading these columns depends on, beside their types and the split's context."""

    def unparsed(self, pieces: Iterable[Any], names: Iterable[str]) -> int:
        """The bytes that reading these columns would parse."""

    def read(self, split: Split[Any], columns: Mapping[str, str], worker: Connection) -> SplitRows:
        """A table with at least these columns, which are given with their types."""


class Schema(NamedTuple):
    """The columns of a table's files, with their reader and all that inferring them has shown."""

    # The names and types of the columns in the files.
    columns: dict[str, str]
    reader: FormatReader
    # What the reader needs to know of each file.
    contexts: Sequence[object]
    leaves: Leaves = file_tree
    # It tells DuckDB what to expect of a stream.
    rows: int = 0
    # By column: what a query must not rest on; the value that has widened it, with its place; and
    # a sentence on why it is neither a number nor a date.
    doubts: Mapping[str, Sequence[Doubt]] = {}
    causes: Mapping[str, str] = {}
    why_text: Mapping[str, str] = {}
    # The options under which the files would be read just so, whatever rows they gain.
    pinned: Mapping[str, object] | None = None
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    # Under `--sample`, the splits that have had no say in the types.
    unsurveyed: Set[SplitStart] = frozenset()


class TableReader(NamedTuple):
    """A table's part of a task."""

    format: FormatReader
    stored: Mapping[str, str]
    from_path: PathColumns

    def read(self, split: Split[Any], names: Sequence[str], worker: Connection) -> SplitRows:
        """A subquery for these columns of `split`. It holds until `worker` reads another."""
        rows = self.format.read(split, self.stored_among(names), worker)
        texts = json.loads(split[0].context)[1] if self.from_path.names() else {}
        return rows._replace(sql=self.select(rows.sql, names, texts))

    def stored_among(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.stored[name] for name in names if name in self.stored}

    def select(self, source: str, names: Iterable[str], texts: Mapping[str, str | None]) -> str:
        """`source` has the stored columns of files whose paths give these `texts`."""
        stored = {name: syntax.identifier(name) for name in self.stored}
        literals = {name: syntax.literal(text) for name, text in texts.items()}
        return f"(SELECT {self.from_path.items(names, stored, literals)} FROM {source})"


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
    def listed(self) -> ListedFiles:
        """While these match the same files, the table is the same."""
        return self.files.log or ListedFiles(self.reference.patterns, self.found)

    @property
    def name(self) -> str:
        return name_of(self.reference)

    @property
    def is_quick_to_read(self) -> bool:
        """Whether its files give their columns as quickly as a copy in the cache would."""
        return False

    def narrowed(self, names: Iterable[str]) -> "Table":
        """The same for a job that uses only these columns. Its tree may cover no others."""
        return self

    def mark(self) -> str:
        """A name that changes with its rows, and perhaps without them. It costs no reading."""
        return self.tree().name.hex()

    @property
    def reader(self) -> TableReader:
        return TableReader(self.schema.reader, self.schema.columns, self.from_path)

    def split_limit(self) -> int:
        return self.files.coarse_limit()

    def fine_limit(self) -> int:
        """For a job whose splits should be small, since some are computed in every run."""
        return self.files.split_limit()

    def probe_limit(self) -> int:
        """For a split that is read only to learn about the table."""
        return self.fine_limit()

    def with_filename(self, name: str) -> "Table":
        """The same, with each row's path in one more column."""
        from_path = self.from_path._replace(filename=name)
        return dataclasses.replace(
            self, from_path=from_path, columns={**self.columns, name: "VARCHAR"}
        )

    def with_column(self, name: str, reader: FormatReader, kind: str = "VARCHAR") -> "Table":
        """The same, with one more column, which this `reader` has."""
        schema = self.schema._replace(columns={**self.schema.columns, name: kind}, reader=reader)
        return dataclasses.replace(self, schema=schema, columns={**self.columns, name: kind})

    def pinned(self) -> str | None:
        """A call that reads its files as they are read now."""
        function, patterns, _ = self.reference
        if (options := self.schema.pinned) is None:
            return None
        arguments = [syntax.literal(patterns[0] if len(patterns) == 1 else patterns)]
        arguments += (f"{name}={syntax.spelt(value)}" for name, value in options.items())
        return f"{function.removesuffix('_auto')}({', '.join(arguments)})"

    def tree(self, names: Sequence[str] = ()) -> Node:
        """A file's path is part of its context only if one of these columns comes from it."""
        schema = self.schema
        from_path = functools.partial(self.from_path.texts, names=names)
        root = tree_over(self.files.trees(schema.contexts, schema.leaves, from_path))
        assert root
        return root

    def spans_files(self, names: Sequence[str]) -> bool:
        """Whether one split may hold these columns of several files."""
        from_path = self.from_path.texts(self.found[0].path, names)
        return self.files.should_share_splits() and not from_path

    def splitting(self, limit: int, names: Sequence[str]) -> Splitting:
        return Splitting(limit, self.spans_files(names))

    def identity(self, names: Sequence[str]) -> object:
        reader = self.schema.reader
        types = [(name, self.columns[name], name in self.schema.columns) for name in names]
        return type(reader).__name__, reader.identity(names), types

    def by_runs(self, source: Callable[[Any, Sequence[Found]], str]) -> str:
        """SQL for all its rows. `source` gives the stored columns of files with one context."""

        def kind_of(pair: tuple[Found, Any]) -> tuple[Any, dict[str, str | None]]:
            return pair[1], self.from_path.texts(pair[0].path, self.columns)

        runs = itertools.groupby(zip(self.found, self.schema.contexts, strict=True), kind_of)
        parts = [
            self.reader.select(source(context, [found for found, _ in run]), self.columns, texts)
            for (context, texts), run in runs
        ]
        return f"({' UNION ALL '.join(parts)})"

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
    def listed(self) -> ListedFiles:
        return ListedFiles(self.reference.patterns, self.found)

    @property
    def size(self) -> int:
        return sum(found.stamp.size for found in self.found)


def name_of(reference: Reference) -> str:
    return text.some(reference.patterns, most=2)


def label_of(reference: Reference) -> str:
    """The name by which the next run knows the table again."""
    return f" {reference.format} {reference.patterns}"


def representative_split(node: Node, limit: int) -> Node:
    """A split that stands for a table. A verdict that is kept under its name ends with its data.

    An edit or an append picks another about as often as it touches any one split.
    """
    while (node.size > limit or not node.piece) and (halves := node.halves()):
        node = max(halves, key=lambda half: half.size)
    return node
