"""Runs jobs on the engine, and tells the user and the next run what was done."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.engine.evaluate import Deliver, Evaluated, Evaluation, Planned
from refold.engine.executor import Executor
from refold.engine.job import Job
from refold.engine.plan import Map, Step, distinct
from refold.engine.sizing import Sizing
from refold.errors import ReaderGoneError, RefoldError
from refold.inputs.tree import Node, tree_over
from refold.options import Options
from refold.report.counts import Counts
from refold.report.progress import Progress
from refold.report.report import Report
from refold.run.changes import ONLY_JOB, Explainer, Label
from refold.run.deadline import Deadline
from refold.run.notes import Notes
from refold.watch import ahead
from refold.watch.ahead import Lookahead

# By a job and a node, whether it was merged ahead.
_PREPARED = EntryKind[bool]("prepared")


class Phase(enum.Enum):
    """The part of a run that a job belongs to, which decides how the report counts it."""

    # It only describes the input, or fetches what is stored. Like the scan, it is not computing.
    SURVEY = enum.auto()
    MAP = enum.auto()
    # It maps parsed columns. Their bytes count as computed where they are parsed.
    MAP_PARSED = enum.auto()
    # It turns results into output, as reducers do.
    FINISH = enum.auto()


class Evaluator:
    """The runner of one run's jobs on the engine."""

    def __init__(
        self,
        cache: Cache,
        options: Options,
        executor: Executor,
        report: Report,
        notes: Notes,
        explainer: Explainer,
        deadline: Deadline,
        lookahead: Lookahead | None,
    ) -> None:
        self._cache, self._options, self._executor, self._report = cache, options, executor, report
        self._notes, self._explainer, self._lookahead = notes, explainer, lookahead
        self._monitor = _RunMonitor(report.progress, deadline)
        # That of the latest job in the map phase.
        self.split_limit = 0

    def plan(self, root: Node, job: Job) -> Planned:
        """What `evaluate` would do. The user is told nothing."""
        return self._evaluation(root, job).plan()

    def forecast(
        self,
        root: Node,
        job: Job,
        label: Label = ONLY_JOB,
        computed: Callable[[Sequence[Any]], int] | None = None,
    ) -> Planned:
        """Tell the user what `evaluate` would do, and why.

        If not all of a split's bytes count as `computed`, that gives how many do of some pieces.
        """
        planned = self.plan(self._with_prepared(root, job, label), job)
        forecast = planned.forecast
        if computed:
            splits = (step.node for step in distinct(planned.steps) if isinstance(step, Map))
            forecast = forecast._replace(size=sum(computed(node.pieces()) for node in splits))
        self._report.foresee(forecast)
        self._note_limit(planned.split_limit)
        if planned.forecast.tasks:
            self._explainer.explain(job.identity, label)
        return planned

    def evaluate(
        self,
        root: Node,
        job: Job,
        label: Label = ONLY_JOB,
        deliver: Deliver | None = None,
        phase: Phase = Phase.MAP,
    ) -> Evaluated:
        """The job's results. They are stored, and stay live while this run is its job's latest."""
        self._report.progress.begin(root.size)
        if phase is Phase.SURVEY:
            (survey := self._evaluation(root, job)).run(deliver)
            self._report.add(_counted_as(phase, (outcome := survey.outcome()).counts))
            return outcome
        evaluation = self._evaluation(self._with_prepared(root, job, label), job)
        is_same = self._explainer.is_same_job(job.identity, label)
        last_root = self._notes.recall(f"root{label.name}") if is_same else None
        try:
            evaluation.run(deliver, last_root and bytes.fromhex(last_root))
        except (RefoldError, ReaderGoneError, KeyboardInterrupt):
            self._explainer.explain(job.identity, label)
            raise
        finally:
            outcome = evaluation.outcome()
            self._report.add(_counted_as(phase, outcome.counts), outcome.computed)
        if phase is not Phase.FINISH:
            self._note_limit(outcome.split_limit)
        self._notes.remember(f"root{label.name}", outcome.key and outcome.key.hex())
        if outcome.counts.tasks_run or outcome.counts.merges_run:
            self._explainer.explain(job.identity, label)
        return outcome

    def _evaluation(self, root: Node, job: Job) -> Evaluation:
        return Evaluation(root, job, self._cache, self._executor, self._options, self._monitor)

    def _note_limit(self, limit: int) -> None:
        self.split_limit = limit
        self._report.state(split_limit=limit)

    def _with_prepared(self, root: Node, job: Job, label: Label) -> Node:
        """A root for the same files, which has those that were merged ahead as one child."""
        # A view knows only the nodes of its own tree.
        if not (self._lookahead and job.merge and type(root) is Node):
            return root
        files, note = ahead.files_below(root), f"slide{label.name}"
        last = ahead.Slide(*self._notes.recall(note) or [[]])
        self._notes.remember(note, slide := last.then(files))
        self._lookahead.has_slid |= bool(slide.staying(files))
        if not (staying := last.staying(files)) or not (stayed := tree_over(files[staying])):
            return root
        entry = self._cache.entry(_PREPARED, job.identity.digest, job.merge_identity, stayed.name)
        if self._lookahead.prepares:
            self.evaluate(stayed, job, phase=Phase.SURVEY)
            entry.save(True)
        return ahead.around(files, staying, stayed) if entry.load() else root


def _counted_as(phase: Phase, counts: Counts) -> Counts:
    if phase is Phase.MAP:
        return counts
    if phase is Phase.MAP_PARSED:
        return counts._replace(computed_bytes=0)
    timed = Counts(seconds_from_scratch=counts.seconds_from_scratch)
    if phase is Phase.SURVEY:
        return timed
    return timed._replace(finishes_run=counts.tasks_run, finishes_reused=counts.tasks_reused)


class _RunMonitor:
    """The monitor that passes an evaluation's steps on to the progress bar and the deadline."""

    def __init__(self, progress: Progress, deadline: Deadline) -> None:
        self._progress, self._deadline = progress, deadline

    def planned(self, steps: Sequence[Step], sizes: Sizing) -> None:
        self._progress.begin(sum(one.node.size for one in distinct(steps) if isinstance(one, Map)))
        self._deadline.planned(steps, sizes)

    def mapped(self, size: int, seconds: float) -> None:
        self._progress.advance(size)
        self._deadline.mapped(size, seconds)

    def merged(self, seconds: float) -> None:
        self._deadline.merged(seconds)
