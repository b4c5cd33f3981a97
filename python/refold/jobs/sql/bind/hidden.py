"""The columns that a query uses of a file table, though `*` does not show them.

One is `filename`. The others are the text behind a number or a date: `1.005` cast to DECIMAL must
not pass through a double, nor `1.10` cast to text. Each is added to its table, handed on by the
subqueries above that, and excluded from their stars.
"""

import itertools
from collections.abc import Iterator, Mapping

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.bind.scopes import Attribute, Relation, Resolved, Scope, Scopes
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.formats.columns import Column, family_of, is_integer
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.text_reader import TextTableReader

_TEXTS = {"varchar", "text", "string", "char", "bpchar", "nvarchar"}
_DECIMALS = {"decimal", "numeric", "dec"}
# With these a query converts a column for itself, so their first argument is text.
_CONVERTERS = {"strptime", "try_strptime", "replace"}


def with_hidden_columns(
    query: Tree, tables: Mapping[str, Table], functions: Functions, connection: Connection
) -> tuple[Tree, dict[str, Table]] | None:
    """A copy of `query` that uses them, and the tables that have them. None if it uses none."""
    is_wanted = (_wanted_text(node) or node.get("pivots") for node in syntax.walk(query))
    if not (any(is_wanted) or "filename" in mentions(query)):
        return None
    tree: Tree = syntax.copy(query)
    for node in [node for node in syntax.walk(tree) if node.get("type") == "PIVOT"]:
        _cast_pivoted(node, tables, connection)
    rewriter = _Rewriter(tree, tables, functions, connection)
    return (tree, rewriter.tables) if rewriter.rewrite() else None


def _wanted_text(node: Tree) -> tuple[Tree, str] | None:
    """The column whose text `node` takes, and why: as a `decimal`, as `text` or to `convert` it."""
    operand, purpose = None, "convert"
    if syntax.is_a(node, "CAST"):
        kind = str((node.get("type_expr") or {}).get("type_name")).lower()
        operand = node["child"] if kind in _TEXTS | _DECIMALS else None
        purpose = "decimal" if kind in _DECIMALS else "text"
    elif syntax.function_name(node) in _CONVERTERS and len(node["qualified_name"]["path"]) == 1:
        operand = next(iter(syntax.arguments(node)), None)
    return (operand, purpose) if operand and syntax.is_a(operand, "COLUMN_REF") else None


def _cast_pivoted(pivot: Tree, tables: Mapping[str, Table], connection: Connection) -> None:
    """PIVOT compares a column's text with the values after IN. This makes that cast one to see."""
    keys = [key for one in pivot["pivots"] for key in one.get("pivot_expressions", ())]
    names = {key["column_names"][-1] for key in keys if syntax.is_a(key, "COLUMN_REF")}
    source, kept = pivot["source"], mentions(pivot["aggregates"])
    star = syntax.select([syntax.star() | {"alias": ""}], source)
    outputs = Scopes(star, {stub: [*table.columns] for stub, table in tables.items()}).outputs
    cast = [
        syntax.identifier(one.name)
        for one in outputs
        if one.name.lower() in {name.lower() for name in names} - kept
        and any(_text_column(tables, leaf, "text") for leaf in _leaves(one))
    ]
    items = ", ".join(f"CAST({name} AS VARCHAR) AS {name}" for name in cast)
    if (
        cast
        and source["type"] != "JOIN"
        and (query := connection.parse(f"SELECT * REPLACE ({items})"))
    ):
        pivot["source"] = syntax.subquery(query | {"from_table": source}, source["alias"])


def _leaves(attribute: Attribute) -> Iterator[tuple[str, str]]:
    """The tables' own columns that it hands on unchanged, each with its table."""
    for definition in attribute.definitions if attribute.is_extensible else ():
        if found := definition.column():
            yield from _leaves_of(found)


def _leaves_of(found: Resolved) -> Iterator[tuple[str, str]]:
    relation, attribute, _ = found
    if attribute.table and not relation.is_enclosed:
        yield attribute.table, relation.renamed.get(attribute.name, attribute.name)
    elif not relation.is_enclosed:
        yield from _leaves(attribute)


def _text_column(tables: Mapping[str, Table], leaf: tuple[str, str], purpose: str) -> Column | None:
    """The text of a table's column, if that differs from its value for this purpose."""
    table, name = tables[leaf[0]], leaf[1]
    reader = table.schema.reader
    if not isinstance(reader, TextTableReader) or name in table.from_path.hive:
        return None
    if not (column := reader.columns.get(name)) or column.is_given or table.schema.pinned is None:
        return None
    is_number = family_of(column.type) == "number" and table.reference.format == "csv"
    if purpose == "decimal":
        return (
            column.as_written(is_numeral=True)
            if is_number and not is_integer(column.type)
            else None
        )
    is_date = family_of(column.type) == "date" and table.reference.format in ("csv", "json")
    return column.as_written() if is_number or (is_date and purpose == "convert") else None


class _Rewriter:
    """The rewriter of one query, which it changes in place."""

    def __init__(
        self, query: Tree, tables: Mapping[str, Table], functions: Functions, connection: Connection
    ) -> None:
        self.tables, self._functions, self._connection = dict(tables), functions, connection
        self._scopes = Scopes(query, {stub: [*table.columns] for stub, table in tables.items()})
        self._numbers = itertools.count()
        # By origin, column and purpose, the name of what has been added.
        self._added: dict[tuple[str | int, str, str], str] = {}

    def rewrite(self) -> bool:
        """Gives whether it has changed anything."""
        # All is resolved before anything changes.
        edits = [(scope, *edit) for scope in self._scopes.all for edit in self._edits(scope)]
        for scope, operand, _, _ in edits:
            self._keep_name(scope, operand)
        after = [self._is_after_grouping(scope, operand) for scope, operand, _, _ in edits]
        for (scope, operand, found, purpose), is_after in zip(edits, after, strict=True):
            new = self._reference(found, purpose)
            new = self._of_group(scope, operand, new) if is_after else new
            syntax.replace(operand, new | {"alias": operand["alias"]})
        return bool(edits)

    def _keep_name(self, scope: Scope, node: Tree) -> None:
        """Give the item that holds `node` an alias, since its text is its name and will change."""
        for item in scope.select["select_list"]:
            if any(one is node for one in syntax.own_level(item)) and not syntax.has_star(item):
                item["alias"] = expand.name_of(item, self._connection)

    def _edits(self, scope: Scope) -> Iterator[tuple[Tree, Resolved, str]]:
        for node in syntax.own_level(scope.expressions()):
            if wanted := _wanted_text(node):
                found = scope.resolve(wanted[0])
                if found and not found.fields and self._has_text(found, wanted[1]):
                    yield wanted[0], found, wanted[1]
            elif relation := self._with_filename(scope, node):
                yield node, Resolved(relation, Attribute("", str(relation.origin))), "filename"

    def _has_text(self, found: Resolved, purpose: str) -> bool:
        has_text = any(_text_column(self.tables, leaf, purpose) for leaf in _leaves_of(found))
        uses = (one for scope in self._scopes.all for one in scope.relations)
        return has_text and not any(
            o.is_enclosed and o.origin == found.relation.origin for o in uses
        )

    def _with_filename(self, scope: Scope, node: Tree) -> Relation | None:
        """The file table whose path `node` stands for, if it does."""
        *alias, last = [name.lower() for name in node.get("column_names", [""])]
        if (
            last != "filename"
            or scope.resolve(node)
            or (item := scope.aliased(last)) not in (None, node)
        ):
            return None
        tables = [
            one for one in scope.relations if one.origin in self.tables and not one.is_enclosed
        ]
        named = [one for one in tables if alias in ([], [one.alias.lower()])]
        # A source whose columns are not known may have one of that name.
        is_clear = alias or item or all(one.attributes for one in scope.relations)
        return named[0] if len(named) == 1 and is_clear else None

    def _reference(self, found: Resolved, purpose: str) -> Tree:
        """To the hidden column that goes with `found`, which is added if need be."""
        relation, attribute, _ = found
        own = relation.renamed.get(attribute.name, attribute.name)
        if (key := (relation.origin, own, purpose)) not in self._added:
            name = self._added[key] = syntax.stub("s", next(self._numbers))
            if attribute.table:
                self._add_to_table(attribute.table, own, name, purpose)
            for definition in attribute.definitions:
                if (below := definition.column()) and self._has_text(below, purpose):
                    value = self._reference(below, purpose)
                    if self._is_grouped(definition.scope):
                        value = self._of_group(definition.scope, _spelt(below), value)
                else:
                    value = self._as_text(_spelt(below) if below else definition.expression)
                definition.scope.select["select_list"].append(value | {"alias": name})
            self._hide(name, relation.origin)
        return syntax.column(*filter(None, [relation.alias]), self._added[key])

    def _add_to_table(self, stub: str, own: str, name: str, purpose: str) -> None:
        table = self.tables[stub]
        reader = table.schema.reader
        if isinstance(reader, TextTableReader) and (
            text := _text_column(self.tables, (stub, own), purpose)
        ):
            self.tables[stub] = table.with_column(
                name, reader._replace(columns={**reader.columns, name: text})
            )
        else:
            self.tables[stub] = table.with_filename(name)

    def _hide(self, name: str, origin: str | int) -> None:
        for scope in self._scopes.all:
            for relation in (one for one in scope.relations if one.origin == origin):
                for node in list(syntax.own_level(scope.select["select_list"])):
                    is_over = syntax.is_a(node, "STAR") and not node.get("expr")
                    if is_over and node["relation_name"].lower() in ("", relation.alias.lower()):
                        node["exclude_list"] = [*dict.fromkeys([*node["exclude_list"], name])]
                for node in list(syntax.own_level(scope.expressions())):
                    if scope.relation(node) is relation:
                        self._keep_name(scope, node)
                        syntax.replace(node, self._row(relation) | {"alias": node["alias"]})

    def _row(self, relation: Relation) -> Tree:
        alias, names = syntax.identifier(relation.alias), [one.name for one in relation.attributes]
        fields = (f"{own} := {alias}.{own}" for own in map(syntax.identifier, names))
        return self._connection.expression(f"struct_pack({', '.join(fields)})")

    def _is_grouped(self, scope: Scope) -> bool:
        select = scope.select
        is_distinct = any(one["type"] == "DISTINCT_MODIFIER" for one in select["modifiers"])
        return is_grouped(select) and not is_distinct

    def _is_after_grouping(self, scope: Scope, operand: Tree) -> bool:
        """Whether it is a key of the groups, used where there is one value for each."""
        select, column = scope.select, scope.resolve(operand)
        items = select["select_list"]
        keys = [
            items[at - 1] if 0 < (at := syntax.integer(key) or 0) <= len(items) else key
            for key in select["group_expressions"]
        ]
        if select["aggregate_handling"] == "FORCE_AGGREGATES":
            keys = items
        if not column or not any(
            (key := scope.resolve(one)) and key[:2] == column[:2] for one in keys
        ):
            return False

        def is_no_aggregate(node: Tree) -> bool:
            is_aggregate = self._functions.nature(syntax.function_name(node)) == Nature.AGGREGATE
            return not is_aggregate and not syntax.is_query(node)

        # What is a key itself is worked out for each row.
        own = [
            item
            for item in items
            if not any(item is key for key in keys) and not self._is_key(item, select)
        ]
        later = [*own, *filter(None, [select["having"], select["qualify"]]), *select["modifiers"]]
        return any(node is operand for node in syntax.walk(later, is_no_aggregate))

    @staticmethod
    def _is_key(item: Tree, select: Tree) -> bool:
        keys = select["group_expressions"]
        return item | {"alias": ""} in keys or syntax.column(item["alias"]) in keys

    def _of_group(self, scope: Scope, key: Tree, text: Tree) -> Tree:
        """One of the spellings in a group. ROLLUP has groups without a key."""
        key_sql, text_sql = (expand.sql_of(one, self._connection) for one in (key, text))
        if len(scope.select["group_sets"]) > 1:
            return self._connection.expression(
                f"CASE WHEN {key_sql} IS NOT NULL THEN min({text_sql}) END"
            )
        return self._connection.expression(f"min({text_sql})")

    def _as_text(self, value: Tree) -> Tree:
        return self._connection.expression(
            f"CAST({expand.sql_of(value, self._connection)} AS VARCHAR)"
        )


def _spelt(found: Resolved) -> Tree:
    return syntax.column(*filter(None, [found.relation.alias]), found.attribute.name)
