"""One run of `refold exec`. The program runs once, whatever becomes of the cache meanwhile."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence

from refold import text
from refold._core import digest
from refold.cache import evict
from refold.errors import InputChangedError, RefoldError
from refold.jobs.exec import figures
from refold.jobs.exec.files import Files
from refold.jobs.exec.journal import Journal, field
from refold.jobs.exec.payoff import Payoff
from refold.jobs.exec.program import CannotFollowError, Program, Redirections
from refold.jobs.exec.record import Record
from refold.options import Options
from refold.report.report import Report
from refold.run.driver import Attempt, attempt_until_done
from refold.run.notes import Memory
from refold.run.output import Sink


def run_exec(program: Program, stdout: Sink, options: Options, report: Report) -> int:
    """Gives the program's exit status, or minus the signal that ended it."""
    report.watched.add_file(program.path)

    def work(attempt: Attempt) -> int:
        if program.has_run:
            raise RefoldError(
                "the program has run, but the cache failed before refold had finished"
            )
        return _Run(program, attempt).run(stdout)

    return attempt_until_done(work, options, report)


class _Run:
    def __init__(self, program: Program, attempt: Attempt) -> None:
        self._program = program
        self._options, self._cache, self._report, *_ = attempt
        self._report.trail.job = name = digest(b"exec", *map(os.fsencode, program.argv))
        self._memory = Memory(name, self._cache)
        last = {} if self._options.refresh else self._memory.last
        is_same_program = last.get("program") == [*program.stamp]
        self._payoff = Payoff(*last["payoff"]) if is_same_program else Payoff()
        self._record = Record(self._cache, last.get("record"))
        self._files = Files(attempt, self._memory)
        self._folder = self._cache.scratch.new_path()
        self._journal = Journal()
        self._waited = 0

    def run(self, stdout: Sink) -> int:
        if self._options.dry_run:
            figures.foresee(self._report, self._record, self._files, self._payoff.objection())
            return 0
        check = None
        if self._options.check:
            from refold.jobs.exec.check import Check

            check = Check(self._cache.scratch)
        with contextlib.ExitStack() as files:
            status = self._run_once(check.redirect(files) if check else {})
        if fault := self._journal.said.get("failed"):
            raise RefoldError(
                f"{self._program.argv[0]} was stopped, because {fault}.\n"
                "refold exec needs threads that synchronise only through pthreads calls. "
                "Mend the program, or run it without refold."
            )
        self._keep(status)
        if check:
            check.compare(self._program, self._journal, status, self._report)
            check.print_output(stdout)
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
        # These are a guess at its inputs. One that it has written has settled by now.
        for path in filter(os.path.isfile, self._program.argv[1:]):
            self._report.watched.add_file(path)
        return status

    def _run_with_runtime(self, redirections: Redirections) -> int:
        began = time.process_time_ns()
        self._files.compare()
        os.mkdir(self._folder)
        with open(os.path.join(self._folder, "plan"), "w") as plan:
            print(*self._plan(), *self._files.plan(), *self._record.plan(), sep="\n", file=plan)
        self._waited += time.process_time_ns() - began
        spent = sum(os.times()[2:4])
        status = self._program.run_with_runtime(redirections, self._folder)
        spent = sum(os.times()[2:4]) - spent
        self._journal = journal = Journal(os.path.join(self._folder, "journal"))
        if journal.code is None:
            figures.note_native(self._report, "the runtime was not loaded, or its journal was lost")
        figures.note_unrecorded(self._report, journal, spent)
        return status

    def _plan(self) -> Sequence[str]:
        here, room = os.path.join(os.getcwd(), ""), evict.configured_cap()
        return f"workers {self._options.threads}", f"room {room}", f"here {field(here)}"

    def _keep(self, status: int) -> None:
        journal, record, memory = self._journal, self._record, self._memory
        try:
            if journal.code is not None:
                began = time.process_time_ns()
                has_held_still = self._files.take(journal)
                figures.count(self._report, journal, record, self._files, self._options)
                # A run that failed early must not cost the last one's record.
                if status and journal.work < record.work and journal.code == record.code:
                    return memory.keep()
                if has_held_still:
                    self._files.remember(journal.mapped)
                    memory.next["record"] = record.replaced_by(journal, self._folder)
                cost = journal.cost + self._waited + time.process_time_ns() - began
                is_rerun = journal.code == record.code
                self._payoff = self._payoff.after(cost, journal.work, journal.saved, is_rerun)
            memory.next |= {"program": self._program.stamp, "payoff": self._payoff}
            memory.commit()
        except (OSError, sqlite3.Error, InputChangedError) as error:
            folder = text.printable(self._cache.folder)
            self._report.warn(f"cannot keep this run's record in {folder} ({error})")
