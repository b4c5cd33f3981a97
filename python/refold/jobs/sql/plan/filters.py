"""Moves the conditions that concern one table of a join down to that table."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stretch import Stretch

# By kind of join, the sides that a condition above it may move to, and those that its own may.
_SIDES = {
    "INNER": (("left", "right"), ("left", "right")),
    "LEFT": (("left",), ("right",)),
    "RIGHT": (("right",), ("left",)),
    "SEMI": (("left",), ("right",)),
    "ANTI": (("left",), ("right",)),
}


class JoinedTable(NamedTuple):
    """One table of a FROM clause, with the conditions that may move down to it."""

    source: Tree
    # The nodes and keys of the conditions that may move to it.
    conditions: Sequence[tuple[Tree, str]]


def leaves(query: Tree) -> list[JoinedTable]:
    """What the FROM clause joins. `USING SAMPLE` comes before WHERE."""
    found = list(_leaves(query["from_table"], [(query, "where_clause")]))
    return [JoinedTable(leaf.source, ()) for leaf in found] if query["sample"] else found


def _leaves(source: Tree, conditions: Sequence[tuple[Tree, str]]) -> Iterator[JoinedTable]:
    if source["type"] != "JOIN":
        yield JoinedTable(source, conditions)
        return
    above, own = free_sides(source)
    # A join with an alias hides the names of its tables.
    above = () if source["alias"] else above
    for side in ("left", "right"):
        allowed = [*conditions] * (side in above) + [(source, "condition")] * (side in own)
        yield from _leaves(source[side], allowed)


def free_sides(join: Tree) -> tuple[Sequence[str], Sequence[str]]:
    is_plain = join["ref_type"] in ("REGULAR", "CROSS", "NATURAL") and not join["sample"]
    return _SIDES.get(join["join_type"] if is_plain else "", ((), ()))


def take(
    leaf: JoinedTable, stretch: Stretch, aliases: Mapping[str, Tree], hidden: Set[str]
) -> list[Tree]:
    """Remove the conditions that `stretch` can apply, and give them in its terms."""
    taken = []
    for node, key in leaf.conditions:
        left = []
        for condition in syntax.operands(node[key], "AND"):
            if local := stretch.localise(condition, aliases, hidden):
                taken.append(local)
            else:
                left.append(condition)
                taken += _implied(condition, stretch, hidden)
        if node[key]:
            always = syntax.constant("BOOLEAN", "true") if key == "condition" else None
            node[key] = syntax.joined(left, "AND") or always
    return taken


def _implied(condition: Tree, stretch: Stretch, hidden: Set[str]) -> list[Tree]:
    """`(a AND x) OR (b AND y)` holds only for rows with `a OR b`."""
    branches = []
    for branch in syntax.operands(condition, "OR"):
        parts = (stretch.localise(part, {}, hidden) for part in syntax.operands(branch, "AND"))
        if not (local := syntax.joined(list(filter(None, parts)), "AND")):
            return []
        branches.append(local)
    return list(filter(None, [syntax.joined(branches, "OR")]))
