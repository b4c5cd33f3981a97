"""From a reference to a table of its format, or to the reason why DuckDB must read it alone."""

import os
from collections.abc import Sequence, Set
from typing import NamedTuple

import duckdb

from refold import text
from refold.cache.stamp import Stamp
from refold.inputs.place import Found, as_stored
from refold.jobs.sql.duck.database import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.csv import SYNONYMS, CsvTable
from refold.jobs.sql.formats.files import list_files
from refold.jobs.sql.formats.json import JsonTable
from refold.jobs.sql.formats.lines import LinesTable, is_lines
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.parquet import ParquetTable
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.work import Work

_FORMATS: dict[str, type[Table]] = {"csv": CsvTable, "json": JsonTable, "parquet": ParquetTable}


class Unsplit(NamedTuple):
    """A file table that only DuckDB can read."""

    reference: Reference
    # There are none if refold cannot list them.
    files: Sequence[Found]
    reason: str
    mirror: Mirror
    trusts_types: bool = False

    @property
    def size(self) -> int:
        return sum(found.stamp.size for found in self.files)

    def whole(self) -> str:
        if not self.files:
            return self.reference.detecting(self.reference.patterns)
        return self.mirror.read(self.reference.detecting, self.reference.options, self.files)

    def from_scratch(self) -> str:
        return self.whole()


class Tables:
    """The file tables of one statement. One that is named twice is opened once."""

    def __init__(self, work: Work) -> None:
        self._work, self._places = work, work.run.attempt.places
        self._opened: dict[str, Table | Unsplit] = {}

    def open(self, reference: Reference) -> Table | Unsplit:
        if (key := ascii(reference)) not in self._opened:
            self._opened[key] = _open(reference, self._work)
        return self._opened[key]

    def listed(self) -> list[tuple[Sequence[str], Sequence[Found]]]:
        return [(table.reference.patterns, table.files) for table in self._opened.values()]

    def unlisted(self) -> list[str]:
        """A query for each table whose files DuckDB must find."""
        return [f"FROM {table.whole()}" for table in self._opened.values() if not table.files]

    def are_listed(self) -> bool:
        return all(table.files for table in self._opened.values())

    def size(self) -> int:
        return sum(table.size for table in self._opened.values())

    def reasons(self) -> list[str]:
        return [table.reason for table in self._opened.values() if isinstance(table, Unsplit)]

    def outdated(self, written: Set[str]) -> str | None:
        """A file that has changed since its types were found, other than those `written`."""
        for table in self._opened.values():
            for path, stamp, _ in table.files if table.trusts_types else ():
                has_changed = self._places.is_local(path) and Stamp.if_any(path) != stamp
                if has_changed and os.path.abspath(path) not in written:
                    return path
        return None


def _open(reference: Reference, work: Work) -> Table | Unsplit:
    kind = _FORMATS[reference.format]
    if kind is CsvTable:
        options = {SYNONYMS.get(name, name): value for name, value in reference.options.items()}
        reference = reference._replace(options=options)
        kind = LinesTable if is_lines(reference) else kind
    files: list[Found] = []
    try:
        if not (files := list_files(reference, work)):
            # DuckDB must not look for them itself, outside a snapshot or among the run's outputs.
            reference = reference._replace(patterns=[work.new_path()])
            return Unsplit(reference, files, "no file matches a table", work.mirror)
        files = as_stored(files) if kind is ParquetTable else files
        return kind(reference, files, work)
    except (UnsupportedError, duckdb.Error) as error:
        work.run.input.observe(files)
        work.run.input.count([(found.path, found.stamp.size) for found in files])
        name = text.some(reference.patterns, most=2)
        reason = f"DuckDB reads {name} on its own: {first_line(error)}"
        return Unsplit(reference, files, reason, work.mirror)
