"""The job that finds the least and the greatest of some values in each split, and any NULLs.

A result lists the splits below its node in order, so that of the root describes the whole table.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb

from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import FATAL, Connection
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.step_job import SplitSource


class Extent(NamedTuple):
    """One split's entry in a zone map."""

    size: int
    # For each value, its least and then its greatest, as text. They are None if it is always NULL.
    extremes: Sequence[str | None] = ()
    # The rows in which a value is NULL. None if nothing is known, as when one cannot be computed.
    nulls: int | None = None


def as_table(extents: Sequence[Extent], kind: str, width: int) -> str:
    """SQL with the columns `number` and `nulls`, and `least_0`, `greatest_0` and so on."""
    rows = json.dumps([[at, one.nulls, *one.extremes] for at, one in enumerate(extents)])
    names = (f"{end}_{at}" for at in range(width) for end in ("least", "greatest"))
    ends = (f"CAST(r[{at}] AS {kind}) AS {name}" for at, name in enumerate(names, start=3))
    return f"""(
        SELECT r[1]::INTEGER AS number, r[2]::BIGINT AS nulls, {", ".join(ends)}
        FROM (SELECT unnest(from_json({syntax.literal(rows)}, '[["VARCHAR"]]')) AS r))"""


class ZoneMapTask(NamedTuple):
    """The tasks of a zone map. The query of the `source` gives `width` columns, the values."""

    source: SplitSource
    width: int
    scratch: Scratch

    def map(self, split: Split[Any]) -> Result:
        return self._saved([self.extent(split)])

    def merge(self, results: Sequence[Result], _: EarlierMerge | None) -> Result:
        return self._saved([one for result in results for one in extents_in(result)])

    def extent(self, split: Split[Any]) -> Extent:
        size = sum(piece.size for piece in split)
        try:
            (*extremes, nulls, is_exact), _ = self.source.run(split, self._extremes)
        except FATAL:
            raise
        except (duckdb.Error, UnsupportedError):
            # The whole query may never get to that row, so it decides.
            return Extent(size)
        return Extent(size, extremes, nulls) if is_exact else Extent(size)

    def _extremes(self, connection: Connection, sql: str) -> tuple[Any, ...]:
        """As text, then the NULLs, and whether that text is exact."""
        values = [f"v{at}" for at in range(self.width)]
        ends = [f"{end}({value})" for value in values for end in ("min", "max")]
        exact = (f"cast_to_type({end}::VARCHAR, {end}) IS NOT DISTINCT FROM {end}" for end in ends)
        found: list[tuple[Any, ...]] = connection.recurring(f"""
            SELECT {", ".join(f"{end}::VARCHAR" for end in ends)},
                   count(*) FILTER ({" OR ".join(f"{value} IS NULL" for value in values)}),
                   {" AND ".join(exact)}
            FROM ({sql}) AS t({", ".join(values)})""").fetchall()
        return found[0]

    def _saved(self, extents: object) -> Result:
        with open(path := self.scratch.new_path(), "w") as file:
            file.write(json.dumps(extents))
        return Result.of(path, {})


def extents_in(result: Result) -> list[Extent]:
    with open(result.path, "rb") as file:
        return [Extent(*one) for one in json.load(file)]
