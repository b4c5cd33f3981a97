"""The rule that finds a step's windows: range conditions on values by which rows are clustered.

Such a condition is taken out of the step's identity, so that results outlast a move of its bounds.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Mapping, Sequence

import duckdb

from refold.jobs.sql.bind import expand
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.comparisons import (
    Comparison,
    ConditionPlace,
    comparisons,
    family_of,
    with_conditions,
)
from refold.jobs.sql.plan.operators import Operator, RangeCondition, Rows, ScanWindow, TableScan
from refold.jobs.sql.plan.statistics import Clustering, Statistics

# Both edges are computed in every run, so splits are smaller than a table's others.
_FINER, _SMALLEST_LIMIT = 4, 128 << 10
_ZONED = "TIMESTAMP WITH TIME ZONE"


class Zone(enum.IntEnum):
    """Where rows stand to a range condition. A node is in the highest zone of its splits."""

    INSIDE = 0
    # Inside, but for rows in which the value is NULL.
    WITH_NULLS = 1
    EDGE = 2
    OUTSIDE = 3


def window_of(
    step: Operator, stub: str, statistics: Statistics, connection: Connection
) -> ScanWindow | None:
    """The one that `step` has on the table `stub`, if any."""
    limit = max(step.scans[stub].table.fine_limit() // _FINER, _SMALLEST_LIMIT)
    every = list(comparisons(step.tree))
    reading = [stub in _stubs(select) for select in syntax.selects(step.tree)]
    idle = [one.place for one in every if not reading[one.place[0]]]

    def as_condition(comparison: Comparison) -> RangeCondition | None:
        # The other conditions count only if they keep out rows on which the value would fail.
        for is_guarded in (False, True):
            query = _value_query(step.tree, comparison, every, is_guarded)
            found = statistics.clustering(_values(step, query, connection), stub, limit)
            if found is not Clustering.FAILING:
                is_clustered = found is Clustering.CLUSTERED
                return _typed(step, comparison, query, connection) if is_clustered else None
        return None

    conditions = [*filter(None, (as_condition(one) for one in every if one.place not in idle))]
    if not conditions:
        return None
    window = ScanWindow(conditions, idle, step, limit)
    return window._replace(bare=in_zones(step, window, [Zone.INSIDE] * len(conditions), connection))


def in_zones(
    step: Operator, window: ScanWindow, zones: Sequence[Zone], connection: Connection
) -> Operator:
    """The step with only the conditions that rows in these zones must still meet."""
    replaced: dict[ConditionPlace, Tree | None] = dict.fromkeys(window.idle)
    for (comparison, _, _), zone in zip(window.conditions, zones, strict=True):
        if zone is not Zone.EDGE:
            replaced[comparison.place] = syntax.is_not_null(comparison.value) if zone else None
    query = with_conditions(step.tree, replaced)
    scans = _scans(step, query)
    return dataclasses.replace(step, tree=query, sql=connection.render(query), scans=scans)


def _value_query(
    query: Tree, comparison: Comparison, every: Sequence[Comparison], is_guarded: bool
) -> Tree:
    is_kept = ("COMPARE_EQUAL",) if is_guarded else ()
    gone = [one for one in every if one is comparison or one.condition["type"] not in is_kept]
    tree = with_conditions(query, dict.fromkeys(one.place for one in gone))
    select = syntax.selects(tree)[comparison.place[0]]
    guards = syntax.operands(select["where_clause"], "AND") if is_guarded else []
    return syntax.select([comparison.value], select["from_table"], guards)


def _typed(
    step: Operator, comparison: Comparison, query: Tree, connection: Connection
) -> RangeCondition | None:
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
        if kind.startswith("TIMESTAMP") and kind != _ZONED and _ZONED in others:
            # An hour that the clocks skip comes out after the next one starts.
            zoned = f"SELECT CAST({expand.sql_of(comparison.value, connection)} AS {_ZONED})"
            parsed, kind = connection.parse(zoned), _ZONED
            assert parsed
            query = query | {"select_list": parsed["select_list"]}
        return RangeCondition(comparison, _values(step, query, connection), kind)
    return None


def _values(step: Operator, query: Tree, connection: Connection) -> Rows:
    return Rows(query, connection.render(query), scans=_scans(step, query))


def _scans(step: Operator, query: Tree) -> Mapping[str, TableScan]:
    """Those of another `query` over the tables of `step`."""
    tables = {stub: step.scans[stub].table for stub in _stubs(query)}
    used = demand.of_tables(query, None, {stub: table.columns for stub, table in tables.items()})
    return {stub: TableScan(tables[stub], names) for stub, names in used}


def _stubs(query: Tree) -> list[str]:
    return [stub for node in syntax.walk(query) if (stub := syntax.stub_of(node, "t"))]
