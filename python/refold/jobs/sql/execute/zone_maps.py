"""The job that finds the least and the greatest of some value in each split, and any NULLs.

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
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.step_job import SplitSource


class Extent(NamedTuple):
    """One split's entry in a zone map."""

    size: int
    # As text. None if there are only NULLs.
    least: str | None = None
    greatest: str | None = None
    # None if nothing is known, as when the value cannot be computed for some row.
    nulls: int | None = None


def as_table(extents: Sequence[Extent], kind: str) -> str:
    """SQL with the columns `number`, `least`, `greatest` and `nulls`."""
    rows = syntax.literal(json.dumps([[at, *one[1:]] for at, one in enumerate(extents)]))
    return f"""(
        SELECT r[1]::INTEGER AS number, CAST(r[2] AS {kind}) AS least,
               CAST(r[3] AS {kind}) AS greatest, r[4]::BIGINT AS nulls
        FROM (SELECT unnest(from_json({rows}, '[["VARCHAR"]]')) AS r))"""


class ZoneMapTask(NamedTuple):
    """The tasks of a zone map. The query of the `source` gives one column, the value."""

    source: SplitSource
    scratch: Scratch

    def map(self, split: Split[Any]) -> Result:
        return self._saved([self.extent(split)])

    def merge(self, results: Sequence[Result], _: EarlierMerge | None) -> Result:
        return self._saved([one for result in results for one in extents_in(result)])

    def extent(self, split: Split[Any]) -> Extent:
        size = sum(piece.size for piece in split)
        try:
            (*found, is_exact), _ = self.source.run(split, _extremes)
        except (duckdb.InterruptException, duckdb.FatalException):
            raise
        except (duckdb.Error, UnsupportedError):
            # The whole query may never get to that row, so it decides.
            return Extent(size)
        return Extent(size, *found) if is_exact else Extent(size)

    def _saved(self, extents: object) -> Result:
        with open(path := self.scratch.new_path(), "w") as file:
            file.write(json.dumps(extents))
        return Result.of(path, {})


def _extremes(connection: Connection, sql: str) -> tuple[Any, ...]:
    found: list[tuple[Any, ...]] = connection.recurring(f"""
        SELECT a::VARCHAR, z::VARCHAR, nulls, a IS NULL OR (
            cast_to_type(a::VARCHAR, a) = a AND cast_to_type(z::VARCHAR, z) = z)
        FROM (SELECT min(v) AS a, max(v) AS z, count(*) - count(v) AS nulls
              FROM ({sql}) AS t(v))""").fetchall()
    return found[0]


def extents_in(result: Result) -> list[Extent]:
    with open(result.path, "rb") as file:
        return [Extent(*one) for one in json.load(file)]
