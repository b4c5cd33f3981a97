"""Runs a script's statements in order: with stored results where it can, else on DuckDB alone."""

import os
import re
from collections.abc import Callable, Sequence

import duckdb

from refold.errors import InputChangedError, RefoldError, UsageError
from refold.jobs.sql.bind import fence, paths
from refold.jobs.sql.bind.catalog import BUILT_IN, Catalog
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.guard import IGNORES_COMPLETE_LINES, Guard
from refold.jobs.sql.duck import parameters, statements, syntax
from refold.jobs.sql.duck.database import first_line
from refold.jobs.sql.duck.statements import Kind, Statement
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.opening import Tables
from refold.jobs.sql.formats.reference import READERS, reader_of
from refold.jobs.sql.plan import explain
from refold.jobs.sql.plan.planner import Query
from refold.jobs.sql.plan.stretch import is_row_wise
from refold.jobs.sql.work import Work

_WITH_QUERIES = (Kind.QUERY, Kind.TABLE, Kind.COPY, Kind.INSERT)
_CATALOG = re.compile(r"(?i)information_schema|duckdb_|pg_|sqlite_|pragma_")
_OWN_S3 = re.compile(
    r"create (or replace )?(persistent |temporary )?secret|set (\w+ )?s3_|call load_aws_credentials"
)
_FILE_FUNCTIONS = {*READERS, *BUILT_IN}


class Script:
    """`give` gets the SQL of each result, and runs it. With `printed`, a COPY to standard output
    adds a file to that instead, so that it comes out once, and in its turn."""

    def __init__(
        self, text: str, work: Work, give: Callable[[str], None], printed: list[str] | None = None
    ) -> None:
        self._work, self._give, self._printed = work, give, printed
        self._main, self._report = work.database.main, work.report
        self.statements = _split(text, work)
        self._functions = Functions(work)
        self._catalog = Catalog(self.statements, work)
        self._is_volatile = any(map(self._functions.is_volatile, self.statements))
        self.fence = fence.Fence(self.statements, work)
        self._guard = Guard(self.statements, self._catalog, self._functions, work)
        work.run.attempt.places.written = set()
        self._has_steps = False
        # Whether a dry run has left out a statement that later ones may need.
        self._has_skipped = False
        # What a run record needs: each table's patterns with their files, and the files written.
        self.read = self._guard.listed
        self.written: list[str] = []
        # Whether those are all that the script's effects depend on, and all that they are.
        self.is_repeatable = not (self._is_volatile or work.sampling)
        # Whether it has changed something that running it again would change again.
        self.has_effects = False

    def run(self) -> None:
        if self._is_volatile and (len(self.statements) > 1 or self._work.options.check):
            own = {one.name for one in self.statements if one.kind is Kind.MACRO}
            self._work.database.stop_clock(but={name.rpartition(".")[2] for name in own})
        for index, given in enumerate(self.statements):
            is_copy = given.kind is Kind.COPY
            statement = paths.spelt_out(given, self._work.database) if is_copy else given
            self.is_repeatable &= statement is given
            try:
                self._statement(index, statement)
            except RefoldError as error:
                if self.fence.is_up and "disabled by configuration" in str(error):
                    raise RefoldError(f"{str(error).partition(' - ')[0]}\n{fence.ADVICE}") from None
                if not self._has_skipped:
                    raise
                self._report.plan += explain.unknown(statement.text)
                self._report.foresee(0, 0, None)
                break
            self._main.detach()
            if statement.kind is Kind.SETTING and self._work.database.unknown_settings():
                self.is_repeatable = False
            if statement.kind is Kind.COPY and statement.target:
                self._work.run.attempt.places.written.add(os.path.abspath(statement.target))
        if not self._has_steps:
            self._report.incremental = False
            self._report.reasons = self._report.reasons or ["the query reads no file table"]

    def _statement(self, index: int, statement: Statement) -> None:
        kind, catalog = statement.kind, self._catalog
        outline = " ".join(token.word for token in statement.tokens[:6])
        self._work.database.has_own_s3 |= bool(_OWN_S3.match(outline))
        reads_more = self._functions.table_functions(statement) - _FILE_FUNCTIONS
        hides_query = kind is Kind.MACRO and statement.words() & {"select", "from"}
        if reads_more or hides_query or kind is Kind.OTHER:
            self.is_repeatable = False
        if kind is Kind.COPY and not statement.copies_to_stdout:
            self._note_target(statement)
        try:
            if reads_more - {"glob", "read_text", "read_blob"} or statement.shows():
                # It may ask the catalog for anything.
                return self._alone(statement, None, set(catalog.deferred))
            if kind is Kind.TABLE_MACRO and self._defers_macro(statement):
                catalog.deferred[statement.name] = statement
                return None
            if kind not in (*_WITH_QUERIES, Kind.VIEW):
                return self._alone(statement, None)
            expanded = catalog.expand(statement.part("query") or f"FROM {statement.part('name')}")
        except (UnsupportedError, RecursionError) as error:
            is_deep = isinstance(error, RecursionError)
            return self._alone(statement, "it is nested too deeply" if is_deep else str(error))

        if expanded.strangers or reads_more or kind is Kind.INSERT:
            self.fence.put_up()
        is_known = self._functions.are_known(expanded.tree)
        if expanded.strangers or not is_known:
            self.is_repeatable = False
        # An extension's function may be anything, such as a clock.
        self._is_volatile |= not is_known
        if any(_CATALOG.match(name) for name in expanded.strangers):
            return self._alone(statement, None, set(catalog.deferred))
        if not expanded.references:
            return self._alone(statement, None)
        is_load = kind is Kind.TABLE and is_row_wise(expanded.tree, self._functions)
        is_lazy = is_load and catalog.stays_as_loaded(index, expanded)
        if catalog.may_defer(statement) and (kind is Kind.VIEW or is_lazy):
            catalog.deferred[statement.name] = statement
            return None
        if kind is Kind.VIEW or (kind is Kind.TABLE and statement.name in catalog.deferred):
            self.is_repeatable = False
            return self._alone(statement, None)
        if self._work.sampling:
            return self._estimate(statement, expanded, f" {index}")
        return self._query(statement, self._open(expanded, self._work, f" {index}"))

    def _defers_macro(self, macro: Statement) -> bool:
        has_path = any(reader_of(token.string or "") for token in macro.tokens)
        reads_files = has_path or macro.words() & {*_FILE_FUNCTIONS, *self._catalog.deferred}
        return bool(reads_files) and self._catalog.may_defer(macro)

    def _note_target(self, statement: Statement) -> None:
        path = statement.target and overlap.local_path(statement.target)
        self._report.watched.ignore([path] if path else [])
        if path and statement.copies_to_one_file:
            self.written.append(os.path.abspath(path))
        else:
            self.is_repeatable = False

    def _open(self, expanded: Expanded, work: Work, label: str) -> Query:
        query = Query(expanded, self._functions, work, label)
        self.read += query.opened.listed()
        self._guard.note_unlisted([expanded.sql, *query.opened.unlisted()])
        return query

    def _query(self, statement: Statement, query: Query) -> None:
        try:
            is_output = statement.kind in (Kind.QUERY, Kind.COPY)
            sql = query.incremental(self._is_volatile, is_output)
            self._finish(statement, query, sql)
            self._has_steps |= query.stores
            return
        except (UnsupportedError, duckdb.Error, RecursionError) as error:
            if isinstance(error, duckdb.FatalException | duckdb.InterruptException):
                raise
            failure = error
        try:
            self._go_alone(query.opened, first_line(failure), statement)
            self._finish(statement, query, query.plain())
        except duckdb.Error as error:
            # Within the user's own transaction, only the first error says anything.
            cause = failure if isinstance(error, duckdb.TransactionException) else error
            raise failed(cause, query.hints()) from None
        self._confirm(query.opened)

    def _estimate(self, statement: Statement, expanded: Expanded, label: str) -> None:
        if statement.kind not in (Kind.QUERY, Kind.COPY):
            raise UsageError("--sample is for queries. A table of estimates would pass for exact.")
        sampling = self._work.sampling
        assert sampling
        # The sample alone may give a column a type that the query cannot use.
        for surveys_all in (False, True):
            work = self._work._replace(sampling=sampling._replace(surveys_all=surveys_all))
            query = self._open(expanded, work, label)
            try:
                self._finish(statement, query, query.estimated(self._is_volatile))
                self._has_steps = True
                return
            except (duckdb.FatalException, duckdb.InterruptException):
                raise
            except duckdb.Error as error:
                failure = failed(error, query.hints())
            except UnsupportedError as error:
                failure = RefoldError(f"--sample needs a table in splits, but {error}")
        raise failure

    def _finish(self, statement: Statement, query: Query, sql: str) -> None:
        if self._work.options.check and not self._work.options.dry_run:
            from refold.jobs.sql.execute.check import checked

            sql = checked(sql, query, self._functions, self._work)
        if statement.kind is Kind.COPY and "name" in statement.spans:
            self._execute(statement, statement.with_part("name", f"({sql})"))
        else:
            self._execute(statement, statement.with_part("query", sql))

    def _alone(
        self, statement: Statement, reason: str | None, also: set[str] | None = None
    ) -> None:
        """Run a statement as it is, but for the types of its file tables."""
        catalog, tables = self._catalog, Tables(self._work)
        is_setup = statement.kind is Kind.SETTING or statement.tokens[0].word in ("install", "load")
        if not is_setup or "variable" in statement.words():
            self.fence.put_up()
        if statement.kind in (Kind.SETTING, Kind.OTHER):
            self._work.database.expect_settings(statement.words())
        if statement.tokens[0].word == "load" or (
            statement.kind is Kind.OTHER and "type" in [t.word for t in statement.tokens[1:5]]
        ):
            # A type may be named in a string, as for `from_json`, where the planner cannot see it.
            self._work.database.definitions.append(statement.text)
        is_definition = statement.kind in (Kind.VIEW, Kind.MACRO, Kind.TABLE_MACRO)
        is_definition |= statement.tokens[0].word == "prepare"
        try:
            handed = catalog.hand_over(statement.words() | (also or set()), tables)
            sql = catalog.with_all_rows(statement, None if is_definition else tables)
            self._guard.note_unlisted([*handed, sql])
            if is_definition and sql != statement.text:
                # Its files are read where it is used, and refold does not see that.
                self.is_repeatable = False
                name = statement.name or "a prepared statement"
                self._report.note_reason(f"DuckDB reads the files of {name} on its own")
            if tables.listed():
                # A later query may read the files again, through a view that was handed over.
                self.read += tables.listed()
                self._go_alone(tables, reason or "refold does not cut such a statement", statement)
            elif reason:
                self._report.explain(reason)
            self.is_repeatable &= reason is None
            self._execute(statement, sql)
        except duckdb.Error as error:
            raise failed(error, tables.reasons()) from None
        self._confirm(tables)
        if statement.tokens[0].word == "attach":
            self._guard.note_databases()
            self._functions.note_databases()
        if statement.kind is Kind.MACRO:
            self.is_repeatable &= self._functions.define(statement, catalog.is_private)
            self._work.database.share_macro(statement.text[statement.spans["name"][0] :])

    def _go_alone(self, tables: Tables, reason: str, statement: Statement) -> None:
        report, options = self._report, self._work.options
        if self._work.sampling:
            raise UsageError(f"--sample has no use here: {reason}")
        report.note_reason(reason)
        report.explain(*tables.reasons())
        self.is_repeatable &= tables.are_listed()
        if options.complete_lines:
            report.warn(IGNORES_COMPLETE_LINES)
        if options.dry_run:
            report.plan += explain.plain(statement.text)
            report.foresee(0, tables.size(), None)
        else:
            report.computed_bytes += tables.size()
            read = (found for _, files in tables.listed() for found in files)
            inputs = report.trail.inputs
            report.trail.computed += [(p, 0, inputs[p].size) for p, *_ in read if p in inputs]

    def _confirm(self, tables: Tables) -> None:
        """Types that were found before DuckDB read a file may not fit what it has read."""
        if not self.has_effects and (path := tables.outdated(set(self.written))):
            raise InputChangedError(path)

    def _execute(self, statement: Statement, sql: str) -> None:
        with self._guard.running(statement):
            self._send(statement, sql)

    def _send(self, statement: Statement, sql: str) -> None:
        kind = statement.kind
        if self._work.options.dry_run:
            if kind is not Kind.SETTING and not self._catalog.is_private:
                self._has_skipped = True
                return
            if kind is Kind.TABLE:
                rewritten = statements.split(self._main.raw, sql)[0]
                sql = rewritten.with_part("query", f"FROM ({rewritten.part('query')}) LIMIT 0")
            elif kind in (Kind.QUERY, Kind.COPY, Kind.INSERT, Kind.OTHER):
                self._has_skipped |= kind is not Kind.QUERY
                if statement.tokens[0].word != "create" or "secret" in statement.words():
                    return
            if statement.writes_in_cte:
                self._has_skipped = True
                return
        if kind is Kind.QUERY:
            self._give(sql)
        elif statement.gives_rows:
            self.has_effects |= statement.writes_in_cte
            self._main.raw.register(f"{syntax.RESERVED}given", self._main.relation(sql))
            self._give(f"FROM {syntax.RESERVED}given")
        elif statement.copies_to_stdout and self._printed is not None:
            rewritten, path = statements.split(self._main.raw, sql)[0], self._work.new_path()
            self._main.execute(rewritten.with_part("target", syntax.literal(path)))
            self._printed.append(path)
        else:
            self._main.execute(sql)
            self.has_effects |= not self._catalog.is_private or "append" in statement.words()
            if kind not in (Kind.COPY, Kind.INSERT):
                self._catalog.made.add(statement.name)


def failed(error: Exception, hints: Sequence[str] = ()) -> RefoldError:
    """DuckDB's message, without its long lists and its quotation from a query that refold wrote."""
    message = re.split(r"\n\nLINE |\n\n  file = |\n\tCandidate functions:", str(error))[0].rstrip()
    if "Parallel CSV Reader" in message:
        hints = [*hints, "One cause is a line of over 32 MB, which needs a larger max_line_size."]
    return RefoldError("\n".join([message, *hints]))


def _split(text: str, work: Work) -> list[Statement]:
    if syntax.RESERVED in text.lower():
        raise UsageError(f"names that start with {syntax.RESERVED} are refold's own")
    try:
        script = statements.split(work.database.main.raw, text)
    except duckdb.Error as error:
        raise RefoldError(str(error)) from None
    if not script:
        raise UsageError("there is no query")
    work.database.parameters.update(parameters.settled(work.database.parameters, script))
    return script
