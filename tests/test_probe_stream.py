"""The probe of `refold stream`, for mappers, combiners and reducers."""

import sys

import pytest

from effort import only
from probing import ROWS, SPLITS, TABLE, in_a_pipe
from project import HIDE_PATHS, SUM

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


SKIPS = "awk -F, 'NR > 1 { print $2 \"\\t1\" }'"


@pytest.mark.parametrize(("flags", "skipped"), [((), 2), (HIDE_PATHS, 1)])
def test_a_mapper_that_skips_a_header_gets_what_hadoop_gives_it(project, flags, skipped):
    project.write("in/a", TABLE)
    project.write("in/b", TABLE)
    job = "-mapper", SKIPS, "-reducer", "wc -l", *SPLITS, *flags

    assert int(project.stream(*job).output) == 2 * (ROWS + 1) - skipped
    project.append("in/b", b"0,k0,0\n")
    run = project.stream(*job)
    assert int(run.output) == 2 * (ROWS + 1) - skipped + 1
    assert run.report.tasks_run == 1


def test_a_combiner_that_cannot_be_repeated_runs_once_for_each_file(project):
    project.write("in", TABLE)
    mean = """awk -F '\\t' '{ sum += $2 } END { print $1 "\\t" int(sum / NR) }'"""
    mapper = "awk -F, '{ print \"n\\t\" $1 * $1 % 1000 * ($1 < 100 ? 900 : 1) }'"

    run = project.stream("-mapper", mapper, "-combiner", mean, "-reducer", mean, *SPLITS)

    assert run.output == in_a_pipe(f"{mapper} | {mean}")


@pytest.mark.parametrize("scale", only(["1", "1.1", "13.3", "1234.5"], "13.3"))
def test_a_mapper_that_sums_in_a_table_is_split_and_reused(project, scale):
    project.write("in", TABLE)
    mapper = f"""awk -F, '{{ n[$2] += $3 * {scale} }} END {{ for (k in n) print k "\\t" n[k] }}'"""
    job = "-mapper", mapper, "-combiner", SUM, "-reducer", SUM, *SPLITS
    project.stream(*job)
    project.append("in", b"0,k0,0\n")

    run = project.stream(*job)

    assert (run.report.notes, run.report.tasks_reused > 0) == ([], True)


def test_a_reducer_that_follows_the_clock_runs_again_and_the_mapper_does_not(project):
    project.write("in", "a\n")
    job = "-mapper", "cat", "-reducer", "sh -c 'date +%Y; cat'"
    project.stream(*job)

    run = project.stream(*job)

    assert (run.report.tasks_run, run.report.finishes_run) == (0, 1)
    assert "the reducer follows the clock" in run.reasons


def test_a_header_is_skipped_once_also_where_the_reducer_has_a_threshold(table):
    mapper = "awk -F, 'NR > 1 { print $2 \"\\t1\" }'"
    reducer = "awk '{ n[$1] += $2 } END { for (k in n) if (n[k] > 2500) print k \"\\t\" n[k] }'"

    table.write("in/d.csv", TABLE)
    run = table.stream("-mapper", mapper, "-reducer", reducer, *SPLITS)

    assert sorted(run.output.split()) == sorted(in_a_pipe(f"{mapper} | {reducer}").split())
