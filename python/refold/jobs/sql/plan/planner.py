"""One query: opens its file tables, runs its steps, and gives the SQL that finishes it."""

import functools
from collections.abc import Mapping, Set

import duckdb

from refold.cache.result import Result
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns, first_line
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.execute import hints
from refold.jobs.sql.execute.join_job import JoinJob
from refold.jobs.sql.execute.step_job import StepJob
from refold.jobs.sql.formats.opening import Tables, Unsplit
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import clock, explain, payoff
from refold.jobs.sql.plan.cutter import Cut, Cutter
from refold.jobs.sql.plan.groups import Groups
from refold.jobs.sql.plan.operators import Step, over_nothing
from refold.jobs.sql.plan.stretch import mentions
from refold.jobs.sql.plan.windows import Window
from refold.jobs.sql.work import Work


class Query:
    """`label` tells it from the script's other queries."""

    def __init__(self, expanded: Expanded, functions: Functions, work: Work, label: str) -> None:
        self._functions, self._work, self._label = functions, work, label
        self._main = work.database.main
        self.opened = Tables(work)
        self._all = {stub: self.opened.open(one) for stub, one in expanded.references.items()}
        self._tables = {stub: t for stub, t in self._all.items() if isinstance(t, Table)}
        self.tree, self._sql = expanded.tree, expanded.sql
        self._most_groups: str | None = None
        self._windows: dict[str, Window] = {}
        # Whether `incremental` keeps any results.
        self.stores = False

    def plain(self) -> str:
        """SQL with which DuckDB does it all, with the types of all rows."""
        return syntax.fill(self._sql, {stub: table.whole() for stub, table in self._all.items()})

    def from_scratch(self, tree: Tree) -> str:
        """SQL for `tree` that rests on nothing refold found out."""
        readers = {stub: table.from_scratch() for stub, table in self._all.items()}
        return syntax.fill(self._main.render(tree), readers)

    def has_waiting_lines(self) -> bool:
        """Whether `--complete-lines` keeps back the end of a file."""
        return any(source.waiting for table in self._tables.values() for source in table.sources)

    def hints(self) -> list[str]:
        """What may explain why DuckDB refuses the query."""
        return [
            *hints.on_text(self._sql, mentions(self.tree), self._tables, self._main),
            *self.opened.reasons(),
        ]

    def incremental(self, is_volatile: bool, is_output: bool) -> str:
        """SQL that gives the answer from the steps' results. In a dry run it gives no rows.

        Raises `UnsupportedError` or DuckDB's error if plain DuckDB is to decide.
        """
        tree, empty = self._prepared()
        cut = self._cut_with_windows(tree, is_volatile, empty)
        is_lone = is_output and len(cut.steps) == 1 and not self._work.options.complete_lines
        if is_lone and (reason := self._most_groups or payoff.is_a_copy(tree, cut, self._tables)):
            raise UnsupportedError(reason)
        self._churns = {
            table: payoff.Churn(table, self._work, self._label) for table in self._tables.values()
        }
        self.stores = not all(churn.is_on for churn in self._churns.values())
        if self._work.options.dry_run:
            self._work.report.plan += explain.cut(cut, self._tables)
        parts = {stub: self._run(stub, step) for stub, step in cut.steps.items()}
        return syntax.fill(cut.last, parts | empty)

    def estimated(self, is_volatile: bool) -> str:
        """SQL that gives the answer from a sample. It raises as `incremental` does."""
        from refold.jobs.sql.execute import sample
        from refold.jobs.sql.plan import intervals

        intervals.require_bounded(self.tree, self._functions, self._main)
        if reasons := self.opened.reasons():
            raise UnsupportedError(reasons[0])
        tree, empty = self._prepared()
        columns = self._main.describe(syntax.fill(self._main.render(tree), empty))
        self._fix_clock(tree, set())
        cut = self._cut(tree, is_volatile, columns, empty, with_groups=True)
        name, step = sample.only_step(cut)
        [stub], self.stores = step.tables, True
        if self._work.options.dry_run:
            self._work.report.plan += explain.cut(cut, self._tables)
        return sample.estimate(cut, self._job(step, stub, f" {name} {stub}"), self._tables)

    def _prepared(self) -> tuple[Tree, dict[str, str]]:
        """The tree to cut, and SQL for each of its tables with no rows."""
        self._work.database.require_known_settings()
        self._functions.require_none_hidden()
        tree = syntax.copy(self.tree)
        self._take_in_unsplit(tree)
        _offer_filenames(tree, self._tables)
        return tree, {stub: table.empty(table.columns) for stub, table in self._tables.items()}

    def _cut_with_windows(self, given: Tree, is_volatile: bool, empty: Mapping[str, str]) -> Cut:
        """A bound from the clock goes into a step only as a window, since it is new in each run."""
        columns = self._main.describe(syntax.fill(self._main.render(given), empty))
        unfit: set[str] = set()
        while True:
            tree = syntax.copy(given)
            fixed = self._fix_clock(tree, unfit) if is_volatile else set()
            try:
                cut = self._cut_somehow(tree, is_volatile, columns, empty)
                steps = [
                    one for step in cut.steps.values() for one in (step, *step.inputs.values())
                ]
                kept = [self._window(step, stub).bare.sql for step in steps for stub in step.tables]
                fixed = {bound for bound in fixed if any(bound in sql for sql in kept)}
                if not fixed:
                    return cut
            except (UnsupportedError, duckdb.BinderException):
                if not fixed:
                    raise
            unfit |= fixed

    def _fix_clock(self, tree: Tree, but: Set[str]) -> set[str]:
        columns = [name for table in self._tables.values() for name in table.columns]
        return clock.fix_bounds(tree, columns, but, self._functions, self._work.database)

    def _cut_somehow(
        self, tree: Tree, is_volatile: bool, columns: Columns, empty: Mapping[str, str]
    ) -> Cut:
        try:
            return self._cut(tree, is_volatile, columns, empty, with_groups=True)
        except (duckdb.BinderException, UnsupportedError):
            return self._cut(tree, is_volatile, columns, empty, with_groups=False)

    def _window(self, step: Step, stub: str) -> Window:
        key = ascii((step.sql, step.columns, step.merge, step.tables, stub))
        if key not in self._windows:
            self._windows[key] = Window(step, stub, self._tables, self._functions)
        return self._windows[key]

    def _take_in_unsplit(self, tree: Tree) -> None:
        """Read the tables that only DuckDB can, if the others are most of the input."""
        unsplit = {stub: t for stub, t in self._all.items() if isinstance(t, Unsplit)}
        size = sum(table.size for table in unsplit.values())
        is_known = all(table.files for table in unsplit.values())
        if unsplit and (not is_known or size >= sum(t.size for t in self._tables.values())):
            raise UnsupportedError(next(iter(unsplit.values())).reason)
        for node in syntax.walk(tree):
            if table := unsplit.get(syntax.stub_of(node, "t") or ""):
                name = node["table_name"].replace("_t", "_u")
                self._main.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM {table.whole()}")
                node.update(table_name=name, qualified_name={"path": [name]})
                self._work.report.explain(table.reason)
                self._work.report.computed_bytes += table.size

    def _cut(
        self,
        tree: Tree,
        is_volatile: bool,
        columns: Columns,
        empty: Mapping[str, str],
        with_groups: bool,
    ) -> Cut:
        keeps = self._keeps_groups if with_groups else lambda step, groups: False
        database = self._work.database
        with database.worker() as (connection, _):
            cutter = Cutter(self._tables, self._functions, connection, database.parameters, keeps)
            cut = cutter.cut(tree, is_volatile)
        for step in cut.steps.values():
            if kind := results.unstorable(step.columns):
                raise UnsupportedError(f"values of the type {kind} cannot be stored")
        parts = {stub: self._no_rows(step) for stub, step in cut.steps.items()}
        if self._main.describe(syntax.fill(cut.last, {**parts, **empty})) != columns:
            raise UnsupportedError("cut into steps, the query would give other columns")
        return cut

    def _keeps_groups(self, step: Step, groups: Groups) -> bool:
        if any(results.unstorable(one.columns) for one in [step, *step.inputs.values()]):
            return False
        if step.inputs or self._work.sampling:
            return True
        stub = max(step.tables, key=lambda stub: self._tables[step.tables[stub][0]].size)
        table = self._tables[step.tables[stub][0]]
        if not groups.keys or table.size < payoff.SMALL_TABLE:
            return True
        step = self._window(step, stub).bare
        counting = step.tree | {"select_list": [*groups.keys, syntax.count_star()]}
        sql = f"SELECT #{len(groups.keys) + 1} FROM ({self._main.render(counting)})"
        count = payoff.count_groups(self._job(step._replace(sql=sql), stub, " groups"))
        if count and count > payoff.MANY_GROUPS and len(groups.keys) == groups.group_count:
            self._most_groups = payoff.too_many_groups(count, table)
        return count is None

    def _job(self, step: Step, stub: str, label: str, window: Window | None = None) -> StepJob:
        label = self._label + label
        return StepJob(step, stub, self._tables, self._functions, self._work, label, window)

    def _shown_window(self, step: Step, stub: str) -> Window:
        if (window := self._window(step, stub)) and self._work.options.dry_run:
            self._work.report.plan += window.describe()
        return window

    def _no_rows(self, step: Step) -> str:
        return results.renamed(over_nothing(step, self._tables), step.columns)

    def _run(self, name: str, step: Step) -> str:
        """Evaluate a step, and give a subquery for its results."""
        found = self._results(name, step)
        if self._work.options.dry_run:
            return self._no_rows(step)
        return results.attach(
            self._main, name, found, step.columns, over_nothing(step, self._tables)
        )

    def _results(self, name: str, step: Step) -> list[Result]:
        if not step.inputs:
            jobs = (
                self._job(step, stub, f" {name} {stub}", self._shown_window(step, stub))
                for stub in step.tables
            )
            return [result for job in jobs for result in self._evaluate(job)]
        if self._work.options.prepares:
            return []  # A join's merges need the other tables' results, which a dry run lacks.
        driver, *others = step.inputs
        sides = {stub: self._results(stub, step.inputs[stub]) for stub in others}
        rows, label = step.inputs[driver], f"{self._label} {name}"
        window = self._shown_window(rows, next(iter(rows.tables)))
        return self._evaluate(
            JoinJob(step, sides, self._tables, self._functions, self._work, label, window)
        )

    def _evaluate(self, job: StepJob) -> list[Result]:
        churn, before = self._churns[job.table], self._work.report.computed_bytes
        try:
            found = job.evaluate(keep=not churn.is_on)
        except (duckdb.Error, UnsupportedError) as error:
            problem = f"a split of {job.table.name} failed on its own ({first_line(error)})"
            raise UnsupportedError(problem) from None
        churn.note(job, self._work.report.computed_bytes - before)
        return found


def _offer_filenames(tree: Tree, tables: Mapping[str, Table]) -> None:
    """`filename` may be named without the option, but is then not among the columns of `*`."""
    selects = [n for n in syntax.walk(tree) if syntax.stub_of(n.get("from_table", {}), "t")]
    aliases = {query["from_table"]["alias"].lower() for query in selects}
    columns = {".".join(node.get("column_names", ())).lower() for node in syntax.walk(tree)}
    is_simple = (
        len(selects) == len(tables) and len(set(tables.values())) == 1 and not aliases & columns
    )
    if "filename" not in mentions(tree) or not is_simple:
        return
    offer = functools.cache(lambda table: table.offer_filename())
    for query in [q for q in selects if offer(tables[q["from_table"]["table_name"]])]:
        for node in syntax.own_level(query["select_list"]):
            if syntax.is_a(node, "STAR"):
                node["exclude_list"].append("filename")
