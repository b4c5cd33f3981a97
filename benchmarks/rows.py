"""Q1 on a table that is exported anew each night, with a share of its rows changed all over."""

import collections
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, ROOT, WORK, Row
from benchmarks.sql_harness import Pair

_ROUNDS = 3
# In percent. 0 stands for one row.
_SHARES = 0, 0.001, 0.1, 1, 10, 25, 50, 100
_EXPORT, _NIGHTS = WORK / "export", itertools.count(1)


def _night(path: Path, percent: float, shuffles: bool = False, source: Path | None = None) -> None:
    """Write the file at `path` anew. `export.rs` says how its rows change."""
    code = ROOT / "crates" / "refold-core" / "examples" / "export.rs"
    if not _EXPORT.exists() or _EXPORT.stat().st_mtime < code.stat().st_mtime:
        subprocess.run(["rustc", "-O", "--edition=2024", "-o", _EXPORT, code], check=True)
    given = str(next(_NIGHTS)), str(percent), *["shuffled"] * shuffles
    subprocess.run([_EXPORT, source or path, new := WORK / "next", *given], check=True)
    new.replace(path)


def _nights(path: Path, percent: float, shuffles: bool = False) -> Iterator[Pair]:
    """From the third run on. The first pair is of the first run."""
    first = sql.refold(q1 := tpch.query(1, path.name), first=True).seconds
    _night(path, percent, shuffles)
    sql.refold(q1)
    for number in range(_ROUNDS):
        _night(path, percent, shuffles)
        pair = sql.pair(q1)
        print(f"{percent}%: {pair}, after a first run of {first:.2f} s", flush=True)
        if not number:
            yield Pair(first, pair.theirs)
        yield pair


def _computed() -> float:
    report = harness.report()
    return float(report["computed_bytes"] / report["input_bytes"])


def measure() -> list[Row]:
    tpch.generate()
    path, q1 = WORK / "export.csv", tpch.query(1, "export.csv")
    shutil.copyfile(tpch.LINEITEM, path)
    rows, curves, sizes = [], collections.defaultdict[str, list[float]](list), []
    for percent in _SHARES:
        first, *pairs = _nights(path, percent)
        sizes.append(harness.size_of(CACHE) / path.stat().st_size)
        case = f"{percent:g}% of the rows" if percent else "one row"
        rows.append(sql.compared(case, pairs))
        if percent == 1:
            rows.append(Row("computed for that", f"{_computed():.1%}"))
        if percent >= 50:
            beside = [Pair(pair.ours, sql.refold(q1, first=True).seconds) for pair in pairs]
            rows.append(sql.compared(f"{case}, beside a first run", beside))
        polars = tpch.POLARS.replace("tpch/lineitem.csv", path.name)
        curves["DuckDB"].append(median(pair.theirs for pair in pairs))
        curves["Polars"].append(harness.timed([sys.executable, "-c", polars]).seconds)
        curves["refold, first run"].append(first.ours)
        curves["refold, from the third night on"].append(median(pair.ours for pair in pairs))
    _plot(curves)
    _, *pairs = _nights(path, 1, shuffles=True)
    sizes.append(harness.size_of(CACHE) / path.stat().st_size)
    path.unlink()
    return [
        *rows,
        sql.compared("1% of the rows, and all shuffled", pairs),
        sql.compared("1% of the rows of 2.2 GB of JSON Lines", _of_json()),
        Row("the largest cache among those", f"{max(sizes):.0%} of the input"),
        _of_football(),
    ]


def _of_json() -> list[Pair]:
    path = WORK / "export.jsonl"
    sql.prepare(f"COPY (FROM '{tpch.LINEITEM}' LIMIT 6000000) TO '{path}'")
    _, *pairs = _nights(path, 1)
    path.unlink()
    return pairs


def _of_football() -> Row:
    case, folder = (
        "40 real revisions of football results",
        Path(os.environ.get("REFOLD_FOOTBALL", "-")),
    )
    if not folder.is_dir():
        return Row(case, "not measured: REFOLD_FOOTBALL names no folder")
    path = Path(shutil.copyfile(folder / "results.csv", WORK / "results.csv"))
    query = "SELECT tournament, count(*), max(date) FROM 'results.csv' GROUP BY 1"
    sql.refold(query, first=True)
    computed = new = 0
    for change in sorted(folder.glob("changes/*.diff")):
        before = collections.Counter(path.read_bytes().splitlines(keepends=True))
        subprocess.run(["patch", "-s", path, change], check=True)
        added = collections.Counter(path.read_bytes().splitlines(keepends=True)) - before
        sql.refold(query)
        new, computed = (
            new + sum(map(len, added.elements())),
            computed + harness.report()["computed_bytes"],
        )
    return Row(case, f"computes {computed / new:.2f}× the {new / 1000:.0f} kB of new rows")


def measure_large() -> list[Row]:
    """Ten versions of the table in ten files."""
    tpch.generate()
    harness.remove(folder := WORK / "exports")
    folder.mkdir()
    q1, rows = tpch.query(1, "exports/*.csv"), []
    harness.ENVIRONMENT["REFOLD_CACHE_SIZE"] = "30GB"
    for night, case in enumerate(["first run", "second run", "third run", "fourth run, shuffled"]):
        for copy in range(10):
            # Changing every row gives each copy rows of its own.
            source, percent = (None, 1) if night else (tpch.LINEITEM, 100)
            _night(folder / f"{copy}.csv", percent, night == 3, source)
        run = sql.refold(q1, first=not night)
        measured = f"{run.peak_bytes / 1e6:,.0f} MB; {run.processor_seconds:.0f} processor seconds"
        measured += f"; {_computed():.1%} computed"
        rows.append(Row(case, measured))
        print(rows[-1], flush=True)
    del harness.ENVIRONMENT["REFOLD_CACHE_SIZE"]
    harness.remove(folder)
    return rows


def _plot(curves: dict[str, list[float]]) -> None:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes, places = figure.add_subplot(), range(len(_SHARES))
    styles = [("tab:orange", "--"), ("tab:green", "--"), ("tab:blue", ":"), ("tab:blue", "o-")]
    for (label, times), (colour, style) in zip(curves.items(), styles, strict=True):
        axes.plot(places, times, style, color=colour, label=label)
    axes.set_xticks(places, [f"{one:g}%" if one else "one" for one in _SHARES])
    top = 1.35 * max(map(max, curves.values()))
    axes.set(xlabel="rows changed each night, all over the file", ylabel="seconds", ylim=(0, top))
    axes.set_title("TPC-H Q1 on 3.1 GB of CSV")
    axes.legend(loc="upper center", ncols=4, frameon=False, fontsize="small")
    figure.savefig(ROOT / "docs" / "rows-changed.png", dpi=100)
