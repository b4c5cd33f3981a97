"""What the engine asks of a place to run tasks."""

from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Executor(Protocol):
    @property
    def workers(self) -> int:
        """How many tasks run at once."""

    def submit(
        self, task: Callable[[], T], then: Callable[[T, float], None], urgent: bool = False
    ) -> None:
        """Queue `task`. Tasks start in order, the urgent ones first.

        `then` gets the task's value and its seconds. It runs inside `drain`, on that caller's
        thread, and may submit more tasks.
        """

    def drain(self) -> None:
        """Return when every task is done.

        After a task fails no other starts. Those that are running still get their `then`, and
        the first failure is raised.
        """
