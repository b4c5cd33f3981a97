"""How a node's results stand in the cache."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

from refold._core import digest
from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.job import EarlierMerge, Job
from refold.inputs.tree import Node

# For each result, its digest in hex and its notes.
_Listed = list[tuple[str, dict[str, Any]]]


class Stored(NamedTuple):
    """A split's result, a merged result, or the results of a node's children in order."""

    key: bytes
    results: Sequence[Result]
    # The map tasks below it, and the task time that it stands for.
    tasks: int
    seconds: float


class _NodeEntry(NamedTuple):
    """A `Stored` as the cache holds it."""

    results: _Listed
    tasks: int
    seconds: float
    # The keys of its children, in hex.
    children: list[str]
    # What was merged, if anything was.
    inputs: _Listed


# By an identity and a node's name. Only a root is live by itself.
_NODE = EntryKind("node", _NodeEntry._make, is_referred_to=True)


class NodeResults:
    """One job's results in the cache."""

    def __init__(self, job: Job, cache: Cache) -> None:
        self._cache, self._map = cache, job.identity.digest
        self._merge = digest(b"merge", self._map, job.merge_identity)

    def load(self, node: Node) -> Stored | None:
        """As a merge or as a split. None unless the entry and all of its results are intact."""
        for identity in self._merge, self._map:
            entry = self._cache.entry(_NODE, identity, node.name)
            if (found := entry.load()) and (
                results := self._cache.fetch(found.results)
            ) is not None:
                return Stored(entry.key, results, found.tasks, found.seconds)
        return None

    def save_split(self, node: Node, result: Result, seconds: float) -> Stored:
        self._cache.add(result)
        return self._save(self._map, node, [result], seconds, (), ())

    def save_merge(
        self, node: Node, merged: Result | None, seconds: float, children: Sequence[Stored]
    ) -> Stored:
        """Without a `merged` result, the node has those of its children."""
        results = [result for child in children for result in child.results]
        if not merged:
            return self._save(self._merge, node, results, seconds, children, ())
        self._cache.add(merged)
        return self._save(self._merge, node, [merged], seconds, children, results)

    def _save(
        self,
        identity: bytes,
        node: Node,
        results: Sequence[Result],
        seconds: float,
        children: Sequence[Stored],
        inputs: Sequence[Result],
    ) -> Stored:
        tasks, keys = sum(child.tasks for child in children) or 1, [one.key for one in children]
        seconds += sum(child.seconds for child in children)
        value = _NodeEntry(
            _listed(results), tasks, seconds, [*map(bytes.hex, keys)], _listed(inputs)
        )
        entry = self._cache.entry(_NODE, identity, node.name)
        entry.save(value, [*(result.digest for result in results), *keys])
        return Stored(entry.key, results, tasks, seconds)

    def keep(self, roots: Iterable[Stored]) -> None:
        for root in roots:
            self._cache.entry.at(_NODE, root.key).keep()


def is_at_hand(cache: Cache, stored: Stored) -> bool:
    return cache.fetch(_listed(stored.results)) is not None


def _listed(results: Sequence[Result]) -> _Listed:
    return [(result.digest.hex(), result.notes) for result in results]


class ReplacedMerges:
    """The last run's merges that this run does not reuse whole.

    They lie on the paths to what changed, so finding them costs no more than the plan did.
    """

    def __init__(self, cache: Cache, last_root: bytes | None, reused: Set[bytes]) -> None:
        self._cache = cache
        self._by_input: dict[str, _NodeEntry] = {}
        pending, seen = [last_root] if last_root else [], set(reused)
        while pending:
            if (key := pending.pop()) not in seen and (entry := cache.entry.at(_NODE, key).load()):
                seen.add(key)
                pending += map(bytes.fromhex, entry.children)
                self._by_input.update((name, entry) for name, _ in entry.inputs)

    def like(self, results: Sequence[Result]) -> EarlierMerge | None:
        """The one that shares the most results with `results` at its two ends."""
        new = [result.digest.hex() for result in results]
        entries = [self._by_input[end] for end in (new[0], new[-1]) if end in self._by_input]
        if not entries:
            return None
        entry = max(entries, key=lambda entry: sum(_shared_ends(entry.inputs, new)))
        head, tail = _shared_ends(entry.inputs, new)
        removed = entry.inputs[head : len(entry.inputs) - tail]
        fetched = self._cache.fetch([*removed, *entry.results])
        if fetched is None:
            return None
        return EarlierMerge(head, len(new) - tail, fetched[:-1], fetched[-1])


def _shared_ends(inputs: _Listed, new: Sequence[str]) -> tuple[int, int]:
    old = [name for name, _ in inputs]
    most, head, tail = min(len(old), len(new)), 0, 0
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return head, tail
