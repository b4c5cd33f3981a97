"""`refold map` by splits: the engine's results, printed in order as they come.

Where the probe finds that the command needs all its input, that is one split.
"""

import itertools
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache.result import Result
from refold.engine.job import Job
from refold.errors import RefoldError
from refold.inputs import quoted
from refold.inputs.head import Head
from refold.inputs.pipes import CopiedSource, Pipe, arrived
from refold.inputs.source import Piece, Source
from refold.inputs.tree import Node, file_tree, tree_over, unsplit
from refold.jobs.map import advice
from refold.jobs.map.command import Command
from refold.jobs.map.records import Input, Records
from refold.jobs.map.splits.direct import pipe_through
from refold.jobs.map.splits.job import SplitTask
from refold.jobs.map.splits.output_header import OutputHeader
from refold.jobs.map.splits.probing import CommandProbe
from refold.probe.probe import note_observed
from refold.probe.verdict import Verdict
from refold.report.counts import Counts, FileRange, Forecast
from refold.run.output import Sink
from refold.run.run import Run

# A pipe's splits are computed when this much more has come, or when it has been slow for so long.
_WINDOW, _WINDOW_SECONDS = 64 << 20, 0.5


class _Portion(NamedTuple):
    """Inputs that are planned together: a row of files, or what has come of a pipe."""

    heads: dict[Source, Head]
    files: Sequence[Node]
    # For part of a pipe it is a view.
    root: Node
    is_piped: bool


class Splits:
    """The command over its input, one process for each split."""

    def __init__(self, command: Command, inputs: Sequence[Input], run: Run) -> None:
        self._command, self._run = command, run
        self._options, self._report = run.options, run.report
        self._task = SplitTask(command.invocation, run.cache.scratch, os.urandom(8).hex())
        self._counts, self._computed = Counts(), list[FileRange]()
        self._inputs = inputs if command.request.limit is None else [self._first_records(inputs)]
        self._header = OutputHeader(command, inputs, run.cache) if command.request.header else None
        # By path, the latest that was seen of each input.
        self._sources: dict[str, Source] = {}
        self._is_line_open = False
        # The bytes of the current pipe whose output has been printed.
        self._done = 0
        self._heads: dict[str, Head] = {}
        self._rows: dict[Source, list[_Portion]] = {}
        self._probe: CommandProbe | None = None
        self._verdict = Verdict()

    def _first_records(self, inputs: Sequence[Input]) -> Source:
        """The first records, as a file of their own."""
        records = Records(inputs, self._command.request, self._options.complete_lines)
        path = self._run.cache.scratch.new_path()
        with open(path, "w+b") as file:
            file.write(records.head.header)
            file.writelines(block.data for block in records.blocks())
            file.flush()
            chunks = _core.scan_plain(file, file.tell(), self._options.chunk_size, b"", 1)
        self._run.scanner.count_as(os.path.getsize(path))
        return CopiedSource(
            inputs[0].path if len(inputs) == 1 else "the input", path, chunks, False
        )

    def _probe_on(self, first: _Portion) -> CommandProbe:
        has_more = first.is_piped or len(first.heads) < len(self._inputs)
        self._probe = self._probe or CommandProbe(
            self._command,
            first.files,
            first.heads.values(),
            has_more,
            self._read,
            self._run.cache,
            self._options,
            self._report,
        )
        return self._probe

    def _read(self, piece: Piece) -> list[bytes]:
        return quoted.records_in(piece, self._heads[piece.source.path])

    def probe(self) -> bool:
        if first := next(self._portions(reads_to_end=False), None):
            self._verdict = self._probe_on(first).verdict()
        return bool(self._verdict.cause)

    def count_new(self) -> int:
        stretches: list[FileRange] = []
        for portion in self._portions(reads_to_end=True):
            if not self._verdict.cause:
                self._verdict = self._probe_on(portion).known()
            stretches += self._run.evaluator.plan(*self._work_for(portion)).computed
        if stretches:
            self._run.explainer.explain(self._command.identity)
        return self._count_lines(stretches)

    def _count_lines(self, stretches: Sequence[FileRange]) -> int:
        lines = 0
        for path, at, end in stretches:
            while block := self._sources[path].read(at, min(end - at, 4 << 20))[: end - at]:
                at += len(block)
                lines += block.count(b"\n") + (at == end and not block.endswith(b"\n"))
        return lines

    def forecast(self) -> None:
        lines = 0
        for portion in self._portions(reads_to_end=True):
            if not self._probe:
                self._verdict = self._probe_on(portion).forecast()
            lines += self._count_lines(
                self._run.evaluator.forecast(*self._work_for(portion)).computed
            )
        self._report.foresee(Forecast(lines=lines))

    def write(self, sink: Sink) -> None:
        start = sink.size
        if not self._verdict.cause:
            self._write_splits(sink)
        if self._verdict.cause:
            self._header, self._is_line_open, sink.repeats = None, False, sink.size - start
            self._write_whole(sink)
        elif not self._probe:
            # There was no input to probe. A command such as `wc -l` has an answer for that too.
            self._command.is_steady = False
            self._pipe_through(sink)
        self._command.identity.save()
        counts = self._counts
        if not (counts.tasks_reused or self._verdict.cause) and advice.may_be_slow(counts):
            lines, seconds = self._count_lines(self._computed), counts.seconds_from_scratch
            advice.suggest_key(self._command.request, seconds, lines, self._report)

    def _write_splits(self, sink: Sink) -> None:
        """Results wait while the probe has seen no output, since it then tries their records. They
        also wait once a split has written a file, which another may have written too."""
        held: list[Result] = []
        # By file, what the splits that wrote it from its start have left in it.
        contents: defaultdict[str, set[str]] = defaultdict(set)

        def deliver(node: Node, results: Sequence[Result]) -> None:
            self._done += node.size
            held.extend(results)
            for result in results:
                for path, content in self._task.files_of(
                    result, self._run.executor.workers > 1
                ).items():
                    contents[path].add(content)
            if not (self._verdict.blank or contents):
                self._print_all(held, sink)

        for portion in self._portions(reads_to_end=False):
            root, job = self._work_for(portion)
            done = self._run.evaluator.evaluate(root, job, deliver=deliver)
            self._counts = self._counts.plus(done.counts)
            self._computed += done.computed
            if self._probe and self._verdict.blank:
                self._verdict = self._probe.after_blank_sample(root, job)
            lost = min((path for path, left in contents.items() if len(left) > 1), default=None)
            if self._probe and lost and not self._verdict.cause:
                self._verdict = self._probe.overwritten(lost)
            if self._verdict.cause:
                return
            if not self._verdict.blank:
                self._print_all(held, sink)
        self._print_all(held, sink)
        command, report = self._command, self._report
        is_late = note_observed(command.identity, self._options.tracing, report)
        if is_late and self._counts.tasks_run + self._counts.tasks_reused > 1:
            report.warn(
                "the command had been split by then. If it keeps anything from one line to the "
                "next, this answer is not that of one process"
            )

    def _write_whole(self, sink: Sink) -> None:
        is_stored = self._verdict.is_reusable or self._run.executor.is_remote
        if is_stored and not any(isinstance(one, Pipe) for one in self._inputs):
            for portion in self._portions(reads_to_end=True):
                self._print_all(
                    [*self._run.evaluator.evaluate(*self._work_for(portion)).results], sink
                )
        else:
            self._report.forgo_reuse()
            self._pipe_through(sink)

    def _pipe_through(self, sink: Sink) -> None:
        command, report = self._command, self._report
        records = Records(self._inputs, command.request, self._options.complete_lines)
        report.add(pipe_through(command.invocation, self._inputs, records, sink, report.progress))

    def _work_for(self, portion: _Portion) -> tuple[Node, Job]:
        identity = self._command.identity
        if not self._verdict.cause:
            is_alike = len({head.header for head in portion.heads.values()}) == 1
            return portion.root, self._task.job(identity, is_alike, portion.is_piped)
        (first, head), *others = portion.heads.items()
        for source, other in others:
            other.require_like(head, source.path, first.path)
        return unsplit(portion.root), self._task.whole_job(identity)

    def _print_all(self, results: list[Result], sink: Sink) -> None:
        """It empties the list."""
        for result in results:
            self._print(result, sink)
        results.clear()

    def _print(self, result: Result, sink: Sink) -> None:
        if self._command.invocation.has_failed(status := result.notes["status"]):
            raise RefoldError(
                self._command.invocation.failure(status, "part of the input, in an earlier run")
            )
        start = self._header.size_in(result) if self._header else 0
        if (size := os.path.getsize(result.path)) > start:
            # A file whose last line has no end must not run into the next.
            sink.write(b"\n" * self._is_line_open)
            sink.copy(result.path, start)
            with open(result.path, "rb") as file:
                last = os.pread(file.fileno(), 1, size - 1)
            self._is_line_open = result.notes["is open"] and last != b"\n"

    def _portions(self, reads_to_end: bool) -> Iterator[_Portion]:
        """One for each row of files, and for a pipe one each time that more has come.

        If it `reads_to_end`, there is just one for each pipe.
        """
        for are_pipes, row in itertools.groupby(self._inputs, lambda one: isinstance(one, Pipe)):
            if not are_pipes:
                sources = [one for one in row if isinstance(one, Source)]
                if sources[0] not in self._rows:
                    self._rows[sources[0]] = [*self._portion(sources)]
                yield from self._rows[sources[0]]
                continue
            for pipe in row:
                assert isinstance(pipe, Pipe)
                yield from self._follow(pipe, reads_to_end)

    def _follow(self, pipe: Pipe, reads_to_end: bool) -> Iterator[_Portion]:
        options, has_ended, seen, self._done = self._options, False, 0, 0
        while not has_ended:
            pipe.wait(seen + 1)
            if reads_to_end:
                pipe.wait(sys.maxsize)
            pipe.wait(seen + _WINDOW, _WINDOW_SECONDS)
            is_first, seen = not seen, pipe.size
            threads = self._run.executor.here.workers
            source, has_ended = pipe.source(options.chunk_size, options.complete_lines, threads)
            for portion in self._portion([source], pipe):
                if not (is_first and has_ended):
                    portion = portion._replace(
                        root=arrived(portion.root, self._done, has_ended), is_piped=True
                    )
                yield portion

    def _portion(self, sources: Sequence[Source], pipe: Pipe | None = None) -> Iterator[_Portion]:
        found = ((one, self._command.request.head_of(pipe or one)) for one in sources if one.size)
        heads = {source: head for source, head in found if head}
        self._run.scanner.mark_records(quoted.markings(heads))
        for source, head in heads.items():
            self._sources[source.path], self._heads[source.path] = source, head
            if head.warning:
                self._run.report.warn_of_input(head.warning)
            if self._header:
                self._header.expect(head, source.path)
        files = [file_tree(source, head.context) for source, head in heads.items()]
        if (root := tree_over(files)) and root.size:
            yield _Portion(heads, files, root, is_piped=False)
