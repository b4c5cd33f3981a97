"""What the client knows of which worker holds which result, and where copies should go.

Cost: one request to each worker, for an inventory of 14 bytes a result.
"""

import contextlib
import io
import itertools
import pickle
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from refold._core import digest
from refold.cache.result import Result
from refold.cluster import transfer
from refold.cluster.connection import ClusterConnection
from refold.cluster.messages import FetchRequest, WorkerInfo
from refold.cluster.worker_store import Inventory
from refold.errors import RefoldError, ResultLostError
from refold.report.counts import Counts


def ranked(key: bytes, members: Mapping[str, WorkerInfo]) -> list[str]:
    """Rendezvous hashing: a worker that comes or goes changes the first place for its share."""
    return sorted(members, key=lambda address: digest(members[address].id, key), reverse=True)


class ResultDirectory:
    """The client's directory of the results that workers hold."""

    def __init__(
        self,
        connection: ClusterConnection,
        new_path: Callable[[], str],
        count: Callable[[Counts], None],
    ) -> None:
        self._connection, self.new_path, self._count = connection, new_path, count
        self._lock = threading.RLock()
        # By name, the holders that this run has seen, each with the size.
        self._seen: dict[bytes, dict[str, int]] = defaultdict(dict)
        # By address. None for a worker that gave no reply.
        self._inventories: dict[str, Inventory | None] = {}
        # The local paths of what was sent to the workers, and of what was fetched from them.
        self._sent: dict[bytes, Result] = {}
        self._brought: dict[object, str] = {}
        self._to_copy: list[bytes] = []
        self._copier = ThreadPoolExecutor(1)
        # The names of all that this run has added.
        self.made: set[bytes] = set()

    def size_of(self, digest: bytes) -> int | None:
        return next(iter(self._sizes(digest).values()), None)

    def holders(self, name: bytes) -> list[str]:
        return [*self._sizes(name)]

    def _sizes(self, name: bytes) -> dict[str, int]:
        """By the address of each holder."""
        members = self._connection.members
        with self._lock:
            seen = self._seen[name]
            if seen.keys().isdisjoint(members):
                self._load_inventories()
                for address, inventory in self._inventories.items():
                    if inventory and (size := inventory.size_of(name)) is not None:
                        seen[address] = size
            return {address: size for address, size in seen.items() if address in members}

    def prefetch_inventories(self) -> None:
        """Ask for the inventories while the input is being listed."""

        def look() -> None:
            # The plan meets the same fault.
            with contextlib.suppress(RefoldError, RuntimeError):
                self._load_inventories()

        threading.Thread(target=look, daemon=True).start()

    def _load_inventories(self) -> None:
        with self._lock:
            if new := [one for one in self._connection.members if one not in self._inventories]:
                replies = self._connection.peers.ask(dict.fromkeys(new, ("inventory",)))
                self._inventories |= {one: replies.get(one) for one in new}

    def add(self, address: str, name: bytes, size: int) -> None:
        with self._lock:
            self._seen[name][address] = size

    def doubt(self) -> None:
        """A result was not where it should be, so others may not be either."""
        self._connection.refresh()
        with self._lock:
            self._seen.clear()
            self._inventories.clear()

    def best(self, inputs: Mapping[bytes, int]) -> str | None:
        """The worker that holds the most of these bytes."""
        held: dict[str, int] = defaultdict(int)
        for name, size in inputs.items():
            for address in self.holders(name):
                held[address] += size
        return max(held, key=held.__getitem__, default=None)

    def unpickle(self, data: bytes, address: str) -> Any:
        """A task's value. Its results lie with the worker at `address`."""

        def result(stored: Any) -> Result:
            name, notes, size, is_costly = stored
            self.add(address, name, size)
            self.made.add(name)
            if is_costly:
                self._copy_soon([name])
            return Result(name, self, notes, size)

        unpickler = type(
            "Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(result)}
        )
        return unpickler(io.BytesIO(data)).load()

    def offered(self, result: Result) -> FetchRequest:
        """For a task that reads it. One that only the client has is sent to its home."""
        holders = self.holders(result.digest)
        if isinstance(result.place, str):
            self._sent[result.digest] = result
            holders = holders or [self._send(result)]
        return FetchRequest(result.digest, result.size, result.spans, holders)

    def send_again(self, name: bytes) -> bool:
        """False unless the client has that result."""
        if name in self._sent:
            self.offered(self._sent[name])
        return name in self._sent

    def _send(self, result: Result) -> str:
        for address in ranked(result.digest, self._connection.members):
            with open(result.path, "rb") as file:
                for at in range(0, result.size or 1, transfer.BLOCK):
                    block, is_last = file.read(transfer.BLOCK), at + transfer.BLOCK >= result.size
                    request = "write", result.digest, at, block, is_last
                    if not self._connection.peers.ask({address: request}).get(address):
                        break
                else:
                    self.add(address, result.digest, result.size)
                    self.made.add(result.digest)
                    return address
        raise RefoldError(f"no worker could store {result.path}. Their disks may be full.")

    def bring(self, results: Sequence[Result]) -> list[str]:
        keys = [one.digest if one.digest in self._brought else _key(one) for one in results]
        wants = {
            key: FetchRequest(
                one.digest, one.size, one.spans, self.holders(one.digest), self.new_path()
            )
            for key, one in zip(keys, results, strict=True)
            if key not in self._brought
        }
        if wants:
            moved, lost = transfer.fetch([*wants.values()], self._connection.peers)
            self._count(Counts(fetched_bytes=moved))
            if lost:
                self.doubt()
                raise ResultLostError(lost[0].name)
            self._brought |= {key: want.path for key, want in wants.items()}
        return [self._brought[key] for key in keys]

    def _copy_soon(self, names: Iterable[bytes]) -> None:
        with self._lock:
            is_due = bool(self._to_copy)
            self._to_copy += names
        if not is_due:
            self._copier.submit(self._copy)

    def _copy(self) -> None:
        """Give those with one holder a second. Failing here only leaves a result less safe."""
        wants: dict[str, list[FetchRequest]] = defaultdict(list)
        with self._lock:
            names, self._to_copy, members = {*self._to_copy}, [], self._connection.members
        for name in names if len(members) > 1 else ():
            if len(sizes := self._sizes(name)) == 1:
                ((holder, size),) = sizes.items()
                target = next(one for one in ranked(name, members) if one != holder)
                wants[target].append(FetchRequest(name, size, None, [holder]))
        replies = self._connection.peers.ask(
            {one: ("copy", some, True) for one, some in wants.items()}
        )
        for address, (moved, copied) in replies.items():
            self.note_copies(address, copied, moved)

    def note_copies(self, address: str, copied: Iterable[tuple[bytes, int]], moved: int) -> None:
        with self._lock:
            self._count(Counts(moved_bytes=moved))
            for name, size in copied:
                self.add(address, name, size)

    def repair(self) -> None:
        """After workers have come or gone, copy every costly result that has one holder."""
        self.await_copies()
        held = self._connection.peers.ask(dict.fromkeys(self._connection.members, ("costly",)))
        copies = Counter(itertools.chain.from_iterable(held.values()))
        self._copy_soon(name for name, count in copies.items() if count == 1)

    def await_copies(self) -> None:
        self._copier.submit(bool).result()


def _key(result: Result) -> object:
    return result.digest if result.spans is None else (result.digest, *result.spans)
