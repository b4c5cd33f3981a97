"""What a query need not read: rows that its conditions rule out, and all but the head."""

import gzip
import json
import random

import pytest

from effort import every, rounds

SMALL = {"chunk_size": 2048, "split_size": 30_000}
SPELLINGS = {
    "n": ["0", "-1", "7", "300", "9223372036854775807", "-9223372036854775808"],
    "x": [
        "0.0",
        "-0.0",
        "0.1",
        "2.50",
        "-2.5",
        "1e300",
        "nan",
        "inf",
        "-inf",
        "0.30000000000000004",
    ],
    "d": ["2026-01-01", "1969-12-31", "2026-02-28", "infinity", "9999-12-31"],
    "t": ["2026-01-01 00:00:00", "2026-01-01 00:00:00.5", "1969-12-31 23:59:59.25"],
    "z": ["2026-01-01 00:00:00+00", "2026-01-01 01:00:00+01", "2025-12-31 23:00:01+00"],
    "s": ["a", "A", "é", "a rather long piece of text", "7"],
}


def condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        word = rng.choice([" AND ", " OR "])
        return f"({word.join(condition(rng, depth - 1) for _ in range(2))})"
    name = rng.choice([*SPELLINGS])
    a, b = (f"'{value}'" for value in rng.choices(SPELLINGS[name], k=2))
    tests = [f"{sign} {a}" for sign in ("=", "<>", "<", "<=", ">", ">=")]
    tests += [f"IN ({a}, {b})", f"NOT IN ({a}, {b})", f"BETWEEN {a} AND {b}"]
    return f"{name} {rng.choice([*tests, 'IS NULL', 'IS NOT NULL'])}"


@pytest.mark.parametrize("seed", range(rounds(1, 20)))
def test_random_conditions_keep_the_rows_that_duckdb_does(desk, seed):
    rng, rows = random.Random(seed), []
    while len(rows) < 1500:
        # Stretches of one value have bounds that rule them out.
        some = [rng.choices([*all, ""], k=rng.choice([1, 1, 3])) for all in SPELLINGS.values()]
        rows += [",".join(map(rng.choice, some)) for _ in range(rng.choice([5, 100]))]
    desk.write("t.csv", "\n".join([",".join(SPELLINGS), *rows]))
    kinds = "BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR"
    table = f"read_csv('t.csv', types={dict(zip(SPELLINGS, kinds, strict=True))})"
    for _ in range(rounds(2, 5)):
        counts = [f"(SELECT count(*) FROM {table} WHERE {condition(rng)}) c{n}" for n in range(8)]
        desk.agrees(f"SELECT {', '.join(counts)}", chunk_size=2048)


def test_a_collation_is_left_to_duckdb(desk):
    desk.write("t.csv", "s\na\nA\nb\n")
    query = "SELECT count(*) FROM 't.csv' WHERE s"
    assert desk.agrees(f"SET default_collation = 'nocase'; {query} = 'a'").rows == [(2,)]
    assert desk.agrees(f"{query} COLLATE nocase = 'a'", incremental=None).rows == [(2,)]


@pytest.mark.parametrize(
    "script",
    [
        "SELECT sum(n) FROM 't.csv' WHERE id IN (5, 9000) OR id > 19990",
        "SELECT count(*) FROM 't.csv' WHERE n > 500",
        "CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv'; FROM s.v WHERE id < 50",
    ],
)
def test_blocks_that_a_condition_rules_out_are_skipped(desk, script):
    rows = (f"{at},{'ab'[at % 2]},{999 if at == 777 else at % 7}\n" for at in range(20_000))
    desk.write("t.csv", "id,kind,n\n" + "".join(rows))
    run = desk.agrees(script, incremental=None, **SMALL)
    assert 0 < run.report.rows_evaluated < 2000


def big(rows=60_000):
    return [{"id": at, "text": f"two\nlines of {at:030}"} for at in range(rows)]


FILES = {
    "t.csv": lambda: "id,text\n" + "".join(f'{r["id"]},"{r["text"]}"\n' for r in big()) + "x,y,z\n",
    "t.jsonl.gz": lambda: gzip.compress("\n".join(map(json.dumps, [*big(), 5])).encode(), 1),
    "t.json": lambda: json.dumps([*big(), 5], indent=1),
}


@pytest.mark.parametrize("name", every(2, [*FILES]))
def test_a_printed_limit_reads_only_the_head(desk, name):
    desk.write(name, FILES[name]())
    run = desk.command(f"SELECT id FROM '{name}' LIMIT 2 OFFSET 1")

    assert run.stdout == "id\n1\n2\n"
    assert f"only the head of {name}" in run.stderr
    assert (run.report.scanned_bytes, run.report.input_bytes <= 1 << 20) == (0, True)
    assert "line" in desk.command("-o", "out.csv", f"FROM '{name}' LIMIT 2", status=1).stderr


def test_a_head_has_its_own_types_with_any_cache_and_grows_as_needed(desk):
    for part in range(2):
        rows = "".join(f"{at},{'x' * 90}\n" for at in range(50_000 * part, 50_000 * (part + 1)))
        desk.write(f"p={part}/t.csv", "n,pad\n" + rows + "2.5,x\n" * part)
    desk.sql("SELECT sum(n) FROM '*/t.csv'")

    assert (
        desk.command("SELECT n, p FROM '*/t.csv' LIMIT 1 OFFSET 20000").stdout == "n,p\n20000,0\n"
    )
    desk.write("t.jsonl", '{"a": 1}\n' * 150_000 + '{"a": 1, "late": 2}\n')
    assert desk.command("SELECT a, late FROM 't.jsonl' LIMIT 1").stdout == "a,late\n1,\n"


def test_a_long_list_means_what_it_does_in_duckdb(desk):
    desk.write("t.csv", "n,s\n" + "".join(f"{at},it's {at}\n" for at in range(2000)))
    numbers = ",\n".join(map(str, range(-3, 3000, 3)))
    texts = ", ".join(f"'it''s {at}'" for at in range(0, 900, 2))
    script = f"SELECT sum(n) FROM 't.csv' WHERE n IN ({numbers}) AND s NOT IN ({texts})"

    assert len(" ".join(desk.sql(script, dry_run=True).report.plan)) < 1000
    desk.agrees(script, check=True)
    assert desk.agrees(script.replace("-3,", "1,")).report.tasks_run
    desk.agrees(f"SELECT n IN ({numbers}), 'IN ({numbers})' FROM 't.csv' WHERE n < 2")
    assert "line 1003" in desk.error(f"SELECT 1;\n{script} AND\n nothing")


def test_a_head_does_not_guess_what_a_point_means(desk):
    desk.write("t.csv", "a;b\n" + "1.500;\n2.250;\n" * 90_000 + "3.100;0,5\n" * 9000)
    assert desk.command("SELECT a FROM 't.csv' LIMIT 1").stdout == "a\n1500\n"
