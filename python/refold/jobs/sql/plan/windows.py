"""The rule that finds a step's windows: ranges and regions of values by which rows are clustered.

Such a condition is taken out of the step's identity, so that results outlast a move of its bounds.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import TIMESTAMPTZ, Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan import advice, demand
from refold.jobs.sql.plan.comparisons import (
    Comparison,
    ConditionPlace,
    comparisons,
    family_of,
    with_conditions,
)
from refold.jobs.sql.plan.operators import Operator, Rows, ScanWindow, TableScan, WindowCondition
from refold.jobs.sql.plan.regions import Region, regions
from refold.jobs.sql.plan.statistics import Clustering, Statistics

# Both edges are computed in every run, so splits are smaller than a table's others. Below the
# smallest limit, starting a task takes longer than its rows do.
_FINER, _SMALLEST_LIMIT = 4, 1 << 20
# Of n splits, a region's boundary crosses a few times √n. So it needs about this many.
_BOUNDARY_SPLITS = 2048

_Test = Comparison | Region


class Zone(enum.IntEnum):
    """The position of rows relative to a window. A node is in the highest zone of its splits."""

    INSIDE = 0
    # Inside, but for rows in which a value is NULL.
    WITH_NULLS = 1
    EDGE = 2
    OUTSIDE = 3


class WindowSearch(NamedTuple):
    """The window that a step has on one table, if any, and notes on its regions."""

    window: ScanWindow | None
    notes: Sequence[str]


def window_of(
    step: Operator, stub: str, functions: Functions, statistics: Statistics, connection: Connection
) -> WindowSearch:
    table = step.scans[stub].table
    areas = [*regions(step.tree, functions)]
    every: list[_Test] = [*comparisons(step.tree), *areas]
    reading = [stub in syntax.table_stubs(select) for select in syntax.selects(step.tree)]
    idle = [one.place for one in every if not reading[one.place[0]]]
    notes = [note for region in areas for note in advice.on_shapes(region, connection)]

    def as_condition(test: _Test) -> WindowCondition | None:
        # The other conditions count only if they keep out rows on which a value would fail.
        for is_guarded in (False, True):
            query = _values_query(step.tree, test, every, is_guarded)
            values = _values(step, query, connection)
            found = statistics.clustering(values, stub)
            if found is not Clustering.FAILING:
                break
        if isinstance(test, Comparison):
            return _typed(step, test, query, connection) if found is Clustering.CLUSTERED else None
        if found is Clustering.SCATTERED:
            notes.append(advice.on_sorting(test, query["from_table"], table, connection))
        return WindowCondition(test, values, "DOUBLE") if found is Clustering.CLUSTERED else None

    conditions = [*filter(None, (as_condition(one) for one in every if one.place not in idle))]
    if not conditions:
        return WindowSearch(None, notes)
    coarse_limit = max(table.fine_limit(), _FINER * _SMALLEST_LIMIT)
    limit = coarse_limit // _FINER
    if any(isinstance(one.test, Region) for one in conditions):
        limit = min(limit, max(1 << (table.size // _BOUNDARY_SPLITS).bit_length(), _SMALLEST_LIMIT))
    window = ScanWindow(conditions, idle, step, limit, coarse_limit)
    bare = in_zones(step, window, [Zone.INSIDE] * len(conditions), connection)
    return WindowSearch(window._replace(bare=bare), notes)


def in_zones(
    step: Operator, window: ScanWindow, zones: Sequence[Zone], connection: Connection
) -> Operator:
    """The step with only the conditions that rows in these zones must still meet."""
    replaced: dict[ConditionPlace, Tree | None] = dict.fromkeys(window.idle)
    for (test, _, _), zone in zip(window.conditions, zones, strict=True):
        if zone is not Zone.EDGE:
            are_known = syntax.joined([*map(syntax.is_not_null, test.values)], "AND")
            replaced[test.place] = are_known if zone else None
    query = with_conditions(step.tree, replaced)
    scans = _scans(step, query)
    return dataclasses.replace(step, tree=query, sql=connection.render(query), scans=scans)


def _values_query(query: Tree, test: _Test, every: Sequence[_Test], is_guarded: bool) -> Tree:
    is_kept = ("COMPARE_EQUAL",) if is_guarded else ()
    gone = [one for one in every if one is test or one.condition["type"] not in is_kept]
    tree = with_conditions(query, dict.fromkeys(one.place for one in gone))
    select = syntax.selects(tree)[test.place[0]]
    guards = syntax.operands(select["where_clause"], "AND") if is_guarded else []
    return syntax.select(test.values, select["from_table"], guards)


def _typed(
    step: Operator, comparison: Comparison, query: Tree, connection: Connection
) -> WindowCondition | None:
    """None unless the value and its bounds compare in the value's own order."""
    sides = query | {"select_list": [comparison.value, *comparison.bounds]}
    with contextlib.suppress(duckdb.Error):
        described = connection.describe(_values(step, sides, connection).over_nothing())
        kind, *others = (kind for _, kind in described)
        family = family_of(kind)
        for bound, other in zip(comparison.bounds, others, strict=True):
            is_spelt = other == "VARCHAR" and bound["class"] in ("CONSTANT", "PARAMETER")
            if family_of(other) != family and not is_spelt:
                return None
        if (
            family == "text"
            and connection.rows("SELECT current_setting('default_collation')")[0][0]
        ):
            return None
        if kind.startswith("TIMESTAMP") and kind != TIMESTAMPTZ and TIMESTAMPTZ in others:
            # An hour that the clocks skip comes out after the next one starts.
            zoned = f"CAST({expand.sql_of(comparison.value, connection)} AS {TIMESTAMPTZ})"
            query, kind = query | {"select_list": [connection.expression(zoned)]}, TIMESTAMPTZ
        return WindowCondition(comparison, _values(step, query, connection), kind)
    return None


def _values(step: Operator, query: Tree, connection: Connection) -> Rows:
    return Rows(query, connection.render(query), scans=_scans(step, query))


def _scans(step: Operator, query: Tree) -> Mapping[str, TableScan]:
    """Those of another `query` over the tables of `step`."""
    tables = {stub: step.scans[stub].table for stub in syntax.table_stubs(query)}
    used = demand.of_tables(query, None, {stub: table.columns for stub, table in tables.items()})
    return {stub: TableScan(tables[stub], names) for stub, names in used}
