"""Lists a table's files without DuckDB, for a run that may have nothing to do."""

import functools
import glob
import os
import stat
from collections.abc import Iterable, Sequence

from refold.cache.stamp import Stamp
from refold.engine.watched import Watched
from refold.inputs.paths import Found


def is_own(path: str, own: Sequence[str]) -> bool:
    """Whether `path` is one of the real paths `own`, or lies in a cache that is."""
    name = os.path.basename(path)
    if not any(mine.endswith(name) or os.path.basename(mine) + os.sep in path for mine in own):
        return False
    real = os.path.realpath(path)
    return any(real == mine or real.startswith(mine + os.sep) for mine in own)


def watch(patterns: Iterable[str], own: Sequence[str], watched: Watched) -> None:
    for pattern in patterns:
        watched.add(pattern, functools.partial(matches, [pattern], own))


def matches(patterns: Iterable[str], own: Sequence[str]) -> list[Found]:
    """DuckDB may match other files. A run record is kept only where it does not."""
    paths = {
        path
        for pattern in patterns
        for path in glob.glob(os.path.expanduser(pattern), recursive=True, include_hidden=True)
    }
    stamps = ((path, Stamp.if_any(path)) for path in sorted(paths) if not is_own(path, own))
    return [Found(path, stamp) for path, stamp in stamps if stamp and not stat.S_ISDIR(stamp.mode)]
