"""A run in one line: how much it has reused."""

import math
from typing import TYPE_CHECKING

from refold import text
from refold.report import stages

if TYPE_CHECKING:
    from refold.report.figures import Figures

# In seconds.
_NOTICEABLE = 0.25


def closing_line(report: "Figures") -> str:
    if report.spans == 0:
        return f"ran natively, {text.duration(report.seconds)}"
    if report.spans:
        size, computed = report.spans, report.tasks_run
        work = f"{text.counted(size, 'span')}, computed {computed:,}"
    elif report.stages:
        size, computed = report.tasks_run + report.tasks_reused, report.tasks_run
        count = text.counted(report.stages, "stage")
        work = f"{text.counted(size, 'task')} in {count}, computed {computed:,}"
    elif report.input_lines is None:
        size, computed = report.input_bytes, report.computed_bytes
        work = f"{text.size(size)}, computed {text.size(computed)}"
        if report.rows_evaluated and not computed:
            work += f", evaluated {text.counted(report.rows_evaluated, 'parsed row')}"
        # Beside a table that was parsed whole, another's few rows would mislead.
        if (report.rows_added or report.rows_removed) and 2 * computed <= size:
            work += f" for {changed_rows(report.rows_added or 0, report.rows_removed or 0)}"
        if report.unseen_bytes:
            computed += report.unseen_bytes
            work += f", estimated {text.size(report.unseen_bytes)}"
    else:
        size, computed = report.input_lines, report.sent_lines
        work = f"{text.counted(size, 'line')}, computed {computed:,}"
    # Rounded down, so that only a run that computed nothing says 100%.
    share = (
        math.floor(1000 * max(0, size - computed) / size) / 10 if size else 100 * report.incremental
    )
    if (of_time := _share_of_time(report)) < share:
        share, work = of_time, f"the work on {work}"
    line = f"reused {share:g}% of {work}"
    if len(report.stage_tree) > 1:
        line += f"; {stages.outcomes(report.stage_tree)}"
    line += f", {text.duration(report.seconds)}"
    if (report.tasks_reused or report.input_lines) and report.seconds_from_scratch > report.seconds:
        line += f" ({text.duration(report.seconds_from_scratch)} from scratch)"
    if report.files_left:
        left = text.counted(len(report.files_left), "file")
        line += f"; {left} left the input: {text.some(report.files_left, most=3)}"
    return line


def _share_of_time(report: "Figures") -> float:
    """Reusing the input's first steps saves little if the stages after them run again."""
    again = sum(one["seconds"] for one in report.stage_tree if one["outcome"] != stages.REUSED)
    if again and not (report.incremental or report.rows_evaluated):
        return 0
    is_weighed = len(report.stage_tree) > 1 and not report.statement_seconds
    if not again or (again < _NOTICEABLE and not is_weighed):
        return 100
    # A program has its own code to run, and starts a run for each statement.
    starts = sum(not one["depth"] for one in report.stage_tree) if report.statement_seconds else 1
    again = max(again, (report.statement_seconds or report.seconds) - starts * _NOTICEABLE)
    return math.floor(100 * max(0, 1 - again / max(report.seconds_from_scratch, again)))


def changed_rows(added: int, removed: int) -> str:
    return f"{text.counted(added, 'row')} added and {removed:,} removed"
