"""A session takes one statement at a time, and binds, plans and executes it.

Whatever has no plan with steps is left to DuckDB. So is a query whose steps fail, since a split may
meet an error that the whole query would not, such as a cast in a row that a join drops.
"""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.errors import InputChangedError, RefoldError, UsageError
from refold.jobs.sql.bind import fence
from refold.jobs.sql.bind.binder import Binder, BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.guard import IGNORES_COMPLETE_LINES, Guard
from refold.jobs.sql.bind.outlook import Outlook
from refold.jobs.sql.bind.query import bind_tables
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database, first_line
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints
from refold.jobs.sql.execute.check import QueryCheck
from refold.jobs.sql.execute.identity import StepIdentities
from refold.jobs.sql.execute.runner import PlanRunner, SqlContext
from refold.jobs.sql.execute.sender import Sender
from refold.jobs.sql.execute.statement import PlannedStatement
from refold.jobs.sql.execute.statistics import SampledStatistics
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.opening import AnyTable, OpenTables
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.plan import intervals
from refold.jobs.sql.plan.planner import Planner
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.run.action import perform
from refold.run.overwrite import Target
from refold.run.run import Run

_FATAL = duckdb.FatalException, duckdb.InterruptException


class Destination(NamedTuple):
    """Where a session's results go."""

    # It gets the SQL of each result, and runs it.
    give: Callable[[str], None]
    # If given, it gets a file for each COPY to standard output.
    printed: list[str] | None = None
    # The file that `-o` names, and the folders in which results are staged.
    target: Target | None = None
    folders: Sequence[str] = ()


class SqlSession:
    """A connection to DuckDB whose queries reuse stored results. Use it in a `with` block."""

    def __init__(
        self,
        run: Run,
        database: Database,
        destination: Destination,
        outlook: Outlook = Outlook(),  # noqa: B008 (it is immutable)
        sampling: Sampling | None = None,
    ) -> None:
        self._run, self._database, self._outlook, self._sampling = run, database, outlook, sampling
        cache, options, target = run.cache, run.options, destination.target
        may_want_filename = outlook.may_have(lambda one: "filename" in one.text.lower())
        self._mirror = Mirror(run.places, cache.scratch, run.executor.here, may_want_filename)
        own = run.own_paths(target.given if target else None)
        self._lister = FileLister(run.places, run.watched, database, self._mirror, own, target)
        self._inference = Inference(
            database,
            self._mirror,
            cache,
            run.notes,
            run.scanner,
            run.evaluator,
            run.executor,
            options,
            sampling,
        )

        self._functions, self._catalog = Functions(database, cache), Catalog(outlook, database)
        self._binder = Binder(self._catalog, self._functions, database, outlook)
        self._guard = Guard(
            outlook,
            self._catalog,
            self._functions,
            database,
            run.places,
            target,
            options.complete_lines,
            run.report.warn,
        )
        folders = *destination.folders, cache.scratch.path, self._mirror.folder
        self._fence = fence.Fence(outlook, database, folders, bool(run.places.snapshot))

        identities = StepIdentities(database, self._functions)
        self._statistics = SampledStatistics(identities, cache, run.executor, options.split_size)
        self._context = SqlContext(
            identities,
            cache,
            run.evaluator,
            run.explainer,
            run.notes,
            run.report,
            options.split_size,
            sampling,
        )
        self.sender = Sender(
            database.main,
            self._catalog,
            cache.scratch,
            run.retry,
            destination.give,
            destination.printed,
        )
        self._count = itertools.count()
        self._written: set[str] = set()
        # Whether any statement has kept results.
        self.has_stored = False

    def __enter__(self) -> "SqlSession":
        self._run.places.written.clear()
        if self._binder.is_volatile and len(self._outlook.statements) > 1:
            # A definition may be put into several queries, which must then agree.
            macros = (one for one in self._outlook.statements if one.kind is StatementKind.MACRO)
            self._database.stop_clock(but={one.name.rpartition(".")[2] for one in macros})
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._database.interrupt()
        self._run.executor.close()
        self._database.close_workers()
        self._mirror.close(error)

    def execute(self, statement: Statement) -> QueryPlan:
        """Gives the plan by which it ran. In a dry run it is only forecast."""
        index, database = next(self._count), self._database
        if not self._outlook.is_known:
            database.start_clock()
        database.note_statement(statement)
        self._guard.note_callable(statement)
        try:
            bound = self._binder.bind(statement, index)
            self._run.watched.ignore(filter(None, [bound.target]))
            self._written.update(bound.written)
            if bound.opens_files:
                self._fence.put_up()
            plan = self._execute(bound, f" {index}")
        except RefoldError as error:
            if self._fence.is_up and "disabled by configuration" in str(error):
                raise RefoldError(f"{str(error).partition(' - ')[0]}\n{fence.ADVICE}") from None
            raise
        database.main.detach()
        if bound.statement.kind is StatementKind.COPY and bound.statement.target:
            self._run.places.written.add(os.path.abspath(bound.statement.target))
        return plan

    def _execute(self, bound: BoundStatement, label: str) -> QueryPlan:
        if bound.is_deferred:
            self._catalog.deferred[bound.statement.name] = bound.statement
            return QueryPlan(bound)
        if not bound.query:
            return self._as_it_is(bound, label)
        if self._sampling:
            return self._estimate(bound, bound.query, self._sampling, label)
        return self._query(bound, bound.query, label)

    def _query(self, bound: BoundStatement, query: Expanded, label: str) -> QueryPlan:
        opened = self._open_tables(None)
        tables = self._open(query, opened)
        check = QueryCheck(bound, tables, opened, self._functions, self._database)
        try:
            planner = self._planner(bound, query, tables, opened)
            return self._perform(planner.exact(self._run.options.complete_lines), label, check)
        except _FATAL:
            raise
        except (UnsupportedError, duckdb.Error, RecursionError) as error:
            failure = error
        try:
            sql = syntax.fill(query.sql, {stub: opened.whole(one) for stub, one in tables.items()})
            plan = QueryPlan(bound, opened.all(), last=sql, whole_because=first_line(failure))
            self._perform(plan, label, check)
        except duckdb.Error as error:
            # Within the user's own transaction, only the first error says anything.
            cause = failure if isinstance(error, duckdb.TransactionException) else error
            raise failed(cause, hints.on_query(query, tables, self._database.main)) from None
        self._confirm(opened)
        return plan

    def _estimate(
        self, bound: BoundStatement, query: Expanded, sampling: Sampling, label: str
    ) -> QueryPlan:
        if bound.statement.kind not in (StatementKind.QUERY, StatementKind.COPY):
            raise UsageError("--sample is for queries. A table of estimates would pass for exact.")
        # The sample alone may give a column a type that the query cannot use.
        for surveys_all in (False, True):
            opened = self._open_tables(sampling._replace(surveys_all=surveys_all))
            tables = self._open(query, opened)
            try:
                intervals.require_bounded(query.tree, self._functions, self._database.main)
                for reason in hints.reasons(opened.all()):
                    raise UnsupportedError(reason)
                return self._perform(self._planner(bound, query, tables, opened).estimated(), label)
            except _FATAL:
                raise
            except duckdb.Error as error:
                failure = failed(error, hints.on_query(query, tables, self._database.main))
            except UnsupportedError as error:
                failure = RefoldError(f"--sample needs a table in splits, but {error}")
        raise failure

    def _as_it_is(self, bound: BoundStatement, label: str) -> QueryPlan:
        """Run a statement with no change, but for the types of its file tables."""
        statement = bound.statement
        catalog = self._catalog
        opened = self._open_tables(self._sampling)
        self._database.expect(statement)
        try:
            handed = catalog.hand_over(statement.words() | bound.needs, opened)
            sql = catalog.with_all_rows(statement, None if statement.is_definition else opened)
            self._guard.note_unlisted([*handed, sql])
            self._guard.note_listed(tables := opened.all())
            if statement.is_definition and sql != statement.text:
                name = statement.name or "a prepared statement"
                self._run.report.note_reason(f"DuckDB reads the files of {name} on its own")
            reason = (bound.obstacle or "refold does not cut such a statement") if tables else None
            plan = self._perform(QueryPlan(bound, tables, last=sql, whole_because=reason), label)
        except duckdb.Error as error:
            raise failed(error, hints.reasons(opened.all())) from None
        self._run.report.explain(*filter(None, [bound.obstacle]))
        self._confirm(opened)
        if statement.tokens[0].word == "attach":
            self._guard.note_databases()
            self._functions.note_databases()
        if statement.kind is StatementKind.MACRO:
            self._functions.define(statement, catalog.is_private)
            self._database.share_macro(statement.text[statement.spans["name"][0] :])
        return plan

    def _open_tables(self, sampling: Sampling | None) -> OpenTables:
        inference, run = self._inference._replace(sampling=sampling), self._run
        return OpenTables(self._lister, inference, not run.retry.doubted, run.report.warn_of_input)

    def _open(self, query: Expanded, opened: OpenTables) -> dict[str, AnyTable]:
        tables = {stub: opened.open(reference) for stub, reference in query.references.items()}
        self._guard.note_listed(opened.all())
        unlisted = (f"FROM {opened.whole(table)}" for table in opened.all() if not table.found)
        self._guard.note_unlisted([query.sql, *unlisted])
        return tables

    def _planner(
        self,
        bound: BoundStatement,
        query: Expanded,
        tables: Mapping[str, AnyTable],
        opened: OpenTables,
    ) -> Planner:
        self._database.require_known_settings()
        self._functions.require_none_hidden()
        with_tables = bind_tables(query, tables, opened, self._database.main)
        return Planner(bound, with_tables, self._functions, self._database, self._statistics)

    def _perform(self, plan: QueryPlan, label: str, check: QueryCheck | None = None) -> QueryPlan:
        if plan.whole_because and self._sampling:
            raise UsageError(f"--sample has no use here: {plan.whole_because}")
        if plan.whole_because and self._run.options.complete_lines:
            self._run.report.warn_of_input(IGNORES_COMPLETE_LINES)
        runner = PlanRunner(plan, label, self._context)
        perform(PlannedStatement(plan, runner, self.sender, self._guard, check), self._run)
        self.has_stored |= runner.stores
        return plan

    def _confirm(self, opened: OpenTables) -> None:
        """Types that were found before DuckDB read a file may not fit what it has read."""
        if not self.sender.has_effects and (path := opened.outdated(self._written)):
            raise InputChangedError(path)


def failed(error: Exception, hints: Sequence[str] = ()) -> RefoldError:
    """DuckDB's message, without its long lists and its quotation from a query that refold wrote."""
    message = re.split(r"\n\nLINE |\n\n  file = |\n\tCandidate functions:", str(error))[0].rstrip()
    if "Parallel CSV Reader" in message:
        hints = [*hints, "One cause is a line of over 32 MB, which needs a larger max_line_size."]
    return RefoldError("\n".join([message, *hints]))
