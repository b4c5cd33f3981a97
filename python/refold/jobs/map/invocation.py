"""Starts the user's command, and says what went wrong when it fails."""

import math
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from subprocess import DEVNULL, PIPE
from typing import IO, NamedTuple

from refold.errors import RefoldError
from refold.identity.observer import Observer
from refold.jobs.map.request import MapRequest
from refold.process.access import Access
from refold.process.launcher import Ended, Launcher, Started, ending, why_not_started
from refold.run.output import write_all
from refold.serialize import Callback

_RELAY_SECONDS = 0.2


class Invocation(NamedTuple):
    """All that a task needs to run the command."""

    request: MapRequest
    # Where it was found, if it was.
    program: str | None
    observer: Observer
    launcher: Launcher
    # It gets what the command writes to standard error.
    relay: Callback

    def start(self, stderr: IO[bytes] | int, stdin: int = PIPE) -> Started:
        argv = self.request.command
        unbuffered = {"PYTHONUNBUFFERED": "1"} if self.request.each_line else {}
        try:
            return self.launcher.start(argv, unbuffered, None, stderr, stdin)
        except OSError as error:
            if not self.program or not os.path.exists(self.program):
                raise not_found(argv[0]) from None
            raise RefoldError(f"cannot start {argv[0]}: {why_not_started(error)}") from None

    @contextmanager
    def started(self, is_silent: bool = False, stdin: int = PIPE) -> Iterator[Started]:
        """Its standard error is passed on as it comes, unless it `is_silent`."""
        started = self.start(DEVNULL if is_silent else PIPE, stdin)
        if is_silent:
            yield started
            return
        assert started.process.stderr
        own = open(os.dup(started.process.stderr.fileno()), "rb", buffering=0)  # noqa: SIM115
        (relaying := threading.Thread(target=self._relay, args=(own,), daemon=True)).start()
        yield started
        # A server that it has left running may hold that pipe for good.
        relaying.join(_RELAY_SECONDS)

    def _relay(self, stderr: IO[bytes]) -> None:
        rest = b""
        with stderr:
            while block := stderr.read(1 << 16):
                lines, ended, rest = (rest + block).rpartition(b"\n")
                if ended:
                    self.relay(lines + ended)
                if len(rest) > 1 << 16:
                    self.relay(rest)
                    rest = b""
        if rest:
            self.relay(rest)

    def run(
        self, given: bytes, is_silent: bool = False, most_lines: float = math.inf
    ) -> Ended[bytes]:
        """It is killed if it writes more than `most_lines`."""

        def collect(pipe: IO[bytes]) -> bytes:
            blocks, lines = [], 0
            while lines <= most_lines and (block := pipe.read(1 << 16)):
                blocks.append(block)
                lines += block.count(b"\n")
            if lines > most_lines:
                started.process.kill()
                pipe.close()
            return b"".join(blocks)

        with self.started(is_silent) as started:
            ended = started.run(lambda pipe: write_all(pipe, given), collect)
        return ended._replace(accesses=() if is_silent else self.observer.portable(ended.accesses))

    def has_failed(self, status: int) -> bool:
        return status != 0 and status not in self.request.allowed_exits

    def failure(self, status: int, subject: str, seen: Sequence[Access] | None = ()) -> str:
        self.observer.note_failure(seen)
        message = f"the command {ending(status)} on {subject}"
        message += f"\ncommand: {shlex.join(self.request.command)}"
        if status == 1 and not self.request.each_line:
            message += "\nIf that is no failure, as when grep finds nothing, add --allow-exit 1."
        return message


def not_found(name: str) -> RefoldError:
    where = "does not exist" if os.sep in name else "is not on PATH"
    hint = f"Write ./{name}." if os.path.isfile(name) else "For pipes use sh -c '...'."
    return RefoldError(f"the command {name} {where}.\nIt gets no shell. {hint}")
