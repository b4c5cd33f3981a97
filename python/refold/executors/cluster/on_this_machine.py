"""`local:N`: a scheduler and its workers on loopback, which last until standard input closes.

The workers only wait for their sites, so they share this process. It is not the client's, whose
environment and `__main__` Dask would meddle with.
"""

import asyncio
import contextlib
import logging
import os
import sys
import tempfile

from distributed import Scheduler, Worker

from refold.cache.scratch import Scratch

# Without these, Dask listens on every interface, and probes for a route to the outside.
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


async def serve(count: int, folder: str) -> None:
    scheduler = await Scheduler(port=0, protocol="tcp", **_LOOPBACK)
    own = {"nthreads": 1, "memory_limit": 0, "local_directory": folder, **_LOOPBACK}
    await asyncio.gather(*(Worker(scheduler.address, name=at, **own) for at in range(count)))
    print(scheduler.address, flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    with contextlib.closing(Scratch(tempfile.gettempdir(), "refold-cluster-")) as scratch:
        try:
            asyncio.new_event_loop().run_until_complete(serve(int(sys.argv[1]), scratch.path))
        except Exception as error:
            # The client may have gone.
            with contextlib.suppress(BrokenPipeError):
                print(error.__cause__ or error, flush=True)
    # The sites end as their lines close.
    os._exit(0)
