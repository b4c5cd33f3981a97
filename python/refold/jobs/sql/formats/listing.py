"""Lists a table's files without DuckDB, for a run that may have nothing to do."""

import functools
import os
import stat
from collections.abc import Iterable, Sequence

from refold.cache.stamp import Stamp
from refold.inputs.globs import Dialect
from refold.inputs.place import Disk, Elsewhere, Found, Place
from refold.inputs.places import Places
from refold.watch.watchlist import Watchlist


def is_own(path: str, own: Sequence[str]) -> bool:
    """Whether `path` is one of the real paths `own`, or lies in a cache that is."""
    name = os.path.basename(path)
    if not any(mine.endswith(name) or os.path.basename(mine) + os.sep in path for mine in own):
        return False
    real = os.path.realpath(path)
    return any(real == mine or real.startswith(mine + os.sep) for mine in own)


def watch(patterns: Iterable[str], own: Sequence[str], places: Places, watched: Watchlist) -> None:
    for pattern in patterns:
        probe = functools.partial(matches, [pattern], own, places)
        watched.add_input(pattern, places, probe)


def matches(patterns: Iterable[str], own: Sequence[str], places: Places) -> list[Found]:
    """On the disk DuckDB may match other files. A run record is kept only where it does not."""
    stamps: dict[str, Stamp | None] = {}
    for pattern in patterns:
        if place := places.of(pattern):
            stamps |= {found.path: found.stamp for found in matches_elsewhere(pattern, place)}
        else:
            paths = _paths(os.path.expanduser(pattern), Disk())
            stamps |= {path: Stamp.if_any(path) for path in paths}
    others = (item for item in sorted(stamps.items()) if not is_own(item[0], own))
    return [Found(path, stamp) for path, stamp in others if stamp and not stat.S_ISDIR(stamp.mode)]


def matches_elsewhere(pattern: str, place: Elsewhere) -> list[Found]:
    """As DuckDB would find them on the disk, where it mostly goes folder by folder too."""
    paths = _paths(pattern, place)
    found = (Found(path, place.stamp(path)) for path in sorted({*paths}, key=os.path.split))
    return [one for one in found if not stat.S_ISDIR(one.stamp.mode)]


def _paths(pattern: str, place: Place) -> list[str]:
    return [*place.glob(pattern, Dialect.DUCKDB)] or [*filter(place.exists, [pattern])]
