"""Which functions may run for each split, and which make an answer differ from run to run."""

import enum
from collections.abc import Mapping, Set

from refold.cache.memo import memo
from refold.cache.store import Cache
from refold.jobs.sql.bind import geometry
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.database import VERSION, Database
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.duck.tokens import Token, calls_in, tokenize
from refold.jobs.sql.formats.reference import READERS


class Nature(enum.StrEnum):
    """What a function does with rows."""

    # Its value follows from its arguments.
    PURE = enum.auto()
    UNNEST = enum.auto()
    AGGREGATE = enum.auto()
    # It has one value for a row, which may be another in the next run.
    VOLATILE = enum.auto()
    # A table function, or a macro that may hold an aggregate or a subquery.
    OPAQUE = enum.auto()


# These parse as columns.
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# DuckDB's catalog calls these consistent, but they read its catalog.
_VOLATILE = {"json_serialize_plan", "index_key"}
# The catalog has these as consistent only within a query, because they follow the time zone. That
# is in every step's identity. All others of that kind read the clock, the session or the catalog.
_ZONED = {
    *("+", "-", "generate_series", "range", "make_timestamptz", "strftime", "time_bucket"),
    *("date_diff", "date_part", "date_sub", "date_trunc", "datediff", "datepart", "datesub"),
    *("datetrunc", "era", "millennium", "century", "decade", "year", "isoyear", "quarter", "month"),
    *("monthname", "week", "weekofyear", "yearweek", "day", "dayname", "dayofmonth", "dayofweek"),
    *("dayofyear", "isodow", "weekday", "julian", "last_day", "hour", "minute", "second"),
    *("millisecond", "microsecond", "timezone", "timezone_hour", "timezone_minute"),
}
# A cast to this type gives a time the offset that the time zone has today.
_ZONED_TIME_WORDS = " timetz ", " time with time zone "
# Table functions that read nothing but their arguments.
SELF_CONTAINED = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_PURE_CLASSES = {
    *("CONSTANT", "PARAMETER", "COLUMN_REF", "STAR", "CAST", "TYPE", "COMPARISON"),
    *("CONJUNCTION", "OPERATOR", "CASE", "BETWEEN", "FUNCTION", "LAMBDA"),
}
_BY_TYPE = {"window": Nature.OPAQUE, "scalar": Nature.PURE, "aggregate": Nature.AGGREGATE}
_CATALOG = """
    SELECT lower(function_name), function_type, macro_definition, stability
    FROM duckdb_functions() WHERE database_name = 'system'"""
_KEYWORDS = "SELECT keyword_name FROM duckdb_keywords()"
_STORED_MACROS = """
    SELECT lower(function_name) FROM duckdb_functions()
    WHERE function_type = 'macro' AND database_name NOT IN ('system', 'temp')"""

# The natures of DuckDB's own functions, its table functions, and its types.
_Builtins = tuple[dict[str, str], list[str], list[str]]


class Functions:
    """The natures of DuckDB's functions, and of a session's macros."""

    def __init__(self, database: Database, cache: Cache) -> None:
        self._main = database.main
        natures, tables, types = catalog_of(database, cache)
        self._types = set(types)
        self._parameters = database.parameters
        self._natures: dict[str, str] = natures
        # The table functions that may read something.
        self.readers = {*tables, *READERS} - SELF_CONTAINED
        self._macros: dict[str, Statement] = {}
        self._calls: dict[str, set[str]] = {}
        self._lasting: set[str] = set()
        # The macros that are defined just as in `geometry.sql`.
        self._geometry: set[str] = set()
        self._built_in = set(natures)
        # The built-in functions for which the user has a macro.
        self._hidden: set[str] = set()

    def require_none_hidden(self) -> None:
        """Such a macro is also called by built-in macros, by operators and by refold's own SQL."""
        if self._hidden:
            raise UnsupportedError(f"a macro hides the built-in function {min(self._hidden)}")

    def note_databases(self) -> None:
        """Call this after an ATTACH, since a database brings its macros."""
        self._hidden |= self._built_in & {name for (name,) in self._main.rows(_STORED_MACROS)}

    def nature(self, name: str) -> str:
        return self._natures.get(name, Nature.OPAQUE)

    def may_read_tables(self, name: str) -> bool:
        """Whether it may be a user's macro with a subquery."""
        is_users = name not in self._built_in or name in self._hidden
        return is_users and self.nature(name) != Nature.PURE

    def natures(self, expressions: Tree | list[Tree]) -> set[str]:
        """Of all that is not pure in `expressions`. Windows and subqueries count as volatile."""
        found = set[str]()
        for node in syntax.own_level(expressions):
            if name := syntax.function_name(node):
                found.add(self.nature(name))
            elif not _is_plain(node) or self._is_users_type(node) or self._is_variable(node):
                found.add(Nature.VOLATILE)
        return found - {Nature.PURE}

    def _is_users_type(self, node: Tree) -> bool:
        """What such a name stands for is in no step's identity."""
        path = node["qualified_name"]["path"] if syntax.is_a(node, "TYPE") else None
        return path is not None and ".".join(path).lower() not in self._types

    def _is_variable(self, node: Tree) -> bool:
        """`$name` stands for a variable unless the user has given that parameter."""
        name = node["identifier"].lower() if syntax.is_a(node, "PARAMETER") else None
        return name is not None and name not in map(str.lower, self._parameters)

    def are_known(self, tree: Tree | None) -> bool:
        """Whether it calls only what DuckDB has without extensions, and the script's macros."""
        calls = (node for node in syntax.walk(tree or {}) if "function_name" in node)
        names = {node["function_name"].lower() for node in calls}
        return bool(tree) and names <= {*self._natures, *self.readers, *SELF_CONTAINED}

    def is_volatile(self, statement: Statement) -> bool:
        if statement.words() & {*CLOCK_WORDS, "tablesample"}:
            return True
        words = " ".join(token.word for token in statement.tokens)
        if "using sample" in words or any(name in f" {words} " for name in _ZONED_TIME_WORDS):
            return True
        return Nature.VOLATILE in map(self.nature, statement.calls())

    def table_functions(self, statement: Statement) -> set[str]:
        """Those that it calls and that may read something."""
        return statement.calls() & self.readers

    def macros(self) -> set[str]:
        return {*self._macros}

    def placed_macros(self) -> set[str]:
        """Those whose meaning may depend on the schema in which they are called."""
        return {name for name in self._macros if name not in self._lasting}

    def are_known_words(self, words: Set[str]) -> bool:
        """Whether none of these, which stand before brackets, is an extension's function."""
        unknown = words - {"", *self._natures, *self._types, *self.readers, *SELF_CONTAINED}
        return not unknown or unknown <= {word for (word,) in self._main.rows(_KEYWORDS)}

    def impurity(self, query: Tree) -> str | None:
        """What keeps its rows from following from those of its tables, if anything."""
        sources = {id(node["function"]) for node in syntax.walk(query) if "with_ordinality" in node}
        for node in syntax.walk(query):
            name = node.get("function_name", "").lower()
            if id(node) in sources or syntax.is_a(node, "WINDOW"):
                is_known = (
                    name in SELF_CONTAINED if id(node) in sources else name not in self._macros
                )
                if not is_known:
                    return f"it calls {name}"
            elif name and self.nature(name) in (Nature.VOLATILE, Nature.OPAQUE):
                return f"it calls {name}"
            elif node.get("sample") or node.get("type") == "SHOW_REF":
                return "it takes a sample" if node.get("sample") else "it describes a table"
            elif syntax.is_a(node, "COLLATE"):
                return "it has a collation"
            elif self._is_users_type(node) or self._is_variable(node):
                return "it uses a type or a variable that the script defines"
            elif node.get("class") in ("COLUMN_REF", "TYPE") and not _is_plain(node):
                return "it reads the clock"
        return None

    def knows_body(self, macro: Statement) -> bool:
        """Whether all that it calls is known."""
        return self.are_known(self._main.parse(f"SELECT {macro.part('query')}"))

    def define(self, macro: Statement, is_lasting: bool) -> None:
        """`is_lasting` says that no rollback or search path gives its name another meaning."""
        name = macro.unqualified_name
        self._hidden |= self._built_in & {name}
        body = self._main.parse(f"SELECT {macro.part('query')}")
        # Another macro may call the one that this hides or replaces.
        self._natures |= dict.fromkeys([name, *self._callers(name)], Nature.OPAQUE)
        is_only = is_lasting and name == macro.name and name not in self._macros
        is_simple = is_only and body and len(body["select_list"]) == 1 and not macro.part("guard")
        if body and is_simple and not self.is_volatile(macro):
            natures = self.natures(body["select_list"])
            self._natures[name] = Nature.OPAQUE if natures else Nature.PURE
        self._macros[name], self._calls[name] = macro, macro.calls()
        is_standard = geometry.is_standard(macro, self._main)
        self._geometry = self._geometry - {name} | ({name} if is_standard else set())
        self._lasting = self._lasting - {name} | (
            {name} if is_lasting and name == macro.name else set()
        )

    def forget(self, name: str) -> None:
        """For a macro that has been dropped."""
        self._natures |= dict.fromkeys(self._callers(name), Nature.OPAQUE)
        del self._macros[name], self._natures[name]

    def is_geometry(self, name: str) -> bool:
        """Whether it means what it does in `geometry.sql`, with all that it calls."""
        is_macro = name in self._macros and self.nature(name) == Nature.PURE
        return is_macro and self._reached({name}) <= self._geometry

    def definitions(self, query: Tree) -> list[list[str]]:
        """The tokens of the user's macros that `query` reaches."""
        names = self._reached({syntax.function_name(node) for node in syntax.walk(query)})
        return [[token.text for token in self._macros[name].tokens] for name in sorted(names)]

    def _callers(self, name: str) -> list[str]:
        return [other for other in self._macros if name in self._called(self._reached({other}))]

    def _reached(self, names: set[str]) -> set[str]:
        reached = set[str]()
        while names := (names & self._macros.keys()) - reached:
            reached |= names
            names = self._called(names)
        return reached

    def _called(self, macros: set[str]) -> set[str]:
        return {called for name in macros for called in self._calls[name]}


def _is_plain(node: Tree) -> bool:
    if syntax.is_a(node, "COLUMN_REF"):
        return node["column_names"][0].lower() not in CLOCK_WORDS
    if syntax.is_a(node, "TYPE"):
        return f" {node['type_name'].lower()} " not in _ZONED_TIME_WORDS
    return node.get("class", "CAST") in _PURE_CLASSES and node.get("type") != "GROUPING_FUNCTION"


def catalog_of(database: Database, cache: Cache) -> _Builtins:
    return memo(cache, ("catalog", VERSION), lambda: _catalog(database.main))


def _catalog(connection: Connection) -> _Builtins:
    rows = connection.rows(_CATALOG)
    natures: dict[str, str] = {}
    for kind, nature in _BY_TYPE.items():
        natures |= {name: nature for name, own, _, _ in rows if own == kind}
    volatile = {
        name
        for name, kind, _, stability in rows
        if kind in ("scalar", "aggregate") and stability != "CONSISTENT"
    }
    natures |= dict.fromkeys(volatile - _ZONED - {"error"} | _VOLATILE, Nature.VOLATILE)
    natures |= dict.fromkeys(("unnest", "unlist"), Nature.UNNEST)
    # It gives its argument's spelling, which the cutter changes.
    natures["alias"] = Nature.OPAQUE
    tables = {name for name, kind, _, _ in rows if kind in ("table", "table_macro")} - {"histogram"}

    bodies: dict[str, list[Token]] = {}
    for name, kind, body, _ in rows:
        if kind == "macro" and name not in natures:
            bodies.setdefault(name, []).extend(tokenize(body))
    # What a macro calls, and the words of it that stand for a call or a query.
    uses = {
        name: calls_in(body) | {token.word for token in body} & {"select", *CLOCK_WORDS}
        for name, body in bodies.items()
    }
    changing = {name for name, nature in natures.items() if nature == Nature.VOLATILE}
    changing = _with_users(changing | CLOCK_WORDS | (tables - SELF_CONTAINED), uses)
    impure = {name for name, nature in natures.items() if nature != Nature.PURE}
    impure = _with_users(impure | {"select"}, uses)
    for name in uses:
        steady = Nature.OPAQUE if name in impure else Nature.PURE
        natures[name] = Nature.VOLATILE if name in changing else steady
    types = connection.rows("SELECT lower(type_name) FROM duckdb_types() WHERE internal")
    return natures, sorted(tables), [name for (name,) in types]


def _with_users(names: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    """`names`, and the macros that use one of them, however indirectly."""
    while more := {name for name in uses.keys() - names if uses[name] & names}:
        names = names | more
    return names
