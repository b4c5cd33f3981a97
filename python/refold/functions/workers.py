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
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from refold import _core, travel
from refold.engine.executor import Executor
from refold.engine.local import LocalExecutor
from refold.errors import RefoldError, UncopyableError
from refold.functions import failure, values
from refold.functions.process import DiedError, Process, search_path
from refold.functions.shipment import Shipment, ship
from refold.identity import environment
from refold.identity.command import Commands
from refold.identity.observer import Listener
from refold.identity.traced import TracedIdentity
from refold.machine import available_cores
from refold.options import Tracing
from refold.process.launcher import NO_BYTECODE, Launcher
from refold.run.driver import Attempt

T = TypeVar("T")

# Libraries that would each start a thread for every core, in every worker.
_THREADS = ("OMP_NUM_THREADS", "POLARS_MAX_THREADS")
_STANDARD_ERROR = 2


class Workers:
    """They start when a task needs one. `own` are the real paths of what the run writes.

    What it `brings` comes to a cluster's worker before any of them starts there.
    """

    def __init__(
        self,
        tracing: Tracing,
        own: Collection[str],
        attempt: Attempt,
        copies_modules: bool,
        brings: object = None,
    ) -> None:
        self._attempt, self._brings = attempt, brings
        self._classes: dict[bytes, Shipment] = {}
        tracing = tracing._replace(ignore_env=(*tracing.ignore_env, "PYTHONHASHSEED"))
        self.commands = Commands(tracing, own, attempt)
        self.surroundings = surroundings()
        self._cache, self._copies_modules = attempt.cache, copies_modules
        threads = max(1, available_cores() // attempt.options.threads)
        # Partitions go by the hash of a key, and results may hold the order of a set.
        inherited = environment.inherited(tracing)
        self._environment = {**dict.fromkeys(_THREADS, str(threads)), **inherited, **NO_BYTECODE}
        self._environment["PYTHONHASHSEED"] = "0"
        self._launcher: Launcher | None = None
        self._stderr = _STANDARD_ERROR
        self._idle: list[Process] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def on_worker(self) -> travel.Recipe:
        for name in values.CLASSES.keys() - self._classes.keys():
            with contextlib.suppress(UncopyableError):
                self._class(name)
        tracing = self.commands.tracing._replace(no_trace=not self.commands.traced, depends=())
        given = tracing, self.commands.files.own, self._attempt, self._copies_modules, self._brings
        return *travel.once(self, _on_site, *given), {"_classes": self._classes}

    def started_by(self, launcher: Launcher) -> "Workers":
        """Others like these, whose messages nobody sees."""
        others = copy.copy(self)
        others._launcher, others._stderr, others._idle = launcher, subprocess.DEVNULL, []
        return others

    def identity(self, role: str, code: object, variables: Iterable[str]) -> TracedIdentity:
        """`code` and `variables` come from fingerprints."""
        path = [self.commands.files.portable(folder) for folder in search_path()]
        settings = code, sys.version, _core.VERSION, path
        return self.commands.identity(role, [], settings, (), variables)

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
            raise failure.from_worker(pickled, chain, subject())
        return value

    def _take(self) -> Process:
        with self._lock:
            if self._is_closed:
                raise RefoldError("the run was stopped")
            if self._idle:
                return self._idle.pop()
            self._launcher = self._launcher or Launcher(self.commands.traced)
            return Process(self._launcher, self._environment, self._stderr, self._cache.root)

    def _class(self, name: bytes) -> bytes:
        if name not in self._classes:
            if name not in values.CLASSES:
                raise RefoldError("a stored result names a class that this run lacks. Refresh it.")
            self._classes[name] = ship(values.CLASSES[name], "a class", self._copies_modules)
        return self._classes[name].read()

    def retire_used(self) -> None:
        """Stop those that have used data files, which later identities would depend on too."""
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
        """The workers are killed first, so that the executor's tasks end at once."""
        with self._lock:
            self._is_closed = True
            if self._launcher:
                self._launcher.close()
        executor.close()
        self.end_idle()
        self.commands.warn_of_written()

    def end_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _on_site(*given: Any) -> Workers:
    workers = Workers(*given)
    travel.here().at_close.append(lambda: workers.close(LocalExecutor(1)))
    return workers


def surroundings() -> object:
    """What a worker takes over from this process as it starts."""
    return os.getcwd(), list(sys.path), dict(os.environ)
