"""What the cache knows of each of a table's files, by their tokens.

Each fact is an entry of its own, which every table with that file shares. Past a thousand files
that would cost more than all else in a rerun, so a table then has two entries for each question:
one with nearly all files, which is seldom written, and one with the latest.
"""

import marshal
from collections.abc import Mapping, Sequence
from typing import Any

from refold.cache.entry import Entry, EntryKind
from refold.cache.keys import key_of
from refold.cache.store import Cache

_MANY_FILES = 1000
# The latest files join the others once they are this share of all.
_MOST_LATEST = 1 / 16


class PlainDataKind(EntryKind[Any]):
    """A sort of entry whose values are made of built-in types, bytes and tuples among them."""

    def encode(self, value: Any) -> bytes:
        return marshal.dumps(value, 4)

    def decode(self, data: bytes) -> Any:
        return marshal.loads(data)


_OF_FILE, _OF_TABLE = PlainDataKind("fact"), PlainDataKind("facts")


class FileFacts:
    """The answers to one `question` for the files with these `tokens`, in the `table`."""

    def __init__(
        self, cache: Cache, table: object, question: object, tokens: Sequence[str]
    ) -> None:
        self._cache, self._question, self._tokens = cache, key_of("question", question), tokens
        ages = ("old", "latest") if len(tokens) > _MANY_FILES else ()
        self._entries = [cache.entry(_OF_TABLE, table, question, age) for age in ages]
        old, latest = [entry.load() for entry in self._entries] or (self._of_files(tokens), None)
        self._latest: dict[str, Any] = latest or {}
        # By token. It may have those of other files too.
        self.known: dict[str, Any] = old or {}
        self.known.update(self._latest)

    def earlier(self, token: str) -> Any:
        """That of a file which the table has had, if it is still there."""
        return self.known.get(token) or self._of_files([token]).get(token)

    def _of_files(self, tokens: Sequence[str]) -> dict[str, Any]:
        pairs = zip(tokens, self._cache.entry.load([*map(self._of_file, tokens)]), strict=True)
        return {token: value for token, value in pairs if value is not None}

    def learn(self, new: Mapping[str, Any]) -> None:
        """One whose token is not among the table's lasts for this run alone."""
        self.known.update(new)
        if self._entries and new:
            self._latest.update(new)
            if len(self._latest) > _MOST_LATEST * len(self._tokens):
                known, self._latest = self.known, {}
                self._entries[0].save({one: known[one] for one in self._tokens if one in known})
            self._entries[1].save(self._latest)
        elif lasting := new.keys() & self._tokens:
            with self._cache.index.transaction():
                for token in lasting:
                    self._of_file(token).save(new[token])

    def _of_file(self, token: str) -> Entry[Any]:
        return self._cache.entry(_OF_FILE, self._question, token.encode())
