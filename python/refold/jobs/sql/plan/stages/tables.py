"""The stage that holds a script's table."""

import dataclasses

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stages import rewrites
from refold.jobs.sql.plan.stages.builder import StageBuilder
from refold.jobs.sql.plan.stages.linear import LinearQuery, stubs_in
from refold.jobs.sql.plan.stages.stage import UNSORTED, JoinRule, Stage


class TableStage:
    """The maker of the stage for a table's query, once that has been cut."""

    def __init__(self, builder: StageBuilder) -> None:
        self._builder, self._probe = builder, builder.probe
        self._connection = builder.probe.connection

    def of(self, query: Tree, may_sort_later: bool) -> Stage:
        """It has a rule unless the order of its rows may count."""
        while syntax.is_bare(query) and query["from_table"]["type"] == "SUBQUERY":
            query = query["from_table"]["subquery"]["node"]
        if stage := self._picked(query) or (may_sort_later and self._sorted_on_reading(query)):
            return stage
        has_order = any(self._builder.uses[stub].source.has_order for stub in stubs_in(query))
        if (
            query["modifiers"]
            or self._builder.is_sorted(query)
            or (has_order and not _is_joined(query))
        ):
            return self._builder.whole(query)
        return self._by_joins(query)

    def _by_joins(self, query: Tree) -> Stage:
        self._builder.make_inputs_linear(query)
        rows = LinearQuery.of(query, self._probe)
        stage = self._builder.whole(query, "joins" * _is_joined(query))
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

    def _picked(self, query: Tree) -> Stage | None:
        """The stage of which it gives just some columns, showing only those."""
        source = query.get("from_table", {})
        stage = self._builder.uses[stub].source if (stub := syntax.stub_of(source, "t")) else None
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


def _is_joined(query: Tree) -> bool:
    return any(node.get("type") == "JOIN" or "subquery_type" in node for node in syntax.walk(query))
