"""The questions that wait for a process."""

import threading
from collections import deque
from collections.abc import Sequence

from refold.jobs.map.lines.pairing import Question

_MOST_WAITING = 16_384


class Backlog:
    """A bounded queue of questions."""

    def __init__(self, takers: int) -> None:
        self._takers = takers
        self._waiting: deque[Question] = deque()
        self._moved = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, questions: Sequence[Question]) -> None:
        with self._moved:
            self._moved.wait_for(lambda: len(self._waiting) < _MOST_WAITING or self._is_closed)
            if not self._is_closed:
                self._waiting += questions
            self._moved.notify_all()

    def take(self, most: int, seconds: float | None) -> list[Question] | None:
        """Up to a fair share. It is empty if none came in time, and None if none ever will."""
        with self._moved:
            self._moved.wait_for(lambda: self._waiting or self._is_closed, seconds)
            if self._is_closed and not self._waiting:
                return None
            count = min(most, -(-len(self._waiting) // self._takers))
            self._moved.notify_all()
            return [self._waiting.popleft() for _ in range(count)]

    def close(self, drop: bool = False) -> None:
        with self._moved:
            self._is_closed = True
            if drop:
                self._waiting.clear()
            self._moved.notify_all()
