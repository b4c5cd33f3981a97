"""One step over one table, as the engine's job."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, MergePolicy
from refold.inputs.tree import Split
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.formats.table import TableReader
from refold.jobs.sql.plan.operators import PARTS, Operator
from refold.serialize import PerProcess

T = TypeVar("T")

# Below this many results, a merge's start-up costs more than it saves the last step.
_FEWEST_MERGED = 8
# A merge of more rows than this goes on only while merges keep less than this share of them.
_MANY_ROWS, _SHRINKS_TO = 50_000, 0.6


class SplitQuery(NamedTuple):
    """A step's query in the turn of one table, with a `stub` for the split and its `columns`."""

    sql: str
    stub: str
    columns: Sequence[str]

    @classmethod
    def of(cls, step: Operator, stub: str) -> "SplitQuery":
        return cls(step.over_nothing(but=stub), stub, step.scans[stub].columns)


class SplitSource(NamedTuple):
    """The part of a task that puts a split into a query. A split's detail is another query."""

    database: PerProcess[Database]
    reader: TableReader
    query: SplitQuery

    @classmethod
    def of(cls, step: Operator, stub: str, database: Database) -> "SplitSource":
        return cls(database.per_process(), step.scans[stub].table.reader, SplitQuery.of(step, stub))

    def run(self, split: Split[Any], work: Callable[[Connection, str], T]) -> tuple[T, int]:
        """`work` gets a connection, and SQL for the query over `split`. With its value come the
        rows that were evaluated."""
        sql, stub, columns = split.detail or self.query
        with self.database.value.worker() as worker:
            rows = self.reader.read(split, columns, worker)
            try:
                value = work(worker, syntax.fill(sql, {stub: rows.sql}))
            finally:
                evaluated = rows.confirm()
        return value, evaluated


class StepMap(NamedTuple):
    """The task that stores a step's rows for one split."""

    source: SplitSource
    columns: Columns
    scratch: Scratch

    def map(self, split: Split[Any]) -> Result:
        write = functools.partial(results.write, columns=self.columns, path=self.scratch.new_path())
        result, evaluated = self.source.run(split, write)
        return result.noting(evaluated=evaluated)


class StepMerge(NamedTuple):
    """The task that makes one result of several. `empty` is the step's query over no rows."""

    database: PerProcess[Database]
    sql: str
    columns: Columns
    empty: str
    scratch: Scratch

    @classmethod
    def of(cls, step: Operator, database: Database, scratch: Scratch) -> "StepMerge | None":
        if step.merge is None:
            return None
        return cls(database.per_process(), step.merge, step.columns, step.model(), scratch)

    def merge(self, parts: Sequence[Result], _: EarlierMerge | None = None) -> Result:
        with self.database.value.worker() as connection:
            source = results.attach(connection, PARTS, parts, self.columns, self.empty)
            sql = syntax.fill(self.sql, {PARTS: source})
            return results.write(connection, sql, self.columns, self.scratch.new_path())


class StepMerges(MergePolicy):
    """The policy for a step: merge many results, and large ones only while that shrinks them."""

    def __init__(self) -> None:
        self.shrinks = True

    def is_worth(self, parts: Sequence[Result]) -> bool:
        is_cheap = self.shrinks or results.count_rows(parts) <= _MANY_ROWS
        return len(parts) >= _FEWEST_MERGED and is_cheap

    def learn(self, parts: Sequence[Result], merged: Result) -> None:
        rows = results.count_rows(parts)
        if rows > _MANY_ROWS and merged.notes["rows"] > _SHRINKS_TO * rows:
            self.shrinks = False
