import csv
import gzip
import io
import os
import re
import sqlite3
import traceback
from collections import Counter
from dataclasses import dataclass
from operator import add

import pandas
import pytest

import refold
from edits import Records, prose
from effort import long, rounds, some
from front_ends import update, words
from scripts import python

LIMIT = 150_000
# A leaf is a split even if it is over the limit, and an edit can regroup a few neighbours.
SLACK = 5 * LIMIT


@pytest.fixture
def fold(desk):
    def fold(*arguments, **options):
        return refold.fold(*arguments, **{"cache_dir": desk.cache, "split_size": LIMIT} | options)

    return fold


def test_random_edits_to_a_table_with_line_breaks_in_its_fields(desk, fold):
    def row(rng):
        return {"zip": f"{rng.randrange(50):05}", "note": 'a "b",\nc' * 40, "n": rng.randrange(9)}

    def totals(data):
        sums = Counter()
        for one in csv.DictReader(io.StringIO(data.decode())):
            sums[one["zip"]] += int(one["n"])
        return sums

    table = Records(desk / "in", 1, [2_500_000, 1_000_000, 800], row, "csv")
    fold("in/*", totals, update, header=True)
    for _ in range(rounds(3, 5)):
        edit, moved = table.edit()
        run = fold("in/*", totals, update, header=True)

        expected = Counter()
        for one in (one for rows in table.texts() for one in rows):
            expected[one["zip"]] += one["n"]
        assert run.value == expected, edit
        assert run.report.computed_bytes <= moved * table.unit + SLACK, edit


def test_nothing_is_computed_twice_and_the_value_is_the_callers_to_change(desk, fold):
    desk.write("text", text := prose(2_000_000))
    fold("text", words, update).value.clear()
    again = fold("text", words, update)

    assert again.value == words(text)
    assert (again.report.tasks_run, again.report.merges_run) == (0, 0)


def test_large_results_that_do_not_shrink_are_not_copied_at_each_level(desk, fold):
    desk.write("text", text := prose(6_000_000))
    for _ in range(2):
        run = fold("text", lambda data: [data * 4], add, ignore_splits=True)
        assert b"".join(one[: len(one) // 4] for one in run.value) == text
        assert run.report.merges_run < 6 < 40 < len(run.value)


def test_an_edit_to_merge_keeps_the_map_results(desk, fold):
    desk.write("text", text := prose(2_000_000))
    assert fold("text", len, add).value == len(text)
    run = fold("text", len, lambda a, b: max(a, b), ignore_splits=True)

    assert run.value < 2 * LIMIT
    assert run.report.tasks_run == 0 < run.report.tasks_reused


def test_it_runs_in_as_many_processes_as_jobs(desk, fold):
    desk.write("text", prose(3_000_000))
    log = desk.cache.with_name("log")

    def note(data):
        with open(log, "a") as file:
            print(os.getpid(), file=file)

    fold("text", note, lambda a, b: None, jobs=2, ignore_path=log)
    assert len({*log.read_text().split()} - {str(os.getpid())}) == 2


def test_instances_come_back_as_the_callers_own_class(desk, fold):
    @dataclass
    class Size:
        size: int

    desk.write("text", text := prose(500_000))
    for _ in range(2):
        run = fold("text", lambda data: Size(len(data)), lambda a, b: Size(a.size + b.size))
        assert run.value == Size(len(text))
    assert run.report.tasks_run == 0


def test_an_exception_has_its_traceback_and_its_split_and_the_rest_is_kept(desk, fold):
    def total(data):
        return sum(parse(line) for line in data.splitlines())

    def parse(line):
        return int(line)

    lines = "".join(f"{number}\n" for number in range(400_000))
    desk.write("numbers", lines + "twelve\n")
    with pytest.raises(ValueError, match="twelve") as caught:
        fold("numbers", total, add, jobs=1)
    shown = "".join(traceback.format_exception(caught.value))
    assert "in parse\n    return int(line)" in shown
    assert re.search(r"by map on numbers, lines 39\d{4}-400001", shown)

    desk.write("numbers", lines + "12\n")
    run = fold("numbers", total, add)
    assert run.value == sum(range(400_000)) + 12
    assert run.report.computed_bytes < SLACK


def test_an_os_error_of_the_users_is_not_taken_for_the_caches(desk, fold):
    desk.write("text", prose(500_000))
    with pytest.raises(FileNotFoundError, match="absent"):
        fold("text", len, lambda a, b: os.stat("absent"))


def test_a_worker_that_dies_is_an_error_that_names_the_split(desk, fold):
    desk.write("text", "a\n")
    with pytest.raises(refold.RefoldError, match=r"a worker .* by map on text"):
        fold("text", lambda _: os.kill(os.getpid(), 9), add)


@long
def test_check_catches_types_that_pandas_guesses_for_each_split(desk, fold):
    rows = [f"{'SW1A' if n == 30_000 else '02134'},{n}\n" for n in range(60_000)]
    desk.write("orders.csv", "zip,n\n" + "".join(rows))

    def count(dtype):
        def map(data):
            return Counter(pandas.read_csv(io.BytesIO(data), dtype=dtype)["zip"])

        return fold("orders.csv", map, add, header=True, check=True, split_size=None)

    with pytest.raises(refold.RefoldError, match=r"(?s)difference.*2134.*table="):
        count(None)
    assert count({"zip": str}).value == {"02134": 59_999, "SW1A": 1}


def test_check_catches_a_function_that_depends_on_its_splits(desk, fold):
    desk.write("text", prose(500_000))
    assert fold("text", len, add, check=True).value == len(prose(500_000))
    with pytest.raises(refold.RefoldError, match="difference"):
        fold("text", len, max, check=True, ignore_splits=True)


def test_a_title_above_the_header_is_given_if_its_lines_are_counted(desk, fold):
    top = b"Orders in March\n\nzip,n,note\n"
    desk.write("orders.csv", top + b"".join(b"02134,%d,x\n" % n for n in range(60_000)))

    run = fold(
        "orders.csv",
        lambda data: [(data[: len(top)], data.count(b"x"))],
        add,
        header=3,
        ignore_splits=True,
    )
    assert {start for start, _ in run.value} == {top}
    assert sum(count for _, count in run.value) == 60_000 > run.value[0][1]


@pytest.mark.parametrize(
    "text", [b"zip;amount\n02134;1,5\n02135;2,5\n02136;3,5\n", b",amount\n0,5\n1,6\n2,7\n"]
)
def test_a_header_that_is_no_title(desk, fold, text):
    desk.write("orders.csv", text)
    assert fold("orders.csv", bytes, add, header=True).value == text


@pytest.mark.parametrize("title", ["Sales, March", "Sales,,", "# exported"])
def test_a_title_is_passed_over(desk, fold, title):
    desk.write("orders.csv", f"{title}\nid,name,amount\n1,a,2\n3,b,4\n")
    with pytest.warns(UserWarning, match="passed over 1 line above the header"):
        run = fold("orders.csv", bytes, add, header=True)
    assert run.value == b"id,name,amount\n1,a,2\n3,b,4\n"


def test_the_rows_decide_between_delimiters_in_the_header(desk, fold):
    rows = "".join(f'{n};"one\ntwo\nthree"\n' for n in range(60_000))
    desk.write("names.csv", "id;Name, Vorname\n" + rows)
    quotes = fold("names.csv", lambda data: data.count(b'"') % 2, max, header=True, split_size=1)
    assert (quotes.value, quotes.report.tasks_run > 2) == (0, True)


def test_byte_order_marks_are_left_out(desk, fold):
    for name in "ab":
        desk.write(f"in/{name}", "\ufeffcat\n")
    assert fold("in", bytes.split, add).value == [b"cat", b"cat"]


def test_an_exception_with_arguments_of_its_own_keeps_its_class(desk, fold):
    class BadLineError(Exception):
        def __init__(self, line, why):
            super().__init__(f"{line}: {why}")
            self.line = line

    def refuse(_):
        raise BadLineError(1, "odd")

    desk.write("text", "a\n")
    with pytest.raises(BadLineError, match="1: odd") as caught:
        fold("text", refuse, add)
    assert caught.value.line == 1


def test_small_files_keep_their_lines_and_their_headers_apart(desk, fold):
    desk.write("in/1.csv", "a,b\n1,2")
    desk.write("in/2.csv.gz", gzip.compress(b"a,b\n3,4\n"))
    desk.write("in/3.csv", "b,a\n6,5\n")

    def column(data):
        return [row["a"] for row in csv.DictReader(io.StringIO(data.decode()))]

    assert fold("in", column, add, header=True).value == ["1", "3", "5"]


def test_an_empty_input_is_one_empty_split_and_a_missing_one_an_error(desk, fold):
    desk.write("empty", "")
    assert fold("empty", lambda data: [data], add).value == [b""]
    with pytest.raises(refold.RefoldError, match="absent"):
        fold("absent/*.log", len, add)


def test_what_cannot_be_copied_is_computed_here_with_a_reason(desk, fold):
    desk.write("text", text := prose(500_000))
    connection = sqlite3.connect(":memory:")

    def length(data):
        return connection.execute("SELECT length(?)", [data]).fetchone()[0]

    for _ in range(2):
        with pytest.warns(UserWarning, match="nothing is reused"):
            run = fold("text", length, add)
        assert run.value == run.report.computed_bytes == len(text)
        assert not run.report.incremental
        assert "the variable connection" in run.report.reasons[0]


def test_a_dry_run_computes_nothing(desk, fold):
    desk.write("text", text := prose(500_000))
    run = fold("text", lambda _: 1 / 0, add, dry_run=True)
    assert (run.value, run.report.would_compute_bytes) == (None, len(text))


_TYPED = """
import refold
def count(data): return data.count(word)

def go(): run = refold.fold("text", count, lambda a, b: a + b); print("got", run.value, run.report.tasks_run > 0)

word = b"a"
go()
go()
word = b"b"
go()
def count(data): return 1 / len(data[:0])

go()
"""  # noqa: E501


@pytest.mark.parametrize(
    "repl", some([["-i"], ["-m", "IPython", "--simple-prompt", "--no-banner"]], 1)
)
def test_in_a_repl_and_in_a_notebooks_kernel(shell, repl):
    shell.write("text", "a a b\n")
    run = python(shell, *repl, stdin=_TYPED, IPYTHONDIR=str(shell / ".ipython"), NO_COLOR="1")

    got = [line.partition("got ")[2] for line in run.text.splitlines() if "got " in line]
    assert got[:3] == ["2 True", "2 False", "1 True"]
    assert "ZeroDivisionError" in run.text + run.errors
    assert "by map on text" in run.text + run.errors
