"""ORDER BY with LIMIT: the top rows of a table are among the top rows of its splits."""

from collections.abc import Mapping

from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.plan.stretch import Stretch, select_aliases

# With more, a split's top rows are most of its rows.
_MOST_ROWS = 100_000


def modifiers(query: Tree, stretch: Stretch, parameters: Mapping[str, object]) -> list[Tree]:
    """The ORDER BY and LIMIT for each split, or none if `query` does not allow them."""
    *ordering, limit = query["modifiers"] or [{}]
    if limit.get("limit_type") != "ROW_COUNT" or not limit["limit"]:
        return []
    counts = [_count(limit[key], parameters) for key in ("limit", "offset") if limit[key]]
    total = sum(_MOST_ROWS + 1 if count is None else count for count in counts)
    is_row_wise = not stretch.functions.natures(query["select_list"]) and not query["qualify"]
    if total > _MOST_ROWS or is_grouped(query) or not is_row_wise:
        return []
    if any(modifier["type"] != "ORDER_MODIFIER" for modifier in ordering):
        return []
    ordering = syntax.copy(ordering)
    for order in (order for modifier in ordering for order in modifier["orders"]):
        key = _meaning(order["expression"], query)
        order["expression"] = local = key and stretch.localise(key, select_aliases(query))
        if not local or not mentions(local):
            return []
    return [*ordering, limit | {"limit": syntax.constant("INTEGER", str(total)), "offset": None}]


def _count(expression: Tree, parameters: Mapping[str, object]) -> int | None:
    if syntax.is_a(expression, "PARAMETER"):
        text = str(parameters.get(expression["identifier"]))
        return int(text) if text.isdecimal() else None
    return syntax.integer(expression)


def _meaning(key: Tree, query: Tree) -> Tree | None:
    """A number is a position in the select list, and a bare name is first of all an alias."""
    items: list[Tree] = query["select_list"]
    stars = [node for node in syntax.own_level(items) if syntax.is_a(node, "STAR")]
    if position := syntax.integer(key):
        return None if stars else items[position - 1]
    is_plain = all(star in items and not (star["columns"] or star["rename_list"]) for star in stars)
    if not is_plain or any(star["replace_list"] or star["relation_name"] for star in stars):
        return None
    names = [name.lower() for name in key.get("column_names", ())]
    named = [item for item in items if [syntax.item_name(item).lower()] == names]
    if not named:
        # DuckDB looks through COLLATE for an alias, but then the key is not pure anyway.
        return key
    return named[0] if len(named) == 1 and not stars else None
