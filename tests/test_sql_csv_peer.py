"""Valid CSV files that Python's `csv` has written: refold reads the rows that `csv.reader` does."""

import csv
import io
import random
from types import SimpleNamespace

import pytest

from effort import rounds

# The files of each table that a seed gives. A query costs far more than a file does.
TABLES = rounds([1, 6], [1, 1, 1, 2, 5, 30, 60])
PIECES = [
    *("a", "word", "two words", "12", "-0.50", "007", "2020-01-13", "2020-01-13 10:00:00Z", "NA"),
    *(" ", "\t", ",", ";", "|", ":", '"', '""', "'", "\\", "#", "\n", "\r", "\r\n", "\n\n"),
    *("å", "名前", "🦀", "\ufeff", "\u2028", "\x85", "\xa0", "\0"),
]


def any_dialect(rng):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE])
    return usual_dialect(rng) | {
        "delimiter": rng.choice(",;|\t: å"),
        "quotechar": None if quoting == csv.QUOTE_NONE else rng.choice('""\''),
        "quoting": quoting,
        # Without quotes around every text, Python would write escapes in bare fields too.
        **escapes(rng, quoting in (csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)),
    }


def usual_dialect(rng):
    """One of those that are detected."""
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    return {
        "delimiter": rng.choice(",;|\t"),
        "quotechar": '"',
        "quoting": quoting,
        "lineterminator": rng.choice(["\n", "\n", "\r\n", "\r\n", "\r"]),
        **escapes(rng, False),
    }


def escapes(rng, may_escape):
    has_escapes = may_escape and rng.random() < 0.3
    return {"doublequote": not has_escapes, "escapechar": "\\" if has_escapes else None}


def random_rows(rng, dialect, width):
    pieces = rng.sample(PIECES, rng.randint(1, len(PIECES)))
    if dialect["quoting"] == csv.QUOTE_NONE:
        pieces = ["x", *(one for one in pieces if not {*one} & {dialect["delimiter"], *"\r\n"})]

    def field():
        if rng.random() < 0.001:
            return "".join(rng.choices(pieces, k=rng.choice([300, 6000])))
        if rng.random() < 0.1:
            return rng.randrange(-100, 10**6)
        return "".join(rng.choices(pieces, k=rng.choice([0, 1, 1, 2, 5])))

    return [[field() for _ in range(width)] for _ in range(rng.choice([1, 5, 40, 200]))]


def written(rng, rows, dialect):
    """Python 3.11 quotes a CR or an LF only if its line end has that too."""
    lines, end = [], dialect["lineterminator"]
    sink = SimpleNamespace(write=lines.append)
    csv.writer(sink, **dialect | {"lineterminator": "\r\n"}).writerows(rows)
    return end.join(line.removesuffix("\r\n") for line in lines) + end * (rng.random() < 0.8)


def rows_by_python(text, dialect):
    """Those below the header. Empty fields are NULL, and blank rows are passed over."""
    quoting = csv.QUOTE_MINIMAL if dialect["quotechar"] else csv.QUOTE_NONE
    _, *rows = csv.reader(io.StringIO(text, newline=""), **dialect | {"quoting": quoting})
    kept = (row for row in rows if len(row) == 1 or "".join(row).strip(" \t"))
    return [tuple(field or None for field in row) for row in kept]


def assert_read_alike(desk, rng, header, files, options=""):
    """The `files` of one table are each a dialect and the rows below the `header`."""
    folder, expected = f"{rng.getrandbits(32):x}", []
    for at, (dialect, rows) in enumerate(files):
        text = written(rng, [header, *rows], dialect)
        desk.write(f"{folder}/{at:02}.csv", text.encode())
        expected += rows_by_python(text, dialect)

    # Without a condition, the table would be read in one pass and not in splits.
    run = desk.sql(
        f"FROM read_csv('{folder}/*.csv', all_varchar=true{options}) WHERE c0 IS DISTINCT FROM '?'",
        chunk_size=rng.choice([256, 256, 1024, None]),
        split_size=rng.choice([2048 * len(files), 1 << 20]),
    )

    assert [name for name, _ in run.columns] == header
    assert run.rows == expected
    assert run.report.incremental, run.reasons


@pytest.mark.parametrize("seed", range(rounds(1, 26)))
def test_files_whose_dialect_is_given(desk, seed):
    rng = random.Random(seed)
    for count in TABLES:
        dialect = any_dialect(rng)
        quote = dialect["quotechar"] or ""
        # Python cannot write a lone empty field without quotes.
        header = [f"c{at}" for at in range(rng.randint(1 if quote else 2, 6))]
        files = [(dialect, random_rows(rng, dialect, len(header))) for _ in range(count)]
        marks = {"delim": dialect["delimiter"], "quote": quote}
        marks["escape"] = dialect["escapechar"] or quote
        given = "".join(f", {name}=$${mark}$$" for name, mark in marks.items())
        assert_read_alike(desk, rng, header, files, f"{given}, header=true, skip=0")


@pytest.mark.parametrize("seed", range(rounds(1, 26)))
def test_files_whose_dialects_are_detected(desk, seed):
    """Their first column has numbers, which shows that the first row is a header."""
    rng = random.Random(f"detected {seed}")
    for count in TABLES:
        width, files = rng.randint(1, 5), []
        for dialect in [usual_dialect(rng) for _ in range(count)]:
            rows = random_rows(rng, dialect, width)
            files.append((dialect, [[at, *row] for at, row in enumerate(rows)]))
        assert_read_alike(desk, rng, ["id", *(f"c{at}" for at in range(width))], files)
