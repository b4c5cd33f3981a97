"""Parquet tables. A leaf is a row group, named by the bytes of its columns.

A piece's `offset` is its first row, and its chunks are its row groups.
"""

import os
from collections.abc import Sequence
from typing import Any, ClassVar

from refold import _core, travel
from refold.cache.stamp import Observation, Stamp
from refold.engine.job import Split
from refold.errors import InputChangedError
from refold.inputs.chunks import content_of
from refold.inputs.fetched import Fetched
from refold.inputs.source import Piece, Source
from refold.inputs.tree import Node, tree_over
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, Columns, Worker
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.table import Table, context_of

_BLOCK = 1 << 20
_GROUPS = """
    SELECT any_value(row_group_num_rows), list([
               least(nullif(dictionary_page_offset, 0), nullif(data_page_offset, 0),
                     1::BIGINT << 62),
               total_compressed_size] ORDER BY column_id), list(compression ORDER BY column_id)
    FROM parquet_metadata($1) GROUP BY row_group_id ORDER BY row_group_id"""
_SCHEMA = "SELECT COLUMNS(* EXCLUDE file_name)::VARCHAR FROM parquet_schema($1)"


class _RowGroups(Piece):
    @property
    def home(self) -> bytes | None:
        """Each worker that reads any of a remote file fetches it all."""
        return os.fsencode(self.source.path) if isinstance(self.source, Fetched) else None

    def on_worker(self) -> travel.Recipe:
        return _RowGroups, (*self,)


class ParquetTable(Table):
    OPTIONS: ClassVar = {"binary_as_string": None}
    _TRAVELS = "_stamps", "_rows"

    def _detect(self) -> dict[str, str]:
        main = self.work.database.main
        self._stamps = {s.path: s.observed.stamp for s in self.sources if s.observed.settled}
        task = travel.Shared(self).task
        described: list[dict[str, Any]] = self.work.run.memos(
            [(("parquet", VERSION, s.outline.digest), task("_describe", s)) for s in self.sources]
        )
        self._described = dict(zip(self.sources, described, strict=True))
        self._rows = {
            s.path: [rows for _, rows, _ in f["groups"]] for s, f in self._described.items()
        }
        # One file of each schema has all that decides the table's.
        kinds: dict[str, Source] = {}
        for source, file in self._described.items():
            kinds.setdefault(file["schema"], source)
        by_name = bool(self.reference.options.get("union_by_name"))
        options = {**self._options(), "union_by_name": by_name, "hive_partitioning": False}

        def describe() -> Columns:
            paths = [_path(source) for source in kinds.values()]
            columns = main.describe(f"FROM {syntax.call('read_parquet', paths, options)}")
            for source in kinds.values():
                self._confirm(source)
            return columns

        question = "parquet columns", self.work.database.settings(), [*kinds], options
        columns = dict(self.work.run.memo(question, describe))
        for source, file in self._described.items():
            lacking = set(map(str.lower, columns)) - set(file["names"])
            if lacking and not by_name:
                raise UnsupportedError(f"{source.path} has no column {min(lacking)}")
            if "file_row_number" in file["names"]:
                raise UnsupportedError(f"{source.path} has a column named file_row_number")
        return columns

    def _describe(self, source: Source) -> dict[str, Any]:
        source.hold()
        path = _path(source)
        with self.work.database.worker() as (connection, _), source.open() as file:
            reader = syntax.call("read_parquet", path, {"hive_partitioning": False})
            columns = connection.describe(f"FROM {reader}")
            schema = ascii((columns, connection.rows(_SCHEMA, path))).encode()
            groups = [_group(file.fileno(), *g) for g in connection.rows(_GROUPS, path)]
        self._confirm(source)
        source.release()
        names = [name.lower() for name, _ in columns]
        return {"schema": _core.digest(schema).hex(), "names": names, "groups": groups}

    def _confirm(self, source: Source) -> None:
        """DuckDB reads the file itself, so its content is checked afterwards."""
        if isinstance(source, Fetched):
            return
        now, known = Stamp.if_any(source.path), self._stamps.get(source.path)
        if not (now and known and now.is_of_same_file(known)):
            with source.open() as file:
                observed = Observation.take(file)
                chunks = _core.scan_plain(file, observed.size, self.work.options.chunk_size, b"", 1)
            if content_of(chunks) != source.content:
                raise InputChangedError(source.path)
            if observed.settled:
                self._stamps[source.path] = observed.stamp

    def split_limit(self) -> int:
        """Each task parses the file's footer, which takes as long as a row group does."""
        return 8 * super().split_limit()

    def _context(self, index: int) -> object:
        file = self._described[self.sources[index]]
        return file["schema"], file["names"]

    def _may_share(self) -> bool:
        return False

    def _file_tree(self, source: Source, context: bytes) -> Node:
        leaves, row = [], 0
        for index, (digest, rows, size) in enumerate(self._described[source]["groups"]):
            name = _core.digest(b"row group", context, bytes.fromhex(digest))
            piece = _RowGroups(source, context, row, size, index, index + 1)
            leaves.append(Node(name, int(digest[:16], 16), size, piece, tuple))
            row += rows
        nothing = _RowGroups(source, context, 0, 0, 0, 0)
        return tree_over(leaves) or Node(_core.digest(b"no rows", context), 0, 0, nothing, tuple)

    def _reading(self) -> object:
        return self._options()

    def _read(self, split: Split, names: Sequence[str], worker: Worker) -> str:
        [piece] = split
        end = piece.offset + sum(self._rows[piece.source.path][piece.first_chunk : piece.end_chunk])
        _, present = context_of(piece)
        values = {n: syntax.identifier(n) if n.lower() in present else "NULL" for n in names}
        items = [
            f"CAST({v} AS {self.stored[n]}) AS {syntax.identifier(n)}" for n, v in values.items()
        ]
        options = {**self._options(), "hive_partitioning": False, "file_row_number": True}
        return (
            f"(SELECT {', '.join(items) or 'NULL'} "
            f"FROM {syntax.call('read_parquet', _path(piece.source), options)} "
            f"WHERE file_row_number >= {piece.offset} AND file_row_number < {end})"
        )

    def confirm(self, split: Split) -> None:
        self._confirm(split[0].source)


def _path(source: Source) -> str:
    return syntax.exactly(source.location())


def _group(file: int, rows: int, spans: list[list[int]], codecs: list[str]) -> tuple[str, int, int]:
    """A row group's digest, rows and bytes."""
    parts = [ascii((rows, [size for _, size in spans], codecs)).encode()]
    for start, size in spans:
        for at in range(start, start + size, _BLOCK):
            parts.append(_core.digest(os.pread(file, min(_BLOCK, start + size - at), at)))
    return _core.digest(*parts).hex(), rows, sum(size for _, size in spans)
