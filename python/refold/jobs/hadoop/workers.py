"""A pool of traced JVMs that run tasks. `Worker.java` is their main class."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refold import _core, machine
from refold.cache.scratch import Scratch
from refold.errors import RefoldError
from refold.jobs.hadoop import wire
from refold.jobs.hadoop.installation import Installation, options_in
from refold.process.launcher import Launcher
from refold.process.resident import STANDARD_ERROR, SYSTEM_FOLDERS, Resident
from refold.serialize import PerProcess, ShippedPath

_OPTIONS = "-XX:+UseSerialGC", "-Xmn128m", "-Dlog4j.configuration=refold/worker-log4j.properties"
# All workers together may take this share of the machine's memory, in percent.
_MEMORY = 60


class WorkerJvm(Resident):
    """One worker, whose working folder is `folder`. It has the classes of one side of a job."""

    def __init__(
        self, launcher: Launcher, argv: Sequence[str], folder: str | None, stderr: int
    ) -> None:
        super().__init__(launcher, argv, {}, folder, stderr)
        self.folder = folder
        self.side: bytes | None = None

    def call(self, request: Mapping[str, object]) -> Any:
        try:
            if self.side is None and wire.READY not in self._replies:
                raise EOFError
            wire.send(request, self._requests)
            return wire.receive(self._replies)
        except (EOFError, BrokenPipeError):
            raise RefoldError(f"a JVM {self._ending()}") from None


class JvmPool:
    """A pool of up to so many `workers`, which start when a task needs one."""

    def __init__(
        self,
        installation: Installation,
        library: str,
        launcher: Launcher,
        scratch: Scratch,
        workers: int,
        stderr: int = STANDARD_ERROR,
    ) -> None:
        self.library, self._installation = library, installation
        self._launcher, self._stderr = launcher, stderr
        os.mkdir(temporary := scratch.new_path())
        memory = f"-XX:MaxRAMPercentage={_MEMORY // max(workers, 2) or 1}"
        options = *_OPTIONS, memory, f"-Djava.io.tmpdir={temporary}", *options_in("HADOOP_OPTS")
        self._argv = [*installation.command(library, *options), "refold.Worker"]
        self._idle: list[WorkerJvm] = []
        self._lock, self._turns = threading.Lock(), threading.Semaphore(workers)
        given = installation, ShippedPath(library), launcher, scratch
        self.per_process = PerProcess(self, os.urandom(8), _elsewhere, *given)

    def start_ahead(self) -> None:
        with self._lock:
            self._idle.append(self._new(None))

    @contextlib.contextmanager
    def taken(self, side: bytes, folder: str | None) -> Iterator[WorkerJvm]:
        with self._turns:
            jvm = self._take(side, folder)
            try:
                yield jvm
            except BaseException:
                jvm.close()
                raise
            with self._lock:
                self._idle.append(jvm)

    def _take(self, side: bytes, folder: str | None) -> WorkerJvm:
        with self._lock:
            if self._launcher.is_closed:
                raise RefoldError("the run was stopped")
            self._idle.sort(key=lambda jvm: jvm.side == side)
            while self._idle:
                jvm = self._idle.pop()
                if jvm.folder == folder and (jvm.side == side or not self._has_used_data(jvm)):
                    return jvm
                jvm.close()
            return self._new(folder)

    def _new(self, folder: str | None) -> WorkerJvm:
        return WorkerJvm(self._launcher, self._argv, folder, self._stderr)

    @functools.cached_property
    def _installed(self) -> tuple[str, ...]:
        """Where a JVM reads files that are no data of the job's."""
        java, class_path = self._installation
        home = os.path.dirname(os.path.dirname(os.path.realpath(java)))
        return *SYSTEM_FOLDERS, java, home, *class_path, *map(os.path.realpath, class_path)

    def _has_used_data(self, jvm: WorkerJvm) -> bool:
        """Whether it has opened a data file, on which each later side would then depend too."""
        used = (
            one
            for one in jvm.log or ()
            if one.was_file or one.uses & (_core.WRITTEN | _core.CONNECTED)
        )
        return jvm.log is None or any(not one.path.startswith(self._installed) for one in used)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _elsewhere(
    installation: Installation, library: str, launcher: Launcher, scratch: Scratch
) -> contextlib.AbstractContextManager[JvmPool]:
    workers = machine.available_cores()
    return contextlib.closing(JvmPool(installation, library, launcher, scratch, workers))
