"""Asks DuckDB's binder which source a name belongs to, over tables without rows."""

import contextlib
from collections.abc import Iterator, Sequence

import duckdb

from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.row_wise import keeps_rows_apart
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import STATE, Columns, Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.filters import free_sides


class BindingProbe:
    """The resolver of names in parts of one query. `empty` has SQL for each stub."""

    def __init__(self, connection: Connection, functions: Functions, empty: dict[str, str]) -> None:
        self.connection, self.functions, self.empty = connection, functions, empty
        self._known: dict[str, Columns | None] = {}

    def columns(self, query: Tree) -> Columns | None:
        """None unless it is *closed*: unless it means something without the query around it."""
        if (sql := self.connection.render(query)) not in self._known:
            self._known[sql] = None
            with contextlib.suppress(duckdb.BinderException, duckdb.CatalogException):
                self._known[sql] = self.connection.describe(syntax.fill(sql, self.empty))
        return self._known[sql]

    def types(self, expressions: Sequence[Tree], source: Tree) -> list[str] | None:
        """None unless they mean something over that source of a FROM clause alone."""
        columns = self.columns(syntax.select(expressions, source))
        return [kind for _, kind in columns] if columns else None

    def is_of(self, expression: Tree, source: Tree, but: Tree | None = None) -> bool:
        """Whether it is a pure function of the columns of `source`, none of which is of `but`."""
        columns = [*_columns(expression)]
        has_star = any(syntax.is_a(node, "STAR") for node in syntax.walk(expression))
        if not columns or has_star or self.functions.natures(expression):
            return False
        is_shared = but and any(self.types([one], but) for one in columns)
        return not is_shared and bool(self.types(columns, source))

    def used(self, source: Tree, query: Tree) -> list[Tree]:
        """A select list with all that `query` may see of its `source`."""
        nodes = [*syntax.walk(query, lambda node: node is not source)]
        items = [one for node in nodes for one in _own_column(node)]
        for node in nodes:
            if syntax.is_a(node, "STAR") and not _is_order_by_all(node, query):
                items.append(syntax.star() | {"relation_name": node["relation_name"]})
            elif syntax.is_a(node, "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL":
                items.append(syntax.star())
            items += map(syntax.column, node.get("using_columns", ()))
        distinct = [one for at, one in enumerate(items) if one not in items[:at]]
        found = ((one, self.types([one], source)) for one in distinct)
        # The state of an aggregate cannot be compared, and its text can.
        return [
            self._as_text(one) if own[0].startswith(STATE) else one for one, own in found if own
        ]

    def column_behind(self, key: Tree, source: Tree) -> tuple[str, str] | None:
        """The stub and the column that a `key` over `source` is, if that table's other rows have no
        part in the rows with that key."""
        names = key.get("column_names", ())
        if not names or source.get("column_name_alias") or not self.is_of(key, source):
            return None
        if source["type"] == "JOIN":
            sides = [source[side] for side in free_sides(source)[0]]
            return next(filter(None, (self.column_behind(key, side) for side in sides)), None)
        columns = [name for name, _ in self.columns(syntax.select([syntax.star()], source)) or ()]
        own = [at for at, name in enumerate(columns) if name.lower() == names[-1].lower()]
        if len(own) != 1 or [name.lower() for name in names[:-1]] not in (
            [],
            [source["alias"].lower()],
        ):
            return None
        if stub := syntax.stub_of(source, "t"):
            return stub, columns[own[0]]
        query = source.get("subquery", {}).get("node")
        if not (query and keeps_rows_apart(query, self.functions)):
            return None
        name, items = names[-1].lower(), query["select_list"]
        stars = [item for item in items if syntax.is_a(item, "STAR")]
        given = [one for one in items if syntax.item_name(one).lower() == name]
        is_passed = (
            len(stars) == 1 and not stars[0]["columns"] and name not in syntax.mentions(stars)
        )
        if not given and is_passed and not stars[0]["rename_list"]:
            given = [syntax.column(*filter(None, [stars[0]["relation_name"]]), name)]
        return self.column_behind(given[0], query["from_table"]) if len(given) == 1 else None

    def _as_text(self, value: Tree) -> Tree:
        return self.connection.expression("NULL::VARCHAR") | {"child": value}


def _is_order_by_all(star: Tree, query: Tree) -> bool:
    keys = (one["expression"] for node in syntax.walk(query) for one in node.get("orders", ()))
    return not star["expr"] and star["columns"] and any(key is star for key in keys)


def _columns(expression: Tree) -> Iterator[Tree]:
    return (one for node in syntax.walk(expression) for one in _own_column(node))


def _own_column(node: Tree) -> list[Tree]:
    """`x.lower()` calls a function on a column."""
    names = node["qualified_name"]["path"][:-1] if syntax.function_name(node) else []
    names = node.get("column_names", [] if names == ["main"] else names)
    return [syntax.column(*names)] if names else []
