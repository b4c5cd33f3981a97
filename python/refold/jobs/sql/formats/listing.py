"""Lists a table's files without DuckDB, for a run that may have nothing to do."""

import functools
import os
import stat
from collections.abc import Iterable, Mapping, Sequence

from refold.cache.scratch import STAGING_PREFIX
from refold.cache.stamp import Stamp
from refold.errors import RefoldError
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


def without_own(paths: Sequence[str], own: Sequence[str]) -> Sequence[str]:
    """And without what a killed run has staged. One search mostly shows that there is none."""
    every = "\0".join(paths)
    if not any(name in every for name in (STAGING_PREFIX, *map(os.path.basename, own))):
        return paths
    return [path for path in paths if not (STAGING_PREFIX in path or is_own(path, own))]


def watch(patterns: Iterable[str], own: Sequence[str], places: Places, watched: Watchlist) -> None:
    for pattern in patterns:
        probe = functools.partial(matches, [pattern], own, places)
        watched.add_input(pattern, places, probe)


def matches(
    patterns: Iterable[str], own: Sequence[str], places: Places, known: Mapping[str, Stamp] = {}
) -> list[Found]:
    """On the disk DuckDB may match other files. A run record is kept only where it does not.

    A local file whose stamp is `known` is not looked at again.
    """
    stamps: dict[str, Stamp | None] = {}
    for pattern in patterns:
        if place := places.of(pattern):
            stamps |= {found.path: found.stamp for found in matches_elsewhere(pattern, place)}
        else:
            paths = _paths(os.path.expanduser(pattern), Disk())
            unknown = [path for path in paths if path not in known]
            stamps |= zip(paths, map(known.get, paths), strict=True)
            stamps |= zip(unknown, Stamp.each(unknown), strict=True)
    pairs = ((path, stamps[path]) for path in without_own(sorted(stamps), own))
    return [Found(path, stamp) for path, stamp in pairs if stamp and not stat.S_ISDIR(stamp.mode)]


def has_any(patterns: Iterable[str], places: Places) -> bool:
    """False where they may not be listed."""
    try:
        return bool(matches(patterns, (), places))
    except RefoldError:
        return False


def matches_elsewhere(pattern: str, place: Elsewhere) -> list[Found]:
    """As DuckDB would find them on the disk, where it mostly goes folder by folder too."""
    paths = _paths(pattern, place)
    found = (Found(path, place.stamp(path)) for path in sorted({*paths}, key=os.path.split))
    return [one for one in found if not stat.S_ISDIR(one.stamp.mode)]


def _paths(pattern: str, place: Place) -> list[str]:
    return [*place.glob(pattern, Dialect.DUCKDB)] or [*filter(place.exists, [pattern])]
