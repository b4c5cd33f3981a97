"""`--check` for jobs that run commands: a run from scratch with other splits, and a comparison."""

import contextlib
import itertools
import os
from collections.abc import Iterator

from refold import text
from refold.errors import RefoldError
from refold.report.report import Report
from refold.run.driver import Attempt, temporary_cache

PASSED = "a run from scratch with other splits gave the same output"


@contextlib.contextmanager
def from_scratch(first: Attempt) -> Iterator[Attempt]:
    options, cache, report, places, _, unstable, _ = first
    # Smaller chunks have other ends, and let even a small input be split.
    limit = max(
        1, min((report.split_limit or report.input_bytes) * 2 // 3, report.input_bytes // 3)
    )
    options = options._replace(
        split_size=limit, chunk_size=min(options.chunk_size // 2, limit // 4)
    )
    silent = Report(report.progress)
    silent.warnings = report.warnings
    with temporary_cache(silent, cache.scratch.path) as empty:
        yield Attempt(options, empty, silent, places, unstable=unstable or "--check was given")


def require_same(
    name: str, ours: str, theirs: str, causes: str, outcome: str = "The output was not replaced"
) -> None:
    """`causes` are what the job may wrongly depend on. A file that is missing counts as empty."""
    ours, theirs = (path if os.path.exists(path) else os.devnull for path in (ours, theirs))
    with open(ours, "rb") as left, open(theirs, "rb") as right:
        for number, (mine, fresh) in enumerate(itertools.zip_longest(left, right), start=1):
            if mine != fresh:
                raise RefoldError(
                    f"--check found a difference in {name}, line {number}:\n"
                    f"  this run:     {_show(mine)}\n"
                    f"  from scratch: {_show(fresh)}\n"
                    f"The job depends on {causes}, or on something that refold\ncannot see, such "
                    f"as the clock or the network. {outcome}. --refresh drops cached results."
                )


def _show(line: bytes | None) -> str:
    return "(no such line)" if line is None else text.excerpt(line)
