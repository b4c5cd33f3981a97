"""A session takes one statement at a time, and binds, plans and executes it.

Whatever has no plan with steps is left to DuckDB. So is a query whose steps fail, since a split may
meet an error that the whole query would not, such as a cast in a row that a join drops.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import duckdb

from refold.errors import CacheError, RefoldError, UsageError
from refold.jobs.sql.bind import fence
from refold.jobs.sql.bind.binder import Binder, BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.caution import Caution, DoubtError
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.bind.guard import IGNORES_COMPLETE_LINES, Guard
from refold.jobs.sql.bind.handover import Handover
from refold.jobs.sql.bind.outlook import Outlook
from refold.jobs.sql.bind.query import OpenQuery, bind_tables
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database, first_line
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints, retyped
from refold.jobs.sql.execute.identity import StepIdentities
from refold.jobs.sql.execute.runner import PlanRunner, SqlContext
from refold.jobs.sql.execute.sender import Sender
from refold.jobs.sql.execute.statement import PlannedStatement
from refold.jobs.sql.execute.statistics import SampledStatistics
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.opening import OpenTables, TableServices
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import OpaqueTable, Table
from refold.jobs.sql.plan import demand, intervals
from refold.jobs.sql.plan.head import bare_limit
from refold.jobs.sql.plan.planner import Planner
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.report.counts import Counts
from refold.run.action import perform
from refold.run.overwrite import Target
from refold.run.run import Run

if TYPE_CHECKING:
    from refold.jobs.sql.execute.check import QueryCheck

_FATAL = duckdb.FatalException, duckdb.InterruptException


class StatementError(RefoldError):
    """DuckDB's refusal of a statement."""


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
        parsed: ParsedTables,
        outlook: Outlook = Outlook(),  # noqa: B008 (it is immutable)
        sampling: Sampling | None = None,
    ) -> None:
        self._run, self._database, self._outlook, self._sampling = run, database, outlook, sampling
        cache, options, target = run.cache, run.options, destination.target
        may_want_filename = outlook.may_have(lambda one: "filename" in one.text.lower())
        self._mirror = Mirror(run.places, cache.scratch, run.executor.here, may_want_filename)
        own = run.own_paths(target.given if target else None)
        lister = FileLister(run.places, run.watched, database, self._mirror, own, target)
        inference = Inference(
            database,
            cache,
            run.notes,
            run.scanner,
            run.evaluator,
            run.executor,
            options,
            sampling,
        )
        self._streams = TableStreams(database.main, run.executor.here.workers)
        self._services = TableServices(lister, inference, self._streams, run.report, parsed)

        self._functions, self._catalog = Functions(database, cache), Catalog(outlook, database)
        self._binder = Binder(self._catalog, self._functions, database, outlook)
        self._caution = Caution(self._functions, run.report.warn_of_input)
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
        self._handover = Handover(self._catalog, self._guard, self._caution, self._services)
        folders = *destination.folders, cache.scratch.path, self._mirror.folder
        self._fence = fence.Fence(outlook, database, folders, bool(run.places.snapshot))

        identities = StepIdentities(database, self._functions)
        self._statistics = SampledStatistics(identities, cache, run.executor, options.split_size)
        self._context = SqlContext(
            identities,
            cache,
            run.evaluator,
            run.executor,
            run.explainer,
            run.notes,
            run.report,
            options.split_size,
            sampling,
            self._streams,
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
        self._prints = destination.printed is not None and not (
            destination.folders or options.check
        )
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
        self._streams.end_statement()
        self._run.executor.close()
        if error:
            with contextlib.suppress(OSError, CacheError):
                self._services.parsed.settle()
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
            if bound.opens_files:
                self._fence.put_up()
            self._handover.begin(statement)
            plan = self._execute(bound, f" {index}")
        except RefoldError as error:
            self._streams.explain(error)
            if self._fence.is_up and "disabled by configuration" in str(error):
                raise RefoldError(f"{str(error).partition(' - ')[0]}\n{fence.ADVICE}") from None
            raise
        self._note_types(plan)
        self._run.report.add(Counts(rows_evaluated=self._streams.end_statement()))
        database.main.detach()
        self._services.parsed.settle()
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

    def _query(self, bound: BoundStatement, given: Expanded, label: str) -> QueryPlan:
        if plan := self._of_head(bound, given, label):
            return plan
        opened, database = self._open_tables(None, given), self._database
        query, check = self._open(bound, given, opened), None
        if self._run.options.check:
            from refold.jobs.sql.execute.check import QueryCheck

            scratch = self._run.cache.scratch
            check = QueryCheck(query, bound.is_volatile, opened, self._functions, database, scratch)
        try:
            return self._perform(self._planner(bound, query, opened).exact(), label, check)
        except _FATAL:
            raise
        except (UnsupportedError, duckdb.Error, RecursionError) as error:
            failure = error
        try:
            self._catalog.define_log_readers(sql := query.whole(opened))
            plan = QueryPlan(bound, opened.all(), last=sql, whole_because=first_line(failure))
            return self._perform(plan, label, check)
        except duckdb.Error as error:
            # Within the user's own transaction, only the first error says anything.
            cause = failure if isinstance(error, duckdb.TransactionException) else error
            raise failed(cause, hints.on_query(query, cause, database.main)) from None

    def _of_head(self, bound: BoundStatement, given: Expanded, label: str) -> QueryPlan | None:
        """Run a bare LIMIT whose rows are only printed on its table's head, if that will do."""
        is_printed = self._prints and bound.statement.kind is StatementKind.QUERY
        if not (is_printed and (rows := bare_limit(given.tree))):
            return None
        [(stub, reference)], opened = given.references.items(), self._open_tables(None, given)
        # The whole table may have a column that its head lacks, or explain a fault there.
        try:
            if not (table := opened.head(reference, rows)):
                return None
            self._caution.require_sure(bound.statement, given.tree, {stub: table})
            self._database.main.describe(sql := syntax.fill(given.sql, {stub: opened.whole(table)}))
        except (RefoldError, UnsupportedError, duckdb.BinderException):
            return None
        self._run.scanner.count([(source.path, source.size) for source in table.files.sources])
        return self._perform(QueryPlan(bound, [table], last=sql), label)

    def _estimate(
        self, bound: BoundStatement, given: Expanded, sampling: Sampling, label: str
    ) -> QueryPlan:
        if bound.statement.kind not in (StatementKind.QUERY, StatementKind.COPY):
            raise UsageError("--sample is for queries. A table of estimates would pass for exact.")
        # The sample alone may give a column a type that the query cannot use.
        for surveys_all in (False, True):
            opened = self._open_tables(sampling._replace(surveys_all=surveys_all), given)
            try:
                query = self._open(bound, given, opened)
                intervals.require_bounded(given.tree, self._functions, self._database.main)
                for reason in hints.reasons(opened.all()):
                    raise UnsupportedError(reason)
                return self._perform(self._planner(bound, query, opened).estimated(), label)
            except _FATAL:
                raise
            except DoubtError as error:
                failure: RefoldError = error
            except duckdb.Error as error:
                failure = failed(error, hints.on_query(query, error, self._database.main))
            except UnsupportedError as error:
                failure = RefoldError(f"--sample needs a table in splits, but {error}")
        raise failure

    def _as_it_is(self, bound: BoundStatement, label: str) -> QueryPlan:
        """Run a statement with no change, but that refold reads its file tables."""
        statement, catalog = bound.statement, self._catalog
        opened = self._open_tables(self._sampling)
        self._database.expect(statement)
        try:
            sql = self._handover.prepare(bound, opened)
            self._guard.note_listed(tables := opened.all())
            tables = [] if statement.is_definition else tables
            reason = (bound.obstacle or "refold does not cut such a statement") if tables else None
            plan = self._perform(QueryPlan(bound, tables, last=sql, whole_because=reason), label)
        except duckdb.Error as error:
            raise failed(error, hints.reasons(opened.all())) from None
        self._run.report.explain(*filter(None, [bound.obstacle]))
        if statement.tokens[0].word == "attach":
            self._guard.note_databases()
            self._functions.note_databases()
        if statement.kind is StatementKind.MACRO:
            self._functions.define(statement, catalog.is_private)
            self._database.share_macro(statement.text[statement.spans["name"][0] :])
        return plan

    def _open_tables(self, sampling: Sampling | None, given: Expanded | None = None) -> OpenTables:
        services = self._services._replace(
            inference=self._services.inference._replace(sampling=sampling)
        )
        if not given or self._may_hide_uses(given):
            return OpenTables(services)
        uses = demand.of_stubs(given.tree)
        return OpenTables(services, [(one, uses[stub]) for stub, one in given.references.items()])

    def _may_hide_uses(self, query: Expanded) -> bool:
        """A macro or a table function may read a CTE that the query does not show it to."""
        nodes = [*syntax.walk(query.tree)]
        natures = {
            self._functions.nature(name) for name in map(syntax.function_name, nodes) if name
        }
        has_cte = any(node["cte_map"]["map"] for node in nodes if syntax.is_query(node))
        return has_cte and bool(query.strangers or natures & {Nature.OPAQUE, Nature.VOLATILE})

    def _open(self, bound: BoundStatement, given: Expanded, opened: OpenTables) -> OpenQuery:
        tables = {stub: opened.open(reference) for stub, reference in given.references.items()}
        self._guard.note_listed(opened.all())
        unlisted = (f"FROM {opened.whole(table)}" for table in opened.all() if not table.found)
        self._guard.note_unlisted([given.sql, *unlisted])
        try:
            self._caution.require_sure(bound.statement, given.tree, tables)
        except RecursionError:
            self._caution.require_sure_of_words(bound.statement, tables.values())
        return OpenQuery.of(given, opened, self._functions, self._database.main)

    def _planner(self, bound: BoundStatement, query: OpenQuery, opened: OpenTables) -> Planner:
        self._database.require_known_settings()
        self._functions.require_none_hidden()
        with_tables = bind_tables(query, opened, self._database.main)
        return Planner(bound, with_tables, self._functions, self._database, self._statistics)

    def _note_types(self, plan: QueryPlan) -> None:
        used: dict[Table, set[str]] = {}
        steps = (one for step in plan.steps.values() for one in step.walk())
        scans = [scan[:2] for step in steps for scan in step.scans.values()]
        for table, names in [*self._streams.used(), *scans]:
            used.setdefault(table, set()).update(names)
        for table, own in used.items():
            for warning in retyped.warnings(table, own, self._run.notes):
                self._run.report.warn(warning)

    def _perform(self, plan: QueryPlan, label: str, check: "QueryCheck | None" = None) -> QueryPlan:
        if plan.whole_because and self._sampling:
            raise UsageError(f"--sample has no use here: {plan.whole_because}")
        is_duckdbs = any(isinstance(table, OpaqueTable) for table in plan.tables)
        if is_duckdbs and self._run.options.complete_lines:
            self._run.report.warn_of_input(IGNORES_COMPLETE_LINES)
        runner = PlanRunner(plan, label, self._context)
        perform(PlannedStatement(plan, runner, self.sender, self._guard, check), self._run)
        self.has_stored |= bool(plan.split)
        return plan


def failed(error: Exception, hints: Sequence[str] = ()) -> RefoldError:
    """DuckDB's message, without its long lists and its quotation from a query that refold wrote."""
    message = re.split(r"\n\nLINE |\n\n  file = |\n\tCandidate functions:", str(error))[0].rstrip()
    return StatementError("\n".join([message, *hints]))
