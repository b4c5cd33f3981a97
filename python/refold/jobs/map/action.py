"""The front end of `refold map`: a command over files and pipes, by splits or by lines."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from refold import text
from refold.answers.folders import keys_folder
from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.errors import RefoldError, TooManyNewError, UsageError
from refold.inputs.pipes import Pipe, is_pipe
from refold.inputs.place import Found
from refold.inputs.source import disguise_of
from refold.jobs.map.command import Command
from refold.jobs.map.request import MapRequest
from refold.options import Options
from refold.probe import recheck
from refold.report.counts import Counts, Forecast
from refold.report.report import InputVersion
from refold.run.action import SAME_FROM_SCRATCH, Replayable
from refold.run.check import require_same
from refold.run.output import Sink, require_writable
from refold.run.record import Footprint
from refold.run.run import Run


class MapCall(NamedTuple):
    """One run of `refold map`."""

    request: MapRequest
    # By the names that the request has for them.
    pipes: Mapping[str, Pipe]


class Granularity(Protocol):
    """A way to cut up the command's input: by splits or by lines."""

    def count_new(self) -> int:
        """The lines that the command would get. It is not started."""

    def probe(self) -> bool:
        """Find out how the command may run. Gives whether it will then get more lines."""

    def forecast(self) -> None: ...

    def write(self, sink: Sink) -> None: ...


@contextlib.contextmanager
def open_pipes(request: MapRequest, options: Options) -> Iterator[Mapping[str, Pipe]]:
    """The pipes among the inputs. They outlast each attempt, since each can be read only once."""
    is_local = options.snapshot is None
    local = [path for path in request.inputs if is_local or path == "-" or os.path.isabs(path)]
    if (named := [*filter(is_pipe, local)]) and options.watch:
        raise UsageError("--watch needs files. A pipe can be read only once.")
    if len(set(named)) < len(named):
        raise UsageError("a pipe is named twice, and can be read only once")
    with contextlib.ExitStack() as stack:
        pipes = {}
        try:
            if named:
                stack.callback((copies := Scratch(tempfile.gettempdir(), "refold-pipes-")).close)
                pipes = {path: Pipe(path, copies.new_path()) for path in named}
        except OSError as error:
            raise RefoldError(f"cannot use the temporary folder: {error}") from None
        yield pipes


class MapCommand(Replayable[MapCall, str | None]):
    """A command over its input. The answer is the path of its output, while that is held back."""

    def __init__(self, call: MapCall, run: Run) -> None:
        super().__init__(call, run)
        asked = self._asked = call.request
        self._target = run.target(asked.output)
        if self._target:
            self._target.note_command(asked.command)
        self._given: list[Found | Pipe] = []
        for pattern in asked.inputs:
            if pattern in call.pipes:
                self._given.append(call.pipes[pattern])
            else:
                self._given += run.input_files(pattern, asked.output, own=[keys_folder()])
        if not self._given:
            run.report.warn(f"there are no files in {text.some(asked.inputs)}")
        self._files = [found for found in self._given if isinstance(found, Found)]
        run.watched.add_file(asked.command[0])
        own = *run.own_paths(asked.output), keys_folder()
        self._command = Command(asked, run.identities(own))

    @staticmethod
    def name(call: MapCall) -> bytes:
        asked = call.request
        kind = asked.each_line, asked.header, asked.key, asked.field, asked.limit is None
        return key_of("map", os.getcwd(), asked.inputs, asked.command, kind)

    def forecast(self) -> None:
        self._granularity.forecast()
        self._note_pipes()

    def deliver(self) -> None:
        with self.run.writing(self._asked.output) as sink:
            self._guard()
            if self._granularity.probe():
                self._guard()
            self._granularity.write(sink)
            self._note_pipes()

    def compute(self) -> str:
        if self._asked.output:
            require_writable(self._asked.output, self._target)
        self._guard(is_checked=True)
        self._granularity.probe()
        with open(path := self.run.cache.scratch.new_path(), "wb") as file:
            self._granularity.write(Sink(file, f"to {os.path.dirname(path)}"))
        self._note_pipes()
        return path

    def recompute(self, ours: str | None) -> str:
        second = self._from_scratch()
        try:
            return second.compute()
        finally:
            self.run.report.add(Counts(sent_lines=second._command.sent_lines))

    def compare(self, ours: str | None, theirs: str | None) -> str:
        assert ours
        assert theirs
        require_same("the output", ours, theirs, "other lines than the one it answers")
        return SAME_FROM_SCRATCH

    def publish(self, answer: str | None) -> None:
        assert answer
        with self.run.writing(self._asked.output) as sink:
            sink.copy(answer)

    def forecast_check(self) -> Forecast:
        return Forecast(seconds=None, lines=self._from_scratch()._granularity.count_new())

    def signature(self) -> object:
        # Other runs and `refold keys` change the answers under a key.
        asked = self._asked
        is_repeatable = not (self.request.pipes or asked.key or asked.retry_matching)
        return asked if is_repeatable and asked.output else None

    def footprint(self, notes: Any) -> Footprint | None:
        return (
            self.footprint_of(None)
            if self._asked.each_line
            or recheck.allows_reuse(
                self._command.identity, self.run.options.tracing, self.run.cache
            )
            else None
        )

    def footprint_of(self, answer: str | None) -> Footprint | None:
        identity, outputs = self._command.identity, [*filter(None, [self._asked.output])]
        holds = self._command.is_steady and identity.is_reusable
        return Footprint(self._files, outputs, [identity.digest]) if holds else None

    def replay(self, notes: Any, results: Sequence[str]) -> None:
        """All of the answer is in the output."""

    @functools.cached_property
    def _granularity(self) -> Granularity:
        # A run with nothing to do never pays for importing the engine.
        from refold.jobs.map.lines.each_line import EachLine
        from refold.jobs.map.splits.by_splits import Splits

        run = self.run
        sources = iter(run.scanner.scan(self._files).sources)
        inputs = [one if isinstance(one, Pipe) else next(sources) for one in self._given]
        after_kill = run.closing.enter_context(contextlib.ExitStack())
        run.closing.callback(run.executor.close)
        self._command.prepare(run.executor, run.report.progress.relay)
        # The commands are killed first, so that the executor's tasks end at once.
        run.closing.callback(self._command.kill)
        if self._asked.each_line:
            return after_kill.enter_context(
                contextlib.closing(EachLine(self._command, inputs, run))
            )
        return Splits(self._command, inputs, run)

    def _from_scratch(self) -> "MapCommand":
        # It keeps nothing, and the comparison would show any other order.
        asked = self._asked._replace(key=None, retry_matching=None, max_new=None, in_order=True)
        return MapCommand(self.request._replace(request=asked), self.run.from_scratch())

    def _guard(self, is_checked: bool = False) -> None:
        """Raises if more lines would be sent than `--max-new` allows."""
        if (most := self._asked.max_new) is None:
            return
        new = self._granularity.count_new()
        if is_checked:
            new += self.forecast_check().lines or 0
        self._command.spare_lines = most - new
        if new > most:
            raise TooManyNewError(
                f"{text.counted(new, 'line')} would be sent, and --max-new is {most:,}. "
                "The command was not started.",
                self.run.report.figures().reasons,
            )

    def _note_pipes(self) -> None:
        pipes, report = [one for one in self._given if isinstance(one, Pipe)], self.run.report
        for pipe in pipes:
            if pipe.size and (disguise := disguise_of(pipe.read(0, 4))):
                report.warn(
                    f"{pipe.path} seems to be {disguise}, but the job gets the bytes as they are"
                )
        if self._asked.limit is None:
            self.run.scanner.count([(pipe.path, pipe.size) for pipe in pipes])
        report.list_inputs({pipe.path: InputVersion(pipe.size, None, "") for pipe in pipes})
