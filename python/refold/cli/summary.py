"""What is printed when a run ends."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from refold import text
from refold.report import stages
from refold.report.closing import changed_rows, closing_line

if TYPE_CHECKING:
    from refold.report.figures import Figures


def print_summary(report: "Figures") -> None:
    lines = [
        f"counter {group}, {name}: {amount}"
        for group, amounts in sorted(report.counters.items())
        for name, amount in sorted(amounts.items())
    ]
    lines += [f"note: {note}" for note in report.notes]
    print(*lines, closing_line(report), sep="\n", file=sys.stderr)


def print_forecast(report: "Figures") -> None:
    line = "would "
    if report.would_send_lines is not None:
        line += f"send {text.counted(report.would_send_lines, 'new line')}, and "
    line += f"compute {text.size(report.would_compute_bytes)} of {text.size(report.input_bytes)}"
    if report.rows_added or report.rows_removed:
        line += f" for {changed_rows(report.rows_added or 0, report.rows_removed or 0)}"
    if report.would_run_tasks:
        line += f" in about {text.counted(report.would_run_tasks, 'task')}"
    if report.would_take_seconds is None:
        line += "; no earlier run tells how long that takes"
    elif report.would_take_seconds:
        line += f", taking about {text.duration(report.would_take_seconds)}"
    lines = [
        *tables_read(report.tables),
        *report.plan,
        *stages.tree(report.stage_tree, is_forecast=True),
        line,
        *(f"  because {reason}" for reason in report.reasons),
    ]
    lines += [f"note: {note}" for note in report.notes if note not in report.reasons]
    print(*lines, sep="\n", flush=True)


def tables_read(calls: Sequence[str]) -> list[str]:
    """Each stays on one line, so that it can be pasted."""
    return [line for call in calls for line in ("reads a table as:", f"    {text.escaped(call)}")]
