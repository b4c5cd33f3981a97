"""Runs a mapper, a combiner or a reducer once, as Hadoop would."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import IO, NamedTuple, TypeVar

from refold import _core
from refold.cache.scratch import Scratch
from refold.errors import RefoldError
from refold.identity.observer import Listener
from refold.jobs.stream import counters
from refold.jobs.stream.prepared import PreparedJob
from refold.jobs.stream.settings import Argv, CommandSettings
from refold.process.launcher import Ended, Launcher, ending, found_nothing, why_not_started
from refold.report.counters import Counters
from refold.run.workplace import Workplace
from refold.serialize import Callback, PerProcess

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


class Facilities(NamedTuple):
    """What all commands of one run share."""

    workplace: PerProcess[Workplace]
    launcher: Launcher
    scratch: Scratch
    # It gets what they write to standard error.
    relay: Callback


class StreamCommand(NamedTuple):
    """A mapper, a combiner or a reducer, with all that a task needs to run it."""

    role: str
    argv: Argv
    surroundings: CommandSettings
    listener: Listener
    facilities: Facilities
    # Whether the status with which grep says that it found nothing is no failure.
    may_find_nothing: bool = False

    @classmethod
    def of(
        cls, role: str, prepared: PreparedJob, listener: Listener, facilities: Facilities
    ) -> "StreamCommand":
        return cls(role, prepared.argv[role], prepared.settings.surroundings, listener, facilities)

    def start_up(self, variables: Mapping[str, str]) -> None:
        """Run it on no input, to be timed. What it says and how it ends do not matter."""
        with open(os.devnull, "wb") as stderr:
            self._launch(variables, stderr, lambda _: None, lambda output: output.read())

    def run(
        self,
        variables: Mapping[str, str],
        feed: Callable[[IO[bytes]], None],
        collect: Callable[[IO[bytes]], T],
        subject: Callable[[], str],
    ) -> tuple[T, Counters]:
        """`subject` says what it was working on, if it fails."""
        surroundings, workplace = self.surroundings, self.facilities.workplace.value
        path = self.facilities.scratch.new_path()
        with open(path, "w+b") as stderr:
            os.unlink(path)
            try:
                status, collected, seen = self._launch(variables, stderr, feed, collect)
            except _core.InvalidError as error:
                raise RefoldError(f"the {self.role} failed on {subject()}: {error}") from None
            stderr.seek(0)
            seen = None if seen is None else list(workplace.as_users(seen))
            # The output of a command that was killed is cut short, whatever the settings say.
            if status < 0 or (status and surroundings.exit_is_failure):
                self.listener.note_failure(seen)
                said = counters.tail(stderr, surroundings.reporter_prefix)
                raise RefoldError(self._failure(status, subject(), said))
            counted = counters.read(stderr, surroundings.reporter_prefix, self.facilities.relay)
        self.listener.note(seen)
        return collected, counted

    def _launch(
        self,
        variables: Mapping[str, str],
        stderr: IO[bytes],
        feed: Callable[[IO[bytes]], None],
        collect: Callable[[IO[bytes]], T],
    ) -> Ended[T]:
        workplace, launcher = self.facilities.workplace.value, self.facilities.launcher
        merged = {**variables, "TMPDIR": workplace.temporary, **dict(self.surroundings.variables)}
        try:
            ended = launcher.start(self.argv, merged, workplace.folder, stderr).run(feed, collect)
        except OSError as error:
            if error.filename != self.argv[0]:
                raise
            cause = why_not_started(error)
            raise RefoldError(f"cannot start the {self.role} {self.argv[0]}: {cause}") from None
        is_excused = self.may_find_nothing and found_nothing(ended.status, stderr)
        return ended._replace(status=0) if is_excused else ended

    def _failure(self, status: int, subject: str, said: str) -> str:
        how = ending(status)
        message = f"the {self.role} {how} on {subject}\ncommand: {shlex.join(self.argv)}"
        if said:
            return f"{message}\nits standard error ends:{said}"
        if status == 1:
            return (
                f"{message}\nIf that is no failure, add -D stream.non.zero.exit.is.failure=false."
            )
        return message
