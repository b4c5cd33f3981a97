"""What the runtime says of a run. `docs/formats.md` has its lines."""

import collections
import contextlib
import os
import re
from typing import NamedTuple

from refold.cache.stamp import Stamp


class Span(NamedTuple):
    """A long span. Only the runtime needs the rest of its numbers."""

    key: int
    segment: int
    offset: int
    size: int
    nanoseconds: int
    bytes_read: int
    lines: int
    end: int


class Read(NamedTuple):
    """A stretch of a mapped input, and the number of the span that read it."""

    span: int
    path: str
    start: int
    end: int


class WrittenFile(NamedTuple):
    """A file that the program has opened to write, as it was before."""

    is_new: bool
    # The size to which the program added. Negative if it may have changed what was there.
    size: int


class Journal:
    """One run's journal. Empty if the runtime has not written one."""

    def __init__(self, path: str | None = None) -> None:
        self.code: int | None = None
        # The lines that the next plan repeats as they are.
        self.carried: list[str] = []
        self.spans: list[Span] = []
        self.computed: set[int] = set()
        self.reads: list[Read] = []
        self.inputs: dict[str, Stamp] = {}
        self.mapped: set[str] = set()
        self.outputs: dict[str, WrittenFile] = {}
        # For each kind of memory, how many spans ran again because it differed.
        self.missed = collections.Counter[str]()
        self.cost = 0
        # By "released" or "failed".
        self.said: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        if path:
            with contextlib.suppress(FileNotFoundError), open(path) as file:
                # The last one may have been cut short.
                for line in file.read().split("\n")[:-1]:
                    self._take(line, *line.split(" "))

    def _take(self, line: str, word: str, *fields: str) -> None:
        match word:
            case "code":
                self.code = int(fields[0])
            case "traps" | "site":
                self.carried.append(line)
            case "ran" | "reused":
                self.computed.update([len(self.spans)] * (word == "ran"))
                self.spans.append(Span(*map(int, fields)))
            case "read":
                path, ends = self._paths[fields[0]], map(int, fields[1:])
                self.reads.append(Read(len(self.spans) - 1, path, *ends))
            case "input":
                path = self._paths[fields[1]] = _text(fields[0])
                self.inputs.setdefault(path, Stamp(*map(int, fields[2:])))
            case "mapped":
                self.mapped.add(self._paths[fields[0]])
            case "output":
                self.outputs.setdefault(
                    _text(fields[0]), WrittenFile(fields[1] == "1", int(fields[2]))
                )
            case "missed":
                self.missed[_text(fields[0])] += 1
            case "cost":
                self.cost = int(fields[0])
            case _:
                self.said[word] = spelt_out(_text(fields[0]))

    @property
    def work(self) -> int:
        return sum(span.nanoseconds for span in self.spans)

    @property
    def saved(self) -> int:
        return self.work - sum(self.spans[number].nanoseconds for number in self.computed)


def spelt_out(sentence: str) -> str:
    """The runtime gives the system's errors by number."""
    return re.sub(r"\[errno (\d+)]", lambda found: os.strerror(int(found[1])), sentence)


def field(path: str) -> str:
    return os.fsencode(path).hex()


def _text(digits: str) -> str:
    return os.fsdecode(bytes.fromhex(digits))
