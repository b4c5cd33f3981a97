"""Runs a prepared job on the engine, as far as its answer."""

import functools
import sys
from collections.abc import Sequence

from refold.cache.result import Result
from refold.engine.job import Job, Splitting
from refold.inputs.tree import Node
from refold.jobs.hadoop import readings, tasks
from refold.jobs.hadoop.answer import JobAnswer
from refold.jobs.hadoop.prepared import PreparedHadoopJob
from refold.jobs.hadoop.probing import HadoopProbe
from refold.jobs.hadoop.splitting import JobInput
from refold.jobs.hadoop.submission import DeclinedError
from refold.jobs.hadoop.tasks import MapTasks, PlaceUsedError
from refold.probe.probe import note_observed, observed
from refold.probe.verdict import Cause, Verdict
from refold.report.counts import Forecast
from refold.run.changes import Label
from refold.run.evaluator import Phase
from refold.run.run import Run

_AS_HADOOP = "its input is split as Hadoop splits it"


class HadoopComputation:
    """The map side and the reduce side of one job. `label` tells it from its program's others."""

    def __init__(self, prepared: PreparedHadoopJob, label: str, run: Run) -> None:
        self._prepared, self._label, self._run = prepared, label, run
        self._input = JobInput(prepared.job, run.scanner, label)
        self._probe = HadoopProbe(prepared, self._input, run)

    def forecast(self) -> None:
        run, reducer = self._run, self._prepared.reducer
        work = self._map_work(self._allows_lines(self._probe.known()))
        tasks = run.evaluator.forecast(*work, self._labelled("map")).forecast.tasks if work else 0
        reasons = run.explainer.job_changes(reducer, self._labelled("reduce")) if reducer else []
        run.report.explain(*reasons)
        if reducer and (reasons or tasks):
            run.report.foresee(Forecast(seconds=run.notes.last(f"reduce seconds{self._label}")))

    def compute(self) -> JobAnswer:
        prepared, run = self._prepared, self._run
        answer = JobAnswer(mapped := self._map(), self._reduce(mapped))
        for identity in prepared.identities:
            identity.save()
            note_observed(identity, prepared.session.identities.tracing, run.report)
        # It declines the job if two tasks have written one file.
        answer.files()
        return answer

    def _labelled(self, side: str) -> Label:
        return Label(f"{side}{self._label}", changes=self._input.changes)

    def _allows_lines(self, verdict: Verdict) -> bool:
        """Whether text may be cut by its content. Raises unless results may be reused."""
        tracing = self._prepared.session.identities.tracing
        seen = (observed(one, tracing) for one in self._prepared.identities)
        if not (verdict := next(filter(None, seen), verdict)).is_reusable:
            raise DeclinedError(verdict.reason("job", "it runs on Hadoop's local runner"))
        if verdict.cause is Cause.SPLITS:
            self._run.report.note_reason(verdict.reason("job", _AS_HADOOP))
        return not verdict.cause

    def _map_work(self, by_lines: bool) -> tuple[Node, Job] | None:
        prepared = self._prepared
        looks = readings.looks_of(prepared.mapper)
        if by_lines and readings.NUMBER in looks and self._input.has_text:
            self._run.report.note_reason(f"the mapper asks for its task's number, so {_AS_HADOOP}")
            by_lines = False
        if not (root := self._input.tree(by_lines, looks)):
            return None
        merges = by_lines and self._input.has_text and prepared.job.has_combiner
        mapping = MapTasks(prepared.side(prepared.mapper), prepared.job.for_lines, looks)
        return root, mapping.job(prepared.mapper, root.size, merges and bool(prepared.reducer))

    def _map(self) -> Sequence[Result]:
        """It starts again with another tree if a task or the probe finds this one unfit."""
        verdict = self._probe.verdict()
        while work := self._map_work(by_lines := self._allows_lines(verdict)):
            try:
                done = self._run.evaluator.evaluate(*work, self._labelled("map"))
            except PlaceUsedError as error:
                self._prepared.note_looks(error.looks())
                continue
            if not (by_lines and verdict.blank):
                return done.results
            if not (verdict := self._probe.after_blank_sample(*work)).cause:
                return done.results
        return []

    def _reduce(self, mapped: Sequence[Result]) -> Sequence[Result]:
        prepared, run = self._prepared, self._run
        if not (prepared.reducer and (root := tasks.partitions_of(mapped, prepared.job.reducers))):
            return []
        reduce = functools.partial(tasks.reduce, prepared.side(prepared.reducer))
        job = Job(prepared.reducer, reduce, splitting=Splitting(sys.maxsize))
        done = run.evaluator.evaluate(root, job, self._labelled("reduce"), phase=Phase.FINISH)
        run.notes.remember(f"reduce seconds{self._label}", done.counts.seconds_from_scratch)
        return done.results
