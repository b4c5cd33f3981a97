"""The tables that a connection has made from files, and the proof that one is still as it was.

Another connection, a rollback or an appender may change a table unseen. So a name is only a hint:
the table is taken for what was made only if it has the same checksum.
"""

import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.cache.scratch import Scratch
from refold.inputs.place import Found
from refold.jobs.sql.bind import names
from refold.jobs.sql.bind.doubt_checker import DoubtsByColumn
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.connect.checksums import Checksum
from refold.jobs.sql.execute.stages.lasting import LastingTable
from refold.jobs.sql.formats.reference import Reference


class Load(NamedTuple):
    """A table that looks at one row of its files at a time, and can be read from those."""

    sql: str
    # What its query rests on: the settings, each file table's listing, and the marks of those.
    settings: object
    listings: Sequence[tuple[Reference, Sequence[Found]]]
    marks: Mapping[bytes, str]


class MadeTable(NamedTuple):
    """A table of the host's, as it was when it was made."""

    checksum: Checksum
    # Where else its rows are to be had, if anywhere.
    source: LastingTable | Load | None
    doubts: DoubtsByColumn
    # By path, those of the files that it comes from.
    sizes: Mapping[str, int]


class MadeTables:
    """The tables that one connection and its cursors have made from files."""

    def __init__(self) -> None:
        self._tables: dict[FullName, MadeTable] = {}
        self._lock = threading.Lock()
        self._folders: dict[str, Scratch] = {}
        # A word of each one's name, and a number that grows with every change.
        self.words: frozenset[str] = frozenset()
        self.version = 0

    def names(self) -> set[str]:
        return {full[-1].lower() for full in [*self._tables]}

    def at(self, table: FullName | None) -> MadeTable | None:
        made = self._tables.get(names.folded(table or ()))
        # The cache may have been deleted, or have been one statement's stand-in for a full one.
        is_lost = made and isinstance(made.source, LastingTable) and not made.source.exists()
        return made._replace(source=None) if made and is_lost else made

    def doubts_of(self, name: str) -> DoubtsByColumn:
        """Those of any table of that name."""
        same = (one for full, one in [*self._tables.items()] if full[-1].lower() == name)
        return {column: own for one in same for column, own in one.doubts.items()}

    def forget(self, table: FullName | None) -> None:
        if table and self.at(table):
            self.put(table, None)

    def rename(self, table: FullName, name: str) -> None:
        if made := self.at(table):
            self.put(table, None)
            self.put((*table[:-1], name), made)

    def put(self, table: FullName, made: MadeTable | None) -> None:
        with self._lock:
            self._tables.pop(key := names.folded(table), None)
            self._tables |= {key: made} if made else {}
            self.words = frozenset(
                word for name in self.names() for word in re.findall(r"\w+", name)
            )
            self.version += 1

    def folder(self, cache_root: str) -> Scratch:
        """For the files of their stages, which are links to those in that cache."""
        with self._lock:
            folder = self._folders.get(cache_root)
            if not (folder and os.path.isdir(folder.path)):
                folder = self._folders[cache_root] = Scratch(cache_root, "run-")
                weakref.finalize(self, folder.close)
            return folder
