"""refold's part in a Dask worker: it keeps the store, answers requests, and hands tasks to sites.

A site is a process of its own, since a task needs the client's folder and environment, and must be
killed when the client goes. The worker's own threads only wait.
"""

import asyncio
import contextlib
import importlib.metadata
import itertools
import os
import pickle
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Pipe
from typing import Any

import distributed

from refold import _core
from refold.cache import build, evict, store
from refold.cache.scratch import Scratch
from refold.cluster import transfer
from refold.cluster.messages import FetchRequest, Reply, TaskBatch, WorkerInfo
from refold.cluster.peers import Peers
from refold.cluster.worker_store import Inventory, WorkerFolderLock, WorkerStore

_LOOK_SECONDS = 0.1
_REQUESTS_AT_ONCE = 32
_START = "from refold.cluster.server import serve; serve()"

_installing = threading.Lock()


def versions() -> dict[str, str]:
    """Those that results depend on, and that no tracing sees."""
    duckdb = importlib.metadata.version("duckdb")
    refold = f"{_core.VERSION} (build {build.name().hex()})"
    return {"refold": refold, "DuckDB": duckdb, "Python": platform.python_version()}


def greet(dask_worker: Any) -> WorkerInfo:
    """A client calls this on each worker, before any request."""
    agent = _agent_of(dask_worker)
    agent.store.checked.clear()
    return agent.member()


def run_batch(batch: TaskBatch) -> Reply:
    """The Dask task."""
    worker = distributed.get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    return _agent_of(worker).run(batch, lambda: state.state == "cancelled")


def _agent_of(worker: Any) -> "WorkerAgent":
    with _installing:
        if "refold" not in worker.extensions:
            worker.extensions["refold"] = agent = WorkerAgent(worker)
            worker.handlers["refold"] = agent.handle
        found: WorkerAgent = worker.extensions["refold"]
    return found


class _SiteProcess:
    """A site, as its agent sees it."""

    def __init__(self) -> None:
        # None for a spare, which has started ahead of the next run.
        self.run: bytes | None = None
        self.surroundings = b""
        self.line, theirs = Pipe()
        with theirs:
            argv = [sys.executable, "-P", "-c", _START, str(theirs.fileno())]
            self.process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )

    def kill(self) -> None:
        self.process.kill()
        self.close()

    def close(self) -> None:
        self.line.close()
        self.process.wait()


class WorkerAgent:
    """The plugin that serves refold in a Dask worker."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._peers = Peers(
            worker, lambda address, request: worker.rpc(address).refold(request=request)
        )
        self._threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        self._versions = versions()
        self._lock = threading.RLock()
        self._claim = WorkerFolderLock(store.default_folder())
        self._idle: list[_SiteProcess] = []

    @property
    def store(self) -> WorkerStore:
        with self._lock:
            if not self._claim.holds():
                self._claim.close()
                self._claim = WorkerFolderLock(store.default_folder())
                self._close_sites(lambda _: True)
            return self._claim.store

    def member(self) -> WorkerInfo:
        address, name = self._worker.address, str(self._worker.name)
        name = name if name == address else f"{name} ({address})"
        return WorkerInfo(
            address, name, self._claim.id, self._worker.state.nthreads, self._versions
        )

    def close(self) -> None:
        """Dask calls it as the worker closes."""
        self._close_sites(lambda _: True)
        self._threads.shutdown(wait=False)
        self._claim.close()

    def _close_sites(self, is_meant: Callable[[_SiteProcess], bool]) -> None:
        with self._lock:
            meant = [*filter(is_meant, self._idle)]
            self._idle = [site for site in self._idle if site not in meant]
        for site in meant:
            site.close()

    def run(self, batch: TaskBatch, is_cancelled: Callable[[], bool]) -> Reply:
        if batch.versions != self._versions:
            return Reply(self.member())
        site = None
        try:
            site = self._site_for(batch)
            reply = self._attend(site, batch, is_cancelled)
        except (OSError, EOFError) as error:
            reply = Reply(self.member(), fault=str(error) or "the process of its tasks died")
        if site and reply.fault:
            site.kill()
        elif site:
            with self._lock:
                self._idle.append(site)
        return reply

    def _site_for(self, batch: TaskBatch) -> _SiteProcess:
        folder = self.store.folder
        self._close_sites(lambda site: site.process.poll() is not None)
        with self._lock:
            wanted = (batch.run, batch.surroundings), (None, b"")
            ours = [s for one in wanted for s in self._idle if (s.run, s.surroundings) == one]
            if ours:
                self._idle.remove(ours[0])
        if (site := ours[0] if ours else _SiteProcess()).run is None:
            site.run, site.surroundings = batch.run, batch.surroundings
            site.line.send((folder, self.member(), batch.surroundings))
        return site

    def _attend(
        self, site: _SiteProcess, batch: TaskBatch, is_cancelled: Callable[[], bool]
    ) -> Reply:
        site.line.send(batch.tasks)
        copied: list[tuple[bytes, int]] = []
        moved = 0
        while not is_cancelled():
            if not site.line.poll(_LOOK_SECONDS):
                continue
            message = site.line.recv()
            if isinstance(message, Reply):
                return message._replace(copied=copied, moved_bytes=moved)
            absent = [want for want in message if not self.store.intact(want.name)]
            whole = [want for want in absent if want.spans is None]
            more, copies = self.copy(whole, is_costly=False)
            parts, lost = transfer.fetch([w for w in absent if w.spans is not None], self._peers)
            moved, copied = moved + more + parts, [*copied, *copies]
            # For each a path with all of it, or else whether its spans were written.
            gone = {want.name for want in (*lost, *whole)}
            site.line.send([self.store.intact(w.name) or w.name not in gone for w in message])
        return Reply(self.member(), fault="it was cancelled")

    async def handle(self, request: bytes) -> bytes:
        def answer() -> bytes:
            method, *arguments = pickle.loads(request)
            try:
                return pickle.dumps(getattr(self, method)(*arguments), protocol=5)
            except OSError:
                return b""

        return await asyncio.wrap_future(self._threads.submit(answer))

    # The requests.

    def inventory(self) -> Inventory:
        return self.store.inventory()

    def costly(self) -> list[bytes]:
        return [name for name, _, is_costly in self.store.listed() if is_costly]

    def holds(self, names: Sequence[bytes]) -> set[bytes]:
        return {name for name in names if self.store.intact(name)}

    def read(self, blocks: Sequence[tuple[bytes, int, int]]) -> list[bytes | None]:
        def read(name: bytes, start: int, end: int) -> bytes | None:
            if not (path := self.store.intact(name)):
                return None
            with open(path, "rb") as file:
                return os.pread(file.fileno(), end - start, start)

        return [*itertools.starmap(read, blocks)]

    def copy(
        self, wants: Sequence[FetchRequest], is_costly: bool
    ) -> tuple[int, list[tuple[bytes, int]]]:
        """From other workers to the store. Gives the bytes moved, and what it now holds."""
        if not wants:
            return 0, []
        with contextlib.closing(Scratch(self.store.folder, "incoming-")) as scratch:
            wants = [want._replace(path=scratch.new_path()) for want in wants]
            moved, lost = transfer.fetch(wants, self._peers)
            gone = {want.name for want in lost}
            came = [want for want in wants if want.name not in gone]
            for want in came:
                self.store.add(want.path, want.name, is_costly)
        return moved, [(want.name, want.size) for want in came]

    def write(self, name: bytes, offset: int, data: bytes, is_last: bool) -> bool:
        """A block of a result that the client sends. False if the whole is not as named."""
        path = os.path.join(self.store.folder, f"sent-{name.hex()}")
        transfer.write_at(path, offset, data)
        if not is_last:
            return True
        if is_intact := _core.digest_file(path) == name:
            self.store.add(path, name, is_costly=False)
        os.unlink(path)
        return is_intact

    def end(self, run: bytes) -> bool:
        """Gives whether the store is over the cache's cap."""
        self._close_sites(lambda site: site.run == run)
        with self._lock:
            if all(site.run for site in self._idle):
                self._idle.append(_SiteProcess())
        return self.store.inventory().used_bytes > evict.configured_cap()

    def prune(self, live: Set[bytes]) -> bool:
        self.store.prune(live, evict.configured_cap())
        return True
