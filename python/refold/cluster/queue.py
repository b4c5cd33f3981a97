"""The tasks that wait on the client, and which of them a free worker should get next.

Dask gets only as many as keep the workers busy. So a task is pickled just before it runs, batches
can follow the measured pace, and a slow worker never has a long queue of its own.
"""

import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from refold.cluster.packing import Packed

# A batch takes about this long, but has a few tasks, so that their input is prefetched.
_BATCH_SECONDS, _LONGEST_BATCH = 0.25, 10.0
_FEW, _MOST = 4, 64
# Towards the end batches shrink, so that the workers finish together.
_ROUNDS_LEFT = 4
# For each slot, so many tasks may be set aside for other workers in the search for one's own.
_LOOK_AHEAD = 16
_SAMPLES = 15


class QueuedTask:
    """A task, with the future of its value."""

    def __init__(self, call: Callable[[], Any], is_urgent: bool, is_repeatable: bool) -> None:
        self.call, self.is_urgent, self.is_repeatable = call, is_urgent, is_repeatable
        # Its value and its seconds.
        self.future: Future[tuple[Any, float]] = Future()
        self.packed: Packed
        # Tasks of one kind take about as long for a byte.
        function, names = getattr(call, "func", call), getattr(call, "args", ())[:1]
        self.kind = function, *(name for name in names if isinstance(name, str))
        self.faults = 0
        # The worker that was late with it, or failed at it.
        self.avoids: str | None = None


class Queue:
    """The tasks that no worker has been given.

    `prefer` packs a task too, and gives the address of the worker that should have it.
    """

    def __init__(
        self, pack: Callable[[QueuedTask], bool], prefer: Callable[[QueuedTask], str | None]
    ) -> None:
        self._pack, self._prefer = pack, prefer
        self._waiting: deque[QueuedTask] = deque()
        # Those that one worker was late with, or failed at.
        self._again: list[QueuedTask] = []
        self._set_aside: dict[str, deque[QueuedTask]] = defaultdict(deque)
        self._aside_count = 0
        self._is_sorted = False
        self._samples: dict[object, deque[tuple[float, int]]] = {}

    def __len__(self) -> int:
        return len(self._waiting) + self._aside_count + len(self._again)

    def has_new(self) -> bool:
        return bool(self._waiting or self._aside_count)

    def add(self, task: QueuedTask) -> None:
        (self._waiting.appendleft if task.is_urgent else self._waiting.append)(task)
        self._is_sorted &= task.is_urgent

    def add_first(self, tasks: Iterable[QueuedTask]) -> None:
        for task in reversed([*tasks]):
            (self._again.append if task.avoids else self._waiting.appendleft)(task)

    def stop_avoiding(self) -> None:
        again, self._again = self._again, []
        self._waiting.extendleft(again)

    def remove_all(self) -> list[QueuedTask]:
        self.stop_avoiding()
        tasks = [*self._waiting, *(task for some in self._set_aside.values() for task in some)]
        self._waiting.clear()
        self._set_aside.clear()
        self._aside_count = 0
        return tasks

    def note(self, task: QueuedTask, seconds: float) -> None:
        self._samples.setdefault(task.kind, deque(maxlen=_SAMPLES)).append(
            (seconds, task.packed.load)
        )

    def expected(self, task: QueuedTask) -> float | None:
        """The median, so that a slow worker does not count."""
        if not (samples := self._samples.get(task.kind)):
            return None
        load = task.packed.load + 1
        return statistics.median(seconds * max(0.5, load / (n + 1)) for seconds, n in samples)

    def batch_for(self, address: str, slots: int, may_steal: bool) -> list[QueuedTask]:
        if not self._is_sorted and len(self._waiting) <= _ROUNDS_LEFT * slots:
            self._largest_first()
        most = min(_MOST, len(self) // (_ROUNDS_LEFT * slots))
        batch: list[QueuedTask] = []
        seconds = 0.0
        while task := self._next_for(address, slots, may_steal and not batch):
            batch.append(task)
            seconds += (expected := self.expected(task) or _LONGEST_BATCH)
            is_enough = seconds >= _BATCH_SECONDS and len(batch) >= _FEW
            if is_enough or len(batch) >= most or seconds + expected > _LONGEST_BATCH:
                break
        return batch

    def _largest_first(self) -> None:
        """So that no long task starts last."""
        left = (task for task in self._waiting if not task.future.done() and self._pack(task))
        order = sorted(left, key=lambda t: (not (t.is_urgent or t.avoids), -t.packed.load))
        self._waiting, self._is_sorted = deque(order), True

    def _next_for(self, address: str, slots: int, may_steal: bool) -> QueuedTask | None:
        while task := self._pop(address, slots, may_steal):
            if not task.future.done():
                return task
        return None

    def _pop(self, address: str, slots: int, may_steal: bool) -> QueuedTask | None:
        self._again = [task for task in self._again if not task.future.done()]
        if again := [task for task in self._again if task.avoids != address]:
            self._again.remove(again[-1])
            return again[-1]
        own = self._set_aside[address]
        while self._waiting and not own and self._aside_count < _LOOK_AHEAD * slots:
            task = self._waiting.popleft()
            if task.future.done() or (preferred := self._prefer(task)) in (None, address):
                return task
            self._set_aside[preferred].append(task)
            self._aside_count += 1
        taken = own or (max(self._set_aside.values(), key=len) if may_steal else None)
        if not taken:
            return None
        self._aside_count -= 1
        return taken.popleft()
