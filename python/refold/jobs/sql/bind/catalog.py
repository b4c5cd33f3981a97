"""What the script has defined so far, and which of that refold holds in DuckDB's place.

DuckDB reads a view's files as it creates the view, and would keep a table where no later run finds
it. So refold holds such definitions, and puts them into the queries that use them. DuckDB gets one
only if it must go on alone.
"""

import dataclasses
import os
from collections.abc import Sequence, Set

from refold.jobs.sql.bind import effects, expand, names, paths, table_tokens
from refold.jobs.sql.bind.expand import Expanded, Held
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.bind.names import FullName, Names
from refold.jobs.sql.duck import settings, syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import tokenize
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.reference import LOG_READERS, READERS, Reference, reader_of

# Each way to name a table or a view that leaves out its database or its schema.
_NAMES = """
    SELECT lower(unnest([s || '.' || t, d || '.' || t, if(in_search_path(d, s), t, '')])) FROM (
        SELECT database_name, schema_name, table_name FROM duckdb_tables()
        UNION ALL
        SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE NOT internal
    ) AS known(d, s, t)"""
_ORDERING = {"default_order", "default_null_order", "null_order", "default_collation"}


class Catalog:
    """A session's views, tables and table macros: those that DuckDB has, and those held here."""

    def __init__(
        self, lookahead: SessionLookahead, database: Database, functions: Functions
    ) -> None:
        self._script, self._database, self._main = lookahead.statements, database, database.main
        self.names, self._functions = Names(database.main), functions
        self._held: dict[FullName, Held] = {}
        # The table macros that DuckDB has not seen.
        self.macros: dict[str, Statement] = {}
        # By their stubs, the file tables of the tables that are held.
        self.files: dict[str, Reference] = {}
        # What DuckDB has, with and without its schema, and the words in its definitions.
        self.made: set[str] = set()
        self._reached: set[str] = set()
        self._may_hide_files = lookahead.may_have(_may_hide_file)
        self._may_use = lookahead.may_have(_moves_names)
        self._may_export = any(map(effects.exports, self._script))
        # Whether an ORDER BY may come to mean another order.
        self.may_reorder = lookahead.may_have(lambda statement: statement.words() & _ORDERING)
        # Whether anything outlasts the script.
        self.has_databases = lookahead.may_have(effects.attaches_file)
        # Why no view or table is held, if so.
        self.obstacle: str | None = None
        if not effects.has_idle_transactions(self._script):
            self.obstacle = "the script has a transaction that may fail or be rolled back"
        elif lookahead.may_have(effects.creates_trigger):
            self.obstacle = "the script has a trigger"

    @property
    def can_hold(self) -> bool:
        return not self.obstacle

    def expand(self, sql: str, home: FullName = ()) -> Expanded:
        """`home` is the name of the view whose query it is."""
        return expand.expand(sql, self, home, self._main)

    def lookup(self, path: Sequence[str], home: FullName = ()) -> Held | Sequence[str]:
        """What is held under a name, or else a name by which DuckDB finds what it means."""
        if not (home or self._may_hold(path[-1])) or reader_of(".".join(path)):
            return path
        for candidate in names.candidates(path, home):
            if found := self.names.meaning(candidate):
                return self._held.get(names.folded(found.full or ()), candidate)
        return path

    def held_at(self, path: Sequence[str] | None) -> Held | None:
        return found if path and isinstance(found := self.lookup(path), Held) else None

    def columns_of(self, path: Sequence[str]) -> Columns:
        """Those of a table of DuckDB's, if that can be asked."""
        return self.names.columns(path) if self.can_hold and self.names.meaning(path) else ()

    def _may_hold(self, name: str) -> bool:
        return any(full[-1:] == names.folded([name]) for full in self._held)

    def place_for(self, definition: Statement) -> FullName | None:
        """The full name of a new view or table, if refold may hold it."""
        path = next(names.dotted(tokenize(definition.part("name"))))
        if not self.can_hold or reader_of(f".{definition.name}"):
            return None
        name = self.names.for_new(path, effects.is_temporary(definition))
        if not (name and self.names.meaning(name)):
            return name
        old = self.held_at(name)
        is_like = old.is_view if old else not self._is_table(name)
        is_like = is_like == (definition.kind is StatementKind.VIEW)
        return name if effects.replaces(definition) and is_like else None

    def _is_table(self, name: FullName) -> bool:
        found = self.names.meaning(name)
        return bool(found and found.full and not found.is_placeholder)

    def may_withhold(self, name: FullName) -> bool:
        """Whether DuckDB can do with a placeholder there."""
        is_private = not self.has_databases or self.names.is_in_memory(name)
        return is_private and name[-1].lower() not in self._reached

    def hold(self, held: Held) -> None:
        """Unless it `is_real`, a placeholder takes the place of what DuckDB has there."""
        if not held.is_real:
            if self._is_table(held.name):
                self.names.drop("TABLE", held.name)
            self.names.hold(held.name)
        self._held[names.folded(held.name)] = held

    def settled(self, query: Expanded) -> str:
        """The query as SQL that names only files and stages, so later definitions leave it be."""
        stubs = {
            stub: syntax.stub("f", len(self.files) + n) for n, stub in enumerate(query.references)
        }
        self.files |= {stubs[stub]: one for stub, one in query.references.items()}
        return syntax.fill(query.sql, stubs)

    def named_in(self, statement: Statement) -> list[Held]:
        """The held views and tables that it may use, if DuckDB runs it."""
        if statement.is_definition:
            return [one for one in self.all_held() if one.name[-1].lower() in statement.words()]
        spelt = names.dotted(statement.tokens)
        starts = {(*path[: last + 1],) for path in spelt for last in range(len(path))}
        return [*dict.fromkeys(filter(None, map(self.held_at, sorted(starts))))]

    def all_held(self) -> list[Held]:
        """The held views and tables, oldest first, but for those whose schemas were dropped."""
        return [one for one in self._held.values() if self.held_at(one.name) is one]

    def forget(self, held: Held) -> None:
        """Stop holding it. From here on it is DuckDB's alone."""
        self._held.pop(names.folded(held.name), None)
        self.note_made(held.name[-1].lower())

    def note_real(self, table: Held) -> None:
        self._held[names.folded(table.name)] = dataclasses.replace(
            table, is_real=True, is_copied=True
        )

    def note_made(self, name: str) -> None:
        self.made |= {name, name.rpartition(".")[2]}

    def note_definition(self, statement: Statement) -> None:
        """Note a definition that DuckDB holds, and so may run at any time."""
        self._reached |= statement.words()

    def holds_macro(self, macro: Statement) -> bool:
        """Holds a table macro that reads files, if its name keeps its meaning. Gives whether."""
        has_path = any(reader_of(token.string or "") for token in macro.tokens)
        own = {*self.macros, *(name[-1] for name in self._held)}
        if not (has_path or macro.words() & {*READERS, *own}):
            return False
        old = self.macros.get(macro.name)
        is_alike = old and effects.is_temporary(old) == effects.is_temporary(macro)
        is_free = macro.name not in self.made and (
            not old or (effects.replaces(macro) and is_alike)
        )
        if is_held := bool(is_free and "." not in macro.name and self.is_lasting(macro)):
            self.macros[macro.name] = macro
        return is_held

    def is_lasting(self, macro: Statement) -> bool:
        """Whether no database, search path or rollback gives its name another meaning."""
        namesakes = [one for one in self._script if one.unqualified_name == macro.name]
        is_clear = not self._may_use or len(namesakes) == 1
        return self.can_hold and not self.has_databases and is_clear

    def may_be_attached(self, maker: Statement) -> bool:
        """Whether what it makes may lie in one of the user's databases."""
        return self.has_databases and (self._may_use or "." in maker.name)

    def with_tables(self, statement: Statement, read: table_tokens.Reader) -> str:
        own = LOG_READERS.keys() & {*self.macros, *self.made}
        return table_tokens.with_tables(statement, read, self.named_like_files() | own, self._main)

    def hides_files(self, statement: Statement) -> bool:
        """Whether it is a definition with file tables, which are read where it is used."""
        if not statement.is_definition:
            return False
        has_logs = statement.calls() & LOG_READERS.keys()
        return bool(has_logs) or self.with_tables(statement, lambda _: None) != statement.text

    def may_outlast(self, definition: Statement) -> bool:
        """Whether it may be stored in a database, where it must name its files itself."""
        is_kept = self._may_export or self.may_be_attached(definition)
        return is_kept and not effects.is_temporary(definition)

    def named_like_files(self) -> Set[str]:
        """DuckDB's tables and views with names such as `t.csv`, which go before any file."""
        if not (self._may_hide_files and self.made):
            return set()
        return {name for (name,) in self._main.rows(_NAMES) if reader_of(name)}

    def may_read_tables(self, function: str) -> bool:
        return self._functions.may_read_tables(function)

    def is_written_later(self, index: int, table: FullName) -> bool:
        targets = (effects.written_table(one) for one in self._script[index + 1 :])
        return any(names.folded(path[-1:]) == names.folded(table[-1:]) for path in targets if path)

    def keeps_meaning(self, index: int, table: FullName, query: Expanded) -> bool:
        """Whether the `query` of statement `index` gives the same rows wherever `table` is used."""
        later = self._script[index + 1 :]
        used = {syntax.function_name(node) for node in syntax.walk(query.tree)} - {""}

        def may_change_it(statement: Statement) -> bool:
            if statement.kind is StatementKind.COPY:
                # A setting such as `file_search_path` gives paths another meaning.
                return bool(self._database.unknown_settings()) or not _spares(statement, query)
            if used & self.made and statement.kind in (StatementKind.SETTING, StatementKind.OTHER):
                return True  # A macro's name may come to mean another.
            if statement.kind is StatementKind.SETTING:
                return not (
                    _moves_names(statement) or any(map(settings.is_tuning, _set(statement)))
                )
            if statement.kind is StatementKind.OTHER:
                return not (effects.stays_inside(statement) or _is_harmless(statement))
            return statement.kind is StatementKind.MACRO and bool(used)

        is_used = any(table[-1].lower() in statement.words() for statement in later)
        return is_used and not any(map(may_change_it, later))


def _set(setting: Statement) -> list[str]:
    """The name of what it sets, after a scope if any."""
    words = [token.word for token in setting.tokens[1:3]]
    return words[1:] if words[0] in ("global", "session", "local") else words[:1]


def _is_harmless(statement: Statement) -> bool:
    """Whether it attaches a database, or loads a file into a table."""
    is_load = effects.written_table(statement) and "to" not in statement.words()
    return statement.tokens[0].word == "attach" or bool(is_load)


def _spares(copy: Statement, load: Expanded) -> bool:
    """Whether a COPY is known to write just one file, which none of the tables of `load` reads."""
    if copy.copies_to_stdout or not load.references:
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


def _moves_names(statement: Statement) -> bool:
    is_path = statement.kind is StatementKind.SETTING and _set(statement)[0] in (
        "schema",
        "search_path",
    )
    return is_path or statement.tokens[0].word == "use"
