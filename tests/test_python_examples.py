"""Each example gives what a plain computation gives, before and after an edit."""

import csv
import itertools
import json
import random
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy
import pytest

from edits import prose
from effort import long
from globe import distance
from project import counted, parts_in
from scripts import python

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


def spark(shell, name, *arguments):
    run = shell.refold("spark", "--report", "report", EXAMPLES / "spark" / name, *arguments)
    report = json.loads((shell / "report").read_text())
    run.share = report["computed_bytes"] / report["input_bytes"]
    return run


def saved(folder):
    return sorted(b"".join(parts_in(folder).values()).splitlines())


def computed(run):
    return int(re.search(r"computed ([\d,]+)", run.errors)[1].replace(",", ""))


@long
def test_nearest(shell):
    def write(name, rows):
        lines = (",".join(map(str, [f"{name}{at}", *row])) for at, row in enumerate(rows.tolist()))
        return shell.write(name, "\n".join(lines) + "\n").stat().st_size

    rng = numpy.random.default_rng(0)
    points, queries = rng.normal(size=(30_000, 8)), rng.normal(size=(200, 8))
    write("q", queries)
    for _ in range(2):
        size = write("p", points)
        run = python(shell, EXAMPLES / "python" / "nearest.py", "p", "q", "3")

        orders = (numpy.linalg.norm(points - query, axis=1).argsort() for query in queries)
        expected = [f"q{at},p{a},p{b},p{c}" for at, (a, b, c, *_) in enumerate(orders)]
        assert run.text.splitlines() == expected
        points[15_000] = queries[0]
    assert 0 < computed(run) < size


@long
def test_co_occurrence(shell):
    rng = random.Random(0)
    codes = ["007", "7", "NA", *(f"{n:03}" for n in range(10, 30))]
    days = [[rng.choices(codes, k=rng.randrange(6)) for _ in range(3000)] for _ in range(2)]
    for day, baskets in enumerate(days):
        rows = "".join(f"{at},{' '.join(basket)}\n" for at, basket in enumerate(baskets))
        shell.write(f"baskets/{day}.csv", "id,products\n" + rows)
        run = python(shell, EXAMPLES / "python" / "co_occurrence.py", "baskets/*.csv", "999")

        sets = (sorted(set(basket)) for basket in itertools.chain(*days[: day + 1]))
        pairs = Counter(pair for one in sets for pair in itertools.combinations(one, 2))
        assert sorted(run.text.splitlines()) == sorted(
            f"{a} {b} {n}" for (a, b), n in pairs.items()
        )


def test_word_count(shell):
    shell.write("text", text := prose(500_000))
    spark(shell, "word_count.py", "text", "out")
    assert saved(shell / "out") == counted(text).splitlines()


@long
def test_kmeans_parses_only_what_changed(shell):
    points = numpy.random.default_rng(0).normal(size=(40_000, 3))
    points[:, 0] += numpy.arange(len(points)) % 3 * 4
    for _ in range(2):
        numpy.savetxt(shell / "points", points, delimiter=",")
        run = spark(shell, "kmeans.py", "points", "3", "4")

        centres = points[:3]
        for _ in range(4):
            nearest = numpy.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
            centres = numpy.array([points[nearest == at].mean(axis=0) for at in range(3)])
        found = numpy.loadtxt(run.text.splitlines(), delimiter=",")
        assert found == pytest.approx(centres, abs=1e-6)
        points[20_000] = 500
    assert run.share < 0.15


@long
def test_pagerank(shell):
    rng = random.Random(0)
    links = {(rng.randrange(15), rng.randrange(20)) for _ in range(90)} | {
        (0, n) for n in range(20)
    }
    for _ in range(2):
        shell.write("links", "".join(f"{page} {target}\n" for page, target in sorted(links)))
        run = spark(shell, "pagerank.py", "links", "4")

        matrix, ranks = numpy.zeros((20, 20)), numpy.ones(20)
        matrix[tuple(zip(*links, strict=True))] = 1
        matrix[matrix.sum(axis=1) == 0] = 1
        for _ in range(4):
            ranks = 0.15 + 0.85 * ranks @ (matrix / matrix.sum(axis=1, keepdims=True))
        found = {int(page): float(rank) for page, rank in map(str.split, run.text.splitlines())}
        assert found == pytest.approx(dict(enumerate(ranks)), abs=1e-6)
        links.add((19, 3))


@long
def test_log_join(shell):
    rng = random.Random(0)
    shell.write("users", "".join(f"u{n},c{n % 5}\n" for n in range(900)))
    requests = [(rng.randrange(1000), rng.choice([200, 404]), n % 99) for n in range(40_000)]
    for _ in range(2):
        form = '::1 - u%d [01/Mar/2026:00:00:00 +0000] "GET /\\"a HTTP/1.1" %d %s\n'
        lines = [form % (user, status, size or "-") for user, status, size in requests]
        shell.write("access.log", "garbage\n" + "".join(lines))
        run = spark(shell, "log_join.py", "access.log*", "users", "out")

        hits, sizes = Counter(), Counter()
        for user, status, size in requests:
            key = f"c{user % 5},{status}" if user < 900 else f"unknown,{status}"
            hits[key] += 1
            sizes[key] += size
        assert saved(shell / "out") == sorted(f"{k},{hits[k]},{sizes[k]}".encode() for k in hits)
        assert "1 lines were not requests" in run.errors
        requests.insert(20_000, (5, 500, 1))
    assert run.share < 0.15


@long
def test_places(require):
    require("build/nycflights13 (make demo)", (data := ROOT / "build" / "nycflights13").exists())
    with zipfile.ZipFile(data / "data/flights.csv.zip") as archive:
        flights = csv.DictReader(archive.read("flights.csv").decode().splitlines())
    with open(data / "data/airports.csv") as file:
        places = {
            one["faa"]: (float(one["lat"]), float(one["lon"])) for one in csv.DictReader(file)
        }
    near = {name for name, place in places.items() if distance(*place, 41.88, -87.63) <= 700_000}
    arrivals = Counter(one["dest"] for one in flights if one["dest"] in near)

    argv = [sys.executable, EXAMPLES / "demo_places.py", data]
    printed = subprocess.run(argv, check=True, capture_output=True, text=True).stdout

    assert f"{len(arrivals):>3} airports, {arrivals.total():>7,} flights" in printed
    assert "Adak" in printed
    assert "Eareckson" in printed
