"""What the script has defined so far.

DuckDB reads a view's files as it creates the view. So definitions that read files are deferred:
they are put into the queries that use them, and DuckDB gets them only if it must go on alone.
"""

import fnmatch
import os
from collections.abc import Sequence

from refold.jobs.sql import expand, plain, request, statements
from refold.jobs.sql.expand import Expanded
from refold.jobs.sql.statements import Kind, Statement
from refold.jobs.sql.tables.opening import Tables
from refold.jobs.sql.work import Work

BUILT_IN = {"read_lines", "read_access_log"}


class Catalog:
    def __init__(self, script: list[Statement], work: Work) -> None:
        self._main = work.database.main
        self.deferred: dict[str, Statement] = {}
        # What DuckDB has.
        self.made: set[str] = set()
        # Whether definitions end with the script, and a name keeps its meaning until then.
        self.is_private = not any(map(_moves_names, script))
        if any(statement.calls() & BUILT_IN for statement in script):
            for macro in statements.split(self._main.raw, request.macros()):
                self.deferred[macro.name] = macro

    def expand(self, sql: str) -> Expanded:
        return expand.expand(sql, self.deferred, self.made, self._main)

    def may_defer(self, statement: Statement) -> bool:
        name = statement.name
        old = self.deferred.get(name)
        is_free = (
            not old
            or name in BUILT_IN
            or (_replaces(statement) and _is_temp(old) == _is_temp(statement))
        )
        return self.is_private and "." not in name and name not in self.made and is_free

    def hand_over(self, names: set[str], tables: Tables) -> None:
        """Have DuckDB create the deferred definitions among `names`, and those that they use."""
        for name in [name for name in self.deferred if name in names]:
            if statement := self.deferred.pop(name, None):
                self.hand_over(statement.words(), tables)
                typed = None if statement.kind is Kind.TABLE_MACRO else tables
                self._main.execute(plain.with_all_rows(statement, typed, self._main))
                self.made.add(name)


def stays_as_loaded(script: Sequence[Statement], index: int, load: Expanded) -> bool:
    """Whether the table that the statement at `index` loads is as good as a view of its files."""
    later = script[index + 1 :]
    used = {word for statement in script[: index + 1] for word in statement.words()}
    patterns = [os.path.abspath(p) for one in load.references.values() for p in one.patterns]

    def may_change_it(statement: Statement) -> bool:
        if statement.kind is Kind.COPY:
            path = statement.target and os.path.abspath(statement.target)
            return not path or any(fnmatch.fnmatch(path, pattern) for pattern in patterns)
        changes = statement.kind in (Kind.SETTING, Kind.INSERT, Kind.OTHER)
        return changes or statement.name in used - {""}

    words = {word for statement in later for word in statement.words()}
    return (
        script[index].name in words and "rowid" not in words and not any(map(may_change_it, later))
    )


def _replaces(statement: Statement) -> bool:
    return [token.word for token in statement.tokens[1:3]] == ["or", "replace"]


def _is_temp(statement: Statement) -> bool:
    return any(token.word in ("temp", "temporary") for token in statement.tokens[1:4])


def _moves_names(statement: Statement) -> bool:
    is_path = statement.kind is Kind.SETTING and statement.words() & {"schema", "search_path"}
    return bool(is_path) or statement.tokens[0].word in ("attach", "use", "rollback", "abort")
