"""Parquet tables. A leaf is a row group, named by the bytes of its columns."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from refold import _core
from refold.cache.keys import key_of
from refold.cache.memo import memo, memos
from refold.cache.stamp import Observation, Stamp
from refold.engine.executor import each
from refold.errors import InputChangedError
from refold.inputs.chunks import content_of
from refold.inputs.fetched import RemoteSource
from refold.inputs.source import Source
from refold.inputs.tree import Node, Split, tree_over
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, Columns, Database, TaskConnection
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.table import Schema, TableFiles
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
    # Those of its columns, in lower case.
    names: list[str]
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

    def identity(self) -> object:
        return self.options

    def read(
        self, split: Split[RowGroups], columns: Mapping[str, str], worker: TaskConnection
    ) -> str:
        [piece] = split
        _, present = json.loads(piece.context)[0]
        values = {n: syntax.identifier(n) if n.lower() in present else "NULL" for n in columns}
        items = [f"CAST({v} AS {columns[n]}) AS {syntax.identifier(n)}" for n, v in values.items()]
        options = {**self.options, "hive_partitioning": False, "file_row_number": True}
        return (
            f"(SELECT {', '.join(items) or 'NULL'} "
            f"FROM {syntax.call('read_parquet', _path(piece.source), options)} "
            f"WHERE file_row_number >= {piece.first_row} AND file_row_number < {piece.end_row})"
        )

    def confirm(self, split: Split[RowGroups]) -> None:
        self.require_unchanged(split[0].source)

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
        with database.value.worker() as (connection, _), source.open() as file:
            reader = syntax.call("read_parquet", path, {"hive_partitioning": False})
            columns = connection.describe(f"FROM {reader}")
            schema = key_of("parquet schema", columns, connection.rows(_SCHEMA, path))
            groups = [_group(file.fileno(), *g) for g in connection.rows(_GROUPS, path)]
        self.require_unchanged(source)
        source.release()
        return schema.hex(), [name.lower() for name, _ in columns], groups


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
    by_name = bool(files.reference.options.get("union_by_name"))
    options = {**files.options(), "union_by_name": by_name, "hive_partitioning": False}

    def describe() -> Columns:
        paths = [_path(source) for source in kinds.values()]
        columns = database.main.describe(f"FROM {syntax.call('read_parquet', paths, options)}")
        for source in kinds.values():
            reader.require_unchanged(source)
        return columns

    question = "parquet columns", database.settings(), [*kinds], options
    columns = dict(memo(inference.cache, question, describe))
    for source, footer in footers.items():
        lacking = set(map(str.lower, columns)) - set(footer.names)
        if lacking and not by_name:
            raise UnsupportedError(f"{source.path} has no column {min(lacking)}")
        if "file_row_number" in footer.names:
            raise UnsupportedError(f"{source.path} has a column named file_row_number")

    def leaves(source: Source, context: bytes) -> Node:
        return footers[source].tree(source, context)

    contexts = [(footer.schema, footer.names) for footer in footers.values()]
    return Schema(columns, reader, contexts, leaves, spans_files=False, split_scale=_SPLIT_SCALE)


def _path(source: Source) -> str:
    return syntax.exactly(source.location())


def _group(file: int, rows: int, spans: list[list[int]], codecs: list[str]) -> tuple[str, int, int]:
    """A row group's digest, rows and bytes."""
    parts = [key_of("row group", rows, [size for _, size in spans], codecs)]
    for start, size in spans:
        for at in range(start, start + size, _BLOCK):
            parts.append(_core.digest(os.pread(file, min(_BLOCK, start + size - at), at)))
    return _core.digest(*parts).hex(), rows, sum(size for _, size in spans)


PARQUET = Format({"binary_as_string": None}, _infer, is_text=False)
