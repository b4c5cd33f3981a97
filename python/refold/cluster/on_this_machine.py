"""`local:N`: a scheduler and its workers on private sockets, until standard input closes.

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
from refold.cluster import private

# A socket's path has about 100 bytes at most.
_LONGEST_PARENT = 60


class _WithoutHttp:
    """A node with no HTTP server.

    Dask serves its logs and metrics over HTTP even when it has no dashboard.
    """

    def start_http_server(self, *_: object, **__: object) -> None:
        pass


class _LocalScheduler(_WithoutHttp, Scheduler):  # type: ignore[misc]
    """A scheduler that only its user can reach."""


class _LocalWorker(_WithoutHttp, Worker):  # type: ignore[misc]
    """A worker that only its user can reach."""


async def serve(count: int, folder: str) -> None:
    private.register()
    own, *others = (private.address(folder, number + 1) for number in range(count + 1))
    await _LocalScheduler(host=own, dashboard=False)
    small = {"nthreads": 1, "memory_limit": 0, "local_directory": folder}
    await asyncio.gather(
        *(_LocalWorker(own, host=at, name=n, **small) for n, at in enumerate(others))
    )
    print(own, flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)


def _parent() -> str:
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= _LONGEST_PARENT else "/tmp"


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    with contextlib.closing(Scratch(_parent(), "refold-cluster-")) as scratch:
        try:
            asyncio.new_event_loop().run_until_complete(serve(int(sys.argv[1]), scratch.path))
        except Exception as error:
            # The client may have gone.
            with contextlib.suppress(BrokenPipeError):
                print(error.__cause__ or error, flush=True)
    # The sites end as their lines close.
    os._exit(0)
