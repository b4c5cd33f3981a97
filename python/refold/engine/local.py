"""Runs tasks on this machine's cores.

Threads are enough: a task spends its time in the core or in a child process, without the GIL.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from refold.engine.executor import T
from refold.machine import available_cores

_Queued = tuple[Callable[[], Any], Callable[[Any, float], None]]


class LocalExecutor:
    """The executor whose tasks run on threads of this process."""

    is_remote = False

    def __init__(self, workers: int | None) -> None:
        self.workers = workers or available_cores()
        self._waiting: deque[_Queued] = deque()
        self._running: set[threading.Thread] = set()
        self._finished: SimpleQueue[tuple[threading.Thread, BaseException | Callable[[], None]]]
        self._finished = SimpleQueue()

    @property
    def here(self) -> "LocalExecutor":
        return self

    def ask_for(self, workers: int) -> bool:
        return False

    def call(self, task: Callable[[], T]) -> T:
        return task()

    def submit(
        self,
        task: Callable[[], T],
        then: Callable[[T, float], None],
        urgent: bool = False,
        repeatable: bool = True,
    ) -> None:
        (self._waiting.appendleft if urgent else self._waiting.append)((task, then))

    def drain(self) -> None:
        failure = None
        while self._running or self._waiting:
            while self._waiting and len(self._running) < self.workers:
                thread = threading.Thread(
                    target=self._run, args=self._waiting.popleft(), daemon=True
                )
                thread.start()
                self._running.add(thread)
            thread, outcome = self._finished.get()
            self._running.remove(thread)
            if isinstance(outcome, BaseException):
                failure = failure or outcome
            else:
                outcome()
            if failure:
                self._waiting.clear()
        if failure:
            raise failure

    def _run(self, task: Callable[[], T], then: Callable[[T, float], None]) -> None:
        start = time.perf_counter()
        try:
            value = task()
        except BaseException as error:  # A panic in the core is no Exception.
            self._finished.put((threading.current_thread(), error))
        else:
            seconds = time.perf_counter() - start
            self._finished.put((threading.current_thread(), lambda: then(value, seconds)))

    def close(self) -> None:
        """It waits for the tasks, since they use the cache."""
        for thread in self._running:
            thread.join()
        self._waiting.clear()
        self._running.clear()
        self._finished = SimpleQueue()
