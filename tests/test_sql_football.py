"""Forty real revisions of a file of football results, replayed under a dozen queries."""

import pytest

from desk import assert_same, connect, from_every_row, from_scratch
from effort import rounds, some
from football import first_revision, patch

VIEWS = """
    CREATE VIEW raw AS
        FROM read_csv('results.csv', types={'home_score': 'TEXT', 'away_score': 'TEXT'});
    CREATE VIEW games AS FROM read_csv('results.csv', nullstr='NA', types={'away_score': 'INT'});
"""
QUERIES = [
    "SELECT count(*), max(date), max(home_score) FROM raw",
    "SELECT away_score, count(*) FROM raw WHERE date > '2020-01-01' GROUP BY ALL ORDER BY ALL",
    "SELECT home_team, sum(home_score), avg(away_score) FROM games GROUP BY 1 ORDER BY 1",
    """SELECT year(date) // 10, neutral, count(DISTINCT city) FROM games
       GROUP BY CUBE (1, 2) ORDER BY ALL""",
    "SELECT * FROM games ORDER BY home_score + away_score DESC, date, home_team LIMIT 10",
    "SELECT * FROM games WHERE home_score IS NULL OR date >= '2026-06-01'",
    "SELECT DISTINCT tournament FROM raw WHERE date >= '2024-01-01' ORDER BY 1",
    "SELECT tournament, median(home_score) FROM games GROUP BY ALL HAVING count(*) > 99 ORDER BY 1",
    """SELECT team, sum(goals) FILTER (WHERE goals > 0) FROM (
           SELECT home_team AS team, home_score AS goals FROM games
           UNION ALL SELECT away_team, away_score FROM games) GROUP BY team ORDER BY team""",
    """SELECT home_team, date FROM games WHERE tournament = 'FIFA World Cup'
       QUALIFY rank() OVER (PARTITION BY home_team ORDER BY date DESC) = 1 ORDER BY ALL""",
    """SELECT a.home_team, count(b.date) FROM games a LEFT JOIN games b
       ON a.home_team = b.away_team AND b.date > '2026-01-01' WHERE a.date > '2026-05-01'
       GROUP BY ALL ORDER BY ALL""",
    """SELECT country, count(*) FROM games
       WHERE home_score > (SELECT avg(home_score) FROM games) GROUP BY ALL ORDER BY ALL""",
]


@pytest.fixture
def results(desk, require):
    return first_revision(desk.folder, require)


@pytest.mark.parametrize("queries", some([QUERIES[2:7], QUERIES[:2], QUERIES[7:]], 1))
def test_each_revision_gives_what_duckdb_gives(desk, results, queries):
    computed = read = 0
    for revision in range(rounds(7, 41)):
        if revision:
            patch(results, revision)
        # Each revision gets some of the queries, so a query also meets several changes at once.
        due = queries[revision % 3 :: 3] if revision and len(queries) > 2 else queries
        loaded = connect()
        for load in VIEWS.replace("VIEW", "TABLE").split(";")[:-1]:
            if any(load.split()[2] in query for query in due):
                loaded.execute(from_every_row(load))
        for query in due:
            run = desk.sql(VIEWS + query)

            assert_same(run, from_scratch(query, connection=loaded), ordered=True)
            assert run.report.incremental, run.reasons
            computed += run.report.computed_bytes * bool(revision)
            read += run.report.input_bytes * bool(revision)
    assert computed < rounds(0.5, 0.2) * read


def test_a_late_na_among_the_scores_is_null(desk, results):
    query = "SELECT count(*) FILTER (home_score > away_score), max(home_score) FROM 'results.csv'"

    assert desk.sql(query, check=True).rows == [(24_199, 31)]


def test_a_score_typed_as_00_is_named(desk, results):
    for revision in (1, 2, 3):
        patch(results, revision)

    for aggregate in ("sum", "max"):
        message = desk.error(f"SELECT {aggregate}(away_score) FROM 'results.csv'")

        assert "'00'" in message
        assert "results.csv, line 49407" in message
