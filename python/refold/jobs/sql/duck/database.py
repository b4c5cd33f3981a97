"""DuckDB: one connection for the script, and one for each task that is running."""

import contextlib
import json
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import duckdb

# Only through these does DuckDB learn the number of rows, by which it orders joins, and take a
# table without making a view of it, which would cost a millisecond and show in the catalog.
from duckdb import _seam
from duckdb._sources import ArrowScanSource
from duckdb.sqltypes import DuckDBPyType

from refold.cache.keys import key_of
from refold.jobs.sql.duck import settings, syntax
from refold.jobs.sql.duck.lists import Lists, put_back
from refold.jobs.sql.duck.parameters import Numeral
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.serialize import PerProcess

T = TypeVar("T")

# Names with their types.
Columns = Sequence[tuple[str, str]]

# No other plan is tried after these.
FATAL = duckdb.FatalException, duckdb.InterruptException
STATE = "AGGREGATE_STATE"
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
VERSION = duckdb.__version__
# The rows in one of DuckDB's. A table that is made from batches of another size has groups that are
# partly empty, and a later checkpoint writes it all again.
ROW_GROUP = 122_880

# A query of more characters is slow to plan, so it is prepared without waiting for it to recur.
_LONG_QUERY = 2000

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


class Connection:
    """A connection to DuckDB that binds the user's parameters, and puts back their long lists."""

    def __init__(
        self, raw: duckdb.DuckDBPyConnection, parameters: Mapping[str, object], lists: Lists
    ) -> None:
        self.raw, self.parameters, self.lists = raw, parameters, lists
        self._attached: dict[str, tuple[ArrowSource, Any]] = {}
        # By their SQL, the names of the queries that have run, or None until they are prepared.
        self._prepared: dict[str, str | None] = {}

    @property
    def parser(self) -> duckdb.DuckDBPyConnection:
        """A connection on which a syntax error does no harm."""
        return self.raw

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self.raw.execute(put_back(sql, self.lists), values or self.bound(sql)).fetchall()

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """As `rows`, for a statement that may take long and so must heed Ctrl-C."""
        return self.interruptibly(lambda: self.rows(sql))

    def interruptibly(self, work: Callable[[], T]) -> T:
        """Run `work` on another thread, since DuckDB does not look for signals while it works."""
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(work)
            try:
                return done.result()
            finally:
                while not done.done():
                    self.raw.interrupt()
                    wait([done], timeout=0.05)

    def relation(self, sql: str, is_run: bool = True) -> duckdb.DuckDBPyRelation:
        relation = self.raw.sql(put_back(sql, self.lists, is_run), params=self.bound(sql))
        assert relation is not None
        return relation

    def parameters_in(self, sql: str) -> dict[str, object]:
        """The user's parameters that `sql` names."""
        if not self.parameters or "$" not in sql:
            return {}
        names = {n.lower() for s in self.parser.extract_statements(sql) for n in s.named_parameters}
        return {name: value for name, value in self.parameters.items() if name.lower() in names}

    def bound(self, sql: str) -> dict[str, object] | None:
        """The values to run `sql` with. DuckDB refuses any that it does not name."""
        values = self.parameters_in(sql)
        if unsure := {name: one for name, one in values.items() if isinstance(one, Numeral)}:
            kinds = self._parameter_types(sql)
            values |= {
                name: one.beside(kinds.get(name.lower(), "")) for name, one in unsure.items()
            }
        return values or None

    def _parameter_types(self, sql: str) -> dict[str, str]:
        """There are none if it does not bind, which running it will say."""
        try:
            signature = _seam.bind(self.raw, put_back(sql, self.lists, False))
        except duckdb.Error:
            return {}
        return {name.lower(): str(kind) for name, kind in signature.parameters}

    def describe(self, sql: str) -> Columns:
        """An aggregate's state is given with its fields."""
        relation = self.relation(sql, is_run=False)
        types = [f"{t} {t.children}" if str(t) == STATE else str(t) for t in relation.types]
        return list(zip(relation.columns, types, strict=True))

    def materialise(self, sql: str, name: str) -> str:
        """Run the query into a temporary table, and give a query that reads it back."""
        names = [syntax.identifier(name) for name, _ in self.describe(sql)]
        plain = [f"c{index}" for index in range(len(names))]
        self.execute(
            f"CREATE OR REPLACE TEMP TABLE {name} AS FROM ({sql}\n) AS t({', '.join(plain)})"
        )
        items = (f"{column} AS {name}" for column, name in zip(plain, names, strict=True))
        return f"SELECT {', '.join(items)} FROM {name}"

    def attach(self, slot: str, source: "ArrowSource") -> str:
        """Gives the name of a table, which is there until `detach` or the next one for `slot`."""
        self._attached[slot] = source, (handle := self.register(source))
        self._prepared.clear()
        return str(handle.name)

    def attached(self, slot: str) -> tuple["ArrowSource", str] | None:
        """That slot's source and its name. A query on it keeps its plan when its rows change."""
        found = self._attached.get(slot)
        return found and (found[0], found[1].name)

    def arrow(self, sql: str) -> object:
        """A capsule of Arrow's C stream interface, for a query that may recur."""
        return self.recurring(sql, "stream").arrow_capsule()

    def recurring(self, sql: str, form: str = "rows") -> Any:
        """The result of a query that keeps its plan if it comes again."""
        values, name = self.bound(sql), self._prepared.get(sql)
        text, is_known = put_back(sql, self.lists), sql in self._prepared
        self._prepared[sql] = name
        if not (name or values) and (is_known or text != sql or len(sql) > _LONG_QUERY):
            name = f"{syntax.RESERVED}query{[*self._prepared].index(sql)}"
            self.raw.execute(f"PREPARE {name} AS {text}")
            self._prepared[sql] = name
        return _seam.submit(self.raw, f"EXECUTE {name}" if name else text, values, form, ROW_GROUP)

    def register(self, source: "ArrowSource") -> Any:
        """A handle with the `name` of a table, which is there for as long as the handle is."""
        return _seam.register_source(self.raw, source)

    def detach(self) -> None:
        self._attached.clear()

    def parse(self, sql: str) -> Tree | None:
        """None unless `sql` is one query that DuckDB can give as a tree."""
        [(text,)] = self.rows("SELECT json_serialize_sql($1)", sql)
        statements = json.loads(text, object_hook=_normalised).get("statements", ())
        return statements[0]["node"] if len(statements) == 1 else None

    def expression(self, sql: str) -> Tree:
        """The tree of an expression that refold has written."""
        query = self.parse(f"SELECT {sql}")
        assert query
        item: Tree = query["select_list"][0]
        return item

    def render(self, query: Tree) -> str:
        statements = json.dumps({"error": False, "statements": [{"node": query}]})
        return str(self.rows("SELECT json_deserialize_sql($1)", statements)[0][0])


class ArrowSource(ArrowScanSource):
    """An Arrow stream of so many `rows`. `stream` gives a capsule of it."""

    schema_is_stable = True

    def __init__(self, rows: int, stream: Callable[[], object]) -> None:
        # A cycle would keep each split in memory until the next collection.
        super().__init__(weakref.proxy(self))
        self._rows, self._stream = rows, stream

    def rows(self) -> int:
        return self._rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream()

    def stream(self, columns: Sequence[int] | None, filters: Any) -> tuple[object, bool]:
        return self._stream(), False


def _normalised(node: Tree) -> Tree:
    for key in ("query_location", "query_location_length", "named_param_map", "is_implicit"):
        node.pop(key, None)
    for key in ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list"):
        if key in node:
            # DuckDB holds these in no order.
            node[key].sort(key=ascii)
    if node.get("alias") == "valueslist" and node["type"] == "SUBQUERY":
        # Each time that VALUES is turned into text, it gains this subquery around it.
        inner = node["subquery"]["node"].get("from_table", {})
        if inner.get("type") == "EXPRESSION_LIST" and not node["column_name_alias"]:
            return dict(inner)
    return node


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


def settings_of(connection: Connection) -> dict[str, str]:
    """All its settings. Deprecated ones are listed only on request, and still have their effect."""
    return dict(connection.rows("SELECT name, value FROM duckdb_settings(include_all := true)"))


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
