"""Hands DuckDB a statement in its final form, and passes on the rows that it gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.functions import CLOCK_WORDS
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import calls_in
from refold.jobs.sql.execute.copies import CopyServices, CopyWriter
from refold.run.overwrite import Target
from refold.run.retry import Retry

# In the options of a COPY, only these stand before brackets and are no functions.
_WITH_LISTS = {"", "with", "force_quote", "order_by", "partition_by", "by"}
_CHANGED = "the script had changed data.\nIt is not started again."


class Destination(NamedTuple):
    """The receiver of a session's results, and the outputs that it writes."""

    # It gets the SQL of each result and its fingerprint, if any, and gives whether it has run that.
    # It calls the third once it has, and before it keeps anything.
    give: Callable[[str, bytes | None, Callable[[], None]], bool]
    # If given, it gets a file for each COPY to standard output, which then comes out in its turn.
    printed: list[str] | None = None
    # The file that `-o` names, and the folders in which results are staged.
    target: Target | None = None
    folders: Sequence[str] = ()
    # Whether it has the result with this fingerprint already.
    has: Callable[[bytes | None], bool] = lambda _: False
    # The path of the script, if it has one.
    script: str | None = None


class Sender:
    """The runner of a session's final SQL, which routes each result to its output."""

    def __init__(
        self,
        main: Connection,
        catalog: Catalog,
        scratch: Scratch,
        retry: Retry,
        destination: Destination,
        copying: CopyServices,
    ) -> None:
        self._main, self._catalog, self._scratch, self._retry = main, catalog, scratch, retry
        self._give, self._printed = destination.give, destination.printed
        self._has = destination.has
        self._copies, self._confirm = CopyWriter(copying), copying.confirm
        # Whether it has changed something that running the script again would change again.
        self._has_effects = False
        # Whether a rehearsal has left out a statement that later ones may need.
        self.has_skipped = False

    def send(self, statement: Statement, sql: str, fingerprint: bytes | None = None) -> bool:
        """Gives whether it had to run, which it need not if its output is there."""
        if statement.kind is StatementKind.QUERY:
            return self._give(sql, fingerprint, self._confirm)
        if address := self._copies.address_of(statement):
            fingerprint = _with_options(statement, fingerprint)
            if self._copies.is_there(statement, address, fingerprint):
                return False
            self._copies.write(statement, sql, address, fingerprint)
            self._note_effects(self._catalog.has_databases or "append" in statement.words())
        elif statement.gives_rows:
            self._note_effects(statement.writes_in_cte)
            self._main.raw.register(f"{syntax.RESERVED}given", self._main.relation(sql))
            self._give(f"FROM {syntax.RESERVED}given", None, self._confirm)
        elif statement.copies_to_stdout and self._printed is not None:
            rewritten, own = statements.split(self._main.raw, sql)[0], self._scratch.new_path()
            self._main.execute(rewritten.with_part("target", syntax.literal(own)))
            self._printed.append(own)
        else:
            self._main.execute(sql)
            self._note_effects(self._catalog.has_databases or "append" in statement.words())
            if statement.kind is not StatementKind.COPY and not self._has_effects:
                self._confirm()
            if statement.kind not in (StatementKind.COPY, StatementKind.INSERT):
                self._catalog.note_made(statement.name)
        return True

    def rehearse(self, statement: Statement, sql: str, fingerprint: bytes | None = None) -> bool:
        """Send only what later statements need in order to be planned, and what leaves no trace.

        Gives whether it would have to run.
        """
        kind, address = statement.kind, self._copies.address_of(statement)
        if kind is StatementKind.QUERY and self._has(fingerprint):
            return False
        if address and self._copies.is_there(
            statement, address, _with_options(statement, fingerprint)
        ):
            return False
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
            self._has_effects = True
            self._retry.forbid(_CHANGED)


def _with_options(copy: Statement, fingerprint: bytes | None) -> bytes | None:
    """A fingerprint that covers its options too. There is none unless they are constants, and
    writing the same again would change nothing."""
    tokens = copy.option_tokens
    is_moving = any(one.text == "$" or one.word in CLOCK_WORDS for one in tokens)
    if (
        calls_in(tokens) - _WITH_LISTS
        or is_moving
        or not (copy.copies_to_one_file or copy.copies_to_partitions)
    ):
        return None
    return fingerprint and key_of("copy", fingerprint, copy.text)
