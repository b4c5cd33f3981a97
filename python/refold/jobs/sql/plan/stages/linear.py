"""The delta rule for filters, projections, `UNION ALL`, `UNPIVOT`, joins and subqueries.

Such a query is *linear* here: its delta is a sum of *terms*, one for each part of its input. In
each, the parts before it are as they are now, and those after it as they were.

- A table whose rows reach the result one by one, as on both sides of an inner join, gives the query
  over its added rows, less the query over its removed ones.
- A *lookup* is the other side of an outer, semi or anti join, or a subquery. It gives the query
  over its new rows, less that over its old ones, both for just the keys that its delta touches.

The rule evaluates old rows again, so the query must leave nothing open, not even rounding.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.bind.functions import Nature
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stages.equalities import correlation, equated, of_join
from refold.jobs.sql.plan.stages.probe import BindingProbe

# The stub for a table of keys, and the alias of a stage of which a subquery merges one row.
TOUCHED, ONE_GROUP = syntax.stub("d", 9), f"{syntax.RESERVED}group"

# By kind of join, the side that is a lookup.
_LOOKUPS = {"LEFT": "right", "SEMI": "right", "ANTI": "right", "RIGHT": "left"}
_EXACT = {"count", "count_star", "count_if", "min", "max", "bool_and", "bool_or", "median"}
_NESTED = re.compile(r"\[|STRUCT|TUPLE|MAP|UNION")
_NO_ROWS: Tree = {"type": "LIMIT_MODIFIER", "limit_type": "ROW_COUNT", "offset": None}
_NO_ROWS |= {"limit": syntax.constant("INTEGER", "0")}


class Restricted(NamedTuple):
    """A query for just the keys in `TOUCHED`."""

    sql: str
    # By stub, a column of that table which is one of those keys, and the number of that key.
    columns: Mapping[str, tuple[str, int]]

    @classmethod
    def of(
        cls, sql: str, sides: Iterable[tuple[Tree, Sequence[Tree]]], probe: BindingProbe
    ) -> "Restricted":
        """`sides` are the sources that are restricted, each with its keys."""
        found = (
            (at, probe.column_behind(key, source))
            for source, keys in sides
            for at, key in enumerate(keys)
        )
        return cls(sql, {one[0]: (one[1], at) for at, one in reversed([*found]) if one})


class Lookup(NamedTuple):
    """The queries by which a term finds the rows that a lookup's change may touch."""

    # Their deltas start with so many keys, and tell of all changes to the tables that they read.
    probes: Sequence["LinearQuery"]
    key_count: int
    restricted: Restricted
    # For `IN`. A NULL in the lookup touches every row, and any change touches those with NULL.
    is_membership: bool = False


class Term(NamedTuple):
    """One part of a query's delta: that for a change of the tables with these `stubs`."""

    stubs: frozenset[str]
    # The query without the branches of unions that do not read them.
    sql: str
    lookup: Lookup | None
    # For one table: by stub, a column of another that must equal one of its own, and that one.
    links: Mapping[str, tuple[str, str]] = {}


class _Operand(NamedTuple):
    """A table, a join with a lookup or a subquery, in its `query`."""

    node: Tree
    query: Tree
    # The other branches of the unions that it is in.
    idle: Sequence[Tree]


class _NotLinearError(Exception):
    """A sign that a query is not linear."""


def stubs_in(tree: Tree | list[Tree]) -> frozenset[str]:
    return frozenset(syntax.table_stubs(tree))


def has_linear_shape(query: Tree, probe: BindingProbe) -> bool:
    """Whether it is linear, if its subqueries are."""
    if query["cte_map"]["map"] or any(m["type"] != "ORDER_MODIFIER" for m in query["modifiers"]):
        return False
    if query["type"] != "SELECT_NODE":
        return bool(query.get("setop_all")) and query["setop_type"].startswith("UNION")
    return not (is_grouped(query) or query["qualify"] or summaries(query, probe))


def summaries(query: Tree, probe: BindingProbe) -> list[Tree]:
    """The aggregates and window functions of a SELECT itself."""
    clauses = [one for one in syntax.children(query) if one is not query["from_table"]]
    return [
        node
        for node in syntax.own_level(clauses)
        if syntax.is_a(node, "WINDOW")
        or probe.functions.nature(syntax.function_name(node)) == Nature.AGGREGATE
    ]


class LinearQuery:
    """A linear query. Its terms are worked out when they are first needed."""

    def __init__(self, query: Tree, probe: BindingProbe) -> None:
        self._tree, self._probe = syntax.copy(query), probe
        self._parts = [*self._of_query(self._tree, ())]
        self.stubs = stubs_in(self._tree)

    @classmethod
    def of(cls, query: Tree, probe: BindingProbe) -> "LinearQuery | None":
        with contextlib.suppress(_NotLinearError):
            if probe.columns(query) and not probe.functions.impurity(query):
                return cls(query, probe)
        return None

    @property
    def types(self) -> list[str]:
        return [kind for _, kind in self._probe.columns(self._tree) or ()]

    @functools.cached_property
    def terms(self) -> list[Term]:
        return [*map(self._term, self._parts)]

    @functools.cached_property
    def _links(self) -> list[tuple[tuple[str, str], tuple[str, str]]]:
        """Pairs of columns. A row of the first's table meets only equal ones of the second's."""
        probe, found = self._probe, []
        for query in syntax.selects(self._tree) if len(self.stubs) > 1 else ():
            for (first, a), (second, b) in equated(query, probe):
                found.append((probe.column_behind(a, first), probe.column_behind(b, second)))
        return [(start, to) for start, to in found if start and to and start[0] != to[0]]

    def _of_query(self, query: Tree, idle: Sequence[Tree]) -> Iterator[_Operand]:
        if not stubs_in(query):
            return
        _require(has_linear_shape(query, self._probe) and self._probe.columns(query))
        # The order of its rows makes no difference here.
        query["modifiers"] = []
        for branch in (branches := query.get("children", ())):
            yield from self._of_query(
                branch, [*idle, *(one for one in branches if one is not branch)]
            )
        if not branches:
            yield from self._of_source(query["from_table"], query, idle)
            yield from self._subqueries([*query["select_list"], query["where_clause"]], query, idle)

    def _of_source(self, source: Tree, query: Tree, idle: Sequence[Tree]) -> Iterator[_Operand]:
        if not stubs_in(source):
            return
        if source["type"] == "BASE_TABLE":
            yield _Operand(source, query, idle)
        elif source["type"] == "SUBQUERY":
            yield from self._of_query(source["subquery"]["node"], idle)
        elif source.get("unpivot_names"):
            yield from self._of_source(source["source"], query, idle)
        else:
            _require(source.get("ref_type") in ("REGULAR", "CROSS", "NATURAL"))
            lookups = _lookups(source)
            for side in (source["left"], source["right"]):
                parts = [*self._of_source(side, query, idle)]
                yield from parts if not any(side is one for one in lookups) else ()
            if stubs_in(lookups):
                yield _Operand(source, query, idle)
            _require(not (lookups and stubs_in(source["condition"] or {})))
            yield from self._subqueries([source["condition"]], {}, idle)

    def _subqueries(
        self, expressions: list[Tree | None], query: Tree, idle: Sequence[Tree]
    ) -> Iterator[_Operand]:
        for node in syntax.own_level([*filter(None, expressions)]):
            if syntax.is_a(node, "SUBQUERY") and stubs_in(node["subquery"]):
                self._require_settled(node)
                yield _Operand(node, query, idle)

    def _require_settled(self, subquery: Tree) -> None:
        """It must give the same value whenever it has the same rows."""
        body = subquery["subquery"]["node"]
        if self._probe.columns(body):
            LinearQuery(body, self._probe)
            return
        _require(body["type"] == "SELECT_NODE" and not body["cte_map"]["map"])
        is_cut = any(m.get("limit") or m.get("distinct_on_targets") for m in body["modifiers"])
        _require(subquery["subquery_type"] == "EXISTS" or not is_cut)
        is_one_group = body["from_table"]["alias"] == ONE_GROUP
        for call in summaries(body, self._probe):
            _require(is_one_group or syntax.function_name(call) in _EXACT)
        LinearQuery(
            syntax.select([syntax.constant("INTEGER", "1")], body["from_table"]), self._probe
        )
        clauses = [one for one in syntax.children(body) if one is not body["from_table"]]
        list(self._subqueries([*clauses], {}, ()))

    def _term(self, part: _Operand) -> Term:
        node, sql = part.node, self._rendered(part)
        if node.get("type") == "BASE_TABLE":
            own = syntax.stub_of(node, "t")
            links = {to[0]: (to[1], start[1]) for start, to in self._links if start[0] == own}
            return Term(stubs_in(node), sql, None, links)
        if syntax.is_a(node, "SUBQUERY"):
            return Term(stubs_in(node["subquery"]), sql, self._of_subquery(part))
        return Term(stubs_in(_lookups(node)), sql, self._of_join(part))

    def _of_join(self, part: _Operand) -> Lookup:
        join, probe = part.node, self._probe
        pairs = of_join(join, probe)
        keys = {"left": [one for one, _ in pairs], "right": [one for _, one in pairs]}
        types = {side: pairs and probe.types(keys[side], join[side]) for side in keys}
        lookup = _LOOKUPS.get(join["join_type"])
        if not all(types.values()) or not (lookup or types["left"] == types["right"]):
            keys = {"left": [], "right": []}
        probes = [
            self._probe_of([*keys[side], *probe.used(join[side], part.query)], join[side])
            for side in ([lookup] if lookup else keys)
            if stubs_in(join[side])
        ]
        narrowed = {side: keys[side] for side in keys if side != lookup and keys[side]}
        edit = {side: syntax.semi_join(join[side], TOUCHED, own) for side, own in narrowed.items()}
        is_alike = types["left"] == types["right"]
        sides = ((join[side], own) for side, own in (keys if is_alike else narrowed).items())
        restricted = Restricted.of(self._rendered(part, join, edit), sides, probe)
        return Lookup([*filter(None, probes)], len(keys["left"]), restricted)

    def _of_subquery(self, part: _Operand) -> Lookup:
        node, probe, outer = part.node, self._probe, part.query.get("from_table")
        body, keys = node["subquery"]["node"], list[Tree]()
        inner: list[tuple[Tree, Sequence[Tree]]] = []
        if columns := probe.columns(body):
            rows: LinearQuery | None = LinearQuery(body, probe)
            is_in = node["subquery_type"] == "ANY" and node["comparison_type"] == "COMPARE_EQUAL"
            is_plain = len(columns) == 1 and not _NESTED.search(columns[0][1])
            keys = (
                [node["child"]]
                if is_in and is_plain and outer and probe.is_of(node["child"], outer)
                else []
            )
        else:
            source = body["from_table"]
            pairs = correlation(body, outer, probe) if outer else []
            own = [
                one
                for one in syntax.operands(body["where_clause"], "AND")
                if probe.is_of(one, source)
            ]
            rows = self._probe_of(
                [*(one[1] for one in pairs), *probe.used(source, body)], source, own
            )
            keys, own_keys = [one[2] for one in pairs], [one[1] for one in pairs]
            if outer and keys and probe.types(keys, outer) == probe.types(own_keys, source):
                inner.append((source, own_keys))
        edit = {"from_table": syntax.semi_join(outer, TOUCHED, keys)} if outer and keys else {}
        restricted = Restricted.of(
            self._rendered(part, part.query, edit), [(outer or {}, keys), *inner], probe
        )
        return Lookup([rows] if rows else [], len(keys), restricted, bool(columns and keys))

    def _probe_of(
        self, items: Sequence[Tree], source: Tree, conditions: Sequence[Tree] = ()
    ) -> "LinearQuery | None":
        query = syntax.select(items or [syntax.constant("INTEGER", "1")], source, conditions)
        return LinearQuery.of(query, self._probe)

    def _rendered(self, part: _Operand, node: Tree | None = None, edit: Tree | None = None) -> str:
        """The whole query for that part's term, with some fields of one `node` replaced."""
        edits = [(one, {"modifiers": [_NO_ROWS]}) for one in part.idle]
        edits += [(node, edit)] if node and edit else []
        before = [(one, {key: one[key] for key in new}) for one, new in edits]
        try:
            for one, new in edits:
                one.update(new)
            return self._probe.connection.render(self._tree)
        finally:
            for one, old in before:
                one.update(old)


def _lookups(join: Tree) -> list[Tree]:
    kind = join["join_type"]
    _require(kind in ("INNER", "FULL", *_LOOKUPS))
    return [
        join[side] for side in ("left", "right") if kind == "FULL" or _LOOKUPS.get(kind) == side
    ]


def _require(condition: object) -> None:
    if not condition:
        raise _NotLinearError
