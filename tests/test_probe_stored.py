"""The probe's stored sample, which finds changes that nothing else can see."""

import operator
import os
import sys

import pytest

import refold
from internals import recheck
from probing import ROWS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def test_what_nothing_can_see_is_caught_on_a_new_day(here, monkeypatch):
    unseen = here.events / "rate"
    unseen.write_text("1")

    def total():
        run = refold.fold(
            "d.csv", lambda data: data.count(b"\n") * int(unseen.read_text()), operator.add
        )
        return run.value // (ROWS + 1), run.report.computed_bytes > 0

    def on(day):
        monkeypatch.setattr(recheck, "occasion", lambda: [day])
        return total()

    assert [on("monday"), on("tuesday")] == [(1, True), (1, False)]
    unseen.write_text("2")
    assert [on("wednesday"), on("thursday")] == [(2, True), (2, False)]


def test_the_time_of_a_file_that_is_also_read_counts(shell):
    shell.write("in", "a\n")
    table = shell.write("table", "x\n")
    for moment in 1000, 2000:
        os.utime(table, (moment, moment))
        shell.map("in", "-o", "out", "--", "sh", "-c", "cat table; stat -c %Y table")

        assert (shell / "out").read_text() == f"x\n{moment}\n"


def test_output_that_names_the_folder_follows_a_move(shell):
    shell.write("in", "a\n")
    shell.map("in", "--", "pwd", "-P")
    shell.folder = shell.folder.rename(shell.folder.with_name("moved"))

    assert shell.map("in", "--", "pwd", "-P").text == f"{shell.folder}\n"
