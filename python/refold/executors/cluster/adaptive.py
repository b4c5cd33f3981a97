"""refold's part in a Dask scheduler: it raises the size that an adaptive cluster aims for.

Dask would judge by the tasks that it has, and refold gives it only a few at a time.
"""

import time
from typing import Any

# A client renews its wish, so that of one that was killed lapses.
WISH_SECONDS = 30
_POLLED_WITHIN = 15


class _Wishes:
    def __init__(self, scheduler: Any) -> None:
        self.by_run: dict[bytes, tuple[int, float]] = {}
        self.polled = -float("inf")
        self._own = scheduler.adaptive_target
        # Dask's own clusters ask the handler, and its Kubernetes operator asks over HTTP.
        scheduler.adaptive_target = scheduler.handlers["adaptive_target"] = self.target

    def target(self, target_duration: object = None) -> int:
        self.polled = now = time.monotonic()
        wished = sum(workers for workers, end in self.by_run.values() if end > now)
        return max(int(self._own(target_duration=target_duration)), wished)


def wish(run: bytes, workers: int, dask_scheduler: Any) -> bool:
    if "refold" not in dask_scheduler.extensions:
        dask_scheduler.extensions["refold"] = _Wishes(dask_scheduler)
    wishes, now = dask_scheduler.extensions["refold"], time.monotonic()
    wishes.by_run = {other: one for other, one in wishes.by_run.items() if one[1] > now}
    wishes.by_run[run] = workers, now + WISH_SECONDS
    return bool(now - wishes.polled < _POLLED_WITHIN)
