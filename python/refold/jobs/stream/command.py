"""Runs a mapper, a combiner or a reducer once, as Hadoop would."""

import os
from collections.abc import Callable, Mapping
from typing import IO, NamedTuple, TypeVar

from refold import _core
from refold.errors import RefoldError
from refold.identity import environment
from refold.identity.observer import Listener
from refold.jobs.stream import counters
from refold.jobs.stream.counters import Counters
from refold.jobs.stream.settings import Argv, Surroundings
from refold.jobs.stream.workplace import Workplace
from refold.options import Tracing
from refold.process.launcher import NO_BYTECODE, Ended, Launcher, ending, why_not_started
from refold.run.driver import Attempt
from refold.travel import Recipe

T = TypeVar("T")

_OLD_NAMES = {
    "mapreduce_job_id": "mapred_job_id",
    "mapreduce_job_maps": "mapred_map_tasks",
    "mapreduce_task_id": "mapred_tip_id",
    "mapreduce_task_attempt_id": "mapred_task_id",
    "mapreduce_task_ismap": "mapred_task_is_map",
    "mapreduce_task_partition": "mapred_task_partition",
    "mapreduce_map_input_file": "map_input_file",
    "mapreduce_map_input_start": "map_input_start",
    "mapreduce_map_input_length": "map_input_length",
}


def task_variables(partition: int | None = None, **more: str) -> dict[str, str]:
    """What Hadoop tells a task of itself. A map task, which has no `partition`, gets constants."""
    task = f"local0_0001_{'m' if partition is None else 'r'}_{partition or 0:06}"
    variables = {
        "mapreduce_job_id": "job_local0_0001",
        "mapreduce_job_maps": "1",
        "mapreduce_task_id": f"task_{task}",
        "mapreduce_task_attempt_id": f"attempt_{task}_0",
        "mapreduce_task_ismap": "true" if partition is None else "false",
        "mapreduce_task_partition": str(partition or 0),
        **more,
    }
    return variables | {_OLD_NAMES[name]: value for name, value in variables.items()}


class Site(NamedTuple):
    """Where all commands of one attempt run."""

    attempt: Attempt
    surroundings: Surroundings
    tracing: Tracing
    workplace: Workplace
    launcher: Launcher


class Command:
    def __init__(self, role: str, argv: Argv, identity: Listener, site: Site) -> None:
        self._role = role
        self._argv = argv
        self._identity = identity
        self._site = site
        self._given = {"TMPDIR": site.workplace.temporary, **dict(site.surroundings.variables)}
        self._inherited = environment.inherited(site.tracing) | NO_BYTECODE

    def on_worker(self) -> Recipe:
        return Command, (self._role, self._argv, self._identity, self._site)

    def start_up(self, variables: Mapping[str, str]) -> None:
        """Run it on no input, to be timed. What it says and how it ends do not matter."""
        with open(os.devnull, "wb") as stderr:
            self.launch(variables, stderr, lambda _: None, lambda output: output.read())

    def run(
        self,
        variables: Mapping[str, str],
        feed: Callable[[IO[bytes]], None],
        collect: Callable[[IO[bytes]], T],
        subject: Callable[[], str],
    ) -> tuple[T, Counters]:
        """`subject` says what it was working on, if it fails."""
        attempt, surroundings, _, workplace, _ = self._site
        path = attempt.cache.scratch.new_path()
        with open(path, "w+b") as stderr:
            os.unlink(path)
            try:
                status, collected, seen = self.launch(variables, stderr, feed, collect)
            except _core.InvalidError as error:
                raise RefoldError(f"the {self._role} failed on {subject()}: {error}") from None
            stderr.seek(0)
            seen = None if seen is None else list(workplace.as_users(seen))
            # The output of a command that was killed is cut short, whatever the settings say.
            if status < 0 or (status and surroundings.exit_is_failure):
                self._identity.note_failure(seen)
                said = counters.tail(stderr, surroundings.reporter_prefix)
                raise RefoldError(self._failure(status, subject(), said))
            counted = counters.read(
                stderr, surroundings.reporter_prefix, attempt.report.progress.relay
            )
        self._identity.note(seen)
        return collected, counted

    def launch(
        self,
        variables: Mapping[str, str],
        stderr: IO[bytes],
        feed: Callable[[IO[bytes]], None],
        collect: Callable[[IO[bytes]], T],
    ) -> Ended[T]:
        launcher, folder = self._site.launcher, self._site.workplace.folder
        merged = {**self._inherited, **variables, **self._given}
        try:
            return launcher.start(self._argv, merged, folder, stderr).run(feed, collect)
        except OSError as error:
            if error.filename != self._argv[0]:
                raise
            cause = why_not_started(error)
            raise RefoldError(f"cannot start the {self._role} {self._argv[0]}: {cause}") from None

    def _failure(self, status: int, subject: str, said: str) -> str:
        how = ending(status)
        message = f"the {self._role} {how} on {subject}\ncommand: {' '.join(self._argv)}"
        if said:
            return f"{message}\nits standard error ends:{said}"
        if status == 1:
            return (
                f"{message}\nIf that is no failure, add -D stream.non.zero.exit.is.failure=false."
            )
        return message
