"""`refold spark` gives what real PySpark gives, for each method and for PySpark's own examples.

`spark_methods.json` is what `spark_methods.py` printed on PySpark, which is slow at it. After a
change to the script, `test_the_record_is_what_pyspark_gives` under LONG=1 leaves a new one.
"""

import gzip
import json
import random
import re
import shutil
from pathlib import Path

import numpy
import pytest

import pyspark_peer
from edits import prose
from effort import long, rounds
from refold.spark import RDD

METHODS = Path(__file__).with_name("spark_methods.py")
RECORD = METHODS.with_suffix(".json")
# They take no part in the comparison, since they only refuse.
REFUSING = {"toDF"}


@pytest.fixture(scope="module")
def start(require):
    require("java")
    require("PySpark (make pyspark)", bool(pyspark_peer.HOME))
    return pyspark_peer.Peer


@pytest.fixture(scope="module")
def peer(start, tmp_path_factory):
    # Otherwise each join in a loop adds to Spark's partitions, and it takes many minutes.
    with start(tmp_path_factory.mktemp("peer"), "spark.default.parallelism=2") as peer:
        yield peer


@pytest.fixture
def both(shell, peer):
    """Runs one of PySpark's examples on each, and gives what they print."""

    def both(name, *arguments):
        script = pyspark_peer.HOME / "examples" / "src" / "main" / "python" / f"{name}.py"
        argv = [script, *(shell / one if (shell / one).exists() else one for one in arguments)]
        return shell.refold("spark", *argv).text, peer.run(*argv)

    return both


def figures(text):
    return [float(one) for one in re.findall(r"-?\d+\.\d*(?:e[-+]\d+)?", text)]


def test_every_method_is_compared():
    methods = {name for name in dir(RDD) if not name.startswith("_")}
    assert methods - set(re.findall(r"\.(\w+)\(", METHODS.read_text())) == REFUSING


@pytest.fixture
def _inputs(shell):
    shell.write("ours/prose.txt", prose(400_000))
    shell.write("ours/odd.txt", b"\xef\xbb\xbfa\r\nb\rc\n\n\xff d\x0be\xe2\x80\xa8f\n  \nlast")
    shell.write("ours/small/a.txt", "é one\n\ntwo\n")
    shell.write("ours/small/b.txt", "three")
    shell.write("ours/small/c.txt.gz", gzip.compress(b"four\nfive\n"))
    shell.write("ours/small/_SUCCESS", "hidden\n")
    for copy in ("again", "theirs"):
        shutil.copytree(shell / "ours", shell / copy)


@pytest.mark.usefixtures("_inputs")
def test_each_method_gives_the_record(shell):
    recorded = [*json.loads(RECORD.read_text()).items()]
    # The second run reuses the results of the first.
    for folder, nth in [("ours", rounds(4, 1)), ("again", rounds(24, 1))]:
        ours = shell.refold("spark", METHODS, folder, str(nth)).text
        assert json.loads(ours) == dict(recorded[::nth])


@long
@pytest.mark.usefixtures("_inputs")
def test_the_record_is_what_pyspark_gives(shell, start):
    with start(shell.folder) as peer:
        new = shell.write(RECORD.name, peer.run(METHODS, "theirs"))
    assert json.loads(new.read_text()) == json.loads(RECORD.read_text()), f"PySpark gives {new}"


def test_wordcount(shell, both):
    shell.write("text", prose(rounds(200_000, 600_000)) + "é  two  spaces\n\n".encode())
    ours, theirs = both("wordcount", "text")
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
    assert len(ours.splitlines()) > 1000


@long
def test_sort(shell, both):
    numbers = numpy.random.default_rng(0).integers(-9000, 9000, (30_000, 3))
    numpy.savetxt(shell / "numbers", numbers, "%d")
    ours, theirs = both("sort", "numbers")
    assert ours == theirs == "".join(f"{n}\n" for n in sorted(numbers.flat))


@long
def test_pagerank(shell, both):
    rng = random.Random(0)
    shell.write("links", "".join(f"{n % 300} {rng.randrange(300)}\n" for n in range(2000)))
    ours, theirs = (sorted(text.splitlines()) for text in both("pagerank", "links", "3"))
    assert [line.split()[0] for line in ours] == [line.split()[0] for line in theirs]
    assert figures(" ".join(ours)) == pytest.approx(figures(" ".join(theirs)), rel=1e-9)
    assert len(ours) > 290


@long
def test_kmeans(shell, both):
    # From any two starting points, both end at the means of these clusters.
    points = numpy.random.default_rng(0).normal(size=(400, 3)) * [0.5, 0.01, 0.01]
    points[::2, 0] += 20
    numpy.savetxt(shell / "points", points)
    means = sorted([*points[::2].mean(0), *points[1::2].mean(0)])
    for text in both("kmeans", "points", "2", "1e-9"):
        assert sorted(figures(text)) == pytest.approx(means, abs=1e-6)


@long
def test_logistic_regression(shell, both):
    # It starts from random weights, so they are judged by how well they part the points.
    points = numpy.random.default_rng(0).normal(size=(3000, 10))
    labels = numpy.sign(points @ numpy.arange(-5, 5))
    numpy.savetxt(shell / "points", numpy.column_stack([labels, points]))
    for text in both("logistic_regression", "points", "5"):
        weights = figures(text.partition("Final w:")[2])
        assert (numpy.sign(points @ weights) == labels).mean() > 0.95


@long
def test_pi(both):
    for text in both("pi", "4"):
        assert figures(text) == [pytest.approx(numpy.pi, abs=0.02)]


@long
def test_als(both):
    # Its matrices are random, and of a rank that it can reach.
    for text in both("als", "30", "40", "3", "3"):
        errors = figures(text)
        assert len(errors) == 3
        assert errors == sorted(errors, reverse=True)
        assert errors[-1] < 0.2


@long
def test_transitive_closure(both):
    ours, theirs = both("transitive_closure")
    assert ours == theirs
    assert re.fullmatch(r"TC has \d{4} edges\n", ours)
