"""Files as people and spreadsheets save them: the clean file's rows, or the line at fault."""

import json

import pytest

from desk import TINY

ROWS = [(i, f"nåme {i % 7}", i % 5) for i in range(3000)]


def text(delimiter=",", end="\n", quote="", rows=ROWS, header=("id", "name", "n")):
    lines = (delimiter.join(f"{quote}{v}{quote}" for v in row) for row in [header, *rows])
    return "".join(line + end for line in lines)


def late(row, content=None):
    """With one more line, which is the 2,502nd."""
    return (content or text()).replace("\n2500,", f"\n{row}\n2500,")


def records(**options):
    return [json.dumps(dict(zip(("id", "name", "n"), row, strict=True)), **options) for row in ROWS]


# Each with the options that it needs.
SAVED = {
    "semicolons": text(";"),
    "a title": "Sales, by name\n\n" + text(),
    "tabs": text("\t"),
    "mixed line ends": text().replace("1\n", "1\r\n"),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "CRCRLF": text(end="\r\r\n"),
    "a byte order mark": "\ufeff" + text(quote='"'),
    "a padded title": "Sales,,\nAs of:,2026-01-02,\n,,\n" + text(),
    "a bank's notes": '"Konto";"DE00 1"\n"Saldo";"1,5"\n""\n' + text(";", quote='"'),
    "comments on top": "# a, b, c\n" * 900 + text(),
    "sep": "sep=|\r\n" + text("|", "\r\n"),
    "blank rows": late("\n \t\n,,\n") + "\n\n",
    "two files in one": late("id,name,n"),
    "no last line end": text().rstrip(),
    "spaces": text(", "),
    "a delimiter after each row": text(end=",\n").replace("n,\n", "n\n", 1),
    "capitals": text(header=("ID ", " Name", "N")),
    "windows-1252": (text().encode("cp1252"), "encoding='windows-1252'"),
    "UTF-16": (text("\t", "\r\n").encode("utf-16"), "encoding='utf-16'"),
    "comments": (late("# it's,\"open"), "comment='#'"),
    "a long delimiter": (text("<>", quote='"'), "delim='<>'"),
}
JSON = {
    "an array": "[" + ",".join(records()) + "]",
    "an indented array": "\ufeff[\r\n" + ",\r\n".join(records(indent=2)) + "\r\n]\r\n",
    "indented objects": "\n".join(records(indent=2)),
    "a late indented object": "\n".join([*records()[:-1], records(indent=2)[-1]]),
    "several to a line": "".join(one + " \n"[at % 7 > 0] for at, one in enumerate(records())),
    "keys in any order": "\n".join(
        one[at % 5 == 4]
        for at, one in enumerate(zip(records(), records(sort_keys=True), strict=True))
    ),
    "blank lines": "\r\n\r\n".join(records()),
    "UTF-16": ("\n".join(records(ensure_ascii=False)).encode("utf-16"), "encoding='utf-16'"),
}


def assert_clean(desk, reader, saved):
    content, options = saved if isinstance(saved, tuple) else (saved, "")
    desk.write("t", content)
    table = f"{reader}('t', {options})".replace(", )", ")")

    whole = desk.sql(f"FROM {table}", check=True, **TINY)
    assert (len(whole.rows), whole.rows[0]) == (len(ROWS), ROWS[0])
    assert whole.rows == ROWS
    [pinned] = whole.report.tables
    assert desk.sql(f"SELECT id, name, n + 0 FROM {pinned}", **TINY).rows == ROWS


@pytest.mark.parametrize("saved", SAVED)
def test_csv_gives_the_same_however_it_was_saved(desk, saved):
    assert_clean(desk, "read_csv", SAVED[saved])


@pytest.mark.parametrize("saved", JSON)
def test_json_gives_the_same_however_it_was_saved(desk, saved):
    assert_clean(desk, "read_json", JSON[saved])


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (
            "id,town\n1,'s-Hertogenbosch\n2,Forli'\n",
            "id town",
            [(1, "'s-Hertogenbosch"), (2, "Forli'")],
        ),
        ("ref,n\n#1,2\na#b,3\n", "ref n", [("#1", 2), ("a#b", 3)]),
        ("#ref,n\n1,2\n", "#ref n", [(1, 2)]),
        ("tag\nred\n\ngreen;teal\na,b\n", "tag", [("red",), (None,), ("green;teal",), ("a,b",)]),
        ("unit price\n1,5\n2,25\n", "unit_price", [(1.5,), (2.25,)]),
        ("full name\nLee, Ann\nRoy, Bo\n", "full_name", [("Lee, Ann",), ("Roy, Bo",)]),
        ("id;price, eur\n1;1,5\n2;2,5\n", "id price,_eur", [(1, 1.5), (2, 2.5)]),
        ("1,5;2,5\n3,5;4,5\n", "column0 column1", [(1.5, 2.5), (3.5, 4.5)]),
        ("a,NA\nb,2\n", "column0 column1", [("a", None), ("b", 2)]),
        (",name\n0,a\n1,b\n", "column0 name", [(0, "a"), (1, "b")]),
        ("land,2020,2021\na,1,2\n", "land 2020 2021", [("a", 1, 2)]),
        ("Staff list\n\nfirst,last\nAnn,Lee\n", "first last", [("Ann", "Lee")]),
        ("Readings of March\n1,2,3\n4,5,6\n", "column0 column1 column2", [(1, 2, 3), (4, 5, 6)]),
        ('a,b\n1,"x\\"y"\n2,"z\\\\"\n', "a b", [(1, 'x"y'), (2, "z\\")]),
        ("a,A,,b\n", "a A_1 column2 b", []),
    ],
)
def test_the_header_and_the_rows_of_a_small_file(desk, content, names, rows):
    desk.write("t.csv", content)

    run = desk.sql("FROM 't.csv'", check=True)

    assert " ".join(name.replace(" ", "_") for name, _ in run.columns) == names
    assert run.rows == rows


def test_an_escape_is_found_wherever_it_first_stands(desk):
    desk.write("t.csv", late('1,"say \\"hi\\"",2'))

    run = desk.sql("SELECT name FROM 't.csv' WHERE name LIKE 'say%'", **TINY)

    assert run.rows == [('say "hi"',)]


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        (
            late(",,\n,,"),
            "",
            "2 rows of nothing but delimiters were left out, the first in t, line 2502",
        ),
        (text() + "Total,,6000\n", "", "t, line 3002 seems to be a row of totals"),
        (late("1,a"), ", ignore_errors=true", "1 record with faults was ignored"),
        (text(quote="'"), "", "quote=''''"),
        (late("1,a,2.5"), ", types={'n': 'INT'}", "t, line 2502: '2.5' is rounded"),
    ],
    ids=["delimiters", "totals", "ignored", "single quotes", "rounded"],
)
def test_what_may_not_be_meant_gets_a_warning(desk, content, options, warning):
    desk.write("t", content)

    [given] = desk.sql(f"SELECT count(COLUMNS(*)) FROM read_csv('t'{options})").report.warnings

    assert warning in given


FAULTS = {
    "a short row": (late("7,short"), "line 2502", "null_padding=true"),
    "a stray comma before an empty field": (late("7,Bar, Grill,"), "line 2502", "quotes"),
    "an open quote": (late('7,"open,1'), "line 2502", "quote=''"),
    "text after a quote": (late('7,"a"b,1'), "line 2502", "quote=''"),
    "a comment": (late("# note"), "line 2502", "comment='#'"),
    "single quotes": (late("7,'a,b',1"), "line 2502", "quote=''''"),
    "a line after a quoted break": (
        late("7,x", text().replace("nåme 1", '"a\nb"', 9)),
        "line 2511",
        "2 fields",
    ),
    "a header with too few names": ("a,b\n1,2,3\n4,5,6\n", "line 2", "3 fields"),
    "a second table": ("a,b,c\n1,2,3\n4,5,6\n\nd,e\n7,8\n9,10\n11,12\n", "line 5", "skip=4"),
    "a summary as wide as its table": (
        "Account,12345\nCurrency,EUR\n\nDate,Amount\n2024-01-01,5\n2024-01-02,10\n",
        "line 4",
        "skip=3",
    ),
    "a first row that may be either": ("1,oops\n2,5\n3,6\n", "line 1", "header=false"),
    "a header in another encoding": ("größe,n\n1,2\n".encode("cp1252"), "line 1", "encoding="),
    "bytes that are not UTF-8": (text().encode("cp1252"), "line 2", "encoding="),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_in_a_few_lines(desk, fault):
    content, line, advice = FAULTS[fault]
    desk.write("t.csv", content)

    message = desk.error("FROM 't.csv'", **TINY)

    assert message.startswith(f"t.csv, {line}:")
    assert advice in message
    assert message.count("\n") <= 2


def test_no_advice_would_lose_good_rows(desk):
    desk.write("t.csv", late("7,Bar, Grill,1").encode("cp1252"))

    assert "ignore_errors" not in desk.error("SELECT count(*) FROM 't.csv'")
    table = "read_csv('t.csv', encoding='latin-1'{})"
    assert "line 2502" in desk.error(f"SELECT count(*) FROM {table.format('')}")
    assert desk.sql(f"FROM {table.format(', ignore_errors=true')}").rows == ROWS


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('{"a": 1}\n{"a": 1, "a": 2}\n', 2),
        ('{"a": 1}\n{"a": 2}\n5\n', 3),
        ('[\n{"a": 1},\n{"a": 2}\n', 4),
        ('[\n{"a": 1}\n{"a": 2}]', 3),
        (b'{"a": "x"}\n{"a": "caf\xe9"}\n', 2),
    ],
)
def test_a_fault_in_json_is_named(desk, content, line):
    desk.write("t.json", content)

    assert desk.error("FROM 't.json'").startswith(f"t.json, line {line}:")


@pytest.mark.parametrize(
    ("later", "options", "complaint"),
    [
        ("1,2\n", "", "b.csv none"),
        ("x,z\n1,2\n", "", "b.csv lacks the column y of a.csv"),
        ("y,x\n1,2\n", ", names=['p', 'q']", "in another order"),
    ],
)
def test_files_are_never_matched_by_position_in_silence(desk, later, options, complaint):
    desk.write("a.csv", "x,y\n1,2\n")
    desk.write("b.csv", later)

    assert complaint in desk.error(f"FROM read_csv('*.csv'{options})")


def test_files_of_one_table_may_each_have_their_own_dialect(desk):
    desk.write("t/1.csv", text(rows=ROWS[:1000]))
    desk.write("t/2.csv", "March\n" + text(";", "\r\n", '"', ROWS[1000:]))
    desk.write("t/3.csv", "")

    assert desk.sql("FROM 't/*.csv'", check=True).rows == ROWS


WAYS = {
    "a pivot": "PIVOT (SELECT 0 AS k, n FROM 't.csv') ON k USING sum(n)",
    "a view": "CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv'; SELECT sum(n) FROM s.v",
    "an update": "CREATE TABLE k AS SELECT 0 m; UPDATE k SET m = (FROM 't.csv' SELECT sum(n));"
    "FROM k",
    "a bare name": "CREATE TABLE k AS SELECT 0 m; UPDATE k SET m = (FROM t.csv SELECT sum(t.n));"
    "FROM k",
    "TABLE": "CREATE TABLE k (a INT, b TEXT, c INT); INSERT INTO k TABLE 't.csv';"
    "SELECT sum(c) FROM k",
    "a load": "CREATE TABLE k (a INT, b TEXT, c INT); COPY k FROM 't.csv'; SELECT sum(c) FROM k",
    "a copy": "COPY 't.csv' TO 'o.parquet'; SELECT sum(n) FROM 'o.parquet'",
    "a macro": "USE memory; CREATE MACRO f() AS TABLE FROM 't.csv'; SELECT sum(n) FROM f()",
    "a setting": "SET debug_force_external = true; SELECT sum(n) FROM 't.csv'",
    "a prepared statement": "PREPARE p AS SELECT sum(n) FROM 't.csv' WHERE id > $1; EXECUTE p(-1)",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_statement_that_duckdb_runs_whole_reads_the_table_in_the_same_way(desk, way):
    desk.write("t.csv", "Sales\n" + late("1,'open,NA\n2,closed',1"))

    assert desk.sql(WAYS[way]).rows == [(6001,)]


def test_a_view_that_duckdb_holds_follows_its_file(desk):
    desk.write("t.csv", "n\n1\nNA\n")
    script = """CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv';
                CREATE TABLE old AS SELECT sum(n) FROM s.v;
                COPY (SELECT 2.5 AS n) TO 't.csv'; FROM old, s.v"""

    assert desk.sql(script).rows == [(1, 2.5)]


def test_the_call_that_pins_a_table_is_shown(desk):
    desk.write("t.csv", "Tag;Land;Betrag\n03.04.25;NA;1,5\n04.04.25;DE;NA\n")
    pinned = (
        "read_csv('t.csv', delim=';', quote='\"', escape='\"', skip=0, header=true, "
        "decimal_separator=',', types={'Tag': 'DATE', 'Land': 'VARCHAR', 'Betrag': 'DOUBLE'}, "
        "nullstr={'Betrag': ['', 'NA']}, dateformat={'Tag': '%d.%m.%y'})"
    )
    assert pinned in desk.command("--dry-run", "FROM 't.csv' WHERE Betrag > 0").stdout
    used = desk.command("--dry-run", "SELECT sum(Betrag) FROM 't.csv'").stdout
    assert "types={'Betrag': 'DOUBLE'}, nullstr={'Betrag': ['', 'NA']})" in used
    for _ in range(2):
        given = desk.command("FROM 't.csv'").stdout
        assert pinned in desk.run("why", "--cache-dir", desk.cache).stdout.decode()

    assert desk.command(f"FROM {pinned}").stdout == given
    desk.append("t.csv", b"05.04.25;FR;viel\n")
    assert "t.csv, line 4: 'viel'" in desk.error(f"SELECT sum(Betrag) FROM {pinned}")


def test_an_error_in_a_script_names_its_statement_and_line(desk):
    desk.write("t.csv", text())
    script = "-- report\nCREATE VIEW v AS SELECT id,\n  nme FROM 't.csv';\nSELECT 1;\n\nFROM v;"

    assert desk.error(script).startswith("the script, line 3, statement 3: Binder Error")
    assert desk.error("SELECT 1;\nSELECT 2,\n nope(3)").startswith(
        "the script, line 3, statement 2"
    )
