"""Local copies of the files that DuckDB cannot read, for where it reads a table on its own.

Those are files that lie elsewhere, and files that are compressed in a way that it does not know.

They lie under their own paths in a scratch folder, since a path may hold columns.
"""

import contextlib
import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

from refold import _core
from refold.cache.scratch import Scratch
from refold.engine.executor import Executor, each
from refold.inputs.fetched import fetch_to
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.inputs.source import codec_for, not_valid, open_input
from refold.jobs.sql.duck import syntax

_LEVEL, _PLAIN = f"{syntax.RESERVED}level", f"{syntax.RESERVED}plain"


class Mirror:
    """One session's copies. A script that `may_want_filename` must not see their paths."""

    def __init__(
        self, places: Places, scratch: Scratch, executor: Executor, may_want_filename: bool
    ) -> None:
        self._places, self._scratch, self._executor = places, scratch, executor
        self.folder = scratch.new_path()
        self._closing = contextlib.ExitStack()
        # DuckDB would take such a folder for a partition.
        if "=" in self.folder:
            other = Scratch(tempfile.gettempdir(), "refold-copies-")
            self.folder = self._closing.enter_context(contextlib.closing(other)).path
        self._root, self._blank = f"{self.folder}/copies/", f"{self.folder}/blanks/"
        self._may_want_filename = may_want_filename
        # A pattern for what stands around a file's own path in that of its copy.
        self._added = rf"{re.escape(self._root)}\d+/(?:{_LEVEL}/)*|{_PLAIN}"
        self._paths: dict[str, str] = {}
        self._copied: dict[str, tuple[Found, str | None]] = {}

    def read(
        self,
        call: Callable[[list[str]], str],
        options: Mapping[str, object],
        files: Sequence[Found],
    ) -> str:
        """`call` gives the SQL that reads some paths with these `options`."""
        copies = {found.path: found for found in files if self._needs_copy(found, options)}
        wanted = [(found, _codec_unknown_to_duckdb(found, options)) for found in copies.values()]
        for (path, *_), codec in wanted:
            copy = _below(f"{self._root}{len(self._paths)}/", path)
            self._paths.setdefault(path, copy + _PLAIN * bool(codec))
        each(
            [
                functools.partial(self._copy, found, codec)
                for found, codec in wanted
                if self._copied.get(found.path) != (found, codec)
            ],
            self._executor,
        )
        paths = [self._paths[found.path] if found.path in copies else found.path for found in files]
        sql = call([*map(syntax.exactly, paths)])
        if copies and (given := options.get("filename")):
            column = syntax.identifier(given if isinstance(given, str) else "filename")
            own = f"regexp_replace({column}, {syntax.literal(self._added)}, '', 'g')"
            return f"(SELECT * REPLACE ({own} AS {column}) FROM {sql})"
        # In a subquery there is no hidden `filename`, which would name the copy.
        return f"(FROM {sql})" if copies and self._may_want_filename else sql

    def _needs_copy(self, found: Found, options: Mapping[str, object]) -> bool:
        is_local = self._places.is_local(found.path)
        return not is_local or bool(_codec_unknown_to_duckdb(found, options))

    def blank(self, path: str) -> str:
        """For DuckDB to look at the path alone."""
        if self._places.is_local(path):
            return syntax.exactly(path)
        with open(blank := _made(_below(self._blank, path)), "wb"):
            return syntax.exactly(blank)

    def close(self, error: BaseException | None) -> None:
        self._closing.close()
        # Messages name the files, not their copies.
        if error and self._root in str(error):
            error.args = (re.sub(self._added, "", str(error)),)

    def _copy(self, found: Found, codec: str | None) -> None:
        new_path = self._scratch.new_path
        staged = found.path
        if not self._places.is_local(found.path):
            fetch_to(staged := new_path(), self._places.remote(found), found.stamp.size)
        if codec:
            try:
                with open_input(staged) as file:
                    _core.decompress(file, codec, sys.maxsize, staged := new_path())
            except _core.InvalidError as error:
                raise not_valid(found.path, codec, error) from None
        shutil.move(staged, _made(self._paths[found.path]))
        self._copied[found.path] = found, codec


def _codec_unknown_to_duckdb(found: Found, options: Mapping[str, object]) -> str | None:
    """It has no bzip2, and knows gzip and zstd by these two endings alone."""
    is_told = options.get("compression", "auto") not in ("auto", "auto_detect", "infer")
    return None if is_told or found.path.lower().endswith((".gz", ".zst")) else codec_for(found)


def _below(folder: str, path: str) -> str:
    """`path` within `folder`, so deep that no `..` in it leads out."""
    return folder + f"{_LEVEL}/" * path.split("/").count("..") + path


def _made(path: str) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
