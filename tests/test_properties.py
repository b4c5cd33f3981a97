"""After random edits the output equals a run from scratch, and the work done is small."""

import pytest

from edits import Corpus
from effort import rounds
from project import HIDE_PATHS, MAP_ONLY, SUM, WORD_COUNT, WORDS, counted, echoed

LIMIT = 150_000
# A leaf is a split even if it is over the limit, and an edit can regroup a few neighbours.
SLACK = 5 * LIMIT

JOBS = {
    "word count": (WORD_COUNT, counted),
    "no combiner": (("-mapper", WORDS, "-reducer", SUM), counted),
    "paths hidden": ((*WORD_COUNT, *HIDE_PATHS), counted),
    "map only": (MAP_ONLY, echoed),
    "map only, paths hidden": ((*MAP_ONLY, *HIDE_PATHS), echoed),
}


@pytest.mark.parametrize("seed", [1])
@pytest.mark.parametrize("job", JOBS)
def test_random_edits(project, job, seed):
    flags, from_scratch = JOBS[job]
    corpus = Corpus(project / "in", f"{job} {seed}", [2_500_000, 1_500_000, 40_000, 300, 0])
    first = project.stream(*flags, "--split-size", str(LIMIT))
    assert first.report.computed_bytes == first.report.input_bytes > 5 * SLACK

    for _ in range(rounds(5, 14)):
        edit, moved = corpus.edit()
        run = project.stream(*flags, "--split-size", str(LIMIT))

        assert run.output == from_scratch(*corpus.texts()), edit
        assert run.report.input_bytes == sum(map(len, corpus.texts()))
        if "hidden" in job and edit in ("rename", "copy", "compress"):
            moved = 0
        assert run.report.computed_bytes <= moved + SLACK, edit


def test_random_edits_with_measured_splits_and_a_combiner_that_keeps_order(project):
    # For each word, the first and the last line that has it: associative, and not commutative.
    mapper = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t" $0 "\\t" $0 }'"""
    ends = (
        """awk -F '\\t' '$1 != key { if (NR > 1) print key "\\t" a "\\t" z; key = $1; a = $2 } """
        """{ z = $3 } END { print key "\\t" a "\\t" z }'"""
    )
    corpus = Corpus(project / "in", 3, [2_000_000, 500_000, 1000])

    for _ in range(rounds(3, 10)):
        run = project.stream("-mapper", mapper, "-combiner", ends, "-reducer", ends)

        seen = {}
        for line in (line for text in corpus.texts() for line in text.splitlines()):
            for word in line.split():
                seen.setdefault(word, [line, line])[1] = line
        assert run.output.splitlines() == [b"\t".join([w, *seen[w]]) for w in sorted(seen)]
        corpus.edit()
