"""Writes out the geometry macros in a window's queries, so that a worker plans each only once.

DuckDB binds a query anew each time if it has a macro or a parameter. That takes longer than the
rows of a small split do.
"""

import dataclasses

from refold.jobs.sql.bind import expand, geometry
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.comparisons import ConditionPlace, with_conditions
from refold.jobs.sql.plan.operators import Operator, WindowCondition
from refold.jobs.sql.plan.regions import Region, Shape, regions

_CIRCLE = "within_distance(lat, lon, lat0, lon0, metres)"
# `within_polygon` for a box that is known, which spares each row the lambdas that carry it.
_POLYGON = """
    CASE WHEN refold_latitude(lat) + refold_longitude(lon) IS NULL THEN NULL
         WHEN refold_latitude(lat) NOT BETWEEN known['south'] AND known['north']
              OR refold_longitude(lon) NOT BETWEEN known['west'] AND known['east'] THEN false
         ELSE refold_is_enclosed([(
             refold_latitude(lat), refold_longitude(lon),
             refold_bands(corners)['bands'][refold_band(refold_longitude(lon), known)]
         )]) END"""
_BOX = "STRUCT(south DOUBLE, north DOUBLE, west DOUBLE, east DOUBLE)"


def with_shapes_inlined(step: Operator, functions: Functions, connection: Connection) -> Operator:
    """Only its `sql` changes."""
    calls: dict[str, str] = {}
    replaced: dict[ConditionPlace, Tree | None] = {}
    for region in regions(step.tree, functions):
        own = {
            syntax.stub("z", number): _inlined(shape, connection)
            for number, shape in enumerate(region.shapes, start=len(calls))
        }
        replaced[region.place] = region.with_calls([*map(syntax.column, own)])
        calls |= own
    if not calls:
        return step
    sql = connection.render(with_conditions(step.tree, replaced))
    return dataclasses.replace(step, sql=syntax.fill(sql, calls))


def inlined_values(condition: WindowCondition, connection: Connection) -> Operator:
    """The query of its zone map. Only its `sql` changes."""
    test, values, _ = condition
    if not isinstance(test, Region):
        return values
    points = connection.render(values.tree | {"select_list": test.point})
    lat, lon = geometry.inlined("refold_latitude(y)"), geometry.inlined("refold_longitude(x)")
    return dataclasses.replace(values, sql=f"SELECT {lat}, {lon} FROM ({points}) AS t(y, x)")


def _inlined(shape: Shape, connection: Connection) -> str:
    """The macros cast their bounds to DOUBLE, whose text is exact."""

    def as_literals(*expressions: str) -> list[str]:
        [row] = connection.rows(f"SELECT {', '.join(f'{one}::VARCHAR' for one in expressions)}")
        return [*map(syntax.literal, row)]

    lat, lon, *bounds = (expand.sql_of(one, connection) for one in (*shape.point, *shape.bounds))
    if shape.function == geometry.CIRCLE:
        lat0, lon0, metres = as_literals(*(f"({bound})::DOUBLE" for bound in bounds))
        return geometry.inlined(_CIRCLE, lat=lat, lon=lon, lat0=lat0, lon0=lon0, metres=metres)
    [corners] = as_literals(f"({bounds[0]})::DOUBLE[][]")
    [box] = as_literals(f"refold_box(refold_segments({corners}))")
    return geometry.inlined(_POLYGON, lat=lat, lon=lon, corners=corners, known=f"{box}::{_BOX}")
