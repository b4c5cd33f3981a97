"""File tables in definitions that DuckDB holds, such as a view in a schema.

Each is replaced by a call of a table macro, which is defined anew when its files have changed.
"""

import os

from refold.cache.stamp import Stamp
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.reference import Reference

_State = list[tuple[str, Stamp]]


class DefinitionTables:
    """The table macros that stand for file tables in one session's definitions."""

    def __init__(self, connection: Connection, lister: FileLister) -> None:
        self._connection, self._lister = connection, lister
        self._macros: dict[str, tuple[Reference, _State]] = {}

    def name_for(self, reference: Reference, tables: OpenTables) -> str:
        self._create(name := f"{syntax.RESERVED}table_{len(self._macros)}()", reference, tables)
        return name

    def refresh(self, tables: OpenTables) -> None:
        """Redefine those whose files differ, or may: one that was just written can look alike."""
        for name, (reference, state) in self._macros.items():
            if (now := self._state(reference)) and (now != state or self._is_written(now)):
                self._create(name, reference, tables)

    def _create(self, name: str, reference: Reference, tables: OpenTables) -> None:
        state, sql = self._state(reference), tables.whole(tables.open(reference), is_lasting=True)
        self._connection.rows(f"CREATE OR REPLACE TEMP MACRO {name} AS TABLE FROM {sql}")
        self._macros[name] = reference, state

    def _is_written(self, files: _State) -> bool:
        return any(os.path.abspath(path) in self._lister.places.written for path, _ in files)

    def _state(self, reference: Reference) -> _State:
        return [(found.path, found.stamp) for found in self._lister.state(reference)]
