"""What each run leaves in the cache for `refold why` and `refold cache info`."""

import itertools
import os
import time
from collections import defaultdict
from typing import Any

from refold.cache import evict
from refold.cache.store import Cache
from refold.inputs.stretches import Stretch, coarsened
from refold.report.report import Report, Trail

_MOST_FILES = 200
_LONGEST_TITLE = 500


def save(cache: Cache, job: bytes, report: Report, error: str | None) -> None:
    figures, trail = report.figures(), report.trail()
    # A program's look at its catalog must not displace the statement that read its files.
    if report.is_aside and not (trail.inputs or figures.stage_tree):
        return
    reuses = figures.incremental and figures.computed_bytes < figures.input_bytes and not error
    saved = max(0.0, figures.seconds_from_scratch - figures.seconds) if reuses else 0.0
    named = {"job": report.title[:_LONGEST_TITLE], "folder": os.getcwd()}
    last = vars(figures) | named
    # An error's later lines may quote the command, with the values that the title leaves out.
    cause = error and error.splitlines()[0]
    last |= {"ended": time.time(), "error": cause, "seconds_saved": saved}
    last |= {"input_files": len(trail.inputs), "files": _files(cache, trail)}
    last["row_changes"] = [change._asdict() for change in trail.rows.values()]
    with cache.index.transaction():
        cache.entry(evict.LAST_RUN).save(last)
        before = (about := cache.entry(evict.ABOUT, job)).load() or {}
        runs, saved = before.get("runs", 0) + 1, before.get("seconds_saved", 0.0) + saved
        about.save({**named, "runs": runs, "seconds_saved": saved})


def _files(cache: Cache, trail: Trail) -> list[dict[str, Any]]:
    """Those that changed come first, then those that were computed."""
    computed: defaultdict[str, list[Stretch]] = defaultdict(list)
    for path, start, end in trail.computed:
        computed[path].append((start, end))
    inputs, before = trail.inputs, trail.before
    changed = [path for path, one in inputs.items() if before.get(path) != one.content]
    paths = sorted(changed, key=lambda path: path not in computed)
    paths += [*filter(computed.__contains__, inputs), *itertools.islice(inputs, _MOST_FILES)]
    return [
        {"path": path, "size": inputs[path].size, "stamp": inputs[path].stamp}
        | _change(cache, before.get(path), inputs[path].content)
        | {"computed": coarsened(computed[path])}
        for path in [*dict.fromkeys(paths)][:_MOST_FILES]
    ]


def _change(cache: Cache, before: str | None, now: str) -> dict[str, Any]:
    if not now or before in (None, now):
        state = "piped" if not now else "unchanged" if before else "new"
        return {"state": state, "changed": []}
    from refold.inputs.reader import EDITS

    return {"state": "changed", "changed": cache.entry(EDITS, before, now).load()}
