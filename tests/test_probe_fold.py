"""The probe of `refold.fold`."""

import calendar
import operator
import random
import socket
import sys

import pytest

import refold
from effort import every
from probing import ROWS, SPLIT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.mark.parametrize(
    ("function", "merge"),
    every(
        2,
        [
            (lambda data: len(data.splitlines()[1:]), operator.add),
            (lambda data: max(data.splitlines()[1:], default=b""), max),
            (lambda data: sum(b"k3" in line for line in data.splitlines()[1:]), operator.add),
            (lambda data: sum(b"rare" in line for line in data.splitlines()[1:]), operator.add),
            (lambda data: len({line.split(b",")[1] for line in data.splitlines()}), operator.add),
            (lambda data: len(data) / max(1, data.count(b"\n")), lambda a, b: (a + b) / 2),
            (lambda data: data.split(b"\n")[0].split(b",").index(b"kind"), max),
        ],
    ),
    ids=["header", "max", "filter", "rare", "distinct", "mean", "fails"],
)
def test_a_fold_that_depends_on_its_splits_is_an_error(here, function, merge):
    with pytest.raises(refold.RefoldError, match=r"(?s)where its input is split.*header=True"):
        refold.fold("d.csv", function, merge, split_size=SPLIT)


def test_a_fold_of_floats_and_one_that_needs_two_lines_are_reused(here):
    def total(data):
        numbers = [len(line) / 7 for line in data.splitlines()]
        return sum(numbers) + 0 * numbers[1]

    refold.fold("d.csv", total, operator.add, split_size=SPLIT)
    here.append("d.csv", b"0,k0,0\n")

    run = refold.fold("d.csv", total, operator.add, split_size=SPLIT)

    assert run.report.tasks_reused > 0


@pytest.mark.filterwarnings("ignore:the function")
def test_a_function_runs_where_a_librarys_state_is(here, monkeypatch):
    def weekday(day):
        monkeypatch.setattr(calendar.c, "firstweekday", day)
        run = refold.fold("d.csv", lambda data: calendar.firstweekday(), max)
        return run.value, run.report.incremental

    assert [weekday(0), weekday(6), weekday(0)] == [(0, True), (6, False), (0, True)]
    random.seed(1)
    drawn = refold.fold("d.csv", lambda data: random.random(), max).value
    assert drawn == random.Random(1).random()


def test_a_function_that_asks_a_server_is_not_reused_unless_vouched_for(here, server):
    port = server.port

    def ask(data):
        with socket.create_connection(("127.0.0.1", port)) as link:
            return link.recv(1)

    with pytest.warns(UserWarning, match="ignore_network=True"):
        refold.fold("d.csv", ask, max)
    server.price = b"2"
    with pytest.warns(UserWarning, match="connects to"):
        assert (refold.fold("d.csv", ask, max).value, server.calls) == (b"2", 2)
    runs = [refold.fold("d.csv", ask, max, ignore_network=True) for _ in range(2)]
    assert runs[1].report.tasks_run == 0


def test_a_merge_may_number_rows_anew(here):
    def rows(data):
        return {at: line for at, line in enumerate(data.split()) if b"k3" in line}

    def joined(one, other):
        return dict(enumerate([*one.values(), *other.values()]))

    assert len(refold.fold("d.csv", rows, joined, split_size=SPLIT).value) == ROWS // 10
