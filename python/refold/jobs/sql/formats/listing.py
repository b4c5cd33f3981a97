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


def without_own(files: list[Found], own: Sequence[str]) -> list[Found]:
    """And without what a killed run has staged. One search mostly shows that there is none."""
    every = "\0".join([one.path for one in files])
    if not any(name in every for name in (STAGING_PREFIX, *map(os.path.basename, own))):
        return files
    return [one for one in files if not (STAGING_PREFIX in one.path or is_own(one.path, own))]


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
            stamps |= ((path, known[path]) for path in known.keys() & paths) if known else ()
            unknown = [path for path in paths if path not in known] if known else paths
            stamps |= zip(unknown, Stamp.each(unknown), strict=True)
    pairs = ((path, stamps[path]) for path in sorted(stamps))
    kept = ((path, stamp, False) for path, stamp in pairs if stamp and not stat.S_ISDIR(stamp[0]))
    return without_own([*map(functools.partial(tuple.__new__, Found), kept)], own)


class EarlierListing:
    """The files that some patterns matched as the run began, which spares a second listing."""

    def __init__(self, matched: Mapping[str, list[Found]] = {}, own: Sequence[str] = ()) -> None:
        """The `own` paths may be among those that have `matched`."""
        self._matched = matched
        self._kept = {pattern: without_own(files, own) for pattern, files in matched.items()}
        # False once the script may have written a file, or changed what a path means.
        self.is_current = True

    def of(self, patterns: Iterable[str]) -> list[Found] | None:
        """As `matches` gives it. None unless it has all of these."""
        wanted, kept = {*patterns}, self._kept
        return merged(map(kept.__getitem__, wanted)) if wanted <= kept.keys() else None

    def as_duckdb(self, pattern: str) -> list[Found] | None:
        """None unless DuckDB would now surely give just these files, in this order."""
        files = self._matched.get(pattern) if self.is_current else None
        if not files or "**" in pattern or {*pattern} & {*"[?\\~"}:
            return None
        paths, stamps, _ = zip(*files, strict=True)
        # It sorts some levels of folders by their names alone, and some with the slash.
        folders = [*dict.fromkeys(path.rpartition("/")[0] for path in paths)]
        is_plain = all(map(stat.S_ISREG, {stamp.mode for stamp in stamps}))
        is_sorted = folders == sorted(folders, key=lambda folder: folder.split("/"))
        return files if is_plain and is_sorted and "".join(paths).isprintable() else None


def merged(listings: Iterable[list[Found]]) -> list[Found]:
    """Several of what `matches` gives, as one."""
    if len(each := [*listings]) == 1:
        return each[0]
    return sorted({found.path: found for some in each for found in some}.values())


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
