"""A session takes statements one at a time, and gives the plan by which each ran."""

import dataclasses

import pytest

from desk import TINY, connect
from refold import RefoldError
from refold.cache.keys import key_of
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


class Conversation(FrontEnd):
    """Calls its request with a function that runs one statement, and gives its plan and rows."""

    @staticmethod
    def name(request):
        return key_of("conversation")

    def forecast(self):
        raise NotImplementedError

    def compute(self):
        database, results = Database(1, {}), []
        destination = Destination(lambda sql, *_: results.append(database.main.rows(sql)))

        def say(text):
            [statement] = statements.split(database.main.raw, text)
            plan = session.execute(statement)
            return plan, results.pop() if results else None

        parsed = ParsedTables(self.run.cache, self.run.report, self.run.options)
        with SqlSession(self.run, database, destination, parsed) as session:
            return self.request(say)


@pytest.fixture
def converse(desk):
    desk.write("t.csv", ROWS)

    def converse(talk):
        options, report = Options(str(desk.cache), **TINY), Report(PythonWarnings())
        return drive(Conversation, talk, options, report), report.figures()

    return converse


def test_statements_that_come_one_by_one_give_the_answers_of_duckdb(converse):
    script = [
        "CREATE MACRO twice(x) AS 2 * x",
        "CREATE VIEW v AS SELECT k, twice(n) AS n FROM 't.csv'",
        "CREATE TABLE kept AS SELECT k, max(n) AS most FROM v GROUP BY k",
        "UPDATE kept SET most = most + 1 WHERE k = 1",
        "SELECT k, sum(most - n) FROM v JOIN kept USING (k) GROUP BY k ORDER BY k",
    ]

    (*_, ours), _ = converse(lambda say: [say(text)[1] for text in script])

    assert ours == connect().sql("; ".join(script)).fetchall()


def test_a_later_statement_sees_an_edit_and_computes_only_that(converse, desk):
    def talk(say):
        say(SUMS)
        desk.append("t.csv", b"7,1\n")
        return say(SUMS)[1]

    converse(lambda say: say(SUMS))
    rows, figures = converse(talk)

    assert rows == connect().sql(SUMS).fetchall()
    assert 0 < figures.computed_bytes <= 2 * TINY["split_size"]


def test_a_table_keeps_what_its_file_held_when_it_was_made(converse, desk):
    def talk(say):
        say("CREATE TABLE before AS FROM 't.csv'")
        desk.append("t.csv", b"7,1\n")
        return say("SELECT count(*) FROM before")[1]

    assert converse(talk)[0] == [(5000,)]


def test_the_clock_moves_between_statements(converse):
    query = "SELECT epoch_us(now()), count(*) FROM 't.csv' WHERE now() > '2000-01-01'"

    (first, second), _ = converse(lambda say: [say(query)[1] for _ in range(2)])

    assert first < second


def test_a_session_outlives_a_statement_that_fails(converse):
    def talk(say):
        with pytest.raises(RefoldError, match="missing"):
            say("SELECT missing FROM 't.csv'")
        return say(SUMS)[1]

    assert converse(talk)[0] == connect().sql(SUMS).fetchall()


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
def test_a_plan_tells_whether_it_can_be_repeated(converse, query, steps, is_repeatable):
    plan, _ = converse(lambda say: say(query)[0])

    assert (len(plan.steps), plan.is_repeatable) == (steps, is_repeatable)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.last = ""
