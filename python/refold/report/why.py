"""The last run, told in the user's terms. Lines are counted only now, since that reads files."""

import os
from collections.abc import Sequence
from typing import Any

from refold import text
from refold.cache import evict
from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.inputs.source import codec_of, count_lines

_MOST_SENTENCES = 10
# Past this share, the rest is chance.
_NEARLY_ALL = 0.98


def last_run(cache: Cache) -> dict[str, Any] | None:
    """`docs/daily.md` describes the fields."""
    run = cache.entry(evict.LAST_RUN).load()
    if run:
        for file in run["files"]:
            lines = _line_numbers(run["folder"], file, stamp=file.pop("stamp"))
            for kind in ("changed", "computed"):
                file[kind] = file[kind] and [
                    {"bytes": [start, end], "lines": lines and [lines[start], lines[end - 1]]}
                    for start, end in file[kind]
                    if end > start
                ]
            if run["input_lines"] is not None and file["state"] == "changed":
                # Lines tell more exactly than chunks do.
                file["changed"] = file["computed"]
        sentences = (_sentence(file, run["input_lines"] is not None) for file in run["files"])
        run["changes"] = list(filter(None, sentences))[:_MOST_SENTENCES]
        # A sentence with lines says more than the reason that only names the file.
        said = {f"{file['path']} changed" for file in run["files"] if file["changed"]}
        run["reasons"] = [reason for reason in run["reasons"] if reason not in said]
    return run


def _line_numbers(
    folder: str, file: dict[str, Any], stamp: list[int] | None
) -> dict[int, int] | None:
    """By offset, for the ends of its stretches, if the file is still as the run saw it."""
    path = os.path.join(folder, file["path"])
    if not stamp or codec_of(path) or Stamp.if_any(path) != tuple(stamp):
        return None
    stretches = [*(file["changed"] or ()), *file["computed"]]
    offsets = {at for start, end in stretches for at in (start, max(start, end - 1))}
    numbers, line = {}, 1
    try:
        with open(path, "rb") as opened:
            for at in sorted(offsets):
                numbers[at] = line = line + count_lines(opened, at - opened.tell())
    except OSError:
        return None
    return numbers


def _sentence(file: dict[str, Any], is_by_line: bool) -> str | None:
    path = file["path"]
    if not file["changed"]:
        return None
    if is_by_line:
        return f"there were new records in {_places(file['changed'])} of {path}"
    size = sum(end - start for start, end in (one["bytes"] for one in file["changed"]))
    if size >= _NEARLY_ALL * file["size"]:
        return f"every part of {path} changed"
    return f"something changed in {_places(file['changed'])} of {path}"


def _places(stretches: Sequence[dict[str, Any]]) -> str:
    unit = "lines" if stretches[0]["lines"] else "bytes"
    ends = [stretch[unit] for stretch in stretches]
    spelt = [f"{first:,}" if first == last else f"{first:,}–{last:,}" for first, last in ends]
    is_one = len(ends) == 1 and ends[0][0] == ends[0][1]
    return f"{unit.removesuffix('s') if is_one else unit} {text.some(spelt, most=4)}"
