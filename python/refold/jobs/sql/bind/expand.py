"""Puts the script's views and table macros into a query, and a stub for each of its file tables."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind.functions import SELF_CONTAINED
from refold.jobs.sql.duck import grammar, statements, syntax
from refold.jobs.sql.duck.database import Connection, first_line
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.formats import reference
from refold.jobs.sql.formats.reference import READERS, Reference


class Expanded(NamedTuple):
    """A query with its definitions put in, and with stubs for its file tables."""

    tree: Tree
    sql: str
    # By stub.
    references: dict[str, Reference]
    # Names that are neither file tables nor the script's own, and may be anything.
    strangers: set[str]


def expand(
    sql: str,
    deferred: Mapping[str, Statement],
    made: set[str],
    no_files: set[str],
    connection: Connection,
) -> Expanded:
    """`deferred` are definitions that DuckDB has not seen, and `made` the names that it has.
    `no_files` are its tables whose names look like paths."""
    expansion = _Expansion(deferred, made, no_files, connection)
    try:
        tree = expansion.query(sql)
        rendered = connection.render(tree)
    except duckdb.SerializationException:
        raise UnsupportedError("it is nested too deeply") from None
    present = {syntax.stub_of(node, "t") for node in syntax.walk(tree)}
    references = {stub: one for stub, one in expansion.references.items() if stub in present}
    return Expanded(tree, rendered, references, expansion.strangers)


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
    """One query's expansion, while it lasts."""

    def __init__(
        self,
        deferred: Mapping[str, Statement],
        made: set[str],
        no_files: set[str],
        connection: Connection,
    ) -> None:
        self._deferred, self._made, self._connection = deferred, made, connection
        self._no_files = no_files
        self._cte_names = set(made)
        self.references: dict[str, Reference] = {}
        self.strangers: set[str] = set()

    def query(self, sql: str, arguments: Mapping[str, Tree] | None = None) -> Tree:
        if not (tree := self._connection.parse(sql)):
            raise UnsupportedError("DuckDB gives no parse tree for this statement")
        grammar.require_known(tree)
        if self._connection.parse(self._connection.render(tree)) != tree:
            raise UnsupportedError("this statement's parse tree does not turn back into its text")
        if arguments:
            _substitute(tree, arguments)
        self._visit(tree, {})
        return tree

    def _visit(self, tree: Tree, ctes: Mapping[str, str]) -> None:
        """`ctes` has the new name of each CTE in scope. All differ, so any CTE can be moved."""
        entries = tree["cte_map"]["map"]
        tree["cte_map"]["map"], ctes = [], dict(ctes)
        for entry in entries:
            name, body = entry["key"].lower(), entry["value"]["query_node"]
            if body["type"] == "RECURSIVE_CTE_NODE":
                ctes[name] = entry["key"]
            elif name in self._cte_names:
                entry["key"] = syntax.stub("c", len(self._cte_names))
            self._cte_names.add(entry["key"].lower())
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
                self._table(node, ctes)
            elif node.get("type") == "TABLE_FUNCTION":
                self._function(node)
        # DuckDB never looks at a CTE that nothing uses, nor for its files.
        for entry in reversed(entries):
            if uses_of(entry["key"], tree):
                tree["cte_map"]["map"].insert(0, entry)

    def _table(self, node: Tree, ctes: Mapping[str, str]) -> None:
        parts = syntax.table_path(node)
        path = ".".join(parts)
        name = path.lower()
        reader = None if name in self._no_files else reference.reader_of(path)
        if name in ctes and len(parts) == 1:
            _rename(node, ctes[name], path)
        elif name in self._deferred and self._deferred[name].kind is not StatementKind.TABLE_MACRO:
            view = self._deferred[name]
            columns = [t.string or t.text for t in statements.tokenize(view.part("list"))[1:-1:2]]
            node["alias"] = node["alias"] or path
            inline(node, self.query(view.part("query")), columns)
        elif reader and (len(parts) == 1 or os.path.exists(path)):
            self._file_table(node, Reference(reader, [path], {}), reference.default_alias(path))
        elif not reader and (name in self._made or parts[-1].lower() in self._made):
            pass
        elif parts[-1].lower() in self._deferred:
            raise UnsupportedError(f"{path} is named with its schema")
        else:
            self.strangers.add(path)

    def _function(self, node: Tree) -> None:
        function = node["function"]
        name = syntax.function_name(function)
        macro = self._deferred.get(name)
        is_macro = macro and macro.kind is StatementKind.TABLE_MACRO
        if (is_macro or name in READERS) and node["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise UnsupportedError(f"{name} is read WITH ORDINALITY")
        if macro and is_macro:
            node["alias"] = node["alias"] or name
            inline(node, self.query(macro.part("query"), self._arguments(macro, function)), [])
        elif name in READERS and name not in self._made:
            try:
                found = reference.of_call(function, self._connection)
            except duckdb.Error as error:
                raise UnsupportedError(f"the arguments of {name}: {first_line(error)}") from None
            if not found:
                raise UnsupportedError(f"the arguments of {name} are not paths and options")
            self._file_table(node, found, name)
        elif name not in SELF_CONTAINED:
            self.strangers.add(name)

    def _arguments(self, macro: Statement, function: Tree) -> dict[str, Tree]:
        # A list of parameters with their defaults reads as the arguments of a call.
        header = self._connection.parse(f"SELECT f{macro.part('list')}")
        if not header:
            raise UnsupportedError(f"the parameters of {macro.name} have types")
        declared = header["select_list"][0]["arguments"]
        names = [(a["name"] or a["expression"]["column_names"][0]).lower() for a in declared]
        values = {a["name"].lower(): a["expression"] for a in declared if a["name"]}
        given = [*map(reference.named, function["arguments"])]
        for position, (name, value) in zip([*names, ""], given, strict=False):
            values[name.lower() or position] = value
        nodes = syntax.walk([value for _, value in given])
        is_constant = not any(syntax.is_a(node, "COLUMN_REF") for node in nodes)
        if values.keys() != set(names) or not is_constant:
            raise UnsupportedError(f"{macro.name} is not called with a constant for each parameter")
        return values

    def _file_table(self, node: Tree, found: Reference, alias: str) -> None:
        stub = syntax.stub("t", len(self.references))
        self.references[stub] = found
        _rename(node, stub, alias)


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
