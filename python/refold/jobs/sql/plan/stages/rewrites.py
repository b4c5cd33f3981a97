"""Spells `PIVOT`, `DISTINCT` and `UNION` as the `GROUP BY` that they are, which has a rule."""

from refold.jobs.sql.bind.functions import Nature
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stages.probe import BindingProbe

# Each is an aggregate with a filter, which is slow for many.
_MOST_PIVOTED = 64
_BY_ALL = {"aggregate_handling": "FORCE_AGGREGATES"}


def pivot_as_groups(pivot: Tree, probe: BindingProbe) -> Tree | None:
    """A source that gives the same rows, if it turns one column's texts into plain aggregates."""
    whole = syntax.select([syntax.star()], pivot | {"column_name_alias": []})
    calls, columns = pivot["aggregates"], probe.columns(whole)
    if len(pivot["pivots"]) != 1 or not (calls and columns):
        return None
    [keys], entries = [pivot["pivots"][0]["pivot_expressions"]], pivot["pivots"][0]["entries"]
    texts = [
        (entry["star_expr"] or {}).get("literal", {}).get("kind") == "STRING" for entry in entries
    ]
    natures = {probe.functions.nature(syntax.function_name(call)) for call in calls}
    count, kinds = len(entries) * len(calls), probe.types(keys, pivot["source"])
    if not all(texts) or natures != {Nature.AGGREGATE} or not 0 < count <= _MOST_PIVOTED:
        return None
    if kinds != ["VARCHAR"] or any(call["filter"] for call in calls):
        return None
    equal = {"class": "COMPARISON", "type": "COMPARE_EQUAL", "left": keys[0]}
    items = [syntax.column(name) for name, _ in columns[:-count]]
    items += (
        call | {"filter": equal | {"right": one["star_expr"]}} for one in entries for call in calls
    )
    named = [item | {"alias": name} for item, (name, _) in zip(items, columns, strict=True)]
    text = probe.connection.render(syntax.select(named, pivot["source"]) | _BY_ALL)
    query = probe.connection.parse(text)
    if not query or probe.columns(query) != columns:
        return None
    return syntax.subquery(query, pivot["alias"], pivot["column_name_alias"])


def distinct_as_groups(query: Tree, probe: BindingProbe) -> Tree | None:
    """A query that gives the same rows, if it is a `SELECT DISTINCT` or a `UNION`."""
    distinct = [one for one in query["modifiers"] if one["type"] == "DISTINCT_MODIFIER"]
    is_union = query.get("setop_type", "").startswith("UNION") and not query["setop_all"]
    if not (is_union or (distinct and not distinct[0]["distinct_on_targets"])):
        return None
    if not (columns := probe.columns(query)):
        return None
    if not (outer := outer_modifiers(query, columns)) or outer[1]:
        return None
    every: Tree = query | {"modifiers": []} | ({"setop_all": True} if is_union else {})
    names = column_names(len(columns))
    groups = (
        syntax.select([*map(syntax.column, names)], syntax.subquery(every, "t", names)) | _BY_ALL
    )
    return picked(columns, syntax.subquery(groups, "t")) | {"modifiers": outer[0]}


def outer_modifiers(query: Tree, columns: Columns) -> tuple[list[Tree], list[Tree]] | None:
    """Its ORDER BY and LIMIT for a query over its rows, and the further columns that those need.

    None if it sorts by a name that two of its columns have.
    """
    modifiers = [
        syntax.copy(one) for one in query["modifiers"] if one["type"] != "DISTINCT_MODIFIER"
    ]
    names, hidden = [name.lower() for name, _ in columns], list[Tree]()
    for order in (order for modifier in modifiers for order in modifier.get("orders", ())):
        key = order["expression"]
        if len(parts := key.get("column_names", ())) == 1 and parts[0].lower() in names:
            if names.count(parts[0].lower()) > 1:
                return None
            continue
        if key["class"] in ("CONSTANT", "POSITIONAL_REFERENCE") or (
            syntax.is_a(key, "STAR") and not key["expr"]
        ):
            continue
        order["expression"] = syntax.column(syntax.stub("o", len(columns) + len(hidden)))
        hidden.append(key)
    return modifiers, hidden


def without_ties(order: Tree, width: int) -> Tree:
    """That ORDER BY, and then all the query's columns, so that each reading gives one order."""
    if any(syntax.is_a(one["expression"], "STAR") for one in order["orders"]):
        return order
    plain = {"type": "ASCENDING", "null_order": "ORDER_DEFAULT"}
    more = (plain | {"expression": syntax.constant("INTEGER", str(at + 1))} for at in range(width))
    return order | {"orders": [*order["orders"], *more]}


def column_names(count: int) -> list[str]:
    return [syntax.stub("o", index) for index in range(count)]


def picked(columns: Columns, source: Tree) -> Tree:
    """A query that gives the first of the `column_names` of `source` the names of `columns`."""
    pairs = zip(column_names(len(columns)), columns, strict=True)
    return syntax.select([syntax.column(own, alias=name) for own, (name, _) in pairs], source)
