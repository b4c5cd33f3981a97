"""Reads the inputs as blocks of whole records. Several readers can go through them at once."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError
from refold.inputs.head import LINES, Head
from refold.inputs.pipes import Pipe
from refold.inputs.source import Source
from refold.jobs.map.request import MapRequest

Input = Source | Pipe
# Called when a pipe pauses, with a function that waits a moment and says whether more has come.
Idle = Callable[[Callable[[], bool]], None]

# Large blocks let look-ups of shuffled lines share their reads.
_BLOCK = 16 << 20
_IDLE_SECONDS = 0.5


class Block(NamedTuple):
    """Some whole records of one input."""

    input: int
    path: str
    head: Head
    offset: int
    line: int
    # The last record has a line end, even if the input gave it none.
    data: bytes
    # The records of all inputs up to its end.
    total: int

    def from_(self, start: int) -> tuple[bytes, int, int]:
        return self.data, start, self.line

    def line_at(self, offset: int) -> int:
        return self.line + self.data.count(b"\n", 0, offset)

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except _core.InvalidError as error:
            raise RefoldError(f"{self.path}, {error}") from None


class Records:
    """The records of some inputs.

    All inputs must have one header. `head` is that of the first that holds anything.
    """

    def __init__(self, inputs: Sequence[Input], request: MapRequest, complete_lines: bool) -> None:
        self._inputs, self._request, self._complete_lines = inputs, request, complete_lines
        self.has_pipes = not all(isinstance(one, Source) for one in inputs)
        self._limit = sys.maxsize if request.limit is None else request.limit
        heads = ((one.path, request.head_of(one)) for one in inputs)
        nothing = "", LINES
        self._first_path, self.head = next(((p, head) for p, head in heads if head), nothing)
        if request.header or request.field:
            for index, one in enumerate(inputs):
                if isinstance(one, Source):
                    with _holding(one):
                        self._head_of(index)

    def _head_of(self, index: int) -> Head | None:
        if head := self._request.head_of(self._inputs[index]):
            head.require_like(self.head, self._inputs[index].path, self._first_path)
        return head

    def blocks(self, after: Block | None = None, idle: Idle = lambda _: None) -> Iterator[Block]:
        last, total = after, after.total if after else 0
        for index in range(after.input if after else 0, len(self._inputs)):
            if total >= self._limit:
                return
            with _holding(given := self._inputs[index]):
                if not last or last.input != index:
                    if not (head := self._head_of(index)):
                        continue
                    last = Block(index, given.path, head, head.start, head.line, b"", total)
                for block in self._blocks_after(last, idle):
                    total = block.total
                    yield block

    def _blocks_after(self, last: Block, idle: Idle) -> Iterator[Block]:
        given, rest = self._inputs[last.input], b""
        while last.total < self._limit:
            offset, line = last.offset + len(last.data), last.line_at(len(last.data))
            size = count = 0
            while not size:
                if not (more := _read(given, offset + len(rest), len(rest), idle)):
                    if rest and not self._complete_lines:
                        # If a quote is open, whoever parses this says so.
                        data, total = rest + b"\n", last.total + 1
                        yield last._replace(offset=offset, line=line, data=data, total=total)
                    return
                rest += more
                size, count = last.head.shape.whole(rest, self._limit - last.total)
                if len(rest) - size > _core.LONGEST_LINE:
                    raise RefoldError(
                        f"{given.path}, line {line}: a record is longer than the limit of "
                        f"{text.size(_core.LONGEST_LINE)}"
                    )
            data, rest = rest[:size], rest[size:]
            last = last._replace(offset=offset, line=line, data=data, total=last.total + count)
            yield last


def _read(given: Input, offset: int, held: int, idle: Idle) -> bytes:
    """What is `held` of a record is searched again after each read, so reads double it."""
    if isinstance(given, Pipe) and not given.wait(offset + 1, _IDLE_SECONDS):
        idle(lambda: given.wait(offset + 1, _IDLE_SECONDS))
    return given.read(offset, max(_BLOCK, min(held, _core.LONGEST_LINE - held)))


@contextlib.contextmanager
def _holding(given: Input) -> Iterator[None]:
    """The decompressed copy of a file goes when no reader is in it."""
    with contextlib.ExitStack() as stack:
        if isinstance(given, Source):
            given.hold()
            stack.callback(given.release)
        yield
