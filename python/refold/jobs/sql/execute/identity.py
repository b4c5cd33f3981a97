"""The identities of steps and stages: digests of all that their results depend on."""

from collections.abc import Mapping
from typing import NamedTuple

from refold.cache.keys import key_of
from refold.engine.job import FixedIdentity
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.parameters import Numeral
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.plan.operators import Operator


class StepIdentities(NamedTuple):
    """The source of steps' identities, under a session's present settings and macros."""

    database: Database
    functions: Functions

    def parts(self, step: Operator, stub: str) -> dict[str, str]:
        """Each in the user's words, with its digest."""
        table, used, _ = step.scans[stub]
        reading = f"the part of the query that reads {table.name}"
        parts = {
            reading: step.over_nothing(but=stub),
            f"the columns, types or options of {table.name}": table.identity(used),
            "a setting, the time zone or DuckDB's version": self.database.settings(),
            f"a parameter in {reading}": self._parameters(step.sql),
            f"a macro in {reading}": self.functions.definitions(step.tree),
        }
        return {name: key_of("part", part).hex() for name, part in parts.items()}

    def of_text(self, step: Operator) -> str:
        """A digest of its query alone."""
        return key_of(
            "query", step.sql, self._parameters(step.sql), self.functions.definitions(step.tree)
        ).hex()

    def context_of(self, query: Tree, sql: str) -> object:
        """What a stage's rows depend on, beside its text and its tables."""
        return self.database.settings(), self._parameters(sql), self.functions.definitions(query)

    def require_stages_possible(self) -> None:
        """Under these settings, equal rows may differ and a query may leave a value open."""
        self.database.require_known_settings()
        self.functions.require_none_hidden()
        for name in ("default_collation", "scalar_subquery_error_on_multiple_rows"):
            if self.database.has_changed(name):
                raise UnsupportedError(f"{name} is set")

    def may_collate(self, step: Operator) -> bool:
        """Whether texts that differ may count as equal in it."""
        given = step.sql, self.functions.definitions(step.tree), self.database.settings()
        return "collat" in ascii(given).lower()

    def _parameters(self, sql: str) -> list[tuple[str, bool, object]]:
        """A `Numeral` is equal to its text, and may be bound as a number."""
        named = self.database.main.parameters_in(sql).items()
        return sorted((name, isinstance(value, Numeral), value) for name, value in named)


def identity_of(kind: str, parts: Mapping[str, str]) -> FixedIdentity:
    """The names of the parts are left out, so that a table at another path has the same."""
    return FixedIdentity(key_of(kind, *parts.values()))
