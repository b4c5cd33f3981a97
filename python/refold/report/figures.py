"""A run's report as its reader gets it: a Python caller, `--report`, or the closing line."""

import dataclasses
from typing import Any

from refold.report import stages
from refold.report.closing import closing_line
from refold.report.counters import Counters


@dataclasses.dataclass(frozen=True, repr=False)
class Figures:
    """What a run did. `docs/options.md` describes each field."""

    input_bytes: int
    scanned_bytes: int
    computed_bytes: int
    rows_evaluated: int
    rows_added: int | None
    rows_removed: int | None
    unseen_bytes: int
    tasks_run: int
    tasks_reused: int
    merges_run: int
    finishes_run: int
    finishes_reused: int
    input_lines: int | None
    sent_lines: int
    stages: int
    spans: int | None
    moved_bytes: int
    fetched_bytes: int
    split_limit: int
    seconds: float
    seconds_from_scratch: float
    probe_seconds: float
    statement_seconds: float
    incremental: bool
    reasons: list[str]
    warnings: list[str]
    notes: list[str]
    files_left: list[str]
    counters: Counters
    tables: list[str]
    plan: list[str]
    stage_tree: list[dict[str, Any]]
    would_run_tasks: int
    would_compute_bytes: int
    would_send_lines: int | None
    would_take_seconds: float | None

    def __repr__(self) -> str:
        lines = [closing_line(self), *(f"  because {reason}" for reason in self.reasons)]
        lines += stages.tree(self.stage_tree)
        lines += (f"note: {note}" for note in self.notes if note not in self.reasons)
        return "\n".join([*lines, *(f"warning: {one}" for one in self.warnings)])
