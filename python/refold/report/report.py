"""A run's figures, and what it has to say to the user."""

import time
from typing import Any, NamedTuple, Protocol

from refold import travel
from refold.cache.stamp import Stamp
from refold.watch.watchlist import Watched


class Progress(Protocol):
    """Whoever watches a run. Calls may come from any thread."""

    def begin(self, size: int | None) -> None:
        """So many bytes are about to be computed, if that is known."""

    def advance(self, size: int) -> None: ...

    def warn(self, message: str) -> None: ...

    def relay(self, output: bytes) -> None:
        """The job's own code wrote this to standard error."""


class _Relayed:
    """A task's progress on a worker."""

    def __init__(self, warn: Any, relay: Any) -> None:
        self.warn, self.relay = warn, relay


class Seen(NamedTuple):
    """An input, with the names of its content in the job's last run and in this one."""

    size: int
    stamp: Stamp | None
    before: str | None
    now: str


class Trail:
    """What a run leaves for `refold why` and `--watch`, beside its figures."""

    def __init__(self) -> None:
        self.job: bytes | None = None
        self.inputs: dict[str, Seen] = {}
        # Each a path, a start and an end.
        self.computed: list[tuple[str, int, int]] = []
        # Whether a window of files has slid, so that idle time can be of use.
        self.may_prepare = False


class Report:
    """`docs/options.md` describes each field. Work counts over all attempts."""

    def __init__(self, progress: Progress, title: str = "", watched: Watched | None = None) -> None:
        self.progress = progress
        self.title = title
        self.watched = watched or Watched(is_on=False)
        self.started = time.perf_counter()
        self.sent_lines = 0
        self.scanned_bytes = 0
        self.computed_bytes = 0
        self.tasks_run = 0
        self.merges_run = 0
        self.finishes_run = 0
        self.moved_bytes = 0
        self.fetched_bytes = 0
        self.seconds = 0.0
        self.probe_seconds = 0.0
        self.warnings: list[str] = []
        self.named_variables: set[str] | None = None
        self.restart()

    def on_worker(self) -> travel.Recipe:
        return Report, (_Relayed(travel.Callback(self.warn), travel.Callback(self.progress.relay)),)

    def restart(self) -> None:
        """Forget what an attempt that was given up had found."""
        self.trail = Trail()
        self.input_bytes = 0
        self.input_lines: int | None = None
        self.stages = 0
        self.spans: int | None = None
        self.unseen_bytes = 0
        self.tasks_reused = 0
        self.finishes_reused = 0
        self.split_limit = 0
        self.seconds_from_scratch = 0.0
        self.incremental = True
        self.reasons: list[str] = []
        self.notes: list[str] = []
        self.input_warnings: list[str] = []
        self.files_left: list[str] = []
        self.counters: dict[str, dict[str, int]] = {}
        self.plan: list[str] = []
        self.would_run_tasks = 0
        self.would_compute_bytes = 0
        self.would_send_lines: int | None = None
        self.would_take_seconds: float | None = 0.0

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.progress.warn(message)

    def warn_of_input(self, message: str) -> None:
        """A warning that holds for as long as the input stays as it is."""
        self.input_warnings.append(message)
        self.warn(message)

    def explain(self, *reasons: str) -> None:
        self.reasons += [reason for reason in reasons if reason not in self.reasons]

    def note_reason(self, reason: str) -> None:
        """A reason that the user should see without asking."""
        self.explain(reason)
        self.notes += [reason] * (reason not in self.notes)

    def count_task(self, size: int, input_bytes: int) -> None:
        """`size` also counts the earlier results that it read."""
        self.tasks_run += 1
        self.computed_bytes += input_bytes
        self.progress.advance(size)

    def foresee(self, tasks: int, size: int, seconds: float | None) -> None:
        """Add to what a dry run says would happen. `seconds` is None if there is no telling."""
        self.would_run_tasks += tasks
        self.would_compute_bytes += size
        before = self.would_take_seconds
        self.would_take_seconds = None if before is None or seconds is None else before + seconds

    def stop_clock(self) -> None:
        self.seconds = time.perf_counter() - self.started

    def as_dict(self) -> dict[str, object]:
        private = {"progress", "title", "watched", "started", "trail", "input_warnings"}
        private.add("named_variables")
        return {name: value for name, value in vars(self).items() if name not in private}
