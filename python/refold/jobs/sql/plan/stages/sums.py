"""Parts a `GROUP BY` into a stage with each group's state, and a query over that."""

import dataclasses
import itertools
from collections.abc import Sequence

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import STATE
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan import filters
from refold.jobs.sql.plan.group_state import GroupState
from refold.jobs.sql.plan.groups import Groups
from refold.jobs.sql.plan.joins import JoinedStretch
from refold.jobs.sql.plan.stages import linear
from refold.jobs.sql.plan.stages.builder import StageBuilder
from refold.jobs.sql.plan.stages.equalities import correlation
from refold.jobs.sql.plan.stages.linear import TOUCHED, LinearQuery, Restricted, stubs_in
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stages.stage import Stage, SumRule
from refold.jobs.sql.plan.stretch import Stretch


class SumCutter:
    """The maker of one query's stages of sums. `tables` are the names of all its sources."""

    def __init__(self, builder: StageBuilder, tables: set[str]) -> None:
        self._builder, self._probe = builder, builder.probe
        self._connection = builder.probe.connection
        self._table_names, self._aggregates = tables, itertools.count()

    def cut(self, given: Tree, outer: Tree | None = None) -> bool:
        """In a subquery of an `outer` source, what ties it to that becomes the groups' keys."""
        probe = self._probe
        if given["sample"] or given["cte_map"]["map"] or not stubs_in(given["from_table"]):
            return False
        ties = correlation(given, outer, probe) if outer else []
        kinds = {call["class"] for call in linear.summaries(given, probe)}
        if outer and (is_grouped(given) or not ties or kinds != {"FUNCTION"}):
            return False
        if not self._groups(given, ties):
            return False
        self._builder.make_inputs_linear(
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
        last["from_table"] = self._builder.table_for(stage, linear.ONE_GROUP if outer else "")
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
            self.cut(given)
        return True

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
        by = ", ".join(texts := self._builder.spelt(groups.keys))
        self._builder.key_texts = dict(zip(state.keys, texts, strict=True))
        stage = self._builder.stage(f"groups by {by}" if by else "totals", query, sql, stored)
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
