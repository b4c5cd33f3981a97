"""Puts the script's views and table macros into a query, and a stub for each of its file tables."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, Protocol

import duckdb

from refold.jobs.sql.bind import macro_tables
from refold.jobs.sql.bind.functions import SELF_CONTAINED
from refold.jobs.sql.bind.names import FullName, folded
from refold.jobs.sql.bind.scopes import STORED
from refold.jobs.sql.duck import grammar, results, syntax
from refold.jobs.sql.duck.connection import Columns, Connection, first_line
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.duck.tokens import tokenize
from refold.jobs.sql.formats import reference
from refold.jobs.sql.formats.reference import READERS, Reference

_OF_A_USE = "alias", "sample", "column_name_alias"


@dataclasses.dataclass(frozen=True, eq=False)
class Held:
    """A view or a table that refold holds, with the statement that has created it."""

    name: FullName
    statement: Statement
    # A table has the rows of these queries, which name only files and stages. A view has None.
    parts: Sequence[str] | None = None
    # A table's own, if rows may be added to it.
    columns: Columns = ()
    # Whether DuckDB has it too, and not just a placeholder.
    is_real: bool = False
    # Whether DuckDB has been given it for some statement.
    is_copied: bool = False

    @property
    def is_view(self) -> bool:
        return self.parts is None

    @property
    def sql(self) -> str:
        if self.parts is None:
            return self.statement.part("query")
        return (
            self.parts[0]
            if len(self.parts) == 1
            else " UNION ALL ".join(
                f"({one})" for one in self.parts or [f"FROM {results.no_rows(self.columns)}"]
            )
        )


class Definitions(Protocol):
    """The part of a catalog that an expansion needs."""

    files: dict[str, Reference]

    @property
    def macros(self) -> Mapping[str, Statement]: ...

    @property
    def made(self) -> Set[str]: ...

    def lookup(self, path: Sequence[str], home: FullName) -> Held | Sequence[str]: ...

    def named_like_files(self) -> Set[str]: ...

    def may_read_tables(self, function: str) -> bool: ...


class Expanded(NamedTuple):
    """A query with its definitions put in, and with stubs for its file tables."""

    tree: Tree
    sql: str
    # By stub.
    references: dict[str, Reference]
    # Names that are neither file tables nor the script's own, and may be anything.
    unresolved: set[str]

    def stages(self) -> list[str]:
        """The names of the stored stages that it reads."""
        return [name for node in syntax.walk(self.tree) if (name := syntax.stage_of(node))]

    def with_tree(self, tree: Tree, connection: Connection) -> "Expanded":
        """The same with another tree, which reads no table that this one does not."""
        present = {*syntax.table_stubs(tree)}
        references = {stub: one for stub, one in self.references.items() if stub in present}
        return self._replace(tree=tree, sql=connection.render(tree), references=references)


def expand(
    sql: str,
    known: Definitions,
    home: FullName,
    connection: Connection,
    outer_ctes: Set[str] = frozenset(),
) -> Expanded:
    """`outer_ctes` are those of a statement into which the result will be put."""
    try:
        tree = (expansion := _Expansion(known, connection, set())).query(sql, home)
        # No CTE may keep the name of a table that stands elsewhere in the query.
        if shared := expansion.taken & {*map(str.lower, expansion.unresolved)}:
            tree = (expansion := _Expansion(known, connection, shared)).query(sql, home)
        ctes = expansion.cte_names | outer_ctes
        macro_tables.require_none_among(ctes, tree, known.may_read_tables, connection)
        expanded = Expanded(tree, "", expansion.references, expansion.unresolved)
        return expanded.with_tree(tree, connection)
    except duckdb.SerializationException:
        raise UnsupportedError("it is nested too deeply") from None


def name_of(expression: Tree, connection: Connection) -> str:
    """The name that DuckDB gives to an item of a select list."""
    if expression.get("alias"):
        return str(expression["alias"])
    if syntax.is_a(expression, "COLUMN_REF"):
        return str(expression["column_names"][-1])
    return sql_of(expression, connection)


def sql_of(expression: Tree, connection: Connection) -> str:
    return connection.render(syntax.select([expression | {"alias": ""}])).removeprefix("SELECT ")


def uses_of(name: str, tree: Tree) -> list[Tree]:
    return [node for node in syntax.walk(tree) if syntax.table_path(node) == [name]]


def inline(use: Tree, query: Tree, columns: list[str]) -> None:
    """Make `use`, which names `query`, into a subquery."""
    own = use["column_name_alias"]
    new = syntax.subquery(query, use["alias"], [*own, *columns[len(own) :]])
    syntax.replace(use, new | {"sample": use["sample"]})


class _Expansion:
    """The rewriter that expands one query, with the names that it has met so far."""

    def __init__(self, known: Definitions, connection: Connection, taken: Set[str]) -> None:
        self._known, self._made, self._connection = known, known.made, connection
        self._no_files = known.named_like_files()
        # The names that no further CTE may keep.
        self.taken = {*known.made, *taken}
        # As they were written, in lower case.
        self.cte_names: set[str] = set()
        # The views that are being put in, from the outermost on.
        self._homes: list[FullName] = []
        self._aliases = itertools.count()
        self.references: dict[str, Reference] = {}
        self.unresolved: set[str] = set()

    def query(
        self,
        sql: str,
        home: FullName,
        arguments: Mapping[str, Tree] | None = None,
        ctes: Mapping[str, str] | None = None,
    ) -> Tree:
        """A macro has `arguments`, and unlike a view it sees the `ctes` of its caller."""
        if not (tree := self._connection.parse(sql)):
            raise UnsupportedError("DuckDB gives no parse tree for this statement")
        grammar.require_known(tree)
        if self._connection.parse(self._connection.render(tree)) != tree:
            raise UnsupportedError("this statement's parse tree does not turn back into its text")
        if arguments:
            _substitute(tree, arguments)
        self._homes.append(home)
        self._visit(tree, ctes or {})
        self._homes.pop()
        return tree

    def _visit(self, tree: Tree, ctes: Mapping[str, str]) -> None:
        """`ctes` has the new name of each CTE in scope. All differ, so any CTE can be moved."""
        entries = tree["cte_map"]["map"]
        tree["cte_map"]["map"], ctes = [], dict(ctes)
        for entry in entries:
            name, body = entry["key"].lower(), entry["value"]["query_node"]
            if body["type"] == "RECURSIVE_CTE_NODE":
                ctes[name] = entry["key"]
            elif name in self.taken:
                entry["key"] = syntax.stub("c", len(self.taken))
            self.taken.add(entry["key"].lower())
            self.cte_names.add(name)
            self._visit(body, ctes)
            ctes[name] = entry["key"]
        for item in tree.get("select_list", ()):
            # Its name is its text, which is about to change.
            classes = {node.get("class") for node in syntax.own_level(item)}
            if "SUBQUERY" in classes and "STAR" not in classes:
                item["alias"] = name_of(item, self._connection)
        for node in list(syntax.own_level(list(syntax.children(tree)))):
            if syntax.is_query(node):
                self._visit(node, ctes)
            elif syntax.table_path(node):
                self._table(node, ctes, tree)
            elif node.get("type") == "TABLE_FUNCTION":
                self._function(node, ctes)
        # DuckDB never looks at a CTE that nothing uses, nor for its files.
        for entry in reversed(entries):
            if uses_of(entry["key"], tree):
                tree["cte_map"]["map"].insert(0, entry)

    def _table(self, node: Tree, ctes: Mapping[str, str], query: Tree) -> None:
        parts = syntax.table_path(node)
        path = ".".join(parts)
        name = path.lower()
        reader = None if name in self._no_files else reference.reader_of(path)
        if name in ctes and len(parts) == 1:
            _rename(node, ctes[name], path)
        elif name in self._known.files:
            self._file_table(node, self._known.files[name], "")
        elif syntax.stage_of(node):
            pass
        elif isinstance(found := self._known.lookup(parts, self._homes[-1]), Held):
            self._put_in(node, found, query)
        elif reader and (len(parts) == 1 or os.path.exists(path)):
            self._file_table(node, Reference(reader, [path], {}), reference.default_alias(path))
        else:
            node["qualified_name"]["path"] = [*found]
            if reader or not {name, parts[-1].lower()} & self._made:
                self.unresolved.add(path)

    def _put_in(self, use: Tree, held: Held, query: Tree) -> None:
        if not use["alias"]:
            self._drop_schemas(held.name, use, query)
            use["alias"] = self._alias_for(use, query)
        listed = tokenize(held.statement.part("list") if held.is_view else "")
        body = self.query(held.sql, held.name if held.is_view else ())
        if not listed and (stage := _whole_stage(body)):
            syntax.replace(use, stage | {key: use[key] for key in _OF_A_USE})
        elif not held.is_view:
            inline(use, syntax.select([syntax.star()], syntax.subquery(body, STORED)), [])
        else:
            inline(use, body, [token.string or token.text for token in listed[1:-1:2]])

    def _alias_for(self, use: Tree, query: Tree) -> str:
        """The alias of the subquery that takes the place of `use`.

        Two tables may share a name that nothing uses, and two subqueries may not.
        """
        name, sources = syntax.table_path(use)[-1], syntax.own_level(query.get("from_table", {}))
        others = (one for one in sources if "column_name_alias" in one and one is not use)
        paths = ((one["alias"], "".join(syntax.table_path(one)[-1:])) for one in others)
        taken = (
            alias or (reference.reader_of(path) and reference.default_alias(path)) or path
            for alias, path in paths
        )
        if name.lower() not in map(str.lower, taken):
            return name
        if name.lower() in syntax.mentions(query):
            raise UnsupportedError(f"two of its tables go by the name {name}")
        return syntax.stub("u", next(self._aliases))

    def _drop_schemas(self, table: FullName, use: Tree, query: Tree) -> None:
        """Turn `schema.table.column` into `table.column`, since a subquery has no schema."""
        *outer, own = folded(table)
        sources = [node for node in syntax.walk(query) if "column_name_alias" in node]
        others = [
            one["alias"] or "".join(syntax.table_path(one)[-1:])
            for one in sources
            if one is not use
        ]
        for item in syntax.children([value for value in query.values() if value]):
            for column in (node for node in syntax.walk(item) if syntax.is_a(node, "COLUMN_REF")):
                *start, _ = folded(column["column_names"])
                if own in start[1:] and {*start[: start.index(own, 1)]} <= {*outer}:
                    if own in folded(others):
                        raise UnsupportedError(f"only their schemas tell its tables {own} apart")
                    if any(item is one for one in query.get("select_list", ())):
                        item["alias"] = name_of(item, self._connection)
                    del column["column_names"][: start.index(own, 1)]

    def _function(self, node: Tree, ctes: Mapping[str, str]) -> None:
        function = node["function"]
        name = syntax.function_name(function)
        macro = self._known.macros.get(name)
        if (macro or name in READERS) and node["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise UnsupportedError(f"{name} is read WITH ORDINALITY")
        if macro:
            node["alias"] = node["alias"] or name
            given = self._homes[-1], self._arguments(macro, function), ctes
            inline(node, self.query(macro.part("query"), *given), [])
        elif name in READERS and name not in self._made:
            try:
                found = reference.of_call(function, self._connection)
            except duckdb.Error as error:
                raise UnsupportedError(f"the arguments of {name}: {first_line(error)}") from None
            if not found:
                raise UnsupportedError(f"the arguments of {name} are not paths and options")
            self._file_table(node, found, name)
        elif name not in SELF_CONTAINED:
            self.unresolved.add(name)

    def _arguments(self, macro: Statement, function: Tree) -> dict[str, Tree]:
        # A list of parameters with their defaults reads as the arguments of a call.
        header = self._connection.parse(f"SELECT f{macro.part('list')}")
        if not header:
            raise UnsupportedError(f"the parameters of {macro.name} have types")
        declared = header["select_list"][0]["arguments"]
        names = [(a["name"] or a["expression"]["column_names"][0]).lower() for a in declared]
        values = {a["name"].lower(): a["expression"] for a in declared if a["name"]}
        pairs = zip(names, function["arguments"], strict=False)
        given = {one["name"].lower() or positional: one["expression"] for positional, one in pairs}
        values |= given
        nodes = syntax.walk([*given.values()])
        is_constant = not any(syntax.is_a(node, "COLUMN_REF") for node in nodes)
        is_one_each = values.keys() == set(names) and len(given) == len(function["arguments"])
        if not (is_one_each and is_constant):
            raise UnsupportedError(f"{macro.name} is not called with a constant for each parameter")
        return values

    def _file_table(self, node: Tree, found: Reference, alias: str) -> None:
        stub = syntax.stub("t", len(self.references))
        self.references[stub] = found
        _rename(node, stub, alias)


def _whole_stage(query: Tree) -> Tree | None:
    """The stage of which it is just `SELECT *`."""
    source = query.get("from_table", {})
    is_whole = syntax.stage_of(source) and syntax.is_bare(query) and not source["alias"]
    return source if is_whole else None


def _rename(node: Tree, name: str, alias: str) -> None:
    kept = {key: node[key] for key in ("sample", "column_name_alias")}
    syntax.replace(node, syntax.table(name, node["alias"] or alias) | kept)


def _substitute(tree: Tree, arguments: Mapping[str, Tree]) -> None:
    def uses(within: Tree) -> list[Tree]:
        columns = (node for node in syntax.walk(within) if syntax.is_a(node, "COLUMN_REF"))
        return [node for node in columns if node["column_names"][0].lower() in arguments]

    items = [item for node in syntax.walk(tree) for item in node.get("select_list", ())]
    if any(not item["alias"] and uses(item) for item in items):
        raise UnsupportedError("a column of a table macro is named after one of its parameters")
    if any(uses(node["lhs"]) for node in syntax.walk(tree) if syntax.is_a(node, "LAMBDA")):
        raise UnsupportedError("a lambda in a table macro hides one of its parameters")
    for use in uses(tree):
        if len(use["column_names"]) > 1:
            raise UnsupportedError("a table macro takes a field of one of its parameters")
        value = arguments[use["column_names"][0].lower()]
        syntax.replace(use, syntax.copy(value) | {"alias": use["alias"]})
