"""After random edits, random queries give what DuckDB gives, and compute little."""

import os
import random

import pytest

import queries
from desk import TINY
from edits import Records
from effort import only, rounds, some

# More seeds make a longer search: REFOLD_TEST_SEEDS=500 make test LONG=1
SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 8)))


@pytest.mark.parametrize("seed", only(SEEDS, SEEDS[0]))
def test_random_queries_after_random_edits(desk, seed):
    rng = random.Random(seed)
    ending = "jsonl" if seed % 3 == 2 else "csv"
    sales = Records(desk / "sales", seed, [600_000, 200_000, 0], queries.sale, ending)
    shops = Records(desk / "shops", seed, [100_000, 20_000], queries.shop, "csv")
    tables = f"read_{ending.rstrip('l')}('sales/*')", "read_csv('shops/*')"
    chosen = [queries.query(rng, *tables) for _ in range(rounds(3, 4))]
    for sql, ordered in chosen:
        desk.agrees(sql, ordered=ordered, **TINY)

    for _ in range(rounds(2, 4)):
        kind, new_rows = rng.choice([sales, sales, shops]).edit()
        for sql, ordered in chosen:
            run = desk.agrees(sql, ordered=ordered, **TINY)

            # A query may read its table in up to four steps, and a row has under 120 bytes.
            allowed = 120 * new_rows + 6 * TINY["split_size"]
            assert run.report.computed_bytes <= sql.count("read_") * allowed, (kind, sql)


@pytest.mark.parametrize("seed", some(SEEDS[:4], 1))
def test_random_queries_over_a_table_with_no_rows(desk, seed):
    rng = random.Random(seed)
    desk.write("sales.csv", "id,k,g,n,x,s,d\n")
    Records(desk / "shops", seed, [20_000], queries.shop, "csv")
    types = ["BIGINT", "BIGINT", "VARCHAR", "BIGINT", "DOUBLE", "VARCHAR", "DATE"]
    for _ in range(10):
        sql, ordered = queries.query(rng, f"read_csv('sales.csv', types={types})", "'shops/*.csv'")
        desk.agrees(sql, ordered=ordered)
