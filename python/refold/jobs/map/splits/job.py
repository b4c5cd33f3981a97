"""The command as the engine's job: one process for each split, whose output is the result."""

import os
import sys
from collections.abc import Sequence
from typing import IO

from refold import _core, text
from refold.cache.result import Result
from refold.engine.job import EarlierMerge, Split, Verdict
from refold.errors import RefoldError
from refold.inputs.head import context_of
from refold.inputs.tree import Node
from refold.jobs.map.command import Command
from refold.run.output import write_all

# Of a task's temporary files, so many are noted: those with the shortest names.
_MOST_SCRATCH = 8


class MapJob:
    merge_identity = b""
    merges = False
    min_split = 0
    # The plain tool starts only a few processes, and a rerun has all the output to copy anyway.
    start_up_share = 1 / 40
    batch_size = 0

    def __init__(self, command: Command, shares_splits: bool, is_whole: bool = False) -> None:
        self.split_limit = sys.maxsize * is_whole
        self.identity = command.identity
        self.shares_splits = shares_splits
        self._command = command
        # Scratch files clash only within one run. In the next, a process may have the same number.
        self._scratch_note = f"scratch {os.urandom(8).hex()}"

    def files_of(self, result: Result, has_neighbours: bool) -> dict[str, str]:
        """Those that its task wrote from their start, each with a name for what it put there.

        One that it removed again matters only if it `has_neighbours`, which ran at the same time.
        """
        scratch = result.notes.get(self._scratch_note, {}) if has_neighbours else {}
        return {**result.notes.get("left", {}), **scratch}

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        self._command.run(b"", is_silent=True)

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self._map(split) for split in splits]

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> None:
        return None

    def _map(self, split: Split) -> Result:
        command, path = self._command, self._command.attempt.cache.scratch.new_path()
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
        self.identity.note(seen)
        # Whether a status is a failure is for each run to say, so that --allow-exit costs nothing.
        notes: dict[str, object] = {"status": status, "is open": is_open}
        rewritten = self.identity.rewritten_in(seen)
        if left := {name: content for name, content in rewritten.items() if content}:
            notes["left"] = left
        if gone := sorted(rewritten.keys() - left.keys(), key=len)[:_MOST_SCRATCH]:
            notes[self._scratch_note] = dict.fromkeys(gone, os.urandom(8).hex())
        return Result(digest, path, notes)
