"""A real Dask scheduler and its workers on loopback, each worker with a cache folder of its own.

The tests use these too.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import distributed

HOST = "127.0.0.1"

_LOOPBACK = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
_STARTING_SECONDS = 90


def free_port() -> int:
    with socket.create_server((HOST, 0)) as one:
        return int(one.getsockname()[1])


class Cluster:
    """A worker's name is its number, which its tasks find in NODE_NAME."""

    def __init__(self, folder: Path, workers: int) -> None:
        self.folder, self._port = folder, free_port()
        self.address = f"tcp://{HOST}:{self._port}"
        self.workers: dict[int, subprocess.Popen[bytes]] = {}
        folder.mkdir(exist_ok=True)
        self.start(range(workers))

    def start(self, numbers: Sequence[int]) -> None:
        self.scheduler = self._dask("scheduler", "--port", str(self._port), *_LOOPBACK)
        for number in numbers:
            self.add(number)
        self.client = distributed.Client(
            self.address, set_as_default=False, timeout=_STARTING_SECONDS
        )
        self.await_workers()

    def _dask(
        self, role: str, *arguments: str, under: Sequence[str] = (), **variables: str
    ) -> "subprocess.Popen[bytes]":
        command = [*under, sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments]
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self.folder), **variables}
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(command, cwd="/", env=environment, stdout=log, stderr=log)

    def cache_of(self, number: int) -> Path:
        return self.folder / f"cache-{number}"

    def add(
        self, number: int, flags: Sequence[str] = (), under: Sequence[str] = (), **variables: str
    ) -> None:
        """`flags` take the place of those that say where it listens."""
        own = ("--name", str(number), "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        variables |= {"REFOLD_CACHE_DIR": str(self.cache_of(number)), "NODE_NAME": str(number)}
        where = (*flags, *_LOOPBACK[2:]) if flags else _LOOPBACK
        self.workers[number] = self._dask(
            "worker", self.address, *own, *where, under=under, **variables
        )

    def await_workers(self) -> None:
        if self.workers:
            self.client.wait_for_workers(len(self.workers), timeout=_STARTING_SECONDS)

    def kill(self, number: int) -> None:
        with self.workers.pop(number) as worker:
            worker.kill()

    def stop(self) -> None:
        """The workers' folders stay."""
        self.client.close()
        for number in [*self.workers]:
            self.kill(number)
        with self.scheduler:
            self.scheduler.kill()
