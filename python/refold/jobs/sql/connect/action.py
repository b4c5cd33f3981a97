"""The front end of a connection's statement. Each is a job and a run of its own."""

import contextlib
import os
import re

from refold.cache.keys import key_of
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.connect.answers import HostAnswers
from refold.jobs.sql.connect.catalog import SOURCE
from refold.jobs.sql.connect.request import HostedRequest
from refold.jobs.sql.connect.rewriting import Rewriting
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.execute.sender import Destination
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.session import SqlSession
from refold.run.action import FrontEnd


class HostedStatement(FrontEnd[HostedRequest, Rewriting]):
    """One statement. `--check` compares each of its closed parts."""

    is_checked = False

    @staticmethod
    def name(request: HostedRequest) -> bytes:
        text = re.sub(rf"{SOURCE}\w+", "", request.statement.text)
        return key_of("hosted", os.getcwd(), text, request.is_run)

    def forecast(self) -> Rewriting:
        return self._rewritten(is_forecast=True)

    def compute(self) -> Rewriting:
        return self._rewritten(is_forecast=False)

    def _rewritten(self, is_forecast: bool) -> Rewriting:
        request, run = self.request, self.run
        database = Database(run.executor.here.workers, request.host.parameters)
        database.lists.update(request.host.lists)
        database.has_own_s3 = request.settings.has_own_s3
        request.interruption.stops = [database.interrupt, database.main.raw.interrupt]
        # Statements on several threads must not spill into one folder.
        database.main.rows(f"SET temp_directory = {syntax.literal(run.cache.scratch.new_path())}")
        setup = [*statements.split(database.main.raw, ";".join(request.settings.statements()))]
        setup += request.macros()
        reads_made = bool(request.reach.words & request.made.names())
        lookahead = SessionLookahead(
            [*setup, request.statement], request.is_kept or reads_made, True
        )
        answers = HostAnswers(database.main, request.host, run.cache, not run.options.check)
        parsed = ParsedTables(run.cache, run.report, run.options)
        with contextlib.ExitStack() as stack:
            session = SqlSession(run, database, Destination(answers.give), parsed, lookahead)
            rewriting = Rewriting(request, run, stack.enter_context(session), answers, is_forecast)
            rewriting.rewrite(setup)
            run.closing.enter_context(stack.pop_all())
        return rewriting
