"""A session gives the plan by which each statement ran."""

import dataclasses

import pytest

from desk import TINY
from refold.cache.keys import key_of
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.duck import statements
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.execute.sender import Destination
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.session import SqlSession
from refold.options import Options
from refold.report.progress import PythonWarnings
from refold.report.report import Report
from refold.run.action import FrontEnd
from refold.run.driver import drive

ROWS = "k,n\n" + "".join(f"{i % 3},{i}\n" for i in range(5000))
SUMS = "SELECT k, sum(n) FROM 't.csv' GROUP BY k ORDER BY k"


class Planned(FrontEnd):
    """Runs its one statement, and gives its plan."""

    @staticmethod
    def name(request):
        return key_of("planned")

    def forecast(self):
        raise NotImplementedError

    def compute(self):
        database = Database(1, {})
        destination = Destination(lambda sql, *_: database.main.rows(sql))
        lookahead = SessionLookahead(
            statements.split(database.main.raw, self.request), is_script=False
        )
        parsed = ParsedTables(self.run.cache, self.run.report, self.run.options)
        with SqlSession(self.run, database, destination, parsed, lookahead) as session:
            return session.execute(*lookahead.statements)


@pytest.mark.parametrize(
    ("query", "steps", "is_repeatable"),
    [
        (SUMS, 1, True),
        ("SELECT max(n) FROM 't.csv' UNION ALL SELECT min(k) FROM 't.csv'", 2, True),
        ("SELECT 1", 0, True),
        ("SELECT max(n) + random() FROM 't.csv'", 1, False),
        ("SELECT max(n), today() FROM 't.csv'", 1, False),
        ("SELECT count(*) FROM glob('*')", 0, False),
    ],
)
def test_a_plan_tells_whether_it_can_be_repeated(desk, query, steps, is_repeatable):
    desk.write("t.csv", ROWS)

    plan = drive(Planned, query, Options(str(desk.cache), **TINY), Report(PythonWarnings()))

    assert (len(plan.steps), plan.is_repeatable) == (steps, is_repeatable)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.last = ""
