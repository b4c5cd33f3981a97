"""A stage's rows on the disk: a *base*, and *logs* of the rows that came and went since.

Each is a DuckDB database with one table, so values keep their types, and a lookup by key reads
little else. None is written twice. A row has a *place*: its number in the base, or one that begins
with the version which added it. So the same files give each version since the base, and the delta
between any two.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cache.store import Cache
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.results import listed
from refold.jobs.sql.duck.syntax import RESERVED

# A log's columns after the stage's own. The weight is 1 or -1.
PLACE, WEIGHT, _VERSION = (RESERVED + name for name in ("place", "weight", "version"))
_PLACE_BITS = 40
# The base is written anew once the logs have this share of its rows, and so many more.
_WORN_SHARE, _FEW_ROWS, _MOST_VERSIONS = 0.25, 10_000, 500
# With so many logs, a new one takes in those that are not much larger.
_MOST_LOGS = 8
# Up to so many rows, a file has small blocks.
_SMALL = 200_000


class StageFile(NamedTuple):
    """A base or a log."""

    digest: str
    rows: int


class StageVersion(NamedTuple):
    """One version of a stage's rows, and how it differs from the one before."""

    id: str
    rows: int
    added: int = 0
    removed: int = 0


class StageFiles(NamedTuple):
    """A stage's files. The first of its `versions` is that of the base."""

    base: StageFile
    logs: Sequence[StageFile]
    versions: Sequence[StageVersion]

    @classmethod
    def revived(cls, fields: Any) -> "StageFiles":
        base, logs, versions = fields
        return cls(
            StageFile(*base), [*map(StageFile._make, logs)], [*map(StageVersion._make, versions)]
        )

    @classmethod
    def of_base(cls, base: StageFile, version: str | None = None) -> "StageFiles":
        return cls(base, [], [StageVersion(version or _new_id(), base.rows)])

    @property
    def latest(self) -> StageVersion:
        return self.versions[-1]

    @property
    def digests(self) -> list[str]:
        return [one.digest for one in (self.base, *self.logs)]

    @property
    def is_worn(self) -> bool:
        logged = sum(log.rows for log in self.logs)
        return (
            logged > _WORN_SHARE * self.base.rows + _FEW_ROWS or len(self.versions) > _MOST_VERSIONS
        )

    def number_of(self, version: str | None) -> int | None:
        return next((at for at, one in enumerate(self.versions) if one.id == version), None)


class StageStore:
    """The reader and writer of one session's stage files."""

    def __init__(self, connection: Connection, cache: Cache) -> None:
        self._connection, self._cache = connection, cache
        # By the digests of the files that are attached, their tables and their paths.
        self._tables: dict[str, str] = {}
        self.paths: dict[str, str] = {}
        self._count = 0
        # By the id of a version, the files that lead up to it. A new base has no such past.
        self.pasts: dict[str, StageFiles] = {}

    def open(self, files: StageFiles) -> bool:
        """Gives whether they are all there, and intact."""
        lacking = [digest for digest in files.digests if digest not in self._tables]
        found = self._cache.fetch([(digest, {}) for digest in lacking])
        for result in found or ():
            self.attach(result)
        return found is not None

    def write(self, sql: str, columns: Columns, most_rows: int) -> StageFile:
        """Store a query's rows in a new file. `most_rows` is a guess, which sets its block size."""
        path, name = self._cache.scratch.new_path(), self._new_name()
        options = "TYPE duckdb, HIDDEN, RECOVERY_MODE no_wal_writes" + ", BLOCK_SIZE 16384" * (
            most_rows < _SMALL
        )
        self._connection.rows(f"ATTACH {syntax.literal(path)} AS {name} ({options})")
        try:
            [(rows,)] = self._connection.execute(
                f"CREATE TABLE {name}.t AS FROM ({sql}\n) AS t({listed(columns)})"
            )
            self._connection.execute(f"CHECKPOINT {name}")
        finally:
            self._connection.rows(f"DETACH {name}")
        self._cache.add(result := Result.of(path, {}))
        self.attach(result)
        return StageFile(result.digest.hex(), rows)

    def with_log(self, files: StageFiles, columns: Columns, changes: str) -> StageFiles:
        """The next version. The table `changes` has a place for each row that goes."""
        counts = f"SELECT count_if({WEIGHT} > 0), count_if({WEIGHT} < 0) FROM {changes}"
        added, removed = (count or 0 for count in self._connection.rows(counts)[0])
        number, logs, rows = len(files.versions), [*files.logs], added + removed
        place = f"coalesce({PLACE}, {number << _PLACE_BITS} + rowid)"
        parts = [f"SELECT {listed(columns)}, {place}, {WEIGHT}, {number} FROM {changes}"]
        is_crowded = len(logs) >= _MOST_LOGS
        while is_crowded and logs and (len(logs) >= _MOST_LOGS or logs[-1].rows <= 2 * rows):
            rows += logs[-1].rows
            parts.insert(0, f"FROM {self._tables[logs.pop().digest]}")
        own = [*columns, *((name, "") for name in (PLACE, WEIGHT, _VERSION))]
        logs += [self.write(" UNION ALL ".join(parts), own, rows)] if rows else []
        version = StageVersion(_new_id(), files.latest.rows + added - removed, added, removed)
        return StageFiles(files.base, logs, [*files.versions, version])

    def rebased(self, files: StageFiles, columns: Columns) -> StageFiles:
        """The latest version, in a base of its own."""
        sql = f"SELECT {listed(columns)} FROM {self.rows(files, columns)}"
        return StageFiles.of_base(self.write(sql, columns, files.latest.rows), files.latest.id)

    def rows(self, files: StageFiles, columns: Columns, number: int | None = None) -> str:
        """A subquery for the latest version, or that with this `number`, with the rows' places."""
        own, last = listed(columns), len(files.versions) - 1 if number is None else number
        base = f"SELECT {own}, rowid AS {PLACE} FROM {self._tables[files.base.digest]}"
        if not (files.logs and last):
            return f"({base})"
        log = f"FROM {self._log(files)} WHERE {_VERSION} <= {last}"
        gone = f"ANTI JOIN (SELECT {PLACE} {log} AND {WEIGHT} < 0) USING ({PLACE})"
        added = f"SELECT {own}, {PLACE} {log} AND {WEIGHT} > 0"
        return f"(FROM ({base}) {gone} UNION ALL FROM ({added}) {gone})"

    def delta(self, files: StageFiles, since: int) -> tuple[str, str]:
        """Subqueries for the rows that have been added and removed after that version."""
        log = f"FROM {self._log(files)} WHERE {_VERSION} > {since}"
        added, removed = f"{log} AND {WEIGHT} > 0", f"{log} AND {WEIGHT} < 0"
        was_there = f"{PLACE} >> {_PLACE_BITS} <= {since}"
        return (
            f"(FROM ({added}) ANTI JOIN ({removed}) USING ({PLACE}))",
            f"({removed} AND {was_there})",
        )

    def discard(self, old: StageFiles, new: StageFiles) -> None:
        """Drop from the cache the `old` files that `new` lacks. This run can still read them."""
        for digest in {*old.digests} - {*new.digests}:
            self._cache.remove(bytes.fromhex(digest))

    def close(self) -> None:
        while self._tables:
            self._connection.rows(f"DETACH {self._tables.popitem()[1].removesuffix('.t')}")

    def _log(self, files: StageFiles) -> str:
        return f"({' UNION ALL '.join(f'FROM {self._tables[log.digest]}' for log in files.logs)})"

    def attach(self, result: Result) -> None:
        if (digest := result.digest.hex()) not in self._tables:
            path, name = syntax.literal(result.path), self._new_name()
            self._connection.rows(f"ATTACH {path} AS {name} (TYPE duckdb, HIDDEN, READ_ONLY)")
            self._tables[digest], self.paths[digest] = f"{name}.t", result.path

    def _new_name(self) -> str:
        self._count += 1
        return f"{RESERVED}file_{self._count}"


def _new_id() -> str:
    """Two runs side by side may each add a version to the same files."""
    return os.urandom(8).hex()
