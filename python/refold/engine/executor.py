"""What the engine asks of a place to run tasks."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from refold.cache.store import Cache

T = TypeVar("T")


class Log(Protocol):
    """The part of a run's report that an executor fills in."""

    moved_bytes: int
    fetched_bytes: int
    # Those of the environment that the job's code names. None if it runs no code of the user's.
    named_variables: set[str] | None

    def warn(self, message: str) -> None: ...


class Executor(Protocol):
    """A task may run in another process, so it must be able to travel (see `refold.travel`)."""

    is_remote: bool

    @property
    def workers(self) -> int:
        """How many tasks run at once."""

    @property
    def here(self) -> "Executor":
        """For tasks that need this process. A local executor is its own."""

    def attach(self, cache: Cache, log: Log) -> None:
        """Called before any task, and again if the run goes on with another cache."""

    def ask_for(self, workers: int) -> bool:
        """The work needs so many. Gives whether more than it has may come."""

    def submit(
        self,
        task: Callable[[], T],
        then: Callable[[T, float], None],
        urgent: bool = False,
        repeatable: bool = True,
    ) -> None:
        """Queue `task`. Tasks start in about their order, the urgent ones first.

        `then` gets the task's value and its seconds. It runs inside `drain`, on that caller's
        thread, and may submit more tasks. A `repeatable` task that is late may get a second copy.
        """

    def drain(self) -> None:
        """Return when every task is done.

        After a task fails no other starts. Those that are running still get their `then`, and
        the first failure is raised.
        """

    def call(self, task: Callable[[], T]) -> T:
        """Run one task that is not repeatable, and wait for it. Any thread may call this."""

    def close(self) -> None:
        """End the tasks that an interruption left running. It is then as new."""
