"""Cuts a query into steps, each over one stretch, and the query that runs on their results.

Every stretch becomes a step that keeps its filtered rows, in the columns that are needed. Where
one is all that a query reads, its step may go on to group those rows or keep the top ones.
Whatever is not understood stays where it is, and runs last.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.row_wise import is_row_wise, is_stretch
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import demand, filters, joins, top
from refold.jobs.sql.plan.demand import Demand
from refold.jobs.sql.plan.groups import Groups
from refold.jobs.sql.plan.operators import (
    PARTS,
    JoinAggregate,
    Operator,
    PartialAggregate,
    Rows,
    TableScan,
    TopRows,
)
from refold.jobs.sql.plan.stretch import Stretch, select_aliases, table_names

# It says whether a step of partial aggregates is worth having.
KeepsGroups = Callable[[Operator, Groups], bool]


class Cut(NamedTuple):
    """A query cut into steps and the last query."""

    # By their stubs in `last`.
    steps: Mapping[str, Operator]
    last: str
    # `last` as a tree, and the SQL for the stubs of its aggregates.
    tree: Tree
    finals: Mapping[str, str]


class Cutter:
    """The rewriter that takes one query's steps out of its parse tree."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        functions: Functions,
        connection: Connection,
        parameters: Mapping[str, object],
        keeps_groups: KeepsGroups,
    ) -> None:
        self._tables, self._functions, self._connection = tables, functions, connection
        self._parameters, self._keeps_groups = parameters, keeps_groups
        self._empty = {stub: table.empty(table.columns) for stub, table in tables.items()}
        self._steps: dict[str, Operator] = {}
        self._finals: dict[str, str] = {}
        self._numbers, self._aggregates = itertools.count(), itertools.count()
        self._table_names: set[str] = set()

    def cut(self, query: Tree, is_volatile: bool) -> Cut:
        query = syntax.copy(query)
        self._table_names = table_names(query)
        self._inline_ctes(query, query, is_volatile)
        self._query(query, None)
        last = syntax.fill(self._connection.render(query), self._finals)
        return Cut(self._steps, last, query, self._finals)

    def _inline_ctes(self, tree: Tree, top: Tree, is_volatile: bool) -> None:
        """A CTE is worked out once. Copies of it agree only if it is a stretch."""
        for query in filter(syntax.is_query, syntax.walk(tree)):
            for entry in list(query["cte_map"]["map"]):
                body, uses = entry["value"]["query_node"], expand.uses_of(entry["key"], query)
                self._inline_ctes(body, top, is_volatile)
                is_lone = len(uses) == 1 and not is_volatile and body["type"] == "SELECT_NODE"
                may_move = is_row_wise(body, self._functions) or (
                    is_lone and syntax.table_stubs(body)
                )
                # In a new place, a column from a query further out might mean another.
                if may_move and (query is top or self._scope(syntax.subquery(body, "t"))):
                    query["cte_map"]["map"].remove(entry)
                    for use in uses:
                        expand.inline(use, syntax.copy(body), entry["value"]["aliases"])

    def _query(self, query: Tree, wanted: Demand) -> None:
        if query["type"] != "SELECT_NODE":
            self._below(list(syntax.children(query)))
        elif wanted is not None or not self._whole_query(query):
            self._select(query, wanted)

    def _below(self, parts: list[Tree]) -> None:
        """Cut the queries and the file tables in `parts`, with nothing known of their use."""
        for node in parts:
            if syntax.is_query(node):
                self._query(node, None)
            elif node.get("subquery_type") == "EXISTS":
                self._query(node["subquery"]["node"], frozenset())
            elif syntax.stub_of(node, "t"):
                query = syntax.select([syntax.star()], syntax.table(node["table_name"], "t"))
                stub = self._add(self._step(Rows, query))
                syntax.rename(node, stub)
            elif node.get("show_type") != "DESCRIBE":
                self._below(list(syntax.children(node)))

    def _whole_query(self, query: Tree) -> bool:
        """A query that is a stretch itself works out its select list for each split too."""
        if not is_row_wise(query, self._functions):
            return False
        if all(item["class"] in ("COLUMN_REF", "STAR") for item in query["select_list"]):
            return False
        try:
            step = self._step(Rows, query)
        except duckdb.BinderException:
            return False
        names = [syntax.stub("k", index) for index in range(len(step.columns))]
        pairs = zip(names, step.columns, strict=True)
        items = [syntax.column(stub, alias=name) for stub, (name, _) in pairs]
        stub = self._add(step.with_names(names))
        syntax.replace(query, syntax.select(items, syntax.table(stub)))
        return True

    def _select(self, query: Tree, wanted: Demand) -> None:
        leaves = filters.leaves(query)
        stretches = {i: one for i, leaf in enumerate(leaves) if (one := self._stretch(leaf.source))}
        is_alone = len(leaves) == 1
        aliases = select_aliases(query) if is_alone else {}
        conditions = {}
        for index, stretch in stretches.items():
            hidden = _merged_columns(query, stretch) if index else set()
            conditions[index] = filters.take(leaves[index], stretch, aliases, hidden)
            # From here on the query has the step's results in the place of the stretch.
            stretches[index] = stretch._replace(source=dict(stretch.source))
            syntax.replace(leaves[index].source, syntax.table("", stretch.alias))

        others = [leaf.source for index, leaf in enumerate(leaves) if index not in stretches]
        subqueries = [source for source in others if source["type"] == "SUBQUERY"]
        bodies = [source.pop("subquery") for source in subqueries]
        self._below(list(syntax.children(query)))
        for source, body in zip(subqueries, bodies, strict=True):
            source["subquery"] = body
        for source in subqueries:
            needed = self._demand(query, source, wanted)
            self._query(source["subquery"]["node"], None if source["column_name_alias"] else needed)

        is_whole = is_alone and not query["where_clause"] and not query["sample"]
        for index, stretch in stretches.items():
            if is_whole and self._groups(query, stretch, conditions[index]):
                return
            source = leaves[index].source
            names = demand.chosen(stretch.columns.values(), self._demand(query, source, wanted))
            limits = top.modifiers(query, stretch, self._parameters) if is_whole else []
            stub = self._rows(stretch, names, conditions[index], limits)
            syntax.replace(source, syntax.table(stub, stretch.alias))
        self._join(query)

    def _demand(self, query: Tree, source: Tree, wanted: Demand) -> Demand:
        body = source.pop("subquery", None)
        needed = demand.of_source(query, source, mentions(query), wanted)
        if body:
            source["subquery"] = body
        return needed

    def _stretch(self, source: Tree) -> Stretch | None:
        return self._scope(source) if is_stretch(source, self._functions) else None

    def _scope(self, source: Tree) -> Stretch | None:
        stub = syntax.stub_of(source, "t")
        if stub and not source["column_name_alias"]:
            names = list(self._tables[stub].columns)
        else:
            try:
                sql = self._connection.render(syntax.select([syntax.star()], source))
                names = [
                    name for name, _ in self._connection.describe(syntax.fill(sql, self._empty))
                ]
            except (duckdb.BinderException, duckdb.CatalogException):
                return None  # It refers to a column or a table outside it.
        return Stretch.of(source, names, self._functions, self._table_names)

    def _rows(
        self, stretch: Stretch, names: list[str], conditions: list[Tree], limits: list[Tree]
    ) -> str:
        nothing = syntax.constant("BOOLEAN", "true") | {"alias": syntax.RESERVED}
        items = [syntax.column(name) for name in names] or [nothing]
        query = syntax.select(items, stretch.source, conditions) | {"modifiers": limits}
        step = self._step(TopRows if limits else Rows, query)
        if limits:
            merge = syntax.select([syntax.star()], syntax.table(PARTS, stretch.alias))
            step = dataclasses.replace(
                step, merge=self._connection.render(merge | {"modifiers": limits})
            )
        return self._add(step)

    def _join(self, query: Tree) -> None:
        """Let the largest table drive, if `query` groups a join of steps and that table may."""
        rows = {stub: step for stub, step in self._steps.items() if isinstance(step, Rows)}
        found = joins.inputs(query, rows.keys(), self._functions) or {}
        stubs = sorted(found, key=lambda stub: -self._size(rows[stub]))
        if len(stubs) < 2 or not found[stubs[0]] or len(rows[stubs[0]].scans) > 1:
            return
        self._empty |= {stub: results.no_rows(rows[stub].columns) for stub in stubs}
        members = [self._scope(leaf.source) for leaf in filters.leaves(query)]
        if all(members):
            scope = joins.JoinedStretch.over(query["from_table"], list(filter(None, members)))
            conditions = syntax.operands(query["where_clause"], "AND")
            # It may refer to a column outside it, or to an alias in its WHERE.
            with contextlib.suppress(duckdb.BinderException):
                self._groups(query, scope, conditions, {stub: rows[stub] for stub in stubs})

    def _size(self, step: Operator) -> int:
        return sum(scan.table.size for scan in step.scans.values())

    def _groups(
        self,
        query: Tree,
        stretch: Stretch,
        conditions: list[Tree],
        inputs: Mapping[str, Operator] = {},
    ) -> bool:
        groups = Groups.of(
            query,
            stretch,
            lambda item: expand.name_of(item, self._connection),
            lambda: syntax.stub("a", next(self._aggregates)),
        )
        if not groups:
            return False
        split = groups.partial_query(stretch.source, conditions)
        step = self._step(JoinAggregate if inputs else PartialAggregate, split, inputs).with_names(
            groups.names()
        )
        keys = groups.names()[: len(groups.keys)]
        merge = f"SELECT {', '.join([*keys, *groups.merges])} FROM {PARTS}"
        step = dataclasses.replace(step, merge=merge + f" GROUP BY {', '.join(keys)}" * bool(keys))
        if not self._keeps_groups(step, groups):
            return False
        self._finals |= groups.finals
        for stub in inputs:
            del self._steps[stub]
        query.update(groups.last, from_table=syntax.table(self._add(step)), where_clause=None)
        return True

    def _step(
        self, kind: type[Operator], query: Tree, inputs: Mapping[str, Operator] = {}
    ) -> Operator:
        """Its tables are numbered afresh, so that it is the same step in any statement."""
        query, tables = syntax.copy(query), dict[str, Table]()
        for node in syntax.walk(query):
            if original := syntax.stub_of(node, "t"):
                tables[stub := syntax.stub("t", len(tables))] = self._tables[original]
                syntax.rename(node, stub)
        columns = {stub: table.columns for stub, table in tables.items()}
        demands = () if inputs else demand.of_tables(query, None, columns)
        scans = {stub: TableScan(tables[stub], used) for stub, used in demands}
        step = kind(query, self._connection.render(query), scans=scans, inputs=inputs)
        return dataclasses.replace(step, columns=self._connection.describe(step.over_nothing()))

    def _add(self, step: Operator) -> str:
        stub = syntax.stub("r", next(self._numbers))
        self._steps[stub] = step
        return stub


def _merged_columns(query: Tree, stretch: Stretch) -> set[str]:
    """The columns that USING or NATURAL may make one with those of a table further left."""
    joins = list(syntax.own_level(query["from_table"]))
    if any(join.get("ref_type") == "NATURAL" for join in joins):
        return set(stretch.columns)
    return {name.lower() for join in joins for name in join.get("using_columns", ())}
