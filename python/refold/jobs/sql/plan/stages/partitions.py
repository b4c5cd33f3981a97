"""Finds the keys by which a query's rows fall into partitions that do not see each other."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stages.linear import summaries
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stretch import select_aliases

# Over a small file, DuckDB gives these aggregates their rows in order, and scripts rely on that.
_SEES_ORDER = re.compile("first|last|arbitrary|list|array_agg|string_agg|group_concat|listagg")


class Partitioning(NamedTuple):
    """The keys of a query, which may be a chain of SELECTs with the same partitions."""

    # As the query itself would select them.
    keys: Sequence[Tree]
    # The SELECT that first parts the rows, and the keys as that has them.
    innermost: Tree
    inner_keys: Sequence[Tree]


def partitioning(query: Tree, probe: BindingProbe) -> Partitioning | None:
    """The longest chain is taken, so that only its last rows are stored."""
    if query["type"] != "SELECT_NODE" or query["cte_map"]["map"]:
        return None
    own = _own_keys(query, probe)
    if own == []:
        return None
    # What looks at one row at a time hands on the order of its subquery.
    stops = {"LIMIT_MODIFIER", *["ORDER_MODIFIER"] * (own is None)}
    if (inner := _below(query, stops, probe)) and (
        own is None or all(_among(k, own) for k in inner.keys)
    ):
        return inner
    return Partitioning(own, query, own) if own else None


def _below(query: Tree, stops: Set[str], probe: BindingProbe) -> Partitioning | None:
    """That of its one subquery, in its own terms, unless that has one of the modifiers `stops`.
    Groups are left to their cheaper rule."""
    source = query["from_table"]
    if (
        source["type"] != "SUBQUERY"
        or source["column_name_alias"]
        or _has_subquery(query["where_clause"])
    ):
        return None
    body = source["subquery"]["node"]
    is_cut = any(modifier["type"] in stops for modifier in body["modifiers"])
    if is_cut or not (inner := partitioning(body, probe)) or is_grouped(inner.innermost):
        return None
    outputs = [name.lower() for name, _ in probe.columns(body) or ()]
    names = [_output_of(key, body) for key in inner.keys]
    if any(outputs.count(name) != 1 for name in names):
        return None
    return inner._replace(keys=[*map(syntax.column, names)])


def _output_of(key: Tree, query: Tree) -> str:
    """The name under which the query hands on that key, if it does."""
    name = key["column_names"][0].lower() if len(key.get("column_names", ())) == 1 else ""
    for item in query["select_list"]:
        if _among(key, [item]):
            return syntax.item_name(item).lower()
        is_star = syntax.is_a(item, "STAR") and not (item["columns"] or item["relation_name"])
        if is_star and name not in syntax.mentions(item):
            return name
    return ""


def _own_keys(query: Tree, probe: BindingProbe) -> list[Tree] | None:
    """None if it looks at one row at a time."""
    calls, source = summaries(query, probe), query["from_table"]
    clauses = [
        query[key] for key in ("select_list", "group_expressions", "having", "qualify", "modifiers")
    ]
    if _has_subquery(clauses) or any(map(_sees_order, calls)) or len(query["group_sets"]) > 1:
        return []
    aliases = select_aliases(query)

    def meant(key: Tree, prefers_alias: bool = False) -> Tree:
        name = ".".join(key.get("column_names", ())).lower()
        is_alias = name in aliases and (prefers_alias or not probe.is_of(key, source))
        return aliases[name] if is_alias else key

    def positioned(keys: Sequence[Tree], prefers_alias: bool) -> list[Tree]:
        items = query["select_list"]
        has_star = syntax.has_star(items)
        kept = (key for key in keys if not (has_star and syntax.integer(key)))
        return [
            items[at - 1] if (at := syntax.integer(k)) else meant(k, prefers_alias) for k in kept
        ]

    lists = [[*map(meant, call["partitions"])] for call in calls if "partitions" in call]
    if query["aggregate_handling"] == "FORCE_AGGREGATES":
        lists.append(query["select_list"])
    elif is_grouped(query) or len(lists) < len(calls):
        lists.append(positioned(query["group_expressions"], False))
    kinds = {modifier["type"]: modifier for modifier in query["modifiers"]}
    if distinct := kinds.get("DISTINCT_MODIFIER"):
        lists.append(
            positioned(distinct["distinct_on_targets"], True) * ("ORDER_MODIFIER" in kinds)
        )
    if not lists:
        return None
    shared = (key for key in lists[0] if all(_among(key, other) for other in lists[1:]))
    return [key | {"alias": ""} for key in shared if probe.is_of(key, source)]


def _sees_order(call: Tree) -> bool:
    """Whether its value rests on the order in which rows come."""
    name = call["function_name"].lower()
    if not syntax.is_a(call, "WINDOW"):
        return bool(_SEES_ORDER.fullmatch(name)) and not call["order_bys"]["orders"]
    is_whole = all(
        call[end].startswith("UNBOUNDED") or "RANGE" in call[end] for end in ("start", "end")
    )
    is_aggregate = call["type"] == "WINDOW_AGGREGATE" and not _SEES_ORDER.fullmatch(name)
    return not (call["orders"] or (is_aggregate and is_whole))


def _has_subquery(tree: Tree | list[Tree] | None) -> bool:
    return any(syntax.is_a(node, "SUBQUERY") for node in syntax.walk(tree or {}))


def _among(key: Tree, others: Sequence[Tree]) -> bool:
    return _plain(key) in map(_plain, others)


def _plain(expression: Tree) -> Tree:
    plain: Tree = syntax.copy(expression) | {"alias": ""}
    for node in syntax.walk(plain):
        if syntax.is_a(node, "COLUMN_REF"):
            node["column_names"] = [name.lower() for name in node["column_names"]]
    return plain
