"""Typed entries: the only way to put a value in the cache's index, or to get one.

An entry that a run asks for stays live for as long as that run is its job's latest, with no
further step. Under `--refresh`, one that an earlier run wrote is a miss.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from refold.cache.index import Index
from refold.cache.keys import key_of

T = TypeVar("T")


class EntryKind(Generic[T]):
    """One sort of entry. Its values are stored as JSON, and `revive` gives them their type again.

    One that `is_referred_to` is live only through another entry's `refs`. One that `is_history`
    holds no computed result, so `--refresh` leaves it alone.
    """

    def __init__(
        self,
        name: str,
        revive: Callable[[Any], T] = lambda value: value,
        is_referred_to: bool = False,
        is_history: bool = False,
    ) -> None:
        self.name, self._revive = name, revive
        self.is_referred_to, self.is_history = is_referred_to, is_history

    def key(self, *parts: object) -> bytes:
        return key_of(self.name, *parts)

    def encode(self, value: T) -> bytes:
        return json.dumps(value, separators=(",", ":")).encode()

    def decode(self, data: bytes) -> T:
        return self._revive(json.loads(data))


class BytesKind(EntryKind[bytes]):
    """A sort of entry whose values are bytes."""

    def encode(self, value: bytes) -> bytes:
        return value

    def decode(self, data: bytes) -> bytes:
        return data


class Entries:
    """The entries of one open cache, and which of them its run has asked for."""

    def __init__(self, index: Index, refresh: bool) -> None:
        self._index, self.refresh = index, refresh
        self.live: set[bytes] = set()
        self._saved: set[bytes] = set()

    def __call__(self, kind: EntryKind[T], *parts: object) -> "Entry[T]":
        """The entry of this `kind` whose key is made of `parts`."""
        return self.at(kind, kind.key(*parts))

    def at(self, kind: EntryKind[T], key: bytes) -> "Entry[T]":
        if not kind.is_referred_to:
            self.live.add(key)
        return Entry(self, kind, key)

    def load(self, entries: "Sequence[Entry[T]]", of_any_build: bool = False) -> list[T | None]:
        """Their values, in one query."""
        keys = [
            one.key
            for one in entries
            if not self.refresh or one.kind.is_history or one.key in self._saved
        ]
        found = self._index.get_many(keys, of_any_build)
        return [one.kind.decode(found[one.key]) if one.key in found else None for one in entries]

    def save(self, key: bytes, data: bytes, refs: Iterable[bytes]) -> None:
        self._index.put(key, data, refs)
        if self.refresh:
            self._saved.add(key)


class Entry(Generic[T]):
    """One place in the cache, which may hold a value."""

    __slots__ = ("_entries", "key", "kind")

    def __init__(self, entries: Entries, kind: EntryKind[T], key: bytes) -> None:
        self._entries, self.kind, self.key = entries, kind, key

    def load(self, of_any_build: bool = False) -> T | None:
        return self._entries.load([self], of_any_build)[0]

    def save(self, value: T, refs: Iterable[bytes] = ()) -> None:
        """`refs` are the keys and result digests that stay live for as long as this entry does."""
        self._entries.save(self.key, self.kind.encode(value), refs)

    def keep(self) -> None:
        """Make it live, though nothing refers to it."""
        self._entries.live.add(self.key)
