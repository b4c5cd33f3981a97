"""The connection to a cluster, and who its workers are."""

import atexit
import ipaddress
import logging
import math
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from refold.errors import RefoldError, UsageError

try:
    import distributed
except ImportError:
    raise RefoldError("a cluster needs an extra: pip install 'refold[cluster]'") from None

from refold.cluster import agent, on_scheduler, private, secrets
from refold.cluster.messages import WorkerInfo
from refold.cluster.peers import LOST, SCHEDULER_SECONDS, Peers

_CONNECT_SECONDS, _PATIENT_SECONDS = 10, 3
_MOST_LOCAL = 256
_SAME_EVERYWHERE = "Install the same on the client, the scheduler and every worker."
_TLS_ADVICE = "\nTLS needs the files that DASK_DISTRIBUTED__COMM__TLS__* name: see docs/cluster.md."

# They last as long as this process, so that the next run under `--watch` or in a notebook has them.
_clients: dict[object, Any] = {}


class ClusterConnection:
    """A connection to a cluster.

    `given` is an address, `local:N`, or one of Dask's clients or clusters.
    """

    def __init__(self, given: object, cache_folder: str) -> None:
        self.client = _client_for(given, cache_folder)
        self.peers = Peers(self.client, self._send)
        self.versions = agent.versions()
        # A new mapping takes its place when workers come or go.
        self.members: Mapping[str, WorkerInfo] = {}
        # Whether something is known to add the workers that are wished for.
        self.is_adaptive = False
        self._empty_since = math.inf
        self._token = os.urandom(8)
        self._lock = threading.Lock()
        try:
            listening = self.client.sync(
                self.client.run_on_scheduler,
                on_scheduler.install,
                callback_timeout=SCHEDULER_SECONDS,
            )
        except ImportError as error:
            problem = f"the scheduler cannot run refold ({error}).\n{_SAME_EVERYWHERE}"
            raise RefoldError(problem) from None
        except OSError:
            raise RefoldError(LOST) from None
        # Tasks pass through the scheduler, to any worker that can reach it, now or later.
        self.is_private = all(map(is_private, [self.client.scheduler.address, *listening]))

    async def _send(self, address: str, request: bytes) -> bytes | None:
        """Through the scheduler, since the client may have no way to the workers."""
        message = {"op": "refold", "request": request}
        replies = await self.client.scheduler.broadcast(
            msg=message, workers=[address], on_error="ignore"
        )
        reply: bytes | None = replies.get(address)
        return reply

    def refresh(self) -> None:
        async def greet(address: str) -> Any:
            replies = await self.client.run(agent.greet, workers=[address], on_error="return")
            return replies.get(address)

        with self._lock:
            present = self.peers.threads()
            members = {one: member for one, member in self.members.items() if one in present}
            if new := {one: None for one in present if one not in members}:
                for address, reply in self.peers.each(new, greet).items():
                    if isinstance(reply, WorkerInfo):
                        members[address] = self.checked(reply)
                    elif address in self.peers.threads():
                        problem = f"{type(reply).__name__}: {reply}"
                        advice = f"\n{_SAME_EVERYWHERE}" * isinstance(reply, ImportError)
                        raise RefoldError(
                            f"the worker {address} cannot run refold ({problem}){advice}"
                        )
            if members != self.members:
                self.members = members

    def look_for_workers(self, warn: Callable[[str], None]) -> None:
        """Refresh, and say so if there have been none for a while."""
        self.refresh()
        now = time.monotonic()
        self._empty_since = math.inf if self.members else min(now, self._empty_since)
        if now > self._empty_since + _PATIENT_SECONDS:
            warn("the cluster has no workers, so refold waits for one")

    def checked(self, member: WorkerInfo) -> WorkerInfo:
        for name, ours in self.versions.items():
            if (theirs := member.versions.get(name)) != ours:
                raise RefoldError(
                    f"the worker {member.name} has {name} {theirs}, and this client has {ours}.\n"
                    + _SAME_EVERYWHERE
                )
        return member

    def withheld(self, named: Collection[str] | None) -> list[str]:
        """The variables that its workers do not get, from a job that has `named` some."""
        return [] if self.is_private else secrets.withheld(named)

    def wish(self, workers: int) -> None:
        wish = self.peers.of_scheduler("refold_wish", token=self._token, workers=workers)
        self.is_adaptive = self.peers.start(wish).result()


def is_private(address: str) -> bool:
    """Whether traffic to it is encrypted, or stays on one machine."""
    scheme, _, place = address.rpartition("://")
    if f"{scheme}://" in ("tls://", "wss://", "inproc://", private.PREFIX):
        return True
    host = place.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _client_for(given: object, cache_folder: str) -> Any:
    if isinstance(given, distributed.Client):
        return given
    address = getattr(given, "scheduler_address", given)
    if not (address and isinstance(address, str)):
        raise UsageError(f"a cluster is an address, or Dask's client or cluster, not {given!r}")
    is_local = address.startswith("local:")
    if address not in _clients or _clients[address].status != "running":
        target = _start_local(address, cache_folder) if is_local else given
        try:
            _clients[address] = _connect(target)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = re.sub(r"^in <.*?>: ", "", str(error.__cause__ or error))
            problem = f"cannot connect to the scheduler at {address}: {cause}"
            raise RefoldError(problem + _TLS_ADVICE * address.startswith("tls:")) from None
    return _clients[address]


def _connect(target: object) -> Any:
    # refold says itself what has gone wrong.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    return distributed.Client(target, name="refold", set_as_default=False, timeout=_CONNECT_SECONDS)


def _start_local(given: str, cache_folder: str) -> str:
    count = given.removeprefix("local:")
    if not (re.fullmatch("[0-9]+", count) and 1 <= int(count) <= _MOST_LOCAL):
        raise UsageError(f"{given} must name from 1 to {_MOST_LOCAL} workers, as local:4 does")
    private.register()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "refold.cluster.on_this_machine", count],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "REFOLD_CACHE_DIR": os.path.abspath(cache_folder)},
        process_group=0,
    )
    assert process.stdin
    assert process.stdout
    if not (address := process.stdout.readline().decode().strip()).startswith(private.PREFIX):
        raise RefoldError(f"the cluster {given} did not start: {address or 'its process died'}")

    def stop() -> None:
        with process:
            for client in _clients.values():
                client.close()

    atexit.register(stop)
    return address
