"""Suggests a key to someone whose command seems costly."""

from refold import text
from refold.jobs.map.command import Command
from refold.report.report import Report

_SLOW_RUN, _SLOW_LINE = 1.0, 0.01
_SLOW_BYTE = 1e-6


def may_be_slow(report: Report) -> bool:
    """Whether the lines are worth counting."""
    return report.seconds_from_scratch > max(_SLOW_RUN, _SLOW_BYTE * report.computed_bytes)


def suggest_key(command: Command, seconds: float, lines: int) -> None:
    request = command.request
    if not request.key and lines and seconds > max(_SLOW_RUN, _SLOW_LINE * lines):
        condition = "" if request.each_line else "If it gives one line for each, "
        command.attempt.report.notes.append(
            f"the command took {text.duration(seconds / lines)} a line, and an edit to its code or "
            f"environment, or a full cache, would compute it all again.\n  {condition}--key NAME "
            "keeps its answers until you choose another name."
        )
