"""A DuckDB database, with one connection for the script and one for each task that is running."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from refold.cache.keys import key_of
from refold.jobs.sql.duck import settings, syntax
from refold.jobs.sql.duck.connection import Connection, settings_of
from refold.jobs.sql.duck.lists import Lists
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.serialize import PerProcess

VERSION = duckdb.__version__

_CONFIGURATION: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    # A script may write a file twice within one tick of the clock.
    "enable_external_file_cache": False,
    # This one has a reader parse `x::INT` or `x::VARCHAR` from the text, which gives other values
    # than a cast of the column does, and only in some plans.
    "disabled_optimizers": "type_pushdown",
    # A table's name must never find one of refold's variables.
    "python_enable_replacements": False,
}
_ZONE = "SELECT current_setting('TimeZone'), current_setting('Calendar')"
_OWN_S3 = re.compile(
    r"create (or replace )?(persistent |temporary )?secret|set (\w+ )?s3_|call load_aws_credentials"
)

# Each with the casts that give it from the present instant, in whatever time zone is set then.
CLOCK = {
    **dict.fromkeys(("now", "get_current_timestamp", "transaction_timestamp"), ""),
    **dict.fromkeys(("today", "current_date"), "::DATE"),
    "get_current_time": "::TIMETZ",
    "current_localtime": "::TIMESTAMP::TIME",
    "current_localtimestamp": "::TIMESTAMP",
}

# `refold python` puts another in its place.
plain_connect = duckdb.connect
# By their threads, databases that nothing has used yet.
_warm: dict[int, duckdb.DuckDBPyConnection] = {}


def keep_warm(threads: int) -> None:
    """Open the next run's database now. It takes longer than a small rerun's tasks do."""
    _warm[threads] = own_connection(threads)


def own_connection(threads: int) -> duckdb.DuckDBPyConnection:
    """A connection to a new database in memory, with refold's configuration."""
    return plain_connect(config={**_CONFIGURATION, "threads": threads})


class Database:
    """One DuckDB in memory, with what its script has set and defined."""

    def __init__(self, threads: int, parameters: Mapping[str, object]) -> None:
        raw = _warm.pop(threads, None) or own_connection(threads)
        self.parameters = dict(parameters)
        self.lists: dict[str, str] = {}
        self.main = Connection(raw, self.parameters, self.lists)
        self.main.rows("SET enable_progress_bar = false")
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._defaults: dict[str, str] = {}
        # The words of the statements that may have changed a setting.
        self._named: set[str] = set()
        # The statements that have defined types or loaded extensions.
        self._definitions: list[str] = []
        self._changed: dict[str, str] | None = {}
        self._zone: tuple[str, str] | None = None
        self._macros: list[str] = []
        self._is_clock_stopped = False
        # Whether the script has told DuckDB itself how to reach S3.
        self.has_own_s3 = False

    def per_process(self) -> "PerProcess[Database]":
        """A handle by which a task gets this database, or one like it in another process.

        Limits of memory and of access are each machine's own.
        """
        changed = self._changed_settings().items()
        shared = {name: value for name, value in changed if not settings.is_tuning(name)}
        shared |= zip(("TimeZone", "Calendar"), self.zone(), strict=True)
        given = self.parameters, shared, [*self._macros], self.lists
        return PerProcess(self, key_of("database", *given), Database._for_tasks, *given)

    @staticmethod
    def _for_tasks(
        parameters: Mapping[str, object], changed: dict[str, str], macros: list[str], lists: Lists
    ) -> contextlib.AbstractContextManager["Database"]:
        database = Database(1, parameters)
        database._changed, database._macros = changed, macros
        database.lists.update(lists)
        return contextlib.nullcontext(database)

    @contextlib.contextmanager
    def worker(self) -> Iterator[Connection]:
        """A connection for a task, with the script's settings and macros but not its tables."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self._new_worker()
        self._busy.add(worker)
        try:
            yield worker
        finally:
            self._busy.remove(worker)
            self._idle.append(worker)

    def _new_worker(self) -> Connection:
        connection = Connection(self.main.raw.cursor(), self.parameters, self.lists)
        connection.rows("SET enable_progress_bar = false")
        if changed := self._changed_settings():
            own = settings_of(connection)
            for name in [name for name in changed if own.get(name) != changed[name]]:
                connection.rows(f"SET {syntax.identifier(name)} = {syntax.literal(changed[name])}")
        for definition in self._macros:
            # One that fails here is not of the pure kind that tasks call.
            with contextlib.suppress(duckdb.Error):
                connection.rows(definition)
        return connection

    def type_named(self, name: str) -> DuckDBPyType:
        with self.worker() as connection:
            return connection.raw.sqltype(name)

    def share_macro(self, definition: str) -> None:
        self._macros.append(f"CREATE OR REPLACE TEMP MACRO {definition}")
        self.close_workers()

    def note_statement(self, statement: Statement) -> None:
        """Call this before a statement is bound."""
        start = " ".join(token.word for token in statement.tokens[:6])
        self.has_own_s3 |= bool(_OWN_S3.match(start))

    def expect(self, statement: Statement) -> None:
        """Call this before DuckDB gets a statement as it is."""
        words = [token.word for token in statement.tokens[:5]]
        if words[0] == "load" or (statement.kind is StatementKind.OTHER and "type" in words[1:]):
            # A type may be named in a string, as for `from_json`, where the planner cannot see it.
            self._definitions.append(statement.text)
        if statement.kind not in (StatementKind.SETTING, StatementKind.OTHER):
            return
        self._defaults = self._defaults or settings_of(self.main)
        self._named |= statement.words()
        self._changed = self._zone = None
        self.close_workers()

    def _changed_settings(self) -> dict[str, str]:
        if self._changed is None:
            now, before = settings_of(self.main), self._defaults
            # An extension brings settings whose defaults were never seen.
            self._changed = {
                name: value
                for name, value in now.items()
                if (value != before[name] if name in before else name.lower() in self._named)
            }
        return self._changed

    def settings(self) -> list[object]:
        """All that a step's results depend on, beside the step."""
        self.require_known_settings()
        changed = [
            one for one in self._changed_settings().items() if not settings.is_tuning(one[0])
        ]
        return [VERSION, self.zone(), sorted(changed), self._definitions]

    def zone(self) -> tuple[str, str]:
        """The time zone and the calendar."""
        self._zone = self._zone or self.main.rows(_ZONE)[0]
        return self._zone

    def has_changed(self, setting: str) -> bool:
        return setting in self._changed_settings()

    def require_known_settings(self) -> None:
        if unknown := self.unknown_settings():
            raise UnsupportedError(f"refold does not follow the setting {unknown[0]}")

    def unknown_settings(self) -> list[str]:
        return settings.unknown(self._changed_settings())

    def has_secret_for(self, url: str) -> bool:
        """Whether DuckDB has its own way to an S3 address, as by a persistent secret."""
        try:
            return self.has_own_s3 or bool(self.main.rows("FROM which_secret($1, 's3')", url))
        except duckdb.Error:
            return True

    def stop_clock(self, but: Set[str] = frozenset(), clock: Connection | None = None) -> None:
        """Give `now()` and its kin one value from here on, which another `clock` may tell.

        A transaction would too, but there any statement that fails, such as a trial of refold's,
        would fail the script.
        """
        if self._is_clock_stopped:
            return
        self._is_clock_stopped = True
        [(now,)] = (clock or self.main).rows("SELECT now()::VARCHAR")
        for name in CLOCK.keys() - but:
            value = f"{syntax.literal(now)}::TIMESTAMPTZ{CLOCK[name]}"
            self.main.rows(f'CREATE TEMP MACRO "{name}"() AS {value}')

    def interrupt(self) -> None:
        for connection in self._busy.copy():
            connection.raw.interrupt()

    def release_files(self) -> None:
        """Detach the user's databases, which would stay locked for as long as a result lives."""
        self.main.rows("ATTACH IF NOT EXISTS ':memory:' AS memory; USE memory")
        for (name,) in self.main.rows(
            "SELECT database_name FROM duckdb_databases() WHERE path > ''"
        ):
            self.main.rows(f"DETACH {syntax.identifier(name)}")

    def close_workers(self) -> None:
        while self._idle:
            self._idle.pop().raw.close()
