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
from refold.jobs.sql.bind import effects, fence
from refold.jobs.sql.bind.binder import Binder, BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.caution import Caution
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.bind.handover import Handover
from refold.jobs.sql.bind.outlook import Outlook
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
        outlook: Outlook,
        sampling: Sampling | None = None,
        earlier: EarlierListing | None = None,
    ) -> None:
        self._run, self._database, self._outlook, self._sampling = run, database, outlook, sampling
        cache, options, target = run.cache, run.options, destination.target
        may_want_filename = outlook.may_have(lambda one: "filename" in one.text.lower())
        self._mirror = Mirror(run.places, cache.scratch, run.executor.here, may_want_filename)
        own = run.own_paths(target.given if target else None)
        self._earlier = earlier = earlier or EarlierListing()
        lister = FileLister(run.places, run.watched, database, self._mirror, own, target, earlier)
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
        self._parquet = ParquetReads(ParquetStore(run.places, cache.scratch))
        self._services = TableServices(
            lister,
            inference,
            self._streams,
            run.report,
            parsed,
            self._parquet,
            not outlook.is_hosted,
        )

        self._functions, self._catalog = Functions(database, cache), Catalog(outlook, database)
        self._provided = ProvidedMacros(database, self._functions, self._catalog)
        self._binder = Binder(self._catalog, self._functions, database, outlook)
        caution = Caution(self._functions, run.report.warn_of_input, self._escapes)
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
        self._handover = Handover(
            self._catalog, self._provided, self._guard, caution, self._services
        )
        folders = *destination.folders, cache.scratch.path, self._mirror.folder
        self._fence = fence.Fence(outlook, database, folders, bool(run.places.snapshot))

        identities = StepIdentities(database, self._functions)
        statistics = SampledStatistics(identities, cache, run.executor, options.split_size)
        steps = SqlContext(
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
            self._parquet,
            outlook.is_script,
        )
        self.sender = Sender(
            database.main,
            self._catalog,
            cache.scratch,
            run.retry,
            destination,
            CopyServices(
                database,
                WrittenOutputs(cache),
                run.report,
                self._parquet.confirm,
                cache.scratch if run.places.snapshot else None,
                destination.script,
            ),
        )
        main, threads = database.main, run.executor.here.workers
        self._store, selected = StageStore(main, cache), TableStreams(main, threads)
        services = StageServices(
            cache, self._store, WorkTables(main), selected, run.report, threads
        )
        stages = StageContext(services, identities, self._catalog, outlook.is_script)
        delivery = Delivery(main, self._catalog, self._handover, self._guard, self.sender)
        self.parts = SessionParts(
            self._catalog,
            self._provided,
            caution,
            self._guard,
            delivery,
            self._services,
            steps,
            stages,
            statistics,
        )
        self._count = itertools.count()
        self._prints = destination.printed is not None and not (
            destination.folders or options.check
        )
        # Whether any statement has kept results.
        self.has_stored = False

    def __enter__(self) -> "SqlSession":
        self._run.places.written.clear()
        self._provided.define_geometry(self._outlook)
        if self._binder.is_volatile and len(self._outlook.statements) > 1:
            # A definition may be put into several queries, which must then agree.
            macros = (one for one in self._outlook.statements if one.kind is StatementKind.MACRO)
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
                self._fence.put_up()
            self._handover.begin(statement)
            plan = self._execute(bound, index)
        except RefoldError as error:
            self._streams.explain(error)
            if not isinstance(error, InputChangedError):
                self._parquet.confirm()
            if self._fence.is_up and "disabled by configuration" in str(error):
                raise RefoldError(f"{str(error).partition(' - ')[0]}\n{fence.ADVICE}") from None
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
        return self._outlook.is_hosted or (is_table and self._catalog.may_be_attached(statement))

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
        """None if it touches nothing that comes from files. It names the tables `held`."""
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
