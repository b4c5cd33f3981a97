"""`refold sql` as a command: its output, its options and its failures."""

import errno
import json
import os
import signal
import subprocess
import time

import pytest

from command import REFOLD
from desk import connect
from effort import every, some
from internals import history, main

QUERY = "SELECT name, sum(n) AS n FROM 'in/*.csv' GROUP BY name ORDER BY name"
ANSWER = "name,n\na|b,1\nc,5\n"


@pytest.fixture(autouse=True)
def _table(desk):
    desk.write("in/t.csv", "name,n\na|b,1\nc,2\nc,3\n")


def test_a_pipe_gets_csv_and_standard_error_one_line(desk):
    run = desk.command(QUERY)

    assert run.stdout == ANSWER
    assert run.stderr.startswith("reused 0% of 21 B, computed 21 B")
    assert run.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("tsv", "name\tn\na|b\t1\nc\t5\n"),
        ("jsonl", '{"name":"a|b","n":1}\n{"name":"c","n":5}\n'),
        ("markdown", "| name | n |\n| --- | ---: |\n| a\\|b | 1 |\n| c | 5 |\n"),
    ],
)
def test_formats(desk, format, expected):
    assert desk.command(QUERY, "--format", format).stdout == expected


def test_the_format_follows_the_ending_of_the_output(desk):
    for name in ("out.json", "out.parquet", "out.txt"):
        assert desk.command(QUERY, "-o", name).stdout == ""

    assert json.loads((desk / "out.json").read_text())[1] == {"name": "c", "n": 5}
    assert connect().execute("FROM 'out.parquet'").fetchall() == [("a|b", 1), ("c", 5)]
    assert "│ a|b " in (desk / "out.txt").read_text()


def test_with_nothing_changed_duckdb_is_not_even_loaded(desk):
    desk.command(QUERY)

    run = desk.command(QUERY, PYTHONPROFILEIMPORTTIME="1")

    assert (run.stdout, run.report.scanned_bytes) == (ANSWER, 0)
    assert "duckdb" not in run.stderr
    desk.write("in/u.csv", "name,n\nc,1\n")
    assert desk.command(QUERY).stdout.endswith("c,6\n")


@pytest.mark.parametrize(
    "script",
    every(
        2,
        [
            "FROM histogram('b.csv', k)",
            "CREATE MACRO m() AS TABLE FROM b.csv; FROM m()",
            "CREATE MACRO m() AS (SELECT max(k) FROM b.csv); SELECT m(), n FROM 'in/t.csv'",
            "CREATE SCHEMA s; CREATE VIEW s.v AS FROM b.csv; FROM s.v",
            "SELECT content FROM read_text('b.csv')",
            "CREATE TABLE t (k INT); INSERT INTO t (FROM 'b.csv') UNION ALL FROM 'in/t.csv' "
            "SELECT n; FROM t",
            "CREATE TABLE t (k INT); INSERT INTO t TABLE 'b.csv'; FROM t",
            "CREATE TABLE t AS SELECT 1 AS n; DELETE FROM t USING range(1), 'b.csv' WHERE k = n; "
            "FROM t",
            "CREATE TABLE t AS FROM 'in/t.csv'; SELECT t.rowid, k FROM t, b.csv",
            *(
                f"CREATE TABLE t AS SELECT 0 AS n; UPDATE t SET n = (SELECT k FROM {b}); FROM t"
                for b in ("t JOIN t u ON true, 'b.csv'", "('b.csv' CROSS JOIN t)", "b: 'b.csv'")
            ),
        ],
    ),
)
def test_an_edit_is_seen_wherever_a_statement_names_its_file(desk, script):
    desk.write("b.csv", "k\n1\n")
    before = desk.command(script).stdout
    desk.write("b.csv", "k\n5\n")

    assert desk.command(script).stdout != before


def test_a_script_that_writes_into_its_own_glob_is_not_served_again(desk):
    script = "COPY (SELECT 's' AS name, sum(n) AS n FROM 'in/*.csv') TO 'in/u.csv'; FROM 'in/u.csv'"

    assert desk.command(script).stdout.split()[1] == "s,6"
    assert "cannot leave it out" in desk.command(script, status=2).stderr


@pytest.mark.parametrize("arguments", [(QUERY, "-o", "o.csv"), (f"COPY ({QUERY}) TO 'o.csv'",)])
def test_an_output_that_was_changed_or_removed_is_written_again(desk, arguments):
    desk.command(*arguments)
    for damage in (lambda: desk.write("o.csv", "other"), (desk / "o.csv").unlink):
        damage()
        desk.command(*arguments)
        assert (desk / "o.csv").read_text() == ANSWER


@pytest.mark.parametrize("target", ["'/dev/stdout'", "STDOUT"])
def test_a_copy_to_standard_output_is_printed_in_its_turn(desk, target):
    script = f"SELECT 1 AS a; COPY ({QUERY}) TO {target} (HEADER false); SELECT 2 AS b"

    for _ in range(2):
        assert desk.command(script).stdout == "a\n1\na|b,1\nc,5\nb\n2\n"


def test_standard_output_cannot_be_a_folder(desk):
    run = desk.command(f"COPY ({QUERY}) TO '/dev/stdout' (PARTITION_BY name)", status=1)

    assert "/dev/stdout" in run.stderr


@pytest.mark.parametrize("device", ["/dev/stdout", "/dev/fd/1"])
def test_a_device_is_written_in_every_run(desk, device):
    assert [desk.command(QUERY, "-o", device).stdout for _ in range(2)] == [ANSWER] * 2


@pytest.mark.parametrize(
    ("arguments", "printed"),
    every(
        3,
        [
            (["sql", f"COPY ({QUERY}) TO '/dev/stdout'"], ANSWER),
            (["sql", QUERY, "-o", "/dev/stdout"], ANSWER),
            (["sql", QUERY, "--report", "/dev/stdout"], ANSWER),
            (["map", "in/t.csv", "-o", "/dev/stdout", "--", "grep", "c,3"], "c,3\n"),
        ],
    ),
)
def test_a_file_that_the_shell_appends_to_loses_nothing(desk, arguments, printed):
    desk.write("all.txt", "before\n")
    command = [REFOLD, arguments[0], "--cache-dir", desk.cache, *arguments[1:]]

    for _ in range(2):
        with open(desk / "all.txt", "a") as file:
            subprocess.run(command, stdout=file, check=True)

    held = (desk / "all.txt").read_text()
    assert held.startswith("before\n" + printed)
    assert held.count(printed) == 2


def test_a_glob_does_not_read_the_runs_own_output(desk):
    for _ in range(2):
        desk.command(QUERY, "-o", "in/out.csv", "--refresh")

    assert (desk / "in/out.csv").read_text() == ANSWER


@pytest.mark.parametrize(
    "copy",
    ["'in/*.csv' TO {}", "(FROM 'in/*.csv') TO {} (NULL 'append')", "'in/*.csv' TO {} (APPEND)"],
)
def test_a_copy_does_not_count_its_last_output(desk, copy):
    desk.write("in/o.csv", "name,n\nold,1\n")

    assert "cannot leave it out" in desk.error("COPY " + copy.format("'in/o.csv'"))


def test_a_failure_leaves_the_old_output(desk):
    desk.command(QUERY, "-o", "out/o.csv")
    desk.append("in/t.csv", b"c,many\n")

    run = desk.command(QUERY, "-o", "out/o.csv", status=1)

    assert "'many' in in/t.csv, line 5" in run.stderr
    assert os.listdir(desk / "out") == ["o.csv"]
    assert (desk / "out/o.csv").read_text() == ANSWER


def test_a_script_from_standard_input_with_parameters(desk):
    script = "SELECT count(*) AS c FROM 'in/t.csv' WHERE n >= $least AND name <> $but; -- end"

    run = desk.command("-f", "-", "--param", "least=2", "--param", "but=';--", stdin=script)

    assert run.stdout == "c\n2\n"


@pytest.mark.parametrize(
    ("condition", "value", "count"),
    [("n > $v", "1.5", 2), ("n * $v = 6", "2", 1), ("name = $v", "12", 0), ("n = $v", "3", 1)],
)
def test_a_parameter_that_looks_like_a_number_serves_as_one(desk, condition, value, count):
    run = desk.command(f"SELECT count(*) FROM 'in/t.csv' WHERE {condition}", f"--param=v={value}")

    assert run.stdout.split()[1] == str(count)


@pytest.mark.parametrize(
    ("options", "value", "is_followed"),
    [
        ("skip = $v", "1", True),
        ("skip = $v, max_line_size = 1e7", "1.0", True),
        ("skip = '1', max_line_size = $v", "268435456", True),
        ("skip = 1, max_line_size = $v", "268435457", False),
        ("skip = $v, max_line_size = '1_000_000_000'", "1", False),
    ],
)
def test_a_number_among_a_readers_options_counts_however_it_is_given(
    desk, options, value, is_followed
):
    desk.write("s.csv", "left,out\nk,n\na,1\nb,2\n")
    query = f"SELECT sum(n) AS n FROM read_csv('s.csv', {options})"

    run = desk.command(query, f"--param=v={value}")

    assert (run.stdout, run.report.incremental) == ("n\n3\n", is_followed)


def test_a_numeral_and_the_same_text_share_no_result(desk):
    query = "SELECT count(*) FROM 'in/t.csv' WHERE n = $v"

    assert desk.agrees(query, {"v": "1.5"}).rows == [(1,)]
    assert desk.command(query, "--param=v=1.5").stdout.split()[1] == "0"


@pytest.mark.parametrize(
    ("script", "value", "count"),
    some(
        [
            ("SELECT count(*) FROM 'p.csv' WHERE qty = $v", "1.5", 0),
            ("SELECT count(*) FROM 'p.csv' WHERE version IN ($v, 'x')", "1.10", 2),
            ("SELECT count(*) FROM 'p.csv' WHERE version IN ($v)", "7", 0),
            ("SELECT count(*) FROM 'p.csv' WHERE version = $v", "1.1", 1),
            ("SELECT count(*) FROM 'p.csv' WHERE qty = $v", "2.0", 1),
            ("SELECT count(*) FROM 'p.csv' WHERE qty NOT IN (3, $v)", "1.5", 2),
            ("SELECT count(*) FILTER (price::DECIMAL(4, 1) = $v) n FROM 'p.csv'", "0.54", 0),
            ("SELECT count(*) FROM 'p.csv' WHERE price = $v", "0.1", 1),
            ("CREATE TABLE t AS FROM 'p.csv' WHERE qty <> $v; SELECT count(*) FROM t", "1.5", 3),
            ("SELECT count(*) FROM 'p.csv' WHERE qty::INTEGER IN ($v)", "3000000000", 0),
            ("SELECT count(*) FROM range(5) WHERE range = $v", "1.5", 0),
        ],
        2,
    ),
)
def test_a_decimal_parameter_is_neither_rounded_nor_respelt(desk, script, value, count):
    desk.write("p.csv", "qty,version,price\n2,1.10,0.1\n3,1.1,0.5\n4,x,2\n")

    assert desk.command(script, f"--param=v={value}").stdout.split()[1] == str(count)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["SELECT $a"], "--param a=VALUE"),
        (["SELECT 1", "--param", "a=1"], "no parameter $a"),
        (["SELECT 1", "--param", "a"], "NAME=VALUE"),
        (["-f", "none.sql"], "none.sql"),
        ([" -- nothing"], "no query"),
        (["SELECT 1; SELECT 2", "-o", "o.csv"], "2 results"),
        (["FROM 'in/t.csv'", "-o", "in/t.csv"], "both an input and an output"),
    ],
)
def test_wrong_usage(desk, arguments, complaint):
    assert complaint in desk.command(*arguments, status=2).stderr


def test_a_dry_run_shows_the_steps_and_does_nothing(desk):
    run = desk.command(f"COPY ({QUERY}) TO 'o.csv'", "--dry-run")

    for part in ("for each split of in/*.csv", "merges them", "last, on the results", "21 B"):
        assert part in run.stdout
    assert "__refold" not in run.stdout
    assert not (desk / "o.csv").exists()
    assert desk.command(QUERY).report.tasks_run == 1


@pytest.mark.parametrize(
    "script",
    [
        f"COPY ({QUERY}) TO 'o.csv'; SELECT sum(n) FROM 'o.csv'",
        f"ATTACH 'o.db'; CREATE TABLE o.u AS {QUERY}; FROM o.u",
        f"CREATE SCHEMA s; CREATE TABLE s.u AS {QUERY}; FROM s.u",
    ],
)
def test_a_dry_run_of_a_script_that_reads_what_it_writes(desk, script):
    assert "for each split of in/*.csv" in desk.command(script, "--dry-run").stdout
    assert os.listdir(desk.folder) == ["in"]


def test_the_macros_run_in_plain_duckdb(desk):
    printed = subprocess.check_output([REFOLD, "sql", "--macros"], text=True)

    query = "SELECT count(*), count(ip) FROM read_access_log('in/t.csv')"
    assert connect().execute(printed + query).fetchall() == [(4, 0)]


def test_check_finds_an_edit_that_append_only_was_told_not_to_look_for(desk):
    rows = "name,n\n" + "".join(f"c,{n}\n" for n in range(100_000))
    desk.write("in/t.csv", rows)
    assert "same answer" in desk.command(QUERY, "--append-only", "--check").stderr

    with open(desk / "in/t.csv", "r+") as file:
        file.write(rows.replace("c,50000\n", "c,50001\n") + "c,0\n")
    run = desk.command(QUERY, "--append-only", "--check", status=1)

    assert "found a difference" in run.stderr


@pytest.mark.parametrize(
    "query",
    every(
        2,
        [
            "SELECT n % 7 AS k, sum(n / 3), list(n), any_value(name) FROM 'in/t.csv' GROUP BY k",
            "SELECT n % 7 AS k, name FROM 'in/t.csv' ORDER BY k LIMIT 5",
            "SELECT DISTINCT n % 1000 FROM 'in/t.csv' LIMIT 5",
            "SELECT now(), random(), n FROM 'in/t.csv'",
            "CREATE MACRO r() AS random(); SELECT r(), n FROM 'in/t.csv' WHERE n < 9",
            "SELECT stddev(1e9 + n % 7 / 3) FROM 'in/t.csv'",
        ],
    ),
)
def test_check_accepts_what_sql_leaves_open(desk, query):
    desk.write("in/t.csv", "name,n\n" + "".join(f"c{n},{n}\n" for n in range(50_000)))

    assert "same answer" in desk.command(query, "--check", "--split-size", "1").stderr


def test_check_says_that_it_cannot_judge_with_an_unfinished_line(desk):
    desk.append("in/t.csv", b"c,1")

    run = desk.command(QUERY, "--check", "--complete-lines")

    assert run.stdout == ANSWER
    assert "cannot judge" in run.stderr


def test_parquet_output_keeps_large_sums_exact(desk):
    desk.command("SELECT {'s': sum(n) + 9007199254740993} FROM 'in/t.csv'", "-o", "o.parquet")

    assert connect().execute("SELECT #1 FROM 'o.parquet'").fetchall() == [({"s": 2**53 + 7},)]


def test_a_damaged_result_is_noticed_and_computed_again(desk):
    desk.command(QUERY)
    for result in desk.cache.glob("*/results/*/*"):
        result.write_bytes(result.read_bytes()[:-9] + b"\1" * 9)

    run = desk.command(QUERY)

    assert (run.stdout, run.report.tasks_run) == (ANSWER, 1)
    assert "damaged" in run.stderr


def test_a_copy_of_a_table_is_not_stored(desk):
    run = desk.command("SELECT * FROM 'in/t.csv'")

    assert run.stdout == (desk / "in/t.csv").read_text()
    assert "stores nothing" in run.stderr


def test_millions_of_groups_are_not_stored(desk):
    connect().execute("COPY (SELECT i AS name, 1 AS n FROM range(2500000) t(i)) TO 'in/t.csv'")

    run = desk.sql(
        "SELECT name, sum(n) FROM 'in/t.csv' GROUP BY name HAVING name = 7 OR sum(n) > 1"
    )

    assert run.rows == [(7, 1)]
    assert "million groups" in run.reasons


@pytest.mark.parametrize("source", some(["'in/t.csv'", "range(3) t(n)"], 1))
def test_an_interrupt_stops_a_long_query(desk, source):
    query = f"SELECT sum(hash(i + n)) FROM {source}, range(99999999999) r(i)"
    command = [REFOLD, "sql", "--cache-dir", desk.cache, query, "-o", "out/o.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (desk / "out").exists():
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(20) == 130, process.stderr.read()
        finally:
            process.kill()
    assert os.listdir(desk / "out") == []


def test_a_cache_that_fills_after_the_answer_does_not_repeat_it(desk, monkeypatch, capfd):
    def fill(*_):
        monkeypatch.setattr(history, "save", lambda *_: None)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(history, "save", fill)

    assert main(["sql", "--cache-dir", str(desk.cache), "SELECT 1 AS a"]) == 0
    assert capfd.readouterr().out == "a\n1\n"


def test_an_alter_that_duckdb_makes_several_statements_of(desk):
    change = "ALTER TABLE k ADD COLUMN z TIMESTAMP DEFAULT now()"
    script = f"CREATE TABLE k AS SELECT 1; {change}; SELECT count(z) AS n FROM k"

    assert desk.command(script).stdout == "n\n1\n"
