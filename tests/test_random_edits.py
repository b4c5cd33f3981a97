"""After random edits, each front end in each place gives the right answer, for little work."""

import pytest

from effort import long_case, rounds
from front_ends import JOBS
from places import AlternatingDevices, Local, Objects, Snapshots

LIMIT = 150_000
# A leaf is a split even if it is over the limit, and an edit can regroup a few neighbours.
SLACK = 5 * LIMIT
SIZES = [rounds(1_700_000, 2_500_000), rounds(600_000, 1_500_000), 40_000, 300, 0]

FRONT_ENDS = ["stream", "map", "fold", "spark", "sql"]
# By place, the jobs of the quick run.
QUICK = {
    "local": FRONT_ENDS,
    "snapshot": ["map", "sql"],
    "s3": ["fold", "sql"],
    "cluster": ["stream"],
    "gpu": ["map"],
}
CASES = [
    (place, job) if job in quick else long_case((place, job))
    for place, quick in QUICK.items()
    for job in (JOBS if place == "local" else FRONT_ENDS)
]


@pytest.fixture
def place(request, keeper, monkeypatch):
    monkeypatch.chdir(keeper.folder)
    match request.param:
        case "snapshot":
            return Snapshots(keeper)
        case "s3":
            return Objects(keeper, request.getfixturevalue("bucket"))
        case "cluster":
            return Local(cluster=request.getfixturevalue("cluster").address)
        case "gpu":
            request.getfixturevalue("gpu")
            return AlternatingDevices()
    return Local()


@pytest.mark.filterwarnings("ignore:.*software driver")
@pytest.mark.parametrize(("place", "name"), CASES, indirect=["place"])
def test_random_edits(keeper, place, name):
    job = JOBS[name]
    corpus = job.corpus(keeper / "data", name, SIZES)

    def run():
        place.publish()
        answer, report = job.run(keeper, f"{place.prefix}*", place.options | {"split_size": LIMIT})
        assert answer == job.expected(*corpus.texts())
        assert report.incremental, report.reasons
        assert "snapshot" not in place.options or report.scanned_bytes < 1000
        return report

    first = run()
    assert first.computed_bytes == first.input_bytes > 3 * SLACK

    for _ in range(rounds(3, 10)):
        edit, moved = corpus.edit()
        report = run()

        if job.ignores_paths and edit in ("rename", "copy", "compress"):
            moved = 0
        assert report.computed_bytes <= moved * corpus.unit + SLACK, edit
        assert corpus.unit > 1 or report.input_bytes == sum(map(len, corpus.texts())), edit
