"""What every part of one run of a script needs."""

from typing import NamedTuple

from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.sampling import Sampling
from refold.options import Options
from refold.report.report import Report
from refold.run.overwrite import Target
from refold.run.run import Run
from refold.travel import Recipe


class Work(NamedTuple):
    run: Run
    database: Database
    # The real paths that this run writes, which globs pass over.
    own: tuple[str, ...]
    mirror: Mirror
    sampling: Sampling | None = None
    # The file that `-o` names.
    target: Target | None = None

    def on_worker(self) -> Recipe:
        return Work, (self.run, self.database, (), None)

    @property
    def options(self) -> Options:
        return self.run.attempt.options

    @property
    def report(self) -> Report:
        return self.run.attempt.report

    def new_path(self) -> str:
        return self.run.attempt.cache.scratch.new_path()
