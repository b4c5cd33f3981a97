"""Starts commands under the tracer, and sees to it that none outlives the run."""

import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Generic, NamedTuple, TypeVar

from refold import _core
from refold.identity.accesses import Access
from refold.identity.aside import Aside

T = TypeVar("T")

# It leads the commands' process group, and kills that group when its input closes. The kernel
# closes that input however refold ends, `kill -9` included.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP INT TERM TTIN TTOU; read _; kill -9 0"]


class Ended(NamedTuple, Generic[T]):
    # Negative if a signal ended it.
    status: int
    collected: T
    # None if some went unseen.
    accesses: Sequence[Access] | None


class Launcher:
    def __init__(self, traced: bool) -> None:
        self._traced = traced
        self._watchdog = subprocess.Popen(
            _WATCHDOG,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )

    def close(self) -> None:
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()

    def run(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        folder: str | None,
        stderr: IO[bytes],
        feed: Callable[[IO[bytes]], None],
        collect: Callable[[IO[bytes]], T],
    ) -> Ended[T]:
        """Run a command to its end. Feeding and collecting overlap, so neither can block it."""
        tracer = _core.Tracer() if self._traced else None

        def start() -> "subprocess.Popen[bytes]":
            if tracer:
                tracer.attach()
            return subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                cwd=folder,
                process_group=self._watchdog.pid,
            )

        # The tracer stays on the thread that attaches it, so that thread is a disposable one.
        with Aside(start).value() as process:
            stdin, stdout = process.stdin, process.stdout
            assert stdin
            assert stdout
            _widen(stdin, stdout)
            feeding = Aside(lambda: _feed(feed, stdin))
            try:
                collected = collect(stdout)
            except BaseException:
                process.kill()
                stdout.close()
                raise
            finally:
                feeding.value()
        seen = tracer.accesses() if tracer else []
        accesses = None if seen is None else [Access(*access) for access in seen]
        return Ended(process.returncode, collected, accesses)


def _feed(feed: Callable[[IO[bytes]], None], stdin: IO[bytes]) -> None:
    # A command is free to stop reading.
    with contextlib.suppress(BrokenPipeError), stdin:
        feed(stdin)


def _widen(*pipes: IO[bytes]) -> None:
    """Fewer context switches, where the system has the call and the user's quota allows."""
    with contextlib.suppress(AttributeError, OSError):
        for pipe in pipes:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _core.PIPE_SIZE)
