"""From a reference to a table: list its files, scan them, and infer its schema."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import duckdb

from refold.cache.columns import column_key
from refold.cache.keys import key_of
from refold.errors import RefoldError
from refold.inputs.place import Found, as_stored
from refold.jobs.sql.duck.connection import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import text
from refold.jobs.sql.formats.csv import CSV
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.format import Format, Inference, ReadSpec
from refold.jobs.sql.formats.head import heads_of
from refold.jobs.sql.formats.json import JSON
from refold.jobs.sql.formats.logs import ACCESS_LOG, LINES
from refold.jobs.sql.formats.parquet.opening import open_plain
from refold.jobs.sql.formats.parquet.reads import ParquetReads
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.parsed import absolute
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.reference import LAKE_READERS, Reference
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import (
    OpaqueTable,
    Schema,
    Table,
    TableFiles,
    Wants,
    label_of,
    name_of,
)
from refold.jobs.sql.formats.text_reader import TextTableReader
from refold.report.report import Report, RowChange
from refold.run.changes import Changes

AnyTable = Table | OpaqueTable

_FORMATS = {"csv": CSV, "json": JSON, "lines": LINES, "access_log": ACCESS_LOG}
_FORMATS |= {"parquet": Format({"binary_as_string"})}


class TableServices(NamedTuple):
    """The services with which a session's tables are opened and read."""

    lister: FileLister
    inference: Inference
    streams: TableStreams
    report: Report
    parsed: ParsedTables
    parquet: ParquetReads
    # If not, a table that only DuckDB can read raises `UnsupportedError`.
    allows_opaque: bool


class OpenTables:
    """The file tables of one statement. One that is named twice is opened once."""

    def __init__(
        self, services: TableServices, wants: Sequence[tuple[Reference, Set[str] | None]] = ()
    ) -> None:
        """`wants` has the names that each use of a table may need. Any other table needs all."""
        self._lister, self._inference, self._streams, self._report = services[:4]
        self._parsed, self.parquet = services.parsed, services.parquet
        self._allows_opaque = services.allows_opaque
        self._wants: dict[bytes, Set[str] | None] = {}
        for reference, names in wants:
            known = self._wants.get(key := key_of("table", reference), names)
            self._wants[key] = None if known is None or names is None else known | names

        self._opened: dict[bytes, AnyTable] = {}

    def open(self, reference: Reference, listed: Sequence[Found] = ()) -> AnyTable:
        """Its files are those that its patterns match, unless the caller has `listed` them."""
        if (key := key_of("table", reference)) not in self._opened:
            self._opened[key] = self._open(reference, Wants(self._wants.get(key)), listed)
        if isinstance(table := self._opened[key], OpaqueTable) and not self._allows_opaque:
            raise UnsupportedError(table.reason)
        return table

    def all(self) -> list[AnyTable]:
        return [*self._opened.values()]

    def whole(self, table: AnyTable, is_lasting: bool = False) -> str:
        """SQL for all its rows. Unless it `is_lasting`, that holds for this statement alone."""
        reference = table.reference
        if isinstance(table, OpaqueTable):
            if not table.found:
                return reference.detecting(reference.patterns)
            return self._lister.mirror.read(reference.detecting, reference.options, table.found)
        if isinstance(table, ParquetTable):
            return self.parquet.whole(table)
        return self._streams.sql(table, is_lasting)

    def _open(self, given: Reference, wants: Wants, listed: Sequence[Found]) -> AnyTable:
        if given.function in LAKE_READERS:
            return self._open_lake(given, wants)
        kind = _FORMATS[given.format]
        given = given if listed else self._lister.resolved(given)
        reference, found = kind.normalised(given), [*listed]
        try:
            if not (found := found or self._lister.files(reference)):
                # DuckDB must not look for them, outside a snapshot or among the run's outputs.
                nowhere = given._replace(patterns=[self._inference.cache.scratch.new_path()])
                return OpaqueTable(nowhere, found, "no file matches a table")
            found = found if kind.read_spec else as_stored(found)
            kind.require_supported(reference, found)
            if kind.read_spec:
                return self._load(kind, reference, found, wants)
            services = self.parquet.store, self._inference, self._lister.mirror
            return open_plain(reference, found, wants, *services)
        except duckdb.Error as error:
            if kind.read_spec:
                raise RefoldError(f"cannot read {name_of(given)}: {first_line(error)}") from None
            obstacle: Exception = error
        except UnsupportedError as error:
            obstacle = error
        self._inference.scanner.observe(found)
        reason = f"DuckDB reads {name_of(given)} on its own: {first_line(obstacle)}"
        return OpaqueTable(given, found, reason)

    def _open_lake(self, reference: Reference, wants: Wants) -> Table:
        """DuckDB cannot read one on its own."""
        from refold.jobs.sql.formats.lakes.opening import open_lake

        try:
            return open_lake(reference, wants, self.parquet.store, self._inference, self._lister)
        except (UnsupportedError, duckdb.Error) as error:
            raise RefoldError(f"cannot read {name_of(reference)}: {first_line(error)}") from None

    def head(self, given: Reference, rows: int) -> Table | None:
        """A table of its first records, of which there are at least `rows`. None if that would be
        most of it, or if later records could change which those are."""
        kind, inference = _FORMATS.get(given.format), self._inference
        if not (kind and kind.read_spec and kind.infer):
            table = self.open(given)
            return table.head(rows) if isinstance(table, ParquetTable) else None
        reference = kind.normalised(self._lister.resolved(given))
        wants = Wants(self._wants.get(key_of("table", given)))
        if any(map(reference.options.get, ("ignore_errors", "union_by_name"))):
            return None
        kind.require_supported(reference, found := self._lister.files(reference))
        options = text.with_encoding(
            kind.read_spec(reference, wants, inference.database).options, reference
        )
        if not all(self._lister.places.is_local(one.path) for one in found):
            return None
        for sources in heads_of(found, options, inference.cache.scratch, inference.options):
            own = found[: len(sources)]
            files = TableFiles(reference, own, sources, Changes(), False, wants, None, True)
            if (schema := kind.infer(files, inference)).rows >= rows:
                return self._table(files, [one.path for one in found], schema)
        return None

    def _load(
        self, kind: Format, reference: Reference, found: Sequence[Found], wants: Wants
    ) -> Table:
        inference, sampling = self._inference, self._inference.sampling
        assert kind.read_spec
        assert kind.infer
        block = sampling.block(found, inference.options) if sampling else 0
        read_spec = kind.read_spec(reference, wants, inference.database)
        parsed = following = None
        if not inference.executor.is_remote:
            parsed = self._parsed.open(
                reference.patterns, _key_of_rows(reference, read_spec), found
            )
            if not sampling:
                following = text.following(reference, read_spec, parsed, inference.options)
        sources, changes = inference.scanner.scan(
            found, label_of(reference), block, True, following
        )
        for source in sources:
            source.keep_copy()
        files = TableFiles(reference, found, sources, changes, bool(sampling), wants, parsed)
        table = self._table(files, files.paths, kind.infer(files, inference))
        if parsed and not sampling:
            parsed.rows.accept()
        self._tell_of_rows(table)
        return table

    def _tell_of_rows(self, table: Table) -> None:
        """How they differ from those of this job's last run, or else of the table's."""
        rows, reader, notes = table.files.rows, table.schema.reader, self._inference.notes
        if not (rows and rows.version and (until := rows.version.id) is not None):
            return
        before = rows.stored.id if rows.stored and rows.stored.id != until else None
        since = notes.last(label := f"rows {rows.key}") or before
        notes.remember(label, until)
        if since and (delta := rows.delta(since)) and isinstance(reader, TextTableReader):
            keys = {name: column_key(column.key) for name, column in reader.columns.items()}
            used = {
                n: key
                for n, key in keys.items()
                if key in rows.version.keys and (table.files.wants(n) or key == column_key(None))
            }
            patterns = [*map(absolute, table.reference.patterns)]
            counts = delta.added.rows, delta.removed.rows
            self._report.compare_rows(
                RowChange(table.name, patterns, rows.key, used, since, until, *counts)
            )

    def _table(self, files: TableFiles, paths: list[str], schema: Schema) -> Table:
        reference = files.reference
        from_path = PathColumns.of(
            paths, reference, self._lister.mirror, self._inference.database.main
        )
        for warning in schema.warnings:
            self._report.warn_of_input(warning)
        for note in schema.notes:
            self._report.note(note)
        from_path = from_path.beside(schema.columns, reference.options)
        table = Table(files, schema, from_path, from_path.added_to(schema.columns), files.size)
        if pinned := table.pinned():
            self._report.describe_table(pinned)
        return table


def _key_of_rows(reference: Reference, read_spec: ReadSpec) -> str:
    """All queries that find the same records in the same files share it."""
    options = {name: value for name, value in read_spec.options.items() if name != "nulls"}
    return key_of("rows", [*map(absolute, reference.patterns)], options).hex()
