"""What the cache knows of each of a table's files, by their tokens.

Each fact is an entry of its own, which every table with that file shares. Past a thousand files
that would cost more than all else in a rerun, so a table then has one entry for each question.
"""

import marshal
from collections.abc import Mapping, Sequence
from typing import Any

from refold.cache.entry import Entry, EntryKind
from refold.cache.keys import key_of
from refold.cache.store import Cache

_MANY_FILES = 1000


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
        self._entry = cache.entry(_OF_TABLE, table, question) if len(tokens) > _MANY_FILES else None
        # By token. It may have those of other files too.
        self.known = (self._entry.load() or {}) if self._entry else self._of_files(tokens)

    def earlier(self, token: str) -> Any:
        """That of a file which the table has had, if it is still there."""
        return self.known.get(token) or self._of_files([token]).get(token)

    def _of_files(self, tokens: Sequence[str]) -> dict[str, Any]:
        pairs = zip(tokens, self._cache.entry.load([*map(self._of_file, tokens)]), strict=True)
        return {token: value for token, value in pairs if value is not None}

    def learn(self, new: Mapping[str, Any]) -> None:
        """One whose token is not among the table's lasts for this run alone."""
        self.known.update(new)
        if self._entry and new:
            self._entry.save({one: self.known[one] for one in self._tokens if one in self.known})
        elif lasting := new.keys() & self._tokens:
            with self._cache.index.transaction():
                for token in lasting:
                    self._of_file(token).save(new[token])

    def _of_file(self, token: str) -> Entry[Any]:
        return self._cache.entry(_OF_FILE, self._question, token.encode())
