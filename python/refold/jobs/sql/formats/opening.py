"""From a reference to a table: list its files, scan them, and infer its schema."""

import functools
import os
from collections.abc import Callable, Sequence, Set

import duckdb

from refold.cache.keys import key_of
from refold.cache.stamp import Stamp
from refold.inputs.place import Found, as_stored
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.csv import CSV, SYNONYMS
from refold.jobs.sql.formats.files import FileLister, PathColumns
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.json import JSON
from refold.jobs.sql.formats.lines import LINES, is_lines
from refold.jobs.sql.formats.parquet import PARQUET
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import OpaqueTable, Table, TableFiles, label_of, name_of

AnyTable = Table | OpaqueTable

_FORMATS = {"csv": CSV, "json": JSON, "parquet": PARQUET}


class OpenTables:
    """The file tables of one statement. One that is named twice is opened once.

    Unless it `trusts_types`, as when a file has changed under this run, DuckDB detects its own.
    """

    def __init__(
        self,
        lister: FileLister,
        inference: Inference,
        trusts_types: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._lister, self._inference, self._mirror = lister, inference, inference.mirror
        self._trusts_types, self._warn = trusts_types, warn
        self._opened: dict[bytes, AnyTable] = {}
        # The files that DuckDB reads with the types that refold has found.
        self._trusted: list[Found] = []

    def open(self, reference: Reference) -> AnyTable:
        if (key := key_of("table", reference)) not in self._opened:
            self._opened[key] = self._open(reference)
        return self._opened[key]

    def all(self) -> list[AnyTable]:
        return [*self._opened.values()]

    def whole(self, table: AnyTable) -> str:
        """SQL with which DuckDB reads all its files on its own, with the types of all rows."""
        known = table.schema.known_options if isinstance(table, Table) else None
        if known is None or not self._trusts_types:
            return self.from_scratch(table)
        self._trusted += table.found
        function, options = table.reference.function, {**table.reference.options, **known}
        return self._read(table, functools.partial(syntax.call, function, options=options))

    def from_scratch(self, table: AnyTable) -> str:
        """SQL with which DuckDB detects the types for itself."""
        reference = table.reference
        if not table.found:
            return reference.detecting(reference.patterns)
        if isinstance(table, Table):
            reference = reference._replace(options={**table.schema.overrides, **reference.options})
        return self._read(table, reference.detecting)

    def outdated(self, written: Set[str]) -> str | None:
        """A file that has changed since its types were found, other than those `written`."""
        for path, stamp, _ in self._trusted:
            has_changed = self._lister.places.is_local(path) and Stamp.if_any(path) != stamp
            if has_changed and os.path.abspath(path) not in written:
                return path
        return None

    def _read(self, table: AnyTable, call: Callable[[list[str]], str]) -> str:
        sources = table.files.sources if isinstance(table, Table) else ()
        return self._mirror.read(call, table.reference.options, table.found, sources)

    def _open(self, reference: Reference) -> AnyTable:
        kind = _FORMATS[reference.format]
        if kind is CSV:
            options = {SYNONYMS.get(name, name): value for name, value in reference.options.items()}
            reference = reference._replace(options=options)
            kind = LINES if is_lines(reference) else kind
        found: list[Found] = []
        try:
            if not (found := self._lister.files(reference)):
                # DuckDB must not look for them, outside a snapshot or among the run's outputs.
                nowhere = reference._replace(patterns=[self._inference.cache.scratch.new_path()])
                return OpaqueTable(nowhere, found, "no file matches a table")
            found = found if kind.is_text else as_stored(found)
            kind.require_supported(reference, found)
            return self._load(kind, reference, found)
        except (UnsupportedError, duckdb.Error) as error:
            self._inference.scanner.observe(found)
            reason = f"DuckDB reads {name_of(reference)} on its own: {first_line(error)}"
            return OpaqueTable(reference, found, reason)

    def _load(self, kind: Format, reference: Reference, found: Sequence[Found]) -> Table:
        inference, sampling = self._inference, self._inference.sampling
        block = sampling.block(found, inference.options) if sampling and kind.is_text else 0
        sources, changes = inference.scanner.scan(found, label_of(reference), block)
        for source in sources:
            source.keep_copy()
        files = TableFiles(reference, found, sources, changes, bool(sampling))
        from_path = PathColumns.of(
            files.paths, reference.options, self._mirror, inference.database.main
        )
        schema = kind.infer(files, inference)
        for warning in schema.warnings:
            self._warn(warning)
        from_path = from_path.beside(schema.columns)
        return Table(files, schema, from_path, from_path.added_to(schema.columns), files.size)
