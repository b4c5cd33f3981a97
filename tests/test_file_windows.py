"""Files come and go at either end, and the merges that run stay few."""

import json
import math
from collections import Counter
from operator import add

import pytest

import refold
from desk import from_scratch
from edits import prose
from effort import only, rounds, some
from project import WORD_COUNT, counted, parts_in
from refold.spark import SparkContext

COUNT = "SELECT line, count(*) FROM read_lines('in/*') GROUP BY ALL"
# The first and the last file in turn: slides, a step back, a hundredth, and doubling.
MOVES = [(0, 300), (1, 301), (21, 321), (15, 310), (307, 310), (150, 300), (0, 300)]


def text(number):
    return prose(300, number) + b"day %d\n" % number


def move(folder, start, end):
    (folder / "in").mkdir(exist_ok=True)
    wanted = {folder / "in" / f"{number:04}": number for number in range(start, end)}
    for path in {*(folder / "in").iterdir()} - wanted.keys():
        path.unlink()
    for path in wanted.keys() - {*(folder / "in").iterdir()}:
        path.write_bytes(text(wanted[path]))
    return [text(number) for number in range(start, end)]


def stream(desk, texts):
    run = desk.stream(*WORD_COUNT)
    assert run.output == counted(*texts)
    return run.report


def sql(desk, texts):
    return desk.agrees(COUNT, split_size=1).report


def fold(desk, texts):
    run = refold.fold("in", bytes.split, add, cache_dir=desk.cache, split_size=1)
    assert run.value == b"".join(texts).split()
    return run.report


def spark(desk, texts):
    with SparkContext(cache_dir=desk.cache) as sc:
        assert sc.textFile("in").flatMap(str.split).countByValue() == Counter(
            b"".join(texts).decode().split()
        )
        return sc.report


@pytest.mark.parametrize("job", only([stream, sql, fold, spark], fold))
def test_only_new_files_are_mapped_and_merges_are_logarithmic(desk, job):
    seen = set()
    for start, end in MOVES[: rounds(4, None)]:
        report, new = job(desk, move(desk.folder, start, end)), {*range(start, end)} - seen
        seen |= new
        assert report.tasks_run == len(new), (start, end)
        assert report.merges_run <= len(new) / 4 + 2 * math.log2(end - start), (start, end)


@pytest.mark.parametrize("job", some(["stream", "sql"], 1))
def test_under_watch_a_slide_merges_only_the_new_files(shell, monkeypatch, job):
    monkeypatch.chdir(shell.folder)
    flags = {
        "stream": ("-input", "in", "-output", "out", *WORD_COUNT),
        "sql": (COUNT, "-o", "o.csv"),
    }

    def swap(start):
        """All of a slide at once."""
        texts = move(shell.write(f"at{start}/_", "").parent, start, start + rounds(100, 200))
        (shell / "next").symlink_to(f"at{start}/in")
        (shell / "next").rename(shell / "in")
        return texts

    def wait_for(words):
        assert any(words in line for line in watching.stderr)

    swap(0)
    watching = shell.begin(job, *flags[job], "--watch", "--report", "../report.json")
    wait_for(b"watching")
    merges = []
    # The fourth slide is longer than was prepared for.
    for start in (1, 2, 3, 13, 20):
        texts = swap(start)
        wait_for(b"prepared for the next slide")
        merges.append(json.loads((shell / "../report.json").read_text())["merges_run"])
        if job == "stream":
            assert parts_in(shell / "out") == {"part-00000": counted(*texts)}
        else:
            assert sorted(from_scratch("FROM 'o.csv'").rows) == sorted(from_scratch(COUNT).rows)
    assert merges[1:3] == [0, 0]
    assert merges[4] <= 3
    assert min(merges[0], merges[3]) > 1
