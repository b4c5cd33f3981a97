"""What each run leaves in the cache for `refold why` and `refold cache info`."""

import os
import time
from collections import defaultdict
from typing import Any

from refold.cache import evict
from refold.cache.store import Cache
from refold.inputs.stretches import Stretch, coarsened
from refold.report.report import Report, Seen, Trail

_MOST_FILES = 200
_LONGEST_TITLE = 500


def save(cache: Cache, report: Report, error: str | None) -> None:
    report.stop_clock()
    reuses = report.incremental and report.computed_bytes < report.input_bytes and not error
    saved = max(0.0, report.seconds_from_scratch - report.seconds) if reuses else 0.0
    job = {"job": report.title[:_LONGEST_TITLE], "folder": os.getcwd()}
    last = report.as_dict() | job
    last |= {"ended": time.time(), "error": error, "seconds_saved": saved}
    last |= {"input_files": len(report.trail.inputs), "files": _files(cache, report.trail)}
    with cache.index.transaction():
        cache.save(evict.LAST_RUN, last)
        if report.trail.job:
            before = cache.load(key := evict.about(report.trail.job)) or {}
            runs, saved = before.get("runs", 0) + 1, before.get("seconds_saved", 0.0) + saved
            cache.save(key, {**job, "runs": runs, "seconds_saved": saved})


def _files(cache: Cache, trail: Trail) -> list[dict[str, Any]]:
    """Those that changed come first, then those that were computed."""
    computed: defaultdict[str, list[Stretch]] = defaultdict(list)
    for path, start, end in trail.computed:
        computed[path].append((start, end))
    inputs = trail.inputs
    paths = sorted(inputs, key=lambda p: (inputs[p].before == inputs[p].now, p not in computed))
    return [
        {"path": path, "size": inputs[path].size, "stamp": inputs[path].stamp}
        | _change(cache, inputs[path])
        | {"computed": coarsened(computed[path])}
        for path in paths[:_MOST_FILES]
    ]


def _change(cache: Cache, seen: Seen) -> dict[str, Any]:
    if not seen.stamp or seen.before in (None, seen.now):
        state = "piped" if not seen.stamp else "unchanged" if seen.before else "new"
        return {"state": state, "changed": []}
    from refold.inputs.scan import edits

    return {"state": "changed", "changed": edits(cache, seen.before or "", seen.now)}
