"""A run's report as a Python caller gets it."""

import copy
import dataclasses

from refold.engine.report import Report


@dataclasses.dataclass(frozen=True)
class Figures:
    """What a run did. `docs/options.md` describes each field."""

    input_bytes: int
    scanned_bytes: int
    computed_bytes: int
    tasks_run: int
    tasks_reused: int
    merges_run: int
    incremental: bool
    reasons: list[str]
    seconds: float
    seconds_from_scratch: float
    warnings: list[str]
    notes: list[str]
    files_left: list[str]
    plan: list[str]
    would_run_tasks: int
    would_compute_bytes: int
    input_lines: int | None
    sent_lines: int
    would_send_lines: int | None
    stages: int

    @classmethod
    def of(cls, report: Report) -> "Figures":
        report.stop_clock()
        fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(cls)}
        return copy.deepcopy(cls(**fields))


class Unwatched:
    """Progress that is shown to nobody."""

    def begin(self, size: int | None) -> None: ...

    def advance(self, size: int) -> None: ...

    def warn(self, message: str) -> None: ...

    def relay(self, output: bytes) -> None: ...
