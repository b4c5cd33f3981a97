"""Cuts a query into stages, from the inside out.

Each `GROUP BY`, window and `DISTINCT` that has a rule becomes a stage, with the filters and joins
below it. What it reads must be linear, so whatever is not becomes a stage without a rule. The rest
of the query stays, and reads those stages.
"""

from refold.jobs.sql.bind import expand
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan import filters
from refold.jobs.sql.plan.stages import linear, rewrites
from refold.jobs.sql.plan.stages.builder import StageBuilder, described, inner_queries
from refold.jobs.sql.plan.stages.linear import TOUCHED, LinearQuery, Restricted
from refold.jobs.sql.plan.stages.partitions import partitioning
from refold.jobs.sql.plan.stages.stage import PartitionRule
from refold.jobs.sql.plan.stages.sums import SumCutter
from refold.jobs.sql.plan.stretch import table_names


class StageCutter:
    """The rewriter of one `query`, in which each table is a stub that stands once."""

    def __init__(self, builder: StageBuilder, query: Tree) -> None:
        self._builder, self._probe = builder, builder.probe
        self._connection = builder.probe.connection
        self._sums = SumCutter(builder, table_names(query))

    def cut(self, query: Tree) -> None:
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
        if query["type"] == "SELECT_NODE":
            has_sums = self._sums.cut(query)
            # What is left of it may have windows, or merge what cannot be subtracted.
            if self._by_partitions(query) or has_sums:
                return
        if not self._probe.functions.impurity(query) and (
            new := rewrites.distinct_as_groups(query, self._probe)
        ):
            groups = new["from_table"]["subquery"]["node"]
            self.cut(groups["from_table"]["subquery"]["node"])
            syntax.replace(query, syntax.copy(new))
            self._sums.cut(query["from_table"]["subquery"]["node"])

    def _cut_below(self, query: Tree) -> None:
        for inner, is_value in inner_queries(query):
            if self._probe.columns(inner):
                self.cut(inner)
            elif inner["type"] != "RECURSIVE_CTE_NODE":
                self._cut_below(inner)
                if is_value and "from_table" in query and inner["type"] == "SELECT_NODE":
                    self._sums.cut(inner, query["from_table"])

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
                self.cut(body)
                self._builder.make_linear(body)
            query["cte_map"]["map"].remove(entry)
            for use in uses:
                expand.inline(use, own := syntax.copy(body), entry["value"]["aliases"])
                for node in syntax.walk(own):
                    if stub := syntax.stub_of(node, "t"):
                        syntax.rename(node, self._builder.stub_for(self._builder.uses[stub]))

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
        self._builder.make_inputs_linear(parts.innermost)
        if not (parts := partitioning(query := syntax.copy(given), probe)):
            return False
        inner, source = parts.innermost, parts.innermost["from_table"]
        conditions = syntax.operands(inner["where_clause"], "AND")
        used = [*parts.inner_keys, *probe.used(source, inner | {"where_clause": None})]
        rows = LinearQuery.of(syntax.select(used, source, conditions), probe)
        what = described(inner, probe)
        is_distinct_on = any(one.get("distinct_on_targets") for one in query["modifiers"])
        query["modifiers"] = [m for m in query["modifiers"] if is_distinct_on and "limit" not in m]
        query["select_list"] = [*query["select_list"], *hidden, *parts.keys]
        width = len(columns) + len(hidden) + len(parts.keys)
        if not rows or len(probe.columns(query) or ()) != width:
            return False
        stage = self._builder.whole(
            query, f"{what} by {', '.join(self._builder.spelt(parts.keys))}"
        )
        inner["from_table"] = syntax.semi_join(source, TOUCHED, parts.inner_keys)
        restricted = Restricted.of(
            self._connection.render(query), [(source, parts.inner_keys)], probe
        )
        rule = PartitionRule(rows, len(parts.keys), restricted)
        table = self._builder.table_for(stage.with_rule(rule))
        syntax.replace(given, rewrites.picked(columns, table) | {"modifiers": modifiers})
        return True


def _sources(query: Tree) -> list[Tree]:
    return [leaf.source for leaf in filters.leaves(query)] if "from_table" in query else []
