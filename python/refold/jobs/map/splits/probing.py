"""The probe of `refold map` by splits: the command as its subject, and what follows from it."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import IO

from refold.cache.scratch import memory_file
from refold.cache.store import Cache
from refold.engine.job import Job
from refold.errors import RefoldError
from refold.inputs.head import Head, context_for, header_in
from refold.inputs.tree import Node
from refold.jobs.map.command import Command
from refold.options import Options
from refold.probe.probe import Probe, apply_verdict
from refold.probe.sample import Reader, Sample, like_the_first, may_be_parted, sample_of
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.verdict import Cause, Verdict
from refold.process.launcher import found_nothing
from refold.report.report import Report
from refold.run.output import write_all

_MOST_OUTPUT = 256 << 20
_ONE_PROCESS = "one process gets all the input"


class CommandProbe:
    """The probe of the command, on its first `files`. It `has_more` if others follow."""

    def __init__(
        self,
        command: Command,
        files: Sequence[Node],
        heads: Collection[Head],
        has_more: bool,
        read: Reader,
        cache: Cache,
        options: Options,
        report: Report,
    ) -> None:
        self._command, self._files, self._heads, self._read = command, files, heads, read
        self._size = sum(file.size for file in files)
        is_parted = may_be_parted(files[0], options.split_size)
        self._tries_splits = has_more or len(files) > 1 or is_parted
        self._sandboxes = Sandboxes(command.identities.tracing)
        self._services, self._report = (self._sandboxes, cache, options, report), report
        self._probe = self._probe_of(command.request.header)

    def known(self) -> Verdict:
        """It starts nothing."""
        return self._applied(self._probe.known(), may_run=False)

    def forecast(self) -> Verdict:
        """As `known`, and the user is told of any cause."""
        if (verdict := self.known()).cause is Cause.SPLITS:
            apply_verdict(verdict, "command", _ONE_PROCESS, [], self._report)
        return verdict

    def verdict(self) -> Verdict:
        with contextlib.closing(self._sandboxes):
            return self._applied(self._probe.verdict(self._size, lambda: [self._sample()]))

    def after_blank_sample(self, root: Node, job: Job) -> Verdict:
        with contextlib.closing(self._sandboxes):
            return self._applied(self._probe.after_blank_sample(root, job, self._read))

    def overwritten(self, path: str) -> Verdict:
        return self._applied(self._probe.overwritten(path))

    def _probe_of(self, has_header: bool) -> Probe:
        command = self._command
        subject, use = _CommandSubject(command, has_header), (command.request.inputs, has_header)
        return Probe(subject, [command.identity], use, self._tries_splits, *self._services)

    def _sample(self) -> Sample:
        return sample_of(like_the_first(self._files, self._heads), self._read)

    def _applied(self, verdict: Verdict, may_run: bool = True) -> Verdict:
        if verdict.cause is Cause.SPLITS and not may_run:
            return verdict
        outcome = _ONE_PROCESS
        if verdict.cause is not Cause.SPLITS:
            outcome += ", and nothing is reused"
        elif not (self._command.request.header or verdict.place) and self._passes_with_header():
            outcome += ". If the first line is a header, --header lets it be split"
        apply_verdict(verdict, "command", outcome, [self._command.identity], self._report)
        return verdict

    def _passes_with_header(self) -> bool:
        def below_header() -> list[Sample]:
            _, top, end, total = self._sample()
            return [Sample(context_for(0, b"".join(top[:1])), top[1:], end, total)]

        return self._probe_of(has_header=True).verdict(self._size, below_header) == Verdict()


class _CommandSubject:
    """The command as the probe's subject."""

    def __init__(self, command: Command, has_header: bool) -> None:
        self._command, self._has_header = command, has_header
        self._blanks = {b"": b""}

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        command, given = self._command, b"".join([header_in(context), *records])

        def collect(pipe: IO[bytes]) -> bytes:
            output = bytearray()
            while block := pipe.read(1 << 16):
                output += block
                if len(output) > _MOST_OUTPUT:
                    raise RefoldError("the command writes without end")
            return bytes(output)

        with memory_file() as stderr:
            started = command.invocation._replace(launcher=sandbox).start(stderr)
            status, output, seen = started.run(lambda pipe: write_all(pipe, given), collect)
            is_excused = not output and found_nothing(status, stderr)
        sandbox.notes_for(command.identity).note(seen)
        if command.invocation.has_failed(status) and not is_excused:
            raise RefoldError("the command failed")
        return output

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        """Under `--header`, the lines that all parts start with may be the output's header."""
        if whole == b"".join(parts):
            return True
        lines = [part.splitlines(keepends=True) for part in parts if part]
        if not (self._has_header and lines):
            return False
        shared = itertools.takewhile(lambda row: len({*row}) == 1, zip(*lines, strict=False))
        size, first, rest = 0, b"".join(lines[0]), [b"".join(one) for one in lines[1:]]
        for line, *_ in shared:
            size += len(line)
            is_as_long = len(whole) == len(first) + sum(len(one) - size for one in rest)
            if is_as_long and whole == b"".join([first, *(one[size:] for one in rest)]):
                return True
        return False

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        if result and (header := header_in(context)) not in self._blanks:
            self._blanks[header] = b""
            with contextlib.suppress(RefoldError):
                self._blanks[header] = self.run(context, [], sandbox)
        return not result or result == self._blanks[header_in(context)]
