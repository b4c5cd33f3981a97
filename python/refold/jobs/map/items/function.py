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

from refold.answers.log import Pending
from refold.engine.executor import Executor
from refold.functions import failure, values
from refold.functions.shipment import Member
from refold.functions.workers import Workers
from refold.identity.accesses import Access
from refold.identity.traced import TracedIdentity
from refold.jobs.map.cached_answers import Keeping
from refold.jobs.map.items import task
from refold.jobs.map.request import Request
from refold.run.driver import Attempt

# The keys of the functions that are running on this thread, and on those that it works for.
CALLERS = contextvars.ContextVar[tuple[str | None, ...]]("callers", default=())


class Batch(NamedTuple):
    # Where its first item stands among all.
    position: int
    items: Sequence[object]

    def subject(self) -> str:
        first = reprlib.repr(self.items[0])
        return f"on a batch of {len(self.items):,} that starts with item {self.position:,}, {first}"


class Function:
    would_keep = "key= would keep them."

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        shipment: Member | None,
        request: Request,
        workers: Workers,
        attempt: Attempt,
    ) -> None:
        self.request, self.commands, self.is_steady = request, workers.commands, True
        variables = shipment.fingerprint.variables if shipment else ()
        name = shipment.name if shipment else os.urandom(16)
        self.identity = workers.identity("function", name, variables)
        if not request.key:
            self.identity.claim()
        self._function, self._workers = function, workers
        stays = request.key and attempt.options.cluster is None
        self._shipment = None if stays or attempt.unstable else shipment
        self._callers = *CALLERS.get(), request.key
        self.is_here = not self._shipment

    def answer(
        self, batch: Batch, keeping: Keeping, pending: Pending | None, executor: Executor
    ) -> list[Any]:
        if not self._shipment:
            before = CALLERS.set(self._callers)
            try:
                with failure.blaming(batch.subject):
                    return task.answers_to(self._function, batch.items)
            finally:
                CALLERS.reset(before)
        with failure.blaming(batch.subject):
            given = self._workers, self.identity, batch.subject(), self._shipment
            call = functools.partial(_answer, *given, values.dumps(batch.items))
        answers, seen = executor.call(call)
        if pending:
            keeping.note(seen, pending, is_final=True)
        with failure.blaming(batch.subject):
            return list(pickle.loads(answers))


def _answer(
    workers: Workers, identity: TracedIdentity, subject: str, function: Member, batch: bytes
) -> tuple[bytes, Sequence[Access] | None]:
    listener = _Listener(identity.digest)
    answers = workers.call(listener, lambda: subject, task.answer_batch, function, batch)
    return answers, identity.testify(listener.seen)


class _Listener:
    def __init__(self, digest: bytes) -> None:
        self.digest = digest
        self.seen: Sequence[Access] | None = None

    def note(self, seen: Sequence[Access] | None) -> None:
        self.seen = seen

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        pass
