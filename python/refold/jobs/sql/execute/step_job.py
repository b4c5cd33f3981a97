"""One step over one table, as the engine's job."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, MergePolicy
from refold.inputs.tree import Split
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Columns, Connection, Database
from refold.jobs.sql.formats.table import TableReader
from refold.jobs.sql.plan.operators import PARTS, Operator
from refold.serialize import PerProcess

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

    @contextlib.contextmanager
    def over(self, split: Split[Any]) -> Iterator[tuple[Connection, str]]:
        """A connection, and SQL for the query over `split`."""
        sql, stub, columns = split.detail or self.query
        with self.database.value.worker() as worker:
            try:
                rows = self.reader.read(split, columns, worker)
                yield worker, syntax.fill(sql, {stub: rows})
            finally:
                self.reader.format.confirm(split)


class StepMap(NamedTuple):
    """The task that stores a step's rows for one split."""

    source: SplitSource
    columns: Columns
    scratch: Scratch

    def map(self, split: Split[Any]) -> Result:
        with self.source.over(split) as (connection, sql):
            return results.write(connection, sql, self.columns, self.scratch.new_path())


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
        return cls(database.per_process(), step.merge, step.columns, step.over_nothing(), scratch)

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
