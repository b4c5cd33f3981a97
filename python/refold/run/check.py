"""The comparison of two files for `--check`."""

import itertools
import os

from refold import text
from refold.errors import RefoldError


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
