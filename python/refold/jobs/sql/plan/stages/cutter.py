"""Cuts a query into stages, from the inside out.

Each `GROUP BY`, window and `DISTINCT` that has a rule becomes a stage, with the filters and joins
below it. What it reads must be linear, so whatever is not becomes a stage without a rule. The rest
of the query stays, and reads those stages.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from refold.cache.keys import key_of
from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import STATE, Columns
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.plan import filters
from refold.jobs.sql.plan.group_state import GroupState
from refold.jobs.sql.plan.groups import Groups
from refold.jobs.sql.plan.joins import JoinedStretch
from refold.jobs.sql.plan.stages import linear, rewrites
from refold.jobs.sql.plan.stages.linear import TOUCHED, LinearQuery, Restricted, stubs_in
from refold.jobs.sql.plan.stages.partitions import partitioning
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stages.stage import (
    UNSORTED,
    JoinRule,
    PartitionRule,
    SourceUse,
    Stage,
    SumRule,
)
from refold.jobs.sql.plan.stretch import Stretch, table_names


class StageCutter:
    """The rewriter of one query, in which each table is a stub that stands once."""

    def __init__(self, probe: BindingProbe, context: Callable[[Tree, str], object]) -> None:
        """`context` gives all that a query depends on beside its text and its tables."""
        self._probe, self._connection, self._context = probe, probe.connection, context
        self._aggregates = itertools.count()
        self._table_names: set[str] = set()
        # By their stubs, the keys of the latest groups as the user has spelt them.
        self._key_texts: dict[str, str] = {}
        self.uses: dict[str, SourceUse] = {}

    def stub_for(self, use: SourceUse) -> str:
        self.uses[stub := syntax.stub("t", len(self.uses))] = use
        self._probe.empty[stub] = (
            use.source.shown(results.no_rows(use.source.stored))
            if isinstance(use.source, Stage)
            else results.no_rows(use.columns)
        )
        return stub

    def cut(self, query: Tree) -> None:
        self._table_names |= table_names(query)
        self._cut(query)

    def stored(self, query: Tree) -> Stage:
        """A stage for all of a table's query, once that is cut. Its order may count."""
        if stage := self._picked(query) or self._sorted_on_reading(query):
            return stage
        has_order = any(self.uses[stub].source.has_order for stub in stubs_in(query))
        if query["modifiers"] or self._is_sorted(query) or (has_order and not _is_joined(query)):
            return self.whole(query)
        return self._by_joins(query)

    def _by_joins(self, query: Tree) -> Stage:
        self._make_inputs_linear(query)
        rows = LinearQuery.of(query, self._probe)
        stage = self.whole(query, "joins" if rows and _is_joined(query) else "")
        return stage.with_rule(JoinRule(rows)) if rows else stage

    def _sorted_on_reading(self, query: Tree) -> Stage | None:
        """A table with an ORDER BY keeps its rule, and is sorted for whoever needs its order."""
        kinds, columns = [one["type"] for one in query["modifiers"]], self._probe.columns(query)
        if query["type"] != "SELECT_NODE" or kinds != ["ORDER_MODIFIER"] or not columns:
            return None
        if not (outer := rewrites.outer_modifiers(query, columns)):
            return None
        [order], hidden = outer
        rows = query | {"modifiers": [], "select_list": [*query["select_list"], *hidden]}
        if len(self._probe.columns(rows) or ()) != len(columns) + len(hidden):
            return None
        if not (stage := self._picked(rows) or self._by_joins(rows)).rule:
            return None
        names = rewrites.column_names(len(stage.columns))
        source = syntax.table(UNSORTED, "t") | {"column_name_alias": names}
        reading = rewrites.picked(columns, source) | {
            "modifiers": [rewrites.without_ties(order, len(columns))]
        }
        return dataclasses.replace(stage, is_sorted=True, sorting=self._connection.render(reading))

    def _is_sorted(self, query: Tree) -> bool:
        """Whether an ORDER BY shows in its rows."""
        if any(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"]):
            return True
        if query["type"] != "SELECT_NODE":
            return any(map(self._is_sorted, query.get("children", ())))
        if linear.summaries(query, self._probe) or is_grouped(query):
            return False
        if stub := syntax.stub_of(source := query["from_table"], "t"):
            return self.uses[stub].source.is_sorted
        return source["type"] == "SUBQUERY" and self._is_sorted(source["subquery"]["node"])

    def _picked(self, query: Tree) -> Stage | None:
        """The stage of which it gives just some columns, showing only those."""
        source = query.get("from_table", {})
        stage = self.uses[stub].source if (stub := syntax.stub_of(source, "t")) else None
        is_plain = syntax.is_bare(query | {"select_list": [syntax.star()]})
        if not (isinstance(stage, Stage) and is_plain) or source["column_name_alias"]:
            return None
        places = {name: at for at, (name, _) in enumerate(stage.columns)}
        names = [".".join(item.get("column_names", ())) for item in query["select_list"]]
        if len({*names} & places.keys()) < len(names):
            return None
        items = [stage.items[places[name]] for name in names]
        columns = [stage.columns[places[name]] for name in names]
        return dataclasses.replace(stage, items=items, columns=columns)

    def whole(self, query: Tree, what: str = "") -> Stage:
        """A stage without a rule."""
        if not (columns := self._probe.columns(query)):
            raise UnsupportedError("a part of it cannot be run on its own")
        names = rewrites.column_names(len(columns))
        stored = [(name, kind) for name, (_, kind) in zip(names, columns, strict=True)]
        what = what or _described(query, self._probe)
        stage = self._stage(what, query, self._connection.render(query), stored)
        return dataclasses.replace(stage, is_sorted=self._is_sorted(query))

    def copy_of(self, use: SourceUse) -> SourceUse:
        """The same columns, of a stage that just has them."""
        use = use._replace(columns=use.columns or use.source.columns[:1])
        query = syntax.select([syntax.star()], syntax.table(self.stub_for(use)))
        stage = self._stage(use.source.name, query, self._connection.render(query), use.columns)
        return SourceUse(stage, use.columns)

    def _stage(self, what: str, query: Tree, sql: str, stored: Columns) -> Stage:
        """Its tables are numbered afresh in its key, so that it is the same in any statement."""
        inputs = {stub: self.uses[stub] for stub in syntax.stubs(sql) if stub in self.uses}
        text = syntax.fill(sql, {stub: syntax.stub("t", at) for at, stub in enumerate(inputs)})
        read = [use.source.identity(use.names) for use in inputs.values()]
        key = key_of("stage", text, stored, read, self._context(query, sql))
        return Stage(
            what, key, sql, stored, inputs, [syntax.identifier(name) for name, _ in stored], stored
        )

    def _table_for(self, stage: Stage, alias: str = "") -> Tree:
        return syntax.table(self.stub_for(SourceUse(stage, stage.columns)), alias)

    def _cut(self, query: Tree) -> None:
        """`query` is closed."""
        self._inline_ctes(query)
        for pivot in (node for node in _sources(query) if node["type"] == "PIVOT"):
            if new := rewrites.pivot_as_groups(pivot, self._probe):
                syntax.replace(pivot, new)
        parts = partitioning(query, self._probe)
        if parts and parts.innermost is not query:
            self._cut_below(parts.innermost)
            if self._by_partitions(query):
                return
        self._cut_below(query)
        if query["cte_map"]["map"] or linear.has_linear_shape(query, self._probe):
            return
        if query["type"] == "SELECT_NODE" and (self._by_sums(query) or self._by_partitions(query)):
            return
        if not self._probe.functions.impurity(query) and (
            new := rewrites.distinct_as_groups(query, self._probe)
        ):
            groups = new["from_table"]["subquery"]["node"]
            self._cut(groups["from_table"]["subquery"]["node"])
            syntax.replace(query, syntax.copy(new))
            self._by_sums(query["from_table"]["subquery"]["node"])

    def _cut_below(self, query: Tree) -> None:
        for inner, is_value in _inner_queries(query):
            if self._probe.columns(inner):
                self._cut(inner)
            elif inner["type"] != "RECURSIVE_CTE_NODE":
                self._cut_below(inner)
                if is_value and "from_table" in query and inner["type"] == "SELECT_NODE":
                    self._by_sums(inner, query["from_table"])

    def _inline_ctes(self, query: Tree) -> None:
        """Copies of one agree with each other if it is linear."""
        for entry in [*query["cte_map"]["map"]]:
            body, uses = entry["value"]["query_node"], expand.uses_of(entry["key"], query)
            is_recursive = body["type"] == "RECURSIVE_CTE_NODE"
            if (
                is_recursive
                or self._probe.functions.impurity(body)
                or not self._probe.columns(body)
            ):
                continue
            if len(uses) > 1:
                self._cut(body)
                self._make_linear(body)
            query["cte_map"]["map"].remove(entry)
            for use in uses:
                expand.inline(use, own := syntax.copy(body), entry["value"]["aliases"])
                for node in syntax.walk(own):
                    if stub := syntax.stub_of(node, "t"):
                        syntax.rename(node, self.stub_for(self.uses[stub]))

    def _make_linear(self, query: Tree) -> None:
        """`query` is closed, and has been cut."""
        if not stubs_in(query) or self._probe.functions.impurity(query):
            return
        if linear.has_linear_shape(query, self._probe):
            self._make_inputs_linear(query)
        if not LinearQuery.of(query, self._probe):
            columns = self._probe.columns(query) or ()
            syntax.replace(query, rewrites.picked(columns, self._table_for(self.whole(query))))

    def _make_inputs_linear(self, query: Tree) -> None:
        for inner, _ in _inner_queries(query):
            if self._probe.columns(inner):
                self._make_linear(inner)
            elif inner["type"] != "RECURSIVE_CTE_NODE":
                self._make_inputs_linear(inner)

    def _by_partitions(self, given: Tree) -> bool:
        probe, columns = self._probe, self._probe.columns(given)
        if (
            not columns
            or probe.functions.impurity(given)
            or not (parts := partitioning(given, probe))
        ):
            return False
        if not (outer := rewrites.outer_modifiers(given, columns)):
            return False
        modifiers, hidden = outer
        self._make_inputs_linear(parts.innermost)
        if not (parts := partitioning(query := syntax.copy(given), probe)):
            return False
        inner, source = parts.innermost, parts.innermost["from_table"]
        conditions = syntax.operands(inner["where_clause"], "AND")
        used = [*parts.inner_keys, *probe.used(source, inner | {"where_clause": None})]
        rows = LinearQuery.of(syntax.select(used, source, conditions), probe)
        what = _described(inner, probe)
        is_distinct_on = any(one.get("distinct_on_targets") for one in query["modifiers"])
        query["modifiers"] = [m for m in query["modifiers"] if is_distinct_on and "limit" not in m]
        query["select_list"] = [*query["select_list"], *hidden, *parts.keys]
        width = len(columns) + len(hidden) + len(parts.keys)
        if not rows or len(probe.columns(query) or ()) != width:
            return False
        stage = self.whole(query, f"{what} by {', '.join(self._spelt(parts.keys))}")
        inner["from_table"] = syntax.semi_join(source, TOUCHED, parts.inner_keys)
        restricted = Restricted.of(
            self._connection.render(query), [(source, parts.inner_keys)], probe
        )
        rule = PartitionRule(rows, len(parts.keys), restricted)
        table = self._table_for(stage.with_rule(rule))
        syntax.replace(given, rewrites.picked(columns, table) | {"modifiers": modifiers})
        return True

    def _by_sums(self, given: Tree, outer: Tree | None = None) -> bool:
        """In a subquery of an `outer` source, what ties it to that becomes the groups' keys."""
        probe = self._probe
        if given["sample"] or given["cte_map"]["map"] or not stubs_in(given["from_table"]):
            return False
        ties = linear.correlation(given, outer, probe) if outer else []
        kinds = {call["class"] for call in linear.summaries(given, probe)}
        if outer and (is_grouped(given) or not ties or kinds != {"FUNCTION"}):
            return False
        if not self._groups(given, ties):
            return False
        self._make_inputs_linear(
            given | {"select_list": [], "having": None, "qualify": None, "modifiers": []}
        )
        if not (groups := self._groups(given, ties)):
            return False
        conditions = [
            one
            for one in syntax.operands(given["where_clause"], "AND")
            if not any(one is t[0] for t in ties)
        ]
        is_merged = (
            bool(outer) or len(groups.keys) > groups.group_count or len(given["group_sets"]) > 1
        )
        if not (stage := self._of_groups(groups, given["from_table"], conditions, is_merged)):
            return False
        last: Tree = given | groups.last | {"where_clause": None}
        last["from_table"] = self._table_for(stage, linear.ONE_GROUP if outer else "")
        if outer:
            pairs = zip(ties, last["group_expressions"], strict=True)
            equal = [tie | {"left": key, "right": other} for (tie, _, other), key in pairs]
            last |= {"where_clause": syntax.joined(equal, "AND"), "group_expressions": []}
        elif not is_merged:
            last |= _ungrouped(last, is_distinct=not (is_grouped(given) or groups.partials))
        elif len(groups.keys) == groups.group_count + 1 and len(given["group_sets"]) < 2:
            _drop_distinct(last, groups.names()[groups.group_count], probe)
        sql = syntax.fill(
            self._connection.render(last), groups.finals if is_merged else groups.values
        )
        new = self._connection.parse(sql)
        if not new or not (outer or probe.columns(new) == probe.columns(given)):
            return False
        syntax.replace(given, new)
        if not outer and is_merged and not self._is_as_fine(given, groups):
            self._by_sums(given)
        if not outer and not linear.has_linear_shape(given | {"modifiers": []}, probe):
            self._by_partitions(given)
        return True

    def _spelt(self, keys: Sequence[Tree]) -> list[str]:
        return [syntax.fill(expand.sql_of(key, self._connection), self._key_texts) for key in keys]

    def _is_as_fine(self, query: Tree, groups: Groups) -> bool:
        """Whether another stage of sums would have the same groups."""
        again = self._groups(query, ())
        return not again or len(again.keys) >= len(groups.keys)

    def _groups(self, query: Tree, ties: Sequence[tuple[Tree, Tree, Tree]]) -> Groups | None:
        members = [self._stretch(leaf.source) for leaf in filters.leaves(query)]
        known = [*filter(None, members)]
        if len(known) < len(members):
            return None
        scope = JoinedStretch.over(query["from_table"], known) if len(known) > 1 else known[0]
        return Groups.of(
            query | {"group_expressions": [one[1] for one in ties]} if ties else query,
            scope,
            lambda item: expand.name_of(item, self._connection),
            lambda: syntax.stub("a", next(self._aggregates)),
        )

    def _stretch(self, source: Tree) -> Stretch | None:
        columns = self._probe.columns(syntax.select([syntax.star()], source))
        names = [name for name, _ in columns or ()]
        return (
            Stretch.of(source, names, self._probe.functions, self._table_names) if names else None
        )

    def _of_groups(
        self, groups: Groups, source: Tree, conditions: Sequence[Tree], is_merged: bool
    ) -> Stage | None:
        """Unless its rows are to be merged, its readers see finished aggregates."""
        probe, render = self._probe, self._connection.render
        if not (found := probe.columns(query := groups.partial_query(source, conditions))):
            return None
        columns = [(name, kind) for name, (_, kind) in zip(groups.names(), found, strict=True)]
        empty = results.renamed(syntax.fill(render(query), probe.empty), columns)
        state = GroupState.of(query, columns, empty)
        if not state or not (rows := LinearQuery.of(state.rows, probe)):
            return None
        sql = state.of_rows(render(state.rows))
        stored = self._connection.describe(syntax.fill(sql, probe.empty))
        items = [*state.keys]
        for value, (name, kind) in zip(state.partials(), columns[len(items) :], strict=True):
            finished = value if is_merged else f"finalize({value})"
            items.append(
                f"{finished if kind.startswith(STATE) else f'CAST({value} AS {kind})'} AS {name}"
            )
        shown = f"SELECT {', '.join(items)} FROM {results.no_rows(stored)}"
        narrowed = syntax.semi_join(source, TOUCHED, groups.keys) if groups.keys else source
        rule = SumRule(
            rows,
            state,
            Restricted.of(
                render(state.rows | {"from_table": narrowed}), [(source, groups.keys)], probe
            ),
        )
        by = ", ".join(texts := self._spelt(groups.keys))
        self._key_texts = dict(zip(state.keys, texts, strict=True))
        stage = self._stage(f"groups by {by}" if by else "totals", query, sql, stored)
        return dataclasses.replace(
            stage.with_rule(rule), items=items, columns=self._connection.describe(shown)
        )


def _ungrouped(last: Tree, is_distinct: bool) -> Tree:
    """The clauses of a query over a stage that has one row for each of its groups."""
    kept = [m for m in last["modifiers"] if not (is_distinct and m["type"] == "DISTINCT_MODIFIER")]
    plain = {
        key: syntax.select([])[key]
        for key in ("group_expressions", "group_sets", "aggregate_handling", "having")
    }
    return plain | {"where_clause": last["having"], "modifiers": kept}


def _drop_distinct(query: Tree, column: str, probe: BindingProbe) -> None:
    """Each group has each value of that `column` once."""
    for call in linear.summaries(query, probe):
        if syntax.is_a(call, "FUNCTION") and [
            a.get("column_names") for a in syntax.arguments(call)
        ] == [[column]]:
            call["distinct"] = False


def _is_joined(query: Tree) -> bool:
    return any(node.get("type") == "JOIN" or "subquery_type" in node for node in syntax.walk(query))


def _sources(query: Tree) -> list[Tree]:
    return [leaf.source for leaf in filters.leaves(query)] if "from_table" in query else []


def _inner_queries(query: Tree) -> Iterator[tuple[Tree, bool]]:
    """Those right below it that read a table, each with whether it is a scalar subquery."""
    nodes = [*syntax.own_level([*syntax.children(query)])]
    values = {id(one["subquery"]["node"]) for one in nodes if one.get("subquery_type") == "SCALAR"}
    return ((one, id(one) in values) for one in nodes if syntax.is_query(one) and stubs_in(one))


def _described(query: Tree, probe: BindingProbe) -> str:
    """What kind of work it is, in the user's words."""
    if query["type"] != "SELECT_NODE":
        return str(query.get("setop_type", "recursion")).lower().replace("_", " ")
    if calls := linear.summaries(query, probe):
        return ", ".join(
            dict.fromkeys(call["function_name"].removesuffix("_star") for call in calls)
        )
    kinds = [one["type"].removesuffix("_MODIFIER").lower() for one in query["modifiers"]]
    return ", ".join(kinds) or "rows"
