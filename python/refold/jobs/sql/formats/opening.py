"""From a reference to a table: list its files, scan them, and infer its schema."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import duckdb

from refold.cache.keys import key_of
from refold.errors import RefoldError
from refold.inputs.place import Found, as_stored
from refold.jobs.sql.duck.database import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import parquet
from refold.jobs.sql.formats.csv import CSV
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.json import JSON
from refold.jobs.sql.formats.logs import ACCESS_LOG, LINES
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import OpaqueTable, Table, TableFiles, label_of, name_of
from refold.jobs.sql.formats.text_reader import TextTableReader
from refold.report.report import Report

AnyTable = Table | OpaqueTable

_FORMATS = {"csv": CSV, "json": JSON, "lines": LINES, "access_log": ACCESS_LOG}
_FORMATS |= {"parquet": parquet.PARQUET}


class TableServices(NamedTuple):
    """The services with which a session's tables are opened and read."""

    lister: FileLister
    inference: Inference
    streams: TableStreams
    report: Report


class OpenTables:
    """The file tables of one statement. One that is named twice is opened once."""

    def __init__(self, services: TableServices) -> None:
        self._lister, self._inference, self._streams, self._report = services
        self.mirror = self._lister.mirror
        self._opened: dict[bytes, AnyTable] = {}

    def open(self, reference: Reference) -> AnyTable:
        if (key := key_of("table", reference)) not in self._opened:
            self._opened[key] = self._open(reference)
        return self._opened[key]

    def all(self) -> list[AnyTable]:
        return [*self._opened.values()]

    def whole(self, table: AnyTable, is_lasting: bool = False) -> str:
        """SQL for all its rows. Unless it `is_lasting`, that holds for this statement alone."""
        reference = table.reference
        if isinstance(table, OpaqueTable):
            if not table.found:
                return reference.detecting(reference.patterns)
            return self.mirror.read(reference.detecting, reference.options, table.found)
        if isinstance(reader := table.schema.reader, TextTableReader):
            return self._streams.sql(table, reader, is_lasting)
        return parquet.whole(
            table, functools.partial(self.mirror.read, sources=table.files.sources)
        )

    def _open(self, given: Reference) -> AnyTable:
        kind = _FORMATS[given.format]
        reference, found = kind.normalised(given), list[Found]()
        try:
            if not (found := self._lister.files(reference)):
                # DuckDB must not look for them, outside a snapshot or among the run's outputs.
                nowhere = given._replace(patterns=[self._inference.cache.scratch.new_path()])
                return OpaqueTable(nowhere, found, "no file matches a table")
            found = found if kind.is_text else as_stored(found)
            kind.require_supported(reference, found)
            return self._load(kind, reference, found)
        except duckdb.Error as error:
            if kind.is_text:
                raise RefoldError(f"cannot read {name_of(given)}: {first_line(error)}") from None
            obstacle: Exception = error
        except UnsupportedError as error:
            obstacle = error
        self._inference.scanner.observe(found)
        reason = f"DuckDB reads {name_of(given)} on its own: {first_line(obstacle)}"
        return OpaqueTable(given, found, reason)

    def _load(self, kind: Format, reference: Reference, found: Sequence[Found]) -> Table:
        inference, sampling = self._inference, self._inference.sampling
        block = sampling.block(found, inference.options) if sampling and kind.is_text else 0
        sources, changes = inference.scanner.scan(found, label_of(reference), block, decodes=True)
        for source in sources:
            source.keep_copy()
        files = TableFiles(reference, found, sources, changes, bool(sampling))
        from_path = PathColumns.of(files.paths, reference, self.mirror, inference.database.main)
        schema = kind.infer(files, inference)
        for warning in schema.warnings:
            self._report.warn_of_input(warning)
        for note in schema.notes:
            self._report.note(note)
        from_path = from_path.beside(schema.columns, reference.options)
        table = Table(files, schema, from_path, from_path.added_to(schema.columns), files.size)
        if pinned := table.pinned():
            self._report.describe_table(pinned)
        return table
