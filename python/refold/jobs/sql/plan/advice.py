"""Notes on a region: that one of its shapes is none, or how to sort its table by place."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator

import duckdb

from refold.jobs.sql.bind import expand, geometry
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.regions import Region
from refold.jobs.sql.plan.stretch import select_aliases

# By a function, SQL that is NULL if its bounds make no shape, and why they may not.
_FAULTS = {
    geometry.CIRCLE: (
        "refold_latitude({}) + refold_longitude({}) + refold_angle({})",
        "its centre is no place or its radius no number",
    ),
    geometry.POLYGON: (
        "refold_segments({})",
        "a corner is no place or there are fewer than three",
    ),
}
# By a format, the file to write and its options. A row group is the least that can be skipped.
_TARGETS = {
    "csv": ("sorted.csv", ""),
    "parquet": ("sorted.parquet", " (ROW_GROUP_SIZE 16384)"),
    "json": ("sorted.jsonl", ""),
}


def on_shapes(region: Region, connection: Connection) -> Iterator[str]:
    """A longitude that stands first is often no latitude, and the answer is then silently empty."""
    for function, _, bounds in region.shapes:
        test, fault = _FAULTS[function]
        spelt = (expand.sql_of(bound, connection) for bound in bounds)
        with contextlib.suppress(duckdb.Error):
            if connection.rows(f"SELECT {test.format(*spelt)} IS NULL")[0][0]:
                yield f"{function} is NULL for every row, since {fault}. The latitude comes first"


def on_sorting(region: Region, source: Tree, table: Table, connection: Connection) -> str:
    """`source` is what the region's `SELECT` reads: the `table`, or subqueries over it."""
    problem = f"the rows of {table.name} are not clustered by place, so each shape reads them all"
    point = ", ".join(expand.sql_of(_over_table(one, source), connection) for one in region.point)
    with contextlib.suppress(duckdb.Error):
        connection.describe(sql := f"SELECT {point} FROM {table.empty(table.columns)}")
        if syntax.RESERVED not in point and not connection.parameters_in(sql):
            query = f"FROM {syntax.call(*_reader(table))} ORDER BY {geometry.KEY}({point})"
            return f"{problem}. To sort them: COPY ({query}) TO {_target(table)}"
    return f"{problem}. Sort them by {geometry.KEY} of their latitude and longitude"


def _over_table(value: Tree, source: Tree) -> Tree:
    """The `value` with the columns of subqueries replaced by their definitions."""
    value, query = syntax.copy(value), source.get("subquery", {}).get("node", {})
    aliases = select_aliases(query) if "select_list" in query else {}
    for column in [node for node in syntax.walk(value) if syntax.is_a(node, "COLUMN_REF")]:
        names = column["column_names"]
        if len(names) > 1 and names[0].lower() == source["alias"].lower():
            del names[0]
        if item := aliases.get(names[0].lower()):
            item = syntax.copy(item) | {"alias": ""}
            for field in names[1:]:
                item = syntax.function("struct_extract", item, syntax.constant("STRING", field))
            syntax.replace(column, item)
    return _over_table(value, query["from_table"]) if "select_list" in query else value


def _reader(table: Table) -> tuple[str, object, dict[str, object]]:
    function, patterns, options = table.reference
    return function, patterns if len(patterns) > 1 else patterns[0], options


def _target(table: Table) -> str:
    """A file in the table's own format, unless the table would then take it in."""
    patterns = [os.path.abspath(pattern) for pattern in table.reference.patterns]
    own = _TARGETS.get(table.reference.format, _TARGETS["parquet"])
    for name, options in (own, *_TARGETS.values()):
        if not any(fnmatch.fnmatch(os.path.abspath(name), one) for one in patterns):
            return syntax.literal(name) + options
    return syntax.literal(f"../{own[0]}") + own[1]
