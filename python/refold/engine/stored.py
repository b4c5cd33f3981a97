"""How a node's results stand in the cache."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.job import EarlierMerge


class Stored(NamedTuple):
    """A split's result, a merged result, or the results of a node's children in order."""

    key: bytes
    results: Sequence[Result]
    # The map tasks below it, and the task time that it stands for.
    tasks: int
    seconds: float


def load(cache: Cache, key: bytes) -> Stored | None:
    """None unless the entry and all of its results are intact."""
    entry = cache.load(key)
    results = None if entry is None else cache.fetch(entry["results"])
    return None if results is None else Stored(key, results, entry["tasks"], entry["seconds"])


def is_at_hand(cache: Cache, stored: Stored) -> bool:
    return cache.fetch(_listed(stored.results)) is not None


def save_new(
    cache: Cache, key: bytes, result: Result, seconds: float, children: Sequence[Stored] = ()
) -> Stored:
    """Store what a task gave: a split's result, or the merge of `children`."""
    cache.add(result)
    return save(cache, key, [result], seconds, children, merged=bool(children))


def save(
    cache: Cache,
    key: bytes,
    results: Sequence[Result],
    seconds: float,
    children: Sequence[Stored],
    merged: bool = False,
) -> Stored:
    tasks = sum(child.tasks for child in children) or 1
    seconds += sum(child.seconds for child in children)
    entry = {
        "results": _listed(results),
        "tasks": tasks,
        "seconds": seconds,
        "children": [child.key.hex() for child in children],
        "inputs": _listed([r for child in children for r in child.results] if merged else []),
    }
    cache.save(key, entry, [*(r.digest for r in results), *(child.key for child in children)])
    return Stored(key, results, tasks, seconds)


def _listed(results: Sequence[Result]) -> list[Any]:
    return [(result.digest.hex(), result.notes) for result in results]


class ReplacedMerges:
    """The last run's merges that this run does not reuse whole.

    They lie on the paths to what changed, so finding them costs no more than the plan did.
    """

    def __init__(self, cache: Cache, last_root: bytes | None, reused: Set[bytes]) -> None:
        self._cache = cache
        self._by_input: dict[str, Any] = {}
        pending, seen = [last_root] if last_root else [], set(reused)
        while pending:
            if (key := pending.pop()) not in seen and (entry := cache.load(key)):
                seen.add(key)
                pending += map(bytes.fromhex, entry["children"])
                self._by_input.update((digest, entry) for digest, _ in entry["inputs"])

    def like(self, results: Sequence[Result]) -> EarlierMerge | None:
        """The one that shares the most results with `results` at its two ends."""
        new = [result.digest.hex() for result in results]
        entries = [self._by_input[end] for end in (new[0], new[-1]) if end in self._by_input]
        if not entries:
            return None
        entry = max(entries, key=lambda entry: sum(_shared_ends(entry["inputs"], new)))
        head, tail = _shared_ends(entry["inputs"], new)
        removed = entry["inputs"][head : len(entry["inputs"]) - tail]
        fetched = self._cache.fetch([*removed, *entry["results"]])
        if fetched is None:
            return None
        return EarlierMerge(head, len(new) - tail, fetched[:-1], fetched[-1])


def _shared_ends(inputs: Sequence[Any], new: Sequence[str]) -> tuple[int, int]:
    old = [digest for digest, _ in inputs]
    most, head, tail = min(len(old), len(new)), 0, 0
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return head, tail
