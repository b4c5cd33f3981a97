"""Copies results, or parts of them, from the workers that hold them."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from refold.cache.result import Span
from refold.cluster.messages import FetchRequest
from refold.cluster.peers import Peers

# The most bytes in a request, and the most holders that are asked at once.
BLOCK = 16 << 20
_AT_ONCE = 8


def fetch(wants: Sequence[FetchRequest], peers: Peers) -> tuple[int, list[FetchRequest]]:
    """Write each to its path. Gives the bytes moved, and those that no worker has."""
    moved, lost = _fetch_from_holders(wants, peers)
    if not lost:
        return moved, []
    names = [want.name for want in lost]
    held = peers.ask(dict.fromkeys(peers.threads(), ("holds", names)))
    sought = [w._replace(holders=[a for a in held if w.name in held[a]]) for w in lost]
    more, lost = _fetch_from_holders(sought, peers)
    return moved + more, lost


def _fetch_from_holders(
    wants: Sequence[FetchRequest], peers: Peers
) -> tuple[int, list[FetchRequest]]:
    moved, lost = 0, []
    while wants:
        queues: dict[str, deque[tuple[FetchRequest, Span]]] = defaultdict(deque)
        for want in wants:
            if want.holders:
                with open(want.path, "ab") as file:
                    file.truncate(want.size)
                queues[want.holders[0]] += ((want, span) for span in _blocks(want))
            else:
                lost.append(want)
        failed: dict[int, FetchRequest] = {}
        while busy := [address for address, queue in queues.items() if queue][:_AT_ONCE]:
            asked = {address: [*_one_request(queues[address])] for address in busy}
            replies = peers.ask(
                {a: ("read", [(w.name, *span) for w, span in some]) for a, some in asked.items()}
            )
            for address, some in asked.items():
                if address not in replies:
                    some += queues.pop(address)
                for (want, span), data in itertools.zip_longest(some, replies.get(address, ())):
                    if data is None:
                        failed[id(want)] = want._replace(holders=want.holders[1:])
                    else:
                        moved += write_at(want.path, span[0], data)
        wants = [*failed.values()]
    return moved, lost


def _blocks(want: FetchRequest) -> Iterator[Span]:
    for start, end in [(0, want.size)] if want.spans is None else want.spans:
        yield from ((at, min(at + BLOCK, end)) for at in range(start, end, BLOCK))


def _one_request(queue: deque[tuple[FetchRequest, Span]]) -> Iterator[tuple[FetchRequest, Span]]:
    size = 0
    while queue and size < BLOCK:
        _, (start, end) = block = queue.popleft()
        size += end - start
        yield block


def write_at(path: str, offset: int, data: bytes) -> int:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        return file.write(data)
