"""Runs a prepared job on the engine, as far as its part files."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence

from refold.cache.result import Result
from refold.inputs import quoted
from refold.inputs.head import LINES
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.inputs.tree import Node, file_tree, tree_over, unsplit
from refold.jobs.stream import reduce
from refold.jobs.stream.command import Command, Site
from refold.jobs.stream.job import counters_of, job_of
from refold.jobs.stream.prepared import Prepared
from refold.jobs.stream.probing import JobProbe
from refold.jobs.stream.reduce import Part, Reducing
from refold.jobs.stream.settings import HIDE_PATHS
from refold.probe.probe import note_observed
from refold.process.launcher import Launcher
from refold.run.choice import executor_for
from refold.run.run import Run

# With this many files, each much smaller than a split, start-up outweighs their work.
_MANY_SMALL_FILES = 32


@contextlib.contextmanager
def computation(prepared: Prepared, name: bytes) -> Iterator["Computation"]:
    prepared.workplace.prepare()
    try:
        # The commands are killed first, so that the executor's tasks end at once.
        with (
            contextlib.closing(executor_for(prepared.attempt.options)) as executor,
            contextlib.closing(Launcher(prepared.traced)) as launcher,
        ):
            yield Computation(prepared, Run(name, prepared.attempt, executor), launcher)
    finally:
        if made := prepared.workplace.bring_back():
            prepared.map_identity.written.update(made)
            prepared.map_identity.save()
        prepared.commands.warn_of_written()


class Computation:
    def __init__(self, prepared: Prepared, run: Run, launcher: Launcher) -> None:
        self.run = run
        self.sources: list[Source] = []
        self._prepared = prepared
        self._settings, self._report = prepared.settings, prepared.attempt.report
        given = self._settings.surroundings, prepared.commands.tracing
        self._site = Site(run.attempt, *given, prepared.workplace, launcher)
        self._parts: list[Part] = []

        def command(role: str) -> Command:
            return Command(role, prepared.argv[role], prepared.map_identity, self._site)

        self._job = job_of(prepared, command, run.attempt.cache.scratch)

    def compute(self, files: Sequence[Found], sizes: Mapping[str, int]) -> None:
        job, run = self._job, self.run
        self.sources = run.input.scan(files, sizes)
        run.input.mark_records(quoted.markings(dict.fromkeys(self.sources, LINES)))
        trees = [file_tree(source, job.context(source.path)) for source in self.sources]
        self._probe = JobProbe(self._prepared, self._site, trees)
        results = self._map(trees)
        self._suggest_hiding_paths()
        if run.attempt.options.dry_run:
            for identity in self._prepared.identities[1:]:
                run.explain_finish(identity)
            return
        reduced = self._reduce(results)
        self._report.counters = counters_of([*results, *reduced])
        for identity in self._prepared.identities:
            identity.save()
            note_observed(identity, self._site.tracing, self._report)

    def _map(self, files: Sequence[Node]) -> list[Result]:
        """By splits, unless the probe finds that the mapper needs what Hadoop would give it."""
        if not (root := tree_over(files)):
            return []
        if not (verdict := self._probe.verdict()).cause:
            results = self.run.evaluate(root, self._job)
            if not (verdict.blank and self._probe.sharpened(root, self._job).cause):
                return results
        whole = [*map(unsplit, files if self._settings.map.sees_paths else [root])]
        return self.run.evaluate(tree_over(whole), self._job.for_whole_files())

    def _reduce(self, results: Sequence[Result]) -> list[Result]:
        """Set up the parts, and give the results of the reducers that are commands."""
        side = self._settings.reduce
        if not side.partitions:
            self._parts = [reduce.lines(results)]
            return []
        reducing = Reducing(self._settings, self.run)
        partitions = reducing.partitions(results)
        if not side.reducer:
            self._parts = [reducing.built_in(p, self._settings.map.aggregate) for p in partitions]
            return []
        identity = self._prepared.identities[-1]
        if largest := max(partitions, key=len):
            self._probe.check_reducer(largest, reducing, self.run)
        reducer = Command("reducer", self._prepared.argv["reducer"], identity, self._site)
        reduced = reducing.with_command(partitions, reducer, identity)
        self._parts = [reduce.lines(part) for part in reduced]
        return [result for part in reduced for result in part]

    def write(self, folder: str) -> None:
        def write_part(index: int, part: Part) -> None:
            if part or not self._settings.lazy_output:
                with open(os.path.join(folder, f"part-{index:05}"), "wb") as file:
                    if part:
                        part(file)

        self.run.each_here(
            [functools.partial(write_part, *numbered) for numbered in enumerate(self._parts)]
        )

    def _suggest_hiding_paths(self) -> None:
        report = self._report
        if not self._settings.map.sees_paths or not (report.tasks_run or report.would_run_tasks):
            return
        small = sum(8 * source.size < report.split_limit for source in self.sources)
        if self.run.input.changes.renamed or (self.run.is_first and not self._job.identity.is_new):
            report.explain("a mapper can see its file's path, so a file at another path is new")
        if self.run.input.changes.renamed:
            cost = "renamed files are computed again"
        elif min(small, report.tasks_run + report.would_run_tasks) >= _MANY_SMALL_FILES:
            cost = f"{small:,} small files each need a task"
        else:
            return
        report.notes.append(
            f"{cost}, since a mapper can see its file's path. If yours has no use for it, add\n"
            f"  {HIDE_PATHS}"
        )
