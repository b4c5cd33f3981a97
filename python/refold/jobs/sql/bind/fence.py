"""Under `--snapshot`, keeps DuckDB from reading a local file in a stored one's place.

SQL has many ways to open a file, and refold follows only file tables. So before any other kind of
statement, DuckDB is confined to refold's own files and to those that the script names absolutely or
writes.
"""

import os
import re
from collections.abc import Iterator, Sequence

from refold.cache.scratch import MEMORY_FILE
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.statements import Kind, Statement
from refold.jobs.sql.work import Work

ADVICE = (
    "Under --snapshot only a query's file tables are looked up in the snapshot, and DuckDB may "
    "open no other relative path.\nName an absolute one, or run the script in a folder of `refold "
    "snapshot mount`."
)
_DATABASE_ENDINGS = ("", ".wal", ".wal.checkpoint", ".wal.recovery")


class Fence:
    def __init__(self, script: Sequence[Statement], work: Work) -> None:
        self._script, self._work = script, work
        # Where results are written, beside the scratch folder.
        self.outputs: list[str] = []
        self._is_due = bool(work.run.attempt.places.snapshot)
        self.is_up = False

    def put_up(self) -> None:
        if self._is_due and not self.is_up:
            self.is_up, paths = True, syntax.literal(sorted({*self._allowed()}))
            self._work.database.main.rows(
                f"SET allowed_paths = {paths}; SET allowed_directories = {paths}; "
                "SET enable_external_access = false"
            )

    def _allowed(self) -> Iterator[str]:
        work = self._work
        yield from (
            *self.outputs,
            work.run.attempt.cache.scratch.path,
            work.mirror.folder,
            MEMORY_FILE,
        )
        texts = [token.string for statement in self._script for token in statement.tokens]
        for text in [*texts, *work.database.parameters.values()]:
            if isinstance(text, str) and re.match(r"~?/[^/\0][^\0]*$", text):
                path = re.sub(r"[^/]*[*?[].*", "", os.path.expanduser(text))
                yield from [path + ending for ending in _DATABASE_ENDINGS if path != "/"]
        for target in [one.target for one in self._script if one.kind is Kind.COPY]:
            if target:
                folder, name = os.path.split(os.path.abspath(os.path.expanduser(target)))
                yield from (os.path.join(folder, prefix + name) for prefix in ("", "tmp_"))
