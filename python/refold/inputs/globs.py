"""Matches a glob in any place, as a shell does, as Hadoop does or as DuckDB does."""

import abc
import collections
import enum
import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator


class Dialect(enum.Enum):
    """The program whose rules for globs hold."""

    # A wildcard passes over names that start with a dot. `**` follows links, to each folder once.
    SHELL = enum.auto()
    # The same, but any wildcard other than `**` takes such names.
    HADOOP = enum.auto()
    # Every wildcard takes them, and `**` follows no link.
    DUCKDB = enum.auto()


class Globbing(abc.ABC):
    """A tree of folders in which globs can be matched."""

    @abc.abstractmethod
    def exists(self, path: str) -> bool: ...

    @abc.abstractmethod
    def real(self, path: str) -> str:
        """Equal for two ways to one folder."""

    @abc.abstractmethod
    def _names_if_any(self, folder: str) -> Iterable[str]:
        """There are none in what is no folder."""

    def _entries(self, folder: str) -> Iterable[tuple[str, bool, bool]]:
        """Each name, with whether it may be a folder and whether it is a link."""
        real = self.real(folder)
        for name in self._names_if_any(folder):
            yield name, True, self.real(os.path.join(folder, name)) != os.path.join(real, name)

    def _is_match(self, path: str, is_listed: bool, dialect: Dialect) -> bool:
        return is_listed or self.exists(path)

    def _expect(self, folder: str) -> None:  # noqa: B027
        """Much of what lies below this folder is about to be asked for."""

    def glob(self, pattern: str, dialect: Dialect) -> list[str]:
        parts = pattern.split("/")
        plain = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        paths, rest = ["/".join(parts[:plain]) or "/" * pattern.startswith("/")], parts[plain:]
        if len(rest) > 1 or rest == ["**"]:
            self._expect(paths[0])
        for at, part in enumerate(rest, 1):
            if part == "**":
                paths = [m for path in paths for m in self._below(path, at == len(rest), dialect)]
            else:
                paths = [match for path in paths for match in self._within(path, part, dialect)]
        is_listed = glob.has_magic(parts[-1]) and parts[-1] != "**"
        return [path for path in paths if path and self._is_match(path, is_listed, dialect)]

    def _within(self, folder: str, part: str, dialect: Dialect) -> list[str]:
        names = [part]
        if glob.has_magic(part):
            names = fnmatch.filter(self._names_if_any(folder), part)
            if dialect is Dialect.SHELL and not part.startswith("."):
                names = [name for name in names if not name.startswith(".")]
        start = os.path.join(folder, "")
        return [start + name for name in names]

    def _below(self, top: str, with_files: bool, dialect: Dialect) -> Iterator[str]:
        """Links come last, so that a folder goes by its own path if it has one below `top`."""
        pending, seen = collections.deque([top]), set[str]()
        while pending:
            folder = pending.popleft()
            entries = sorted(self._entries(folder))
            # What holds nothing may be a link to a file, which counts under each of its names.
            if entries and (real := self.real(folder)) in seen:
                continue
            if entries:
                seen.add(real)
            yield os.path.join(top, "") if folder is top else folder
            for name, may_be_folder, is_link in entries:
                if is_link if dialect is Dialect.DUCKDB else name.startswith("."):
                    continue
                path = os.path.join(folder, name)
                if may_be_folder:
                    (pending.append if is_link else pending.appendleft)(path)
                elif with_files:
                    yield path
