"""Finds the equalities by which a join or a subquery ties two sources together."""

from collections.abc import Iterator

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.filters import free_sides
from refold.jobs.sql.plan.stages.probe import BindingProbe

_EQUAL = "COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"
# A source, and an expression over it.
_Key = tuple[Tree, Tree]


def of_join(join: Tree, probe: BindingProbe) -> list[tuple[Tree, Tree]]:
    """Each with its left and its right side."""
    found = _equalities(join["condition"], join["left"], join["right"], probe, False)
    return [
        *((a, b) for _, a, b in found),
        *((syntax.column(n), syntax.column(n)) for n in join["using_columns"]),
    ]


def correlation(query: Tree, outer: Tree, probe: BindingProbe) -> list[tuple[Tree, Tree, Tree]]:
    """The conditions that equate a subquery's rows with those of the `outer` source. Each is given
    with its inner and its outer side."""
    aliases = {item["alias"].lower() for item in query["select_list"]}
    found = _equalities(query["where_clause"], query["from_table"], outer, probe, True)
    return [one for one in found if not syntax.mentions(one[2]) & aliases]


def equated(query: Tree, probe: BindingProbe) -> Iterator[tuple[_Key, _Key]]:
    """Pairs of keys in a SELECT. Rows with another second key make no difference to the first's."""
    source = query["from_table"]
    for one in syntax.operands(query["where_clause"], "AND"):
        if one["type"] in _EQUAL:
            yield (source, one["left"]), (source, one["right"])
            yield (source, one["right"]), (source, one["left"])
    for node in syntax.own_level([source, *query["select_list"], query["where_clause"] or {}]):
        body = node["subquery"]["node"] if syntax.is_a(node, "SUBQUERY") else {}
        if node.get("type") == "JOIN":
            for left, right in of_join(node, probe):
                a, b, narrowed = (node["left"], left), (node["right"], right), free_sides(node)[1]
                yield from [(a, b)] * ("right" in narrowed) + [(b, a)] * ("left" in narrowed)
        elif "from_table" in body and not _is_in_join(node, source):
            for _, inner, outer in correlation(body, source, probe):
                yield (source, outer), (body["from_table"], inner)


def _is_in_join(node: Tree, source: Tree) -> bool:
    return any(one is node for one in syntax.walk(source))


def _equalities(
    condition: Tree | None, first: Tree, second: Tree, probe: BindingProbe, hides: bool
) -> list[tuple[Tree, Tree, Tree]]:
    """Its parts that equate two sources, with their sides. The `first` may be one that `hides`."""
    return [
        (one, a, b)
        for one in syntax.operands(condition, "AND")
        if one["type"] in _EQUAL
        for a, b in ((one["left"], one["right"]), (one["right"], one["left"]))
        if probe.is_of(a, first, None if hides else second) and probe.is_of(b, second, first)
    ]
