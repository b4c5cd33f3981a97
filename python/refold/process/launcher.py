"""Starts commands under the tracer, and sees to it that none outlives the run."""

import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Generic, NamedTuple, TypeVar

from refold import _core
from refold.options import Tracing
from refold.process.access import Access
from refold.process.background import BackgroundCall

T = TypeVar("T")

# It leads the commands' process group, and kills that group when its input closes. The kernel
# closes that input however refold ends, `kill -9` included.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP INT TERM TTIN TTOU; read _; kill -9 0"]

# Python trusts a .pyc while its source has the same size and the same second of mtime. One written
# by a task could hide a quick edit from the next run's tasks.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}


class Ended(NamedTuple, Generic[T]):
    """A command that has ended."""

    # Negative if a signal ended it.
    status: int
    collected: T
    # None if some went unseen.
    accesses: Sequence[Access] | None


class Started(NamedTuple):
    """A command that is running, with its tracer."""

    process: "subprocess.Popen[bytes]"
    tracer: _core.Tracer | None

    def pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        """Its standard input and output."""
        assert self.process.stdin
        assert self.process.stdout
        return self.process.stdin, self.process.stdout

    def accesses(self, only_recent: bool = False) -> Sequence[Access] | None:
        seen = self.tracer.accesses(only_recent) if self.tracer else []
        return None if seen is None else [Access(*access) for access in seen]

    def run(self, feed: Callable[[IO[bytes]], None], collect: Callable[[IO[bytes]], T]) -> Ended[T]:
        """Run it to its end. Feeding and collecting overlap, so neither can block it."""
        with self.process as process:
            stdin, stdout = self.pipes()
            resize(stdin, _core.PIPE_SIZE)
            resize(stdout, _core.PIPE_SIZE)
            feeding = BackgroundCall(lambda: _feed(feed, stdin))
            try:
                collected = collect(stdout)
            except BaseException:
                process.kill()
                stdout.close()
                raise
            finally:
                feeding.value()
        return Ended(process.returncode, collected, self.accesses())


class Launcher:
    """The starter of one run's commands, which it traces unless `tracing` says not to."""

    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        # What its commands inherit.
        self.environment = {**os.environ, **_NO_BYTECODE}
        self._watchdog = subprocess.Popen(
            _WATCHDOG,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )

    def new_tracer(self) -> _core.Tracer:
        return _core.Tracer()

    @property
    def is_closed(self) -> bool:
        return self._watchdog.returncode is not None

    def close(self) -> None:
        """Kill every command. None can be started afterwards."""
        if not self.is_closed:
            os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()

    def start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        folder: str | None,
        stderr: IO[bytes] | int,
        stdin: int = subprocess.PIPE,
    ) -> Started:
        tracer = None if self.tracing.no_trace else self.new_tracer()

        def start() -> "subprocess.Popen[bytes]":
            if tracer:
                tracer.attach()
            return subprocess.Popen(
                argv,
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**self.environment, **variables},
                cwd=folder,
                process_group=self._watchdog.pid,
            )

        # The tracer stays on the thread that attaches it, so that thread is a disposable one.
        return Started(BackgroundCall(start).value(), tracer)


def obstacle_to_tracing() -> str | None:
    try:
        BackgroundCall(_core.Tracer().attach).value()
    except OSError as error:
        return f"seccomp: {error.strerror}" if error.strerror else str(error)
    return None


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def found_nothing(status: int, stderr: IO[bytes]) -> bool:
    """Whether a command has ended as grep does when no line matches, as is likely in a sample."""
    return status == 1 and not os.fstat(stderr.fileno()).st_size


def why_not_started(error: OSError) -> str:
    """For a program that exists."""
    missing = isinstance(error, FileNotFoundError)
    return "its interpreter does not exist" if missing else error.strerror or str(error)


def _feed(feed: Callable[[IO[bytes]], None], stdin: IO[bytes]) -> None:
    # A command is free to stop reading.
    with contextlib.suppress(BrokenPipeError), stdin:
        feed(stdin)


def resize(pipe: IO[bytes], size: int) -> None:
    """Where the system has the call, and the user's quota allows."""
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)
