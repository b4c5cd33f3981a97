"""Local copies of the files that lie elsewhere, for where DuckDB reads a table on its own.

They lie under their own paths in a scratch folder, since a path may hold columns.
"""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence

from refold.cache.scratch import Scratch
from refold.engine.run import Run
from refold.inputs.fetched import Fetched, fetch_to
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.jobs.sql import syntax


class Mirror:
    def __init__(self, run: Run, script: str) -> None:
        self._run, self._places = run, run.attempt.places
        self.folder = run.attempt.cache.scratch.new_path()
        self._closing = contextlib.ExitStack()
        # DuckDB would take such a folder for a partition.
        if "=" in self.folder:
            scratch = Scratch(tempfile.gettempdir(), "refold-copies-")
            self.folder = self._closing.enter_context(contextlib.closing(scratch)).path
        self._root, self._blank = f"{self.folder}/copies/", f"{self.folder}/blanks/"
        self._may_want_filename = "filename" in script.lower()
        self._copied: dict[str, Found] = {}

    def read(
        self,
        call: Callable[[list[str]], str],
        options: Mapping[str, object],
        files: Sequence[Found],
        sources: Sequence[Source] = (),
    ) -> str:
        """`call` gives the SQL that reads some paths with these `options`."""
        is_local = self._places.is_local
        remote = {found.path: found for found in files if not is_local(found.path)}
        scanned = {source.path: source for source in sources}
        wanted = [found for path, found in remote.items() if self._copied.get(path) != found]
        self._run.each_here([functools.partial(self._copy, f, scanned.get(f.path)) for f in wanted])
        sql = call([syntax.exactly(self._root * (path in remote) + path) for path, *_ in files])
        if remote and (given := options.get("filename")):
            column = syntax.identifier(given if isinstance(given, str) else "filename")
            own = f"replace({column}, {syntax.literal(self._root)}, '')"
            return f"(SELECT * REPLACE ({own} AS {column}) FROM {sql})"
        # In a subquery there is no hidden `filename`, which would name the copy.
        return f"(FROM {sql})" if remote and self._may_want_filename else sql

    def blank(self, path: str) -> str:
        """For DuckDB to look at the path alone."""
        if self._places.is_local(path):
            return syntax.exactly(path)
        with open(_made(self._blank + path), "wb"):
            return syntax.exactly(self._blank + path)

    def __enter__(self) -> "Mirror":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._closing.close()
        # Messages name the files, not their copies.
        if error and self._root in str(error):
            error.args = (str(error).replace(self._root, ""),)

    def _copy(self, found: Found, source: Source | None) -> None:
        staged = self._run.attempt.cache.scratch.new_path()
        if isinstance(source, Fetched):
            source.save_as(staged)
        else:
            fetch_to(staged, self._places.remote(found), found.stamp.size)
        shutil.move(staged, _made(self._root + found.path))
        self._copied[found.path] = found


def _made(path: str) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
