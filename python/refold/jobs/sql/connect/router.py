"""Takes each statement of one connection straight to DuckDB, or through a run of refold's."""

import contextlib
import enum
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
from duckdb import _relation

from refold.errors import RefoldError
from refold.jobs.sql.bind import effects, geometry
from refold.jobs.sql.bind.doubt_checker import DoubtError
from refold.jobs.sql.connect import provided, screen, views
from refold.jobs.sql.connect.action import HostedStatement
from refold.jobs.sql.connect.catalog import HostCatalog, with_steady_aliases
from refold.jobs.sql.connect.environment import Settings
from refold.jobs.sql.connect.host import Host, variables_of
from refold.jobs.sql.connect.made import MadeTables
from refold.jobs.sql.connect.request import HostedRequest, Interruption
from refold.jobs.sql.connect.rewriting import Rewriting
from refold.jobs.sql.connect.screen import Screen
from refold.jobs.sql.duck import lists, statements, syntax
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.formats.reference import LAKE_READERS, LOG_READERS
from refold.options import Options
from refold.report.progress import PythonWarnings, caller, python_progress
from refold.report.report import Report
from refold.run.driver import Driver
from refold.watch.watchlist import Watchlist

if TYPE_CHECKING:
    from refold.report.figures import Figures

# A query on tables alone that takes less than this from scratch is left to DuckDB from then on.
_QUICK_SECONDS = 0.25


class InputError(RefoldError, duckdb.InvalidInputException, duckdb.ConversionException):
    """refold's refusal of a file, which a program that knows only DuckDB's errors catches too."""


class WouldRun(BaseException):
    """The end of a dry run: the program has come to a statement that reads files."""


class Intent(enum.Enum):
    """The use that the host is about to make of a statement."""

    BIND = enum.auto()
    RUN = enum.auto()
    # It may go on reading after the call has returned.
    STREAM = enum.auto()


class Setup(NamedTuple):
    """The user's options for a connection, which its cursors share."""

    options: Options
    # It gives the report of which each statement is a part, if there is one.
    total: Callable[[], Report | None] = lambda: None
    watched: Watchlist | None = None


class Call(NamedTuple):
    """The SQL and parameters for the host. `captured` are the relations named by variable."""

    sql: str
    parameters: Any
    captured: Sequence[tuple[str, Any]] = ()


class Router:
    """The router of one connection or cursor. It does not keep that alive."""

    def __init__(self, setup: Setup, made: MadeTables) -> None:
        self.setup, self.made, self.screen = setup, made, Screen(made)
        self.lock, self.interruption = threading.RLock(), Interruption()
        # That of the last statement, and whether that has only been bound so far.
        self._report: Report | None = None
        self._is_pending = False
        # What a result that is still being read needs.
        self._lingering = contextlib.ExitStack()
        weakref.finalize(self, self._lingering.close)

    def passes(self, sql: object, intent: Intent) -> bool:
        """Whether DuckDB may have it as it is. This must cost far less than a small statement."""
        if isinstance(sql, str) and not self.screen.passes(sql):
            return False
        if intent is not Intent.BIND:
            self._report = None
        return True

    def figures(self) -> "Figures":
        return (self._report or _new_total()).frozen_figures()

    def close(self) -> None:
        self._lingering.close()

    @contextlib.contextmanager
    def routed(
        self, connection: duckdb.DuckDBPyConnection, sql: str, parameters: object, intent: Intent
    ) -> Iterator[Call]:
        """For one statement, which the block hands to DuckDB."""
        self.interruption, given = Interruption(), Call(sql, parameters)
        if intent is not Intent.BIND and not self._is_pending:
            self._report = None
        try:
            host, statement = _parsed(connection, sql, parameters)
            found = self._request(host, statement, intent) if statement else None
        except duckdb.Error:
            # Such as a syntax error, or a transaction that has failed. DuckDB says so itself.
            statement = found = None
        if not (found and statement):
            yield given
            if statement and intent is not Intent.BIND:
                self._report, self._is_pending = None, False
                self.screen.note_passed(sql, host, statement)
            return
        self._lingering.close()
        if statement.kind is StatementKind.VIEW:
            yield given._replace(sql=views.bindable(found, sql, self._can_bind))
            self.screen.note_passed(sql, host, statement)
            return
        with self._running(found, given, intent) as call:
            yield call
        if intent is not Intent.BIND and self._is_better_passed(found):
            self.screen.let_pass(sql)

    def _request(self, host: Host, statement: Statement, intent: Intent) -> HostedRequest | None:
        """The request for a run of the statement, or None if refold has nothing to add."""
        first, named = statement.tokens[0].word, geometry.NAMES & statement.words()
        self.screen.is_unsettled = self.screen.is_unsettled and host.is_in_transaction()
        self._provide(host, statement, named)
        is_other = statement.kind is StatementKind.OTHER and not effects.created(statement)
        if intent is Intent.BIND and statement.kind is not StatementKind.QUERY:
            return None
        if first == "explain" or (is_other and first in ("create", "alter", "drop", "comment")):
            self._note_table(host, statement)
            return None
        if statement.is_definition and statement.kind is not StatementKind.VIEW:
            return None
        settings = Settings.of(host)
        if "python_enable_replacements" in settings.changed:
            host.variables = {}
        reach = (catalog := HostCatalog(host, screen.SOURCES)).reach(statement)
        if self._provide(host, statement, geometry.NAMES & (reach.words - named)):
            catalog = HostCatalog(host, screen.SOURCES)
        has_made = bool(reach.words & self.made.names())
        if reach.has_files or has_made:
            screen.expect_relations()
        else:
            self.screen.note_harmless(reach.words)
        if written := effects.written_table(statement):
            self.made.forget(catalog.full_name(written))
        is_wanted = reach.has_files or (has_made and statement.kind is not StatementKind.VIEW)
        if not (is_wanted and settings.finds_files_alike):
            return None
        given = host, catalog, settings, reach, self.made, self.interruption
        request = HostedRequest(statement, intent is not Intent.BIND, *given).expanded()
        return request if reach.has_files or request.query else None

    def prepare(self, connection: duckdb.DuckDBPyConnection, sql: str) -> None:
        """For a statement that goes to DuckDB without a closer look."""
        if names := geometry.named_in(sql):
            host = Host(connection, {}, {}, {})
            with contextlib.suppress(duckdb.Error):
                for statement in statements.split(host.parser, sql):
                    self._provide(host, statement, names)

    def _provide(self, host: Host, statement: Statement, names: Set[str]) -> bool:
        has_changed = provided.provide(host, statement, names)
        self.screen.is_unsettled |= has_changed and host.is_in_transaction()
        return has_changed

    def _note_table(self, host: Host, statement: Statement) -> None:
        """A table that refold knows may be renamed or dropped."""
        if not statement.words() & self.made.names():
            return
        catalog, new = HostCatalog(host, {}), effects.renamed(statement)
        if old := effects.altered(statement) or effects.dropped(statement):
            full = catalog.full_name(old)
            self.made.rename(full, new[-1]) if full and new else self.made.forget(full)

    @contextlib.contextmanager
    def _running(self, request: HostedRequest, given: Call, intent: Intent) -> Iterator[Call]:
        setup, host = self.setup, request.host
        options = setup.options._replace(jobs=setup.options.jobs or request.settings.threads)
        with contextlib.ExitStack() as stack, contextlib.ExitStack() as showing:
            if not (self._report and self._is_pending):
                self._report = _new_total()
            total = setup.total()
            progress = total.progress if total else showing.enter_context(python_progress())
            report = (total or self._report).aside(request.statement.text, progress)
            driver = stack.enter_context(contextlib.closing(Driver(options, report, setup.watched)))
            self._is_pending, rewriting = intent is Intent.BIND, None
            is_read_later = intent is Intent.STREAM and request.statement.gives_rows
            try:
                # A table's checksums are taken where no other connection's write can come between.
                with (
                    _as_duckdbs(),
                    host.transaction() if request.is_kept else contextlib.nullcontext(),
                ):
                    if not (rewriting := _rewritten(driver, request)):
                        yield given
                        return
                    if rewriting.is_forecast and intent is not Intent.BIND:
                        raise WouldRun
                    with rewriting.running(is_read_later) as sql:
                        yield Call(sql, host.bound(sql), screen.capture(request.catalog.captured))
                driver.finish()
                if is_read_later:
                    self._lingering.enter_context(stack.pop_all())
            finally:
                for one in filter(None, (self._report, total)):
                    one.absorb(report, rewriting.sizes if rewriting else {})

    def _can_bind(self, request: HostedRequest) -> bool:
        """Whether its query binds, as refold reads its files."""
        try:
            with self._running(request, Call("", None), Intent.BIND) as call:
                return bool(call.sql and request.host.bind(call.sql))
        except duckdb.Error:
            return False

    def _is_better_passed(self, request: HostedRequest) -> bool:
        if request.reach.has_files or request.is_kept or not self._report:
            return False
        return self._report.figures().seconds_from_scratch < _QUICK_SECONDS


def _parsed(
    connection: duckdb.DuckDBPyConnection, sql: str, given: object
) -> tuple[Host, Statement | None]:
    """There is no statement if its parameters are not those `given`."""
    parameters: dict[str, object] = {}
    if isinstance(given, Mapping):
        parameters = {str(name): value for name, value in given.items()}
    elif isinstance(given, list | tuple):
        parameters = {str(number): value for number, value in enumerate(given, start=1)}
    # Each `?` gets its number, which it keeps when others are gone.
    text = _relation._renumbered(sql, _relation._markers(sql), 0) if parameters else sql
    text, aside = lists.put_aside(with_steady_aliases(text))
    frame = caller()
    host = Host(connection, variables_of(frame), parameters, aside)
    found = statements.split(host.parser, text)
    if len(found) != 1 or syntax.RESERVED in sql.lower():
        return host, None
    named = {name for name, _ in found[0].parameters()}
    is_bound = named == {*map(str.lower, parameters)} or found[0].is_definition
    return host, found[0]._replace(line=frame.f_lineno) if is_bound else None


def _rewritten(driver: Driver, request: HostedRequest) -> Rewriting | None:
    """None if DuckDB would refuse the statement too, as when a file is missing."""
    try:
        rewriting = driver.perform(HostedStatement, request, is_last=False)
    except RefoldError as error:
        is_refolds = request.reach.words & {*LAKE_READERS, *LOG_READERS}
        try:
            if not (is_refolds or isinstance(error, DoubtError)):
                request.host.bind(request.statement.text)
        except (duckdb.IOException, duckdb.BinderException):
            return None
        except duckdb.Error:
            pass
        raise
    request.interruption.check()
    return rewriting


@contextlib.contextmanager
def _as_duckdbs() -> Iterator[None]:
    try:
        yield
    except RefoldError as error:
        raise InputError(str(error)) from None


def _new_total() -> Report:
    (report := Report(PythonWarnings())).forgo_reuse()
    return report
