"""The thread that hands tasks to Dask in batches, and takes in what comes back.

Every batch names a worker, as a loose restriction. Dask may give it to an idle one, and runs it
again if its worker dies.
"""

import contextlib
import math
import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from queue import Empty, SimpleQueue
from typing import Any

import distributed

from refold.cluster import agent, on_scheduler, secrets
from refold.cluster.connection import ClusterConnection
from refold.cluster.directory import ResultDirectory, ranked
from refold.cluster.messages import ClientContext, Reply, TaskBatch, TaskOutcome
from refold.cluster.packing import Packer
from refold.cluster.queue import Queue, QueuedTask
from refold.errors import InputChangedError, NoAccessError, RefoldError, ResultLostError
from refold.inputs.place import not_shared

_TICK_SECONDS = 0.25
# With tasks shorter than this, each worker has its next batch at hand.
_SHORT_SECONDS = 1.0
# A merge with more input than this waits for the worker that holds most of it.
_WORTH_WAITING = 256 << 10
# A batch is late after this many times its expected time, and the time for a site to start.
_LATE, _SLACK_SECONDS = 1.5, 1.0
_MOST_FAULTS = 3
_STOPPING_SECONDS = 5.0


class _SentBatch:
    """A batch that a worker has not yet answered."""

    def __init__(self, address: str, tasks: Sequence[QueuedTask], future: Any, due: float) -> None:
        self.address, self.tasks, self.future = address, tasks, future
        # When it is expected to have started.
        self.due = due


class Dispatcher:
    """The thread that feeds the workers.

    It serves one `run`, whose sites the workers keep until it has stopped.
    """

    def __init__(
        self,
        connection: ClusterConnection,
        directory: ResultDirectory,
        most: int | None,
        named: Callable[[], set[str] | None],
        warn: Callable[[str], None],
    ) -> None:
        self._named_now, self._warn = named, warn
        self.run = os.urandom(16)
        self._connection, self._directory, self._most = connection, directory, most or math.inf
        self._named = named()
        self._surroundings = self._surroundings_now()
        self._packer = Packer(directory)
        self._queue = Queue(self._pack, self._preferred)
        self._in_flight: set[_SentBatch] = set()
        self._events: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # The slots that the work needs, and what the scheduler was last told.
        self.wanted = 0
        self._wished = 0, -math.inf
        self._ticked = 0.0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _surroundings_now(self) -> bytes:
        return pickle.dumps(ClientContext.now(self._connection.withheld(self._named)))

    def add(self, tasks: Sequence[QueuedTask]) -> None:
        self._events.put(lambda: self._accept(tasks))

    def stop(self) -> bool:
        """False if it is waiting for a cluster that does not answer."""
        self._events.put(None)
        self._thread.join(_STOPPING_SECONDS)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while True:
            try:
                timeout = _TICK_SECONDS if self._in_flight or self._queue else None
                with contextlib.suppress(Empty):
                    if not (event := self._events.get(timeout=timeout)):
                        return self._fail_all(RefoldError("the run was stopped"))
                    event()
                if time.monotonic() > self._ticked + _TICK_SECONDS:
                    self._tick()
                self._fill()
            except BaseException as error:
                self._fail_all(error)

    def _fail_all(self, error: BaseException) -> None:
        flights, self._in_flight = self._in_flight, set()
        for task in [*self._queue.remove_all(), *(t for one in flights for t in one.tasks)]:
            _settle(task, error)
        for flight in flights:
            flight.future.release()

    def _accept(self, tasks: Sequence[QueuedTask]) -> None:
        for task in tasks:
            address = self._preferred(task) if task.is_urgent else None
            is_bound = address and sum(task.packed.inputs.values()) > _WORTH_WAITING
            if address and is_bound and len(self._in_flight) < self._most:
                self._launch(address, [task])
            else:
                self._queue.add(task)

    def _pack(self, task: QueuedTask) -> bool:
        """A task that cannot be pickled fails."""
        if not hasattr(task, "packed"):
            try:
                task.packed = self._packer.pack(task.call)
            except Exception as error:
                _settle(task, error)
                return False
        return True

    def _preferred(self, task: QueuedTask) -> str | None:
        if not self._pack(task) or task.avoids or not self._connection.members:
            return None
        if task.packed.home:
            return ranked(task.packed.home, self._connection.members)[0]
        return self._directory.best(task.packed.inputs)

    def _tick(self) -> None:
        self._connection.look_for_workers(self._warn)
        self._ticked = now = time.monotonic()
        members = self._connection.members
        # Workers that hold this run's results should stay.
        threads = max((member.threads for member in members.values()), default=1)
        workers = max(1, len(members), math.ceil(min(self.wanted, self._most) / threads))
        if workers != self._wished[0] or now > self._wished[1] + on_scheduler.WISH_SECONDS / 3:
            self._connection.wish(workers)
            self._wished = workers, now

    def _fill(self) -> None:
        members = self._connection.members
        slots = sum(member.threads for member in members.values())
        load = Counter(flight.address for flight in self._in_flight)

        def fill(depth: int, may_steal: bool) -> None:
            for address in sorted(members, key=load.__getitem__):
                while load[address] < depth * members[address].threads and self._queue:
                    if len(self._in_flight) >= self._most:
                        return
                    if not (batch := self._queue.batch_for(address, slots, may_steal)):
                        break
                    self._launch(address, batch)
                    load[address] += 1

        if len(members) == 1:
            self._queue.stop_avoiding()
        fill(1, may_steal=False)
        if not self._queue.has_new():
            self._copy_stragglers([a for a, member in members.items() if load[a] < member.threads])
        fill(1, may_steal=True)
        if len(self._queue) > slots and all(map(self._is_short, self._in_flight)):
            fill(2, may_steal=False)

    def _is_short(self, flight: _SentBatch) -> bool:
        return (self._queue.expected(flight.tasks[0]) or math.inf) < _SHORT_SECONDS

    def _seconds(self, flight: _SentBatch) -> float:
        return sum(self._queue.expected(task) or math.inf for task in flight.tasks)

    def _copy_stragglers(self, idle: Sequence[str]) -> None:
        now = time.monotonic()
        for flight in self._in_flight if idle else ():
            is_late = now > flight.due + _LATE * self._seconds(flight) + _SLACK_SECONDS
            is_silent = flight.address not in self._connection.members
            if (is_late or is_silent) and idle != [flight.address]:
                tasks = [task for task in flight.tasks if task.is_repeatable and not task.avoids]
                for task in tasks:
                    task.avoids = flight.address
                self._queue.add_first(tasks)

    def _launch(self, address: str, tasks: Sequence[QueuedTask]) -> None:
        tasks = [t for t in tasks if t.future.running() or t.future.set_running_or_notify_cancel()]
        if not tasks:
            return
        connection, ahead = (
            self._connection,
            [one for one in self._in_flight if one.address == address],
        )
        wait = (
            min(map(self._seconds, ahead))
            if len(ahead) >= connection.members[address].threads
            else 0
        )
        # A later part of the job may name more. It then gets sites of its own.
        before, self._named = self._named, self._named_now()
        if before != self._named and connection.withheld(before) != connection.withheld(
            self._named
        ):
            self._surroundings = self._surroundings_now()
        batch = TaskBatch(
            self.run, connection.versions, self._surroundings, [t.packed.data for t in tasks]
        )
        future = connection.client.submit(
            agent.run_batch,
            batch,
            key=f"refold-{os.urandom(16).hex()}",
            workers=[address],
            allow_other_workers=True,
            priority=int(tasks[0].is_urgent),
        )
        flight = _SentBatch(address, tasks, future, time.monotonic() + min(wait, 3600))
        self._in_flight.add(flight)
        connection.peers.start(_outcome(future)).add_done_callback(
            lambda ended: self._events.put(lambda: self._receive(flight, ended))
        )

    def _receive(self, flight: _SentBatch, ended: Future[Reply | BaseException]) -> None:
        if flight not in self._in_flight:
            return
        if isinstance(reply := ended.result(), BaseException):
            # A worker that lacks refold is named by this.
            self._connection.refresh()
            is_killed = isinstance(reply, distributed.KilledWorker)
            cause = "several workers died while they ran one task" if is_killed else repr(reply)
            raise RefoldError(f"the cluster failed: {cause}")
        address = self._connection.checked(reply.member).address
        if address not in self._connection.members:
            self._connection.refresh()
        self._directory.note_copies(address, reply.copied, reply.moved_bytes)
        for number, arguments in reply.calls:
            self._packer.callbacks[number](*arguments)
        for task, outcome in zip(flight.tasks, reply.outcomes, strict=False):
            self._conclude(task, outcome, reply)
        if reply.fault:
            self._note_fault(flight.tasks[len(reply.outcomes) :][:1], reply)
        self._queue.add_first(task for task in flight.tasks if not task.future.done())
        for other in [one for one in self._in_flight if all(t.future.done() for t in one.tasks)]:
            self._in_flight.remove(other)
            # Dask cancels it, and the agent then kills its site.
            other.future.release()
        if flight in self._in_flight:
            self._in_flight.remove(flight)
            flight.future.release()

    def _conclude(self, task: QueuedTask, outcome: TaskOutcome, reply: Reply) -> None:
        if outcome.is_done:
            self._queue.note(task, outcome.seconds)
            if not task.future.done():
                value = self._directory.unpickle(outcome.data, reply.member.address)
                task.future.set_result((value, outcome.seconds))
            return None
        error = pickle.loads(outcome.data)
        if isinstance(error, ResultLostError):
            self._directory.doubt()
            if self._directory.send_again(error.digest):
                return self._note_fault([task], reply._replace(fault=str(error)))
        elif isinstance(error, InputChangedError) and not error.seen_by_worker:
            error = (
                not_shared(error.path, reply.member.name) if os.path.exists(error.path) else error
            )
        elif isinstance(error, NoAccessError) and (
            withheld := self._connection.withheld(self._named)
        ):
            self._warn(secrets.notice(withheld))
        elif type(error) is RefoldError:
            error = RefoldError(f"{error}\nThat was on the worker {reply.member.name}.")
        return _settle(task, error)

    def _note_fault(self, tasks: Sequence[QueuedTask], reply: Reply) -> None:
        for task in tasks:
            task.faults += 1
            if task.faults > _MOST_FAULTS or not task.is_repeatable:
                _settle(task, RefoldError(f"the worker {reply.member.name} failed: {reply.fault}"))
            else:
                task.avoids = reply.member.address


async def _outcome(future: Any) -> Reply | BaseException:
    try:
        reply: Reply = await future
    except BaseException as error:
        return error
    return reply


def _settle(task: QueuedTask, error: BaseException) -> None:
    with contextlib.suppress(InvalidStateError):
        task.future.set_exception(error)
