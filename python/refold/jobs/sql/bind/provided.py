"""Gives a script the geometry macros that it names, unless it brings functions of those names."""

from refold.jobs.sql.bind import geometry
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.outlook import Outlook
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement

_BRING_FUNCTIONS = {"attach", "import", "load"}
_BROUGHT = "SELECT lower(function_name) FROM duckdb_functions() WHERE database_name <> 'temp'"


class ProvidedMacros:
    """The temporary macros that refold has defined for a session.

    Such a macro would hide the user's own, so it is dropped as soon as there is one.
    """

    def __init__(self, database: Database, functions: Functions, catalog: Catalog) -> None:
        self._database, self._functions, self._catalog = database, functions, catalog
        self._names: set[str] = set()

    def define(self, outlook: Outlook) -> None:
        """A hosted session gets its host's macros instead."""
        names = {name for one in outlook.statements for name in geometry.named_in(one.text)}
        for macro in geometry.needed_for(names) if names and not outlook.is_hosted else ():
            self._database.main.rows(macro.text)
            self._functions.define(macro, is_lasting=True)
            self._database.share_macro(macro.text[macro.spans["name"][0] :])
            self._catalog.note_made(macro.name)
            self._names.add(macro.name)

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
