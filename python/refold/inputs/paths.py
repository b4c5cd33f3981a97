"""From the files, folders and globs that a user names to a list of files."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from refold.cache.scratch import STAGING_PREFIX
from refold.errors import RefoldError, UsageError, empty_argument
from refold.inputs.globs import Dialect
from refold.inputs.place import Disk, Found, Place
from refold.inputs.places import Places

_MOST_ALTERNATIVES = 100_000


class SubfolderError(RefoldError):
    """A folder within an input folder, where the selection is not recursive."""


class Selection(NamedTuple):
    """Some paths and globs, with the rules by which they find files."""

    patterns: tuple[str, ...]
    recursive: bool = False
    # Globs and folders pass over names that start with one of these. With `_`, globs are Hadoop's,
    # which do so only in a path's last part.
    hidden: tuple[str, ...] = (".",)
    # They also pass over these real paths, which are refold's own.
    own: tuple[str, ...] = ()

    def files(self, places: Places) -> list[Found]:
        """In the order of the patterns, and by path within each. A file named twice comes twice."""
        return [found for pattern in self.patterns for found in self._expand(pattern, places)]

    def _expand(self, pattern: str, places: Places) -> Iterable[Found]:
        if not pattern:
            raise empty_argument("the path of an input")
        elsewhere = places.of(pattern)
        place: Place = elsewhere or Disk()
        if place.exists(pattern):
            paths = [pattern]
        else:
            # Hadoop and bash negate a class with ^, which Python would take as a member.
            spelt = _alternatives(pattern.replace("[^", "[!"))
            dialect = Dialect.HADOOP if "_" in self.hidden else Dialect.SHELL
            matches = {path for one in spelt for path in place.glob(one, dialect)}
            matches = {path for path in matches if not self._is_in_own_folder(path)}
            paths = sorted((path for path in matches if self._wanted(path)), key=os.fsencode)
            if not paths:
                raise absent(pattern, elsewhere.where if elsewhere else "")
        if "**" in pattern and paths != [pattern] and _ends_in_any_name(pattern):
            # The glob has matched all that its folders hold too.
            paths = [path for path in paths if not stat.S_ISDIR(place.stamp(path).mode)]
        files = (found for path in paths for found in self._walk(path, place, ()))
        # Under `**`, both a folder and a file in it may match.
        return {found.path: found for found in files}.values() if "**" in pattern else files

    def _is_in_own_folder(self, path: str) -> bool:
        """Whether a wildcard has gone into a hidden folder that is a cache, or stages an output."""
        if not (path.startswith(".") or "/." in path):
            return False
        within = tuple(own + os.sep for own in self.own)
        return STAGING_PREFIX in path or os.path.abspath(path).startswith(within)

    def _wanted(self, path: str) -> bool:
        name = path.rstrip("/").rpartition("/")[2]
        if name.startswith(self.hidden):
            return False
        return not any(own.endswith(name) and own == os.path.realpath(path) for own in self.own)

    def _walk(self, path: str, place: Place, above: tuple[str, ...]) -> Iterator[Found]:
        stamp = place.stamp(path)
        if stat.S_ISREG(stamp.mode):
            yield Found(path, stamp)
        elif not stat.S_ISDIR(stamp.mode):
            raise RefoldError(f"the input {path} is a pipe or a device. Save it to a file first.")
        elif above and not self.recursive:
            raise SubfolderError(f"the input {os.path.dirname(path)} holds the folder {path}.")
        elif (real := place.real(path)) in above:
            raise RefoldError(f"the input {path} is a link to a folder that holds it")
        else:
            names, folder = sorted(place.names(path), key=os.fsencode), os.path.join(path, "")
            for child in filter(self._wanted, (folder + name for name in names)):
                yield from self._walk(child, place, (*above, real))


def absent(pattern: str, where: str) -> RefoldError:
    problem = "matches no file" if set(pattern) & set("*?[{") else "does not exist"
    return RefoldError(f"the input {pattern} {problem}{where}")


def _ends_in_any_name(pattern: str) -> bool:
    return not os.path.basename(pattern.rstrip("/")).strip("*")


def _alternatives(pattern: str) -> set[str]:
    """Expand `{a,b}`, innermost first."""
    done, pending = set(), [pattern]
    while pending:
        head, closed, tail = (current := pending.pop()).partition("}")
        head, opened, choices = head.rpartition("{")
        if opened and closed:
            pending += [head + choice + tail for choice in choices.split(",")]
        else:
            done.add(current)
        if len(done) > _MOST_ALTERNATIVES:
            raise UsageError(f"{pattern} has more than {_MOST_ALTERNATIVES:,} alternatives")
    return done
