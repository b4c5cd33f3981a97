"""The outputs of earlier runs, by which one whose input is as before is not written again."""

import os

from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.run.overwrite import address_of, digest_of

# A larger result is not worth a copy in the cache.
_LARGEST_PRINTED = 64 << 20
# By a fingerprint and a path, or None for standard output: the digest of what was written, in hex.
_WRITTEN = EntryKind[str]("written")


class WrittenOutputs:
    """The record of what each query has written. A *fingerprint* stands for its rows and format."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def is_there(self, fingerprint: bytes | None, path: str, state: str | None = None) -> bool:
        """A folder has a `state`, in the place of a file's digest."""
        digest = fingerprint and self._cache.entry(_WRITTEN, fingerprint, address_of(path)).load()
        return bool(digest) and digest == (state or digest_of(path))

    def note(self, fingerprint: bytes | None, path: str, state: str | None = None) -> None:
        if fingerprint and (digest := state or digest_of(path)):
            self._cache.entry(_WRITTEN, fingerprint, address_of(path)).save(digest)

    def printed(self, fingerprint: bytes | None) -> str | None:
        """The path of a file with what was printed."""
        digest = fingerprint and self._cache.entry(_WRITTEN, fingerprint, None).load()
        found = self._cache.fetch([(digest, {})]) if isinstance(digest, str) else None
        return found[0].path if found else None

    def note_printed(self, fingerprint: bytes | None, path: str) -> None:
        if fingerprint and os.path.getsize(path) <= _LARGEST_PRINTED:
            self._cache.add(result := Result.of(path, {}))
            self._cache.entry(_WRITTEN, fingerprint, None).save(
                result.digest.hex(), [result.digest]
            )
