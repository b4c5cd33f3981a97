"""From the files, folders and globs that a user names to a list of files."""

import glob
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from refold.cache.stamp import Stamp
from refold.errors import InputChangedError, RefoldError, UsageError

_MOST_ALTERNATIVES = 100_000


class Found(NamedTuple):
    """An input file, spelt as the user would spell it."""

    path: str
    stamp: Stamp


class SubfolderError(RefoldError):
    """An input folder holds a folder, and the selection is not recursive."""


class Selection(NamedTuple):
    patterns: tuple[str, ...]
    recursive: bool = False
    # Globs and folders pass over names that start with one of these.
    hidden: tuple[str, ...] = (".",)
    # They also pass over these real paths, which are refold's own.
    own: tuple[str, ...] = ()

    def files(self) -> list[Found]:
        """In the order of the patterns, and by path within each. A file named twice comes twice."""
        return [found for pattern in self.patterns for found in self._expand(pattern)]

    def _expand(self, pattern: str) -> Iterator[Found]:
        if os.path.lexists(pattern):
            paths = [pattern]
        else:
            # Hadoop and bash negate a class with ^, which Python would take as a member.
            spelt = _alternatives(pattern.replace("[^", "[!"))
            matches = {path for p in spelt for path in glob.glob(p, recursive=True)}
            paths = sorted((path for path in matches if self._wanted(path)), key=os.fsencode)
            if not paths:
                problem = "matches no file" if set(pattern) & set("*?[{") else "does not exist"
                raise RefoldError(f"the input {pattern} {problem}")
        if "**" in pattern and paths != [pattern]:
            # Such a glob matches what its folders hold too, which must not count twice.
            paths = [path for path in paths if not os.path.isdir(path)]
        for path in paths:
            yield from self._walk(path, ())

    def _wanted(self, path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        if name.startswith(self.hidden):
            return False
        return not any(own.endswith(name) and own == os.path.realpath(path) for own in self.own)

    def _walk(self, path: str, above: tuple[str, ...]) -> Iterator[Found]:
        try:
            stamp = Stamp.of(path)
            is_folder = stat.S_ISDIR(stamp.mode)
            names = sorted(os.listdir(path), key=os.fsencode) if is_folder else []
        except OSError as error:
            raise unreadable(path, error) from None
        if stat.S_ISREG(stamp.mode):
            yield Found(path, stamp)
        elif not is_folder:
            raise RefoldError(f"the input {path} is a pipe or a device. Save it to a file first.")
        elif above and not self.recursive:
            raise SubfolderError(f"the input {os.path.dirname(path)} holds the folder {path}.")
        elif (real := os.path.realpath(path)) in above:
            raise RefoldError(f"the input {path} is a link to a folder that holds it")
        else:
            for child in filter(self._wanted, (os.path.join(path, name) for name in names)):
                yield from self._walk(child, (*above, real))


def unreadable(path: str, error: OSError) -> RefoldError:
    """The error for an input that was there a moment ago and cannot be read."""
    if isinstance(error, FileNotFoundError):
        if not os.path.islink(path):
            return InputChangedError(path)
        return RefoldError(f"the input {path} is a link to a file that does not exist")
    return RefoldError(f"cannot read the input {path}: {error.strerror}")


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
