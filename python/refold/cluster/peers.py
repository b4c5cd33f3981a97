"""Requests to the workers' agents, from the client or from another worker."""

import asyncio
import contextlib
import pickle
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from refold.errors import RefoldError

T = TypeVar("T")

# The name of one of `WorkerAgent`'s methods, and its arguments.
Request = tuple[Any, ...]

_LOOK_SECONDS = 0.3
# For a worker that is alive, and whose disk may be slow or stuck.
_PATIENCE = 300.0
SCHEDULER_SECONDS = 30.0
LOST = "the connection to the cluster's scheduler was lost"


class Peers:
    """A sender of requests to the workers.

    `node` is Dask's client or worker. Call this from any thread but that of its loop.
    """

    def __init__(self, node: Any, send: Callable[[str, bytes], Awaitable[bytes | None]]) -> None:
        self._node, self._send = node, send

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._node.loop.asyncio_loop)

    def threads(self) -> dict[str, int]:
        """By address, for the workers that are in the cluster now, and answer."""
        return dict(self.start(self.of_scheduler("refold_threads")).result())

    async def of_scheduler(self, request: str, **arguments: object) -> Any:
        with contextlib.suppress(OSError, RuntimeError):
            if scheduler := self._node.scheduler:
                reply = getattr(scheduler, request)(**arguments)
                return await asyncio.wait_for(reply, SCHEDULER_SECONDS)
        raise RefoldError(LOST)

    def ask(self, requests: Mapping[str, Request], patience: float = _PATIENCE) -> dict[str, Any]:
        """By address. A worker that has left, or whose disk fails, gives no reply."""

        async def ask(address: str) -> Any:
            reply = await self._send(address, pickle.dumps(requests[address], protocol=5))
            return pickle.loads(reply) if reply else None

        return self.each(requests, ask, patience) if requests else {}

    def each(
        self,
        addresses: Mapping[str, object],
        call: Callable[[str], Awaitable[T | None]],
        patience: float = _PATIENCE,
    ) -> dict[str, T]:
        async def gather() -> dict[str, T]:
            # Dask would try for half a minute to reach a worker that has died.
            calls = {address: asyncio.ensure_future(call(address)) for address in addresses}
            waiting, end = [*calls.values()], time.monotonic() + patience
            try:
                while waiting and (await asyncio.wait(waiting, timeout=_LOOK_SECONDS))[1]:
                    is_patient = time.monotonic() < end
                    present = await self.of_scheduler("refold_threads") if is_patient else ()
                    waiting = [c for a, c in calls.items() if a in present and not c.done()]
                ended = {address: _value(one) for address, one in calls.items() if one.done()}
            finally:
                for one in calls.values():
                    one.cancel()
            return {address: value for address, value in ended.items() if value is not None}

        return self.start(gather()).result()


def _value(call: asyncio.Future[T]) -> T | None:
    try:
        return call.result()
    except (OSError, ValueError):  # The latter is Dask's answer where there is no agent yet.
        return None
