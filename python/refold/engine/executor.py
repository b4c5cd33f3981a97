"""What the engine asks of a place to run tasks."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Executor(Protocol):
    """A place to run tasks. It may be another process, so they are values (`refold.serialize`)."""

    is_remote: bool

    @property
    def workers(self) -> int:
        """How many tasks run at once."""

    @property
    def here(self) -> "Executor":
        """For tasks that need this process. A local executor is its own."""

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


def each(tasks: Sequence[Callable[[], T]], executor: Executor, repeatable: bool = True) -> list[T]:
    """Run `tasks` side by side, and give their values in order."""
    values: dict[int, T] = {}

    def keep(index: int, value: T, _seconds: float) -> None:
        values[index] = value

    for index, task in enumerate(tasks):
        executor.submit(task, functools.partial(keep, index), repeatable=repeatable)
    executor.drain()
    return [values[index] for index in range(len(tasks))]
