"""Pairs the lines that a process writes with the questions that it was given, in order."""

from collections import deque
from typing import NamedTuple

from refold import _core, text
from refold.inputs.head import Head

_MOST_SURPLUS = 1 << 20


class Question(NamedTuple):
    """What the command gets for one record, and where that record stands."""

    text: bytes
    path: str
    line: int

    def describe(self) -> str:
        return f"{self.path}, line {self.line}: {text.excerpt(self.text)}"


def header_question(head: Head) -> Question:
    """Its answer is the output's header. No record starts with a line end."""
    return Question(b"\n" + head.header.rstrip(b"\r\n"), "the header", 1)


def with_line_end(output: bytes) -> bytes:
    return output + b"\n" if output and not output.endswith(b"\n") else output


class Pairing:
    """The questions that one process has not yet answered."""

    def __init__(self, shape: _core.Shape) -> None:
        self._shape = shape
        self.in_flight: deque[Question] = deque()
        self.answered = 0
        self.last: tuple[Question, bytes] | None = None
        # What it wrote when it had been asked nothing.
        self.surplus: list[bytes] = []
        # Why an answer cannot be used, if one cannot.
        self.fault: str | None = None
        self._unfinished: list[bytes] = []
        self._unfinished_size = self._surplus_size = 0
        self._open_quote: list[bytes] = []

    @property
    def is_flooded(self) -> bool:
        return self._surplus_size > _MOST_SURPLUS or self._unfinished_size > _core.LONGEST_LINE

    def take(self, output: bytes) -> tuple[list[bytes], list[bytes]]:
        """The questions that this much more output answers, and those answers."""
        *lines, rest = output.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished, self._unfinished_size = [], 0
        self._unfinished.append(rest)
        self._unfinished_size += len(rest)
        if self._unfinished_size > _core.LONGEST_LINE:
            self.fault = f"the command wrote a line of more than {text.size(_core.LONGEST_LINE)}"

        asked, answers = [], []
        for line in lines:
            if self.surplus or not self.in_flight:
                self.surplus.append(line)
                self._surplus_size += len(line) + 1
                continue
            answer = self._record(line) if b"\n" in self.in_flight[0].text else line
            if answer is not None:
                asked.append(self.in_flight.popleft())
                answers.append(answer)
        if refused := self._shape.refusal(answers):
            at, problem = refused
            self.fault = self.fault or (
                f"the command's answer {text.excerpt(answers[at])} {problem}. "
                f"It was for {asked[at].describe()}"
            )
        if answers:
            self.answered += len(answers)
            self.last = asked[-1], answers[-1]
        return [question.text for question in asked], answers

    def _record(self, line: bytes) -> bytes | None:
        """The answer to a record with line breaks in quotes may have some, unless it is JSON."""
        self._open_quote.append(line)
        record = b"\n".join(self._open_quote)
        if not record.startswith((b"{", b"[")) and not self._shape.whole(record + b"\n", 1)[1]:
            return None
        self._open_quote = []
        return record

    def end(self) -> tuple[list[bytes], list[bytes]]:
        """For a process that has ended well. Its last line needs no line end."""
        return self.take(b"\n") if self._unfinished_size else ([], [])
