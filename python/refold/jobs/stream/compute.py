"""Runs a prepared job on the engine, as far as its part files."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence

from refold.cache.result import Result
from refold.engine.executor import each
from refold.engine.job import Job
from refold.inputs import quoted
from refold.inputs.head import LINES
from refold.inputs.place import Found
from refold.inputs.tree import Node, file_tree, tree_over, unsplit
from refold.jobs.stream import reduce
from refold.jobs.stream.command import Facilities, StreamCommand
from refold.jobs.stream.job import MapSideTask, context_of, counters_of
from refold.jobs.stream.prepared import PreparedJob
from refold.jobs.stream.probing import JobProbe
from refold.jobs.stream.reduce import Part, ReduceSideTask
from refold.jobs.stream.settings import HIDE_PATHS
from refold.probe.probe import note_observed
from refold.process.launcher import Launcher
from refold.report.counts import Forecast
from refold.run.changes import Label
from refold.run.evaluator import Phase
from refold.run.run import Run
from refold.serialize import Callback

# With this many files, each much smaller than a split, start-up outweighs their work.
_MANY_SMALL_FILES = 32
_REDUCE = Label("reduce")


class Computation:
    """The map side and the reduce side of one job, over its scanned files."""

    def __init__(self, prepared: PreparedJob, files: Sequence[Found], run: Run) -> None:
        self._prepared, self._run, self._settings = prepared, run, prepared.settings
        prepared.workplace.prepare()
        run.closing.callback(prepared.bring_back)
        # The commands are killed first, so that the executor's tasks end at once.
        run.closing.callback(run.executor.close)
        launcher = run.closing.enter_context(contextlib.closing(Launcher(prepared.tracing)))
        self._facilities = Facilities(
            prepared.workplace.per_process(run.cache.scratch),
            launcher,
            run.cache.scratch,
            Callback(run.report.progress.relay),
        )

        self._sources, self._changes = run.scanner.scan(files)
        run.scanner.mark_records(quoted.markings(dict.fromkeys(self._sources, LINES)))
        self._files = [file_tree(s, context_of(s.path, self._settings)) for s in self._sources]
        self._task = MapSideTask.of(prepared, prepared.map_identity, self._facilities)
        self._probe = JobProbe(
            prepared, self._facilities, self._files, run.cache, run.options, run.report
        )

    def forecast(self) -> None:
        run, tasks = self._run, 0
        if root := tree_over(self._files):
            work = self._whole(root) if self._probe.known().cause else self._by_splits(root)
            planned = run.evaluator.forecast(*work)
            self._suggest_hiding_paths(tasks := planned.forecast.tasks, planned.split_limit)
        for reducer in self._prepared.identities[1:]:
            reasons = run.explainer.job_changes(reducer, _REDUCE) or self._changes.reasons()
            run.report.explain(*reasons)
            if reasons or tasks:
                run.report.foresee(Forecast(seconds=run.notes.last("reduce seconds")))

    def compute(self) -> Callable[[str], None]:
        """Gives what writes the part files in a folder."""
        results = self._map()
        parts, reduced = self._reduce(results)
        self._run.report.state(counters=counters_of([*results, *reduced]))
        for identity in self._prepared.identities:
            identity.save()
            note_observed(identity, self._prepared.tracing, self._run.report)
        return functools.partial(self._write, parts)

    def _map(self) -> Sequence[Result]:
        """By splits, unless the probe finds that the mapper needs what Hadoop would give it."""
        if not (root := tree_over(self._files)):
            return []
        evaluator, done = self._run.evaluator, None
        if not (verdict := self._probe.verdict()).cause:
            done = evaluator.evaluate(*(work := self._by_splits(root)))
            verdict = self._probe.after_blank_sample(*work) if verdict.blank else verdict
        if verdict.cause or not done:
            done = evaluator.evaluate(*self._whole(root))
        self._suggest_hiding_paths(done.counts.tasks_run, done.split_limit)
        return done.results

    def _by_splits(self, root: Node) -> tuple[Node, Job]:
        context = context_of(self._sources[0].path, self._settings)
        return root, self._task.by_splits(self._prepared.map_identity, context)

    def _whole(self, root: Node) -> tuple[Node, Job]:
        whole = tree_over([*map(unsplit, self._files if self._settings.map.sees_paths else [root])])
        assert whole
        return whole, self._task.by_leaves(self._prepared.map_identity)

    def _reduce(self, results: Sequence[Result]) -> tuple[list[Part], Sequence[Result]]:
        """The parts, and the results of the reducers that are commands."""
        run, side = self._run, self._settings.reduce
        if not side.partitions:
            return [reduce.lines(results)], []
        reducing = ReduceSideTask(self._settings, run.cache.scratch)
        partitions = reducing.partitions(results, run.executor)
        if not side.reducer:
            return [*map(reducing.built_in, partitions)], []
        identity = self._prepared.identities[-1]
        if not (root := reduce.tree_of(partitions)):
            return [None] * len(partitions), []
        self._probe.check_reducer(max(partitions, key=len), reducing, run.executor)
        reducer = StreamCommand.of("reducer", self._prepared, identity, self._facilities)
        job = reducing.job(reducer, identity)
        done = run.evaluator.evaluate(root, job, _REDUCE, phase=Phase.FINISH)
        run.notes.remember("reduce seconds", done.counts.seconds_from_scratch)
        reduced = iter(done.results)
        return [reduce.lines([next(reduced)]) if one else None for one in partitions], done.results

    def _write(self, parts: Sequence[Part], folder: str) -> None:
        def write_part(index: int, part: Part) -> None:
            if part or not self._settings.lazy_output:
                with open(os.path.join(folder, f"part-{index:05}"), "wb") as file:
                    if part:
                        part(file)

        tasks = [functools.partial(write_part, *numbered) for numbered in enumerate(parts)]
        each(tasks, self._run.executor.here)

    def _suggest_hiding_paths(self, tasks: int, split_limit: int) -> None:
        run, is_renamed = self._run, bool(self._changes.renamed)
        if not (self._settings.map.sees_paths and tasks):
            return
        small = sum(8 * source.size < split_limit for source in self._sources)
        if is_renamed or (run.notes.is_first and not self._prepared.map_identity.is_new):
            run.report.explain("a mapper can see its file's path, so a file at another path is new")
        if is_renamed:
            cost = "renamed files are computed again"
        elif min(small, tasks) >= _MANY_SMALL_FILES:
            cost = f"{small:,} small files each need a task"
        else:
            return
        run.report.note(
            f"{cost}, since a mapper can see its file's path. If yours has no use for it, add\n"
            f"  {HIDE_PATHS}"
        )
