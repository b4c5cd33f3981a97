"""A command's standard error: `reporter:` lines for Hadoop, and the rest for the user."""

from collections import Counter, deque
from collections.abc import Callable
from typing import IO

from refold.report.counters import Counters, total

_TAIL_LINES = 20
_LONGEST_LINE = 500


def read(stderr: IO[bytes], prefix: bytes, relay: Callable[[bytes], None]) -> Counters:
    """Add up the counter lines, drop the status lines, and hand the others to `relay`."""
    found: list[Counters] = []
    while lines := stderr.readlines(1 << 20):
        # A mapper may write the same counter line for every record.
        reports = Counter(line for line in lines if line.startswith(prefix))
        found = [total([*found, *(_parse(line[len(prefix) :], n) for line, n in reports.items())])]
        if others := b"".join(line for line in lines if line not in reports):
            relay(others)
    return total(found)


def _parse(report: bytes, times: int) -> Counters:
    kind, _, fields = report.decode(errors="replace").partition(":")
    try:
        group, name, amount = fields.strip().split(",")
        return {group: {name: int(amount) * times}} if kind == "counter" else {}
    except ValueError:
        # Hadoop passes over a line that it cannot read, too.
        return {}


def tail(stderr: IO[bytes], prefix: bytes) -> str:
    """The last lines that were meant for the user, indented."""
    lines = deque((line for line in stderr if not line.startswith(prefix)), _TAIL_LINES)
    return "".join(
        f"\n  {line[:_LONGEST_LINE].decode(errors='replace').rstrip()}" for line in lines
    )
