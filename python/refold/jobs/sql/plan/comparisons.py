"""The conditions of a step that hold some value of a row against bounds that no row affects."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.stretch import mentions

_OPERATORS = {
    f"COMPARE_{name}"
    for name in ("EQUAL", "LESSTHAN", "GREATERTHAN", "LESSTHANOREQUALTO", "GREATERTHANOREQUALTO")
}
# The number of a SELECT in reading order, and of a condition in its WHERE.
Place = tuple[int, int]


class Comparison(NamedTuple):
    place: Place
    condition: Tree
    # Its key in `condition`.
    side: str

    @property
    def value(self) -> Tree:
        value: Tree = self.condition[self.side]
        return value

    @property
    def bounds(self) -> list[Tree]:
        keys = ("lower", "upper", "left", "right")
        return [self.condition[key] for key in keys if key in self.condition and key != self.side]

    @property
    def is_closed(self) -> bool:
        """Whether it can hold between two values for which it fails."""
        return self.condition["type"] in ("COMPARE_EQUAL", "COMPARE_BETWEEN")


def comparisons(
    query: Tree, is_bound: Callable[[Tree], bool] = lambda tree: not mentions(tree)
) -> Iterator[Comparison]:
    for number, select in enumerate(syntax.selects(query)):
        for at, condition in enumerate(syntax.operands(select["where_clause"], "AND")):
            sides = ("left", "right") if condition["type"] in _OPERATORS else ()
            for side in ("input",) if syntax.is_a(condition, "BETWEEN") else sides:
                found = Comparison((number, at), condition, side)
                if all(map(is_bound, found.bounds)) and not is_bound(found.value):
                    yield found


def with_conditions(query: Tree, replacements: Mapping[Place, Tree | None]) -> Tree:
    """A copy with others in their places, or with none."""
    copy: Tree = syntax.copy(query)
    for number, select in enumerate(syntax.selects(copy)):
        given = enumerate(syntax.operands(select["where_clause"], "AND"))
        if any(place[0] == number for place in replacements):
            kept = (replacements.get((number, at), condition) for at, condition in given)
            select["where_clause"] = syntax.joined([*filter(None, kept)], "AND")
    return copy
