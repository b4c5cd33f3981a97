"""A script: statements that are all known beforehand, and that run in one session."""

import os
import re
from collections.abc import Sequence

import duckdb

from refold.errors import RefoldError, UsageError
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.duck import lists, parameters, statements, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.execute.sender import Destination
from refold.jobs.sql.formats.listing import EarlierListing
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.plan import explain
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.jobs.sql.queries import StatementError, failed
from refold.jobs.sql.request import SqlRequest
from refold.jobs.sql.session import SqlSession
from refold.report.counts import Forecast
from refold.run.run import Run


class Script:
    """A request's statements, and the database in which they run."""

    def __init__(
        self,
        request: SqlRequest,
        run: Run,
        database: Database,
        parsed: ParsedTables,
        earlier: EarlierListing,
    ) -> None:
        self._earlier = earlier
        self._request, self._run, self.database, self._parsed = request, run, database, parsed
        self.statements = _split(request.script, self.database)

    def run(self, destination: Destination) -> Sequence[QueryPlan]:
        """Gives the plan of each statement."""
        request, report, plans = self._request, self._run.report, []
        seed = int.from_bytes(os.urandom(8)) if request.seed is None else request.seed
        sampling = Sampling(request.sample, seed) if request.sample else None
        lookahead = SessionLookahead(self.statements, is_script=len(self.statements) > 1)
        given = self._run, self.database, destination, self._parsed, lookahead
        try:
            with SqlSession(*given, sampling, self._earlier) as session:
                for statement in self.statements:
                    try:
                        plans.append(session.execute(statement))
                    except RefoldError as error:
                        if not session.sender.has_skipped:
                            if isinstance(error, StatementError):
                                error.args = (self._placed(str(error), len(plans)),)
                            raise
                        report.foresee(Forecast(seconds=None), explain.unknown(statement.text))
                        break
        except duckdb.Error as error:
            raise failed(error) from None
        if not session.has_stored:
            report.forgo_reuse()
            report.explain_if_unexplained("the query reads no file table")
        return plans

    def _placed(self, message: str, index: int) -> str:
        """With the statement that has failed, and the line of the first name that it quotes."""
        statement = self.statements[index]
        if len(self.statements) == 1 and "\n" not in statement.text and not self._request.file:
            return message
        quoted = re.findall(r"""["']([^"'\n]+)["']|name (\w+)""", message.partition("\n")[0])
        names = [(one or other).partition("(")[0].lower() for one, other in quoted]
        # A definition is looked into only where it is used.
        used = [one for one in self.statements[:index] if one.name in statement.words() - {""}]
        places = (
            one.line + one.text.count("\n", 0, token.start)
            for name in reversed(names)
            for one in [statement, *reversed(used)]
            for token in one.tokens
            if token.word == name
        )
        where = f"{self._request.file or 'the script'}, line {next(places, statement.line)}"
        return f"{where}, statement {index + 1}: {message}"


def _split(text: str, database: Database) -> list[Statement]:
    if syntax.RESERVED in text.lower():
        raise UsageError(f"names that start with {syntax.RESERVED} are refold's own")
    text, aside = lists.put_aside(text)
    database.lists.update(aside)
    try:
        script = statements.split(database.main.raw, text)
    except duckdb.Error as error:
        raise RefoldError(str(error)) from None
    if not script:
        raise UsageError("there is no query")
    database.parameters.update(parameters.settled(database.parameters, script))
    return script
