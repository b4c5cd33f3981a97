"""Hands DuckDB a statement in its final form, and passes on the rows that it gives."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.functions import CLOCK_WORDS
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.execute.written import WrittenOutputs
from refold.jobs.sql.formats import overlap
from refold.run.overwrite import Target
from refold.run.retry import Retry

# In the options of a COPY, only these stand before brackets and are no functions.
_WITH_LISTS = {"with", "force_quote", "order_by"}
_CHANGED = "the script had changed data.\nIt is not started again."


class Destination(NamedTuple):
    """Where a session's results go."""

    # It gets the SQL of each result and its fingerprint, if any, and gives whether it has run that.
    give: Callable[[str, bytes | None], bool]
    # If given, it gets a file for each COPY to standard output, which then comes out in its turn.
    printed: list[str] | None = None
    # The file that `-o` names, and the folders in which results are staged.
    target: Target | None = None
    folders: Sequence[str] = ()
    # Whether it has the result with this fingerprint already.
    has: Callable[[bytes | None], bool] = lambda _: False


class Sender:
    """One session's way to DuckDB."""

    def __init__(
        self,
        main: Connection,
        catalog: Catalog,
        scratch: Scratch,
        retry: Retry,
        destination: Destination,
        written: WrittenOutputs,
    ) -> None:
        self._main, self._catalog, self._scratch, self._retry = main, catalog, scratch, retry
        self._give, self._printed, self._has = (
            destination.give,
            destination.printed,
            destination.has,
        )
        self._written = written
        # Whether it has changed something that running the script again would change again.
        self.has_effects = False
        # Whether a rehearsal has left out a statement that later ones may need.
        self.has_skipped = False

    def send(self, statement: Statement, sql: str, fingerprint: bytes | None = None) -> bool:
        """Gives whether it had to run, which it need not if its output is there."""
        if statement.kind is StatementKind.QUERY:
            return self._give(sql, fingerprint)
        path, fingerprint = _output_of(statement, fingerprint)
        if self._written.is_there(fingerprint, path):
            return False
        if statement.gives_rows:
            self._note_effects(statement.writes_in_cte)
            self._main.raw.register(f"{syntax.RESERVED}given", self._main.relation(sql))
            self._give(f"FROM {syntax.RESERVED}given", None)
        elif statement.copies_to_stdout and self._printed is not None:
            rewritten, own = statements.split(self._main.raw, sql)[0], self._scratch.new_path()
            self._main.execute(rewritten.with_part("target", syntax.literal(own)))
            self._printed.append(own)
        else:
            self._main.execute(sql)
            self._note_effects(self._catalog.has_databases or "append" in statement.words())
            self._written.note(fingerprint, path)
            if statement.kind not in (StatementKind.COPY, StatementKind.INSERT):
                self._catalog.note_made(statement.name)
        return True

    def rehearse(self, statement: Statement, sql: str, fingerprint: bytes | None = None) -> bool:
        """Send only what later statements need in order to be planned, and what leaves no trace.

        Gives whether it would have to run.
        """
        path, own = _output_of(statement, fingerprint)
        is_query = statement.kind is StatementKind.QUERY
        if self._has(fingerprint) if is_query else self._written.is_there(own, path):
            return False
        kind = statement.kind
        if (
            kind is not StatementKind.SETTING and self._catalog.has_databases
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
            is_setup = statement.tokens[0].word in ("create", "use", "attach", "drop")
            if is_setup and "secret" not in statement.words():
                self.send(statement, sql)
        else:
            self.send(statement, sql)
        return True

    def _note_effects(self, has_effects: bool) -> None:
        if has_effects:
            self.has_effects = True
            self._retry.forbid(_CHANGED)


def _output_of(statement: Statement, fingerprint: bytes | None) -> tuple[str, bytes | None]:
    """The one file to which it copies, and a fingerprint that covers its options too.

    There is none if an option is no constant.
    """
    is_file = statement.copies_to_one_file and not statement.copies_to_stdout
    options = [
        one for one in statement.tokens if is_file and one.start >= statement.spans["target"][1]
    ]
    calls = {one.word for one, after in itertools.pairwise(options) if after.text == "("} - {""}
    if calls - _WITH_LISTS or any(one.text == "$" or one.word in CLOCK_WORDS for one in options):
        return "", None
    if not (fingerprint and is_file and (path := overlap.local_path(statement.target or ""))):
        return "", None
    return path, key_of("copy", fingerprint, statement.text)
