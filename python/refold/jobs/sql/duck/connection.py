"""A connection to DuckDB, which runs, describes and parses queries."""

import json
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import duckdb

# Only through these does DuckDB learn the number of rows, by which it orders joins, and take a
# table without making a view of it, which would cost a millisecond and show in the catalog.
from duckdb import _seam
from duckdb._sources import ArrowScanSource

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.lists import Lists, put_back
from refold.jobs.sql.duck.parameters import Numeral
from refold.jobs.sql.duck.syntax import Tree

T = TypeVar("T")

# Names with their types.
Columns = Sequence[tuple[str, str]]

# No other plan is tried after these.
FATAL = duckdb.FatalException, duckdb.InterruptException
STATE = "AGGREGATE_STATE"
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
# The rows in one of DuckDB's. A table that is made from batches of another size has groups that are
# partly empty, and a later checkpoint writes it all again.
ROW_GROUP = 122_880

# A query of more characters is slow to plan, so it is prepared without waiting for it to recur.
_LONG_QUERY = 2000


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


def settings_of(connection: Connection) -> dict[str, str]:
    """All its settings. Deprecated ones are listed only on request, and still have their effect."""
    return dict(connection.rows("SELECT name, value FROM duckdb_settings(include_all := true)"))


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
