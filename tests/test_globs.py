"""Globs among links and hidden names."""

import itertools
import os

import pytest

from desk import connect
from internals import Options, Places, listed_for_sql, listing, selected


@pytest.fixture
def _maze(desk):
    """Twelve folders that all link to each other, and to one outside."""
    for name in ("d/top.csv", "d/0/t.csv", "d/0/.hidden/h.csv", "outside/o.csv"):
        desk.write(name, "v\n1\n")
    for one, other in itertools.product(range(12), repeat=2):
        os.makedirs(f"d/{one}", exist_ok=True)
        os.symlink(f"../{other}", f"d/{one}/to{other}")
    os.symlink("../outside", "d/out")
    os.symlink("../outside/o.csv", "d/linked.csv")
    os.symlink("..", "d/0/up")


@pytest.mark.usefixtures("_maze")
def test_a_cycle_of_links_gives_each_folder_once():
    files = ["d/0/t.csv", "d/linked.csv", "d/out/o.csv", "d/top.csv"]

    assert selected("d/**/*.csv") == selected("d/**") == files
    assert selected(os.path.abspath("d/**/t.csv")) == [os.path.abspath("d/0/t.csv")]


@pytest.mark.usefixtures("_maze")
@pytest.mark.parametrize("pattern", ["d/**", "d/**/*.csv", "d/**/out/*.csv", "*/*/**", "**/o.csv"])
def test_a_run_record_lists_what_duckdb_does(pattern):
    theirs = connect().execute("FROM glob($1)", [pattern]).fetchall()

    ours = listed_for_sql(pattern)

    assert ours == sorted(path for (path,) in theirs)


@pytest.mark.parametrize(
    ("folders", "is_sure"),
    [
        ("a a0 B é .h a1/x a10/x", True),
        ("a a.b", False),
        ("a/x a/x.y", False),
        ("a/x a-b/x", False),
    ],
)
def test_the_records_listing_serves_only_if_it_is_in_duckdbs_order(desk, folders, is_sure):
    for name in (f"{folder}/{file}" for folder in folders.split() for file in ("1.p", "1.1.p")):
        desk.write(name, "")
    served = []
    for pattern in ("*/*.p", "*/*/*.p"):
        theirs = [path for (path,) in connect().execute("FROM glob($1)", [pattern]).fetchall()]
        earlier = listing.EarlierListing(
            {pattern: listing.matches([pattern], (), Places(Options()))}
        )
        ours = [found.path for found in earlier.as_duckdb(pattern) or ()]

        assert ours in (theirs, [])
        served.append(ours == theirs)
    assert all(served) == is_sure


@pytest.mark.parametrize("pattern", ["d/*/day*", "d/**/day*", "{,d/**/day*}"])
def test_a_folder_that_matches_stands_for_its_files(desk, pattern):
    for name in (names := ["d/x/day1/day.txt", "d/x/day1/part", "d/x/day2"]):
        desk.write(name, "text\n")

    assert selected(pattern) == names


def test_hadoop_hides_names_only_in_the_last_part(desk):
    names = [
        ".a/part",
        "_b/part",
        "c/part",
        "c/.part",
        "c/_part",
        ".cache/v1",
        ".refold-staging-1/1",
    ]
    for name in names:
        desk.write(name, "text\n")

    assert selected("*/*", hidden=(".", "_"), own=(str(desk / ".cache"),)) == names[:3]
    assert selected("*/*") == ["_b/part", "c/_part", "c/part"]
