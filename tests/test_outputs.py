"""An output never takes an input's place, is what its name says, and reaches the disk first."""

import gzip
import os
import shutil
import subprocess

import pytest

from effort import every
from internals import OutputFolder, _core, writing

TOTAL = "SELECT sum(v) AS v FROM {}"
LISTED_BY_DUCKDB = [
    TOTAL.format("query($$FROM 'g/$$ || $$*.csv'$$)"),
    TOTAL.format("query_table(['g/*.csv'])"),
    "SELECT count(*) AS v FROM read_text($$g/*$$)",
    "SET VARIABLE p = 'g/*'; SELECT count(*) AS v FROM read_blob(getvariable('p'))",
    "CREATE MACRO m(p) AS TABLE FROM read_text(p); SELECT count(*) AS v FROM m('g/*')",
    "BEGIN; CREATE TABLE k (v INT); COPY k (v) FROM ('g/' || '*.csv'); FROM k",
]
COPIES = [
    "COPY (FROM 'g/*.csv') TO 'g/b.csv'",
    "COPY (FROM read_csv('g')) TO 'g/b.csv'",
    "COPY (FROM 'g/*.csv') TO ('g/' || 'b.csv')",
    "COPY (FROM 'g/*.csv') TO $$g/b.csv$$",
    "COPY (FROM 'g/*.csv') TO 'file://HERE/g/b.csv'",
    "WITH c AS (COPY (FROM 'g/*.csv') TO 'g/b.csv') SELECT 1",
    "CREATE TABLE k (v INT); COPY k FROM 'g/*.csv'; COPY k TO 'g/b.csv'",
]


@pytest.fixture
def sql(desk, tmp_path):
    desk.write("g/a.csv", "v\n1\n")

    desk.environment["REFOLD_DATA_DIR"] = str(tmp_path / "data")

    def sql(script, output=None, status=0, **parameters):
        """The warnings of a run, or what it says if it fails."""
        flags = [f"--param={name}={value}" for name, value in parameters.items()]
        flags += ["-o", output] * bool(output)
        run = desk.command(script.replace("HERE", str(desk.folder)), *flags, status=status)
        return run.stderr if status else " ".join(run.report.warnings)

    return sql


@pytest.mark.parametrize(
    ("script", "output"),
    every(
        4,
        [
            (TOTAL.format("'g/*.csv'"), "g/b.csv"),
            (TOTAL.format("read_csv('**/*.csv', normalize_names = true)"), "./g/../g/b.csv"),
            (TOTAL.format("'links/*.csv'"), "g/b.csv"),
            (TOTAL.format("read_csv('g')"), "g/b.csv"),
            ("CREATE TABLE k (v INT); COPY k FROM 'g/*.csv'; FROM k", "g/b.csv"),
            (TOTAL.format("read_csv('file://HERE/g/*.csv')"), "g/b.csv"),
            ("CREATE VIEW w AS FROM read_csv('g'); SELECT sum(v) AS v FROM w", "g/b.csv"),
            ("SELECT count(*) FROM read_text('g/*')", "g/b.csv"),
            ("CREATE SCHEMA s; CREATE VIEW s.v AS FROM 'g/*.csv'; FROM s.v", "g/b.csv"),
            ("SELECT count(*) FROM read_lines('g/*')", "g/b.csv"),
            (f"""COPY ({TOTAL.format("'g/*.csv'")}) TO 'g/b.csv'""", None),
            ("CREATE TABLE t AS SELECT sum(v) FROM 'g/*.csv'; COPY t TO 'g/b.csv'", None),
            ("FROM read_csv('g/*.csv', union_by_name = true)", "g/b.csv"),
            *((script, "g/b.csv") for script in LISTED_BY_DUCKDB),
            *((script, None) for script in COPIES),
        ],
    ),
)
def test_an_input_that_a_glob_matches_is_not_replaced(desk, sql, script, output):
    desk.write("g/b.csv", "v\n20\n")
    desk.write("links/a.csv", "v\n1\n")
    os.symlink("../g/b.csv", "links/other.csv")

    assert "b.csv is an output, but the input" in sql(script, output, status=2)
    assert (desk / "g/b.csv").read_text() == "v\n20\n"


@pytest.mark.parametrize(
    ("script", "output"),
    every(
        5,
        [
            *((script, "g/b.csv") for script in LISTED_BY_DUCKDB),
            *((script, None) for script in COPIES),
        ],
    ),
)
def test_an_earlier_output_that_cannot_be_left_out_is_not_counted(desk, sql, script, output):
    assert "the next run will stop" in sql(script, output)

    assert "cannot leave it out" in sql(script, output, status=2)
    assert (desk / "g/b.csv").read_text() == "v\n1\n"


@pytest.mark.parametrize(
    ("script", "output"),
    every(
        2,
        [
            (TOTAL.format("read_csv('g')"), "g/total.parquet"),
            ("SELECT replace(content, '*', 'out.csv') FROM read_text('g/a.csv')", "out.csv"),
            ("CREATE TABLE 'out.csv' AS SELECT 1; FROM 'out.csv'", "out.csv"),
            ("COPY (SELECT 1 AS v) TO 'g/new.csv'; FROM 'g/*.csv'", None),
            ("COPY (FROM 'g/*.csv') TO out.csv", None),
            ("COPY (SELECT v, 1 AS y FROM 'g/*.csv') TO 'out' (PARTITION_BY y, OVERWRITE)", None),
        ],
    ),
)
def test_an_output_that_is_no_input_is_written_every_night(sql, script, output):
    assert [sql(script, output) for _ in range(2)] == ["", ""]


def test_a_target_may_be_a_parameter(desk, sql):
    sql("COPY (FROM 'g/*.csv') TO $o (HEADER false)", o="out.csv")
    desk.write("g/b.csv", "v\n20\n")

    assert (desk / "out.csv").read_text() == "1\n"
    assert "is an output" in sql("COPY (FROM 'g/*.csv') TO $o", o="g/b.csv", status=2)


def test_a_copy_to_a_folder_that_was_read_warns(sql):
    script = "COPY (FROM 'g/*.csv') TO 'g' (FORMAT csv, PER_THREAD_OUTPUT, APPEND)"

    assert "from which the script has read" in sql(script)


def test_a_file_with_columns_of_its_own_is_an_input_of_a_union(desk, sql):
    desk.write("g/b.csv", "w\n20\n")

    assert "no record" in sql(
        "SELECT count(*) FROM read_csv('g/*.csv', union_by_name = true)", "g/b.csv", status=2
    )


def test_a_table_whose_only_file_is_the_output(sql):
    assert "matches no file but the output g/a.csv" in sql("FROM 'g/*.csv'", "g/a.csv", status=1)


def test_an_attached_database_is_not_replaced(desk, sql):
    sql("ATTACH 'w.data' AS w; CREATE TABLE w.k AS SELECT 1 AS v")

    assert "both a database and an output" in sql(
        "ATTACH 'w.data' AS w; FROM w.k", "w.data", status=2
    )
    assert desk.sql("ATTACH 'w.data' AS w; FROM w.k").rows == [(1,)]


@pytest.mark.parametrize(
    "arguments",
    [
        ["sql", "-f", "s.sed", "-o", "./s.sed"],
        ["sql", "SELECT 1", "-o", "new.json", "--report", "new.json"],
        ["map", "in.txt", "-o", "s.sed", "--", "sed", "-f", "s.sed"],
        ["map", "in.txt", "-o", "s.sed", "--", "sed", "--file=s.sed"],
        ["map", "in.txt", "-o", "s.sed", "--", "sed", "-fs.sed"],
        ["map", "in.txt", "-o", "s.sed", "--", "sh", "-c", "sed -f 's.sed' | cat"],
        ["map", "in.txt", "-o", "s.sed", "--depends", "s.sed", "--", "cat"],
    ],
)
def test_an_output_is_no_other_file_of_the_command_line(shell, arguments):
    shell.write("in.txt", "a\n")
    script = shell.write("s.sed", "s/a/z/\n")

    assert "Name another output" in shell.refold(*arguments, status=2).errors
    assert script.read_text() == "s/a/z/\n"


def test_a_command_may_name_its_own_output(shell):
    for text in "errors\n", "errors\nmore errors\n":
        shell.write("in.txt", text)
        shell.refold("map", "in.txt", "-o", "errors", "--", "grep", "errors")
        assert (shell / "errors").read_text() == text


def test_its_own_output_is_known_without_the_cache_until_the_user_replaces_it(desk, sql):
    for total in (1, 2):
        desk.write("g/a.csv", f"v\n{total}\n")
        sql(TOTAL.format("'g/*.csv'"), "g/total.csv")
        shutil.rmtree(desk.cache)
        assert (desk / "g/total.csv").read_text() == f"v\n{total}\n"
    desk.write("g/total.csv", "v\n7\n")

    assert "no record" in sql(TOTAL.format("'g/*.csv'"), "g/total.csv", status=2)


def test_what_cannot_be_a_lost_input_is_replaced(desk, sql, tmp_path):
    sql(TOTAL.format("'g/*.csv'"), "elsewhere.csv")
    assert not (tmp_path / "data").exists()
    desk.write("g/old.csv", "other,columns\n1,2\n")

    sql(TOTAL.format("'g/*.csv'"), "g/old.csv")
    sql("COPY (SELECT v + 1 AS v FROM 'g/a.csv') TO 'g/a.csv'")

    assert [(desk / "g" / n).read_text() for n in ("old.csv", "a.csv")] == ["v\n1\n", "v\n2\n"]


@pytest.mark.parametrize("pattern", ["in/*.txt", "in"])
def test_map_replaces_only_its_own_output_among_its_inputs(shell, pattern):
    shell.write("in/a.txt", "a\n")
    shell.write("in/b.txt", "b\n")
    job = pattern, "-o", "in/b.txt", "--", "cat"

    assert "in/b.txt is an output" in shell.map(*job, status=2).errors
    assert (shell / "in/b.txt").read_text() == "b\n"
    (shell / "in/b.txt").unlink()
    for line in ("c\n", "d\n"):
        shell.write("in/a.txt", line)
        shell.map(*job)
        assert (shell / "in/b.txt").read_text() == line


def test_a_glob_that_matches_only_the_output_matches_no_input(shell):
    shell.write("a.txt", "a\n")
    shell.map(*(job := ("*.txt", "-o", "b.txt", "--", "cat")))
    (shell / "a.txt").unlink()

    assert "matches no file" in shell.map(*job, status=1).errors
    assert (shell / "b.txt").read_text() == "a\n"


def test_a_report_replaces_only_a_report(shell):
    data = shell.write("b.json", '{"v": 1}\n')
    job = "map", "*.json", "--report"

    assert "not a report" in shell.refold(*job, "b.json", "--", "cat", status=2).errors
    for _ in range(2):
        assert shell.refold(*job, "r.json", "--", "cat").text == data.read_text() == '{"v": 1}\n'


@pytest.mark.parametrize("name", ["a.xlsx", "a.XLS", "a.html.gz", "a.csv.bz2", "a.zip", "a.md.gz"])
def test_a_name_that_promises_another_format_is_refused(desk, sql, name):
    assert "refold" in sql("SELECT 1", name, status=2).removeprefix("refold: ")
    assert not (desk / name).exists()


def test_other_names(desk, sql):
    def written(name, *flags):
        desk.command("SELECT 1 AS v, 2 AS w", "-o", name, *flags)
        return (desk / name).read_bytes()

    assert {written(name) for name in ("a", "a.2026-01", "a.dat")} == {b"v,w\n1,2\n"}
    assert gzip.decompress(written("a.tsv.gz")) == b"v\tw\n1\t2\n"
    assert written("a.pq").startswith(b"PAR1")
    assert written("a.xls", "--format", "tsv") == b"v\tw\n1\t2\n"
    for name in ("A.CSV.GZ", "a.csv.gzip"):
        sql("SELECT 1 AS v", name)
        assert gzip.decompress((desk / name).read_bytes()) == b"v\n1\n"
    assert "--format" in desk.command("SELECT 1", "-o", "a.xlsx", status=2).stderr


def test_an_output_is_synced_before_its_rename_and_its_folder_after(desk, monkeypatch):
    synced, output = [], desk / "out"
    monkeypatch.setattr(
        _core, "sync", lambda fd: synced.append((os.fstat(fd).st_ino, output.exists()))
    )

    def expected(*paths):
        return {*((p.stat().st_ino, False) for p in paths), (desk.folder.stat().st_ino, True)}

    with writing(str(output), None) as sink:
        sink.write(b"text")
    assert {*synced} == expected(output)
    output.unlink()
    synced.clear()
    with OutputFolder(str(output)).replacing() as folder:
        subprocess.run(["touch", "part-00000", "part-00001"], cwd=folder, check=True)
    assert {*synced} == expected(output, *output.iterdir())
