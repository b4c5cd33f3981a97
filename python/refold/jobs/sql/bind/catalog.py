"""What the script has defined so far.

DuckDB reads a view's files as it creates the view. So definitions that read files are deferred:
they are put into the queries that use them, and DuckDB gets them only if it must go on alone.
"""

import os
from collections.abc import Set

from refold.jobs.sql import request
from refold.jobs.sql.bind import expand, paths, plain
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.outlook import Outlook
from refold.jobs.sql.duck import statements
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.reference import LOG_READERS, reader_of

# Each way to name a table or a view that leaves out its database or its schema.
_NAMES = """
    SELECT lower(unnest([s || '.' || t, d || '.' || t, if(in_search_path(d, s), t, '')])) FROM (
        SELECT database_name, schema_name, table_name FROM duckdb_tables()
        UNION ALL
        SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE NOT internal
    ) AS known(d, s, t)"""


class Catalog:
    """A session's views, tables and table macros: those that DuckDB has, and those deferred."""

    def __init__(self, outlook: Outlook, database: Database) -> None:
        self._script, self._database, self._main = outlook.statements, database, database.main
        self._may_hide_files = outlook.may_have(_may_hide_file)
        self.deferred: dict[str, Statement] = {}
        # What DuckDB has.
        self.made: set[str] = set()
        # Whether definitions end with the script, and a name keeps its meaning until then.
        self.is_private = not outlook.may_have(_moves_names)
        self._may_attach = outlook.may_have(lambda statement: statement.tokens[0].word == "attach")
        self._may_use = outlook.may_have(
            lambda s: _moves_names(s) and s.tokens[0].word in ("use", "set")
        )
        self._has_log_macros = False

    def expand(self, sql: str) -> Expanded:
        return expand.expand(sql, self.deferred, self.made, self.named_like_files(), self._main)

    def with_tables(self, statement: Statement, read: plain.Reader) -> str:
        own = LOG_READERS.keys() & {*self.deferred, *self.made}
        return plain.with_tables(statement, read, self.named_like_files() | own, self._main)

    def hides_files(self, statement: Statement) -> bool:
        """Whether it is a definition with file tables, which are read where it is used."""
        if not statement.is_definition:
            return False
        has_logs = statement.calls() & LOG_READERS.keys()
        return bool(has_logs) or self.with_tables(statement, lambda _: None) != statement.text

    def may_outlast(self, definition: Statement) -> bool:
        """Whether it may be stored in a database, where it must name its files itself."""
        is_placed = "." in definition.name or self._may_use
        return self._may_attach and is_placed and not _is_temp(definition)

    def define_log_readers(self, sql: str) -> None:
        """Give DuckDB their macros, if it has to read a log on its own in `sql`."""
        called = {token.word for token in statements.tokenize(sql)} & LOG_READERS.keys()
        if called - {*self.deferred, *self.made} and not self._has_log_macros:
            self._has_log_macros = True
            for macro in statements.split(self._main.raw, request.macros()):
                if macro.name not in self.made:
                    self._main.execute(macro.text)

    def named_like_files(self) -> set[str]:
        """DuckDB's tables and views with names such as `t.csv`, which go before any file."""
        if not (self._may_hide_files and self.made):
            return set()
        return {name for (name,) in self._main.rows(_NAMES) if reader_of(name)}

    def may_defer(self, statement: Statement) -> bool:
        name = statement.name
        old = self.deferred.get(name)
        is_free = not old or (_replaces(statement) and _is_temp(old) == _is_temp(statement))
        return self.is_private and "." not in name and name not in self.made and is_free

    def take_deferred(self, names: Set[str]) -> list[Statement]:
        """Those among `names` and those that they use, for DuckDB to create in this order."""
        taken = []
        for name in [name for name in self.deferred if name in names]:
            if statement := self.deferred.pop(name, None):
                taken += [*self.take_deferred(statement.words()), statement]
        return taken

    def stays_as_loaded(self, index: int, load: Expanded) -> bool:
        """Whether the table that statement `index` loads is as good as a view of its files."""
        script, later = self._script, self._script[index + 1 :]
        used = {word for statement in script[: index + 1] for word in statement.words()}

        def may_change_it(statement: Statement) -> bool:
            if statement.kind is StatementKind.COPY:
                # A setting such as `file_search_path` gives paths another meaning.
                return bool(self._database.unknown_settings()) or not _spares(statement, load)
            changes = statement.kind in (
                StatementKind.SETTING,
                StatementKind.INSERT,
            ) or _may_hide_file(statement)
            return changes or statement.name in used - {""}

        words = {word for statement in later for word in statement.words()}
        is_used = script[index].name in words and "rowid" not in words
        return is_used and not any(map(may_change_it, later))


def _spares(copy: Statement, load: Expanded) -> bool:
    """Whether a COPY is known to write just one file, which none of the tables of `load` reads."""
    if copy.copies_to_stdout:
        return True
    path = copy.target and overlap.local_path(copy.target)
    if not path or not copy.copies_to_one_file or os.path.isdir(path):
        return False
    globs = (
        overlap.local_glob(pattern, paths.names_in_folder(reference.format))
        for reference in load.references.values()
        for pattern in reference.patterns
    )
    return not any(glob and overlap.takes_in(glob, path) for glob in globs)


def _may_hide_file(statement: Statement) -> bool:
    """Whether it may make a table that is named like a file, alone or with its schema."""
    return statement.kind is StatementKind.OTHER or bool(reader_of(f".{statement.name}"))


def _replaces(statement: Statement) -> bool:
    return [token.word for token in statement.tokens[1:3]] == ["or", "replace"]


def _is_temp(statement: Statement) -> bool:
    return any(token.word in ("temp", "temporary") for token in statement.tokens[1:4])


def _moves_names(statement: Statement) -> bool:
    is_path = statement.kind is StatementKind.SETTING and statement.words() & {
        "schema",
        "search_path",
    }
    return bool(is_path) or statement.tokens[0].word in ("attach", "use", "rollback", "abort")
