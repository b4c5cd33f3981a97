"""A join's driver, as the engine's job.

`map` keeps the driver's rows, which depend on no other table. `merge` joins and groups them once
there are enough, and only its identity holds the other tables. So a change to the driver costs one
small join, and a change to another table parses none of the driver again.
"""

import contextlib
import threading
from collections.abc import Mapping, Sequence

from refold import travel
from refold._core import digest
from refold.cache.result import Result
from refold.engine.evaluate import Deliver
from refold.engine.job import EarlierMerge
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.execute.step_job import StepJob
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import Step
from refold.jobs.sql.plan.windows import Window
from refold.jobs.sql.work import Work

# Each join reads all rows of the other tables, so it takes at least this share as many of its own.
_DRIVER_SHARE = 0.25
# And at least as many as a split of rows of this length holds.
_ROW_BYTES = 128
_LARGE_SIDES = 1_000_000


class JoinJob(StepJob):
    """`sides` are the results of the join's other steps, by their stubs."""

    def __init__(
        self,
        join: Step,
        sides: Mapping[str, Sequence[Result]],
        tables: Mapping[str, Table],
        functions: Functions,
        work: Work,
        label: str,
        window: Window | None,
    ) -> None:
        self._driver, rows = next(iter(join.inputs.items()))
        super().__init__(rows, next(iter(rows.tables)), tables, functions, work, label, window)
        self._join, self._sides = join, sides
        self.merges = True

        side_rows = sum(map(results.count_rows, sides.values()))
        smallest = (work.options.split_size or self.split_limit) // _ROW_BYTES
        self._fewest_rows = max(smallest, _DRIVER_SHARE * side_rows)
        # One join of large tables keeps all cores busy, and several would multiply its memory.
        self._turn = threading.Lock() if side_rows > _LARGE_SIDES else contextlib.nullcontext()

        query = join.sql, work.database.main.bound(join.sql), functions.definitions(join.tree)
        others = [(join.inputs[s].columns, [r.digest for r in found]) for s, found in sides.items()]
        marks = [digest(ascii(part).encode()).hex() for part in (query, others)]
        before = work.run.recall(f"join{self.label}") or marks
        work.run.remember(f"join{self.label}", marks)
        if before[0] != marks[0]:
            work.report.explain(f"the part of the query that joins {self.table.name} changed")
        # Large tables that changed today may do so tomorrow, and then one whole join is cheapest.
        self._joins_early = before[1] == marks[1] or side_rows < smallest
        self.merge_identity = digest(ascii((marks, self._joins_early)).encode())

    def on_worker(self) -> travel.Recipe:
        own = "_join", "_sides", "_driver", "_fewest_rows", "_joins_early"
        return travel.only(self, "work", *self._TRAVELS, *own, _turn=contextlib.nullcontext())

    def evaluate(self, keep: bool, deliver: Deliver | None = None) -> list[Result]:
        return self._joined(super().evaluate(keep, deliver))

    def merge(self, parts: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        rows = results.count_rows(unjoined := _unjoined(parts))
        if not unjoined:
            return _as_joined(self._merge(self._join, parts)) if self._is_worth(parts) else None
        is_enough = rows >= self._fewest_rows or len(unjoined) < len(parts)
        if not (self._joins_early and is_enough and self._shrinks):
            return None
        joined = self._joined(parts)
        return joined[0] if len(joined) == 1 else _as_joined(self._merge(self._join, joined))

    def _joined(self, parts: Sequence[Result]) -> list[Result]:
        """With one result in the place of those that are not yet joined."""
        if not (unjoined := _unjoined(parts)):
            return list(parts)
        join = self._join
        with self._turn, self.work.database.worker() as (connection, _):
            inputs = {
                stub: results.attach(connection, stub, found, join.inputs[stub].columns)
                for stub, found in {**self._sides, self._driver: unjoined}.items()
            }
            sql = syntax.fill(join.sql, inputs)
            new = results.write(connection, sql, join.columns, self.work.new_path())
        self._note_sizes(unjoined, new)
        return [_as_joined(new), *(part for part in parts if "joined" in part.notes)]


def _unjoined(parts: Sequence[Result]) -> list[Result]:
    return [part for part in parts if "joined" not in part.notes]


def _as_joined(result: Result) -> Result:
    return result.noting(joined=True)
