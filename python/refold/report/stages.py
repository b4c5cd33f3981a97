"""What became of each stage of a script, and the tree in which that is shown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from refold import text

REUSED, PATCHED, WHOLE = "reused", "patched", "run whole"
_LONGEST_NAME = 48


class StageRun(NamedTuple):
    """One stage or statement in one run. For a patch, its rows are those of the deltas."""

    name: str
    outcome: str
    why: str = ""
    rows_in: int | None = None
    rows_out: int | None = None
    seconds: float = 0.0
    # What its last whole run has taken.
    whole_seconds: float = 0.0
    below: Sequence["StageRun"] = ()


def flattened(runs: Iterable[StageRun], depth: int = 0) -> Iterator[dict[str, Any]]:
    """Each with its depth, before those that it reads."""
    for run in runs:
        fields = run._asdict()
        below = fields.pop("below")
        yield {"depth": depth, **fields}
        yield from flattened(below, depth + 1)


def outcomes(stages: Sequence[Mapping[str, Any]]) -> str:
    found = [one["outcome"] for one in stages]
    counts = (f"{found.count(one):,} {one}" for one in (REUSED, PATCHED, WHOLE) if one in found)
    return f"of {len(stages):,} stages {', '.join(counts)}"


def tree(stages: Sequence[Mapping[str, Any]], is_forecast: bool = False) -> list[str]:
    """A lone query without stages has none."""
    if len(stages) < 2:
        return []
    rows = [
        ["stage", "would be" if is_forecast else "was", "rows in", "rows out", "time", "because"]
    ]
    for one in stages:
        counts = ("" if one[key] is None else f"{one[key]:,}" for key in ("rows_in", "rows_out"))
        name = text.escaped(one["name"])
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
        seconds = text.duration(one["seconds"]) if one["outcome"] != REUSED else ""
        rows.append(
            ["  " * one["depth"] + name, one["outcome"], *counts, seconds, text.escaped(one["why"])]
        )
    shown = [0, 1, 5] if is_forecast else range(6)
    widths = {at: max(len(row[at]) for row in rows) for at in shown}
    cells = (
        [
            row[at].rjust(size) if at in (2, 3, 4) else row[at].ljust(size)
            for at, size in widths.items()
        ]
        for row in rows
    )
    return ["  ".join(row).rstrip() for row in cells]
