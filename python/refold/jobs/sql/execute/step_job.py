"""One step over one table, as the engine's job."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from refold._core import digest
from refold.cache.result import Result
from refold.engine.evaluate import Deliver
from refold.engine.job import EarlierMerge, Split
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Worker
from refold.jobs.sql.execute.job import TableJob, step_parts
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import PARTS, Step, over_nothing
from refold.jobs.sql.plan.windows import Window
from refold.jobs.sql.work import Work

# Below this many results, a merge's start-up costs more than it saves the last step.
_FEWEST_MERGED = 8
# A merge of more rows than this goes on only while merges keep less than this share of them.
_MANY_ROWS, _SHRINKS_TO = 50_000, 0.6

_REASONS = {
    "query": "the part of the query that reads {} changed",
    "columns": "the columns, types or options of {} changed",
    "settings": "a setting, the time zone or DuckDB's version changed",
    "parameters": "a parameter in the part of the query that reads {} changed",
    "macros": "a macro in the part of the query that reads {} changed",
}


class StepJob(TableJob):
    """`stub` says which of the step's tables has its turn."""

    _TRAVELS: ClassVar[tuple[str, ...]] = "table", "_step", "_stub", "_shrinks", "_tables"

    def __init__(
        self,
        step: Step,
        stub: str,
        tables: Mapping[str, Table],
        functions: Functions,
        work: Work,
        label: str,
        window: Window | None = None,
    ) -> None:
        own, used = step.tables[stub]
        self.table = table = tables[own]
        self.label = label + table.label
        self.root = window.tree() if window else table.tree(used)
        self.merges = step.merge is not None
        self._step, self._stub, self._shrinks = step, stub, True
        self._tables, self._window = tables, window

        parts = step_parts(window.bare if window else step, stub, tables, functions)
        self.marks = {name: digest(ascii(part).encode())[:8].hex() for name, part in parts.items()}
        before = work.run.recall(f"step{self.label}") or self.marks
        changed = [name for name, mark in self.marks.items() if before[name] != mark]
        reasons = [_REASONS[name].format(table.name) for name in changed]
        limit = window.split_limit if window else table.split_limit()
        super().__init__(work, parts, limit, table.shares_splits(used), reasons)
        if window:
            self.verdicts = window.choose

    def evaluate(self, keep: bool, deliver: Deliver | None = None) -> list[Result]:
        run, why = self.work.run, self.table.changes
        if not keep:
            return run.evaluate_once(self.root, self)
        run.remember(f"step{self.label}", self.marks)
        if self._window:
            whole = self._step.sql, self.work.database.main.bound(self._step.sql)
            run.remember(f"window{self.label}", now := digest(ascii(whole).encode())[:8].hex())
            if run.recall(f"window{self.label}") not in (None, now):
                why = why._replace(code=[f"the window over {self.table.name}"])
        return run.evaluate(self.root, self, self.label, why, deliver)

    def query(self, split: Split, worker: Worker) -> str:
        step: Step = split.detail or self._step
        rows = self.table.read(split, step.tables[self._stub][1], worker)
        return syntax.fill(over_nothing(step, self._tables, self._stub), {self._stub: rows})

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self._map(split) for split in splits]

    def _map(self, split: Split) -> Result:
        with self.work.database.worker() as worker:
            try:
                sql = self.query(split, worker)
                return results.write(
                    worker.connection, sql, self._step.columns, self.work.new_path()
                )
            finally:
                self.table.confirm(split)

    def merge(self, parts: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        return self._merge(self._step, parts) if self._is_worth(parts) else None

    def _is_worth(self, parts: Sequence[Result]) -> bool:
        is_cheap = self._shrinks or results.count_rows(parts) <= _MANY_ROWS
        return len(parts) >= _FEWEST_MERGED and is_cheap

    def _merge(self, step: Step, parts: Sequence[Result]) -> Result:
        assert step.merge
        with self.work.database.worker() as (connection, _):
            empty = over_nothing(step, self._tables)
            source = results.attach(connection, PARTS, parts, step.columns, empty)
            sql = syntax.fill(step.merge, {PARTS: source})
            merged = results.write(connection, sql, step.columns, self.work.new_path())
        self._note_sizes(parts, merged)
        return merged

    def _note_sizes(self, parts: Sequence[Result], merged: Result) -> None:
        rows = results.count_rows(parts)
        if rows > _MANY_ROWS and merged.notes["rows"] > _SHRINKS_TO * rows:
            self._shrinks = False
