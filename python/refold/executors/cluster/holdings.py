"""What the client knows of which worker holds which result, and where copies should go.

Cost: one request to each worker for a small shelf, and for a large one a request for each first
byte of the names that a plan comes to.
"""

import io
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from refold._core import digest
from refold.cache.result import Result
from refold.errors import RefoldError, ResultLostError
from refold.executors.base import Log
from refold.executors.cluster import transfer
from refold.executors.cluster.link import Link
from refold.executors.cluster.messages import Member
from refold.executors.cluster.transfer import Want

_ALL_SHARDS = -1


def ranked(key: bytes, members: Mapping[str, Member]) -> list[str]:
    """Rendezvous hashing: a worker that comes or goes changes the first place for its share."""
    return sorted(members, key=lambda address: digest(members[address].id, key), reverse=True)


class Holdings:
    def __init__(self, link: Link, new_path: Callable[[], str], traffic: Log) -> None:
        self._link, self.new_path, self._traffic = link, new_path, traffic
        self._lock = threading.RLock()
        self._holders: dict[bytes, set[str]] = defaultdict(set)
        self._sizes: dict[bytes, int] = {}
        self._costly: set[bytes] = set()
        # By address, the shards that it has listed. By shard, the members that were asked.
        self._listed: dict[str, set[int]] = defaultdict(set)
        self._asked: dict[int, Mapping[str, Member]] = {}
        # The local paths of what was sent to the workers, and of what was fetched from them.
        self._sent: dict[bytes, Result] = {}
        self._brought: dict[object, str] = {}
        self._to_copy: list[bytes] = []
        self._copier = ThreadPoolExecutor(1)
        # The names of all that this run has added.
        self.made: set[bytes] = set()

    def size_of(self, digest: bytes) -> int | None:
        with self._lock:
            return self._sizes[digest] if self.holders(digest) else None

    def holders(self, name: bytes) -> list[str]:
        members = self._link.members
        with self._lock:
            if not (known := self._holders.get(name)) or known.isdisjoint(members):
                self._learn(name[0], members)
            return [address for address in self._holders.get(name, ()) if address in members]

    def _learn(self, shard: int, members: Mapping[str, Member]) -> None:
        if self._asked.get(shard) is members:
            return
        self._asked[shard] = members
        new = [one for one in members if self._listed[one].isdisjoint((shard, _ALL_SHARDS))]
        replies = self._link.peers.ask(dict.fromkeys(new, ("inventory", shard)))
        for address in new:
            is_all, files = replies.get(address, (True, ()))
            self._listed[address].add(_ALL_SHARDS if is_all else shard)
            for name, size, is_costly in files:
                self.add(address, name, size, is_costly)

    def add(self, address: str, name: bytes, size: int, is_costly: bool = False) -> None:
        with self._lock:
            self._holders[name].add(address)
            self._sizes[name] = size
            if is_costly:
                self._costly.add(name)

    def doubt(self) -> None:
        """A result was not where it should be, so others may not be either."""
        self._link.refresh()
        with self._lock:
            for known in (self._holders, self._listed, self._asked):
                known.clear()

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
            self.add(address, name, size, is_costly)
            self.made.add(name)
            if is_costly:
                self._copy_soon([name])
            return Result(name, self, notes, size)

        unpickler = type(
            "Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(result)}
        )
        return unpickler(io.BytesIO(data)).load()

    def offered(self, result: Result) -> Want:
        """For a task that reads it. One that only the client has is sent to its home."""
        holders = self.holders(result.digest)
        if isinstance(result.place, str):
            self._sent[result.digest] = result
            holders = holders or [self._send(result)]
        return Want(result.digest, result.size, result.spans, holders)

    def send_again(self, name: bytes) -> bool:
        """False unless the client has that result."""
        if name in self._sent:
            self.offered(self._sent[name])
        return name in self._sent

    def _send(self, result: Result) -> str:
        for address in ranked(result.digest, self._link.members):
            with open(result.path, "rb") as file:
                for at in range(0, result.size or 1, transfer.BLOCK):
                    block, is_last = file.read(transfer.BLOCK), at + transfer.BLOCK >= result.size
                    request = "write", result.digest, at, block, is_last
                    if not self._link.peers.ask({address: request}).get(address):
                        break
                else:
                    self.add(address, result.digest, result.size)
                    self.made.add(result.digest)
                    return address
        raise RefoldError(f"no worker could store {result.path}. Their disks may be full.")

    def bring(self, results: Sequence[Result]) -> list[str]:
        keys = [one.digest if one.digest in self._brought else _key(one) for one in results]
        wants = {
            key: Want(one.digest, one.size, one.spans, self.holders(one.digest), self.new_path())
            for key, one in zip(keys, results, strict=True)
            if key not in self._brought
        }
        if wants:
            moved, lost = transfer.fetch([*wants.values()], self._link.peers)
            self._traffic.fetched_bytes += moved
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
        wants: dict[str, list[Want]] = defaultdict(list)
        with self._lock:
            names, self._to_copy, members = {*self._to_copy}, [], self._link.members
        for name in names if len(members) > 1 else ():
            if len(holders := self.holders(name)) == 1:
                target = next(one for one in ranked(name, members) if one not in holders)
                wants[target].append(Want(name, self._sizes[name], None, holders))
        replies = self._link.peers.ask({one: ("copy", some, True) for one, some in wants.items()})
        for address, (moved, copied) in replies.items():
            self.note_copies(address, copied, moved)

    def note_copies(self, address: str, copied: Iterable[tuple[bytes, int]], moved: int) -> None:
        with self._lock:
            self._traffic.moved_bytes += moved
            for name, size in copied:
                self.add(address, name, size)

    def repair(self) -> None:
        """After workers have come or gone, copy every costly result that has one holder."""
        with self._lock:
            for shard in range(256):
                self._learn(shard, self._link.members)
            self._copy_soon([*self._costly])

    def await_copies(self) -> None:
        self._copier.submit(bool).result()


def _key(result: Result) -> object:
    return result.digest if result.spans is None else (result.digest, *result.spans)
