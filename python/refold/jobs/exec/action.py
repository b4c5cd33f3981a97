"""The front end of `refold exec`. The program runs once, whatever becomes of the cache."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from refold import text
from refold.cache import evict
from refold.cache.keys import key_of
from refold.errors import CacheError, InputChangedError, RefoldError
from refold.jobs.exec import figures
from refold.jobs.exec.files import ProgramInputs
from refold.jobs.exec.journal import Journal, field
from refold.jobs.exec.payoff import Payoff
from refold.jobs.exec.program import CannotFollowError, Program, Redirections
from refold.jobs.exec.record import SpanRecord
from refold.run.action import FrontEnd
from refold.run.output import Sink
from refold.run.run import Run

if TYPE_CHECKING:
    from refold.jobs.exec.check import Check


class ExecCall(NamedTuple):
    """One run of `refold exec`."""

    program: Program
    stdout: Sink


class Exec(FrontEnd[ExecCall, int]):
    """A program. The answer is its exit status, or minus the signal that ended it."""

    _check: "Check"

    def __init__(self, call: ExecCall, run: Run) -> None:
        super().__init__(call, run)
        self._program, self._report, notes = call.program, run.report, run.notes
        run.watched.add_file(call.program.path)
        is_same_program = notes.recall("program") == [*call.program.stamp]
        self._payoff = Payoff(*notes.recall("payoff")) if is_same_program else Payoff()
        self._record = SpanRecord(run.cache, notes.recall("record"))
        self._files = ProgramInputs(
            notes.last("files") or {}, run.cache, run.options, run.places, run.watched, run.report
        )
        self._folder = run.cache.scratch.new_path()
        self._journal = Journal()
        self._waited = 0

    @staticmethod
    def name(call: ExecCall) -> bytes:
        return key_of("exec", call.program.argv)

    def forecast(self) -> None:
        figures.foresee(self._report, self._record, self._files, self._payoff.objection())

    def deliver(self) -> int:
        return self._judged(self._run_once({}))

    def compute(self) -> int:
        from refold.jobs.exec.check import Check

        self._check = Check(self.run.cache.scratch)
        with contextlib.ExitStack() as files:
            status = self._run_once(self._check.redirect(files))
        return self._judged(status)

    def recompute(self, ours: int) -> int:
        return self._check.run_natively(self._program, self._journal)

    def compare(self, ours: int, theirs: int) -> str:
        return self._check.compare(ours, theirs)

    def publish(self, answer: int) -> None:
        self._check.print_output(self.request.stdout)

    def _judged(self, status: int) -> int:
        if fault := self._journal.said.get("failed"):
            raise RefoldError(
                f"{self._program.argv[0]} was stopped, because {fault}.\n"
                "refold exec needs threads that synchronise only through pthreads calls. "
                "Mend the program, or run it without refold."
            )
        try:
            with self.run.cache.errors():
                self._remember(status)
        except (CacheError, OSError, InputChangedError) as error:
            self.run.notes.hold_back()
            folder = text.printable(self.run.cache.folder)
            self._report.warn(f"cannot keep this run's record in {folder} ({error})")
        return status

    def _run_once(self, redirections: Redirections) -> int:
        try:
            if objection := self._payoff.objection():
                self._payoff = self._payoff.after_native_run()
                raise CannotFollowError(objection)
            return self._run_with_runtime(redirections)
        except CannotFollowError as reason:
            figures.note_native(self._report, str(reason))
        status = self._program.run(redirections)
        self._forbid_retry()
        # These are a guess at its inputs. One that it has written has settled by now.
        for path in filter(os.path.isfile, self._program.argv[1:]):
            self.run.watched.add_file(path)
        return status

    def _forbid_retry(self) -> None:
        self.run.retry.forbid("the program had run.")

    def _run_with_runtime(self, redirections: Redirections) -> int:
        began = time.process_time_ns()
        self._files.compare()
        os.mkdir(self._folder)
        with open(os.path.join(self._folder, "plan"), "w") as plan:
            print(*self._plan(), *self._files.plan(), *self._record.plan(), sep="\n", file=plan)
        self._waited += time.process_time_ns() - began
        spent = sum(os.times()[2:4])
        status = self._program.run_with_runtime(redirections, self._folder)
        self._forbid_retry()
        spent = sum(os.times()[2:4]) - spent
        self._journal = journal = Journal(os.path.join(self._folder, "journal"))
        if journal.code is None:
            figures.note_native(self._report, "the runtime was not loaded, or its journal was lost")
        figures.note_unrecorded(self._report, journal, spent)
        return status

    def _plan(self) -> Sequence[str]:
        here, room = os.path.join(os.getcwd(), ""), evict.configured_cap()
        return f"workers {self.run.options.threads}", f"room {room}", f"here {field(here)}"

    def _remember(self, status: int) -> None:
        journal, record, notes = self._journal, self._record, self.run.notes
        if journal.code is not None:
            began = time.process_time_ns()
            has_held_still = self._files.take(journal)
            seconds = time.perf_counter() - self.run.started
            figures.count(self._report, journal, record, self._files, self.run.options, seconds)
            # A run that failed early must not cost the last one's record.
            if status and journal.work < record.work and journal.code == record.code:
                return notes.hold_back()
            if has_held_still:
                notes.remember("files", self._files.keep(journal.mapped))
                notes.remember("record", record.replaced_by(journal, self._folder))
            cost = journal.cost + self._waited + time.process_time_ns() - began
            is_rerun = journal.code == record.code
            self._payoff = self._payoff.after(cost, journal.work, journal.saved, is_rerun)
        notes.remember("program", self._program.stamp)
        return notes.remember("payoff", self._payoff)
