"""The tables that a patch needs on its way, and the arithmetic on rows with weights."""

import re
from collections.abc import Iterable, Sequence

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.results import listed
from refold.jobs.sql.duck.syntax import WORK
from refold.jobs.sql.execute.stages.storage import PLACE, WEIGHT

# Values of these types may be equal and yet look different, as 0.0 and -0.0 do.
_LOOSE = re.compile(r"\b(FLOAT|DOUBLE|INTERVAL|TIME WITH TIME ZONE|VARIANT)\b")
_MISSING = "error('a removed row is not stored')"
_NET, _PLACES = f"{syntax.RESERVED}net", f"{syntax.RESERVED}places"


class NoGainError(Exception):
    """A sign that a stage is better run whole. The message says why."""


class WorkTables:
    """Tables and views in a hidden database, which is attached when it is first needed."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self._count = connection, 0
        self._tables: list[str] = []

    def view(self, sql: str) -> str:
        """It lasts as long as the session."""
        self.connection.rows(f"CREATE VIEW {(name := self._new_name())} AS {sql}")
        return name

    def table(self, sql: str) -> tuple[str, int]:
        """Gives its name and its rows. It lasts until `clear`."""
        [(rows,)] = self.connection.execute(f"CREATE TABLE {(name := self._new_name())} AS {sql}")
        self._tables.append(name)
        return name, rows

    def clear(self) -> None:
        while self._tables:
            self.connection.rows(f"DROP TABLE {self._tables.pop()}")

    def _new_name(self) -> str:
        if not self._count:
            self.connection.rows(f"ATTACH ':memory:' AS {WORK} (HIDDEN)")
        self._count += 1
        return f"{WORK}.{syntax.stub('w', self._count)}"


def weighted(rows: str, columns: Columns, weight: int | str, place: str = "NULL::BIGINT") -> str:
    """A query for some `rows`, with these `columns`, a weight and a place."""
    return f"SELECT {listed(columns)}, {weight} AS {WEIGHT}, {place} AS {PLACE} FROM {rows}"


def netted(parts: Iterable[str], columns: Columns, has_places: bool) -> str:
    """The sum of `weighted` rows, in which each weight is 1 or -1.

    If it `has_places`, each row that is taken out gets that of an equal row.
    """
    own, copies = listed(columns), f"list_resize([NULL::BIGINT], abs({_NET}))"
    places = f", list({PLACE}) FILTER ({PLACE} IS NOT NULL) AS {_PLACES}" * has_places
    sums = (
        f"SELECT {own}, sum({WEIGHT})::BIGINT AS {_NET}{places} FROM ({' UNION ALL '.join(parts)})"
    )
    sums += f" GROUP BY {', '.join([own, *_distinctions(columns)])} HAVING {_NET} <> 0"
    if has_places:
        taken = f"if(len({_PLACES}) >= -{_NET}, {_PLACES}[:-{_NET}], {_MISSING})"
        copies = f"CASE WHEN {_NET} > 0 THEN {copies} ELSE {taken} END"
    return f"SELECT {own}, sign({_NET}) AS {WEIGHT}, unnest({copies}) AS {PLACE} FROM ({sums})"


def equal(columns: Sequence[str], others: Sequence[str]) -> str:
    """A join's condition on the tables `a` and `b`."""
    pairs = zip(map(syntax.identifier, columns), map(syntax.identifier, others), strict=True)
    return " AND ".join(f"a.{one} IS NOT DISTINCT FROM b.{other}" for one, other in pairs) or "true"


def _distinctions(columns: Columns) -> list[str]:
    loose = ((syntax.identifier(name), kind) for name, kind in columns if _LOOSE.search(kind))
    return [
        f"signbit({one})" if kind in ("FLOAT", "DOUBLE") else f"{one}::VARCHAR"
        for one, kind in loose
    ]
