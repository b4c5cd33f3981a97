"""From the user's statement to the one that the host runs.

In that, refold's rows stand for each closed part of the query, and a stream for each other file
table. So results, errors and effects are DuckDB's own.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence

import duckdb

from refold.jobs.sql.bind import effects, names, pivots, table_tokens
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.expand import Expanded, Held
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.inserts import Insertion
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.bind.row_wise import is_row_wise
from refold.jobs.sql.connect.answers import HostAnswers
from refold.jobs.sql.connect.closed_parts import ClosedParts
from refold.jobs.sql.connect.inputs import HostInputs
from refold.jobs.sql.connect.request import HostedRequest
from refold.jobs.sql.connect.tables import TableMaker
from refold.jobs.sql.duck import lists, syntax
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.duck.tokens import cte_names
from refold.jobs.sql.execute import hints
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.queries import QueryRun
from refold.jobs.sql.session import SqlSession
from refold.report.counts import Counts, Forecast
from refold.report.stages import REUSED, WHOLE, StageRun
from refold.run.run import Run

_COUNT = f"{syntax.RESERVED}count"
_SECONDS = "seconds"


class Rewriting:
    """The rewriter of one statement, which also reports on the host's run of it."""

    def __init__(
        self,
        request: HostedRequest,
        run: Run,
        session: SqlSession,
        answers: HostAnswers,
        is_forecast: bool,
    ) -> None:
        self.is_forecast = is_forecast
        self._request, self._run, self._session = request, run, session
        self._host, self._statement, self._parts = request.host, request.statement, session.parts
        inputs = HostInputs(request.host, request.catalog, request.made, self._parts, run.scanner)
        self._closed = ClosedParts(request, session, inputs, answers)
        self._streams = TableStreams(request.host, run.executor.here.workers)
        self._maker: TableMaker | None = None
        # The file tables that the host reads, and the query in which it does.
        self._tables: Sequence[AnyTable] = ()
        self._streamed: OpenQuery | None = None
        # Why the host computes some of it, if so.
        self._obstacle: str | None = None
        self._sql = self._statement.text

    @property
    def sizes(self) -> dict[str, int]:
        return self._run.scanner.sizes

    def rewrite(self, setup: Sequence[Statement]) -> None:
        """`setup` gives the session the host's settings and macros."""
        request = self._request
        for statement in setup:
            # A macro that only the host can bind is not pure.
            with contextlib.suppress(UnsupportedError):
                self._closed.execute(statement.text)
        for table in request.reach.words & request.made.names():
            self._parts.doubt_checker.inherit(table, request.made.doubts_of(table))
        try:
            sql = self._of_query(self._typed(request.query)) if request.query else self._of_words()
        except (UnsupportedError, RecursionError):
            sql = self._of_words()
        self._sql = lists.put_back(sql, self._host.lists)
        self._parts.tables.parsed.settle()
        if not (request.is_run and (self._session.has_stored or not self._obstacle)):
            self._run.report.forgo_reuse()
        if request.is_run and self._is_streamed:
            self._count_reading()

    @contextlib.contextmanager
    def running(self, is_read_later: bool) -> Iterator[str]:
        """Gives the SQL that the block is to run. Its result may need the streams after that."""
        maker, host, started = self._maker, self._host, time.perf_counter()
        try:
            if maker and maker.patch:
                maker.patch.apply(host)
                # It has the result that the user's own statement would have.
                yield f"CREATE TEMP TABLE {_COUNT} AS SELECT true FROM range({maker.rows})"
                host.run(f"DROP TABLE {_COUNT}")
            else:
                yield self._sql
        except duckdb.Error as error:
            self._explain(error)
            raise
        if maker:
            maker.note_made()
        if not is_read_later:
            self._run.report.add(Counts(rows_evaluated=self._streams.end_statement()))
        if self._request.is_run:
            self._tell(time.perf_counter() - started)

    @property
    def _is_streamed(self) -> bool:
        return not (self._maker and (self._maker.patch or self._maker.is_staged))

    def _of_query(self, query: Expanded) -> str:
        request, statement, closed = self._request, self._statement, self._closed
        is_worth = request.is_kept or self._run.options.check
        if request.is_run and (is_worth or not _only_reads(query, closed.functions)):
            try:
                if not request.is_kept:
                    return statement.with_query(closed.computed(closed.own_sql(query, query.tree)))
                maker = TableMaker(
                    query, request, self._run, self._parts, closed, self._with_streams
                )
                rows = maker.sql(self.is_forecast)
                self._maker, self._obstacle = maker, maker.obstacle
                return statement.with_query(rows)
            except UnsupportedError as error:
                self._obstacle = str(error)
            query = closed.with_groups_computed(query)
        if query is request.query and not query.references:
            self._obstacle = None
            return statement.text
        return statement.with_query(self._with_streams(query)[0])

    def _typed(self, query: Expanded) -> Expanded:
        """For an INSERT, with its table's types."""
        statement, host = self._statement, self._host
        if statement.kind is not StatementKind.INSERT or not query.references:
            return query
        with contextlib.suppress(duckdb.Error):
            table = host.describe(f"FROM {names.spelt(effects.written_table(statement) or [])}")
            given = host.describe(f"FROM ({self._work().streamed(query, host)[0]}\n)")
            insertion = Insertion.of(statement, given, table)
            if insertion and (tree := host.parse(insertion.typed(query.sql))):
                return query.with_tree(tree, host)
        return query

    def _with_streams(self, query: Expanded) -> tuple[str, OpenQuery]:
        is_given = query is self._request.query and not query.references
        if pivots.unlisted(query.tree) and not is_given:
            raise UnsupportedError("DuckDB is to find the values of its PIVOT")
        sql, self._streamed = (work := self._work()).streamed(query, self._host)
        self._tables = work.opened.all()
        return self._statement.part("query") if is_given else sql, self._streamed

    def _of_words(self) -> str:
        """The host's SQL for a statement without a parse tree."""
        catalog, statement, opened = self._request.catalog, self._statement, self._work().opened
        of_views: list[AnyTable] = []
        ctes = {(one.string or one.word).lower() for one in cte_names(statement.tokens)}

        def read(reference: Reference) -> str:
            return opened.whole(opened.open(reference))

        def of_view(path: Sequence[str]) -> str | None:
            view = catalog.lookup(path, ())
            if isinstance(view, Held) and catalog.reach(view.statement).has_files:
                with contextlib.suppress(UnsupportedError, RecursionError):
                    expanded = catalog.expand(f"FROM {names.spelt(path)}", ctes)
                    sql, query = self._with_streams(expanded)
                    of_views.extend(query.tables.values())
                    return f"({sql})"
            return None

        no_files = catalog.named_like_files() | catalog.made
        sql = table_tokens.with_tables(statement, read, no_files, self._host, of_view)
        self._parts.doubt_checker.require_sure_of_words(statement, opened.all())
        self._tables, self._streamed = [*opened.all(), *of_views], None
        self._obstacle = self._obstacle or "refold does not cut such a statement"
        return sql

    def _work(self) -> QueryRun:
        services = self._parts.tables._replace(streams=self._streams, allows_opaque=True)
        parts = self._parts._replace(tables=services)
        return QueryRun(BoundStatement(self._statement), "", parts, self._run)

    def _explain(self, error: duckdb.Error) -> None:
        """Raises its cause, if that lies in a file. Otherwise it gets refold's hints as notes."""
        self._streams.explain(error)
        if self._sql != self._statement.text:
            error.args = (str(error).partition("\n\nLINE ")[0],)
        with contextlib.suppress(duckdb.Error):
            main = self._parts.steps.identities.database.main
            for hint in hints.on_query(self._streamed, error, main) if self._streamed else ():
                error.add_note(hint)

    def _count_reading(self) -> None:
        """A text table's bytes have been counted as they were parsed."""
        report = self._run.report
        report.explain(*hints.reasons(self._tables))
        for table in self._tables:
            size = 0 if isinstance(table, Table) and table.files.parsed else table.size
            report.add(Counts(computed_bytes=size))
            report.foresee(Forecast(size=size * self.is_forecast))

    def _tell(self, seconds: float) -> None:
        """Report the host's part of the statement, which has taken so many `seconds`."""
        report, notes, title = (
            self._run.report,
            self._run.notes,
            BoundStatement(self._statement).title,
        )
        maker, why = self._maker, self._obstacle
        whole = notes.recall(_SECONDS) or 0.0 if maker and maker.patch else seconds
        notes.remember(_SECONDS, whole)
        if maker and maker.is_staged:
            report.add(Counts(seconds_from_scratch=whole))
        elif maker and maker.patch:
            report.add_stage(StageRun(title, REUSED, whole_seconds=whole), 0)
        elif why or maker:
            why = why or "it is read from its files"
            report.add_stage(StageRun(title, WHOLE, why, seconds=seconds, whole_seconds=seconds), 0)
            if self._obstacle and not maker:
                report.note_reason(f"{title} runs each time: {why}")


def _only_reads(query: Expanded, functions: Functions) -> bool:
    """Whether it passes on a table's rows one by one and filters no file, so nothing is kept."""
    tree: Tree = syntax.copy(query.tree)
    tree["modifiers"] = [one for one in tree["modifiers"] if one["type"] != "LIMIT_MODIFIER"]
    nodes = [*syntax.walk(tree)]
    if query.references and any(node.get("where_clause") for node in nodes):
        return False
    for node in filter(syntax.table_path, nodes):
        syntax.rename(node, syntax.stub("t", 0))
    return is_row_wise(tree, functions)
