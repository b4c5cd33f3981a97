"""One run of `refold map`, from a request to its output."""

import contextlib
import functools
import os
import sqlite3
import tempfile
from collections.abc import Sequence

from refold import text
from refold._core import digest
from refold.answers.folders import keys_folder
from refold.cache.scratch import Scratch
from refold.errors import IdentityLostError, InputChangedError, RefoldError, UsageError
from refold.inputs.pipes import Pipe, is_pipe
from refold.inputs.place import Found
from refold.jobs.map.command import Command
from refold.jobs.map.request import Request
from refold.options import Options, Tracing
from refold.probe import net
from refold.report.report import Report
from refold.run.driver import Attempt, attempt_until_done
from refold.run.output import Sink, inputs_beside, own_paths, target_of, writing
from refold.run.overwrite import Target
from refold.run.record import RunRecord


def run_map(
    request: Request, tracing: Tracing, stdout: Sink, options: Options, report: Report
) -> None:
    with contextlib.ExitStack() as stack:
        pipes = {}
        is_local = options.snapshot is None
        local = [path for path in request.inputs if is_local or path == "-" or os.path.isabs(path)]
        if named := [*filter(is_pipe, local)]:
            if report.watched.is_on:
                raise UsageError("--watch needs files. A pipe can be read only once.")
            if len(set(named)) < len(named):
                raise UsageError("a pipe is named twice, and can be read only once")
            try:
                copies = Scratch(tempfile.gettempdir(), "refold-pipes-")
                stack.callback(copies.close)
                pipes = {path: Pipe(path, copies.new_path()) for path in named}
            except OSError as error:
                raise RefoldError(f"cannot use the temporary folder: {error}") from None
        attempt_until_done(_Attempts(request, tracing, pipes, stdout).next, options, report)


class _Attempts:
    """Output that has been printed cannot be taken back, nor can a payment."""

    def __init__(
        self, request: Request, tracing: Tracing, pipes: dict[str, Pipe], stdout: Sink
    ) -> None:
        self._request, self._tracing, self._pipes, self._stdout = request, tracing, pipes, stdout
        self._printed_before = stdout.size
        self._is_done = False

    def next(self, attempt: Attempt) -> None:
        report = attempt.report
        try:
            if not self._is_done:
                self._attempt(attempt)
        except (InputChangedError, IdentityLostError) as error:
            if self._stdout.size == self._printed_before:
                raise
            cause = f"{error.path} changed" if isinstance(error, InputChangedError) else error
            raise RefoldError(
                f"{cause}, after part of the output was printed.\n"
                "Run it again. With -o FILE refold does that by itself."
            ) from None
        except (OSError, sqlite3.Error) as error:
            has_paid = report.sent_lines and not self._request.key
            if self._is_done or not (has_paid or self._stdout.size > self._printed_before):
                raise
            raise RefoldError(
                f"cannot use the cache in {attempt.cache.folder}: {error}\n"
                "Make room and run it again. What had finished is kept."
            ) from None

    def _attempt(self, attempt: Attempt) -> None:
        request, options = self._request, attempt.options
        own = (*own_paths(request.output, attempt), keys_folder())
        if target := target_of(request.output, attempt):
            target.note_command(request.command)
        given = self._inputs(own, target, attempt)
        command = Command(request, self._tracing, own, attempt)
        kind = request.each_line, request.header, request.key, request.field, request.limit is None
        name = digest(b"map", ascii((os.getcwd(), request.inputs, request.command, kind)).encode())

        files = [found for found in given if isinstance(found, Found)]
        record = RunRecord(attempt, name, request, files, [command.identity])
        # Other runs and `refold keys` change the answers under a key.
        is_repeatable = not (self._pipes or request.key or request.retry_matching)
        outputs = [request.output] if request.output else []
        if (
            is_repeatable
            and outputs
            and (
                request.each_line
                or net.allows_reuse(command.identity, self._tracing, attempt.cache)
            )
            and record.serve(outputs)
        ):
            return

        # A run with nothing to do never pays for importing the engine.
        from refold.jobs.map.compute import Computation

        from_scratch = request._replace(key=None, retry_matching=None)
        prepare = functools.partial(Command, from_scratch, self._tracing, own)
        with contextlib.closing(Computation(command, name)) as work:
            work.open(given)
            if options.dry_run:
                work.foresee(prepare)
                return
            with writing(request.output, self._stdout, target) as sink:
                work.write(sink, prepare)
            self._is_done = True
            if is_repeatable and outputs and command.is_steady and command.identity.is_reusable:
                record.save(outputs, work.run.input.settled)
            work.run.commit()

    def _inputs(
        self, own: tuple[str, ...], target: Target | None, attempt: Attempt
    ) -> Sequence[Found | Pipe]:
        given: list[Found | Pipe] = []
        for pattern in self._request.inputs:
            if pattern in self._pipes:
                given.append(self._pipes[pattern])
            else:
                given += inputs_beside(target, pattern, own, attempt)
        if not given:
            attempt.report.warn(f"there are no files in {text.some(self._request.inputs)}")
        return given
