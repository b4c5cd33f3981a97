"""Runs Python tasks in worker processes, under the tracer, and gives them their identities.

Workers are started afresh and never forked: the caller may have threads, and a forked worker
would have read its files before the tracer could see it.
"""

import contextlib
import copy
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from refold import _core
from refold.engine.executor import Executor
from refold.errors import RefoldError, UncopyableError
from refold.functions import failure, values
from refold.functions.process import DiedError, Process
from refold.functions.shipment import Shipment, ship
from refold.identity.identities import Identities
from refold.identity.observer import Listener
from refold.identity.traced import TracedIdentity
from refold.machine import available_cores, search_path
from refold.options import Tracing
from refold.process.launcher import Launcher
from refold.process.resident import STANDARD_ERROR

T = TypeVar("T")

# Libraries that would each start a thread for every core, in every worker.
_THREADS = ("OMP_NUM_THREADS", "POLARS_MAX_THREADS")
# Partitions go by the hash of a key, and results may hold the order of a set.
FIXED_VARIABLES = {"PYTHONHASHSEED": "0"}


def code_identity(
    identities: Identities, role: str, code: object, variables: Iterable[str]
) -> TracedIdentity:
    """That of Python code that runs in a pool. `code` and `variables` come from fingerprints."""
    path = [identities.files.portable(folder) for folder in search_path()]
    return identities.identity(role, [], (code, sys.version, _core.VERSION, path), (), variables)


class ProcessPool:
    """A pool of Python processes, which start when a task needs one. They leave `own` alone.

    So many `tasks` run at once. If the pool is copied to another machine, what it `brings` is
    unpickled there before any process starts.
    """

    def __init__(
        self, tracing: Tracing, own: str, tasks: int, copies_modules: bool, brings: object = None
    ) -> None:
        self.tracing, self.copies_modules, self.brings = tracing, copies_modules, brings
        self._own, self._threads = own, str(max(1, available_cores() // tasks))
        self.surroundings = surroundings()
        # It rises each time that those which have used data are stopped.
        self.generation = 0
        self._classes: dict[bytes, Shipment] = {}
        self._launcher: Launcher | None = None
        self._stderr = STANDARD_ERROR
        self._idle: list[Process] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def known_classes(self) -> dict[bytes, Shipment]:
        """The user's classes that results may name."""
        for name in values.CLASSES.keys() - self._classes.keys():
            with contextlib.suppress(UncopyableError):
                self._class(name)
        return self._classes

    def started_by(self, launcher: Launcher) -> "ProcessPool":
        """Others like these, whose messages nobody sees."""
        others = copy.copy(self)
        others._launcher, others._stderr, others._idle = launcher, subprocess.DEVNULL, []
        return others

    def call(
        self,
        identity: Listener | None,
        subject: Callable[[], str],
        task: Callable[..., T],
        *arguments: object,
    ) -> T:
        """`task` is a function of refold's. `subject` follows "this was raised"."""
        process = self._take()
        try:
            value: T = self._call(process, identity, subject, task, arguments)
        except BaseException:
            process.close()
            raise
        with self._lock:
            self._idle.append(process)
        return value

    def _call(
        self,
        process: Process,
        identity: Listener | None,
        subject: Callable[[], str],
        task: Callable[..., object],
        arguments: Sequence[object],
    ) -> Any:
        try:
            is_done, value = process.call(task, arguments, self._class)
        except DiedError as error:
            if identity:
                identity.note_failure(process.news_for(identity.digest))
            raise RefoldError(f"a worker {error} {subject()}") from None
        if identity:
            seen = process.news_for(identity.digest)
            (identity.note if is_done else identity.note_failure)(seen)
        if not is_done:
            pickled, chain = value
            raise self._failure(pickled, chain, subject())
        return value

    def _take(self) -> Process:
        with self._lock:
            if self._is_closed:
                raise RefoldError("the run was stopped")
            if self._idle:
                return self._idle.pop()
            launcher = self._launcher = self._launcher or self._new_launcher()
            threads = {name: launcher.environment.get(name, self._threads) for name in _THREADS}
            return Process(launcher, {**threads, **FIXED_VARIABLES}, self._stderr, self._own)

    def _new_launcher(self) -> Launcher:
        return Launcher(self.tracing)

    def _failure(self, *described: Any) -> RefoldError:
        return failure.from_worker(*described)

    def _class(self, name: bytes) -> bytes:
        if name not in self._classes:
            if name not in values.CLASSES:
                raise RefoldError("a stored result names a class that this run lacks. Refresh it.")
            self._classes[name] = ship(values.CLASSES[name], "a class", self.copies_modules)
        return self._classes[name].read()

    def retire_used(self) -> None:
        """Stop those that have used data files, which later identities would depend on too."""
        self.generation += 1
        for process in [process for process in self._idle if process.has_used_data()]:
            self._idle.remove(process)
            process.close()

    @contextlib.contextmanager
    def serving(self, executor: Executor) -> Iterator[None]:
        try:
            yield
        finally:
            self.close(executor)

    def close(self, executor: Executor) -> None:
        """The processes are killed first, so that the executor's tasks end at once."""
        self.kill()
        executor.close()
        self.end_idle()

    def kill(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._launcher:
                self._launcher.close()

    def end_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


def surroundings() -> object:
    """What a worker takes over from this process as it starts."""
    return os.getcwd(), list(sys.path), dict(os.environ)
