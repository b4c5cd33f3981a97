"""Runs a probe's Python tasks: in confined workers, and in a confined copy of this process."""

import contextlib
import fcntl
import os
import pickle
import signal
import stat
import threading
import time
import warnings
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar

from refold import _core
from refold.cache.scratch import memory_file
from refold.functions import compare, failure
from refold.functions.pool import ProcessPool
from refold.identity.traced import TracedIdentity
from refold.probe import sandbox
from refold.probe.sandbox import Sandbox

T = TypeVar("T")

_POLL_SECONDS = 0.002
# A copy has none of this process's other threads, and may wait for one for good. It is given up
# once it has slept for so long, beyond twice the time that a worker took.
_ASLEEP_SECONDS = 0.2


class ConfinedPools:
    """A pool like the job's own in each sandbox."""

    def __init__(self, workers: ProcessPool) -> None:
        self._model = workers
        self._workers: dict[Sandbox, ProcessPool] = {}
        self._lock = threading.Lock()

    def call(
        self, place: Sandbox, identity: TracedIdentity, task: Callable[..., T], *arguments: object
    ) -> T:
        with self._lock:
            if place not in self._workers:
                self._workers[place] = self._model.started_by(place)
                place.at_close.callback(lambda: self._workers.pop(place).end_idle())
        return self._workers[place].call(place.notes_for(identity), str, task, *arguments)

    def retire_used(self) -> None:
        for workers in self._workers.values():
            workers.retire_used()


def is_same(ours: bytes, theirs: bytes) -> bool:
    """Whether two pickles hold the same value, as far as values of their kind can be compared."""
    if ours == theirs:
        return True
    with failure.blaming(lambda: "as a result was read"):
        if compare.is_same(pickle.loads(ours), pickle.loads(theirs)):
            return True
        return not compare.is_same(pickle.loads(ours), pickle.loads(ours))


class StuckError(Exception):
    """The copy of this process waits for a thread that it does not have."""


def in_a_copy(call: Callable[[], bytes], usual_seconds: float) -> bytes | None:
    """What `call` gives in a confined fork of this process. None if it fails there."""
    with memory_file() as reply:
        with warnings.catch_warnings():
            # Of the threads that the copy will lack.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            _as_copy(call, reply)
        try:
            _await(pid, _ASLEEP_SECONDS + 2 * usual_seconds)
        finally:
            for kill in os.killpg, os.kill:
                with contextlib.suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        reply.seek(0)
        result: bytes | None = pickle.loads(data) if (data := reply.read()) else None
        return result


def _as_copy(call: Callable[[], bytes], reply: IO[bytes]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _disconnect(reply.fileno())
        (tracer := _core.Tracer.confining(0, True)).attach()
        try:
            with open(reply.fileno(), "wb", closefd=False) as file:
                file.write(pickle.dumps(call()))
        finally:
            sandbox.remove({*tracer.made()})
    finally:
        os._exit(0)


def _disconnect(kept: int) -> None:
    """Files are opened anew to be read, since offsets are shared. All else leads nowhere."""
    for number in {*map(int, os.listdir("/proc/self/fd"))} - {kept}:
        with contextlib.suppress(OSError):
            mode, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
            is_read = flags & os.O_ACCMODE != os.O_WRONLY
            if stat.S_ISREG(mode) and is_read:
                own = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            elif stat.S_ISDIR(mode) or (stat.S_ISCHR(mode) and not os.isatty(number)):
                continue
            else:
                own = os.open(os.devnull, os.O_RDWR)
            os.dup2(own, number, os.get_inheritable(number))
            os.close(own)


def _await(pid: int, patience: float) -> None:
    awake = time.monotonic()
    # A caller that ignores SIGCHLD has no child left to wait for.
    with contextlib.suppress(ChildProcessError):
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if not _waits_for_a_thread(pid):
                awake = time.monotonic()
            elif time.monotonic() > awake + patience:
                raise StuckError
            time.sleep(_POLL_SECONDS)


def _waits_for_a_thread(pid: int) -> bool:
    """Whether its threads all sleep, as opposed to waiting for a core or the disk."""
    states = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                states.append(file.read().rpartition(b") ")[2][:1])
    return {*states} == {b"S"}
