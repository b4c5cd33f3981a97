"""What all formats of file table share."""

import abc
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, ClassVar

from refold import text, travel
from refold.engine.job import Split
from refold.inputs.place import Found
from refold.inputs.source import Piece, Source, codec_for
from refold.inputs.tree import Node, file_tree, tree_over
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Worker, path_of
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.files import MULTI_FILE_OPTIONS, PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.sampling import Place
from refold.jobs.sql.work import Work

# A file that shares a split is computed again when its neighbours change, as they do in every log
# rotation. So files share only where a task for each would cost far more than their content.
_MANY_FILES, _TINY_FILE = 256, 64 << 10
# A task starts in about 3 ms, and parses some 300 kB in each further one.
_SMALLEST_LIMIT, _LARGEST_LIMIT = 256 << 10, 32 << 20
# DuckDB also takes text such as 'false' for these.
_SWITCHES = {"union_by_name", "auto_detect", "allow_quoted_nulls", "null_padding", "ignore_errors"}


class Table(abc.ABC):
    """A file table that has been scanned, and whose types are known from all its rows."""

    # The options that the format supports, each with the values that it does (None for any).
    OPTIONS: ClassVar[Mapping[str, tuple[object, ...] | None]]

    # The format's own attributes that `read` and `confirm` use.
    _TRAVELS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, reference: Reference, files: Sequence[Found], work: Work) -> None:
        for name, value in reference.options.items():
            allowed = self.OPTIONS.get(name, None if name in MULTI_FILE_OPTIONS else ())
            if name in _SWITCHES and allowed is None:
                allowed = True, False
            elif (
                name == "compression"
                and allowed
                and len(codecs := {codec_for(f) for f in files}) == 1
            ):
                allowed = *allowed, codecs.pop() or "none"
            if allowed is not None and value not in allowed:
                raise UnsupportedError(f"refold does not follow its option {name}={value!r}")
        if "collate" in ascii([*map(reference.options.get, ("types", "columns"))]).lower():
            raise UnsupportedError("refold does not follow a collation among its types")
        self.reference, self.files, self.work = reference, files, work
        self.paths = [found.path for found in files]
        self.label = f" {reference.format} {reference.patterns}"
        self.name = text.some(reference.patterns, most=2)
        is_of_lines = reference.format != "parquet"
        block = work.sampling.block(files, work.options) if work.sampling and is_of_lines else 0
        self.sources = work.run.input.scan(files, {}, self.label, block)
        # Whether `whole` has handed DuckDB the types that the survey found.
        self.trusts_types = False
        self.changes = work.run.input.changes
        # Under `--sample`, the splits that have had no say in the types.
        self.unsurveyed: set[Place] = set()
        for source in self.sources:
            source.keep_copy()
        count = len(self.sources)
        self._shares = count > _MANY_FILES and self.size < count * _TINY_FILE and not work.sampling

        self._from_path = PathColumns(self.paths, reference.options, work)
        self.stored = self._detect()
        self.columns = self._from_path.added_to(self.stored)

    def on_worker(self) -> travel.Recipe:
        """It may go while its types are being detected."""
        names = "reference", "work", "stored", "columns", *self._TRAVELS
        return travel.only(self, *vars(self).keys() & names)

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def split_limit(self) -> int:
        """A power of two, so that it seldom moves, of at most a 64th of the table."""
        if self.work.sampling:
            return self.work.sampling.split_limit(self.size)
        return min(max(1 << (self.size // 128).bit_length(), _SMALLEST_LIMIT), _LARGEST_LIMIT)

    @abc.abstractmethod
    def _detect(self) -> dict[str, str]:
        """The names and types of the columns in the files."""

    @abc.abstractmethod
    def _read(self, split: Split, names: Sequence[str], worker: Worker) -> str:
        """SQL for a table with at least these columns of `split`."""

    @abc.abstractmethod
    def _reading(self) -> object:
        """What `_read` depends on, beside the columns' types and the pieces' context."""

    def whole(self) -> str:
        """SQL with which DuckDB reads all the files on its own, with the types of all rows.

        Once a file has changed under this run, DuckDB has to detect them for itself.
        """
        known = None if self.work.run.attempt.doubted else self._known_options()
        self.trusts_types = known is not None
        if known is None:
            return self.from_scratch()
        function, options = self.reference.function, self.reference.options | known
        return self._on_its_own(lambda paths: syntax.call(function, paths, options))

    def from_scratch(self) -> str:
        """SQL with which DuckDB detects the types for itself."""
        return self._on_its_own(self.reference.detecting)

    def _on_its_own(self, call: Callable[[list[str]], str]) -> str:
        return self.work.mirror.read(call, self.reference.options, self.files, self.sources)

    def _known_options(self) -> dict[str, object] | None:
        """Options that spare DuckDB its own detection, if any do."""
        return None

    def _context(self, index: int) -> object:
        """What `_read` needs to know of the file at `index`."""
        return None

    def _file_tree(self, source: Source, context: bytes) -> Node:
        return file_tree(source, context)

    def _may_share(self) -> bool:
        """Whether `_read` takes pieces of any of the files together."""
        return True

    def confirm(self, split: Split) -> None:  # noqa: B027
        """Called once DuckDB has read `split`. Raises if that was not what the scan saw."""

    def why_text(self, name: str) -> str | None:
        """A sentence on why a column is neither a number nor a date."""
        return None

    def offer_filename(self) -> bool:
        """Add the column `filename`, unless there is one."""
        if "filename" in map(str.lower, self.columns) or self.reference.options.get("filename"):
            return False
        self._from_path.offer_filename()
        self.columns = {**self.columns, "filename": "VARCHAR"}
        return True

    def tree(self, names: Sequence[str] = ()) -> Node:
        """A file's path is part of its context only if one of these columns comes from it."""
        trees = []
        for index, source in enumerate(self.sources):
            context = self._context(index), self._from_path.values(source.path, names)
            trees.append(self._file_tree(source, json.dumps(context).encode()))
        root = tree_over(trees)
        assert root
        return root

    def shares_splits(self, names: Sequence[str] = ()) -> bool:
        from_path = names and self._from_path.values(self.paths[0], names)
        return self._shares and self._may_share() and not from_path

    def identity(self, names: Sequence[str]) -> object:
        return type(self).__name__, self._reading(), [(name, self.columns[name]) for name in names]

    def read(self, split: Split, names: Sequence[str], worker: Worker) -> str:
        """A subquery for these columns of `split`. It holds until `worker` reads another."""
        _, from_path = json.loads(split[0].context)
        source = self._read(split, [name for name in names if name not in from_path], worker)
        quoted = {name: syntax.identifier(name) for name in names}
        items = [f"{from_path.get(name, quoted[name])} AS {quoted[name]}" for name in names]
        return f"(SELECT {', '.join(items) or f'NULL AS {syntax.RESERVED}'} FROM {source})"

    def empty(self, names: Iterable[str]) -> str:
        """A subquery with these columns and no rows."""
        return results.no_rows([(name, self.columns[name]) for name in names])

    def _options(self, *without: str) -> dict[str, Any]:
        """The user's options that concern a single file."""
        dropped = {*MULTI_FILE_OPTIONS, *without}
        return {name: v for name, v in self.reference.options.items() if name not in dropped}


def context_of(piece: Piece) -> Any:
    return json.loads(piece.context)[0]


def feed(
    worker: Worker, split: Split, write: Callable[[IO[bytes], Piece], object], lead: bytes = b""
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
