"""Stops a statement whose answer would rest on a doubt, and remembers those that tables inherit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from refold.errors import RefoldError
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.uses import Uses, is_ordering
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.duck.tokens import Token
from refold.jobs.sql.formats.doubts import Doubt, Use
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.table import Table

DoubtsByColumn = Mapping[str, Sequence[Doubt]]

# What a statement does with the columns of its query. Those of a table count where that is used.
_OUTPUT_USES = {StatementKind.INSERT: Use.COMPUTED, StatementKind.VIEW: Use.COUNTED}
_ESCAPING = StatementKind.TABLE, StatementKind.QUERY
_MAKERS = StatementKind.TABLE, StatementKind.VIEW


class DoubtError(RefoldError):
    """The refusal of an answer that would rest on a value that refold is not sure of."""


class DoubtChecker:
    """The checker of one session's statements against their columns' doubts.

    `escapes` tells whether a statement's rows outlive the session.
    """

    def __init__(
        self,
        functions: Functions,
        warn: Callable[[str], None],
        escapes: Callable[[Statement], bool],
    ) -> None:
        self._functions, self._warn, self._escapes = functions, warn, escapes
        # By their names without a schema, the script's own tables and views that have doubts.
        self._made: dict[str, DoubtsByColumn] = {}

    def is_needed(self, tables: Iterable[AnyTable]) -> bool:
        return bool(self._made) or any(isinstance(t, Table) and t.schema.doubts for t in tables)

    def require_sure(
        self, statement: Statement, query: Tree, tables: Mapping[str, AnyTable]
    ) -> None:
        """`query` is that of `statement`, with a stub for each of the `tables`."""
        if not self.is_needed(tables.values()):
            return
        known = {stub: _doubts_of(one) for stub, one in tables.items() if isinstance(one, Table)}
        uses = Uses(query, self._made | known, self._functions)
        outputs = uses.outputs(_OUTPUT_USES.get(statement.kind, Use.SHOWN))
        self._stop_or_warn(uses.found)
        if statement.kind in _ESCAPING and self._escapes(statement):
            self._check_escaping(statement, outputs)
        self._remember(statement, outputs)

    def require_sure_of_words(self, statement: Statement, tables: Iterable[AnyTable]) -> None:
        """For a statement that has no parse tree. A column is told by its name."""
        words = statement.words()
        known = [_doubts_of(one) for one in tables if isinstance(one, Table)]
        known += [columns for name, columns in self._made.items() if name in words]
        for name, doubts in (pair for columns in known for pair in columns.items() if pair[1]):
            use = max(_uses_of(name.lower(), statement.tokens), default=Use.COUNTED)
            self._stop_or_warn(doubt for doubt in doubts if use >= doubt.use)
        self._remember(statement, {name: own for one in known for name, own in one.items()})

    def pass_on(self, statement: Statement, stage: str) -> None:
        """Give the `stage` that stores a statement's table the doubts of that table."""
        if doubts := self._made.get(statement.unqualified_name):
            self._made[stage] = doubts

    def doubts_of(self, table: str) -> DoubtsByColumn:
        return self._made.get(table.lower(), {})

    def inherit(self, table: str, doubts: DoubtsByColumn) -> None:
        """Note the doubts of a table that an earlier session has made."""
        if doubts:
            self._made[table.lower()] = doubts

    def _check_escaping(self, statement: Statement, columns: DoubtsByColumn) -> None:
        """For rows whose later uses no checker will see. Making a table counts as an INSERT."""
        for name, doubts in columns.items():
            if statement.kind is StatementKind.TABLE:
                self._stop_or_warn(doubt for doubt in doubts if doubt.use <= Use.COMPUTED)
            for doubt in (doubt for doubt in doubts if not doubt.is_mild):
                self._warn(f"{name} comes as text. {doubt.message}")

    def _stop_or_warn(self, doubts: Iterable[Doubt]) -> None:
        for doubt in sorted(doubts, key=lambda doubt: doubt.is_mild):
            if not doubt.is_mild:
                raise DoubtError(doubt.message)
            self._warn(doubt.message)

    def _remember(self, statement: Statement, columns: DoubtsByColumn) -> None:
        if statement.kind in _MAKERS:
            self._made.pop(name := statement.unqualified_name, None)
            if any(columns.values()):
                self._made[name] = columns


def _doubts_of(table: Table) -> DoubtsByColumn:
    return {name: table.schema.doubts.get(name, ()) for name in table.columns}


def _uses_of(name: str, tokens: Sequence[Token]) -> Iterator[Use]:
    texts = ["", "", *(token.word or token.text for token in tokens), ""]
    is_sorting = False
    for at in range(2, len(texts) - 1):
        is_sorting = (is_sorting or texts[at] == "order") and texts[at] != ")"
        before, after = texts[at - 1], texts[at + 1]
        if texts[at] == "*" and before != "(":
            yield Use.SHOWN
        elif texts[at] == name:
            called = {texts[at - 2]} if before == "(" else set()
            if is_sorting or is_ordering({before, after, *called} - {"order"}):
                yield Use.ORDERED
            elif called - {"count", "strptime", "try_strptime"} or {before, after} & {"::", "="}:
                yield Use.COMPUTED
            else:
                yield Use.COUNTED if "count" in called else Use.SHOWN
