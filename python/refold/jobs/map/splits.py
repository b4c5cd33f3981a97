"""`refold map` by splits: the engine's results, printed in order as they come."""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence

from refold import _core
from refold.cache.result import Result
from refold.engine.output import Sink
from refold.engine.plan import Arrived
from refold.engine.run import Run
from refold.errors import RefoldError
from refold.inputs.pipes import Copy, Pipe
from refold.inputs.source import Source
from refold.inputs.tree import Node, file_tree, tree_over
from refold.jobs.map import advice
from refold.jobs.map.command import Command
from refold.jobs.map.job import MapJob
from refold.jobs.map.output_header import OutputHeader
from refold.jobs.map.records import Input, Records

# A pipe's splits are computed when this much more has come, or when it has been slow for so long.
_WINDOW, _WINDOW_SECONDS = 64 << 20, 0.5


class Splits:
    def __init__(self, command: Command, inputs: Sequence[Input], run: Run) -> None:
        self._command, self._run = command, run
        self._options, self._report = run.attempt.options, run.attempt.report
        self._inputs = inputs if command.request.limit is None else [self._trial(inputs)]
        self._header = OutputHeader(command, inputs, run) if command.request.header else None
        # By path, the latest that was seen of each input.
        self._sources: dict[str, Source] = {}
        self._is_line_open = False
        # The bytes of the current pipe whose output has been printed.
        self._done = 0

    def close(self) -> None:
        pass

    def _trial(self, inputs: Sequence[Input]) -> Source:
        """The first records, as a file of their own."""
        records = Records(inputs, self._command.request, self._options.complete_lines)
        path = self._run.attempt.cache.scratch.new_path()
        with open(path, "w+b") as file:
            file.write(records.head.header)
            file.writelines(block.data for block in records.blocks())
            file.flush()
            chunks = _core.scan_plain(file, file.tell(), self._options.chunk_size, b"", 1)
        self._report.input_bytes = os.path.getsize(path)
        return Copy(inputs[0].path if len(inputs) == 1 else "the input", path, chunks, False)

    def count_new(self) -> int:
        stretches = [
            stretch
            for root, job, _ in self._trees(is_patient=True)
            for stretch in self._run.foresee(root, job)
        ]
        if stretches:
            self._run.explain(self._command.identity)
        return self._count_lines(stretches)

    def _count_lines(self, stretches: Sequence[tuple[str, int, int]]) -> int:
        lines = 0
        for path, at, end in stretches:
            while block := self._sources[path].read(at, min(end - at, 4 << 20))[: end - at]:
                at += len(block)
                lines += block.count(b"\n") + (at == end and not block.endswith(b"\n"))
        return lines

    def foresee(self) -> None:
        for root, job, _ in self._trees(is_patient=True):
            self._run.evaluate(root, job)
        self._report.would_send_lines = self._count_lines(self._report.trail.computed)

    def write(self, sink: Sink) -> None:
        def deliver(node: Node, results: Sequence[Result]) -> None:
            self._done += node.size
            for result in results:
                self._print(result, sink)

        for root, job, arrived in self._trees(is_patient=False):
            self._run.evaluate(root, job, deliver=deliver, arrived=arrived)
        self._command.identity.save()
        report = self._report
        if not report.tasks_reused and advice.may_be_slow(report):
            lines = self._count_lines(report.trail.computed)
            advice.suggest_key(self._command, report.seconds_from_scratch, lines)

    def _print(self, result: Result, sink: Sink) -> None:
        if self._command.has_failed(status := result.notes["status"]):
            raise RefoldError(self._command.failure(status, "part of the input, in an earlier run"))
        start = self._header.size_in(result) if self._header else 0
        if (size := os.path.getsize(result.path)) > start:
            # A file whose last line has no end must not run into the next.
            sink.write(b"\n" * self._is_line_open)
            sink.copy(result.path, start)
            with open(result.path, "rb") as file:
                last = os.pread(file.fileno(), 1, size - 1)
            self._is_line_open = result.notes["is open"] and last != b"\n"

    def _trees(self, is_patient: bool) -> Iterator[tuple[Node, MapJob, Arrived | None]]:
        """One for each row of files, and for a pipe one each time that more has come.

        If it `is_patient`, a pipe is first read to its end.
        """
        for are_pipes, row in itertools.groupby(self._inputs, lambda one: isinstance(one, Pipe)):
            if not are_pipes:
                yield from self._tree([one for one in row if isinstance(one, Source)], None)
                continue
            for pipe in row:
                assert isinstance(pipe, Pipe)
                yield from self._follow(pipe, is_patient)

    def _follow(
        self, pipe: Pipe, is_patient: bool
    ) -> Iterator[tuple[Node, MapJob, Arrived | None]]:
        options, has_ended, seen, self._done = self._options, False, 0, 0
        while not has_ended:
            pipe.wait(seen + 1)
            if is_patient:
                pipe.wait(sys.maxsize)
            pipe.wait(seen + _WINDOW, _WINDOW_SECONDS)
            is_first, seen = not seen, pipe.size
            threads = self._run.executor.here.workers
            source, has_ended = pipe.source(options.chunk_size, options.complete_lines, threads)
            arrived = None if is_first and has_ended else Arrived(self._done, has_ended)
            yield from self._tree([source], arrived, pipe)

    def _tree(
        self, sources: Sequence[Source], arrived: Arrived | None, pipe: Pipe | None = None
    ) -> Iterator[tuple[Node, MapJob, Arrived | None]]:
        found = ((one, self._command.request.head_of(pipe or one)) for one in sources if one.size)
        heads = {source: head for source, head in found if head}
        self._run.input.mark_records(
            [m for source, head in heads.items() for m in head.markings(source)]
        )
        for source, head in heads.items():
            self._sources[source.path] = source
            if self._header:
                self._header.expect(head, source.path)
        trees = [file_tree(source, head.context) for source, head in heads.items()]
        headers = {head.header for head in heads.values()}
        if (root := tree_over(trees)) and root.size:
            yield root, MapJob(self._command, shares_splits=len(headers) == 1), arrived
