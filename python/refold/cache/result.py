"""Handles on what tasks gave."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

from refold import _core

# A start and an end.
Span = tuple[int, int]


class Holders(Protocol):
    """The workers of a cluster, which keep results on their own disks."""

    def size_of(self, digest: bytes) -> int | None:
        """None if none has that result."""

    def bring(self, results: Sequence["Result"]) -> list[str]:
        """Local paths. Raises `ResultLostError`."""


class Result:
    """A file that `map` or `merge` gave. `notes` are the job's own, and must suit JSON.

    One that lies with a cluster's workers is fetched when its `path` is first asked for.
    """

    __slots__ = ("_size", "digest", "notes", "place", "spans")

    def __init__(
        self,
        digest: bytes,
        place: str | Holders,
        notes: dict[str, Any],
        size: int | None = None,
        spans: Sequence[Span] | None = None,
    ) -> None:
        self.digest, self.place, self.notes = digest, place, notes
        self._size, self.spans = size, spans

    @classmethod
    def of(cls, path: str, notes: dict[str, Any]) -> "Result":
        return cls(_core.digest_file(path), path, notes)

    @property
    def path(self) -> str:
        return self.place if isinstance(self.place, str) else self.place.bring([self])[0]

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = os.path.getsize(self.path)
        return self._size

    def only(self, *spans: Span) -> "Result":
        """The same file, for a reader of just these bytes. The rest may be holes."""
        if isinstance(self.place, str):
            return self
        return Result(self.digest, self.place, self.notes, self._size, spans)

    def noting(self, **notes: object) -> "Result":
        return Result(self.digest, self.place, self.notes | notes, self._size, self.spans)

    def __fspath__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[Any, ...]:
        """A child process gets just the path."""
        return str, (self.path,)


def paths_of(results: Sequence[Result]) -> list[str]:
    """Those that lie elsewhere are fetched together."""
    for place in {one.place for one in results if not isinstance(one.place, str)}:
        place.bring([one for one in results if one.place is place])
    return [result.path for result in results]
