"""Splits GROUP BY and DISTINCT into partial aggregates for each split, and what combines them.

An aggregate that needs every value or their order, such as `median` or `list`, has no partial
form that is smaller than its rows. A query with one is left to run on those.
"""

from collections.abc import Callable, Mapping, Sequence, Set

from refold.jobs.sql.bind.functions import Nature
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.plan.stretch import Stretch, select_aliases

_COUNTS = {"count", "count_star"}
# Over no values these are NULL, as a sum is.
_SUMMED = {"count_if", "countif"}
# The same aggregate over partial values gives the whole one.
_OWN_MERGE = {
    *("sum", "min", "max", "any_value", "product", "fsum", "kahan_sum", "sumkahan"),
    *("bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"),
}
_BY = dict.fromkeys(("arg_min", "argmin", "min_by"), "min")
_BY |= dict.fromkeys(("arg_max", "argmax", "max_by"), "max")
# DuckDB exports the state of these as a struct.
_STATES = {
    *("avg", "mean", "favg", "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop"),
    *("var_samp", "sem", "skewness", "kurtosis", "kurtosis_pop", "corr", "covar_pop", "covar_samp"),
    *("regr_avgx", "regr_avgy", "regr_intercept", "regr_r2", "regr_slope", "regr_sxx", "regr_sxy"),
    *("regr_syy", "approx_count_distinct"),
}
# With DISTINCT these do not depend on the order of their input.
_ON_SETS = {*_COUNTS, *_SUMMED, *_OWN_MERGE, *_STATES, "median", "quantile_cont", "quantile_disc"}
_LAST = ("select_list", "having", "qualify", "modifiers")


class _NotSplitError(Exception):
    """A sign that a query's groups cannot be computed for each split."""


class Groups:
    """A grouping query in two parts: one for each split, and the `last` over their results.

    The first has the columns `keys`, then `partials`.
    """

    def __init__(self, stretch: Stretch, aliases: Mapping[str, Tree]) -> None:
        self.keys: list[Tree] = []
        self.partials: list[Tree] = []
        # For each partial, the SQL that merges it.
        self.merges: list[str] = []
        # SQL by stub, for the aggregates in `last`.
        self.finals: dict[str, str] = {}
        # For the same stubs, the partial that is the whole aggregate in a group of one result.
        self.values: dict[str, str] = {}
        # The clauses of the query that runs on the results.
        self.last: Tree = {}
        # How many of the keys are the query's groups. The others serve DISTINCT aggregates.
        self.group_count = 0
        self._stretch, self._aliases = stretch, aliases
        self._new_stub: Callable[[], str] = str

    @classmethod
    def of(
        cls, query: Tree, stretch: Stretch, name_of: Callable[[Tree], str], stub: Callable[[], str]
    ) -> "Groups | None":
        """None unless `query` groups the rows of `stretch` in a way that can be parted."""
        groups = cls(stretch, select_aliases(query))
        groups._new_stub = stub
        try:
            groups._part(query, name_of)
        except _NotSplitError:
            return None
        return groups

    def names(self) -> list[str]:
        return [*map(_key, range(len(self.keys))), *map(_partial, range(len(self.partials)))]

    def partial_query(self, source: Tree, conditions: Sequence[Tree]) -> Tree:
        """The query for some rows, which gives the columns `names`."""
        positions = range(len(self.keys))
        return syntax.select([*self.keys, *self.partials], source, conditions) | {
            "group_expressions": [syntax.constant("INTEGER", str(at + 1)) for at in positions],
            "group_sets": [[*positions]] if positions else [],
        }

    def _part(self, query: Tree, name_of: Callable[[Tree], str]) -> None:
        last = self.last = {key: syntax.copy(query[key]) for key in _LAST}
        items = last["select_list"]
        local = [self._local(key) for key in self._group_keys(query)]
        _require(all(map(mentions, local)))
        columns = [self._key_column(key) for key in local]
        self.group_count = len(self.keys)
        if query["group_expressions"]:
            last["group_expressions"] = columns
        names = [name_of(self._as_spelt(item)) for item in items]
        for item, name in zip(items, names, strict=True):
            self._rewrite(item, frozenset())
            item["alias"] = name
        self._rewrite_later_clauses([name.lower() for name in names])
        _require(self.keys or self.partials)

    def _group_keys(self, query: Tree) -> list[Tree]:
        """The expressions by which it groups, through GROUP BY or DISTINCT."""
        items = self.last["select_list"]
        natures = self._stretch.functions.natures(list(syntax.children(self.last)))
        _require(Nature.OPAQUE not in natures and not syntax.has_star(items))
        if query["group_expressions"]:
            return [self._meaning(key, items) for key in query["group_expressions"]]
        if query["aggregate_handling"] == "FORCE_AGGREGATES":
            return [item for item in items if self._is_key(item)]
        if is_grouped(query) or Nature.AGGREGATE in natures:
            return []
        distinct = [m for m in query["modifiers"] if m["type"] == "DISTINCT_MODIFIER"]
        _require(distinct and not distinct[0]["distinct_on_targets"] and not natures)
        _require(keys := [item for item in items if mentions(item)])
        return keys

    def _rewrite_later_clauses(self, outputs: Sequence[str]) -> None:
        """Those after the select list, where an alias may hide a column of its name."""
        last, stretch = self.last, self._stretch
        hiding = {
            name
            for name, item in self._aliases.items()
            if stretch.localise(item) != syntax.column(stretch.columns.get(name, ""))
        }
        for modifier in last["modifiers"]:
            orders = [order["expression"] for order in modifier.get("orders", ())]
            for key in [*orders, *modifier.get("distinct_on_targets", ())]:
                # Of two with one name, DuckDB prefers an alias, and now all have one.
                _require(outputs.count(_bare_name(key) or "") < 2)
                if _bare_name(key) not in outputs:
                    self._rewrite(key, hiding)
        for clause in filter(None, (last["having"], last["qualify"])):
            self._rewrite(clause, hiding)

    def _as_spelt(self, item: Tree) -> Tree:
        """A column's name in the answer has the letter case that it has in its table."""
        own = syntax.is_a(item, "COLUMN_REF") and self._stretch.own_column(item["column_names"])
        return syntax.column(*own, alias=item["alias"]) if own else item

    def _meaning(self, key: Tree, items: list[Tree]) -> Tree:
        position = syntax.integer(key)
        return items[position - 1] if position else key

    def _is_key(self, item: Tree) -> bool:
        """Whether GROUP BY ALL groups by it."""
        natures = self._stretch.functions.natures(item)
        _require(natures <= {Nature.AGGREGATE})
        return not natures and bool(mentions(item))

    def _local(self, expression: Tree) -> Tree:
        local = self._stretch.localise(expression, self._aliases)
        if not local:
            raise _NotSplitError
        return local

    def _key_column(self, local: Tree) -> Tree:
        if local not in self.keys:
            self.keys.append(local)
        return syntax.column(_key(self.keys.index(local)))

    def _rewrite(self, node: Tree, hiding: Set[str]) -> None:
        """Put the results' columns in the place of groups and aggregates."""
        stretch, groups = self._stretch, self.keys[: self.group_count]
        if syntax.is_query(node):
            # A subquery may refer to the groups, under names that are about to go.
            _require(not mentions(node) & stretch.names())
        elif stretch.functions.nature(syntax.function_name(node)) == Nature.AGGREGATE:
            syntax.replace(node, self._aggregate(node) | {"alias": node["alias"]})
        elif "class" in node and (local := stretch.localise(node)) in groups:
            _require(not mentions(node) & hiding)
            syntax.replace(node, self._key_column(local) | {"alias": node["alias"]})
        elif syntax.is_a(node, "COLUMN_REF"):
            # What is left must be an alias, or a column of a query further out.
            own = stretch.own_column(node["column_names"])
            is_alias = _bare_name(node) in hiding - mentions(groups)
            _require(not own or is_alias)
        else:
            is_lambda = syntax.is_a(node, "LAMBDA") and node["syntax_type"] == "LAMBDA_KEYWORD"
            _require(not (is_lambda and mentions(node["lhs"]) & stretch.columns.keys()))
            _require(len(node["qualified_name"]["path"]) == 1 if syntax.function_name(node) else 1)
            for child in syntax.children(node):
                self._rewrite(child, hiding)

    def _aggregate(self, given: Tree) -> Tree:
        name = syntax.function_name(given)
        call: Tree = syntax.copy(given) | {"alias": ""}
        _require(not call["order_bys"]["orders"] and not call["export_state"])
        _require(len(call["qualified_name"]["path"]) == 1 and not syntax.has_named_arguments(call))
        inputs = [*syntax.arguments(call), *filter(None, [call["filter"]])]
        for expression in inputs:
            syntax.replace(expression, self._local(expression))
        if call["distinct"]:
            _require(name in _ON_SETS and any(map(mentions, syntax.arguments(call))))
            for expression in filter(mentions, inputs):
                syntax.replace(expression, self._key_column(syntax.copy(expression)))
            return call

        count = len(call["arguments"])
        if name in _COUNTS:
            final = f"CAST(coalesce(sum({self._add(call, 'sum({})')}), 0) AS BIGINT)"
        elif name in _SUMMED:
            final = f"sum({self._add(call, 'sum({})')})"
        elif name in _OWN_MERGE and count == 1:
            final = f"{name}({self._add(call, name + '({})')})"
        elif name in _STATES:
            state = self._add(call | {"export_state": True}, "combine_aggr({})")
            final = f"finalize(combine_aggr({state}))"
        else:
            _require(name in _BY and count == 2)
            # Rows with no value are passed over.
            has_value = syntax.is_not_null(syntax.arguments(call)[0])
            best = call | {
                "function_name": _BY[name],
                "qualified_name": {"path": [_BY[name]]},
                "arguments": call["arguments"][1:],
                "filter": syntax.joined([has_value, *inputs[2:]], "AND"),
            }
            by = self._add(best, _BY[name] + "({})")
            final = f"{name}({self._add(call, f'{name}({{}}, {by})')}, {by})"
        stub = self._new_stub()
        self.finals[stub] = final
        self.values[stub] = _partial(self.partials.index(call | {"export_state": name in _STATES}))
        return syntax.column(stub)

    def _add(self, partial: Tree, merge: str) -> str:
        if partial not in self.partials:
            self.merges.append(merge.format(_partial(len(self.partials))))
            self.partials.append(partial)
        return _partial(self.partials.index(partial))


def _key(index: int) -> str:
    return syntax.stub("k", index)


def _partial(index: int) -> str:
    return syntax.stub("v", index)


def _bare_name(node: Tree) -> str | None:
    names = node.get("column_names", ())
    return names[0].lower() if len(names) == 1 else None


def _require(condition: object) -> None:
    if not condition:
        raise _NotSplitError
