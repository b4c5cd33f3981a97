"""A join's driver, as the engine's job.

`map` keeps the driver's rows, which depend on no other table. `merge` joins and groups them once
there are enough, and only its identity holds the other tables. So a change to the driver costs one
small join, and a change to another table parses none of the driver again.

A driver whose files are as quick to read as its stored rows would be is joined by `map`.
"""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.engine.job import EarlierMerge, Splitting
from refold.inputs.tree import Split
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.execute.step_job import SplitSource, StepMerge, StepMerges
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import Operator

# Each join reads all rows of the other tables, so it takes at least as many of its own, and at
# least as many as a split of rows of this length holds.
_ROW_BYTES = 128
_LARGE_SIDES = 1_000_000
_TIMES_THE_SIDES = 4

# By their stubs, the results of a join's inputs other than its driver.
Sides = Mapping[str, Sequence[Result]]


class JoinMerge(NamedTuple):
    """The task that joins and groups the driver's rows, and merges what has been grouped."""

    sql: str
    # The columns of each input by its stub, the driver's first.
    inputs: Mapping[str, Columns]
    sides: Sides
    groups: StepMerge
    # One join of large tables keeps all cores busy, and several would multiply its memory.
    turn: "threading.Lock | None"

    @classmethod
    def of(cls, join: Operator, sides: Sides, groups: StepMerge) -> "JoinMerge":
        inputs = {stub: rows.columns for stub, rows in join.inputs.items()}
        turn = threading.Lock() if rows_in(sides) > _LARGE_SIDES else None
        return cls(join.sql, inputs, sides, groups, turn)

    def merge(self, parts: Sequence[Result], _: EarlierMerge | None) -> Result:
        joined = self.joined(parts)
        return joined[0] if len(joined) == 1 else self.groups.merge(joined).noting(joined=True)

    def joined(self, parts: Sequence[Result]) -> list[Result]:
        """With one result in the place of those that are not yet joined."""
        if not (unjoined := _unjoined(parts)):
            return list(parts)
        with self.groups.database.value.worker() as connection:
            stub, columns = next(iter(self.inputs.items()))
            new = self.join(
                connection, f"FROM {results.attach(connection, stub, unjoined, columns)}"
            )
        return [new, *(part for part in parts if "joined" in part.notes)]

    def join(self, connection: Connection, rows: str) -> Result:
        """`rows` is a query for some of the driver's."""
        (driver, own), *others = self.inputs.items()
        inputs = {s: results.attach(connection, s, self.sides[s], kinds) for s, kinds in others}
        sql = syntax.fill(self.sql, {**inputs, driver: results.renamed(rows, own)})
        with self.turn or contextlib.nullcontext():
            new = results.write(
                connection, sql, self.groups.columns, self.groups.scratch.new_path()
            )
        return new.noting(joined=True)


class JoinMap(NamedTuple):
    """The task that joins and groups one split of a driver whose rows are not worth storing."""

    source: SplitSource
    merge: JoinMerge

    def map(self, split: Split[Any]) -> Result:
        result, evaluated = self.source.run(split, self.merge.join)
        return result.noting(evaluated=evaluated)


def splitting_for(table: Table, usual: Splitting, side_rows: int, has_changed: bool) -> Splitting:
    """For a `JoinMap` whose other tables have so many rows, and perhaps have changed."""
    size = _TIMES_THE_SIDES * side_rows * table.size // max(table.schema.rows, 1)
    if size <= min(usual.limit, table.size // max(len(table.found), 1)):
        return usual
    # Large tables that changed today may do so tomorrow, and then one whole join is cheapest.
    size = table.size if has_changed and size > usual.limit else size
    return Splitting(max(usual.limit, 1 << size.bit_length()), spans_files=True)


class JoinMerges(StepMerges):
    """The policy for a join whose driver has splits of up to `split_limit` bytes."""

    def __init__(self, sides: Sides, split_limit: int, have_sides_changed: bool) -> None:
        super().__init__()
        side_rows, smallest = rows_in(sides), split_limit // _ROW_BYTES
        self._fewest_rows = max(smallest, side_rows)
        # Large tables that changed today may do so tomorrow, and then one whole join is cheapest.
        self.joins_early = not have_sides_changed or side_rows < smallest

    def is_worth(self, parts: Sequence[Result]) -> bool:
        if not (unjoined := _unjoined(parts)):
            return super().is_worth(parts)
        is_enough = results.count_rows(unjoined) >= self._fewest_rows or len(unjoined) < len(parts)
        return self.joins_early and is_enough and self.shrinks


def rows_in(sides: Sides) -> int:
    return sum(map(results.count_rows, sides.values()))


def _unjoined(parts: Sequence[Result]) -> list[Result]:
    return [part for part in parts if "joined" not in part.notes]
