"""The user's command: its identity, how it is started, and what is said when it fails."""

import functools
import math
import os
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from subprocess import DEVNULL, PIPE
from typing import IO

from refold import travel
from refold.engine.executor import Executor
from refold.errors import RefoldError
from refold.identity import environment
from refold.identity.accesses import Access
from refold.identity.command import Commands
from refold.jobs.map.request import Request
from refold.options import Tracing
from refold.process.launcher import NO_BYTECODE, Ended, Launcher, Started, ending, why_not_started
from refold.run.driver import Attempt
from refold.run.output import write_all

_RELAY_SECONDS = 0.2


class Command:
    would_keep = (
        "--key NAME would keep them, as would --ignore-path for a file that does not matter."
    )

    def __init__(
        self, request: Request, tracing: Tracing, own: tuple[str, ...], attempt: Attempt
    ) -> None:
        self.request, self.attempt = request, attempt
        self.commands = Commands(tracing, own, attempt)
        self.is_steady = True
        # How many lines `--max-new` allows beside the new ones.
        self.spare_lines = math.inf
        self._tracing = tracing
        self._launcher: Launcher | None = None
        self._executor: Executor | None = None
        name, *arguments = request.command
        attempt.report.watched.add_file(name)
        program = name if os.sep in name else shutil.which(name)
        # Under a key the answers may all be there, also on a machine that lacks the program.
        if not request.key and not (program and os.path.exists(program)):
            raise RefoldError(_not_found(name))
        # A link is not followed: Python finds its environment by the path that it was started with.
        argv = [os.path.abspath(program or name), *arguments]
        self.identity = self.commands.identity("command", [argv], ("map", request.each_line), ())
        if request.each_line and not request.key:
            self.identity.claim()
        self._program = program

    def on_worker(self) -> travel.Recipe:
        names = "request", "attempt", "identity", "_tracing", "_launcher", "_program"
        return travel.only(self, *names, _executor=None)

    @functools.cached_property
    def _environment(self) -> dict[str, str]:
        unbuffered = {"PYTHONUNBUFFERED": "1"} if self.request.each_line else {}
        return environment.inherited(self._tracing) | NO_BYTECODE | unbuffered

    def prepare(self, executor: Executor) -> None:
        self._launcher, self._executor = Launcher(self.commands.traced), executor

    def kill(self) -> None:
        if self._launcher:
            self._launcher.close()
        if self._executor and self._executor.is_remote:
            self._executor.close()

    def start(self, launcher: Launcher, stderr: IO[bytes] | int, stdin: int = PIPE) -> Started:
        argv = self.request.command
        try:
            return launcher.start(argv, self._environment, None, stderr, stdin)
        except OSError as error:
            if not self._program or not os.path.exists(self._program):
                raise RefoldError(_not_found(argv[0])) from None
            raise RefoldError(f"cannot start {argv[0]}: {why_not_started(error)}") from None

    @contextmanager
    def started(self, is_silent: bool = False, stdin: int = PIPE) -> Iterator[Started]:
        """Its standard error is passed on as it comes, unless it `is_silent`."""
        assert self._launcher
        started = self.start(self._launcher, DEVNULL if is_silent else PIPE, stdin)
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
        relay, rest = self.attempt.report.progress.relay, b""
        with stderr:
            while block := stderr.read(1 << 16):
                lines, ended, rest = (rest + block).rpartition(b"\n")
                if ended:
                    relay(lines + ended)
                if len(rest) > 1 << 16:
                    relay(rest)
                    rest = b""
        if rest:
            relay(rest)

    def run(
        self, given: bytes, is_silent: bool = False, most_lines: float = math.inf
    ) -> Ended[bytes]:
        """Where the tasks run. It is killed if it writes more than `most_lines`."""
        task = functools.partial(self._run, given, is_silent, most_lines)
        return self._executor.call(task) if self._executor else task()

    def _run(self, given: bytes, is_silent: bool, most_lines: float) -> Ended[bytes]:

        def feed(pipe: IO[bytes]) -> None:
            write_all(pipe, given)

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
            ended = started.run(feed, collect)
        return ended._replace(accesses=() if is_silent else self.identity.testify(ended.accesses))

    def has_failed(self, status: int) -> bool:
        return status != 0 and status not in self.request.allowed_exits

    def failure(self, status: int, subject: str, seen: Sequence[Access] | None = ()) -> str:
        self.identity.note_failure(seen)
        message = f"the command {ending(status)} on {subject}"
        message += f"\ncommand: {shlex.join(self.request.command)}"
        if status == 1 and not self.request.each_line:
            message += "\nIf that is no failure, as when grep finds nothing, add --allow-exit 1."
        return message


Prepare = Callable[[Attempt], Command]


def _not_found(name: str) -> str:
    where = "does not exist" if os.sep in name else "is not on PATH"
    hint = f"Write ./{name}." if os.path.isfile(name) else "For pipes use sh -c '...'."
    return f"the command {name} {where}.\nIt gets no shell. {hint}"
