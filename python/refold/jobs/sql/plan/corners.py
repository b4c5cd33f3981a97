"""Puts one text constant in the place of a polygon's list of corners.

A list takes thousands of nodes, and the planner copies, prints and binds its query many times.
"""

import contextlib

import duckdb

from refold.jobs.sql.bind import expand, geometry
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.regions import regions


def as_text(query: Tree, functions: Functions, connection: Connection) -> Tree:
    """The macro casts its corners to DOUBLE, whose text is exact."""
    if not functions.is_geometry(geometry.POLYGON):
        return query
    copy: Tree = syntax.copy(query)
    shapes = [shape for region in regions(copy, functions) for shape in region.shapes]
    for corners in (shape.bounds[0] for shape in shapes if shape.function == geometry.POLYGON):
        if syntax.function_name(corners) and not functions.natures(corners):
            with contextlib.suppress(duckdb.Error):
                sql = f"SELECT ({expand.sql_of(corners, connection)})::DOUBLE[][]::VARCHAR"
                if text := connection.rows(sql)[0][0]:
                    syntax.replace(corners, syntax.constant("STRING", text))
    return copy
