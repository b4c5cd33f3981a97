"""refold's part in a Dask scheduler: which workers answer, and how many there should be.

An adaptive cluster would judge by the tasks that it has, and refold gives it only a few at a time.
"""

import time
from typing import Any

# A client renews its wish, so that of one that was killed lapses.
WISH_SECONDS = 30
_POLLED_WITHIN = 15
# Dask keeps a worker that has stopped, but not died, for five minutes. Heartbeats come about once a
# second, and a second later for every 200 workers.
_SILENT_SECONDS, _WORKERS_A_SECOND = 10, 50


def install(dask_scheduler: Any) -> list[str]:
    """Gives the addresses on which it listens."""
    if "refold" not in dask_scheduler.extensions:
        dask_scheduler.extensions["refold"] = _Extension(dask_scheduler)
    return [listener.listen_address for listener in dask_scheduler.listeners]


class _Extension:
    """The handlers that refold adds to a scheduler."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler, self._own_target = scheduler, scheduler.adaptive_target
        # By client, its workers and when that lapses.
        self._wishes: dict[bytes, tuple[int, float]] = {}
        self._polled = -float("inf")
        # Dask's own clusters ask the handler, and its Kubernetes operator asks over HTTP.
        scheduler.adaptive_target = scheduler.handlers["adaptive_target"] = self.target
        scheduler.handlers.update(refold_threads=self.threads, refold_wish=self.wish)

    def threads(self) -> dict[str, int]:
        workers = self._scheduler.workers
        since = time.time() - _SILENT_SECONDS - len(workers) / _WORKERS_A_SECOND
        return {address: one.nthreads for address, one in workers.items() if one.last_seen > since}

    def wish(self, token: bytes, workers: int) -> bool:
        """Gives whether anything asks for the target."""
        now = time.monotonic()
        self._wishes = {other: one for other, one in self._wishes.items() if one[1] > now}
        self._wishes[token] = workers, now + WISH_SECONDS
        return now - self._polled < _POLLED_WITHIN

    def target(self, target_duration: object = None) -> int:
        self._polled = now = time.monotonic()
        wished = sum(workers for workers, end in self._wishes.values() if end > now)
        return max(int(self._own_target(target_duration=target_duration)), wished)
