"""`refold map --field --into` on CSV and JSON Lines."""

import csv
import io
import json
import math
import sys
from pathlib import Path

import pytest

from edits import Records
from effort import every, rounds

ROOT = Path(__file__).parent.parent
FIELD = ("--field", "text", "--into", "label")
UPPER = ("--", "tr", "a-z", "A-Z")
WORDS = ["a", "b,c", 'say "hi"', "two\nlines", "5'11\"", " x ", "", "é\\", "007", "null"]


def make_row(rng):
    return {
        "at": str(rng.random()),
        "text": rng.choice(WORDS) + rng.choice(["", str(rng.random())]),
    }


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_random_edits(shell, ending):
    corpus, seen = Records(shell / "in", 5, [300_000, 40_000, 0], make_row, ending), set()
    command = shell.script()
    for _ in range(rounds(4, 10)):
        run = shell.map("in", *FIELD, *command)

        rows = [row for text in corpus.texts() for row in text]
        sent = [row["text"].replace("\n", "\\n").encode() for row in rows]
        if ending == "csv":
            found = list(csv.DictReader(io.StringIO(run.text)))
        else:
            found = [json.loads(line) for line in run.output.splitlines()]
        assert found == [r | {"label": s.upper().decode()} for r, s in zip(rows, sent, strict=True)]
        assert shell.billed() == sorted(set(sent) - seen)
        seen.update(sent)
        corpus.edit()


@pytest.mark.parametrize(
    ("given", "expected"),
    every(
        2,
        [
            (b"id;text\r\n1,5;a,b\r\n", b"id;text;label\r\n1,5;a,b;A,B\r\n"),
            (b"id\ttext\n1\ta;b\n\t\n", b"id\ttext\tlabel\n1\ta;b\tA;B\n\t\t\n"),
            (b'\xef\xbb\xbf"Text",id\n\n"a""b",1', b'"Text",id,label\n\n"a""b",1,"A""B"\n'),
            (b"\n\nid, TEXT \n1,a\n", b"id, TEXT ,label\n1,a,A\n"),
            (b"text\na\n", b"text,label\na,A\n"),
            (b"label,text\nold,a\n", b"label,text\nA,a\n"),
            (b'"a\nb",text\n1,\xe9x\n', b'"a\nb",text,label\n1,\xe9x,\xe9X\n'),
            (b"Export of March\n\nid,text\n1,a\n", b"id,text,label\n1,a,A\n"),
            (b"sep=;\ntext;n\na,b;1\n", b"text;n;label\na,b;1;A,B\n"),
            (b'id,text\n1,"a\\"b"\n', b'id,text,label\n1,"a\\"b","A\\"B"\n'),
            (b"text\na\nb;c\n", b"text,label\na,A\nb;c,B;C\n"),
            (b"id,text", b"id,text,label\n"),
            (b"", b""),
            (
                b'\xef\xbb\xbf{"text":"a", "n":1.10}\r\n\n',
                b'{"text":"a", "n":1.10,"label":"A"}\r\n\n',
            ),
            (b'{"label": [1], "text": "\\u0061"}', b'{"label": "A", "text": "\\u0061"}\n'),
            (
                b'{"text":[true]}\n{"text":null}\n',
                b'{"text":[true],"label":"[TRUE]"}\n{"text":null,"label":null}\n',
            ),
        ],
    ),
)
def test_files_as_people_save_them(shell, given, expected):
    assert shell.map(*FIELD, *UPPER, stdin=given).output == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"id,body\n1,a\n", "no column text. Its header has: id, body"),
        (b"text,text\na,b\n", "several columns named text"),
        (b"id,text\n1,a\n2,a,b\n", "in, line 3: the header has 2 fields, and this row 3"),
        (b'id,text\n1,"a\n2,b\n', "in, line 2: a quote is not closed"),
        (b'id,text\n1,"a"b\n', "in, line 2: text follows a closing quote"),
        (b"id,text\r1,a\r", "lone CR"),
        ("id,text\n".encode("utf-16"), "UTF-16"),
        (b'[{"text": "a"}]\n', "JSON array"),
        (b'{"text": "a"}\n{"text": "b\n', "in, line 2: it is not one JSON object"),
        (b'{"body": "a"}\n', "no record has a value in the field text"),
    ],
)
def test_what_cannot_be_read_is_named(shell, given, message):
    shell.write("in", given)

    assert message in shell.map("in", "-o", "out", *FIELD, *UPPER, status=1).errors
    assert not (shell / "out").exists()


def test_a_record_without_the_field_gets_null_and_a_warning(shell):
    run = shell.map(*FIELD, *UPPER, stdin=b'{"text":"a"}\n{}\n')

    assert run.output == b'{"text":"a","label":"A"}\n{"label":null}\n'
    assert "missing from 1 record, the first at standard input, line 2" in run.errors


def test_json_sends_values_exactly_and_keeps_no_answer_that_is_not_json(shell):
    given = b'{"text":"a\\nb"}\n{"text":2}\n'
    wrap = ("--json", "--key", "k", "--", "sh", "wrap.sh")
    shell.write("wrap.sh", "sed 's/^2$/oops/; t; s/.*/[&]/'")

    assert "'oops' is not one JSON value" in shell.map(*FIELD, *wrap, stdin=given, status=1).errors
    shell.write("wrap.sh", "sed 's/.*/[&]/'")
    run = shell.map(*FIELD, *wrap, stdin=given)

    assert [json.loads(line)["label"] for line in run.output.splitlines()] == [["a\nb"], [2]]


def test_the_embedding_example(shell, require):
    model, example = ROOT / "build" / "model", ROOT / "examples" / "embed"
    require("the model (make model)", (model / "fetched").exists())
    notes = (example / "notes.jsonl").read_bytes()
    embed = ("--field", "text", "--into", "v", "--json", "--", sys.executable, example / "embed.py")

    first = shell.map(*embed, model, stdin=notes)
    second = shell.map(*embed, model, stdin=notes.replace(b"2026-03", b"2026-04"))

    late, delayed, kettle, *_ = (json.loads(line)["v"] for line in second.output.splitlines())
    assert (first.report.sent_lines, second.report.sent_lines, len(late)) == (4, 0, 384)
    assert math.dist(late, delayed) < math.dist(late, kettle) - 0.2


def test_lines_are_not_written_under_the_name_of_a_binary_format(shell):
    shell.write("t.csv", "a\nx\n")

    run = shell.map("t.csv", "--field=a", "--into=b", "-o", "o.parquet", "--", "cat", status=2)

    assert "writes lines" in run.errors
