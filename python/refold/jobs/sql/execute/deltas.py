"""Runs a step by its delta rule, over the rows that have changed since its state was stored."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from refold import _core
from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.executor import Executor, each
from refold.inputs.tree import Split
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import FATAL, Columns, Connection
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.step_job import SplitSource
from refold.jobs.sql.formats.rows import RowDelta, SelectedPiece, TableRows, splits_of
from refold.jobs.sql.plan.deltas import (
    ADDED,
    OLD,
    REMOVED,
    DeltaRule,
    GroupsRule,
    RowsRule,
    TopRule,
    rule_of,
)
from refold.jobs.sql.plan.group_state import DOUBT
from refold.jobs.sql.plan.operators import Operator
from refold.report.counts import Counts

# With a delta of more than this share of the rows, evaluating them all costs less.
_LARGEST_DELTA = 0.6
# Rows are put in order in memory.
_MOST_ORDERED = 16_000_000


class _StepState(NamedTuple):
    """A rule's state, for one version of a table."""

    version: int
    # The result's digest in hex, and its notes. Without one, the rule has proved not to serve.
    result: tuple[str, dict[str, Any]] | None
    # What evaluating all rows has taken.
    seconds: float


# By a step's identity and a table's key.
_STATE = EntryKind("state", lambda fields: fields and _StepState._make(fields))


class DeltaServices(NamedTuple):
    """The services with which rules are run."""

    database: Database
    cache: Cache
    executor: Executor


class DeltaStep:
    """The run of one table's turn in a step by its delta rule. The step has this `identity`.

    The rule takes over from the tree once the table's change is scattered, and then stays in charge
    for as long as it can go on from its state.
    """

    def __init__(
        self, step: Operator, stub: str, identity: bytes, rows: TableRows, services: DeltaServices
    ) -> None:
        self._step, self._stub, self._rows = step, stub, rows
        self._database, self._cache, self._executor = services
        self._entry = self._cache.entry(_STATE, identity, rows.key)
        self._state = self._entry.load()
        self.counts = Counts()

    @functools.cached_property
    def delta(self) -> RowDelta | None:
        """That since its state was stored, if that is at hand and worth going on from."""
        state, version = self._state, self._rows.version
        if not (state and version and (delta := self._rows.delta(state.version))):
            return None
        is_small = delta.added.rows + delta.removed.rows <= _LARGEST_DELTA * version.rows
        return delta if is_small and self._old else None

    @functools.cached_property
    def _old(self) -> list[Result] | None:
        return (
            self._cache.fetch([self._state.result]) if self._state and self._state.result else None
        )

    @functools.cached_property
    def rule(self) -> DeltaRule | None:
        """None if the tree is to take this turn."""
        is_unfit = self._state and not self._state.result
        if is_unfit or not (self._rows.is_scattered or self.delta):
            return None
        with self._database.worker() as connection:
            return rule_of(self._step, connection)

    def run(self) -> list[Result] | None:
        """None if the tree is to take this turn, as when the rule meets an error."""
        state, version = self._state, self._rows.version
        assert version
        assert version.id is not None
        if state and state.version == version.id and self._old:
            self.counts = Counts(tasks_reused=1, seconds_from_scratch=state.seconds)
            return self._old
        if not (rule := self.rule):
            return None
        started, new = time.perf_counter(), None
        try:
            if state and self._old and self.delta:
                new, seconds = self._patched(rule, self._old, *self.delta), state.seconds
                self.counts = self.counts.plus(Counts(tasks_reused=int(bool(new))))
            if not new and self._rows.is_scattered:
                new = self._patched(rule, [], version.live(), None)
                seconds = time.perf_counter() - started
        except FATAL:
            raise
        except (duckdb.Error, UnsupportedError, _core.InvalidError):
            new = None
        if not new:
            self._entry.save(None)
            return None
        self._cache.add(new)
        is_fit = new.notes["rows"] <= _MOST_ORDERED or not isinstance(rule, RowsRule)
        listed = (new.digest.hex(), new.notes) if is_fit else None
        self._entry.save(_StepState(version.id, listed, seconds), [new.digest] * is_fit)
        self.counts = self.counts.plus(Counts(seconds_from_scratch=seconds))
        return [new]

    def _patched(
        self,
        rule: DeltaRule,
        old: list[Result],
        added: _core.RowSelection,
        removed: _core.RowSelection | None,
    ) -> Result | None:
        """None if all rows must be evaluated again."""
        if isinstance(rule, RowsRule):
            return self._in_order(rule, [*old, *self._evaluated((rule.query, added))[0]])
        less = rule.unlimited if isinstance(rule, TopRule) else rule.query
        parts = self._evaluated((rule.query, added), (less, removed))
        if isinstance(rule, TopRule):
            return self._top(rule, old, *parts)
        new = self._combined(rule, rule.combined, old, *parts)
        if not (old and self._has_doubts(rule, new)):
            return new
        if not (self._rows.is_scattered and self._rows.version):
            return None
        [again] = self._evaluated((rule.doubted, self._rows.version.live()), state=(rule, new))
        return self._combined(
            rule, syntax.fill(rule.combined, {OLD: rule.trusted}), [new], again, []
        )

    def _in_order(self, rule: RowsRule, parts: Sequence[Result]) -> Result:
        assert self._rows.version
        if not parts:
            return self._written(results.no_rows(rule.query.columns), rule.query.columns, {})
        if results.count_rows(parts) > 4 * _MOST_ORDERED:
            raise UnsupportedError("there are too many rows to put in order")
        path = self._cache.scratch.new_path()
        rows = self._rows.version.in_order([part.path for part in parts], path)
        return Result.of(path, {"rows": rows})

    def _top(
        self, rule: TopRule, old: list[Result], added: list[Result], removed: list[Result]
    ) -> Result | None:
        had_all, columns = not old or old[0].notes["has_all"], self._step.columns
        inputs = {OLD: (old, columns), ADDED: (added, columns), REMOVED: (removed, columns)}
        new = self._written(rule.from_all if had_all else rule.from_some, columns, inputs)
        has_all = had_all and new.notes["rows"] < rule.kept
        return new.noting(has_all=has_all) if has_all or new.notes["rows"] >= rule.wanted else None

    def _combined(
        self,
        rule: GroupsRule,
        sql: str,
        old: list[Result],
        added: list[Result],
        removed: list[Result],
    ) -> Result:
        columns = rule.query.columns
        inputs = {OLD: (old, _kept(rule)), ADDED: (added, columns), REMOVED: (removed, columns)}
        return self._written(sql, rule.columns, inputs)

    def _has_doubts(self, rule: GroupsRule, state: Result) -> bool:
        with self._database.worker() as connection:
            source = results.attach(connection, OLD, [state], _kept(rule))
            return bool(connection.rows(f"SELECT 1 FROM {source} WHERE {DOUBT} LIMIT 1"))

    def _written(
        self, sql: str, columns: Columns, inputs: Mapping[str, tuple[Sequence[Result], Columns]]
    ) -> Result:
        with self._database.worker() as connection:
            parts = {stub: results.attach(connection, stub, *one) for stub, one in inputs.items()}
            self.counts = self.counts.plus(Counts(merges_run=1))
            return results.write(
                connection, syntax.fill(sql, parts), columns, self._cache.scratch.new_path()
            )

    def _evaluated(
        self,
        *queries: tuple[Operator, _core.RowSelection | None],
        state: tuple[GroupsRule, Result] | None = None,
    ) -> list[list[Result]]:
        """The results of each query over its rows. The queries may look at a `state`."""

        def write(columns: Columns, connection: Connection, sql: str) -> Result:
            if state:
                old = results.attach(connection, OLD, [state[1]], _kept(state[0]))
                sql = syntax.fill(sql, {OLD: old})
            return results.write(connection, sql, columns, self._cache.scratch.new_path())

        tasks = []
        for query, selection in queries:
            source = SplitSource.of(query, self._stub, self._database)
            run = functools.partial(source.run, work=functools.partial(write, query.columns))
            splits = self._splits(selection) if selection else []
            tasks.append([functools.partial(run, split) for split in splits])
        done = each([task for some in tasks for task in some], self._executor)
        evaluated = sum(rows for _, rows in done)
        self.counts = self.counts.plus(Counts(rows_evaluated=evaluated, tasks_run=len(done)))
        found = (result for result, _ in done)
        return [[next(found) for _ in some] for some in tasks]

    def _splits(self, selection: _core.RowSelection) -> list[Split[Any]]:
        """The pieces of one split agree in the columns that come from their paths."""
        table, used, _ = self._step.scans[self._stub]
        splits = []
        for some in splits_of(selection, self._executor.workers):
            by_context: dict[bytes, list[SelectedPiece]] = {}
            for rows in some:
                context = json.dumps([None, table.from_path.texts(rows.partition, used)]).encode()
                by_context.setdefault(context, []).append(SelectedPiece(rows, context, rows.size))
            splits += [Split[Any](pieces, b"") for pieces in by_context.values()]
        return splits


def _kept(rule: GroupsRule) -> Columns:
    """The columns of its state, with no type for the step's own, which it never reads."""
    own = {name for name, _ in rule.query.columns} | {DOUBT}
    return [(name, kind if name in own else "") for name, kind in rule.columns]
