"""The Python function of `refold.map`: its identity, and where it is called.

Without a key it runs in traced workers. Under a key its identity does not matter, so it runs in
this process, where it can use the clients and models that the caller has loaded, unless
there is a cluster.
"""

import contextvars
import functools
import os
import pickle
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refold.answers.folders import Keyed, keys_folder
from refold.answers.log import PendingLog
from refold.engine.executor import Executor
from refold.errors import UncopyableError
from refold.functions import failure, values
from refold.functions.pool import FIXED_VARIABLES, ProcessPool, code_identity
from refold.functions.shipment import ShipmentMember, ship_together
from refold.identity.observer import Observer
from refold.jobs.map.cached_answers import CachedAnswers
from refold.jobs.map.items import task
from refold.jobs.map.request import MapRequest
from refold.process.access import Access
from refold.run.run import Run

# The keys of the functions that are running on this thread, and on those that it works for.
CALLERS = contextvars.ContextVar[tuple[str | None, ...]]("callers", default=())


class ItemBatch(NamedTuple):
    """The items of one call."""

    # Where its first item stands among all.
    position: int
    items: Sequence[object]

    def subject(self) -> str:
        first = reprlib.repr(self.items[0])
        return f"on a batch of {len(self.items):,} that starts with item {self.position:,}, {first}"


class Function:
    """The user's function in one run. With an `obstacle` it cannot leave this process."""

    would_keep = "key= would keep them."

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        classes: Sequence[type],
        request: MapRequest,
        run: Run,
        obstacle: UncopyableError | None = None,
    ) -> None:
        self._function, self.request, self._run, self.is_steady = function, request, run, True
        key, has_cluster, shipment = request.key, run.options.cluster is not None, None
        try:
            # A key that is in use adopts nothing, and hashing a loaded model takes time.
            is_in_use = key and os.path.exists(Keyed(key, request.command).folder)
            if not obstacle and (has_cluster or not is_in_use):
                [shipment] = ship_together({"the function": function}, classes)
        except UncopyableError as error:
            obstacle = error
        if obstacle and has_cluster:
            run.report.warn(f"{obstacle}, so it runs in this process and not on the cluster")
        own = (run.cache.own_folder(), keys_folder())
        no_reuse = str(obstacle) if obstacle and not key else None
        self.identities = run.identities(own, (*FIXED_VARIABLES,), no_reuse)
        self.workers = ProcessPool(
            self.identities.tracing, run.cache.root, run.options.threads, True
        )
        self.parts = shipment.fingerprint.parts if shipment else {}
        variables = shipment.fingerprint.variables if shipment else ()
        name = shipment.name if shipment else os.urandom(16)
        self.identity = code_identity(self.identities, "function", name, variables)
        stays = (key and not has_cluster) or self.identities.no_reuse
        self._shipment = None if stays else shipment
        self._callers = *CALLERS.get(), key
        self.is_here = not self._shipment

    def staying_here(self, obstacle: UncopyableError) -> "Function":
        return Function(self._function, (), self.request, self._run, obstacle)

    def answer(
        self,
        batch: ItemBatch,
        stored: CachedAnswers,
        pending: PendingLog | None,
        executor: Executor,
    ) -> list[Any]:
        if not self._shipment:
            before = CALLERS.set(self._callers)
            try:
                with failure.blaming(batch.subject):
                    return task.answers_to(self._function, batch.items)
            finally:
                CALLERS.reset(before)
        with failure.blaming(batch.subject):
            call = functools.partial(
                _answer,
                self.workers,
                self.identity,
                batch.subject(),
                self._shipment,
                values.dumps(batch.items),
            )
        answers, seen = executor.call(call)
        if pending:
            stored.note(seen, pending, is_final=True)
        with failure.blaming(batch.subject):
            return list(pickle.loads(answers))


def _answer(
    workers: ProcessPool, identity: Observer, subject: str, function: ShipmentMember, batch: bytes
) -> tuple[bytes, Sequence[Access] | None]:
    listener = _Recorder(identity.digest)
    answers = workers.call(listener, lambda: subject, task.answer_batch, function, batch)
    return answers, identity.portable(listener.seen)


class _Recorder:
    """A listener that only holds what one task has touched."""

    def __init__(self, digest: bytes) -> None:
        self.digest = digest
        self.seen: Sequence[Access] | None = None

    def note(self, seen: Sequence[Access] | None) -> None:
        self.seen = seen

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        pass
