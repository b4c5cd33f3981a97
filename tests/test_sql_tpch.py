"""The 22 TPC-H queries over CSV, before and after edits to large and small tables."""

import subprocess
import sys
from pathlib import Path

import pytest

from desk import assert_same, connect, from_every_row, from_scratch
from effort import rounds, some

QUERIES = Path(__file__).parent.parent / "build" / "tpch"
TABLES = ["lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region"]
SPLIT = 128 << 10


def with_field(line, index, value):
    fields = line.split(b",")
    return b",".join([*fields[:index], value, *fields[index + 1 :]])


def edit_large(tables):
    lines, orders = tables["lineitem"], tables["orders"]
    lines[30_000] = with_field(lines[30_000], 4, b"400")
    lines[10_000:10_000] = lines[500:600]
    del lines[50_000:50_200], orders[7000:7050]


def edit_small(tables):
    tables["nation"][8] = with_field(tables["nation"][8], 2, b"2")
    tables["supplier"] += [with_field(line, 1, b"Again") for line in tables["supplier"][1:20]]
    del tables["supplier"][40:60], tables["nation"][10]


# An aggregate, and a join of three tables.
QUICK = [1, 3]


@pytest.mark.parametrize("numbers", some([QUICK, [n for n in range(1, 23) if n not in QUICK]], 1))
def test_tpch(desk, require, numbers):
    require("the TPC-H queries (make tpch)", (QUERIES / "fetched").exists())
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "csv", "-s", "0.01", "--output-dir", "."], check=True)
    tables = {name: (desk / f"{name}.csv").read_bytes().splitlines(True) for name in TABLES}
    views = "".join(f"CREATE VIEW {name} AS FROM '{name}.csv';" for name in TABLES)

    # The most that may be computed: a few splits for each edit, or the small tables twice.
    for edit, most in [(None, None), (edit_large, 8 * SPLIT), (edit_small, 40_000)][: rounds(2, 3)]:
        if edit:
            edit(tables)
            for name, lines in tables.items():
                desk.write(f"{name}.csv", b"".join(lines))
        loaded = connect()
        loaded.execute(from_every_row(views.replace("VIEW", "TABLE")))
        for number in numbers:
            query = (QUERIES / f"q{number:02}.sql").read_text()

            run = desk.sql(views + query, split_size=SPLIT)

            assert_same(run, from_scratch(query, connection=loaded), ordered=True)
            assert run.report.incremental, (number, run.reasons)
            steps = max(1, query.count("lineitem"))
            assert not most or run.report.computed_bytes <= most * steps, number
