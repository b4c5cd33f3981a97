"""The command as the engine's job: one process for each split, whose output is the result."""

import os
import sys
from typing import IO, NamedTuple

from refold import _core, text
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import Identity, Job, Splitting
from refold.errors import RefoldError
from refold.inputs.head import context_of
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.map.invocation import Invocation
from refold.run.output import write_all

# Of a task's temporary files, so many are noted: those with the shortest names.
_MOST_SCRATCH = 8
# The plain tool starts only a few processes, and a rerun has all the output to copy anyway.
_START_UP_SHARE = 1 / 40


class SplitTask(NamedTuple):
    """The task that runs the command on one split."""

    invocation: Invocation
    scratch: Scratch
    # Temporary files clash only within one run. In the next, a process may have the same number.
    run_name: str

    def job(self, identity: Identity, spans_files: bool, is_piped: bool) -> Job:
        splitting = Splitting(0, spans_files, 0, self._start_up, _START_UP_SHARE, is_piped)
        return Job(identity, self._map, splitting=splitting)

    def whole_job(self, identity: Identity) -> Job:
        return Job(identity, self._map, splitting=Splitting(sys.maxsize, spans_files=True))

    def files_of(self, result: Result, has_neighbours: bool) -> dict[str, str]:
        """Those that its task wrote from their start, each with a name for what it put there.

        One that it removed again matters only if it `has_neighbours`, which ran at the same time.
        """
        scratch = result.notes.get(f"scratch {self.run_name}", {}) if has_neighbours else {}
        return {**result.notes.get("left", {}), **scratch}

    def _start_up(self) -> None:
        self.invocation.run(b"", is_silent=True)

    def _map(self, split: Split[Piece]) -> Result:
        command, path = self.invocation, self.scratch.new_path()
        is_open = False

        def feed(pipe: IO[bytes]) -> None:
            nonlocal is_open
            write_all(pipe, context_of(split[0])[1])
            for piece in split:
                write_all(pipe, b"\n" * is_open)
                start, _ = context_of(piece)
                with piece.open() as file:
                    is_open = _core.feed_span(file, piece.span(), start, pipe) not in (None, 10)

        # A command that wrote to the file itself might not say that the disk was full.
        with open(path, "wb") as result, command.started() as started:
            status, digest, seen = started.run(feed, lambda pipe: _core.collect(pipe, result))
        if command.has_failed(status):
            subject = text.some([piece.describe() for piece in split], most=10)
            raise RefoldError(command.failure(status, subject, seen))
        command.observer.note(seen)
        # Whether a status is a failure is for each run to say, so that --allow-exit costs nothing.
        notes: dict[str, object] = {"status": status, "is open": is_open}
        rewritten = command.observer.rewritten_in(seen)
        if left := {name: content for name, content in rewritten.items() if content}:
            notes["left"] = left
        if gone := sorted(rewritten.keys() - left.keys(), key=len)[:_MOST_SCRATCH]:
            notes[f"scratch {self.run_name}"] = dict.fromkeys(gone, os.urandom(8).hex())
        return Result(digest, path, notes)
