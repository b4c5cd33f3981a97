"""Under `--snapshot`, keeps DuckDB from reading a local file in a stored one's place.

SQL has many ways to open a file, and refold follows only file tables. So before any other kind of
statement, DuckDB is confined to refold's own files and to those that the script names absolutely or
writes.
"""

import os
import re
from collections.abc import Iterator, Sequence

from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import StatementKind

ADVICE = (
    "Under --snapshot only a query's file tables are looked up in the snapshot, and DuckDB may "
    "open no other relative path.\nName an absolute one, or run the script in a folder of `refold "
    "snapshot mount`."
)
_DATABASE_ENDINGS = ("", ".wal", ".wal.checkpoint", ".wal.recovery")


class AccessLimit:
    """The limit on what DuckDB may open, if one `is_due`. `folders` are refold's own."""

    def __init__(
        self, lookahead: SessionLookahead, database: Database, folders: Sequence[str], is_due: bool
    ) -> None:
        self._script, self._database, self._folders = lookahead.statements, database, folders
        self._is_due = is_due
        self.is_applied = False

    def apply(self) -> None:
        if self._is_due and not self.is_applied:
            self.is_applied, paths = True, syntax.literal(sorted({*self._allowed()}))
            self._database.main.rows(
                f"SET allowed_paths = {paths}; SET allowed_directories = {paths}; "
                "SET enable_external_access = false"
            )

    def _allowed(self) -> Iterator[str]:
        yield from self._folders
        texts = [token.string for statement in self._script for token in statement.tokens]
        for text in [*texts, *self._database.parameters.values()]:
            if isinstance(text, str) and re.match(r"~?/[^/\0][^\0]*$", text):
                path = re.sub(r"[^/]*[*?[].*", "", os.path.expanduser(text))
                yield from [path + ending for ending in _DATABASE_ENDINGS if path != "/"]
        for target in [one.target for one in self._script if one.kind is StatementKind.COPY]:
            if target:
                folder, name = os.path.split(os.path.abspath(os.path.expanduser(target)))
                yield from (os.path.join(folder, prefix + name) for prefix in ("", "tmp_"))
