"""Gives a session refold's macros for geometry and logs, unless it has functions of those names."""

from refold.jobs.sql import request
from refold.jobs.sql.bind import geometry
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.tokens import tokenize
from refold.jobs.sql.formats.reference import LOG_READERS

_BRING_FUNCTIONS = {"attach", "import", "load"}
_BROUGHT = "SELECT lower(function_name) FROM duckdb_functions() WHERE database_name <> 'temp'"


class ProvidedMacros:
    """The temporary macros that refold has defined for a session.

    A geometry macro would hide the user's own, so it is dropped as soon as there is one.
    """

    def __init__(self, database: Database, functions: Functions, catalog: Catalog) -> None:
        self._database, self._functions, self._catalog = database, functions, catalog
        # Those for geometry.
        self._names: set[str] = set()
        self._has_log_readers = False

    def define_geometry(self, lookahead: SessionLookahead) -> None:
        """A hosted session gets its host's macros instead."""
        names = {name for one in lookahead.statements for name in geometry.named_in(one.text)}
        for macro in geometry.needed_for(names) if names and not lookahead.is_hosted else ():
            self._database.main.rows(macro.text)
            self._functions.define(macro, is_lasting=True)
            self._database.share_macro(macro.text[macro.spans["name"][0] :])
            self._catalog.note_made(macro.name)
            self._names.add(macro.name)

    def define_log_readers(self, sql: str) -> None:
        """If DuckDB has to read a log on its own in `sql`."""
        main, made = self._database.main, self._catalog.made
        called = {token.word for token in tokenize(sql)} & LOG_READERS.keys()
        if called - {*self._catalog.macros, *made} and not self._has_log_readers:
            self._has_log_readers = True
            for macro in statements.split(main.raw, request.macros(request.LOG_MACROS)):
                if macro.name not in made:
                    main.execute(macro.text)

    def before(self, statement: Statement) -> None:
        if statement.is_macro:
            self._drop({statement.unqualified_name})

    def after(self, statement: Statement) -> None:
        if self._names and statement.tokens[0].word in _BRING_FUNCTIONS:
            self._drop({name for (name,) in self._database.main.rows(_BROUGHT)})

    def _drop(self, names: set[str]) -> None:
        for name in names & self._names:
            self._database.main.rows(f"DROP MACRO IF EXISTS temp.main.{syntax.identifier(name)}")
            self._functions.forget(name)
            self._catalog.made.discard(name)
        self._names -= names
