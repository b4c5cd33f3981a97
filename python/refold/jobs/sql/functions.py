"""Which functions may run for each split, and which make an answer differ from run to run."""

import enum

from refold.jobs.sql import statements, syntax
from refold.jobs.sql.database import VERSION, Connection
from refold.jobs.sql.statements import Statement
from refold.jobs.sql.syntax import Tree
from refold.jobs.sql.work import Work


class Nature(enum.StrEnum):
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
# DuckDB's catalog calls these stable. `age` with one argument reads the clock.
_VOLATILE = {"current_setting", "getvariable", "age", "ago", "in_search_path", "current_schemas"}
# Table functions that read nothing but their arguments.
SELF_CONTAINED = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_PURE_CLASSES = {
    *("CONSTANT", "PARAMETER", "COLUMN_REF", "STAR", "CAST", "TYPE", "COMPARISON"),
    *("CONJUNCTION", "OPERATOR", "CASE", "BETWEEN", "FUNCTION", "LAMBDA"),
}
_CATALOG = """
    SELECT lower(function_name), function_type, macro_definition,
           function_name != 'error' AND (stability = 'VOLATILE'
               OR stability = 'CONSISTENT_WITHIN_QUERY' AND len(parameters) = 0)
    FROM duckdb_functions() WHERE database_name = 'system'"""


class Functions:
    def __init__(self, work: Work) -> None:
        self._main = work.database.main
        natures, tables, types = work.run.memo(("catalog", VERSION), lambda: _catalog(self._main))
        self._types = set(types)
        self._natures: dict[str, str] = natures
        self._table_functions = set(tables) - SELF_CONTAINED
        self._macros: dict[str, Statement] = {}

    def nature(self, name: str) -> str:
        return self._natures.get(name, Nature.OPAQUE)

    def natures(self, expressions: Tree | list[Tree]) -> set[str]:
        """Of all that is not pure in `expressions`. Windows and subqueries count as volatile."""
        found = set[str]()
        for node in syntax.own_level(expressions):
            if name := syntax.function_name(node):
                found.add(self.nature(name))
            elif not _is_plain(node) or self._is_users_type(node):
                found.add(Nature.VOLATILE)
        return found - {Nature.PURE}

    def _is_users_type(self, node: Tree) -> bool:
        """What such a name stands for is in no step's identity."""
        path = node["qualified_name"]["path"] if syntax.is_a(node, "TYPE") else None
        return path is not None and ".".join(path).lower() not in self._types

    def is_volatile(self, statement: Statement) -> bool:
        if statement.words() & {*CLOCK_WORDS, "tablesample"}:
            return True
        words = " ".join(token.word for token in statement.tokens)
        return "using sample" in words or Nature.VOLATILE in map(self.nature, statement.calls())

    def table_functions(self, statement: Statement) -> set[str]:
        """Those that it calls and that may read something."""
        return statement.calls() & self._table_functions

    def define(self, macro: Statement, is_lasting: bool) -> None:
        """`is_lasting` says that no rollback or search path gives its name another meaning."""
        name = macro.name.rpartition(".")[2]
        body = self._main.parse(f"SELECT {macro.part('query')}")
        # Another macro may call the one that this hides or replaces.
        callers = [other for other in self._macros if name in self._called(self._reached({other}))]
        self._natures |= dict.fromkeys([name, *callers], Nature.OPAQUE)
        is_only = is_lasting and name == macro.name and name not in self._macros
        is_simple = is_only and body and len(body["select_list"]) == 1 and not macro.part("guard")
        if body and is_simple and not self.is_volatile(macro):
            natures = self.natures(body["select_list"])
            self._natures[name] = Nature.OPAQUE if natures else Nature.PURE
        self._macros[name] = macro

    def definitions(self, query: Tree) -> list[list[str]]:
        """The tokens of the user's macros that `query` reaches."""
        names = self._reached({syntax.function_name(node) for node in syntax.walk(query)})
        return [[token.text for token in self._macros[name].tokens] for name in sorted(names)]

    def _reached(self, names: set[str]) -> set[str]:
        reached = set[str]()
        while names := (names & self._macros.keys()) - reached:
            reached |= names
            names = self._called(names)
        return reached

    def _called(self, macros: set[str]) -> set[str]:
        return {called for name in macros for called in self._macros[name].calls()}


def _is_plain(node: Tree) -> bool:
    if syntax.is_a(node, "COLUMN_REF"):
        return node["column_names"][0].lower() not in CLOCK_WORDS
    return node.get("class", "CAST") in _PURE_CLASSES and node.get("type") != "GROUPING_FUNCTION"


def _catalog(connection: Connection) -> tuple[dict[str, str], list[str], list[str]]:
    rows = connection.rows(_CATALOG)
    natures: dict[str, str] = {n: Nature.PURE for n, kind, _, _ in rows if kind == "scalar"}
    natures |= {name: Nature.AGGREGATE for name, kind, _, _ in rows if kind == "aggregate"}
    natures |= {name: Nature.VOLATILE for name, _, _, volatile in rows if volatile}
    natures |= dict.fromkeys(_VOLATILE, Nature.VOLATILE)
    natures |= dict.fromkeys(("unnest", "unlist"), Nature.UNNEST)

    # A macro is pure unless it holds a query, or calls what is not pure.
    words: dict[str, set[str]] = {}
    for name, kind, body, _ in rows:
        if kind == "macro" and name not in natures:
            words.setdefault(name, set()).update(t.word for t in statements.tokenize(body))
    impure = {name for name, nature in natures.items() if nature != Nature.PURE}
    impure |= {"select", *CLOCK_WORDS}
    while more := {name for name in words.keys() - impure if words[name] & impure}:
        impure |= more
    natures |= dict.fromkeys(words.keys() - impure, Nature.PURE)
    tables = {name for name, kind, _, _ in rows if kind in ("table", "table_macro")}
    types = connection.rows("SELECT lower(type_name) FROM duckdb_types() WHERE internal")
    return natures, sorted(tables - {"histogram"}), [name for (name,) in types]
