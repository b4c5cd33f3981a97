"""Brings a stage up to date: it is reused, patched by its rule, or run whole."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from refold import text
from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import FATAL, first_line
from refold.jobs.sql.execute.stages import costs, work
from refold.jobs.sql.execute.stages.costs import StageCosts
from refold.jobs.sql.execute.stages.inputs import (
    FileInput,
    InputColumns,
    InputDelta,
    InputMark,
    PendingRows,
    StageInput,
    StageRows,
)
from refold.jobs.sql.execute.stages.patch import StagePatch
from refold.jobs.sql.execute.stages.storage import PLACE, StageFiles, StageStore, listed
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

    def readings(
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
        inputs, below = self.readings(stage.inputs)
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
        self._stage, self._inputs, self._services, self._store = (
            stage,
            inputs,
            services,
            services.store,
        )
        self._entry = services.cache.entry(_STAGE, stage.key)
        self._seen, last = [one.seen() for one in inputs.values()], self._entry.load()
        self._last = last if last and self._store.open(last.files) else None
        # By their stubs, the inputs that have changed, as the stage last saw them.
        before = zip(inputs, self._last.inputs if self._last else (), self._seen, strict=False)
        self._changed = {stub: old for stub, old, new in before if old.content != new.content}
        self._rows_in = sum(one.input.rows for one in inputs.values())

    def run(self, whole: str | None) -> tuple[StageInput, StageRun]:
        if (last := self._last) and not self._changed:
            return self._kept(last.files, last.files, last.costs), self._told(REUSED, last.costs)
        started, selected = time.perf_counter(), self._services.selected
        if not (why := self._obstacle()):
            try:
                return self._patched()
            except FATAL:
                raise
            except (NoGainError, duckdb.Error) as error:
                why = (
                    str(error)
                    if isinstance(error, NoGainError)
                    else f"its rule failed: {first_line(error)}"
                )
            finally:
                selected.end_statement()
                self._services.tables.clear()
        wasted, started = time.perf_counter() - started, time.perf_counter()
        now = {
            stub: one.now(not self._stage.rule) for stub, one in self._inputs.items() if not whole
        }
        base = self._store.write(
            whole or syntax.fill(self._stage.sql, now), self._stage.stored, self._rows_in
        )
        self._services.report.add(Counts(rows_evaluated=selected.end_statement()))
        measured = (last.costs if last else StageCosts(0)).after_whole(
            seconds := time.perf_counter() - started
        )
        measured = measured if measured.rest else measured.after_patch(wasted + seconds)
        rows = self._kept(*self._compared(StageFiles.of_base(base)), measured)
        return rows, self._told(WHOLE, measured, why)._replace(
            rows_in=self._rows_in, rows_out=base.rows
        )

    def foresee(self) -> tuple[StageInput, StageRun]:
        if (last := self._last) and not self._changed:
            return StageRows(self._stage, self._store, last.files), self._told(REUSED, last.costs)
        why, measured = self._obstacle(), last.costs if last else StageCosts(0)
        self._services.report.foresee(
            Forecast(seconds=measured.whole_seconds if last and why else None)
        )
        has_delta = bool(last and (not why or last.files.latest.rows <= costs.MOST_COMPARED))
        return PendingRows(self._stage, has_delta), self._told(
            WHOLE if why else PATCHED, measured, why
        )

    def _obstacle(self) -> str | None:
        """Why its rule is not tried."""
        if not self._last:
            return "no earlier run has stored it"
        if not self._stage.rule:
            return f"{self._changed_names()} changed, and it has no rule"
        for stub, old in self._changed.items():
            if not (source := self._inputs[stub].input).may_have_delta(old.version):
                return f"{source.name} has no delta since it last ran"
        return "its rule has been slower than a whole run" if self._last.costs.rest else None

    def _patched(self) -> tuple[StageInput, StageRun]:
        stage, last, store, started = self._stage, self._last, self._store, time.perf_counter()
        assert last
        assert stage.rule
        deltas = self._deltas()
        terms = TermEvaluator(self._inputs, deltas, self._services.tables)
        if (rows_in := sum(one.rows for one in deltas.values())) > terms.most_rows:
            raise NoGainError(f"too much of {self._changed_names()} has changed")
        if not last.costs.outweighs(terms.rows_passed(stage.rule.rows), self._services.threads):
            raise NoGainError("its rule would read its inputs too often")
        patch = StagePatch(
            stage, store.rows(last.files, stage.stored), last.files.latest.rows, terms
        )
        changes = patch.changes() if deltas else None
        files = past = store.with_log(last.files, stage.stored, changes) if changes else last.files
        measured = last.costs.after_patch(time.perf_counter() - started)
        if past.is_worn:
            rows = f"SELECT {listed(stage.stored)} FROM {store.rows(past, stage.stored)}"
            files = StageFiles.of_base(
                store.write(rows, stage.stored, past.latest.rows), past.latest.id
            )
        of_files = (
            one.rows
            for stub, one in deltas.items()
            if isinstance(self._inputs[stub].input, FileInput)
        )
        self._services.report.add(Counts(rows_evaluated=sum(of_files)))
        rows_out = past.latest.added + past.latest.removed if changes else 0
        told = self._told(PATCHED, measured, f"{self._changed_names()} changed")
        return self._kept(files, past, measured), told._replace(rows_in=rows_in, rows_out=rows_out)

    def _deltas(self) -> dict[str, InputDelta]:
        """A new order alone is no change to a stage with a rule."""
        found = {
            stub: self._inputs[stub].input.since(old.version or "")
            for stub, old in self._changed.items()
        }
        return {stub: delta for stub, delta in found.items() if delta and delta.rows}

    def _compared(self, new: StageFiles) -> tuple[StageFiles, StageFiles]:
        """Its files and its past. A small stage that has run whole gets a delta all the same."""
        last, stage, store, tables = self._last, self._stage, self._store, self._services.tables
        if not last or max(last.files.latest.rows, new.latest.rows) > costs.MOST_COMPARED:
            return new, new
        columns = stage.stored
        before, after = (store.rows(one, columns) for one in (last.files, new))
        parts = work.weighted(after, columns, 1), work.weighted(before, columns, -1, PLACE)
        changes, count = tables.table(work.netted(parts, columns, has_places=True))
        if not count and stage.has_order:
            numbered = [*columns, (f"{syntax.RESERVED}number", "BIGINT")]
            sides = (
                work.weighted(results.renamed(f"FROM {rows}", numbered), numbered, w)
                for rows, w in ((after, 1), (before, -1))
            )
            _, count = tables.table(work.netted(sides, numbered, has_places=False))
        past = store.with_log(last.files, columns, changes) if count else last.files
        files = StageFiles.of_base(new.base, past.latest.id) if count else past
        store.discard(new, files)
        return files, past

    def _kept(self, files: StageFiles, past: StageFiles, measured: StageCosts) -> StageInput:
        if (now := _StoredStage(files, self._seen, measured)) != self._last:
            self._entry.save(now, map(bytes.fromhex, files.digests))
        for old in (past, *([self._last.files] if self._last else [])):
            self._store.discard(old, files)
        self._store.pasts.setdefault(files.latest.id, past)
        return StageRows(self._stage, self._store, files)

    def _changed_names(self) -> str:
        return text.some(
            [*dict.fromkeys(self._inputs[stub].input.name for stub in self._changed)], most=3
        )

    def _told(self, outcome: str, measured: StageCosts, why: str | None = None) -> StageRun:
        return StageRun(self._stage.name, outcome, why or "", whole_seconds=measured.whole_seconds)
