"""The cache's parsed columns: packs, which the core reads and writes, and shelves that list them.

A shelf only says where to look. What a pack holds is named by content and checked as it is read, so
a wrong shelf costs time alone. Each pack is a root of what is live, and is evicted by its own use.
"""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.store import Cache

# By a column's key, the digests of its packs in hex.
Shelf = dict[str, list[str]]


class PackLabel(NamedTuple):
    """What a pack holds: a column of the table that has these absolute `patterns`."""

    patterns: list[str]
    key: str


SHELF = EntryKind[Shelf]("shelf", is_referred_to=True)
# Its key is the pack's digest. It refers to the shelves that list the pack.
_LABEL = EntryKind("pack", PackLabel._make, is_referred_to=True, is_history=True)


def column_key(name: str | None) -> str:
    """The core's key for a column. Without a name it is the whole record."""
    return "$" if name is None else f".{name}"


def name_in(key: str) -> str | None:
    """That of the column with this key, as a query knows it. Frames and hashes have none."""
    return "json" if key == "$" else key[1:] if key.startswith(".") else None


def is_of_rows(key: str) -> bool:
    """Whether the column with this key only serves to compare rows."""
    return bool(key) and name_in(key) is None


def load(cache: Cache, shelves: Iterable[bytes]) -> list[Shelf]:
    found = cache.entry.load([cache.entry.at(SHELF, key) for key in shelves])
    return [shelf or {} for shelf in found]


def label_of(cache: Cache, digest: bytes, of_any_build: bool = False) -> PackLabel | None:
    return cache.entry.at(_LABEL, digest).load(of_any_build)


def keep(cache: Cache, pack: Result, label: PackLabel) -> None:
    cache.add(pack)
    cache.entry.at(_LABEL, pack.digest).save(label)


def shelve(cache: Cache, shelves: Set[bytes], used: Mapping[str, str], gone: Set[str]) -> None:
    """List the packs that are `used`, which come with their keys, and none that is `gone`."""
    has_changed = False
    for key, shelf in zip(shelves, load(cache, shelves), strict=True):
        listed = {pack: column for column, packs in shelf.items() for pack in packs}
        if used.keys() - listed.keys() or gone & listed.keys():
            new: Shelf = {}
            for pack, column in (listed | dict(used)).items():
                if pack not in gone:
                    new.setdefault(column, []).append(pack)
            cache.entry.at(SHELF, key).save(new)
            has_changed = True
    for digest in map(bytes.fromhex, used):
        if has_changed and (label := label_of(cache, digest)):
            known = [key for key in cache.index.refs(digest) if key not in shelves]
            cache.entry.at(_LABEL, digest).save(label, [*shelves, *known[: len(shelves) + 64]])
        cache.index.mark_used(digest)


def discard(cache: Cache, digest: bytes) -> bool:
    """Gives whether the cache still counted that pack."""
    cache.index.query("DELETE FROM jobs WHERE key = ?", digest)
    cache.index.query("DELETE FROM entries WHERE key = ?", digest)
    is_counted = bool(cache.index.query("SELECT 1 FROM results WHERE digest = ?", digest))
    cache.remove(digest)
    return is_counted
