"""Time against the share of lines changed, in one block and scattered."""

import random
from collections.abc import Iterable

from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.harness import ROOT, Row

_SHARES = {
    "one block": (0, 0.0001, 0.01, 1, 5, 25, 50, 75, 100),
    "scattered lines": (0, 0.00001, 0.0001, 0.0003, 0.001, 0.003, 0.01, 1, 100),
}


def measure(text: bytes, _more: bytes) -> list[Row]:
    first = harness.first_run(text)
    baseline = harness.baseline()
    lines = text.splitlines(keepends=True)
    curves, rows = {}, []
    for pattern, shares in _SHARES.items():
        times, reused = [], []
        for share in shares:
            count = round(len(lines) * share / 100)
            start = (len(lines) - count) // 2
            chosen: Iterable[int] = range(start, start + count)
            if pattern != "one block":
                chosen = random.Random(1).sample(range(len(lines)), count)
            times.append(harness.rerun(_changed(lines, chosen)))
            report = harness.report()
            reused.append(1 - report["computed_bytes"] / report["input_bytes"])
        curves[pattern] = times
        last = max(share for share, part in zip(shares, reused, strict=True) if part >= 0.1)
        at = shares.index(last)
        measured = (
            f"between {last:g}% of the lines ({times[at]:.1f} s) and {shares[at + 1]:g}% "
            f"({times[at + 1]:.1f} s); the first run took {first:.1f} s"
        )
        rows.append(Row(f"reuse falls under a tenth, {pattern}", measured))
    _plot(curves, first, baseline)
    return rows


def _changed(lines: list[bytes], chosen: Iterable[int]) -> bytes:
    changed = lines.copy()
    for index in chosen:
        changed[index] = b"#" + changed[index].replace(b"e", b"a", 1)
    return b"".join(changed)


def _plot(curves: dict[str, list[float]], first: float, baseline: float) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    top = 1.1 * max(first, baseline, *map(max, curves.values()))
    for index, (pattern, times) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(1, 2, index)
        axes.plot(_SHARES[pattern], times, marker="o", label="refold, second run")
        axes.axhline(first, color="black", linestyle=":", label="refold, first run")
        axes.axhline(baseline, color="tab:orange", linestyle="--", label="GNU parallel")
        axes.set(title=pattern, xlabel="lines changed", ylabel="seconds", ylim=(0, top))
        if index == 1:
            axes.legend(loc="lower right")
        else:
            axes.set_xscale("symlog", linthresh=1e-5, linscale=0.7)
            axes.set(xticks=[0, 1e-4, 1e-2, 1, 100], xlim=(-3e-6, 200))
        axes.xaxis.set_major_formatter("{x:g}%")
    figure.savefig(ROOT / "docs" / "share-changed.png", dpi=100)
