"""Whether a table's pattern takes in a file that is written, by any spelling or link."""

import fnmatch
import glob
import os
import re

from refold.inputs.globs import Dialect
from refold.inputs.place import Disk

_FILE_URL = re.compile(r"(?i)^file:(//(localhost)?)?(?=/)")


def local_path(given: str) -> str | None:
    """The path on the disk that DuckDB takes `given` for. None for a URL of any other kind."""
    path = _FILE_URL.sub("", given)
    return None if "://" in path or "\0" in path else os.path.expanduser(path)


def local_glob(pattern: str, names: str | None) -> str | None:
    """As `local_path`, where a folder stands for the files with such `names` below it."""
    path = local_path(pattern)
    if path and names and os.path.isdir(path):
        return os.path.join(glob.escape(path), "**", names)
    return path


def matches(pattern: str) -> list[str]:
    """The paths that a local glob matches now, with links that lead nowhere yet."""
    return Disk().glob(pattern, Dialect.DUCKDB) or [pattern]


def takes_in(pattern: str, path: str) -> bool:
    """Whether a local glob matches the file at `path`, or will once it is there."""
    return any(is_same(one, path) for one in matches(pattern)) or has_room_for(pattern, path)


def has_room_for(pattern: str, path: str) -> bool:
    """Whether a local glob goes through the folder of `path`, and matches its name."""
    above, last = os.path.split(pattern)
    folder, name = os.path.split(os.path.realpath(path))
    if not fnmatch.fnmatchcase(name, last):
        return False
    return any(is_same(one, folder) for one in matches(pattern if last == "**" else above or "."))


def is_same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)
