"""Gives the query of an INSERT the types of its table.

It does so with casts, so that a file's number gets into a DECIMAL or a text as the file spells it.
"""

import re
from typing import NamedTuple

from refold.jobs.sql.bind import names
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.tokens import outline, tokenize

_HEADER = re.compile(
    r"insert (or \w+ )?into \S+ (\. \S+ )*(?P<how>by name |by position )?(?P<list>\( .* \) )?"
)


class Insertion(NamedTuple):
    """An INSERT whose query's columns, the `given` ones, go to these `places` of a `table`."""

    given: Columns
    table: Columns
    places: list[int]

    @classmethod
    def of(cls, insert: Statement, given: Columns, table: Columns) -> "Insertion | None":
        """None if DuckDB is to judge the statement."""
        tokens = tokenize(insert.text[: insert.spans["query"][0]])
        outlined = outline(tokens)
        if not (header := _HEADER.fullmatch(outlined)) or (header["how"] and header["list"]):
            return None
        targets = [name for name, _ in (given if header["how"] == "by name " else table)]
        if header["list"]:
            start = outlined[: header.start("list")].count(" ")
            targets = [".".join(path) for path in names.dotted(tokens[start:])]
        own, wanted = names.folded([name for name, _ in table]), names.folded(targets)
        if not (len({*wanted}) == len(wanted) == len(given) and {*wanted} <= {*own}):
            return None
        return cls(given, table, [*map(own.index, wanted)])

    def typed(self, sql: str) -> str:
        """The same columns of that query, each in the type of its place."""
        return self._selected(sql, self.places)

    def as_rows(self, sql: str) -> str:
        """All the table's columns."""
        return self._selected(sql, [*range(len(self.table))])

    def _selected(self, sql: str, places: list[int]) -> str:
        values = {place: (f"c{at}", self.given[at][1]) for at, place in enumerate(self.places)}
        items = []
        for place in places:
            name, kind = self.table[place]
            value, own = values.get(place, ("NULL", None))
            value = value if own == kind else f"CAST({value} AS {kind})"
            items.append(f"{value} AS {syntax.identifier(name)}")
        listed = ", ".join(f"c{at}" for at in range(len(self.given)))
        return f"SELECT {', '.join(items)} FROM ({sql}\n) AS t({listed})"
