"""The numbers that the parts of a run return, and that its report adds up."""

import operator
from typing import NamedTuple

# A path, a start and an end.
FileRange = tuple[str, int, int]


class Counts(NamedTuple):
    """Amounts that add up. `docs/options.md` describes each."""

    scanned_bytes: int = 0
    computed_bytes: int = 0
    rows_evaluated: int = 0
    tasks_run: int = 0
    merges_run: int = 0
    finishes_run: int = 0
    sent_lines: int = 0
    moved_bytes: int = 0
    fetched_bytes: int = 0
    probe_seconds: float = 0.0
    statement_seconds: float = 0.0
    input_bytes: int = 0
    unseen_bytes: int = 0
    tasks_reused: int = 0
    finishes_reused: int = 0
    stages: int = 0
    seconds_from_scratch: float = 0.0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))

    def work_alone(self) -> "Counts":
        """Those that count over all attempts. The others describe one attempt's input."""
        work = Counts._fields.index("input_bytes")
        return Counts._make((*self[:work], *Counts()[work:]))


class Forecast(NamedTuple):
    """Work that a dry run finds would be done."""

    tasks: int = 0
    size: int = 0
    # None if there is no telling.
    seconds: float | None = 0.0
    # The lines that a command would be sent, where those are counted.
    lines: int | None = None

    def plus(self, other: "Forecast") -> "Forecast":
        ours, theirs = self.seconds, other.seconds
        seconds = None if ours is None or theirs is None else ours + theirs
        lines = other.lines if self.lines is None else self.lines + (other.lines or 0)
        return Forecast(self.tasks + other.tasks, self.size + other.size, seconds, lines)
