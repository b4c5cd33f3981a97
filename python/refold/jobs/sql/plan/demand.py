"""Which columns a query needs of the tables below it.

This goes by names, and errs towards more. `None` stands for all columns.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Set

from refold.jobs.sql.bind.expand import uses_of
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, mentions

Demand = Set[str] | None

# DuckDB names a second column `a` as `a_1`, so dropping one renames another.
_RENAMED = re.compile(r"(.*)_\d+")


def of_source(query: Tree, source: Tree, named: Set[str], wanted: Demand) -> Demand:
    """What `query` needs of `source`, given the columns `named` in it and those `wanted` of it."""
    alias = source["alias"].lower()
    everything = list(syntax.walk(query, lambda node: node is not source))
    whole_rows = ([name.lower() for name in node.get("column_names", ())] for node in everything)
    # `t.to_json()` is `to_json(t)`.
    methods = (
        mentions(node | {"arguments": []}) for node in everything if syntax.function_name(node)
    )
    if [alias] in whole_rows or {alias} in methods or any(map(_goes_by_position, everything)):
        return None
    plain = [item for item in query["select_list"] if _is_plain_star(item)]
    by_all = [order["expression"] for m in query["modifiers"] for order in m.get("orders", ())]
    harmless = {id(star) for star in [*plain, *filter(_is_order_by_all, by_all)]}
    own = {id(node) for node in syntax.own_level(list(syntax.children(query)))}
    for star in (node for node in everything if syntax.is_a(node, "STAR")):
        # What stands before a star may also be a column that holds a struct.
        covers = star["relation_name"].lower() == alias or id(star) in own
        if covers and id(star) not in harmless:
            return None
    if not any(star["relation_name"].lower() in ("", alias) for star in plain):
        return named
    if wanted is None or is_grouped(query) or any(map(_sees_all_columns, query["modifiers"])):
        return None
    return {*named, *wanted, *(m[1] for name in wanted if (m := _RENAMED.fullmatch(name)))}


def chosen(columns: Iterable[str], demand: Demand) -> list[str]:
    return [name for name in columns if demand is None or name.lower() in demand]


def of_tables(
    query: Tree, wanted: Demand, columns: Mapping[str, Iterable[str]]
) -> Iterator[tuple[str, list[str]]]:
    """Each table's stub in a step's query, with the columns that are needed of it."""
    if query["type"] == "SET_OPERATION_NODE":
        is_by_name = query["setop_type"] == "UNION_BY_NAME"
        branches = query["children"]
        if not is_by_name and not _line_up(branches, columns):
            wanted = None
        for branch in branches:
            yield from of_tables(branch, wanted, columns)
        return
    source = query["from_table"]
    named = mentions([child for child in syntax.children(query) if child is not source])
    demand = None if source["column_name_alias"] else of_source(query, source, named, wanted)
    if stub := syntax.stub_of(source, "t"):
        yield stub, chosen(columns[stub], demand)
    else:
        yield from of_tables(source["subquery"]["node"], demand, columns)


def of_stubs(query: Tree) -> dict[str, Demand]:
    """What a whole statement's `query` may need of each of its file tables."""
    found: dict[int, Demand] = {}
    _note_demands(query, None, found)
    stubs = {*syntax.table_stubs(query)}
    return {stub: _of_uses(uses_of(stub, query), found) for stub in stubs}


def _note_demands(query: Tree, wanted: Demand, found: dict[int, Demand]) -> None:
    """By their `id`, the tables whose use is understood get what is needed of them."""
    parts = [child for child in syntax.children(query) if child is not query["cte_map"]]
    nodes, below = [*syntax.own_level(parts)], dict[int, Demand]()
    if query["type"] == "SELECT_NODE":
        named = mentions(parts)
        for source in _plain_sources(query["from_table"]):
            inner = source["subquery"]["node"] if source["type"] == "SUBQUERY" else None
            needed = of_source(query, source, named, wanted)
            (below if inner else found)[id(inner or source)] = needed
    for node in nodes:
        if node.get("subquery_type") == "EXISTS":
            below[id(node["subquery"]["node"])] = frozenset()
        elif syntax.is_query(node):
            _note_demands(node, below.get(id(node)), found)
    for entry in reversed(query["cte_map"]["map"]):
        needed = (
            None if entry["value"]["aliases"] else _of_uses(uses_of(entry["key"], query), found)
        )
        _note_demands(entry["value"]["query_node"], needed, found)


def _plain_sources(source: Tree) -> Iterator[Tree]:
    """The tables and subqueries in a FROM clause whose columns go by their own names."""
    if source["type"] == "JOIN" and not source["alias"]:
        yield from _plain_sources(source["left"])
        yield from _plain_sources(source["right"])
    elif source["type"] in ("BASE_TABLE", "SUBQUERY") and not source["column_name_alias"]:
        yield source


def _of_uses(uses: Iterable[Tree], found: Mapping[int, Demand]) -> Demand:
    each = [found.get(id(use)) for use in uses]
    return None if None in each else {name for names in each for name in names or ()}


def _line_up(branches: list[Tree], columns: Mapping[str, Iterable[str]]) -> bool:
    """Whether all are `SELECT *` from tables with the same columns."""
    shapes = set()
    for branch in branches:
        if branch["type"] != "SELECT_NODE" or branch["where_clause"]:
            return False
        stub, items = syntax.stub_of(branch["from_table"], "t"), branch["select_list"]
        if not stub or len(items) > 1 or not _is_plain_star(items[0]) or mentions(items) != {""}:
            return False
        shapes.add((*columns[stub], *branch["from_table"]["column_name_alias"]))
    return len(shapes) == 1


def _is_plain_star(item: Tree) -> bool:
    return syntax.is_a(item, "STAR") and not item.get("columns")


def _is_order_by_all(key: Tree) -> bool:
    return syntax.is_a(key, "STAR") and key["columns"] and not (key["expr"] or key["exclude_list"])


def _goes_by_position(node: Tree) -> bool:
    return syntax.is_a(node, "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL"


def _sees_all_columns(modifier: Tree) -> bool:
    keys = [order["expression"] for order in modifier.get("orders", ())]
    is_positional = any(syntax.is_a(key, "STAR") or syntax.integer(key) for key in keys)
    return modifier["type"] == "DISTINCT_MODIFIER" or is_positional
