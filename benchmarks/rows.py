"""Q1 on a table that is exported anew each night, with a share of its rows changed all over."""

import collections
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import polars as pl
from matplotlib.figure import Figure

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, ROOT, WORK, Row
from benchmarks.sql_harness import Pair

_ROUNDS = 3
# In percent, with the targets. 0 stands for one row.
_SHARES = {0: None, 0.001: None, 0.1: None, 1: 5, 10: 3, 25: None, 50: None, 100: None}
_LINE = pl.col("line")


class Export:
    """The lines of a table, which each night changes and writes to `path`.

    Of the rows that change, eight in ten get another quantity and a longer comment, one is deleted,
    and one gives a new row at the end.
    """

    def __init__(self, source: Path, path: Path) -> None:
        self._path, self._is_json, self._night = path, source.suffix == ".jsonl", 0
        lines = pl.read_csv(source, has_header=False, separator="\x01", quote_char=None)
        self._lines = lines.rename({lines.columns[0]: "line"})
        self._header = self._lines.head(0 if self._is_json else 1)
        self._lines = self._lines.slice(self._header.height)

    def night(self, percent: float, shuffles: bool = False) -> None:
        self._night += 1
        count = self._lines.height
        draw = pl.int_range(count).hash(self._night) / 2.0**64 * 100 / (percent or 1)
        if not percent:
            draw = (pl.int_range(count) != count // 2 + self._night).cast(pl.Float64)
        rows = self._lines.with_columns(draw=draw).with_row_index()
        changed = rows.filter(pl.col("draw") < 1).with_columns(self._changed())
        updated, new = (
            changed.filter(pl.col("draw").is_between(*one)) for one in ((0, 0.8), (0.9, 1))
        )
        lines = rows["line"].scatter(updated["index"], updated["line"])
        kept = lines.filter(~rows["draw"].is_between(0.8, 0.9))
        self._lines = pl.concat([kept, new["line"]]).to_frame()
        if shuffles:
            self._lines = self._lines.sample(fraction=1, shuffle=True, seed=self._night)
        self.write(self._path)

    def _changed(self) -> pl.Expr:
        quantity = r'^(.*?"l_quantity":)\d+' if self._is_json else r"^((?:[^,]*,){4})\d+"
        end = r'("?\})$' if self._is_json else r'("?)$'
        line = _LINE.str.replace(quantity, f"${{1}}{self._night % 50 + 1}")
        return line.str.replace(end, f"{self._night % 10}${{1}}")

    def write(self, path: Path, prefix: str = "") -> None:
        lines = (
            self._lines.select(prefix + _LINE).rename(lambda _: "line") if prefix else self._lines
        )
        pl.concat([self._header, lines]).write_csv(path, include_header=False, quote_style="never")


def _nights(export: Export, q1: str, percent: float, shuffles: bool = False) -> Iterator[Pair]:
    """From the third run on. The first pair is of the first run."""
    first = sql.refold(q1, first=True).seconds
    export.night(percent, shuffles)
    sql.refold(q1)
    for number in range(_ROUNDS):
        export.night(percent, shuffles)
        pair = sql.pair(q1)
        print(f"{percent}%", first, pair, harness.report()["computed_bytes"], flush=True)
        if not number:
            yield Pair(first, pair.theirs)
        yield pair


def _computed() -> float:
    report = harness.report()
    return float(report["computed_bytes"] / report["input_bytes"])


def measure() -> list[Row]:
    tpch.generate()
    path, q1 = WORK / "export.csv", tpch.query(1, "export.csv")
    (export := Export(tpch.LINEITEM, path)).write(path)
    rows, curves, sizes = [], collections.defaultdict[str, list[float]](list), []
    for percent, target in _SHARES.items():
        first, *pairs = _nights(export, q1, percent)
        sizes.append(harness.size_of(CACHE) / path.stat().st_size)
        case = f"{percent:g}% of the rows" if percent else "one row"
        rows.append(sql.faster(case, pairs, target))
        if percent == 1:
            rows.append(
                Row("computed for that", f"{_computed():.1%}", "under 2.5%", _computed() < 0.025)
            )
        if percent >= 50:
            beside = [Pair(pair.ours, sql.refold(q1, first=True).seconds) for pair in pairs]
            rows.append(sql.slower(f"{case}, beside a first run", beside, 1))
        polars = tpch.POLARS.replace("tpch/lineitem.csv", path.name)
        curves["DuckDB"].append(median(pair.theirs for pair in pairs))
        curves["Polars"].append(harness.timed([sys.executable, "-c", polars]).seconds)
        curves["refold, first run"].append(first.ours)
        curves["refold, from the third night on"].append(median(pair.ours for pair in pairs))
    _plot(curves)
    _, *pairs = _nights(export, q1, 1, shuffles=True)
    sizes.append(harness.size_of(CACHE) / path.stat().st_size)
    path.unlink()
    return [
        *rows,
        sql.faster("1% of the rows, and all shuffled", pairs, 3.5),
        sql.faster("1% of the rows of 2.2 GB of JSON Lines", _of_json(), 5),
        Row(
            "the largest cache among those",
            f"{max(sizes):.0%} of the input",
            "under 40%",
            max(sizes) < 0.4,
        ),
        _of_football(),
    ]


def _of_json() -> list[Pair]:
    path = WORK / "export.jsonl"
    sql.prepare(f"COPY (FROM '{tpch.LINEITEM}' LIMIT 6000000) TO '{path}'")
    _, *pairs = _nights(Export(path, path), tpch.query(1, path.name), 1)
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
    return Row(
        case,
        f"computes {computed / new:.2f}× the {new / 1000:.0f} kB of new rows",
        "at most 3×",
        computed <= 3 * new,
    )


def measure_large() -> list[Row]:
    """Ten copies of the table, each with order keys of its own, in ten files."""
    tpch.generate()
    harness.remove(folder := WORK / "exports")
    folder.mkdir()
    export, q1 = Export(tpch.LINEITEM, Path(os.devnull)), tpch.query(1, "exports/*.csv")
    rows = []
    harness.ENVIRONMENT["REFOLD_CACHE_SIZE"] = "30GB"
    for night, case in enumerate(["first run", "second run", "third run", "fourth run, shuffled"]):
        export.night(1, shuffles=night == 3)
        for copy in range(10):
            export.write(folder / f"{copy}.csv", prefix=str(10 + copy))
        run = sql.refold(q1, first=not night)
        measured = f"{run.peak_bytes / 1e6:,.0f} MB; {run.processor_seconds:.0f} processor seconds"
        measured += f"; {_computed():.1%} computed"
        rows.append(Row(case, measured, "under 2 GB", run.peak_bytes < 2e9))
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
