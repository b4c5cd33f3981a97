"""Name resolution: what each column in a query's parse tree stands for, down to its file tables.

It knows only the columns of the tables that it is given. A name that it cannot place stands for
nothing.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree

# The alias of a subquery that stands for a table. That has values, and not the text behind them.
STORED = f"{syntax.RESERVED}stored"


class Definition(NamedTuple):
    """An item of a select list, or one of the columns that a star there stands for."""

    scope: "Scope"
    expression: Tree
    # For a star, the column.
    passed: "Resolved | None" = None

    def column(self) -> "Resolved | None":
        """The column that it hands on unchanged, if it does."""
        found = self.passed or self.scope.resolve(self.expression)
        return found if found and not found.fields else None


@dataclasses.dataclass(eq=False)
class Attribute:
    """A column of a `table`, or one of a query, with a definition for each branch of that."""

    name: str
    table: str | None = None
    definitions: Sequence[Definition] = ()
    # Whether one more item in each of those select lists would make one more column, and no more.
    is_extensible: bool = True

    def named(self, name: str) -> "Attribute":
        return self if name == self.name else dataclasses.replace(self, name=name)


@dataclasses.dataclass(eq=False)
class Relation:
    """One source of a FROM clause. Its `origin` is a table's name or a query's id."""

    alias: str
    origin: str | int
    attributes: Sequence[Attribute]
    # For the columns of a table that it gives other names, their own.
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The names that a join has merged into those of a source further left, or does not hand on.
    merged: set[str] = dataclasses.field(default_factory=set)
    # Whether it stands under PIVOT, DESCRIBE or the like, which see all its columns.
    is_enclosed: bool = False

    def attribute(self, name: str) -> Attribute | None:
        return next((one for one in self.attributes if one.name.lower() == name.lower()), None)


class Resolved(NamedTuple):
    """The column that a name stands for, and the fields of it that follow."""

    relation: Relation
    attribute: Attribute
    fields: Sequence[str] = ()


@dataclasses.dataclass(eq=False)
class Scope:
    """A SELECT, and the sources whose columns it sees."""

    select: Tree
    outer: "Scope | None"
    relations: list[Relation] = dataclasses.field(default_factory=list)
    outputs: list[Attribute] = dataclasses.field(default_factory=list)

    def resolve(self, node: Tree) -> Resolved | None:
        names = node["column_names"] if syntax.is_a(node, "COLUMN_REF") else []
        return self.lookup(names) if names else None

    def lookup(self, names: Sequence[str]) -> Resolved | None:
        first, *rest = names
        for relation in self.relations if rest else ():
            if relation.alias.lower() == first.lower() and (own := relation.attribute(rest[0])):
                return Resolved(relation, own, rest[1:])
        for relation in self.relations:
            if own := relation.attribute(first):
                return Resolved(relation, own, rest)
        if (item := self.aliased(first)) and item.get("column_names", [first]) != [first]:
            found = dataclasses.replace(self, select={"select_list": []}).resolve(item)
            return found and found._replace(fields=[*found.fields, *rest])
        return self.outer.lookup(names) if self.outer and not item else None

    def aliased(self, name: str) -> Tree | None:
        items = self.select["select_list"]
        return next((item for item in items if item["alias"].lower() == name.lower()), None)

    def relation(self, node: Tree) -> Relation | None:
        """The source whose whole row `node` stands for, if it does."""
        names = [name.lower() for name in node.get("column_names", ())]
        named = (one for one in self.relations if [one.alias.lower()] == names)
        return None if self.resolve(node) else next(named, None)

    def starred(self, star: Tree) -> Iterator[Resolved]:
        """The columns that a star or COLUMNS stands for. For a list or a lambda, that is all."""
        alias, pattern = star["relation_name"].lower(), (star.get("expr") or {}).get("literal")
        excluded = {name.lower() for name in star["exclude_list"]}
        qualified = star.get("qualified_exclude_list", ())
        for relation in (one for one in self.relations if alias in ("", one.alias.lower())):
            own = {
                e["column"].lower()
                for e in qualified
                if e["table"].lower() == relation.alias.lower()
            }
            hidden = excluded | own | (set() if alias else relation.merged)
            for attribute in relation.attributes:
                if attribute.name.lower() not in hidden and _matches(pattern, attribute.name):
                    yield Resolved(relation, attribute)

    def expressions(self) -> list[Tree]:
        """Those of all its clauses, with the conditions of its joins."""
        clauses = {k: v for k, v in self.select.items() if k not in ("from_table", "cte_map")}
        return [*syntax.children(clauses), *_in_sources(self.select["from_table"])]


def _matches(pattern: Tree | None, name: str) -> bool:
    try:
        return not pattern or bool(re.search(pattern["text"], name))
    except re.error:
        return True


def _in_sources(source: Tree) -> Iterator[Tree]:
    for key, value in source.items():
        if key in ("left", "right", "source"):
            yield from _in_sources(value)
        elif key not in ("subquery", "query"):
            yield from syntax.children([value])


# By name in lower case, a CTE's origin and columns.
_Ctes = Mapping[str, tuple[int, Sequence[Attribute]]]


class Scopes:
    """The scopes of one query. `tables` has the names of each known table's columns."""

    def __init__(self, query: Tree, tables: Mapping[str, Sequence[str]]) -> None:
        self._tables = {
            table: [Attribute(name, table) for name in names] for table, names in tables.items()
        }
        self.all: list[Scope] = []
        # Each query with its columns, by the id of its node.
        self.queries: dict[int, tuple[Tree, Sequence[Attribute]]] = {}
        self.outputs = self._query(query, None, {})

    def _query(self, query: Tree, outer: Scope | None, ctes: _Ctes) -> Sequence[Attribute]:
        ctes = dict(ctes)
        for entry in query["cte_map"]["map"]:
            body = entry["value"]["query_node"]
            columns = _renamed(self._query(body, outer, ctes), entry["value"]["aliases"])
            ctes[entry["key"].lower()] = id(body), columns
        if query["type"] == "SELECT_NODE":
            outputs = self._select(query, outer, ctes)
        else:
            branches = query.get("children") or [query["left"], query["right"]]
            outputs = _united(query, [self._query(one, outer, ctes) for one in branches])
        self.queries[id(query)] = query, outputs
        return outputs

    def _select(self, select: Tree, outer: Scope | None, ctes: _Ctes) -> Sequence[Attribute]:
        self.all.append(scope := Scope(select, outer))
        self._source(select["from_table"], scope, ctes)
        for node in filter(syntax.is_query, syntax.own_level(scope.expressions())):
            self._query(node, scope, ctes)
        for item in select["select_list"]:
            scope.outputs += _outputs_of(item, scope)
        return scope.outputs

    def _source(self, source: Tree, scope: Scope, ctes: _Ctes) -> list[Relation]:
        """Adds its relations to `scope`, and gives them."""
        if source["type"] == "JOIN":
            left, right = (self._source(source[side], scope, ctes) for side in ("left", "right"))
            shared = {name.lower() for name in source["using_columns"]}
            if source["ref_type"] == "NATURAL":
                shared = {own.name.lower() for one in left for own in one.attributes}
            for one in right:
                is_hidden = source["join_type"] in ("SEMI", "ANTI")
                one.merged |= {own.name.lower() for own in one.attributes} if is_hidden else shared
            return (
                _enclosed([*left, *right], source["alias"]) if source["alias"] else [*left, *right]
            )
        if source["type"] == "PIVOT":
            return _enclosed(self._source(source["source"], scope, ctes), source["alias"])
        path = syntax.table_path(source)
        name = path[-1].lower() if path else ""
        origin: str | int = name
        columns: Sequence[Attribute] = self._tables.get(name, ())
        if len(path) == 1 and name in ctes:
            origin, columns = ctes[name]
        elif query := source.get("query") or source.get("subquery", {}).get("node"):
            # It sees the sources to its left.
            beside = Scope({"select_list": []}, scope.outer, [*scope.relations])
            origin, columns = id(query), self._query(query, beside, ctes)
        if source["alias"] == STORED:
            columns = [dataclasses.replace(one, is_extensible=False) for one in columns]
        names = source.get("column_name_alias", ())
        renamed = {new: old.name for new, old in zip(names, columns, strict=False)}
        relation = Relation(source["alias"] or name, origin, _renamed(columns, names), renamed)
        if source["type"] == "SHOW_REF":
            relation.attributes = ()
        scope.relations.append(relation)
        return [relation]


def _enclosed(relations: list[Relation], alias: str) -> list[Relation]:
    for relation in relations:
        relation.alias, relation.is_enclosed = alias or relation.alias, True
    return relations


def _renamed(columns: Sequence[Attribute], names: Sequence[str]) -> Sequence[Attribute]:
    return [
        *(old.named(new) for old, new in zip(columns, names, strict=False)),
        *columns[len(names) :],
    ]


def _outputs_of(item: Tree, scope: Scope) -> Iterator[Attribute]:
    if not syntax.is_a(item, "STAR"):
        definitions = [Definition(scope, item)]
        yield Attribute(syntax.item_name(item), None, definitions, not syntax.has_star(item))
        return
    replaced = {entry["key"].lower(): entry["value"] for entry in item.get("replace_list", ())}
    renamed = {e["key"]["column"].lower(): e["value"] for e in item.get("rename_list", ())}
    for found in scope.starred(item):
        name = found.attribute.name
        new = replaced.get(name.lower())
        definition = Definition(scope, new) if new else Definition(scope, item, found)
        yield Attribute(renamed.get(name.lower(), name), None, [definition])


def _united(query: Tree, branches: Sequence[Sequence[Attribute]]) -> Sequence[Attribute]:
    kind = query.get("setop_type", "")
    if kind == "UNION_BY_NAME":
        by_name: dict[str, list[Attribute]] = {}
        for attribute in (one for branch in branches for one in branch):
            by_name.setdefault(attribute.name.lower(), []).append(attribute)
        groups = [*by_name.values()]
    else:
        groups = [[b[at] for b in branches if at < len(b)] for at in range(len(branches[0]))]
    keeps_rows = kind.startswith("UNION") and query["setop_all"]
    return [
        Attribute(
            group[0].name,
            None,
            [definition for one in group for definition in one.definitions],
            keeps_rows and len(group) == len(branches) and all(one.is_extensible for one in group),
        )
        for group in groups
    ]
