"""The cache's SQLite index: checksummed entries that refer to each other and to results.

Invariant: no caller hears of damage. The statement that meets it runs again on a new index, which
has the entries that could still be read and the writes of the open transaction. So a run that has
printed part of its answer can go on, and paid answers keep the identities that lead to them.

An entry that another build of refold wrote is a miss. It is replaced or evicted like any other.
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
from refold.cache import build
from refold.cache.stamp import Stamp
from refold.errors import CacheError

KEY_SIZE = 32
_BUSY_SECONDS = 120
_SUFFIXES = "-wal", "-shm", ""
# The limit of SQLite before 3.32.
_MOST_PARAMETERS = 999

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum BLOB, refs BLOB, value BLOB);
    CREATE TABLE IF NOT EXISTS results (digest BLOB PRIMARY KEY, size INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS jobs (key BLOB PRIMARY KEY, used REAL) WITHOUT ROWID;
    PRAGMA user_version = 1;
"""


_COLUMNS = "SELECT entries.key, checksum, refs, value, digest, size, jobs.key, used"
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
# A damaged header or schema gives one of these too, and so do other causes.
_DOUBTFUL = (
    *(sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CONSTRAINT),
    *(sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG),
)
_LAST_ROW = 1 << 62


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise CacheError(str(error)) from None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_intact(key: object, checksum: object, value: object) -> bool:
    """A checksum is a digest, and then the name of the build of refold that wrote the entry."""
    if not (isinstance(key, bytes) and isinstance(checksum, bytes) and isinstance(value, bytes)):
        return False
    return checksum[:KEY_SIZE] == digest(checksum[KEY_SIZE:] + key, value)


class Index:
    """The cache's database. It is safe to share between threads, and to open in several processes.

    `on_new` is called when an empty index has taken the place of another, or of none.
    """

    def __init__(
        self, path: str, on_damage: Callable[[], None], on_new: Callable[[], None]
    ) -> None:
        self._path, self._on_damage, self._on_new = path, on_damage, on_new
        self._lock = threading.RLock()
        self.was_rebuilt = False
        self._build = build.name()
        self._uncommitted: list[tuple[str, Sequence[object]]] = []

    @_errors()
    def open(self) -> None:
        self._connect()
        try:
            is_new = self._prepare()
        except sqlite3.Error as error:
            if not self._is_damage(error):
                self._db.close()
                raise
            self.rebuild()
        else:
            if is_new:
                self._on_new()

    def _connect(self) -> None:
        self._db = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # Damage can turn a blob into text that is not UTF-8.
        self._db.text_factory = lambda text: text.decode(errors="replace")
        self._inode = self._inode_now()

    def _inode_now(self) -> int | None:
        return stamp.inode if (stamp := Stamp.if_any(self._path)) else None

    def _prepare(self) -> bool:
        """Says whether the index is new."""
        # In WAL mode this can lose the last commits at a power cut, but never their order.
        self._execute("PRAGMA synchronous = NORMAL")
        if is_new := self._execute("PRAGMA user_version") == [(0,)]:
            self._create()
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

    def _is_damage(self, error: sqlite3.Error) -> bool:
        """Whether the file is at fault, and not the statement or the file's surroundings."""
        if _code(error) not in _DOUBTFUL:
            return _code(error) in _DAMAGE
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY:
            # The header has a version for writers.
            paths = filter(os.path.exists, (self._path + suffix for suffix in _SUFFIXES))
            is_writable = all(os.access(path, os.W_OK) for path in paths)
            return is_writable and self._execute("PRAGMA query_only") == [(0,)]
        try:
            self._execute(f"{_COLUMNS} FROM entries, results, jobs LIMIT 0")
            return self._execute("PRAGMA integrity_check(1)") != [("ok",)]
        except sqlite3.Error as second:
            return _code(second) in (*_DAMAGE, sqlite3.SQLITE_ERROR)

    @_errors()
    def rebuild(self) -> None:
        self.was_rebuilt = True
        self._on_damage()
        # On NFS, only a lock on a file that is open for writing holds for other machines.
        with open(self._path + "-lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            entries, jobs = self._readable_entries(), []
            with contextlib.suppress(sqlite3.Error):
                jobs = self._execute("SELECT key, used FROM jobs")
            # If not, another run has met the same damage, and is using the new index.
            is_first = self._inode_now() == self._inode
            self._db.close()
            for suffix in _SUFFIXES if is_first else ():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._path + suffix)
            self._connect()
            self._prepare()
            with self._db:
                self._execute("BEGIN IMMEDIATE")
                for row in entries:
                    self._execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", row)
                for job, used in jobs:
                    if isinstance(job, bytes) and isinstance(used, float):
                        self._execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (job, used))
        for sql, parameters in self._uncommitted:
            self._execute(sql, parameters)
        self._on_new()

    def _readable_entries(self) -> Sequence[Sequence[object]]:
        """Goes through the table row by row, and steps over the pages that cannot be read."""
        sql = """SELECT rowid, key, checksum, CAST(refs AS BLOB), value FROM entries
                 WHERE rowid >= ? ORDER BY rowid LIMIT 1"""
        rows, at, misses = [], 0, 0
        while at < _LAST_ROW:
            try:
                if not (found := self._execute(sql, [at])):
                    break
                [(number, key, checksum, refs, value)] = found
            except sqlite3.Error:
                number = key = checksum = refs = value = None
            if _is_intact(key, checksum, value) and number >= at:
                rows.append((key, checksum, refs, value))
                at, misses = number + 1, 0
            else:
                # A page has under a hundred rows. Past many pages the steps grow.
                at, misses = at + (1 << max(0, misses - 1000) // 8), misses + 1
        return rows

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except UnicodeDecodeError:
            # SQLite's complaint about a damaged schema quotes the damage.
            error = sqlite3.DatabaseError("malformed database schema")
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error from None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self._lock:
            try:
                rows = self._execute(sql, parameters)
            except sqlite3.Error as error:
                with _errors():
                    if self.was_rebuilt or not self._is_damage(error):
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
                with _errors():
                    self._db.rollback()

    def get(self, key: bytes, of_any_build: bool = False) -> bytes | None:
        return self.get_many([key], of_any_build).get(key)

    def get_many(self, keys: Sequence[bytes], of_any_build: bool = False) -> dict[bytes, bytes]:
        """The intact entries among `keys`."""
        found = {}
        for start in range(0, len(keys), _MOST_PARAMETERS):
            some = keys[start : start + _MOST_PARAMETERS]
            sql = "SELECT key, checksum, CAST(value AS BLOB) FROM entries WHERE key IN ({})"
            for key, checksum, value in self.query(sql.format(",".join("?" * len(some))), *some):
                if not _is_intact(key, checksum, value):
                    self._on_damage()
                elif of_any_build or checksum[KEY_SIZE:] == self._build:
                    found[key] = value
        return found

    def put(self, key: bytes, value: bytes, refs: Iterable[bytes] = ()) -> None:
        """`refs` are the keys and result digests that stay live for as long as this entry does."""
        sql = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)"
        checksum = digest(self._build + key, value) + self._build
        self.query(sql, key, checksum, b"".join(refs), value)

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

    @_errors()
    def close(self) -> None:
        self._db.close()
