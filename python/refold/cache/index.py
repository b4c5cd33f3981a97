"""The cache's SQLite index: checksummed entries that refer to each other and to results.

Invariant: no caller hears of damage. The statement that meets it runs again on a new index, which
has the entries that this run relies on and the writes of the open transaction. So a run that has
printed part of its answer can go on.
"""

import contextlib
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from refold._core import digest

KEY_SIZE = 32
_BUSY_SECONDS = 120
# The limit of SQLite before 3.32.
_MOST_PARAMETERS = 999

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum BLOB, refs BLOB, value BLOB);
    CREATE TABLE IF NOT EXISTS results (digest BLOB PRIMARY KEY, size INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS jobs (key BLOB PRIMARY KEY, used REAL) WITHOUT ROWID;
    PRAGMA user_version = 1;
"""


def _is_damage(error: sqlite3.Error) -> bool:
    """Anything but a fault of the index's surroundings.

    READONLY is not among those: `Cache` has found the folder writable, so the header is at fault.
    """
    surroundings = ("FULL", "IOERR", "CANTOPEN", "PERM", "BUSY", "LOCKED", "NOMEM")
    name = getattr(error, "sqlite_errorname", "")
    return not name.removeprefix("SQLITE_").startswith(surroundings)


class Index:
    """Safe to share between threads, and to open in several processes.

    `on_new` is called when an empty index has taken the place of another, or of none.
    """

    def __init__(
        self, path: str, on_damage: Callable[[], None], on_new: Callable[[], None]
    ) -> None:
        self._path, self._on_damage, self._on_new = path, on_damage, on_new
        self._lock = threading.RLock()
        # The entries that this run relies on, which its job's record keeps live.
        self.kept: set[bytes] = set()
        self.was_rebuilt = False
        self._uncommitted: list[tuple[str, Sequence[object]]] = []

    def open(self) -> None:
        try:
            is_new = self._connect()
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            self.rebuild()
        else:
            if is_new:
                self._on_new()

    def _connect(self) -> bool:
        self._db = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            # In WAL mode this can lose the last commits at a power cut, but never their order.
            self._execute("PRAGMA synchronous = NORMAL")
            if is_new := self._execute("PRAGMA user_version") == [(0,)]:
                self._create()
        except sqlite3.Error:
            self._db.close()
            raise
        return is_new

    def _create(self) -> None:
        # A change of journal mode fails at once if another run is making the index too.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._execute("PRAGMA auto_vacuum = FULL")
                self._execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self._db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")

    def rebuild(self) -> None:
        self.was_rebuilt = True
        self._on_damage()
        # Two runs that filled one new index could overwrite each other's later entries.
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(os.path.dirname(self._path), os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
            rows = []
            for key in [*self.kept]:
                with contextlib.suppress(sqlite3.Error):
                    rows += self._execute("SELECT * FROM entries WHERE key = ?", [key])
            self._db.close()
            for suffix in ("-wal", "-shm", ""):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._path + suffix)
            self._connect()
            with self._db:
                self._execute("BEGIN IMMEDIATE")
                for row in [row for row in rows if len(row) == 4]:
                    self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
        for sql, parameters in self._uncommitted:
            self._execute(sql, parameters)
        self._on_new()

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except UnicodeDecodeError:
            # SQLite's complaint about a damaged schema quotes the damage.
            raise sqlite3.DatabaseError("malformed database schema") from None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock:
            try:
                rows = self._execute(sql, parameters)
            except sqlite3.Error as error:
                if self.was_rebuilt or not _is_damage(error):
                    raise
                self.rebuild()
                rows = self._execute(sql, parameters)
            if self._db.in_transaction and not sql.startswith("SELECT"):
                self._uncommitted.append((sql, parameters))
            return rows

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            try:
                self.query("BEGIN IMMEDIATE")
                yield
                self.query("COMMIT")
            finally:
                self._uncommitted.clear()
                self._db.rollback()

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The intact entries among `keys`."""
        found = {}
        for start in range(0, len(keys), _MOST_PARAMETERS):
            some = keys[start : start + _MOST_PARAMETERS]
            sql = "SELECT key, checksum, CAST(value AS BLOB) FROM entries WHERE key IN ({})"
            for key, checksum, value in self.query(sql.format(",".join("?" * len(some))), *some):
                if isinstance(value, bytes) and checksum == digest(key, value):
                    found[key] = value
                else:
                    self._on_damage()
        return found

    def put(self, key: bytes, value: bytes, refs: Iterable[bytes] = ()) -> None:
        """`refs` are the keys and result digests that stay live for as long as this entry does."""
        sql = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)"
        self.query(sql, key, digest(key, value), b"".join(refs), value)

    def refs(self, key: bytes) -> list[bytes]:
        rows = self.query("SELECT CAST(refs AS BLOB) FROM entries WHERE key = ?", key)
        refs = (rows[0][0] or b"") if rows else b""
        return [refs[at : at + KEY_SIZE] for at in range(0, len(refs), KEY_SIZE)]

    def mark_used(self, job: bytes) -> None:
        """Make the entry `job` a root of what is live, and the most recent one."""
        self.query("INSERT OR REPLACE INTO jobs VALUES (?, ?)", job, time.time())

    def used_bytes(self) -> int:
        sql = """SELECT (page_count - freelist_count) * page_size
                        + (SELECT total(size) FROM results)
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return int(self.query(sql)[0][0])

    def close(self) -> None:
        self._db.close()
