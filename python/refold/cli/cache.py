"""`refold cache`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

from refold import text
from refold.cache import evict, store
from refold.cli import job, tables
from refold.errors import RefoldError

_ACTIONS = {
    "info": ("show the size and last use of each job and each parsed table", "refold cache info"),
    "prune": ("remove what no job's latest run uses", "refold cache prune --unused-for 7d"),
    "verify": ("check everything, and remove what is damaged", "refold cache verify"),
    "clear": ("remove all results, but none kept under a key", "refold cache clear"),
}


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    description = "Look after the cache. REFOLD_CACHE_SIZE is its cap, such as 20GB (default 10GB)."
    parser = add_parser("cache", help="look after the cache", description=description)
    for name, action in job.add_actions(parser, _ACTIONS).items():
        action.set_defaults(run=_run, action=name, unused_for=None)
        action.add_argument("--json", action="store_true", help="print JSON")
        job.add_option(action.add_argument, "cache_dir")
        if name == "prune":
            meaning = "also remove jobs that have not run for so long, such as 7d or 12h"
            action.add_argument("--unused-for", metavar="TIME", help=meaning)


def _run(arguments: argparse.Namespace) -> None:
    from refold.run import upkeep

    action, cap, since = arguments.action, evict.configured_cap(), 0.0
    if arguments.unused_for is not None:
        since = time.time() - text.parse_duration(arguments.unused_for, "--unused-for")
    fields: dict[str, Any] = {"folder": arguments.cache_dir or store.default_folder(), "cap": cap}
    before, checked, damaged, jobs, parsed = 0, 0, 0, [], []
    problems: list[str] = []
    with upkeep.opened(arguments.cache_dir, problems.append) as cache:
        was_damaged = bool(problems)
        if cache:
            before = upkeep.used_bytes(cache) if action in ("prune", "clear") else 0
            if action == "prune":
                upkeep.prune(cache, cap, since)
            elif action == "clear":
                upkeep.clear(cache)
            elif action == "verify":
                checked, damaged = upkeep.verify(cache)
            jobs, parsed = upkeep.jobs(cache), upkeep.tables(cache)
        fields |= {"size": (size := upkeep.used_bytes(cache) if cache else 0), "jobs": jobs}
    fields |= {"tables": parsed}
    damaged += was_damaged
    fields |= {"freed": max(0, before - size)} if action in ("prune", "clear") else {}
    fields |= {"checked": checked, "damaged": damaged} if action == "verify" else {}
    if problems and action != "verify":
        job.warn(problems[0])
    if arguments.json:
        tables.print_json(fields)
    else:
        _print(action, fields)
    if action == "verify" and damaged:
        raise RefoldError("the cache was damaged. What was removed is computed again when needed.")


def _print(action: str, fields: dict[str, Any]) -> None:
    if "freed" in fields:
        print(f"freed {text.size(fields['freed'])}")
    if "checked" in fields:
        print(f"checked {text.counted(fields['checked'], 'item')}; {fields['damaged']:,} damaged")
    held = f"{text.size(fields['size'])} of {text.size(fields['cap'])}"
    print(f"{text.printable(fields['folder'])}: {held}, {text.counted(len(fields['jobs']), 'job')}")
    if action == "info" and fields["jobs"]:
        rows = [
            (
                text.size(one["size"]),
                text.ago(time.time() - one["last_used"]),
                f"{one['runs']:,}",
                text.duration(one["seconds_saved"]),
                one["job"].removeprefix("refold "),
            )
            for one in fields["jobs"]
        ]
        print()
        tables.print_table(("size", "last used", "runs", "saved", "job"), rows, right=[0, 2, 3])
    if action == "info" and fields["tables"]:
        parsed = [
            (
                text.size(one["size"]),
                text.ago(time.time() - one["last_used"]),
                f"{text.some(one['table'], most=2)}: {text.some(one['columns'], most=12)}",
            )
            for one in fields["tables"]
        ]
        print()
        tables.print_table(("size", "last used", "parsed columns"), parsed, right=[0])
