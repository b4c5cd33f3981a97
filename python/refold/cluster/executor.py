"""The executor whose tasks run on a Dask cluster, and whose results stay with its workers."""

import contextlib
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from refold.cache import evict
from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.cluster import secrets
from refold.cluster.connection import ClusterConnection
from refold.cluster.directory import ResultDirectory
from refold.cluster.dispatcher import Dispatcher
from refold.cluster.queue import QueuedTask
from refold.engine.executor import T
from refold.engine.local import LocalExecutor
from refold.errors import CacheError, RefoldError, ResultLostError
from refold.report.report import Report

# The entry with the ids of the stores, as they were when every costly result last had its copy.
_STORES = EntryKind[list[str]]("stores", is_history=True)
_ENDING_SECONDS = 5.0


class ClusterExecutor:
    """The executor for a cluster. `most` caps the tasks that run at once.

    `named` gives the variables that the job's code names, or None if it runs no code of the user's.
    """

    is_remote = True

    def __init__(
        self,
        connection: ClusterConnection,
        most: int | None,
        cache: Cache,
        report: Report,
        named: Callable[[], set[str] | None],
    ) -> None:
        self.here = LocalExecutor(None)
        self._connection, self._most, self._named = connection, most, named
        self._cache, self._report = cache, report
        self._lock = threading.Lock()
        self._dispatcher: Dispatcher | None = None
        self._unsent: list[QueuedTask] = []
        self._thens: dict[QueuedTask, Callable[[Any, float], None]] = {}
        self._finished: SimpleQueue[QueuedTask] = SimpleQueue()
        cache.holders = self._directory = ResultDirectory(
            connection, cache.scratch.new_path, report.add
        )
        # Without its workers, none of the stored results would be found.
        start = time.monotonic()
        self._connection.refresh()
        while not self._connection.members:
            self._connection.wish(1)
            time.sleep(min(1.0, 0.1 + (time.monotonic() - start) / 10))
            self._connection.look_for_workers(report.warn)
        self._directory.prefetch_inventories()

    @property
    def workers(self) -> int:
        slots = sum(member.threads for member in self._connection.members.values())
        return max(1, min(slots, self._most or slots))

    def ask_for(self, workers: int) -> bool:
        self._running().wanted = workers
        return self._connection.is_adaptive and workers <= (self._most or workers)

    def _running(self) -> Dispatcher:
        with self._lock:
            if not self._dispatcher:
                # If this run is killed, the next one makes the copies that it did not.
                self._stores = self._cache.entry(_STORES).load()
                self._cache.entry(_STORES).save([])
                self._dispatcher = Dispatcher(
                    self._connection, self._directory, self._most, self._named, self._report.warn
                )
            return self._dispatcher

    def _ids(self) -> list[str]:
        return sorted(member.id.hex() for member in self._connection.members.values())

    def submit(
        self,
        task: Callable[[], T],
        then: Callable[[T, float], None],
        urgent: bool = False,
        repeatable: bool = True,
    ) -> None:
        self._unsent.append(one := QueuedTask(task, urgent, repeatable))
        self._thens[one] = then
        finished = self._finished
        one.future.add_done_callback(lambda _: finished.put(one))

    def call(self, task: Callable[[], T]) -> T:
        self._running().add([one := QueuedTask(task, False, False)])
        value: T = one.future.result()[0]
        return value

    def drain(self) -> None:
        failure: BaseException | None = None
        while self._thens:
            unsent, self._unsent = self._unsent, []
            if unsent and not failure:
                self._running().add(unsent)
            for task in unsent if failure else ():
                task.future.cancel()
            if (error := self._take(self._finished.get())) and not failure:
                failure = error
                for task in self._thens:
                    task.future.cancel()
        if failure:
            raise failure

    def _take(self, task: QueuedTask) -> BaseException | None:
        then = self._thens.pop(task)
        if task.future.cancelled():
            return None
        if error := task.future.exception():
            return error
        try:
            then(*task.future.result())
        except ResultLostError as lost:
            return lost
        return None

    def close(self) -> None:
        """Kill what still runs. It is then as new."""
        with self._lock:
            dispatcher, self._dispatcher = self._dispatcher, None
        has_stopped = dispatcher and dispatcher.stop()
        self.here.close()
        self._warn_of_secrets()
        self._unsent, self._thens, self._finished = [], {}, SimpleQueue()
        if dispatcher and has_stopped:
            # The run's answer does not depend on this.
            with contextlib.suppress(RefoldError, CacheError):
                self._tidy(dispatcher.run)

    def _warn_of_secrets(self) -> None:
        """Also if all was reused, since that was computed without them."""
        named = self._named()
        if named is not None and (withheld := self._connection.withheld(named)):
            self._report.warn(secrets.notice(withheld))

    def _tidy(self, run: bytes) -> None:
        connection, cache = self._connection, self._cache
        connection.refresh()
        if self._ids() != self._stores:
            self._directory.repair()
        ended = connection.peers.ask(
            dict.fromkeys(connection.members, ("end", run)), _ENDING_SECONDS
        )
        self._directory.await_copies()
        cache.entry(_STORES).save(self._ids())
        if full := [address for address, is_full in ended.items() if is_full]:
            live = evict.all_live(cache) | self._directory.made
            connection.peers.ask(dict.fromkeys(full, ("prune", live)))
        connection.wish(0)
