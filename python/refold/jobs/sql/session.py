"""A session takes one statement at a time, and binds, plans and executes it.

Whatever has no query that refold can cut is left to DuckDB.
"""

import contextlib
import itertools
import os
from collections.abc import Sequence

import duckdb

from refold import text
from refold.errors import CacheError, InputChangedError, RefoldError
from refold.jobs.sql.bind import effects
from refold.jobs.sql.bind.access_limit import ADVICE, AccessLimit
from refold.jobs.sql.bind.binder import Binder, BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.doubt_checker import DoubtChecker
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.bind.handover import Handover
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.bind.provided import ProvidedMacros
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints, retyped
from refold.jobs.sql.execute.copies import CopyServices
from refold.jobs.sql.execute.delivery import Delivery
from refold.jobs.sql.execute.identity import StepIdentities
from refold.jobs.sql.execute.runner import SqlContext
from refold.jobs.sql.execute.sender import Destination, Sender
from refold.jobs.sql.execute.stages.refresh import StageServices
from refold.jobs.sql.execute.stages.statement import StageContext
from refold.jobs.sql.execute.stages.storage import StageStore
from refold.jobs.sql.execute.stages.work import WorkTables
from refold.jobs.sql.execute.statistics import SampledStatistics
from refold.jobs.sql.execute.written import WrittenOutputs
from refold.jobs.sql.formats.files import FileLister
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.listing import EarlierListing
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.opening import TableServices
from refold.jobs.sql.formats.parquet.reads import ParquetReads
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.jobs.sql.queries import QueryRun, SessionParts, failed
from refold.report.counts import Counts
from refold.run.overwrite import Target
from refold.run.run import Run

# These write no file, and set nothing.
_HARMLESS = StatementKind.QUERY, StatementKind.TABLE, StatementKind.VIEW, StatementKind.MACRO


class SqlSession:
    """A connection to DuckDB whose queries reuse stored results. Use it in a `with` block."""

    def __init__(
        self,
        run: Run,
        database: Database,
        destination: Destination,
        parsed: ParsedTables,
        lookahead: SessionLookahead,
        sampling: Sampling | None = None,
        earlier: EarlierListing | None = None,
    ) -> None:
        self._run, self._database = run, database
        self._lookahead, self._sampling = lookahead, sampling
        self._earlier = earlier or EarlierListing()
        self._count = itertools.count()
        self._prints = destination.printed is not None and not (
            destination.folders or run.options.check
        )
        # Whether any statement has kept results.
        self.has_stored = False

        self._services = tables = self._table_services(destination.target, parsed)
        self._streams, self._parquet = tables.streams, tables.parquet
        self._mirror = tables.lister.mirror
        folders = *destination.folders, run.cache.scratch.path, self._mirror.folder
        self._access_limit = AccessLimit(lookahead, database, folders, bool(run.places.snapshot))

        self._functions = functions = Functions(database, run.cache)
        self._catalog = catalog = Catalog(lookahead, database, functions)
        self._provided = provided = ProvidedMacros(database, functions, catalog)
        self._binder = Binder(catalog, functions, database, lookahead)
        doubts = DoubtChecker(functions, run.report.warn_of_input, self._escapes)
        self._guard = guard = Guard(
            lookahead,
            catalog,
            functions,
            database,
            run.places,
            destination.target,
            run.options.complete_lines,
            run.report.warn,
        )
        self._handover = Handover(catalog, provided, guard, doubts, tables)

        self.sender = self._sender(destination)
        self._store = StageStore(database.main, run.cache)
        identities = StepIdentities(database, functions)
        self.parts = SessionParts(
            catalog,
            provided,
            doubts,
            guard,
            Delivery(database.main, catalog, self._handover, guard, self.sender),
            tables,
            self._step_context(identities),
            self._stage_context(identities),
            SampledStatistics(identities, run.cache, run.executor, run.options.split_size),
        )

    def _table_services(self, target: Target | None, parsed: ParsedTables) -> TableServices:
        run, database, scratch = self._run, self._database, self._run.cache.scratch
        may_want_filename = self._lookahead.may_have(lambda one: "filename" in one.text.lower())
        mirror = Mirror(run.places, scratch, run.executor.here, may_want_filename)
        own = run.own_paths(target.given if target else None)
        inference = Inference(
            database,
            run.cache,
            run.notes,
            run.scanner,
            run.evaluator,
            run.executor,
            run.options,
            self._sampling,
        )
        return TableServices(
            FileLister(run.places, run.watched, database, mirror, own, target, self._earlier),
            inference,
            TableStreams(database.main, run.executor.here.workers),
            run.report,
            parsed,
            ParquetReads(ParquetStore(run.places, scratch)),
            allows_opaque=not self._lookahead.is_hosted,
        )

    def _sender(self, destination: Destination) -> Sender:
        run, database, scratch = self._run, self._database, self._run.cache.scratch
        copying = CopyServices(
            database,
            WrittenOutputs(run.cache),
            run.report,
            self._parquet.confirm,
            scratch if run.places.snapshot else None,
            destination.script,
        )
        return Sender(database.main, self._catalog, scratch, run.retry, destination, copying)

    def _step_context(self, identities: StepIdentities) -> SqlContext:
        run = self._run
        return SqlContext(
            identities,
            run.cache,
            run.evaluator,
            run.executor,
            run.explainer,
            run.notes,
            run.report,
            run.options.split_size,
            self._sampling,
            self._streams,
            self._parquet,
            self._lookahead.is_script,
        )

    def _stage_context(self, identities: StepIdentities) -> StageContext:
        run, main, threads = self._run, self._database.main, self._run.executor.here.workers
        selected = TableStreams(main, threads)
        services = StageServices(
            run.cache, self._store, WorkTables(main), selected, run.report, threads
        )
        return StageContext(services, identities, self._catalog, self._lookahead.is_script)

    def __enter__(self) -> "SqlSession":
        self._run.places.written.clear()
        self._provided.define_geometry(self._lookahead)
        if self._binder.is_volatile and len(self._lookahead.statements) > 1:
            # A definition may be put into several queries, which must then agree.
            macros = (one for one in self._lookahead.statements if one.kind is StatementKind.MACRO)
            self._database.stop_clock(but={one.unqualified_name for one in macros})
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._database.interrupt()
        self._streams.end_statement()
        self._run.executor.close()
        if error:
            with contextlib.suppress(OSError, CacheError):
                self._services.parsed.settle()
        self._database.close_workers()
        with contextlib.suppress(duckdb.Error):
            self._store.close()
        self._mirror.close(error)

    def execute(self, statement: Statement) -> QueryPlan:
        """Gives the plan by which it ran. In a dry run it is only forecast."""
        index, database = next(self._count), self._database
        database.note_statement(statement)
        self._provided.before(statement)
        self._guard.note_callable(statement)
        try:
            bound = self._binder.bind(statement)
            self._run.watched.ignore(filter(None, [bound.target]))
            if bound.opens_files:
                self._access_limit.apply()
            self._handover.begin(statement)
            plan = self._execute(bound, index)
        except RefoldError as error:
            self._streams.explain(error)
            if not isinstance(error, InputChangedError):
                self._parquet.confirm()
            if self._access_limit.is_applied and "disabled by configuration" in str(error):
                raise RefoldError(f"{str(error).partition(' - ')[0]}\n{ADVICE}") from None
            raise
        self._parquet.end_statement()
        self._earlier.is_current &= statement.kind in _HARMLESS and not statement.writes_in_cte
        self.has_stored |= bool(plan.split or plan.has_stages or self.parts.stages.tables)
        self._note_types(plan)
        self._run.report.add(Counts(rows_evaluated=self._streams.end_statement()))
        database.main.detach()
        self._services.parsed.settle()
        if bound.statement.kind is StatementKind.COPY and bound.statement.target:
            self._run.places.written.add(os.path.abspath(bound.statement.target))
        return plan

    def _escapes(self, statement: Statement) -> bool:
        is_table = statement.kind is StatementKind.TABLE
        return self._lookahead.is_hosted or (is_table and self._catalog.may_be_attached(statement))

    def _execute(self, bound: BoundStatement, index: int) -> QueryPlan:
        if bound.is_done:
            return QueryPlan(bound)
        work = QueryRun(bound, f" {index}", self.parts, self._run)
        if not bound.query:
            return self._as_it_is(bound, work)
        try:
            query = work.as_table_rows(work.with_pivots_listed(bound.query))
        except UnsupportedError as error:
            bound = bound._replace(query=None, table=None, obstacle=str(error))
            return self._as_it_is(bound, QueryRun(bound, f" {index}", self.parts, self._run))
        if plan := work.as_load(query, index):
            return plan
        if self._sampling:
            return work.estimate(query, self._sampling)
        is_printed = self._prints and bound.statement.kind is StatementKind.QUERY
        return (work.of_head(query) if is_printed else None) or work.exact(query)

    def _as_it_is(self, bound: BoundStatement, work: QueryRun) -> QueryPlan:
        """Run a statement with no change, but that refold reads its file tables."""
        statement, opened = bound.statement, work.opened
        self._database.expect(statement)
        try:
            held = [one.name[-1].lower() for one in self._handover.needed(bound) if one.parts]
            sql = self._handover.prepare(bound, opened)
            self._guard.note_listed(tables := opened.all())
            tables = [] if statement.is_definition else tables
            reason = self._why_whole(bound, held, bool(tables))
            plan = work.perform(QueryPlan(bound, tables, last=sql, whole_because=reason))
        except duckdb.Error as error:
            raise failed(error, hints.reasons(opened.all())) from None
        self._run.report.explain(*filter(None, [bound.obstacle]))
        self.parts.delivery.note_created(bound)
        self._provided.after(statement)
        if statement.tokens[0].word == "attach":
            self._guard.note_databases()
            self._functions.note_databases()
        if statement.kind is StatementKind.MACRO:
            self._functions.define(statement, self._catalog.is_lasting(statement))
            self._database.share_macro(statement.text[statement.spans["name"][0] :])
        return plan

    def _why_whole(
        self, bound: BoundStatement, held: Sequence[str], reads_files: bool
    ) -> str | None:
        """The note on why DuckDB runs a statement that names the tables `held` whole.

        None if it touches nothing that comes from files.
        """
        statement, given_up = bound.statement, self._handover.given_up
        if effects.dropped(statement) or (statement.is_definition and not held):
            return None
        made = (
            effects.created(statement)
            or effects.written_table(statement)
            or effects.renamed(statement)
        )
        lost, read = sorted(given_up.intersection(held)), sorted(given_up & statement.words())
        if made and (held or read or reads_files):
            given_up.add(made[-1].lower())
        cause = bound.obstacle or "refold does not cut such a statement"
        if lost:
            return f"it has no rule, so from there on DuckDB holds {text.some(lost)}"
        if held:
            return f"{cause}, so DuckDB gets a copy of {text.some(held)}"
        if reads_files:
            return cause
        return f"DuckDB holds {text.some(read)}" if read else None

    def _note_types(self, plan: QueryPlan) -> None:
        used: dict[Table, set[str]] = {}
        steps = (one for step in plan.steps.values() for one in step.walk())
        scans = [scan[:2] for step in steps for scan in step.scans.values()]
        if plan.has_stages:
            scans += [(one, [*one.columns]) for one in plan.tables if isinstance(one, Table)]
        for table, names in [*self._streams.used(), *scans]:
            used.setdefault(table, set()).update(names)
        for table, own in used.items():
            for warning in retyped.warnings(table, own, self._run.notes):
                self._run.report.warn(warning)
