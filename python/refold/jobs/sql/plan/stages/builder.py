"""Makes stages of the parts of one query, and keeps the stubs that stand for them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from refold.cache.keys import key_of
from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.plan.stages import linear, rewrites
from refold.jobs.sql.plan.stages.linear import LinearQuery, stubs_in
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stages.stage import SourceUse, Stage


class StageBuilder:
    """The stages and the tables of one query. Each use of one has a stub of its own."""

    def __init__(self, probe: BindingProbe, context: Callable[[Tree, str], object]) -> None:
        """`context` gives all that a query depends on beside its text and its tables."""
        self.probe, self._connection, self._context = probe, probe.connection, context
        self.uses: dict[str, SourceUse] = {}
        # By their stubs, the keys of the latest groups as the user has spelt them.
        self.key_texts: dict[str, str] = {}

    def stub_for(self, use: SourceUse) -> str:
        self.uses[stub := syntax.stub("t", len(self.uses))] = use
        self.probe.empty[stub] = (
            use.source.shown(results.no_rows(use.source.stored))
            if isinstance(use.source, Stage)
            else results.no_rows(use.columns)
        )
        return stub

    def table_for(self, stage: Stage, alias: str = "") -> Tree:
        return syntax.table(self.stub_for(SourceUse(stage, stage.columns)), alias)

    def whole(self, query: Tree, what: str = "") -> Stage:
        """A stage without a rule."""
        if not (columns := self.probe.columns(query)):
            raise UnsupportedError("a part of it cannot be run on its own")
        names = rewrites.column_names(len(columns))
        stored = [(name, kind) for name, (_, kind) in zip(names, columns, strict=True)]
        what = what or described(query, self.probe)
        stage = self.stage(what, query, self._connection.render(query), stored)
        return dataclasses.replace(stage, is_sorted=self.is_sorted(query))

    def copy_of(self, use: SourceUse) -> SourceUse:
        """The same columns, of a stage that just has them."""
        use = use._replace(columns=use.columns or use.source.columns[:1])
        query = syntax.select([syntax.star()], syntax.table(self.stub_for(use)))
        stage = self.stage(use.source.name, query, self._connection.render(query), use.columns)
        return SourceUse(stage, use.columns)

    def stage(self, what: str, query: Tree, sql: str, stored: Columns) -> Stage:
        """Its tables are numbered afresh in its key, so that it is the same in any statement."""
        inputs = {stub: self.uses[stub] for stub in syntax.stubs(sql) if stub in self.uses}
        text = syntax.fill(sql, {stub: syntax.stub("t", at) for at, stub in enumerate(inputs)})
        read = [use.source.identity(use.names) for use in inputs.values()]
        key = key_of("stage", text, stored, read, self._context(query, sql))
        return Stage(
            what, key, sql, stored, inputs, [syntax.identifier(name) for name, _ in stored], stored
        )

    def make_linear(self, query: Tree) -> None:
        """`query` is closed, and has been cut."""
        if not stubs_in(query) or self.probe.functions.impurity(query):
            return
        if linear.has_linear_shape(query, self.probe):
            self.make_inputs_linear(query)
        if not LinearQuery.of(query, self.probe):
            columns = self.probe.columns(query) or ()
            syntax.replace(query, rewrites.picked(columns, self.table_for(self.whole(query))))

    def make_inputs_linear(self, query: Tree) -> None:
        for inner, _ in inner_queries(query):
            if self.probe.columns(inner):
                self.make_linear(inner)
            elif inner["type"] != "RECURSIVE_CTE_NODE":
                self.make_inputs_linear(inner)

    def is_sorted(self, query: Tree) -> bool:
        """Whether an ORDER BY shows in its rows."""
        if any(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"]):
            return True
        if query["type"] != "SELECT_NODE":
            return any(map(self.is_sorted, query.get("children", ())))
        if linear.summaries(query, self.probe) or is_grouped(query):
            return False
        if stub := syntax.stub_of(source := query["from_table"], "t"):
            return self.uses[stub].source.is_sorted
        return source["type"] == "SUBQUERY" and self.is_sorted(source["subquery"]["node"])

    def spelt(self, keys: Sequence[Tree]) -> list[str]:
        return [syntax.fill(expand.sql_of(key, self._connection), self.key_texts) for key in keys]


def inner_queries(query: Tree) -> Iterator[tuple[Tree, bool]]:
    """Those right below it that read a table, each with whether it is a scalar subquery."""
    nodes = [*syntax.own_level([*syntax.children(query)])]
    values = {id(one["subquery"]["node"]) for one in nodes if one.get("subquery_type") == "SCALAR"}
    return ((one, id(one) in values) for one in nodes if syntax.is_query(one) and stubs_in(one))


def described(query: Tree, probe: BindingProbe) -> str:
    """What kind of work it is, in the user's words."""
    if query["type"] != "SELECT_NODE":
        return str(query.get("setop_type", "recursion")).lower().replace("_", " ")
    if calls := linear.summaries(query, probe):
        return ", ".join(
            dict.fromkeys(call["function_name"].removesuffix("_star") for call in calls)
        )
    kinds = [one["type"].removesuffix("_MODIFIER").lower() for one in query["modifiers"]]
    source = query["from_table"]
    return ", ".join(kinds) or {"JOIN": "joins", "PIVOT": "pivot"}.get(source["type"], "rows")
