"""However a table is spelt and edited, refold gives its values or stops, and never others."""

import datetime
import os
import random
import shutil
from decimal import Decimal

import pandas
import polars
import pytest

from desk import TINY, connect
from effort import rounds, some
from refold import RefoldError
from spelling import NAMES, Odd, Style, row

# More seeds make a longer search: REFOLD_TEST_SEEDS=500 make test LONG=1
SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 40)))


def outcome(desk, query, **options):
    try:
        run = desk.sql(query, **options)
    except RefoldError as error:
        return str(error)
    return run.columns, run.rows


def comparable(value):
    if isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        return datetime.datetime.combine(value, datetime.time())
    return Decimal(repr(value)) if isinstance(value, float) else value


def assert_known(found, rows, style):
    """Gives the columns that are text, though their values are not."""
    columns, found_rows = found
    assert len(found_rows) == len(rows)
    texts = {name for name, kind in columns if kind == "VARCHAR"} - {"word"}
    for at, name in enumerate(NAMES):
        values, wanted = [one[at] for one in found_rows], [one[name] for one in rows]
        if name not in texts:
            assert [*map(comparable, values)] == [*map(comparable, wanted)], name
            continue
        spelt = [style.text(one[name], one["id"]) or None for one in rows]
        if style.is_json:
            spelt = [
                str(v).lower() if isinstance(v, bool) else t
                for v, t in zip(wanted, spelt, strict=True)
            ]
        assert values == spelt, name
        # A long column says what it is, unless something odd stands in it.
        assert len(rows) < 100 or any(isinstance(value, Odd) for value in wanted), name
    return texts


@pytest.mark.parametrize("seed", some(SEEDS, 3))
def test_known_values_through_random_edits(desk, seed):
    rng = random.Random(seed)
    style, rows = Style.of(rng), [row(rng, 0.002) for _ in range(rng.choice([3, 400, 400, 900]))]
    table = style.table("t")
    for edit in range(rounds(2, 4)):
        at = rng.choice([0, len(rows), rng.randrange(len(rows))])
        rows[at : at + rng.randrange(2)] = [
            row(rng, 0.7 * bool(edit)) for _ in range(rng.choice([1, 2]))
        ]
        desk.write("t", style.content(rows))
        query = f"SELECT * FROM {table} WHERE word IS NOT NULL"

        found = outcome(desk, query, **TINY)

        if isinstance(found, str):
            assert not style.has_header, found
            assert found.startswith("t, line 1:")
            continue
        texts = assert_known(found, rows, style)
        for name in texts & {"n", "price", "day"} if len(rows) > 399 else ():
            assert "t, line " in outcome(desk, f"SELECT max({name}) FROM {table}", **TINY)
    shutil.rmtree(desk.cache)
    assert outcome(desk, query, check=True) == found
    assert outcome(desk, f"FROM {table}", chunk_size=1024, split_size=20_000) == found


TYPED = """
    SELECT i, i - 5 AS signed, i / 8 AS ratio, 1e18 / (i + 1) AS large, i % 2 = 0 AS flag,
           DATE '2020-01-01' + i::INT AS day, TIMESTAMP '2020-01-01' + to_seconds(i * 61) AS moment,
           TIMESTAMP '2020-01-01' + to_milliseconds(i * 7 + 1) AS fine,
           ['NA', 'a,b', 'it''s', 'say "hi"', E'a\\nb', '#1', 'x;y'][i % 7 + 1] AS word,
           lpad(i::TEXT, 5, '0') AS zip, ['09L', '27', '9'][i % 3 + 1] AS runway,
           if(i % 5 = 0, NULL, i) AS gaps, NULL::INT AS nothing, (i * 1.125)::DECIMAL(9, 3) AS exact
    FROM range(300) t(i)"""
NESTED = f"SELECT *, [i, 2] AS list, {{'a': day, 'b': [word]}} AS struct FROM ({TYPED})"


def by_duckdb(path):
    zoned = f"SELECT *, moment::TIMESTAMPTZ AS zoned, moment::TIME AS time, uuid() FROM ({NESTED})"
    connect().execute(f"COPY ({zoned}) TO '{path}' {'(ARRAY)' * path.endswith('json')}")


def columns_of(query):
    relation = connect().sql(query)
    return dict(
        zip(relation.columns, map(list, zip(*relation.fetchall(), strict=True)), strict=True)
    )


def by_pandas(path):
    frame = pandas.DataFrame(columns_of(NESTED))
    if path.endswith("sv"):
        frame.to_csv(path, sep="," if path.endswith("csv") else "\t")
    else:
        frame.to_json(path, orient="records", lines=path.endswith("l"), date_format="iso")


def by_polars(path):
    frame = polars.DataFrame(columns_of(TYPED))
    if path.endswith("sv"):
        frame.write_csv(path, separator="," if path.endswith("csv") else "\t")
    else:
        (frame.write_ndjson if path.endswith("l") else frame.write_json)(path)


@pytest.mark.parametrize("ending", some(["csv", "jsonl", "tsv", "json"], 2))
@pytest.mark.parametrize("write", [by_duckdb, by_pandas, by_polars])
def test_what_a_program_writes_is_read_as_duckdb_reads_it(desk, write, ending):
    write(path := f"t.{ending}")

    for query in ("to_json(COLUMNS(*))", "typeof(COLUMNS(*))", "to_json(max(COLUMNS(*)))"):
        run = desk.agrees(f"SELECT {query} FROM '{path}'", ordered=True, incremental=None)
        # In JSON, pandas and Polars put decimals in quotes.
        assert all("runway" in warning or "exact" in warning for warning in run.report.warnings)
