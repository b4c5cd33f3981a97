"""Under `--header`, tells how much of each task's output is a header, so that it is printed once.

A command may write no header, as grep does, or write one only along with a first row. Dropping
each first line unseen would lose a record then.
"""

from collections.abc import Callable, Sequence

from refold import text
from refold.cache.store import Result
from refold.engine.run import Run
from refold.errors import RefoldError
from refold.jobs.map.command import Command
from refold.jobs.map.head import Head
from refold.jobs.map.records import Input, Records


class OutputHeader:
    def __init__(self, command: Command, inputs: Sequence[Input], run: Run) -> None:
        self._command, self._inputs, self._run = command, inputs, run
        # The path of the first input with each header.
        self._headers: dict[bytes, str] = {}
        self._first: Result | None = None
        self._lines: int | None = None

    def expect(self, head: Head, path: str) -> None:
        self._headers.setdefault(head.header, path)

    def size_in(self, result: Result) -> int:
        """The bytes to leave out. Give it the results in order."""
        if not (start := _top(result, 1)):
            return 0
        if not self._first:
            self._first = result
            return 0
        if self._lines is None:
            if start != _top(self._first, 1) and len(self._headers) == 1 and not self._bare_lines():
                self._lines = 0
            else:
                self._lines = self._bare_lines() or self._memo("with rows", self._lines_with_rows)
        ours, first = _top(result, self._lines), _top(self._first, self._lines)
        if ours.splitlines() != first.splitlines():
            paths = list(self._headers.values())
            cause = f"\n{text.some(paths)} have different headers." if len(paths) > 1 else ""
            raise RefoldError(
                "the command gave different headers for two parts of the input, and the output "
                f"has one:\n  {text.excerpt(first)}\n  {text.excerpt(ours)}{cause}"
            )
        return len(ours)

    def _memo(self, name: str, find: Callable[[], int]) -> int:
        return self._run.memo(
            (name, self._command.identity.digest, next(iter(self._headers))), find
        )

    def _bare_lines(self) -> int:
        """What the command writes for the header alone is a header."""
        return self._memo("header", lambda: self._count(next(iter(self._headers))))

    def _lines_with_rows(self) -> int:
        """Given some records twice, a command writes their output twice, and its header once."""
        request, limit = self._command.request, 1
        for given in self._inputs:
            while True:
                records = Records([given], request._replace(limit=limit), complete_lines=False)
                blocks = list(records.blocks())
                rows = b"".join(block.data for block in blocks)
                if once := self._count(records.head.header + rows):
                    return max(0, 2 * once - self._count(records.head.header + 2 * rows))
                if not blocks or blocks[-1].total < limit:
                    break
                limit *= 8
        return 0

    def _count(self, given: bytes) -> int:
        status, output, _ = self._command.run(given, is_silent=True)
        return 0 if self._command.has_failed(status) else len(output.splitlines())


def _top(result: Result, lines: int) -> bytes:
    with open(result.path, "rb") as file:
        return b"".join(file.readline() for _ in range(lines))
