"""Parquet tables. A leaf is a row group, named by the bytes of its columns."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from refold import _core
from refold.cache.keys import key_of
from refold.cache.memo import memo, memos
from refold.cache.stamp import Observation, Stamp
from refold.engine.executor import each
from refold.errors import InputChangedError, RefoldError
from refold.inputs.chunks import content_of
from refold.inputs.fetched import RemoteSource
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.inputs.tree import Node, Split, tree_over
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, Columns, Connection, Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import drift
from refold.jobs.sql.formats.doubts import Doubt
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.table import Schema, SplitRows, Table, TableFiles
from refold.serialize import PerProcess, Shared

_BLOCK = 1 << 20
# Each task parses the file's footer, which takes as long as a row group does.
_SPLIT_SCALE = 8
_GROUPS = """
    SELECT any_value(row_group_num_rows), list([
               least(nullif(dictionary_page_offset, 0), nullif(data_page_offset, 0),
                     1::BIGINT << 62),
               total_compressed_size] ORDER BY column_id), list(compression ORDER BY column_id)
    FROM parquet_metadata($1) GROUP BY row_group_id ORDER BY row_group_id"""
_SCHEMA = "SELECT COLUMNS(* EXCLUDE file_name)::VARCHAR FROM parquet_schema($1)"


class RowGroups(NamedTuple):
    """Row groups that adjoin: this format's fragment. Its bytes are those of their columns."""

    source: Source
    context: bytes
    offset: int
    size: int
    first_row: int
    end_row: int

    @property
    def affinity(self) -> bytes | None:
        """Whoever reads any of a remote file fetches it all."""
        return os.fsencode(self.source.path) if isinstance(self.source, RemoteSource) else None

    def through(self, last: "RowGroups", size: int) -> "RowGroups":
        return self._replace(size=size, end_row=last.end_row)


class Footer(NamedTuple):
    """What a file's footer says."""

    # A digest, in hex.
    schema: str
    # By the names of its columns, in lower case.
    types: dict[str, str]
    # For each row group its digest in hex, its rows and its bytes.
    groups: list[tuple[str, int, int]]

    def tree(self, source: Source, context: bytes) -> Node:
        leaves, offset, row = [], 0, 0
        for digest, rows, size in self.groups:
            name = _core.digest(b"row group", context, bytes.fromhex(digest))
            piece = RowGroups(source, context, offset, size, row, row + rows)
            leaves.append(Node(name, int(digest[:16], 16), size, piece, tuple))
            offset, row = offset + size, row + rows
        nothing = RowGroups(source, context, 0, 0, 0, 0)
        return tree_over(leaves) or Node(_core.digest(b"no rows", context), 0, 0, nothing, tuple)


class ParquetReader(NamedTuple):
    """The reader of row groups. A file's context is its schema's digest and its columns' names."""

    options: dict[str, object]
    chunk_size: int
    # A memo: by path, a later stamp with which a file was found to be as the scan saw it.
    confirmed: dict[str, Stamp]

    def identity(self, names: Sequence[str]) -> object:
        return self.options

    def unparsed(self, pieces: Iterable[RowGroups], names: Iterable[str]) -> int:
        return sum(piece.size for piece in pieces)

    def read(
        self, split: Split[RowGroups], columns: Mapping[str, str], worker: Connection
    ) -> SplitRows:
        [piece] = split
        _, present = json.loads(piece.context)[0]
        options = {**self.options, "hive_partitioning": False, "file_row_number": True}
        sql = (
            f"(SELECT {_typed(columns, present)} "
            f"FROM {syntax.call('read_parquet', _path(piece.source), options)} "
            f"WHERE file_row_number >= {piece.first_row} AND file_row_number < {piece.end_row})"
        )
        return SplitRows(sql, functools.partial(self._confirm, piece))

    def _confirm(self, piece: RowGroups) -> int:
        self.require_unchanged(piece.source)
        return piece.end_row - piece.first_row

    def require_unchanged(self, source: Source) -> None:
        """DuckDB reads the file itself, so its content is checked afterwards."""
        if isinstance(source, RemoteSource):
            return
        scanned = source.observed.stamp if source.observed.settled else None
        now, known = Stamp.if_any(source.path), self.confirmed.get(source.path, scanned)
        if not (now and known and now.is_of_same_file(known)):
            with source.open() as file:
                observed = Observation.take(file)
                chunks = _core.scan_plain(file, observed.size, self.chunk_size, b"", 1)
            if content_of(chunks) != source.content:
                raise InputChangedError(source.path)
            if observed.settled:
                self.confirmed[source.path] = observed.stamp

    def footer(self, database: PerProcess[Database], source: Source) -> Any:
        """A task. It gives the fields of a `Footer`."""
        source.hold()
        path = _path(source)
        with database.value.worker() as connection, source.open() as file:
            reader = syntax.call("read_parquet", path, {"hive_partitioning": False})
            columns = connection.describe(f"FROM {reader}")
            schema = key_of("parquet schema", columns, connection.rows(_SCHEMA, path))
            groups = [_group(file.fileno(), *g) for g in connection.rows(_GROUPS, path)]
        self.require_unchanged(source)
        source.release()
        return schema.hex(), {name.lower(): kind for name, kind in columns}, groups


def _infer(files: TableFiles, inference: Inference) -> Schema:
    database = inference.database
    reader = ParquetReader(files.options(), inference.options.chunk_size, {})
    read = Shared(functools.partial(reader.footer, database.per_process()))
    tasks = [
        (("parquet", VERSION, s.outline.digest), functools.partial(read, s)) for s in files.sources
    ]
    found = memos(inference.cache, tasks, lambda new: each(new, inference.executor))
    footers = dict(zip(files.sources, map(Footer._make, found), strict=True))
    # One file of each schema has all that decides the table's.
    kinds: dict[str, Source] = {}
    for source, footer in footers.items():
        kinds.setdefault(footer.schema, source)
    names = {name for footer in footers.values() for name in footer.types}
    options = {**files.options(), "union_by_name": True, "hive_partitioning": False}

    def describe() -> Columns:
        paths = [_path(source) for source in kinds.values()]
        columns = database.main.describe(f"FROM {syntax.call('read_parquet', paths, options)}")
        for source in kinds.values():
            reader.require_unchanged(source)
        return columns

    question = "parquet columns", database.settings(), [*kinds], options
    columns, doubts = dict(memo(inference.cache, question, describe)), dict[str, list[Doubt]]()
    if "file_row_number" in names:
        raise UnsupportedError("it has a column named file_row_number")
    if not files.reference.options.get("union_by_name"):
        first = footers[files.sources[0]].types
        columns = {name: kind for name, kind in columns.items() if name.lower() in first}
        for source in kinds.values():
            if lacking := first.keys() - footers[source].types.keys():
                raise RefoldError(
                    f"{source.path} lacks the column {min(lacking)} of {files.paths[0]}.\n"
                    "union_by_name=true reads a column as NULL where a file lacks it."
                )

    def largest(name: str, among: Sequence[str]) -> float:
        sources = [one for one in footers if footers[one].types.get(name.lower()) in among]

        def look() -> float:
            table = syntax.call("read_parquet", [*map(_path, sources)], options)
            query = f"SELECT max(abs({syntax.identifier(name)}::DOUBLE)) FROM {table}"
            return float(database.main.rows(query)[0][0] or 0)

        return memo(inference.cache, ("largest", name, [one.content for one in sources]), look)

    for name, common in columns.items() if len(kinds) > 1 else ():
        types = {s.path: own for s in kinds.values() if (own := footers[s].types.get(name.lower()))}
        columns[name], doubt = drift.settled(name, types, common, functools.partial(largest, name))
        doubts |= {name: [doubt]} if doubt else {}

    def leaves(source: Source, context: bytes) -> Node:
        return footers[source].tree(source, context)

    contexts = [(footer.schema, [*footer.types]) for footer in footers.values()]
    return Schema(columns, reader, contexts, leaves, False, _SPLIT_SCALE, doubts=doubts)


# It gets a function that gives SQL for some paths, the options in that, and the files.
_Read = Callable[[Callable[[list[str]], str], Mapping[str, object], Sequence[Found]], str]


def whole(table: Table, read: _Read) -> str:
    """SQL with which DuckDB reads all of `table`, with its types."""
    function, _, given = table.reference
    contexts: Sequence[Any] = table.schema.contexts
    is_alike = len({schema for schema, _ in contexts}) == 1
    is_named = table.from_path.filename in (None, "filename", given.get("filename"))
    if is_alike and is_named and not table.from_path.hive.keys() & table.schema.columns.keys():
        return read(functools.partial(syntax.call, function, options=given), given, table.found)
    options = {**table.files.options(), "hive_partitioning": False}
    call = functools.partial(syntax.call, function, options=options)

    def source(context: Any, files: Sequence[Found]) -> str:
        return (
            f"(SELECT {_typed(table.schema.columns, context[1])} FROM {read(call, options, files)})"
        )

    return table.by_runs(source)


def _typed(columns: Mapping[str, str], present: Sequence[str]) -> str:
    """A select list, for a file that has only the columns that are `present`."""
    values = {
        name: syntax.identifier(name) if name.lower() in present else "NULL" for name in columns
    }
    items = [
        f"CAST({v} AS {columns[name]}) AS {syntax.identifier(name)}" for name, v in values.items()
    ]
    return ", ".join(items) or "NULL"


def _path(source: Source) -> str:
    return syntax.exactly(source.location())


def _group(file: int, rows: int, spans: list[list[int]], codecs: list[str]) -> tuple[str, int, int]:
    """A row group's digest, rows and bytes."""
    parts = [key_of("row group", rows, [size for _, size in spans], codecs)]
    for start, size in spans:
        for at in range(start, start + size, _BLOCK):
            parts.append(_core.digest(os.pread(file, min(_BLOCK, start + size - at), at)))
    return _core.digest(*parts).hex(), rows, sum(size for _, size in spans)


PARQUET = Format({"binary_as_string"}, _infer)
