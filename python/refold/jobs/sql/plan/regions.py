"""The conditions of a step that hold a row's point against shapes that no row affects."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.geometry import CIRCLE, POLYGON
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.comparisons import ConditionPlace, conditions_of, is_constant

_PARAMETERS = {CIRCLE: ("lat", "lon", "lat0", "lon0", "metres"), POLYGON: ("lat", "lon", "corners")}
_LOGIC = {"CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"}


class Shape(NamedTuple):
    """One call of `within_distance` or `within_polygon`."""

    function: str
    # The row's latitude and longitude.
    point: Sequence[Tree]
    # The centre and the radius, or the corners.
    bounds: Sequence[Tree]


class Region(NamedTuple):
    """A condition that joins shapes on one point by `AND`, `OR` and `NOT`.

    It is NULL for a point that is no place, and changes only at the boundary of one of its shapes.
    """

    place: ConditionPlace
    condition: Tree
    shapes: Sequence[Shape]

    @property
    def point(self) -> list[Tree]:
        return [*self.shapes[0].point]

    @property
    def values(self) -> list[Tree]:
        """Those of which a zone map keeps the extremes: the point, as the macros see it."""
        lat, lon = self.point
        return [syntax.function("refold_latitude", lat), syntax.function("refold_longitude", lon)]

    @property
    def bounds(self) -> list[Tree]:
        return [bound for shape in self.shapes for bound in shape.bounds]

    def with_calls(self, calls: Sequence[Tree]) -> Tree:
        """The condition with these in the place of its shapes."""
        condition: Tree = syntax.copy(self.condition)
        for old, new in zip(_operands(condition), calls, strict=True):
            syntax.replace(old, new)
        return condition

    def at(self, point: Sequence[Tree]) -> Tree:
        """The condition for another point."""
        calls = [syntax.function(one.function, *point, *one.bounds) for one in self.shapes]
        return self.with_calls(calls)


def regions(
    query: Tree, functions: Functions, is_bound: Callable[[Tree], bool] = is_constant
) -> Iterator[Region]:
    for place, condition in conditions_of(query):
        found = [_shape(one, functions, is_bound) for one in _operands(condition)]
        shapes = [*filter(None, found)]
        if len(shapes) == len(found) and all(one.point == shapes[0].point for one in shapes):
            yield Region(place, condition, shapes)


def _operands(condition: Tree) -> list[Tree]:
    if condition["type"] not in _LOGIC:
        return [condition]
    return [one for child in condition["children"] for one in _operands(child)]


def _shape(call: Tree, functions: Functions, is_bound: Callable[[Tree], bool]) -> Shape | None:
    name = syntax.function_name(call)
    if name not in _PARAMETERS or len(call["qualified_name"]["path"]) > 1:
        return None
    names = _PARAMETERS[name]
    pairs = zip(names, call["arguments"], strict=False)
    given = {one["name"].lower() or positional: one["expression"] for positional, one in pairs}
    if given.keys() != {*names} or not functions.is_geometry(name):
        return None
    lat, lon, *bounds = (given[one] for one in names)
    if name == CIRCLE and is_bound(lat) and is_bound(lon):
        # A distance is the same from either end.
        (lat, lon), bounds[:2] = bounds[:2], (lat, lon)
    are_fixed = all(is_bound(_without_lambda_names(one)) for one in bounds)
    is_shape = are_fixed and not (is_bound(lat) and is_bound(lon))
    return Shape(name, (lat, lon), bounds) if is_shape else None


def _without_lambda_names(expression: Tree) -> Tree:
    """Corners may be computed, as by a list comprehension, whose variable is no column."""
    if not any(syntax.is_a(node, "LAMBDA") for node in syntax.walk(expression)):
        return expression
    closed: Tree = syntax.copy(expression)
    for node in syntax.walk(closed):
        if syntax.is_a(node, "LAMBDA") and node["syntax_type"] == "LAMBDA_KEYWORD":
            own = [[name] for name in syntax.mentions(node["lhs"])]
            for use in syntax.walk(node):
                if [name.lower() for name in use.get("column_names", ())] in own:
                    syntax.replace(use, syntax.constant("INTEGER", "0"))
    return closed
