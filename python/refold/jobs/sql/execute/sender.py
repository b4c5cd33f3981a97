"""Hands DuckDB a statement in its final form, and passes on the rows that it gives."""

from collections.abc import Callable

from refold.cache.scratch import Scratch
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.run.retry import Retry

_CHANGED = "the script had changed data.\nIt is not started again."


class Sender:
    """One session's way to DuckDB. `give` gets the SQL of each result, and runs it.

    With `printed`, a COPY to standard output adds a file to that instead, so that it comes out
    once, and in its turn.
    """

    def __init__(
        self,
        main: Connection,
        catalog: Catalog,
        scratch: Scratch,
        retry: Retry,
        give: Callable[[str], None],
        printed: list[str] | None,
    ) -> None:
        self._main, self._catalog, self._scratch, self._retry = main, catalog, scratch, retry
        self._give, self._printed = give, printed
        # Whether it has changed something that running the script again would change again.
        self.has_effects = False
        # Whether a rehearsal has left out a statement that later ones may need.
        self.has_skipped = False

    def send(self, statement: Statement, sql: str) -> None:
        if statement.kind is StatementKind.QUERY:
            self._give(sql)
        elif statement.gives_rows:
            self._note_effects(statement.writes_in_cte)
            self._main.raw.register(f"{syntax.RESERVED}given", self._main.relation(sql))
            self._give(f"FROM {syntax.RESERVED}given")
        elif statement.copies_to_stdout and self._printed is not None:
            rewritten, path = statements.split(self._main.raw, sql)[0], self._scratch.new_path()
            self._main.execute(rewritten.with_part("target", syntax.literal(path)))
            self._printed.append(path)
        else:
            self._main.execute(sql)
            self._note_effects(not self._catalog.is_private or "append" in statement.words())
            if statement.kind not in (StatementKind.COPY, StatementKind.INSERT):
                self._catalog.made.add(statement.name)

    def rehearse(self, statement: Statement, sql: str) -> None:
        """Send only what later statements need in order to be planned, and what leaves no trace."""
        kind = statement.kind
        if (
            kind is not StatementKind.SETTING and not self._catalog.is_private
        ) or statement.writes_in_cte:
            self.has_skipped = True
        elif kind is StatementKind.TABLE:
            rewritten = statements.split(self._main.raw, sql)[0]
            self.send(
                statement, rewritten.with_part("query", f"FROM ({rewritten.part('query')}) LIMIT 0")
            )
        elif kind in (
            StatementKind.QUERY,
            StatementKind.COPY,
            StatementKind.INSERT,
            StatementKind.OTHER,
        ):
            self.has_skipped |= kind is not StatementKind.QUERY
            if statement.tokens[0].word == "create" and "secret" not in statement.words():
                self.send(statement, sql)
        else:
            self.send(statement, sql)

    def _note_effects(self, has_effects: bool) -> None:
        if has_effects:
            self.has_effects = True
            self._retry.forbid(_CHANGED)
