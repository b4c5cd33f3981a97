"""A run's report as a Python caller gets it."""

import copy
import dataclasses
import os
import sys
import warnings

from refold.report.report import Report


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
    probe_seconds: float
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
    unseen_bytes: int
    moved_bytes: int
    fetched_bytes: int

    @classmethod
    def of(cls, report: Report) -> "Figures":
        report.stop_clock()
        fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(cls)}
        return copy.deepcopy(cls(**fields))


class Warnings:
    """A run's progress as a Python caller gets it: warnings alone, from the line of its call."""

    def __init__(self) -> None:
        frame, own = sys._getframe(), os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
        while frame.f_back and frame.f_code.co_filename.startswith(own):
            frame = frame.f_back
        self._place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__")

    def warn(self, message: str) -> None:
        warnings.warn_explicit(message, UserWarning, *self._place)

    def begin(self, size: int | None) -> None: ...

    def advance(self, size: int) -> None: ...

    def relay(self, output: bytes) -> None: ...
