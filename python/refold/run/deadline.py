"""How many workers the rest of a plan needs to be done in time.

Workers that never idle while a task is ready finish `work` seconds of tasks, whose longest chain
takes `path`, within `path + (work - path) / workers`. So `(work - path) / (time - path)` of them
are enough (the packing-server bound), and no number is if the time is shorter than the path.
"""

import math
import time
from collections.abc import Callable, Sequence

from refold import text
from refold.engine.executor import Executor
from refold.engine.plan import Map, Merge, Step, distinct
from refold.engine.sizing import Sizing

# Workers take time to come, and the last step is not in the plan, so it aims for this share.
_AIM = 0.8
# Without a deadline, an adaptive cluster is sized as Dask sizes it.
_USUAL_SECONDS = 5.0
_REVIEW_SECONDS = 0.25
# Workers that have not come in this share of the time are not counted on.
_PATIENCE = 1 / 3


def workers_needed(work: float, path: float, seconds: float) -> int | None:
    """None if no number is enough."""
    return max(1, math.ceil((work - path) / (seconds - path))) if seconds > path else None


class Deadline:
    """The time by which a run should end, `limit` seconds after it `started`.

    It follows each plan as its tasks end, and asks the executor for the workers that it needs.
    """

    def __init__(
        self, started: float, limit: float | None, executor: Executor, warn: Callable[[str], None]
    ) -> None:
        self._started, self._limit, self._executor, self._tell = started, limit, executor, warn
        self._has_warned = False
        self.planned((), Sizing(0))

    def planned(self, steps: Sequence[Step], sizes: Sizing) -> None:
        each = distinct(steps)
        maps = [step.node.size + 1 for step in each if isinstance(step, Map)]
        self._maps_left, self._bytes_left = len(maps), sum(maps)
        self._largest = max(maps, default=0)
        self._merges_left = sum(isinstance(step, Merge) for step in each)
        self._depth, self._sizes = _depth(steps), sizes
        self._mapped_bytes, self._map_seconds, self._merges, self._merge_seconds = 0, 0.0, 0, 0.0
        self._reviewed = -math.inf
        self._short_since: float | None = None
        self._review()

    def mapped(self, size: int, seconds: float) -> None:
        self._maps_left -= 1
        self._bytes_left -= size + 1
        self._mapped_bytes += size + 1
        self._map_seconds += seconds
        self._review()

    def merged(self, seconds: float) -> None:
        self._merges_left -= 1
        self._merges += 1
        self._merge_seconds += seconds

    def _costs(self) -> tuple[float, float] | None:
        """The seconds of all that is left, and of its critical path."""
        if self._mapped_bytes:
            rate = self._map_seconds / self._mapped_bytes
            work, longest = rate * self._bytes_left, rate * min(self._largest, self._bytes_left)
        elif self._sizes.start_up:
            work = self._sizes.seconds(self._maps_left, self._bytes_left) or 0.0
            longest = self._sizes.seconds(1, self._largest) or 0.0
        else:
            return None
        merge = self._merge_seconds / max(1, self._merges)
        return work + merge * self._merges_left, longest + merge * self._depth

    def _review(self) -> None:
        now = time.perf_counter()
        is_due = self._maps_left > 0 and now > self._reviewed + _REVIEW_SECONDS
        if not (is_due and (costs := self._costs())):
            return
        self._reviewed, (work, path) = now, costs
        if self._limit is None:
            self._executor.ask_for(min(self._maps_left, math.ceil(work / _USUAL_SECONDS)))
            return
        left, have = self._started + self._limit - now, self._executor.workers
        wanted = min(self._maps_left, workers_needed(work, path, _AIM * left) or self._maps_left)
        may_grow = self._executor.ask_for(wanted)
        # The bound is for the worst order of tasks. A warning is for what no order can mend.
        if max(path, work / have) <= left:
            self._short_since = None
        elif path > left:
            rest, chain = text.duration(max(left, 0)), text.duration(path)
            self._warn(f"{rest} are left, and its longest chain of tasks takes about {chain}")
        else:
            self._short_since = self._short_since or now
            waited = now - self._short_since
            if not may_grow or waited > _PATIENCE * (left + waited):
                self._warn(
                    f"it needs {wanted:,} tasks at once, and with {have:,} it takes about "
                    f"{text.duration(work / have)} more"
                )

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._tell(f"the deadline of {text.duration(self._limit or 0)} cannot be met: {cause}")


def _depth(steps: Sequence[Step]) -> int:
    return max((1 + _depth(step.steps) for step in steps if isinstance(step, Merge)), default=0)
