"""Suggests a key to someone whose command seems costly."""

from refold import text
from refold.jobs.map.request import MapRequest
from refold.report.counts import Counts
from refold.report.report import Report

_SLOW_RUN, _SLOW_LINE = 1.0, 0.01
_SLOW_BYTE = 1e-6


def may_be_slow(counts: Counts) -> bool:
    """Whether the lines are worth counting."""
    return counts.seconds_from_scratch > max(_SLOW_RUN, _SLOW_BYTE * counts.computed_bytes)


def suggest_key(request: MapRequest, seconds: float, lines: int, report: Report) -> None:
    if not request.key and lines and seconds > max(_SLOW_RUN, _SLOW_LINE * lines):
        condition = "" if request.each_line else "If it gives one line for each, "
        report.note(
            f"the command took {text.duration(seconds / lines)} a line, and an edit to its code or "
            f"environment, or a full cache, would compute it all again.\n  {condition}--key NAME "
            "keeps its answers until you choose another name."
        )
