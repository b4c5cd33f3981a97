"""The conditions of a step that hold some value of a row against bounds that no row affects."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, mentions

_OPERATORS = {
    f"COMPARE_{name}"
    for name in ("EQUAL", "LESSTHAN", "GREATERTHAN", "LESSTHANOREQUALTO", "GREATERTHANOREQUALTO")
}
# The number of a SELECT in reading order, and of a condition in its WHERE.
ConditionPlace = tuple[int, int]
# Types within one of these compare in their own order, whichever is cast to which.
_FAMILIES = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)",
    "moment": r"DATE|TIMESTAMP(_[MN]?S| WITH TIME ZONE)?",
    "time": "TIME",
    "text": "VARCHAR",
}


def family_of(kind: str) -> str | None:
    return next((name for name, kinds in _FAMILIES.items() if re.fullmatch(kinds, kind)), None)


class Comparison(NamedTuple):
    """A condition that holds a value of a row against bounds."""

    place: ConditionPlace
    condition: Tree
    # Its key in `condition`.
    side: str

    @property
    def value(self) -> Tree:
        value: Tree = self.condition[self.side]
        return value

    @property
    def values(self) -> list[Tree]:
        """Those of which a zone map keeps the extremes."""
        return [self.value]

    @property
    def bounds(self) -> list[Tree]:
        keys = ("lower", "upper", "left", "right")
        return [self.condition[key] for key in keys if key in self.condition and key != self.side]

    @property
    def is_closed(self) -> bool:
        """Whether it can hold between two values for which it fails."""
        return self.condition["type"] in ("COMPARE_EQUAL", "COMPARE_BETWEEN")


def is_constant(expression: Tree) -> bool:
    return not mentions(expression)


def conditions_of(query: Tree) -> Iterator[tuple[ConditionPlace, Tree]]:
    """What `AND` joins in each `WHERE`."""
    for number, select in enumerate(syntax.selects(query)):
        for at, condition in enumerate(syntax.operands(select["where_clause"], "AND")):
            yield (number, at), condition


def comparisons(
    query: Tree, is_bound: Callable[[Tree], bool] = is_constant
) -> Iterator[Comparison]:
    for place, condition in conditions_of(query):
        sides = ("left", "right") if condition["type"] in _OPERATORS else ()
        for side in ("input",) if syntax.is_a(condition, "BETWEEN") else sides:
            found = Comparison(place, condition, side)
            if all(map(is_bound, found.bounds)) and not is_bound(found.value):
                yield found


def with_conditions(query: Tree, replacements: Mapping[ConditionPlace, Tree | None]) -> Tree:
    """A copy with others in their places, or with none."""
    copy: Tree = syntax.copy(query)
    for number, select in enumerate(syntax.selects(copy)):
        given = enumerate(syntax.operands(select["where_clause"], "AND"))
        if any(place[0] == number for place in replacements):
            kept = (replacements.get((number, at), condition) for at, condition in given)
            select["where_clause"] = syntax.joined([*filter(None, kept)], "AND")
    return copy
