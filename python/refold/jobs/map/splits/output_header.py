"""Under `--header`, tells how much of each task's output is a header, so that it is printed once.

A command may write no header, as grep does, or write one only along with a first row. Dropping
each first line unseen would lose a record then.
"""

from collections.abc import Sequence

from refold import text
from refold.cache.memo import memo
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.errors import RefoldError
from refold.inputs.head import Head
from refold.jobs.map.command import Command
from refold.jobs.map.records import Input, Records


class OutputHeader:
    """The header of the command's output."""

    def __init__(self, command: Command, inputs: Sequence[Input], cache: Cache) -> None:
        self._command, self._inputs, self._cache = command, inputs, cache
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
            self._lines = self._count_lines(self._first, start)
        ours, first = _top(result, self._lines), _top(self._first, self._lines)
        if ours.splitlines() != first.splitlines():
            paths = list(self._headers.values())
            cause = f"\n{text.some(paths)} have different headers." if len(paths) > 1 else ""
            raise RefoldError(
                "the command gave different headers for two parts of the input, and the output "
                f"has one:\n  {text.excerpt(first)}\n  {text.excerpt(ours)}{cause}"
            )
        return len(ours)

    def _count_lines(self, first: Result, start: bytes) -> int:
        """`start` is the first line of the second result."""
        header = next(iter(self._headers))
        question = self._command.identity.digest, header
        bare = memo(self._cache, ("header", question), lambda: self._output(header).hex())
        lines = (output := bytes.fromhex(bare)).count(b"\n")
        # For the header alone a command may also write a blank line, or "no rows".
        if output.strip() and _top(first, lines) == output:
            return lines
        if start != _top(first, 1) and len(self._headers) == 1:
            return 0
        return memo(self._cache, ("header with rows", question), self._lines_with_rows)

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
        return len(self._output(given).splitlines())

    def _output(self, given: bytes) -> bytes:
        status, output, _ = self._command.run(given, is_silent=True)
        return b"" if self._command.invocation.has_failed(status) else output


def _top(result: Result, lines: int) -> bytes:
    with open(result.path, "rb") as file:
        return b"".join(file.readline() for _ in range(lines))
