"""The front end of a Hadoop job: each that a driver submits is one action."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from refold.cache.keys import key_of
from refold.cache.stamp import Stamp
from refold.errors import RefoldError, UncheckableError
from refold.inputs.paths import Selection
from refold.jobs.hadoop.answer import JobAnswer, user_counters
from refold.jobs.hadoop.compute import HadoopComputation
from refold.jobs.hadoop.prepared import HadoopSession, PreparedHadoopJob
from refold.jobs.hadoop.submission import DeclinedError, Submission
from refold.report.counters import Counters, total
from refold.report.counts import Counts, Forecast
from refold.run.action import SAME_FROM_SCRATCH, FrontEnd
from refold.run.check import require_same
from refold.run.part_files import OutputFolder, names_below
from refold.run.run import Run

# The note that has the stamps of some input files and of their folders.
INPUTS = "input stamps"
_MOST_NOTED = 100
_CAUSES = "where splits fall, on how often the combiner runs"


class JobCall(NamedTuple):
    """A job that a driver waits for, at this `place` in the program of that `name`."""

    name: bytes
    place: object
    job: Submission
    session: Callable[[Run], HadoopSession]
    # It has the driver carry out an order, and gives the reply.
    order: Callable[[Mapping[str, object]], Any]
    # The job's counters go here.
    counters: Counters


class HadoopJob(FrontEnd[JobCall, JobAnswer | DeclinedError]):
    """One MapReduce job. Its answer is a `DeclinedError` if Hadoop's local runner must run it."""

    def __init__(self, request: JobCall, run: Run) -> None:
        super().__init__(request, run)
        job = self._job = request.job
        self._label = f" {key_of('job', request.place)[:8].hex()}"
        self._outputs = [OutputFolder(path, self._kept_in(path)) for path in job.outputs]
        for path, output in zip(job.outputs, self._outputs, strict=True):
            if path in job.replaced:
                self._require_apart(output)
                output.files()
        self._note_input_stamps()
        self._watch_inputs()

    def _note_input_stamps(self) -> None:
        """By them the next run guesses whether it has work, and should start a worker early."""
        job = self._job
        files = [path for path in job.input_paths if not job.has_made(path)][-_MOST_NOTED:]
        folders = {*map(os.path.dirname, files)} - {os.getcwd()}
        stamps = {path: Stamp.if_any(path) or () for path in (*files, *folders)}
        self.run.notes.amend(INPUTS, stamps)

    def _watch_inputs(self) -> None:
        job, run = self._job, self.run
        run.watched.ignore(job.made | {*job.outputs})
        for pattern in job.globs if run.watched.is_on else ():
            with contextlib.suppress(RefoldError):
                if not job.has_made(pattern):
                    run.files.select(Selection((pattern,), True, (".", "_"), run.own_paths()))

    @staticmethod
    def name(request: JobCall) -> bytes:
        return request.name

    def forecast(self) -> None:
        try:
            with self._computation() as computation:
                computation.forecast()
        except DeclinedError as reason:
            self.run.report.foresee(Forecast(size=self._decline(reason), seconds=None))

    def compute(self) -> JobAnswer | DeclinedError:
        try:
            with self._computation() as computation:
                return computation.compute()
        except DeclinedError as reason:
            return reason

    def recompute(self, ours: JobAnswer | DeclinedError) -> JobAnswer | DeclinedError:
        if isinstance(ours, DeclinedError):
            raise UncheckableError("a job that runs on Hadoop's local runner is not checked")
        return super().recompute(ours)

    def compare(self, ours: JobAnswer | DeclinedError, theirs: JobAnswer | DeclinedError) -> str:
        if isinstance(ours, DeclinedError) or isinstance(theirs, DeclinedError):
            raise RefoldError(f"--check found a difference: from scratch {theirs}")
        side = self._prepared.side(self._prepared.identities[-1])
        mine, fresh = ours.comparable_files(side), theirs.comparable_files(side)
        for name in sorted({*mine, *fresh}):
            require_same(name, mine.get(name, ""), fresh.get(name, ""), _CAUSES)
        return SAME_FROM_SCRATCH

    def publish(self, answer: JobAnswer | DeclinedError) -> None:
        counters = (
            self._run_locally(answer) if isinstance(answer, DeclinedError) else self._write(answer)
        )
        self.request.counters.update(counters)
        report = self.run.report
        report.state(counters=total([report.figures().counters, user_counters(counters)]))

    @contextlib.contextmanager
    def _computation(self) -> Iterator[HadoopComputation]:
        if self._job.declined:
            raise DeclinedError.since(self._job.declined)
        session = self.request.session(self.run)
        self._prepared = PreparedHadoopJob(self._job, self.request.place, session, self.run)
        with contextlib.closing(self._prepared):
            yield HadoopComputation(self._prepared, self._label, self.run)

    def _write(self, answer: JobAnswer) -> Counters:
        """Outputs that are as the last run left them, with these same files, are not touched."""
        files, notes, note = answer.files(), self.run.notes, f"output{self._label}"
        # A committer may write files of its own from the settings, as Pig does a schema.
        given = [(*one[:2], one.result.digest, *one[3:]) for one in files]
        written = given, self._prepared.settings_state

        def state() -> str:
            folders = [one for one in self._job.outputs if os.path.isdir(one)]
            paths = [f"{folder}/{name}" for folder in folders for name in names_below(folder)]
            return key_of("output", written, self._job.outputs, paths, Stamp.each(paths)).hex()

        if notes.last(note) != state():
            with self._staged(adds=True) as folders:
                for file in files:
                    file.write_to(f"{folders[self._job.outputs[file.output]]}/{file.name}")
                self._order("commit", folders)
        notes.remember(note, state())
        return answer.counters()

    def _run_locally(self, reason: DeclinedError) -> Counters:
        self.run.retry.forbid("a job had begun on the local runner.\nIt is not started again.")
        self.run.report.add(
            Counts(computed_bytes=self._decline(reason), tasks_run=len(self._job.splits))
        )
        with self._staged(adds=False) as folders:
            counters: Counters = self._order("run", folders)["counters"]
        return counters

    def _decline(self, reason: DeclinedError) -> int:
        """Report why the job runs on the local runner. Gives the size of its input."""
        report, paths = self.run.report, filter(os.path.isfile, self._job.input_paths)
        sizes = [(os.path.relpath(path), os.path.getsize(path)) for path in paths]
        self.run.scanner.count(sizes)
        report.note_reason(f"{self._job.name}: {reason}" if self._job.name else str(reason))
        report.forgo_reuse()
        return sum(size for _, size in sizes)

    def _order(self, verb: str, folders: Mapping[str, str]) -> Any:
        if "failure" in (reply := self.request.order({"do": verb, "outputs": folders})):
            raise RefoldError(reply["failure"])
        return reply

    @contextlib.contextmanager
    def _staged(self, adds: bool) -> Iterator[dict[str, str]]:
        """For each output, a staging folder that is published if the block ends well.

        An output that Hadoop requires to be new is replaced whole. Any other only gains files: from
        a staging folder if refold `adds` them, and else from the job, which writes there itself.
        """
        with contextlib.ExitStack() as stack:
            folders = {}
            for path, output in zip(self._job.outputs, self._outputs, strict=True):
                if path in self._job.replaced:
                    folders[path] = stack.enter_context(output.replacing(marks_success=False))
                    for name in self._kept_in(path):
                        kept = f"{folders[path]}/{name}"
                        os.makedirs(os.path.dirname(kept), exist_ok=True)
                        shutil.copy2(f"{path}/{name}", kept)
                elif adds:
                    folders[path] = stack.enter_context(output.adding())
            yield folders

    def _kept_in(self, output: str) -> list[str]:
        """The files that the driver has put there for this job, as a sort does its partitions."""
        own = (path for path in self._job.made if path.startswith(f"{output}/"))
        return [path.removeprefix(f"{output}/") for path in own if os.path.isfile(path)]

    def _require_apart(self, output: OutputFolder) -> None:
        if output.holds_any({os.getcwd(), *map(os.path.dirname, self._job.input_paths)}):
            raise RefoldError(f"the output {output.path} holds the job's own input. Name another.")
