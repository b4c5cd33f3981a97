"""Applies the rules to a bound query, and gives its plan.

It asks DuckDB only to parse, print and describe queries over empty tables. What it needs to know of
the rows, it asks of its `Statistics`.
"""

import dataclasses
from collections.abc import Set

import duckdb

from refold.cache.keys import key_of
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.query import BoundQuery
from refold.jobs.sql.duck import lists, results, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import StatementKind
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import clock, corners, intervals, payoff, windows
from refold.jobs.sql.plan.cutter import Cut, Cutter, KeepsGroups
from refold.jobs.sql.plan.groups import Groups
from refold.jobs.sql.plan.operators import Operator, ScanWindow
from refold.jobs.sql.plan.query_plan import Estimate, QueryPlan
from refold.jobs.sql.plan.statistics import Statistics


class Planner:
    """The planner of one query. It raises `UnsupportedError` or DuckDB's error if there is no plan
    with steps, and DuckDB is to run the query whole."""

    def __init__(
        self,
        bound: BoundStatement,
        query: BoundQuery,
        functions: Functions,
        database: Database,
        statistics: Statistics,
    ) -> None:
        query = query._replace(tree=corners.as_text(query.tree, functions, database.main))
        self._bound, self._query, self._functions = bound, query, functions
        self._database, self._main, self._statistics = database, database.main, statistics
        self._empty = {stub: table.empty(table.columns) for stub, table in query.tables.items()}
        self._columns = self._main.describe(syntax.fill(self._main.render(query.tree), self._empty))
        self._tables: dict[tuple[str, str, Table], Table] = {}
        self._windows: dict[bytes, windows.WindowSearch] = {}
        # If set, why a GROUP BY has too many groups for stored results to pay.
        self._too_many_groups: str | None = None

    def exact(self) -> QueryPlan:
        cut = self._cut_with_windows()
        is_output = self._bound.statement.kind in (StatementKind.QUERY, StatementKind.COPY)
        is_lone = is_output and len(cut.steps) == 1
        if is_lone and (reason := self._too_many_groups or payoff.is_a_copy(self._query.tree, cut)):
            raise UnsupportedError(reason)
        steps = {
            stub: payoff.without_copy(step, self._statistics) for stub, step in cut.steps.items()
        }
        return self._plan(cut._replace(steps=steps))

    def estimated(self) -> QueryPlan:
        """A plan with one step, of which a sample will do."""
        tree: Tree = syntax.copy(self._query.tree)
        self._fix_clock(tree, set())
        cut = self._cut(tree, lambda step, _: _is_storable(step))
        intervals.require_one_step(cut)
        estimate = Estimate(intervals.with_intervals(cut.tree, cut.finals, self._main), cut.finals)
        return dataclasses.replace(self._plan(cut), estimate=estimate)

    def _plan(self, cut: Cut) -> QueryPlan:
        query = self._query
        tables: list[AnyTable] = [*dict.fromkeys(query.tables.values()), *query.loaded]
        notes = [note for search in self._windows.values() for note in search.notes]
        return QueryPlan(
            self._bound, tables, cut.steps, cut.last, query.tables, query.loaded, notes=notes
        )

    def _cut_with_windows(self) -> Cut:
        """A bound from the clock goes into a step only as a window, since it is new in each run."""
        unfit: set[str] = set()
        while True:
            tree = syntax.copy(self._query.tree)
            fixed = self._fix_clock(tree, unfit) if self._bound.is_volatile else set()
            try:
                cut = self._cut_somehow(tree)
                steps = {stub: self._with_windows(step) for stub, step in cut.steps.items()}
                every = [one for step in steps.values() for one in step.walk()]
                kept = [step.bare(stub).sql for step in every for stub in step.scans]
                fixed = {bound for bound in fixed if any(bound in sql for sql in kept)}
                if not fixed:
                    return cut._replace(steps=steps)
            except (UnsupportedError, duckdb.BinderException):
                if not fixed:
                    raise
            unfit |= fixed

    def _fix_clock(self, tree: Tree, but: Set[str]) -> set[str]:
        columns = [name for table in self._query.tables.values() for name in table.columns]
        return clock.fix_bounds(tree, columns, but, self._functions, self._database)

    def _cut_somehow(self, tree: Tree) -> Cut:
        try:
            return self._cut(tree, self._keeps_groups)
        except (duckdb.BinderException, UnsupportedError):
            return self._cut(tree, lambda step, groups: False)

    def _cut(self, tree: Tree, keeps_groups: KeepsGroups) -> Cut:
        with self._database.worker() as connection:
            cut = Cutter(
                self._query.tables,
                self._functions,
                connection,
                self._database.parameters,
                keeps_groups,
            ).cut(tree, self._bound.is_volatile)
        for step in cut.steps.values():
            if kind := results.unstorable(step.columns):
                raise UnsupportedError(f"values of the type {kind} cannot be stored")
        parts = {stub: step.no_rows() for stub, step in cut.steps.items()}
        if self._main.describe(syntax.fill(cut.last, parts | self._empty)) != self._columns:
            raise UnsupportedError("cut into steps, the query would give other columns")
        return cut

    def _with_tables(self, step: Operator) -> Operator:
        """Each with no more columns and rows than the step may need of it."""
        scans = {}
        for stub, scan in step.scans.items():
            if (key := (step.sql, stub, scan.table)) not in self._tables:
                self._tables[key] = self._statistics.skipping(step, stub)
            scans[stub] = scan._replace(table=self._tables[key])
        return dataclasses.replace(step, scans=scans)

    def _with_windows(self, step: Operator) -> Operator:
        step = self._with_tables(step)
        scans = {s: scan._replace(window=self._window(step, s)) for s, scan in step.scans.items()}
        inputs = {stub: self._with_windows(rows) for stub, rows in step.inputs.items()}
        return dataclasses.replace(step, scans=scans, inputs=inputs)

    def _window(self, step: Operator, stub: str) -> ScanWindow | None:
        scans = [(name, id(scan.table), scan.columns) for name, scan in step.scans.items()]
        if (
            key := key_of("window", step.sql, step.columns, step.merge, scans, stub)
        ) not in self._windows:
            given = self._functions, self._statistics, self._main
            self._windows[key] = windows.window_of(step, stub, *given)
        return self._windows[key].window

    def _keeps_groups(self, step: Operator, groups: Groups) -> bool:
        if not _is_storable(step):
            return False
        if step.inputs:
            return True
        stub = max(step.scans, key=lambda stub: step.scans[stub].table.size)
        table = step.scans[stub].table
        if not groups.keys or table.size < payoff.SMALL_TABLE or lists.is_in(step.sql):
            return True
        step = self._with_tables(step)
        bare = window.bare if (window := self._window(step, stub)) else step
        counting = bare.tree | {"select_list": [*groups.keys, syntax.count_star()]}
        sql = f"SELECT #{len(groups.keys) + 1} FROM ({self._main.render(counting)})"
        count = self._statistics.groups(dataclasses.replace(bare, sql=sql), stub)
        if count and count > payoff.MANY_GROUPS and len(groups.keys) == groups.group_count:
            self._too_many_groups = payoff.too_many_groups(count, table)
        return count is None


def _is_storable(step: Operator) -> bool:
    return not any(results.unstorable(one.columns) for one in step.walk())
