"""Runs a command over its input, by splits or by lines, with the guards on spending."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from refold import text
from refold.errors import TooManyNewError
from refold.inputs.pipes import Pipe
from refold.inputs.place import Found
from refold.inputs.source import Source, disguise_of
from refold.jobs.map.command import Command, Prepare
from refold.jobs.map.lines.each_line import EachLine
from refold.jobs.map.records import Input
from refold.jobs.map.splits.by_splits import Splits
from refold.report.report import Seen
from refold.run import check
from refold.run.choice import executor_for
from refold.run.output import Sink
from refold.run.run import Run


class Mode(Protocol):
    def count_new(self) -> int:
        """The lines that the command would get. It is not started."""

    def probe(self) -> bool:
        """Find out how the command may run. Gives whether it will then get more lines."""

    def foresee(self) -> None:
        """Fill in the report of a dry run."""

    def write(self, sink: Sink) -> None: ...

    def close(self) -> None: ...


class Computation:
    def __init__(self, command: Command, name: bytes) -> None:
        self._command, self._attempt = command, command.attempt
        self._closing = contextlib.ExitStack()
        self._executor = executor_for(self._attempt.options)
        self.run = Run(name, self._attempt, self._executor)

    def open(self, given: Sequence[Found | Pipe], sizes: Mapping[str, int] | None = None) -> None:
        self._given = given
        files = [found for found in given if isinstance(found, Found)]
        self._sources: list[Source] = self.run.input.scan(files, sizes or {})
        sources = iter(self._sources)
        inputs: list[Input] = [one if isinstance(one, Pipe) else next(sources) for one in given]
        self._command.prepare(self._executor)
        kind = EachLine if self._command.request.each_line else Splits
        self._mode: Mode = kind(self._command, inputs, self.run)
        self._closing.callback(self._mode.close)

    def close(self) -> None:
        # The commands are killed first, so that the executor's tasks end at once.
        self._command.kill()
        self._executor.close()
        self._closing.close()
        self._command.commands.warn_of_written()

    def foresee(self, prepare: Prepare) -> None:
        self._mode.foresee()
        self._note_pipes()
        if self._attempt.options.check:
            report = self._attempt.report
            with self._again(prepare) as second:
                report.would_send_lines = (report.would_send_lines or 0) + second._mode.count_new()
            report.foresee(0, 0, None)
            report.explain("--check computes it all once more")

    def write(self, sink: Sink, prepare: Prepare) -> None:
        """`prepare` makes the command for a run from scratch."""
        if self._attempt.options.check:
            return self._write_checked(sink, prepare)
        self._guard(self._mode)
        if self._mode.probe():
            self._guard(self._mode)
        self._mode.write(sink)
        return self._note_pipes()

    def _write_checked(self, sink: Sink, prepare: Prepare) -> None:
        if self._command.request.max_new is not None:
            with self._again(prepare) as second:
                self._guard(self._mode, second._mode)
        scratch = self._attempt.cache.scratch
        ours, theirs = scratch.new_path(), scratch.new_path()
        self._to_file(ours)
        self._note_pipes()
        with self._again(prepare) as second:
            second._to_file(theirs)
            self._attempt.report.sent_lines += second._attempt.report.sent_lines
        check.require_same("the output", ours, theirs, "other lines than the one it answers")
        self._attempt.report.notes.append(check.PASSED)
        sink.copy(ours)

    @contextlib.contextmanager
    def _again(self, prepare: Prepare) -> "Iterator[Computation]":
        with (
            check.from_scratch(self._attempt) as fresh,
            contextlib.closing(Computation(prepare(fresh), b"check")) as second,
        ):
            second.open(self._given, {source.path: source.size for source in self._sources})
            yield second

    def _to_file(self, path: str) -> None:
        self._mode.probe()
        with open(path, "wb") as file:
            self._mode.write(Sink(file, f"to {os.path.dirname(path)}"))

    def _guard(self, *modes: Mode) -> None:
        if (most := self._command.request.max_new) is None:
            return
        new = sum(mode.count_new() for mode in modes)
        self._command.spare_lines = most - new
        if new > most:
            because = "".join(f"\n  because {reason}" for reason in self._attempt.report.reasons)
            raise TooManyNewError(
                f"{text.counted(new, 'line')} would be sent, and --max-new is {most:,}. "
                f"The command was not started.{because}"
            )

    def _note_pipes(self) -> None:
        pipes = [one for one in self._given if isinstance(one, Pipe)]
        for pipe in pipes:
            if pipe.size and (disguise := disguise_of(pipe.read(0, 4))):
                self._attempt.report.warn(
                    f"{pipe.path} seems to be {disguise}, but the job gets the bytes as they are"
                )
        if self._command.request.limit is None:
            self.run.input.count([(pipe.path, pipe.size) for pipe in pipes])
        self._attempt.report.trail.inputs |= {p.path: Seen(p.size, None, None, "") for p in pipes}
