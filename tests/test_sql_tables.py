"""Tables of several files, the ways in which a query names them, and the options of readers."""

import gzip
import subprocess

import pytest

from desk import TINY, connect
from effort import every

ROWS = [(i, f"name {i % 7}", i % 5) for i in range(3000)]
TOTALS = "SELECT name, sum(n) AS n, count(*) AS c FROM {} GROUP BY ALL ORDER BY ALL"
EXPECTED = [
    (name, sum(n for _, own, n in ROWS if own == name), sum(own == name for _, own, _ in ROWS))
    for name in sorted({name for _, name, _ in ROWS})
]


def text(delimiter=",", end="\n", quote="", rows=ROWS, header=("id", "name", "n")):
    lines = (delimiter.join(f"{quote}{v}{quote}" for v in row) for row in [header, *rows])
    return "".join(line + end for line in lines)


def test_line_breaks_in_quotes_and_bare_quotes_stay_in_their_fields(desk):
    notes = ['"a\nb,c\n1,2,3\n"', "5'11\"", '"say ""hi"""', '"' + "long\n" * 900 + '"', "plain"]
    rows = [(i, notes[i % 5 if i % 97 == 3 else i % 3], i) for i in range(3000)]
    query = "SELECT id, name FROM 't.csv'"
    desk.write("t.csv", text(rows=rows))
    assert len(desk.agrees(query, ordered=True, **TINY).rows) == 3000

    desk.write("t.csv", text(rows=[*rows[:1500], (0, "6'2\"", 0), *rows[1500:]]))
    assert desk.agrees(query, ordered=True, **TINY).report.tasks_run <= 3


def test_the_answer_follows_a_header_whose_names_swap(desk):
    desk.write("t.csv", text())
    desk.sql("SELECT max(n) FROM 't.csv'", **TINY)
    desk.write("t.csv", text(header=("n", "name", "id")))

    assert desk.agrees("SELECT max(n) FROM 't.csv'", **TINY).rows == [(2999,)]


def test_a_later_file_is_matched_by_name(desk):
    desk.write("a.csv", text(rows=ROWS[:1000]))
    desk.write("b.csv", text(rows=[row[::-1] for row in ROWS[1000:]], header=("n", "name", "id")))

    assert desk.agrees(TOTALS.format("'*.csv'")).rows == EXPECTED


def test_a_new_column_is_null_in_older_files_with_union_by_name(desk):
    desk.write("a.csv", "x,y\n1,2\n")
    desk.write("b.csv", "z,x\nnew,3.5\n")

    run = desk.agrees("SELECT x, y, z FROM read_csv('*.csv', union_by_name=true)", ordered=True)

    assert run.rows == [(1.0, 2, None), (3.5, None, "new")]
    assert "b.csv" in desk.error("SELECT x, y FROM '*.csv'")


@pytest.mark.parametrize("row", ["7,short", "7,a,1,long"])
def test_a_malformed_row_is_named_by_its_line_in_the_file(desk, row):
    desk.write("t.csv", text().replace("\n2500,", f"\n{row}\n2500,"))

    assert "t.csv, line 2502" in desk.error(TOTALS.format("'t.csv'"), **TINY)
    lenient = desk.agrees(TOTALS.format("read_csv('t.csv', ignore_errors=true)"), **TINY)
    assert lenient.rows == EXPECTED


def test_a_value_that_is_not_of_the_given_type_is_named_by_its_line(desk):
    desk.write("t.csv", text().replace("\n2500,", "\nmany,"))

    message = desk.error("SELECT sum(id) FROM read_csv('t.csv', types={'id': 'BIGINT'})", **TINY)

    assert "2502" in message
    assert "many" in message


@pytest.mark.parametrize(
    ("content", "options"),
    every(
        2,
        [
            ("a;b\n1,5;x\n2,25;y\n", "decimal_separator=','"),
            ("a,b\nNA,x\n2,-\n", "nullstr=['NA', '-']"),
            ('a,b\n1,""\n2,\n', "allow_quoted_nulls=false"),
            ("1,x\n2,y\n", "header=false, names=['a', 'b']"),
            ("1|x\n2|y\n", "delim='|', columns={'a': 'DECIMAL(4,1)', 'b': 'VARCHAR'}"),
            ("a,b\n1,x\n2,y\n", "all_varchar=true"),
            ("skip\nme\na,b\n1,x\n", "skip=2"),
            ("a,b\n01.02.2020,x\n", "dateformat='%m.%d.%Y'"),
            ("a,b\n1,'x,y'\n", "quote=''''"),
            ('a,b\n1,"x\\"y"\n', "escape='\\'"),
            ("a,b\n1\n2,y\n", "null_padding=true, header=true"),
            ("A a,B\n1,x\n", "normalize_names=true"),
            ("a,b\n1,x\n", "filename=true"),
            ("a,b\n1,x\n", "types={a: double}"),
            ('a,b\n1,x\n2,y,,\n3,z,""\n4,w,more\n', "ignore_errors=true"),
        ],
    ),
)
def test_options_of_read_csv(desk, content, options):
    desk.write("t.csv", content)

    desk.agrees(f"FROM read_csv('t.csv', {options}) LIMIT 9", ordered=True)


def test_a_file_name_under_an_empty_name_is_still_a_column(desk):
    desk.write("t.csv", "a,b\n1,2\n")

    desk.agrees("FROM read_csv('t.csv', filename='')", incremental=False)


def test_a_file_name_that_was_not_asked_for_stays_out_of_stars(desk):
    desk.write("t.csv", "a,b\n1,2\n")

    desk.agrees("SELECT filename, * FROM 't.csv' WHERE a = 1")
    desk.agrees("SELECT filename, t FROM 't.csv' t", incremental=None)
    desk.agrees("FROM (SELECT filename FROM 't.csv') a, 't.csv' b", incremental=None)


def test_an_option_that_refold_does_not_follow_is_left_to_duckdb(desk):
    desk.write("t.csv", "a,b\n1,2\n")
    query = "SELECT a FROM read_csv('t.csv', auto_type_candidates=['INTEGER'])"

    assert "auto_type_candidates" in desk.agrees(query, incremental=False).reasons


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_hive_partitions_and_file_names(desk, ending):
    def write(day):
        (desk / f"t/day=2026-01-0{day}").mkdir(parents=True)
        connect().execute(f"COPY (FROM range({day}00)) TO 't/day=2026-01-0{day}/part.{ending}'")

    query = f"SELECT day, filename, sum(range) FROM 't/*/*.{ending}' GROUP BY ALL"
    for day in (1, 2):
        write(day)
    desk.agrees(query)
    write(3)

    assert desk.agrees(query).report.tasks_run == 1


def test_partitions_that_differ_only_in_case_must_agree(desk):
    desk.write("x=1/X=2/t.csv", "a\n1\n")

    assert "two values for one partition, in x=1 and X=2" in desk.error("FROM 'x=1/X=2/t.csv'")


def test_a_renamed_and_compressed_file_is_not_computed_again(desk, require):
    require("zstd")
    query = TOTALS.format("read_csv('t*')")
    desk.write("t.csv", text())
    desk.sql(query)

    desk.write("t1.csv.gz", gzip.compress(text().encode()))
    subprocess.run(["zstd", "-q", "--rm", "t.csv", "-o", "t2.csv.zst"], check=True)
    run = desk.agrees(query)

    assert run.report.computed_bytes == 0
    assert run.rows == [(name, 2 * n, 2 * count) for name, n, count in EXPECTED]


def test_a_row_group_of_parquet_is_a_leaf(desk):
    def write(odd):
        rows = f"SELECT i, 'n' || i % 7 AS name, (i = {odd})::INT AS n FROM range(40960) t(i)"
        connect().execute(f"COPY ({rows}) TO 't.parquet' (ROW_GROUP_SIZE 2048)")

    query = "SELECT name, sum(n), sum(i) FROM 't.parquet' GROUP BY ALL"
    write(-1)
    assert desk.agrees(query, split_size=1).report.tasks_run == 20
    write(30_000)

    assert desk.agrees(query, split_size=1).report.tasks_run == 1


def test_a_parquet_file_that_a_script_writes_twice_is_read_anew(desk):
    write = "COPY (FROM range({})) TO 't.parquet';"
    write += "CREATE TABLE {} AS SELECT count(*) FROM 't.parquet';"

    run = desk.sql(write.format(3, "a") + write.format(5, "b") + "FROM a, b")

    assert run.rows == [(3, 5)]


def test_a_malformed_json_line_is_named(desk):
    desk.write("t.jsonl", '{"a": 1}\n' * 2000 + '{"a": \n' + '{"a": 1}\n' * 9)

    assert "t.jsonl, line 2001" in desk.error("SELECT sum(a) FROM 't.jsonl'", **TINY)


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_a_half_written_last_line_waits_under_complete_lines(desk, ending):
    whole = "a,b\n1,2\n10,20\n" if ending == "csv" else '{"a":1,"b":2}\n{"a":10,"b":20}\n'
    query = f"SELECT sum(b) FROM 't.{ending}'"
    desk.write(f"t.{ending}", whole[:-2])
    assert desk.sql(query, complete_lines=True).rows == [(2,)]

    desk.write(f"t.{ending}", whole)
    assert desk.sql(query, complete_lines=True).rows == [(22,)]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("'none/*.csv'", "none/*.csv matches no file"),
        ("'none.csv'", "none.csv does not exist"),
        ("'cut.csv.gz'", "cut.csv.gz is cut short"),
        ("'wide.csv'", "wide.csv seems to be UTF-16"),
        ("read_csv('t.csv', nullstr='NA', types={'b': 'INT'}) WHERE b > 0", "line 2: '' in the"),
        ("read_csv('t.csv', types={'b': 1})", "requires a type specification as string"),
        ("read_csv('t.csv', types=['INT', 'INT', 'INT'])", "3 types, and t.csv 2 columns"),
        ("read_csv('t.csv', force_not_null=['z'])", "names z, which is no column"),
        ("read_csv('t.csv', sep=';', delim=',')", "its option delim under two names"),
        ("read_json('t.csv', field_appearance_threshold='x')", "Could not cast value 'x'"),
    ],
)
def test_input_that_cannot_be_read_is_named(desk, table, complaint):
    desk.write("cut.csv.gz", gzip.compress(text().encode())[:-200])
    desk.write("wide.csv", text().encode("utf-16"))
    desk.write("t.csv", "a,b\n1,\n")

    assert complaint in desk.error(f"SELECT count(*) FROM {table}")


def test_a_quote_in_a_path_or_a_header_stays_text(desk):
    desk.write('it\'s "x".csv', '"a"" b\'); --",c\n1,2\n')

    run = desk.sql("SELECT *, filename FROM 'it*.csv' WHERE c = 2")

    assert run.columns[0][0] == "a\" b'); --"
    assert run.rows == [(1, 2, 'it\'s "x".csv')]
    assert run.report.incremental


@pytest.mark.parametrize("kind", ["parquet", "json"])
def test_a_name_that_looks_like_a_glob_stands_for_its_own_file(desk, kind):
    options = " (ARRAY)" * (kind == "json")
    for name, value in (("r[1]", 1), ("r1", 20)):
        connect().execute(f"COPY (SELECT {value} AS a) TO '{name}.{kind}'{options}")

    assert desk.sql(f"SELECT sum(a) FROM '*.{kind}'").rows == [(21,)]
