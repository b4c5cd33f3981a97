"""Runs the query of one statement, by the best plan that does not fail.

That is its stages' rules, else its steps, else DuckDB's own run. A split or a delta may meet an
error that the whole query would not, such as a cast in a row that a join drops.
"""

import contextlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import duckdb

from refold.errors import RefoldError, UsageError
from refold.jobs.sql.bind import effects, pivots
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.doubt_checker import DoubtChecker, DoubtError
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.guard import IGNORES_COMPLETE_LINES, Guard
from refold.jobs.sql.bind.inserts import Insertion
from refold.jobs.sql.bind.provided import ProvidedMacros
from refold.jobs.sql.bind.query import OpenQuery, bind_tables
from refold.jobs.sql.bind.row_wise import is_load
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import FATAL, Columns, Connection, first_line
from refold.jobs.sql.duck.statements import StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints
from refold.jobs.sql.execute.delivery import Delivery
from refold.jobs.sql.execute.runner import PlanRunner, SqlContext
from refold.jobs.sql.execute.sender import Sender
from refold.jobs.sql.execute.stages.statement import StageContext, StagedQuery, StagedResult
from refold.jobs.sql.execute.statement import PlannedStatement, Recipient
from refold.jobs.sql.execute.statistics import SampledStatistics
from refold.jobs.sql.formats.opening import OpenTables, TableServices
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.table import OpaqueTable
from refold.jobs.sql.plan import demand, intervals
from refold.jobs.sql.plan.head import bare_limit
from refold.jobs.sql.plan.planner import Planner
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.run.action import perform
from refold.run.notes import Notes
from refold.run.run import Run

if TYPE_CHECKING:
    from refold.jobs.sql.execute.check import QueryCheck

_NO_PLAN = UnsupportedError, duckdb.Error, RecursionError


class StatementError(RefoldError):
    """DuckDB's refusal of a statement."""


class SessionParts(NamedTuple):
    """The objects that all a session's statements share."""

    catalog: Catalog
    provided: ProvidedMacros
    doubt_checker: DoubtChecker
    guard: Guard
    delivery: Delivery
    tables: TableServices
    steps: SqlContext
    stages: StageContext
    statistics: SampledStatistics


class QueryRun:
    """The run of one statement's query. `label` tells it from the session's others.

    Its result goes to the `recipient`, or else where the statement says.
    """

    def __init__(
        self,
        bound: BoundStatement,
        label: str,
        parts: SessionParts,
        run: Run,
        recipient: Recipient | None = None,
    ) -> None:
        self._bound, self._label, self._parts, self._run = bound, label, parts, run
        self._database, self._functions = parts.steps.identities
        self._main, self._recipient = self._database.main, recipient
        self._check: QueryCheck | None = None
        self.opened = self._open_tables(parts.steps.sampling)

    def exact(self, given: Expanded) -> QueryPlan:
        bound, opened = self._bound, self._open_tables(None, given)
        query = self._open(given, opened)
        if self._run.options.check:
            from refold.jobs.sql.execute.check import QueryCheck

            used = opened, self._functions, self._database, self._run.cache.scratch
            self._check = QueryCheck(query, bound.is_volatile, *used)
        try:
            return self._with_reuse(query)
        except FATAL:
            raise
        except _NO_PLAN as error:
            failure = error
        try:
            return self.perform(self._whole(query, first_line(failure)))
        except duckdb.Error as error:
            # Within the user's own transaction, only the first error says anything.
            cause = failure if isinstance(error, duckdb.TransactionException) else error
            behind = (
                hints.on_stored(self._parts.stages.files, query, cause) if given.stages() else []
            )
            raise failed(cause, [*hints.on_query(query, cause, self._main), *behind]) from None

    def _with_reuse(self, query: OpenQuery) -> QueryPlan:
        bound, opened, context = self._bound, self.opened, self._parts.stages
        try:
            plan = (
                self._planner(query).exact() if query.tables else QueryPlan(bound, last=query.sql)
            )
        except UnsupportedError as error:
            plan = self._whole(query, first_line(error))
        if not (staged := StagedQuery.of(bound, query, opened, context)):
            return self.perform(plan)
        if staged.wants_rules(plan):
            try:
                if staged.cut():
                    return self.perform(QueryPlan(bound, opened.all(), has_stages=True), staged)
            except FATAL:
                raise
            except _NO_PLAN as error:
                self._run.report.explain(f"the stages of {bound.title} failed: {first_line(error)}")
            staged = StagedQuery.of(bound, query, opened, context)
        return self.perform(plan, staged)

    def streamed(self, given: Expanded, connection: Connection) -> tuple[str, OpenQuery]:
        """SQL with which that `connection` runs it without steps."""
        query = self._open(given, opened := self._open_tables(None, given), connection)
        return query.whole(opened), query

    def _whole(self, query: OpenQuery, because: str) -> QueryPlan:
        self._parts.provided.define_log_readers(sql := query.whole(self.opened))
        return QueryPlan(self._bound, self.opened.all(), last=sql, whole_because=because)

    def of_head(self, given: Expanded) -> QueryPlan | None:
        """Run a bare LIMIT on its table's head, if that will do."""
        if not (rows := bare_limit(given.tree)):
            return None
        [(stub, reference)], opened = given.references.items(), self._open_tables(None, given)
        # The whole table may have a column that its head lacks, or explain a fault there.
        try:
            if not (table := opened.head(reference, rows)):
                return None
            self._parts.doubt_checker.require_sure(self._bound.statement, given.tree, {stub: table})
            self._main.describe(sql := syntax.fill(given.sql, {stub: opened.whole(table)}))
        except (RefoldError, UnsupportedError, duckdb.BinderException):
            return None
        self._run.scanner.count([(source.path, source.size) for source in table.files.sources])
        return self.perform(QueryPlan(self._bound, [table], last=sql))

    def estimate(self, given: Expanded, sampling: Sampling) -> QueryPlan:
        if self._bound.statement.kind not in (StatementKind.QUERY, StatementKind.COPY):
            raise UsageError("--sample is for queries. A table of estimates would pass for exact.")
        # The sample alone may give a column a type that the query cannot use.
        for surveys_all in (False, True):
            opened = self._open_tables(sampling._replace(surveys_all=surveys_all), given)
            query = None
            try:
                query = self._open(given, opened)
                intervals.require_bounded(given.tree, self._functions, self._main)
                for reason in hints.reasons(opened.all()):
                    raise UnsupportedError(reason)
                return self.perform(self._planner(query).estimated())
            except FATAL:
                raise
            except DoubtError as error:
                failure: RefoldError = error
            except duckdb.Error as error:
                failure = failed(error, hints.on_query(query, error, self._main) if query else ())
            except UnsupportedError as error:
                failure = RefoldError(f"--sample needs a table in splits, but {error}")
        raise failure

    def with_pivots_listed(self, query: Expanded) -> Expanded:
        """The query with an IN list for each PIVOT that has none.

        Raises `UnsupportedError` if DuckDB is to find their values.
        """
        bound, unlisted = self._bound, pivots.unlisted(query.tree)
        for number, (source, column) in enumerate(unlisted):
            if self._parts.steps.sampling:
                raise UnsupportedError("it has a PIVOT without IN")
            text, label = f"{bound.statement.text} -- {number}", f"{self._label} pivot {number}"
            statement = bound.statement._replace(kind=StatementKind.QUERY, text=text)
            own = bound._replace(statement=statement, table=None, is_for_pivot=True)
            values = _PivotValues(self._main, self._run.notes, self._parts.delivery.sender, label)
            recipient = Recipient(values.take, values.recall)
            QueryRun(own, label, self._parts, self._run, recipient).exact(
                pivots.of_values(query, source, column, self._main)
            )
            pivots.list_values(column, values.found)
        return query.with_tree(query.tree, self._main) if unlisted else query

    def as_table_rows(self, given: Expanded) -> Expanded:
        """For an INSERT, a query with its table's types, and all its columns if refold holds it."""
        bound, catalog = self._bound, self._parts.catalog
        if bound.statement.kind is not StatementKind.INSERT:
            return given
        path = effects.written_table(bound.statement) or [""]
        table = held.columns if (held := catalog.held_at(path)) else catalog.columns_of(path)
        columns = table and self._columns(given)
        if not (columns and (insertion := Insertion.of(bound.statement, columns, table))):
            self._bound = bound._replace(table=None)
            return given
        rewrite = insertion.as_rows if bound.table else insertion.typed
        return catalog.expand(rewrite(catalog.settled(given)))

    def as_load(self, query: Expanded, index: int) -> QueryPlan | None:
        """Hold a table that looks at one row at a time as a view is held, if that is as good."""
        bound, catalog = self._bound, self._parts.catalog
        if not (bound.table and is_load(query.tree, self._functions)):
            return None
        if self._parts.delivery.must_be_real(bound) or not catalog.keeps_meaning(
            index, bound.table, query
        ):
            return None
        needs_columns = not query.references or catalog.is_written_later(index, bound.table)
        if (columns := self._columns(query) if needs_columns else ()) is None:
            return None
        self._parts.delivery.hold(bound, catalog.settled(query), columns)
        return QueryPlan(bound, self.opened.all())

    def _columns(self, given: Expanded) -> Columns | None:
        """The query's columns, or None if it does not bind."""
        query = self._open(given, opened := self._open_tables(None, given))
        with contextlib.suppress(duckdb.Error):
            return self._main.describe(f"FROM ({query.whole(opened)}\n)")
        return None

    def _open_tables(self, sampling: Sampling | None, given: Expanded | None = None) -> OpenTables:
        tables = self._parts.tables
        services = tables._replace(inference=tables.inference._replace(sampling=sampling))
        uses = demand.of_stubs(given.tree) if given else {}
        wants = [(given.references[stub], names) for stub, names in uses.items() if given]
        self.opened = OpenTables(services, wants)
        return self.opened

    def _open(
        self, given: Expanded, opened: OpenTables, binder: Connection | None = None
    ) -> OpenQuery:
        guard, doubt_checker, statement = (
            self._parts.guard,
            self._parts.doubt_checker,
            self._bound.statement,
        )
        tables = {stub: opened.open(reference) for stub, reference in given.references.items()}
        guard.note_listed(opened.all())
        unlisted = (
            f"FROM {opened.whole(table)}" for table in opened.all() if not table.listed.found
        )
        guard.note_unlisted([given.sql, *unlisted])
        try:
            doubt_checker.require_sure(statement, given.tree, tables)
        except RecursionError:
            doubt_checker.require_sure_of_words(statement, tables.values())
        return OpenQuery.of(given, opened, self._functions, binder or self._main)

    def _planner(self, query: OpenQuery) -> Planner:
        self._database.require_known_settings()
        self._functions.require_none_hidden()
        with_tables = bind_tables(query, self.opened, self._main)
        return Planner(
            self._bound, with_tables, self._functions, self._database, self._parts.statistics
        )

    def perform(self, plan: QueryPlan, staged: StagedQuery | None = None) -> QueryPlan:
        run, parts = self._run, self._parts
        if plan.whole_because and parts.steps.sampling:
            raise UsageError(f"--sample has no use here: {plan.whole_because}")
        is_duckdbs = any(isinstance(table, OpaqueTable) for table in plan.tables)
        if is_duckdbs and run.options.complete_lines:
            run.report.warn_of_input(IGNORES_COMPLETE_LINES)
        runner = PlanRunner(plan, self._label, parts.steps)
        recipient = self._recipient or parts.delivery.recipient(self._bound, self.opened)
        perform(PlannedStatement(plan, runner, staged, recipient, run.report, self._check), run)
        return plan


class _PivotValues:
    """The recipient of a PIVOT's values. A dry run takes those of the last run."""

    def __init__(self, connection: Connection, notes: Notes, sender: Sender, label: str) -> None:
        self._sender = sender
        self._connection, self._notes, self._label = connection, notes, label
        self.found: Sequence[str] = ()

    def take(self, result: StagedResult) -> bool:
        last = self._notes.recall(self._label)
        fingerprint = result.fingerprint and result.fingerprint.hex()
        is_same = bool(fingerprint and last and last[0] == fingerprint)
        self.found = (
            last[1] if is_same else [value for (value,) in self._connection.execute(result.sql)]
        )
        self._notes.remember(self._label, [fingerprint, self.found])
        return not is_same

    def recall(self, result: StagedResult) -> bool:
        # A later statement may name a column that only a real run would know.
        self._sender.has_skipped = True
        fingerprint, self.found = self._notes.last(self._label) or (None, ["?"])
        return not (result.fingerprint and result.fingerprint.hex() == fingerprint)


def failed(error: Exception, hints: Sequence[str] = ()) -> RefoldError:
    """DuckDB's message, without its long lists and its quotation from a query that refold wrote."""
    message = re.split(r"\n\nLINE |\n\n  file = |\n\tCandidate functions:", str(error))[0].rstrip()
    return StatementError("\n".join([message, *hints]))
