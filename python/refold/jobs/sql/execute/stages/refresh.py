"""Brings a stage up to date: it is reused, patched by its rule, or run whole."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from refold import text
from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import FATAL, first_line
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.compare import succession
from refold.jobs.sql.execute.stages.costs import StageCosts
from refold.jobs.sql.execute.stages.inputs import (
    DatabaseInput,
    FileInput,
    InputColumns,
    InputMark,
    PendingRows,
    StageInput,
    StageRows,
)
from refold.jobs.sql.execute.stages.patch import StagePatch
from refold.jobs.sql.execute.stages.storage import StageFiles, StageStore
from refold.jobs.sql.execute.stages.terms import TermEvaluator
from refold.jobs.sql.execute.stages.work import NoGainError, WorkTables
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.plan.stages.stage import SourceUse, Stage
from refold.report.counts import Counts, Forecast
from refold.report.report import Report
from refold.report.stages import PATCHED, REUSED, WHOLE, StageRun


class _StoredStage(NamedTuple):
    """A stage as the last run on it left it."""

    files: StageFiles
    inputs: Sequence[InputMark]
    costs: StageCosts

    @classmethod
    def revived(cls, fields: Any) -> "_StoredStage":
        files, inputs, measured = fields
        return cls(
            StageFiles.revived(files), [*map(InputMark._make, inputs)], StageCosts(*measured)
        )


# By the stage's key.
_STAGE = EntryKind("stage", _StoredStage.revived)


class StageServices(NamedTuple):
    """The services with which a session's stages are kept."""

    cache: Cache
    store: StageStore
    tables: WorkTables
    # The streams of file tables' versions and deltas.
    selected: TableStreams
    report: Report
    threads: int


class Refresher:
    """The stages of one statement. If it `is_dry`, it only tells what it would do."""

    def __init__(self, services: StageServices, is_dry: bool) -> None:
        self._services, self._is_dry = services, is_dry
        self._done: dict[bytes, StageInput] = {}

    def inputs(
        self, uses: Mapping[str, SourceUse]
    ) -> tuple[dict[str, InputColumns], list[StageRun]]:
        """With what has been done for the stages among them."""
        found, runs = {}, list[StageRun]()
        for stub, use in uses.items():
            source = use.source
            if isinstance(source, Stage):
                if source.identity(()) not in self._done:
                    runs.append(self.refresh(source)[1])
                source = self._done[source.identity(())]
            assert isinstance(source, StageInput)
            found[stub] = InputColumns(source, use.names)
        return found, runs

    def refresh(self, stage: Stage, whole: str | None = None) -> tuple[StageInput, StageRun]:
        """`whole` is another query for all its rows, if there is a better one."""
        inputs, below = self.inputs(stage.inputs)
        for one in inputs.values() if stage.rule else ():
            if isinstance(one.input, FileInput):
                one.input.follow()
        turn, started = _Refresh(stage, inputs, self._services), time.perf_counter()
        try:
            rows, run = turn.foresee() if self._is_dry else turn.run(whole)
        finally:
            self._services.tables.clear()
        self._done[stage.identity(())] = rows
        return rows, run._replace(seconds=time.perf_counter() - started, below=below)


class _Refresh:
    """One stage in one run, once its `inputs` are up to date."""

    def __init__(
        self, stage: Stage, inputs: Mapping[str, InputColumns], services: StageServices
    ) -> None:
        self._stage, self._inputs, self._services = stage, inputs, services
        self._store, self._entry = services.store, services.cache.entry(_STAGE, stage.key)
        self._seen, last = [one.seen() for one in inputs.values()], self._entry.load()
        self._old = last.files if last and self._store.open(last.files) else None
        self._costs = last.costs if last else StageCosts(0)
        # By their stubs, the inputs that have changed, as the stage last saw them.
        before = zip(inputs, last.inputs if last else (), self._seen, strict=False)
        self._changed = {stub: old for stub, old, new in before if old.content != new.content}

    def run(self, whole: str | None) -> tuple[StageInput, StageRun]:
        if self._old and not self._changed:
            return self._kept(self._old, self._old), self._told(REUSED)
        started = time.perf_counter()
        if not (why := self._obstacle()):
            try:
                return self._patched()
            except NoGainError as error:
                why = str(error)
            except FATAL:
                raise
            except duckdb.Error as error:
                why = f"its rule failed: {first_line(error)}"
            finally:
                self._services.selected.end_statement()
                self._services.tables.clear()
        return self._whole(whole, why, wasted=time.perf_counter() - started)

    def foresee(self) -> tuple[StageInput, StageRun]:
        if (old := self._old) and not self._changed:
            return StageRows(self._stage, self._store, old), self._told(REUSED)
        why = self._obstacle()
        seconds = self._costs.whole_seconds if old and why else None
        self._services.report.foresee(Forecast(size=self._to_read(bool(why)), seconds=seconds))
        has_delta = bool(old and (not why or old.latest.rows <= costs.MOST_COMPARED))
        told = self._told(WHOLE if why else PATCHED, why or f"{self._changed_names()} changed")
        return PendingRows(self._stage, has_delta), told

    def _to_read(self, is_whole: bool) -> int:
        """The bytes of files that a run would count for this stage."""
        if is_whole:
            return sum(one.input.counts().computed_bytes for one in self._inputs.values())
        changed = ((self._inputs[stub].input, old.version) for stub, old in self._changed.items())
        return sum(delta.size for one, since in changed if since and (delta := one.since(since)))

    def _obstacle(self) -> str:
        """Why its rule is not tried, if so."""
        if not self._old:
            return "no earlier run has stored it"
        if all(isinstance(one.input, DatabaseInput) for one in self._inputs.values()):
            return "DuckDB holds it, so it is compared with its last version"
        if not self._stage.rule:
            return f"{self._changed_names()} changed, and it has no rule"
        for stub, old in self._changed.items():
            if not (source := self._inputs[stub].input).may_have_delta(old.version):
                return f"{source.name} has no delta since it last ran"
        return "its rule has been slower than a whole run" if self._costs.rest else ""

    def _whole(self, sql: str | None, why: str, wasted: float) -> tuple[StageInput, StageRun]:
        stage, services, started = self._stage, self._services, time.perf_counter()
        if not sql:
            now = {stub: one.now(in_order=not stage.rule) for stub, one in self._inputs.items()}
            sql = syntax.fill(stage.sql, now)
            for one in self._inputs.values():
                services.report.add(one.input.counts())
        rows_in = sum(one.input.rows for one in self._inputs.values())
        base = self._store.write(sql, stage.stored, rows_in)
        services.report.add(Counts(rows_evaluated=services.selected.end_statement()))
        self._costs = self._costs.after_whole(time.perf_counter() - started, wasted)
        rows = self._kept(*succession(stage, self._old, base, self._store, services.tables))
        return rows, self._told(WHOLE, why)._replace(rows_in=rows_in, rows_out=base.rows)

    def _patched(self) -> tuple[StageInput, StageRun]:
        stage, old, store, started = self._stage, self._old, self._store, time.perf_counter()
        assert old
        terms = self._terms()
        patch = StagePatch(stage, store.rows(old, stage.stored), old.latest.rows, terms)
        changes = patch.changes() if terms.deltas else None
        files = past = store.with_log(old, stage.stored, changes) if changes else old
        self._costs = self._costs.after_patch(time.perf_counter() - started)
        if past.is_worn:
            files = store.rebased(past, stage.stored)
        rows_in = {self._inputs[stub].input: delta.rows for stub, delta in terms.deltas.items()}
        of_files = sum(rows for one, rows in rows_in.items() if isinstance(one, FileInput))
        size = sum(delta.size for delta in terms.deltas.values())
        self._services.report.add(Counts(rows_evaluated=of_files, computed_bytes=size))
        rows_out = past.latest.added + past.latest.removed if changes else 0
        told = self._told(PATCHED, f"{self._changed_names()} changed")
        return self._kept(files, past), told._replace(
            rows_in=sum(rows_in.values()), rows_out=rows_out
        )

    def _terms(self) -> TermEvaluator:
        """Raises `NoGainError` if they would cost too much. A new order alone is no change."""
        assert self._stage.rule
        inputs, changed = self._inputs, self._changed.items()
        found = {stub: inputs[stub].input.since(old.version or "") for stub, old in changed}
        deltas = {stub: delta for stub, delta in found.items() if delta and delta.rows}
        terms = TermEvaluator(inputs, deltas, self._services.tables)
        if sum(delta.rows for delta in deltas.values()) > terms.most_rows:
            raise NoGainError(f"too much of {self._changed_names()} has changed")
        passing = terms.passing_seconds(self._stage.rule.rows)
        if not self._costs.outweighs(passing / self._services.threads):
            raise NoGainError("its rule would read its inputs too often")
        return terms

    def _kept(self, files: StageFiles, past: StageFiles) -> StageInput:
        for one in self._inputs.values():
            one.input.confirm()
        stored = _StoredStage(files, self._seen, self._costs)
        self._entry.save(stored, map(bytes.fromhex, files.digests))
        for old in filter(None, (past, self._old)):
            self._store.discard(old, files)
        self._store.pasts.setdefault(files.latest.id, past)
        return StageRows(self._stage, self._store, files)

    def _changed_names(self) -> str:
        names = dict.fromkeys(self._inputs[stub].input.name for stub in self._changed)
        return text.some([*names], most=3)

    def _told(self, outcome: str, why: str = "") -> StageRun:
        return StageRun(self._stage.name, outcome, why, whole_seconds=self._costs.whole_seconds)
